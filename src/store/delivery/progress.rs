//! Loads a subscription's progress for its owner, and applies an operator's changes to it. The owner's writes are in
//! [`super::saves`].

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Binary, Bool, Nullable, Text};

use super::definition::Definition;
use super::lagging;
use crate::model::attempt::Failure;
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::{Position, Progress, Replay, Window};
use crate::model::time::Timestamp;
use crate::schedule::{StoredState, Version};
use crate::store::cluster::changes;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{column, sql_file};
use crate::store::error::Result;
use crate::store::rows::{ProgressRow, unpack_open};
use crate::store::schema::{progress, subscriptions};
use crate::store::types::{SubscriptionKey, signed, unsigned};

/// Everything that an owner needs to resume a subscription.
pub struct StoredProgress {
    pub owner: Option<WorkerId>,
    pub stored: StoredState,
    /// Set only for a subscription that was created through the API, and only if the caller does not know its revision.
    pub definition: Option<Definition>,
}

#[derive(QueryableByName)]
#[diesel(table_name = progress)]
struct LoadedRow {
    subscription: SubscriptionKey,
    owner: Option<WorkerId>,
    epoch: i64,
    revision: i64,
    writes: i64,
    wakes: i64,
    #[diesel(embed)]
    progress: ProgressRow,
    order_in_force: Order,
    frontier: Option<Sequence>,
    open: Option<Vec<u8>>,
    undone: i64,
    #[diesel(sql_type = Nullable<Text>)]
    lagging: Option<String>,
    #[diesel(sql_type = BigInt)]
    last_parked: Sequence,
    #[diesel(sql_type = Bool)]
    has_commands: bool,
    #[diesel(sql_type = BigInt)]
    change_count: i64,
    #[diesel(sql_type = BigInt)]
    last_erasure: i64,
    #[diesel(sql_type = BigInt)]
    replayed_through: Sequence,
    #[diesel(sql_type = Bool)]
    replay_is_serial: bool,
    #[diesel(sql_type = Nullable<BigInt>)]
    parked_of_tenant: Option<i64>,
    #[diesel(sql_type = Nullable<Text>)]
    rules: Option<String>,
    #[diesel(sql_type = Nullable<Binary>)]
    endpoint: Option<Vec<u8>>,
}

impl LoadedRow {
    fn read(self) -> Result<StoredProgress> {
        let Self { epoch, revision, writes, wakes, undone, last_parked, has_commands, change_count, .. } = self;
        let window =
            |(frontier, open): (_, Vec<u8>)| unpack_open(frontier, &open).map(|open| Window { frontier, open, undone });
        let stored = StoredState {
            version: Version { epoch, revision, writes },
            progress: self.progress.into(),
            position: Position {
                order: self.order_in_force,
                window: self.frontier.zip(self.open).map(window).transpose()?,
            },
            lagging: self.lagging.as_deref().map(lagging::from_json).transpose()?.unwrap_or_default(),
            wakes,
            last_parked,
            has_commands,
            change_count,
            last_erasure: self.last_erasure,
            replay: Replay { through: self.replayed_through, is_serial: self.replay_is_serial },
            parked_of_tenant: self.parked_of_tenant.map(unsigned),
        };
        let definition = self.rules.map(|rules| Definition::read(&rules, self.endpoint)).transpose()?;
        Ok(StoredProgress { owner: self.owner, stored, definition })
    }
}

/// Loads subscriptions, each given with the version that the caller already knows. A deleted subscription is left out,
/// and an unreadable one does not fail the others.
pub async fn load(
    conn: &mut Conn,
    wanted: &[(SubscriptionKey, Option<Version>)],
) -> Result<Vec<(SubscriptionKey, Result<StoredProgress>)>> {
    let known = |part: fn(Version) -> i64| column(wanted, |(_, version)| version.map(part));
    let (epochs, revisions, writes) = (known(|it| it.epoch), known(|it| it.revision), known(|it| it.writes));
    let keys = column(wanted, |(key, _)| key);
    let rows: Vec<LoadedRow> = conn.all(sql_file!("progress/load.sql", keys, epochs, revisions, writes)).await?;
    Ok(rows.into_iter().map(|row| (row.subscription, row.read())).collect())
}

