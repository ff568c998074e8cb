//! What a caller can do, typed in and out. The API and the console both go through here, and every operation
//! checks the caller's role and repository itself. Nothing here knows of HTTP.

mod access;
mod catalogue;
mod control;
mod erasure;
mod error;
mod feeds;
mod history;
mod ownership;
mod portal;
mod resends;
mod scrape;
mod search;
mod sending;
mod shares;
mod sign_ins;
mod state;
mod story;
mod submissions;
mod subscriptions;
mod tokens;
pub mod types;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::OwnedSemaphorePermit;

pub use self::catalogue::KnownActions;
pub use self::error::{Code, Error, ErrorBody, Result};
pub use self::history::{Bar, Plot, SentRequest};
pub use self::scrape::Scraper;
pub use self::shares::CallerShare;
use self::shares::Cost;
pub use self::sign_ins::Entrance;
pub use self::state::Service;
pub use self::submissions::Submitted;
pub use self::subscriptions::Overview;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::shares::Room;
use crate::model::token::{Caller, Right, TokenHash};
use crate::store::status::{self, Scope, Status};
use crate::store::{self, Conn};

/// The service, as one caller may use it.
pub struct Session {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub share: Arc<CallerShare>,
    token: TokenHash,
    _call: OwnedSemaphorePermit,
}

/// Asks ever less often until there is an answer. `None` if `patience` has run out.
async fn poll<T>(patience: Duration, ask: impl AsyncFn() -> Result<Option<T>>) -> Result<Option<T>> {
    let began = Instant::now();
    while began.elapsed() < patience {
        if let Some(answer) = ask().await? {
            return Ok(Some(answer));
        }
        tokio::time::sleep((began.elapsed() / 4).clamp(Duration::from_millis(10), Duration::from_millis(200))).await;
    }
    Ok(None)
}

impl Session {
    pub fn require(&self, right: Right) -> Result<()> {
        match self.caller.may(right) {
            true => Ok(()),
            false => Err(Error::new(Code::Forbidden, format_args!("a {} token may not do this", self.caller.role))),
        }
    }

    pub fn require_in(&self, right: Right, repository: &Repository) -> Result<()> {
        self.require(right)?;
        self.caller.sees(repository).then_some(()).ok_or_else(|| Error::not_found("repository").about("repository"))
    }

    fn pay(&self, cost: Cost) -> Result<()> {
        self.require(Right::Manage)?;
        self.share.pay(cost)
    }

    async fn conn(&self) -> Result<Conn> {
        self.share.connection(&self.service.pool).await
    }

    /// Where a page of events ends. It is short for a caller who has many answers yet to read.
    fn page_bytes(&self) -> usize {
        if self.share.answers.room() == Room::Plenty { 4 << 20 } else { 64 << 10 }
    }

    fn scope(&self) -> Scope {
        Scope { repository: self.caller.repository.clone(), only_tenants: self.caller.is_tenant() }
    }

    async fn find(&self, conn: &mut Conn, id: &SubscriptionId) -> Result<Status> {
        self.require(Right::Read)?;
        status::find(conn, &self.scope(), id).await?.ok_or_else(|| Error::not_found("subscription"))
    }

    /// Changes one subscription, durably and with no other change in between.
    async fn change<T>(
        &self,
        id: &SubscriptionId,
        cost: Cost,
        change: impl AsyncFnOnce(&mut Conn, Status) -> Result<T>,
    ) -> Result<T> {
        self.pay(cost)?;
        store::manage(&mut self.conn().await?, async |conn| {
            let status = self.find(conn, id).await?;
            change(conn, status).await
        })
        .await
    }
}
