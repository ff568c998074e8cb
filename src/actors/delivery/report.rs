//! Writes the log lines about an attempt, once the attempt has been saved.

use std::time::Instant;

use super::owned_subscription::OwnedSubscription;
use crate::log;
use crate::schedule::{AttemptRecord, SendReason};

pub fn log(owned: &OwnedSubscription, record: &AttemptRecord, is_tenant_url: bool) {
    // Lines about tenants' attempts are rate-limited so that they cannot flood the log. The history still has every
    // attempt.
    let may_log = || {
        let is_allowed = !is_tenant_url || owned.share.may_log(Instant::now());
        if !is_allowed {
            log::count_dropped();
        }
        is_allowed
    };
    let subscription = owned.id.as_str();
    let repository = owned.repository.as_str();
    let sequence = record.attempt.sequence;
    let outcome = &record.attempt.outcome;
    let error_code = outcome.failure.as_ref().map(|failure| failure.code.as_str());
    if let (Some(failure), SendReason::Live | SendReason::Retry) = (&outcome.failure, record.flight.reason)
        && may_log()
    {
        tracing::warn!(
            code = "webhook.step_failed",
            subscription,
            errorCode = error_code,
            attempts = record.failures,
            %sequence,
            status = outcome.status,
            reason = failure.reason(),
            nextAttemptAt = record.next_attempt_at.map(tracing::field::display)
        );
    }
    if record.recovers && may_log() {
        tracing::info!(code = "webhook.recovered", subscription, repository, %sequence);
    }
    if record.parks && may_log() {
        tracing::warn!(code = "webhook.parked", subscription, repository, %sequence, errorCode = error_code);
    }
    if record.disables {
        tracing::warn!(code = "webhook.disabled", subscription, repository, errorCode = error_code);
    }
}
