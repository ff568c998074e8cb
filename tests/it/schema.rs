//! The schema: that diesel's picture of it is true, and how it is migrated under running programs.

use std::collections::BTreeSet;
use std::fs;

use crate::support::*;

fn at_version_1() -> Database {
    let (database, tables) = (Database::new(), fs::read_to_string(project("migrations/0001_initial.sql")).unwrap());
    database.connect().run(&format!(
        "CREATE SCHEMA hookrail; {tables}
         CREATE TABLE hookrail.migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
         INSERT INTO hookrail.migrations VALUES (1)"
    ));
    database
}

/// Returns each `name -> Type` at the start of `block`, under the name that the column has in the database.
fn declared_columns(block: &str) -> Vec<String> {
    let mut columns = Vec::new();
    let mut sql_name = None;
    for line in block.lines().map(str::trim).take_while(|line| *line != "}") {
        if let Some(attribute) = line.strip_prefix("#[sql_name = \"") {
            sql_name = attribute.strip_suffix("\"]");
        } else if !line.starts_with("//") {
            let (name, sql_type) = line.strip_suffix(',').unwrap().split_once(" -> ").unwrap();
            columns.push(format!("{} -> {sql_type}", sql_name.take().unwrap_or(name)));
        }
    }
    columns
}

#[test]
fn diesel_s_schema_matches_the_database() {
    let worker = Worker::new();
    worker.cli(&["migrate"]).ok();
    let (sql, source) = (worker.database().connect(), fs::read_to_string(project("src/store/schema.rs")).unwrap());
    // Only a worker of version 2 reads this. Were it declared, diesel's `exists` would name it, and it could never go.
    sql.run("ALTER TABLE hookrail.parked DROP COLUMN data");
    let mut compared = BTreeSet::new();
    for block in source.split("\n    hookrail.").skip(1) {
        let (heading, columns) = block.split_once(" {\n").unwrap();
        let (name, primary_key) = heading.split_once(' ').unwrap_or((heading, ""));
        // PostgreSQL does not know which columns of a view may be null.
        let declared = declared_columns(columns).into_iter().map(|column| match column.split_once("Nullable<") {
            Some((start, rest)) if primary_key.is_empty() => format!("{start}{}", &rest[..rest.len() - 1]),
            _ => column,
        });
        let stored = sql.run(&format!(
            "SELECT format(CASE WHEN attnotnull OR relkind = 'v' THEN '%s -> %s' ELSE '%s -> Nullable<%s>' END, attname,
                           CASE typname WHEN 'int8' THEN 'BigInt' WHEN 'int4' THEN 'Integer' WHEN 'bytea' THEN 'Binary'
                                        WHEN '_int8' THEN 'Array<BigInt>' WHEN '_text' THEN 'Array<Text>'
                                        ELSE initcap(typname) END)
             FROM pg_attribute JOIN pg_class c ON c.oid = attrelid JOIN pg_type t ON t.oid = atttypid
             WHERE attrelid = 'hookrail.{name}'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
        ));
        assert_eq!(Vec::from_iter(declared), stored.concat(), "{name}");
        let stored_key = sql.run(&format!(
            "SELECT replace(substr(pg_get_constraintdef(oid), length('PRIMARY KEY ') + 1), '\"', '') FROM pg_constraint
             WHERE conrelid = 'hookrail.{name}'::regclass AND contype = 'p'"
        ));
        assert_eq!(primary_key, stored_key.concat().concat(), "{name}");
        compared.insert(name.to_owned());
    }
    let all =
        sql.run("SELECT relname FROM pg_class WHERE relnamespace = 'hookrail'::regnamespace AND relkind IN ('r', 'v')");
    // Only statements written in SQL use these.
    assert_eq!(
        Vec::from_iter(BTreeSet::from_iter(all.concat()).difference(&compared)),
        ["inbox", "operator_changes", "parked_events", "server_start"]
    );
}

#[test]
fn the_migration_shuts_a_version_1_worker_out_and_fails_no_publisher() {
    let database = at_version_1();
    let (old, application) = (database.connect(), database.connect());
    // How that worker renews a lease, takes one, gives out sequences and begins retention.
    let statements = [
        "UPDATE hookrail.workers SET alive_at = clock_timestamp() WHERE id = 1",
        "UPDATE hookrail.meta SET changed = changed + 1 WHERE only_row",
        "SELECT FROM hookrail.step(NULL, NULL, '{}', '{}', '{}', NULL, '{}')",
        "SELECT key FROM hookrail.subscriptions s, hookrail.progress_of(s.key) WHERE detached_at < now()",
    ];
    statements.into_iter().for_each(|statement| _ = old.run(statement));
    application.run("PREPARE early AS SELECT hookrail.publish('r', 'prepared', '1'::jsonb); BEGIN; EXECUTE early");
    let (worker, other) = (Worker::on(&database), database.connect());
    let mut migration = Process::start(&mut worker.command(&["migrate"]));
    let waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    until("it to wait for the open transaction", || !other.run(waiting).is_empty());
    other.publish("r", "meanwhile");
    application.run("COMMIT");
    assert!(migration.wait().success(), "{}", migration.text());
    application.run("EXECUTE early");
    let worker = worker.start();
    statements.into_iter().for_each(|statement| assert_has(&old.try_run(statement).unwrap_err(), "does not exist"));
    assert_eq!(worker.api().publish("r", "new"), 4);
}

#[test]
fn a_migration_that_waits_for_a_lock_holds_nobody_up() {
    let database = at_version_1();
    let (backup, other) = (database.connect(), database.connect());
    backup.run("BEGIN; LOCK hookrail.workers IN ACCESS SHARE MODE");
    let worker = Worker::on(&database);
    let mut migration = Process::start(&mut worker.command(&["migrate"]));
    let waiting = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
    until("it to wait", || !other.run(waiting).is_empty());
    other.run("SELECT changed FROM hookrail.meta");
    backup.run("COMMIT");
    assert!(migration.wait().success(), "{}", migration.text());
}

#[test]
fn a_running_worker_stops_when_a_newer_one_has_migrated() {
    let (worker, api, _receiver) = subscribed(json!({}));
    let sql = worker.database().connect();
    sql.run("CREATE OR REPLACE FUNCTION hookrail.schema_version() RETURNS integer LANGUAGE sql AS 'SELECT 99'");
    api.post("/repositories/releases/events", json!({"action": "a"})).expect(503);
    worker.wait_health("unavailable");
    assert_has(&worker.log_text(), "restart it with the newest Hookrail");
    let lease = "SELECT heartbeat_at < now() - interval '3 s' FROM hookrail.workers";
    until("its lease to age", || sql.value(lease) == "t");
}
