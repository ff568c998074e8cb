//! Subscriptions with their progress and backlog, as people and Prometheus see them.

use super::statement::{Row, signed};
use super::subscriptions::Definition;
use super::{Conn, Key, Result, progress};
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::progress::{Progress, State};
use crate::model::sharing::WorkerId;
use crate::model::subscription::Maker;
use crate::model::time::Timestamp;

pub struct Status {
    pub key: Key,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub maker: Maker,
    pub definition: Definition,
    pub detached: bool,
    pub owner: Option<WorkerId>,
    pub progress: Progress,
    pub head: Sequence,
    /// Events after the cursor, whether or not the filter will want them.
    pub backlog: i64,
    /// The first of them.
    pub next: Option<(Sequence, Timestamp)>,
    pub parked: i64,
}

/// The subscriptions that someone may see.
#[derive(Clone, Default)]
pub struct Scope {
    pub repository: Option<Repository>,
    pub only_tenants: bool,
}

/// Those in the scope `$1`, `$2`, with their state.
macro_rules! visible {
    () => {
        "(SELECT s.*, p.*, CASE WHEN s.detached_at IS NOT NULL THEN 'detached' WHEN p.hold IS NOT NULL THEN p.hold
                                WHEN p.failing_since IS NOT NULL THEN 'failing' ELSE 'active' END AS state
          FROM hookrail.subscriptions s, hookrail.progress_of(s.key) p
          WHERE ($1 IS NULL OR s.repository = $1) AND (NOT $2 OR s.maker = 'tenant')) s"
    };
}

/// A file may have moved an id to another repository. The id then means the one that is in use.
macro_rules! by_id {
    ($condition:literal) => {
        concat!(
            "SELECT DISTINCT ON (id) * FROM ",
            visible!(),
            " WHERE ",
            $condition,
            " ORDER BY id, detached_at DESC, key DESC"
        )
    };
}

/// Adds the backlog to the chosen rows.
macro_rules! detailed {
    ($($chosen:expr),+; $order:literal) => {
        concat!(
            "SELECT s.*, coalesce(f.head, 0) AS head, coalesce(f.total - e.ordinal + 1, 0) AS backlog,
                    e.sequence AS next_sequence, e.stamped_at AS next_at,
                    (SELECT count(*) FROM hookrail.parked WHERE subscription = s.key) AS parked
             FROM (", $($chosen,)+ ") s
             LEFT JOIN LATERAL hookrail.feed(s.repository) f ON true
             LEFT JOIN LATERAL (SELECT sequence, ordinal, stamped_at FROM hookrail.events
                                WHERE repository = s.repository AND sequence > s.cursor ORDER BY sequence LIMIT 1) e ON true
             ORDER BY ", $order
        )
    };
}

fn read(row: &Row) -> Result<Status> {
    Ok(Status {
        key: row.get("key")?,
        id: row.get("id")?,
        repository: row.get("repository")?,
        maker: row.get("maker")?,
        definition: Definition::read(row)?,
        detached: row.get::<Option<Timestamp>>("detached_at")?.is_some(),
        owner: row.get("owner")?,
        progress: progress::read(row)?,
        head: row.get("head")?,
        backlog: row.get("backlog")?,
        next: row.get::<Option<_>>("next_sequence")?.zip(row.get("next_at")?),
        parked: row.get("parked")?,
    })
}

pub async fn find(conn: &mut Conn, scope: &Scope, id: &SubscriptionId) -> Result<Option<Status>> {
    conn.optional(detailed!(by_id!("id = $3"); "id"), &[&scope.repository, &scope.only_tenants, id], read).await
}

/// In the order of their ids.
pub async fn list(
    conn: &mut Conn,
    scope: &Scope,
    state: Option<State>,
    after: Option<&SubscriptionId>,
    limit: usize,
) -> Result<Vec<Status>> {
    let sql = detailed!(by_id!("id > $3 AND ($4 IS NULL OR state = $4)"), " LIMIT $5"; "id");
    let after = after.map_or("", SubscriptionId::as_str);
    conn.all(sql, &[&scope.repository, &scope.only_tenants, &after, &state, &signed(limit)], read).await
}

/// Those whose id, name or repository holds the text `$3`.
macro_rules! found {
    () => {
        by_id!("$3 = '' OR strpos(lower(concat_ws(' ', id, repository, rules::json ->> 'name') COLLATE \"default\"), lower($3)) > 0")
    };
}

/// The troubled ones first.
pub async fn search(
    conn: &mut Conn,
    scope: &Scope,
    text: &str,
    state: Option<State>,
    skip: usize,
    limit: usize,
) -> Result<Vec<Status>> {
    let sql = detailed!(
        "SELECT *, array_position('{disabled,failing,detached,paused,active}'::text[], state) AS urgency FROM (",
        found!(),
        ") s WHERE $4 IS NULL OR state = $4 ORDER BY urgency, id OFFSET $5 LIMIT $6";
        "urgency, id"
    );
    conn.all(sql, &[&scope.repository, &scope.only_tenants, &text, &state, &signed(skip), &signed(limit)], read).await
}

/// How many [`search`] finds in each state that has any.
pub async fn count(conn: &mut Conn, scope: &Scope, text: &str) -> Result<Vec<(State, u32)>> {
    let sql = concat!("SELECT state, count(*)::integer AS found FROM (", found!(), ") s GROUP BY state");
    let read = |row: &Row| Ok((row.get("state")?, row.count("found")?));
    conn.all(sql, &[&scope.repository, &scope.only_tenants, &text], read).await
}

pub async fn owned_by(conn: &mut Conn, worker: WorkerId) -> Result<Vec<Status>> {
    let sql = detailed!("SELECT * FROM ", visible!(), " WHERE owner = $3"; "id");
    conn.all(sql, &[&None::<Repository>, &false, &worker], read).await
}
