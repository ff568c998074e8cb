//! Creates and upgrades the schema. One SQL statement brings any earlier version up to date atomically, and is
//! safe to run from several workers at once. `migrations/runner.sql` is the template of that statement, and
//! [`script`] fills in the names in braces, there and in the functions.

use std::cmp::Ordering;

use diesel::dsl::max;
use diesel::prelude::*;
use diesel::sql_types::{Bool, Nullable, Text};

use super::advisory_lock::AdvisoryLock;
use super::conn::Conn;
use super::statement::sql_file;
use crate::store::error::Result;
use crate::store::schema::migrations;

macro_rules! migration_files {
    ($($name:literal),+) => {
        &[$(include_str!(concat!("../../../migrations/", $name, ".sql"))),+]
    };
}

/// The migrations of the tables, oldest first. A released migration is never edited.
const MIGRATIONS: &[&str] = migration_files!("0001_initial", "0002_history", "0003_commit_order");

/// The functions and views, which are all created anew when the version rises. To release an edit of one
/// of them, or of [`TEST_HELPERS`], add a migration, even an empty one.
const FUNCTIONS: &[&str] = migration_files!(
    "functions/time",
    "functions/publish",
    "functions/feeds",
    "functions/lookups",
    "functions/continuity",
    "functions/examine",
    "functions/sequencing",
    "functions/subscriptions",
    "functions/operator_changes",
    "functions/mail",
    "functions/workers",
    // This comes last, since it locks the inbox.
    "functions/commit_order"
);

/// The view `hookrail.published` and `hookrail.reset()`, for an application's own tests.
const TEST_HELPERS: &str = include_str!("../../../migrations/test_helpers.sql");

pub(in crate::store) const VERSION: i32 = MIGRATIONS.len() as i32;

/// Returns the statement that migrates and then lets the `grantees` publish. With `for_tests` it also adds the
/// test helpers, and lets the `grantees` use them.
pub fn script(grantees: &[String], for_tests: bool) -> String {
    let steps = MIGRATIONS.iter().zip(1..).map(|(sql, version)| {
        format!(
            "            IF applied < {version} THEN
                EXECUTE $migration$\n{sql}$migration$;
                INSERT INTO hookrail.migrations (version) VALUES ({version});
            END IF;\n"
        )
    });
    include_str!("../../../migrations/runner.sql")
        .replace("{latest}", &VERSION.to_string())
        .replace("{migrations}", String::from_iter(steps).trim_end())
        .replace("{functions}", &FUNCTIONS.join("\n"))
        .replace("{migration_lock}", &AdvisoryLock::Migration.sql_arguments())
        .replace("{feeds_lock}", &AdvisoryLock::Feeds.sql_arguments())
        .replace("{test_helpers}\n", if for_tests { TEST_HELPERS } else { "" })
        .replace("{grantees}", &Vec::from_iter(grantees.iter().map(|role| literal(role))).join(", "))
}

/// Quotes `text` as an SQL string in which nothing can end the dollar quotes around it, or look like a driver's
/// placeholder.
fn literal(text: &str) -> String {
    let mut escaped = String::new();
    for c in text.chars() {
        if c.is_ascii_alphanumeric() || c == '_' {
            escaped.push(c);
        } else {
            escaped += &format!("\\U{:08X}", u32::from(c));
        }
    }
    format!("E'{escaped}'")
}

/// Migrates in a transaction of its own, and lets the `grantees` publish.
pub async fn run(conn: &mut Conn, grantees: &[String]) -> Result<()> {
    conn.transaction(async |conn| run_within(conn, grantees).await).await
}

/// As [`run`], within the caller's transaction.
pub async fn run_within(conn: &mut Conn, grantees: &[String]) -> Result<()> {
    conn.script(&script(grantees, false)).await
}

/// As [`run`], and adds the test helpers. Fails on a database that has subscriptions and never had the helpers.
pub async fn run_for_tests(conn: &mut Conn, grantees: &[String]) -> Result<()> {
    conn.transaction(async |conn| conn.script(&script(grantees, true)).await).await
}

/// The state of a database's schema, compared with this program's version.
pub enum Schema {
    Absent,
    Current,
    Behind,
    /// No worker could start on this database, for the reason given.
    Unusable(String),
}

/// Finds the state of the schema, and changes nothing.
pub async fn inspect(conn: &mut Conn) -> Result<Schema> {
    #[derive(QueryableByName)]
    struct Server {
        #[diesel(sql_type = Nullable<Text>)]
        problem: Option<String>,
        #[diesel(sql_type = Bool)]
        migrated: bool,
    }
    let applied: Option<i32> = match conn.one(sql_file!("migrate/inspect.sql")).await? {
        Server { problem: Some(problem), .. } => return Ok(Schema::Unusable(problem)),
        Server { migrated: false, .. } => return Ok(Schema::Absent),
        Server { migrated: true, .. } => conn.one(migrations::table.select(max(migrations::version))).await?,
    };
    Ok(match applied.unwrap_or(0).cmp(&VERSION) {
        Ordering::Less => Schema::Behind,
        Ordering::Equal => Schema::Current,
        Ordering::Greater => Schema::Unusable("its schema was made by a newer Hookrail".into()),
    })
}
