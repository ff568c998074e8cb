//! The SMTP client. Under TLS, the server's certificate is always verified.

use std::time::Duration;

use lettre::Message;
use lettre::transport::smtp;
use lettre::transport::smtp::authentication::DEFAULT_MECHANISMS;
use lettre::transport::smtp::client::{AsyncSmtpConnection, Certificate, CertificateStore, TlsParameters};
use lettre::transport::smtp::commands::{Data, Mail, Rcpt};
use lettre::transport::smtp::extension::{Extension, MailBodyParameter, MailParameter};
use tokio::time::timeout;

use super::settings::{Encryption, MailSettings, SmtpUrl};
use crate::outbound::Network;
use crate::tls;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(15);
const SUBMIT_TIMEOUT: Duration = Duration::from_secs(44);
const QUIT_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum MailError {
    /// The server is unreachable, or rejects the login or the sender, so no mail can be sent.
    #[error("{0}")]
    Server(String),
    /// The server rejected this recipient, and would take mail for others.
    #[error("{0}")]
    Recipient(String),
    /// The server rejected this mail, and may reject every other too.
    #[error("{0}")]
    Message(String),
}

fn server_error(error: smtp::Error) -> MailError {
    MailError::Server(error.to_string())
}

fn message_error(error: smtp::Error) -> MailError {
    MailError::Message(error.to_string())
}

pub struct Smtp {
    settings: MailSettings,
    tls: Option<TlsParameters>,
}

impl Smtp {
    /// The longest time that [`Self::send`] can take.
    pub const SEND_TIMEOUT: Duration = LOGIN_TIMEOUT.saturating_add(SUBMIT_TIMEOUT).saturating_add(QUIT_TIMEOUT);

    /// Trusts the same CA certificates as webhook requests do. This blocks while it reads the system's certificates.
    pub fn new(settings: &MailSettings, network: &Network) -> Result<Self, MailError> {
        let parameters = || {
            let mut builder =
                TlsParameters::builder(settings.server.host.clone()).certificate_store(CertificateStore::None);
            let system = tls::system_certificates();
            let usable = system.iter().filter(|root| webpki::anchor_from_trusted_cert(root).is_ok());
            for root in usable.chain(&network.extra_roots) {
                builder = builder.add_root_certificate(Certificate::from_der(root.to_vec())?);
            }
            builder.build()
        };
        let tls = (settings.server.encryption != Encryption::None).then(parameters).transpose();
        Ok(Self { settings: settings.clone(), tls: tls.map_err(server_error)? })
    }

    async fn log_in(&self) -> Result<AsyncSmtpConnection, MailError> {
        let MailSettings { server: SmtpUrl { host, port, encryption, credentials }, client_name, .. } = &self.settings;
        let tls_for = |wanted| self.tls.clone().filter(|_| *encryption == wanted);
        let address = (host.as_str(), *port);
        let connect =
            AsyncSmtpConnection::connect_tokio1(address, None, client_name, tls_for(Encryption::ImplicitTls), None);
        let mut connection = connect.await.map_err(server_error)?;
        if let Some(tls) = tls_for(Encryption::StartTls) {
            if !connection.can_starttls() {
                let reason =
                    "STARTTLS is not supported on this server; for a relay that needs no password, add ?tls=none";
                return Err(MailError::Server(reason.into()));
            }
            connection.starttls(tls, client_name).await.map_err(server_error)?;
        }
        if let Some(credentials) = credentials {
            connection.auth(DEFAULT_MECHANISMS, credentials).await.map_err(server_error)?;
        }
        Ok(connection)
    }

