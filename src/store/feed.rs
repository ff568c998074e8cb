//! Reading feeds, and moving their heads by hand.

use super::statement::{Row, signed};
use super::{Conn, Result};
use crate::model::event::{Content, Data, Event};
use crate::model::filter::Filter;
use crate::model::names::{Action, Repository, Sequence};

#[derive(Clone, Copy)]
pub struct Limit {
    pub events: usize,
    /// The event that reaches this is the last.
    pub bytes: usize,
}

pub(super) fn event(row: &Row) -> Result<Event> {
    Ok(Event {
        sequence: row.get("sequence")?,
        timestamp: row.get("stamped_at")?,
        content: Content {
            action: row.get("action")?,
            artifact_id: row.get("artifact_id")?,
            detail: row.get("detail")?,
            project: row.get("project")?,
            data: row.get::<Option<String>>("data")?.map(Data::stored),
        },
    })
}

/// The events of `$source` after `$2`, within the limits `$3` and `$4`. Only their data is read.
macro_rules! page_of {
    ($source:literal) => {
        concat!(
            "SELECT * FROM (
                SELECT sequence, stamped_at, action, artifact_id, detail, project, data,
                       sum(200 + coalesce(octet_length(data), 0) + coalesce(octet_length(artifact_id), 0)
                               + coalesce(octet_length(detail), 0) + coalesce(octet_length(project), 0))
                           OVER (ORDER BY sequence ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS before
                FROM ",
            $source,
            " AND sequence > $2 ORDER BY sequence LIMIT $3) e
            WHERE coalesce(before, 0) < $4 ORDER BY sequence"
        )
    };
}
pub(super) use page_of;

pub async fn page(conn: &mut Conn, repository: &Repository, after: Sequence, limit: Limit) -> Result<Vec<Event>> {
    let sql = page_of!("hookrail.events WHERE repository = $1");
    conn.all(sql, &[repository, &after, &signed(limit.events), &signed(limit.bytes)], event).await
}

/// The head of each, in the order given. An unused repository has 0.
pub async fn heads(conn: &mut Conn, repositories: &[Repository]) -> Result<Vec<Sequence>> {
    let sql = "SELECT coalesce((SELECT head FROM hookrail.feed(name)), 0) AS head
               FROM unnest($1) WITH ORDINALITY given (name, n) ORDER BY n";
    conn.all(sql, &[&repositories], |row| row.get("head")).await
}

pub struct Extent {
    pub head: Sequence,
    /// Nothing up to here is kept.
    pub trimmed: Sequence,
    /// On request, and not by retention.
    pub erased: bool,
    pub oldest: Option<Sequence>,
}

pub async fn extent(conn: &mut Conn, repository: &Repository) -> Result<Extent> {
    let sql = "
        SELECT coalesce((SELECT head FROM hookrail.feed($1)), 0) AS head,
               coalesce(t.through, 0) AS trimmed, coalesce(t.erased, false) AS erased,
               (SELECT sequence FROM hookrail.events WHERE repository = $1 AND sequence > coalesce(t.through, 0)
                ORDER BY sequence LIMIT 1) AS oldest
        FROM (SELECT) always LEFT JOIN hookrail.trims t ON t.repository = $1";
    conn.one(sql, &[repository], |row| {
        let (head, trimmed, erased) = (row.get("head")?, row.get("trimmed")?, row.get("erased")?);
        Ok(Extent { head, trimmed, erased, oldest: row.get("oldest")? })
    })
    .await
}

/// The first event that passes the filter, among the 10,000 after `after`.
pub async fn next_wanted(
    conn: &mut Conn,
    repository: &Repository,
    mut after: Sequence,
    filter: &Filter,
) -> Result<Option<Sequence>> {
    let sql = "SELECT sequence, action, project FROM hookrail.events
               WHERE repository = $1 AND sequence > $2 ORDER BY sequence LIMIT 1000";
    let judge = |row: &Row| {
        let wanted = filter.matches(&row.get("action")?, row.get::<Option<String>>("project")?.as_deref());
        Ok((row.get("sequence")?, wanted))
    };
    for _ in 0..10 {
        let seen = conn.all(sql, &[repository, &after], judge).await?;
        match seen.iter().find(|(_, wanted)| *wanted).or(seen.last()) {
            Some(&(last, false)) => after = last,
            found => return Ok(found.map(|(sequence, _)| *sequence)),
        }
    }
    Ok(None)
}

/// The actions among a feed's newest events.
pub async fn recent_actions(conn: &mut Conn, repository: &Repository) -> Result<Vec<Action>> {
    let sql = "SELECT DISTINCT action FROM (
                   SELECT action FROM hookrail.events WHERE repository = $1 ORDER BY sequence DESC LIMIT 5000) recent
               ORDER BY action LIMIT 100";
    conn.all(sql, &[repository], |row| row.get("action")).await
}

/// The sequence after which a feed has `count` events up to `through`.
pub async fn step_back(conn: &mut Conn, repository: &Repository, through: Sequence, count: usize) -> Result<Sequence> {
    let sql = "SELECT coalesce(min(sequence) - 1, $2) AS start FROM (
                   SELECT sequence FROM hookrail.events WHERE repository = $1 AND sequence <= $2
                   ORDER BY sequence DESC LIMIT $3) last";
    conn.one(sql, &[repository, &through, &signed(count)], |row| row.get("start")).await
}

/// Raises a head to `to`, unless it is higher, and returns it.
pub async fn advance(conn: &mut Conn, repository: &Repository, to: Sequence) -> Result<Sequence> {
    conn.one("SELECT hookrail.advance($1, $2) AS head", &[repository, &to], |row| row.get("head")).await
}

/// Raises by `by` the head of every repository that is known, if only by a subscription, a token
/// or an event that has no sequence yet.
pub async fn advance_all(conn: &mut Conn, by: i64) -> Result<Vec<(Repository, Sequence)>> {
    let sql = "
        SELECT repository, hookrail.advance(repository, coalesce((SELECT head FROM hookrail.feed(repository)), 0) + $1) AS head
        FROM (SELECT repository FROM hookrail.feeds UNION SELECT repository FROM hookrail.subscriptions
              UNION SELECT repository FROM hookrail.inbox
              UNION SELECT repository FROM hookrail.tokens WHERE repository IS NOT NULL) known
        ORDER BY repository";
    conn.transaction(async |conn| {
        conn.run("SELECT hookrail.lock_feeds()", &[]).await?;
        conn.all(sql, &[&by], |row| Ok((row.get("repository")?, row.get("head")?))).await
    })
    .await
}
