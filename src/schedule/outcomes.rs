//! Applies the outcome of an attempt: finishes, retries or parks its event, or disables the subscription.

use std::time::Duration;

use super::Schedule;
use super::batching::SentBatch;
use super::breaker::{CircuitBreaker, FailedRequest};
use super::lane::{Lane, Retrying};
use super::slots::Meanwhile;
use super::step::{AttemptRecord, InFlight, SendReason};
use crate::model::attempt::{Attempt, ErrorCode, Failure, FailureCause};
use crate::model::names::Sequence;
use crate::model::progress::{Command, CommandKind, LaneId, Stuck, Suspension};
use crate::model::time::{Moment, Timestamp};

impl Schedule {
    /// Handles the result of a [`super::Step::Send`], and queues it for the next save. `jitter` is a random number from
    /// 0 to 1.
    pub fn attempt_ended(&mut self, flight: InFlight, mut attempt: Attempt, now: Moment, jitter: f64) {
        let meanwhile = self.slots.meanwhile(&flight);
        if meanwhile.must_discard_response {
            attempt.outcome.discard_response();
        }
        let reason = flight.reason;
        let failure = attempt.outcome.failure.clone();
        let mut record = AttemptRecord {
            flight,
            attempt,
            parks: false,
            disables: false,
            is_tried_again: false,
            recovers: false,
            failures: 0,
            next_attempt_at: None,
            is_recorded: false,
        };
        if failure.is_some() {
            self.tenant_limits.note_failure(now.steady);
        }
        match (reason, failure) {
            (SendReason::Command(command), _) if command.kind == CommandKind::Test => {}
            // The request was cancelled, which says nothing about the receiver or about the other events of a batch.
            (_, Some(_)) if meanwhile.is_cancelled => {}
            (SendReason::Command(command), _) => self.event_resent(command, &mut record, meanwhile, now, jitter),
            // While the request was in flight, an operator skipped or erased its event, or moved the cursor. Their change wins.
            _ if meanwhile.is_outdated || !self.is_first_in_lane(&record) => self.finish_rest_of_batch(&record.attempt),
            (_, None) => self.succeeded(&record, now),
            (_, Some(failure)) => self.failed(&mut record, failure, meanwhile, now, jitter),
        }
        if record.is_tried_again || self.commands.would_retry_any(&record.flight.sequences) {
            self.commands.forget_following();
        }
        record.failures = self.failure_state.failures();
        self.storage.add(record);
    }

    /// Handles a request that could not be made because of a fault on our side. It is not recorded, uses up no retry,
    /// and is sent again.
    pub fn attempt_abandoned(&mut self, flight: InFlight) {
        self.commands.forget_following();
        self.release_slot(flight);
        self.reload();
    }

    fn is_first_in_lane(&self, AttemptRecord { flight, attempt, .. }: &AttemptRecord) -> bool {
        let first = self.lanes.get(&flight.lane).and_then(|lane| lane.queue.front());
        first.is_some_and(|first| first.sequence == attempt.sequence)
    }

    /// Marks the rest of a batch as done, if the receiver accepted it while an operator skipped its first event.
    pub(super) fn finish_rest_of_batch(&mut self, attempt: &Attempt) {
        if attempt.succeeded()
            && (attempt.sequence..attempt.through()).contains(&self.scan.frontier())
            && self.lanes.is_empty()
        {
            self.scan.advance_to(attempt.through());
        }
    }

    fn succeeded(&mut self, record: &AttemptRecord, now: Moment) {
        self.lanes.finish(&record.flight.lane, record.attempt.sequence);
        // The other events of a batch lie past the frontier, so the scan must move over them.
        self.scan.advance_to(record.attempt.through());
        self.batching.accepted(&sent(record));
        self.note_success(record, now);
    }

    /// Ends the failing state and resets the breaker. After an outage, the lanes that failed during it are retried at
    /// once.
    fn note_success(&mut self, record: &AttemptRecord, now: Moment) {
        self.failure_state.succeeded(record.attempt.ended_at());
        if let Some(outage) = self.breaker.succeeded(record.flight.after_pause, self.concurrency()) {
            self.end_waits_if(now, |retrying| retrying.failure_run == Some(outage));
        }
    }

