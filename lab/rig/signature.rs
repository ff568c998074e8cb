//! The signatures as the manual describes them, apart from the code that they check.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;

const KEY: &[u8] = b"signs only what the lab publishes";

pub fn secret() -> String {
    format!("whsec_{}", BASE64.encode(KEY))
}

pub fn standard(id: &str, timestamp: &str, body: &[u8]) -> String {
    format!("v1,{}", BASE64.encode(sign(KEY, &[id.as_bytes(), timestamp.as_bytes()], body)))
}

pub fn arkvory(timestamp: &str, body: &[u8]) -> String {
    format!("sha256={}", hex::encode(sign(secret().as_bytes(), &[timestamp.as_bytes()], body)))
}

fn sign(key: &[u8], prefixes: &[&[u8]], body: &[u8]) -> [u8; 32] {
    let mut mac = Hmac::<Sha256>::new_from_slice(key).expect("HMAC takes a key of any length");
    for prefix in prefixes {
        mac.update(prefix);
        mac.update(b".");
    }
    mac.chain_update(body).finalize().into_bytes().into()
}
