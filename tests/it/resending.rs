//! Sending events again: one, many, or by a replay from some time.

use crate::event_details::states;
use crate::support::visitor::Visitor;
use crate::support::*;

const PAST: &str = "2020-01-01T00:00:00Z";
const RESEND: &str = "/subscriptions/hook/resend";

fn time_of(api: &Api, sequence: u64) -> Value {
    api.get(&format!("/repositories/releases/events/{sequence}")).expect(200)["timestamp"].take()
}

#[track_caller]
fn ended(api: &Api) -> Value {
    let resend =
        eventually("the resend to end", || Some(api.get(RESEND).expect(200)).filter(|it| it["state"] != "running"));
    json!([resend["state"], resend["total"], resend["delivered"], resend["failed"]])
}

#[test]
fn one_event_is_sent_again_as_it_was_and_no_other() {
    let (worker, api, receiver) = subscribed(json!({}));
    api.publish_many("releases", 3);
    api.wait_cursor("hook", 3);
    let attempt = api.post(RESEND, json!({"sequence": "2"})).expect(200);
    assert_eq!(with(attempt.clone(), json!({"sequence": "2", "outcome": "success", "trigger": "resend"})), attempt);
    receiver.answer_status(500);
    assert_has(&worker.cli(&["resend", "hook", "releases:1"]).fails(1), "answered 500");
    let requests = receiver.requests();
    assert_eq!((receiver.sequences(), &requests[3].body), (vec![1, 2, 3, 2, 1], &requests[1].body));
    api.wait_subscription("hook", json!({"state": "active", "cursor": "3"}));

    api.post(RESEND, json!({"sequence": "4"})).refused(404);
    for wrong in
        [json!({}), json!({"key": "k"}), json!({"sequence": "1", "since": PAST}), json!({"since": PAST, "key": ""})]
    {
        api.post(RESEND, wrong).refused(400);
    }
    assert_has(&api.post("/subscriptions/hook/parked/retry", json!({"sequence": "1"})).refused(400), "no body");
}

#[test]
fn a_resend_overtakes_nothing_and_frees_the_event_that_is_stuck() {
    for order in ["feed", "key"] {
        let (_worker, api, receiver) = subscribed(json!({"retry": never_again(), "order": order}));
        receiver.answer_status(422);
        (0..2).for_each(|_| _ = api.publish_event("releases", json!({"action": "a", "key": "k"})));
        api.wait_subscription("hook", json!({"stuck": 1}));
        receiver.answer_status(204);
        assert_has(&api.post(RESEND, json!({"sequence": "2"})).refused(409), "would overtake event 1");
        api.post(RESEND, json!({"sequence": "1"})).expect(200);
        api.wait_subscription("hook", json!({"state": "active", "cursor": "2", "backlog": 0}));
        assert_eq!(receiver.sequences(), [1, 1, 2]);
    }
}

#[test]
fn an_event_that_the_filters_leave_out_neither_overtakes_nor_is_overtaken() {
    let (_worker, api, receiver) = subscribed(json!({"actions": ["wanted"]}));
    api.act("hook", "pause");
    ["other", "wanted", "wanted", "other"].iter().for_each(|action| _ = api.publish("releases", action));
    assert_has(&api.post(RESEND, json!({"sequence": "3"})).refused(409), "would overtake event 2");
    ["4", "2"].iter().for_each(|sequence| _ = api.post(RESEND, json!({"sequence": sequence})).expect(200));
    assert_eq!(receiver.sequences(), [4, 2]);
}

#[test]
fn a_resend_says_where_it_waits_and_goes_on_when_that_event_is_erased() {
    for order in ["feed", "key"] {
        let (worker, api, receiver) = subscribed(json!({"order": order, "retry": never_again()}));
        api.publish_many("releases", 4);
        api.wait_cursor("hook", 4);
        receiver.answer(|request| Reply::status(if request.sequence() == 2 { 500 } else { 204 }));
        api.post(RESEND, json!({"since": PAST})).expect(202);
        until("it to wait", || api.get(RESEND).json()["failingSequence"] == "2");
        let status = || worker.cli(&["resend", "hook", "--status"]).ok();
        assert_has(&status(), "It waits at event 2: the receiver answered 500. Next try: in ");
        assert_has(&Visitor::new(&worker, "admin").get("/subscriptions/hook").body, "Retry now");
        let gate = receiver.hold(204);
        api.delete("/repositories/releases/events/2").expect(204);
        assert_eq!(api.get(RESEND).json()["failingSequence"], Value::Null);
        gate.open();
        assert_eq!(ended(&api), json!(["done", 4, 3, 0]));
        assert_has(&status(), "It passed over 1 that had been erased");
    }
}

