//! Workers and databases whose clocks are wrong.

use std::process::Command;

use crate::support::*;

/// Makes the worker's wall clock differ from the machine's by `offset`, such as `+40d`.
fn with_clock(worker: Worker, offset: &str) -> Worker {
    let library = run(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])).ok();
    worker.env("LD_PRELOAD", library.trim()).env("FAKETIME", offset).env("FAKETIME_DONT_FAKE_MONOTONIC", 1)
}

fn keeping_30_days(database: &Database) -> Worker {
    Worker::on(database).env("HOOKRAIL_EVENT_RETENTION", "30d").env("HOOKRAIL_ATTEMPT_RETENTION", "30d")
}

/// Delivers three events, and makes the first of them and its attempt 31 days old.
fn with_one_old_event() -> (Database, Receiver) {
    let (mut worker, api, receiver) = subscribed(json!({}));
    api.publish_many("releases", 3);
    api.wait_cursor("hook", 3);
    worker.stop();
    worker.database().connect().run(
        "UPDATE hookrail.events SET stamped_at = stamped_at - interval '31 days' WHERE sequence = 1;
         UPDATE hookrail.attempts SET at = at - interval '31 days' WHERE sequence = 1",
    );
    (worker.database().clone(), receiver)
}

fn kept(sql: &Sql, table: &str) -> Vec<String> {
    sql.run(&format!("SELECT sequence FROM hookrail.{table} ORDER BY 1")).concat()
}

#[track_caller]
fn assert_attempts_are_stamped_by_the_database(worker: &Worker) {
    let sequence = worker.api().publish("releases", "a");
    worker.api().wait_cursor("hook", sequence);
    let is_near = "abs(extract(epoch FROM now() - at)) < 600";
    let sql = worker.database().connect();
    assert_eq!(sql.value(&format!("SELECT {is_near} FROM hookrail.attempts WHERE sequence = {sequence}")), "t");
    assert_has(&worker.wait_health("degraded").to_string(), "clock");
}

#[test]
fn a_worker_whose_clock_is_ahead_goes_by_the_database_s() {
    let (database, _receiver) = with_one_old_event();
    let (worker, sql) = (with_clock(keeping_30_days(&database), "+40d").start(), database.connect());
    until("retention", || kept(&sql, "events").len() < 3);
    assert_eq!([kept(&sql, "events"), kept(&sql, "attempts")], [["2", "3"]; 2]);
    assert_attempts_are_stamped_by_the_database(&worker);
}

#[test]
fn nothing_is_deleted_while_the_database_s_clock_is_far_ahead_of_the_worker_s() {
    let (database, _receiver) = with_one_old_event();
    let worker = with_clock(keeping_30_days(&database), "-365d").start();
    assert_has(&worker.wait_log("webhook.prune_failed").to_string(), "over an hour ahead");
    assert_eq!(kept(&database.connect(), "events"), ["1", "2", "3"]);
    assert_attempts_are_stamped_by_the_database(&worker);
}

#[test]
fn an_interrupted_erasure_is_finished_although_the_clocks_keep_retention_waiting() {
    let (database, _receiver) = with_one_old_event();
    let sql = database.connect();
    // What the erasure of a repository leaves if its worker dies after the first transaction.
    sql.run(
        "DELETE FROM hookrail.progress; DELETE FROM hookrail.subscriptions;
         INSERT INTO hookrail.trims (repository, through, erased) VALUES ('releases', 3, true)",
    );
    let worker = with_clock(keeping_30_days(&database), "-365d").start();
    assert_has(&worker.wait_log("webhook.prune_failed").to_string(), "over an hour ahead");
    assert_eq!([kept(&sql, "events"), kept(&sql, "attempts")], [[""; 0]; 2]);
}

