//! Raises the heads of feeds without adding events, for `hookrail advance`.

use super::read::Head;
use crate::model::names::{Repository, Sequence};
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Statement, sql_file};
use crate::store::error::Result;
use crate::store::schema::advance_head;

/// Raises a feed's head to `to`, unless it is higher already, and returns the resulting head.
pub async fn one_feed(conn: &mut Conn, repository: Repository, to: Sequence) -> Result<Head> {
    let head = conn.one(diesel::select(advance_head(&repository, to))).await?;
    Ok(Head { repository, head })
}

/// Raises the head of every known repository by `by`. Must run in a transaction.
pub async fn all_feeds(conn: &mut Conn, by: i64) -> Result<Vec<Head>> {
    lock_feeds(conn).await?;
    conn.all(sql_file!("advance/all_feeds.sql", by)).await
}

/// Keeps every head where it is, by blocking the assignment of sequences on all workers until the transaction ends.
pub(in crate::store) async fn lock_feeds(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.lock_feeds()", &[])).await.map(drop)
}
