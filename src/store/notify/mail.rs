//! Tracks which mail is due to which address.
//!
//! There is no mail queue. A report holds the latest state of one subscription for one address, and one mail covers all
//! of an address's unsent reports. So nothing piles up while the mail server is down or a receiver flaps.

use std::time::Duration;

use diesel::prelude::*;
use diesel::sql_types::BigInt;

use crate::model::attempt::{ErrorCode, Failure};
use crate::model::cluster::lease_assignment::WorkerId;
use crate::model::mailbox::MailAllowance;
use crate::model::notice::{MailAddress, News, Topic};
use crate::model::time::Timestamp;
use crate::store::db::advisory_lock::AdvisoryLock;
use crate::store::db::conn::Conn;
use crate::store::db::statement::{Statement, column, sql_file};
use crate::store::error::Result;
use crate::store::schema::{from_now, mailboxes, reports};
use crate::store::types::{SubscriptionKey, interval, signed, unsigned};

/// Runs `work` under the lock that serializes changes to reports and mailboxes. It is never held while a mail is sent.
async fn exclusively<T>(conn: &mut Conn, work: impl AsyncFnOnce(&mut Conn) -> Result<T>) -> Result<T> {
    conn.transaction(async |conn| {
        AdvisoryLock::Mail.take(conn).await?;
        work(conn).await
    })
    .await
}

/// Updates the reports from the subscriptions' states. A failing subscription is reported once it has been failing
/// since `since` or longer.
pub async fn note_news(conn: &mut Conn, since: Timestamp) -> Result<()> {
    exclusively(conn, async |conn| {
        conn.execute(sql_file!("mail/drop_unwanted.sql")).await?;
        conn.execute(sql_file!("mail/note_recoveries.sql")).await?;
        conn.execute(sql_file!("mail/note_trouble.sql", since)).await?;
        conn.execute(sql_file!("mail/keep_mailboxes.sql")).await.map(drop)
    })
    .await
}

/// Deletes every trace of the addresses that no repository lists any more.
pub async fn forget_former_recipients(conn: &mut Conn) -> Result<()> {
    exclusively(conn, async |conn| {
        conn.execute(sql_file!("mail/drop_unwanted.sql")).await?;
        conn.execute(sql_file!("mail/drop_unlisted.sql")).await.map(drop)
    })
    .await
}

#[derive(QueryableByName)]
#[diesel(table_name = reports)]
pub struct Report {
    pub subscription: SubscriptionKey,
    pub news: News,
    pub since: Timestamp,
    error_code: Option<ErrorCode>,
    reason: Option<String>,
    failure_kind: Option<String>,
    pub noted_at: Timestamp,
}

impl Report {
    pub fn failure(&self) -> Option<Failure> {
        crate::store::rows::failure(self.error_code, self.reason.clone(), self.failure_kind.as_deref())
    }
}

/// One worker's exclusive right to send a mail to one address on one topic.
pub struct MailboxClaim {
    worker: WorkerId,
    pub address: MailAddress,
    pub topic: Topic,
    pub allowance: MailAllowance,
    /// Ordered by severity: disabled, failing, recovered.
    pub reports: Vec<Report>,
}

/// Claims one mailbox that has mail due. The claim lasts for `time`, or until the worker leaves or dies.
pub async fn claim(conn: &mut Conn, worker: WorkerId, time: Duration) -> Result<Option<MailboxClaim>> {
    #[derive(QueryableByName)]
    #[diesel(table_name = mailboxes)]
    struct Row {
        address: MailAddress,
        topic: Topic,
        refusals: i32,
        #[diesel(sql_type = BigInt)]
        owed_seconds: i64,
    }
    exclusively(conn, async |conn| {
        let found = conn.optional(sql_file!("mail/claim.sql", worker, signed(time.as_secs()))).await?;
        let Some(Row { address, topic, refusals, owed_seconds }) = found else { return Ok(None) };
        // The alphabetical order of "disabled", "failing" and "recovered" is also their order of severity.
        let sql = "SELECT * FROM hookrail.due_reports($1, $2) ORDER BY news, since, subscription";
        let reports = conn.all(Statement(sql, &[&address, &topic])).await?;
        let owed = Duration::from_secs(unsigned(owed_seconds).into());
        let allowance = MailAllowance { owed, pause: Duration::ZERO, refusals: unsigned(refusals) };
        Ok(Some(MailboxClaim { worker, address, topic, allowance, reports }))
    })
    .await
}

/// What an attempt to send a mail has shown about the mail server.
pub enum ServerFinding {
    Nothing,
    AcceptsMail,
    /// It refused the mail with this reason, which may hold for every mail.
    Fault(String),
}

/// Returns the reason for which a mail still waits, if the server has accepted none since it refused that one.
pub async fn server_fault(conn: &mut Conn) -> Result<Option<String>> {
    #[derive(QueryableByName)]
    #[diesel(table_name = mailboxes)]
    struct Row {
        server_fault: Option<String>,
    }
    let found: Option<Row> = conn.optional(sql_file!("mail/server_fault.sql")).await?;
    Ok(found.and_then(|row| row.server_fault))
}

/// How a claim ends.
pub struct Settlement {
    /// The mailbox's new rate allowance.
    pub allowance: MailAllowance,
    /// The claim's reports are done with, because they were sent or are given up.
    pub is_reported: bool,
    pub finding: ServerFinding,
}

pub async fn release(conn: &mut Conn, claim: &MailboxClaim, settlement: &Settlement) -> Result<()> {
    let Settlement { allowance, is_reported, finding } = settlement;
    let MailboxClaim { worker, address, topic, reports, .. } = claim;
    let change = (
        mailboxes::claimed_by.eq(None::<WorkerId>),
        mailboxes::claimed_until.eq(None::<Timestamp>),
        mailboxes::rested_at.eq(from_now(interval(allowance.owed))),
        mailboxes::next_mail_at.eq(from_now(interval(allowance.pause))),
        mailboxes::refusals.eq(signed(allowance.refusals)),
    );
    exclusively(conn, async |conn| {
        if *is_reported {
            let keys = column(reports, |it| it.subscription);
            let times = column(reports, |it| it.noted_at);
            conn.execute(sql_file!("mail/mark_sent.sql", address, topic, keys, times)).await?;
        }
        match finding {
            ServerFinding::Nothing => {}
            ServerFinding::AcceptsMail => {
                let suspected = mailboxes::table.filter(mailboxes::server_fault.is_not_null());
                conn.execute(diesel::update(suspected).set(mailboxes::server_fault.eq(None::<String>))).await?;
            }
            ServerFinding::Fault(reason) => {
                // The server's text may hold a NUL, which PostgreSQL would refuse at every try.
                let fault = mailboxes::server_fault.eq(reason.replace('\0', ""));
                conn.execute(diesel::update(mailboxes::table.find((address, topic))).set(fault)).await?;
            }
        }
        let ours = mailboxes::table.find((address, topic)).filter(mailboxes::claimed_by.eq(worker));
        conn.execute(diesel::update(ours).set(change)).await.map(drop)
    })
    .await
}