#[test]
fn a_feed_that_is_stamped_in_the_future_is_reported_and_mended() {
    let (worker, api, receiver) = subscribed(json!({"retry": {"limit": 0}}));
    let sql = worker.database().connect();
    let first = api.get(&format!("/repositories/releases/events/{}", api.publish("releases", "right"))).json();
    api.publish("other", "right");
    api.wait_cursor("hook", 1);
    receiver.answer_status(422);
    api.wait_cursor("hook", api.publish("releases", "parked"));
    api.act("hook", "pause");
    // What a clock that was a year ahead during that publish leaves behind.
    for table in ["events WHERE sequence = 2", "parked WHERE true", "feeds WHERE head = 2"] {
        let (table, rows) = table.split_once(' ').unwrap();
        sql.run(&format!("UPDATE hookrail.{table} SET stamped_at = stamped_at + interval '1 year' {rows}"));
    }
    sql.run("SELECT hookrail.publish('releases', 'later') FROM generate_series(1, 10000)");
    assert_eq!(api.publish("releases", "later"), 10_003);
    assert_eq!(worker.wait_log("worker.future_events")["repository"], "releases");
    assert_has(&worker.wait_health("degraded").to_string(), "hookrail restamp");

    assert_has(&worker.cli(&["restamp"]).fails(1), "such as releases");
    let mended: Value = serde_json::from_str(&worker.cli(&["restamp", "--yes", "--json"]).ok()).unwrap();
    assert_eq!(mended["items"], json!([{"repository": "releases", "events": 10_002}]));
    // A row that waited in the inbox while the clock was set right does not bring the trouble back.
    sql.run("INSERT INTO hookrail.inbox (repository, action, published_at) VALUES ('releases', 'a', now() + interval '1 year')");
    api.publish("releases", "right");
    let wrong = "SELECT FROM (SELECT stamped_at, lag(stamped_at) OVER (PARTITION BY repository ORDER BY sequence) FROM hookrail.events
                              UNION ALL SELECT stamped_at, NULL FROM hookrail.parked) stamps
                 WHERE stamped_at > now() + interval '2 s' OR stamped_at <= lag";
    assert_eq!(sql.run(wrong).len(), 0);
    assert_eq!(api.get("/repositories/releases/events/1").json()["timestamp"], first["timestamp"]);
    worker.wait_health("ok");
    assert_has(&worker.cli(&["restamp"]).ok(), "No event is stamped in the future");
}

#[test]
fn a_dead_worker_s_subscriptions_move_although_the_database_s_clock_has_stepped_back() {
    let (mut dead, api, receiver) = subscribed(json!({}));
    api.wait_cursor("hook", api.publish("releases", "a"));
    let (other, sql) = (Worker::on(dead.database()).start(), dead.database().connect());
    dead.kill();
    sql.run("UPDATE hookrail.workers SET heartbeat_at = heartbeat_at + interval '1 hour'");
    receiver.wait_accepted(other.api().publish("releases", "b"));
}

#[test]
fn restamp_refuses_by_a_clock_that_is_behind_and_causes_no_jump() {
    let (mut worker, api, _receiver) = subscribed(json!({}));
    api.publish("releases", "a");
    let sql = worker.database().connect();
    for table in ["events", "feeds"] {
        sql.run(&format!("UPDATE hookrail.{table} SET stamped_at = stamped_at + interval '1 year'"));
    }
    worker.stop();
    let later = with_clock(Worker::on(worker.database()), "+366d");
    assert_has(&later.cli(&["restamp", "--yes"]).fails(1), "Set the wrong clock right first");
    assert_eq!(sql.value("SELECT stamped_at > now() + interval '1 day' FROM hookrail.events"), "t");
    worker.cli(&["restamp", "--yes"]).ok();
    assert_eq!(worker.start().api().publish("releases", "b"), 2);
}

#[test]
fn a_step_of_a_running_worker_s_clock_disables_nothing() {
    let (worker, receiver) = (with_clock(Worker::new(), "").no_env("FAKETIME"), Receiver::with_status(500));
    let offset = worker.write("clock", "+0");
    let worker = worker.env("FAKETIME_TIMESTAMP_FILE", offset.display()).env("FAKETIME_NO_CACHE", 1).start();
    worker.api().subscribe("hook", "releases", &receiver, json!({"disableAfter": "5d"}));
    worker.api().publish("releases", "a");
    receiver.wait(2);
    worker.write("clock", "+40d");
    assert_has(&worker.wait_health("degraded").to_string(), "clock");
    assert_eq!(worker.api().subscription("hook")["state"], "failing");
    assert!(
        worker
            .database()
            .connect()
            .run("SELECT FROM hookrail.attempts WHERE at > now() + interval '1 hour'")
            .is_empty()
    );
}
