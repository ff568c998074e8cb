//! Several waiting events in one request.

use crate::support::*;

fn ids(receiver: &Receiver) -> Vec<String> {
    receiver.requests().iter().map(|request| request.id().trim_start_matches("releases:").to_owned()).collect()
}

/// Publishes behind a pause, so that all of it is waiting.
fn backlog(api: &Api, publish: impl FnOnce()) {
    api.act("hook", "pause");
    publish();
    api.act("hook", "resume");
}

#[test]
fn a_batch_takes_what_is_waiting_and_never_waits_to_fill() {
    let (_worker, api, receiver) = subscribed(json!({"batch": 700, "actions": ["artifact.*"]}));
    api.publish_event("releases", r#"{"action":"artifact.a","data":[1.10]}"#);
    let (only, time) =
        (receiver.wait(1).remove(0), api.items("/repositories/releases/changes")[0]["timestamp"].to_string());
    let event = format!(r#"{{"type":"artifact.a","timestamp":{time},"id":"releases:1","data":[1.10]}}"#);
    assert_eq!(only.body, format!(r#"{{"type":"batch","timestamp":{time},"data":[{event}]}}"#));

    backlog(&api, || {
        api.publish_many("releases", 1000);
        api.publish("releases", "unwanted");
        api.publish_many("releases", 500);
    });
    api.wait_cursor("hook", 1502);
    assert_eq!(ids(&receiver), ["1-1", "2-701", "702-1402", "1403-1502"]);
    let third = &receiver.requests()[2];
    let body = third.json();
    assert_eq!((body["data"].as_array().unwrap().len(), &body["timestamp"]), (700, &body["data"][699]["timestamp"]));
    assert!(crate::formats::is_standard(SECRET, third));
    assert_eq!(field(&api.attempts("hook"), "lastSequence"), ["1502", "1402", "701", "1"]);
}

#[test]
fn a_request_has_at_most_4_mib() {
    let (_worker, api, receiver) = subscribed(json!({"batch": 1000}));
    let event = json!({"action": "a", "data": "x".repeat((1 << 20) - 2)});
    backlog(&api, || _ = api.post("/repositories/releases/events", Value::from(vec![event; 7])).expect(201));
    api.wait_cursor("hook", 7);
    assert_eq!(ids(&receiver), ["1-3", "4-6", "7-7"]);
}

#[test]
fn only_the_refused_event_of_a_batch_is_parked() {
    for status in [400, 500] {
        let (_worker, api, receiver) = subscribed(json!({"batch": 4, "retry": {"first": "10ms", "limit": 1}}));
        receiver
            .answer(move |request| Reply::status(if request.body.contains("\"releases:3\"") { status } else { 204 }));
        backlog(&api, || api.publish_many("releases", 8));
        api.wait_cursor("hook", 8);
        assert_eq!(field(&api.items("/subscriptions/hook/parked"), "sequence"), ["3"]);
        assert!(
            ids(&receiver).ends_with(&["1-4", "1-2", "3-4", "3-3", "3-3", "4-4", "5-8"].map(String::from)),
            "{:?}",
            ids(&receiver)
        );
    }
}

#[test]
fn a_batch_shrinks_for_a_receiver_that_hangs_up_on_large_ones() {
    let (_worker, api, receiver) = subscribed(json!({"batch": 1000, "retry": {"first": "1ms"}}));
    receiver.answer(|request| if request.body.len() > 10_000 { Reply::close() } else { Reply::status(204) });
    backlog(&api, || api.publish_many("releases", 1000));
    assert_eq!(api.wait_cursor("hook", 1000)["parked"], 0);
    assert!(receiver.accepted().len() < 50, "{:?}", ids(&receiver));
}

#[test]
fn a_batch_that_is_too_large_shrinks_at_once_and_the_size_is_remembered() {
    for status in [413, 500] {
        let (_worker, api, receiver) = subscribed(json!({"batch": 1000, "retry": never_again()}));
        receiver.answer(move |request| Reply::status(if request.body.len() > 100_000 { status } else { 204 }));
        let events = Value::from(vec![json!({"action": "a", "data": "x".repeat(1000)}); 1000]);
        backlog(&api, || (0..3).for_each(|_| _ = api.post("/repositories/releases/events", &events).expect(201)));
        assert_eq!(api.wait_cursor("hook", 3000)["parked"], 0);
        let accepted = receiver.accepted().len();
        assert!(receiver.count() - accepted <= 5 && accepted <= 70, "{:?}", ids(&receiver));
    }
}

#[test]
fn the_event_that_a_batch_fails_for_is_the_one_that_is_stuck_and_batches_return_after_a_replay() {
    let (_worker, api, receiver) = subscribed(json!({"batch": 10, "retry": never_again()}));
    receiver.answer(|request| Reply::status(if request.body.contains("\"releases:7\"") { 500 } else { 204 }));
    backlog(&api, || api.publish_many("releases", 20));
    api.wait_subscription("hook", json!({"cursor": "6", "failingSequence": "7"}));
    let before = receiver.count();
    receiver.answer_status(204);
    api.post("/subscriptions/hook/replay", json!({"after": "0"})).expect(200);
    api.wait_cursor("hook", 20);
    assert_eq!(ids(&receiver)[before..], ["1-10", "11-20"]);
}

#[test]
fn a_skip_beside_an_accepted_batch_repeats_none_of_it() {
    let (_worker, api, receiver) = subscribed(json!({"batch": 10}));
    let gate = receiver.hold(204);
    backlog(&api, || api.publish_many("releases", 12));
    receiver.wait(1);
    api.post("/subscriptions/hook/skip", json!({"sequence": "1"})).expect(200);
    gate.open();
    api.wait_subscription("hook", json!({"cursor": "12", "parked": 0}));
    assert_eq!(ids(&receiver), ["1-10", "11-12"]);
}
