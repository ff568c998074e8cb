//! One repository or caller takes all that it can, and the others go on.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::crashes::assert_whole;
use crate::overload::launch_limited;
use crate::support::*;

fn with_tenants() -> Worker {
    Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback")
}

fn begin_request(worker: &Worker, by: &Api, line: &str, length: usize) -> TcpStream {
    let token = by.token.as_deref().unwrap_or_default();
    let head =
        format!("{line} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {token}\r\nContent-Length: {length}\r\n\r\n");
    let mut client = TcpStream::connect(worker.address()).unwrap();
    client.set_read_timeout(Some(wait::WAIT_LIMIT)).and(client.write_all(head.as_bytes())).unwrap();
    client
}

fn status_line(client: &mut TcpStream) -> String {
    let mut start = [0; 12];
    client.read_exact(&mut start).unwrap();
    String::from_utf8_lossy(&start).into()
}

fn publish_large(worker: &Worker, repository: &str, count: usize, bytes: usize) {
    let data = format!("to_json(repeat('x', {bytes}))");
    worker
        .database()
        .connect()
        .run(&format!("SELECT hookrail.publish('{repository}', 'a', {data}) FROM generate_series(1, {count})"));
    let changes = format!("/repositories/{repository}/changes?limit=1");
    until("the events to be in their feed", || worker.api().get(&changes).json()["head"] == json!(count.to_string()));
}

#[test]
fn a_repository_whose_requests_hang_leaves_sockets_for_another_and_loses_nothing() {
    let (mut worker, slow, healthy) = (Worker::new(), Receiver::start(), Receiver::start());
    let gate = slow.hold(204);
    let crowd = (0..150).map(|n| worker.entry(&format!("s{n}"), "crowd", &slow, json!({"timeout": "30s"})));
    worker.declare(&Vec::from_iter(crowd.chain([worker.entry("healthy", "releases", &healthy, json!({}))])));
    launch_limited(&mut worker, "ulimit -n 150");
    worker.api().publish("crowd", "a");
    slow.wait(25);
    worker.api().publish_many("releases", 5);
    assert_whole(&healthy, 5, 0);
    // Half of the third that requests may have.
    assert_eq!(slow.count(), 25);

    let last = worker.api().items("/subscriptions?repository=crowd&limit=1000");
    field(&last, "id").iter().for_each(|id| _ = worker.api().act(id, "pause"));
    gate.open();
    until("those that were out to be saved", || {
        field(&worker.api().items("/subscriptions?repository=crowd&limit=1000"), "cursor")
            .iter()
            .filter(|it| **it == "1")
            .count()
            >= 25
    });
    field(&last, "id").iter().for_each(|id| _ = worker.api().act(id, "resume"));
    until("every cursor", || {
        field(&worker.api().items("/subscriptions?repository=crowd&limit=1000"), "cursor") == ["1"; 150]
    });
    assert_eq!((slow.count(), worker.logged("webhook.step_failed").len()), (150, 0));
}

#[test]
fn stalled_batches_get_smaller_and_all_their_events_arrive() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let (api, gate, ids) = (worker.api(), receiver.hold(204), Vec::from_iter((0..40).map(|n| format!("s{n}"))));
    for id in &ids {
        api.subscribe(id, "crowd", &receiver, json!({"batch": 1000, "timeout": "30s"}));
        api.act(id, "pause");
    }
    publish_large(&worker, "crowd", 130, 30_000);
    ids.iter().for_each(|id| _ = api.act(id, "resume"));
    let held: usize = receiver.wait(40).iter().map(|request| request.body.len()).sum();
    // Whole batches would be 150 MiB.
    assert!(held < 48 << 20, "{held} bytes are out");
    gate.open();
    ids.iter().for_each(|id| _ = api.wait_cursor(id, 130));
}

#[test]
fn pages_that_are_never_read_take_a_bounded_share_of_memory() {
    let worker = Worker::new().start();
    let [tenant, other] = ["acme", "other"].map(|repository| worker.api().as_role("manage", Some(repository)));
    ["acme", "other"].iter().for_each(|repository| publish_large(&worker, repository, 12, 1_000_000));
    let before = worker.peak_memory();
    let _unread = Vec::from_iter((0..100).map(|_| {
        let mut client = begin_request(&worker, &tenant, "GET /api/v1/repositories/acme/changes", 0);
        status_line(&mut client);
        client
    }));
    // They asked for 500 MB.
    assert!(worker.peak_memory() < before + 150, "{} MiB", worker.peak_memory());
    assert_eq!(other.items("/repositories/other/changes?limit=4").len(), 4);
}

