//! Repositories. One exists once it is named, so there is no table of them.

use super::statement::{column, signed};
use super::{Conn, Key, Result, subscriptions};
use crate::model::names::{Repository, Sequence, SubscriptionId};

/// Each with its head, by name. An erased one is left out until it is used again.
pub async fn list(conn: &mut Conn, after: Option<&Repository>, limit: usize) -> Result<Vec<(Repository, Sequence)>> {
    let sql = "
        SELECT repository, coalesce((SELECT head FROM hookrail.feed(repository)), 0) AS head FROM (
            (SELECT repository FROM hookrail.feeds f
             WHERE repository > $1 AND (SELECT erased AND through = f.head FROM hookrail.trims WHERE repository = f.repository) IS NOT TRUE
             ORDER BY repository LIMIT $2)
            UNION (SELECT DISTINCT repository FROM hookrail.subscriptions WHERE repository > $1 ORDER BY repository LIMIT $2)
            UNION SELECT repository FROM hookrail.tokens WHERE repository > $1 AND NOT revoked
            ORDER BY repository LIMIT $2) named
        ORDER BY repository";
    let after = after.map_or("", Repository::as_str);
    conn.all(sql, &[&after, &signed(limit)], |row| Ok((row.get("repository")?, row.get("head")?))).await
}

pub enum Erasure {
    /// The attempts of these, and the events, are left for [`super::retention`] to remove in steps.
    Begun(Vec<Key>),
    /// A file declares this subscription to it.
    Refused(SubscriptionId),
}

/// Runs within [`super::manage`]. The head stays, so that no id is ever used again.
pub async fn erase(conn: &mut Conn, repository: &Repository) -> Result<Erasure> {
    let sql = "SELECT key, id, maker = 'file' AND detached_at IS NULL AS declared FROM hookrail.subscriptions WHERE repository = $1";
    let found: Vec<(Key, SubscriptionId, bool)> =
        conn.all(sql, &[repository], |row| Ok((row.get("key")?, row.get("id")?, row.get("declared")?))).await?;
    if let Some((_, id, _)) = found.iter().find(|(.., declared)| *declared) {
        return Ok(Erasure::Refused(id.clone()));
    }
    let keys = column(&found, |(key, ..)| *key);
    subscriptions::delete(conn, &keys).await?;
    conn.run("DELETE FROM hookrail.tokens WHERE repository = $1", &[repository]).await?;
    let sql = "INSERT INTO hookrail.trims SELECT $1, head, true FROM hookrail.feed($1)
               ON CONFLICT (repository) DO UPDATE SET through = excluded.through, erased = true";
    conn.run(sql, &[repository]).await?;
    Ok(Erasure::Begun(keys))
}
