//! Raises and clears the alerts about failing subscriptions. Each alert is a row, so it is raised once and cleared
//! once, across restarts and workers.

use diesel::prelude::*;
use diesel::sql_types::{Binary, Nullable, Text};

use crate::model::attempt::ErrorCode;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::notice::{Notice, NoticeAction};
use crate::model::time::Timestamp;
use crate::store::db::advisory_lock::AdvisoryLock;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Statement, column, sql_file};
use crate::store::delivery::definition::{Definition, json};
use crate::store::error::Result;
use crate::store::schema::alerts;
use crate::store::types::SubscriptionKey;

#[derive(QueryableByName)]
#[diesel(table_name = alerts)]
pub struct Alert {
    pub subscription: SubscriptionKey,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub tenant: bool,
    pub error_code: Option<ErrorCode>,
    pub failing_since: Timestamp,
    name: Option<String>,
    origin: Option<String>,
}

impl Alert {
    fn notice(&self) -> Notice {
        Notice {
            subscription: self.id.clone(),
            repository: self.repository.clone(),
            error_code: self.error_code,
            failing_since: Some(self.failing_since),
            name: self.name.clone(),
            origin: self.origin.clone(),
        }
    }
}

/// Must come first in a transaction that raises or clears alerts, so that [`forget_endpoints`] waits for its end.
pub async fn begin_update(conn: &mut Conn) -> Result<()> {
    AdvisoryLock::Alerts.take_shared(conn).await
}

/// Raises an alert and publishes a notice for each subscription that has been failing since `since` or longer. Must run
/// in a transaction.
pub async fn raise(
    conn: &mut Conn,
    since: Timestamp,
    origin_of: impl Fn(&Alert, &Definition) -> Option<String>,
) -> Result<Vec<Alert>> {
    #[derive(QueryableByName)]
    struct Row {
        #[diesel(embed)]
        alert: Alert,
        #[diesel(sql_type = Text)]
        rules: String,
        #[diesel(sql_type = Nullable<Binary>)]
        endpoint: Option<Vec<u8>>,
    }
    let described = |Row { alert, rules, endpoint }| match Definition::read(&rules, endpoint) {
        Ok(definition) => Alert { origin: origin_of(&alert, &definition), name: definition.rules.name, ..alert },
        Err(_) => alert,
    };
    let raised = Vec::from_iter(conn.all(sql_file!("alerts/raise.sql", since)).await?.into_iter().map(described));
    if !raised.is_empty() {
        let names = column(&raised, |it| it.name.as_ref());
        let origins = column(&raised, |it| it.origin.as_ref());
        conn.execute(sql_file!("alerts/describe.sql", column(&raised, |it| it.subscription), names, origins)).await?;
    }
    publish(conn, NoticeAction::AlertRaised, &column(&raised, Alert::notice)).await?;
    Ok(raised)
}

/// Clears the alerts whose subscription has recovered, or was paused, detached or deleted. `since` is as for [`raise`].
pub async fn clear(conn: &mut Conn, since: Timestamp) -> Result<Vec<Alert>> {
    let cleared = conn.all(sql_file!("alerts/clear.sql", since)).await?;
    publish(conn, NoticeAction::AlertCleared, &column(&cleared, Alert::notice)).await?;
    Ok(cleared)
}

/// Removes the names and origins from a repository's alerts, so that the notices that clear them have none. It waits
/// for the alerts that are being raised or cleared, and holds up new ones until the transaction ends.
pub(in crate::store) async fn forget_endpoints(conn: &mut Conn, repository: &Repository) -> Result<()> {
    AdvisoryLock::Alerts.take(conn).await?;
    let nothing = (alerts::name.eq(None::<String>), alerts::origin.eq(None::<String>));
    conn.execute(diesel::update(alerts::table.filter(alerts::repository.eq(repository))).set(nothing)).await.map(drop)
}

/// Publishes notices to the reserved `hookrail` repository. Notices about a subscription to that repository are left
/// out.
pub async fn publish(conn: &mut Conn, action: NoticeAction, notices: &[Notice]) -> Result<()> {
    let data = column(notices.iter().filter(|notice| !notice.repository.is_reserved()), json);
    if !data.is_empty() {
        let sql = "INSERT INTO hookrail.inbox (repository, action, data) SELECT 'hookrail', $1, unnest($2)";
        conn.execute(Statement(sql, &[&action.as_str(), &data])).await?;
    }
    Ok(())
}
