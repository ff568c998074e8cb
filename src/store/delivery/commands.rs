//! The queue of tests, retries and resends. Any worker can queue a command, and the subscription's owner sends it
//! between the regular deliveries.

use std::time::Duration;

use diesel::prelude::*;

use super::attempts::{self, RecordedAttempt};
use super::{control, parked, resends};
use crate::model::event::Event;
use crate::model::names::{Repository, Sequence};
use crate::model::progress::{Command, CommandKind};
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::schedule::{AttemptRecord, OperatorChange};
use crate::store::access::seal::Sealer;
use crate::store::db::conn::Conn;
use crate::store::error::Result;
use crate::store::feed::read;
use crate::store::feed::read::Limit;
use crate::store::schema::{commands, from_now, statement_timestamp};
use crate::store::types::{SubscriptionKey, interval};

/// The most events of a bulk command that are read at once.
const MAX_READ_AHEAD: usize = 64;

/// Queues a command and returns its id. It is dropped unless it starts within `lifetime`. Must run in
/// [`crate::store::cluster::manage`].
pub async fn enqueue(
    conn: &mut Conn,
    key: SubscriptionKey,
    kind: CommandKind,
    sequence: Option<Sequence>,
    lifetime: Option<Duration>,
) -> Result<i64> {
    control::announce(conn, &[key], OperatorChange::CommandsChanged).await?;
    // Events that are parked after this point are not retried. Otherwise the command would never end with a receiver
    // that refuses everything.
    let last = if kind == CommandKind::RetryAll { parked::last(conn, key).await? } else { None };
    let expiry = lifetime.map(|lifetime| commands::expires_at.eq(from_now(interval(lifetime)).nullable()));
    let command = (
        commands::subscription.eq(key),
        commands::kind.eq(kind),
        commands::sequence.eq(sequence),
        commands::last_sequence.eq(last),
        expiry,
    );
    conn.one(diesel::insert_into(commands::table).values(command).returning(commands::id)).await
}

/// Returns the next command, with up to about `bytes` of the events that it sends. Commands that a caller waits for
/// come first, and a bulk resend comes last. Commands that have no event left are deleted.
pub async fn next(
    conn: &mut Conn,
    key: SubscriptionKey,
    subscription: &Subscription,
    bytes: usize,
    now: Timestamp,
) -> Result<Option<(Command, Vec<Event>)>> {
    let limit = Limit { events: MAX_READ_AHEAD, bytes };
    let query = commands::table
        .filter(commands::subscription.eq(key).and(commands::write.is_null()))
        .filter(commands::expires_at.is_null().or(commands::expires_at.gt(statement_timestamp().nullable())))
        .order((commands::expires_at.is_null(), commands::id))
        .select((commands::id, commands::kind, commands::sequence, commands::last_sequence))
        .limit(1);
    while let Some((id, kind, sequence, last)) =
        conn.optional::<(_, _, Option<Sequence>, Option<Sequence>)>(query).await?
    {
        let sequence = sequence.unwrap_or_default();
        let events = match kind {
            CommandKind::Test => vec![Event::test(now)],
            CommandKind::Retry => Vec::from_iter(parked::find(conn, key, sequence).await?),
            CommandKind::Resend | CommandKind::ResendMany => {
                let event = event_to_resend(conn, key, &subscription.repository, sequence).await?;
                Vec::from_iter(event.filter(|event| !event.is_erased))
            }
            CommandKind::RetryAll => {
                let page = parked::page(conn, key, sequence, limit).await?;
                Vec::from_iter(page.into_iter().filter(|event| last.is_none_or(|last| event.sequence <= last)))
            }
        };
        if !events.is_empty() {
            return Ok(Some((Command { id, kind }, events)));
        }
        conn.execute(diesel::delete(commands::table.find((key, id)))).await?;
    }
    resends::next(conn, key, subscription, limit).await
}

/// Looks an event up in the feed, and then among the subscription's parked events.
pub async fn event_to_resend(
    conn: &mut Conn,
    key: SubscriptionKey,
    repository: &Repository,
    sequence: Sequence,
) -> Result<Option<Event>> {
    match read::find(conn, repository, sequence).await? {
        None => parked::find(conn, key, sequence).await,
        found => Ok(found),
    }
}

/// Records that the command made an attempt, whose id is `write`.
pub(in crate::store) async fn note_attempt(
    conn: &mut Conn,
    key: SubscriptionKey,
    command: Command,
    record: &AttemptRecord,
    write: i64,
) -> Result<()> {
    let row = diesel::update(commands::table.find((key, command.id)));
    match command.kind {
        CommandKind::RetryAll => conn.execute(row.set(commands::sequence.eq(record.attempt.sequence))).await.map(drop),
        CommandKind::ResendMany => resends::note_attempt(conn, key, command.id, record).await,
        CommandKind::Test | CommandKind::Retry | CommandKind::Resend => {
            conn.execute(row.set(commands::write.eq(write))).await.map(drop)
        }
    }
}

pub async fn stop_retrying_all(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    let retries = commands::table.filter(commands::subscription.eq(key).and(commands::kind.eq(CommandKind::RetryAll)));
    conn.execute(diesel::delete(retries)).await.map(drop)
}

pub async fn is_retrying_all(conn: &mut Conn, key: SubscriptionKey) -> Result<bool> {
    let retries = commands::table.filter(commands::subscription.eq(key).and(commands::kind.eq(CommandKind::RetryAll)));
    conn.one(diesel::select(diesel::dsl::exists(retries))).await
}

/// The outcome of a command that sends one event.
pub enum CommandOutcome {
    NotYet,
    Attempted(Box<RecordedAttempt>),
    /// The command's subscription or event no longer exists.
    Dropped,
}

pub async fn outcome_of(
    conn: &mut Conn,
    sealer: Option<&Sealer>,
    key: SubscriptionKey,
    id: i64,
) -> Result<CommandOutcome> {
    let row = commands::table.find((key, id)).select((commands::sequence, commands::write));
    Ok(match conn.optional::<(Option<Sequence>, _)>(row).await? {
        Some((sequence, Some(write))) => attempts::find(conn, sealer, key, sequence.unwrap_or_default(), write)
            .await?
            .map_or(CommandOutcome::Dropped, |recorded| CommandOutcome::Attempted(recorded.into())),
        Some((_, None)) => CommandOutcome::NotYet,
        None => CommandOutcome::Dropped,
    })
}
