//! Validated names, and sequences. Each is checked once, when it is parsed.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use diesel::deserialize::FromSqlRow;
use diesel::expression::AsExpression;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

/// Declares a string type of at most `$max` bytes, whose first character passes `$first` and all of whose characters
/// pass `$rest`. `$pattern` says the same for OpenAPI, and `$rule` is the error message.
macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $pattern:literal, $max:literal, $first:expr, $rest:expr, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ToSchema, AsExpression, FromSqlRow)]
        #[derive(SerializeDisplay, DeserializeFromStr)]
        #[schema(value_type = String, pattern = $pattern)]
        #[diesel(sql_type = diesel::sql_types::Text)]
        pub struct $name(Arc<str>);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = &'static str;

            fn from_str(text: &str) -> Result<Self, Self::Err> {
                let valid = text.len() <= $max && text.starts_with($first) && text.chars().all($rest);
                valid.then(|| Self(text.into())).ok_or($rule)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

name!(
    /// One stream of events.
    Repository,
    "^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$",
    64,
    |c: char| c.is_ascii_alphanumeric(),
    |c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'),
    "must be 1 to 64 letters, digits, _ and -, starting with a letter or digit"
);

name!(
    /// An event's type, such as `artifact.publish`.
    Action,
    "^[A-Za-z0-9][A-Za-z0-9._-]{0,127}$",
    128,
    |c: char| c.is_ascii_alphanumeric(),
    |c| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-'),
    "must be 1 to 128 letters, digits, ., _ and -, starting with a letter or digit"
);

name!(
    /// A subscription's name.
    SubscriptionId,
    "^[a-z0-9_-]{1,64}$",
    64,
    |_: char| true,
    |c| matches!(c, 'a'..='z' | '0'..='9' | '_' | '-'),
    "must be 1 to 64 of the characters a-z, 0-9, _ and -"
);

name!(
    /// What an event is about, such as an order's id. Events with the same key can be kept in order.
    EventKey,
    r"^[^\x00]{1,256}$",
    256,
    |_: char| true,
    |c| c != '\0',
    "must be 1 to 256 bytes of text"
);

const RESERVED: &str = "hookrail";

impl Repository {
    /// Returns the repository in which Hookrail publishes its notices. Nobody else may publish there.
    pub fn reserved() -> Self {
        Self(RESERVED.into())
    }

    pub fn is_reserved(&self) -> bool {
        self.as_str() == RESERVED
    }
}

impl Action {
    pub fn test() -> Self {
        Self("webhook.test".into())
    }
}

impl SubscriptionId {
    pub fn random() -> Self {
        Self(format!("sub_{}", random_hex::<8>()).into())
    }
}

/// `BYTES` bytes from a cryptographic generator, in hex.
pub fn random_hex<const BYTES: usize>() -> String {
    hex::encode(rand::random::<[u8; BYTES]>())
}

/// An event's place in its feed, as a decimal string.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    ToSchema,
    AsExpression,
    FromSqlRow,
    SerializeDisplay,
    DeserializeFromStr,
)]
#[schema(value_type = String, pattern = "^[0-9]{1,18}$", example = "128")]
#[diesel(sql_type = diesel::sql_types::BigInt)]
pub struct Sequence(pub i64);

impl Sequence {
    /// Before the first event. Test events have this sequence.
    pub const ZERO: Self = Self(0);

    pub fn previous(self) -> Self {
        Self(self.0 - 1)
    }

    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

impl FromStr for Sequence {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits = text.bytes().all(|byte| byte.is_ascii_digit());
        let number = text.parse().ok().filter(|_| digits);
        number.map(Self).ok_or("must be a sequence: a whole number in decimal, such as \"128\"")
    }
}

impl fmt::Display for Sequence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_their_patterns() {
        assert!("A-1_b".parse::<Repository>().is_ok());
        assert!("a".repeat(64).parse::<Repository>().is_ok());
        for bad in ["", "-a", "a b", "a\n", "é", "a:1", &"a".repeat(65)] {
            assert!(bad.parse::<Repository>().is_err(), "{bad:?}");
        }
        assert!("artifact.publish".parse::<Action>().is_ok());
        assert!("2fa.enabled".parse::<Action>().is_ok() && ".a".parse::<Action>().is_err());
        assert!("-ci_2".parse::<SubscriptionId>().is_ok());
        assert!("CI".parse::<SubscriptionId>().is_err());
        assert!("".parse::<SubscriptionId>().is_err());
    }

    #[test]
    fn a_sequence_is_only_digits() {
        assert_eq!("128".parse(), Ok(Sequence(128)));
        for bad in ["", "-1", "+1", "1.0", "9223372036854775808"] {
            assert!(bad.parse::<Sequence>().is_err(), "{bad:?}");
        }
    }
}
