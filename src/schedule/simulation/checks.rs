//! What must hold of each request, and after each save.

use std::time::Duration;

use anyhow::ensure;

use super::actor::Answer;
use super::world::World;
use crate::model::event::Event;
use crate::model::order::Order;
use crate::model::progress::Suspension;
use crate::schedule::{InFlight, OperatorChange, Save, Schedule, SendReason};

pub fn allowed_slots(schedule: &Schedule) -> u32 {
    if schedule.lanes.order == Order::Feed { 1 } else { schedule.subscription().rules.pace.concurrency.unwrap_or(1) }
}

impl World {
    pub fn check_request(&self, schedule: &Schedule, flight: &InFlight, events: &[&Event]) -> anyhow::Result<()> {
        let first = events[0];
        let order = schedule.lanes.order;
        let rules = &schedule.subscription().rules;
        self.checker.check_slot(first, order, allowed_slots(schedule))?;
        if let Some((rate, last)) = rules.pace.rate_limit.zip(self.last_sent_at) {
            ensure!(self.elapsed - last + Duration::from_millis(5) >= rate.interval(), "the rate limit is broken");
        }
        let knows_all_erasures = schedule.last_erasure() >= self.database.stored.last_erasure;
        ensure!(!knows_all_erasures || !self.carries_erased(flight), "an erased event is sent: {flight:?}");
        ensure!(schedule.slots.exclusive() <= 1, "two requests of a serial replay are out");
        let stored = &self.database.stored;
        let is_known_single = schedule.storage.version == stored.version && stored.position.order == Order::Feed;
        ensure!(order == Order::Feed || !is_known_single, "lanes are used before their order is stored");
        let was_tried = self.checker.tried.contains(&first.sequence);
        ensure!(was_tried || flight.reason != SendReason::Retry, "{} has another event's tries", first.sequence);
        if !matches!(flight.reason, SendReason::Command(_)) {
            let knows_all_changes = schedule.storage.version.revision == self.database.stored.version.revision;
            let is_known_suspended = knows_all_changes && self.database.stored.progress.suspension.is_some();
            ensure!(
                schedule.suspension.is_none() && !is_known_suspended,
                "a request begins while the subscription is suspended"
            );
            ensure!(events.iter().all(|event| rules.filter.wants(event)), "an unwanted event is sent");
            self.checker.check_order(&self.feed, events, order)?;
        }
        let queued: usize = schedule.lanes.iter().map(|(_, lane)| lane.queue.len()).sum();
        ensure!(
            queued <= self.limits.events + self.limits.lagging + 4 * self.limits.depth,
            "{queued} events are in memory"
        );
        Ok(())
    }

    fn carries_erased(&self, flight: &InFlight) -> bool {
        self.feed.iter().any(|event| event.is_erased && flight.sequences.contains(&event.sequence))
    }

    /// Checks a save that has taken effect.
    pub fn check_save(&self, save: &Save, suspension_before: Option<Suspension>) -> anyhow::Result<()> {
        self.checker.check_stored(&self.feed, &self.database)?;
        self.database.check_backlog(&self.feed)?;
        self.check_erasures_confirmed(save)?;
        for attempt in save.new_records().map(|record| &record.attempt) {
            let is_operators = self.handed_over_at.is_some_and(|at| attempt.at < at);
            ensure!(
                !is_operators || attempt.outcome.response.is_empty(),
                "a response from before a hand-over is stored"
            );
        }
        let disables = save.new_records().any(|record| record.disables);
        let expected = if disables { Some(Suspension::Disabled) } else { suspension_before };
        ensure!(self.database.stored.progress.suspension == expected, "a save undoes a pause or a resume");
        self.check_skips_kept()
    }

    /// A save that takes effect confirms every erasure so far.
    fn check_erasures_confirmed(&self, save: &Save) -> anyhow::Result<()> {
        let running = self.answers.values().filter_map(|answer| match answer {
            Answer::Attempt { flight, attempt } => Some((flight, &**attempt)),
            _ => None,
        });
        for (flight, attempt) in running.chain(save.new_records().map(|record| (&record.flight, &record.attempt))) {
            ensure!(
                !self.carries_erased(flight) || attempt.outcome.response.is_empty(),
                "an erased event is still sent, or its response stored"
            );
        }
        Ok(())
    }

    fn check_skips_kept(&self) -> anyhow::Result<()> {
        let newest_first = self.database.announced.iter().rev().map(|it| it.change);
        for change in newest_first.take_while(|change| *change != OperatorChange::CursorMoved) {
            let OperatorChange::Skipped { sequence } = change else { continue };
            let is_done = |event: &Event| event.is_erased || self.database.is_done(event);
            let mut skipped = self.feed.iter().filter(|event| event.sequence == sequence);
            ensure!(skipped.all(is_done), "a save undoes the skip of {sequence}");
        }
        Ok(())
    }
}
