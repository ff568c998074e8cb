//! One step of the sequencer. `hookrail.step`, in `migrations/functions/sequencing.sql`, says what it does.

use diesel::prelude::*;
use diesel::sql_types::{Array, BigInt, Bool, Integer, Nullable, Text, Timestamptz};

use super::conn::Conn;
use super::error::{Result, StoreError};
use super::migrate::VERSION;
use super::schema::meta;
use super::statement::{Statement, column, sql_file};
use super::types::{signed, unsigned};
use crate::model::event::{Data, Draft, Event};
use crate::model::history::{History, HistoryChange, Installation, Life};
use crate::model::names::{Repository, Sequence};
use crate::model::time::Timestamp;

/// What one step hands to the next. An older one is always safe to use again.
#[derive(Clone, Default, QueryableByName)]
pub struct Watermark {
    #[diesel(sql_type = Text)]
    life: String,
    #[diesel(sql_type = Nullable<Text>)]
    seen: Option<String>,
    #[diesel(sql_type = Array<Text>)]
    waiting: Vec<Repository>,
    #[diesel(sql_type = Array<BigInt>)]
    waiting_from: Vec<i64>,
    #[diesel(sql_type = Array<BigInt>)]
    waiting_to: Vec<i64>,
    #[diesel(sql_type = BigInt)]
    last_move: i64,
    #[diesel(sql_type = BigInt)]
    sequence_floor: i64,
}

impl Watermark {
    /// The repositories that still have committed events in the inbox.
    pub fn waiting(&self) -> &[Repository] {
        &self.waiting
    }
}

/// The drafts of one request. No two requests of a step may share an idempotency key.
pub struct Offer<'a> {
    pub repository: &'a Repository,
    pub drafts: &'a [Draft],
}

/// What became of an offer.
pub enum Placement {
    /// Where each draft stands in its feed.
    Accepted { sequences: Vec<Sequence>, any_new: bool },
    /// This draft's key was used with other content, so none went in.
    Conflict(usize),
}

pub struct Step {
    pub watermark: Watermark,
    /// For each offer. None means that the inbox holds earlier events: offer it again.
    pub placements: Vec<Option<Placement>>,
    /// The events that the offers became, in order.
    pub appended: Vec<(Repository, Event)>,
    pub published: u32,
    /// Idempotency keys that SQL publishers used again with other content.
    pub conflicts: Vec<(Repository, String)>,
    pub heads: Vec<(Repository, Sequence)>,
    /// Differs after any change to subscriptions or leases.
    pub change_count: i64,
    /// This is the first step, or the database has crashed or been replaced since the last.
    pub restarted: bool,
    /// This very step found that the database's history had changed.
    pub found_change: bool,
    pub history: History,
}

#[derive(QueryableByName)]
#[diesel(table_name = meta)]
struct StepRow {
    #[diesel(embed)]
    watermark: Watermark,
    #[diesel(embed)]
    answers: Answers,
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
    restarted: bool,
    #[diesel(sql_type = Bool)]
    found_change: bool,
    #[diesel(sql_type = Text)]
    installation: String,
    change_count: i64,
    held: bool,
    last_change: Option<HistoryChange>,
}

/// What `hookrail.append` returned, if it was called.
#[derive(QueryableByName)]
struct Answers {
    #[diesel(sql_type = Nullable<Array<Integer>>)]
    verdicts: Option<Vec<i32>>,
    #[diesel(sql_type = Nullable<Array<BigInt>>)]
    kept: Option<Vec<Sequence>>,
    #[diesel(sql_type = Nullable<Array<BigInt>>)]
    sequences: Option<Vec<Sequence>>,
    #[diesel(sql_type = Nullable<Array<Timestamptz>>)]
    stamps: Option<Vec<Timestamp>>,
}

/// Pairs up two arrays, either of which is null when it would be empty.
fn pairs<A, B>(first: Option<Vec<A>>, second: Option<Vec<B>>) -> impl Iterator<Item = (A, B)> {
    first.into_iter().flatten().zip(second.into_iter().flatten())
}

