//! Erasing an event, the events of a key, or a whole repository.

use std::time::Duration;

use super::error::{Code, Error, Result};
use super::feeds::await_sequencer;
use super::poll::poll;
use super::session::Session;
use super::state::TOKEN_CACHE_TIME;
use crate::model::cluster::silence::LEASE;
use crate::model::input::Invalid;
use crate::model::names::{EventKey, Repository, Sequence};
use crate::model::token::Permission;
use crate::store::feed::erasure::{self, Unconfirmed};
use crate::store::feed::repositories::{self, StoppedSubscriptions};
use crate::store::feed::{read, retention};
use crate::store::notify::mail;
use crate::store::{self, Conn, SubscriptionKey};

/// How long to wait for workers to confirm an erasure. One that has not answered by then has lost its lease.
const CONFIRMATION_TIMEOUT: Duration = LEASE.saturating_add(Duration::from_secs(5));
/// How often the erasure of a repository stops its subscriptions, if another call starts one while it waits.
const MAX_STOPS: usize = 5;
const ERASED: &str = "the content is erased from the database";

impl Session {
    pub async fn erase_event(&self, repository: &Repository, sequence: Sequence) -> Result<()> {
        self.require(Permission::Administer)?;
        let unconfirmed = {
            let conn = &mut self.conn().await?;
            // An event that retention has removed may still have parked copies and stored response bodies.
            let was_trimmed = sequence > Sequence::ZERO && sequence <= read::extent(conn, repository).await?.trimmed;
            if !was_trimmed && read::find(conn, repository, sequence).await?.is_none() {
                return Err(Error::not_found("event"));
            }
            erasure::erase(conn, repository, &[sequence]).await?
        };
        self.await_confirmation(&unconfirmed, ERASED).await
    }

    /// Erases the events with this key that were committed before the call, and returns how many there were.
    pub async fn erase_key(&self, repository: &Repository, key: Option<EventKey>) -> Result<usize> {
        self.require(Permission::Administer)?;
        let key = key.ok_or_else(|| Invalid::new("key", "is required, and must not be empty"))?;
        let next = async |conn: &mut _, through| erasure::next_of_key(conn, repository, &key, through).await;
        self.erase_in_batches(repository, next).await
    }

    /// Erases a repository, and the notices that name its endpoints. Returns `false` if it has never existed.
    pub async fn erase_repository(&self, repository: &Repository) -> Result<bool> {
        self.require(Permission::Administer)?;
        await_sequencer(self.service.system.flush([repository.clone()])).await?;
        if !repositories::exists(&mut self.conn().await?, repository).await? {
            return Ok(false);
        }
        let keys = self.stop_and_delete(repository).await?;
        let mut conn = self.conn().await?;
        for key in keys {
            retention::erase_attempts(&mut conn, key).await?;
        }
        retention::finish_erasing(&mut conn, Some(repository)).await?;
        mail::forget_former_recipients(&mut conn).await?;
        drop(conn);
        let next = async |conn: &mut _, through| erasure::next_notices(conn, repository, through).await;
        self.erase_in_batches(&Repository::reserved(), next).await?;
        Ok(true)
    }

    /// Stops a repository's deliveries, and then deletes its subscriptions and returns their keys. An owner confirms
    /// the stop by writing its subscription's row, so the rows are deleted only after that.
    async fn stop_and_delete(&self, repository: &Repository) -> Result<Vec<SubscriptionKey>> {
        const STOPPED: &str = "no event is erased yet: the subscriptions are paused and the tokens revoked";
        let stop = async |conn: &mut _| stop_deliveries(conn, repository).await;
        let mut stopped = store::manage(&mut self.conn().await?, stop).await?;
        for _ in 0..MAX_STOPS {
            let tokens_expired = tokio::time::sleep(TOKEN_CACHE_TIME);
            self.await_confirmation(&stopped.unconfirmed, STOPPED).await?;
            tokens_expired.await;
            await_sequencer(self.service.system.flush([repository.clone()])).await?;
            let delete_if_idle = async |conn: &mut _| {
                let stopped = stop_deliveries(conn, repository).await?;
                if stopped.were_idle {
                    repositories::erase(conn, repository, &stopped.keys).await?;
                }
                Ok::<_, Error>(stopped)
            };
            stopped = store::manage(&mut self.conn().await?, delete_if_idle).await?;
            if stopped.were_idle {
                return Ok(stopped.keys);
            }
        }
        let message =
            format_args!("{STOPPED}, but other calls keep resuming or creating them; stop those, and try again");
        Err(Error::new(Code::Conflict, message))
    }

    /// Erases the events that `next` selects among those committed before the call, and returns how many there were.
    /// `next` returns a batch of sequences up to the given one, newest first.
    async fn erase_in_batches(
        &self,
        repository: &Repository,
        next: impl AsyncFn(&mut Conn, Sequence) -> store::Result<Vec<Sequence>>,
    ) -> Result<usize> {
        await_sequencer(self.service.system.flush([repository.clone()])).await?;
        let mut conn = self.conn().await?;
        let mut count = 0;
        let mut through = read::extent(&mut conn, repository).await?.head;
        // The last iteration finds no events. It still asks the workers to confirm, because an earlier call may have
        // erased the events and then failed before they had confirmed.
        let unconfirmed = loop {
            let sequences = next(&mut conn, through).await?;
            let unconfirmed = erasure::erase(&mut conn, repository, &sequences).await?;
            count += sequences.len();
            match sequences.last() {
                Some(oldest) => through = oldest.previous(),
                None => break unconfirmed,
            }
        };
        drop(conn);
        self.await_confirmation(&unconfirmed, ERASED).await?;
        Ok(count)
    }

    /// Waits until every worker has seen the change. `done` says what that change was, for the error.
    async fn await_confirmation(&self, unconfirmed: &Unconfirmed, done: &str) -> Result<()> {
        let confirmed = async || {
            let has_copy_hold = self.service.system.has_copy_hold();
            Ok((has_copy_hold || erasure::is_confirmed(&mut self.conn().await?, unconfirmed).await?).then_some(()))
        };
        poll(CONFIRMATION_TIMEOUT, confirmed).await?.ok_or_else(|| {
            Error::new(Code::Unavailable, format_args!("{done}, but a worker has not confirmed that yet; try again"))
        })
    }
}

async fn stop_deliveries(conn: &mut Conn, repository: &Repository) -> Result<StoppedSubscriptions> {
    repositories::stop_deliveries(conn, repository).await?.map_err(|id| {
        let message = format_args!("the subscription file declares {id} on this repository; detach it first");
        Error::new(Code::Conflict, message)
    })
}
