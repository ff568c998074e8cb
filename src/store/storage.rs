//! How much disk the events and their history take, and who keeps retention from freeing it.

use diesel::prelude::*;
use diesel::sql_types::{BigInt, Text, Timestamptz};

use super::conn::Conn;
use super::error::Result;
use super::schema::subscriptions;
use super::statement::sql_file;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::progress::State;
use crate::model::time::Timestamp;

/// In bytes.
#[derive(QueryableByName)]
pub struct Sizes {
    #[diesel(sql_type = BigInt)]
    pub events: i64,
    #[diesel(sql_type = BigInt)]
    pub history: i64,
    #[diesel(sql_type = BigInt)]
    pub parked: i64,
}

/// A subscription, and the first event that is kept for it.
#[derive(QueryableByName)]
#[diesel(table_name = subscriptions)]
pub struct Holder {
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
    /// The ten that wait for the oldest events.
    pub holders: Vec<Holder>,
}

/// Retention would remove the events from before `cutoff`. With none, it removes no events.
pub async fn usage(conn: &mut Conn, cutoff: Option<Timestamp>) -> Result<Usage> {
    let holders = match cutoff {
        Some(cutoff) => conn.all(sql_file!("storage_holders", cutoff)).await?,
        None => Vec::new(),
    };
    Ok(Usage { sizes: conn.one(sql_file!("storage_sizes")).await?, holders })
}