#[test]
fn a_resend_goes_on_when_its_event_is_delivered_and_keeps_no_erased_key() {
    let (worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    api.wait_cursor("hook", api.publish_event("releases", json!({"action": "a", "key": "personal"})));
    receiver.answer_status(500);
    api.post(RESEND, json!({"since": PAST, "key": "personal"})).expect(202);
    until("it to wait", || api.get(RESEND).json()["failingSequence"] == "1");
    receiver.answer_status(204);
    api.post(RESEND, json!({"sequence": "1"})).expect(200);
    assert_eq!(ended(&api), json!(["done", 1, 1, 0]));
    api.delete("/repositories/releases/events/1").expect(204);
    assert!(!worker.database().dump().contains("personal"));
}

#[test]
fn a_resend_tells_a_tenant_nothing_of_an_address_that_is_refused() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let (api, tenant) = (worker.api(), worker.api().as_role("manage", Some("shop")));
    api.publish("shop", "a");
    let made = tenant.post("/subscriptions", json!({"url": receiver.url()})).expect(201);
    let resend = format!("/subscriptions/{}/resend", made["id"].as_str().unwrap());
    tenant.post(&resend, json!({"since": PAST})).expect(202);
    let reason = |api: &Api| eventually("it to wait", || api.get(&resend).json()["reason"].as_str().map(String::from));
    assert_eq!(reason(&tenant), "the receiver's address is not allowed");
    assert_has(&reason(&api), "has a loopback address");
}

#[test]
fn a_pause_that_the_receiver_asks_of_a_resend_is_shown() {
    let (worker, api, receiver) = subscribed(json!({"order": "key", "retry": never_again()}));
    api.wait_cursor("hook", api.publish("releases", "a"));
    receiver.answer_status(429);
    api.post(RESEND, json!({"sequence": "1"})).expect(200);
    for shown in [worker.cli(&["status"]).ok(), Visitor::new(&worker, "admin").get("/subscriptions/hook").body] {
        assert_has(&shown, "asked for a pause");
    }
}

#[test]
fn many_go_in_order_in_turn_with_live_events_and_through_a_crash() {
    let (mut worker, api, receiver) = subscribed(json!({"actions": ["artifact.*"]}));
    api.publish_many("releases", 20);
    api.publish("releases", "unwanted");
    api.publish_many("releases", 20);
    api.wait_cursor("hook", 41);
    let (since, until) = (time_of(&api, 3), time_of(&api, 40));
    let dry_run = worker.cli(&["resend", "hook", "--since", since.as_str().unwrap(), "--dry-run"]).ok();
    assert_has(&dry_run, ": 38.");

    let gate = receiver.hold(204);
    assert_eq!(api.post(RESEND, json!({"since": since, "until": until})).expect(202)["total"], 36);
    assert_has(&api.post(RESEND, json!({"since": since})).refused(409), "another resend");
    receiver.wait(41);
    api.publish("releases", "artifact.live");
    worker.kill();
    worker.launch();
    gate.open();
    assert_eq!(ended(&worker.api()), json!(["done", 36, 36, 0]));
    let mut sent = receiver.sequences().split_off(41);
    assert!((Some(0)..Some(10)).contains(&sent.iter().position(|sequence| *sequence == 42)), "{sent:?}");
    sent.retain(|sequence| *sequence != 42);
    assert_eq!(sent, Vec::from_iter((3..40).filter(|sequence| *sequence != 21)));
}

#[test]
fn many_are_chosen_by_key_and_action_and_leave_out_what_has_not_had_its_turn() {
    let (_worker, api, receiver) = subscribed(json!({"order": "key", "retry": never_again()}));
    receiver.answer(|request| Reply::status(if request.sequence() == 2 { 422 } else { 204 }));
    for (key, action) in [("a", "x"), ("stuck", "x"), ("stuck", "x"), ("a", "y"), ("b", "x")] {
        api.publish_event("releases", json!({"action": action, "key": key}));
    }
    api.wait_subscription("hook", json!({"stuck": 1, "backlog": 2}));
    for (fields, expected) in
        [(json!({}), vec![1, 4, 5]), (json!({"key": "a"}), vec![1, 4]), (json!({"action": "x"}), vec![1, 5])]
    {
        let before = receiver.count();
        api.post(RESEND, with(fields, json!({"since": PAST}))).expect(202);
        assert_eq!(ended(&api), json!(["done", expected.len(), expected.len(), 0]));
        assert_eq!(receiver.sequences()[before..], expected);
    }
    // A replay could not begin there without losing the stuck event's place.
    api.post("/subscriptions/hook/replay", json!({"since": time_of(&api, 4)})).refused(400);
}

