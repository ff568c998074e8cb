//! The transaction that every change to subscriptions or leases runs in.
//!
//! Every transaction takes its locks in this order, so that none can deadlock with another:
//!
//! 1. the feeds' lock;
//! 2. the row of `meta`;
//! 3. rows of `workers`;
//! 4. rows of `progress`, by ascending subscription;
//! 5. rows of `subscriptions`;
//! 6. whatever else belongs to a subscription: its attempts, commands, lanes, parked events and resend.

use diesel::prelude::*;

use crate::store::db::conn::Conn;
use crate::store::error::StoreError;
use crate::store::schema::meta;

/// Runs `change` in a transaction that raises `meta.change_count`. That row lock serializes all such changes, and the
/// new count makes every worker notice this one. The change is on disk when this returns.
pub async fn manage<T, E: From<StoreError>>(
    conn: &mut Conn,
    change: impl AsyncFnOnce(&mut Conn) -> Result<T, E>,
) -> Result<T, E> {
    conn.transaction(async |conn| {
        conn.execute(diesel::update(meta::table.find(true)).set(meta::change_count.eq(meta::change_count + 1))).await?;
        change(conn).await
    })
    .await
}
