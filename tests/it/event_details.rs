//! What became of one event, and finding its attempts.

use crate::support::visitor::Visitor;
use crate::support::*;

/// Each subscription's state, with the cause if there is one.
#[track_caller]
pub fn states(api: &Api, sequence: u64) -> Vec<String> {
    let details = api.get(&format!("/repositories/releases/events/{sequence}")).expect(200);
    let text = |delivery: &Value| {
        Vec::from_iter(["subscription", "state", "cause"].iter().filter_map(|name| delivery[name].as_str())).join(" ")
    };
    details["deliveries"].as_array().unwrap().iter().map(text).collect()
}

#[test]
fn the_story_says_what_each_subscription_did() {
    let (worker, [good, bad]) = (Worker::new().start(), [Receiver::start(), Receiver::with_status(422)]);
    let api = worker.api();
    api.subscribe("a", "releases", &good, json!({"format": "archyl"}));
    api.subscribe("b", "releases", &bad, json!({"retry": never_again()}));
    api.subscribe("c", "releases", &bad, json!({"retry": {"limit": 0}}));
    api.subscribe("d", "releases", &good, json!({"actions": ["other"]}));
    api.subscribe("e", "releases", &bad, json!({"retry": never_again(), "order": "key"}));
    api.publish_event("releases", json!({"action": "x", "key": "k", "idempotencyKey": "once", "data": [1]}));
    api.publish_event("releases", json!({"action": "x", "key": "k"}));
    api.subscribe("f", "releases", &good, json!({}));
    ["a", "c", "d"].iter().for_each(|id| _ = api.wait_cursor(id, 2));
    ["b", "e"].iter().for_each(|id| _ = api.wait_subscription(id, json!({"stuck": 1})));
    api.delete("/subscriptions/c/parked/2").expect(204);

    let (filtered, late) = ("d not_sent filtered", "f not_sent before_subscription");
    assert_eq!(states(&api, 1), ["a delivered", "b failing", "c parked", filtered, "e failing", late]);
    assert_eq!(states(&api, 2), ["a delivered", "b waiting", "c not_sent discarded", filtered, "e waiting", late]);
    let details = api.get("/repositories/releases/events/1").expect(200);
    assert_eq!(with(details.clone(), json!({"id": "releases:1", "idempotencyKey": "once", "data": [1]})), details);
    let attempt = &details["deliveries"][0]["attempts"][0];
    assert_eq!(&with(attempt.clone(), json!({"status": 204, "trigger": "live", "format": "archyl"})), attempt);
    assert_has(&worker.cli(&["event", "show", "releases:1"]).ok(), "b: failing. It has failed");
    api.get("/repositories/releases/events/3").refused(404);

    // A tenant sees none of the operator's subscriptions, and a reader no answers.
    assert_eq!(states(&api.as_role("manage", Some("releases")), 1), [""; 0]);
    assert!(!api.as_role("read", None).get("/repositories/releases/events/1").body.contains("response"));
}

#[test]
fn an_event_that_a_batch_left_out_is_never_called_delivered() {
    let (worker, api, _receiver) = subscribed(json!({"batch": 1000, "actions": ["artifact.*"]}));
    api.act("hook", "pause");
    api.publish_many("releases", 300);
    api.publish("releases", "unwanted");
    worker.cli(&["advance", "releases", "--to", "1800000000000000"]).ok();
    api.publish_many("releases", 2);
    api.act("hook", "resume");
    api.wait_cursor("hook", 1_800_000_000_000_002);
    // The filter of today says nothing about what was sent then.
    api.patch("/subscriptions/hook", json!({"actions": null})).expect(200);
    let attempts = |sequence: u64| api.items(&format!("/subscriptions/hook/attempts?sequence={sequence}")).len();
    assert_eq!([1, 150, 300, 301, 302, 1_800_000_000_000_002].map(attempts), [1, 1, 1, 0, 0, 1]);
    assert_eq!([states(&api, 150), states(&api, 301)], [["hook delivered"], ["hook not_sent discarded"]]);
}

#[test]
fn an_expired_history_is_said_to_be_so() {
    let (mut worker, api, receiver) = subscribed(json!({}));
    api.publish_many("releases", 2);
    api.wait_cursor("hook", 2);
    worker.database().connect().run("UPDATE hookrail.attempts SET at = at - interval '8 days' WHERE sequence = 1");
    worker.restart();
    let api = worker.api();
    until("the attempt to go", || states(&api, 1) == ["hook unknown history_expired"]);
    assert_eq!(states(&api, 2), ["hook delivered"]);
    assert_has(&worker.cli(&["event", "show", "releases:1"]).ok(), "hook: unknown. Its history has expired");

    // Neither of these says that it never arrived.
    api.patch("/subscriptions/hook", json!({"actions": ["other"]})).expect(200);
    assert_has(&worker.cli(&["event", "show", "releases:1"]).ok(), "hook: unknown. The subscription's filters");
    api.subscribe("late", "releases", &receiver, json!({}));
    api.post("/subscriptions/late/resend", json!({"sequence": "2"})).expect(200);
    worker.database().connect().run("UPDATE hookrail.attempts SET at = at - interval '8 days'");
    worker.restart();
    until("the resend to go", || states(&worker.api(), 2)[1] == "late unknown before_subscription");
    let page = Visitor::new(&worker, "admin").get("/feeds/releases/events/2").body;
    assert!(page.contains("History expired") && !page.contains("Not sent"), "{page}");
}

#[test]
fn attempts_are_filtered_by_time_and_say_why_they_were_sent() {
    let (worker, api, receiver) = subscribed(json!({}));
    api.publish_many("releases", 2);
    api.wait_cursor("hook", 2);
    api.act("hook", "test");
    api.post("/subscriptions/hook/resend", json!({"sequence": "1"})).expect(200);
    api.post("/subscriptions/hook/replay", json!({"after": "1"})).expect(200);
    receiver.wait(5);
    api.wait_cursor("hook", api.publish("releases", "a"));
    let all = api.attempts("hook");
    assert_eq!(field(&all, "trigger"), ["live", "replay", "resend", "test", "live", "live"]);
    let (times, list) = (field(&all, "at"), |query: &str| api.items(&format!("/subscriptions/hook/attempts?{query}")));
    assert_eq!(list(&format!("since={}&until={}", times[3], times[1])), all[2..4]);
    assert_eq!(list(&format!("sequence=2&since={}", times[3])), all[1..2]);
    assert_eq!(list("sequence=1&outcome=failure").len(), 0);
    assert_eq!(worker.cli(&["attempts", "hook", "--sequence", "1", "--since", "1h"]).ok().lines().count(), 3);
}
