//! Webhook signatures as the manual describes them, written independently of the code that they check.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

/// A signing secret that is valid in every format.
pub const SECRET: &str = "whsec_c2lnbmluZy1zZWNyZXQtb2YtdGhlLXRlc3Rz";
/// The decoded form of [`SECRET`], which the format `standard` signs with.
const KEY: &[u8] = b"signing-secret-of-the-tests";

/// The value of `webhook-signature` under [`SECRET`].
pub fn standard(id: &str, timestamp: &str, body: &[u8]) -> String {
    format!("v1,{}", BASE64.encode(sign(KEY, &[id, timestamp], body)))
}

/// The value of `x-arkvory-signature`.
pub fn arkvory(secret: &str, timestamp: &str, body: &[u8]) -> String {
    format!("sha256={}", hex::encode(sign(secret.as_bytes(), &[timestamp], body)))
}

/// The value of `x-archyl-signature`.
pub fn archyl(secret: &str, body: &[u8]) -> String {
    format!("sha256={}", hex::encode(sign(secret.as_bytes(), &[], body)))
}

/// The HMAC-SHA256 of the prefixes and the body, joined by dots.
fn sign(key: &[u8], prefixes: &[&str], body: &[u8]) -> [u8; 32] {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    for prefix in prefixes {
        mac.update(prefix.as_bytes());
        mac.update(b".");
    }
    mac.chain_update(body).finalize().into_bytes().into()
}
