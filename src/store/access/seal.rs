//! Encrypts ("seals") the values that a reader of the database must not see.
//!
//! Each value is bound to a context, such as its subscription's id, and decrypts only with that context. So values
//! cannot be swapped between rows.

use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use sha2::{Digest, Sha256};

use crate::store::error::{Result, StoreError};
use crate::store::short_hash::short_hash;

pub const HOW_TO_MAKE_A_KEY: &str =
    "make one with `openssl rand -hex 32`, set it as HOOKRAIL_SECRET_KEY on every worker, and keep it safe";

/// The first byte of a sealed value. A nonce and the ciphertext follow.
const VERSION: u8 = 1;
const NONCE_BYTES: usize = 24;

#[derive(Clone)]
pub struct SecretKey {
    cipher: XChaCha20Poly1305,
    /// A hash of the key, by which workers tell `hookrail rekey` which keys they have.
    pub(in crate::store) id: i64,
}

impl FromStr for SecretKey {
    type Err = &'static str;

    fn from_str(digits: &str) -> Result<Self, Self::Err> {
        let mut key = [0; 32];
        hex::decode_to_slice(digits, &mut key).map_err(|_| "must be 64 hex digits, as from `openssl rand -hex 32`")?;
        Ok(Self::new(key))
    }
}

impl SecretKey {
    pub(in crate::store) fn new(key: [u8; 32]) -> Self {
        let hash = Sha256::new_with_prefix("hookrail key id").chain_update(key).finalize();
        Self { cipher: XChaCha20Poly1305::new(&key.into()), id: short_hash(hash.into()) }
    }

    pub(in crate::store) fn seal(&self, context: &str, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let sealed = self.cipher.encrypt(&nonce.into(), Payload { msg: plain, aad: context.as_bytes() });
        [&[VERSION], &nonce[..], &sealed.expect("only gigabytes are too long")].concat()
    }

    /// Returns `None` if the value is damaged, or was sealed with another key or context.
    pub(in crate::store) fn open(&self, context: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, msg) = sealed.strip_prefix(&[VERSION])?.split_first_chunk::<NONCE_BYTES>()?;
        self.cipher.decrypt(&(*nonce).into(), Payload { msg, aad: context.as_bytes() }).ok()
    }
}

/// The keys of a process: its secret key, and during a change of keys the old one. Either opens a value. The
/// database says which one seals: see [`super::key_check`].
#[derive(Clone)]
pub struct Sealer {
    pub(in crate::store) new: SecretKey,
    pub(in crate::store) old: Option<SecretKey>,
    /// Whether the database still used the old key at the last heartbeat.
    pub(in crate::store) uses_old: Arc<AtomicBool>,
}

impl Sealer {
    pub fn new(new: SecretKey, old: Option<SecretKey>) -> Self {
        let old = old.filter(|old| old.id != new.id);
        Self { new, old, uses_old: Arc::default() }
    }

    pub fn has_old_key(&self) -> bool {
        self.old.is_some()
    }

    /// The key that the database used at the last heartbeat.
    pub(in crate::store) fn in_use(&self) -> &SecretKey {
        self.old.as_ref().filter(|_| self.uses_old.load(Ordering::Relaxed)).unwrap_or(&self.new)
    }

    pub(in crate::store) fn keys(&self) -> impl Iterator<Item = &SecretKey> {
        std::iter::once(&self.new).chain(&self.old)
    }

    /// The ids of the keys, starting with the one in use.
    pub(in crate::store) fn key_ids(&self) -> Vec<i64> {
        let in_use = self.in_use().id;
        std::iter::once(in_use).chain(self.keys().map(|key| key.id).filter(|id| *id != in_use)).collect()
    }

    /// Seals a value that is not stored in the database, and so is lost when the key is changed.
    pub fn seal_briefly(&self, context: &str, plain: &[u8]) -> Vec<u8> {
        self.in_use().seal(context, plain)
    }

    pub fn open(&self, context: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let plain = self.keys().find_map(|key| key.open(context, sealed));
        plain.ok_or_else(|| StoreError::unreadable(format_args!("the secret key does not open the {context}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_whole_with_its_context_and_its_key() {
        let ours = SecretKey::new([1; 32]);
        let theirs = SecretKey::new([2; 32]);
        let sealed = ours.seal("here", b"text");
        assert_eq!(ours.open("here", &sealed).unwrap(), b"text");
        assert_ne!(ours.seal("here", b"text"), sealed);
        assert!(ours.open("there", &sealed).is_none() && theirs.open("here", &sealed).is_none());
        assert!((0..sealed.len()).all(|length| ours.open("here", &sealed[..length]).is_none()));
    }
}
