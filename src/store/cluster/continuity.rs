//! Detects that the database was restored, promoted or copied since workers last used it, and adopts such a database.
//! The rules are in `migrations/functions/continuity.sql` and `examine.sql`.

use diesel::dsl::{IntervalDsl, exists};
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Bool, Nullable, Text};

use crate::model::cluster::continuity::{
    Checkpoint, Discontinuity, EventMark, Installation, ServerStartId, Witness, WorkerIdentity,
};
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::db::migrate::VERSION;
use crate::store::db::statement::{Statement, column, sql_file};
use crate::store::error::Result;
use crate::store::feed::{advance, read};
use crate::store::schema::{ago, events, feeds, meta, statement_timestamp, subscriptions};
use crate::store::short_hash::short_hash;

/// What a worker would find if it started now.
#[derive(QueryableByName)]
pub struct Diagnosis {
    #[diesel(sql_type = Nullable<Text>)]
    pub discontinuity: Option<Discontinuity>,
    #[diesel(sql_type = Bool)]
    pub copy_hold: bool,
}

/// Diagnoses the database for a worker with this identity. Writes nothing.
pub async fn diagnose(conn: &mut Conn, identity: &WorkerIdentity) -> Result<Diagnosis> {
    let known_installations = column(&*identity.known_installations, |known| &known.0);
    let address = conn.address();
    let sql = "SELECT * FROM hookrail.diagnose(known_installations => $1, address => $2, admin_token => $3)";
    conn.one(Statement(sql, &[&known_installations, &address, &token_id(identity)])).await
}

/// The database remembers only this much of an admin token's hash.
fn token_id(identity: &WorkerIdentity) -> Option<i64> {
    identity.admin_token.map(|hash| short_hash(hash.0))
}

/// What a worker brings to [`examine`].
pub struct Evidence {
    pub worker: WorkerId,
    pub identity: WorkerIdentity,
    pub witness: Option<Witness>,
    pub checkpoint: Option<Checkpoint>,
}

/// The state of the database after [`examine`].
pub struct Examination {
    pub server_start: ServerStartId,
    pub checkpoint: Checkpoint,
    pub copy_hold: bool,
    pub last_discontinuity: Option<Discontinuity>,
    /// Whether this examination is the one that made the sequences jump.
    pub found_discontinuity: bool,
    /// Whether the database still has all that the worker had seen, although its sequences may have jumped.
    pub is_intact: bool,
}

/// Checks the database for a discontinuity, and makes its sequences jump unless there is proven to be none.
/// With `may_wait`, returns `None` while that proof only lacks the word of other workers.
pub async fn examine(conn: &mut Conn, evidence: &Evidence, may_wait: bool) -> Result<Option<Examination>> {
    #[derive(QueryableByName)]
    #[diesel(table_name = meta)]
    struct Row {
        #[diesel(sql_type = Text)]
        server_start: String,
        #[diesel(sql_type = Text)]
        installation: String,
        copy_hold: bool,
        sequence_floor: Sequence,
        last_discontinuity: Option<Discontinuity>,
        #[diesel(embed)]
        counters: Counters,
        #[diesel(sql_type = Bool)]
        found_discontinuity: bool,
        #[diesel(sql_type = Bool)]
        is_intact: bool,
    }
    let Evidence { worker, identity, witness, checkpoint } = evidence;
    let address = conn.address();
    let seen = checkpoint.as_ref();
    let row: Option<Row> = conn
        .optional(sql_file!(
            "continuity/examine.sql",
            VERSION,
            column(&*identity.known_installations, |known| &known.0),
            address,
            token_id(identity),
            witness.map(Witness::as_str),
            worker,
            may_wait,
            seen.map_or(0, |seen| seen.floor.0),
            seen.map_or(0, |seen| seen.last_move),
            seen.map_or(0, |seen| seen.change_count),
        ))
        .await?;
    Ok(row.map(|row| Examination {
        server_start: ServerStartId(row.server_start),
        checkpoint: Checkpoint {
            installation: Installation(row.installation),
            floor: row.sequence_floor,
            last_move: row.counters.last_move,
            change_count: row.counters.change_count,
            is_final: false,
            last_event: None,
        },
        copy_hold: row.copy_hold,
        last_discontinuity: row.last_discontinuity,
        found_discontinuity: row.found_discontinuity,
        is_intact: row.is_intact,
    }))
}

