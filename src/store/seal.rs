//! Encrypts what the database must not give away. A sealed value opens only in the place that it
//! was made for, so rows cannot be swapped.

use std::str::FromStr;

use chacha20poly1305::aead::{Aead, Payload};
use chacha20poly1305::{KeyInit, XChaCha20Poly1305};
use diesel::dsl::exists;
use diesel::prelude::*;

use super::conn::Conn;
use super::error::{Result, StoreError};
use super::schema::{meta, subscriptions};
use crate::model::subscription::Maker;

pub const HOW_TO_MAKE_A_KEY: &str =
    "make one with `openssl rand -hex 32`, set it as HOOKRAIL_SECRET_KEY on every worker, and keep it safe";

/// The first byte of a sealed value. A nonce and the ciphertext follow.
const VERSION: u8 = 1;
const NONCE_BYTES: usize = 24;
const CHECK_PLACE: &str = "key check";

#[derive(Clone)]
pub struct Sealer(XChaCha20Poly1305);

impl FromStr for Sealer {
    type Err = &'static str;

    fn from_str(digits: &str) -> Result<Self, Self::Err> {
        let mut key = [0; 32];
        hex::decode_to_slice(digits, &mut key).map_err(|_| "must be 64 hex digits, as from `openssl rand -hex 32`")?;
        Ok(Self::with_key(key))
    }
}

impl Sealer {
    pub(super) fn with_key(key: [u8; 32]) -> Self {
        Self(XChaCha20Poly1305::new(&key.into()))
    }

    pub(super) fn seal(&self, place: &str, plain: &[u8]) -> Vec<u8> {
        let nonce: [u8; NONCE_BYTES] = rand::random();
        let sealed = self.0.encrypt(&nonce.into(), Payload { msg: plain, aad: place.as_bytes() });
        [&[VERSION], &nonce[..], &sealed.expect("only gigabytes are too long")].concat()
    }

    pub(super) fn open(&self, place: &str, sealed: &[u8]) -> Result<Vec<u8>> {
        let parts = sealed.strip_prefix(&[VERSION]).and_then(|rest| rest.split_first_chunk::<NONCE_BYTES>());
        parts
            .and_then(|(nonce, msg)| self.0.decrypt(&(*nonce).into(), Payload { msg, aad: place.as_bytes() }).ok())
            .ok_or_else(|| StoreError::unreadable(format_args!("the secret key does not open the {place}")))
    }
}

/// Why a worker's key does not fit the database.
#[derive(Debug, thiserror::Error)]
pub enum KeyProblem {
    #[error(
        "the secret key (HOOKRAIL_SECRET_KEY, or secret.key in the root) is not the one that this database was \
         encrypted with"
    )]
    Wrong,
    #[error(
        "this database holds encrypted subscriptions, and there is no key: HOOKRAIL_SECRET_KEY is not set, and the \
         root has no secret.key"
    )]
    Missing,
}

/// Ties the database to this key unless it has one, within a transaction.
pub async fn tie(conn: &mut Conn, sealer: &Sealer) -> Result<()> {
    let untied = meta::table.find(true).filter(meta::key_check.is_null());
    conn.execute(diesel::update(untied).set(meta::key_check.eq(sealer.seal(CHECK_PLACE, b"")))).await.map(drop)
}

async fn key_check(conn: &mut Conn) -> Result<Option<Vec<u8>>> {
    Ok(conn.optional(meta::table.find(true).select(meta::key_check)).await?.flatten())
}

pub async fn is_tied(conn: &mut Conn) -> Result<bool> {
    Ok(key_check(conn).await?.is_some())
}

pub async fn verify(conn: &mut Conn, sealer: Option<&Sealer>) -> Result<Option<KeyProblem>> {
    let Some(sealer) = sealer else {
        let sealed = subscriptions::table.filter(subscriptions::maker.ne(Maker::File));
        return Ok(conn.one::<bool>(diesel::select(exists(sealed))).await?.then_some(KeyProblem::Missing));
    };
    Ok(key_check(conn).await?.filter(|check| sealer.open(CHECK_PLACE, check).is_err()).map(|_| KeyProblem::Wrong))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sealed_value_opens_only_whole_in_its_place_and_with_its_key() {
        let (ours, theirs): (Sealer, Sealer) = ("01".repeat(32).parse().unwrap(), "02".repeat(32).parse().unwrap());
        let sealed = ours.seal("here", b"text");
        assert_eq!(ours.open("here", &sealed).unwrap(), b"text");
        assert_ne!(ours.seal("here", b"text"), sealed);
        assert!(ours.open("there", &sealed).is_err() && theirs.open("here", &sealed).is_err());
        assert!((0..sealed.len()).all(|length| ours.open("here", &sealed[..length]).is_err()));
    }
}
