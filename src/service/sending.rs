//! Sends on request: a test, one event again, or parked events. The call stores a command, which the worker that owns
//! the subscription carries out between live events.

use std::time::Duration;

use super::deliveries::missing_event_error;
use super::error::{Code, Error, Result};
use super::poll::poll;
use super::session::Session;
use super::shares::Cost;
use super::types::AttemptView;
use crate::actors::health::Problem;
use crate::model::attempt::DEFAULT_TIMEOUT;
use crate::model::event::Event;
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::progress::CommandKind;
use crate::model::reader::{Reader, Terms};
use crate::schedule::OperatorChange;
use crate::store::Conn;
use crate::store::delivery::commands::{self, CommandOutcome};
use crate::store::delivery::status::Status;
use crate::store::delivery::{control, parked, progress};
use crate::store::feed::filtering;

/// How long a command may wait to start. A request that is already in flight has to finish first.
fn start_timeout(status: &Status) -> Duration {
    status.definition.rules.timeout.max(DEFAULT_TIMEOUT).0 + Duration::from_secs(2)
}

/// Refuses to resend an event that has not been delivered yet, if it would arrive ahead of an earlier one.
async fn refuse_overtaking(conn: &mut Conn, status: &Status, event: &Event) -> Result<()> {
    let stored = progress::stored(conn, status.key).await?.ok_or_else(Error::no_such_subscription)?;
    let has_had_its_turn = event.sequence <= stored.replay.through;
    let filter = &status.definition.rules.filter;
    if has_had_its_turn || !filter.wants(event) || stored.is_done(event.sequence, event.content.key.as_ref()) {
        return Ok(());
    }
    let cursor = stored.progress.cursor;
    match filtering::predecessor(conn, &status.repository, cursor, event, stored.position.order, filter).await? {
        Some(earlier) if !stored.is_done(earlier.sequence, earlier.key.as_ref()) => Err(Error::new(
            Code::Conflict,
            format_args!(
                "event {} has not had its turn yet, and would overtake event {}; it is sent in order",
                event.sequence, earlier.sequence
            ),
        )),
        _ => Ok(()),
    }
}

impl Session {
    /// Says why all sending is suspended, if it is, as after a restore. Only an operator is told how to resume it.
    pub fn copy_hold_error(&self) -> Option<Error> {
        self.service.system.has_copy_hold().then(|| match self.caller.repository {
            None => Error::new(Code::Conflict, Problem::CopyHold),
            Some(_) => Error::worded(Code::Conflict, |terms| {
                format!("nothing is sent until the {} has confirmed a restore of the database", terms.operator)
            }),
        })
    }

    /// Fails if no worker would carry out a command for this subscription.
    pub(super) fn check_can_send(&self, status: &Status) -> Result<()> {
        if let Some(error) = self.copy_hold_error() {
            return Err(error);
        }
        if status.detached {
            // Only a file's subscriptions are detached, and a customer sees none of those.
            return Err(Error::new(Code::Conflict, "this subscription is detached: no worker's file declares it"));
        }
        Ok(())
    }

    pub async fn test(&self, id: &SubscriptionId) -> Result<AttemptView> {
        self.send(id, CommandKind::Test, None, async |_, _| Ok(())).await
    }

    pub async fn retry_parked(&self, id: &SubscriptionId, sequence: Sequence) -> Result<AttemptView> {
        self.send(id, CommandKind::Retry, Some(sequence), async |conn, status| {
            parked::find(conn, status.key, sequence).await?.map(drop).ok_or_else(|| Error::not_found("parked event"))
        })
        .await
    }

    /// Sends one event again, even if the filters do not match it or the subscription is paused.
    pub async fn resend(&self, id: &SubscriptionId, sequence: Sequence) -> Result<AttemptView> {
        self.send(id, CommandKind::Resend, Some(sequence), async |conn, status| {
            match commands::event_to_resend(conn, status.key, &status.repository, sequence).await? {
                None => Err(missing_event_error(conn, &status.repository, sequence).await),
                Some(event) if event.is_erased => {
                    Err(Error::new(Code::Gone, format_args!("event {sequence} is erased")))
                }
                Some(event) => refuse_overtaking(conn, status, &event).await,
            }
        })
        .await
    }

    /// Stores the command if `check` passes, and waits for the resulting attempt.
    async fn send(
        &self,
        id: &SubscriptionId,
        kind: CommandKind,
        sequence: Option<Sequence>,
        check: impl AsyncFnOnce(&mut Conn, &Status) -> Result<()>,
    ) -> Result<AttemptView> {
        let enqueue = async |conn: &mut Conn, status: Status| {
            self.check_can_send(&status)?;
            check(conn, &status).await?;
            let timeout = start_timeout(&status);
            Ok((status.key, commands::enqueue(conn, status.key, kind, sequence, Some(timeout)).await?, timeout))
        };
        let (key, command, timeout) = self.change(id, Cost::Send, enqueue).await?;
        let answer =
            async || match commands::outcome_of(&mut self.conn().await?, self.sealer_if_any(), key, command).await? {
                CommandOutcome::NotYet => Ok(None),
                CommandOutcome::Attempted(recorded) => {
                    let failure = recorded.attempt.outcome.failure.as_ref().map(|failure| self.visible(failure));
                    let advice = failure.map(|failure| failure.advice().text(Reader::Operator.terms()));
                    Ok(Some(AttemptView { advice, ..self.attempt_view(*recorded) }))
                }
                CommandOutcome::Dropped if sequence.is_some() => Err(Error::not_found("event any more")),
                CommandOutcome::Dropped => Err(Error::no_such_subscription()),
            };
        let late = |Terms { subscription, .. }: &Terms| {
            format!(
                "no worker could send this in time, or the {subscription}'s rateLimit left no room for it; try again"
            )
        };
        poll(2 * timeout, answer).await?.ok_or_else(|| Error::worded(Code::Unavailable, late))
    }

    pub async fn is_retrying_all_parked(&self, id: &SubscriptionId) -> Result<bool> {
        let conn = &mut self.conn().await?;
        let key = self.find(conn, id).await?.key;
        Ok(commands::is_retrying_all(conn, key).await?)
    }

    pub async fn retry_all_parked(&self, id: &SubscriptionId) -> Result<()> {
        self.change(id, Cost::Send, async |conn, status| {
            self.check_can_send(&status)?;
            commands::stop_retrying_all(conn, status.key).await?;
            commands::enqueue(conn, status.key, CommandKind::RetryAll, None, None).await?;
            Ok(())
        })
        .await
    }

    pub async fn discard_parked(&self, id: &SubscriptionId, sequence: Sequence) -> Result<()> {
        self.change(id, Cost::Change, async |conn, status| {
            // The owner may already have loaded the event for a retry.
            control::announce(conn, &[status.key], OperatorChange::CommandsChanged).await?;
            let was_parked = parked::remove(conn, status.key, &[sequence]).await?;
            if was_parked { Ok(()) } else { Err(Error::not_found("parked event")) }
        })
        .await
    }
}
