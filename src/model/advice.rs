//! What to do about a failure. The command line, the console and mail all show this same advice.

use serde::{Deserialize, Serialize};

use super::attempt::ErrorCode;
use super::progress::WaitsFor;
use super::reader::Terms;

/// Each variant is named after what it gives advice on. Migration 3 stores these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Advice {
    Blocked,
    Timeout,
    Network,
    HostName,
    Proxy,
    SenderOffline,
    Tunnel,
    Tls,
    ClientCertificate,
    CertificateAskedForLate,
    CertificateNotAskedFor,
    Auth,
    TokenServerUnreachable,
    TokenServerBusy,
    Secret,
    Redirect,
    Unauthorized,
    Forbidden,
    Path,
    Gone,
    TooLarge,
    RateLimit,
    ClientError,
    ServerError,
}

impl Advice {
    /// Returns the advice that fits any failure with this code.
    pub fn general(code: ErrorCode) -> Self {
        match code {
            ErrorCode::Blocked => Self::Blocked,
            ErrorCode::Timeout => Self::Timeout,
            ErrorCode::Network => Self::Network,
            ErrorCode::Tls => Self::Tls,
            ErrorCode::Redirect => Self::Redirect,
            ErrorCode::Http4xx => Self::ClientError,
            ErrorCode::Http5xx => Self::ServerError,
            ErrorCode::Secret => Self::Secret,
            ErrorCode::Auth => Self::Auth,
        }
    }

    pub fn text(self, Terms { subscription, operator, .. }: &Terms) -> String {
        let text = match self {
            Self::Blocked => &format!("Use a public address, or have the {operator} allow the receiver's network."),
            Self::Timeout => {
                "Check the firewall and the receiver's load. It should queue its work and respond at once; else raise the timeout."
            }
            Self::Network => "Check that the receiver is up, and its name, port and firewall.",
            Self::HostName => "Check the spelling of the host name, its DNS records and the name servers.",
            Self::Proxy => "Check the proxy, and the worker's setting for it.",
            Self::SenderOffline => "Try again later. Events wait, and none is lost.",
            Self::Tunnel => {
                "Check that the receiver is up, and that the proxy allows this worker, and that address and port."
            }
            Self::Tls => "Change the receiver's certificate or TLS settings, as the reason says.",
            Self::ClientCertificate => &format!(
                "Give the {subscription} a current client certificate from an authority that the receiver trusts."
            ),
            Self::CertificateAskedForLate => {
                "Have the server ask for the certificate for its whole host, not for one path. In Apache, move SSLVerifyClient up to the VirtualHost."
            }
            Self::CertificateNotAskedFor => {
                "If it wants the certificate for one path only, have it ask for its whole host. Else check the signing secret and any credentials."
            }
            Self::Auth => "Check the OAuth2 token URL, client id, client secret, scope and audience.",
            Self::TokenServerUnreachable => {
                "Check the OAuth2 token URL, and that its server is up and has a certificate that is trusted."
            }
            Self::TokenServerBusy => "The token server is busy or failing. Nothing is lost meanwhile.",
            Self::Secret => "Fix the file that the reason names. The worker must be able to read it.",
            Self::Redirect => &format!("Change the {subscription}'s URL to the final one."),
            Self::Unauthorized => {
                "Check that the receiver has the signing secret and the right time, and gets the credentials that it wants."
            }
            Self::Forbidden => {
                "Check the signing secret and any credentials, and that no firewall in front of the receiver refuses us."
            }
            Self::Path => "Check the URL's path, and that the receiver takes a POST there.",
            Self::Gone => {
                &format!("The receiver says that this URL is gone. Give the {subscription} another, or delete it.")
            }
            Self::TooLarge => "The event is too large for the receiver. Raise its limit, or skip the event.",
            Self::RateLimit => "The receiver wants fewer requests. Set a rate limit below its own, or raise that.",
            Self::ClientError => "Read its response. If it can never take this event, skip it.",
            Self::ServerError => "Look at the receiver's own log. Nothing is lost while it is being fixed.",
        };
        text.to_owned()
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
    use crate::model::failure::{FailureKind, ProxyFault};
    use crate::model::progress::MAX_PARKED_OF_TENANT;
    use crate::model::reader::{Reader, number};

    fn advice_on(failure: &Failure) -> String {
        failure.advice().text(Reader::Operator.terms())
    }

    #[test]
    fn the_advice_goes_by_the_status_that_was_answered_or_reported() {
        let outcomes = [
            Outcome::answered(429, Default::default(), None),
            Outcome::reported_in_body(200, 429, Default::default(), None),
        ];
        for failure in outcomes.map(|outcome| outcome.failure.unwrap()) {
            assert!(advice_on(&failure).contains("rate limit"), "{failure:?}");
        }
    }

    #[test]
    fn only_the_operator_is_told_to_check_the_proxy() {
        let failure = Failure::of(FailureKind::ProxyUnusable(ProxyFault::NoAnswer));
        assert!(advice_on(&failure).starts_with("Check the proxy"));
        assert!(advice_on(&failure.public()).starts_with("Try again later"));
        assert_eq!(failure.public().reason(), "the sender cannot reach the network just now");
    }

    #[test]
    fn the_explanation_gives_the_real_limit_of_parked_events() {
        assert!(WaitsFor::Parked.explanation().contains(&number(MAX_PARKED_OF_TENANT)));
    }
}
