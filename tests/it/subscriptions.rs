//! Making, reading, editing and deleting subscriptions and repositories.

use crate::support::*;

#[test]
fn a_subscription_has_defaults_and_its_secret_is_shown_once() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let api = worker.api();
    let made = api.post("/subscriptions", json!({"repository": "releases", "url": receiver.url()})).expect(201);
    let (id, secret) = (made["id"].as_str().unwrap(), made["secret"].as_str().unwrap());
    let expected = json!({
        "format": "standard", "source": "api", "state": "active", "cursor": "0", "head": "0", "failures": 0,
        "errorCode": null, "nextAttemptAt": null, "lastSuccessAt": null, "actions": null, "disableAfter": null,
        "retry": {"first": "12s", "max": "1h", "limit": null},
    });
    assert_eq!(with(made.clone(), expected), made);
    assert!(api.subscription(id).get("secret").is_none());
    api.publish("releases", "a");
    assert!(crate::formats::is_standard(secret, &receiver.wait(1)[0]));

    api.delete(&format!("/subscriptions/{id}")).expect(204);
    api.get(&format!("/subscriptions/{id}")).refused(404);
    worker.wait_log("webhook.stopped");
    api.publish("releases", "a");
    assert_eq!(api.subscribe(id, "releases", &receiver, json!({}))["cursor"], "2");
    assert_eq!(api.attempts(id).len(), 0);
}

#[test]
fn a_wrong_field_is_named() {
    let (_worker, api, receiver) = subscribed(json!({}));
    let many = Value::from_iter((0..21).map(|n| (format!("H{n}"), "v")));
    let wrong = [
        (json!({"secretFile": "/etc/hostname"}), "secretFile"),
        (json!({"url": "http://example.com/"}), "url"),
        (json!({"url": "https://example.com/#a"}), "url"),
        (json!({"format": "xml"}), "format"),
        (json!({"secret": "short"}), "secret"),
        (json!({"actions": ["a*"]}), "actions"),
        (json!({"projects": []}), "projects"),
        (json!({"retry": {"first": "2h", "max": "1h"}}), "retry.first"),
        (json!({"batch": 1}), "batch"),
        (json!({"headers": {"webhook-id": "x"}}), "webhook-id"),
        (json!({"headers": {"A": "b\r\nC: d"}}), "line break"),
        (json!({"headers": many}), "20 headers"),
    ];
    for (fields, name) in wrong {
        assert_has(
            &api.post("/subscriptions", with(json!({"repository": "r", "url": receiver.url()}), fields.clone()))
                .refused(400),
            name,
        );
        assert_has(&api.patch("/subscriptions/hook", fields).refused(400), name);
    }
    assert_has(&api.patch("/subscriptions/hook", json!({"repository": "other"})).refused(400), "repository");
    assert_eq!(api.items("/subscriptions").len(), 1);
}

#[test]
fn a_query_and_headers_arrive_unchanged_and_are_masked() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let (api, query) = (worker.api(), "?sp=%2Frun&sig=a%2Bb");
    let made = api.subscribe(
        "hook",
        "releases",
        &receiver,
        json!({"url": receiver.url() + query, "headers": {"Authorization": "Bearer k"}}),
    );
    let masked = json!({"url": receiver.url() + "?***", "headers": {"Authorization": "***"}});
    assert_eq!(with(made.clone(), masked.clone()), made);
    api.patch("/subscriptions/hook", with(masked, json!({"name": "Renamed"}))).expect(200);
    api.publish("releases", "a");
    let request = receiver.wait(1).remove(0);
    assert_eq!((request.header("authorization"), &request.target), ("Bearer k", &format!("/hook{query}")));

    for beside_a_mask in [
        json!({"url": receiver.url() + "?***&v=2"}),
        json!({"url": receiver.origin() + "/***?sig=new"}),
        json!({"headers": {"Authorization": "Bearer ***"}}),
    ] {
        assert_has(&api.patch("/subscriptions/hook", beside_a_mask).refused(400), "beside other text");
    }
    let elsewhere = Receiver::start();
    assert_has(&api.patch("/subscriptions/hook", json!({"url": elsewhere.url()})).refused(400), "headers");
    assert_eq!(api.subscribe("chat", "r", &receiver, json!({"format": "slack"}))["url"], receiver.origin() + "/***");
}

#[test]
fn an_edit_keeps_the_cursor_and_holds_for_the_very_next_event() {
    let (_worker, api, first) = subscribed(json!({}));
    let receivers = [first, Receiver::start()];
    for sequence in 1..=20 {
        let receiver = &receivers[sequence % 2];
        api.patch("/subscriptions/hook", json!({"url": receiver.url()})).expect(200);
        receiver.wait_accepted(api.publish("releases", "a"));
    }
    assert_eq!(receivers.map(|receiver| receiver.count()), [10, 10]);
}

