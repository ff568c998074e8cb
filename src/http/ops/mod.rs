//! What a caller can do. The API and the console both go through here, and every operation checks
//! the caller's role and repository itself.

mod control;
mod events;
mod history;
mod subscriptions;
mod tokens;

use std::time::Instant;

use actix_web::{HttpRequest, web};

pub use self::history::Delivery;
pub use self::subscriptions::Overview;
use super::Service;
use super::error::{ApiError, Code, Result};
use super::input::Body;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::token::{Caller, Right};
use crate::store::status::{self, Scope, Status};
use crate::store::{self, Conn};

pub struct Session {
    pub service: web::Data<Service>,
    pub caller: Caller,
}

/// What a call on a subscription counts as for a tenant.
#[derive(Clone, Copy)]
enum Cost {
    Send,
    Change,
}

impl Session {
    /// The body of a call that is not a publish.
    pub async fn body(&self, request: &HttpRequest, payload: web::Payload) -> Result<Body> {
        self.service.budget_of(&self.caller).read(request, payload).await
    }

    pub fn require(&self, right: Right) -> Result<()> {
        match self.caller.may(right) {
            true => Ok(()),
            false => Err(ApiError::new(Code::Forbidden, format_args!("a {} token may not do this", self.caller.role))),
        }
    }

    fn require_in(&self, right: Right, repository: &Repository) -> Result<()> {
        self.require(right)?;
        self.caller.sees(repository).then_some(()).ok_or_else(|| ApiError::not_found("repository").about("repository"))
    }

    fn pay(&self, cost: Cost) -> Result<()> {
        self.require(Right::Manage)?;
        let throttle = match cost {
            Cost::Send => &self.service.sends,
            Cost::Change => &self.service.changes,
        };
        match &self.caller.repository {
            Some(own) if !throttle.allows(own, Instant::now()) => {
                Err(ApiError::new(Code::RateLimited, "too many calls of this kind; try again in a second"))
            }
            _ => Ok(()),
        }
    }

    async fn conn(&self) -> Result<Conn> {
        Ok(self.service.pool.get().await?)
    }

    fn scope(&self) -> Scope {
        Scope { repository: self.caller.repository.clone(), only_tenants: self.caller.is_tenant() }
    }

    async fn find(&self, conn: &mut Conn, id: &SubscriptionId) -> Result<Status> {
        self.require(Right::Read)?;
        status::find(conn, &self.scope(), id).await?.ok_or_else(|| ApiError::not_found("subscription"))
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
