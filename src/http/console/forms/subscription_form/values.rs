//! The values that the subscription form starts with.

use super::changes::with_digests;
use super::inputs::{ACTION_BOXES, ACTION_SCOPE, ALL, KEEP_TRYING, LISTED, MOVE_ON, POLICY, PROJECT_SCOPE};
use crate::http::console::params::Params;
use crate::model::order::Order;
use crate::model::retry::Policy;
use crate::service::fields::Field;
use crate::service::types::SubscriptionView;

fn scope(is_listed: bool) -> &'static str {
    if is_listed { LISTED } else { ALL }
}

fn policy_choice(policy: &Policy) -> &'static str {
    if policy.retry.limit.is_some() { MOVE_ON } else { KEEP_TRYING }
}

pub fn of_new(query: &Params, defaults: &Policy) -> Params {
    let mut values = Params::default();
    values.add(Field::Repository.name(), query.text("repository"));
    for action in query.all("action") {
        values.add(ACTION_BOXES, action);
    }
    values.add(ACTION_SCOPE, scope(!query.text("action").is_empty()));
    values.add(PROJECT_SCOPE, ALL);
    values.add(Field::Order.name(), Order::Feed);
    values.add(POLICY, policy_choice(defaults));
    if let Some(limit) = defaults.retry.limit {
        values.add(Field::RetryLimit.name(), limit);
    }
    if let Some(period) = defaults.disable_after {
        values.add(Field::DisableAfter.name(), period);
    }
    with_digests(values)
}

pub fn of_existing(view: &SubscriptionView) -> Params {
    let mut values = Params::default();
    for &field in Field::ALL {
        let value = (field.spec().value)(view);
        if field == Field::Actions {
            for pattern in value.lines() {
                values.add(ACTION_BOXES, pattern);
            }
        } else {
            values.add(field.name(), value);
        }
    }
    values.add(ACTION_SCOPE, scope(view.rules.filter.actions.is_some()));
    values.add(PROJECT_SCOPE, scope(view.rules.filter.projects.is_some()));
    values.add(POLICY, policy_choice(&view.rules.policy));
    with_digests(values)
}
