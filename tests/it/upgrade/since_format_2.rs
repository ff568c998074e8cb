//! The kinds of rows that format 2 added.

use super::fixture::{FORMAT_2, Upgraded, secret};
use crate::formats::is_standard;
use crate::mail::mailing;
use crate::support::smtp::Smtp;
use crate::support::*;

#[test]
fn the_fixture_has_rows_in_every_table() {
    let database = Database::new();
    FORMAT_2.restore(&database, &database.create_role());
    let sql = database.connect();
    let tables = sql.run("SELECT tablename FROM pg_tables WHERE schemaname = 'hookrail'").concat();
    assert_eq!(tables.len(), 28, "{tables:?}");
    for table in tables {
        assert_ne!(sql.value(&format!("SELECT count(*) FROM hookrail.{table}")), "0", "{table} is empty");
    }
}

#[test]
fn stuck_keys_stay_stuck_and_then_catch_up_in_order_without_the_erased_event() {
    let upgraded = Upgraded::start(&FORMAT_2);
    let api = &upgraded.api;
    upgraded.receiver.wait_for(|request| request.target == "/unordered");
    for id in ["by-key", "unordered"] {
        let stuck = api.items(&format!("/subscriptions/{id}/stuck"));
        let mut sequences = field(&stuck, "sequence");
        sequences.sort_unstable();
        assert_eq!(sequences, ["1", "2"], "{id}");
    }
    assert_eq!(upgraded.sequences("by-key"), [0; 0]);
    for id in ["by-key", "unordered"] {
        api.act(id, "retry");
        api.wait_subscription(id, json!({"state": "active", "cursor": "6", "backlog": 0}));
    }
    let (of_a, of_b): (Vec<_>, Vec<_>) = upgraded.sequences("by-key").into_iter().partition(|it| *it != 2);
    assert_eq!((of_a, of_b), (vec![1, 3, 6], vec![2]));
    let mut unordered = upgraded.sequences("unordered");
    unordered.sort_unstable();
    assert_eq!(unordered, [1, 2, 6]);

    assert_eq!(field(&api.items("/repositories/keyed/events?key=a"), "sequence"), ["6", "3", "1"]);
    assert_eq!(api.get("/repositories/keyed/events/5").expect(200)["erased"], true);
    let again = json!({"action": "private", "key": "b", "data": "Ada", "idempotencyKey": "ada"});
    assert_eq!(api.post("/repositories/keyed/events", again).expect(200)["sequence"], "5");
}

#[test]
fn a_resend_goes_on_where_it_was_and_a_parked_event_outlives_its_feed() {
    let upgraded = Upgraded::start(&FORMAT_2);
    let api = &upgraded.api;
    api.act("resending", "retry");
    let resend = eventually("the resend to end", || {
        Some(api.get("/subscriptions/resending/resend").expect(200)).filter(|resend| resend["state"] == "done")
    });
    assert_eq!([&resend["total"], &resend["delivered"], &resend["failed"]], [3, 3, 0]);
    assert_eq!(upgraded.sequences("resending"), [2, 3]);

    api.get("/repositories/expired/changes?after=1").refused(410);
    assert_eq!(api.act("outlived", "parked/1/retry")["outcome"], "success");
    assert_eq!(upgraded.accepted("outlived")[0].body, FORMAT_2.known["refusedBodies"]["outlived"]);
}

