//! Steering a subscription. These work from any worker: they change the database, and the owner
//! reads that before its next request.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::events::gone;
use super::{Cost, Session};
use crate::actors::health::Problem;
use crate::http::error::{ApiError, Code, Result};
use crate::http::wire::AttemptView;
use crate::model::attempt::REQUEST_DEADLINE;
use crate::model::fields::Invalid;
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::order::Order;
use crate::model::progress::{CommandKind, Hold, Progress};
use crate::store::commands::{self, Answer};
use crate::store::status::Status;
use crate::store::{Conn, feed, lagging, parked, progress};

/// A request that is in flight goes first.
const TIME_TO_BEGIN: Duration = REQUEST_DEADLINE.saturating_add(Duration::from_secs(2));

impl Session {
    /// Says that nothing is sent, while that is so. A tenant is not told what to do about it.
    pub fn hold_notice(&self) -> Option<String> {
        self.service.system.is_held().then(|| match self.caller.repository {
            None => Problem::Held.to_string(),
            Some(_) => "nothing is sent until the operator has confirmed a restore of the database".to_owned(),
        })
    }

    fn refuse_to_send(&self, status: &Status) -> Result<()> {
        let detached = || "this subscription is detached: no worker's file declares it".to_owned();
        let reason = self.hold_notice().or_else(|| status.detached.then(detached));
        reason.map_or(Ok(()), |reason| Err(ApiError::new(Code::Conflict, reason)))
    }

    async fn steer<T>(
        &self,
        id: &SubscriptionId,
        cost: Cost,
        steer: impl AsyncFnOnce(&mut Conn, &Status, &mut Progress, Order) -> Result<T>,
    ) -> Result<T> {
        self.change(id, cost, async |conn, status| {
            let (before, order) = progress::lock(conn, status.key).await?;
            let mut progress = before.clone();
            let result = steer(conn, &status, &mut progress, order).await?;
            progress::overrule(conn, status.key, &before, &progress).await?;
            Ok(result)
        })
        .await
    }

    pub async fn pause(&self, id: &SubscriptionId) -> Result<()> {
        self.steer(id, Cost::Change, async |conn, status, progress, _| {
            progress.hold = Some(Hold::Paused);
            Ok(commands::stop_retrying_all(conn, status.key).await?)
        })
        .await
    }

    pub async fn resume(&self, id: &SubscriptionId) -> Result<()> {
        self.steer(id, Cost::Send, async |conn, status, progress, _| {
            if progress.resume() {
                lagging::forget_failures(conn, status.key).await?;
            }
            Ok(())
        })
        .await
    }

    pub async fn retry_now(&self, id: &SubscriptionId) -> Result<()> {
        self.change(id, Cost::Send, async |conn, status| Ok(progress::end_waits(conn, &[status.key]).await?)).await
    }

    pub async fn skip(&self, id: &SubscriptionId, sequence: Sequence) -> Result<()> {
        // Looked for first, since every other change, and the owner's saves, wait for what follows.
        let (seen, next) = self.look_ahead(id).await?;
        let filter = &seen.definition.rules.filter;
        let is_last = feed::next_wanted(&mut self.conn().await?, &seen.repository, sequence, filter).await?.is_none();
        let skip = async |conn: &mut Conn, status: &Status, progress: &mut Progress, order| {
            if order != Order::Feed {
                if !lagging::skip(conn, status.key, sequence).await? {
                    let message = format_args!(
                        "event {sequence} is not stuck, and in the order {order} only a stuck event can be skipped"
                    );
                    return Err(ApiError::new(Code::Conflict, message));
                }
                parked::park(conn, status.key, &status.repository, &[sequence]).await?;
                return Ok(status.repository.clone());
            }
            let still_holds = status.key == seen.key
                && status.definition.rules.filter == seen.definition.rules.filter
                && (seen.progress.cursor..sequence).contains(&progress.cursor);
            if next != Some(sequence) || !still_holds {
                let instead = match next {
                    Some(next) if next != sequence => format!("event {next} is"),
                    Some(_) => "the subscription has just changed".into(),
                    None => "no wanted event is waiting, among the next 10,000".into(),
                };
                return Err(ApiError::new(
                    Code::Conflict,
                    format_args!("event {sequence} is not next in line: {instead}"),
                ));
            }
            parked::park(conn, status.key, &status.repository, &[sequence]).await?;
            progress.move_to(sequence);
            if is_last {
                progress.settle();
            }
            Ok(status.repository.clone())
        };
        let repository = self.steer(id, Cost::Change, skip).await?;
        tracing::warn!(code = "webhook.parked", subscription = %id, %repository, %sequence, skipped = true);
        Ok(())
    }

