//! Calls `hookrail.step`, which assigns sequences to new events. See `migrations/functions/sequencing.sql`.

use diesel::deserialize::{self, FromSql};
use diesel::pg::{Pg, PgValue};
use diesel::prelude::*;
use diesel::sql_types::{Array, BigInt, Bool, Integer, Nullable, Text, Timestamptz};

use crate::model::cluster::continuity::{Checkpoint, ServerStartId};
use crate::model::event::{Data, Draft, Event};
use crate::model::names::{Repository, Sequence};
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Statement, column, sql_file};
use crate::store::error::{Result, StoreError};
use crate::store::types::{signed, unsigned};

/// The state that one step passes to the next. It is always safe to use an older one again.
#[derive(Clone, Default, QueryableByName)]
pub struct Watermark {
    #[diesel(sql_type = Nullable<Text>)]
    seen: Option<String>,
    #[diesel(sql_type = Array<Text>)]
    waiting: Vec<Repository>,
    #[diesel(sql_type = Array<BigInt>)]
    waiting_from: Vec<i64>,
    #[diesel(sql_type = Array<BigInt>)]
    waiting_to: Vec<i64>,
    #[diesel(sql_type = BigInt)]
    pub last_move: i64,
    /// Changes with every change to subscriptions or leases.
    #[diesel(sql_type = BigInt)]
    pub change_count: i64,
}

impl Watermark {
    /// A step from this watermark reads the whole inbox, and reports the heads that moved after the checkpoint.
    pub fn first(checkpoint: &Checkpoint) -> Self {
        Self { last_move: checkpoint.last_move, change_count: checkpoint.change_count, ..Self::default() }
    }

    /// The repositories that still have committed events in the inbox.
    pub fn waiting(&self) -> &[Repository] {
        &self.waiting
    }
}

/// The events of one HTTP publish. No two requests in a step may share an idempotency key.
pub struct PublishRequest<'a> {
    pub repository: &'a Repository,
    pub drafts: &'a [Draft],
}

/// The result of a [`PublishRequest`].
pub enum PublishResult {
    /// The sequence of each draft. `any_new` is false if all of them were duplicates.
    Accepted { sequences: Vec<Sequence>, any_new: bool },
    /// The idempotency key of the draft at this index was used before with other content, so no draft was appended.
    Conflict(usize),
}

pub struct SequencingStep {
    pub watermark: Watermark,
    /// One for each request. `None` means that the inbox still holds earlier events, so the request must be made again.
    pub results: Vec<Option<PublishResult>>,
    /// The events that the requests became, in order.
    pub appended: Vec<(Repository, Event)>,
    pub published: u32,
    /// Idempotency keys that SQL publishers used again with other content.
    pub conflicts: Vec<(Repository, String)>,
    pub heads: Vec<(Repository, Sequence)>,
}

#[derive(QueryableByName)]
struct StepRow {
    #[diesel(embed)]
    watermark: Watermark,
    #[diesel(embed)]
    append: AppendResult,
    #[diesel(sql_type = Integer)]
    published: i32,
    #[diesel(sql_type = Nullable<Array<Text>>)]
    conflict_repositories: Option<Vec<Repository>>,
    #[diesel(sql_type = Nullable<Array<Text>>)]
    conflict_keys: Option<Vec<String>>,
    #[diesel(sql_type = Nullable<Array<Text>>)]
    moved_repositories: Option<Vec<Repository>>,
    #[diesel(sql_type = Nullable<Array<BigInt>>)]
    moved_heads: Option<Vec<Sequence>>,
    #[diesel(sql_type = Bool)]
    is_stale: bool,
}

/// What `hookrail.append` returned, if it was called.
#[derive(QueryableByName)]
struct AppendResult {
    #[diesel(sql_type = Nullable<Array<Text>>)]
    verdicts: Option<Vec<Verdict>>,
    #[diesel(sql_type = Nullable<Array<BigInt>>)]
    originals: Option<Vec<Sequence>>,
    #[diesel(sql_type = Nullable<Array<BigInt>>)]
    sequences: Option<Vec<Sequence>>,
    #[diesel(sql_type = Nullable<Array<Timestamptz>>)]
    timestamps: Option<Vec<Timestamp>>,
}

/// What became of a draft. See `hookrail.check_idempotency_keys`.
#[derive(Clone, Copy, PartialEq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
enum Verdict {
    New,
    Duplicate,
    Conflict,
    /// Another draft of the same request is a conflict.
    Withheld,
}

impl FromSql<Text, Pg> for Verdict {
    fn from_sql(value: PgValue<'_>) -> deserialize::Result<Self> {
        Ok(str::from_utf8(value.as_bytes())?.parse()?)
    }
}

