//! Alerts are rows, so that each is raised once and cleared once, across restarts and workers.

use diesel::prelude::*;

use super::conn::Conn;
use super::error::Result;
use super::schema::alerts;
use super::statement::{Statement, sql_file};
use crate::model::attempt::ErrorCode;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::progress::Progress;
use crate::model::time::Timestamp;

#[derive(QueryableByName)]
#[diesel(table_name = alerts)]
pub struct Alert {
    pub id: SubscriptionId,
    pub repository: Repository,
    pub tenant: bool,
    pub error_code: Option<ErrorCode>,
    pub failing_since: Timestamp,
}

/// Raises an alert, with its notice, for each subscription that has been failing since `since`.
pub async fn raise(conn: &mut Conn, since: Timestamp) -> Result<Vec<Alert>> {
    conn.all(sql_file!("alerts_raise", since)).await
}

/// Clears those whose subscription has recovered, or was paused, detached or deleted. `since` is as for [`raise`].
pub async fn clear(conn: &mut Conn, since: Timestamp) -> Result<Vec<Alert>> {
    conn.all(sql_file!("alerts_clear", since)).await
}

pub async fn notice_disabled(
    conn: &mut Conn,
    id: &SubscriptionId,
    repository: &Repository,
    progress: &Progress,
) -> Result<()> {
    let code = progress.failure.as_ref().map(|failure| failure.code);
    let sql = "SELECT hookrail.notice('webhook.disabled', $1, $2, $3, $4)";
    conn.execute(Statement(sql, &[id, repository, &code, &progress.unsuccessful_since])).await.map(drop)
}
