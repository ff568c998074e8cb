//! Events with keys, and the fields that say how a subscription sends them.

use crate::support::browser::Browser;
use crate::support::*;

#[test]
fn a_key_comes_by_http_sql_and_the_command_line_and_shows_after_the_project() {
    let (worker, api, receiver) = subscribed(json!({}));
    let (sql, longest) = (worker.database().connect(), "é".repeat(128));
    api.publish_event("releases", json!({"action": "a", "project": "p", "key": "a\"<b>\n", "data": 1}));
    sql.run("SELECT hookrail.publish('releases', 'a', '1'::jsonb, key => 'named')");
    sql.run(&format!("SELECT hookrail.publish('releases', 'a', '1', NULL, NULL, NULL, NULL, '{longest}')"));
    sql.run("SELECT hookrail.publish('releases', 'a', key => '')");
    worker.cli(&["publish", "releases", "--action", "a", "--key", "typed"]).ok();
    api.publish_event("releases", json!({"action": "a", "key": ""}));

    let requests = receiver.wait(6);
    assert!(requests[0].body.ends_with(r#""project":"p","key":"a\"<b>\n","data":1}"#), "{}", requests[0].body);
    let keys = ["a\"<b>\n", "named", &longest, "null", "typed", "null"];
    assert_eq!(field(&Vec::from_iter(requests.iter().map(Request::json)), "key"), keys);
    assert_eq!(field(&api.items("/repositories/releases/changes"), "key"), keys);
    assert!(!requests[3].body.contains("key"));
    assert_has(&worker.cli(&["changes", "releases"]).ok(), "typed");

    let too_long = api.post("/repositories/releases/events", json!({"action": "a", "key": format!("{longest}x")}));
    assert_has(&too_long.refused(413), "key is over the limit of 256 bytes");
    let too_long = sql.try_run(&format!("SELECT hookrail.publish('releases', 'a', key => '{longest}x')"));
    assert_has(&too_long.unwrap_err(), "key is over the limit of 256 bytes");
}

#[test]
fn an_idempotency_key_is_not_used_again_with_another_key() {
    let worker = Worker::new().start();
    let publish = |key: Value| {
        worker.api().post("/repositories/r/events", json!({"action": "a", "key": key, "idempotencyKey": "i"}))
    };
    assert_eq!([json!("a"), json!("a"), json!("b"), Value::Null].map(|key| publish(key).status), [201, 200, 409, 409]);
}

#[test]
fn order_concurrency_and_rate_limit_are_checked_and_have_their_defaults() {
    let (worker, api, receiver) = subscribed(json!({}));
    let pace = |view: Value| json!([view["order"], view["concurrency"], view["rateLimit"]]);
    let edit = |fields: Value| api.patch("/subscriptions/hook", fields);
    assert_eq!(pace(api.subscription("hook")), json!(["feed", null, null]));
    assert_has(&edit(json!({"concurrency": 2})).refused(400), "concurrency needs the order key or none");
    assert_eq!(pace(edit(json!({"order": "key", "rateLimit": 0.5})).expect(200)), json!(["key", 16, 0.5]));
    assert_has(&edit(json!({"batch": 2})).refused(400), "batch needs the feed order");
    for (name, wrong) in
        [("concurrency", json!([0, 1001, "2"])), ("rateLimit", json!([0, -1, "2", 1e7])), ("order", json!(["keys", 1]))]
    {
        wrong.as_array().unwrap().iter().for_each(|value| assert_has(&edit(json!({name: value})).refused(400), name));
    }
    assert_eq!(pace(edit(json!({"order": "none", "concurrency": 1000})).expect(200)), json!(["none", 1000, 0.5]));
    assert_eq!(pace(edit(json!({"order": "feed", "rateLimit": null})).expect(200)), json!(["feed", null, null]));

    worker.cli(&["subscription", "edit", "hook", "--order=key", "--concurrency=3", "--rate-limit=20"]).ok();
    assert_eq!(pace(api.subscription("hook")), json!(["key", 3, 20]));
    worker.cli(&["subscription", "edit", "hook", "--concurrency=", "--rate-limit="]).ok();
    assert_eq!(pace(api.subscription("hook")), json!(["key", 16, null]));

    let tenant = api.as_role("manage", Some("acme"));
    let own = |count: u32| {
        tenant.post("/subscriptions", json!({"url": receiver.url(), "order": "key", "concurrency": count}))
    };
    assert_has(&own(65).refused(400), "concurrency must be at most 64");
    let path = format!("/subscriptions/{}", own(64).expect(201)["id"].as_str().unwrap());
    api.patch(&path, json!({"concurrency": 200})).expect(200);
    assert_eq!(tenant.patch(&path, json!({"name": "kept"})).expect(200)["concurrency"], 200);
}

#[test]
fn a_file_sets_the_order_and_changes_it() {
    let (worker, receiver) =
        (Worker::new(), Receiver::answering(|request| Reply::status(if request.sequence() == 1 { 422 } else { 204 })));
    let entry = |fields| [worker.entry("hook", "releases", &receiver, with(json!({"retry": never_again()}), fields))];
    let (by_feed, by_key) = (entry(json!({})), entry(json!({"order": "key", "concurrency": 2, "rateLimit": 100})));
    worker.declare(&entry(json!({"concurrency": 2})));
    assert_has(&worker.cli(&["check"]).fails(1), "concurrency needs the order key or none");
    worker.declare(&by_feed);
    let worker = worker.start();
    ["a", "b"]
        .into_iter()
        .for_each(|key| _ = worker.api().publish_event("releases", json!({"action": "a", "key": key})));
    worker.api().wait_subscription("hook", json!({"state": "failing", "backlog": 2}));
    worker.declare(&by_key);
    worker.api().wait_subscription("hook", json!({"order": "key", "rateLimit": 100, "stuck": 1, "backlog": 1}));
    assert_eq!(receiver.accepted(), [2]);
}

#[test]
fn the_console_sets_the_order_shows_stuck_keys_and_skips_one() {
    let (worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    let browser = Browser::start();
    browser.open(&worker.url());
    browser.fill("token", &format!("{}\n", worker::ADMIN_TOKEN));
    browser.see("hook");
    let choose = |order: &str| {
        browser.open(&format!("{}/subscriptions/hook/edit", worker.url()));
        browser.evaluate(&format!("document.getElementById('order').value = '{order}'"));
    };
    choose("key");
    browser.click("More options");
    browser.fill("concurrency", "5");
    browser.fill("rateLimit", "99.5\n");
    api.wait_subscription("hook", json!({"order": "key", "concurrency": 5, "rateLimit": 99.5}));

    receiver.answer(|request| Reply::status(if request.sequence() <= 2 { 422 } else { 204 }));
    for key in ["<i>first</i>", "second", "<i>first</i>"] {
        api.publish_event("releases", json!({"action": "a", "key": key}));
    }
    browser.see("2 events stuck");
    browser.see("<i>first</i>");
    browser.click("Skip event…");
    browser.see("Skip event #1?");
    browser.click("Skip event");
    browser.see("1 event stuck");
    receiver.wait_accepted(3);

    choose("feed");
    browser.click("Save");
    browser.see("begins when the events that were begun");
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}
