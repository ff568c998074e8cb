//! Every advisory lock that Hookrail takes. Each is held until its transaction ends.

use super::conn::Conn;
use super::statement::Statement;
use crate::store::error::Result;

/// The first key of every lock, which keeps ours apart from the application's. It is "hook" in ASCII.
pub const NAMESPACE: i32 = 0x686f_6f6b;

/// The number is the lock's second key. It never changes, since two versions run side by side during an upgrade.
#[derive(Clone, Copy)]
pub enum AdvisoryLock {
    /// Lets one migration run at a time.
    Migration = 1,
    /// Needed to assign sequences. Take it through `hookrail.lock_feeds()`, which also makes the commit durable.
    Feeds = 2,
    /// Keeps the catalogue of actions within its limit.
    Catalogue = 3,
    /// Serializes changes to reports and mailboxes.
    Mail = 4,
    /// Shared by whoever raises or clears alerts, and exclusive for an erasure.
    Alerts = 5,
}

impl AdvisoryLock {
    pub async fn take(self, conn: &mut Conn) -> Result<()> {
        conn.execute(Statement("SELECT pg_advisory_xact_lock($1, $2)", &[&NAMESPACE, &(self as i32)])).await?;
        Ok(())
    }

    pub async fn take_shared(self, conn: &mut Conn) -> Result<()> {
        conn.execute(Statement("SELECT pg_advisory_xact_lock_shared($1, $2)", &[&NAMESPACE, &(self as i32)])).await?;
        Ok(())
    }

    /// The arguments of `pg_advisory_xact_lock`, for the locks that the SQL in `migrations/` takes.
    pub fn sql_arguments(self) -> String {
        format!("{NAMESPACE}, {}", self as i32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_feeds_lock_is_the_one_that_version_1_takes() {
        let call = format!("pg_advisory_xact_lock({})", AdvisoryLock::Feeds.sql_arguments());
        assert!(include_str!("../../../migrations/0001_initial.sql").contains(&call));
    }
}
