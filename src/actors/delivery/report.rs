//! The log lines about an attempt. They are written once it is saved.

use super::assignment::Assignment;
use crate::model::schedule::{Record, SendReason};

pub fn log(assignment: &Assignment, record: &Record) {
    let (subscription, repository) = (assignment.id.as_str(), assignment.repository.as_str());
    let (sequence, outcome) = (record.attempt.sequence, &record.attempt.outcome);
    let error_code = outcome.failure.as_ref().map(|failure| failure.code.as_str());
    if let (Some(failure), SendReason::Live | SendReason::Retry) = (&outcome.failure, record.flight.reason) {
        tracing::warn!(
            code = "webhook.step_failed",
            subscription,
            errorCode = error_code,
            attempts = record.failures,
            %sequence,
            status = outcome.status,
            reason = failure.reason,
            nextAttemptAt = record.next_attempt_at.map(tracing::field::display)
        );
    }
    if record.recovers {
        tracing::info!(code = "webhook.recovered", subscription, repository, %sequence);
    }
    if record.parks {
        tracing::warn!(code = "webhook.parked", subscription, repository, %sequence, errorCode = error_code);
    }
    if record.disables {
        tracing::warn!(code = "webhook.disabled", subscription, repository, errorCode = error_code);
    }
}
