//! What every call shares, and who is calling.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Session;
use super::error::{Code, Error, Result};
use super::throttle::Throttle;
use crate::actors::System;
use crate::clock;
use crate::model::time::Timestamp;
use crate::model::token::{Caller, TokenHash};
use crate::store::{Pool, tokens};

/// A token is taken on trust this long after it was looked up, which saves a publish a query.
/// Whoever revokes one waits as long before answering.
pub const TOKEN_MEMORY: Duration = Duration::from_millis(250);

struct Remembered {
    caller: Caller,
    expires_at: Option<Timestamp>,
    asked_at: Instant,
}

pub struct Service {
    pub system: Arc<System>,
    pub(super) pool: Pool,
    /// Tenants' calls that cause a request, and all their other changes.
    pub(super) sends: Throttle,
    pub(super) changes: Throttle,
    /// Of `HOOKRAIL_ADMIN_TOKEN`, which is not in the database.
    admin: Option<TokenHash>,
    remembered: Mutex<HashMap<TokenHash, Remembered>>,
}

impl Service {
    pub fn new(system: Arc<System>, admin: Option<TokenHash>) -> Self {
        Self {
            pool: system.pools.api.clone(),
            system,
            sends: Throttle::new(20, Duration::from_secs(1)),
            changes: Throttle::new(100, Duration::from_millis(200)),
            admin,
            remembered: Mutex::default(),
        }
    }

    pub async fn session(self: Arc<Self>, token: TokenHash) -> Result<Session> {
        Ok(Session { caller: self.authenticate(token).await?, service: self, token })
    }

    pub(super) async fn authenticate(&self, token: TokenHash) -> Result<Caller> {
        if self.admin == Some(token) {
            return Ok(Caller::admin("admin"));
        }
        let remembered = || self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        let is_recent = |known: &Remembered| known.asked_at.elapsed() < TOKEN_MEMORY;
        let known = remembered()
            .get(&token)
            .filter(|known| is_recent(known))
            .map(|known| (known.caller.clone(), known.expires_at));
        let (caller, expires_at) = match known {
            Some(known) => known,
            None => {
                let asked_at = Instant::now();
                let found = tokens::find(&mut self.system.pools.for_tokens().get().await?, token).await?;
                let found = found.ok_or_else(|| {
                    Error::new(Code::Unauthorized, "the token is not known, has expired or was revoked")
                })?;
                let (caller, expires_at) = (found.holder(), found.expires_at);
                let mut all = remembered();
                all.retain(|_, known| is_recent(known));
                all.insert(token, Remembered { caller: caller.clone(), expires_at, asked_at });
                (caller, expires_at)
            }
        };
        match expires_at {
            Some(end) if end <= clock::now() => Err(Error::new(Code::Unauthorized, "the token has expired")),
            _ => Ok(caller),
        }
    }
}
