//! What every call shares, and who is calling.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::Session;
use super::error::{Code, Error, Result};
use super::shares::{CallerShares, make_room};
use crate::actors::System;
use crate::clock;
use crate::model::time::Timestamp;
use crate::model::token::{Caller, TokenHash};
use crate::store::{Conn, Pool, tokens};

/// A token is taken on trust this long after it was looked up, which saves a publish a query.
/// Whoever revokes one waits as long before answering.
pub const TOKEN_MEMORY: Duration = Duration::from_millis(250);
/// A token that was valid this recently is looked up ahead of those that anyone can make up.
const FAMILIAR_FOR: Duration = Duration::from_secs(3600);
const STRANGERS_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
struct Remembered {
    caller: Caller,
    expires_at: Option<Timestamp>,
    asked_at: Instant,
    /// One call is looking it up again, before its time is over and all would have to.
    is_being_renewed: bool,
}

pub struct Service {
    pub system: Arc<System>,
    pub(super) pool: Pool,
    shares: CallerShares,
    /// Unknown tokens get one connection at a time, and so do sign-ins.
    unknown_tokens: Arc<Semaphore>,
    sign_ins: Arc<Semaphore>,
    /// Of `HOOKRAIL_ADMIN_TOKEN`, which is not in the database.
    admin: Option<TokenHash>,
    remembered: Mutex<HashMap<TokenHash, Remembered>>,
}

async fn in_turn(turns: &Arc<Semaphore>, pool: &Pool) -> Result<Conn> {
    let turn = timeout(STRANGERS_PATIENCE, turns.clone().acquire_owned()).await;
    let turn = turn.map_err(|_| Error::database_unavailable())?;
    Ok(pool.get().await?.keeping(turn))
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
            remembered: Mutex::default(),
        }
    }

    pub async fn session(self: Arc<Self>, token: TokenHash) -> Result<Session> {
        let caller = self.authenticate(token).await?;
        let share = self.shares.of(&caller, token);
        Ok(Session { _call: share.begin_call()?, share, caller, service: self, token })
    }

    /// For someone who is not known yet.
    pub(super) async fn conn_for_sign_in(&self) -> Result<Conn> {
        in_turn(&self.sign_ins, &self.pool).await
    }

    fn remembered(&self) -> MutexGuard<'_, HashMap<TokenHash, Remembered>> {
        self.remembered.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns `None` if this call is to look the token up.
    fn recall(&self, token: TokenHash) -> Option<Remembered> {
        let mut all = self.remembered();
        let known = all.get_mut(&token).filter(|known| known.asked_at.elapsed() < TOKEN_MEMORY)?;
        let must_renew =
            known.asked_at.elapsed() > TOKEN_MEMORY / 2 && !std::mem::replace(&mut known.is_being_renewed, true);
        (!must_renew).then(|| known.clone())
    }

    async fn look_up(&self, token: TokenHash) -> Result<Remembered> {
        let (is_familiar, pools) = (self.remembered().contains_key(&token), &self.system.pools);
        let mut conn = match is_familiar {
            true => pools.for_tokens().get().await?,
            // Not the API's pool, where one that waited behind slow calls would hold up all the others.
            false => in_turn(&self.unknown_tokens, &pools.reserve).await?,
        };
        let asked_at = Instant::now();
        let Some(found) = tokens::find(&mut conn, token).await? else {
            self.remembered().remove(&token);
            return Err(Error::new(Code::Unauthorized, "the token is not known, has expired or was revoked"));
        };
        let known =
            Remembered { caller: found.holder(), expires_at: found.expires_at, asked_at, is_being_renewed: false };
        let mut all = self.remembered();
        make_room(&mut all, |known| known.asked_at.elapsed() < FAMILIAR_FOR);
        all.insert(token, known.clone());
        Ok(known)
    }

    pub(super) async fn authenticate(&self, token: TokenHash) -> Result<Caller> {
        if self.admin == Some(token) {
            return Ok(Caller::admin("admin"));
        }
        let Remembered { caller, expires_at, .. } = match self.recall(token) {
            Some(known) => known,
            None => self.look_up(token).await?,
        };
        match expires_at {
            Some(end) if end <= clock::now() => Err(Error::new(Code::Unauthorized, "the token has expired")),
            _ => Ok(caller),
        }
    }
}
