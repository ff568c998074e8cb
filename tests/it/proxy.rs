//! Requests through the operator's proxy.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::postgres::free_port;
use crate::support::tinyproxy::Tinyproxy;
use crate::support::visitor::Visitor;
use crate::support::*;

fn is_for_a_tunnel(request: &Request) -> bool {
    request.target.contains(':')
}

/// A proxy that answers for each destination as it is told.
fn mock(answer: impl Fn(&str) -> Reply + Send + Sync + 'static) -> Receiver {
    Receiver::answering(
        move |request| if is_for_a_tunnel(request) { answer(&request.target) } else { Reply::status(400) },
    )
}

#[test]
fn the_proxy_is_asked_for_the_checked_address_and_its_refusal_is_one_subscription_s() {
    let (dns, authority) = (Dns::start(), Authority::new());
    let receiver = Receiver::with_tls(&authority.issue(&["a.test", "direct.test"]));
    let (plain, forbidden, closed) = (Receiver::start(), Receiver::start(), Receiver::closed());
    let (proxy, url) = Tinyproxy::anywhere(&[&receiver, &plain, &closed].map(|it| it.address.port()));
    ["a.test", "direct.test"].iter().for_each(|name| dns.set(name, &["127.0.0.1"]));
    dns.set("private.test", &["127.0.0.9"]);
    let worker = Worker::new().env("HOOKRAIL_DNS_SERVER", dns.address).env("HOOKRAIL_ALLOW_PRIVATE", "127.0.0.1/32");
    let worker = worker.env("HOOKRAIL_PROXY", url).env("HOOKRAIL_NO_PROXY", "other.example, .direct.test").start();
    let api = worker.api();
    let send = |id: &str, url: String, count| {
        api.subscribe(id, id, &receiver, json!({"url": url, "ca": authority.pem(), "retry": never_again()}));
        api.publish_many(id, count);
    };
    send("tls", receiver.url_at("a.test"), 20);
    api.wait_cursor("tls", 20);
    send("direct", receiver.url_at("direct.test"), 1);
    api.wait_cursor("direct", 1);
    send("plain", plain.url(), 1);
    api.wait_cursor("plain", 1);
    assert_eq!([&plain, &receiver].map(|it| proxy.wait_tunnels(&it.address.to_string(), 1)), [1, 1]);
    assert!(
        receiver.requests().iter().chain(&plain.requests()).all(|it| it.headers.get("proxy-authorization").is_none())
    );

    for (id, url, code, reason) in [
        ("private", receiver.url_at("private.test"), "blocked", "loopback"),
        ("forbidden", forbidden.url(), "network", "the proxy refuses this destination, and answered 403"),
        ("closed", closed.url(), "network", "the proxy could not reach the receiver"),
    ] {
        send(id, url, 1);
        assert_has(api.wait_subscription(id, json!({"errorCode": code}))["reason"].as_str().unwrap(), reason);
    }
    assert_eq!((forbidden.connections(), &worker.health().json()["status"]), (0, &json!("ok")));
    assert!(!worker.log_text().contains("hunter2"));
}

#[test]
fn a_proxy_that_resolves_gets_the_operator_s_names_and_never_a_tenant_s() {
    let (dns, asked) = (Dns::start(), mock(|_| Reply::status(403)));
    dns.set("theirs.test", &["127.0.0.1"]);
    dns.set("private.test", &["127.0.0.9"]);
    let worker = Worker::new().env("HOOKRAIL_DNS_SERVER", dns.address).no_env("HOOKRAIL_ALLOW_PRIVATE");
    worker.write("config/hookrail.toml", format!("proxy = \"{}\"\nproxy-resolves = true", asked.origin()));
    let worker = worker.env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "127.0.0.1/32").start();
    let api = worker.api();
    let test = |fields| {
        let made = api.post("/subscriptions", with(json!({"repository": "acme"}), fields)).expect(201);
        api.act(made["id"].as_str().unwrap(), "test")["errorCode"].as_str().unwrap().to_owned()
    };
    let client = |url| json!({"tokenUrl": url, "clientId": "a", "clientSecret": "b"});
    let codes = [
        json!({"url": "https://unknown.test"}),
        json!({"url": "https://127.0.0.9"}),
        json!({"url": "https://theirs.test:8443", "tenant": true}),
        json!({"url": "https://private.test", "tenant": true}),
        json!({"url": "https://unknown.test", "oauth2": client("https://tokens.test")}),
        json!({"url": "https://theirs.test", "tenant": true, "oauth2": client("https://private.test")}),
    ];
    assert_eq!(codes.map(test), ["network", "blocked", "network", "blocked", "auth", "blocked"]);
    let requests = Vec::from_iter(
        asked.requests().iter().filter(|it| is_for_a_tunnel(it)).map(|it| format!("{} {}", it.method, it.target)),
    );
    assert_eq!(requests, ["CONNECT unknown.test:443", "CONNECT 127.0.0.1:8443", "CONNECT tokens.test:443"]);
}

