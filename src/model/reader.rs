//! Who reads a page or a mail, and the terms that they know. A customer knows the operator's product and its webhooks,
//! but not Hookrail or its terms.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reader {
    Operator,
    Customer,
}

/// The words that differ between readers, in lower case. A text that both read takes them from here, as in
/// `format!("New {}", terms.subscription)`.
pub struct Terms {
    pub subscription: &'static str,
    pub a_subscription: &'static str,
    pub subscriptions: &'static str,
    pub action: &'static str,
    pub actions: &'static str,
    pub repository: &'static str,
    pub operator: &'static str,
}

impl Reader {
    pub fn terms(self) -> &'static Terms {
        match self {
            Self::Operator => &Terms {
                subscription: "subscription",
                a_subscription: "a subscription",
                subscriptions: "subscriptions",
                action: "action",
                actions: "actions",
                repository: "repository",
                operator: "operator",
            },
            Self::Customer => &Terms {
                subscription: "endpoint",
                a_subscription: "an endpoint",
                subscriptions: "endpoints",
                action: "event type",
                actions: "event types",
                repository: "account",
                operator: "administrator of this service",
            },
        }
    }
}

impl Terms {
    /// Returns the reader's term for an input field, if the field is named after one of the terms.
    pub fn of_field(&self, field: &str) -> Option<&'static str> {
        match field {
            "subscription" => Some(self.subscription),
            "action" => Some(self.action),
            "actions" => Some(self.actions),
            "repository" => Some(self.repository),
            _ => None,
        }
    }

    /// Returns the label of an input field: the reader's term for it, or else `label`.
    pub fn label(&self, field: &str, label: &str) -> String {
        self.of_field(field).map_or_else(|| label.to_owned(), capital)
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
    fn only_a_field_that_is_named_after_a_term_is_labelled_with_it() {
        assert_eq!(Reader::Operator.terms().label("actions", "Actions"), "Actions");
        let terms = Reader::Customer.terms();
        assert_eq!(terms.label("actions", "Actions"), "Event types");
        for field in ["transaction", "headers.action", "action.made"] {
            assert_eq!(terms.label(field, "As given"), "As given");
        }
    }
}
