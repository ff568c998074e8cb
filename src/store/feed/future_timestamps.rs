//! Feeds whose events are stamped in the future. An event is never stamped earlier than the one before it, so a moment
//! in which the database's clock was ahead affects all later events of a feed.

use diesel::dsl::IntervalDsl;
use diesel::prelude::*;

use crate::model::names::Repository;
use crate::model::time::Timestamp;
use crate::store::db::conn::Conn;
use crate::store::error::Result;
use crate::store::schema::{feeds, from_now, restamp, statement_timestamp};
use crate::store::types::{signed, unsigned};

/// How many events are mended in one transaction, which holds the feeds' lock.
const BATCH: u32 = 5000;

pub async fn database_time(conn: &mut Conn) -> Result<Timestamp> {
    conn.one(diesel::select(statement_timestamp())).await
}

/// Returns the feeds whose last event is more than a minute in the future. Any less mends itself.
pub async fn feeds_in_the_future(conn: &mut Conn) -> Result<Vec<Repository>> {
    conn.all(feeds::table.filter(feeds::stamped_at.gt(from_now(1.minute()))).select(feeds::repository)).await
}

/// Stamps a feed's future events with the present time, and returns their number. Publishing waits for one batch at most.
pub async fn mend(conn: &mut Conn, repository: &Repository) -> Result<u64> {
    let mut total = 0;
    loop {
        let mended = unsigned(conn.one::<i32>(diesel::select(restamp(repository, signed(BATCH)))).await?);
        total += u64::from(mended);
        if mended < BATCH {
            return Ok(total);
        }
    }
}