/// Loads the progress of one subscription. Returns `None` if it has been deleted.
pub async fn stored(conn: &mut Conn, key: SubscriptionKey) -> Result<Option<StoredState>> {
    load(conn, &[(key, None)]).await?.pop().map(|(_, found)| Ok(found?.stored)).transpose()
}

/// Locks the progress row, so that the owner cannot save until the transaction ends. Also returns the order in force.
pub async fn lock(conn: &mut Conn, key: SubscriptionKey) -> Result<(Progress, Order)> {
    let row = progress::table.filter(progress::subscription.eq(key));
    let query = row.select((ProgressRow::as_select(), progress::order_in_force)).for_no_key_update();
    conn.one::<(ProgressRow, Order)>(query).await.map(|(progress, order)| (progress.into(), order))
}

/// Locks progress rows, as a transaction must before it writes anything else of those subscriptions.
pub async fn lock_all(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    let rows = progress::table.filter(progress::subscription.eq_any(keys)).order(progress::subscription);
    conn.execute(rows.select(progress::subscription).for_no_key_update()).await.map(drop)
}

/// Writes an operator's change. `old` is what [`lock`] returned. The owner reads the change before its next request.
pub async fn apply_operator_change(
    conn: &mut Conn,
    key: SubscriptionKey,
    old: &Progress,
    new: &Progress,
) -> Result<()> {
    let change = (
        progress::revision.eq(progress::revision + 1),
        progress::epoch.eq(progress::epoch + i64::from(new.cursor != old.cursor)),
        progress::cursor.eq(new.cursor),
        progress::hold.eq(new.suspension),
        progress::failures.eq(signed(new.failures)),
        progress::tries.eq(signed(new.tries)),
        progress::strikes.eq(signed(new.strikes)),
        progress::error_code.eq(new.failure.as_ref().map(|failure| failure.code)),
        progress::reason.eq(new.failure.as_ref().map(Failure::reason)),
        progress::failure_kind.eq(new.failure.as_ref().map(Failure::stored_kind)),
        progress::failing_since.eq(new.failing_since),
        progress::unsuccessful_since.eq(new.unsuccessful_since),
        progress::next_attempt_at.eq(new.next_attempt_at),
    );
    conn.execute(diesel::update(progress::table.filter(progress::subscription.eq(key))).set(change)).await?;
    changes::note(conn, &[key]).await
}

/// Prepares a replay from `after`: records it, and forgets which events past the cursor are done. The caller holds
/// [`lock`], and then moves the cursor back.
pub async fn begin_replay(conn: &mut Conn, key: SubscriptionKey, after: Sequence, replay: Replay) -> Result<()> {
    let subscription = subscriptions::table.find(key);
    let noted =
        (subscriptions::replayed_through.eq(replay.through), subscriptions::replay_is_serial.eq(replay.is_serial));
    conn.execute(diesel::update(subscription).set(noted)).await?;
    let started_later = subscription.filter(subscriptions::started_after.gt(after));
    conn.execute(diesel::update(started_later).set(subscriptions::started_after.eq(after))).await?;
    let row = progress::table.filter(progress::subscription.eq(key).and(progress::frontier.is_not_null()));
    let empty = (progress::frontier.eq(None::<Sequence>), progress::open.eq(None::<Vec<u8>>), progress::undone.eq(0));
    conn.execute(diesel::update(row).set((empty, progress::epoch.eq(progress::epoch + 1)))).await?;
    lagging::clear(conn, key).await
}

/// Raises the revision, which makes the owner read the subscription again.
pub async fn revise(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    let row = progress::table.filter(progress::subscription.eq(key));
    conn.execute(diesel::update(row).set(progress::revision.eq(progress::revision + 1))).await?;
    changes::note(conn, &[key]).await
}

/// Ends every wait for a retry in these subscriptions, and makes their owners read them again.
pub async fn end_waits(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    let change = (
        progress::revision.eq(progress::revision + 1),
        progress::wakes.eq(progress::wakes + 1),
        progress::next_attempt_at.eq(None::<Timestamp>),
    );
    conn.execute(diesel::update(progress::table.filter(progress::subscription.eq_any(keys))).set(change)).await?;
    changes::note(conn, keys).await?;
    lagging::end_waits(conn, keys).await
}
