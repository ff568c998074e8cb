//! Parking, disabling, and the notices of both.

use crate::support::*;

#[test]
fn archyl_s_policy_parks_then_disables_and_drops_nothing() {
    let policy =
        json!({"format": "archyl", "retry": {"first": "20ms", "max": "100ms", "limit": 3}, "disableAfter": "1h"});
    let (worker, api, receiver) = subscribed(policy);
    let administrators = Receiver::start();
    api.subscribe("notices", "hookrail", &administrators, json!({}));

    receiver.answer(|request| Reply::status(if request.sequence() == 1 { 422 } else { 200 }));
    api.publish_many("releases", 3);
    api.wait_subscription("hook", json!({"cursor": "3", "state": "active", "parked": 1}));
    assert_eq!(receiver.sequences(), [1, 1, 1, 1, 2, 3]);
    assert_eq!(api.post("/subscriptions/hook/parked/1/retry", "").expect(200)["outcome"], "failure");
    receiver.answer_status(200);
    assert_eq!(api.post("/subscriptions/hook/parked/1/retry", "").expect(200)["outcome"], "success");
    assert_eq!(receiver.requests()[0].body, receiver.requests()[7].body);
    assert_eq!(api.subscription("hook")["parked"], 0);

    api.patch("/subscriptions/hook", json!({"disableAfter": "500ms"})).expect(200);
    receiver.answer_status(503);
    api.publish_many("releases", 30);
    let stopped_at: u64 =
        api.wait_subscription("hook", json!({"state": "disabled"}))["cursor"].as_str().unwrap().parse().unwrap();
    worker.wait_log_with("webhook.disabled", json!({"subscription": "hook"}));
    let notice = administrators.wait(1)[0].json();
    let facts = json!({"subscription": "hook", "repository": "releases", "errorCode": "http_5xx", "failingSince": notice["data"]["failingSince"].as_str().unwrap(), "name": null, "origin": receiver.origin()});
    assert_eq!((&notice["type"], &notice["data"]), (&json!("webhook.disabled"), &facts));

    receiver.answer_status(200);
    let before = receiver.count();
    api.act("hook", "resume");
    api.wait_cursor("hook", 33);
    assert_eq!(receiver.sequences()[before..], through(33)[stopped_at as usize..]);
    api.post("/subscriptions/hook/parked/retry", "").expect(202);
    api.wait_subscription("hook", json!({"parked": 0}));
    let mut accepted = receiver.accepted();
    accepted.sort_unstable();
    assert_eq!(accepted, through(33));
}

#[test]
fn a_410_disables_a_standard_subscription_and_trouble_with_notices_publishes_none() {
    let worker = Worker::new().env("HOOKRAIL_ALERT_AFTER", "1ms").start();
    let (api, gone) = (worker.api(), Receiver::with_status(410));
    api.subscribe("notices", "hookrail", &gone, json!({}));
    api.subscribe("hook", "releases", &gone, json!({"retry": {"limit": 0}}));
    api.publish("releases", "a");
    api.wait_subscription("hook", json!({"state": "disabled", "cursor": "0", "parked": 0, "backlog": 1}));
    api.wait_subscription("notices", json!({"state": "disabled"}));
    worker.wait_logs("webhook.alert_raised", json!({}), 2);
    api.delete("/subscriptions/hook").expect(204);
    let notices =
        eventually("three notices", || Some(api.items("/repositories/hookrail/changes")).filter(|all| all.len() >= 3));
    assert_eq!(field(&notices, "action"), ["webhook.disabled", "webhook.alert_raised", "webhook.alert_cleared"]);
}

#[test]
fn a_receiver_that_takes_nothing_is_failing_although_all_is_parked() {
    let (mut worker, receiver) = (Worker::new().env("HOOKRAIL_ALERT_AFTER", "2s").start(), Receiver::with_status(500));
    worker.api().subscribe("hook", "releases", &receiver, json!({"retry": {"first": "10ms", "limit": 3}}));
    worker.api().publish("releases", "a");
    worker.api().wait_subscription("hook", json!({"parked": 1, "backlog": 0}));
    worker.restart();
    worker.wait_log("webhook.alert_raised");
    assert_eq!(worker.metric("arkvory_webhook_failing", &[]), Some(1.0));
    assert_has(&worker.cli(&["status"]).ok(), "its last events were parked");
    receiver.answer_status(204);
    worker.api().publish("releases", "b");
    worker.wait_log("webhook.alert_cleared");
}