/// Pairs up two arrays, either of which is null when it would be empty.
fn pairs<A, B>(first: Option<Vec<A>>, second: Option<Vec<B>>) -> impl Iterator<Item = (A, B)> {
    first.into_iter().flatten().zip(second.into_iter().flatten())
}

/// Returns whether no writing transaction has ended on the whole server since the step that returned `since`. This is
/// much cheaper than a step.
pub async fn is_quiet(conn: &mut Conn, since: &Watermark) -> Result<bool> {
    #[derive(QueryableByName)]
    struct Snapshot {
        #[diesel(sql_type = Text)]
        now: String,
    }
    let Snapshot { now } = conn.one(Statement("SELECT pg_current_snapshot()::text AS now", &[])).await?;
    Ok(since.seen == Some(now))
}

/// Moves inbox rows to their feeds, and appends the requests. Returns `None`, and does nothing, if the database has
/// restarted or changed since the examination that returned `server_start`.
pub async fn step(
    conn: &mut Conn,
    server_start: &ServerStartId,
    from: &Watermark,
    requests: &[PublishRequest<'_>],
) -> Result<Option<SequencingStep>> {
    let mut drafts = Vec::new();
    for (number, request) in requests.iter().enumerate() {
        for draft in request.drafts {
            drafts.push((signed(number), request.repository, draft));
        }
    }
    let row: StepRow = conn
        .one(sql_file!(
            "sequencing/step.sql",
            server_start.0,
            from.seen,
            from.waiting,
            from.waiting_from,
            from.waiting_to,
            from.last_move,
            from.change_count,
            column(&drafts, |(request, ..)| *request),
            column(&drafts, |(_, repository, _)| *repository),
            column(&drafts, |(.., draft)| &draft.content.action),
            column(&drafts, |(.., draft)| &draft.content.artifact_id),
            column(&drafts, |(.., draft)| &draft.content.detail),
            column(&drafts, |(.., draft)| &draft.content.project),
            column(&drafts, |(.., draft)| &draft.idempotency_key),
            column(&drafts, |(.., draft)| draft.content.data.as_ref().map(Data::as_str)),
            column(&drafts, |(.., draft)| &draft.content.key),
            column(&drafts, |(.., draft)| draft.list_length.map(signed)),
        ))
        .await?;
    if row.is_stale {
        return Ok(None);
    }
    let (results, appended) = split_by_request(row.append, requests, &row.watermark)?;
    Ok(Some(SequencingStep {
        results,
        appended,
        published: unsigned(row.published),
        conflicts: pairs(row.conflict_repositories, row.conflict_keys).collect(),
        heads: pairs(row.moved_repositories, row.moved_heads).collect(),
        watermark: row.watermark,
    }))
}

type AppendedEvents = Vec<(Repository, Event)>;

/// Turns what `hookrail.append` returned into each request's result, and the events that were appended.
fn split_by_request(
    append: AppendResult,
    requests: &[PublishRequest],
    after: &Watermark,
) -> Result<(Vec<Option<PublishResult>>, AppendedEvents)> {
    let no_sequence = || StoreError::unreadable("a published event was given no sequence");
    let mut all_verdicts = pairs(append.verdicts, append.originals);
    let mut assigned = pairs(append.sequences, append.timestamps);
    let mut results = Vec::with_capacity(requests.len());
    let mut appended = Vec::new();
    for request in requests {
        // The step left this request's drafts out, so they have no verdicts.
        if after.waiting.contains(request.repository) {
            results.push(None);
            continue;
        }
        let verdicts = Vec::from_iter(all_verdicts.by_ref().take(request.drafts.len()));
        if verdicts.len() != request.drafts.len() {
            return Err(no_sequence());
        }
        if let Some(index) = verdicts.iter().position(|(verdict, _)| *verdict == Verdict::Conflict) {
            results.push(Some(PublishResult::Conflict(index)));
            continue;
        }
        let any_new = verdicts.iter().any(|(verdict, _)| *verdict == Verdict::New);
        let mut sequences = Vec::with_capacity(verdicts.len());
        for (draft, (verdict, original)) in request.drafts.iter().zip(verdicts) {
            if verdict == Verdict::Duplicate {
                sequences.push(original);
                continue;
            }
            let (sequence, timestamp) = assigned.next().ok_or_else(no_sequence)?;
            let event = Event { sequence, timestamp, content: draft.content.clone(), is_erased: false };
            appended.push((request.repository.clone(), event));
            sequences.push(sequence);
        }
        results.push(Some(PublishResult::Accepted { sequences, any_new }));
    }
    Ok((results, appended))
}
