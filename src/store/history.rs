//! Whether the database is the one that workers last used, and adopting one that is not.
//! `migrations/functions/history.sql` has the rules.

use diesel::prelude::*;
use diesel::sql_types::{Bool, Nullable, Text};

use super::conn::Conn;
use super::error::Result;
use super::feed;
use super::statement::{Statement, column};
use crate::model::history::{HistoryChange, Installation};

/// What a worker would find if it started now.
#[derive(QueryableByName)]
pub struct Diagnosis {
    #[diesel(sql_type = Nullable<Text>)]
    pub change: Option<HistoryChange>,
    #[diesel(sql_type = Bool)]
    pub held: bool,
}

impl Diagnosis {
    /// Whether no worker has gone on since the database was restored, copied or promoted.
    pub fn awaits_adoption(&self) -> bool {
        self.held || self.change.is_some()
    }
}

/// For a worker that has sent for the installations in `known`. Nothing is written.
pub async fn diagnose(conn: &mut Conn, known: &[Installation]) -> Result<Diagnosis> {
    conn.one(Statement("SELECT * FROM hookrail.diagnose($1)", &[&column(known, |known| &known.0)])).await
}

/// As [`diagnose`] for a new worker. No worker can change the answer until the transaction ends.
pub async fn lock_and_diagnose(conn: &mut Conn) -> Result<Diagnosis> {
    feed::lock(conn).await?;
    diagnose(conn, &[]).await
}

/// Makes this database an installation of its own, whose workers send.
pub async fn adopt(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.adopt()", &[])).await.map(drop)
}

/// Drops the subscriptions, the tokens and the tie to the secret key. The events stay.
pub async fn forget_original(conn: &mut Conn) -> Result<()> {
    conn.execute(Statement("SELECT hookrail.forget_original()", &[])).await.map(drop)
}
