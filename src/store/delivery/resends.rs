//! Bulk resends, at most one for each subscription. The owner sends the events one at a time, as commands.

use diesel::dsl::{min, not};
use diesel::prelude::*;

use super::definition::json;
use super::status::Status;
use super::{control, progress};
use crate::model::attempt::{ErrorCode, Failure};
use crate::model::event::Event;
use crate::model::filter::Filter;
use crate::model::names::{Action, EventKey, Repository, Sequence};
use crate::model::packed_sequences;
use crate::model::progress::{Command, CommandKind};
use crate::model::resend_selection::ResendSelection;
use crate::model::subscription::Subscription;
use crate::model::time::Timestamp;
use crate::schedule::{AttemptRecord, OperatorChange, StoredState};
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::{Result, StoreError};
use crate::store::feed::filtering::{self, KeyedSequence, OutlineRow};
use crate::store::feed::read;
use crate::store::feed::read::Limit;
use crate::store::schema::{events, resends, statement_timestamp, subscriptions};
use crate::store::types::SubscriptionKey;

/// The most events that one statement scans.
const MAX_SCAN_STEP: i64 = 10_000;

/// The events to resend: those after `cursor` and up to `through` that match the subscription's filter and that it is
/// done with.
#[derive(Clone, Queryable, Selectable, Insertable)]
#[diesel(table_name = resends)]
pub struct ResendRange {
    pub cursor: Sequence,
    pub through: Sequence,
    /// The subscription is known to be done with every event up to here.
    pub done_through: Sequence,
    pub key: Option<EventKey>,
    pub action: Option<Action>,
    pub since: Timestamp,
    pub until: Option<Timestamp>,
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = resends)]
pub struct Resend {
    #[diesel(embed)]
    pub range: ResendRange,
    pub total: i64,
    pub delivered: i64,
    pub failed: i64,
    pub started_at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub cancelled: bool,
    #[diesel(embed)]
    pub wait: Wait,
}

/// The failure that a resend waits to retry. All fields are `None` while it does not wait.
#[derive(Default, Queryable, Selectable, AsChangeset)]
#[diesel(table_name = resends, treat_none_as_null = true)]
pub struct Wait {
    pub failing_sequence: Option<Sequence>,
    error_code: Option<ErrorCode>,
    reason: Option<String>,
    failure_kind: Option<String>,
    pub next_attempt_at: Option<Timestamp>,
}

impl Wait {
    pub fn failure(&self) -> Option<Failure> {
        crate::store::rows::failure(self.error_code, self.reason.clone(), self.failure_kind.as_deref())
    }
}

/// Scans a feed for the events to resend in a range.
struct RangeScan<'a> {
    subscription: SubscriptionKey,
    repository: &'a Repository,
    /// An event must match each of these.
    filters: &'a [&'a Filter],
    range: ResendRange,
    /// The events that are not selected even if they are done by now, in ascending order.
    left_out: Vec<Sequence>,
    stored: Option<StoredState>,
}

/// The matching events of one step of a scan.
#[derive(Default)]
struct Scanned {
    selected: Vec<Sequence>,
    left_out: Vec<Sequence>,
}

impl RangeScan<'_> {
    /// Scans up to `count` more events. Returns `None` at the end of the range.
    async fn step(&mut self, conn: &mut Conn, count: i64) -> Result<Option<Scanned>> {
        let ResendRange { cursor, through, done_through, key, action, .. } = &self.range;
        let mut query = events::table
            .filter(events::repository.eq(self.repository).and(not(events::erased)))
            .filter(events::sequence.gt(cursor).and(events::sequence.le(through)))
            .order(events::sequence)
            .limit(count)
            .select(OutlineRow::as_select())
            .into_boxed();
        if let Some(key) = key {
            query = query.filter(events::key.eq(key));
        }
        if let Some(action) = action {
            query = query.filter(events::action.eq(action));
        }
        let rows: Vec<OutlineRow> = conn.all(query).await?;
        let Some(last) = rows.last().map(|row| row.sequence) else { return Ok(None) };
        if last > *done_through && self.stored.is_none() {
            self.stored = progress::stored(conn, self.subscription).await?;
        }
        let mut scanned = Scanned::default();
        for KeyedSequence { sequence, key } in filtering::wanted_among(self.filters, rows) {
            let is_done =
                sequence <= *done_through || self.stored.as_ref().is_some_and(|it| it.is_done(sequence, key.as_ref()));
            if is_done && self.left_out.binary_search(&sequence).is_err() {
                scanned.selected.push(sequence);
            } else {
                scanned.left_out.push(sequence);
            }
        }
        self.range.cursor = last;
        Ok(Some(scanned))
    }
}

/// Counts the events to resend in a range, without those in `left_out`. Returns `None` if that would scan more than about
/// `most` events.
pub async fn count(
    conn: &mut Conn,
    status: &Status,
    range: ResendRange,
    left_out: Vec<Sequence>,
    most: i64,
) -> Result<Option<ResendSelection>> {
    let mut counted = ResendSelection { total: 0, through: range.through, left_out: Vec::new() };
    let filters = &[&status.definition.rules.filter];
    let mut scan =
        RangeScan { subscription: status.key, repository: &status.repository, filters, range, left_out, stored: None };
    for _ in 0..=most / MAX_SCAN_STEP {
        let Some(scanned) = scan.step(conn, MAX_SCAN_STEP).await? else { return Ok(Some(counted)) };
        counted.total += scanned.selected.len() as i64;
        counted.left_out.extend(scanned.left_out);
    }
    Ok(None)
}

