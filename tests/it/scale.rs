//! Many subscriptions: what is read for a change, and what people are shown.

use crate::support::visitor::Visitor;
use crate::support::*;

fn crowd(worker: &Worker, receiver: &Receiver, count: usize) -> Vec<Value> {
    let usual = worker.entry("x", "x", receiver, json!({}));
    Vec::from_iter(
        (0..count).map(|n| with(usual.clone(), json!({"id": format!("s{n}"), "repository": format!("r{}", n / 5)}))),
    )
}

#[test]
fn a_change_reads_only_the_subscription_that_changed() {
    let (worker, receiver) = (Worker::new(), Receiver::start());
    worker.declare(&crowd(&worker, &receiver, 100));
    let (sql, worker) = (worker.database().connect(), worker.start());
    worker.wait_logs("webhook.started", json!({}), 100);
    // Whatever read this row would fail.
    sql.run("UPDATE hookrail.subscriptions SET id = 'NOT VALID' WHERE id = 's50'");
    let api = worker.api();
    api.subscribe("new", "fresh", &receiver, json!({}));
    api.publish("fresh", "a");
    api.wait_cursor("new", 1);
    api.delete("/subscriptions/new").expect(204);
    worker.wait_log_with("webhook.stopped", json!({"subscription": "new"}));
    assert!(worker.logged("worker.step_failed").is_empty());
}

#[test]
fn a_worker_that_has_missed_forgotten_changes_reads_everything() {
    let (first, receiver) = (Worker::new().start(), Receiver::start());
    let (second, api, sql) = (Worker::on(first.database()).start(), first.api(), first.database().connect());
    ["a", "b"].iter().for_each(|id| _ = api.subscribe(id, "releases", &receiver, json!({})));
    let theirs = second.wait_log("webhook.started")["subscription"].as_str().unwrap().to_owned();
    second.signal(Signal::SIGSTOP);
    api.delete(&format!("/subscriptions/{theirs}")).expect(204);
    sql.run("UPDATE hookrail.meta SET forgotten_changes = change_count; DELETE FROM hookrail.changes");
    second.signal(Signal::SIGCONT);
    second.wait_log_with("webhook.stopped", json!({"subscription": theirs}));
}

#[test]
fn old_changes_are_forgotten() {
    let (worker, receiver) = (Worker::new().env("HOOKRAIL_ATTEMPT_RETENTION", "1s").start(), Receiver::start());
    worker.api().subscribe("ci", "releases", &receiver, json!({}));
    let sql = worker.database().connect();
    until("retention", || sql.value("SELECT count(*) FROM hookrail.changes") == "0");
    worker.api().act("ci", "test");
}

#[test]
fn thousands_are_shared_scraped_and_handed_over_whole() {
    const COUNT: usize = 4500;
    let (first, receiver) = (Worker::new(), Receiver::start());
    let second = Worker::on(first.database());
    [&first, &second].iter().for_each(|worker| _ = worker.declare(&crowd(worker, &receiver, COUNT)));
    let shown =
        |worker: &Worker| worker.metrics().lines().filter(|line| line.starts_with("hookrail_backlog_events{")).count();
    let mut first = first.start();
    assert_eq!(shown(&first), COUNT);
    let second = second.start();
    until("an even split", || (shown(&first), shown(&second)) == (COUNT / 2, COUNT / 2));
    first.stop();
    until("the handover", || shown(&second) == COUNT);
    second.api().publish("r0", "a");
    second.api().publish("r899", "a");
    assert_eq!(receiver.wait(10).len(), 10);
}

#[test]
fn status_counts_many_and_lists_those_in_trouble() {
    let (worker, healthy, refusing) = (Worker::new(), Receiver::start(), Receiver::with_status(422));
    worker.declare(&crowd(&worker, &healthy, 60));
    let worker = worker.start();
    let (api, status) = (worker.api(), |more: &[&str]| worker.cli(&[&["status"], more].concat()).ok());
    assert_has(&status(&[]), "60 subscriptions: 60 active.\nNone needs a look.");

    api.subscribe("broken", "shop", &refusing, json!({"retry": never_again()}));
    api.subscribe("skipper", "shop", &refusing, json!({"retry": never_again(), "name": "The \"Ünique\" one"}));
    api.publish("shop", "a");
    ["broken", "skipper"].iter().for_each(|id| _ = api.wait_subscription(id, json!({"state": "failing"})));
    api.post("/subscriptions/skipper/skip", json!({"sequence": "1"})).expect(200);
    api.act("s7", "pause");
    api.wait_subscription("skipper", json!({"state": "active", "parked": 1}));
    let summary = api.get("/summary").expect(200);
    assert_eq!(field(summary["troubled"].as_array().unwrap(), "id"), ["broken", "s7", "skipper"]);
    let shown = status(&[]);
    assert_has(&shown, "62 subscriptions: 60 active, 1 failing, 1 paused.");
    assert!(shown.contains("broken is failing") && !shown.contains("s8"), "{shown}");
    assert_has(&status(&["--repository", "r1"]), "s8");
    assert_eq!(field(&api.items("/subscriptions?state=paused"), "id"), ["s7"]);
    let slow = Receiver::answering(|_| Reply::hang());
    api.subscribe("slow", "late", &slow, json!({"timeout": "30s"}));
    api.publish("late", "a");
    assert!(!status(&[]).contains("slow"));
    worker
        .database()
        .connect()
        .run("UPDATE hookrail.events SET stamped_at = now() - interval '2 min' WHERE repository = 'late'");
    assert_has(&status(&[]), "slow");
    let console = Visitor::new(&worker, "admin");
    for (text, count) in [("%22%C3%9Cnique%22+ONE", 1), ("SHOP", 2), ("standard", 0), ("r11", 5)] {
        assert_eq!(console.get(&format!("/?q={text}")).body.matches("id=\"row-").count(), count, "{text}");
    }
    assert_eq!(api.get("/summary?repository=shop").expect(200)["troubled"].as_array().unwrap().len(), 2);
    assert_eq!(api.as_role("manage", Some("shop")).get("/summary").expect(200)["failing"], 0);
}
