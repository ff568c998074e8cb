//! Calls `hookrail.step`, which assigns sequences to new events. See `migrations/functions/sequencing.sql`.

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
    answers: AppendResult,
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
    #[diesel(sql_type = Nullable<Array<Integer>>)]
    verdicts: Option<Vec<i32>>,
    #[diesel(sql_type = Nullable<Array<BigInt>>)]
    kept: Option<Vec<Sequence>>,
    #[diesel(sql_type = Nullable<Array<BigInt>>)]
    sequences: Option<Vec<Sequence>>,
    #[diesel(sql_type = Nullable<Array<Timestamptz>>)]
    timestamps: Option<Vec<Timestamp>>,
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
    let numbered = requests.iter().enumerate();
    let drafts: Vec<_> = numbered
        .flat_map(|(n, request)| request.drafts.iter().map(move |draft| (n, request.repository, draft)))
        .collect();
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
            column(&drafts, |(n, ..)| signed(*n)),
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
    let mut appended = Vec::new();
    Ok(Some(SequencingStep {
        results: results(row.answers, requests, &row.watermark, &mut appended)?,
        appended,
        published: unsigned(row.published),
        conflicts: pairs(row.conflict_repositories, row.conflict_keys).collect(),
        heads: pairs(row.moved_repositories, row.moved_heads).collect(),
        watermark: row.watermark,
    }))
}

/// Splits the result of `hookrail.append` by request, and adds the appended events to `events`.
fn results(
    answers: AppendResult,
    requests: &[PublishRequest],
    after: &Watermark,
    events: &mut Vec<(Repository, Event)>,
) -> Result<Vec<Option<PublishResult>>> {
    const APPENDED: i32 = 0;
    const REPEAT: i32 = 1;
    const CONFLICT: i32 = 2;
    let mut appended = pairs(answers.sequences, answers.timestamps);
    let mut answers = pairs(answers.verdicts, answers.kept);
    let mut result_of = |request: &PublishRequest| {
        let answers: Vec<_> = answers.by_ref().take(request.drafts.len()).collect();
        if let Some(index) = answers.iter().position(|(verdict, _)| *verdict == CONFLICT) {
            return Ok(PublishResult::Conflict(index));
        }
        let place = |(&(verdict, kept), draft): (&_, &Draft)| {
            if verdict == REPEAT {
                return Some(kept);
            }
            let (sequence, timestamp) = appended.next()?;
            events.push((
                request.repository.clone(),
                Event { sequence, timestamp, content: draft.content.clone(), is_erased: false },
            ));
            Some(sequence)
        };
        let sequences: Vec<_> = answers.iter().zip(request.drafts).map_while(place).collect();
        if sequences.len() != request.drafts.len() {
            return Err(StoreError::unreadable("a published event was given no sequence"));
        }
        Ok(PublishResult::Accepted { sequences, any_new: answers.iter().any(|(verdict, _)| *verdict == APPENDED) })
    };
    requests
        .iter()
        .map(|request| (!after.waiting.contains(request.repository)).then(|| result_of(request)).transpose())
        .collect()
}
