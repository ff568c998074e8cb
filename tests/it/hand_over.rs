//! An admin makes a subscription the customer's.

use crate::support::*;

const PATH: &str = "/subscriptions/hook";

#[test]
fn an_imported_subscription_is_the_customer_s_under_their_allow_list_and_limits() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let (api, tenant) = (worker.api(), worker.api().as_role("manage", Some("acme")));
    let create = |fields| {
        api.post("/subscriptions", with(json!({"repository": "acme", "url": receiver.url(), "tenant": true}), fields))
    };
    assert_eq!(create(json!({"id": "hook", "secret": SECRET})).expect(201)["tenant"], true);
    assert_eq!((&tenant.act("hook", "test")["errorCode"], receiver.connections()), (&json!("blocked"), 0));
    assert_has(&create(json!({"retry": {"first": "10ms"}})).refused(400), "retry.first");
    assert_has(&create(json!({"repository": "hookrail"})).refused(400), "tenant");
    tenant.patch(PATH, json!({"tenant": false})).refused(403);
    tenant.post("/subscriptions", json!({"url": receiver.url(), "tenant": false})).refused(403);
    // The customer reads the answers, whoever types the URL in.
    api.patch(PATH, json!({"url": receiver.url() + "2"})).expect(200);
    assert_eq!(tenant.act("hook", "test")["errorCode"], "blocked");

    (1..20).for_each(|_| _ = create(json!({})).expect(201));
    assert_has(&create(json!({})).refused(409), "limit of 20");
    create(json!({"id": "ours", "tenant": false, "headers": {"K": "v"}})).expect(201);
    assert_has(&api.patch("/subscriptions/ours", json!({"tenant": true, "headers": null})).refused(409), "limit of 20");
    assert_eq!(
        (&api.subscription("ours")["headers"], &api.act("ours", "test")["status"]),
        (&json!({"K": "***"}), &json!(204))
    );
    api.patch(PATH, json!({"tenant": false})).expect(200);
    tenant.get(PATH).refused(404);
    assert_eq!(api.act("hook", "test")["errorCode"], "blocked");
    api.patch(PATH, json!({"url": receiver.url()})).expect(200);
    assert_eq!(api.act("hook", "test")["status"], 204);
}

#[test]
fn no_credential_and_no_answer_goes_along() {
    let (worker, receiver) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::start());
    let (api, tenant) = (worker.api(), worker.api().as_role("manage", Some("acme")));
    let echo = |request: &Request| Reply::new(200, &[], format!("for {}", request.headers.get("key").unwrap()));
    let url = receiver.url();
    let fields = json!({"url": format!("{url}?key=ours"), "headers": {"Key": "ours"}, "order": "key", "concurrency": 500, "secret": SECRET});
    api.subscribe("hook", "acme", &receiver, fields);
    receiver.answer(echo);
    api.publish("acme", "a");
    api.wait_cursor("hook", 1);
    // Far more than one step drops.
    let sql = worker.database().connect();
    sql.run(
        "INSERT INTO hookrail.attempts (subscription, write, successes, sequence, at, duration_ms, status, action, response)
         SELECT subscription, -n, 0, 1, at - interval '1 s', 1, 200, action, response FROM hookrail.attempts, generate_series(1, 12000) n",
    );
    let gate = Gate::default();
    let held = gate.clone();
    receiver.answer(move |request| Reply::wait(&held).then(echo(request)));
    api.publish("acme", "a");
    receiver.wait(2);

    let hand_over = |fields| api.patch(PATH, with(json!({"tenant": true}), fields));
    assert_has(&hand_over(json!({"headers": null})).refused(400), "url must be given again");
    assert_has(
        &hand_over(json!({"headers": null, "url": format!("{url}?***")})).refused(400),
        "url must be given again",
    );
    assert_has(&hand_over(json!({"url": url})).refused(400), "headers must be given again");
    assert_has(&hand_over(json!({"url": url, "headers": {"Key": "***"}})).refused(400), "headers.Key");
    assert_has(&hand_over(json!({"url": url, "headers": null, "concurrency": 65})).refused(400), "concurrency");
    assert_eq!((tenant.get(PATH).status, &api.attempts("hook")[0]["response"]), (404, &json!("for ours")));
    let handed = hand_over(json!({"url": url, "headers": {"Key": "theirs"}})).expect(200);
    assert_eq!(
        (&handed["tenant"], &handed["concurrency"], &handed["retry"]["first"]),
        (&json!(true), &json!(64), &json!("1s"))
    );

    // The request that was out meanwhile is answered only now.
    gate.open();
    api.publish("acme", "a");
    tenant.wait_cursor("hook", 3);
    assert_eq!(field(&tenant.attempts("hook")[..4], "response"), ["for theirs", "", "", ""]);
    assert_eq!(sql.value("SELECT count(response) FROM hookrail.attempts"), "1");
    assert!(crate::formats::is_standard(SECRET, &receiver.wait_accepted(3)));
    // An import that runs again changes nothing.
    hand_over(json!({})).expect(200);
    assert_eq!(tenant.attempts("hook")[0]["response"], "for theirs");
}

#[test]
fn the_console_and_the_command_line_hand_over_and_the_file_cannot() {
    let (worker, api, receiver) = subscribed(json!({}));
    let (admin, edit) = (visitor::Visitor::new(&worker, "admin"), "/subscriptions/hook/edit");
    let is_theirs = || api.subscription("hook")["tenant"] == true;
    admin.submit(&admin.form(edit, edit).with("tenant", "true"));
    admin.submit(&admin.form(edit, edit).with("name", "Still theirs"));
    assert!(is_theirs());
    admin.submit(&admin.form(edit, edit).with("tenant", ""));
    assert!(!is_theirs());
    worker.cli(&["subscription", "edit", "hook", "--tenant"]).ok();
    assert!(is_theirs());
    worker.declare(&[worker.entry("declared", "releases", &receiver, json!({"tenant": true}))]);
    assert_has(&worker.cli(&["check"]).fails(1), "tenant is only for the API");
}
