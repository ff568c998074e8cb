//! Lists and erases repositories, and stores their settings. A repository exists as soon as anything names it, so only
//! those with settings have a row of their own.

use diesel::dsl;
use diesel::prelude::*;

use super::erasure::{self, Unconfirmed};
use super::read::{self, Head};
use super::retention::record_trim;
use crate::model::links::WebUrl;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::notice::MailAddress;
use crate::model::subscription::Manager;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{column, sql_file};
use crate::store::delivery::subscriptions::delete;
use crate::store::delivery::{control, parked};
use crate::store::error::Result;
use crate::store::notify::alerts;
use crate::store::schema::{commands, progress, repository_settings, sign_ins, subscriptions, tokens};
use crate::store::types::{SubscriptionKey, signed};

/// Returns repositories with their heads, ordered by name. An erased one is left out until it is used again.
pub async fn list(conn: &mut Conn, after: Option<&Repository>, limit: usize) -> Result<Vec<Head>> {
    conn.all(sql_file!("repositories/list.sql", after.map_or("", Repository::as_str), signed(limit))).await
}

pub async fn exists(conn: &mut Conn, repository: &Repository) -> Result<bool> {
    let followed = dsl::exists(subscriptions::table.filter(subscriptions::repository.eq(repository)));
    let has_token = dsl::exists(tokens::table.filter(tokens::repository.eq(repository)));
    let is_named = diesel::select(followed.or(has_token).or(dsl::exists(repository_settings::table.find(repository))));
    Ok(read::head(conn, repository).await? > Sequence::ZERO || conn.one(is_named).await?)
}

#[derive(Default, Queryable, Selectable, Insertable, AsChangeset)]
#[diesel(table_name = repository_settings, treat_none_as_null = true)]
pub struct RepositorySettings {
    pub notify: Vec<MailAddress>,
    pub return_url: Option<WebUrl>,
}

pub async fn settings(conn: &mut Conn, repository: &Repository) -> Result<RepositorySettings> {
    let row = repository_settings::table.find(repository).select(RepositorySettings::as_select());
    Ok(conn.optional(row).await?.unwrap_or_default())
}

/// Returns the settings, and locks their row until the transaction ends. Creates the row if there is none.
pub async fn lock_settings(conn: &mut Conn, repository: &Repository) -> Result<RepositorySettings> {
    let name = repository_settings::repository.eq(repository);
    let insert = diesel::insert_into(repository_settings::table).values((name, RepositorySettings::default()));
    let upsert = insert.on_conflict(repository_settings::repository).do_update().set(name);
    conn.one(upsert.returning(RepositorySettings::as_returning())).await
}

/// The caller must have called [`lock_settings`] in the same transaction.
pub async fn save_settings(conn: &mut Conn, repository: &Repository, settings: &RepositorySettings) -> Result<()> {
    conn.execute(diesel::update(repository_settings::table.find(repository)).set(settings)).await.map(drop)
}

/// A repository's subscriptions, which [`stop_deliveries`] has paused.
pub struct StoppedSubscriptions {
    pub keys: Vec<SubscriptionKey>,
    pub unconfirmed: Unconfirmed,
    /// Whether all were suspended already, and there was no request to cancel and no token to revoke.
    pub were_idle: bool,
}

/// Prepares to erase a repository: pauses its subscriptions, cancels the requests that users have asked for, and
/// revokes its tokens. The inner error is a subscription that a file declares, and then nothing is changed. Must run in
/// [`crate::store::cluster::manage`].
pub async fn stop_deliveries(
    conn: &mut Conn,
    repository: &Repository,
) -> Result<Result<StoppedSubscriptions, SubscriptionId>> {
    let is_declared = subscriptions::manager.eq(Manager::File).and(subscriptions::detached_at.is_null());
    let followers = subscriptions::table.filter(subscriptions::repository.eq(repository));
    let found: Vec<(SubscriptionKey, SubscriptionId, bool)> =
        conn.all(followers.select((subscriptions::key, subscriptions::id, is_declared))).await?;
    if let Some((_, id, _)) = found.iter().find(|(.., is_declared)| *is_declared) {
        return Ok(Err(id.clone()));
    }
    let keys = column(&found, |(key, ..)| *key);
    alerts::forget_endpoints(conn, repository).await?;
    let unconfirmed = erasure::announce(conn, repository, &keys).await?;
    let rows = progress::table.filter(progress::subscription.eq_any(&keys));
    let any_ran: bool = conn.one(diesel::select(dsl::exists(rows.filter(progress::hold.is_null())))).await?;
    control::pause(conn, &keys).await?;
    let commands = conn.execute(diesel::delete(commands::table.filter(commands::subscription.eq_any(&keys)))).await?;
    let tokens = conn.execute(diesel::delete(tokens::table.filter(tokens::repository.eq(repository)))).await?;
    let sign_ins = conn.execute(diesel::delete(sign_ins::table.filter(sign_ins::tenant.eq(repository)))).await?;
    let were_idle = !any_ran && commands + tokens + sign_ins == 0;
    Ok(Ok(StoppedSubscriptions { keys, unconfirmed, were_idle }))
}

/// Starts to erase a repository, whose subscriptions are `keys`. [`super::retention`] removes their attempts and the
/// events, in batches. The head is kept, so that no event id is ever used again. Must run in [`crate::store::cluster::manage`].
pub async fn erase(conn: &mut Conn, repository: &Repository, keys: &[SubscriptionKey]) -> Result<()> {
    delete(conn, keys).await?;
    parked::drop_data(conn, repository).await?;
    conn.execute(diesel::delete(repository_settings::table.find(repository))).await?;
    let head = read::head(conn, repository).await?;
    if head > Sequence::ZERO {
        record_trim(conn, repository, head, None).await?;
    }
    Ok(())
}
