//! The orders `key` and `none`.

use std::collections::HashMap;
use std::time::Duration;

use crate::support::*;

fn key_of(request: &Request) -> String {
    request.json()["key"].as_str().unwrap_or_default().to_owned()
}

/// One event for each key, in requests of 1000.
fn publish<K: ToString>(api: &Api, keys: impl IntoIterator<Item = K>) {
    let events = Vec::from_iter(keys.into_iter().map(|key| json!({"action": "a", "key": key.to_string()})));
    events.chunks(1000).for_each(|some| _ = api.post("/repositories/releases/events", Value::from(some)).expect(201));
}

fn refuse_bad_keys(receiver: &Receiver, status: u16) {
    receiver.answer(move |request| Reply::status(if request.body.contains(r#""key":"bad"#) { status } else { 204 }));
}

/// Each event was accepted once, and those of a key in order.
#[track_caller]
fn assert_whole_and_in_key_order(receiver: &Receiver, count: u64) {
    let mut last = HashMap::new();
    for request in receiver.requests().iter().filter(|request| request.was_accepted()) {
        assert!(last.insert(key_of(request), request.sequence()) < Some(request.sequence()), "{request:?}");
    }
    let mut accepted = receiver.accepted();
    accepted.sort_unstable();
    assert_eq!(accepted, through(count));
}

fn sorted(mut sequences: Vec<u64>) -> Vec<u64> {
    sequences.sort_unstable();
    sequences
}

#[test]
fn each_key_has_one_request_out_and_events_without_one_are_one_key() {
    for (order, first_round) in [("key", [1, 3, 4, 7]), ("none", [1, 2, 3, 4])] {
        let (_worker, api, receiver) = subscribed(json!({"order": order, "concurrency": 4}));
        let gate = receiver.hold(204);
        publish(&api, ["a", "a", "", "b", "", "b", "c", "d"]);
        receiver.wait(4);
        assert_eq!(api.act("hook", "pause")["backlog"], 8);
        gate.open();
        api.wait_subscription("hook", json!({"backlog": 4, "cursor": if order == "key" { "1" } else { "4" }}));
        assert_eq!(sorted(receiver.sequences()), first_round);
        api.act("hook", "resume");
        api.wait_cursor("hook", 8);
        assert_eq!((sorted(receiver.sequences()), receiver.connections()), (through(8), 4));
        assert_eq!(api.attempts("hook").len(), 8);
    }
}

#[test]
fn a_stuck_key_holds_up_only_itself_through_a_restart_and_is_shown_and_skipped() {
    let (mut worker, receiver) = (Worker::new().env("HOOKRAIL_ALERT_AFTER", "1ms").start(), Receiver::start());
    worker.api().subscribe("hook", "releases", &receiver, json!({"order": "key", "retry": never_again()}));
    receiver.answer(|request| Reply::status(if [2, 3].contains(&request.sequence()) { 422 } else { 204 }));
    publish(
        &worker.api(),
        (0..6000).map(|n| ["ok".to_owned() + &(n % 50).to_string(), "bad".into(), String::new()][n % 3].clone()),
    );
    let stuck = json!({"state": "failing", "cursor": "1", "backlog": 4000, "stuck": 2, "failingSequence": "2"});
    worker.api().wait_subscription("hook", stuck);
    worker.wait_log("webhook.alert_raised");

    worker.restart();
    let api = worker.api();
    publish(&api, ["ok", "bad"]);
    receiver.wait_accepted(6001);
    api.wait_subscription("hook", json!({"backlog": 4001}));
    let stuck = api.items("/subscriptions/hook/stuck");
    let expected = json!({"key": "bad", "sequence": "2", "tries": 1, "errorCode": "http_4xx", "waiting": 2000});
    assert_eq!(with(stuck[0].clone(), expected), stuck[0]);
    assert_eq!(
        (&stuck[1]["key"], &stuck[1]["waiting"], stuck[1]["nextAttemptAt"].is_string()),
        (&Value::Null, &json!(1999), true)
    );
    assert_eq!(api.get("/subscriptions/hook/stuck?limit=1").expect(200)["next"], "2");
    for command in ["status", "stuck"] {
        assert_has(&worker.cli(&[command, "hook"]).ok(), "bad ");
    }

    assert_has(&api.post("/subscriptions/hook/skip", json!({"sequence": "5"})).refused(409), "is not stuck");
    api.post("/subscriptions/hook/skip", json!({"sequence": "2"})).expect(200);
    api.wait_subscription("hook", json!({"state": "failing", "cursor": "2", "backlog": 2000, "stuck": 1, "parked": 1}));
    worker.wait_metric("hookrail_parked_events", &[("subscription", "hook")], 1.0);
    assert!(worker.logged("webhook.alert_cleared").is_empty());
    receiver.answer_status(204);
    api.act("hook", "retry");
    api.wait_subscription("hook", json!({"state": "active", "cursor": "6002", "backlog": 0}));
    worker.wait_log("webhook.alert_cleared");
    assert_eq!(receiver.count(), 6003);
    assert_eq!(field(&api.items("/subscriptions/hook/parked"), "key"), ["bad"]);
    assert_eq!(worker.database().connect().value("SELECT count(*) FROM hookrail.lagging"), "0");
}

#[test]
fn a_thousand_stuck_keys_hold_up_no_other() {
    let (_worker, api, receiver) = subscribed(json!({"order": "key", "retry": never_again()}));
    refuse_bad_keys(&receiver, 500);
    api.act("hook", "pause");
    publish(&api, (0..2000).map(|n| format!("bad{}", n % 1000)).chain((0..1000).map(|n| format!("ok{n}"))));
    api.act("hook", "resume");
    api.wait_subscription("hook", json!({"stuck": 1000, "backlog": 2000, "cursor": "0"}));
    publish(&api, ["ok"]);
    receiver.wait_accepted(3001);
    receiver.answer_status(204);
    api.act("hook", "retry");
    api.wait_subscription("hook", json!({"cursor": "3001", "state": "active"}));
    assert_whole_and_in_key_order(&receiver, 3001);
}

#[test]
fn a_few_unkeyed_events_are_found_among_very_many_others() {
    let (worker, api, receiver) = subscribed(json!({"order": "key", "retry": never_again(), "actions": ["a"]}));
    receiver.answer_status(422);
    publish(&api, [""]);
    let others = "SELECT hookrail.publish('releases', 'unwanted', key => 'k') FROM generate_series(1, 25000)";
    worker.database().connect().run(others);
    publish(&api, [""]);
    api.wait_subscription("hook", json!({"stuck": 1, "backlog": 2}));
    receiver.answer_status(204);
    api.act("hook", "retry");
    api.wait_cursor("hook", 25002);
    assert_eq!(receiver.accepted(), [1, 25002]);
}

#[test]
fn a_crash_repeats_what_was_in_flight_and_a_handover_nothing() {
    let (mut worker, api, receiver) = subscribed(json!({"order": "key", "concurrency": 8}));
    receiver.answer(|request| if request.sequence() % 50 == 0 { Reply::hang() } else { Reply::status(204) });
    publish(&api, (0..1000).map(|n| n % 37));
    let hanging =
        || sorted(receiver.requests().iter().filter(|it| !it.was_accepted()).map(Request::sequence).collect());
    until("every slot to hang", || hanging().len() == 8);
    api.wait_subscription("hook", json!({"backlog": 1000 - receiver.accepted().len()}));
    worker.kill();

    receiver.answer(|_| Reply::sleep(Duration::from_millis(20)).then(Reply::status(204)));
    worker.launch();
    let other = Worker::on(worker.database()).start();
    receiver.wait(receiver.count() + 20);
    worker.stop();
    other.api().wait_cursor("hook", 1000);
    assert_whole_and_in_key_order(&receiver, 1000);
    assert_eq!(receiver.count(), 1008);
}

#[test]
fn a_receiver_that_is_down_gets_one_request_a_pause() {
    let (mut worker, api, receiver) = subscribed(json!({"order": "key", "concurrency": 4, "retry": never_again()}));
    receiver.answer_status(502);
    publish(&api, 0..100);
    api.wait_subscription("hook", json!({"waitsFor": "receiver"}));
    assert_has(&worker.cli(&["status"]).ok(), "the receiver seems down");
    worker.restart();
    let (api, before) = (worker.api(), receiver.count());
    assert!((12..=16).contains(&before), "{before}");
    for round in 1..=3 {
        api.act("hook", "retry");
        api.wait_subscription("hook", json!({"failures": before + round}));
    }
    api.act("hook", "test");
    let mut tried = sorted(receiver.sequences());
    tried.dedup();
    assert_eq!((receiver.count(), tried.len()), (before + 4, before + 4));

    receiver.answer_status(204);
    api.act("hook", "retry");
    api.wait_subscription("hook", json!({"state": "active", "cursor": "100"}));
}

#[test]
fn a_429_for_one_key_pauses_all() {
    let (_worker, api, receiver) = subscribed(json!({"order": "key", "retry": never_again()}));
    receiver.answer(|_| Reply::new(429, &[("Retry-After", "3000")], ""));
    publish(&api, ["a"]);
    api.wait_subscription("hook", json!({"stuck": 1}));
    receiver.answer_status(204);
    publish(&api, ["b", "c"]);
    api.act("hook", "test");
    assert_eq!(receiver.sequences(), [1, 0]);
    api.act("hook", "retry");
    api.wait_cursor("hook", 3);
}

#[test]
fn a_change_of_order_waits_for_what_was_begun_and_repeats_nothing() {
    let (worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    let change = |fields: Value| api.patch("/subscriptions/hook", fields).expect(200);
    refuse_bad_keys(&receiver, 422);
    publish(&api, ["bad", "a", "bad", "a"]);
    api.wait_subscription("hook", json!({"stuck": 1}));
    assert_eq!(api.items("/subscriptions/hook/stuck")[0]["waiting"], 3);
    assert_eq!(change(json!({"order": "key"}))["finishingOrder"], Value::Null);
    api.wait_subscription("hook", json!({"backlog": 2, "stuck": 1}));

    assert_eq!(change(json!({"order": "feed", "batch": 10}))["finishingOrder"], "key");
    until("the edit's retry", || api.items("/subscriptions/hook/stuck")[0]["tries"] == 2);
    publish(&api, ["a", "b"]);
    api.act("hook", "test");
    assert_has(&worker.cli(&["status"]).ok(), "The order feed begins when");
    assert!(!receiver.sequences().contains(&5));
    receiver.answer_status(204);
    api.act("hook", "retry");
    api.wait_subscription("hook", json!({"cursor": "6", "finishingOrder": null}));
    let accepted = receiver.requests().into_iter().filter(|it| it.was_accepted() && it.sequence() > 0);
    let ids = Vec::from_iter(accepted.map(|it| it.id().trim_start_matches("releases:").to_owned()));
    assert_eq!(ids[..2], ["2", "4"]);
    assert!(ids.ends_with(&["3-3".into(), "5-6".into()]), "{ids:?}");
}

#[test]
fn edits_of_a_busy_subscription_lose_and_repeat_nothing() {
    let (_worker, api, receiver) = subscribed(json!({"order": "key"}));
    receiver.answer(|request| Reply::sleep(Duration::from_millis(request.sequence() % 3)).then(Reply::status(204)));
    publish(&api, (0..3000).map(|n| if n % 4 == 0 { 0 } else { n % 97 }));
    let edits = [
        json!({"concurrency": 2}),
        json!({"order": "feed"}),
        json!({"order": "key", "concurrency": 50, "rateLimit": 900}),
    ];
    for (round, edit) in edits.iter().cycle().take(9).enumerate() {
        receiver.wait(100 * round + 50);
        api.patch("/subscriptions/hook", edit).expect(200);
    }
    api.wait_cursor("hook", 3000);
    assert_whole_and_in_key_order(&receiver, 3000);
}

#[test]
fn retention_replay_and_parking_go_by_the_cursor() {
    let (worker, receiver) = (Worker::new().env("HOOKRAIL_EVENT_RETENTION", "1s").start(), Receiver::start());
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, json!({"order": "none", "retry": never_again()}));
    refuse_bad_keys(&receiver, 422);
    publish(&api, ["a", "bad", "bad", "a"]);
    api.wait_subscription("hook", json!({"cursor": "1", "backlog": 2, "stuck": 2}));
    let kept = || worker.database().connect().run("SELECT sequence FROM hookrail.events ORDER BY 1").concat();
    until("retention", || kept() == ["2", "3", "4"]);

    api.post("/subscriptions/hook/replay", json!({"after": "1"})).expect(200);
    assert_eq!(sorted(receiver.wait(7).iter().map(Request::sequence).collect()), [1, 2, 2, 3, 3, 4, 4]);
    api.wait_subscription("hook", json!({"backlog": 2, "stuck": 2}));
    api.patch("/subscriptions/hook", json!({"retry": {"limit": 1}})).expect(200);
    api.wait_subscription("hook", json!({"cursor": "4", "parked": 2, "stuck": 0, "state": "failing"}));
    until("retention", || kept().is_empty());
    receiver.answer_status(204);
    api.post("/subscriptions/hook/parked/retry", "").expect(202);
    api.wait_subscription("hook", json!({"parked": 0, "state": "active"}));
    assert_eq!(key_of(&receiver.requests()[10]), "bad");
}

#[test]
fn at_the_limit_of_stuck_keys_the_subscription_waits_and_says_so() {
    let (worker, api, receiver) = subscribed(json!({"order": "key", "retry": never_again()}));
    refuse_bad_keys(&receiver, 422);
    publish(&api, (0..2600).map(|n| format!("bad{n}")).chain(["ok".into()]));
    api.wait_subscription("hook", json!({"waitsFor": "keys"}));
    assert_has(&worker.cli(&["status"]).ok(), "too many keys are stuck");
    assert!(receiver.accepted().is_empty() && receiver.count() <= 2516);
    receiver.answer_status(204);
    api.act("hook", "retry");
    api.wait_subscription("hook", json!({"cursor": "2601", "waitsFor": null}));
}
