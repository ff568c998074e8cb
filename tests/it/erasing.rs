//! Erasing the content of events.

mod in_flight;

use crate::event_details::states;
use crate::support::*;

const EVENTS: &str = "/repositories/releases/events";

fn personal(key: &str) -> Value {
    json!({"action": "a", "key": key, "artifactId": "personal", "detail": "personal", "project": "personal", "data": "personal"})
}

fn echoing(status: u16) -> impl FnMut(&Request) -> Reply + Send {
    move |request| Reply::new(status, &[], &request.body)
}

#[test]
fn the_content_leaves_every_place_and_the_sequence_and_idempotency_key_stay_taken() {
    let (worker, api, receiver) = subscribed(json!({"retry": {"limit": 0}}));
    let batches = Receiver::answering(echoing(200));
    api.subscribe("batches", "releases", &batches, json!({"batch": 10}));
    receiver.answer(echoing(422));
    let event = with(personal("personal"), json!({"idempotencyKey": "once"}));
    api.post(EVENTS, json!([{"action": "a", "data": "kept"}, event, {"action": "a"}])).expect(201);
    ["hook", "batches"].iter().for_each(|id| _ = api.wait_cursor(id, 3));

    assert_has(&worker.cli(&["event", "erase", "releases:2", "--yes"]).ok(), "Erased releases:2");
    api.delete(&format!("{EVENTS}/2")).expect(204);
    let paths = ["/subscriptions/hook/attempts", "/subscriptions/batches/attempts", EVENTS, &format!("{EVENTS}/2")];
    let everything = paths.map(|path| api.get(path).expect(200).to_string()).concat() + &worker.database().dump();
    assert!(!everything.contains("personal"), "{everything}");
    assert_has(&api.attempts("hook")[2].to_string(), "kept");
    for list in ["/subscriptions/hook/parked", "/repositories/releases/changes"] {
        assert_eq!(field(&api.items(list), "sequence"), ["1", "3"]);
    }
    assert_eq!(states(&api, 2), ["batches delivered", "hook not_sent erased"]);
    assert_eq!(api.get(&format!("{EVENTS}/2")).expect(200)["erased"], true);

    assert_eq!(api.post(EVENTS, &event).expect(200)["sequence"], "2");
    api.post(EVENTS, with(event, json!({"data": "other"}))).refused(409);
    api.post("/subscriptions/hook/resend", json!({"sequence": "2"})).refused(410);
    // The worker still has the page that it first sent from.
    api.post("/subscriptions/hook/replay", json!({"after": "0"})).expect(200);
    api.wait_cursor("hook", api.publish("releases", "a"));
    assert_eq!(receiver.sequences(), [1, 2, 3, 1, 3, 4]);
    api.delete(&format!("{EVENTS}/9")).refused(404);
    for query in ["", "?key=", "?key"] {
        assert_has(&api.delete(&format!("{EVENTS}{query}")).refused(400), "key is required");
    }
}

#[test]
fn no_worker_sends_what_it_holds_in_memory_and_a_late_answer_is_not_stored() {
    for fields in [json!({}), json!({"order": "key", "concurrency": 1}), json!({"order": "none", "concurrency": 1})] {
        let (worker, api, receiver) = subscribed(fields);
        worker.wait_started("hook");
        let other = Worker::on(worker.database()).start();
        let gate = Gate::default();
        let held = gate.clone();
        receiver.answer(move |request| Reply::wait(&held).then(echoing(200)(request)));
        let pair = [personal("personal"), json!({"action": "a", "key": "b"})];
        api.post(EVENTS, Value::from_iter(pair.iter().cycle().take(200).cloned())).expect(201);
        receiver.wait(1);

        let answer = other.api().delete(&format!("{EVENTS}?key=personal"));
        assert_eq!((answer.status, answer.headers.get("hookrail-erased")), (204, Some("100")));
        gate.open();
        api.wait_subscription("hook", json!({"cursor": "200", "backlog": 0}));
        assert_eq!(receiver.sequences(), Vec::from_iter([1].into_iter().chain((2..=200).step_by(2))));
        assert!(!api.get("/subscriptions/hook/attempts?limit=1000").body.contains("personal"));
        assert!(!worker.database().dump().contains("personal"));
    }
}

