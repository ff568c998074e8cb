//! What operators do to a subscription's progress. Each function changes the stored state, and tells the owner with an
//! [`OperatorChange`].
//!
//! All must run in [`crate::store::cluster::manage`]. Those for one subscription need its progress row to be locked.

use diesel::prelude::*;

use super::definition::json;
use super::lagging;
use crate::model::attempt::ErrorCode;
use crate::model::failure::NO_TOKEN;
use crate::model::names::Sequence;
use crate::model::progress::{Replay, Suspension};
use crate::model::time::Timestamp;
use crate::schedule::OperatorChange;
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::Result;
use crate::store::schema::{progress, subscriptions};
use crate::store::types::SubscriptionKey;

/// Locks the subscriptions' progress rows, and makes their owners apply `change` before they save or send again.
pub async fn announce(conn: &mut Conn, keys: &[SubscriptionKey], change: OperatorChange) -> Result<()> {
    if !keys.is_empty() {
        conn.execute(sql_file!("control/announce.sql", keys, json(&change))).await?;
    }
    Ok(())
}

/// Clears the [`crate::model::progress::RetryState`] in any order, and ends the wait.
#[derive(AsChangeset, Default)]
#[diesel(table_name = progress, treat_none_as_null = true)]
struct NoRetry {
    tries: i32,
    strikes: i32,
    next_attempt_at: Option<Timestamp>,
}

#[derive(AsChangeset, Default)]
#[diesel(table_name = progress, treat_none_as_null = true)]
struct NotFailing {
    failures: i32,
    error_code: Option<ErrorCode>,
    reason: Option<String>,
    failure_kind: Option<String>,
    failing_since: Option<Timestamp>,
}

pub async fn pause(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    announce(conn, keys, OperatorChange::Paused).await?;
    let rows = progress::table.filter(progress::subscription.eq_any(keys));
    conn.execute(diesel::update(rows).set(progress::hold.eq(Suspension::Paused))).await?;
    Ok(())
}

/// Ends a suspension, and forgets all failures. Does nothing if there is no suspension.
pub async fn resume(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    let suspended = progress::table.filter(progress::subscription.eq(key).and(progress::hold.is_not_null()));
    let fresh = (
        progress::hold.eq(None::<Suspension>),
        progress::unsuccessful_since.eq(None::<Timestamp>),
        NoRetry::default(),
        NotFailing::default(),
    );
    if conn.execute(diesel::update(suspended).set(fresh)).await? == 0 {
        return Ok(());
    }
    lagging::forget_failures(conn, key).await?;
    announce(conn, &[key], OperatorChange::Resumed).await
}

/// Ends every wait for a retry in these subscriptions.
pub async fn retry_now(conn: &mut Conn, keys: &[SubscriptionKey]) -> Result<()> {
    announce(conn, keys, OperatorChange::RetryNow).await?;
    let rows = progress::table.filter(progress::subscription.eq_any(keys));
    conn.execute(diesel::update(rows).set(progress::next_attempt_at.eq(None::<Timestamp>))).await?;
    lagging::end_waits(conn, keys).await
}

/// Deletes what the token server answered from the failures that are going on, as the first step of a hand-over.
pub async fn discard_token_responses(conn: &mut Conn, key: SubscriptionKey) -> Result<()> {
    announce(conn, &[key], OperatorChange::HandedOver).await?;
    conn.execute(sql_file!("control/discard_token_responses.sql", key, NO_TOKEN)).await?;
    Ok(())
}

/// Moves the lagging lane that is stuck on `sequence` past it. Returns whether any was stuck on it.
pub async fn skip_stuck(conn: &mut Conn, key: SubscriptionKey, sequence: Sequence) -> Result<bool> {
    if !lagging::skip(conn, key, sequence).await? {
        return Ok(false);
    }
    let row = progress::table.filter(progress::subscription.eq(key));
    conn.execute(diesel::update(row).set(progress::undone.eq(progress::undone - 1))).await?;
    announce(conn, &[key], OperatorChange::Skipped { sequence }).await?;
    Ok(true)
}

/// Moves the cursor past `sequence`, which is next in the `feed` order. If no other event waits, nothing is failing
/// any more.
pub async fn skip_next(conn: &mut Conn, key: SubscriptionKey, sequence: Sequence, is_last: bool) -> Result<()> {
    if is_last {
        let row = progress::table.filter(progress::subscription.eq(key));
        conn.execute(diesel::update(row).set(NotFailing::default())).await?;
    }
    move_cursor(conn, key, sequence).await
}

/// Records a replay, and moves the cursor back to `after`.
pub async fn replay(conn: &mut Conn, key: SubscriptionKey, after: Sequence, replay: Replay) -> Result<()> {
    let subscription = subscriptions::table.find(key);
    let noted =
        (subscriptions::replayed_through.eq(replay.through), subscriptions::replay_is_serial.eq(replay.is_serial));
    conn.execute(diesel::update(subscription).set(noted)).await?;
    let started_later = subscription.filter(subscriptions::started_after.gt(after));
    conn.execute(diesel::update(started_later).set(subscriptions::started_after.eq(after))).await?;
    move_cursor(conn, key, after).await
}

/// Makes exactly the events up to `cursor` done. If another event is then next, it starts with no failed tries.
async fn move_cursor(conn: &mut Conn, key: SubscriptionKey, cursor: Sequence) -> Result<()> {
    let row = progress::table.filter(progress::subscription.eq(key));
    let elsewhere = row.filter(progress::cursor.ne(cursor));
    conn.execute(diesel::update(elsewhere).set((progress::cursor.eq(cursor), NoRetry::default()))).await?;
    let no_window =
        (progress::frontier.eq(None::<Sequence>), progress::open.eq(None::<Vec<u8>>), progress::undone.eq(0));
    conn.execute(diesel::update(row).set(no_window)).await?;
    lagging::clear(conn, key).await?;
    announce(conn, &[key], OperatorChange::CursorMoved).await
}
