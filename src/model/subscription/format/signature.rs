//! Computes the three kinds of HMAC-SHA256 signature, each formatted as one value of its header.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

fn sign<'a>(key: &[u8], prefix: &str, body: impl IntoIterator<Item = &'a [u8]>) -> [u8; 32] {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    mac.update(prefix.as_bytes());
    body.into_iter().for_each(|chunk| mac.update(chunk));
    mac.finalize().into_bytes().into()
}

pub fn arkvory<'a>(key: &[u8], timestamp: &str, body: impl IntoIterator<Item = &'a [u8]>) -> String {
    format!("sha256={}", hex::encode(sign(key, &format!("{timestamp}."), body)))
}

pub fn archyl<'a>(key: &[u8], body: impl IntoIterator<Item = &'a [u8]>) -> String {
    format!("sha256={}", hex::encode(sign(key, "", body)))
}

pub fn standard<'a>(key: &[u8], id: &str, timestamp: &str, body: impl IntoIterator<Item = &'a [u8]>) -> String {
    format!("v1,{}", BASE64.encode(sign(key, &format!("{id}.{timestamp}."), body)))
}
