//! The state that all calls share, and the authentication of tokens.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::error::{Code, Error, Result};
use super::shares::{CallerShares, prune_if_full};
use crate::actors::System;
use crate::clock;
use crate::model::time::Timestamp;
use crate::model::token::{Caller, TokenHash};
use crate::store::access::tokens;
use crate::store::{Conn, Pool};

/// How long a token is cached after a lookup, which saves a query on each publish. A call that revokes a token waits
/// this long before it returns, so that no worker accepts the token afterwards.
pub const TOKEN_CACHE_TIME: Duration = Duration::from_millis(250);
/// An expired cache entry is kept at least this long. It marks the token as recently valid, so that its lookup does not
/// queue behind those of unknown tokens, which anyone can send.
const RECENTLY_VALID: Duration = Duration::from_secs(3600);
/// How long the lookup of an unknown token or of a sign-in waits in its queue.
const QUEUE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct CachedToken {
    caller: Caller,
    expires_at: Option<Timestamp>,
    looked_up_at: Instant,
    /// One call is refreshing the entry before it expires, so that the other calls do not all look it up at once.
    is_refreshing: bool,
}

pub struct Service {
    pub system: Arc<System>,
    pub(super) pool: Pool,
    pub(super) shares: CallerShares,
    /// Lookups of unknown tokens use one connection at a time, and so do sign-ins, because neither is authenticated.
    unknown_tokens: Arc<Semaphore>,
    sign_ins: Arc<Semaphore>,
    /// The hash of `HOOKRAIL_ADMIN_TOKEN`, which is not in the database.
    admin: Option<TokenHash>,
    token_cache: Mutex<HashMap<TokenHash, CachedToken>>,
}

/// Takes a connection that holds one of the semaphore's permits for as long as it is in use.
async fn queued_conn(queue: &Arc<Semaphore>, pool: &Pool) -> Result<Conn> {
    let permit = timeout(QUEUE_TIMEOUT, queue.clone().acquire_owned()).await;
    let permit = permit.map_err(|_| Error::database_unavailable())?;
    Ok(pool.get().await?.keeping(permit))
}

impl Service {
    pub fn new(system: Arc<System>, admin: Option<TokenHash>) -> Self {
        Self {
            pool: system.pools.api.clone(),
            system,
            shares: CallerShares::new(),
            unknown_tokens: Semaphore::new(1).into(),
            sign_ins: Semaphore::new(1).into(),
            admin,
            token_cache: Mutex::default(),
        }
    }

    /// Takes a connection for a console visitor who is not authenticated yet.
    pub(super) async fn conn_for_sign_in(&self) -> Result<Conn> {
        queued_conn(&self.sign_ins, &self.pool).await
    }

    fn token_cache(&self) -> MutexGuard<'_, HashMap<TokenHash, CachedToken>> {
        self.token_cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the cached token, or `None` if this call must look it up: it is not cached, or is due for a refresh.
    fn cached(&self, token: TokenHash) -> Option<CachedToken> {
        let mut all = self.token_cache();
        let known = all.get_mut(&token).filter(|known| known.looked_up_at.elapsed() < TOKEN_CACHE_TIME)?;
        if known.looked_up_at.elapsed() > TOKEN_CACHE_TIME / 2 && !known.is_refreshing {
            known.is_refreshing = true;
            return None;
        }
        Some(known.clone())
    }

    async fn look_up(&self, token: TokenHash) -> Result<CachedToken> {
        let was_valid = self.token_cache().contains_key(&token);
        let pools = &self.system.pools;
        let mut conn = if was_valid {
            pools.for_tokens().get().await?
        } else {
            // This avoids the API's pool, where a lookup that waited behind slow calls would block the whole queue.
            queued_conn(&self.unknown_tokens, &pools.reserve).await?
        };
        let looked_up_at = Instant::now();
        let Some(found) = tokens::find(&mut conn, token).await? else {
            self.token_cache().remove(&token);
            return Err(Error::new(Code::Unauthorized, "the token is not known, has expired or was revoked"));
        };
        let known =
            CachedToken { caller: found.holder(), expires_at: found.expires_at, looked_up_at, is_refreshing: false };
        let mut all = self.token_cache();
        prune_if_full(&mut all, |known| known.looked_up_at.elapsed() < RECENTLY_VALID);
        all.insert(token, known.clone());
        Ok(known)
    }

    pub(super) async fn authenticate(&self, token: TokenHash) -> Result<Caller> {
        if self.admin == Some(token) {
            return Ok(Caller::admin("admin"));
        }
        let CachedToken { caller, expires_at, .. } = match self.cached(token) {
            Some(known) => known,
            None => self.look_up(token).await?,
        };
        match expires_at {
            Some(end) if end <= clock::now() => Err(Error::new(Code::Unauthorized, "the token has expired")),
            _ => Ok(caller),
        }
    }
}
