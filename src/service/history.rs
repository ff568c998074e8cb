//! Reads a subscription's attempts and its stuck and parked events, and reports disk usage.

use std::time::Duration;

use super::error::Result;
use super::search::check_period;
use super::session::Session;
use super::types::{
    AttemptCursor, AttemptOutcome, AttemptQuery, AttemptView, Change, List, PageSize, RetentionHolder, SequencePage,
    StorageView, StuckView,
};
use crate::clock;
use crate::model::event::Event;
use crate::model::filter::Filter;
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::subscription::Rules;
use crate::model::time::{Period, Timestamp};
use crate::model::token::Permission;
use crate::outbound::format::UnsignedRequest;
use crate::store::delivery::attempts::{self, AttemptCriteria, RecordedAttempt};
use crate::store::delivery::{lagging, parked, waiting};
use crate::store::feed::read::{self, Limit};
use crate::store::feed::storage::{self, RetentionHolderRow, Usage};

/// A list of attempts shows this much of each request body.
const BODY_BYTES: usize = 64 << 10;
/// The most events that are read to rebuild one body.
const MAX_BODY_EVENTS: i64 = 1000;
/// A bar's latency is the median of its first attempts. The sample has this size, or the subscription's concurrency if
/// that is higher.
const LATENCY_SAMPLE: u32 = 9;

/// An attempt with the request body that it sent.
pub struct SentRequest {
    pub attempt: AttemptView,
    /// Request bodies are not stored, so this is rendered again from the events. It is `None` for a test, or if any of
    /// the events is erased or no longer kept.
    pub body: Option<String>,
    pub is_truncated: bool,
    pub is_parked: bool,
}

pub struct Plot {
    pub bars: Vec<Bar>,
    /// The most attempts that go into a bar's median.
    pub sample: u32,
}

/// The attempts of one time interval.
pub struct Bar {
    pub start: Timestamp,
    pub successes: i64,
    pub failures: i64,
    pub median_ms: Option<i32>,
}

/// Whether the attempt's request had this event. A batch lists its sequences only if it has gaps. An attempt with no
/// format is from schema version 1, which did not record the gaps, so the present filter decides.
fn has_carried(attempt: &AttemptView, event: &Event, present: &Filter) -> bool {
    let is_in_range = (attempt.sequence..=attempt.last_sequence.unwrap_or(attempt.sequence)).contains(&event.sequence);
    match (&attempt.sequences, attempt.format) {
        (Some(listed), _) => listed.binary_search(&event.sequence).is_ok(),
        (None, Some(_)) => is_in_range,
        (None, None) => event.sequence == attempt.sequence || (is_in_range && present.wants(event)),
    }
}

impl Session {
    pub(super) fn attempt_view(&self, RecordedAttempt { id, attempt, sequences }: RecordedAttempt) -> AttemptView {
        let is_kept = attempt.outcome.status.filter(|_| self.service.system.sealer.is_some());
        let response = is_kept.map(|_| String::from_utf8_lossy(&attempt.outcome.response).into_owned());
        AttemptView {
            id: id.to_string(),
            sequence: attempt.sequence,
            last_sequence: attempt.last_sequence,
            sequences,
            trigger: attempt.trigger,
            format: attempt.format,
            at: attempt.at,
            outcome: if attempt.succeeded() { AttemptOutcome::Success } else { AttemptOutcome::Failure },
            status: attempt.outcome.status,
            error_code: attempt.outcome.failure.as_ref().map(|failure| failure.code),
            reason: attempt.outcome.failure.map(|failure| self.visible(&failure).reason()),
            advice: None,
            duration_ms: attempt.duration.as_millis() as u64,
            response: self.caller.may(Permission::Manage).then_some(response),
            action: attempt.action,
        }
    }

    /// Lists a subscription's attempts, newest first.
    pub async fn attempts(&self, id: &SubscriptionId, query: &AttemptQuery) -> Result<List<AttemptView>> {
        let conn = &mut self.conn().await?;
        let limit = PageSize::or_default(query.limit);
        let status = self.find(conn, id).await?;
        check_period(query.since, query.until)?;
        let mut event = None;
        if let Some(sequence) = query.sequence {
            let found = read::find(conn, &status.repository, sequence).await?;
            event = Some((sequence, found.is_none_or(|event| status.definition.rules.filter.wants(&event))));
        }
        let ends = [query.after.map(|AttemptCursor(at, id)| (at, id)), query.until.map(|until| (until, i64::MIN))];
        let which = AttemptCriteria {
            succeeded: query.outcome.map(|outcome| outcome == AttemptOutcome::Success),
            event,
            since: query.since.unwrap_or(Timestamp::FAR_PAST),
            before: ends.into_iter().flatten().min().unwrap_or((Timestamp::FAR_FUTURE, 0)),
            limit: limit + 1,
        };
        let found = attempts::list(conn, self.sealer_if_any(), status.key, which).await?;
        let List { items, next } = List::page(found, limit, |last| AttemptCursor(last.attempt.at, last.id).to_string());
        Ok(List { items: items.into_iter().map(|recorded| self.attempt_view(recorded)).collect(), next })
    }

    /// Finds an attempt by its id. `sequence` is an event that it carried, by which attempts are indexed.
    pub async fn attempt(&self, id: &SubscriptionId, sequence: Sequence, attempt: i64) -> Result<Option<AttemptView>> {
        let conn = &mut self.conn().await?;
        let key = self.find(conn, id).await?.key;
        Ok(attempts::find(conn, self.sealer_if_any(), key, sequence, attempt).await?.map(|it| self.attempt_view(it)))
    }

