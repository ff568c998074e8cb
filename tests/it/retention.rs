//! What is removed, and what never is.

use crate::support::*;

fn oldest(worker: &Worker, repository: &str) -> String {
    worker
        .database()
        .connect()
        .value(&format!("SELECT min(sequence) FROM hookrail.events WHERE repository = '{repository}'"))
}

#[test]
fn events_that_a_disabled_paused_or_detached_subscription_waits_for_are_kept() {
    let (worker, [gone, receiver]) =
        (Worker::new().env("HOOKRAIL_EVENT_RETENTION", "1ms"), [Receiver::with_status(410), Receiver::start()]);
    worker.declare(&[worker.entry("detached", "detached", &receiver, json!({}))]);
    let worker = worker.start();
    let api = worker.api();
    api.subscribe("disabled", "disabled", &gone, json!({}));
    api.subscribe("paused", "paused", &receiver, json!({}));
    api.act("paused", "pause");
    worker.declare(&[]);
    api.wait_subscription("detached", json!({"state": "detached", "owner": null}));
    ["disabled", "paused", "detached", "unfollowed"].iter().for_each(|repository| api.publish_many(repository, 100));
    api.wait_subscription("disabled", json!({"state": "disabled"}));
    until("retention to run", || oldest(&worker, "unfollowed").is_empty());
    api.publish("unfollowed", "a");
    until("it to run once more", || oldest(&worker, "unfollowed").is_empty());
    assert_eq!(["disabled", "paused", "detached"].map(|repository| oldest(&worker, repository)), ["1"; 3]);

    gone.answer_status(204);
    api.act("disabled", "resume");
    gone.wait_accepted(100);
    assert_eq!(gone.accepted(), through(100));
    until("the delivered ones to go", || oldest(&worker, "disabled").is_empty());
    assert_eq!(api.publish("disabled", "a"), 101);
}

#[test]
fn a_parked_event_outlives_its_feed_and_reading_below_what_is_kept_is_gone() {
    let (worker, receiver) = (Worker::new().env("HOOKRAIL_EVENT_RETENTION", "1ms").start(), Receiver::with_status(400));
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, json!({"retry": {"limit": 0}}));
    api.publish_event("releases", json!({"action": "a", "data": "kept", "idempotencyKey": "k"}));
    api.wait_cursor("hook", 1);
    api.act("hook", "pause");
    api.publish("releases", "a");
    until("the first event to go", || oldest(&worker, "releases") == "2");

    assert_has(&api.get("/repositories/releases/changes?after=0").refused(410), "oldest that is left is 2");
    assert_eq!(api.items("/repositories/releases/changes?after=1").len(), 1);
    assert_has(&worker.cli(&["changes", "releases", "--json"]).ok(), r#"[{"sequence":"2""#);
    api.post("/subscriptions/hook/replay", json!({"after": "0"})).refused(410);
    receiver.answer_status(204);
    api.post("/subscriptions/hook/parked/1/retry", "").expect(200);
    assert_eq!(receiver.requests()[0].body, receiver.requests()[1].body);
    assert_eq!(api.publish_event("releases", json!({"action": "b", "idempotencyKey": "k"})), 3);
}

/// Replaces the history with 23,000 attempts. In the SQL for the other columns, `n` is each one's number.
fn write_history(sql: &Sql, sequence: &str, last_sequence: &str, has_failed: &str, trigger: &str) {
    sql.run(&format!(
        "DELETE FROM hookrail.attempts;
         INSERT INTO hookrail.attempts (subscription, write, successes, all_failures, sequence, last_sequence, at, duration_ms,
                                        action, error_code, reason, format, trigger)
         SELECT key, n, count(*) FILTER (WHERE NOT failed) OVER earlier, CASE WHEN failed THEN count(*) FILTER (WHERE failed) OVER earlier END,
                {sequence}, {last_sequence}, now() - (n <= 150)::int * interval '8 days' - (23000 - n) * interval '1 ms', 1,
                'a', CASE WHEN failed THEN 'timeout' END, '', 'standard', {trigger}
         FROM generate_series(1, 23000) n, hookrail.subscriptions, LATERAL (SELECT {has_failed} AS failed) f WINDOW earlier AS (ORDER BY n);
         UPDATE hookrail.progress SET writes = 23000, lap = 23000 / 64,
             (successes, all_failures) = (SELECT max(successes), coalesce(max(all_failures), 0) FROM hookrail.attempts);
         UPDATE hookrail.subscriptions SET repeats_checked_to = 'epoch'"
    ));
}