#[test]
fn credentials_the_catalogue_and_the_portal_are_kept() {
    let upgraded = Upgraded::start(&FORMAT_2);
    let Upgraded { worker, api, receiver, .. } = &upgraded;
    for id in ["oauth2", "mutual-tls", "outlived"] {
        let shown = api.subscription(id);
        for (key, before) in FORMAT_2.known["otherSubscriptions"][id].as_object().unwrap() {
            assert_eq!(shown[key], *before, "{key} of {id}");
        }
    }
    api.act("oauth2", "resume");
    api.wait_cursor("oauth2", 1);
    let asked = receiver.wait_for(|request| request.target == "/token");
    // This is `id:sealed`.
    assert_eq!(asked.header("authorization"), "Basic aWQ6c2VhbGVk");
    assert_has(&asked.body, "scope=hooks");
    assert_eq!(upgraded.accepted("oauth2")[0].header("authorization"), "Bearer issued");

    let action = api.get("/actions/order.paid").expect(200);
    assert_eq!([&action["description"], &action["example"]], [&json!("A buyer has paid."), &json!({"order": 42})]);
    assert_eq!(api.get("/repositories/customer").expect(200)["returnUrl"], "https://shop.example/settings");
    let signed_in = visitor::use_link(worker, FORMAT_2.known["portalLink"].as_str().unwrap());
    let cookie = signed_in.headers.get("set-cookie").unwrap().split(';').next().unwrap();
    let portal = http::request(worker.address(), "GET", "/", &[("Cookie", cookie)], b"").unwrap().body;
    assert_has(&portal, "https://shop.example/back");
}

#[test]
fn the_mail_that_was_waiting_is_sent() {
    let smtp = Smtp::start();
    let _upgraded = Upgraded::start_after(&FORMAT_2, |worker| {
        FORMAT_2.pretend_it_never_moved(worker.database());
        mailing(worker, &smtp)
    });
    assert_has(&smtp.wait("dev@customer.example", 1).text, "tenant-failing");
}

#[test]
fn a_dump_that_is_restored_and_upgraded_at_once_sends_its_inbox_in_order_under_new_ids() {
    let upgraded = Upgraded::start_after(&FORMAT_2, |worker| worker);
    until("the inbox's events", || upgraded.accepted("operator-active").len() == 3);
    let requests = upgraded.accepted("operator-active");
    assert_eq!(Vec::from_iter(requests.iter().map(Request::action)), ["order.shipped", "stock.low", "order.closed"]);
    assert!(requests.iter().all(|it| it.sequence() > 1 << 50 && is_standard(&secret("operator-active"), it)));
}

#[test]
fn a_worker_of_version_2_is_told_that_it_is_outdated_with_a_code_that_makes_it_answer_503() {
    let worker = Worker::new();
    FORMAT_2.restore(worker.database(), &worker.database().create_role());
    worker.cli(&["migrate"]).ok();
    let step = "DO $$ BEGIN
        PERFORM found_change FROM hookrail.step('', NULL, '{}', '{}', '{}', 0, 0, 2, '{}', 0,
            ARRAY[(0, now(), 'r', 'a', NULL, NULL, NULL, NULL, NULL, NULL)::hookrail.draft]);
        EXCEPTION WHEN OTHERS THEN RAISE '%: %', SQLSTATE, SQLERRM;
    END $$";
    let error = worker.database().connect().try_run(step).unwrap_err();
    assert!(error.starts_with("55000: ") && error.contains("restart it with the newest Hookrail"), "{error}");
}

