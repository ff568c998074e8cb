//! Panics, kills and a database that goes away.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::support::*;

/// All of `1..=last` in order, and no more than so many repeats, each of the request just before it.
#[track_caller]
pub fn assert_whole(receiver: &Receiver, last: u64, most_repeats: usize) {
    receiver.wait_accepted(last);
    let mut sequences = receiver.sequences();
    let requests = sequences.len();
    sequences.dedup();
    assert_eq!(sequences, through(last));
    assert!(requests - sequences.len() <= most_repeats, "{} repeats", requests - sequences.len());
}

#[test]
fn a_delivery_actor_that_panics_resumes_from_its_stored_cursor() {
    let (worker, receiver) = (Worker::new().fragile().start(), Receiver::start());
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, json!({}));
    api.publish_many("releases", 2);
    api.wait_cursor("hook", 2);
    worker.crash("unsaved-hook", "once");
    api.publish_many("releases", 2);
    api.wait_cursor("hook", 4);
    assert_eq!(receiver.sequences(), [1, 2, 3, 3, 4]);
    worker.wait_log_with("webhook.restarted", json!({"actor": "delivery", "subscription": "hook"}));
    worker.wait_log_with("webhook.started", json!({"subscription": "hook", "cursor": "2"}));
    worker.wait_metric("hookrail_actor_restarts_total", &[("actor", "delivery")], 1.0);
}

#[test]
fn one_that_keeps_crashing_backs_off_degrades_health_and_stops_no_other() {
    let worker = Worker::new().fragile().env("HOOKRAIL_ALERT_AFTER", "100ms").start();
    let (api, [sick, well]) = (worker.api(), [(); 2].map(|()| Receiver::start()));
    let cause = worker.crash("delivery-sick", "always");
    api.subscribe("sick", "releases", &sick, json!({}));
    api.subscribe("well", "releases", &well, json!({}));
    let restarts = worker.wait_logs("webhook.restarted", json!({"subscription": "sick"}), 4);
    assert_eq!(Vec::from_iter(restarts.iter().map(|line| &line["pauseMs"])), [100, 200, 400, 800]);
    assert_eq!(worker.health().expect(200)["status"], "degraded");
    assert_eq!(worker.wait_log("worker.alert_raised")["level"], "error");
    api.publish_many("releases", 20);
    assert_whole(&well, 20, 0);

    std::fs::remove_file(cause).unwrap();
    assert_whole(&sick, 20, 0);
    worker.wait_health("ok");
    worker.wait_log("worker.alert_cleared");
    assert_eq!(worker.logged("worker.alert_raised").len(), 1);
}

#[test]
fn every_other_actor_is_replaced_under_load_and_nothing_is_lost() {
    let (worker, receiver) = (Worker::new().fragile().start(), Receiver::start());
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    let (sql, mut published) = (worker.database().connect(), 0);
    for actor in ["feed", "metrics", "sequencer", "recorder", "housekeeper", "supervisor"] {
        worker.crash(actor, "once");
        until(&format!("a new {actor}"), || {
            sql.run("SELECT hookrail.publish('releases', 'a') FROM generate_series(1, 5)");
            published += 5;
            field(&worker.logged("webhook.restarted"), "actor").contains(&actor)
        });
        worker.wait_metric("hookrail_actor_restarts_total", &[("actor", actor)], 1.0);
    }
    sql.publish("releases", "a");
    // Only the supervisor takes a request in flight with it.
    assert_whole(&receiver, published + 1, 1);
    worker.wait_health("ok");
}

#[test]
fn health_is_503_while_a_core_actor_is_away_and_the_worker_is_still_alive() {
    let worker = Worker::new().fragile().start();
    worker.crash("sequencer", "always");
    until("503", || worker.health().status == 503);
    assert_eq!(http::get(worker.address(), "/livez").status, 200);
}

