//! What to do about a failure, in the words that the command line and the console share.

use super::attempt::ErrorCode;
use super::progress::WaitsFor;

impl ErrorCode {
    pub fn advice(self) -> &'static str {
        match self {
            Self::Blocked => "Use a public address, or have the operator allow the receiver's network.",
            Self::Timeout => "Have the receiver answer within 10 s: it should queue the work and answer at once.",
            Self::Network => "Check that the receiver is up, and its name, port and firewall.",
            Self::Tls => "Fix the receiver's certificate, or have the operator trust its authority.",
            Self::Redirect => "Change the subscription's URL to the final one.",
            Self::Http4xx => {
                "With 401, 403 or 404, check the secret and the path. With 429, set a rate limit. If it can never take this event, skip it."
            }
            Self::Http5xx => "Look at the receiver's own log. Nothing is lost while it is being fixed.",
            Self::Secret => "Fix the secret file: the worker must be able to read it, and it needs 16 bytes.",
        }
    }
}

impl WaitsFor {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Receiver => {
                "All events wait until the next try, because the receiver seems down or asked for a pause."
            }
            Self::Keys => "New events wait, because too many keys are stuck or far behind.",
        }
    }
}
