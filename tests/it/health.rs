//! What the worker says and does while its database is locked, full, slow or refusing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::support::pgbouncer::PgBouncer;
use crate::support::*;

fn impatient() -> Worker {
    Worker::new().env("HOOKRAIL_ALERT_AFTER", "1s")
}

/// Has every insert into a table run this PL/pgSQL first.
fn before_insert(sql: &Sql, table: &str, code: &str) {
    sql.run(&format!(
        "CREATE FUNCTION public.before_{table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {code}; RETURN NEW; END $$;
         CREATE TRIGGER fault BEFORE INSERT ON hookrail.{table} FOR EACH ROW EXECUTE FUNCTION public.before_{table}()"
    ));
}

/// All three reports name the problem, and go on doing so through many heartbeats and idle steps.
#[track_caller]
fn assert_stays_unavailable(worker: &Worker, problem: &str, mut meanwhile: impl FnMut()) {
    worker.wait_health("unavailable");
    worker.wait_metric("hookrail_problem", &[("problem", problem)], 1.0);
    let began = Instant::now();
    while began.elapsed() < Duration::from_secs(10) {
        assert_eq!(worker.health().status, 503);
        meanwhile();
        thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(worker.metric("hookrail_database_up", &[]), Some(0.0));
    assert_eq!(worker.logged("worker.alert_raised").len(), 1);
    assert!(worker.logged("worker.alert_cleared").is_empty());
}

#[test]
fn a_locked_table_is_ill_health_and_takes_no_more_connections() {
    let (worker, receiver) = (impatient().start(), Receiver::start());
    let (api, locker, watcher) = (worker.api(), worker.database().connect(), worker.database().connect());
    api.subscribe("hook", "releases", &receiver, json!({}));
    locker.run("BEGIN; LOCK hookrail.events");
    // Nobody has tried to publish yet.
    assert_has(worker.wait_log("worker.alert_raised")["cause"].as_str().unwrap(), "hookrail.events");
    watcher.publish("releases", "waiting");

    let ours =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'hookrail'";
    let (mut most, done) = (0, AtomicBool::new(false));
    let until = Instant::now() + wait::WAIT_LIMIT;
    thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                while !done.load(Ordering::Relaxed) && Instant::now() < until {
                    api.get("/repositories/releases/changes").expect(503);
                    worker.metrics();
                }
            });
        }
        assert_stays_unavailable(&worker, "locked", || most = most.max(watcher.value(ours).parse().unwrap()));
        done.store(true, Ordering::Relaxed);
    });
    assert!((7..=15).contains(&most), "{most} connections");
    locker.run("COMMIT");
    receiver.wait_accepted(1);
    worker.wait_log("worker.alert_cleared");
    worker.wait_health("ok");
}

#[test]
fn a_full_disk_is_ill_health_until_events_fit_again_though_nobody_publishes() {
    let worker = impatient().start();
    let (api, sql) = (worker.api(), worker.database().connect());
    before_insert(&sql, "events", "IF length(NEW.data) > 100 THEN RAISE disk_full; END IF");
    api.post("/repositories/r/events", json!({"action": "a", "data": "x".repeat(200)})).expect(503);
    // A small event still fits, which does not make the worker well.
    assert_eq!(api.publish("r", "small"), 1);
    assert_stays_unavailable(&worker, "publishing", || ());
    sql.run("DROP TRIGGER fault ON hookrail.events");
    worker.wait_health("ok");
    assert_eq!(api.publish("r", "next"), 2);
    assert_eq!(sql.value("SELECT count(*) FROM hookrail.events"), "2");
}

#[test]
fn outcomes_that_cannot_be_saved_are_ill_health_while_publishing_works() {
    let (worker, receiver) = (impatient().start(), Receiver::start());
    let (api, sql) = (worker.api(), worker.database().connect());
    api.subscribe("hook", "releases", &receiver, json!({}));
    before_insert(&sql, "attempts", "RAISE disk_full");
    api.publish_many("releases", 2);
    assert_stays_unavailable(&worker, "delivering", || _ = api.publish("other", "a"));
    sql.run("DROP TRIGGER fault ON hookrail.attempts");
    worker.wait_health("ok");
    api.wait_cursor("hook", 2);
    assert_eq!(receiver.sequences(), [1, 2]);
}

