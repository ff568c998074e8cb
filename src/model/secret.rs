//! Signing secrets and other text that must stay out of logs. A [`Secret`] has no `Display`, and its `Debug` hides the
//! value.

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
    /// Wraps any text that must stay out of logs. Unlike parsing, this does not check its length.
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

    /// Decodes the key that Standard Webhooks signs with. As in that standard's own libraries, the prefix and the
    /// padding may be left out.
    pub fn base64_key(&self) -> Result<Vec<u8>, &'static str> {
        const LENIENT: GeneralPurpose =
            GeneralPurpose::new(&base64::alphabet::STANDARD, PAD_INDIFFERENT.with_decode_allow_trailing_bits(true));
        let key = LENIENT.decode(self.expose().strip_prefix("whsec_").unwrap_or(self.expose())).ok();
        key.filter(|key| key.len() >= MIN_BYTES)
            .ok_or("must be whsec_ and the base64 of at least 16 bytes, for this format")
    }
}

/// Removes the whitespace, byte order marks and zero-width spaces that pasting or saving leaves around a secret.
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

/// Serializes a secret in the clear. A field must opt in with `#[serde(with = "exposed")]`, so that no secret is
/// written out by accident.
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

/// Where a subscription's signing secrets are kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Signing {
    Unsigned,
    /// Only the subscription file can choose this, so that the API cannot make a worker read a file.
    Files {
        current: PathBuf,
        next: Option<PathBuf>,
    },
    Stored {
        #[serde(with = "exposed")]
        current: Secret,
        /// The old secrets, oldest first. Version 1 of the schema stored a single one or null.
        #[serde(with = "As::<DefaultOnNull<OneOrMany<Same>>>")]
        previous: Vec<RetiringSecret>,
    },
}

/// A secret that a rotation has replaced, and that still signs until the overlap ends.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RetiringSecret {
    #[serde(with = "exposed")]
    pub secret: Secret,
    pub until: Timestamp,
}
