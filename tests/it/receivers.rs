//! Receivers that misbehave, and every way in which an attempt fails.

use std::time::Duration;

use crate::support::*;

/// The first attempt of a new subscription to this URL.
#[track_caller]
fn first_attempt(api: &Api, id: &str, url: &str) -> Value {
    api.post("/subscriptions", json!({"id": id, "repository": id, "url": url, "retry": never_again()})).expect(201);
    api.publish(id, "a");
    eventually("an attempt", || api.attempts(id).pop())
}

#[track_caller]
fn assert_fails(attempt: &Value, code: &str, reason: &str) {
    assert_eq!(attempt["errorCode"], code, "{attempt}");
    assert_has(attempt["reason"].as_str().unwrap(), reason);
}

#[test]
fn an_answer_that_is_not_text_is_one_success() {
    let (_worker, api, receiver) = subscribed(json!({}));
    receiver.answer(|_| Reply::new(200, &[], [0x00, 0xff]));
    api.publish("releases", "a");
    api.wait_cursor("hook", 1);
    assert_eq!((field(&api.attempts("hook"), "response"), receiver.count()), (vec!["\0\u{fffd}"], 1));
}

#[test]
fn a_huge_or_endless_body_is_a_success_and_is_not_read() {
    let (worker, api, receiver) = subscribed(json!({}));
    receiver.answer(|request| match request.index {
        0 => Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 104857600\r\n\r\n").then(Reply::drip(
            [b'x'; 1 << 16],
            1600,
            Duration::ZERO,
        )),
        1 => Reply::raw("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n").then(Reply::drip(
            "1\r\nx\r\n",
            usize::MAX,
            Duration::from_millis(20),
        )),
        2 => Reply::raw("HTTP/1.1 200 OK\r\nContent-Length: 10\r\n\r\nhalf").then(Reply::close()),
        _ => Reply::status(204),
    });
    let before = worker.peak_memory();
    api.publish_many("releases", 4);
    api.wait_cursor("hook", 4);
    let attempts = api.attempts("hook");
    assert_eq!(field(&attempts, "outcome"), ["success"; 4]);
    assert_eq!(field(&attempts, "response")[3].len(), 4096);
    assert!(worker.peak_memory() < before + 50);
}

#[test]
fn a_1xx_is_not_the_answer_over_http_or_https() {
    let authority = Authority::new();
    let worker = Worker::new();
    let ca_file = worker.write("ca.pem", authority.pem());
    let worker = worker.env("HOOKRAIL_CA_FILE", ca_file.display()).start();
    for (id, receiver) in [("plain", Receiver::start()), ("tls", Receiver::with_tls(&authority.issue(&["127.0.0.1"])))]
    {
        receiver.answer(|request| {
            Reply::raw("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n")
                .then(Reply::sleep(Duration::from_millis(20)))
                .then(Reply::status(if request.index == 1 { 500 } else { 200 }))
        });
        worker.api().subscribe(id, id, &receiver, json!({}));
        worker.api().publish_many(id, 3);
        worker.api().wait_cursor(id, 3);
        assert_eq!(field(&worker.api().attempts(id), "errorCode"), ["null", "null", "http_5xx", "null"]);
        assert_eq!((receiver.sequences(), receiver.connections()), (vec![1, 2, 2, 3], 1));
    }
}