#[test]
fn attempts_go_by_age_and_only_a_tenant_s_failures_and_repeats_by_their_number() {
    let (mut worker, api, _receiver) = subscribed(json!({}));
    api.publish("releases", "a");
    api.wait_cursor("hook", 1);
    let sql = worker.database().connect();
    let mut left_of = |maker: &str, history: [&str; 4], expected: [&str; 2]| {
        worker.stop();
        sql.run(&format!("UPDATE hookrail.subscriptions SET maker = '{maker}'"));
        write_history(&sql, history[0], history[1], history[2], history[3]);
        // Retention removes this last, so it shows that a run is over.
        sql.run("INSERT INTO hookrail.sign_ins VALUES ('x', 'x', false, 'epoch')");
        worker.launch();
        until("retention to run", || sql.value("SELECT count(*) FROM hookrail.sign_ins") == "0");
        let left =
            sql.run("SELECT count(*) FILTER (WHERE error_code IS NULL), count(error_code) FROM hookrail.attempts");
        assert_eq!(left, [expected], "{maker} {history:?}");
    };
    // The first 150 are 8 days old.
    left_of("operator", ["n", "NULL", "n % 2 = 0", "NULL"], ["11425", "11425"]);
    left_of("tenant", ["n", "NULL", "n % 2 = 0", "NULL"], ["11425", "10000"]);
    // Of 12,850 replayed requests before the newest 10,000, only the first of each event or batch stays.
    left_of("tenant", ["n % 1000 + 1", "NULL", "false", "'replay'"], ["11000", "0"]);
    left_of("tenant", ["n % 100 * 20 + 1", "n % 100 * 20 + 20", "false", "'replay'"], ["10100", "0"]);
    left_of("tenant", ["n", "NULL", "false", "'replay'"], ["22850", "0"]);
    left_of("tenant", ["0", "NULL", "false", "'test'"], ["10000", "0"]);
    assert_eq!(oldest(&worker, "releases"), "1");
}

#[test]
fn status_and_the_gauges_show_the_disk_and_who_holds_retention_back() {
    let (worker, receiver) = (Worker::new().env("HOOKRAIL_EVENT_RETENTION", "1ms").start(), Receiver::start());
    let api = worker.api();
    ["holder", "other"].iter().for_each(|id| _ = api.subscribe(id, "releases", &receiver, json!({})));
    api.act("holder", "pause");
    let empty = api.get("/storage").expect(200);
    api.publish_many("releases", 500);
    api.wait_cursor("other", 500);
    let storage = api.get("/storage").expect(200);
    for (kind, name) in [("events", "eventsBytes"), ("history", "historyBytes")] {
        assert!(storage[name].as_u64() > empty[name].as_u64().map(|bytes| bytes + 40_000), "{storage}");
        assert!(worker.metric("hookrail_storage_bytes", &[("kind", kind)]) >= storage[name].as_f64());
    }
    assert_eq!(field(storage["heldBackBy"].as_array().unwrap(), "subscription"), ["holder"]);
    let held = |id| worker.metric("hookrail_retention_held_seconds", &[("subscription", id)]);
    assert!(held("holder") > Some(0.0) && held("other").is_none());
    assert_has(&worker.cli(&["status"]).ok(), "holder (paused) holds retention back at releases:1");
    assert_has(&worker.cli(&["status", "--disk", "--json"]).ok(), "eventsBytes");
}
