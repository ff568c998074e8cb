//! One step of the sequencer: `hookrail.step` in the schema says what it does.

use super::statement::{Row, column, signed};
use super::{Conn, Result, StoreError};
use crate::model::event::{Data, Draft, Event};
use crate::model::names::{Repository, Sequence};

/// What one step hands to the next. An older one is always safe to use again.
#[derive(Clone, Default)]
pub struct Watermark {
    life: Option<String>,
    seen: Option<String>,
    waiting: Vec<Repository>,
    waiting_from: Vec<i64>,
    waiting_to: Vec<i64>,
    last_move: Option<i64>,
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

pub enum Verdict {
    /// Where each draft stands in its feed.
    Accepted { sequences: Vec<Sequence>, any_new: bool },
    /// This draft's key was used with other content, so none went in.
    Conflict(usize),
}

pub struct Step {
    pub watermark: Watermark,
    /// For each offer. None means that the inbox holds earlier events: offer it again.
    pub verdicts: Vec<Option<Verdict>>,
    /// The events that the offers became, in order.
    pub appended: Vec<(Repository, Event)>,
    pub published: u32,
    /// Idempotency keys that SQL publishers used again with other content.
    pub conflicts: Vec<(Repository, String)>,
    pub heads: Vec<(Repository, Sequence)>,
    /// Differs after any change to subscriptions or leases.
    pub changed: i64,
    /// This is the first step, or the database has crashed or been replaced since the last.
    pub restarted: bool,
}

const STEP: &str = "
    SELECT life, seen::text, waiting, waiting_from, waiting_to, last_move, verdicts, kept, sequences, stamps, published,
           conflict_repositories, conflict_keys, moved_repositories, moved_heads, changed, restarted
    FROM hookrail.step($1, $2::pg_snapshot, $3, $4, $5, $6, ARRAY(
        SELECT (request, statement_timestamp(), repository, action, artifact_id, detail, project, key, data)::hookrail.draft
        FROM (SELECT unnest($7), unnest($8), unnest($9), unnest($10), unnest($11), unnest($12), unnest($13), unnest($14))
            given (request, repository, action, artifact_id, detail, project, key, data)))";

/// Whether no transaction that writes has ended since that step, on the whole server. This costs
/// a fraction of a step.
pub async fn is_quiet(conn: &mut Conn, since: &Watermark) -> Result<bool> {
    let now: String = conn.one("SELECT pg_current_snapshot()::text AS now", &[], |row| row.get("now")).await?;
    Ok(since.seen == Some(now))
}

pub async fn step(conn: &mut Conn, from: &Watermark, offers: &[Offer<'_>]) -> Result<Step> {
    let numbered = offers.iter().enumerate();
    let drafts: Vec<_> =
        numbered.flat_map(|(n, offer)| offer.drafts.iter().map(move |draft| (n, offer.repository, draft))).collect();
    let read = |row: &Row| {
        let watermark = Watermark {
            life: row.get("life")?,
            seen: row.get("seen")?,
            waiting: row.get("waiting")?,
            waiting_from: row.get("waiting_from")?,
            waiting_to: row.get("waiting_to")?,
            last_move: row.get("last_move")?,
        };
        let names = |column| row.get::<Option<Vec<Repository>>>(column).map(|names| names.into_iter().flatten());
        let mut appended = Vec::new();
        Ok(Step {
            verdicts: verdicts(row, offers, &watermark, &mut appended)?,
            appended,
            watermark,
            published: row.count("published")?,
            conflicts: names("conflict_repositories")?
                .zip(row.get::<Option<Vec<_>>>("conflict_keys")?.unwrap_or_default())
                .collect(),
            heads: names("moved_repositories")?
                .zip(row.get::<Option<Vec<_>>>("moved_heads")?.unwrap_or_default())
                .collect(),
            changed: row.get("changed")?,
            restarted: row.get("restarted")?,
        })
    };
    conn.one(
        STEP,
        &[
            &from.life,
            &from.seen,
            &from.waiting,
            &from.waiting_from,
            &from.waiting_to,
            &from.last_move,
            &column(&drafts, |(n, ..)| signed(*n)),
            &column(&drafts, |(_, repository, _)| *repository),
            &column(&drafts, |(.., draft)| &draft.content.action),
            &column(&drafts, |(.., draft)| &draft.content.artifact_id),
            &column(&drafts, |(.., draft)| &draft.content.detail),
            &column(&drafts, |(.., draft)| &draft.content.project),
            &column(&drafts, |(.., draft)| &draft.idempotency_key),
            &column(&drafts, |(.., draft)| draft.content.data.as_ref().map(Data::as_str)),
        ],
        read,
    )
    .await
}

/// Deals the answers of `hookrail.append` out to the offers that reached it.
fn verdicts(
    row: &Row,
    offers: &[Offer],
    after: &Watermark,
    events: &mut Vec<(Repository, Event)>,
) -> Result<Vec<Option<Verdict>>> {
    const APPENDED: i32 = 0;
    const REPEAT: i32 = 1;
    const CONFLICT: i32 = 2;
    let sequences = |column| row.get::<Option<Vec<Sequence>>>(column).map(|all| all.into_iter().flatten());
    let mut answers = row.get::<Option<Vec<i32>>>("verdicts")?.into_iter().flatten().zip(sequences("kept")?);
    let mut appended = sequences("sequences")?.zip(row.get::<Option<Vec<_>>>("stamps")?.unwrap_or_default());
    let mut judge = |offer: &Offer| {
        let answers: Vec<_> = answers.by_ref().take(offer.drafts.len()).collect();
        if let Some(index) = answers.iter().position(|(verdict, _)| *verdict == CONFLICT) {
            return Ok(Verdict::Conflict(index));
        }
        let place = |(&(verdict, kept), draft): (&_, &Draft)| {
            if verdict == REPEAT {
                return Some(kept);
            }
            let (sequence, timestamp) = appended.next()?;
            events.push((offer.repository.clone(), Event { sequence, timestamp, content: draft.content.clone() }));
            Some(sequence)
        };
        let sequences: Vec<_> = answers.iter().zip(offer.drafts).map_while(place).collect();
        if sequences.len() != offer.drafts.len() {
            return Err(StoreError::unreadable("a published event was given no sequence"));
        }
        Ok(Verdict::Accepted { sequences, any_new: answers.iter().any(|(verdict, _)| *verdict == APPENDED) })
    };
    offers.iter().map(|offer| (!after.waiting.contains(offer.repository)).then(|| judge(offer)).transpose()).collect()
}