    fn event_resent(
        &mut self,
        command: Command,
        record: &mut AttemptRecord,
        meanwhile: Meanwhile,
        now: Moment,
        jitter: f64,
    ) {
        let retry = self.subscription.rules.policy.retry;
        let outcome = record.attempt.outcome.clone();
        let pause = |tries| outcome.pause(&retry, tries, jitter);
        if command.kind.is_bulk() {
            record.is_tried_again =
                self.commands.note_outcome(command, &record.attempt, retry.limit, now.steady, pause);
            let until = self.commands.paused_until(command, record.attempt.sequence);
            record.next_attempt_at = until.map(|until| now.wall + (until - now.steady));
        }
        if !record.attempt.succeeded() {
            return self.report_to_breaker(record, now, pause);
        }
        self.commands.note_success(record.attempt.sequence);
        // If the event was also next in its lane, the lane need not send it again.
        let AttemptRecord { flight, attempt, .. } = &*record;
        let cursor = self.lanes.cursor_of(&flight.lane, self.scan.frontier());
        if !meanwhile.is_outdated && cursor == Some(attempt.sequence.previous()) {
            self.lanes.finish(&flight.lane, attempt.sequence);
            self.scan.advance_to(attempt.sequence);
        }
        self.note_success(record, now);
    }

    /// Reports a failure to the circuit breaker. The `feed` order needs none, since pausing its one lane pauses the
    /// whole subscription.
    fn report_to_breaker(
        &mut self,
        AttemptRecord { flight, attempt, .. }: &AttemptRecord,
        now: Moment,
        pause: impl Fn(u32) -> Duration,
    ) {
        if self.lanes.is_single() {
            return;
        }
        let failed = FailedRequest {
            lane: &flight.lane,
            after_pause: flight.after_pause,
            cause: attempt.outcome.cause(),
            is_retry: flight.reason != SendReason::Live,
            head: self.scan.head(),
        };
        self.breaker.failed(failed, self.concurrency(), now, pause);
    }

    /// Whether this failure disables the subscription, by a 410 or by `disableAfter`. `stuck_since` is when the
    /// attempt's event first failed.
    fn must_disable(&mut self, attempt: &Attempt, stuck_since: Timestamp, now: Moment) -> bool {
        let rules = &self.subscription.rules;
        let outcome = &attempt.outcome;
        // One event that fails while the receiver accepts others is no reason to stop those others.
        let is_event_to_blame = !self.lanes.is_single()
            && (outcome.cause() == FailureCause::Event
                || self.failure_state.last_success_at.is_some_and(|at| at > stuck_since));
        let ended = Moment { wall: attempt.ended_at(), ..now };
        let unsuccessful_for = if is_event_to_blame { None } else { Some(self.failure_state.unsuccessful_for(ended)) };
        rules.is_disabled_by(outcome.status)
            || unsuccessful_for.zip(rules.policy.disable_after).is_some_and(|(time, limit)| time >= limit.0)
    }