#[test]
fn an_answer_too_many_is_not_taken_for_the_next_request_s() {
    let (_worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    receiver.answer(|request| match request.index {
        0 => Reply::raw("HTTP/1.1 204 No Content\r\n\r\n".repeat(2)),
        _ => Reply::status(500),
    });
    api.publish_many("releases", 2);
    api.wait_subscription("hook", json!({"cursor": "1", "errorCode": "http_5xx"}));
}

#[test]
fn a_redirect_is_a_failure_and_its_target_sees_nothing() {
    let (worker, target) = (Worker::new().start(), Receiver::start());
    let location = target.url();
    let receiver = Receiver::answering(move |_| Reply::new(301, &[("Location", &location)], ""));
    assert_fails(&first_attempt(&worker.api(), "moved", &receiver.url()), "redirect", "301");
    assert_eq!(target.connections(), 0);
}

#[test]
fn a_kept_connection_that_closes_as_the_request_comes_costs_no_attempt() {
    let (_worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    receiver.answer(|request| if request.index == 1 { Reply::close() } else { Reply::status(204) });
    api.publish_many("releases", 2);
    api.wait_cursor("hook", 2);
    assert_eq!(field(&api.attempts("hook"), "outcome"), ["success"; 2]);
    assert_eq!(Vec::from_iter(receiver.requests().iter().map(|request| request.connection)), [0, 0, 1]);
}

#[test]
fn every_address_of_a_name_is_tried_and_one_refused_address_refuses_it() {
    let (dns, authority) = (Dns::start(), Authority::new());
    let receiver = Receiver::with_tls(&authority.issue(&["two.test", "mixed.test"]));
    let _closed = Receiver::closed_at(&format!("127.0.0.2:{}", receiver.address.port())).unwrap();
    dns.set("two.test", &["127.0.0.2", "127.0.0.1"]);
    dns.set("mixed.test", &["127.0.0.1", "127.0.0.9"]);
    let worker = Worker::new().env("HOOKRAIL_DNS_SERVER", dns.address).env("HOOKRAIL_ALLOW_PRIVATE", "127.0.0.0/30");
    let ca_file = worker.write("ca.pem", authority.pem());
    let worker = worker.env("ARKVORY_WEBHOOKS_CA_FILE", ca_file.display()).start();

    assert_eq!(first_attempt(&worker.api(), "two", &receiver.url_at("two.test"))["outcome"], "success");
    assert_eq!(receiver.wait(1)[0].header("host"), format!("two.test:{}", receiver.address.port()));
    assert_fails(&first_attempt(&worker.api(), "mixed", &receiver.url_at("mixed.test")), "blocked", "loopback");
    assert_eq!(receiver.connections(), 1);
}

#[test]
fn loopback_is_blocked_in_every_spelling_until_it_is_allowed() {
    let (worker, receiver) = (Worker::new().no_env("HOOKRAIL_ALLOW_PRIVATE").start(), Receiver::start());
    let (api, port) = (worker.api(), receiver.address.port());
    let hosts =
        ["http://127.0.0.1", "http://localhost", "http://0x7f.1", "http://2130706433", "https://[::ffff:127.0.0.1]"];
    for (number, host) in hosts.iter().enumerate() {
        assert_fails(
            &first_attempt(&api, &format!("s{number}"), &format!("{host}:{port}/")),
            "blocked",
            "--allow-private",
        );
    }
    assert_eq!(receiver.connections(), 0);

    worker.write("config/hookrail.toml", "allow-private = \"loopback\"");
    api.wait_cursor("s0", 1);
    api.wait_cursor("s3", 1);
    worker.write("config/hookrail.toml", "");
    worker.wait_logs("webhook.reloaded", json!({}), 2);
    api.publish("s0", "a");
    api.wait_subscription("s0", json!({"errorCode": "blocked", "cursor": "1"}));
}

#[test]
fn narrowing_an_allow_list_closes_kept_connections_even_while_the_subscription_file_is_wrong() {
    let (worker, receiver) = (Worker::new().no_env("HOOKRAIL_ALLOW_PRIVATE"), Receiver::start());
    worker.write("config/hookrail.toml", "allow-private = \"loopback\"");
    let worker = worker.start();
    assert_eq!(first_attempt(&worker.api(), "hook", &receiver.url())["outcome"], "success");
    worker.write("config/webhooks/webhooks.json", "{");
    worker.wait_log("webhook.reload_failed");
    worker.write("config/hookrail.toml", "");
    worker.wait_logs("webhook.reload_failed", json!({}), 2);
    assert_eq!(worker.api().act("hook", "test")["errorCode"], "blocked");
    until("the connection to close", || receiver.open_connections() == 0);
}

#[test]
fn each_kind_of_failure_has_its_code() {
    let worker = Worker::new().start();
    let api = worker.api();
    let fails =
        |id, receiver: Receiver, code, reason| assert_fails(&first_attempt(&api, id, &receiver.url()), code, reason);
    fails("a", Receiver::with_status(404), "http_4xx", "404");
    fails("b", Receiver::with_status(502), "http_5xx", "502");
    fails("c", Receiver::closed(), "network", "cannot connect");
    fails("d", Receiver::answering(|_| Reply::close()), "network", "without an answer");
    fails("e", Receiver::answering(|_| Reply::raw("220 mail ready\r\n")), "network", "not HTTP");
    assert_fails(&first_attempt(&api, "f", "https://nowhere.test/"), "network", "not found");
    fails("g", Receiver::answering(|_| Reply::hang()), "timeout", "10 s");
    assert!(api.attempts("g")[0]["durationMs"].as_u64().unwrap() >= 9900);
    assert_eq!(worker.health().json()["status"], "ok");
}

#[test]
fn certificates_are_verified_and_a_ca_file_is_taken_up_while_running() {
    let (worker, authority) = (Worker::new().start(), Authority::new());
    let (api, good) = (worker.api(), Receiver::with_tls(&authority.issue(&["127.0.0.1"])));
    assert_fails(&first_attempt(&api, "good", &good.url()), "tls", "authority is not trusted");
    assert_eq!(good.count(), 0);

    let [posing, misnamed, old, stranger] =
        [("127.0.0.1", 2200), ("other.test", 2200), ("127.0.0.1", 2020), ("127.0.0.1", 2200)]
            .map(|(name, year)| Authority::posing_as_server(name, year));
    let trusted = authority.pem() + &posing.certificate + &misnamed.certificate + &old.certificate;
    worker.write("config/ca.pem", trusted.replace('\n', "\r\n"));
    worker.write("config/hookrail.toml", "ca-file = \"ca.pem\"");
    good.wait_accepted(1);
    let identities = [
        ("expired", authority.issue_expired(&["127.0.0.1"]), "expired"),
        ("misnamed", authority.issue(&["other.test"]), "another name"),
        ("posing-misnamed", misnamed, "another name"),
        ("posing-expired", old, "expired"),
        ("posing-stranger", stranger, "give this very certificate as the ca"),
    ];
    assert_eq!(first_attempt(&api, "posing", &Receiver::with_tls(&posing).url())["errorCode"], Value::Null);
    for (id, identity, reason) in identities {
        assert_fails(&first_attempt(&api, id, &Receiver::with_tls(&identity).url()), "tls", reason);
    }
}

#[test]
fn retry_after_lengthens_the_pause_up_to_its_maximum() {
    let worker = Worker::new().start();
    let api = worker.api();
    for (id, status, asked, expected) in
        [("a", 429, "600", 600), ("b", 503, "999999", 3600), ("c", 403, "600.5", 600), ("d", 500, "0", 100)]
    {
        let receiver = Receiver::answering(move |_| Reply::new(status, &[("Retry-After", asked)], ""));
        api.subscribe(id, id, &receiver, json!({"retry": {"first": "100s", "max": "1h"}}));
        api.publish(id, "a");
        let view = api.wait_subscription(id, json!({"state": "failing"}));
        let time = |name: &str| view[name].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap();
        let pause = (time("nextAttemptAt") - time("failingSince")).num_seconds();
        assert!((expected..=expected + 10).contains(&pause), "{id}: {pause}");
    }
}

#[test]
fn credentials_that_a_receiver_echoes_are_not_stored() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    receiver.answer(|request| {
        let token = request.header("authorization").trim_start_matches("Bearer ");
        Reply::new(200, &[], format!("{} {} {token} sig/natures", request.target, request.header("x-key")))
    });
    let headers = json!({"x-key": "topsecret1234567", "authorization": "Bearer abcdefghijkl"});
    let url = format!("{}/in?sig=sig%2Fnatures", receiver.origin());
    worker.api().subscribe("hook", "releases", &receiver, json!({"url": url, "headers": headers}));
    worker.api().wait_cursor("hook", worker.api().publish("releases", "a"));
    assert_eq!(worker.api().attempts("hook")[0]["response"], "/in?*** *** *** ***");
}
