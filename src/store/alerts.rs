//! Alerts are rows, so that each is raised once and cleared once, across restarts and workers.

use super::statement::Row;
use super::{Conn, Result};
use crate::model::attempt::ErrorCode;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::progress::Progress;
use crate::model::time::Timestamp;

pub struct Alert {
    pub id: SubscriptionId,
    pub repository: Repository,
    pub tenant: bool,
    pub error_code: Option<ErrorCode>,
    pub failing_since: Timestamp,
}

fn read(row: &Row) -> Result<Alert> {
    Ok(Alert {
        id: row.get("id")?,
        repository: row.get("repository")?,
        tenant: row.get("tenant")?,
        error_code: row.get("error_code")?,
        failing_since: row.get("failing_since")?,
    })
}

/// Raises an alert, with its notice, for each subscription that has been failing since `since`.
pub async fn raise(conn: &mut Conn, since: Timestamp) -> Result<Vec<Alert>> {
    let sql = "
        WITH raised AS (
            INSERT INTO hookrail.alerts
            SELECT s.key, s.id, s.repository, s.maker = 'tenant', p.error_code, p.failing_since
            FROM hookrail.progress p, LATERAL (SELECT * FROM hookrail.subscriptions WHERE key = p.subscription LIMIT 1) s
            WHERE p.failing_since <= $1 AND p.hold IS DISTINCT FROM 'paused' AND s.detached_at IS NULL
              AND (SELECT true FROM hookrail.alerts WHERE subscription = p.subscription) IS NULL
            ON CONFLICT DO NOTHING RETURNING *)
        SELECT *, hookrail.notice('webhook.alert_raised', id, repository, error_code, failing_since) FROM raised";
    conn.all(sql, &[&since], read).await
}

/// Clears those whose subscription has recovered, or was paused, detached or deleted.
pub async fn clear(conn: &mut Conn) -> Result<Vec<Alert>> {
    let sql = "
        WITH cleared AS (
            DELETE FROM hookrail.alerts a WHERE (
                SELECT p.failing_since = a.failing_since AND p.hold IS DISTINCT FROM 'paused' AND s.detached_at IS NULL
                FROM hookrail.subscriptions s, hookrail.progress_of(s.key) p WHERE s.key = a.subscription) IS NOT TRUE
            RETURNING *)
        SELECT *, hookrail.notice('webhook.alert_cleared', id, repository, error_code, failing_since) FROM cleared";
    conn.all(sql, &[], read).await
}

pub async fn notice_disabled(
    conn: &mut Conn,
    id: &SubscriptionId,
    repository: &Repository,
    progress: &Progress,
) -> Result<()> {
    let code = progress.failure.as_ref().map(|failure| failure.code);
    let since = progress.unsuccessful_since;
    conn.run("SELECT hookrail.notice('webhook.disabled', $1, $2, $3, $4)", &[id, repository, &code, &since]).await
}
