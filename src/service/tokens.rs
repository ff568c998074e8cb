//! Making and revoking tokens.

use std::time::Duration;

use super::state::TOKEN_MEMORY;
use super::types::{List, NewToken, PageSize, TokenPage, TokenView};
use super::{Code, Error, Result, Session};
use crate::clock;
use crate::model::names::random_hex;
use crate::model::token::{Right, TokenFields, TokenHash, random_token};
use crate::store::tokens::{self, SignIn, Token};

const LINK_LIFETIME: Duration = Duration::from_secs(15 * 60);

fn view(Token { id, name, role, repository, created_at, expires_at }: Token) -> TokenView {
    TokenView { id, name, role, repository, created_at, expires_at }
}

impl Session {
    pub async fn tokens(&self, page: TokenPage) -> Result<List<TokenView>> {
        let (after, limit) = (page.after.as_deref().unwrap_or_default(), PageSize::or_usual(page.limit));
        self.require(Right::Administer)?;
        let found = tokens::list(&mut self.conn().await?, after, limit + 1).await?;
        Ok(List::page(found.into_iter().map(view).collect(), limit, |token| token.id.clone()))
    }

    pub async fn token(&self, id: &str) -> Result<TokenView> {
        self.require(Right::Administer)?;
        let found = if id.contains('\0') { None } else { tokens::get(&mut self.conn().await?, id).await? };
        found.map(view).ok_or_else(|| Error::not_found("token"))
    }

    /// `origin` is where the sign-in link leads.
    pub async fn create_token(&self, fields: TokenFields, origin: &str) -> Result<NewToken> {
        self.require(Right::Administer)?;
        let (holder, expires_in) = fields.check()?;
        let (token, code, now) = (random_token(), random_hex::<32>(), clock::now());
        let (hash, conn) = (TokenHash::of(token.expose()), &mut self.conn().await?);
        tokens::add_sign_in(conn, SignIn::Link, TokenHash::of(&code), hash, now + LINK_LIFETIME).await?;
        let expires_at = expires_in.map(|period| now + period.0);
        let made = conn.transaction(async |conn| tokens::register(conn, hash, &holder, expires_at).await).await?;
        let made = made.ok_or_else(|| Error::new(Code::Unavailable, "the token could not be made; try again"))?;
        Ok(NewToken {
            id: made.id,
            token: token.expose().to_owned(),
            sign_in_url: format!("{origin}/sign-in?code={code}"),
        })
    }

    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let token = self.token(id).await?;
        tokens::revoke(&mut self.conn().await?, &token.id).await?;
        tokio::time::sleep(TOKEN_MEMORY).await;
        Ok(())
    }
}