    fn failed(&mut self, record: &mut AttemptRecord, failure: Failure, meanwhile: Meanwhile, now: Moment, jitter: f64) {
        let AttemptRecord { flight, attempt, .. } = &*record;
        let sent = sent(record);
        let policy = self.subscription.rules.policy;
        let outcome = &attempt.outcome;
        let cause = outcome.cause();
        let pause = |tries| outcome.pause(&policy.retry, tries, jitter);
        let is_over_the_limit =
            |count| !failure.code.is_local() && policy.retry.limit.is_some_and(|limit| count > limit);

        self.failure_state.failed(&failure, attempt.ended_at());
        self.report_to_breaker(record, now, pause);
        let earlier = self.lanes.get(&flight.lane).and_then(Lane::stuck);
        let since = earlier.map_or(attempt.ended_at(), |stuck| stuck.since);
        let mut tries = earlier.map(|stuck| stuck.tries).unwrap_or_default();
        tries.failed = tries.failed.saturating_add(1);
        // A failure counts toward `retry.limit` only if the event was sent alone, and the cause is not our own
        // configuration.
        if sent.events == 1 && !failure.code.is_local() {
            tries.toward_limit = tries.toward_limit.saturating_add(1);
        }
        let must_disable = self.must_disable(attempt, since, now);
        if !must_disable && self.batching.failed(&sent, outcome, is_over_the_limit(tries.failed), now.steady) {
            return;
        }
        if !must_disable && is_over_the_limit(tries.toward_limit) {
            if self.tenant_limits.try_park() {
                self.lanes.finish(&flight.lane, attempt.sequence);
                record.parks = true;
                return;
            }
            // The tenant is at its limit of parked events. Reload the count, since some may have been delivered or
            // discarded.
            self.storage.must_load = true;
        }
        // If the waits were ended while the request was in flight, its failure may have been fixed since. Retry it at
        // once.
        let due = if must_disable || meanwhile.were_waits_ended { None } else { Some(now + pause(tries.failed)) };
        if meanwhile.were_waits_ended && cause != FailureCause::Overload {
            self.breaker.end_pause();
        }
        let next_attempt_at = due.map(|due| due.wall);
        let retrying = Retrying {
            stuck: Stuck { tries, failure, since, next_attempt_at },
            due: due.unwrap_or(now).steady,
            failure_run: (cause != FailureCause::Event).then_some(self.breaker.failure_run()),
        };
        self.lanes.mark_stuck(&flight.lane, retrying);
        record.next_attempt_at = next_attempt_at;
        if must_disable && self.suspension != Some(Suspension::Disabled) {
            self.suspension = Some(Suspension::Disabled);
            record.disables = true;
        }
    }

    /// Frees the lanes that are stuck on an event which was skipped or erased.
    pub(super) fn give_up_if_stuck(&mut self, is_given_up: impl Fn(Sequence) -> bool) {
        let stuck = self.lanes.stuck_events(self.scan.frontier());
        let given_up = stuck.filter(|(_, sequence)| is_given_up(*sequence));
        for (id, sequence) in Vec::from_iter(given_up.map(|(id, sequence)| (id.clone(), sequence))) {
            self.give_up_stuck(&id, sequence);
        }
    }

    pub(super) fn give_up_stuck(&mut self, id: &LaneId, sequence: Sequence) {
        self.lanes.finish(id, sequence);
        self.failure_state.clear_unresolved();
        if self.lanes.iter().all(|(_, lane)| lane.retrying.is_none()) {
            self.breaker = CircuitBreaker::default();
        }
    }

    /// Retries at once whatever waits after a failure with one of these codes, because the cause may be gone.
    pub fn retry_now_after(&mut self, codes: &[ErrorCode], now: Moment) {
        if self.has_failed_with(codes) {
            self.breaker.end_pause();
        }
        self.end_waits_if(now, |retrying| codes.contains(&retrying.stuck.failure.code));
    }

    /// Whether the subscription's stored failure has one of these codes.
    pub fn has_failed_with(&self, codes: &[ErrorCode]) -> bool {
        self.storage.progress.failure.as_ref().is_some_and(|failure| codes.contains(&failure.code))
    }

    pub(super) fn end_all_waits(&mut self, now: Moment) {
        self.slots.note_waits_ended();
        self.breaker.end_pause();
        self.commands.end_pause();
        self.end_waits_if(now, |_| true);
    }

    fn end_waits_if(&mut self, now: Moment, applies: impl Fn(&Retrying) -> bool) {
        self.lanes.end_waits(now.steady, applies);
        self.enqueue_all();
    }
}

fn sent(AttemptRecord { flight, attempt, .. }: &AttemptRecord) -> SentBatch {
    SentBatch { through: attempt.through(), events: flight.sequences.len(), bytes: flight.bytes }
}