#[test]
fn lists_are_filtered_and_paged() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let api = worker.api();
    for (id, repository) in [("c", "one"), ("a", "one"), ("b", "two")] {
        api.subscribe(id, repository, &receiver, json!({}));
    }
    api.act("c", "pause");
    let ids = |query: &str| field(&api.items(&format!("/subscriptions?{query}")), "id").concat();
    assert_eq!(
        ["repository=&state=", "repository=one", "state=paused", "limit=2", "after=b"].map(ids),
        ["abc", "ac", "c", "ab", "c"]
    );
    assert_eq!(
        [2, 3].map(|limit| api.get(&format!("/subscriptions?limit={limit}")).json()["next"].take()),
        [json!("b"), Value::Null]
    );
    api.get("/subscriptions?state=asleep").refused(400);

    api.publish_many("two", 5);
    api.wait_cursor("b", 5);
    let page = api.get("/subscriptions/b/attempts?limit=3").expect(200);
    assert_eq!(field(page["items"].as_array().unwrap(), "sequence"), ["5", "4", "3"]);
    assert_eq!(
        field(&api.items(&format!("/subscriptions/b/attempts?after={}", page["next"].as_str().unwrap())), "sequence"),
        ["2", "1"]
    );
    assert_eq!(api.items("/repositories"), [json!({"name": "one", "head": "0"}), json!({"name": "two", "head": "5"})]);
}

#[test]
fn erasing_a_repository_leaves_only_its_head() {
    let (worker, api, receiver) = subscribed(json!({"retry": {"limit": 0}}));
    receiver.answer_status(400);
    let reader = api.as_role("read", Some("releases"));
    api.publish_event("releases", json!({"action": "a", "data": "personal", "idempotencyKey": "personal"}));
    api.wait_cursor("hook", 1);
    api.act("hook", "pause");
    api.publish("other", "a");
    let sql = worker.database().connect();
    sql.run("SELECT hookrail.publish('releases', 'a', '\"personal\"') FROM generate_series(1, 11999)");

    api.delete("/repositories/releases").expect(204);
    reader.get("/subscriptions").refused(401);
    assert!(!worker.database().dump().contains("personal"));
    assert_eq!(sql.value("SELECT count(*) FROM hookrail.attempts"), "0");
    assert_eq!((api.items("/subscriptions").len(), field(&api.items("/repositories"), "name")), (0, vec!["other"]));
    assert_eq!(
        api.get("/repositories/releases/changes").expect(200),
        json!({"items": [], "head": "12000", "next": null})
    );
    assert_eq!(api.publish("releases", "a"), 12_001);
}

#[test]
fn no_secret_is_in_a_dump_the_log_the_metrics_or_any_read() {
    let (worker, receiver) = (Worker::new(), Receiver::answering(|_| Reply::new(500, &[], "answer-7f3a")));
    let fields = json!({"url": receiver.origin() + "/path-7f3a?query-7f3a", "format": "standard", "headers": {"X-Key": "header-7f3a"}});
    worker.declare(&[worker.entry("file", "releases", &receiver, fields.clone())]);
    let worker = worker.start();
    let api = worker.api();
    let made = api.subscribe("made", "releases", &receiver, fields);
    let rotated = api.post("/subscriptions/made/rotate-secret", "").expect(200);
    let token = api.post("/tokens", json!({"name": "n", "role": "read"})).expect(201);
    api.publish_event("releases", json!({"action": "a", "data": "body-7f3a"}));
    ["file", "made"].iter().for_each(|id| _ = api.wait_subscription(id, json!({"state": "failing"})));

    let text = |value: &Value| value.as_str().unwrap().rsplit("code=").next().unwrap().to_owned();
    let mut secrets = Vec::from([&made["secret"], &rotated["secret"], &token["token"], &token["signInUrl"]].map(text));
    secrets.extend([SECRET, worker::ADMIN_TOKEN, worker::SECRET_KEY, "query-7f3a", "header-7f3a"].map(String::from));
    let reads = |api: &Api| {
        ["/subscriptions", "/subscriptions/made/attempts", "/subscriptions/file/attempts", "/tokens"]
            .map(|path| api.get(path).body)
            .concat()
    };
    let places: [(String, &[&str]); 4] = [
        (reads(&api), &[]),
        (reads(&api.with_token(&text(&token["token"]))), &["path-7f3a", "answer-7f3a"]),
        (worker.database().dump(), &["path-7f3a", "answer-7f3a"]),
        (worker.log_text() + &worker.metrics(), &["-7f3a", &receiver.address.to_string()]),
    ];
    for (place, also) in &places {
        for secret in secrets.iter().map(String::as_str).chain(also.iter().copied()) {
            assert!(!place.contains(secret) && !place.contains(&hex::encode(secret)), "{secret} is in {place}");
        }
    }
    assert_has(&places[0].0, "answer-7f3a");
}