    /// Logs in and names the sender. An address with other than ASCII before its `@` needs RFC 6531.
    async fn begin_mail(&self, has_ascii_recipient: bool) -> Result<AsyncSmtpConnection, MailError> {
        let sender = &self.settings.sender.email;
        let begin = async {
            let mut connection = self.log_in().await?;
            let mut parameters = Vec::new();
            if !sender.user().is_ascii() || !has_ascii_recipient {
                if !connection.server_info().supports_feature(Extension::SmtpUtfEight) {
                    let reason = "the server lacks SMTPUTF8, so an address must be ASCII before its @".into();
                    return Err(if has_ascii_recipient {
                        MailError::Server(reason)
                    } else {
                        MailError::Recipient(reason)
                    });
                }
                parameters = vec![MailParameter::SmtpUtfEight, MailParameter::Body(MailBodyParameter::EightBitMime)];
            }
            connection.command(Mail::new(Some(sender.clone()), parameters)).await.map_err(server_error)?;
            Ok(connection)
        };
        timeout(LOGIN_TIMEOUT, begin).await.map_err(|_| {
            let seconds = LOGIN_TIMEOUT.as_secs();
            MailError::Server(format!(
                "no answer within {seconds} s; smtps:// is usually for port 465, and smtp:// for 587"
            ))
        })?
    }

    /// Checks that the server accepts the login and the sender, without sending a mail.
    pub async fn check(&self) -> Result<(), MailError> {
        let mut connection = self.begin_mail(true).await?;
        _ = timeout(QUIT_TIMEOUT, connection.quit()).await;
        Ok(())
    }

    /// Gives the commands one by one, because lettre's own `send` does not say which of them was rejected.
    pub async fn send(&self, message: Message) -> Result<(), MailError> {
        let recipients = message.envelope().to();
        let mut connection = self.begin_mail(recipients.iter().all(|to| to.user().is_ascii())).await?;
        let submit = async {
            for recipient in recipients {
                connection.command(Rcpt::new(recipient.clone(), Vec::new())).await.map_err(|error| {
                    match error.status() {
                        Some(code) if is_about_recipient(code.into(), &error.to_string(), recipient.as_ref()) => {
                            MailError::Recipient(error.to_string())
                        }
                        _ => message_error(error),
                    }
                })?;
            }
            connection.command(Data).await.map_err(message_error)?;
            connection.message(&message.formatted()).await.map_err(message_error)
        };
        let answer = timeout(SUBMIT_TIMEOUT, submit).await;
        _ = timeout(QUIT_TIMEOUT, connection.quit()).await;
        answer.map_err(|_| MailError::Message("the server did not answer in time".into()))?.map(drop)
    }
}

/// Whether a refusal of `RCPT` concerns that address alone. Postfix and Exim also wait until then to refuse the client's
/// name, the sender or relaying.
fn is_about_recipient(code: u16, text: &str, recipient: &str) -> bool {
    // Servers repeat the address, which may hold any of the words below.
    let text = text.to_lowercase().replace(&recipient.to_lowercase(), "");
    let enhanced_code = text.split(' ').find_map(|word| word.strip_prefix("5.").or_else(|| word.strip_prefix("4.")));
    match enhanced_code {
        // Exchange Online's answer for an address that is not in its directory.
        Some("4.1") => text.contains("recipient address rejected"),
        // RFC 3463 and RFC 7505: a bad destination, or a mailbox that is disabled or full.
        Some(detail) => matches!(detail, "1.1" | "1.2" | "1.3" | "1.6" | "1.10" | "2.1" | "2.2"),
        None => {
            matches!(code, 450 | 452 | 501 | 550..=553)
                && !["relay", "sender", "helo", "auth"].iter().any(|word| text.contains(word))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_that_would_meet_every_recipient_is_told_from_a_wrong_address() {
        for (code, text, expected) in [
            (550, "5.1.1 <a@b.example>: Recipient address rejected: User unknown in relay recipient table", true),
            (450, "4.1.2 <a@b.example>: Recipient address rejected: Domain not found", true),
            (550, "Unrouteable address", true),
            (550, "<Author@c.example>: no such user", true),
            (550, "5.4.1 [author@c.example]: Recipient address rejected: Access denied. AS(201806281)", true),
            (550, "5.4.1 [author@c.example]: Relay Access Denied", false),
            (550, "<author@c.example>: authentication required", false),
            (504, "5.5.2 <vm>: Helo command rejected: need fully-qualified hostname", false),
            (554, "5.7.1 <a@b.example>: Relay access denied", false),
            (450, "4.1.8 <a@b.example>: Sender address rejected: Domain not found", false),
            (550, "relay not permitted", false),
            (554, "Access denied", false),
        ] {
            assert_eq!(is_about_recipient(code, text, "author@c.example"), expected, "{text}");
        }
    }
}
