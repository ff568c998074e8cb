//! One try at one request, and how it went.

use std::time::Duration;

use bytes::Bytes;

use super::names::{Action, Sequence};
use super::subscription::Format;
use super::time::Timestamp;
use super::words;

/// How long a receiver has to answer, with DNS, connecting and TLS.
pub const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

words! {
    /// Why an attempt failed.
    ErrorCode {
        Blocked = "blocked", Timeout = "timeout", Network = "network", Tls = "tls", Redirect = "redirect",
        Http4xx = "http_4xx", Http5xx = "http_5xx", Secret = "secret",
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
    /// The cause in our own words. It is logged, so it holds no URL, secret or part of an answer.
    pub reason: String,
}

impl Failure {
    pub fn new(code: ErrorCode, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }

    /// The reason as a tenant may read it. What lies behind a name on the operator's network is for the operator alone.
    pub fn public_reason(self) -> String {
        if self.code == ErrorCode::Blocked { "the receiver's address is not allowed".into() } else { self.reason }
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
        Self {
            status: Some(status),
            failure,
            response,
            retry_after: retry_after.filter(|_| matches!(status, 429 | 503)),
        }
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
    pub fn is_unreached(&self) -> bool {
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
