//! Why a request could not be given its signature, client certificate or OAuth2 token.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::advice::Advice;
use crate::model::time::Timestamp;

/// One of the subscription's own credentials cannot be used. A `file` is the name of the field that holds its path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CredentialFailure {
    /// `detail` is the operating system's message.
    Unreadable {
        file: String,
        detail: String,
    },
    ReadTimedOut,
    NotText {
        file: String,
    },
    Empty {
        file: String,
    },
    /// `problem` is as for a user who gives such a secret.
    InvalidSecret {
        file: Option<String>,
        problem: String,
    },
    /// `problem` is as for a user who gives such a certificate or key in `field`.
    InvalidCertificate {
        field: String,
        problem: String,
    },
    CertificateExpired {
        at: Timestamp,
    },
}

impl fmt::Display for CredentialFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unreadable { file, detail } => write!(f, "cannot read {file}: {detail}"),
            Self::ReadTimedOut => f.write_str("its files could not be read before the timeout"),
            Self::NotText { file } => write!(f, "cannot read {file}: it is not UTF-8 text"),
            Self::Empty { file } => write!(f, "{file} is empty"),
            Self::InvalidSecret { file: Some(file), problem } => write!(f, "the secret in {file} {problem}"),
            Self::InvalidSecret { file: None, problem } => write!(f, "the secret {problem}"),
            Self::InvalidCertificate { field, problem } => write!(f, "{field} {problem}"),
            Self::CertificateExpired { at } => write!(f, "clientCertificate.certificate expired on {}", at.exactly()),
        }
    }
}

/// The token server gave no token that can be used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenFailure {
    /// The time ran out while another request was fetching the token.
    TimedOut,
    Refused(TokenAnswer),
    /// It gave different answers to the ways of sending the credentials. Which is the telling one cannot be known.
    RefusedEachWay(Vec<(AuthStyle, TokenAnswer)>),
    NotBearer,
    NotValidInHeader,
}

impl TokenFailure {
    pub(super) fn advice(&self) -> Advice {
        match self {
            // A server that complains may refuse the credentials, whatever its status.
            Self::Refused(TokenAnswer { status: 429 | 500.., complaint: None }) => Advice::TokenServerBusy,
            Self::TimedOut | Self::Refused(_) | Self::RefusedEachWay(_) | Self::NotBearer | Self::NotValidInHeader => {
                Advice::Auth
            }
        }
    }
}

impl fmt::Display for TokenFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TimedOut => f.write_str("the token server did not answer in time"),
            Self::Refused(answer) => write!(f, "the token server answered {answer}"),
            Self::RefusedEachWay(answers) => {
                let answers = Vec::from_iter(answers.iter().map(|(style, answer)| format!("{answer} (to {style})")));
                write!(f, "the token server answered {}", answers.join(", and "))
            }
            Self::NotBearer => f.write_str("the token server gave a token whose type is not Bearer"),
            Self::NotValidInHeader => f.write_str("the token server gave a token that no header can hold"),
        }
    }
}

/// A token server's response that has no token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TokenAnswer {
    pub status: u16,
    /// The server's error code and description in one short line, with the client secret masked.
    pub complaint: Option<String>,
}

impl fmt::Display for TokenAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.status, &self.complaint) {
            (status, Some(complaint)) => write!(f, "{status}: {complaint}"),
            (status @ 200..300, None) => write!(f, "{status}, with no access_token"),
            (status, None) => write!(f, "{status}"),
        }
    }
}

/// A way to send the client's id and secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum AuthStyle {
    /// Both parts are form-encoded first. RFC 6749, section 2.3.1, requires every server to take this.
    #[strum(to_string = "HTTP Basic")]
    Basic,
    #[strum(to_string = "the credentials in the body")]
    InBody,
    /// What `curl -u` sends.
    #[strum(to_string = "unencoded HTTP Basic")]
    UnencodedBasic,
}
