//! Pause, retry, skip, replay and test.

use crate::support::*;

#[test]
fn a_pause_holds_from_its_answer_on_and_through_a_restart() {
    let (mut worker, api, receiver) = subscribed(json!({}));
    let gate = receiver.hold(204);
    api.publish_many("releases", 3);
    receiver.wait(1);
    assert_eq!(api.act("hook", "pause")["state"], "paused");
    gate.open();
    api.wait_cursor("hook", 1);
    worker.restart();
    worker.api().act("hook", "test");
    worker.api().act("hook", "resume");
    receiver.wait_accepted(3);
    assert_eq!(receiver.sequences(), [1, 0, 2, 3]);
}

#[test]
fn a_test_ignores_filters_and_touches_no_progress() {
    let (_worker, api, receiver) = subscribed(json!({"format": "arkvory", "actions": ["other"]}));
    receiver.answer(|_| Reply::new(418, &[], "teapot"));
    let mut attempt = api.act("hook", "test");
    let expected = json!({"sequence": "0", "action": "webhook.test", "outcome": "failure", "status": 418, "errorCode": "http_4xx", "response": "teapot"});
    assert_eq!(with(attempt.clone(), expected), attempt);
    // Only the response has advice, and not the history.
    let advice = attempt.as_object_mut().unwrap().remove("advice").unwrap();
    assert_has(advice.as_str().unwrap(), "Read its response.");
    assert_eq!(api.attempts("hook"), [attempt]);
    let request = receiver.wait(1).remove(0);
    assert!(request.id().starts_with("releases:test-") && request.json()["sequence"] == "0");
    api.wait_subscription("hook", json!({"state": "active", "failures": 0, "cursor": "0", "head": "0"}));
}

#[test]
fn a_test_waits_its_turn() {
    let (worker, api, receiver) = subscribed(json!({}));
    let gate = receiver.hold(204);
    api.publish_many("releases", 2);
    receiver.wait(1);
    std::thread::scope(|threads| {
        threads.spawn(|| api.act("hook", "test"));
        let sql = worker.database().connect();
        until("the test to be queued", || sql.value("SELECT count(*) FROM hookrail.commands") == "1");
        gate.open();
    });
    receiver.wait_accepted(2);
    assert_eq!((receiver.sequences(), receiver.connections()), (vec![1, 0, 2], 1));
}

#[test]
fn retry_ends_the_wait_and_skip_parks_only_the_event_that_is_next() {
    let (worker, api, receiver) = subscribed(json!({"retry": never_again(), "actions": ["artifact.*"]}));
    receiver.answer(|request| Reply::status(if request.sequence() == 2 { 400 } else { 204 }));
    api.publish("releases", "unwanted");
    api.publish_many("releases", 2);
    api.wait_subscription("hook", json!({"failures": 1, "nextSequence": "2", "backlog": 2}));
    api.act("hook", "retry");
    api.wait_subscription("hook", json!({"failures": 2}));

    assert_has(&api.post("/subscriptions/hook/skip", json!({"sequence": "3"})).refused(409), "event 2 is");
    api.post("/subscriptions/hook/skip", json!({"sequence": "2"})).expect(200);
    api.wait_subscription("hook", json!({"state": "active", "cursor": "3", "parked": 1}));
    api.post("/subscriptions/hook/skip", json!({"sequence": "2"})).refused(409);
    assert_eq!(api.items("/subscriptions/hook/parked"), api.items("/repositories/releases/changes?after=1&limit=1"));
    worker.wait_log_with("webhook.parked", json!({"sequence": "2"}));

    api.delete("/subscriptions/hook/parked/2").expect(204);
    api.delete("/subscriptions/hook/parked/2").refused(404);
    api.post("/subscriptions/hook/parked/2/retry", "").refused(404);
}

