//! Creates, edits and deletes subscriptions. Every write here must run in [`crate::store::cluster::manage`].

use diesel::prelude::*;

use super::control::announce;
use super::definition::{json, seal_endpoint};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::subscription::{Manager, Subscription};
use crate::schedule::OperatorChange;
use crate::store::access::key_check;
use crate::store::access::seal::Sealer;
use crate::store::cluster::changes;
use crate::store::db::conn::Conn;
use crate::store::error::Result;
use crate::store::feed::read;
use crate::store::schema::{meta, progress, subscriptions};
use crate::store::types::{SubscriptionKey, unsigned};

#[derive(Insertable, AsChangeset)]
#[diesel(table_name = subscriptions)]
struct Columns {
    rules: String,
    endpoint: Vec<u8>,
}

impl Columns {
    async fn of(conn: &mut Conn, sealer: &Sealer, subscription: &Subscription) -> Result<Self> {
        let endpoint = seal_endpoint(key_check::key_for_writing(conn, sealer).await?, subscription);
        Ok(Self { rules: json(&subscription.rules), endpoint })
    }
}

/// Creates a subscription that starts at its feed's head.
pub async fn create(conn: &mut Conn, sealer: &Sealer, subscription: &Subscription, manager: Manager) -> Result<()> {
    // An adopted copy has no key until its first subscription.
    key_check::record_if_absent(conn, sealer).await?;
    let Subscription { id, repository, .. } = subscription;
    let names =
        (subscriptions::id.eq(id), subscriptions::repository.eq(repository), subscriptions::manager.eq(manager));
    let head = read::head(conn, repository).await?;
    let insert = diesel::insert_into(subscriptions::table).values((
        names,
        subscriptions::started_after.eq(head),
        Columns::of(conn, sealer, subscription).await?,
    ));
    let key: SubscriptionKey = conn.one(insert.returning(subscriptions::key)).await?;
    let start = (progress::subscription.eq(key), progress::cursor.eq(head));
    conn.execute(diesel::insert_into(progress::table).values(start)).await?;
    changes::note(conn, &[key]).await
}

pub async fn update(conn: &mut Conn, sealer: &Sealer, key: SubscriptionKey, subscription: &Subscription) -> Result<()> {
    let columns = Columns::of(conn, sealer, subscription).await?;
    conn.execute(diesel::update(subscriptions::table.find(key)).set(columns)).await?;
    announce(conn, &[key], OperatorChange::Edited).await
}

pub async fn set_manager(conn: &mut Conn, key: SubscriptionKey, manager: Manager) -> Result<()> {
    conn.execute(diesel::update(subscriptions::table.find(key)).set(subscriptions::manager.eq(manager))).await?;
    announce(conn, &[key], OperatorChange::Edited).await
}

/// Deletes subscriptions. Their attempts are left for [`crate::store::feed::retention::erase_attempts`].
pub async fn delete(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    if keys.is_empty() {
        return Ok(());
    }
    conn.execute(diesel::update(meta::table.find(true)).set(meta::last_deletion.eq(meta::change_count))).await?;
    // The progress rows go first, because an owner's save takes its locks in that order.
    conn.execute(diesel::delete(progress::table.filter(progress::subscription.eq_any(keys)))).await?;
    conn.execute(diesel::delete(subscriptions::table.filter(subscriptions::key.eq_any(keys)))).await?;
    changes::note(conn, keys).await
}

pub async fn count_of_tenants(conn: &mut Conn, repository: &Repository) -> Result<u32> {
    let theirs = subscriptions::repository.eq(repository).and(subscriptions::manager.eq(Manager::Tenant));
    conn.one::<i64>(subscriptions::table.filter(theirs).count()).await.map(unsigned)
}

/// Returns those of `ids` that belong to subscriptions created through the API.
pub async fn taken_by_api(conn: &mut Conn, ids: &[&SubscriptionId]) -> Result<Vec<SubscriptionId>> {
    let taken = subscriptions::id.eq_any(ids).and(subscriptions::manager.ne(Manager::File));
    conn.all(subscriptions::table.filter(taken).select(subscriptions::id)).await
}
