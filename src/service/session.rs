//! One caller's access to the service, and the checks and helpers that all operations share.

use std::sync::Arc;

use tokio::sync::OwnedSemaphorePermit;

use super::error::{Code, Error, Result};
use super::revisions::Revisions;
use super::shares::{CallerShare, Cost};
use super::state::Service;
use crate::model::attempt::Failure;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::shares::Headroom;
use crate::model::token::{Caller, Permission, TokenHash};
use crate::store::access::seal::Sealer;
use crate::store::delivery::status::{self, Scope, Status};
use crate::store::{self, Conn};

const PAGE_BYTES: usize = 4 << 20;
const THROTTLED_PAGE_BYTES: usize = 64 << 10;

/// One authenticated call to the service. It lasts for one API request or console page, and counts toward the caller's
/// limit on concurrent calls until it is dropped.
pub struct Session {
    pub service: Arc<Service>,
    pub caller: Caller,
    pub share: Arc<CallerShare>,
    pub(super) token: TokenHash,
    pub(super) revisions: Revisions,
    _call: OwnedSemaphorePermit,
}

impl Service {
    /// Authenticates the token and begins a call.
    pub async fn session(self: Arc<Self>, token: TokenHash) -> Result<Session> {
        let caller = self.authenticate(token).await?;
        let share = self.shares.of(&caller, token);
        Ok(Session { _call: share.begin_call()?, share, caller, service: self, token, revisions: Revisions::default() })
    }
}

impl Session {
    pub fn require(&self, right: Permission) -> Result<()> {
        if !self.caller.may(right) {
            return Err(Error::new(Code::Forbidden, format_args!("a {} token may not do this", self.caller.role)));
        }
        Ok(())
    }

    /// Like [`Self::require`], for one repository. One that the caller may not see is reported as not found.
    pub fn require_in(&self, right: Permission, repository: &Repository) -> Result<()> {
        self.require(right)?;
        if !self.caller.sees(repository) {
            return Err(Error::no_such_repository().about("repository"));
        }
        Ok(())
    }

    /// Requires the right to manage, and counts the call toward the caller's rate limit.
    pub(super) fn charge(&self, cost: Cost) -> Result<()> {
        self.require(Permission::Manage)?;
        self.share.charge(cost)
    }

    pub(super) async fn conn(&self) -> Result<Conn> {
        self.share.connection(&self.service.pool).await
    }

    /// The size at which a page of events ends. It is small while the caller has many responses that it has not read.
    pub(super) fn page_bytes(&self) -> usize {
        if self.share.responses.headroom() == Headroom::Plenty { PAGE_BYTES } else { THROTTLED_PAGE_BYTES }
    }

    /// The subscriptions that the caller may see.
    pub(super) fn scope(&self) -> Scope {
        Scope { repository: self.caller.repository.clone(), only_tenants: self.caller.is_tenant() }
    }

    pub(super) fn sealer_if_any(&self) -> Option<&Sealer> {
        self.service.system.sealer.as_ref()
    }

    /// Returns the failure as the caller may know it. One who is limited to a repository gets only its public form.
    pub(super) fn visible(&self, failure: &Failure) -> Failure {
        if self.caller.repository.is_some() { failure.public() } else { failure.clone() }
    }

    /// Reads a subscription. Fails if the call comes from a form that showed another revision of it.
    pub(super) async fn find(&self, conn: &mut Conn, id: &SubscriptionId) -> Result<Status> {
        let status = self.find_any_revision(conn, id).await?;
        self.revisions.observe(&status)?;
        Ok(status)
    }

    /// Reads a subscription that the current transaction has just written.
    pub(super) async fn find_written(&self, conn: &mut Conn, id: &SubscriptionId) -> Result<Status> {
        let status = self.find_any_revision(conn, id).await?;
        self.revisions.accept(&status);
        Ok(status)
    }

    pub(super) async fn find_any_revision(&self, conn: &mut Conn, id: &SubscriptionId) -> Result<Status> {
        self.require(Permission::Read)?;
        status::find(conn, &self.scope(), id).await?.ok_or_else(Error::no_such_subscription)
    }

    /// Runs `change` on one subscription in a durable transaction, serialized with all other changes and with the
    /// saves of its worker.
    pub(super) async fn change<T>(
        &self,
        id: &SubscriptionId,
        cost: Cost,
        change: impl AsyncFnOnce(&mut Conn, Status) -> Result<T>,
    ) -> Result<T> {
        self.charge(cost)?;
        store::manage(&mut self.conn().await?, async |conn| {
            let status = self.find(conn, id).await?;
            store::delivery::progress::lock_all(conn, &[status.key]).await?;
            change(conn, status).await
        })
        .await
    }
}
