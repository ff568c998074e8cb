//! Finds, lists and counts subscriptions with their progress and backlog. `status/found.sql` decides which
//! subscriptions a caller sees, and which of them an id refers to.

use std::collections::HashMap;

use diesel::pg::Pg;
use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text};

use super::definition::{Definition, json};
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::order::Order;
use crate::model::progress::{MAX_LAGGING, MAX_PARKED_OF_TENANT, Progress, State, WaitsFor};
use crate::model::subscription::{Manager, Rules};
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Param, Statement, column};
use crate::store::error::Result;
use crate::store::feed::text_pattern::in_any_case;
use crate::store::rows::{KeyRow, ProgressRow};
use crate::store::schema::{statuses, subscriptions};
use crate::store::types::{SubscriptionKey, signed, unsigned};

pub struct Status {
    pub key: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub manager: Manager,
    pub definition: Definition,
    pub detached: bool,
    pub owner: Option<WorkerId>,
    pub progress: Progress,
    pub head: Sequence,
    /// The number of events that are not done, whether or not the filter matches them.
    pub backlog: i64,
    /// The first event of the backlog.
    pub next: Option<(Sequence, Timestamp)>,
    pub parked: i64,
    /// How many events are stuck, and the first of them.
    pub stuck: i64,
    pub stuck_sequence: Option<Sequence>,
    /// The order under which events past the cursor were started. `None` if there are no such events.
    pub window_order: Option<Order>,
    pub waits_for: Option<WaitsFor>,
}

#[derive(Queryable, Selectable)]
#[diesel(table_name = statuses)]
struct StatusRow {
    key: SubscriptionKey,
    id: SubscriptionId,
    repository: Repository,
    manager: Manager,
    rules: String,
    endpoint: Option<Vec<u8>>,
    detached_at: Option<Timestamp>,
    owner: Option<WorkerId>,
    head: Sequence,
    backlog: i64,
    next_sequence: Option<Sequence>,
    next_at: Option<Timestamp>,
    parked: i64,
    stuck: i64,
    stuck_sequence: Option<Sequence>,
    window_order: Option<Order>,
    lagging: i64,
    is_circuit_open: bool,
}

impl StatusRow {
    fn waits_for(&self, rules: &Rules) -> Option<WaitsFor> {
        let would_park = self.stuck > 0 && rules.policy.retry.limit.is_some();
        let has_room_to_park = self.manager != Manager::Tenant || self.parked < MAX_PARKED_OF_TENANT.into();
        if self.is_circuit_open {
            Some(WaitsFor::Receiver)
        } else if self.lagging >= MAX_LAGGING as i64 {
            Some(WaitsFor::Keys)
        } else if would_park && !has_room_to_park {
            Some(WaitsFor::Parked)
        } else {
            None
        }
    }
}

/// The subscriptions that a caller may see.
#[derive(Clone, Default)]
pub struct Scope {
    pub repository: Option<Repository>,
    pub only_tenants: bool,
}

