//! Tokens and console sign-ins. Only their hashes are stored.

use diesel::dsl::not;
use diesel::prelude::*;

use super::conn::Conn;
use super::error::Result;
use super::schema::{sign_ins, statement_timestamp, tokens};
use super::types::signed;
use crate::model::names::{Repository, random_hex};
use crate::model::time::Timestamp;
use crate::model::token::{Caller, Role, TokenHash};

#[derive(Queryable, Selectable)]
#[diesel(table_name = tokens)]
pub struct Token {
    pub id: String,
    pub name: String,
    pub role: Role,
    pub repository: Option<Repository>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

impl Token {
    pub fn holder(&self) -> Caller {
        Caller { name: self.name.clone(), role: self.role, repository: self.repository.clone() }
    }
}

#[diesel::dsl::auto_type]
fn unrevoked() -> _ {
    tokens::table.filter(not(tokens::revoked))
}

/// Enters a token unless it is known, within a transaction. None means that it has been revoked.
pub async fn register(
    conn: &mut Conn,
    hash: TokenHash,
    holder: &Caller,
    expires_at: Option<Timestamp>,
) -> Result<Option<Token>> {
    let token = (
        tokens::id.eq(format!("tok_{}", random_hex::<8>())),
        tokens::hash.eq(hash),
        tokens::name.eq(&holder.name),
        tokens::role.eq(holder.role),
        tokens::repository.eq(&holder.repository),
        tokens::expires_at.eq(expires_at),
    );
    conn.execute(diesel::insert_into(tokens::table).values(token).on_conflict(tokens::hash).do_nothing()).await?;
    find(conn, hash).await
}

/// The token may have expired.
pub async fn find(conn: &mut Conn, hash: TokenHash) -> Result<Option<Token>> {
    conn.optional(unrevoked().filter(tokens::hash.eq(hash)).select(Token::as_select())).await
}

pub async fn list(conn: &mut Conn, after: &str, limit: usize) -> Result<Vec<Token>> {
    let page = unrevoked().filter(tokens::id.gt(after)).order(tokens::id).limit(signed(limit).into());
    conn.all(page.select(Token::as_select())).await
}

pub async fn get(conn: &mut Conn, id: &str) -> Result<Option<Token>> {
    conn.optional(unrevoked().filter(tokens::id.eq(id)).select(Token::as_select())).await
}

pub async fn revoke(conn: &mut Conn, id: &str) -> Result<()> {
    let revoke = diesel::update(tokens::table.find(id)).set(tokens::revoked.eq(true));
    conn.transaction(async |conn| conn.execute(revoke).await.map(drop)).await
}

#[derive(Clone, Copy, PartialEq)]
pub enum SignIn {
    /// Good for one use.
    Link,
    Session,
}

pub async fn add_sign_in(
    conn: &mut Conn,
    kind: SignIn,
    code: TokenHash,
    token: TokenHash,
    until: Timestamp,
) -> Result<()> {
    let sign_in = (
        sign_ins::hash.eq(code),
        sign_ins::token_hash.eq(token),
        sign_ins::is_link.eq(kind == SignIn::Link),
        sign_ins::expires_at.eq(until),
    );
    conn.execute(diesel::insert_into(sign_ins::table).values(sign_in)).await.map(drop)
}

#[diesel::dsl::auto_type]
fn unexpired(kind: SignIn, code: TokenHash) -> _ {
    let is_link: bool = kind == SignIn::Link;
    let now: statement_timestamp = statement_timestamp();
    sign_ins::table.filter(sign_ins::hash.eq(code).and(sign_ins::is_link.eq(is_link)).and(sign_ins::expires_at.gt(now)))
}

/// The token behind a session.
pub async fn find_session(conn: &mut Conn, code: TokenHash) -> Result<Option<TokenHash>> {
    conn.optional(unexpired(SignIn::Session, code).select(sign_ins::token_hash)).await
}

/// Uses up a link or ends a session, and returns the token behind it.
pub async fn take_sign_in(conn: &mut Conn, kind: SignIn, code: TokenHash) -> Result<Option<TokenHash>> {
    let take = diesel::delete(unexpired(kind, code)).returning(sign_ins::token_hash);
    conn.transaction(async |conn| conn.optional(take).await).await
}
