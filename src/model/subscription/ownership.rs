//! Who owns a subscription, and the limits that apply to tenants.

use crate::model::retry::Policy;
use crate::model::time::Period;
use crate::model::words;

words! {
    /// Whose a subscription is, or who is changing it.
    Maker { File = "file", Operator = "operator", Tenant = "tenant" }
}

/// A tenant cannot have an event retried more often than this.
pub(super) const MIN_TENANT_PAUSE: Period = Period::seconds(1);
pub(super) const MAX_TENANT_CONCURRENCY: u32 = 64;

pub(super) fn apply_tenant_retry_limit(policy: &mut Policy) {
    policy.retry.first = policy.retry.first.max(MIN_TENANT_PAUSE);
    policy.retry.max = policy.retry.max.max(MIN_TENANT_PAUSE);
}
