//! An attempt to deliver one request, and its outcome.

use std::time::Duration;

use bytes::Bytes;

use super::names::{Action, Sequence};
use super::reasons::{PROXY_TROUBLE, SENDER_OFFLINE, TOKEN_SERVER};
use super::retry::Retry;
use super::string_enum;
use super::subscription::Format;
use super::time::{Period, Timestamp};

/// The default time limit of an attempt. It includes fetching a token, DNS, connecting and TLS.
pub const DEFAULT_TIMEOUT: Period = Period::seconds(10);
pub const SHORTEST_TIMEOUT: Period = Period::seconds(1);
pub const LONGEST_TIMEOUT: Period = Period::seconds(30);

string_enum! {
    /// Why an attempt failed.
    ErrorCode {
        Blocked = "blocked", Timeout = "timeout", Network = "network", Tls = "tls", Redirect = "redirect",
        Http4xx = "http_4xx", Http5xx = "http_5xx", Secret = "secret", Auth = "auth",
    }
}

impl ErrorCode {
    /// Whether the cause is our own configuration, so that nothing was sent to the receiver.
    pub fn is_local(self) -> bool {
        matches!(self, Self::Blocked | Self::Secret)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    pub code: ErrorCode,
    /// The cause in our own words. It is logged, so it must hold no URL, secret or part of the response. Some phrases
    /// in it have a meaning: see [`super::reasons`].
    pub reason: String,
}

impl Failure {
    pub fn new(code: ErrorCode, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }

    /// Returns the reason as a tenant may read it. That says nothing about the operator's network, such as what kind of
    /// address a name resolves to.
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
    /// `None` after a success.
    pub failure: Option<Failure>,
    /// The start of the response body.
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

    /// The outcome of a 2xx response whose body reports the error status `reported`. It is treated as a response with
    /// that status.
    pub fn reported_in_body(status: u16, reported: u16, response: Bytes, retry_after: Option<Duration>) -> Self {
        let mut outcome = Self::answered(reported, response, retry_after);
        let reason = format!("the receiver answered {status}, with a body that reports the error {reported}");
        outcome.failure = outcome.failure.map(|failure| Failure { reason, ..failure });
        outcome
    }

    /// Returns the pause after the `tries`-th failure. After a 429 or 503, `Retry-After` replaces the usual pause.
    /// Otherwise it can only lengthen it: error pages often say 0, which would use up the retries at once.
    pub fn pause(&self, retry: &Retry, tries: u32, jitter: f64) -> Duration {
        let usual =
            if self.cause() == FailureCause::Overload { Duration::ZERO } else { retry.pause(tries, jitter, None) };
        retry.pause(tries, jitter, self.retry_after).max(usual)
    }
}

/// The likely cause of a failure, which says whether the subscription's other events would fail too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    /// The receiver works, and refuses this event.
    Event,
    /// The receiver asks for fewer requests.
    Overload,
    /// Any event may fail the same way.
    Receiver,
}

impl Outcome {
    /// Whether there was no response, or one that says that the receiver is overloaded or unreachable.
    pub fn is_receiver_unavailable(&self) -> bool {
        matches!(self.status, None | Some(429 | 502..=504))
    }

    pub fn cause(&self) -> FailureCause {
        match self.status {
            // 401, 403 and 404 are left out, because a wrong secret or URL gets them for every event.
            Some(400 | 409 | 412 | 413 | 422 | 423 | 424 | 451) => FailureCause::Event,
            Some(429 | 503) => FailureCause::Overload,
            _ => FailureCause::Receiver,
        }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self { failure: Some(failure), ..Self::default() }
    }
}

string_enum! {
    /// Why a request was sent. A retry has the trigger of the first try.
    Trigger { Live = "live", Replay = "replay", Resend = "resend", Test = "test" }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub sequence: Sequence,
    /// The sequence of a batch's last event.
    pub last_sequence: Option<Sequence>,
    pub action: Action,
    pub at: Timestamp,
    pub duration: Duration,
    pub outcome: Outcome,
    /// `trigger` and `format` are `None` for attempts that were stored under version 1 of the schema.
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
