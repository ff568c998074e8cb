//! Signing in to the console. A sign-in refers to a token, which is checked again on every request.

use std::sync::Arc;
use std::time::Duration;

use super::error::{Code, Error, Result};
use super::session::Session;
use super::state::Service;
use crate::clock;
use crate::model::links::WebUrl;
use crate::model::names::random_hex;
use crate::model::token::{Permission, TokenHash};
use crate::store::Conn;
use crate::store::access::sign_ins::{self, SignIn, SignInKind};
use crate::store::feed::repositories;

pub(super) const LINK_LIFETIME: Duration = Duration::from_secs(15 * 60);
pub(super) const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 3600);
/// How many sessions of one token are stored. It leaves room for a large team that shares a token.
const MAX_SESSIONS: usize = 100;

/// What the sign-in and error pages need to know about a link or a sign-in, which may have expired.
#[derive(Clone, Default)]
pub struct SignInContext {
    pub is_tenant: bool,
    /// The URL of the product that sent the customer here.
    pub return_url: Option<WebUrl>,
}

/// Returns the sign-in's own return URL, or else that of its repository.
async fn return_url_of(conn: &mut Conn, sign_in: &SignIn) -> Result<Option<WebUrl>> {
    Ok(match (&sign_in.return_url, &sign_in.tenant) {
        (None, Some(repository)) => repositories::settings(conn, repository).await?.return_url,
        (given, _) => given.clone(),
    })
}

impl Service {
    /// Signs in with a token, and returns the code for the session cookie. The browser's `earlier` sign-in ends.
    pub async fn sign_in(&self, token: TokenHash, earlier: Option<&str>) -> Result<String> {
        self.begin(SignIn { token_hash: token, tenant: None, return_url: None }, None, earlier).await
    }

    /// Like [`Self::sign_in`], with the code of a single-use link.
    pub async fn sign_in_by_link(&self, link: &str, earlier: Option<&str>) -> Result<String> {
        let link = TokenHash::of(link);
        let mut conn = self.conn_for_sign_in().await?;
        let found = sign_ins::recall(&mut conn, link).await?.ok_or_else(link_expired)?;
        // A browser that reopens the link that it signed in with, such as from its history, stays signed in.
        if let Some(code) = earlier
            && sign_ins::find_session(&mut conn, TokenHash::of(code))
                .await?
                .is_some_and(|it| it.token_hash == found.token_hash)
        {
            return Ok(code.into());
        }
        drop(conn);
        let ended = |error: Error| if error.code == Code::Unauthorized { link_expired() } else { error };
        self.begin(found, Some(link), earlier).await.map_err(ended)
    }

    async fn begin(&self, mut sign_in: SignIn, link: Option<TokenHash>, earlier: Option<&str>) -> Result<String> {
        let caller = self.authenticate(sign_in.token_hash).await?;
        if !caller.may(Permission::Read) {
            return Err(Error::new(
                Code::Unauthorized,
                "this token can only publish; sign in with a read, manage or admin token",
            ));
        }
        sign_in.tenant = caller.repository.clone().filter(|_| caller.is_tenant());
        let code = random_hex::<32>();
        let until = clock::now() + SESSION_LIFETIME;
        let store = async |conn: &mut Conn| {
            if let Some(link) = link {
                sign_ins::end(conn, SignInKind::Link, link).await?.ok_or_else(link_expired)?;
            }
            if let Some(earlier) = earlier {
                sign_ins::end(conn, SignInKind::Session, TokenHash::of(earlier)).await?;
            }
            sign_ins::trim_sessions(conn, sign_in.token_hash, MAX_SESSIONS - 1).await?;
            Ok::<_, Error>(sign_ins::add(conn, SignInKind::Session, TokenHash::of(&code), &sign_in, until).await?)
        };
        self.conn_for_sign_in().await?.transaction(store).await?;
        Ok(code)
    }

    /// Authenticates a session cookie's code. Also returns the URL of the product that sent the customer here.
    pub async fn authenticate_cookie(self: Arc<Self>, code: &str) -> Result<(Session, Option<WebUrl>)> {
        let mut conn = self.conn_for_sign_in().await?;
        let found = sign_ins::find_session(&mut conn, TokenHash::of(code)).await?;
        let found = found.ok_or_else(|| Error::new(Code::Unauthorized, "sign in first"))?;
        let return_url = return_url_of(&mut conn, &found).await?;
        drop(conn);
        Ok((self.session(found.token_hash).await?, return_url))
    }

    /// `code` may be a link's or a session cookie's. An unknown one gives the default context.
    pub async fn sign_in_context(&self, code: &str) -> Result<SignInContext> {
        let conn = &mut self.conn_for_sign_in().await?;
        let Some(found) = sign_ins::recall(conn, TokenHash::of(code)).await? else {
            return Ok(SignInContext::default());
        };
        Ok(SignInContext { is_tenant: found.tenant.is_some(), return_url: return_url_of(conn, &found).await? })
    }

    pub async fn sign_out(&self, code: &str) -> Result<()> {
        let end = async |conn: &mut Conn| sign_ins::end(conn, SignInKind::Session, TokenHash::of(code)).await.map(drop);
        Ok(self.conn_for_sign_in().await?.transaction(end).await?)
    }
}

fn link_expired() -> Error {
    Error::new(Code::Unauthorized, "this link has been used or has expired")
}
