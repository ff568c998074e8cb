//! Tokens. Only their hashes are stored.
//!
//! Access to the portal is a `manage` token too, which nobody holds and no list shows.

use diesel::dsl::not;
use diesel::prelude::*;

use super::conn::Conn;
use super::error::Result;
use super::schema::{statement_timestamp, tokens};
use super::statement::sql_file;
use super::types::signed;
use crate::model::names::{Repository, random_hex};
use crate::model::time::Timestamp;
use crate::model::token::{Caller, Role, TokenHash};

#[derive(Queryable, QueryableByName, Selectable)]
#[diesel(table_name = tokens)]
pub struct Token {
    pub id: String,
    pub hash: TokenHash,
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

#[derive(Clone, Copy, Default, Insertable)]
#[diesel(table_name = tokens)]
pub struct Terms {
    pub expires_at: Option<Timestamp>,
    /// The admin token that opened the portal. `None` for a token that someone holds.
    pub issued_by: Option<TokenHash>,
}

#[diesel::dsl::auto_type]
fn unrevoked() -> _ {
    tokens::table.filter(not(tokens::revoked))
}

/// Enters a token unless it is known, within a transaction. None means that it has been revoked.
pub async fn register(conn: &mut Conn, hash: TokenHash, holder: &Caller, terms: Terms) -> Result<Option<Token>> {
    let token = (
        tokens::id.eq(format!("tok_{}", random_hex::<8>())),
        tokens::hash.eq(hash),
        tokens::name.eq(&holder.name),
        tokens::role.eq(holder.role),
        tokens::repository.eq(&holder.repository),
        terms,
    );
    conn.execute(diesel::insert_into(tokens::table).values(token).on_conflict(tokens::hash).do_nothing()).await?;
    find(conn, hash).await
}

/// The token may have expired.
pub async fn find(conn: &mut Conn, hash: TokenHash) -> Result<Option<Token>> {
    conn.optional(unrevoked().filter(tokens::hash.eq(hash)).select(Token::as_select())).await
}

/// Those that still work and whose id, name, role or repository holds `text`, newest first.
pub async fn list(conn: &mut Conn, text: &str, before: (Timestamp, &str), limit: usize) -> Result<Vec<Token>> {
    conn.all(sql_file!("tokens_list", text, before.0, before.1, signed(limit))).await
}

pub async fn get(conn: &mut Conn, id: &str) -> Result<Option<Token>> {
    conn.optional(unrevoked().filter(tokens::id.eq(id)).select(Token::as_select())).await
}

/// The portals that it opened close with it, or a leaked admin token would leave doors open that nobody can see.
pub async fn revoke(conn: &mut Conn, hash: TokenHash) -> Result<()> {
    let affected = tokens::table.filter(tokens::hash.eq(hash).or(tokens::issued_by.eq(hash)));
    conn.transaction(async |conn| conn.execute(diesel::update(affected).set(tokens::revoked.eq(true))).await.map(drop))
        .await
}

pub async fn close_portal(conn: &mut Conn, repository: &Repository) -> Result<()> {
    let portals = tokens::table.filter(tokens::repository.eq(repository).and(tokens::issued_by.is_not_null()));
    conn.transaction(async |conn| conn.execute(diesel::delete(portals)).await.map(drop)).await
}

/// An admin token's row stays, or a worker that has it in `admin.token` would register it anew.
pub async fn remove_ended(conn: &mut Conn) -> Result<()> {
    let has_ended = tokens::expires_at.lt(statement_timestamp().nullable()).or(tokens::revoked);
    conn.execute(diesel::delete(tokens::table.filter(has_ended).filter(tokens::role.ne(Role::Admin)))).await.map(drop)
}
