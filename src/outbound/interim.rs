//! Reads past 1xx heads. awc would take one for the answer and pool the connection, so that each
//! later request read the answer to the one before: a refused event would count as delivered.

use std::io;

use bytes::{Buf, BytesMut};

/// All the interim heads of one answer together.
const MAX_INTERIM_BYTES: usize = 64 << 10;
const MAX_HEADERS: usize = 128;

#[derive(Default)]
pub struct Interim {
    held: BytesMut,
    seeking: bool,
    skipped: usize,
}

impl Interim {
    /// A request is going out: what comes next starts with a head.
    pub fn expect_answer(&mut self) {
        (self.seeking, self.skipped) = (true, 0);
    }

    /// Whether bytes from the receiver must go through `push`.
    pub fn is_seeking(&self) -> bool {
        self.seeking
    }

    /// Takes bytes from the receiver, and returns the final status once it is among them.
    pub fn push(&mut self, bytes: &[u8]) -> io::Result<Option<u16>> {
        let invalid = |problem| Err(io::Error::new(io::ErrorKind::InvalidData, problem));
        self.held.extend_from_slice(bytes);
        loop {
            let mut headers = [const { std::mem::MaybeUninit::uninit() }; MAX_HEADERS];
            let mut head = httparse::Response::new(&mut []);
            let parsed = httparse::ParserConfig::default().parse_response_with_uninit_headers(
                &mut head,
                &self.held,
                &mut headers,
            );
            match (head.code, parsed) {
                // The reason is there once the status line is whole, and is known to be well formed.
                (Some(status @ 200..), _) if head.reason.is_some() => {
                    self.seeking = false;
                    return Ok(Some(status));
                }
                (Some(101), _) => return invalid("it switches to another protocol"),
                (Some(..=99), _) | (_, Err(_)) => return invalid("it is not HTTP/1"),
                (_, Ok(httparse::Status::Complete(length))) if self.skipped + length <= MAX_INTERIM_BYTES => {
                    self.held.advance(length);
                    self.skipped += length;
                }
                _ if self.skipped + self.held.len() > MAX_INTERIM_BYTES => {
                    return invalid("it has no final status in its first 64 KiB");
                }
                _ => return Ok(None),
            }
        }
    }

    /// Up to `most` bytes of the final answer that were taken in while seeking.
    pub fn pop(&mut self, most: usize) -> Option<BytesMut> {
        (!self.seeking && !self.held.is_empty()).then(|| self.held.split_to(most.min(self.held.len())))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::seeded;

    /// What awc would read of `wire`, arriving in pieces of these sizes.
    fn filter(interim: &mut Interim, mut wire: &[u8], sizes: &[usize]) -> io::Result<(Option<u16>, Vec<u8>)> {
        interim.expect_answer();
        let (mut status, mut passed) = (None, Vec::new());
        for size in sizes.iter().cycle() {
            if let Some(bytes) = interim.pop(*size) {
                passed.extend_from_slice(&bytes);
            } else if wire.is_empty() {
                break;
            } else {
                let piece = wire.split_off(..wire.len().min(*size)).unwrap();
                match interim.is_seeking() {
                    true => status = interim.push(piece)?,
                    false => passed.extend_from_slice(piece),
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
            assert!(filter(&mut Interim::default(), wire.as_bytes(), &[7]).is_err(), "{wire:.30}");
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
            let mut interim = Interim::default();
            for (hints, (status, last), body) in answers {
                let answer = last + &body;
                let wire = hints.into_iter().map(|(_, hint)| hint).collect::<String>() + &answer;
                prop_assert_eq!(filter(&mut interim, wire.as_bytes(), &sizes)?, (Some(status), answer.into_bytes()));
            }
        }
    }
}