#[test]
fn erasing_a_stuck_event_frees_those_behind_it_and_spends_no_other_s_retry() {
    for order in ["feed", "key"] {
        let (_worker, api, receiver) = subscribed(json!({"order": order, "retry": never_again()}));
        receiver.answer(|request| Reply::status(if matches!(request.sequence(), 1 | 4) { 422 } else { 204 }));
        for key in ["a", "a", "a", "b", "b"] {
            api.publish_event("releases", personal(key));
        }
        api.wait_subscription("hook", json!({"stuck": if order == "key" { 2 } else { 1 }}));
        ["2", "1"].iter().for_each(|sequence| _ = api.delete(&format!("{EVENTS}/{sequence}")).expect(204));
        api.wait_subscription("hook", json!({"stuck": 1, "failingSequence": "4", "backlog": 2}));
        api.delete(&format!("{EVENTS}?key=b")).expect(204);
        api.wait_subscription("hook", json!({"state": "active", "cursor": "5", "backlog": 0}));
        let mut sent = receiver.sequences();
        sent.sort_unstable();
        assert_eq!(sent, [1, 3, 4]);
    }
}

#[test]
fn a_key_goes_at_once_whatever_is_stuck_or_paused_and_the_backlog_stays_right() {
    for (order, backlog) in [("key", 202), ("none", 2)] {
        let (worker, api, receiver) = subscribed(json!({"order": order, "retry": never_again()}));
        receiver.answer(|request| Reply::status(if request.sequence() <= 3 { 422 } else { 204 }));
        let three = [json!({"action": "a", "key": "b"}), json!({"action": "a"}), personal("personal")];
        api.post(EVENTS, Value::from_iter(three.iter().cycle().take(303).cloned())).expect(201);
        api.wait_subscription("hook", json!({"stuck": 3, "backlog": backlog / 2 * 3}));
        api.act("hook", "pause");

        api.delete(&format!("{EVENTS}?key=personal")).expect(204);
        assert_eq!(worker.database().connect().value("SELECT count(*) FROM hookrail.events WHERE key <> 'b'"), "0");
        api.wait_subscription("hook", json!({"stuck": 2, "backlog": backlog}));
        assert!(!worker.database().dump().contains("personal"));
        let waiting = Vec::from_iter(api.items("/subscriptions/hook/stuck").iter().map(|it| it["waiting"].clone()));
        assert_eq!(waiting, [backlog / 2 - 1; 2]);
        assert_has(&worker.cli(&["event", "show", "releases:3"]).ok(), "A failed attempt may still have brought it");

        receiver.answer_status(204);
        api.act("hook", "resume");
        api.wait_subscription("hook", json!({"state": "active", "cursor": "303", "backlog": 0}));
        assert_eq!(receiver.count(), 303 + 2 - if order == "key" { 100 } else { 0 });
    }
}

#[test]
fn a_key_is_erased_from_the_inbox_and_from_copies_that_outlived_their_events() {
    let (worker, receiver) =
        (Worker::new().env("HOOKRAIL_EVENT_RETENTION", "1ms").start(), Receiver::answering(echoing(422)));
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, json!({"retry": {"limit": 0}}));
    api.publish_event("releases", personal("k"));
    until("the event to go", || api.get("/repositories/releases/changes").status == 410);
    assert_eq!(states(&api, 1), ["hook parked"]);
    api.act("hook", "pause");
    let publish = "SELECT hookrail.publish('releases', 'a', '\"personal\"', key => 'k') FROM generate_series(1, 12000)";
    worker.database().connect().run(publish);
    assert_has(&worker.cli(&["event", "erase", "releases", "--key", "k", "--yes"]).ok(), "Erased 12001 ");
    assert!(!(worker.database().dump() + &api.get("/subscriptions/hook/attempts").body).contains("personal"));
    api.act("hook", "resume");
    api.wait_subscription("hook", json!({"cursor": "12001", "parked": 0}));
    assert_eq!(receiver.count(), 1);
}

