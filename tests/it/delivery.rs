//! The promises, for one healthy worker.

use crate::support::*;

const AWKWARD: &str = r#"{"z":1, "a":1.10,"n":9007199254740993,"a":1e400,"s":"\u00e9\/\u0000"}"#;

#[test]
fn data_arrives_byte_for_byte_by_http_and_sql_from_changes_and_on_replay() {
    let (worker, api, receiver) = subscribed(json!({}));
    api.publish_event("releases", format!(r#"{{"action":"a","data":{AWKWARD}}}"#));
    let sql = worker.database().connect();
    sql.run(&format!("SELECT hookrail.publish('releases', 'a', '{AWKWARD}')"));
    sql.run(&format!("SELECT hookrail.publish('releases', 'a', '{AWKWARD}'::json)"));
    api.wait_cursor("hook", 3);
    api.post("/subscriptions/hook/replay", json!({"after": "0"})).expect(200);

    let requests = receiver.wait(6);
    for (first, again) in requests.iter().zip(&requests[3..]) {
        assert!(first.body.ends_with(&format!(r#","data":{AWKWARD}}}"#)), "{}", first.body);
        assert_eq!((first.id(), &first.body), (again.id(), &again.body));
    }
    assert_eq!(api.get("/repositories/releases/changes").body.matches(AWKWARD).count(), 3);
}

#[test]
fn the_next_event_waits_for_a_2xx() {
    let (worker, api, receiver) = subscribed(json!({}));
    receiver.answer(|request| Reply::status(if (1..4).contains(&request.index) { 500 } else { 200 }));
    api.publish_many("releases", 3);
    api.wait_cursor("hook", 3);
    assert_eq!(receiver.sequences(), [1, 2, 2, 2, 2, 3]);
    worker
        .wait_log_with("webhook.step_failed", json!({"subscription": "hook", "errorCode": "http_5xx", "attempts": 3}));
    worker.wait_log_with("webhook.recovered", json!({"sequence": "2"}));
    assert_eq!(worker.logged("webhook.recovered").len(), 1);
}

#[test]
fn each_event_of_a_burst_follows_the_last_2xx_with_no_poll_in_between() {
    let (worker, gate) = (Worker::new().fragile().start(), Gate::default());
    let held = gate.clone();
    let receiver = Receiver::answering(move |_| Reply::wait(&held).then(Reply::status(204)));
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.api().publish_many("releases", 100);
    receiver.wait(1);
    // The only thing that polls is now gone.
    worker.crash("sequencer", "always");
    worker.wait_log("webhook.restarted");
    assert_eq!(receiver.count(), 1);
    gate.open();
    receiver.wait(100);
    assert_eq!((receiver.sequences(), receiver.connections()), (through(100), 1));
}

#[test]
fn an_event_published_as_the_subscription_goes_idle_or_after_a_cut_connection_arrives() {
    let (worker, api, receiver) = subscribed(json!({}));
    let sql = worker.database().connect();
    for sequence in 1..=120 {
        match sequence {
            ..=100 if sequence % 4 > 0 => _ = api.publish("releases", "a"),
            _ => sql.publish("releases", "a"),
        }
        if sequence > 100 && sequence % 5 == 0 {
            sql.run("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = current_user AND pid <> pg_backend_pid()");
        }
        receiver.wait_accepted(sequence);
    }
    assert_eq!(receiver.sequences(), through(120));
}

#[test]
fn a_new_subscription_gets_only_what_is_committed_after_it() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let sql = worker.database().connect();
    sql.run("SELECT hookrail.publish('releases', 'old') FROM generate_series(1, 12000)");
    assert_eq!(worker.api().subscribe("hook", "releases", &receiver, json!({}))["cursor"], "12000");
    sql.publish("releases", "new");
    assert_eq!(receiver.wait(1)[0].action(), "new");
}

#[test]
fn filters_pick_events_and_the_cursor_passes_the_rest() {
    let (_worker, api, receiver) = subscribed(json!({"actions": ["artifact.*", "stage.added"], "projects": ["web"]}));
    let events = [
        ("artifact.a.b", json!("web")),
        ("artifact", json!("web")),
        ("artifacts.a", json!("web")),
        ("stage.added", json!("web")),
        ("stage.added", json!("app")),
        ("stage.added", Value::Null),
    ];
    for (action, project) in events {
        api.publish_event("releases", json!({"action": action, "project": project}));
    }
    (0..3).for_each(|_| api.publish_many("releases", 1000));
    assert_eq!(api.wait_cursor("hook", 3006)["backlog"], 0);
    assert_eq!(receiver.sequences(), [1, 4]);
}

#[test]
fn a_failing_or_hanging_receiver_delays_only_itself() {
    let (_worker, api, healthy) = subscribed(json!({}));
    let (failing, hanging) = (Receiver::with_status(500), Receiver::answering(|_| Reply::hang()));
    api.subscribe("failing", "releases", &failing, json!({}));
    api.subscribe("hanging", "releases", &hanging, json!({}));
    api.publish_many("releases", 50);
    healthy.wait(50);
    failing.wait(2);
    assert_eq!(healthy.sequences(), through(50));
    assert!(failing.sequences().iter().chain(&hanging.sequences()).all(|sequence| *sequence == 1));
    assert_eq!(api.subscription("failing")["backlog"], 50);
}

#[test]
fn subscriptions_at_different_places_of_one_feed_each_get_all_of_it() {
    let worker = Worker::new().start();
    let (api, receivers) = (worker.api(), [(); 4].map(|()| Receiver::start()));
    let large = json!({"action": "a", "data": "x".repeat(200_000)});
    for (number, receiver) in receivers.iter().enumerate() {
        api.subscribe(&format!("s{number}"), "releases", receiver, json!({}));
        api.act(&format!("s{number}"), "pause");
        api.publish_many("releases", 98);
        (0..2).for_each(|_| _ = api.publish_event("releases", &large));
    }
    (0..4).for_each(|number| _ = api.act(&format!("s{number}"), "resume"));
    for (number, receiver) in receivers.iter().enumerate() {
        receiver.wait_accepted(400);
        assert_eq!(receiver.sequences(), through(400)[100 * number..]);
    }
}

#[test]
fn a_pause_after_a_failure_survives_a_restart() {
    let (mut worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    receiver.answer_status(500);
    api.publish("releases", "a");
    let before = api.wait_subscription("hook", json!({"state": "failing"}));
    worker.restart();
    // A test goes through the actor, so the actor has had its chance to send too early.
    worker.api().act("hook", "test");
    assert_eq!(worker.api().subscription("hook")["nextAttemptAt"], before["nextAttemptAt"]);
    assert_eq!(receiver.sequences(), [1, 0]);
}
