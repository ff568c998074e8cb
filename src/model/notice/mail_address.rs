//! E-mail addresses, as people type them and copy them from a mail program.

use std::fmt;
use std::str::FromStr;

use diesel::deserialize::FromSqlRow;
use diesel::expression::AsExpression;
use lettre::Address;
use lettre::message::Mailbox;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

use crate::model::secret::trimmed;

const SEPARATORS: [char; 3] = [',', ';', '\n'];

/// A recipient. A name that is given with it is dropped.
#[derive(Clone, Debug, PartialEq, Eq, ToSchema, AsExpression, FromSqlRow, SerializeDisplay, DeserializeFromStr)]
#[diesel(sql_type = diesel::sql_types::Text)]
#[schema(value_type = String, example = "ops@example.com")]
pub struct MailAddress(pub Address);

impl MailAddress {
    pub fn as_str(&self) -> &str {
        self.0.as_ref()
    }
}

impl FromStr for MailAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        // A plain address must come out unchanged, because stored ones are read through here and used as keys.
        let address = text.trim().parse().ok().or_else(|| Some(read_mailbox(text)?.email));
        address.map(Self).ok_or("must list e-mail addresses such as ops@example.com, each by itself")
    }
}

impl fmt::Display for MailAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The sender, with the name that recipients see.
pub struct MailFrom(pub Mailbox);

impl FromStr for MailFrom {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        read_mailbox(text).map(Self).ok_or("must look like webhooks@example.com or Acme <webhooks@example.com>")
    }
}

/// Reads one address with an optional name. Unlike RFC 5322, this needs no quotes around a name with punctuation.
fn read_mailbox(text: &str) -> Option<Mailbox> {
    let text = unquoted(trimmed(text).trim_end_matches(SEPARATORS));
    if let Ok(mailbox) = text.parse() {
        return Some(mailbox);
    }
    let in_angles = || text.strip_suffix('>')?.rsplit_once('<');
    let before_comment = || text.strip_suffix(')')?.split_once('(').map(|(address, name)| (name, address));
    let (name, address) = in_angles().or_else(before_comment).unwrap_or(("", text));
    let email: Address = trimmed(address).trim_start_matches("mailto:").trim_end_matches('.').parse().ok()?;
    // An address in the name is a second recipient, who must not be dropped silently.
    let is_another = |word: &str| word.parse::<Address>().is_ok() && !word.eq_ignore_ascii_case(email.as_ref());
    let name = unquoted(name);
    if name.contains(char::is_control) || name.split([' ', ',', ';', '<', '>']).any(is_another) {
        return None;
    }
    Some(Mailbox::new(Some(name.to_owned()).filter(|name| !name.is_empty()), email))
}

/// Removes the quotes around a whole text, which an env file or a word processor leaves there.
fn unquoted(text: &str) -> &str {
    let text = trimmed(text);
    let inside = |(open, close)| text.strip_prefix(open)?.strip_suffix(close);
    [('"', '"'), ('\'', '\''), ('“', '”')].into_iter().find_map(inside).map_or(text, trimmed)
}

/// Splits a list at commas, semicolons and line breaks, except inside a name such as `Doe, Jane <jane@example.com>`.
pub fn split_addresses(list: &str) -> Vec<&str> {
    let mut entries = Vec::new();
    let mut start = 0;
    let mut has_address = false;
    let mut is_quoted = false;
    for (at, character) in list.char_indices() {
        match character {
            '"' => is_quoted = !is_quoted,
            '@' => has_address = true,
            _ if has_address && !is_quoted && SEPARATORS.contains(&character) => {
                entries.push(&list[start..at]);
                start = at;
                has_address = false;
            }
            _ => {}
        }
    }
    entries.push(&list[start..]);
    let is_padding = |character: char| character.is_whitespace() || SEPARATORS.contains(&character);
    entries.into_iter().map(|entry| entry.trim_matches(is_padding)).filter(|entry| !entry.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_found_however_it_is_written() {
        for (text, name) in [
            (" a@b.example;\r\n", None),
            ("<a@b.example>", None),
            ("'a@b.example'", None),
            ("mailto:a@b.example", None),
            ("a@b.example.", None),
            ("Acme<a@b.example>", Some("Acme")),
            ("Acme, Inc. (EU): Support @ Acme < a@b.example >", Some("Acme, Inc. (EU): Support @ Acme")),
            ("\"Acme, Inc.\" <a@b.example>", Some("Acme, Inc.")),
            ("\"Acme <a@b.example>\"", Some("Acme")),
            ("“Müller, Jo” <mailto:a@b.example>", Some("Müller, Jo")),
            ("a@b.example (Acme)", Some("Acme")),
            ("A@b.example <a@b.example>", Some("A@b.example")),
        ] {
            let MailFrom(mailbox) = text.parse().unwrap_or_else(|_| panic!("{text}"));
            assert_eq!((mailbox.email.to_string(), mailbox.name.as_deref()), ("a@b.example".into(), name), "{text}");
            assert_eq!(text.parse::<MailAddress>().unwrap().as_str(), "a@b.example", "{text}");
        }
    }

    #[test]
    fn a_second_address_is_never_dropped() {
        for text in [
            "a@b.example c@d.example",
            "a@b.example, C <c@d.example>",
            "A <a@b.example>; C <c@d.example>",
            "a@b.example (c@d.example)",
            "A\r\nBcc: x <a@b.example>",
            "Acme",
        ] {
            assert!(text.parse::<MailAddress>().is_err() && text.parse::<MailFrom>().is_err(), "{text}");
        }
        assert_eq!(
            split_addresses(", a@b.example;; Doe, J <j@d.example>,\"x@y, Z\" <z@d.example>\r\nc@d.example, bob"),
            ["a@b.example", "Doe, J <j@d.example>", "\"x@y, Z\" <z@d.example>", "c@d.example", "bob"]
        );
    }

    #[test]
    fn a_list_may_quote_each_address() {
        let entries = split_addresses(r#""a@c.example","b@c.example""#).into_iter();
        let addresses = entries.map(|entry| entry.parse::<MailAddress>().unwrap().to_string());
        assert_eq!(Vec::from_iter(addresses), ["a@c.example", "b@c.example"]);
    }
}