#[test]
fn the_answer_waits_for_a_worker_that_could_still_send() {
    let (worker, api, receiver) = subscribed(json!({}));
    api.wait_cursor("hook", api.publish_event("releases", personal("k")));
    let (other, sql) = (Worker::on(worker.database()).start(), worker.database().connect());
    worker.signal(Signal::SIGSTOP);
    let eraser = other.api();
    std::thread::scope(|threads| {
        let call = threads.spawn(|| eraser.delete(&format!("{EVENTS}/1")));
        until("the content to go", || sql.value("SELECT erased FROM hookrail.events") == "t");
        (0..20).for_each(|_| _ = eraser.subscription("hook"));
        assert!(!call.is_finished());
        worker.signal(Signal::SIGCONT);
        call.join().unwrap().expect(204);
    });
    assert_eq!(receiver.count(), 1);
}

#[test]
fn an_erased_event_s_idempotency_key_is_unreadable_and_still_taken() {
    let worker = Worker::new().start();
    let (api, event) = (worker.api(), json!({"action": "a", "idempotencyKey": "jane@example.com"}));
    api.publish_event("r", &event);
    assert_eq!(api.delete("/repositories/r/events/1").status, 204);
    assert!(!worker.database().dump().contains("jane@"));
    assert_eq!(api.get("/repositories/r/events/1").expect(200)["idempotencyKey"], Value::Null);
    assert_eq!(field(&api.items("/repositories/r/events?idempotencyKey=jane@example.com"), "sequence"), ["1"]);
    assert_eq!(api.post("/repositories/r/events", &event).expect(200)["sequence"], "1");
    assert_eq!(api.publish_event("other", &event), 1);
}

#[test]
fn erasing_a_repository_waits_for_a_worker_that_could_still_send() {
    let (worker, api, receiver) = subscribed(json!({"retry": {"first": "1s"}}));
    receiver.answer_status(500);
    api.publish_event("releases", personal("k"));
    api.wait_subscription("hook", json!({"state": "failing"}));
    let (other, sql) = (Worker::on(worker.database()).start(), worker.database().connect());
    worker.signal(Signal::SIGSTOP);
    let eraser = other.api();
    std::thread::scope(|threads| {
        let call = threads.spawn(|| eraser.delete("/repositories/releases"));
        until("the erasure to begin", || sql.value("SELECT count(*) FROM hookrail.progress WHERE hold IS NULL") == "0");
        assert_eq!(eraser.subscription("hook")["state"], "paused");
        (0..20).for_each(|_| _ = eraser.subscription("hook"));
        assert!(!call.is_finished());
        worker.signal(Signal::SIGCONT);
        call.join().unwrap().expect(204);
    });
    eraser.get("/subscriptions/hook").refused(404);
    assert!(!worker.database().dump().contains("personal"));
}

#[test]
fn erasing_a_repository_erases_the_notices_that_name_its_endpoints_and_still_clears_their_alerts() {
    let (worker, down, operator) =
        (Worker::new().env("HOOKRAIL_ALERT_AFTER", "1s").start(), Receiver::with_status(500), Receiver::start());
    let api = worker.api();
    api.subscribe("notices", "hookrail", &operator, json!({}));
    // One name is the start of the other.
    for (repository, name) in [("shop", "personal"), ("shop2", "kept")] {
        api.subscribe(repository, repository, &down, json!({"name": name}));
        api.publish(repository, "a");
    }
    api.wait_cursor("notices", 2);
    assert_has(&worker.database().dump(), "personal");

    api.delete("/repositories/shop").expect(204);
    assert!(!worker.database().dump().contains("personal"));
    api.wait_cursor("notices", 3);
    let left = api.items("/repositories/hookrail/changes");
    assert_eq!(field(&left, "action"), ["webhook.alert_raised", "webhook.alert_cleared"]);
    assert_eq!(left[0]["data"]["name"], "kept");
    let cleared = &left[1]["data"];
    assert_eq!(
        [&cleared["subscription"], &cleared["name"], &cleared["origin"]],
        [&json!("shop"), &Value::Null, &Value::Null]
    );
}