    /// Rebuilds the request body of each attempt.
    pub async fn sent_requests(&self, id: &SubscriptionId, attempts: Vec<AttemptView>) -> Result<Vec<SentRequest>> {
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        let present = &status.definition.rules;
        let mut requests = Vec::new();
        for attempt in attempts {
            let range = attempt.sequence..=attempt.last_sequence.unwrap_or(attempt.sequence);
            let may_be_parked = status.parked > 0 && range.start() == range.end();
            let copy = if may_be_parked { parked::find(conn, status.key, attempt.sequence).await? } else { None };
            let is_parked = copy.is_some();
            let span = (range.end().0 - range.start().0 + 1).min(MAX_BODY_EVENTS);
            let limit = Limit { events: span.try_into().unwrap_or(1), bytes: BODY_BYTES };
            let found = match copy {
                Some(event) => vec![event],
                None => read::page(conn, &status.repository, attempt.sequence.previous(), limit).await?,
            };
            let carried = Vec::from_iter(found.iter().filter(|event| has_carried(&attempt, event, &present.filter)));
            let mut body = None;
            let mut is_truncated = found.last().is_some_and(|last| last.sequence < *range.end());
            if let [first, rest @ ..] = &*carried
                && first.sequence == attempt.sequence
                && carried.iter().all(|event| !event.is_erased)
            {
                let format = attempt.format.unwrap_or(present.format);
                let batch = attempt.last_sequence.map(|_| 1);
                let message =
                    UnsignedRequest::new(&status.repository, &Rules { format, batch, ..present.clone() }, first, rest);
                let mut bytes = message.body.iter().flatten().copied();
                body = Some(String::from_utf8_lossy(&Vec::from_iter(bytes.by_ref().take(BODY_BYTES))).into_owned());
                if bytes.next().is_some() {
                    is_truncated = true;
                }
            }
            requests.push(SentRequest { attempt, body, is_truncated, is_parked });
        }
        Ok(requests)
    }

    /// Totals the attempts in the last `count` intervals of this width, oldest first. The last interval includes now.
    pub async fn plot(&self, id: &SubscriptionId, width: Duration, count: u32) -> Result<Plot> {
        let conn = &mut self.conn().await?;
        let now = clock::now();
        let status = self.find(conn, id).await?;
        let into_last = now.since(Timestamp::FAR_PAST).as_micros() % width.as_micros();
        let start = now - Period(width * (count - 1) + Duration::from_micros(into_last as u64));
        let times = Vec::from_iter((0..=count).map(|number| start + width * number));
        let sample = LATENCY_SAMPLE.max(status.definition.rules.pace.concurrency.unwrap_or(1));
        let totals = attempts::totals(conn, status.key, &times, width, sample).await?;
        let bars = totals.iter().zip(totals.iter().skip(1)).zip(times).map(|((before, after), start)| Bar {
            start,
            successes: (after.successes - before.successes).max(0),
            failures: (after.failures - before.failures).max(0),
            median_ms: before.median_ms,
        });
        Ok(Plot { bars: bars.collect(), sample })
    }

    pub async fn storage(&self) -> Result<StorageView> {
        self.require(Permission::Administer)?;
        let settings = &self.service.system.settings;
        let cutoff = settings.event_retention.map(|kept| clock::now() - kept);
        let Usage { sizes, holders } = storage::usage(&mut self.conn().await?, cutoff).await?;
        let holder = |RetentionHolderRow { id, repository, state, sequence, stamped_at }| RetentionHolder {
            subscription: id,
            repository,
            state,
            sequence,
            timestamp: stamped_at,
        };
        Ok(StorageView {
            events_bytes: sizes.events,
            history_bytes: sizes.history,
            parked_bytes: sizes.parked,
            event_retention: settings.event_retention,
            attempt_retention: settings.attempt_retention,
            held_back_by: holders.into_iter().map(holder).collect(),
        })
    }

    pub async fn stuck(&self, id: &SubscriptionId, page: SequencePage) -> Result<List<StuckView>> {
        let after = page.after.unwrap_or_default();
        let limit = PageSize::or_default(page.limit);
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        let stuck = lagging::stuck(conn, status.key, after, limit + 1).await?;
        let counts = waiting::behind(conn, &status, &stuck).await?;
        let views = stuck.into_iter().zip(counts).map(|(event, waiting)| StuckView {
            reason: self.visible(&event.failure()).reason(),
            key: event.key,
            sequence: event.sequence,
            tries: event.tries,
            error_code: event.error_code,
            failing_since: event.failing_since,
            next_attempt_at: event.next_attempt_at,
            waiting,
        });
        Ok(List::page(views.collect(), limit, |view| view.sequence.to_string()))
    }

    pub async fn parked(&self, id: &SubscriptionId, page: SequencePage) -> Result<List<Change>> {
        let after = page.after.unwrap_or_default();
        let limit = PageSize::or_default(page.limit);
        let conn = &mut self.conn().await?;
        let key = self.find(conn, id).await?.key;
        let events = parked::page(conn, key, after, Limit { events: limit, bytes: self.page_bytes() }).await?;
        let last = events.last().map_or(after, |event| event.sequence);
        let next = parked::any_after(conn, key, last).await?.then(|| last.to_string());
        Ok(List { items: events.into_iter().map(Change::from).collect(), next })
    }
}
