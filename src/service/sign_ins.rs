//! The console's sign-ins. Each stands for a token, which is checked again at every request.

use std::sync::Arc;
use std::time::Duration;

use super::{Code, Error, Result, Service, Session};
use crate::clock;
use crate::model::links::WebUrl;
use crate::model::names::random_hex;
use crate::model::token::{Right, TokenHash};
use crate::store::sign_ins::{self, Kind, SignIn};
use crate::store::{Conn, repositories};

pub(super) const LINK_LIFETIME: Duration = Duration::from_secs(15 * 60);
pub(super) const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);

/// What is known of a link or a session, also when it has ended.
#[derive(Clone, Default)]
pub struct Entrance {
    pub is_tenant: bool,
    /// The way back to the product.
    pub return_url: Option<WebUrl>,
}

async fn way_back(conn: &mut Conn, sign_in: &SignIn) -> Result<Option<WebUrl>> {
    Ok(match (&sign_in.return_url, &sign_in.tenant) {
        (None, Some(repository)) => repositories::settings(conn, repository).await?.return_url,
        (given, _) => given.clone(),
    })
}

impl Service {
    /// Returns the code by which the browser is known from now on. Its `earlier` sign-in ends.
    pub async fn sign_in(&self, token: TokenHash, earlier: Option<&str>) -> Result<String> {
        self.begin(SignIn { token_hash: token, tenant: None, return_url: None }, None, earlier).await
    }

    /// As [`Self::sign_in`], with the code of a link, which is then used up.
    pub async fn sign_in_by_link(&self, link: &str, earlier: Option<&str>) -> Result<String> {
        let (link, mut conn) = (TokenHash::of(link), self.conn_for_sign_in().await?);
        let found = sign_ins::recall(&mut conn, link).await?.ok_or_else(spent)?;
        // A browser that opens its own link again, as from its history, is let on.
        if let Some(code) = earlier
            && sign_ins::find_session(&mut conn, TokenHash::of(code))
                .await?
                .is_some_and(|it| it.token_hash == found.token_hash)
        {
            return Ok(code.into());
        }
        drop(conn);
        let ended = |error: Error| if error.code == Code::Unauthorized { spent() } else { error };
        self.begin(found, Some(link), earlier).await.map_err(ended)
    }

    async fn begin(&self, mut sign_in: SignIn, link: Option<TokenHash>, earlier: Option<&str>) -> Result<String> {
        let caller = self.authenticate(sign_in.token_hash).await?;
        if !caller.may(Right::Read) {
            return Err(Error::new(Code::Unauthorized, "this token can only publish"));
        }
        sign_in.tenant = caller.repository.clone().filter(|_| caller.is_tenant());
        let (code, until) = (random_hex::<32>(), clock::now() + SESSION_LIFETIME);
        let store = async |conn: &mut Conn| {
            if let Some(link) = link {
                sign_ins::end(conn, Kind::Link, link).await?.ok_or_else(spent)?;
            }
            if let Some(earlier) = earlier {
                sign_ins::end(conn, Kind::Session, TokenHash::of(earlier)).await?;
            }
            Ok::<_, Error>(sign_ins::add(conn, Kind::Session, TokenHash::of(&code), &sign_in, until).await?)
        };
        self.conn_for_sign_in().await?.transaction(store).await?;
        Ok(code)
    }

    /// Also returns the way back to the product.
    pub async fn signed_in(self: Arc<Self>, code: &str) -> Result<(Session, Option<WebUrl>)> {
        let mut conn = self.conn_for_sign_in().await?;
        let found = sign_ins::find_session(&mut conn, TokenHash::of(code)).await?;
        let found = found.ok_or_else(|| Error::new(Code::Unauthorized, "sign in first"))?;
        let return_url = way_back(&mut conn, &found).await?;
        drop(conn);
        Ok((self.session(found.token_hash).await?, return_url))
    }

    /// `code` is that of a link or of a session.
    pub async fn entrance(&self, code: &str) -> Result<Entrance> {
        let conn = &mut self.conn_for_sign_in().await?;
        let Some(found) = sign_ins::recall(conn, TokenHash::of(code)).await? else { return Ok(Entrance::default()) };
        Ok(Entrance { is_tenant: found.tenant.is_some(), return_url: way_back(conn, &found).await? })
    }

    pub async fn sign_out(&self, code: &str) -> Result<()> {
        let end = async |conn: &mut Conn| sign_ins::end(conn, Kind::Session, TokenHash::of(code)).await.map(drop);
        Ok(self.conn_for_sign_in().await?.transaction(end).await?)
    }
}

fn spent() -> Error {
    Error::new(Code::Unauthorized, "this link has been used or has expired")
}
