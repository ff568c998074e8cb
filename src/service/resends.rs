//! Bulk resends, which send a range of past events again while live delivery continues.

use super::error::{Code, Error, Result};
use super::feeds::cursor_before;
use super::revisions::Staleness;
use super::search::check_period;
use super::session::Session;
use super::shares::Cost;
use super::types::{ResendCount, ResendQuery, ResendState, ResendView};
use crate::model::names::SubscriptionId;
use crate::model::resend_selection::ResendSelection;
use crate::model::time::Timestamp;
use crate::store::delivery::progress;
use crate::store::delivery::resends::{self, Resend, ResendRange, Wait};
use crate::store::delivery::status::Status;
use crate::store::feed::read;
use crate::store::{self, Conn};

/// A resend is limited, because its events are counted before it starts and are then sent one at a time.
const MAX_EVENTS: i64 = 1_000_000;

fn view(session: &Session, resend: Resend) -> ResendView {
    let Resend { range, total, delivered, failed, started_at, ended_at, cancelled, wait, .. } = resend;
    let ResendRange { since, until, key, action, .. } = range;
    let state = match (ended_at, cancelled) {
        (None, _) => ResendState::Running,
        (_, true) => ResendState::Cancelled,
        _ => ResendState::Done,
    };
    let wait = if ended_at.is_none() { wait } else { Wait::default() };
    let reason = wait.failure().map(|failure| session.visible(&failure).reason());
    let Wait { failing_sequence, next_attempt_at, .. } = wait;
    // A resend from schema version 2 does not know which events were counted, and may send more.
    let total = total.max(delivered + failed);
    ResendView {
        state,
        since,
        until,
        key,
        action,
        total,
        delivered,
        failed,
        failing_sequence,
        reason,
        next_attempt_at,
        started_at,
        ended_at,
    }
}

/// Finds the events that the query matches, among those that were `counted` earlier if that is given.
async fn select(
    conn: &mut Conn,
    status: &Status,
    query: ResendQuery,
    counted: Option<&ResendSelection>,
) -> Result<(ResendRange, ResendSelection)> {
    let ResendQuery { since, until, key, action } = query;
    let repository = &status.repository;
    check_period(Some(since), until)?;
    let stored = progress::stored(conn, status.key).await?.ok_or_else(Error::no_such_subscription)?;
    let cursor = cursor_before(conn, repository, since).await?;
    let mut through = stored.frontier();
    if let Some(until) = until {
        through = through.min(read::last_before(conn, repository, until).await?);
    }
    if let Some(counted) = counted {
        through = through.min(counted.through);
    }
    let too_many = || {
        let message = "that period has more events than the limit of 1,000,000; give a shorter one, or replay instead";
        Error::new(Code::TooLarge, message).about("since")
    };
    if key.is_none() && read::count(conn, repository, cursor, through).await? > MAX_EVENTS {
        return Err(too_many());
    }
    let range = ResendRange { cursor, through, done_through: stored.progress.cursor, key, action, since, until };
    let left_out = counted.map(|counted| counted.left_out.clone()).unwrap_or_default();
    let selection = resends::count(conn, status, range.clone(), left_out, MAX_EVENTS).await?.ok_or_else(too_many)?;
    if counted.is_some_and(|counted| counted.total != selection.total) {
        let message = format!("the number of events has changed to {}; count them again", selection.total);
        return Err(Error::new(Code::Conflict, message).about("selection"));
    }
    Ok((range, selection))
}

async fn last_resend(session: &Session, conn: &mut Conn, status: &Status) -> Result<ResendView> {
    resends::find(conn, status.key).await?.map(|resend| view(session, resend)).ok_or_else(|| Error::not_found("resend"))
}

impl Session {
    pub async fn count_resend(&self, id: &SubscriptionId, query: ResendQuery) -> Result<ResendCount> {
        self.charge(Cost::Send)?;
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        let (_, selection) = select(conn, &status, query, None).await?;
        Ok(ResendCount { total: selection.total, selection })
    }

    pub async fn begin_resend(
        &self,
        id: &SubscriptionId,
        query: ResendQuery,
        counted: Option<ResendSelection>,
    ) -> Result<ResendView> {
        self.charge(Cost::Send)?;
        let conn = &mut self.conn().await?;
        let seen = self.find(conn, id).await?;
        self.check_can_send(&seen)?;
        // The events are counted before the transaction below, which blocks all other changes.
        let (range, selection) = select(conn, &seen, query, counted.as_ref()).await?;
        store::manage(conn, async |conn| {
            let status = self.find(conn, id).await?;
            if status.key != seen.key {
                return Err(Error::no_such_subscription());
            }
            if resends::find(conn, status.key).await?.is_some_and(|last| last.ended_at.is_none()) {
                return Err(Error::new(Code::Conflict, "another resend is running; wait for it, or cancel it"));
            }
            resends::begin(conn, &seen, &range, &selection).await?;
            last_resend(self, conn, &status).await
        })
        .await
    }

    /// Returns the running resend, or else the most recent one.
    pub async fn last_resend(&self, id: &SubscriptionId) -> Result<ResendView> {
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        last_resend(self, conn, &status).await
    }

    /// Cancels the running resend. A request that is already in flight is completed. `started_at` names the resend
    /// that a page showed, so that a later one is not cancelled in its place.
    pub async fn cancel_resend(&self, id: &SubscriptionId, started_at: Option<Timestamp>) -> Result<ResendView> {
        self.change(id, Cost::Change, async |conn, status| {
            if let Some(shown) = started_at
                && last_resend(self, conn, &status).await?.started_at != shown
            {
                return Err(Staleness::OtherResend.into());
            }
            resends::cancel(conn, status.key).await?;
            last_resend(self, conn, &status).await
        })
        .await
    }
}
