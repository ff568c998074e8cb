//! Publishing over HTTP, and reading feeds.

use std::collections::BTreeSet;

use crate::support::*;

const EVENTS: &str = "/repositories/releases/events";

#[test]
fn a_feed_is_read_in_pages() {
    let worker = Worker::new().start();
    let api = worker.api();
    assert_eq!(api.get("/repositories/releases/changes").body, r#"{"items":[],"head":"0","next":null}"#);
    let whole = json!({"action": "a", "artifactId": "7", "detail": "é\n", "project": "web", "data": [1]});
    assert_eq!(api.post(EVENTS, &whole).expect(201), json!({"id": "releases:1", "sequence": "1"}));
    let answer = api.post(EVENTS, json!([{"action": "b", "data": null}, {"action": "c"}])).expect(201);
    assert_eq!(field(answer["items"].as_array().unwrap(), "id"), ["releases:2", "releases:3"]);

    let mut page = api.get("/repositories/releases/changes?limit=2").expect(200);
    page["items"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|item| _ = item.as_object_mut().unwrap().remove("timestamp").unwrap());
    let bare = json!({"sequence": "2", "action": "b", "artifactId": null, "detail": null});
    assert_eq!(page, json!({"items": [with(whole, json!({"sequence": "1"})), bare], "head": "3", "next": "2"}));
    assert_eq!(api.get("/repositories/releases/changes?after=2").expect(200)["next"], Value::Null);
    for query in ["limit=0", "limit=1001", "after=-1", "after=x"] {
        assert_has(&api.get(&format!("/repositories/releases/changes?{query}")).refused(400), &query[..5]);
    }
}

#[test]
fn a_page_ends_near_4_mib() {
    let worker = Worker::new().start();
    let event = json!({"action": "a", "data": "x".repeat((1 << 20) - 2)});
    worker.api().post(EVENTS, Value::from(vec![event; 6])).expect(201);
    assert_eq!(worker.api().get("/repositories/releases/changes").expect(200)["next"], "4");
}

#[test]
fn a_refusal_names_its_cause_and_publishes_nothing() {
    let worker = Worker::new().start();
    let api = worker.api();
    let nested = |levels| format!(r#"{{"action":"a","data":{}{}}}"#, "[".repeat(levels), "]".repeat(levels));
    let refusals = [
        (json!({"action": "a", "colour": 1}).to_string(), 400, "colour"),
        (json!({"data": 1}).to_string(), 400, "action is required"),
        (json!({"action": ".a"}).to_string(), 400, "action must"),
        (json!({"action": "a", "detail": "\0"}).to_string(), 400, "NUL"),
        (json!({"action": "a", "detail": 5}).to_string(), 400, "detail must be a string"),
        (json!([{"action": "a"}, {"action": ""}]).to_string(), 400, "event 2"),
        ("{\"action\":".into(), 400, "not valid JSON"),
        (nested(129), 400, "128 levels"),
        (nested(500_000), 400, "128 levels"),
        (json!({"action": "a", "project": "x".repeat(2049)}).to_string(), 413, "2048 bytes"),
        (json!({"action": "a", "data": "x".repeat(1 << 20)}).to_string(), 413, "1 MiB"),
        (Value::from(vec![json!({"action": "a"}); 1001]).to_string(), 413, "1000 events"),
        (" ".repeat((16 << 20) + 1), 413, "16 MiB"),
    ];
    for (body, status, cause) in refusals {
        assert_has(&api.post(EVENTS, body).refused(status), cause);
    }
    assert_has(&api.post("/repositories/a.b/events", json!({"action": "a"})).refused(400), "repository");
    assert_has(&api.post("/repositories/hookrail/events", json!({"action": "a"})).refused(403), "reserved");
    assert_eq!(api.publish_event("releases", format!("\u{feff}{}\r\n", nested(128))), 1);
}

#[test]
fn fifty_publishes_at_once_with_one_key_make_one_event() {
    let database = Database::new();
    let workers = [Worker::on(&database).start(), Worker::on(&database).start()];
    let event = json!({"action": "a", "data": 1, "idempotencyKey": "k"});
    let answers = std::thread::scope(|threads| {
        let calls = Vec::from_iter((0..50).map(|n| workers[n % 2].api()).map(|api| (api, &event)));
        let calls =
            Vec::from_iter(calls.into_iter().map(|(api, event)| threads.spawn(move || api.post(EVENTS, event))));
        Vec::from_iter(calls.into_iter().map(|call| call.join().unwrap()))
    });
    let count = |status| answers.iter().filter(|answer| answer.status == status).count();
    assert_eq!((count(201), count(200)), (1, 49));
    assert!(answers.iter().all(|answer| answer.json()["id"] == "releases:1"));
    assert_eq!(workers[0].api().publish("releases", "a"), 2);
}

#[test]
fn a_key_with_other_content_refuses_its_whole_request() {
    let worker = Worker::new().start();
    let api = worker.api();
    let keyed = |key: &str, data: u32| json!({"action": "a", "data": data, "idempotencyKey": key});
    api.publish_event("releases", keyed("k", 1));
    assert_has(&api.post(EVENTS, keyed("k", 2)).refused(409), "idempotencyKey");
    assert_has(&api.post(EVENTS, json!([keyed("new", 1), keyed("new", 1), keyed("k", 2)])).refused(409), "event 3");
    assert_has(&api.post(EVENTS, json!([keyed("new", 1), keyed("new", 2)])).refused(409), "event 2");
    let answer =
        api.post(EVENTS, json!([keyed("new", 3), keyed("k", 1), keyed("new", 3), {"action": "b"}])).expect(201);
    assert_eq!(field(answer["items"].as_array().unwrap(), "sequence"), ["2", "1", "2", "3"]);
    assert_eq!(api.publish_event("other", keyed("k", 2)), 1);
}

#[test]
fn concurrent_publishers_get_every_sequence_once_and_timestamps_rise() {
    let worker = Worker::new().start();
    let (api, url) = (worker.api(), worker.database().url());
    std::thread::scope(|threads| {
        for _ in 0..4 {
            threads.spawn(|| (0..10).for_each(|_| api.publish_many("releases", 10)));
            threads.spawn(|| {
                Sql::connect(&url).run("SELECT hookrail.publish('releases', 'a') FROM generate_series(1, 100)")
            });
        }
    });
    assert_eq!(api.publish("releases", "last"), 801);
    let events = api.items("/repositories/releases/changes?limit=1000");
    assert_eq!(field(&events, "sequence"), Vec::from_iter(through(801).iter().map(u64::to_string)));
    let times = field(&events, "timestamp");
    assert!(times.is_sorted() && BTreeSet::from_iter(&times).len() == 801 && times.iter().all(|time| time.len() == 27));
}

#[test]
fn advance_makes_a_gap_and_drops_nothing_with_or_without_a_worker() {
    let (mut worker, api, receiver) = subscribed(json!({}));
    api.act("hook", "pause");
    api.publish("releases", "a");
    assert_has(&worker.cli(&["advance", "releases", "--to", "100"]).ok(), "101");
    assert_has(&worker.cli(&["advance", "releases", "--to", "50"]).ok(), "101");
    assert_eq!(api.publish("releases", "a"), 101);
    assert_eq!(api.subscription("hook")["backlog"], 2);
    worker.stop();
    worker.cli(&["advance", "--all", "--by", "1000"]).ok();
    worker.launch();
    worker.api().act("hook", "resume");
    worker.api().wait_cursor("hook", 1101);
    worker.api().publish("releases", "a");
    receiver.wait(3);
    assert_eq!(receiver.sequences(), [1, 101, 1102]);
    worker.cli(&["advance", "releases", "--by", "5"]).fails(2);
}
