//! One try at one request, and how it went.

use std::time::Duration;

use bytes::Bytes;

use super::names::{Action, Sequence};
pub use super::reasons::PROXY_TROUBLE;
use super::reasons::{SENDER_OFFLINE, TOKEN_SERVER};
use super::retry::Retry;
use super::subscription::Format;
use super::time::{Period, Timestamp};
use super::words;

/// How long a receiver has to answer, with the token, DNS, connecting and TLS.
pub const USUAL_TIMEOUT: Period = Period::seconds(10);
pub const SHORTEST_TIMEOUT: Period = Period::seconds(1);
pub const LONGEST_TIMEOUT: Period = Period::seconds(30);

words! {
    /// Why an attempt failed.
    ErrorCode {
        Blocked = "blocked", Timeout = "timeout", Network = "network", Tls = "tls", Redirect = "redirect",
        Http4xx = "http_4xx", Http5xx = "http_5xx", Secret = "secret", Auth = "auth",
    }
}

impl ErrorCode {
    /// Whether the cause lies in our configuration, so that nothing was tried on the receiver.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Blocked | Self::Secret)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: ErrorCode,
    /// The cause in our own words. It is logged, so it holds no URL, secret or part of the receiver's answer.
    pub reason: String,
}

impl Failure {
    pub fn new(code: ErrorCode, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }

    /// The reason as a tenant may read it. What lies behind a name on the operator's network is for the operator alone.
    pub fn public_reason(self) -> String {
        match self.code {
            ErrorCode::Blocked => {
                let whose = if self.reason.starts_with(TOKEN_SERVER) { TOKEN_SERVER } else { "the receiver" };
                format!("{whose}'s address is not allowed")
            }
            ErrorCode::Network if self.reason.starts_with(PROXY_TROUBLE) => SENDER_OFFLINE.into(),
            _ => self.reason,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outcome {
    pub status: Option<u16>,
    /// None after a 2xx.
    pub failure: Option<Failure>,
    /// The start of the answer's body.
    pub response: Bytes,
    pub retry_after: Option<Duration>,
}

impl Outcome {
    pub fn answered(status: u16, response: Bytes, retry_after: Option<Duration>) -> Self {
        let failure = |code, remark| Some(Failure::new(code, format!("the receiver answered {status}{remark}")));
        let failure = match status {
            200..300 => None,
            300..400 => failure(ErrorCode::Redirect, ", and redirects are not followed"),
            400..500 => failure(ErrorCode::Http4xx, ""),
            _ => failure(ErrorCode::Http5xx, ""),
        };
        Self { status: Some(status), failure, response, retry_after }
    }

    /// A 2xx whose body reports the error `reported`, which counts as the status.
    pub fn reported_in_body(status: u16, reported: u16, response: Bytes, retry_after: Option<Duration>) -> Self {
        let mut outcome = Self::answered(reported, response, retry_after);
        let reason = format!("the receiver answered {status}, with a body that reports the error {reported}");
        outcome.failure = outcome.failure.map(|failure| Failure { reason, ..failure });
        outcome
    }

    /// The pause after the failure `tries`. `Retry-After` replaces it where the receiver is overloaded, and otherwise only
    /// lengthens it: error pages often say 0, which would use the retries up at once.
    pub fn pause(&self, retry: &Retry, tries: u32, jitter: f64) -> Duration {
        let usual = if self.blame() == Blame::Overload { Duration::ZERO } else { retry.pause(tries, jitter, None) };
        retry.pause(tries, jitter, self.retry_after).max(usual)
    }
}

/// What a failure says about the other events of its subscription.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// The receiver works, and refuses this event.
    Event,
    /// The receiver asks for fewer requests.
    Overload,
    /// Any event may fail the same way.
    Receiver,
}

impl Outcome {
    /// Whether the request did not reach a receiver that was able to judge it.
    pub fn is_receiver_unavailable(&self) -> bool {
        matches!(self.status, None | Some(429 | 502..=504))
    }

    pub fn blame(&self) -> Blame {
        match self.status {
            // Not 401, 403 and 404, which is how a wrong secret or URL answers every event.
            Some(400 | 409 | 412 | 413 | 422 | 423 | 424 | 451) => Blame::Event,
            Some(429 | 503) => Blame::Overload,
            _ => Blame::Receiver,
        }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

words! {
    /// Why a request was sent. A retry has the trigger of the first try.
    Trigger { Live = "live", Replay = "replay", Resend = "resend", Test = "test" }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub sequence: Sequence,
    /// Of a batch.
    pub last_sequence: Option<Sequence>,
    pub action: Action,
    pub at: Timestamp,
    pub duration: Duration,
    pub outcome: Outcome,
    /// Version 1 recorded neither.
    pub trigger: Option<Trigger>,
    pub format: Option<Format>,
}

impl Attempt {
    pub fn succeeded(&self) -> bool {
        self.outcome.failure.is_none()
    }

    /// The last sequence that the request carried.
    pub fn through(&self) -> Sequence {
        self.last_sequence.unwrap_or(self.sequence)
    }

    pub fn ended_at(&self) -> Timestamp {
        self.at + self.duration
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenant_reads_no_part_of_the_reason_for_a_blocked_address() {
        let public = |reason| Failure::new(ErrorCode::Blocked, reason).public_reason();
        assert_eq!(public("the token server has a private address"), "the token server's address is not allowed");
        for reason in ["the receiver has a private address", "db.internal has the address 10.0.0.1", ""] {
            assert_eq!(public(reason), "the receiver's address is not allowed");
        }
    }
}
