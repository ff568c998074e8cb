//! Checks the delivery guarantees against what the simulated receiver and database see.

use std::collections::{BTreeSet, HashMap};

use anyhow::ensure;

use super::database::Database;
use crate::model::event::Event;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::LaneId;
use crate::schedule::{RequestId, Save};

#[derive(Default)]
pub struct Checker {
    pub accepted: BTreeSet<Sequence>,
    pub tried: BTreeSet<Sequence>,
    /// The events that were skipped or ran out of retries.
    pub given_up: BTreeSet<Sequence>,
    /// The events that may be delivered again, because of a crash or a replay.
    pub may_repeat: BTreeSet<Sequence>,
    /// Whether the subscription has ever had a filter that rejects the action `other`.
    pub has_filtered: bool,
    /// The first event of each request in flight, by the request's id.
    pub out: HashMap<RequestId, Event>,
    /// The present worker's requests whose attempts have been added to the history, with the `database_crashes` then.
    pub recorded: HashMap<RequestId, u32>,
    pub database_crashes: u32,
    pub requests: usize,
}

impl Checker {
    pub fn is_settled(&self, event: &Event) -> bool {
        self.accepted.contains(&event.sequence)
            || self.given_up.contains(&event.sequence)
            || self.may_be_unwanted(event)
    }

    fn may_be_unwanted(&self, event: &Event) -> bool {
        event.is_erased || (self.has_filtered && event.content.action.as_str() == "other")
    }

    pub fn check_slot(&self, first: &Event, order: Order, concurrency: u32) -> anyhow::Result<()> {
        let lane = LaneId::of(first, order);
        ensure!(self.out.len() < concurrency as usize, "more than {concurrency} requests are out");
        ensure!(self.out.values().all(|other| LaneId::of(other, order) != lane), "two requests of one lane are out");
        Ok(())
    }

    pub fn check_order(&self, feed: &[Event], events: &[&Event], order: Order) -> anyhow::Result<()> {
        let lane = LaneId::of(events[0], order);
        let last = events[events.len() - 1].sequence;
        let earlier = feed.iter().take_while(|event| event.sequence < last).filter(|event| !self.is_settled(event));
        for event in earlier.filter(|event| LaneId::of(event, order) == lane) {
            ensure!(events.contains(&event), "{last} overtakes {}", event.sequence);
        }
        for Event { sequence, .. } in events {
            ensure!(!self.accepted.contains(sequence) || self.may_repeat.contains(sequence), "{sequence} is repeated");
        }
        Ok(())
    }

    /// Each attempt is added to the history once, or again if a crash may have lost it.
    pub fn record(&mut self, save: &Save) -> anyhow::Result<()> {
        for record in save.new_records() {
            let earlier = self.recorded.insert(record.flight.id, self.database_crashes);
            ensure!(earlier != Some(self.database_crashes), "an attempt is in the history twice");
        }
        let has_all = save.records.iter().all(|record| self.recorded.contains_key(&record.flight.id));
        ensure!(has_all, "an attempt is left out of the history");
        Ok(())
    }

    pub fn check_stored(&self, feed: &[Event], database: &Database) -> anyhow::Result<()> {
        let cursor = database.stored.progress.cursor;
        let window = database.stored.position.window.as_ref();
        for event in feed.iter().take_while(|event| event.sequence <= window.map_or(cursor, |it| it.frontier)) {
            let is_done = event.is_erased || database.is_done(event);
            let is_kept = self.accepted.contains(&event.sequence) || database.parked.contains(&event.sequence);
            ensure!(
                !is_done || is_kept || self.may_be_unwanted(event),
                "{} is stored as done, and was lost",
                event.sequence
            );
            ensure!(is_done || event.sequence > cursor, "the cursor has passed {}", event.sequence);
        }
        ensure!(window.is_some() || database.lagging.is_empty(), "a lagging lane has outlived its window");
        Ok(())
    }
}