/// Returns the statuses in the order of `keys`. Callers choose the keys first, so that the backlog is computed only
/// for the subscriptions that are shown.
pub async fn load_in_order(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<Vec<Status>> {
    let progress = (
        statuses::cursor,
        statuses::hold,
        statuses::failures,
        statuses::error_code,
        statuses::reason,
        statuses::failure_kind,
        statuses::failing_since,
        statuses::unsuccessful_since,
        statuses::next_attempt_at,
        statuses::last_success_at,
    );
    let read = |(mut row, progress): (StatusRow, ProgressRow)| {
        let definition = Definition::read(&row.rules, row.endpoint.take())?;
        let waits_for = row.waits_for(&definition.rules);
        Ok(Status {
            key: row.key,
            id: row.id,
            repository: row.repository,
            manager: row.manager,
            definition,
            detached: row.detached_at.is_some(),
            owner: row.owner,
            progress: progress.into(),
            head: row.head,
            backlog: row.backlog,
            next: row.next_sequence.zip(row.next_at),
            parked: row.parked,
            stuck: row.stuck,
            stuck_sequence: row.stuck_sequence,
            window_order: row.window_order,
            waits_for,
        })
    };
    let query = statuses::view.filter(statuses::key.eq_any(keys)).select((StatusRow::as_select(), progress));
    let found = conn.all(query).await?.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    let mut by_key = HashMap::<_, _>::from_iter(found.into_iter().map(|status| (status.key, status)));
    Ok(keys.iter().filter_map(|key| by_key.remove(key)).collect())
}

pub async fn find(conn: &mut Conn, scope: &Scope, id: &SubscriptionId) -> Result<Option<Status>> {
    let found: Vec<KeyRow> = query_found(conn, scope, "", include_str!("status/find.sql"), &[id]).await?;
    Ok(load_in_order(conn, &column(&found, |row| row.subscription)).await?.pop())
}

/// Returns a page of subscriptions, ordered by id.
pub async fn list(
    conn: &mut Conn,
    scope: &Scope,
    state: Option<State>,
    after: Option<&SubscriptionId>,
    limit: usize,
) -> Result<Vec<Status>> {
    let after = after.map_or("", SubscriptionId::as_str);
    if state.is_some_and(|state| state != State::Active) {
        // The few subscriptions that are not active are found through indexes of their own.
        return find_page(conn, scope, "", state, (after, 0), limit).await;
    }
    let more: &[&dyn Param] = &[&state.is_some(), &after, &signed(limit)];
    let found: Vec<KeyRow> = query_found(conn, scope, "", include_str!("status/list.sql"), more).await?;
    load_in_order(conn, &column(&found, |row| row.subscription)).await
}

#[derive(QueryableByName)]
#[diesel(table_name = subscriptions)]
struct FollowerRow {
    key: SubscriptionKey,
    id: SubscriptionId,
    rules: String,
    #[diesel(sql_type = Text)]
    state: State,
    started_after: Sequence,
    forgotten_through: Sequence,
}

/// The fields of a subscription that are needed to explain what happened to one event.
pub struct Follower {
    pub key: SubscriptionKey,
    pub id: SubscriptionId,
    pub rules: Rules,
    pub state: State,
    /// The subscription started after this sequence, so earlier events were never due.
    pub started_after: Sequence,
    /// Attempts of the events up to here may have been removed.
    pub forgotten_through: Sequence,
}

/// Returns a page of the subscriptions to the scope's repository, ordered by id.
pub async fn followers(
    conn: &mut Conn,
    scope: &Scope,
    after: Option<&SubscriptionId>,
    limit: usize,
) -> Result<Vec<Follower>> {
    let after = after.map_or("", SubscriptionId::as_str);
    let rows = query_found(conn, scope, "", include_str!("status/followers.sql"), &[&after, &signed(limit)]).await?;
    let read = |FollowerRow { key, id, rules, state, started_after, forgotten_through }| {
        Ok(Follower { key, id, rules: Definition::read(&rules, None)?.rules, state, started_after, forgotten_through })
    };
    rows.into_iter().map(read).collect()
}

/// Runs `status/found.sql` followed by `rest`, whose parameters `more` start at `$5`.
async fn query_found<T: QueryableByName<Pg> + Send + 'static>(
    conn: &mut Conn,
    Scope { repository, only_tenants }: &Scope,
    text: &str,
    rest: &str,
    more: &[&dyn Param],
) -> Result<Vec<T>> {
    let (condition, suspects) = match repository {
        Some(_) => ("repository = $1", "SELECT key FROM hookrail.subscriptions WHERE repository = $1"),
        None => (
            "$1 IS NULL",
            "SELECT subscription FROM hookrail.progress WHERE failing_since IS NOT NULL \
             UNION SELECT subscription FROM hookrail.progress WHERE hold IS NOT NULL \
             UNION SELECT key FROM hookrail.subscriptions WHERE detached_at IS NOT NULL",
        ),
    };
    let sql = include_str!("status/found.sql").replace("{scope}", condition).replace("{suspects}", suspects) + rest;
    let quoted = json(&text);
    let plain = in_any_case(text);
    let in_json = in_any_case(&quoted[1..quoted.len() - 1]);
    conn.all(Statement(&sql, &[&[repository as &dyn Param, only_tenants, &plain, &in_json], more].concat())).await
}

/// Returns the subscriptions whose id, name or repository contains `text`, with those that are not active first. The
/// page holds ids after `after`, and leaves out the first `skip` results.
pub async fn find_page(
    conn: &mut Conn,
    scope: &Scope,
    text: &str,
    state: Option<State>,
    (after, skip): (&str, usize),
    limit: usize,
) -> Result<Vec<Status>> {
    let sql = include_str!("status/search.sql");
    let skip = signed(skip);
    let limit = signed(limit);
    let found: Vec<KeyRow> = query_found(conn, scope, text, sql, &[&state, &after, &skip, &limit]).await?;
    load_in_order(conn, &column(&found, |row| row.subscription)).await
}

/// Counts the subscriptions that [`find_page`] finds in each state. A state with none may be left out.
pub async fn count(conn: &mut Conn, scope: &Scope, text: &str) -> Result<Vec<(State, u32)>> {
    #[derive(QueryableByName)]
    struct Count {
        #[diesel(sql_type = Text)]
        state: State,
        #[diesel(sql_type = BigInt)]
        count: i64,
    }
    let counts: Vec<Count> = query_found(conn, scope, text, include_str!("status/count.sql"), &[]).await?;
    Ok(counts.into_iter().map(|row| (row.state, unsigned(row.count))).collect())
}

/// Returns the active subscriptions that have parked events, or have not yet sent an event from before `since`.
pub async fn behind(conn: &mut Conn, scope: &Scope, since: Timestamp, limit: usize) -> Result<Vec<Status>> {
    let found: Vec<KeyRow> =
        query_found(conn, scope, "", include_str!("status/behind.sql"), &[&since, &signed(limit)]).await?;
    load_in_order(conn, &column(&found, |row| row.subscription)).await
}
