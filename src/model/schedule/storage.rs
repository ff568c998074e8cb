//! Keeps the stored state in step with the schedule. One load or save is under way at a time.
//!
//! Within an epoch the schedule knows best what is done. So when a save finds the stored version changed,
//! the schedule takes in what an operator did, and saves again. That also makes up for saves that the
//! database lost in a crash. In a new epoch an operator has moved the cursor, and the stored state stands.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::Schedule;
use super::batching::Batching;
use super::brake::Brake;
use super::failing::Failing;
use super::lane::{Lag, Lane, Retrying};
use super::lanes::{Lanes, Limits};
use super::step::{Loaded, Record, Save, SendReason, Step, Stored, Version};
use crate::model::attempt::ErrorCode;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::{Hold, LaggingLane, LaneId, Progress, Stuck};
use crate::model::time::{Moment, Period, Timestamp};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Urgency {
    None,
    /// The next outcome takes the change along. With no request out, it is saved by itself.
    WhenIdle,
    Soon,
}

enum UnderWay {
    Load,
    Save(Arc<Save>),
}

pub struct Storage {
    version: Version,
    /// As last loaded or saved, and when that was.
    progress: Progress,
    order: Order,
    seen_at: Instant,
    wakes: i64,
    last_parked: Sequence,
    change_count: i64,
    must_load: bool,
    must_save: Urgency,
    under_way: Option<UnderWay>,
    unsaved: Vec<Record>,
    /// The progress of a save that may or may not have taken effect.
    unconfirmed: Option<Box<Progress>>,
}

impl Storage {
    pub fn version(&self) -> Version {
        self.version
    }

    pub fn last_seen(&self) -> &Progress {
        &self.progress
    }

    #[cfg(test)]
    pub fn unsaved(&self) -> &[Record] {
        &self.unsaved
    }

    pub fn change_count(&self) -> i64 {
        self.change_count
    }

    pub fn was_seen_within(&self, time: Duration, now: Moment) -> bool {
        now.steady <= self.seen_at + time
    }

    /// Whether no change is known to be missing.
    pub fn is_current(&self) -> bool {
        !self.must_load && !matches!(self.under_way, Some(UnderWay::Load))
    }

    pub fn add(&mut self, record: Record) {
        if record.parks {
            self.last_parked = self.last_parked.max(record.attempt.sequence);
        }
        self.unsaved.push(record);
    }

    pub fn save_when_idle(&mut self) {
        self.must_save = self.must_save.max(Urgency::WhenIdle);
    }

    pub fn save_soon(&mut self) {
        self.must_save = Urgency::Soon;
    }

    fn take_in(&mut self, stored: &Stored, now: Moment) {
        // An unconfirmed save that took effect has recorded its attempts, which were the first of these.
        let written = usize::try_from(stored.version.writes - self.version.writes).unwrap_or(0);
        if let Some(progress) = self.unconfirmed.take().filter(|_| written > 0) {
            self.progress = *progress;
            let new = self.unsaved.iter_mut().filter(|record| !record.is_recorded);
            new.take(written).for_each(|record| record.is_recorded = true);
        }
        (self.under_way, self.seen_at, self.change_count) = (None, now.steady, stored.change_count);
        self.last_parked = self.last_parked.max(stored.last_parked);
    }
}

impl Schedule {
    pub fn new(loaded: Loaded, now: Moment) -> Self {
        Self::with_limits(loaded, Limits::default(), now)
    }

    pub(super) fn with_limits(Loaded { stored, subscription }: Loaded, limits: Limits, now: Moment) -> Self {
        let storage = Storage {
            version: stored.version,
            progress: stored.progress.clone(),
            order: stored.position.order,
            seen_at: now.steady,
            wakes: stored.wakes,
            last_parked: stored.last_parked,
            change_count: stored.change_count,
            must_load: false,
            must_save: Urgency::None,
            under_way: None,
            unsaved: Vec::new(),
            unconfirmed: None,
        };
        // The owner before this one may have just sent a request.
        let since_success = stored.progress.last_success_at.map(|at| now.wall.since(at));
        let mut schedule = Self {
            subscription,
            hold: None,
            scan: Default::default(),
            lanes: Lanes::restore(Default::default(), limits),
            queues: Default::default(),
            turn: Default::default(),
            commands: Default::default(),
            slots: Default::default(),
            brake: Default::default(),
            batching: Default::default(),
            failing: Default::default(),
            storage,
            last_sent_at: since_success.and_then(|time| now.steady.checked_sub(time)),
            wake_round: 0,
            wake_at: None,
        };
        schedule.commands.changed(stored.has_commands);
        schedule.restore(stored, now);
        // A restart with other settings often fixes these. An early try must use up no retry.
        schedule.retry_now_after(&[ErrorCode::Blocked, ErrorCode::Secret], now);
        if schedule.subscription.rules.policy.retry.limit.is_none() {
            schedule.retry_now_after(&[ErrorCode::Tls], now);
        }
        schedule
    }

