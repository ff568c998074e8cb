//! Finding events.

use crate::support::visitor::Visitor;
use crate::support::*;

#[track_caller]
fn found(api: &Api, query: &str) -> String {
    field(&api.items(&format!("/repositories/shop/events?{query}")), "sequence").join(" ")
}

#[test]
fn events_are_found_newest_first_by_each_field_and_by_all_together() {
    let worker = Worker::new().start();
    let api = worker.api();
    for event in [
        r#"{"action":"order.paid","key":"a","idempotencyKey":"x/1","data":{"name":"M\u00fcller","url":"a\/b"}}"#,
        r#"{"action":"order.sent","key":"a","artifactId":"7","project":"web","data":"100% \"Müller\""}"#,
        r#"{"action":"order.paid","key":" a","detail":"Müller","data":"100 a_b"}"#,
    ] {
        api.publish_event("shop", event);
    }
    api.publish_event("other", json!({"action": "order.paid", "key": "a", "idempotencyKey": "y"}));
    // The sequences jump, as after a failover.
    worker.cli(&["advance", "shop", "--to", "1800000000000000"]).ok();
    api.publish("shop", "late");
    let all = api.items("/repositories/shop/events");
    let times = field(&all, "timestamp");
    for (query, expected) in [
        ("key=a", "2 1"),
        ("key=%20a", "3"),
        ("key=a&action=order.paid", "1"),
        ("idempotencyKey=x/1", "1"),
        ("idempotencyKey=x/1&action=order.sent", ""),
        ("idempotencyKey=y", ""),
        ("artifactId=7", "2"),
        ("project=web", "2"),
        ("contains=m%C3%BCLLER", "2 1"),
        ("contains=a/b", "1"),
        ("contains=%22M%C3%BCller%22", "2 1"),
        ("contains=100%25", "2"),
        ("contains=a_b", "3"),
        (&format!("since={}", times[2]), "1800000000000001 3 2"),
        (&format!("since={}&until={}", times[2], times[0]), "3 2"),
        ("until=2020-01-01T00:00:00Z", ""),
        ("since=2999-01-01T00:00:00%2B01:00", ""),
        ("after=3&limit=1", "2"),
    ] {
        assert_eq!(found(&api, query), expected, "{query}");
    }
    assert_eq!(all[3], with(api.items("/repositories/shop/changes").remove(0), json!({"idempotencyKey": "x/1"})));
    let next = |limit| api.get(&format!("/repositories/shop/events?key=a&limit={limit}")).json()["next"].take();
    assert_eq!([next(1), next(2)], [json!("2"), Value::Null]);
    for (query, cause) in [
        ("since=yesterday", "since must be a time"),
        ("key=a&key=b", "key is given twice"),
        ("contains=%00", "NUL"),
        ("limit=0", "limit must be"),
        (&format!("since={}&until={}", times[0], times[1]), "until must not be earlier"),
    ] {
        assert_has(&api.get(&format!("/repositories/shop/events?{query}")).refused(400), cause);
    }
    assert_has(
        &worker.cli(&["event", "find", "shop", "müller", "--since", "1h", "--key", "a"]).ok(),
        "event show shop:2",
    );
}