/// Whether no transaction that writes has ended since that step, on the whole server. This costs
/// a fraction of a step.
pub async fn is_quiet(conn: &mut Conn, since: &Watermark) -> Result<bool> {
    #[derive(QueryableByName)]
    struct Snapshot {
        #[diesel(sql_type = Text)]
        now: String,
    }
    let Snapshot { now } = conn.one(Statement("SELECT pg_current_snapshot()::text AS now", &[])).await?;
    Ok(since.seen == Some(now))
}

/// `known` are the installations that this worker or its root has sent for.
pub async fn step(conn: &mut Conn, from: &Watermark, known: &[Installation], offers: &[Offer<'_>]) -> Result<Step> {
    let numbered = offers.iter().enumerate();
    let drafts: Vec<_> =
        numbered.flat_map(|(n, offer)| offer.drafts.iter().map(move |draft| (n, offer.repository, draft))).collect();
    let row: StepRow = conn
        .one(sql_file!(
            "step",
            from.life,
            from.seen,
            from.waiting,
            from.waiting_from,
            from.waiting_to,
            from.last_move,
            from.sequence_floor,
            VERSION,
            column(known, |known| &known.0),
            column(&drafts, |(n, ..)| signed(*n)),
            column(&drafts, |(_, repository, _)| *repository),
            column(&drafts, |(.., draft)| &draft.content.action),
            column(&drafts, |(.., draft)| &draft.content.artifact_id),
            column(&drafts, |(.., draft)| &draft.content.detail),
            column(&drafts, |(.., draft)| &draft.content.project),
            column(&drafts, |(.., draft)| &draft.idempotency_key),
            column(&drafts, |(.., draft)| draft.content.data.as_ref().map(Data::as_str)),
            column(&drafts, |(.., draft)| &draft.content.key),
        ))
        .await?;
    let mut appended = Vec::new();
    Ok(Step {
        placements: placements(row.answers, offers, &row.watermark, &mut appended)?,
        appended,
        published: unsigned(row.published),
        conflicts: pairs(row.conflict_repositories, row.conflict_keys).collect(),
        heads: pairs(row.moved_repositories, row.moved_heads).collect(),
        change_count: row.change_count,
        restarted: row.restarted,
        found_change: row.found_change,
        history: History {
            life: Life(row.watermark.life.clone()),
            installation: Installation(row.installation),
            floor: Sequence(row.watermark.sequence_floor),
            last_change: row.last_change,
            held: row.held,
        },
        watermark: row.watermark,
    })
}

/// Deals the answers of `hookrail.append` out to the offers that reached it.
fn placements(
    answers: Answers,
    offers: &[Offer],
    after: &Watermark,
    events: &mut Vec<(Repository, Event)>,
) -> Result<Vec<Option<Placement>>> {
    const APPENDED: i32 = 0;
    const REPEAT: i32 = 1;
    const CONFLICT: i32 = 2;
    let mut appended = pairs(answers.sequences, answers.stamps);
    let mut answers = pairs(answers.verdicts, answers.kept);
    let mut judge = |offer: &Offer| {
        let answers: Vec<_> = answers.by_ref().take(offer.drafts.len()).collect();
        if let Some(index) = answers.iter().position(|(verdict, _)| *verdict == CONFLICT) {
            return Ok(Placement::Conflict(index));
        }
        let place = |(&(verdict, kept), draft): (&_, &Draft)| {
            if verdict == REPEAT {
                return Some(kept);
            }
            let (sequence, timestamp) = appended.next()?;
            events.push((
                offer.repository.clone(),
                Event { sequence, timestamp, content: draft.content.clone(), is_erased: false },
            ));
            Some(sequence)
        };
        let sequences: Vec<_> = answers.iter().zip(offer.drafts).map_while(place).collect();
        if sequences.len() != offer.drafts.len() {
            return Err(StoreError::unreadable("a published event was given no sequence"));
        }
        Ok(Placement::Accepted { sequences, any_new: answers.iter().any(|(verdict, _)| *verdict == APPENDED) })
    };
    offers.iter().map(|offer| (!after.waiting.contains(offer.repository)).then(|| judge(offer)).transpose()).collect()
}
