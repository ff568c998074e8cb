//! Pausing, resuming, retrying, skipping and replaying a subscription. These work on any worker: they change the
//! database, and the worker that owns the subscription reads the change before its next request.

use super::error::{Code, Error, Result};
use super::feeds::{cursor_before, gone};
use super::session::Session;
use super::shares::Cost;
use super::types::{ReplayCount, ReplayFields};
use crate::model::input::Invalid;
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::order::Order;
use crate::model::progress::{MAX_PARKED_OF_TENANT, Replay};
use crate::model::reader::Terms;
use crate::model::token::Permission;
use crate::model::waiting::Waiting;
use crate::schedule::{OperatorChange, StoredState};
use crate::store::Conn;
use crate::store::delivery::status::Status;
use crate::store::delivery::{commands, control, parked, progress, waiting};
use crate::store::feed::{filtering, read};

/// Returns the subscription's progress, and the cursor that the replay moves it back to, if it moves it.
async fn plan_replay(
    conn: &mut Conn,
    status: &Status,
    fields: ReplayFields,
) -> Result<(StoredState, Option<Sequence>)> {
    let stored = progress::stored(conn, status.key).await?.ok_or_else(Error::no_such_subscription)?;
    let repository = &status.repository;
    let cursor = stored.progress.cursor;
    let after = match (fields.after, fields.since) {
        (Some(after), None) if after > cursor => {
            return Err(Invalid::new("after", format_args!("must not be above the cursor, {cursor}")).into());
        }
        (Some(after), None) => after,
        (None, Some(since)) => cursor_before(conn, repository, since).await?,
        (Some(_), Some(_)) => return Err(Invalid::new("since", "cannot be given together with after").into()),
        (None, None) => return Err(Invalid::new("after", "or since is required").into()),
    };
    if after >= stored.frontier() {
        return Ok((stored, None));
    } else if after > cursor {
        let problem = "lies past an event that is stuck or under way; give an earlier time, or resend instead";
        return Err(Invalid::new("since", problem).into());
    }
    let extent = read::extent(conn, repository).await?;
    if after < extent.trimmed {
        return Err(gone(&extent));
    }
    Ok((stored, Some(after)))
}

/// What a skip in the `feed` order needs to know of the feed.
struct LookAhead {
    /// The subscription when the feed was searched.
    seen: Status,
    /// Its next matching event.
    next: Option<Sequence>,
    /// Whether no matching event follows the one to skip.
    is_last: bool,
}

impl LookAhead {
    /// Requires that `sequence` was next in line, and still is with the present `status` and `cursor`.
    fn require_next(&self, sequence: Sequence, status: &Status, cursor: Sequence) -> Result<()> {
        let is_still_true = status.key == self.seen.key
            && status.definition.rules.filter == self.seen.definition.rules.filter
            && (self.seen.progress.cursor..sequence).contains(&cursor);
        if self.next == Some(sequence) && is_still_true {
            return Ok(());
        }
        let instead = |terms: &Terms| match self.next {
            Some(next) if next != sequence => format!("event {next} is"),
            Some(_) => format!("the {} has just changed", terms.subscription),
            None => "no wanted event is waiting, among the next 10,000".into(),
        };
        let message = |terms: &Terms| format!("event {sequence} is not next in line: {}", instead(terms));
        Err(Error::worded(Code::Conflict, message))
    }
}

impl Session {
    pub async fn pause(&self, id: &SubscriptionId) -> Result<()> {
        self.change(id, Cost::Change, async |conn, status| {
            control::pause(conn, &[status.key]).await?;
            commands::stop_retrying_all(conn, status.key).await?;
            Ok(control::announce(conn, &[status.key], OperatorChange::CommandsChanged).await?)
        })
        .await
    }

    pub async fn resume(&self, id: &SubscriptionId) -> Result<()> {
        self.change(id, Cost::Send, async |conn, status| Ok(control::resume(conn, status.key).await?)).await
    }

    pub async fn retry_now(&self, id: &SubscriptionId) -> Result<()> {
        self.change(id, Cost::Send, async |conn, status| Ok(control::retry_now(conn, &[status.key]).await?)).await
    }

    pub async fn skip(&self, id: &SubscriptionId, sequence: Sequence) -> Result<()> {
        // The feed is searched before the transaction below, which blocks all other changes and the worker's saves.
        let ahead = self.look_ahead(id, sequence).await?;
        let skip = async |conn: &mut Conn, status: Status| {
            if self.caller.is_tenant() && status.parked >= MAX_PARKED_OF_TENANT.into() {
                let message = "no more events can be parked; retry or discard those that are";
                return Err(Error::new(Code::Conflict, message));
            }
            let (cursor, order) = progress::cursor_and_order(conn, status.key).await?;
            if order == Order::Feed {
                ahead.require_next(sequence, &status, cursor)?;
                control::skip_next(conn, status.key, sequence, ahead.is_last).await?;
            } else if !control::skip_stuck(conn, status.key, sequence).await? {
                let message = format_args!(
                    "event {sequence} is not stuck, and in the order {order} only a stuck event can be skipped"
                );
                return Err(Error::new(Code::Conflict, message));
            }
            parked::park(conn, status.key, &status.repository, &[sequence]).await?;
            Ok(status.repository)
        };
        let repository = self.change(id, Cost::Change, skip).await?;
        tracing::warn!(code = "webhook.parked", subscription = %id, %repository, %sequence, skipped = true);
        Ok(())
    }

    /// Moves the cursor back. Returns the events that wait from there, or `None` if the subscription has not passed that
    /// point, so that nothing changes.
    pub async fn replay(&self, id: &SubscriptionId, fields: ReplayFields) -> Result<Option<Waiting>> {
        self.change(id, Cost::Send, async |conn, status| {
            let (stored, Some(after)) = plan_replay(conn, &status, fields).await? else { return Ok(None) };
            let through = stored.frontier().max(stored.replay.through);
            control::replay(conn, status.key, after, Replay { through, is_serial: self.caller.is_tenant() }).await?;
            Ok(Some(waiting::after(conn, &status, after).await?))
        })
        .await
    }

    pub async fn count_replay(&self, id: &SubscriptionId, fields: ReplayFields) -> Result<ReplayCount> {
        self.require(Permission::Manage)?;
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        let (stored, after) = plan_replay(conn, &status, fields).await?;
        let waiting = match after {
            Some(after) => waiting::after(conn, &status, after).await?,
            None => waiting::of_subscription(conn, &status).await?,
        };
        Ok(ReplayCount {
            moves_back: after.is_some(),
            cursor: after.unwrap_or(stored.progress.cursor),
            is_replaying: stored.progress.cursor < stored.replay.through,
            waiting,
        })
    }

    async fn look_ahead(&self, id: &SubscriptionId, sequence: Sequence) -> Result<LookAhead> {
        self.charge(Cost::Change)?;
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        if status.window_order.is_some() {
            return Ok(LookAhead { seen: status, next: None, is_last: false });
        }
        let repository = &status.repository;
        let filter = &status.definition.rules.filter;
        let next = filtering::next_wanted(conn, repository, status.progress.cursor, filter).await?;
        let is_last = filtering::next_wanted(conn, repository, sequence, filter).await?.is_none();
        Ok(LookAhead { seen: status, next, is_last })
    }
}
