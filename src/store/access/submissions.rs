//! Makes the console's forms idempotent: a second submission of a form gets the response to the first.

use diesel::dsl::IntervalDsl;
use diesel::prelude::*;

use super::seal::SecretKey;
use crate::model::token::TokenHash;
use crate::store::db::conn::Conn;
use crate::store::error::Result;
use crate::store::schema::{ago, submissions};

const CONTEXT: &str = "answer to a form";

/// One submission of a form. Its response may show a secret, so it is encrypted with a key that is derived from the
/// submission and never stored.
pub struct Submission {
    hash: TokenHash,
    key: SecretKey,
}

pub enum SubmissionState {
    First,
    InProgress,
    /// Holds the stored response, or `None` if that is no longer kept.
    Answered(Option<Vec<u8>>),
}

impl Submission {
    /// `identity` must contain a secret of the browser and everything that was submitted.
    pub fn new(identity: &str) -> Self {
        let key = SecretKey::new(TokenHash::of(&format!("key {identity}")).0);
        Self { hash: TokenHash::of(&format!("name {identity}")), key }
    }

    pub async fn claim(&self, conn: &mut Conn) -> Result<SubmissionState> {
        let insert = diesel::insert_into(submissions::table).values(submissions::hash.eq(self.hash));
        if conn.execute(insert.on_conflict_do_nothing()).await? > 0 {
            return Ok(SubmissionState::First);
        }
        let row = submissions::table.find(self.hash).select(submissions::answer);
        let sealed: Option<Vec<u8>> = conn.optional(row).await?.flatten();
        match sealed {
            Some(sealed) => Ok(SubmissionState::Answered(self.key.open(CONTEXT, &sealed))),
            None => Ok(SubmissionState::InProgress),
        }
    }

    pub async fn answer(&self, conn: &mut Conn, answer: &[u8]) -> Result<()> {
        let sealed = submissions::answer.eq(self.key.seal(CONTEXT, answer));
        conn.execute(diesel::update(submissions::table.find(self.hash)).set(sealed)).await.map(drop)
    }

    /// Forgets a submission that was refused, so that the form can be submitted again.
    pub async fn release(&self, conn: &mut Conn) -> Result<()> {
        conn.execute(diesel::delete(submissions::table.find(self.hash))).await.map(drop)
    }
}

/// Deletes responses after a minute, and submissions after 12 hours, which is the longest that a session lasts.
pub(in crate::store) async fn remove_expired(conn: &mut Conn) -> Result<()> {
    let older_than = |age| submissions::table.filter(submissions::submitted_at.lt(ago(age)));
    conn.execute(diesel::delete(older_than(12.hours()))).await?;
    let answered = older_than(1.minute()).filter(submissions::answer.ne(Vec::<u8>::new()));
    conn.execute(diesel::update(answered).set(submissions::answer.eq(Vec::<u8>::new()))).await.map(drop)
}
