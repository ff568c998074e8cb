//! Tokens and console sign-ins. Only their hashes are stored.

use super::statement::{Row, signed};
use super::{Conn, Result, StoreError};
use crate::model::names::random_hex;
use crate::model::time::Timestamp;
use crate::model::token::{Caller, TokenHash};

pub struct Token {
    pub id: String,
    pub holder: Caller,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
}

fn read(row: &Row) -> Result<Token> {
    Ok(Token {
        id: row.get("id")?,
        holder: Caller { name: row.get("name")?, role: row.get("role")?, repository: row.get("repository")? },
        created_at: row.get("created_at")?,
        expires_at: row.get("expires_at")?,
    })
}

/// Enters a token unless it is known. None means that it has been revoked.
pub async fn register(
    conn: &mut Conn,
    hash: TokenHash,
    holder: &Caller,
    expires_at: Option<Timestamp>,
) -> Result<Option<Token>> {
    let sql = "INSERT INTO hookrail.tokens AS t (id, hash, name, role, repository, expires_at) VALUES ($1, $2, $3, $4, $5, $6)
               ON CONFLICT (hash) DO UPDATE SET name = t.name WHERE NOT t.revoked RETURNING *";
    let id = format!("tok_{}", random_hex::<8>());
    let Caller { name, role, repository } = holder;
    conn.transaction(async |conn| {
        conn.optional(sql, &[&id, &&hash.0[..], name, role, repository, &expires_at], read).await
    })
    .await
}

/// It may have expired.
pub async fn find(conn: &mut Conn, hash: TokenHash) -> Result<Option<Token>> {
    conn.optional("SELECT * FROM hookrail.tokens WHERE hash = $1 AND NOT revoked", &[&&hash.0[..]], read).await
}

pub async fn list(conn: &mut Conn, after: &str, limit: usize) -> Result<Vec<Token>> {
    let sql = "SELECT * FROM hookrail.tokens WHERE id > $1 AND NOT revoked ORDER BY id LIMIT $2";
    conn.all(sql, &[&after, &signed(limit)], read).await
}

pub async fn get(conn: &mut Conn, id: &str) -> Result<Option<Token>> {
    conn.optional("SELECT * FROM hookrail.tokens WHERE id = $1 AND NOT revoked", &[&id], read).await
}

pub async fn revoke(conn: &mut Conn, id: &str) -> Result<()> {
    conn.transaction(async |conn| conn.run("UPDATE hookrail.tokens SET revoked = true WHERE id = $1", &[&id]).await)
        .await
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
    let sql = "INSERT INTO hookrail.sign_ins VALUES ($1, $2, $3, $4)";
    conn.run(sql, &[&&code.0[..], &&token.0[..], &(kind == SignIn::Link), &until]).await
}

fn token_hash(row: &Row) -> Result<TokenHash> {
    let bytes = row.get::<Vec<u8>>("token_hash")?;
    bytes.try_into().map(TokenHash).map_err(|_| StoreError::unreadable("a token's hash has the wrong length"))
}

/// The token behind a session.
pub async fn find_session(conn: &mut Conn, code: TokenHash) -> Result<Option<TokenHash>> {
    let sql = "SELECT token_hash FROM hookrail.sign_ins WHERE hash = $1 AND NOT is_link AND expires_at > now()";
    conn.optional(sql, &[&&code.0[..]], token_hash).await
}

/// Uses up a link or ends a session, and returns the token behind it.
pub async fn take_sign_in(conn: &mut Conn, kind: SignIn, code: TokenHash) -> Result<Option<TokenHash>> {
    let sql =
        "DELETE FROM hookrail.sign_ins WHERE hash = $1 AND is_link = $2 AND expires_at > now() RETURNING token_hash";
    conn.transaction(async |conn| conn.optional(sql, &[&&code.0[..], &(kind == SignIn::Link)], token_hash).await).await
}