#[derive(QueryableByName)]
struct Counters {
    #[diesel(sql_type = BigInt)]
    last_move: i64,
    #[diesel(sql_type = BigInt)]
    change_count: i64,
}

/// Brings a stopping worker's checkpoint up to date and makes it final, if no other worker is left.
pub async fn finalize(conn: &mut Conn, server_start: &ServerStartId, checkpoint: &mut Checkpoint) -> Result<()> {
    if let Some(Counters { last_move, change_count }) =
        conn.optional(sql_file!("continuity/final_counters.sql", server_start.0)).await?
    {
        checkpoint.last_move = last_move;
        checkpoint.change_count = change_count;
        checkpoint.is_final = true;
    }
    Ok(())
}

/// Returns the newest event of the feed that was appended to last.
pub async fn last_event(conn: &mut Conn) -> Result<Option<EventMark>> {
    let latest = feeds::table.order(feeds::moved.desc()).limit(1).select(feeds::repository);
    let Some(repository) = conn.optional::<Repository>(latest).await? else { return Ok(None) };
    let newest = events::table.filter(events::repository.eq(&repository)).order(events::sequence.desc()).limit(1);
    let found = conn.optional(newest.select((events::sequence, events::stamped_at))).await?;
    Ok(found.map(|(sequence, timestamp)| EventMark { repository, sequence, timestamp }))
}

/// Picks this database's checkpoint from a root's. If the database has lost that checkpoint's event, the result is one
/// that it cannot have reached, so `hookrail.examine` makes the sequences jump unless they have done so since.
pub async fn own_checkpoint(conn: &mut Conn, all: Vec<Checkpoint>) -> Result<Option<Checkpoint>> {
    let installation = conn.one::<Option<String>>(meta::table.find(true).select(meta::installation)).await?;
    let own = all.into_iter().find(|checkpoint| Some(&checkpoint.installation.0) == installation.as_ref());
    let Some(mut own) = own else { return Ok(None) };
    if let Some(event) = &own.last_event
        && is_lost(conn, event).await?
    {
        own.last_move = i64::MAX;
    }
    Ok(Some(own))
}

async fn is_lost(conn: &mut Conn, EventMark { repository, sequence, timestamp }: &EventMark) -> Result<bool> {
    let stored: Option<Timestamp> =
        conn.optional(events::table.find((repository, sequence)).select(events::stamped_at)).await?;
    match stored {
        // Another event under the same sequence is a later one. `hookrail restamp` only makes times earlier.
        Some(stored) => Ok(stored > *timestamp),
        // Read second, since retention may be removing the event just now.
        None => Ok(read::extent(conn, repository).await?.trimmed < *sequence),
    }
}

/// Like [`diagnose`], but no worker can change the result until the transaction ends.
pub async fn lock_and_diagnose(conn: &mut Conn, identity: &WorkerIdentity) -> Result<Diagnosis> {
    advance::lock_feeds(conn).await?;
    diagnose(conn, identity).await
}

/// Records that a worker joins. Returns whether there was a discontinuity, and the first join after it was within the
/// last ten minutes.
pub async fn note_join(conn: &mut Conn) -> Result<bool> {
    let changed = meta::table.find(true).filter(meta::last_discontinuity.is_not_null());
    let first = diesel::update(changed.filter(meta::rejoined_at.is_null()));
    conn.execute(first.set(meta::rejoined_at.eq(statement_timestamp().nullable()))).await?;
    conn.one(diesel::select(exists(changed.filter(meta::rejoined_at.gt(ago(10.minutes()).nullable()))))).await
}

/// Returns up to ten of the original database's file subscriptions that are also in `ids`, or that a worker on this
/// copy declares.
pub async fn still_declared(
    conn: &mut Conn,
    found: &Diagnosis,
    ids: &[&SubscriptionId],
) -> Result<Vec<SubscriptionId>> {
    #[derive(QueryableByName)]
    #[diesel(table_name = subscriptions)]
    struct Row {
        id: SubscriptionId,
    }
    let rows: Vec<Row> = conn
        .all(sql_file!("continuity/still_declared.sql", column(ids, |id| *id), found.discontinuity.is_some()))
        .await?;
    Ok(rows.into_iter().map(|row| row.id).collect())
}

/// Gives this database a new installation id and ends its copy hold, so that its workers deliver.
pub async fn adopt(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.adopt()", &[])).await.map(drop)
}

/// Deletes the subscriptions, the tokens and the record of the secret key. The events are kept.
pub async fn forget_original(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.forget_original()", &[])).await.map(drop)
}
