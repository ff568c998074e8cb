//! What follows from an attempt.

use super::Schedule;
use super::batching::Sent;
use super::brake::Failed;
use super::lane::{Lane, Retrying};
use super::step::{Flight, Record, SendReason};
use crate::model::attempt::{Attempt, Blame, ErrorCode, Failure};
use crate::model::order::Order;
use crate::model::progress::{CommandKind, Hold, Stuck};
use crate::model::subscription::Format;
use crate::model::time::Moment;

impl Schedule {
    /// `jitter` is from 0 to 1.
    pub fn attempt_ended(&mut self, flight: Flight, attempt: Attempt, now: Moment, jitter: f64) {
        let (reason, failure) = (flight.reason, attempt.outcome.failure.clone());
        let mut record = Record {
            flight,
            attempt,
            parks: false,
            disables: false,
            recovers: false,
            failures: 0,
            next_attempt_at: None,
            is_recorded: false,
        };
        match (reason, failure) {
            (SendReason::Command(command), _) if command.kind == CommandKind::Test => {}
            (SendReason::Command(_), None) => self.receiver_took_one(&record, now),
            (SendReason::Command(_), Some(_)) => self.parked_event_failed(&record, now, jitter),
            // An operator has skipped its event or moved the cursor, and that stands.
            _ if !self.is_still_wanted(&record) => self.pass_rest_of_batch(&record.attempt),
            (_, None) => self.succeeded(&record, now),
            (_, Some(failure)) => self.failed(&mut record, failure, now, jitter),
        }
        record.failures = self.failing.failures();
        self.storage.add(record);
    }

    /// The request could not be made, for a reason of ours. It is tried again, and counts for nothing.
    pub fn attempt_abandoned(&mut self, flight: Flight) {
        self.land(flight);
        self.reload();
    }

    fn is_still_wanted(&self, Record { flight, attempt, .. }: &Record) -> bool {
        let first = self.lanes.get(&flight.lane).and_then(|lane| lane.queue.front());
        flight.epoch == self.storage.version().epoch && first.is_some_and(|first| first.sequence == attempt.sequence)
    }

    /// If the first event of a batch was skipped while the receiver accepted it, the others are done too.
    pub(super) fn pass_rest_of_batch(&mut self, attempt: &Attempt) {
        if attempt.succeeded()
            && (attempt.sequence..attempt.through()).contains(&self.scan.frontier())
            && self.lanes.is_empty()
        {
            self.scan.advance_to(attempt.through());
        }
    }

    fn succeeded(&mut self, record: &Record, now: Moment) {
        self.lanes.finish(&record.flight.lane, record.attempt.sequence);
        // The rest of a batch was taken from ahead of the scan.
        self.scan.advance_to(record.attempt.through());
        self.batching.accepted(&sent(record));
        self.receiver_took_one(record, now);
    }

    fn receiver_took_one(&mut self, record: &Record, now: Moment) {
        self.failing.succeeded(record.attempt.ended_at());
        let was_down = self.brake.is_down(self.concurrency());
        self.brake.succeeded(record.flight.brake_round);
        if was_down {
            self.end_waits_if(now, |retrying| retrying.may_be_outage);
        }
    }

    /// It stays parked. Only a receiver that is down or overloaded holds up the other parked events.
    fn parked_event_failed(&mut self, Record { flight, attempt, .. }: &Record, now: Moment, jitter: f64) {
        let (retry, blame) = (self.subscription.rules.policy.retry, attempt.outcome.blame());
        let pause = |tries| retry.pause(tries, jitter, attempt.outcome.retry_after);
        if self.lanes.order != Order::Feed {
            self.brake.failed(
                Failed { round: flight.brake_round, blame, is_retry: true },
                self.concurrency(),
                now,
                pause,
            );
        } else if blame == Blame::Overload {
            self.commands.paused_until = Some(now.steady + pause(1));
        }
    }

