//! The SMTP client. The server's certificate is always verified, and only a server on this machine may be used without
//! TLS.

use std::str::FromStr;
use std::time::Duration;

use lettre::message::Mailbox;
use lettre::transport::smtp::authentication::{Credentials, DEFAULT_MECHANISMS};
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, TlsParameters};
use lettre::transport::smtp::commands::Mail;
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::{self, SUBMISSION_PORT, SUBMISSIONS_PORT};
use lettre::{Address, Message};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;
use url::Url;

use crate::outbound::Network;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);
const QUIT_TIMEOUT: Duration = Duration::from_millis(500);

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
    ImplicitTls,
    StartTls,
    None,
}

/// A parsed SMTP URL. It has no `Debug` or `Display`, because it may hold a password.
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
            ("smtps", None | Some("tls=required")) => (Encryption::ImplicitTls, SUBMISSIONS_PORT),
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
    /// The server is unreachable, or rejects the login or the sender, so no mail can be sent.
    #[error("{0}")]
    Server(String),
    /// The server works, but rejected this mail.
    #[error("{0}")]
    Refused(String),
}

pub struct Smtp {
    url: SmtpUrl,
    sender: Address,
    tls: Option<TlsParameters>,
}

impl Smtp {
    /// The longest time that [`Self::send`] can take.
    pub const SEND_TIMEOUT: Duration = Duration::from_secs(60);

    /// Trusts the same CA certificates as webhook requests do. This blocks while it reads the system's certificates.
    pub fn new(MailSettings { server: url, sender }: &MailSettings, network: &Network) -> Result<Self, MailError> {
        let parameters = || {
            let mut tls = TlsParameters::builder(url.host.clone());
            for root in &network.extra_roots {
                tls = tls.add_root_certificate(Certificate::from_der(root.to_vec())?);
            }
            tls.build()
        };
        let tls = (url.encryption != Encryption::None).then(parameters).transpose();
        Ok(Self {
            url: url.clone(),
            sender: sender.email.clone(),
            tls: tls.map_err(|error| MailError::Server(error.to_string()))?,
        })
    }

    async fn log_in(&self) -> Result<AsyncSmtpConnection, smtp::Error> {
        let (SmtpUrl { host, port, encryption, credentials }, name) = (&self.url, ClientId::default());
        let tls_for = |wanted| self.tls.clone().filter(|_| *encryption == wanted);
        let mut connection = AsyncSmtpConnection::connect_tokio1(
            (host.as_str(), *port),
            None,
            &name,
            tls_for(Encryption::ImplicitTls),
            None,
        )
        .await?;
        if let Some(tls) = tls_for(Encryption::StartTls) {
            connection.starttls(tls, &name).await?;
        }
        if let Some(credentials) = credentials {
            connection.auth(DEFAULT_MECHANISMS, credentials).await?;
        }
        Ok(connection)
    }

    /// Checks that the server accepts the login and the sender, without sending a mail.
    pub async fn check(&self) -> Result<(), MailError> {
        let probe = async {
            let mut connection = self.log_in().await?;
            connection.command(Mail::new(Some(self.sender.clone()), Vec::new())).await?;
            Ok::<_, smtp::Error>(_ = connection.quit().await)
        };
        let late = |_| {
            format!(
                "no answer within {} s; smtps:// is usually for port 465, and smtp:// for 587",
                LOGIN_TIMEOUT.as_secs()
            )
        };
        let answered = timeout(LOGIN_TIMEOUT, probe).await.map_err(late);
        answered.and_then(|result| result.map_err(|error| error.to_string())).map_err(MailError::Server)
    }

    pub async fn send(&self, message: Message) -> Result<(), MailError> {
        let submit = async {
            let mut connection = self.log_in().await?;
            connection.send(message.envelope(), &message.formatted()).await.map(|_| connection)
        };
        let reason = match timeout(Self::SEND_TIMEOUT - LOGIN_TIMEOUT, submit).await {
            Ok(Ok(mut connection)) => return Ok(_ = timeout(QUIT_TIMEOUT, connection.quit()).await),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the server did not answer in time".into(),
        };
        // An SMTP reply code does not say whether the login, the sender or the recipient was rejected. If the check
        // passes, the problem lies with this mail.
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
            Ok(("mail.example".into(), 465, Encryption::ImplicitTls))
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
