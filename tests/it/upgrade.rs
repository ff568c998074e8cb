//! Opens the database and the root that each released format left, and uses every kind of row. The READMEs in
//! `tests/fixtures` say what they hold. The tests here run on every fixture.

mod fixture;
mod since_format_2;

use std::fs;

use rig::signature;

use self::fixture::{Fixture, HOST, PORT, Upgraded, name_of, secret};
use crate::formats::{arkvory_signature, is_standard};
use crate::support::*;

macro_rules! on_every_fixture {
    ($($test:ident,)*) => {
        mod format_1 {
            $(#[test] fn $test() { super::$test(&super::fixture::FORMAT_1) })*
        }
        mod format_2 {
            $(#[test] fn $test() { super::$test(&super::fixture::FORMAT_2) })*
        }
    };
}

on_every_fixture! {
    subscriptions_keep_their_settings_and_states_and_the_worker_is_not_held,
    backlogs_arrive_in_order_and_signed_and_their_alerts_clear,
    both_secrets_sign_during_a_rotation_and_parked_events_are_retried,
    parked_events_keep_their_data_once_whether_or_not_their_feed_still_has_them,
    attempts_show_their_responses,
    old_attempts_are_found_by_event_counted_in_plots_and_sent_again,
    feeds_take_in_the_inbox_and_go_on_without_a_jump,
    tokens_keep_their_roles_and_sign_ins_hold,
    the_granted_role_publishes_and_may_do_nothing_else,
}

#[track_caller]
fn assert_signed(fixture: &Fixture, request: &Request, secret: &str) {
    match fixture.known["subscriptions"][name_of(request)]["format"].as_str().unwrap() {
        "standard" => assert!(is_standard(secret, request), "{request:?}"),
        "arkvory" => assert_eq!(request.header("x-arkvory-signature"), arkvory_signature(secret, request)),
        _ => assert_eq!(request.header("x-archyl-signature"), signature::archyl(secret, request.body.as_bytes())),
    }
}

fn subscriptions_keep_their_settings_and_states_and_the_worker_is_not_held(fixture: &'static Fixture) {
    let Upgraded { worker, api, receiver, .. } = &Upgraded::start(fixture);
    assert_eq!(api.items("/subscriptions").len(), fixture.named("").len() + fixture.others().len());
    for name in fixture.named("") {
        // The inbox has added to every feed.
        let mut moved = vec!["head", "backlog"];
        match name {
            "operator-retrying" => moved.extend(["cursor", "lastSuccessAt", "parked"]),
            _ if name.ends_with("active") => moved.extend(["cursor", "lastSuccessAt"]),
            // The new path of its secret counts as an edit, which is tried at once.
            "file-failing" => moved.extend(["nextAttemptAt", "failures"]),
            _ if name.ends_with("failing") => moved.push("nextAttemptAt"),
            _ => {}
        }
        let shown = api.subscription(fixture.id(name));
        for (key, before) in fixture.known["subscriptions"][name].as_object().unwrap() {
            assert!(moved.contains(&key.as_str()) || shown[key] == *before, "{key} was {before} in {shown}");
        }
        assert_eq!(shown["backlog"], if moved.contains(&"cursor") { 0 } else { 5 }, "{name}");
    }
    let may_send = [fixture.named("active"), vec!["operator-retrying", "file-failing"], fixture.others()].concat();
    for request in receiver.requests() {
        assert!(may_send.contains(&name_of(&request)), "{request:?}");
    }
    worker.wait_health("ok");
    worker.wait_metric("hookrail_held", &[], 0.0);
    assert_eq!(worker.logged("worker.history_changed"), [Value::Null; 0]);
}

fn backlogs_arrive_in_order_and_signed_and_their_alerts_clear(fixture: &'static Fixture) {
    let upgraded = Upgraded::start(fixture);
    let Upgraded { worker, api, receiver, .. } = &upgraded;
    receiver.answer_status(204);
    fixture.named("failing").into_iter().for_each(|name| _ = api.act(fixture.id(name), "retry"));
    [fixture.named("paused"), fixture.named("disabled")]
        .concat()
        .into_iter()
        .for_each(|name| _ = api.act(fixture.id(name), "resume"));
    let file = fs::read_to_string(worker.root().join("config/webhooks/webhooks.json")).unwrap();
    let mut entries = serde_json::from_str::<Value>(&file).unwrap()["webhooks"].as_array().unwrap().clone();
    entries.push(json!({
        "id": "file-detached",
        "repository": "releases",
        "format": "standard",
        "url": format!("https://{HOST}:{PORT}/file-detached"),
        "secretFile": worker.root().join("config/webhooks/file-detached.secret"),
    }));
    worker.declare(&entries);

    for name in
        [fixture.named("failing"), fixture.named("paused"), fixture.named("disabled"), fixture.named("detached")]
            .concat()
    {
        api.wait_subscription(fixture.id(name), json!({"state": "active", "cursor": "6"}));
        let expected: &[u64] = match name {
            "operator-paused" => &[2],
            "operator-disabled" => &[2, 4, 6],
            "tenant-paused" => &[2, 3, 4, 6],
            _ => &[2, 3, 4, 5, 6],
        };
        assert_eq!(upgraded.sequences(name), expected, "{name}");
        for request in upgraded.accepted(name) {
            assert_signed(fixture, &request, &secret(name));
            if name.starts_with("operator") {
                assert_eq!(request.target, format!("/{name}?key=sealed"));
                assert_eq!(request.header("x-api-key"), "sealed");
            }
        }
    }
    let batch = upgraded.accepted("operator-paused").remove(0).json();
    assert_eq!(field(batch["data"].as_array().unwrap(), "id"), [2, 3, 4, 5, 6].map(|n| format!("releases:{n}")));

    for name in [fixture.named("failing"), fixture.named("disabled")].concat() {
        assert_eq!(upgraded.accepted(name)[0].body, fixture.known["refusedBodies"][name], "{name}");
        worker.wait_log_with("webhook.alert_cleared", json!({"subscription": fixture.id(name)}));
    }
    assert_eq!(worker.logged("webhook.alert_raised"), [Value::Null; 0]);
}

fn both_secrets_sign_during_a_rotation_and_parked_events_are_retried(fixture: &'static Fixture) {
    let upgraded = Upgraded::start(fixture);
    let api = &upgraded.api;
    for name in fixture.named("active") {
        assert_eq!(field(&api.items(&format!("/subscriptions/{}/parked", fixture.id(name))), "sequence"), ["2"]);
        assert_eq!(api.act(fixture.id(name), "parked/2/retry")["outcome"], "success");
        api.wait_subscription(fixture.id(name), json!({"parked": 0}));
        assert_eq!(upgraded.sequences(name), [4, 5, 6, 2], "{name}");
        let requests = upgraded.accepted(name);
        assert_eq!(requests[3].body, fixture.known["refusedBodies"][name]);
        for request in &requests {
            assert_signed(fixture, request, &secret(name));
            assert_signed(fixture, request, &secret(&format!("{name}, next")));
        }
    }

    // The old worker was given this command, and never finished it.
    api.wait_subscription("operator-retrying", json!({"parked": 0}));
    let retried = upgraded.accepted("operator-retrying").into_iter().filter(|request| request.sequence() == 2);
    assert_eq!(
        Value::from_iter(retried.map(|request| request.body)),
        json!([fixture.known["refusedBodies"]["operator-retrying"]])
    );
}

fn parked_events_keep_their_data_once_whether_or_not_their_feed_still_has_them(fixture: &'static Fixture) {
    let upgraded = Upgraded::start_after(fixture, |worker| {
        fixture.pretend_it_never_moved(worker.database());
        let sql = worker.database().connect();
        if fixture.format == 2 {
            // Version 2 left the copies that version 1 had made as they were.
            sql.run(
                "UPDATE hookrail.parked p SET data = e.data FROM hookrail.subscriptions s, hookrail.events e
                 WHERE s.key = p.subscription AND (e.repository, e.sequence) = (s.repository, p.sequence)",
            );
        }
        // Three subscriptions have parked this event. The one of `customer` stays in its feed.
        sql.run("DELETE FROM hookrail.events WHERE repository = 'releases' AND sequence = 2");
        worker
    });
    let sql = upgraded.worker.database().connect();
    let moved = sql.run("SELECT repository, sequence FROM hookrail.parked_data WHERE repository <> 'expired'");
    assert_eq!(moved, [["releases", "2"]]);
    for name in fixture.named("active") {
        upgraded.api.wait_cursor(fixture.id(name), 6);
        assert_eq!(upgraded.api.act(fixture.id(name), "parked/2/retry")["outcome"], "success");
        let retried = upgraded.accepted(name).into_iter().find(|request| request.sequence() == 2).unwrap();
        assert_eq!(retried.body, fixture.known["refusedBodies"][name]);
    }
}

fn attempts_show_their_responses(fixture: &'static Fixture) {
    let upgraded = Upgraded::start(fixture);
    for name in fixture.named("") {
        let mut expected = vec![("1", 200)];
        match name.split_once('-').unwrap().1 {
            "active" | "retrying" => expected.extend([("2", 500), ("3", 200)]),
            "failing" => expected.push(("2", 500)),
            "disabled" => expected.push(("2", 410)),
            _ => {}
        }
        let attempts = upgraded.api.attempts(fixture.id(name));
        let oldest = attempts.iter().rev().take(expected.len());
        let shown = oldest.map(|attempt| json!([attempt["sequence"], attempt["status"], attempt["response"]]));
        let sent = expected.iter().map(|(sequence, status)| json!([sequence, status, format!("{status} for {name}")]));
        assert_eq!(Vec::from_iter(shown), Vec::from_iter(sent));
    }
}

fn old_attempts_are_found_by_event_counted_in_plots_and_sent_again(fixture: &'static Fixture) {
    let upgraded = Upgraded::start(fixture);
    let api = &upgraded.api;
    let delivery = |sequence: u64| {
        let details = api.get(&format!("/repositories/releases/events/{sequence}")).expect(200);
        details["deliveries"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["subscription"] == "operator-active")
            .unwrap()
            .clone()
    };
    let [first, second, new] = [1, 2, 4].map(delivery);
    assert_eq!([&first["state"], &second["state"], &new["state"]], ["delivered", "parked", "delivered"]);
    let why = |delivery: &Value| json!([delivery["attempts"][0]["trigger"], delivery["attempts"][0]["format"]]);
    let live = json!(["live", "standard"]);
    let old = if fixture.format == 1 { json!([null, null]) } else { live.clone() };
    assert_eq!([why(&first), why(&second), why(&new)], [old.clone(), old, live]);

    let cookie = [("Cookie", fixture.known["cookie"].as_str().unwrap())];
    let page = http::request(upgraded.worker.address(), "GET", "/subscriptions/operator-active", &cookie, b"").unwrap();
    assert_has(&page.body, "5 succeeded");
    assert_has(&page.body, "1 failed");

    assert_eq!(api.post("/subscriptions/operator-active/resend", json!({"sequence": "1"})).expect(200)["status"], 204);
    assert_eq!(delivery(1)["attemptCount"], 2);
}

fn feeds_take_in_the_inbox_and_go_on_without_a_jump(fixture: &'static Fixture) {
    let upgraded = Upgraded::start(fixture);
    let api = &upgraded.api;
    for repository in ["releases", "customer"] {
        let events = upgraded.changes(repository, 0);
        assert_eq!(field(&events, "sequence"), ["1", "2", "3", "4", "5", "6"]);
        let actions = ["order.created", "order.refused", "order.paid", "order.shipped", "stock.low", "order.closed"];
        assert_eq!(field(&events, "action"), actions);

        let path = format!("/repositories/{repository}/events");
        let paid =
            |order| format!(r#"{{"action":"order.paid","data":{{"order": {order}}},"idempotencyKey":"paid-42"}}"#);
        assert_eq!(api.post(&path, paid(42)).expect(200)["sequence"], "3");
        api.post(&path, paid(43)).refused(409);
    }
    let data = [r#"{"as":  "text"}"#, r#"{"as":  "json"}"#, r#"{"as": "jsonb"}"#];
    upgraded.accepted("tenant-active").iter().zip(data).for_each(|(request, data)| assert_has(&request.body, data));

    api.get("/repositories/trimmed/changes?after=1").refused(410);
    assert_eq!(field(&upgraded.changes("trimmed", 2), "action"), ["kept"]);
    assert_eq!(upgraded.changes("hookrail", 0).len(), if fixture.format == 1 { 9 } else { 11 });
    for (repository, next) in [("releases", 7), ("trimmed", 4), ("erased", 3), ("advanced", 5001), ("new", 1)] {
        assert_eq!(api.publish(repository, "after.upgrade"), next, "{repository}");
    }
    assert_eq!(field(&upgraded.changes("erased", 2), "action"), ["after.upgrade"]);

    // A new subscription must not be given the row, and so the attempts, of an old one.
    let fields = json!({"id": "new", "repository": "new", "url": format!("https://{HOST}:{PORT}/new")});
    assert_eq!(api.post("/subscriptions", fields).expect(201)["cursor"], "1");
    assert_eq!(api.attempts("new"), [Value::Null; 0]);
}

fn tokens_keep_their_roles_and_sign_ins_hold(fixture: &'static Fixture) {
    let upgraded = Upgraded::start(fixture);
    let statuses = |name| {
        let (api, event) = (upgraded.with_token(name), json!({"action": "a"}));
        [
            api.get("/tokens").status,
            api.post("/repositories/releases/events", &event).status,
            api.post("/repositories/customer/events", &event).status,
            api.get("/subscriptions/operator-paused").status,
            api.post(&format!("/subscriptions/{}/pause", fixture.id("tenant-paused")), "").status,
        ]
    };
    assert_eq!(statuses("admin"), [200, 201, 201, 200, 200]);
    assert_eq!(statuses("publish"), [403, 201, 404, 403, 403]);
    assert_eq!(statuses("read"), [403, 403, 403, 200, 403]);
    assert_eq!(statuses("manage"), [403, 403, 403, 404, 200]);
    assert_eq!(statuses("revoked"), [401; 5]);
    assert_eq!(statuses("expired"), [401; 5]);
    assert_eq!(
        upgraded.api.token.unwrap(),
        fs::read_to_string(fixture.folder.join("root/admin.token")).unwrap().trim()
    );

    let address = upgraded.worker.address();
    let home = |cookie: &str| http::request(address, "GET", "/", &[("Cookie", cookie)], b"").unwrap().body;
    assert_has(&home(fixture.known["cookie"].as_str().unwrap()), "operator-failing");
    let link = fixture.known["signInLink"].as_str().unwrap();
    let portal =
        home(visitor::use_link(&upgraded.worker, link).headers.get("set-cookie").unwrap().split(';').next().unwrap());
    assert!(portal.contains(fixture.id("tenant-failing")) && !portal.contains("operator-failing"), "{portal}");
    assert_eq!(visitor::use_link(&upgraded.worker, link).status, 403);
}

fn the_granted_role_publishes_and_may_do_nothing_else(fixture: &'static Fixture) {
    let upgraded = Upgraded::start(fixture);
    let database = upgraded.worker.database();
    let application = Sql::connect(&database.url_as(&upgraded.publisher));
    for kind in ["text", "json", "jsonb"] {
        application.run(&format!("SELECT hookrail.publish('releases', 'as.{kind}', '[1]'::{kind})"));
    }
    upgraded.api.wait_cursor("operator-active", 9);
    let actions = Vec::from_iter(upgraded.accepted("operator-active")[3..].iter().map(Request::action));
    assert_eq!(actions, ["as.text", "as.json", "as.jsonb"]);

    let rights = application.run(
        "SELECT proname FROM pg_proc
         WHERE pronamespace = 'hookrail'::regnamespace AND has_function_privilege(oid, 'EXECUTE')
         UNION ALL SELECT relname FROM pg_class
         WHERE relnamespace = 'hookrail'::regnamespace AND CASE relkind
             WHEN 'S' THEN has_sequence_privilege(oid, 'USAGE, SELECT, UPDATE')
             ELSE has_table_privilege(oid, 'SELECT, INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER') END
         UNION ALL SELECT 'create' WHERE has_schema_privilege('hookrail', 'CREATE') ORDER BY 1",
    );
    let retired = if fixture.format == 1 { 3 } else { 0 };
    assert_eq!(rights.concat(), [vec!["publish"; 3], vec!["retired_publish"; retired]].concat());
    application.run("SELECT hookrail.publish('releases', 'keyed', key => 'k')");
    assert_has(&application.try_run("SELECT FROM hookrail.events").unwrap_err(), "permission denied");
    let stranger = Sql::connect(&database.url_as(&database.create_role()));
    assert_has(&stranger.try_run("SELECT hookrail.publish('releases', 'a')").unwrap_err(), "permission denied");
}