fn kill_again_and_again(mut worker: Worker) {
    const KILLS: usize = 6;
    let receivers =
        [(); 3].map(|()| Receiver::answering(|_| Reply::sleep(Duration::from_millis(1)).then(Reply::status(204))));
    worker
        .declare(&Vec::from_iter((0..3).map(|n| worker.entry(&format!("s{n}"), "releases", &receivers[n], json!({})))));
    worker.launch();
    for round in 0..KILLS {
        worker.api().publish_many("releases", 150);
        receivers[0].wait_accepted(150 * round as u64 + 20 + 9 * round as u64);
        worker.kill();
        worker.launch();
    }
    receivers.iter().for_each(|receiver| assert_whole(receiver, 150 * KILLS as u64, KILLS));
}

#[test]
fn a_kill_repeats_at_most_one_request_a_subscription() {
    kill_again_and_again(Worker::new());
}

#[test]
fn so_does_a_kill_on_the_private_database() {
    kill_again_and_again(Worker::with_private_database());
}

#[test]
fn a_killed_worker_has_its_leases_back_when_it_is_ready_again() {
    let (mut worker, api, _receiver) = subscribed(json!({}));
    worker.wait_started("hook");
    let old = api.subscription("hook")["owner"].clone();
    worker.kill();
    worker.launch();
    let new = worker.logged("worker.started")[1]["worker"].clone();
    assert_ne!(old, new);
    assert_eq!(worker.api().subscription("hook")["owner"], new);
}

#[test]
fn a_clean_stop_finishes_its_request_and_repeats_nothing() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let (mut worker, api, receiver) = subscribed(json!({}));
        receiver.answer(|_| Reply::sleep(Duration::from_millis(400)).then(Reply::status(204)));
        api.publish_many("releases", 3);
        receiver.wait(1);
        worker.signal(signal);
        assert_eq!(worker.wait_exit(), Some(0));
        worker.wait_log_with("webhook.stopped", json!({"subscription": "hook"}));
        worker.wait_log("worker.stopped");
        worker.launch();
        assert_whole(&receiver, 3, 0);
    }
}

#[test]
fn the_worker_outlasts_a_stop_and_a_crash_of_its_database() {
    let mut cluster = Cluster::start();
    let (database, receiver) = (cluster.database(), Receiver::start());
    let mut worker = Worker::on(&database).env("HOOKRAIL_ALERT_AFTER", "100ms").start();
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, json!({}));
    receiver.answer(|_| Reply::sleep(Duration::from_millis(2)).then(Reply::status(204)));
    api.publish_many("releases", 400);
    receiver.wait(20);

    cluster.stop();
    assert_eq!(worker.wait_health("unavailable")["problems"], json!(["the database does not answer"]));
    assert_eq!(http::get(worker.metrics_address(), "/livez").status, 200);
    api.post("/repositories/releases/events", json!({"action": "a"})).refused(503);
    worker.wait_log_with("webhook.step_failed", json!({"errorCode": "unavailable"}));
    worker.wait_log("worker.alert_raised");
    cluster.resume();
    assert_whole(&receiver, 400, 0);
    worker.wait_log("worker.alert_cleared");
    assert_eq!(api.items("/subscriptions/hook/attempts?outcome=failure").len(), 0);

    // A crash may lose the last cursors, and no more than that.
    let done = AtomicBool::new(false);
    let acknowledged = std::thread::scope(|threads| {
        let publisher = threads.spawn(|| {
            let publish = || api.post("/repositories/releases/events", json!({"action": "a"}));
            let answers = std::iter::repeat_with(publish).take_while(|_| !done.load(Ordering::Relaxed));
            answers.filter(|answer| answer.status == 201).count()
        });
        receiver.wait_accepted(430);
        cluster.crash();
        cluster.resume();
        done.store(true, Ordering::Relaxed);
        publisher.join().unwrap()
    });
    worker.wait_health("ok");
    let last = eventually("a publish", || {
        api.post("/repositories/releases/events", json!({"action": "a"})).json()["sequence"].as_str()?.parse().ok()
    });
    assert!(last > 400 + acknowledged as u64);
    api.wait_cursor("hook", last);
    let mut seen = std::collections::HashSet::new();
    assert_eq!(
        Vec::from_iter(receiver.sequences().into_iter().filter(|sequence| seen.insert(*sequence))),
        through(last)
    );

    cluster.stop();
    worker.stop();
}
