//! The schema. One statement brings any earlier version up to date, whole or not at all, and is
//! safe to run from several workers at once.

use super::{Conn, Result};

/// Append only: a released migration is never edited.
const MIGRATIONS: &[&str] = &[include_str!("../../migrations/0001_initial.sql")];

pub fn script() -> String {
    let latest = MIGRATIONS.len();
    let steps = MIGRATIONS.iter().zip(1..).map(|(sql, version)| {
        format!(
            "    IF applied < {version} THEN
        EXECUTE $migration$\n{sql}$migration$;
        INSERT INTO hookrail.migrations (version) VALUES ({version});
    END IF;\n"
        )
    });
    format!(
        "DO $hookrail$
DECLARE
    applied integer;
BEGIN
    IF current_setting('server_version_num')::integer < 140000 THEN
        RAISE EXCEPTION 'Hookrail needs PostgreSQL 14 or later, and this is %', current_setting('server_version');
    ELSIF current_setting('server_encoding') <> 'UTF8' THEN
        RAISE EXCEPTION 'Hookrail needs a database with the encoding UTF8, and this one has %', current_setting('server_encoding');
    END IF;
    PERFORM pg_advisory_xact_lock(1752133483, 1);
    -- IF NOT EXISTS would ask for the right to create even when there is nothing to do.
    IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = 'hookrail') THEN
        CREATE SCHEMA hookrail;
    END IF;
    IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = 'hookrail' AND tablename = 'migrations') THEN
        CREATE TABLE hookrail.migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
    END IF;
    SELECT coalesce(max(version), 0) INTO applied FROM hookrail.migrations;
    IF applied > {latest} THEN
        RAISE EXCEPTION 'the schema has version %, and this Hookrail knows only {latest}: run the newer Hookrail', applied;
    END IF;
{}END $hookrail$;\n",
        steps.collect::<String>()
    )
}

/// Lets a role publish, and nothing else.
pub fn grant_script(role: &str) -> String {
    let role = format!("\"{}\"", role.replace('"', "\"\""));
    let overloads = ["text", "json", "jsonb"].map(|data| {
        format!("GRANT EXECUTE ON FUNCTION hookrail.publish(text, text, {data}, text, text, text, text) TO {role};\n")
    });
    format!("GRANT USAGE ON SCHEMA hookrail TO {role};\n{}", overloads.concat())
}

pub async fn run(conn: &mut Conn) -> Result<()> {
    conn.script(&script()).await
}

pub async fn grant(conn: &mut Conn, role: &str) -> Result<()> {
    conn.script(&grant_script(role)).await
}

/// What a worker's start would find.
pub enum Schema {
    Absent,
    Current,
    Behind,
    Unusable(String),
}

pub async fn inspect(conn: &mut Conn) -> Result<Schema> {
    let sql = "
        SELECT CASE WHEN current_setting('server_version_num')::integer < 140000 THEN 'it is older than PostgreSQL 14'
                    WHEN current_setting('server_encoding') <> 'UTF8' THEN 'its encoding is not UTF8'
                    WHEN to_regnamespace('hookrail') IS NULL AND NOT has_database_privilege(current_database(), 'CREATE')
                    THEN 'this role may not create the schema hookrail' END AS problem,
               EXISTS (SELECT FROM pg_tables WHERE schemaname = 'hookrail' AND tablename = 'migrations') AS migrated";
    let applied = match conn.one(sql, &[], |row| Ok((row.get("problem")?, row.get("migrated")?))).await? {
        (Some(problem), _) => return Ok(Schema::Unusable(problem)),
        (None, false) => return Ok(Schema::Absent),
        (None, true) => {
            let sql = "SELECT coalesce(max(version), 0) AS version FROM hookrail.migrations";
            conn.one(sql, &[], |row| row.count("version")).await? as usize
        }
    };
    Ok(match applied.cmp(&MIGRATIONS.len()) {
        std::cmp::Ordering::Less => Schema::Behind,
        std::cmp::Ordering::Equal => Schema::Current,
        std::cmp::Ordering::Greater => Schema::Unusable("its schema was made by a newer Hookrail".into()),
    })
}