#[test]
fn text_is_found_however_its_json_is_escaped_or_spaced() {
    let worker = Worker::new().start();
    let api = worker.api();
    for data in [
        r#"{"order":4711,"tags":[1,2],"to":"bob+tag@x.com","name":"O'Brien & Jürgen 😀","path":"c:\\a(b)"}"#,
        r#"{ "order" : 4711, "tags": [1, 2], "to": "bob\u002Btag@x.com", "name": "O\u0027Brien \u0026 J\u00FCrgen \uD83D\uDE00" }"#,
        r#"{"order":47110,"was":4711,"tags":[1,3,2],"to":"bob-tag@x.com","name":"O Brien & Jurgen","note":"a, b","log":"[x]:\n\ttwo\u3000[3]"}"#,
    ] {
        api.publish_event("shop", format!(r#"{{"action":"a","data":{data}}}"#).as_str());
    }
    for (text, expected) in [
        (r#""order": 4711,"#, "2 1"),
        (r#"{"order":4711,"tags":[1,2]"#, "2 1"),
        ("[1, 2]", "2 1"),
        ("bob+tag@x.com", "2 1"),
        ("o'brien & Jürgen 😀", "2 1"),
        ("ü", "2 1"),
        (r"c:\a(b)", "1"),
        ("a, b", "3"),
        ("a,b", ""),
        ("[x]:\n\ttwo\u{3000}[3]", "3"),
        (".*", ""),
        ("***=", ""),
    ] {
        assert_eq!(found(&api, &serde_urlencoded::to_string([("contains", text)]).unwrap()), expected, "{text}");
    }
    assert_has(&worker.cli(&["event", "find", "shop", "absent"]).ok(), "No event of shop matches");
    for command in [&["event", "find", "shpo", "4711"][..], &["event", "erase", "shpo", "--key", "k", "--yes"]] {
        assert_has(&worker.cli(command).fails(1), "nothing was ever published to shpo");
    }
}

#[test]
fn every_search_ignores_the_case_of_any_letter_in_any_locale() {
    for locale in ["C", "C.UTF-8"] {
        let worker = Worker::on(&Database::with_options(&format!("TEMPLATE template0 LOCALE '{locale}'"))).start();
        let (api, admin, receiver) = (worker.api(), Visitor::new(&worker, "admin"), Receiver::start());
        let name = "Москва \"Ölweg\" ΟΔΟΣ İzmir ılık";
        for event in [
            json!({"action": "a", "data": name}).to_string(),
            r#"{"action":"a","data":"\u041C\u043e\u0441\u043A\u0432\u0430 \"\u00D6lweg\" \u039f\u0394\u039f\u03a3 \u0130zmir \u0131l\u0131k"}"#
                .into(),
            json!({"action": "a", "detail": name}).to_string(),
            json!({"action": "a", "project": "Москва"}).to_string(),
            json!({"action": "a", "data": "Минск Olweg", "detail": "Минск", "project": "Москва-2"}).to_string(),
        ] {
            api.publish_event("shop", event);
        }
        for (id, name) in [("wanted", name), ("unwanted", "Минск Olweg")] {
            api.subscribe(id, "quiet", &receiver, json!({"name": name}));
            api.post("/tokens", json!({"name": name, "role": "read"})).expect(201);
            api.put(&format!("/actions/{id}"), json!({"description": name})).expect(200);
        }
        for text in ["москва", "МОСКВА", "ölweg", "\"ÖLWEG\"", "οδος", "izmir", "İZMİR", "ILIK"] {
            let query = |parameter| serde_urlencoded::to_string([(parameter, text)]).unwrap();
            assert_eq!(found(&api, &query("contains")), "2 1", "{text}");
            assert_eq!(field(&api.items(&format!("/tokens?{}", query("contains"))), "name"), [name], "{text}");
            for list in ["/", "/event-types"] {
                let page = admin.get(&format!("{list}?{}", query("q"))).body;
                assert!(page.contains("/wanted\"") && !page.contains("unwanted"), "{text} in {page}");
            }
            let page = admin.get(&format!("/feeds/shop?{}", query("q"))).body;
            let shown = Vec::from_iter((1..=5).filter(|n| page.contains(&format!("event-shop-{n}"))));
            assert_eq!(shown, through(if text.to_lowercase() == "москва" { 4 } else { 3 }), "{text}");
            assert_has(&page, "<mark>");
        }
        // What a pattern would take for its own syntax is text.
        for text in [".*", "(", "\\", "[ö", "***=", "(?i)ö"] {
            let query = serde_urlencoded::to_string([("contains", text)]).unwrap();
            assert_eq!(api.items(&format!("/tokens?{query}")).len(), 0, "{text}");
        }
        assert_has(&admin.get(&format!("/?q={}", "x".repeat(257))).body, "at most 256 bytes");
    }
}

#[test]
fn a_scan_is_bounded_and_goes_on_with_no_gap() {
    let worker = Worker::new().start();
    let api = worker.api();
    api.publish("shop", "first");
    // Matches lie on both sides of where the first call stops.
    worker.database().connect().run(
        "INSERT INTO hookrail.events (repository, sequence, ordinal, stamped_at, action, data)
         SELECT 'shop', n, n, now(), 'a', CASE WHEN n IN (2, 10000, 10001, 208000, 208001) THEN '\"needle\"' ELSE '\"hay\"' END
         FROM generate_series(2, 210000) n;
         UPDATE hookrail.feeds SET head = 210000, total = 210000",
    );
    assert_eq!(api.get("/repositories/shop/events?contains=needle").expect(200)["next"], "10001");
    assert_eq!(found(&api, "contains=needle"), "208001 208000 10001");
    assert_eq!(found(&api, "contains=needle&after=10001"), "10000 2");
    assert_has(&worker.cli(&["event", "find", "shop", "--action", "first"]).ok(), "shop:1`");
}

#[test]
fn a_page_of_large_events_ends_near_its_size() {
    let worker = Worker::new().start();
    let api = worker.api();
    (0..6).for_each(|_| _ = api.publish_event("shop", json!({"action": "a", "data": "x".repeat(1_000_000)})));
    assert_eq!([found(&api, "contains=xx"), found(&api, "after=2")], ["6 5 4 3 2", "1"]);
    assert_eq!(api.get("/repositories/shop/events").expect(200)["next"], "2");
}
