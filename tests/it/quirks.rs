//! Receivers, name servers and chat services as they really are.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::time::Duration;

use crate::support::wait::Journal;
use crate::support::*;

trait Stream: Read + Write + Send {}
impl<T: Read + Write + Send> Stream for T {}

/// A receiver that answers as soon as it has a request's head. It then closes, stalls or reads on, by the path, and
/// notes how much of the body it has read.
fn responding_early(identity: Option<&tls::Identity>) -> (String, Journal<usize>) {
    let (listener, read) = (TcpListener::bind("127.0.0.1:0").unwrap(), Journal::default());
    let (tls, noted) = (identity.map(tls::Identity::server_config), read.clone());
    let origin = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let mut stalled = Vec::new();
        for socket in listener.incoming().flatten() {
            socket.set_nodelay(true).unwrap();
            let stream: Box<dyn Stream> = match tls.clone() {
                Some(config) => {
                    Box::new(rustls::StreamOwned::new(rustls::ServerConnection::new(config).unwrap(), socket))
                }
                None => Box::new(socket),
            };
            let mut stream = BufReader::new(stream);
            let head = Vec::from_iter((&mut stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
            let [_, _, status, then, ..] = head[0].split([' ', '/']).collect::<Vec<_>>()[..] else { unreachable!() };
            let length: usize =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap().parse().unwrap();
            write!(stream.get_mut(), "HTTP/1.1 {status} Early\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
                .unwrap();
            match then {
                "stall" => stalled.push(stream),
                "read" => {
                    std::thread::sleep(Duration::from_millis(300));
                    noted.push(
                        length
                            - std::io::copy(&mut stream.take(length as u64), &mut std::io::sink()).unwrap_or(0)
                                as usize,
                    );
                }
                _ => {}
            }
        }
    });
    (origin, read)
}

#[test]
fn an_answer_before_the_body_is_read_counts_and_a_receiver_that_reads_on_gets_all() {
    let (worker, authority) = (Worker::new().start(), Authority::new());
    let api = worker.api();
    for (scheme, identity) in [("plain", None), ("tls", Some(authority.issue(&["127.0.0.1"])))] {
        let (origin, unread) = responding_early(identity.as_ref());
        for (status, then) in [(204, "close"), (204, "stall"), (202, "read"), (401, "close"), (401, "stall")] {
            let id = &format!("{scheme}-{status}-{then}");
            let fields =
                json!({"url": format!("{origin}/{status}/{then}"), "ca": authority.pem(), "batch": 4, "timeout": "3s"});
            api.post("/subscriptions", with(fields, json!({"id": id, "repository": id, "retry": never_again()})))
                .expect(201);
            // Together they are more than the sockets' buffers take.
            api.post(
                &format!("/repositories/{id}/events"),
                json!(vec![json!({"action": "a", "data": "x".repeat(1_000_000)}); 4]),
            )
            .expect(201);
            let attempt = eventually("an attempt", || api.attempts(id).pop());
            assert_eq!(attempt["status"], status, "{id}: {attempt}");
            api.act(id, "pause");
        }
        assert_eq!(unread.wait(|all| all.first().copied()), Some(0));
    }
}

#[test]
fn a_408_that_closes_a_kept_connection_costs_no_attempt() {
    let (_worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    receiver.answer(
        |request| if request.index == 1 { Reply::status(408).then(Reply::close()) } else { Reply::status(204) },
    );
    api.publish_many("releases", 2);
    api.wait_cursor("hook", 2);
    assert_eq!(field(&api.attempts("hook"), "outcome"), ["success"; 2]);
}

#[test]
fn name_servers_are_asked_in_order_and_one_family_is_enough() {
    let (internal, public, authority) = (Dns::start(), Dns::start(), Authority::new());
    let receiver = Receiver::with_tls(&authority.issue(&["*.corp.test"]));
    ["slow.corp.test", "four.corp.test"].iter().for_each(|name| internal.set(name, &["127.0.0.1"]));
    ["outside.corp.test", "spare.corp.test"].iter().for_each(|name| public.set(name, &["127.0.0.1"]));
    ["spare.corp.test", "lost.corp.test", "dead.corp.test"].iter().for_each(|name| internal.ignore(name));
    public.ignore("dead.corp.test");
    internal.delay_and_drop_ipv6(Duration::from_millis(200));
    let worker = Worker::new().env("HOOKRAIL_DNS_SERVER", format!("{}, {}", internal.address, public.address)).start();
    let api = worker.api();
    for (name, reason) in [
        ("slow", "null"),
        ("four", "null"),
        ("spare", "null"),
        ("outside", "the host name was not found"),
        ("lost", "the first name server failed, and the next does not know it"),
        ("dead", "the host name could not be resolved: no name server"),
    ] {
        api.subscribe(
            name,
            "r",
            &receiver,
            json!({"url": receiver.url_at(&format!("{name}.corp.test")), "ca": authority.pem(), "timeout": "4s"}),
        );
        let attempt = api.act(name, "test");
        assert!(
            attempt["reason"].to_string().contains(reason) && (reason == "null" || attempt["errorCode"] == "network"),
            "{attempt}"
        );
    }
    assert_has(&worker.cli(&["test", "dead"]).fails(1), "its DNS records");
}

#[test]
fn an_error_in_the_body_of_a_200_from_teams_is_retried() {
    let (_worker, api, receiver) = subscribed(json!({"format": "teams"}));
    let error =
        "Webhook message delivery failed with error: Microsoft Teams endpoint returned HTTP error 429 with ContextId 1";
    receiver.answer(move |request| match request.index {
        0 => Reply::raw(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", error.len()))
            .then(Reply::sleep(Duration::from_millis(400)))
            .then(Reply::raw(error)),
        1 => Reply::new(200, &[], "Webhook message delivery failed with error: no connection"),
        _ => Reply::new(200, &[], "1"),
    });
    api.publish("releases", "a");
    api.wait_cursor("hook", 1);
    assert_eq!(field(&api.attempts("hook"), "errorCode"), ["null", "http_5xx", "http_4xx"]);
    assert_has(
        api.attempts("hook")[2]["reason"].as_str().unwrap(),
        "answered 200, with a body that reports the error 429",
    );
    // Another receiver may well quote those words.
    receiver.answer(move |_| Reply::new(200, &[], error));
    api.patch("/subscriptions/hook", json!({"format": "standard", "url": receiver.url()})).expect(200);
    assert_eq!(api.act("hook", "test")["outcome"], "success");
}

#[test]
fn chat_services_are_paced_unless_a_rate_is_set() {
    for (fields, least) in [
        (json!({"format": "slack"}), 990),
        (json!({"format": "teams"}), 490),
        (json!({"format": "slack", "rateLimit": 0.5}), 1990),
    ] {
        let (_worker, api, _receiver) = subscribed(fields);
        api.publish_many("releases", 3);
        api.wait_cursor("hook", 3);
        let times = Vec::from_iter(
            field(&api.attempts("hook"), "at").iter().map(|at| at.parse::<chrono::DateTime<chrono::Utc>>().unwrap()),
        );
        assert!((times[0] - times[2]).num_milliseconds() >= 2 * least - 100, "{times:?}");
    }
}

#[test]
fn a_request_has_an_accept_header_which_the_subscription_may_replace() {
    let (_worker, api, receiver) = subscribed(json!({}));
    api.act("hook", "test");
    api.patch("/subscriptions/hook", json!({"headers": {"Accept": "text/plain"}})).expect(200);
    api.act("hook", "test");
    assert_eq!(Vec::from_iter(receiver.requests().iter().map(|it| it.header("accept"))), ["*/*", "text/plain"]);
}

#[test]
fn advice_fits_the_cause_and_a_url_that_will_be_blocked_is_said_to_be() {
    let (worker, api, receiver) = subscribed(json!({}));
    for (status, advice) in
        [(429, "Set a rate limit"), (401, "signing secret"), (404, "URL's path"), (413, "too large"), (422, "skip it")]
    {
        receiver.answer_status(status);
        let said = worker.cli(&["test", "hook"]).fails(1);
        assert!(said.contains(advice) && said.contains("secret") == (status == 401), "{said}");
    }
    let added = worker.cli(&["subscription", "add", "--repository", "r", "--tenant", "--url", &receiver.url()]).ok();
    assert_has(&added, "nothing will be delivered, because the receiver has a loopback address");
    assert!(api.patch("/subscriptions/hook", json!({"name": "n"})).expect(200).get("warning").is_none());

    let dns = Dns::start();
    dns.set("inside.test", &["127.0.0.1"]);
    let strict = Worker::new().no_env("HOOKRAIL_ALLOW_PRIVATE").env("HOOKRAIL_DNS_SERVER", dns.address).start();
    let (secret, url) = (strict.write("given.secret", SECRET), "https://inside.test".to_owned());
    let configure = [
        "configure",
        "--webhook",
        "ci",
        "--webhook-repository",
        "r",
        "--webhook-url",
        &url,
        "--webhook-secret-file",
        secret.to_str().unwrap(),
    ];
    let said = strict.cli(&configure).ok();
    assert!(
        said.contains("Nothing will be delivered, because the receiver has a loopback address")
            && !said.contains("in force"),
        "{said}"
    );
    let said = strict.cli(&[&configure[..], &["--webhook-allow-private", "loopback"]].concat()).ok();
    assert!(said.contains("in force") && !said.contains("Nothing"), "{said}");
}
