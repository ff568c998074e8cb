//! The mail server's URL, and who the worker says that it is.

use std::net::Ipv4Addr;
use std::str::FromStr;

use lettre::message::Mailbox;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::extension::ClientId;
use lettre::transport::smtp::{SMTP_PORT, SUBMISSION_PORT, SUBMISSIONS_PORT};
use percent_encoding::percent_decode_str;
use url::{Host, Url};

use super::message::portable;
use crate::model::links::PublicUrl;
use crate::model::notice::MailFrom;

#[derive(Clone)]
pub struct MailSettings {
    pub(super) server: SmtpUrl,
    pub sender: Mailbox,
    /// The name in `EHLO`.
    pub(super) client_name: ClientId,
}

impl MailSettings {
    pub fn new(server: SmtpUrl, MailFrom(mut sender): MailFrom, public_url: Option<&PublicUrl>) -> Self {
        sender.email = portable(&sender.email);
        // Servers demand a full domain name or an address in brackets. The machine's own name is seldom either.
        let public_url = public_url.and_then(|url| Url::parse(url.as_str()).ok());
        let names = public_url.as_ref().and_then(Url::domain).into_iter().chain([sender.email.domain()]);
        let is_full = |name: &&str| name.contains('.') && matches!(Host::parse(name), Ok(Host::Domain(_)));
        let client_name = match names.map(|name| name.trim_end_matches('.')).find(is_full) {
            Some(name) => ClientId::Domain(name.into()),
            None => ClientId::Ipv4(Ipv4Addr::LOCALHOST),
        };
        Self { server, sender, client_name }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Encryption {
    ImplicitTls,
    StartTls,
    None,
}

/// A parsed SMTP URL. It has no `Debug` or `Display`, because it may hold a password.
#[derive(Clone)]
pub struct SmtpUrl {
    pub(super) host: String,
    pub(super) port: u16,
    pub(super) encryption: Encryption,
    pub(super) credentials: Option<Credentials>,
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
            ("smtp", None) if is_local => (Encryption::None, SMTP_PORT),
            ("smtp", Some("tls=none")) if url.password().is_some() => {
                return Err("cannot have both tls=none and a password, which would cross the network unencrypted");
            }
            ("smtp", Some("tls=none")) => (Encryption::None, SMTP_PORT),
            ("smtp", None | Some("tls=required")) => (Encryption::StartTls, SUBMISSION_PORT),
            ("smtp" | "smtps", Some(_)) => {
                return Err(
                    "takes no parameter but tls=required, or tls=none with smtp://; in a password, write ? as %3F",
                );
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_is_left_out_only_on_this_machine_or_on_request_and_without_a_password() {
        let read = |text: &str| text.parse::<SmtpUrl>().map(|url| (url.host, url.port, url.encryption));
        assert_eq!(read("smtp://mail.example:25"), Ok(("mail.example".into(), 25, Encryption::StartTls)));
        assert_eq!(read("smtp://10.0.0.1"), Ok(("10.0.0.1".into(), 587, Encryption::StartTls)));
        assert_eq!(
            read("smtps://a@b.example:p%2F@mail.example/"),
            Ok(("mail.example".into(), 465, Encryption::ImplicitTls))
        );
        assert_eq!(read("smtp://[::1]"), Ok(("::1".into(), 25, Encryption::None)));
        assert_eq!(read("smtp://localhost?tls=required"), Ok(("localhost".into(), 587, Encryption::StartTls)));
        assert_eq!(read("smtp://relay?tls=none"), Ok(("relay".into(), 25, Encryption::None)));
        for bad in [
            "smtp://u:hunter2@relay?tls=none",
            "smtps://relay?tls=none",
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
