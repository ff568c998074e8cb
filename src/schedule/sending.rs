//! Chooses the lane and the events for the next request, and keeps count of the slots.

use std::time::Duration;

use super::Schedule;
use super::batching::MAX_BATCH_BYTES;
use super::lane::Activity;
use super::step::{InFlight, LaneRead, SendReason, Step};
use super::turns::{Queues, Turn};
use crate::model::attempt::Trigger;
use crate::model::event::Event;
use crate::model::progress::{CommandKind, LaneId};
use crate::model::time::Moment;

/// The most lane reads at once. A worker's pool has no more connections than this.
const MAX_LANE_READS: u32 = 3;
/// Timers are coarse, so a request that is at most this late counts as on time when the next one is spaced by
/// `rateLimit`.
const RATE_SLACK: Duration = Duration::from_millis(5);
const THROTTLED_BATCH_BYTES: usize = 64 << 10;

impl Schedule {
    /// Takes the next lane from the queue of `turn`, and sends its first event. If that is not in memory, it returns a
    /// read instead.
    pub(super) fn deliver(&mut self, turn: Turn, now: Moment) -> Option<Step> {
        if !self.lanes.unloaded_open().is_empty() {
            if self.reads.is_reading_open {
                return None;
            }
            self.reads.is_reading_open = true;
            return Some(Step::ReadOpen(self.lanes.unloaded_open().to_vec()));
        }
        loop {
            let id = self.next_lane(turn, now)?;
            self.finish_unwanted(&id);
            let lane = self.lanes.get(&id)?;
            if !lane.queue.is_empty() {
                return self.send_next(id, now);
            }
            if let Some(lag) = lane.lag
                && self.reads.lanes < MAX_LANE_READS
            {
                let most = if lane.retrying.is_some() || self.is_throttled() { 1 } else { self.lanes.depth() };
                self.reads.lanes += 1;
                self.lanes.set_activity(&id, Activity::Reading);
                let read = LaneRead { lane: id, after: lag.read_through, through: lag.last_passed, most };
                return Some(Step::ReadLane(read));
            }
            if !lane.is_finished() {
                // The lane waits until another lane's read ends or, in the `feed` order, until a page arrives.
                self.enqueue(id);
                return None;
            }
            self.lanes.set_activity(&id, Activity::Idle);
        }
    }

    fn next_lane(&mut self, turn: Turn, now: Moment) -> Option<LaneId> {
        // When an outage is suspected, scan as far as possible first, so that the breaker has many lanes to probe with.
        if self.breaker.suspects_outage(self.concurrency()) {
            while self.scan_one() {}
            if self.may_scan() && self.scan.is_behind() && !self.is_throttled() {
                return None;
            }
            if turn == Turn::Live {
                return self.queues.live.remove(self.breaker.pick_probe(self.queues.live.len())?);
            }
        }
        match turn {
            Turn::Live => {
                while self.queues.live.is_empty() && self.scan_one() {}
                self.queues.live.pop_front()
            }
            Turn::CatchUp => self.queues.catch_up.pop_front(),
            // Retries that hang until their deadline must leave slots for the healthy lanes.
            Turn::Retry if self.slots.retries() < self.concurrency().div_ceil(2) => {
                let due = Some(self.queues.retries.first()?.0).max(self.tenant_limits.retries_wait_until(now.steady));
                if self.must_wait(due, now) {
                    return None;
                }
                self.queues.retries.pop_first().map(|(_, id)| id)
            }
            Turn::Retry | Turn::Command => None,
        }
    }

    fn may_scan(&self) -> bool {
        let is_order_changing = self.lanes.order != self.subscription.rules.pace.order;
        let has_room = if self.lanes.is_single() { self.lanes.is_empty() } else { !self.lanes.is_full() };
        has_room && !is_order_changing
    }

    /// Moves the scan's next event into its lane, and returns whether it could.
    fn scan_one(&mut self) -> bool {
        self.may_scan() && self.admit_next()
    }

    fn admit_next(&mut self) -> bool {
        let filter = &self.subscription.rules.filter;
        let before = self.scan.frontier();
        let admitted = self.scan.take(|event| self.lanes.admit(event, || filter.wants(event)));
        if self.scan.frontier() != before {
            self.storage.save_when_idle();
        }
        let Some(new_lane) = admitted else { return false };
        if let Some(id) = new_lane {
            self.enqueue(id);
        }
        true
    }

