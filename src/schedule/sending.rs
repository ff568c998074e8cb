//! Chooses the lane and the events for the next request, and keeps count of the slots.

use std::time::Duration;

use super::Schedule;
use super::batching::MAX_BATCH_BYTES;
use super::lane::Activity;
use super::step::{InFlight, LaneRead, SendReason, Step};
use super::turns::{Queues, Turn};
use crate::model::attempt::Trigger;
use crate::model::event::Event;
use crate::model::order::Order;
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
            let is_asked = std::mem::replace(&mut self.slots.is_reading_open, true);
            return (!is_asked).then(|| Step::ReadOpen(self.lanes.unloaded_open().to_vec()));
        }
        loop {
            let id = self.next_lane(turn, now)?;
            self.finish_unwanted(&id);
            let lane = self.lanes.get(&id)?;
            match (lane.queue.is_empty(), lane.lag) {
                (false, _) => return self.send_next(id, now),
                (true, Some(lag)) if self.slots.lane_reads < MAX_LANE_READS => {
                    let most = if lane.retrying.is_some() || self.is_throttled() { 1 } else { self.lanes.depth() };
                    self.slots.lane_reads += 1;
                    self.lanes.set_activity(&id, Activity::Reading);
                    let read = LaneRead { lane: id, after: lag.read_through, through: lag.last_passed, most };
                    return Some(Step::ReadLane(read));
                }
                _ if lane.is_finished() => self.lanes.set_activity(&id, Activity::Idle),
                // The lane waits until another lane's read ends or, in the `feed` order, until a page arrives.
                (true, _) => {
                    self.enqueue(id);
                    return None;
                }
            }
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
            Turn::Retry if self.slots.retries < self.concurrency().div_ceil(2) => {
                let due = Some(self.queues.retries.first()?.0).max(self.tenant_limits.retries_wait_until(now.steady));
                (!self.must_wait(due, now)).then(|| self.queues.retries.pop_first())?.map(|(_, id)| id)
            }
            Turn::Retry | Turn::Command => None,
        }
    }

    fn may_scan(&self) -> bool {
        match self.lanes.order {
            order if order != self.subscription.rules.pace.order => false,
            Order::Feed => self.lanes.is_empty(),
            Order::Key | Order::None => !self.lanes.is_full(),
        }
    }

    /// Moves the scan's next event into its lane, and returns whether it could.
    fn scan_one(&mut self) -> bool {
        self.may_scan() && self.admit_next()
    }

    fn admit_next(&mut self) -> bool {
        let (filter, before) = (&self.subscription.rules.filter, self.scan.frontier());
        let admitted = self.scan.take(|event| self.lanes.admit(event, || filter.wants(event)));
        if self.scan.frontier() != before {
            self.storage.save_when_idle();
        }
        admitted.map(|new_lane| new_lane.map(|id| self.enqueue(id))).is_some()
    }

    /// Marks the lane's first events as done for as long as the filter rejects them.
    fn finish_unwanted(&mut self, id: &LaneId) {
        // The one lane of the `feed` order takes its events straight from the scan.
        if self.lanes.order == Order::Feed && self.lanes.get(id).is_some_and(|lane| lane.queue.is_empty()) {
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
        let (rules, lane) = (&self.subscription.rules, self.lanes.get(&id)?);
        let first = lane.queue.front()?.clone();
        let reason = if lane.retrying.is_some() { SendReason::Retry } else { SendReason::Live };
        // An event that has failed when sent alone is retried alone.
        let may_batch = self.lanes.order == Order::Feed && lane.stuck().is_none_or(|stuck| stuck.strikes == 0);
        let Some(most) = rules.batch.filter(|_| may_batch) else {
            return Some(self.send(id, reason, first, Vec::new(), now));
        };
        let following = self.scan.events().filter(|event| rules.filter.wants(event));
        let bytes = if self.is_throttled() { THROTTLED_BATCH_BYTES } else { MAX_BATCH_BYTES };
        let (rest, has_room) = self.batching.pick(&first, following, (most as usize, bytes), now.steady);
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
        self.slots.retries += u32::from(reason == SendReason::Retry);
        let slot = self.next_rate_slot().filter(|slot| now.steady <= *slot + RATE_SLACK);
        self.last_sent_at = Some(slot.unwrap_or(now.steady));
        let events = std::iter::once(&first).chain(&rest);
        let trigger = match reason {
            SendReason::Command(command) if command.kind == CommandKind::Test => Trigger::Test,
            SendReason::Command(_) => Trigger::Resend,
            _ if first.sequence <= self.replay.through => Trigger::Replay,
            _ => Trigger::Live,
        };
        // The retries of a serial replay are not exclusive: their pauses space them already, and one that hangs must
        // not hold up the live events.
        let is_exclusive = (trigger, reason) == (Trigger::Replay, SendReason::Live) && self.replay.is_serial;
        self.slots.exclusive += u32::from(is_exclusive);
        self.slots.last_number += 1;
        let flight = InFlight {
            number: self.slots.last_number,
            reason,
            trigger,
            is_exclusive,
            sequences: events.clone().map(|event| event.sequence).collect(),
            bytes: events.map(|event| event.content.weight()).sum(),
            lane,
            epoch: self.storage.version.epoch,
            response_generation: self.response_generation,
            wake_generation: self.wake_generation,
            breaker_generation: self.breaker.generation,
        };
        self.slots.requests.insert(flight.number, flight.sequences.clone());
        Step::Send { flight, first, rest }
    }

    /// Frees the slot and the lane of a request.
    pub(super) fn release_slot(&mut self, flight: InFlight) {
        self.slots.requests.remove(&flight.number);
        self.slots.retries -= u32::from(flight.reason == SendReason::Retry);
        self.slots.exclusive -= u32::from(flight.is_exclusive);
        if matches!(flight.reason, SendReason::Command(_)) {
            self.commands.advance();
        }
        match flight.epoch == self.storage.version.epoch {
            true => self.enqueue(flight.lane),
            false => self.slots.outdated -= 1,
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
        waiting.into_iter().for_each(|(_, id)| self.enqueue(id));
    }
}
