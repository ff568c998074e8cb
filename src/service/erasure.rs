//! Erasing an event, the events of a key, or a whole repository.

use std::time::Duration;

use super::error::{Code, Error, Result};
use super::feeds::await_sequencer;
use super::poll::poll;
use super::session::Session;
use super::state::TOKEN_CACHE_TIME;
use crate::model::input::Invalid;
use crate::model::names::{EventKey, Repository, Sequence};
use crate::model::token::Permission;
use crate::store::erasure::{self, OwnerAtErasure};
use crate::store::leases::LEASE;
use crate::store::repositories::{self, StoppedSubscriptions};
use crate::store::{self, Conn, feed, retention};

/// How long to wait for workers to confirm an erasure. One that has not answered by then has lost its lease.
const CONFIRMATION_TIMEOUT: Duration = LEASE.saturating_add(Duration::from_secs(5));
const ERASED: &str = "the content is erased from the database";

impl Session {
    pub async fn erase_event(&self, repository: &Repository, sequence: Sequence) -> Result<()> {
        self.require(Permission::Administer)?;
        let owners = {
            let conn = &mut self.conn().await?;
            // An event that retention has removed may still have parked copies and stored response bodies.
            let was_trimmed = sequence > Sequence::ZERO && sequence <= feed::extent(conn, repository).await?.trimmed;
            if !was_trimmed && feed::find(conn, repository, sequence).await?.is_none() {
                return Err(Error::not_found("event"));
            }
            erasure::erase(conn, repository, &[sequence]).await?
        };
        self.await_confirmation(&owners, ERASED).await
    }

    /// Erases the events with this key that were committed before the call, and returns how many there were.
    pub async fn erase_key(&self, repository: &Repository, key: Option<EventKey>) -> Result<usize> {
        self.require(Permission::Administer)?;
        let key = key.ok_or_else(|| Invalid::new("key", "is required, and must not be empty"))?;
        let next = async |conn: &mut _, through| erasure::next_of_key(conn, repository, &key, through).await;
        self.erase_in_batches(repository, next).await
    }

    /// Erases a repository, and the notices that name its endpoints.
    pub async fn erase_repository(&self, repository: &Repository) -> Result<()> {
        self.require(Permission::Administer)?;
        // An owner confirms by writing its subscription's row, so the rows are deleted only after that.
        let stop = async |conn: &mut _| stop_deliveries(conn, repository).await;
        let stopped = store::manage(&mut self.conn().await?, stop).await?;
        self.await_confirmation(&stopped.owners, "nothing is erased yet: the subscriptions are paused").await?;

        await_sequencer(self.service.system.flush([repository.clone()])).await?;
        let mut conn = self.conn().await?;
        let erase = async |conn: &mut _| {
            // The subscriptions may have changed during the wait.
            let keys = stop_deliveries(conn, repository).await?.keys;
            repositories::erase(conn, repository, &keys).await?;
            Ok::<_, Error>(keys)
        };
        for key in store::manage(&mut conn, erase).await? {
            retention::erase_attempts(&mut conn, key).await?;
        }
        retention::finish_erasing(&mut conn, Some(repository)).await?;
        drop(conn);

        let next = async |conn: &mut _, through| erasure::next_notices(conn, repository, through).await;
        self.erase_in_batches(&Repository::reserved(), next).await?;
        tokio::time::sleep(TOKEN_CACHE_TIME).await;
        Ok(())
    }

    /// Erases the events that `next` selects among those committed before the call, and returns how many there were.
    /// `next` returns a batch of sequences up to the given one, newest first.
    async fn erase_in_batches(
        &self,
        repository: &Repository,
        next: impl AsyncFn(&mut Conn, Sequence) -> store::Result<Vec<Sequence>>,
    ) -> Result<usize> {
        await_sequencer(self.service.system.flush([repository.clone()])).await?;
        let (mut count, mut conn) = (0, self.conn().await?);
        let mut through = feed::extent(&mut conn, repository).await?.head;
        // The last iteration finds no events. It still asks the workers to confirm, because an earlier call may have
        // erased the events and then failed before they had confirmed.
        let owners = loop {
            let sequences = next(&mut conn, through).await?;
            let owners = erasure::erase(&mut conn, repository, &sequences).await?;
            count += sequences.len();
            match sequences.last() {
                Some(oldest) => through = oldest.previous(),
                None => break owners,
            }
        };
        drop(conn);
        self.await_confirmation(&owners, ERASED).await.map(|()| count)
    }

    /// Waits until every owner has seen the change. `done` says what that change was, for the error.
    async fn await_confirmation(&self, owners: &[OwnerAtErasure], done: &str) -> Result<()> {
        let confirmed = async || {
            let is_held = self.service.system.is_held();
            Ok((is_held || erasure::is_confirmed(&mut self.conn().await?, owners).await?).then_some(()))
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
