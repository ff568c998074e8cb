//! The console's sign-ins. Each stands for a token, which is checked again at every request.

use std::time::Duration;

use super::{Code, Error, Result, Service};
use crate::clock;
use crate::model::names::random_hex;
use crate::model::token::{Caller, Right, TokenHash};
use crate::store::tokens::{self, SignIn};

const LIFETIME: Duration = Duration::from_secs(12 * 3600);

impl Service {
    /// Returns the code by which the browser is known from now on.
    pub async fn sign_in(&self, token: TokenHash) -> Result<String> {
        if !self.authenticate(token).await?.may(Right::Read) {
            return Err(Error::new(Code::Unauthorized, "this token can only publish"));
        }
        let (code, until) = (random_hex::<32>(), clock::now() + LIFETIME);
        tokens::add_sign_in(&mut self.pool.get().await?, SignIn::Session, TokenHash::of(&code), token, until).await?;
        Ok(code)
    }

    /// As [`Self::sign_in`], with the code of a link, which is then used up.
    pub async fn sign_in_by_link(&self, link: &str) -> Result<String> {
        let token = tokens::take_sign_in(&mut self.pool.get().await?, SignIn::Link, TokenHash::of(link)).await?;
        let used = "this link has been used or has expired; ask for a new one, or sign in with a token";
        self.sign_in(token.ok_or_else(|| Error::new(Code::Unauthorized, used))?).await
    }

    pub async fn signed_in(&self, code: &str) -> Result<Caller> {
        let token = tokens::find_session(&mut self.pool.get().await?, TokenHash::of(code)).await?;
        self.authenticate(token.ok_or_else(|| Error::new(Code::Unauthorized, "sign in first"))?).await
    }

    pub async fn sign_out(&self, code: &str) -> Result<()> {
        Ok(tokens::take_sign_in(&mut self.pool.get().await?, SignIn::Session, TokenHash::of(code)).await.map(drop)?)
    }
}
