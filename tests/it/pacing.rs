//! When a request goes out: rate limits, `Retry-After`, and what ends a wait.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::support::*;

fn times_of_attempts(api: &Api) -> Vec<chrono::DateTime<chrono::Utc>> {
    field(&api.attempts("hook"), "at").iter().rev().map(|at| at.parse().unwrap()).collect()
}

#[test]
fn a_rate_limit_spaces_events_retries_and_tests_in_every_order() {
    for order in ["feed", "key", "none"] {
        let (_worker, api, receiver) = subscribed(json!({"order": order, "rateLimit": 10, "retry": {"first": "1ms"}}));
        let mut refusal = Some(500);
        receiver.answer(move |request| Reply::status(refusal.take_if(|_| request.sequence() == 2).unwrap_or(204)));
        (0..6).for_each(|key| _ = api.publish_event("releases", json!({"action": "a", "key": key.to_string()})));
        api.act("hook", "test");
        api.wait_cursor("hook", 6);
        let times = times_of_attempts(&api);
        assert_eq!(times.len(), 8);
        // An attempt's time is taken a moment after its turn, which shortens the next gap under load.
        assert!((times[7] - times[0]).num_milliseconds() >= 600, "{times:?}");
        assert!(times.windows(3).all(|three| (three[2] - three[0]).num_milliseconds() >= 100), "{times:?}");
    }
}

#[test]
fn a_receiver_that_asks_for_a_second_is_not_left_waiting_for_twelve() {
    let (_worker, api, receiver) = subscribed(json!({"retry": {"first": "12s", "max": "1h"}}));
    let taken = Arc::new(Mutex::new(Vec::<Instant>::new()));
    receiver.answer(move |_| {
        let mut taken = taken.lock().unwrap();
        taken.retain(|at| at.elapsed() < Duration::from_secs(1));
        if taken.len() == 5 {
            return Reply::new(429, &[("Retry-After", "1")], "");
        }
        taken.push(Instant::now());
        Reply::status(204)
    });
    api.publish_many("releases", 40);
    api.wait_cursor("hook", 40);
    assert!(receiver.count() <= 47);
}

#[test]
fn only_an_edit_of_the_request_its_receiver_or_the_policy_ends_a_wait() {
    let (_worker, api, receiver) = subscribed(json!({"retry": {"first": "1h", "limit": 3}}));
    receiver.answer_status(500);
    api.publish("releases", "a");
    let before = api.wait_subscription("hook", json!({"failures": 1}));
    for edit in [
        json!({}),
        json!({"name": "a"}),
        json!({"name": "b"}),
        json!({"rateLimit": 100}),
        json!({"url": receiver.url()}),
    ] {
        api.patch("/subscriptions/hook", edit).expect(200);
        api.act("hook", "test");
    }
    let after = api.subscription("hook");
    assert_eq!((&after["failures"], &after["nextAttemptAt"]), (&json!(1), &before["nextAttemptAt"]));
    api.patch("/subscriptions/hook", json!({"headers": {"X-Key": "new"}})).expect(200);
    api.wait_subscription("hook", json!({"failures": 2}));
    api.act("hook", "test");
    assert_eq!(api.subscription("hook")["failures"], 2);
}

#[test]
fn a_new_name_in_the_file_spends_no_retry() {
    let (mut worker, receiver) = (Worker::new(), Receiver::with_status(500));
    let named = |worker: &Worker, name: &str| {
        worker.declare(&[worker.entry("hook", "releases", &receiver, json!({"name": name, "retry": never_again()}))])
    };
    named(&worker, "first");
    worker.launch();
    worker.api().publish("releases", "a");
    worker.api().wait_subscription("hook", json!({"failures": 1}));
    named(&worker, "second");
    worker.api().wait_subscription("hook", json!({"name": "second"}));
    worker.stop();
    named(&worker, "third");
    worker.launch();
    worker.api().act("hook", "test");
    assert_eq!((receiver.sequences(), worker.api().subscription("hook")["name"].clone()), (vec![1, 0], json!("third")));
}

#[test]
fn a_tenant_s_edits_of_a_failing_subscription_count_as_sends() {
    let (worker, receiver) = (Worker::new().start(), Receiver::with_status(500));
    let tenant = worker.api().as_role("manage", Some("acme"));
    let made = tenant.post("/subscriptions", json!({"url": receiver.url(), "retry": never_again()})).expect(201);
    let id = made["id"].as_str().unwrap();
    worker.api().publish("acme", "a");
    tenant.wait_subscription(id, json!({"state": "failing"}));
    let edit =
        |n: u32| tenant.patch(&format!("/subscriptions/{id}"), json!({"headers": {"X-N": n.to_string()}})).status;
    assert!((0..90).map(edit).any(|status| status == 429));
}

#[test]
fn a_time_that_was_stored_under_a_wrong_clock_makes_no_wait_longer_than_the_policy() {
    for order in ["feed", "key"] {
        let (mut worker, api, receiver) = subscribed(json!({"order": order, "retry": {"first": "1s", "max": "1s"}}));
        receiver.answer_status(503);
        api.publish("releases", "a");
        api.wait_subscription("hook", json!({"state": "failing"}));
        worker.stop();
        for table in ["progress", "lagging"] {
            let ahead = "next_attempt_at = now() + interval '1 year', failing_since = now() + interval '1 year'";
            worker.database().connect().run(&format!("UPDATE hookrail.{table} SET {ahead}"));
        }
        let worker = worker.env("HOOKRAIL_ALERT_AFTER", "1s").start();
        worker.wait_log("webhook.alert_raised");
        receiver.answer_status(204);
        receiver.wait_accepted(1);
    }
}
