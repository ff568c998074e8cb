//! API tokens, of which only the hashes are stored.
//!
//! Portal access is also stored as a `manage` token. Its secret is given to nobody, and it is left out of lists.

use diesel::dsl::not;
use diesel::prelude::*;

use crate::model::names::{Repository, random_hex};
use crate::model::time::Timestamp;
use crate::model::token::{ADMIN_TOKEN_FILE, Caller, Role, TokenHash};
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::Result;
use crate::store::feed::text_pattern::in_any_case;
use crate::store::schema::{statement_timestamp, tokens};
use crate::store::types::signed;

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
pub struct TokenOptions {
    pub expires_at: Option<Timestamp>,
    /// For portal access, the admin token that opened the portal. `None` for an ordinary token.
    pub issued_by: Option<TokenHash>,
}

#[diesel::dsl::auto_type]
fn unrevoked() -> _ {
    tokens::table.filter(not(tokens::revoked))
}

/// Stores a token unless it is stored already. Returns `None` if it has been revoked. Must run in a transaction.
pub async fn register(conn: &mut Conn, hash: TokenHash, holder: &Caller, terms: TokenOptions) -> Result<Option<Token>> {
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

/// Stores the token of a root's `admin.token`, like [`register`]. Returns false if it has been revoked.
pub async fn register_admin_file(conn: &mut Conn, hash: TokenHash) -> Result<bool> {
    let stored = register(conn, hash, &Caller::admin(ADMIN_TOKEN_FILE), TokenOptions::default()).await?;
    Ok(stored.is_some())
}

/// Finds a token that is not revoked. The caller must check whether it has expired.
pub async fn find(conn: &mut Conn, hash: TokenHash) -> Result<Option<Token>> {
    conn.optional(unrevoked().filter(tokens::hash.eq(hash)).select(Token::as_select())).await
}

/// Returns the valid tokens whose id, name, role or repository contains `text`, newest first.
pub async fn list(conn: &mut Conn, text: &str, before: (Timestamp, &str), limit: usize) -> Result<Vec<Token>> {
    conn.all(sql_file!("tokens/list.sql", in_any_case(text), before.0, before.1, signed(limit))).await
}

pub async fn get(conn: &mut Conn, id: &str) -> Result<Option<Token>> {
    conn.optional(unrevoked().filter(tokens::id.eq(id)).select(Token::as_select())).await
}

/// Revokes a token and the portal access that it issued. Otherwise a leaked admin token could leave access behind that
/// no list shows.
pub async fn revoke(conn: &mut Conn, hash: TokenHash) -> Result<()> {
    let affected = tokens::table.filter(tokens::hash.eq(hash).or(tokens::issued_by.eq(hash)));
    conn.transaction(async |conn| conn.execute(diesel::update(affected).set(tokens::revoked.eq(true))).await.map(drop))
        .await
}

pub async fn close_portal(conn: &mut Conn, repository: &Repository) -> Result<()> {
    let portals = tokens::table.filter(tokens::repository.eq(repository).and(tokens::issued_by.is_not_null()));
    conn.transaction(async |conn| conn.execute(diesel::delete(portals)).await.map(drop)).await
}

/// Deletes expired and revoked tokens. Admin tokens are kept, or a worker that has one in `admin.token` would register
/// it again.
pub async fn remove_ended(conn: &mut Conn) -> Result<()> {
    let has_ended = tokens::expires_at.lt(statement_timestamp().nullable()).or(tokens::revoked);
    conn.execute(diesel::delete(tokens::table.filter(has_ended).filter(tokens::role.ne(Role::Admin)))).await.map(drop)
}