    /// Has the stored state read again before anything more is sent.
    pub fn reload(&mut self) {
        self.storage.must_load = true;
    }

    pub(super) fn load(&mut self) -> Option<Step> {
        let storage = &mut self.storage;
        (storage.must_load && storage.under_way.is_none()).then(|| {
            (storage.must_load, storage.under_way) = (false, Some(UnderWay::Load));
            Step::Load(storage.version)
        })
    }

    pub fn loaded(&mut self, Loaded { stored, subscription }: Loaded, now: Moment) {
        self.storage.take_in(&stored, now);
        let earlier = std::mem::replace(&mut self.subscription, subscription);
        let mut must_wake = earlier.retry_conditions() != self.subscription.retry_conditions();
        if stored.version != self.storage.version {
            let (progress, version, order) = (stored.progress.clone(), stored.version, stored.position.order);
            must_wake |= std::mem::replace(&mut self.storage.wakes, stored.wakes) != stored.wakes;
            self.commands.changed(stored.has_commands);
            match version.epoch == self.storage.version.epoch {
                true => self.merge(stored),
                false => self.restore(stored, now),
            }
            (self.storage.progress, self.storage.version, self.storage.order) = (progress, version, order);
        }
        if must_wake {
            self.end_all_waits(now);
        }
    }

    /// Takes in what an operator did: a pause, a resume, or the skip of a stuck event.
    fn merge(&mut self, Stored { progress, lagging, .. }: Stored) {
        let known = &self.storage.progress;
        let was_resumed = (known.failing_since.is_some() && progress.failing_since.is_none())
            || (known.unsuccessful_since.is_some() && progress.unsuccessful_since.is_none());
        if was_resumed {
            self.failing.resume();
            self.lanes.forget_failures();
            self.brake = Brake::default();
        }
        let is_disabling = self.storage.unsaved.iter().any(|record| record.disables && !record.is_recorded);
        self.hold = if is_disabling { Some(Hold::Disabled) } else { progress.hold };
        for LaggingLane { id, cursor, .. } in &lagging {
            if self.lanes.get(id).filter(|lane| lane.lag.is_some()).and_then(Lane::cursor) == Some(cursor.previous()) {
                self.lanes.finish(id, *cursor);
                self.failing.excuse();
                if self.lanes.iter().all(|(_, lane)| lane.retrying.is_none()) {
                    self.brake = Brake::default();
                }
            }
        }
        self.lanes.compare_with(lagging);
        self.enqueue_all();
        self.storage.save_soon();
    }

    /// Starts from the stored state. The outcomes of requests that are under way go to the history alone.
    fn restore(&mut self, Stored { progress, position, lagging, .. }: Stored, now: Moment) {
        // A time that was stored under a wrong clock must not make a wait longer than the policy allows.
        let longest = self.subscription.rules.policy.retry.max.0;
        let bounded = |at: Option<Timestamp>| at.map(|at| now + at.since(now.wall).min(longest));
        let retrying = |stuck: Stuck| {
            let due = bounded(stuck.next_attempt_at);
            let stuck = Stuck { since: stuck.since.min(now.wall), next_attempt_at: due.map(|due| due.wall), ..stuck };
            Retrying { stuck, due: due.unwrap_or(now).steady, run: Some(0) }
        };
        let Progress { cursor, hold, tries, strikes, next_attempt_at, .. } = progress;
        let frontier = position.window.as_ref().map_or(cursor, |window| window.frontier);
        let is_ahead = [next_attempt_at.map(|at| at - Period(longest)), progress.failing_since];
        if is_ahead.into_iter().flatten().any(|at| at > now.wall) {
            self.storage.save_soon();
        }

        self.scan.restart_at(frontier);
        self.lanes = Lanes::restore(position, self.lanes.limits);
        (self.hold, self.brake, self.batching) = (hold, Brake::default(), Batching::default());
        self.failing = Failing::restore(&progress, lagging.iter().any(|lane| lane.stuck.is_some()), now.wall);
        if self.lanes.order != Order::Feed {
            self.brake = Brake::restore(strikes, tries, bounded(next_attempt_at));
        } else if let (1.., Some(failure), Some(since)) = (tries, progress.failure, progress.failing_since) {
            self.lanes.stick(&LaneId::default(), retrying(Stuck { tries, strikes, failure, since, next_attempt_at }));
        }
        for row in lagging {
            let lag = Lag { read_through: row.cursor.max(cursor), last_passed: row.id.event.unwrap_or(frontier) };
            self.lanes.restore_lagging(row.id, lag, row.stuck.map(retrying));
            self.storage.save_when_idle();
        }
        self.enqueue_all();
        self.slots.outdated = self.slots.flights;
        self.storage.unsaved.iter_mut().for_each(|record| (record.parks, record.disables) = (false, false));
        if let Some(attempt) = self.storage.unsaved.last().map(|record| record.attempt.clone()) {
            self.pass_rest_of_batch(&attempt);
        }
    }

