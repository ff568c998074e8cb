//! The schema. One statement brings any earlier version up to date, whole or not at all, and is
//! safe to run from several workers at once. `migrations/runner.sql` is its frame.

use std::cmp::Ordering;

use diesel::dsl::max;
use diesel::prelude::*;
use diesel::sql_types::{Bool, Nullable, Text};

use super::conn::Conn;
use super::error::Result;
use super::schema::migrations;
use super::statement::sql_file;

macro_rules! files {
    ($($name:literal),+) => {
        &[$(include_str!(concat!("../../migrations/", $name, ".sql"))),+]
    };
}

/// The tables. Append only: a released migration is never edited.
const MIGRATIONS: &[&str] = files!("0001_initial", "0002_history");

/// The functions and views, which are replaced whole when the version rises. So to release an edit of
/// one of them, add a migration, even an empty one.
const FUNCTIONS: &[&str] = files!(
    "functions/time",
    "functions/publish",
    "functions/feeds",
    "functions/lookups",
    "functions/history",
    "functions/sequencing",
    "functions/subscriptions",
    "functions/mail",
    "functions/workers"
);

pub(super) const VERSION: i32 = MIGRATIONS.len() as i32;

/// The statement that migrates, and then lets the `grantees` publish and do nothing else.
pub fn script(grantees: &[String]) -> String {
    let steps = MIGRATIONS.iter().zip(1..).map(|(sql, version)| {
        format!(
            "            IF applied < {version} THEN
                EXECUTE $migration$\n{sql}$migration$;
                INSERT INTO hookrail.migrations (version) VALUES ({version});
            END IF;\n"
        )
    });
    include_str!("../../migrations/runner.sql")
        .replace("{latest}", &VERSION.to_string())
        .replace("{migrations}", String::from_iter(steps).trim_end())
        .replace("{functions}", &FUNCTIONS.join("\n"))
        .replace("{grantees}", &Vec::from_iter(grantees.iter().map(|role| literal(role))).join(", "))
}

/// A string constant in which nothing can end the dollar quotes around it, or look like a driver's placeholder.
fn literal(text: &str) -> String {
    let escape = |c: char| match c.is_ascii_alphanumeric() || c == '_' {
        true => c.to_string(),
        false => format!("\\U{:08X}", u32::from(c)),
    };
    format!("E'{}'", String::from_iter(text.chars().map(escape)))
}

pub async fn run(conn: &mut Conn, grantees: &[String]) -> Result<()> {
    conn.transaction(async |conn| run_within(conn, grantees).await).await
}

/// As [`run`], within the caller's transaction.
pub async fn run_within(conn: &mut Conn, grantees: &[String]) -> Result<()> {
    conn.script(&script(grantees)).await
}

/// What a worker's start would find.
pub enum Schema {
    Absent,
    Current,
    Behind,
    Unusable(String),
}

pub async fn inspect(conn: &mut Conn) -> Result<Schema> {
    #[derive(QueryableByName)]
    struct Server {
        #[diesel(sql_type = Nullable<Text>)]
        problem: Option<String>,
        #[diesel(sql_type = Bool)]
        migrated: bool,
    }
    let applied: Option<i32> = match conn.one(sql_file!("inspect")).await? {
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
