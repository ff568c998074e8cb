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
use crate::store::repositories::{self, Erasure};
use crate::store::{self, feed, retention};

/// How long to wait for workers to confirm an erasure. One that has not answered by then has lost its lease.
const CONFIRMATION_TIMEOUT: Duration = LEASE.saturating_add(Duration::from_secs(5));

impl Session {
    pub async fn erase_event(&self, repository: &Repository, sequence: Sequence) -> Result<()> {
        self.require(Permission::Administer)?;
        let witnesses = {
            let conn = &mut self.conn().await?;
            // An event that retention has removed may still have parked copies and stored response bodies.
            let was_trimmed = sequence > Sequence::ZERO && sequence <= feed::extent(conn, repository).await?.trimmed;
            if !was_trimmed && feed::find(conn, repository, sequence).await?.is_none() {
                return Err(Error::not_found("event"));
            }
            erasure::erase(conn, repository, &[sequence]).await?
        };
        self.await_confirmation(&witnesses).await
    }

    /// Erases the events with this key that were committed before the call, and returns how many there were.
    pub async fn erase_key(&self, repository: &Repository, key: Option<EventKey>) -> Result<usize> {
        self.require(Permission::Administer)?;
        let key = key.ok_or_else(|| Invalid::new("key", "is required, and must not be empty"))?;
        await_sequencer(self.service.system.flush([repository.clone()])).await?;
        let (mut count, mut conn) = (0, self.conn().await?);
        let mut through = feed::extent(&mut conn, repository).await?.head;
        // The last iteration finds no events. It still asks the workers to confirm, because an earlier call may have
        // erased the events and then failed before they had confirmed.
        let witnesses = loop {
            let sequences = erasure::next_of_key(&mut conn, repository, &key, through).await?;
            let witnesses = erasure::erase(&mut conn, repository, &sequences).await?;
            count += sequences.len();
            match sequences.last() {
                Some(oldest) => through = oldest.previous(),
                None => break witnesses,
            }
        };
        drop(conn);
        self.await_confirmation(&witnesses).await.map(|()| count)
    }

    /// Waits until no worker can begin a request with the erased content.
    async fn await_confirmation(&self, witnesses: &[OwnerAtErasure]) -> Result<()> {
        let confirmed = async || {
            let is_held = self.service.system.is_held();
            Ok((is_held || erasure::is_confirmed(&mut self.conn().await?, witnesses).await?).then_some(()))
        };
        let is_confirmed = poll(CONFIRMATION_TIMEOUT, confirmed).await?.is_some();
        let late = "the content is erased from the database, but a worker has not confirmed that yet; try again";
        is_confirmed.then_some(()).ok_or_else(|| Error::new(Code::Unavailable, late))
    }

    pub async fn erase_repository(&self, repository: &Repository) -> Result<()> {
        self.require(Permission::Administer)?;
        await_sequencer(self.service.system.flush([repository.clone()])).await?;
        let conn = &mut self.conn().await?;
        let keys = match store::manage(conn, async |conn| repositories::erase(conn, repository).await).await? {
            Erasure::Begun(keys) => keys,
            Erasure::Refused(id) => {
                let message = format_args!("the subscription file declares {id} on this repository; detach it first");
                return Err(Error::new(Code::Conflict, message));
            }
        };
        for key in keys {
            retention::erase_attempts(conn, key).await?;
        }
        retention::finish_erasing(conn, Some(repository)).await?;
        tokio::time::sleep(TOKEN_CACHE_TIME).await;
        Ok(())
    }
}
