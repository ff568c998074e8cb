//! Removes interim (1xx) responses from the bytes that awc reads.
//!
//! awc would treat a 1xx as the final response and reuse the connection. Each later request would then read the
//! response to the one before it, and a rejected event could count as delivered.

use std::io;

use bytes::{Buf, BytesMut};

/// The limit on the total size of the interim responses to one request.
const MAX_INTERIM_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

#[derive(Default)]
pub struct InterimFilter {
    buffer: BytesMut,
    awaits_status: bool,
    skipped: usize,
}

impl InterimFilter {
    /// Must be called when a request starts, so that the next bytes received are parsed as a response head.
    pub fn expect_response(&mut self) {
        self.awaits_status = true;
        self.skipped = 0;
    }

    /// Whether the final status is still to come. Until then, received bytes must go through [`Self::push`].
    pub fn awaits_status(&self) -> bool {
        self.awaits_status
    }

    /// Buffers received bytes, and returns the final status once it has arrived.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<Option<u16>> {
        let invalid = |problem| Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        self.buffer.extend_from_slice(bytes);
        loop {
            let mut headers = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
            let mut head = httparse::Response::new(&mut []);
            let parsed = httparse::ParserConfig::default().parse_response_with_uninit_headers(
                &mut head,
                &self.buffer,
                &mut headers,
            );
            match (head.code, parsed) {
                // httparse sets `reason` once it has parsed a complete, valid status line.
                (Some(status @ 200..), _) if head.reason.is_some() => {
                    self.awaits_status = false;
                    return Ok(Some(status));
                }
                (Some(101), _) => return invalid("it switches to another protocol"),
                (Some(..=99), _) | (_, Err(_)) => return invalid("it is not HTTP/1"),
                (_, Ok(httparse::Status::Complete(length))) if self.skipped + length <= MAX_INTERIM_BYTES => {
                    self.buffer.advance(length);
                    self.skipped += length;
                }
                _ if self.skipped + self.buffer.len() > MAX_INTERIM_BYTES => {
                    return invalid("it has no final status in its first 64 KiB");
                }
                _ => return Ok(None),
            }
        }
    }

    /// Returns up to `max_bytes` of the final response that [`Self::push`] has buffered.
    pub fn pop(&mut self, max_bytes: usize) -> Option<BytesMut> {
        if self.awaits_status || self.buffer.is_empty() {
            return None;
        }
        Some(self.buffer.split_to(max_bytes.min(self.buffer.len())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    /// Returns the status and the bytes that awc would read if `wire` arrived in chunks of these sizes.
    fn filter(interim: &mut InterimFilter, mut wire: &[u8], sizes: &[usize]) -> io::Result<(Option<u16>, Vec<u8>)> {
        interim.expect_response();
        let mut status = None;
        let mut passed = Vec::new();
        for size in sizes.iter().cycle() {
            if let Some(bytes) = interim.pop(*size) {
                passed.extend_from_slice(&bytes);
            } else if wire.is_empty() {
                break;
            } else {
                let chunk = wire.split_off(..wire.len().min(*size)).unwrap();
                if interim.awaits_status() {
                    status = interim.push(chunk)?;
                } else {
                    passed.extend_from_slice(chunk);
                }
            }
        }
        Ok((status, passed))
    }

    fn head(status: impl Strategy<Value = u16>) -> impl Strategy<Value = (u16, String)> {
        let lines = prop::collection::vec("[A-Za-z]{1,8}: [ -~]{0,20}", 0..3);
        (status, "( [A-Za-z ]{0,10})?", lines, prop::sample::select(vec!["\r\n", "\n"])).prop_map(
            |(status, reason, lines, end)| {
                let lines: String = lines.iter().map(|line| format!("{line}{end}")).collect();
                (status, format!("HTTP/1.1 {status}{reason}{end}{lines}{end}"))
            },
        )
    }

    #[test]
    fn an_upgrade_garbage_and_endless_hints_are_errors() {
        let hints = "HTTP/1.1 103 Early Hints\r\n\r\n".repeat(3000);
        for wire in ["HTTP/1.1 101 Switching\r\n\r\n", "SSH-2.0\r\n", "HTTP/1.1 2000 OK\r\n\r\n", &hints] {
            assert!(filter(&mut InterimFilter::default(), wire.as_bytes(), &[7]).is_err(), "{wire:.30}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn each_request_gets_exactly_its_final_answer_however_the_bytes_are_cut(
            answers in prop::collection::vec(
                (
                    prop::collection::vec(head(prop_oneof![Just(100u16), 102u16..200]), 0..4),
                    head(200u16..600),
                    prop_oneof![Just("HTTP/1.1 100 Continue\r\n\r\n".to_owned()), ".{0,30}"],
                ),
                1..4,
            ),
            sizes in prop::collection::vec(1usize..60, 1..5),
        ) {
            let mut interim = InterimFilter::default();
            for (hints, (status, last), body) in answers {
                let response = last + &body;
                let wire = hints.into_iter().map(|(_, hint)| hint).collect::<String>() + &response;
                prop_assert_eq!(filter(&mut interim, wire.as_bytes(), &sizes)?, (Some(status), response.into_bytes()));
            }
        }
    }
}
