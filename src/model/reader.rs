//! Words the text of pages and mails for its reader. A customer knows the operator's product and its webhooks, but not
//! Hookrail or its terms.

use std::borrow::Cow;

/// Pairs of our term and the customer's. Each customer's term must start with a vowel, since a preceding "a" becomes
/// "an".
const CUSTOMER_TERMS: &[(&str, &str)] = &[
    ("subscription", "endpoint"),
    ("subscriptions", "endpoints"),
    ("action", "event type"),
    ("actions", "event types"),
    ("repository", "account"),
    ("operator", "administrator of this service"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Operator,
    Customer,
}

impl Reader {
    /// Translates a text of our own into the reader's terms. Do not pass a user's text, which would be reworded too.
    pub fn words(self, text: &str) -> Cow<'_, str> {
        if self == Self::Operator {
            return text.into();
        }
        let mut words = Vec::<String>::new();
        for token in text.split(' ') {
            let bare = token.trim_end_matches(['.', ',', ':', ';', '?']);
            let word = bare.strip_suffix("'s").unwrap_or(bare);
            let Some((_, term)) = CUSTOMER_TERMS.iter().find(|(ours, _)| ours.eq_ignore_ascii_case(word)) else {
                words.push(token.into());
                continue;
            };
            if let Some(article) = words.last_mut().filter(|last| last.eq_ignore_ascii_case("a")) {
                article.push('n');
            }
            let term = if word.starts_with(char::is_uppercase) { capital(term) } else { (*term).into() };
            words.push(term + &token[word.len()..]);
        }
        words.join(" ").into()
    }
}

/// Makes the first letter upper case.
pub fn capital(text: &str) -> String {
    let mut characters = text.chars();
    characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect()
}

/// Turns one of our messages into a sentence, with a capital letter and a full stop.
pub fn sentence(message: &str) -> String {
    capital(message) + "."
}

/// Formats a count with thousands separators: `12,345`.
pub fn number(count: impl Into<i64>) -> String {
    let digits = count.into().to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    Vec::from_iter(groups).join(",")
}

/// Formats a count with its noun: `1 event`, `2 events`.
pub fn counted(count: impl Into<i64>, thing: &str) -> String {
    let count = count.into();
    format!("{} {thing}{}", number(count), if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_words_are_reworded() {
        let text = "A subscription's Actions, a transaction, headers.action and action.made: a subscription.";
        let theirs = "An endpoint's Event types, a transaction, headers.action and action.made: an endpoint.";
        assert_eq!([Reader::Operator.words(text), Reader::Customer.words(text)], [text, theirs]);
    }
}
