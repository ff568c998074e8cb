//! The mail server. Its certificate is always verified, and only one on this machine is used without TLS.

use std::str::FromStr;
use std::time::Duration;

use lettre::message::Mailbox;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, Tls, TlsParameters};
use lettre::transport::smtp::{self, SUBMISSION_PORT, SUBMISSIONS_PORT};
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;
use url::Url;

use crate::outbound::Network;

const TIME_TO_LOG_IN: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct MailSettings {
    pub server: SmtpUrl,
    pub sender: Mailbox,
}

pub struct MailFrom(pub Mailbox);

impl FromStr for MailFrom {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| "must look like webhooks@example.com or Acme <webhooks@example.com>")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Encryption {
    FromTheStart,
    StartTls,
    None,
}

/// It may hold a password, so it cannot be printed.
#[derive(Clone)]
pub struct SmtpUrl {
    host: String,
    port: u16,
    encryption: Encryption,
    credentials: Option<Credentials>,
}

impl FromStr for SmtpUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const FORM: &str = "must look like smtps://user:password@mail.example.com, or smtp://… for STARTTLS; \
                            in the password, write / as %2F, ? as %3F and # as %23";
        let url = Url::parse(text).ok().filter(|url| matches!(url.path(), "" | "/") && url.fragment().is_none());
        let url = url.ok_or(FORM)?;
        let host = url.host_str().filter(|host| !host.is_empty()).ok_or(FORM)?.trim_matches(['[', ']']).to_lowercase();
        let is_local = matches!(host.as_str(), "localhost" | "127.0.0.1" | "::1");
        let (encryption, usual_port) = match (url.scheme(), url.query()) {
            ("smtps", None | Some("tls=required")) => (Encryption::FromTheStart, SUBMISSIONS_PORT),
            ("smtp", None) if is_local => (Encryption::None, smtp::SMTP_PORT),
            ("smtp", None | Some("tls=required")) => (Encryption::StartTls, SUBMISSION_PORT),
            ("smtp" | "smtps", Some(_)) => {
                return Err("takes no parameter but tls=required; in a password, write ? as %3F");
            }
            _ => return Err(FORM),
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let credentials = match (url.username(), url.password()) {
            ("", None) => None,
            (_, None) => return Err("has a user name, and needs its password too"),
            (user, Some(password)) => Some(Credentials::new(decode(user), decode(password))),
        };
        Ok(Self { host, port: url.port().unwrap_or(usual_port), encryption, credentials })
    }
}

#[derive(Debug, thiserror::Error)]
pub enum MailError {
    /// No mail gets through.
    #[error("{0}")]
    Server(String),
    /// The server works, and did not take this one.
    #[error("{0}")]
    Refused(String),
}

pub struct Smtp(AsyncSmtpTransport<Tokio1Executor>);

impl Smtp {
    /// The longest that [`Self::send`] takes.
    pub const PATIENCE: Duration = Duration::from_secs(60);

    /// It trusts what receivers are trusted by. This reads the system's authorities from the disk.
    pub fn new(url: &SmtpUrl, network: &Network) -> Result<Self, MailError> {
        let parameters = || {
            let mut tls = TlsParameters::builder(url.host.clone());
            for root in &network.extra_roots {
                tls = tls.add_root_certificate(Certificate::from_der(root.to_vec())?);
            }
            tls.build()
        };
        let tls = match url.encryption {
            Encryption::FromTheStart => parameters().map(Tls::Wrapper),
            Encryption::StartTls => parameters().map(Tls::Required),
            Encryption::None => Ok(Tls::None),
        };
        let tls = tls.map_err(|error| MailError::Server(error.to_string()))?;
        let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(&url.host).port(url.port).tls(tls);
        if let Some(credentials) = url.credentials.clone() {
            builder = builder.credentials(credentials);
        }
        Ok(Self(builder.build()))
    }

    /// Connects and logs in, and sends nothing.
    pub async fn check(&self) -> Result<(), MailError> {
        match timeout(TIME_TO_LOG_IN, self.0.test_connection()).await {
            Ok(Ok(true)) => Ok(()),
            Ok(Ok(false)) => Err(MailError::Server("it closed the connection".into())),
            Ok(Err(error)) => Err(MailError::Server(error.to_string())),
            Err(_) => Err(MailError::Server(format!(
                "no answer within {} s; smtps:// is usually for port 465, and smtp:// for 587",
                TIME_TO_LOG_IN.as_secs()
            ))),
        }
    }

    pub async fn send(&self, message: Message) -> Result<(), MailError> {
        let reason = match timeout(Self::PATIENCE - TIME_TO_LOG_IN, self.0.send(message)).await {
            Ok(Ok(_)) => return Ok(()),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the server did not answer in time".into(),
        };
        // A reply's code does not say whether it is about the login or the recipient.
        self.check().await.and(Err(MailError::Refused(reason)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_server_on_this_machine_goes_without_tls() {
        let read = |text: &str| text.parse::<SmtpUrl>().map(|url| (url.host, url.port, url.encryption));
        assert_eq!(read("smtp://mail.example:25"), Ok(("mail.example".into(), 25, Encryption::StartTls)));
        assert_eq!(read("smtp://10.0.0.1"), Ok(("10.0.0.1".into(), 587, Encryption::StartTls)));
        assert_eq!(
            read("smtps://a@b.example:p%2F@mail.example/"),
            Ok(("mail.example".into(), 465, Encryption::FromTheStart))
        );
        assert_eq!(read("smtp://[::1]"), Ok(("::1".into(), 25, Encryption::None)));
        assert_eq!(read("smtp://localhost?tls=required"), Ok(("localhost".into(), 587, Encryption::StartTls)));
        for bad in [
            "smtp://u:hunter2@a?tls=opportunistic",
            "smtp://u:hunter2/x@a",
            "smtp://u:12#hunter2@a",
            "hunter2:25",
            "smtp://hunter2@a",
        ] {
            assert!(!read(bad).unwrap_err().contains("hunter2"), "{bad}");
        }
    }
}