/// Returns the subscription's latest bulk resend, which may have ended.
pub async fn find(conn: &mut Conn, key: SubscriptionKey) -> Result<Option<Resend>> {
    conn.optional(resends::table.find(key).select(Resend::as_select())).await
}

/// Starts a bulk resend in place of the previous one, which must have ended. Must run in [`crate::store::cluster::manage`].
///
/// It stores the filter and the events that were left out, so that no event is sent that was not counted.
pub async fn begin(conn: &mut Conn, status: &Status, range: &ResendRange, counted: &ResendSelection) -> Result<()> {
    control::announce(conn, &[status.key], OperatorChange::CommandsChanged).await?;
    conn.execute(diesel::delete(resends::table.find(status.key))).await?;
    let values = (
        resends::subscription.eq(status.key),
        resends::id.eq(rand::random::<i64>()),
        resends::total.eq(counted.total),
        resends::counted_filter.eq(json(&status.definition.rules.filter)),
        resends::left_out.eq(packed_sequences::pack(range.through, &counted.left_out)),
    );
    let ended = (counted.total == 0).then(|| resends::ended_at.eq(statement_timestamp().nullable()));
    conn.execute(diesel::insert_into(resends::table).values((values, range, ended))).await.map(drop)
}

/// Cancels the bulk resend, unless it has ended. Must run in [`crate::store::cluster::manage`].
pub async fn cancel(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    control::announce(conn, &[key], OperatorChange::CommandsChanged).await?;
    let running = resends::table.find(key).filter(resends::ended_at.is_null());
    let end = (resends::ended_at.eq(statement_timestamp().nullable()), resends::cancelled.eq(true));
    conn.execute(diesel::update(running).set(end)).await.map(drop)
}

/// Returns the next events to send. Marks the resend as ended if it has none left.
pub(in crate::store) async fn next(
    conn: &mut Conn,
    key: SubscriptionKey,
    Subscription { repository, rules, .. }: &Subscription,
    limit: Limit,
) -> Result<Option<(Command, Vec<Event>)>> {
    let running = resends::table.find(key).filter(resends::ended_at.is_null());
    let query = running.select((resends::id, ResendRange::as_select(), resends::counted_filter, resends::left_out));
    let found: Option<(i64, ResendRange, String, Vec<u8>)> = conn.optional(query).await?;
    let Some((id, range, counted_filter, left_out)) = found else { return Ok(None) };
    let counted_filter: Filter = serde_json::from_str(&counted_filter).map_err(StoreError::unreadable)?;
    let left_out = packed_sequences::unpack(range.through, &left_out).map_err(StoreError::unreadable)?;
    let filters = &[&rules.filter, &counted_filter];
    let mut scan = RangeScan { subscription: key, repository, filters, range, left_out, stored: None };
    let mut count = limit.events as i64;
    while let Some(Scanned { selected, .. }) = scan.step(conn, count).await? {
        for sequences in selected.chunks(limit.events) {
            let events = read::unerased_among(conn, repository, sequences, limit).await?;
            if !events.is_empty() {
                return Ok(Some((Command { id, kind: CommandKind::ResendMany }, events)));
            }
        }
        // The first step is short, since most filters want the very next events.
        count = (count * 8).min(MAX_SCAN_STEP);
    }
    let running = resends::table.find(key).filter(resends::id.eq(id).and(resends::ended_at.is_null()));
    conn.execute(diesel::update(running).set(resends::ended_at.eq(statement_timestamp().nullable()))).await?;
    Ok(None)
}

pub(in crate::store) async fn note_attempt(
    conn: &mut Conn,
    key: SubscriptionKey,
    id: i64,
    record: &AttemptRecord,
) -> Result<()> {
    let attempt = &record.attempt;
    let row = diesel::update(resends::table.find(key).filter(resends::id.eq(id)));
    if record.is_tried_again {
        let failure = attempt.outcome.failure.as_ref();
        let wait = Wait {
            failing_sequence: Some(attempt.sequence),
            error_code: failure.map(|failure| failure.code),
            reason: failure.map(Failure::reason),
            failure_kind: failure.map(Failure::stored_kind),
            next_attempt_at: record.next_attempt_at,
        };
        return conn.execute(row.set(wait)).await.map(drop);
    }
    let delivered = i64::from(attempt.succeeded());
    conn.execute(sql_file!("resends/advance.sql", key, id, attempt.sequence, delivered)).await.map(drop)
}

/// Returns the lowest cursor of the repository's running resends. Retention must keep the events after it.
pub(in crate::store) async fn lowest_cursor(conn: &mut Conn, repository: &Repository) -> Result<Option<Sequence>> {
    let followers = subscriptions::table.filter(subscriptions::repository.eq(repository)).select(subscriptions::key);
    let running = resends::table.filter(resends::subscription.eq_any(followers).and(resends::ended_at.is_null()));
    conn.one(running.select(min(resends::cursor))).await
}
