//! Signing secrets. A `Secret` cannot be printed.

use std::path::PathBuf;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{GeneralPurpose, PAD_INDIFFERENT, STANDARD as BASE64};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};
use serde_with::{As, DefaultOnNull, OneOrMany, Same};

use super::time::Timestamp;

const MIN_BYTES: usize = 16;
pub const MAX_SECRET_BYTES: usize = 4096;

#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    /// Text that must stay out of logs, whatever its length.
    pub fn hide(text: impl Into<SecretString>) -> Self {
        Self(text.into())
    }

    pub fn random() -> Self {
        Self::hide(format!("whsec_{}", BASE64.encode(rand::random::<[u8; 32]>())))
    }

    /// The value of a header for HTTP Basic authentication.
    pub fn basic(user: &str, password: &str) -> Self {
        Self::hide(format!("Basic {}", BASE64.encode(format!("{user}:{password}"))))
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// The key that Standard Webhooks signs with. As in its own libraries, the prefix and the
    /// padding may be left out.
    pub fn standard_key(&self) -> Result<Vec<u8>, &'static str> {
        const LENIENT: GeneralPurpose =
            GeneralPurpose::new(&base64::alphabet::STANDARD, PAD_INDIFFERENT.with_decode_allow_trailing_bits(true));
        let key = LENIENT.decode(self.expose().strip_prefix("whsec_").unwrap_or(self.expose())).ok();
        key.filter(|key| key.len() >= MIN_BYTES)
            .ok_or("must be whsec_ and the base64 of at least 16 bytes, for this format")
    }
}

/// A secret as it was pasted or saved: the space and any byte order mark around it are no part of it.
pub fn trimmed(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}'))
}

impl FromStr for Secret {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = trimmed(text);
        match text.len() {
            ..MIN_BYTES => Err("must be at least 16 bytes long"),
            _ if text.contains('\0') => Err("must not contain a NUL character"),
            MIN_BYTES..=MAX_SECRET_BYTES => Ok(Self::hide(text)),
            _ => Err("must be at most 4096 bytes long"),
        }
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

/// For `#[serde(with)]`: writing a secret out takes these words at the field.
pub mod exposed {
    use serde::{Deserialize, Deserializer, Serializer};

    use super::Secret;

    pub fn serialize<S: Serializer>(secret: &Secret, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(secret.expose())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Secret, D::Error> {
        String::deserialize(input).map(Secret::hide)
    }
}

/// Where a subscription's secrets are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Signing {
    Unsigned,
    /// Only the subscription file can say this, so the API cannot make a worker read a file.
    Files {
        current: PathBuf,
        next: Option<PathBuf>,
    },
    Stored {
        #[serde(with = "exposed")]
        current: Secret,
        /// Oldest first. Version 1 stored one or null.
        #[serde(with = "As::<DefaultOnNull<OneOrMany<Same>>>")]
        previous: Vec<RetiringSecret>,
    },
}

/// The secret before a rotation, which still signs for a while.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetiringSecret {
    #[serde(with = "exposed")]
    pub secret: Secret,
    pub until: Timestamp,
}