#[test]
fn a_proxy_that_is_down_silent_or_refuses_our_credentials_uses_up_no_retries() {
    let (receiver, port, silent) = (Receiver::start(), free_port(), Receiver::answering(|_| Reply::hang()));
    let worker = Worker::new().env("HOOKRAIL_ALERT_AFTER", "1ms");
    let use_proxy = |worker: &Worker, url: &str| worker.write("config/hookrail.toml", format!("proxy = \"{url}\""));
    use_proxy(&worker, &format!("http://me:wrong@127.0.0.1:{port}"));
    let worker = worker.start();
    let api = worker.api();
    api.subscribe(
        "hook",
        "releases",
        &receiver,
        json!({"retry": {"limit": 0}, "disableAfter": "1ms", "timeout": "1s"}),
    );
    api.publish_many("releases", 3);
    let meets = |cause: &str| {
        until(cause, || worker.logged("worker.step_failed").iter().any(|line| line.to_string().contains(cause)))
    };
    meets("cannot connect");
    assert_has(&worker.wait_health("degraded").to_string(), "proxy");
    worker.wait_log_with("worker.alert_raised", json!({"problem": "proxy"}));
    assert_has(&worker.cli(&["check"]).fails(1), "the proxy cannot be used");
    let _proxy = Tinyproxy::start(port, &[receiver.address.port()]);
    meets("refuses our credentials");
    use_proxy(&worker, &silent.origin());
    meets("it does not answer");
    assert_eq!((api.attempts("hook").len(), receiver.connections()), (0, 0));
    assert_has(api.act("hook", "test")["reason"].as_str().unwrap(), "the proxy cannot be used");
    worker.wait_log_with("worker.step_failed", json!({"errorCode": "proxy", "subscription": "hook"}));
    let (stranger, elsewhere) = (free_port(), "Allow 127.0.0.9");
    let _not_for_us = Tinyproxy::with_settings(stranger, elsewhere);
    use_proxy(&worker, &format!("http://me:hunter2@127.0.0.1:{stranger}"));
    meets("it does not allow this worker");
    assert_has(&worker.cli(&["check"]).fails(1), "it does not allow this worker");

    use_proxy(&worker, &format!("http://me:hunter2@127.0.0.1:{port}"));
    api.wait_subscription("hook", json!({"cursor": "3", "parked": 0, "state": "active"}));
    assert_eq!(receiver.sequences(), [1, 2, 3]);
    worker.wait_health("ok");
}

#[test]
fn a_living_proxy_that_cannot_reach_a_receiver_in_time_is_that_receiver_s_timeout() {
    let proxy = mock(|_| Reply::hang());
    let worker = Worker::new().env("HOOKRAIL_PROXY", proxy.origin()).start();
    worker.api().subscribe("hook", "releases", &Receiver::closed(), json!({"timeout": "1s", "retry": never_again()}));
    worker.api().publish("releases", "a");
    worker.api().wait_subscription(
        "hook",
        json!({"errorCode": "timeout", "reason": "the proxy did not reach the receiver within 1 s"}),
    );
}

#[test]
fn a_refusal_is_a_destination_s_while_another_is_served_whatever_its_status() {
    let refuses_all = Arc::new(AtomicBool::new(false));
    let is_refusing = refuses_all.clone();
    let proxy = mock(move |target| match target.rsplit(':').next().unwrap() {
        _ if is_refusing.load(Ordering::Relaxed) => Reply::status(403),
        "407" => Reply::new(407, &[("Proxy-Authenticate", "Basic")], ""),
        port => Reply::status(port.parse().unwrap()),
    });
    let worker =
        Worker::new().env("HOOKRAIL_PROXY", proxy.origin()).env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start();
    let api = worker.api();
    let test = |port: u16| {
        let fields =
            json!({"repository": "acme", "tenant": true, "url": format!("https://127.0.0.1:{port}"), "timeout": "1s"});
        let id = api.post("/subscriptions", fields).expect(201)["id"].as_str().unwrap().to_owned();
        (api.act(&id, "test")["reason"].as_str().unwrap().to_owned(), id)
    };
    let (reason, id) = test(407);
    assert_has(&reason, "the proxy cannot be used: it wants credentials");
    let told = Visitor::in_portal(&worker, "acme", json!({})).get(&format!("/subscriptions/{id}")).body;
    assert!(told.contains("cannot reach the network") && !told.contains("proxy"), "{told}");
    test(200);
    for status in [407, 403, 405] {
        assert_eq!(test(status).0, format!("the proxy refuses this destination, and answered {status}"));
    }
    refuses_all.store(true, Ordering::Relaxed);
    until("our own refusal", || test(403).0.contains("it does not allow this worker"));
}

#[test]
fn a_407_that_asks_for_no_credentials_fails_its_subscription_even_before_any_delivery_has_worked() {
    // As smokescreen denies a destination.
    let proxy = mock(|_| Reply::new(407, &[("X-Smokescreen-Error", "Egress proxying is denied")], ""));
    let worker = Worker::new().env("HOOKRAIL_PROXY", format!("http://me:hunter2@{}", proxy.address)).start();
    let api = worker.api();
    api.subscribe("hook", "releases", &Receiver::closed(), json!({"retry": never_again()}));
    api.publish("releases", "a");
    let view = api.wait_subscription("hook", json!({"state": "failing", "errorCode": "network"}));
    assert_has(view["reason"].as_str().unwrap(), "the proxy refuses this destination");
    assert_eq!(worker.logged("worker.step_failed"), [] as [Value; 0]);
}

#[test]
fn a_proxy_that_stops_during_a_request_uses_up_no_retry() {
    let (receiver, port) =
        (Receiver::answering(|it| if it.index == 0 { Reply::hang() } else { Reply::status(204) }), free_port());
    let start = || Tinyproxy::start(port, &[receiver.address.port()]);
    let (proxy, worker) =
        (start(), Worker::new().env("HOOKRAIL_PROXY", format!("http://me:hunter2@127.0.0.1:{port}")).start());
    worker.api().subscribe("hook", "releases", &receiver, json!({"retry": {"limit": 0}}));
    worker.api().publish("releases", "a");
    receiver.wait(1);
    drop(proxy);
    worker.wait_health("degraded");
    let _proxy = start();
    worker.api().wait_subscription("hook", json!({"cursor": "1", "parked": 0, "state": "active"}));
}