#[test]
fn a_violated_constraint_is_internal_and_ill_health_only_if_no_event_passes() {
    let worker = impatient().start();
    let (api, sql) = (worker.api(), worker.database().connect());
    sql.run("ALTER TABLE hookrail.events ADD CONSTRAINT not_that CHECK (action <> 'that')");
    let answer = api.post("/repositories/r/events", json!({"action": "that", "data": "private"}));
    assert_eq!((answer.expect(500)["code"].clone(), answer.headers.get("retry-after")), (json!("internal"), None));
    let logged = worker.wait_log_with("worker.step_failed", json!({"errorCode": "internal"}));
    assert_has(logged["reason"].as_str().unwrap(), "not_that");
    assert!(!logged.to_string().contains("private") && !answer.body.contains("not_that"));
    assert_eq!(api.publish("r", "this"), 1);

    sql.run("ALTER TABLE hookrail.events ADD CONSTRAINT nothing CHECK (false) NOT VALID");
    api.post("/repositories/r/events", json!({"action": "that"})).expect(500);
    assert_has(worker.wait_log("worker.alert_raised")["cause"].as_str().unwrap(), "nothing");
    sql.run("ALTER TABLE hookrail.events DROP CONSTRAINT nothing");
    worker.wait_health("ok");
}

#[test]
fn a_damaged_subscription_degrades_the_worker_and_stops_no_other() {
    let (mut worker, receiver) = (impatient().start(), Receiver::start());
    ["damaged", "whole"].into_iter().for_each(|id| _ = worker.api().subscribe(id, id, &receiver, json!({})));
    worker.stop();
    worker.database().connect().run("UPDATE hookrail.subscriptions SET rules = '{' WHERE id = 'damaged'");
    worker.launch();
    receiver.wait_accepted(worker.api().publish("whole", "a"));
    assert_eq!(worker.wait_log("worker.alert_raised")["problem"], "internal");
    assert_eq!(worker.health().expect(200)["status"], "degraded");
}

#[test]
fn a_statement_that_is_given_up_is_cancelled_and_a_slow_one_gets_through_in_the_end() {
    let worker = Worker::new().start();
    let (api, sql) = (worker.api(), worker.database().connect());
    before_insert(&sql, "tokens", "PERFORM pg_sleep(NEW.name::float)");
    let sleepers = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    let make_token = |seconds: &str| api.post("/tokens", json!({"name": seconds, "role": "read"})).status;
    assert_eq!(make_token("600"), 503);
    until("the statement to be cancelled", || sql.run(sleepers).is_empty());
    assert_eq!([make_token("0"), make_token("6")], [201, 201]);
}

#[test]
fn a_survey_and_retention_that_need_longer_than_other_statements_finish() {
    let (mut worker, receiver) = (Worker::new().start(), Receiver::start());
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.api().publish("releases", "old");
    worker.api().wait_cursor("hook", 1);
    worker.stop();
    let sql = worker.database().connect();
    // The survey and retention's scan of attempts each take 6 s over a second subscription.
    sql.run(
        "CREATE FUNCTION public.slowly() RETURNS boolean LANGUAGE sql AS 'SELECT true FROM pg_sleep(6)';
         INSERT INTO hookrail.subscriptions (id, repository, maker, rules, detached_at)
         SELECT 'filed', 'other', 'file', rules, now() FROM hookrail.subscriptions;
         INSERT INTO hookrail.progress (subscription, cursor) SELECT max(key), 0 FROM hookrail.subscriptions;
         CREATE OR REPLACE FUNCTION hookrail.current_progress(key bigint) RETURNS SETOF hookrail.progress LANGUAGE sql STABLE AS $$
             SELECT * FROM hookrail.progress p WHERE p.subscription = key AND (
                 key = 1 OR current_query() !~ 'declared_by|attempts from before' OR public.slowly()) $$",
    );
    let worker = worker.env("HOOKRAIL_ATTEMPT_RETENTION", "1s").start();
    until("retention", || sql.value("SELECT count(*) FROM hookrail.attempts") == "0");
    receiver.wait_accepted(worker.api().publish("releases", "new"));
    assert_has(&worker.log_text(), "no answer within 5 s");
    assert!(worker.logged("webhook.prune_failed").is_empty());
}

