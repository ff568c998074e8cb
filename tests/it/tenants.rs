//! What the holder of a `manage` token cannot do.

use crate::support::*;

#[test]
fn a_tenant_reaches_neither_the_operator_s_network_nor_subscriptions() {
    let (worker, receiver) = (Worker::new().env("HOOKRAIL_ALERT_AFTER", "1ms").start(), Receiver::start());
    let (admin, tenant) = (worker.api(), worker.api().as_role("manage", Some("acme")));
    admin.subscribe("audit", "acme", &receiver, json!({"actions": ["none"]}));
    tenant.get("/subscriptions/audit").refused(404);
    tenant.delete("/subscriptions/audit").refused(404);

    let made = tenant.post("/subscriptions", json!({"url": receiver.url()})).expect(201);
    let id = made["id"].as_str().unwrap();
    assert_eq!(field(&tenant.items("/subscriptions"), "id"), [id]);
    admin.publish("acme", "a");
    let theirs =
        tenant.wait_subscription(id, json!({"errorCode": "blocked"})).to_string() + &tenant.act(id, "test").to_string();
    assert!(!theirs.contains("loopback") && !theirs.contains("allow-private"), "{theirs}");
    assert_has(&admin.subscription(id).to_string(), "--tenant-allow-private");
    assert_eq!(worker.wait_log("webhook.alert_raised")["level"], "warn");
    worker.wait_metric("hookrail_tenant_subscription", &[("subscription", id)], 1.0);

    // An operator's edit of another field does not vouch for the URL.
    admin.patch(&format!("/subscriptions/{id}"), json!({"name": "n", "url": receiver.url()})).expect(200);
    assert_eq!((&tenant.act(id, "test")["errorCode"], receiver.connections()), (&json!("blocked"), 0));
}

#[test]
fn a_tenant_has_limits_and_another_tenant_has_its_own() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let [tenant, other] = ["acme", "other"].map(|repository| worker.api().as_role("manage", Some(repository)));
    let create = |api: &Api, fields| api.post("/subscriptions", with(json!({"url": receiver.url()}), fields));
    assert_has(&create(&tenant, json!({"id": "chosen"})).refused(400), "id");
    assert_has(&create(&tenant, json!({"retry": {"first": "999ms"}})).refused(400), "1s");
    assert_has(&create(&tenant, json!({"retry": {"max": "10ms"}})).refused(400), "1s");
    // On a slow machine, so many calls at once use up the tenant's share of the database's time.
    let try_create =
        || Some(create(&tenant, json!({}))).filter(|answer| !answer.body.contains("keeping the database busy"));
    let statuses = std::thread::scope(|threads| {
        [(); 24].map(|()| threads.spawn(|| eventually("a turn", try_create))).map(|call| call.join().unwrap().status)
    });
    let count = |status| statuses.iter().filter(|seen| **seen == status).count();
    assert_eq!([201, 409].map(count), [20, 4], "{statuses:?}");

    let id = tenant.items("/subscriptions")[0]["id"].as_str().unwrap().to_owned();
    for (call, body) in [("retry", json!({})), ("test", json!({})), ("replay", json!({"after": "0"}))] {
        let mut answers = (0..200).map(|_| tenant.post(&format!("/subscriptions/{id}/{call}"), &body));
        answers.find(|answer| answer.status != 200).expect("a refusal").refused(429);
    }
    other.act(create(&other, json!({})).expect(201)["id"].as_str().unwrap(), "retry");
    worker.api().act(&id, "retry");
}

#[test]
fn a_tenant_can_neither_flood_the_notices_nor_use_up_another_s_share_of_the_api() {
    let (worker, gone) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::with_status(410));
    let admin = worker.api();
    let [tenant, other] = ["acme", "other"].map(|repository| admin.as_role("manage", Some(repository)));
    let made = tenant.post("/subscriptions", json!({"url": gone.url()})).expect(201);
    admin.publish("acme", "a");
    for times in 1..=3 {
        worker.wait_logs("webhook.disabled", json!({}), times);
        tenant.act(made["id"].as_str().unwrap(), "resume");
    }
    let inbox =
        "SELECT (SELECT count(*) FROM hookrail.inbox) + count(*) FROM hookrail.events WHERE repository = 'hookrail'";
    assert_eq!(worker.database().connect().value(inbox), "1");

    let token = tenant.token.as_ref().unwrap();
    let unfinished = format!(
        "POST /api/v1/subscriptions HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\nContent-Length: 9\r\n\r\n"
    );
    let _open = [(); 70].map(|()| {
        let mut client = std::net::TcpStream::connect(worker.address()).unwrap();
        std::io::Write::write_all(&mut client, unfinished.as_bytes()).map(|()| client).unwrap()
    });
    until("the tenant's share to be used up", || tenant.post("/subscriptions", "{}").status == 429);
    other.post("/subscriptions", json!({"url": gone.url()})).expect(201);
}
