//! A subscription's attempts, and its stuck and parked events.

use super::Session;
use super::events::PAGE_BYTES;
use crate::http::error::Result;
use crate::http::wire::{AttemptView, Change, List, StuckView, Verdict};
use crate::model::attempt::Failure;
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::token::Right;
use crate::outbound::format::Message;
use crate::store::attempts::{self, Recorded, Selection};
use crate::store::feed::{self, Limit};
use crate::store::{lagging, parked};

/// As much of a request's body as is shown.
const BODY_BYTES: usize = 16 << 10;

pub struct Delivery {
    pub attempt: AttemptView,
    /// Made anew from its events, in the present format. None for a test, or if they are not kept.
    pub body: Option<String>,
    pub is_parked: bool,
}

impl Session {
    pub(super) fn attempt_view(&self, Recorded { id, attempt }: Recorded) -> AttemptView {
        let is_kept = attempt.outcome.status.filter(|_| self.service.system.sealer.is_some());
        let response = is_kept.map(|_| String::from_utf8_lossy(&attempt.outcome.response).into_owned());
        AttemptView {
            id: id.to_string(),
            sequence: attempt.sequence,
            last_sequence: attempt.last_sequence,
            at: attempt.at,
            outcome: if attempt.succeeded() { Verdict::Success } else { Verdict::Failure },
            status: attempt.outcome.status,
            error_code: attempt.outcome.failure.as_ref().map(|failure| failure.code),
            reason: attempt.outcome.failure.map(|failure| self.reason(failure)),
            duration_ms: attempt.duration.as_millis() as u64,
            response: self.caller.may(Right::Manage).then_some(response),
            action: attempt.action,
        }
    }

    /// Newest first, from below the attempt `before`.
    pub async fn attempts(
        &self,
        id: &SubscriptionId,
        outcome: Option<Verdict>,
        before: Option<i64>,
        limit: usize,
    ) -> Result<List<AttemptView>> {
        let conn = &mut self.conn().await?;
        let key = self.find(conn, id).await?.key;
        let which =
            Selection { succeeded: outcome.map(|outcome| outcome == Verdict::Success), before, limit: limit + 1 };
        let found = attempts::list(conn, self.service.system.sealer.as_ref(), key, which).await?;
        Ok(List::page(found.into_iter().map(|recorded| self.attempt_view(recorded)).collect(), limit, |view| {
            view.id.clone()
        }))
    }

    /// Adds to each attempt what it sent.
    pub async fn deliveries(&self, id: &SubscriptionId, attempts: Vec<AttemptView>) -> Result<Vec<Delivery>> {
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        let (rules, mut deliveries) = (&status.definition.rules, Vec::new());
        for attempt in attempts {
            let range = attempt.sequence..=attempt.last_sequence.unwrap_or(attempt.sequence);
            let copy = parked::find(conn, status.key, attempt.sequence).await?.filter(|_| range.start() == range.end());
            let is_parked = copy.is_some();
            let limit =
                Limit { events: (range.end().0 - range.start().0 + 1).try_into().unwrap_or(1), bytes: 2 * BODY_BYTES };
            let found = match copy {
                Some(event) => vec![event],
                None => feed::page(conn, &status.repository, attempt.sequence.previous(), limit).await?,
            };
            let mut events = found.iter().filter(|event| range.contains(&event.sequence));
            let body = events.next().map(|first| {
                let rest = events.filter(|event| rules.filter.wants(event));
                let message = Message::new(&status.repository, rules, first, &Vec::from_iter(rest));
                let mut bytes = message.body.pieces().flatten().copied();
                let start = Vec::from_iter(bytes.by_ref().take(BODY_BYTES));
                let is_cut = bytes.next().is_some() || found.last().is_some_and(|last| last.sequence < *range.end());
                String::from_utf8_lossy(&start).into_owned() + if is_cut { " … (cut short)" } else { "" }
            });
            deliveries.push(Delivery { attempt, body, is_parked });
        }
        Ok(deliveries)
    }

    pub async fn stuck(&self, id: &SubscriptionId, after: Sequence, limit: usize) -> Result<List<StuckView>> {
        let conn = &mut self.conn().await?;
        let key = self.find(conn, id).await?.key;
        let views = lagging::stuck(conn, key, after, limit + 1).await?.into_iter().map(|event| StuckView {
            key: event.key,
            sequence: event.sequence,
            tries: event.tries,
            error_code: event.error_code,
            reason: self.reason(Failure::new(event.error_code, event.reason)),
            failing_since: event.failing_since,
            next_attempt_at: event.next_attempt_at,
            waiting: event.waiting,
        });
        Ok(List::page(views.collect(), limit, |view| view.sequence.to_string()))
    }

    pub async fn parked(&self, id: &SubscriptionId, after: Sequence, limit: usize) -> Result<List<Change>> {
        let conn = &mut self.conn().await?;
        let key = self.find(conn, id).await?.key;
        let events = parked::page(conn, key, after, Limit { events: limit, bytes: PAGE_BYTES }).await?;
        let last = events.last().map_or(after, |event| event.sequence);
        let next = parked::any_after(conn, key, last).await?.then(|| last.to_string());
        Ok(List { items: events.into_iter().map(Change::from).collect(), next })
    }
}
