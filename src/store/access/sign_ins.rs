//! The console's one-time sign-in links and its sessions. Each stands for an API token, and only the hash of its code
//! is stored.

use diesel::dsl::IntervalDsl;
use diesel::prelude::*;

use crate::model::links::WebUrl;
use crate::model::names::Repository;
use crate::model::time::Timestamp;
use crate::model::token::TokenHash;
use crate::store::db::conn::Conn;
use crate::store::db::statement::sql_file;
use crate::store::error::Result;
use crate::store::schema::{ago, sign_ins, statement_timestamp};
use crate::store::types::signed;

#[derive(Clone, Copy, PartialEq)]
pub enum SignInKind {
    /// Good for one use.
    Link,
    Session,
}

#[derive(Queryable, Selectable, Insertable)]
#[diesel(table_name = sign_ins)]
pub struct SignIn {
    pub token_hash: TokenHash,
    /// The repository of a tenant's token.
    pub tenant: Option<Repository>,
    pub return_url: Option<WebUrl>,
}

pub async fn add(conn: &mut Conn, kind: SignInKind, code: TokenHash, sign_in: &SignIn, until: Timestamp) -> Result<()> {
    let columns =
        (sign_ins::hash.eq(code), sign_ins::is_link.eq(kind == SignInKind::Link), sign_ins::expires_at.eq(until));
    conn.execute(diesel::insert_into(sign_ins::table).values((columns, sign_in))).await.map(drop)
}

#[diesel::dsl::auto_type]
fn unexpired(kind: SignInKind, code: TokenHash) -> _ {
    let is_link: bool = kind == SignInKind::Link;
    let now: statement_timestamp = statement_timestamp();
    sign_ins::table.filter(sign_ins::hash.eq(code).and(sign_ins::is_link.eq(is_link)).and(sign_ins::expires_at.gt(now)))
}

pub async fn find_session(conn: &mut Conn, code: TokenHash) -> Result<Option<SignIn>> {
    conn.optional(unexpired(SignInKind::Session, code).select(SignIn::as_select())).await
}

/// Finds a link or a session even if it has ended. The result must not be used to grant access.
pub async fn recall(conn: &mut Conn, code: TokenHash) -> Result<Option<SignIn>> {
    conn.optional(sign_ins::table.find(code).select(SignIn::as_select())).await
}

/// Uses up a link or ends a session. Returns `None` if it had ended already. Must run in a transaction.
pub async fn end(conn: &mut Conn, kind: SignInKind, code: TokenHash) -> Result<Option<SignIn>> {
    // The expiry is set a day back, so that the row also counts as ended for a call that began earlier, and after the
    // clock is set back.
    let end = diesel::update(unexpired(kind, code)).set(sign_ins::expires_at.eq(ago(1.day())));
    conn.optional(end.returning(SignIn::as_returning())).await
}

/// Deletes a token's sessions beyond the `kept` newest. Those that have ended go first.
pub async fn trim_sessions(conn: &mut Conn, token: TokenHash, kept: usize) -> Result<()> {
    conn.execute(sql_file!("sign_ins/trim.sql", token, signed(kept))).await.map(drop)
}

/// Deletes the expired links and sessions. A tenant's are kept for a week, so that the portal can still show their
/// return URL.
pub async fn remove_expired(conn: &mut Conn) -> Result<()> {
    let is_over = sign_ins::tenant.is_null().and(sign_ins::expires_at.lt(statement_timestamp()));
    // A week, and the day by which `end` sets the expiry back.
    let is_long_over = sign_ins::expires_at.lt(ago(8.days()));
    conn.execute(diesel::delete(sign_ins::table.filter(is_over.or(is_long_over)))).await.map(drop)
}
