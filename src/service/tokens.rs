//! Creating, listing and revoking tokens.

use std::time::Duration;

use super::error::{Code, Error, Result};
use super::session::Session;
use super::sign_ins::LINK_LIFETIME;
use super::state::TOKEN_CACHE_TIME;
use super::types::{List, NewToken, PageSize, TokenCursor, TokenQuery, TokenView};
use crate::clock;
use crate::model::links::WebUrl;
use crate::model::names::random_hex;
use crate::model::search_text;
use crate::model::time::Timestamp;
use crate::model::token::{Caller, Permission, TokenFields, TokenHash, random_token};
use crate::store::access::sign_ins::{self, SignIn, SignInKind};
use crate::store::access::tokens::{self, Token, TokenOptions};

/// The sign-in link that comes with a new token.
pub(super) struct LinkOptions<'a> {
    /// The link's scheme and host.
    pub origin: &'a str,
    pub lifetime: Duration,
    pub return_url: Option<WebUrl>,
}

impl Session {
    fn token_view(&self, Token { id, hash, name, role, repository, created_at, expires_at }: Token) -> TokenView {
        TokenView { id, name, role, repository, created_at, expires_at, own: hash == self.token }
    }

    /// Lists the tokens that are still valid, newest first.
    pub async fn tokens(&self, TokenQuery { contains, after, limit }: TokenQuery) -> Result<List<TokenView>> {
        self.require(Permission::Administer)?;
        let text = contains.as_deref().unwrap_or_default().trim();
        let limit = PageSize::or_default(limit);
        search_text::check_length("contains", text)?;
        let before = after.as_ref().map_or((Timestamp::FAR_FUTURE, ""), |TokenCursor(at, id)| (*at, id));
        let found = tokens::list(&mut self.conn().await?, text, before, limit + 1).await?;
        let views = found.into_iter().map(|token| self.token_view(token)).collect();
        Ok(List::page(views, limit, |last| TokenCursor(last.created_at, last.id.clone()).to_string()))
    }

    async fn find_token(&self, id: &str) -> Result<Token> {
        self.require(Permission::Administer)?;
        let found = if id.contains('\0') { None } else { tokens::get(&mut self.conn().await?, id).await? };
        found.ok_or_else(|| Error::not_found("token"))
    }

    pub async fn token(&self, id: &str) -> Result<TokenView> {
        Ok(self.token_view(self.find_token(id).await?))
    }

    /// Creates a token. `origin` is the scheme and host of its sign-in link.
    pub async fn create_token(&self, fields: TokenFields, origin: &str) -> Result<NewToken> {
        self.require(Permission::Administer)?;
        let (holder, expires_in) = fields.check()?;
        let options = TokenOptions { expires_at: expires_in.map(|period| clock::now() + period.0), issued_by: None };
        self.issue(&holder, options, LinkOptions { origin, lifetime: LINK_LIFETIME, return_url: None }).await
    }

    /// Creates a token, and a sign-in link for it.
    pub(super) async fn issue(
        &self,
        holder: &Caller,
        options: TokenOptions,
        LinkOptions { origin, lifetime, return_url }: LinkOptions<'_>,
    ) -> Result<NewToken> {
        let token = random_token();
        let code = random_hex::<32>();
        let tenant = holder.repository.clone().filter(|_| holder.is_tenant());
        let link = SignIn { token_hash: TokenHash::of(token.expose()), tenant, return_url };
        let store = async |conn: &mut _| {
            sign_ins::add(conn, SignInKind::Link, TokenHash::of(&code), &link, clock::now() + lifetime).await?;
            tokens::register(conn, link.token_hash, holder, options).await
        };
        let made = self.conn().await?.transaction(store).await?;
        let made = made.ok_or_else(|| Error::new(Code::Unavailable, "the token could not be made; try again"))?;
        Ok(NewToken {
            id: made.id,
            token: token.expose().to_owned(),
            sign_in_url: format!("{origin}/sign-in?code={code}"),
        })
    }

    pub async fn revoke_token(&self, id: &str) -> Result<()> {
        let token = self.find_token(id).await?;
        tokens::revoke(&mut self.conn().await?, token.hash).await?;
        tokio::time::sleep(TOKEN_CACHE_TIME).await;
        Ok(())
    }
}
