//! The catalogue of actions.

use crate::support::visitor::{Form, Visitor};
use crate::support::*;

const NEW: &str = "/new-subscription";

#[test]
fn the_catalogue_is_kept_by_an_admin_and_never_stops_a_publish() {
    let (worker, api, receiver) = subscribed(json!({"actions": ["2fa.*"]}));
    api.put("/actions/2fa.enabled", r#"{"description":" On. ","example":{"b": 1.0, "a":"\u0000"}}"#).expect(200);
    api.put("/actions/bare", "").expect(200);
    let listed = api.as_role("manage", Some("acme")).get("/actions").body;
    let entries = r#"{"name":"2fa.enabled","description":"On.","example":{"b": 1.0, "a":"\u0000"}},{"name":"bare","description":"","example":null}"#;
    assert_eq!(listed, format!(r#"{{"items":[{entries}],"next":null}}"#));
    assert_has(&api.put("/actions/a%20b", "").refused(400), "name must be");
    assert_has(&api.put("/actions/a", json!({"description": "x".repeat(2049)})).refused(413), "description");
    assert_has(&api.put("/actions/a", json!({"example": "x".repeat(65_536)})).refused(413), "example");
    api.delete("/actions/2fa.enabled").expect(204);
    api.delete("/actions/2fa.enabled").refused(404);

    api.publish("releases", "2fa.enabled");
    worker.database().connect().publish("releases", "2fa.disabled");
    assert_eq!(Vec::from_iter(receiver.wait(2).iter().map(Request::action)), ["2fa.enabled", "2fa.disabled"]);
}

#[test]
fn it_has_a_limit_and_a_page_of_large_examples_ends_early() {
    let worker = Worker::new().start();
    let api = worker.api();
    worker.database().connect().run(
        "INSERT INTO hookrail.actions SELECT 'a' || n, '', CASE WHEN n < 1100 THEN to_json(repeat('x', 60000))::text END
         FROM generate_series(1000, 1999) n",
    );
    assert_has(&api.put("/actions/more", "").refused(409), "1000");
    api.put("/actions/a1999", json!({"description": "Replaced"})).expect(200);
    let first = api.get("/actions?limit=1000").expect(200);
    assert_eq!((first["items"].as_array().unwrap().len(), &first["next"]), (70, &json!("a1069")));
    assert_eq!(api.items("/actions?limit=1000&after=a1069").len(), 930);
}

#[test]
fn a_file_is_loaded_whole_or_not_at_all() {
    let worker = Worker::new().start();
    let load = |text: &str, flags: &[&str]| {
        worker.cli(&[&["action", "load", worker.write("actions.json", text).to_str().unwrap()], flags].concat())
    };
    let clean = "{\"actions\": [\n{\"name\": \"a.b\", \"description\": \"B\", \"example\": {\n\"n\": 1}},\n{\"name\": \"c\"}\n]}";
    assert_has(&load(clean, &[]).ok(), "2 new or changed");
    assert_has(&load(&format!("\u{feff}{}\r\n\r\n", clean.replace('\n', "\r\n")), &[]).ok(), "0 new or changed");
    let wrong = "{\"actions\": [\n{\"name\": \"new\"},\n{\"name\": \"a b\"},\n{\"name\": \"new\"},\n{\"name\": \"d\", \"descripton\": \"\"}]}";
    let said = load(wrong, &["--prune"]).fails(1);
    ["line 3: entry 2: name must", "line 4: entry 3: name is used", "line 5: entry 4: descripton is not"]
        .iter()
        .for_each(|part| assert_has(&said, part));
    let names = || field(&worker.api().items("/actions"), "name").join(" ");
    assert_eq!(names(), "a.b c");
    load(r#"{"actions":[{"name":"d"}]}"#, &[]).ok();
    assert_eq!(names(), "a.b c d");
    assert_has(&load(clean, &["--prune"]).ok(), "1 removed");
    worker.cli(&["action", "remove", "c"]).ok();
    assert!(worker.cli(&["action", "list"]).ok().contains("a.b") && names() == "a.b");
}

#[test]
fn a_filter_that_matches_nothing_known_is_questioned() {
    let (worker, api, receiver) = subscribed(json!({}));
    let unknown = |actions: Value| {
        api.patch("/subscriptions/hook", json!({"actions": actions})).expect(200)["unknownActions"].clone()
    };
    assert_eq!(unknown(json!(["anything"])), Value::Null);
    api.put("/actions/order.paid", json!({"description": "<i>Paid</i>"})).expect(200);
    api.publish("releases", "seen.once");
    api.publish("other", "private.matter");
    assert_eq!(
        unknown(json!(["order.*", "order.payed", "seen.once", "private.*"])),
        json!(["order.payed", "private.*"])
    );
    assert_has(&worker.cli(&["subscription", "edit", "hook", "--actions", "ordr.*"]).ok(), "Is ordr.* spelled right?");

    let customer = Visitor::in_portal(&worker, "releases", json!({}));
    let page = customer.get(NEW).body;
    ["\"order.paid\"", "&lt;i&gt;Paid", "\"order.*\"", "\"seen.once\""].iter().for_each(|part| assert_has(&page, part));
    assert!(!page.contains("private.") && !customer.get("/feeds/other/actions").body.contains("private."));
    let typed = Form::of(&page, NEW)
        .with("url", &receiver.url())
        .with("actionScope", "listed")
        .with("actions", "order.payed, order.paid");
    let asked = customer.submit(&typed).body;
    assert_has(&asked, "No known event type matches “order.payed”. Check");
    assert_eq!(api.items("/subscriptions").len(), 1);
    assert_has(&customer.submit(&Form::of(&asked, NEW)).body, "The endpoint is created");
}