    pub async fn replay(&self, id: &SubscriptionId, after: Sequence) -> Result<()> {
        self.steer(id, Cost::Send, async |conn, status, progress, _| {
            if after > progress.cursor {
                return Err(
                    Invalid::new("after", format_args!("must not be above the cursor, {}", progress.cursor)).into()
                );
            }
            let extent = feed::extent(conn, &status.repository).await?;
            if after < extent.trimmed {
                return Err(gone(&extent));
            }
            progress::clear_window(conn, status.key).await?;
            progress.move_to(after);
            Ok(())
        })
        .await
    }

    async fn look_ahead(&self, id: &SubscriptionId) -> Result<(Status, Option<Sequence>)> {
        self.pay(Cost::Change)?;
        let conn = &mut self.conn().await?;
        let status = self.find(conn, id).await?;
        let next = feed::next_wanted(conn, &status.repository, status.progress.cursor, &status.definition.rules.filter)
            .await?;
        Ok((status, next))
    }

    /// The event that `skip` would take in the `feed` order.
    pub async fn next_in_line(&self, id: &SubscriptionId) -> Result<Option<Sequence>> {
        Ok(self.look_ahead(id).await?.1)
    }

    /// Has the owner send a parked event, or with none given a test, and waits for the attempt.
    pub async fn send(&self, id: &SubscriptionId, sequence: Option<Sequence>) -> Result<AttemptView> {
        let leave = async |conn: &mut Conn, status: Status| {
            self.refuse_to_send(&status)?;
            if let Some(sequence) = sequence
                && parked::find(conn, status.key, sequence).await?.is_none()
            {
                return Err(ApiError::not_found("parked event"));
            }
            let kind = if sequence.is_some() { CommandKind::Retry } else { CommandKind::Test };
            Ok((status.key, commands::leave(conn, status.key, kind, sequence, Some(TIME_TO_BEGIN)).await?))
        };
        let (key, command) = self.change(id, Cost::Send, leave).await?;
        let began = Instant::now();
        while began.elapsed() < 2 * TIME_TO_BEGIN {
            sleep((began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(200))).await;
            match commands::answer_to(&mut self.conn().await?, self.service.system.sealer.as_ref(), key, command)
                .await?
            {
                Answer::NotYet => {}
                Answer::Attempted(recorded) => return Ok(self.attempt_view(recorded)),
                Answer::Dropped => {
                    return Err(ApiError::not_found(sequence.map_or("subscription", |_| "parked event")));
                }
            }
        }
        let message = "no worker sent this in time, or the subscription's rateLimit left no room for it; try again";
        Err(ApiError::new(Code::Unavailable, message))
    }

    pub async fn retry_all_parked(&self, id: &SubscriptionId) -> Result<()> {
        self.change(id, Cost::Send, async |conn, status| {
            self.refuse_to_send(&status)?;
            commands::stop_retrying_all(conn, status.key).await?;
            commands::leave(conn, status.key, CommandKind::RetryAll, None, None).await?;
            Ok(())
        })
        .await
    }

    pub async fn discard_parked(&self, id: &SubscriptionId, sequence: Sequence) -> Result<()> {
        self.change(id, Cost::Change, async |conn, status| {
            let was_parked = parked::remove(conn, status.key, &[sequence]).await?;
            was_parked.then_some(()).ok_or_else(|| ApiError::not_found("parked event"))
        })
        .await
    }
}