#[test]
fn a_request_in_flight_undoes_neither_a_replay_nor_a_skip() {
    let (_worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    api.publish_many("releases", 2);
    api.wait_cursor("hook", 2);
    assert_has(&api.post("/subscriptions/hook/replay", json!({"after": "3"})).refused(400), "above the cursor");
    let gate = receiver.hold(204);
    api.publish("releases", "a");
    receiver.wait(3);
    api.post("/subscriptions/hook/replay", json!({"after": "1"})).expect(200);
    gate.open();
    api.wait_cursor("hook", 3);
    assert_eq!(receiver.sequences(), [1, 2, 3, 2, 3]);

    let gate = receiver.hold(500);
    api.publish("releases", "a");
    receiver.wait(6);
    api.post("/subscriptions/hook/skip", json!({"sequence": "4"})).expect(200);
    gate.open();
    until("the attempt to be recorded", || api.attempts("hook").len() == 6);
    api.wait_subscription("hook", json!({"cursor": "4", "state": "active", "parked": 1}));

    receiver.answer_status(204);
    api.post("/subscriptions/hook/replay", json!({"after": "3"})).expect(200);
    api.wait_subscription("hook", json!({"cursor": "4", "parked": 0}));
}

#[test]
fn changes_that_an_owner_has_yet_to_read_stay_few_and_all_take_effect() {
    let (worker, api, receiver) = subscribed(json!({"order": "key", "retry": never_again()}));
    receiver.answer(|request| Reply::status(if request.sequence() <= 3 { 422 } else { 204 }));
    for key in ["a", "b", "c", "a"] {
        api.publish_event("releases", json!({"action": "a", "key": key}));
    }
    api.wait_subscription("hook", json!({"stuck": 3}));
    let other = Worker::on(worker.database()).start();
    let api = other.api();
    let sql = worker.database().connect();
    let announced = || sql.value("SELECT count(*) FROM hookrail.operator_changes").parse::<u32>().unwrap();

    worker.signal(Signal::SIGSTOP);
    api.act("hook", "pause");
    for sequence in ["1", "2"] {
        api.post("/subscriptions/hook/skip", json!({"sequence": sequence})).expect(200);
    }
    for action in ["resume", "retry", "pause"].repeat(3) {
        api.act("hook", action);
    }
    // The two skips, a resume, a retry, and a pause with its change to the commands.
    assert!(announced() <= 6);
    worker.signal(Signal::SIGCONT);

    // The test's outcome is saved with all that the owner has made of the changes.
    api.act("hook", "test");
    api.wait_subscription("hook", json!({"state": "paused", "stuck": 0, "parked": 2, "backlog": 2}));
    receiver.answer_status(204);
    api.act("hook", "resume");
    assert_eq!(announced(), 1);
    api.wait_subscription("hook", json!({"state": "active", "cursor": "4", "parked": 2}));
    assert!(!receiver.accepted().contains(&1) && !receiver.accepted().contains(&2));
}

#[test]
fn a_change_that_is_not_announced_is_refused() {
    let (worker, api, _receiver) = subscribed(json!({}));
    let sql = worker.database().connect();
    // This is how a worker of version 2 pauses. It responds with 503 to this class of error.
    let pause = "UPDATE hookrail.progress SET hold = 'paused', revision = revision + 1";
    let announced = r#"SELECT hookrail.announce('{}', '{"kind":"edited"}')"#;
    for statements in [pause.to_owned(), format!("{announced}; {pause}")] {
        assert_has(&sql.try_run(&statements).unwrap_err(), "without hookrail.announce");
    }
    api.wait_subscription("hook", json!({"state": "active"}));
}

#[test]
fn a_change_of_an_unknown_kind_makes_the_owner_take_the_stored_state() {
    let (worker, api, receiver) = subscribed(json!({}));
    api.publish("releases", "a");
    api.wait_cursor("hook", 1);
    worker.database().connect().run(
        r#"UPDATE hookrail.meta SET change_count = change_count + 1;
           UPDATE hookrail.progress SET hold = 'paused';
           SELECT hookrail.announce(ARRAY(SELECT key FROM hookrail.subscriptions), '{"kind":"later","n":1}')"#,
    );
    api.publish("releases", "a");
    api.wait_subscription("hook", json!({"head": "2"}));
    until("the owner to save", || worker.database().connect().value("SELECT writes FROM hookrail.progress") != "1");
    api.act("hook", "test");
    api.wait_subscription("hook", json!({"state": "paused", "cursor": "1"}));
    assert_eq!(receiver.sequences(), [1, 0]);
}

#[test]
fn only_an_owner_of_version_2_is_told_of_a_replay_and_a_retry_by_its_counters() {
    let (worker, api, _receiver) = subscribed(json!({}));
    let sql = worker.database().connect();
    api.publish("releases", "a");
    for (is_version_2, rise) in [(false, "0"), (true, "1")] {
        api.wait_cursor("hook", 1);
        sql.run(&format!("UPDATE hookrail.workers SET is_version_2 = {is_version_2}"));
        let epoch = sql.value("SELECT epoch FROM hookrail.progress");
        let counters = || sql.run(&format!("SELECT epoch - {epoch}, wakes FROM hookrail.progress")).concat();
        api.act("hook", "retry");
        assert_eq!(counters(), ["0", rise]);
        api.post("/subscriptions/hook/replay", json!({"after": "0"})).expect(200);
        assert_eq!(counters(), [rise, rise]);
    }
}

#[test]
fn parked_events_take_turns_with_live_ones_and_each_is_tried() {
    let (_worker, api, receiver) = subscribed(json!({"retry": {"limit": 0}}));
    receiver.answer_status(500);
    api.publish_many("releases", 100);
    api.wait_subscription("hook", json!({"parked": 100}));
    assert_eq!(api.get("/subscriptions/hook/parked?limit=3").expect(200)["next"], "3");
    let gate = Gate::default();
    let held = gate.clone();
    receiver
        .answer(move |request| Reply::wait(&held).then(Reply::status(if request.sequence() == 3 { 500 } else { 204 })));
    api.post("/subscriptions/hook/parked/retry", "").expect(202);
    receiver.wait(101);
    api.publish("releases", "live");
    gate.open();
    api.wait_subscription("hook", json!({"parked": 1, "cursor": "101"}));
    let mut sent = receiver.sequences().split_off(100);
    assert!(sent.iter().position(|sequence| *sequence == 101) < Some(5), "{sent:?}");
    sent.retain(|sequence| *sequence != 101);
    assert_eq!((sent, field(&api.items("/subscriptions/hook/parked"), "sequence")), (through(100), vec!["3"]));
}

/// A worker's save locks the progress row, and then whatever else of the subscription it writes.
#[test]
fn every_change_waits_for_the_progress_row_before_it_locks_any_other() {
    let (worker, api, receiver) = subscribed(json!({"order": "key", "retry": {"limit": 0}}));
    receiver.answer_status(422);
    api.publish_many("releases", 5);
    api.wait_subscription("hook", json!({"parked": 5}));
    // From here on, a retry of all parked events stays under way.
    receiver.answer(|_| Reply::hang());
    api.post("/subscriptions/hook/parked/retry", "").expect(202);
    let (save, observer) = (worker.database().superuser(), worker.database().superuser());
    let calls = [
        ("POST", "/subscriptions/hook/parked/retry", ""),
        ("POST", "/subscriptions/hook/resend", r#"{"since": "2020-01-01T00:00:00Z"}"#),
        ("DELETE", "/subscriptions/hook/resend", ""),
        ("DELETE", "/subscriptions/hook/parked/5", ""),
        ("PATCH", "/subscriptions/hook", r#"{"name": "edited"}"#),
        ("DELETE", "/repositories/releases/events/4", ""),
        ("POST", "/subscriptions/hook/pause", ""),
        ("DELETE", "/subscriptions/hook", ""),
    ];
    for (method, path, body) in calls {
        save.run(
            "BEGIN; SET LOCAL idle_in_transaction_session_timeout = 0; SELECT FROM hookrail.progress FOR NO KEY UPDATE",
        );
        let waits = "SELECT FROM pg_stat_activity a JOIN pg_locks l USING (pid) WHERE datname = current_database()
                     AND wait_event_type = 'Lock' AND l.relation = 'hookrail.meta'::regclass AND l.mode = 'RowExclusiveLock'";
        std::thread::scope(|threads| {
            let call = threads.spawn(|| api.call(method, path, body));
            until("the call to wait", || call.is_finished() || !observer.run(waits).is_empty());
            for table in ["subscriptions", "commands", "parked", "resends", "lagging", "attempts"] {
                let locked = save.try_run(&format!("SELECT FROM hookrail.{table} FOR UPDATE NOWAIT"));
                assert!(locked.is_ok(), "{method} {path} has locked {table} first");
            }
            save.run("COMMIT");
            let answer = call.join().unwrap();
            assert!(answer.status < 300, "{method} {path}: {}", answer.body);
        });
    }
}
