//! Reads the values that `/metrics` shows for each subscription.

use diesel::prelude::*;

use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::progress::State;
use crate::model::subscription::Manager;
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::error::Result;
use crate::store::schema::statuses;
use crate::store::types::SubscriptionKey;

pub const PAGE: usize = 1000;

#[derive(Queryable, Selectable)]
#[diesel(table_name = statuses)]
pub struct Gauges {
    pub key: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub manager: Manager,
    pub state: State,
    pub last_success_at: Option<Timestamp>,
    pub backlog: i64,
    pub next_at: Option<Timestamp>,
    pub parked: i64,
}

/// Returns the next page of the subscriptions that `worker` owns, ordered by key.
pub async fn page(conn: &mut Conn, worker: WorkerId, after: Option<SubscriptionKey>) -> Result<Vec<Gauges>> {
    let next = statuses::key.gt(after.unwrap_or(SubscriptionKey::BEFORE_ALL)).and(statuses::owner.eq(worker));
    conn.all(statuses::view.filter(next).order(statuses::key).limit(PAGE as i64).select(Gauges::as_select())).await
}
