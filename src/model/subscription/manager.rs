//! Who manages a subscription, and the limits that apply to tenants.

use crate::model::retry::Policy;
use crate::model::string_enum;
use crate::model::time::Period;

string_enum! {
    /// Whom a subscription belongs to, or who is changing it. SQL calls it `maker`. A subscription's *owner* is
    /// something else: the worker that runs it.
    Manager { File = "file", Operator = "operator", Tenant = "tenant" }
}

/// The shortest `retry.first` that a tenant may set.
pub(super) const MIN_TENANT_PAUSE: Period = Period::seconds(1);
pub(super) const MAX_TENANT_CONCURRENCY: u32 = 64;

/// Raises the policy's pauses to at least [`MIN_TENANT_PAUSE`].
pub(super) fn apply_tenant_retry_limit(policy: &mut Policy) {
    policy.retry.first = policy.retry.first.max(MIN_TENANT_PAUSE);
    policy.retry.max = policy.retry.max.max(MIN_TENANT_PAUSE);
}