#[test]
fn a_resend_outlasts_an_outage_gives_up_what_is_refused_waits_for_a_resume_and_is_cancelled() {
    let (worker, api, receiver) = subscribed(json!({}));
    api.publish_many("releases", 4);
    api.wait_cursor("hook", 4);
    receiver.answer(|request| match (request.sequence(), request.index) {
        (1, ..9) => Reply::status(502),
        (1, 9) => Reply::status(500),
        (2, _) => Reply::status(422),
        (3, _) => Reply::status(500),
        _ => Reply::status(204),
    });
    api.act("hook", "pause");
    api.post(RESEND, json!({"since": PAST})).expect(202);
    api.act("hook", "test");
    assert_has(&worker.cli(&["resend", "hook", "--status"]).ok(), "waits while hook is paused");
    api.act("hook", "resume");
    assert_eq!(ended(&api), json!(["done", 4, 2, 2]));
    assert_eq!(receiver.sequences()[4..], [0, 1, 1, 1, 1, 1, 1, 2, 3, 3, 3, 3, 4]);
    assert_eq!(states(&api, 2), ["hook delivered"]);

    let gate = receiver.hold(204);
    api.post(RESEND, json!({"since": PAST})).expect(202);
    receiver.wait(18);
    assert_eq!(api.delete(RESEND).expect(200)["state"], "cancelled");
    gate.open();
    receiver.wait_accepted(api.publish("releases", "a"));
    api.act("hook", "test");
    assert_eq!((&receiver.sequences()[17..], ended(&api)), (&[1, 5, 0][..], json!(["cancelled", 4, 1, 0])));
}

#[test]
fn retention_waits_for_a_resend_and_a_time_that_it_has_passed_is_gone() {
    let (worker, receiver) = (Worker::new().env("HOOKRAIL_EVENT_RETENTION", "1ms").start(), Receiver::start());
    let api = worker.api();
    ["hook", "keeper"].iter().for_each(|id| _ = api.subscribe(id, "releases", &receiver, json!({})));
    api.act("keeper", "pause");
    api.publish_many("releases", 3);
    api.wait_cursor("hook", 3);
    api.act("hook", "pause");
    api.post(RESEND, json!({"since": time_of(&api, 2)})).expect(202);
    api.delete("/subscriptions/keeper").expect(204);
    until("the first event to go", || api.get("/repositories/releases/events/1").status == 410);
    for call in [RESEND, "/subscriptions/hook/replay"] {
        assert_has(&api.post(call, json!({"since": PAST})).refused(410), "no longer kept");
    }
    api.act("hook", "resume");
    assert_eq!(ended(&api), json!(["done", 2, 2, 0]));
}

#[test]
fn a_replay_takes_a_time_and_a_tenant_s_goes_one_request_at_a_time() {
    let (worker, receiver) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::start());
    let (admin, tenant) = (worker.api(), worker.api().as_role("manage", Some("releases")));
    let made = tenant.post("/subscriptions", json!({"url": receiver.url(), "order": "none"})).expect(201);
    let id = made["id"].as_str().unwrap();
    admin.publish_many("releases", 40);
    admin.wait_cursor(id, 40);
    let (replay, since) = (format!("/subscriptions/{id}/replay"), json!({"since": time_of(&admin, 11)}));

    let gates = Vec::from_iter((0..30).map(|_| Gate::default()));
    let held = gates.clone();
    receiver.answer(move |request| Reply::wait(&held[request.index - 40]).then(Reply::status(204)));
    tenant.post(&replay, &since).expect(200);
    for (earlier, gate) in (40..).zip(&gates) {
        receiver.wait(earlier + 1);
        // Any request that began beside it has time to arrive during this call.
        assert_eq!((admin.attempts(id).len(), receiver.count()), (earlier, earlier + 1));
        gate.open();
    }
    admin.wait_cursor(id, 40);
    assert_eq!(receiver.sequences()[40..], through(40)[10..]);

    let _gate = receiver.hold(204);
    admin.post(&replay, &since).expect(200);
    receiver.wait(70 + 16);
}
