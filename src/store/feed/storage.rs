//! Measures the disk space of events and attempts, and finds the subscriptions that keep retention from freeing it.

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text, Timestamptz};

use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::progress::State;
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::Result;
use crate::store::schema::subscriptions;

/// Table sizes in bytes.
#[derive(QueryableByName)]
pub struct Sizes {
    #[diesel(sql_type = BigInt)]
    pub events: i64,
    #[diesel(sql_type = BigInt)]
    pub history: i64,
    #[diesel(sql_type = BigInt)]
    pub parked: i64,
}

/// A subscription that holds up retention, and the oldest event that is kept for it.
#[derive(QueryableByName)]
#[diesel(table_name = subscriptions)]
pub struct RetentionHolderRow {
    pub id: SubscriptionId,
    pub repository: Repository,
    #[diesel(sql_type = Text)]
    pub state: State,
    #[diesel(sql_type = BigInt)]
    pub sequence: Sequence,
    #[diesel(sql_type = Timestamptz)]
    pub stamped_at: Timestamp,
}

pub struct Usage {
    pub sizes: Sizes,
    /// The ten subscriptions that wait for the oldest events.
    pub holders: Vec<RetentionHolderRow>,
}

/// `cutoff` is the time before which retention would delete events. It is `None` if events are kept for ever.
pub async fn usage(conn: &mut Conn, cutoff: Option<Timestamp>) -> Result<Usage> {
    let holders = match cutoff {
        Some(cutoff) => conn.all(sql_file!("storage/holders.sql", cutoff)).await?,
        None => Vec::new(),
    };
    Ok(Usage { sizes: conn.one(sql_file!("storage/sizes.sql")).await?, holders })
}
