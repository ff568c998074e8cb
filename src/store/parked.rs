//! Events that a subscription moved past without a 2xx. They are copies, which outlive retention.

use super::feed::{self, Limit, page_of};
use super::statement::signed;
use super::{Conn, Key, Result};
use crate::model::event::Event;
use crate::model::names::{Repository, Sequence};

pub async fn park(conn: &mut Conn, key: Key, repository: &Repository, sequence: Sequence) -> Result<()> {
    let sql = "INSERT INTO hookrail.parked
               SELECT $1, sequence, stamped_at, action, artifact_id, detail, project, data
               FROM hookrail.events WHERE repository = $2 AND sequence = $3
               ON CONFLICT DO NOTHING";
    conn.run(sql, &[&key, repository, &sequence]).await
}

/// Returns whether any of them was parked.
pub async fn remove(conn: &mut Conn, key: Key, sequences: &[Sequence]) -> Result<bool> {
    let sql = "DELETE FROM hookrail.parked WHERE subscription = $1 AND sequence = ANY ($2) RETURNING true";
    conn.any(sql, &[&key, &sequences]).await
}

pub async fn page(conn: &mut Conn, key: Key, after: Sequence, limit: Limit) -> Result<Vec<Event>> {
    let sql = page_of!("hookrail.parked WHERE subscription = $1");
    conn.all(sql, &[&key, &after, &signed(limit.events), &signed(limit.bytes)], feed::event).await
}

/// The one with this sequence, or with none given the oldest.
pub async fn find(conn: &mut Conn, key: Key, sequence: Option<Sequence>) -> Result<Option<Event>> {
    let after = sequence.map_or(Sequence::ZERO, Sequence::previous);
    let first = page(conn, key, after, Limit { events: 1, bytes: 1 }).await?.pop();
    Ok(first.filter(|event| sequence.is_none_or(|wanted| wanted == event.sequence)))
}

pub async fn any_after(conn: &mut Conn, key: Key, after: Sequence) -> Result<bool> {
    conn.any("SELECT FROM hookrail.parked WHERE subscription = $1 AND sequence > $2 LIMIT 1", &[&key, &after]).await
}
