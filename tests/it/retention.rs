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

#[test]
fn at_start_old_attempts_and_all_but_the_newest_10000_successes_go_and_events_stay() {
    let (mut worker, api, _receiver) = subscribed(json!({}));
    api.publish("releases", "a");
    api.wait_cursor("hook", 1);
    worker.stop();
    // A history of 23,000 attempts in which every hundredth failed, and the first 150 are 8 days old.
    let sql = worker.database().connect();
    sql.run(
        "DELETE FROM hookrail.attempts;
         INSERT INTO hookrail.attempts (subscription, write, successes, sequence, at, duration_ms, action, error_code, reason)
         SELECT key, n, n - n / 100, n, now() - (n <= 150)::int * interval '8 days', 1, 'a', CASE WHEN n % 100 = 0 THEN 'timeout' END, ''
         FROM generate_series(1, 23000) n, hookrail.subscriptions;
         UPDATE hookrail.progress SET writes = 23000, lap = 23000 / 64, successes = 22770;
         UPDATE hookrail.events SET stamped_at = now() - interval '10 years'",
    );
    worker.launch();
    let left =
        "SELECT count(*) FILTER (WHERE error_code IS NULL), count(error_code), max(write) FROM hookrail.attempts";
    until("the surplus to go", || sql.run(left) == [["10000", "229", "23000"]]);
    assert_eq!(oldest(&worker, "releases"), "1");

    worker.stop();
    sql.run(
        "UPDATE hookrail.subscriptions SET maker = 'tenant';
         UPDATE hookrail.attempts SET error_code = 'timeout';
         UPDATE hookrail.progress SET successes = 0, unsuccessful_since = now()",
    );
    worker.launch();
    until("a tenant's oldest failures to go", || sql.run(left) == [["0", "10000", "23000"]]);
}