    fn failed(&mut self, record: &mut Record, failure: Failure, now: Moment, jitter: f64) {
        let (Record { flight, attempt, .. }, sent) = (&*record, sent(record));
        let (policy, outcome) = (self.subscription.rules.policy, &attempt.outcome);
        let (blame, is_feed) = (outcome.blame(), self.lanes.order == Order::Feed);
        let pause = |tries| policy.retry.pause(tries, jitter, outcome.retry_after);
        let is_over_the_limit =
            |count| !failure.code.is_local() && policy.retry.limit.is_some_and(|limit| count > limit);

        let unsuccessful_for = self.failing.failed(&failure, attempt.ended_at());
        let is_gone = self.subscription.rules.format == Format::Standard && outcome.status == Some(410);
        // One refused event is no reason to stop the others, where they do not wait for it anyway.
        let has_failed_too_long =
            (is_feed || blame != Blame::Event) && policy.disable_after.is_some_and(|after| unsuccessful_for >= after.0);
        let must_disable = is_gone || has_failed_too_long;
        if !is_feed {
            let failed = Failed { round: flight.brake_round, blame, is_retry: flight.reason == SendReason::Retry };
            self.brake.failed(failed, self.concurrency(), now, pause);
        }

        let earlier = self.lanes.get(&flight.lane).and_then(Lane::stuck);
        let (tries, strikes, since) = earlier.map_or((0, 0, attempt.ended_at()), |it| (it.tries, it.strikes, it.since));
        let tries = tries.saturating_add(1);
        // Only an event that was sent alone can be blamed, and only for what was tried on the receiver.
        let strikes = strikes.saturating_add(u32::from(sent.events == 1 && !failure.code.is_local()));
        if !must_disable && self.batching.failed(&sent, outcome, is_over_the_limit(tries), now.steady) {
            return;
        }
        if !must_disable && is_over_the_limit(strikes) {
            self.lanes.finish(&flight.lane, attempt.sequence);
            record.parks = true;
            return;
        }
        // If the waits were ended while the request was out, it failed under what has since been fixed.
        let due = Some(now + pause(tries)).filter(|_| !must_disable && flight.wake_round == self.wake_round);
        if flight.wake_round != self.wake_round && blame != Blame::Overload {
            self.brake.until = None;
        }
        let stuck = Stuck { tries, strikes, failure, since, next_attempt_at: due.map(|due| due.wall) };
        let retrying = Retrying { stuck, due: due.unwrap_or(now).steady, may_be_outage: blame != Blame::Event };
        self.lanes.stick(&flight.lane, retrying);
        record.next_attempt_at = due.map(|due| due.wall);
        record.disables = must_disable && self.hold.replace(Hold::Disabled) != Some(Hold::Disabled);
    }

    /// Ends the waits that follow these kinds of failure, because their cause may be gone.
    pub fn retry_now_after(&mut self, codes: &[ErrorCode], now: Moment) {
        if self.has_failed_with(codes) {
            self.brake.until = None;
        }
        self.end_waits_if(now, |retrying| codes.contains(&retrying.stuck.failure.code));
    }

    /// Whether the failure that the subscription shows is of one of these kinds.
    pub fn has_failed_with(&self, codes: &[ErrorCode]) -> bool {
        self.storage.last_seen().failure.as_ref().is_some_and(|failure| codes.contains(&failure.code))
    }

    pub(super) fn end_all_waits(&mut self, now: Moment) {
        self.wake_round = self.wake_round.wrapping_add(1);
        (self.brake.until, self.commands.paused_until) = (None, None);
        self.end_waits_if(now, |_| true);
    }

    fn end_waits_if(&mut self, now: Moment, applies: impl Fn(&Retrying) -> bool) {
        self.lanes.end_waits(now.steady, applies);
        self.enqueue_all();
    }
}

fn sent(Record { flight, attempt, .. }: &Record) -> Sent {
    Sent { through: attempt.through(), events: flight.sequences.len(), bytes: flight.bytes }
}
