//! Which secret key the database uses.
//!
//! `meta.key_check` is an empty text, sealed with the key that new values must be sealed with. While a change of keys
//! is unfinished, `meta.old_key_check` is the same for the key that older values may still be sealed with.

use std::sync::atomic::Ordering;

use diesel::dsl::exists;
use diesel::prelude::*;

use super::seal::{Sealer, SecretKey};
use crate::model::subscription::Manager;
use crate::store::db::conn::Conn;
use crate::store::error::{KeyProblem, Result};
use crate::store::schema::{meta, subscriptions};

const CONTEXT: &str = "key check";

pub(in crate::store) fn make(key: &SecretKey) -> Vec<u8> {
    key.seal(CONTEXT, b"")
}

fn fits(key: &SecretKey, check: &[u8]) -> bool {
    key.open(CONTEXT, check).is_some()
}

#[derive(Queryable)]
pub struct KeyChecks {
    /// `None` until a key is first used, and again after `adopt --copy`.
    in_use: Option<Vec<u8>>,
    old: Option<Vec<u8>>,
}

impl KeyChecks {
    pub async fn read(conn: &mut Conn) -> Result<Self> {
        conn.one(meta::table.find(true).select((meta::key_check, meta::old_key_check))).await
    }

    pub fn has_key(&self) -> bool {
        self.in_use.is_some()
    }

    /// Returns the key that new values are sealed with, provided that `sealer` can open every stored value.
    fn key_in_use<'a>(&self, sealer: &'a Sealer) -> Result<&'a SecretKey, KeyProblem> {
        let find = |check: &Vec<u8>| sealer.keys().find(|key| fits(key, check));
        let in_use = match &self.in_use {
            Some(check) => find(check),
            None => Some(&sealer.new),
        };
        let Some(old_check) = &self.old else { return in_use.ok_or(KeyProblem::Wrong) };
        match (in_use, find(old_check)) {
            (Some(key), Some(_)) => Ok(key),
            (None, None) => Err(KeyProblem::Wrong),
            (Some(_), None) | (None, Some(_)) => Err(KeyProblem::Unfinished),
        }
    }

    /// Whether the database needs no key but `sealer`'s new one.
    pub fn is_on_new_key(&self, sealer: &Sealer) -> bool {
        self.old.is_none() && self.in_use.as_ref().is_some_and(|check| fits(&sealer.new, check))
    }
}

/// Records the key in a database that has none. Runs within a transaction.
pub async fn record_if_absent(conn: &mut Conn, sealer: &Sealer) -> Result<()> {
    let without_key = meta::table.find(true).filter(meta::key_check.is_null());
    conn.execute(diesel::update(without_key).set(meta::key_check.eq(make(&sealer.new)))).await.map(drop)
}

pub async fn verify(conn: &mut Conn, sealer: Option<&Sealer>) -> Result<Option<KeyProblem>> {
    let Some(sealer) = sealer else {
        let sealed = subscriptions::table.filter(subscriptions::manager.ne(Manager::File));
        return Ok(conn.one::<bool>(diesel::select(exists(sealed))).await?.then_some(KeyProblem::Missing));
    };
    Ok(KeyChecks::read(conn).await?.key_in_use(sealer).err())
}

/// Returns the key to seal an endpoint with. Runs within [`crate::store::manage`], which a change of keys waits for, so
/// not even a worker that slept through the change can write a value under the old key.
pub(in crate::store) async fn key_for_writing<'a>(conn: &mut Conn, sealer: &'a Sealer) -> Result<&'a SecretKey> {
    Ok(KeyChecks::read(conn).await?.key_in_use(sealer)?)
}

/// Makes a joining worker encrypt response bodies with the key that the database uses. Fails like [`key_for_writing`].
pub(in crate::store) async fn adopt_key_in_use(conn: &mut Conn, sealer: &Sealer) -> Result<()> {
    let uses_old = key_for_writing(conn, sealer).await?.id != sealer.new.id;
    sealer.uses_old.store(uses_old, Ordering::Relaxed);
    Ok(())
}

/// Makes a worker seal response bodies with the key that fits `check`.
pub(in crate::store) fn follow(sealer: &Sealer, check: &[u8]) {
    sealer.uses_old.store(sealer.old.as_ref().is_some_and(|old| fits(old, check)), Ordering::Relaxed);
}
