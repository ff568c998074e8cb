//! What a way of signing must say about itself, and the HMAC that the formats share.

use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

use crate::model::secret::Secret;

/// A way of signing. One format can use another's, as `svix` does.
pub struct Signature {
    pub key: KeyEncoding,
    /// Returns the signature by one key, as it stands in the header.
    pub sign: fn(key: &[u8], &Signed) -> String,
    /// What stands between the signatures of several secrets. With `None` a request has only the current secret's.
    pub separator: Option<char>,
    /// Whether the signature covers the id's header, so that a receiver can trust it to find duplicates.
    pub covers_id: bool,
    /// The code that the console's page on signatures offers to a receiver's developer.
    pub node_sample: &'static str,
    pub python_sample: &'static str,
    /// The public standard that it follows, which that page links to.
    pub standard: Option<PublicStandard>,
}

pub struct PublicStandard {
    pub name: &'static str,
    pub url: &'static str,
    /// The languages that it has libraries for.
    pub languages: &'static str,
    /// Who else makes libraries that verify it.
    pub other_libraries: Option<&'static str>,
}

/// How a secret becomes a key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyEncoding {
    /// The key is the secret's own bytes.
    Text,
    /// The secret is `whsec_` and the key in base64.
    Base64,
}

impl KeyEncoding {
    pub fn key(self, secret: &Secret) -> Result<Vec<u8>, &'static str> {
        match self {
            Self::Text => Ok(secret.expose().as_bytes().to_vec()),
            Self::Base64 => secret.base64_key(),
        }
    }
}

/// What a signature can cover.
pub struct Signed<'a> {
    pub id: &'a str,
    /// In Unix seconds.
    pub timestamp: &'a str,
    /// The body, in chunks.
    pub body: &'a [Bytes],
}

impl Signed<'_> {
    /// Computes the HMAC-SHA256 of the parts of `prefix`, followed by the body.
    pub fn hmac_sha256(&self, key: &[u8], prefix: &[&str]) -> [u8; 32] {
        let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
        for part in prefix {
            mac.update(part.as_bytes());
        }
        for chunk in self.body {
            mac.update(chunk);
        }
        mac.finalize().into_bytes().into()
    }
}