#[test]
fn erasing_a_repository_erases_a_parked_notice_that_outlived_its_event() {
    let worker = Worker::new().env("HOOKRAIL_ALERT_AFTER", "1s").env("HOOKRAIL_EVENT_RETENTION", "1ms").start();
    let (api, down) = (worker.api(), Receiver::with_status(500));
    api.subscribe("notices", "hookrail", &down, json!({"retry": {"limit": 0}}));
    api.subscribe("shop", "shop", &down, json!({"name": "personal"}));
    api.publish("shop", "a");
    until("the notice to go", || api.get("/repositories/hookrail/changes").status == 410);
    assert_has(&api.get("/subscriptions/notices/parked").body, "personal");

    api.delete("/repositories/shop").expect(204);
    assert!(!worker.database().dump().contains("personal"));
}

#[test]
fn erasing_a_repository_waits_for_an_alert_that_is_being_raised() {
    let (worker, down) = (Worker::new().env("HOOKRAIL_ALERT_AFTER", "100ms").start(), Receiver::with_status(500));
    let (api, sql) = (worker.api(), worker.database().connect());
    sql.run(
        "CREATE FUNCTION hookrail.stall() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(2); RETURN NULL; END';
         CREATE TRIGGER stall AFTER INSERT ON hookrail.inbox FOR EACH ROW WHEN (NEW.action = 'webhook.alert_raised')
         EXECUTE FUNCTION hookrail.stall()",
    );
    api.subscribe("shop", "shop", &down, json!({"name": "personal"}));
    api.publish("shop", "a");
    let stalled = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'";
    until("the alert's transaction", || !sql.run(stalled).is_empty());

    api.delete("/repositories/shop").expect(204);
    worker.wait_log("webhook.alert_cleared");
    assert!(!worker.database().dump().contains("personal"));
}

#[test]
fn a_subscription_that_is_started_while_its_repository_is_being_erased_is_waited_for_too() {
    let (worker, api, receiver) = subscribed(json!({}));
    worker.wait_started("hook");
    api.as_role("manage", Some("releases"));
    let (other, sql) = (Worker::on(worker.database()).start(), worker.database().connect());
    let (eraser, state) = (other.api(), || sql.run("SELECT coalesce(hold, 'running') FROM hookrail.progress"));
    worker.signal(Signal::SIGSTOP);
    std::thread::scope(|threads| {
        let call = threads.spawn(|| eraser.delete("/repositories/releases"));
        until("the first stop", || state() == [["paused"]]);
        assert_eq!(sql.value("SELECT count(*) FROM hookrail.tokens WHERE repository = 'releases'"), "0");
        eraser.act("hook", "resume");
        // This stands for a confirmation that the frozen owner wrote just before the resume.
        sql.run("UPDATE hookrail.progress SET writes = writes + 1");
        until("the second stop", || state() != [["running"]]);
        assert_eq!(state(), [["paused"]]);
        assert!(!call.is_finished());
        worker.signal(Signal::SIGCONT);
        call.join().unwrap().expect(204);
    });
    assert_eq!((state().len(), receiver.count()), (0, 0));
}

#[test]
fn the_command_does_not_claim_to_have_erased_a_mistyped_repository() {
    let worker = Worker::new().start();
    worker.database().connect().publish("shop", "a");
    assert_has(&worker.cli(&["repository", "erase", "shpo", "--yes"]).fails(1), "there is no repository shpo");
    let answer = worker.api().delete("/repositories/shpo");
    assert_eq!((answer.status, answer.headers.get("hookrail-erased")), (204, Some("0")));
    for _ in 0..2 {
        assert_has(&worker.cli(&["repository", "erase", "shop", "--yes"]).ok(), "Erased shop.");
    }
}
