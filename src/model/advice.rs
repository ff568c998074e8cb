//! What to do about a failure. The command line, the console and mail all show this same advice.

use super::attempt::ErrorCode;
use super::progress::WaitsFor;
use super::reader::Terms;
use super::reasons::{
    CERTIFICATE_ASKED_FOR_LATE, CERTIFICATE_NOT_ASKED_FOR, CLIENT_CERTIFICATE, EXPIRED_ON, HOST_NAME, PROXY,
    PROXY_TROUBLE, SENDER_OFFLINE, TOKEN_NOT_FETCHED,
};

impl ErrorCode {
    /// Returns the advice for a failure with this code and `reason`. It goes by the phrases in [`super::reasons`], and
    /// by the HTTP status that a reason ends with if there was a response.
    pub fn advice(self, reason: &str, terms: &Terms) -> String {
        let Terms { subscription, operator, .. } = terms;
        let advice = match (self, reason.rsplit(' ').next().and_then(|status| status.parse::<u16>().ok())) {
            (Self::Blocked, _) => {
                &format!("Use a public address, or have the {operator} allow the receiver's network.")
            }
            (Self::Timeout, _) | (Self::Http4xx, Some(408)) => {
                "Check the firewall and the receiver's load. It should queue its work and respond at once; else raise the timeout."
            }
            (Self::Tls | Self::Auth, _) if reason.contains(CERTIFICATE_ASKED_FOR_LATE) => {
                "Have the server ask for the certificate for its whole host, not for one path. In Apache, move SSLVerifyClient up to the VirtualHost."
            }
            (Self::Http4xx, _) if reason.contains(CERTIFICATE_NOT_ASKED_FOR) => {
                "If it wants the certificate for one path only, have it ask for its whole host. Else check the signing secret and any credentials."
            }
            (Self::Tls | Self::Network | Self::Secret, _)
                if reason.contains(CLIENT_CERTIFICATE) || reason.contains(EXPIRED_ON) =>
            {
                &format!(
                    "Give the {subscription} a current client certificate from an authority that the receiver trusts."
                )
            }
            (Self::Auth, _) if reason.starts_with(TOKEN_NOT_FETCHED) => {
                "Check the OAuth2 token URL, and that its server is up and has a certificate that is trusted."
            }
            (Self::Auth, Some(429 | 500..)) => "The token server is busy or failing. Nothing is lost meanwhile.",
            (Self::Network, _) if reason.contains(HOST_NAME) => {
                "Check the spelling of the host name, its DNS records and the name servers."
            }
            (Self::Network, _) if reason.contains(SENDER_OFFLINE) => "Try again later. Events wait, and none is lost.",
            (Self::Network, _) if reason.starts_with(PROXY_TROUBLE) => {
                "Check the proxy, and the worker's setting for it."
            }
            (Self::Network, _) if reason.contains(PROXY) => {
                "Check that the receiver is up, and that the proxy allows this worker, and that address and port."
            }
            (Self::Network, _) => "Check that the receiver is up, and its name, port and firewall.",
            (Self::Tls, _) => "Change the receiver's certificate or TLS settings, as the reason says.",
            (Self::Redirect, _) => &format!("Change the {subscription}'s URL to the final one."),
            (Self::Auth, _) => "Check the OAuth2 token URL, client id, client secret, scope and audience.",
            (Self::Http4xx, Some(401)) => {
                "Check that the receiver has the signing secret and the right time, and gets the credentials that it wants."
            }
            (Self::Http4xx, Some(403)) => {
                "Check the signing secret and any credentials, and that no firewall in front of the receiver refuses us."
            }
            (Self::Http4xx, Some(404 | 405)) => "Check the URL's path, and that the receiver takes a POST there.",
            (Self::Http4xx, Some(410)) => {
                &format!("The receiver says that this URL is gone. Give the {subscription} another, or delete it.")
            }
            (Self::Http4xx, Some(413)) => {
                "The event is too large for the receiver. Raise its limit, or skip the event."
            }
            (Self::Http4xx, Some(429)) => {
                "The receiver wants fewer requests. Set a rate limit below its own, or raise that."
            }
            (Self::Http4xx, _) => "Read its response. If it can never take this event, skip it.",
            (Self::Http5xx, _) => "Look at the receiver's own log. Nothing is lost while it is being fixed.",
            (Self::Secret, _) => "Fix the file that the reason names. The worker must be able to read it.",
        };
        advice.to_owned()
    }
}

impl WaitsFor {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Receiver => {
                "All events wait until the next try, because the receiver seems down or asked for a pause."
            }
            Self::Keys => "New events wait, because too many keys are stuck or far behind.",
            Self::Parked => {
                "Events that fail are tried again and not parked, because 10,000 are parked already. Retry or discard those."
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::attempt::{Failure, Outcome};
    use crate::model::progress::MAX_PARKED_OF_TENANT;
    use crate::model::reader::{Reader, number};

    #[test]
    fn the_status_is_found_in_the_reason_that_an_outcome_writes() {
        let outcomes = [
            Outcome::answered(429, Default::default(), None),
            Outcome::reported_in_body(200, 429, Default::default(), None),
        ];
        for Failure { code, reason } in outcomes.map(|outcome| outcome.failure.unwrap()) {
            assert!(code.advice(&reason, Reader::Operator.terms()).contains("rate limit"), "{reason}");
        }
    }

    #[test]
    fn only_the_operator_is_told_to_check_the_proxy() {
        let failure = Failure::new(ErrorCode::Network, format!("{PROXY_TROUBLE}: it is down"));
        assert!(failure.code.advice(&failure.reason, Reader::Operator.terms()).starts_with("Check the proxy"));
        assert!(failure.code.advice(&failure.public_reason(), Reader::Operator.terms()).starts_with("Try again later"));
    }

    #[test]
    fn the_explanation_gives_the_real_limit_of_parked_events() {
        assert!(WaitsFor::Parked.explanation().contains(&number(MAX_PARKED_OF_TENANT)));
    }
}
