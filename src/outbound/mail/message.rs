//! Puts a subject and a text into a plain-text mail.

use lettre::message::Mailbox;
use lettre::message::header::{ContentType, HeaderName, HeaderValue};
use lettre::{Address, Message};
use url::Host;

use super::server::MailError;
use crate::model::notice::MailAddress;
use crate::model::secret::trimmed;

/// Spells an address as every server takes it: with its domain in ASCII (`xn--…`), and without the invisible characters
/// that pasting leaves.
pub(super) fn portable(address: &Address) -> Address {
    let domain = match Host::parse(address.domain()) {
        Ok(Host::Domain(ascii)) if !address.domain().is_ascii() => ascii,
        _ => address.domain().into(),
    };
    Address::new(trimmed(address.user()), domain).unwrap_or_else(|_| address.clone())
}

/// `id` must be the same when a mail is sent again, so that mail clients drop the duplicate.
pub(super) fn compose(
    from: &Mailbox,
    to: &MailAddress,
    id: &str,
    subject: String,
    text: String,
) -> Result<Message, MailError> {
    // This header suppresses out-of-office replies (RFC 3834).
    let automatic = HeaderValue::new(HeaderName::new_from_ascii_str("Auto-Submitted"), "auto-generated".into());
    Message::builder()
        .from(from.clone())
        .to(portable(&to.0).into())
        .subject(subject)
        .message_id(Some(format!("<{id}@{}>", from.email.domain())))
        .raw_header(automatic)
        .header(ContentType::TEXT_PLAIN)
        .body(text)
        .map_err(|error| MailError::Message(error.to_string()))
}

pub fn test_message(from: &Mailbox, to: &MailAddress) -> Result<Message, MailError> {
    let text = "This is a test. Mail about failing webhooks will reach you in the same way.\n";
    compose(from, to, &hex::encode(rand::random::<[u8; 16]>()), "A test of webhook notifications".into(), text.into())
}
