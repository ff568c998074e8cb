//! Loads a subscription's progress. The owner's writes are in [`super::saves`], and an operator's in
//! [`super::control`].

use diesel::prelude::*;
use diesel::sql_types::{Array, BigInt, Binary, Bool, Nullable, Text};

use super::definition::Definition;
use super::lagging;
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::{Position, Replay, Window};
use crate::schedule::{StoredState, Version};
use crate::store::db::conn::Conn;
use crate::store::db::statement::{column, sql_file};
use crate::store::error::{Result, StoreError};
use crate::store::rows::{ProgressRow, RetryColumns, unpack_open};
use crate::store::schema::progress;
use crate::store::types::{SubscriptionKey, unsigned};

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
    successes: i64,
    all_failures: i64,
    #[diesel(embed)]
    progress: ProgressRow,
    #[diesel(embed)]
    retry: RetryColumns,
    order_in_force: Order,
    frontier: Option<Sequence>,
    open: Option<Vec<u8>>,
    undone: i64,
    #[diesel(sql_type = Nullable<Text>)]
    lagging: Option<String>,
    #[diesel(sql_type = Nullable<Array<Text>>)]
    operator_changes: Option<Vec<String>>,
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
        let window = match self.frontier.zip(self.open) {
            Some((frontier, open)) => {
                Some(Window { frontier, open: unpack_open(frontier, &open)?, undone: self.undone })
            }
            None => None,
        };
        let changes = self.operator_changes.iter().flatten().map(|json| serde_json::from_str(json));
        let stored = StoredState {
            version: Version { epoch: self.epoch, revision: self.revision, writes: self.writes },
            progress: self.progress.into(),
            retry_state: self.retry.read(self.order_in_force),
            position: Position { order: self.order_in_force, window },
            lagging: self.lagging.as_deref().map(lagging::from_json).transpose()?.unwrap_or_default(),
            operator_changes: changes.collect::<serde_json::Result<_>>().map_err(StoreError::unreadable)?,
            attempt_count: self.successes + self.all_failures,
            last_parked: self.last_parked,
            has_commands: self.has_commands,
            change_count: self.change_count,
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
    let epochs = column(wanted, |(_, known)| known.map(|known| known.epoch));
    let revisions = column(wanted, |(_, known)| known.map(|known| known.revision));
    let writes = column(wanted, |(_, known)| known.map(|known| known.writes));
    let keys = column(wanted, |(key, _)| key);
    let rows: Vec<LoadedRow> = conn.all(sql_file!("progress/load.sql", keys, epochs, revisions, writes)).await?;
    Ok(rows.into_iter().map(|row| (row.subscription, row.read())).collect())
}

/// Loads the progress of one subscription. Returns `None` if it has been deleted.
pub async fn stored(conn: &mut Conn, key: SubscriptionKey) -> Result<Option<StoredState>> {
    load(conn, &[(key, None)]).await?.pop().map(|(_, found)| Ok(found?.stored)).transpose()
}

/// Returns the cursor and the order in force. They stay as they are only while the row is locked.
pub async fn cursor_and_order(conn: &mut Conn, key: SubscriptionKey) -> Result<(Sequence, Order)> {
    let row = progress::table.filter(progress::subscription.eq(key));
    conn.one(row.select((progress::cursor, progress::order_in_force))).await
}

/// Locks progress rows, as a transaction must before it writes anything else of those subscriptions.
pub async fn lock_all(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    let rows = progress::table.filter(progress::subscription.eq_any(keys)).order(progress::subscription);
    conn.execute(rows.select(progress::subscription).for_no_key_update()).await.map(drop)
}
