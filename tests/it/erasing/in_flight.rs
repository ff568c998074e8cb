//! Erasing events whose attempts are under way.

use super::{EVENTS, echoing, personal};
use crate::support::*;

/// Returns once the attempt of event 1 waits at the gate for its token, after `refusals` requests that got a 401.
fn waiting_for_a_token(refusals: usize) -> (Worker, Api, Receiver, (Gate, Receiver)) {
    let gate = Gate::default();
    let held = gate.clone();
    let issuer = Receiver::answering(move |request| {
        let token = json!({"access_token": format!("token-{}", request.index), "token_type": "bearer"});
        let answer = Reply::new(200, &[], token.to_string());
        if request.index < refusals { answer } else { Reply::wait(&held).then(answer) }
    });
    let oauth2 = json!({"tokenUrl": issuer.url(), "clientId": "id", "clientSecret": "secret"});
    let (worker, api, receiver) = subscribed(json!({"oauth2": oauth2, "timeout": "30s", "retry": never_again()}));
    receiver.answer(move |request| Reply::status(if request.index < refusals { 401 } else { 204 }));
    api.publish_event("releases", personal("personal"));
    issuer.wait(refusals + 1);
    (worker, api, receiver, (gate, issuer))
}

#[test]
fn an_attempt_that_waits_for_a_token_is_cancelled() {
    for refusals in [0, 1] {
        let (_worker, api, receiver, (gate, _issuer)) = waiting_for_a_token(refusals);
        api.delete(&format!("{EVENTS}/1")).expect(204);
        gate.open();
        let next = api.publish("releases", "a");
        assert_eq!(api.wait_cursor("hook", next)["state"], "active");
        assert_eq!(receiver.sequences()[refusals..], [next]);
        assert_has(&api.attempts("hook")[1].to_string(), "was erased");
    }
}

#[test]
fn an_erasure_neither_waits_for_nor_repeats_the_requests_of_other_events() {
    let (_worker, api, receiver) = subscribed(json!({"order": "key", "timeout": "30s", "retry": never_again()}));
    let gate = Gate::default();
    let held = gate.clone();
    receiver.answer(move |request| match request.sequence() {
        1 | 2 => Reply::wait(&held).then(echoing(200)(request)),
        _ => Reply::status(204),
    });
    api.post(EVENTS, json!([{"action": "a", "key": "slow", "data": "kept"}, personal("personal")])).expect(201);
    receiver.wait(2);
    api.delete(&format!("{EVENTS}/2")).expect(204);
    receiver.wait_accepted(api.publish("releases", "a"));
    gate.open();
    api.wait_subscription("hook", json!({"cursor": "3", "backlog": 0, "state": "active"}));
    assert_eq!(receiver.count(), 3);
    assert_has(&api.get("/subscriptions/hook/attempts").body, "kept");
}

#[test]
fn the_rest_of_a_cancelled_batch_is_sent_at_once() {
    let (_worker, api, receiver) = subscribed(json!({"batch": 10, "timeout": "30s", "retry": never_again()}));
    receiver.answer(|request| if request.index == 0 { Reply::hang() } else { Reply::status(204) });
    api.post(EVENTS, json!([{"action": "first"}, personal("personal"), {"action": "third"}])).expect(201);
    receiver.wait(1);
    api.delete(&format!("{EVENTS}/2")).expect(204);
    api.wait_subscription("hook", json!({"cursor": "3", "state": "active"}));
    let again = &receiver.wait(2)[1].body;
    assert!(again.contains("first") && again.contains("third") && !again.contains("personal"), "{again}");
}

#[test]
fn a_worker_that_was_frozen_past_its_lease_does_not_go_on_with_an_attempt() {
    let (worker, api, receiver, (gate, _issuer)) = waiting_for_a_token(1);
    let other = Worker::on(worker.database()).start();
    worker.signal(Signal::SIGSTOP);
    gate.open();
    other.api().delete(&format!("{EVENTS}/1")).expect(204);
    worker.signal(Signal::SIGCONT);
    worker.wait_log("worker.leases_lost");
    other.api().wait_cursor("hook", api.publish("releases", "a"));
    assert_eq!(receiver.sequences(), [1, 2]);
}

#[test]
fn an_erasure_waits_for_the_worker_of_a_subscription_that_is_gone() {
    for path in [format!("{EVENTS}/1"), "/repositories/releases".to_owned()] {
        let (worker, _api, receiver, (gate, _issuer)) = waiting_for_a_token(0);
        let (other, sql) = (Worker::on(worker.database()).start(), worker.database().connect());
        let eraser = other.api();
        worker.signal(Signal::SIGSTOP);
        eraser.delete("/subscriptions/hook").expect(204);
        std::thread::scope(|threads| {
            let call = threads.spawn(|| eraser.delete(&path));
            until("the erasure to begin", || !sql.run("SELECT FROM hookrail.erasures").is_empty());
            (0..20).for_each(|_| _ = eraser.get("/subscriptions"));
            assert!(!call.is_finished());
            worker.signal(Signal::SIGCONT);
            call.join().unwrap().expect(204);
        });
        gate.open();
        worker.wait_log("webhook.stopped");
        assert_eq!(receiver.count(), 0);
    }
}

#[test]
fn erasing_a_repository_returns_only_when_the_worker_has_dropped_its_attempts() {
    let (worker, _api, receiver, (gate, _issuer)) = waiting_for_a_token(0);
    let (other, sql) = (Worker::on(worker.database()).start(), worker.database().connect());
    other.api().delete("/repositories/releases").expect(204);
    let have_seen =
        "SELECT bool_and(deletions_seen >= last_deletion AND last_deletion > 0) FROM hookrail.workers, hookrail.meta";
    assert_eq!(sql.value(have_seen), "t");
    gate.open();
    worker.wait_log("webhook.stopped");
    assert_eq!(receiver.count(), 0);
}

#[test]
fn a_worker_that_is_stopping_cancels_an_erased_request_too() {
    let (mut worker, _api, receiver, _held) = waiting_for_a_token(0);
    let (other, sql) = (Worker::on(worker.database()).start(), worker.database().connect());
    worker.signal(Signal::SIGTERM);
    until("it to begin leaving", || !sql.run("SELECT FROM hookrail.workers WHERE leaving").is_empty());
    other.api().delete(&format!("{EVENTS}/1")).expect(204);
    assert_has(&other.api().attempts("hook")[0].to_string(), "was erased");
    assert_eq!((worker.wait_exit(), receiver.count()), (Some(0), 0));
}