#[test]
fn one_token_s_open_uploads_leave_room_for_others() {
    let worker = Worker::new().start();
    let [greedy, modest] = [(); 2].map(|()| worker.api().as_role("publish", None));
    let _open = [(); 3].map(|()| {
        let mut client = begin_request(&worker, &greedy, "POST /api/v1/repositories/a/events", 16 << 20);
        client.write_all(&vec![b' '; (16 << 20) - 1]).map(|()| client).unwrap()
    });
    let large = json!({"action": "a", "data": "x".repeat(1_000_000)}).to_string();
    until("its share to be used up", || {
        greedy.try_call("POST", "/repositories/a/events", &large).is_ok_and(|it| it.status == 503)
    });
    assert_eq!((modest.publish_event("b", &large), greedy.publish("c", "a")), (1, 1));
}

#[test]
fn idle_connections_with_no_token_make_room_and_a_caller_s_own_stays() {
    let mut worker = Worker::new();
    launch_limited(&mut worker, "ulimit -n 400");
    let api = worker.api();
    let mut own = begin_request(&worker, &api, "POST /api/v1/repositories/r/events", 14);
    api.publish("r", "a");
    let idle = |address| {
        Vec::from_iter((0..150).map(|_| {
            let mut client = TcpStream::connect(address).unwrap();
            client
                .set_read_timeout(Some(wait::WAIT_LIMIT))
                .and(client.write_all(b"GET /livez HTTP/1.1\r\nHost: h\r\n\r\n"))
                .unwrap();
            assert_eq!(status_line(&mut client), "HTTP/1.1 200");
            client
        }))
    };
    let _open = (idle(worker.address()), idle(worker.metrics_address()));
    own.write_all(br#"{"action":"a"}"#).unwrap();
    assert_eq!((status_line(&mut own).as_str(), api.publish("r", "a")), ("HTTP/1.1 201", 3));
}

#[test]
fn a_tenant_s_slow_calls_leave_the_database_s_connections_to_others() {
    let worker = Worker::new().start();
    let [tenant, other] = ["acme", "other"].map(|repository| worker.api().as_role("manage", Some(repository)));
    let (locker, sql) = (worker.database().connect(), worker.database().connect());
    locker.run("BEGIN; LOCK hookrail.actions");
    let _stuck = [(); 20].map(|()| begin_request(&worker, &tenant, "GET /api/v1/actions", 0));
    let waiting =
        || sql.value("SELECT count(*) FROM pg_locks WHERE relation = 'hookrail.actions'::regclass AND NOT granted");
    until("its calls to be stuck", || waiting() == "2");
    other.get("/subscriptions").expect(200);
    assert!(waiting().parse::<u32>().unwrap() <= 2);
}

#[test]
fn a_tenant_s_failures_are_paced_and_few_of_them_are_logged() {
    let (worker, receiver) = (with_tenants().start(), Receiver::with_status(422));
    let api = worker.api();
    api.subscribe(
        "theirs",
        "acme",
        &receiver,
        json!({"tenant": true, "retry": {"limit": 0}, "order": "none", "concurrency": 8}),
    );
    let began = std::time::Instant::now();
    (0..3).for_each(|_| api.publish_many("acme", 1000));
    receiver.wait(620);
    let failures = receiver.count() as f64;
    assert!(failures <= 610.0 + 10.0 * began.elapsed().as_secs_f64(), "{failures} in {:?}", began.elapsed());
    assert!(worker.metric("hookrail_log_lines_dropped_total", &[]).unwrap() > 0.0);
    assert!(worker.wait_log("worker.log_dropped")["lines"].as_u64().unwrap() > 0);

    receiver.answer_status(204);
    api.wait_cursor("theirs", 3000);
}

#[test]
fn a_tenant_with_no_room_to_park_keeps_the_event_until_there_is() {
    let (worker, receiver) = (with_tenants().start(), Receiver::with_status(422));
    let (api, sql) = (worker.api(), worker.database().connect());
    api.subscribe(
        "theirs",
        "acme",
        &receiver,
        json!({"tenant": true, "retry": {"first": "1s", "max": "1s", "limit": 0}}),
    );
    sql.run(
        "INSERT INTO hookrail.parked (subscription, sequence, stamped_at, action)
         SELECT key, 100 + n, now(), 'a' FROM hookrail.subscriptions, generate_series(1, 9999) n",
    );
    api.act("theirs", "retry");
    api.publish_many("acme", 2);
    api.wait_subscription("theirs", json!({"parked": 10_000, "cursor": "1", "waitsFor": "parked"}));
    assert_has(&worker.cli(&["status"]).ok(), "10,000 are parked already");
    let tenant = api.as_role("manage", Some("acme"));
    assert_has(&tenant.post("/subscriptions/theirs/skip", json!({"sequence": "2"})).refused(409), "parked");
    tenant.delete("/subscriptions/theirs/parked/101").expect(204);
    api.wait_subscription("theirs", json!({"parked": 10_000, "cursor": "2", "waitsFor": null}));
}

#[test]
fn parked_events_share_one_copy_of_their_data_for_as_long_as_any_needs_it() {
    let (mut worker, api, receiver) = subscribed(json!({"retry": {"limit": 0}}));
    api.subscribe("second", "releases", &receiver, json!({"retry": {"limit": 0}}));
    receiver.answer_status(422);
    let events = Vec::from_iter((1..=50).map(|n| json!({"action": "a", "key": format!("k{n}"), "data": {"n": n}})));
    api.post("/repositories/releases/events", Value::from(events.clone())).expect(201);
    ["hook", "second"].iter().for_each(|id| _ = api.wait_cursor(id, 50));
    let sql = worker.database().connect();
    let copies = || sql.value("SELECT count(*) FROM hookrail.parked_data");
    let parked = api.items("/subscriptions/hook/parked");
    assert!(parked.iter().map(|it| &it["data"]).eq(events.iter().map(|it| &it["data"])));
    assert_eq!(copies(), "0");

    worker.stop();
    let worker = worker.env("HOOKRAIL_EVENT_RETENTION", "1ms").start();
    let api = worker.api();
    until("retention", || sql.value("SELECT count(*) FROM hookrail.events") == "0");
    assert_eq!((api.items("/subscriptions/second/parked"), copies()), (parked, "50".into()));
    api.delete("/repositories/releases/events?key=k50").expect(204);
    assert_eq!(copies(), "49");
    ["hook/parked/1", "hook/parked/2", "second/parked/2"]
        .iter()
        .for_each(|it| _ = api.delete(&format!("/subscriptions/{it}")).expect(204));
    until("the copy that nobody needs to go", || copies() == "48");
    assert_eq!(api.items("/subscriptions/second/parked")[0]["data"], json!({"n": 1}));
    api.delete("/repositories/releases").expect(204);
    assert_eq!(copies(), "0");
}

#[test]
fn subscriptions_that_go_on_with_full_windows_leave_memory_for_another_repository() {
    let (worker, refusing, healthy) = (Worker::new().start(), Receiver::with_status(500), Receiver::start());
    let (api, ids) = (worker.api(), Vec::from_iter((0..14).map(|n| format!("s{n}"))));
    for id in &ids {
        api.subscribe(
            id,
            "crowd",
            &refusing,
            json!({"order": "none", "concurrency": 2, "timeout": "30s", "retry": never_again()}),
        );
        api.act(id, "pause");
    }
    publish_large(&worker, "crowd", 20, 1_000_000);
    // Each takes in all that it can, looking for an event that its receiver accepts.
    for id in &ids {
        api.act(id, "resume");
        api.wait_subscription(id, json!({"waitsFor": "receiver"}));
        api.act(id, "pause");
    }
    let (gate, earlier) = (refusing.hold(204), refusing.count());
    ids.iter().for_each(|id| _ = api.act(id, "resume"));
    refusing.wait(earlier + 5);
    api.subscribe("healthy", "releases", &healthy, json!({}));
    api.publish_many("releases", 50);
    assert_whole(&healthy, 50, 0);
    assert!(!worker.log_text().contains("\"timeout\""), "the healthy one came only after the others had timed out");
    assert!(worker.peak_memory() < 260, "{} MiB", worker.peak_memory());
    gate.open();
    ids.iter().for_each(|id| _ = api.wait_cursor(id, 20));
}

#[test]
fn new_connections_get_in_when_many_customers_keep_a_few_idle_each() {
    let mut worker = Worker::new();
    launch_limited(&mut worker, "ulimit -n 320");
    let api = worker.api();
    let _idle = Vec::from_iter((0..40).map(|n| {
        let mut client =
            begin_request(&worker, &api.as_role("read", Some(&format!("r{n}"))), "GET /api/v1/subscriptions", 0);
        assert_eq!(status_line(&mut client), "HTTP/1.1 200");
        client
    }));
    let mut new = [(); 8].map(|()| TcpStream::connect(worker.address()).unwrap());
    api.publish("r", "a");
    for client in &mut new {
        client.write_all(b"GET /livez HTTP/1.1\r\nHost: h\r\n\r\n").unwrap();
        assert_eq!(status_line(client), "HTTP/1.1 200");
    }
}
