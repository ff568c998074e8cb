//! The transaction that every change to subscriptions or leases runs in.

use diesel::prelude::*;

use super::conn::Conn;
use super::error::StoreError;
use super::schema::meta;

/// Such changes run one at a time, are on disk when they return, and are noticed by every worker.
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