#[test]
fn a_failure_that_is_going_on_keeps_its_sentence_and_its_advice() {
    let failures = [
        ("blocked", "the token server has a private address; add its network", "Use a public address"),
        ("timeout", "the receiver did not answer within 10 s", "Check the firewall"),
        ("network", "cannot connect: Connection refused", "and its name, port and firewall"),
        ("network", "the host name was not found", "Check the spelling"),
        ("network", "the proxy refuses this destination, and answered 403", "the proxy allows this worker"),
        ("tls", "the certificate has expired; renew it", "Change the receiver's certificate"),
        ("tls", "the receiver asks for a client certificate only after the TLS handshake, which", "SSLVerifyClient"),
        ("secret", "clientCertificate.certificate expired on 2020-01-01", "a current client certificate"),
        ("secret", "cannot read ca: it is not UTF-8 text", "Fix the file"),
        ("auth", "no token could be fetched: cannot connect", "that its server is up"),
        ("auth", "the token server answered 503", "busy or failing"),
        ("auth", "the token server answered 401: invalid_client", "client id, client secret"),
        ("redirect", "the receiver answered 301, and redirects are not followed", "the final one"),
        ("http_4xx", "the receiver did not ask for the client certificate in the TLS handshake", "one path only"),
        ("http_4xx", "the receiver answered 401", "the right time"),
        ("http_4xx", "the receiver answered 403", "no firewall in front"),
        ("http_4xx", "the receiver answered 405", "takes a POST"),
        ("http_4xx", "the receiver answered 408", "Check the firewall"),
        ("http_4xx", "the receiver answered 410", "this URL is gone"),
        ("http_4xx", "the receiver answered 413", "too large"),
        ("http_4xx", "the receiver answered 200, with a body that reports the error 429", "Set a rate limit"),
        ("http_4xx", "the receiver answered 422", "Read its response"),
        ("http_5xx", "the receiver answered 500", "the receiver's own log"),
    ];
    // These send nothing, so their failures stay.
    let names = [FORMAT_2.named("disabled"), FORMAT_2.named("paused")].concat();
    let ids = Vec::from_iter(names.into_iter().map(|name| FORMAT_2.id(name)));
    for failures in failures.chunks(ids.len()) {
        let upgraded = Upgraded::start_after(&FORMAT_2, |worker| {
            FORMAT_2.pretend_it_never_moved(worker.database());
            let sql = worker.database().connect();
            for (id, (code, reason, _)) in ids.iter().zip(failures) {
                sql.run(&format!(
                    "UPDATE hookrail.progress SET error_code = '{code}', reason = '{reason}' \
                     WHERE subscription = (SELECT key FROM hookrail.subscriptions WHERE id = '{id}')"
                ));
            }
            worker
        });
        for (id, (code, reason, advice)) in ids.iter().zip(failures) {
            let view = upgraded.api.subscription(id);
            assert_eq!(json!([view["errorCode"], view["reason"]]), json!([code, reason]));
            assert_has(view["advice"].as_str().unwrap(), advice);
            let limited = upgraded.api.as_role("read", view["repository"].as_str()).subscription(id);
            let public = if *code == "blocked" { "the token server's address is not allowed" } else { reason };
            assert_eq!(limited["reason"], public);
        }
    }
}

#[test]
fn an_old_attempt_tells_a_tenant_nothing_of_the_operators_network() {
    let id = FORMAT_2.id("tenant-paused");
    let failures = [
        (0, "network", "the proxy cannot be used: it does not answer", "the sender cannot reach the network just now"),
        (0, "network", "the host name was not found", "the host name was not found"),
        (1, "blocked", "the receiver has a private address", "the receiver's address is not allowed"),
        (1, "network", "the host name was not found", "the host name was not found"),
    ];
    let upgraded = Upgraded::start_after(&FORMAT_2, |worker| {
        FORMAT_2.pretend_it_never_moved(worker.database());
        let sql = worker.database().connect();
        for (write, (sequence, code, reason, _)) in (100..).zip(failures) {
            sql.run(&format!(
                "INSERT INTO hookrail.attempts (subscription, write, successes, sequence, at, duration_ms, action, error_code, reason) \
                 SELECT key, {write}, 1, {sequence}, now(), 1, 'a', '{code}', '{reason}' FROM hookrail.subscriptions WHERE id = '{id}'"
            ));
        }
        worker
    });
    let reasons = |api: &Api| {
        let mut attempts = api.items(&format!("/subscriptions/{id}/attempts?outcome=failure"));
        attempts.reverse();
        Vec::from_iter(attempts.iter().map(|attempt| attempt["reason"].clone()))
    };
    assert_eq!(reasons(&upgraded.api), failures.map(|(_, _, reason, _)| reason));
    assert_eq!(reasons(&upgraded.api.as_role("manage", Some("customer"))), failures.map(|(.., public)| public));
}

#[test]
fn a_worker_of_version_2_can_still_look_up_idempotency_keys_attempts_and_parked_events() {
    let worker = Worker::new();
    FORMAT_2.restore(worker.database(), &worker.database().create_role());
    worker.cli(&["migrate"]).ok();
    let sql = worker.database().connect();
    sql.run("SELECT FROM hookrail.events WHERE once IN ('r/k', hookrail.erased_once('r/k'))");
    sql.run("SELECT FROM hookrail.attempts_with(1, 1)");
    assert_eq!(sql.value("SELECT count(*) > 0 AND count(data) = 0 FROM hookrail.parked"), "t");
}