    /// Marks the lane's first events as done for as long as the filter rejects them.
    fn finish_unwanted(&mut self, id: &LaneId) {
        // The one lane of the `feed` order takes its events straight from the scan.
        if self.lanes.is_single() && self.lanes.get(id).is_some_and(|lane| lane.queue.is_empty()) {
            self.admit_next();
        }
        while let Some(lane) = self.lanes.get(id)
            && let Some(first) = lane.queue.front().filter(|first| !self.subscription.rules.filter.wants(first))
        {
            if lane.retrying.is_some() {
                self.failure_state.clear_unresolved();
            }
            self.lanes.finish(id, first.sequence);
            self.storage.save_when_idle();
        }
    }

    fn send_next(&mut self, id: LaneId, now: Moment) -> Option<Step> {
        let rules = &self.subscription.rules;
        let lane = self.lanes.get(&id)?;
        let first = lane.queue.front()?.clone();
        let reason = if lane.retrying.is_some() { SendReason::Retry } else { SendReason::Live };
        // An event that has failed when sent alone is retried alone.
        let may_batch = self.lanes.is_single() && lane.stuck().is_none_or(|stuck| stuck.tries.toward_limit == 0);
        let Some(most) = rules.batch.filter(|_| may_batch) else {
            return Some(self.send(id, reason, first, Vec::new(), now));
        };
        let following = self.scan.events().filter(|event| rules.filter.wants(event));
        let bytes = if self.is_throttled() { THROTTLED_BATCH_BYTES } else { MAX_BATCH_BYTES };
        let (rest, has_room) = self.batching.pick(&first, following, most as usize, bytes, now.steady);
        // A batch takes the events that are waiting already, and never waits for new ones.
        if has_room
            && !self.is_throttled()
            && self.scan.is_behind()
            && !self.scan.has_enough(usize::MAX, MAX_BATCH_BYTES)
        {
            self.enqueue(id);
            return self.scan.request().map(Step::ReadFeed);
        }
        Some(self.send(id, reason, first, rest, now))
    }

    /// Takes a slot and the lane for a request, and returns its step.
    pub(super) fn send(
        &mut self,
        lane: LaneId,
        reason: SendReason,
        first: Event,
        rest: Vec<Event>,
        now: Moment,
    ) -> Step {
        self.lanes.set_activity(&lane, Activity::Sending);
        let due = self.next_send_due().filter(|due| now.steady <= *due + RATE_SLACK);
        self.last_sent_at = Some(due.unwrap_or(now.steady));
        let events = std::iter::once(&first).chain(&rest);
        let trigger = match reason {
            SendReason::Command(command) if command.kind == CommandKind::Test => Trigger::Test,
            SendReason::Command(_) => Trigger::Resend,
            _ if first.sequence <= self.replay.through => Trigger::Replay,
            _ => Trigger::Live,
        };
        // The retries of a serial replay are not exclusive: their pauses space them already, and one that hangs must
        // not hold up the live events.
        let is_exclusive = trigger == Trigger::Replay && reason == SendReason::Live && self.replay.is_serial;
        let flight = InFlight {
            id: self.slots.new_id(),
            reason,
            trigger,
            is_exclusive,
            sequences: events.clone().map(|event| event.sequence).collect(),
            bytes: events.map(|event| event.content.weight()).sum(),
            lane,
            after_pause: self.breaker.last_pause(),
        };
        self.slots.take(&flight);
        Step::Send { flight, first, rest }
    }

    /// Frees the slot and the lane of a request.
    pub(super) fn release_slot(&mut self, flight: InFlight) {
        let meanwhile = self.slots.release(&flight);
        if matches!(flight.reason, SendReason::Command(_)) {
            self.commands.advance();
        }
        if !meanwhile.is_outdated {
            self.enqueue(flight.lane);
        }
    }

    /// Puts a lane into the queue that fits its state, or drops the lane if it is finished. It must not be in a queue
    /// already.
    pub(super) fn enqueue(&mut self, id: LaneId) {
        match self.lanes.get(&id).filter(|lane| !lane.is_finished()) {
            Some(lane) => {
                self.queues.add(id.clone(), lane);
                self.lanes.set_activity(&id, Activity::Queued);
            }
            None => self.lanes.set_activity(&id, Activity::Idle),
        }
    }

    /// Rebuilds the queues, oldest lane first, after a change to many lanes.
    pub(super) fn enqueue_all(&mut self) {
        let waiting = self.lanes.iter().filter(|(_, lane)| matches!(lane.activity, Activity::Idle | Activity::Queued));
        let mut waiting = Vec::from_iter(waiting.map(|(id, lane)| (lane.cursor(), id.clone())));
        waiting.sort_unstable();
        self.queues = Queues::default();
        for (_, id) in waiting {
            self.enqueue(id);
        }
    }
}
