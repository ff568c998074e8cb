//! An attempt to deliver one request, and its outcome.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::advice::Advice;
use super::failure::FailureKind;
use super::names::{Action, Sequence};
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

/// Why an attempt failed. It is small and cheap to clone, since every outcome and progress has room for one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The code of `kind`.
    pub code: ErrorCode,
    kind: Arc<FailureKind>,
}

impl Failure {
    pub fn of(kind: impl Into<FailureKind>) -> Self {
        let kind = kind.into();
        Self { code: kind.code(), kind: Arc::new(kind) }
    }

    pub fn kind(&self) -> &FailureKind {
        &self.kind
    }

    /// Returns the cause in our own words.
    pub fn reason(&self) -> String {
        self.kind.to_string()
    }

    pub fn advice(&self) -> Advice {
        self.kind.advice()
    }

    /// Returns the failure as a tenant may know it, which says nothing about the operator's addresses, or about why
    /// the proxy is down.
    pub fn public(&self) -> Self {
        self.kind.public_substitute().map_or_else(|| self.clone(), Self::of)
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
        let failure = (!(200..300).contains(&status)).then(|| Failure::of(FailureKind::Answered { status }));
        Self { status: Some(status), failure, response, retry_after }
    }

    /// The outcome of a 2xx response whose body reports the error status `reported`. It is treated as a response with
    /// that status.
    pub fn reported_in_body(status: u16, reported: u16, response: Bytes, retry_after: Option<Duration>) -> Self {
        let outcome = Self::answered(reported, response, retry_after);
        let failure = outcome.failure.map(|_| Failure::of(FailureKind::ReportedInBody { status, reported }));
        Self { failure, ..outcome }
    }

    /// Forgets what the receiver or its token server answered, except the status.
    pub fn discard_response(&mut self) {
        self.response.clear();
        if let Some(failure) = &mut self.failure {
            failure.discard_response();
        }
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