#[test]
fn a_missing_subscription_file_is_ill_health_and_nothing_is_forgotten() {
    let (mut worker, receiver) = (impatient().env("HOOKRAIL_EVENT_RETENTION", "1s"), Receiver::start());
    let (entries, sql) = ([worker.entry("hook", "releases", &receiver, json!({}))], worker.database().connect());
    let file = worker.declare(&entries);
    worker.launch();
    worker.stop();
    std::fs::remove_file(&file).unwrap();
    assert_has(&worker.cli(&["check"]).fails(1), "the subscription file is missing");

    worker.launch();
    assert_has(&worker.wait_health("degraded").to_string(), "the subscription file is missing");
    assert_eq!(worker.wait_log("worker.alert_raised")["problem"], "file_missing");
    let a_week_passes = || {
        sql.run("UPDATE hookrail.subscriptions SET detached_at = detached_at - interval '8 days'");
        // Retention has run from its start by the time that a second event is gone.
        for _ in 0..2 {
            worker.api().publish("unfollowed", "a");
            until("retention", || sql.run("SELECT FROM hookrail.events WHERE repository = 'unfollowed'").is_empty());
        }
    };
    worker.api().publish("releases", "waiting");
    a_week_passes();
    worker.declare(&entries);
    worker.api().wait_cursor("hook", 1);
    worker.wait_health("ok");

    // An empty list is meant, and its week begins then.
    worker.stop();
    std::fs::remove_file(&file).unwrap();
    worker.launch();
    worker.wait_health("degraded");
    worker.declare(&[]);
    worker.wait_health("ok");
    until("it to be forgotten", || {
        sql.run("UPDATE hookrail.subscriptions SET detached_at = detached_at - interval '8 days'");
        !worker.logged("webhook.pruned").is_empty()
    });
}

#[test]
fn behind_a_pooler_the_server_ends_a_statement_that_was_given_up() {
    let database = Database::new();
    let pooler = PgBouncer::before(&database);
    let worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", database.url_through(pooler.port)).start();
    let (api, sql) = (worker.api(), database.connect());
    before_insert(&sql, "tokens", "PERFORM pg_sleep(CASE NEW.name WHEN 'slow' THEN 7 ELSE 600 END)");
    api.post("/tokens", json!({"name": "endless", "role": "read"})).expect(503);
    let sleeping = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    until("the statement to end", || sql.run(sleeping).is_empty());
    // The statement has earned a longer timeout, which the server must allow too.
    api.post("/tokens", json!({"name": "slow", "role": "read"})).expect(201);
    assert!(!pooler.process.text().contains("cancel"), "{}", pooler.process.text());
}

#[test]
fn locked_tokens_are_ill_health_which_check_reports_too() {
    let worker = Worker::new().start();
    let locker = worker.database().connect();
    locker.run("BEGIN; LOCK hookrail.tokens");
    worker.wait_metric("hookrail_problem", &[("problem", "locked")], 1.0);
    assert_has(&worker.cli(&["check"]).fails(1), "another session has locked a table");
    locker.run("COMMIT");
    worker.wait_health("ok");
    worker.cli(&["check"]).ok();
}

#[test]
fn calls_that_take_all_of_the_api_s_connections_stop_no_publish() {
    let worker = Worker::new().start();
    let (api, sql) = (worker.api(), worker.database().connect());
    let (publisher, admins) = (api.as_role("publish", None), [api.as_role("admin", None), api.as_role("admin", None)]);
    before_insert(&sql, "tokens", "PERFORM pg_sleep(600)");
    let sleepers = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    thread::scope(|scope| {
        for admin in admins.iter().cycle().take(12) {
            scope.spawn(|| admin.post("/tokens", json!({"name": "slow", "role": "read"})).expect(503));
        }
        until("the calls to be stuck", || sql.run(sleepers).len() >= 5);
        let stuck = sql.run(&sleepers.replace("SELECT", "SELECT pid"));
        assert_eq!(publisher.publish("r", "a"), 1);
        assert_eq!(sql.run(&sleepers.replace("SELECT", "SELECT pid")), stuck, "the publish waited for them");
    });
}