    pub(super) fn save_outcomes(&mut self) -> Option<Step> {
        let storage = &self.storage;
        let is_due = !storage.unsaved.is_empty() || storage.must_save == Urgency::Soon;
        (is_due && storage.under_way.is_none()).then(|| self.save())
    }

    pub(super) fn save_position(&mut self) -> Option<Step> {
        let is_due = match self.storage.must_save {
            Urgency::None => false,
            Urgency::WhenIdle => self.slots.flights == 0,
            Urgency::Soon => true,
        };
        (is_due && self.storage.under_way.is_none()).then(|| self.save())
    }

    fn save(&mut self) -> Step {
        let (progress, position) = (self.progress(), self.lanes.position(self.scan.frontier()));
        let ((lagging, caught_up), storage) = (self.lanes.take_changes(), &mut self.storage);
        let (mut records, known) = (std::mem::take(&mut storage.unsaved), &storage.progress);

        let successes = records.iter().filter(|record| record.attempt.succeeded());
        let delivered = successes.flat_map(|record| &record.flight.sequences).copied();
        let unparks = Vec::from_iter(delivered.filter(|it| *it <= storage.last_parked && *it != Sequence::ZERO));
        if known.failing_since.or(known.unsuccessful_since).is_some()
            && progress.failing_since.or(progress.unsuccessful_since).is_none()
            && let Some(last) = records.iter_mut().rfind(|record| record.attempt.succeeded())
        {
            last.recovers = true;
        }
        let is_plain_success = matches!(&*records, [Record { flight, attempt, is_recorded: false, .. }]
            if flight.reason == SendReason::Live
                && attempt.succeeded()
                && (storage.order, position.order) == (Order::Feed, Order::Feed)
                && unparks.is_empty()
                && caught_up.is_empty()
                && progress == Progress { cursor: attempt.through(), last_success_at: Some(attempt.ended_at()), ..known.clone() });

        let version = storage.version;
        let save =
            Arc::new(Save { version, progress, position, lagging, caught_up, records, unparks, is_plain_success });
        (storage.must_save, storage.under_way) = (Urgency::None, Some(UnderWay::Save(save.clone())));
        Step::Save(save)
    }

    fn progress(&mut self) -> Progress {
        let oldest = self.lanes.iter().filter_map(|(_, lane)| lane.stuck()).min_by_key(|stuck| stuck.since);
        let (tries, strikes, next_attempt_at) = match self.lanes.order {
            Order::Feed => oldest.map_or((0, 0, None), |stuck| (stuck.tries, stuck.strikes, stuck.next_attempt_at)),
            _ => (self.brake.pauses, self.brake.streak, self.brake.until.map(|until| until.wall)),
        };
        let (cursor, hold) = (self.lanes.cursor(self.scan.frontier()), self.hold);
        Progress { cursor, hold, tries, strikes, next_attempt_at, ..self.failing.summarize(oldest) }
    }

    fn take_save(&mut self) -> Option<Save> {
        let Some(UnderWay::Save(save)) = self.storage.under_way.take() else { return None };
        Some(Arc::unwrap_or_clone(save))
    }

    /// The save took effect. `report` is told of each attempt that it had.
    pub fn saved(&mut self, now: Moment, mut report: impl FnMut(&Record)) {
        let Some(save) = self.take_save() else { return };
        let storage = &mut self.storage;
        storage.version.writes += save.writes();
        (storage.progress, storage.order, storage.seen_at) = (save.progress, save.position.order, now.steady);
        for record in save.records {
            report(&record);
            self.land(record.flight);
        }
    }

    /// The save found another version, or got no answer.
    pub fn save_unconfirmed(&mut self) {
        let Some(save) = self.take_save() else { return };
        self.storage.unsaved.splice(..0, save.records);
        self.storage.unconfirmed = Some(Box::new(save.progress));
        self.lanes.keep_changed(save.lagging.into_iter().map(|row| row.id).chain(save.caught_up));
        self.storage.save_soon();
        self.reload();
    }
}
