//! A count that a person reads is of what will really be sent.

use crate::mail::mailing;
use crate::support::smtp::Smtp;
use crate::support::visitor::{Form, Visitor};
use crate::support::*;

const EVENTS: &str = "/repositories/releases/events";
const PAGE: &str = "/subscriptions/hook";
const RESEND: &str = "/subscriptions/hook/resend";
const REPLAY: &str = "/subscriptions/hook/replay";
const PAST: &str = "2020-01-01T00:00:00Z";
const ORDERS: [&str; 3] = ["feed", "key", "none"];

fn publish(api: &Api, count: usize, event: Value) {
    api.post(EVENTS, Value::from(vec![event; count])).expect(201);
}

fn waiting(view: &Value) -> (u64, bool) {
    (view["waiting"].as_u64().unwrap(), view["waitingIsLowerBound"].as_bool().unwrap())
}

fn wait_for_resend(api: &Api) -> Value {
    eventually("the resend to end", || Some(api.get(RESEND).expect(200)).filter(|it| it["state"] == "done"))
}

#[test]
fn pages_mail_and_commands_count_only_the_events_that_match_the_filter() {
    for order in ORDERS {
        let (smtp, receiver) = (Smtp::start(), Receiver::with_status(422));
        let worker = mailing(Worker::new(), &smtp).start();
        let api = worker.api();
        api.put("/repositories/releases", json!({"notify": ["dev@acme.example"]})).expect(200);
        let fields = json!({"actions": ["order.paid"], "order": order, "tenant": true, "retry": never_again()});
        api.subscribe("hook", "releases", &receiver, fields);
        api.act("hook", "pause");
        for (count, action) in [(3, "order.paid"), (20, "order.made"), (3, "order.paid")] {
            publish(&api, count, json!({"action": action, "key": "k"}));
        }
        let view = api.subscription("hook");
        assert_eq!((waiting(&view), &view["backlog"]), ((6, false), &json!(26)));
        assert_has(&worker.cli(&["pause", "hook"]).ok(), "with 6 events waiting");
        assert_has(&worker.cli(&["resume", "hook"]).ok(), "Waiting: 6.");

        api.wait_subscription("hook", json!({"state": "failing", "waiting": 6}));
        assert_has(&smtp.wait("dev@acme.example", 1).text, "Waiting: 6 events");
        assert_eq!(waiting(&api.items("/subscriptions")[0]), (6, false));
        assert_eq!(waiting(&api.get("/summary").expect(200)["troubled"][0]), (6, false));
        assert_eq!(waiting(&api.items("/subscriptions/hook/stuck")[0]), (if order == "none" { 0 } else { 5 }, false));
        let status = worker.cli(&["status"]).ok();
        let row = status.lines().find(|line| line.starts_with("hook ")).unwrap();
        assert_eq!(row.split_whitespace().nth(3), Some("6"), "{status}");
        for visitor in [Visitor::new(&worker, "admin"), Visitor::in_portal(&worker, "releases", json!({}))] {
            assert_has(&visitor.get("/").body, "<td class=\"end\">6</td>");
            assert_has(&visitor.get(PAGE).body, "6 events waiting");
            assert_has(&visitor.get(PAGE).body, "<dt>Waiting</dt><dd>6</dd>");
            assert_has(
                &visitor.get("/subscriptions/hook/delete").body,
                "when you confirm will not be sent. So far that is 6 events waiting",
            );
        }

        receiver.answer_status(204);
        api.act("hook", "retry");
        assert_eq!(waiting(&api.wait_cursor("hook", 26)), (0, false));
        assert_eq!(api.items("/subscriptions/hook/attempts?outcome=success").len(), 6);
    }
}

#[test]
fn events_that_are_erased_in_another_project_or_delivered_past_a_stuck_one_do_not_wait() {
    let (_worker, api, receiver) = subscribed(json!({"order": "key", "projects": ["web"], "retry": never_again()}));
    api.subscribe("all", "releases", &Receiver::start(), json!({}));
    api.act("all", "pause");
    receiver.answer(|request| Reply::status(if request.sequence() <= 2 { 422 } else { 204 }));
    let events = [(Some("stuck"), "web"), (None, "web"), (Some("fine"), "web"), (Some("stuck"), "api"), (None, "api")];
    let events = events.map(|(key, project)| json!({"action": "a", "key": key, "project": project}));
    api.post(EVENTS, Value::from_iter(events.iter().cycle().take(15).cloned())).expect(201);
    api.wait_subscription("hook", json!({"stuck": 2, "waiting": 6, "waitingIsLowerBound": false}));
    api.delete(&format!("{EVENTS}/6")).expect(204);
    assert_eq!(Vec::from_iter(api.items("/subscriptions").iter().map(waiting)), [(14, false), (5, false)]);
    assert_eq!(Vec::from_iter(api.items("/subscriptions/hook/stuck").iter().map(waiting)), [(1, false), (2, false)]);
}

#[test]
fn a_count_that_stops_says_at_least_and_a_list_shares_one_bound() {
    let (worker, api, receiver) = subscribed(json!({"actions": ["artifact.*"]}));
    api.act("hook", "pause");
    for n in 0..10 {
        let id = format!("other-{n}");
        api.subscribe(&id, "releases", &receiver, json!({"actions": (n > 0).then_some(["artifact.*"])}));
        api.act(&id, "pause");
    }
    (0..11).for_each(|_| api.publish_many("releases", 1000));
    assert_eq!(waiting(&api.subscription("hook")), (10_000, true));
    let listed = Vec::from_iter(api.items("/subscriptions").iter().map(waiting));
    assert_eq!(listed[..3], [(5000, true), (11_000, false), (5000, true)]);
    assert_has(&worker.cli(&["status", "hook"]).ok(), "at least 10000, up to 11000");
    let page = Visitor::new(&worker, "admin").get(PAGE).body;
    assert_has(&page, "At least 10,000, up to 11,000 events waiting");

    let view = api.patch(PAGE, json!({"actions": ["rare"]})).expect(200);
    assert_eq!((waiting(&view), &view["waitingAtMost"]), ((0, true), &json!(11_000)));
    assert_has(&worker.cli(&["pause", "hook"]).ok(), "with up to 11,000 events waiting");
    let admin = Visitor::new(&worker, "admin");
    assert_has(&admin.get("/subscriptions/hook/delete").body, "that is up to 11,000 events waiting");
    api.act("hook", "resume");
    api.wait_cursor("hook", 11_000);
    assert_has(&admin.get(&format!("{REPLAY}?step=count&after=0")).body, ">up to 11,000 events<");
}

#[test]
fn a_replay_says_that_its_count_may_grow_and_reports_the_final_one() {
    let (worker, api, receiver) = subscribed(json!({}));
    let admin = Visitor::new(&worker, "admin");
    api.publish_many("releases", 10);
    api.wait_cursor("hook", 10);
    let page = admin.get(&format!("{REPLAY}?step=count&after=0")).body;
    assert_has(&page, "So far that is <strong>10 events<");
    assert_has(&page, "delivered before you confirm are sent again too");
    api.publish_many("releases", 50);
    api.wait_cursor("hook", 60);
    assert_has(&admin.follow(&Form::of(&page, REPLAY)), "Moved back, to send 60 events.");
    api.wait_cursor("hook", 60);
    assert_eq!(receiver.sequences()[60..], through(60));
}

#[test]
fn a_confirmed_resend_sends_what_was_counted_though_the_backlog_has_drained() {
    for order in ORDERS {
        let (worker, api, receiver) = subscribed(json!({"order": order}));
        let admin = Visitor::new(&worker, "admin");
        api.publish_many("releases", 80);
        api.wait_cursor("hook", 80);
        api.act("hook", "pause");
        api.publish_many("releases", 50);
        let page = admin.get(&format!("{RESEND}?step=count&since=1h")).body;
        assert_has(&page, "Resend 80 events?");
        api.act("hook", "resume");
        api.wait_cursor("hook", 130);
        assert_eq!(admin.submit(&Form::of(&page, RESEND)).status, 303);
        assert_eq!(wait_for_resend(&api)["total"], 80);
        assert_eq!(receiver.sequences()[130..], through(80));
    }
}

#[test]
fn a_resend_leaves_out_a_stuck_key_that_is_freed_and_events_that_a_wider_filter_adds() {
    for starts_first in [true, false] {
        let (_worker, api, receiver) = subscribed(json!({"order": "key", "actions": ["a"], "retry": never_again()}));
        receiver.answer(|request| Reply::status(if request.sequence() == 1 { 422 } else { 204 }));
        // The first page of a resend has 64 events, so the later ones are chosen while it runs.
        for (count, action, key) in
            [(1, "a", "stuck"), (70, "a", "fine"), (2, "a", "stuck"), (1, "b", "fine"), (1, "a", "fine")]
        {
            publish(&api, count, json!({"action": action, "key": key}));
        }
        api.wait_subscription("hook", json!({"stuck": 1, "backlog": 3}));
        let count = api.get(&format!("{RESEND}/count?since={PAST}")).expect(200);
        let start = || api.post(RESEND, json!({"since": PAST, "selection": count["selection"]})).expect(202);
        let gate = Gate::default();
        let held = gate.clone();
        receiver.answer(move |request| match request.sequence() {
            2 => Reply::wait(&held).then(Reply::status(204)),
            _ => Reply::status(204),
        });
        if starts_first {
            start();
        }
        api.act("hook", "retry");
        api.wait_cursor("hook", 75);
        if !starts_first {
            start();
        }
        api.patch(PAGE, json!({"actions": null})).expect(200);
        gate.open();
        let resend = wait_for_resend(&api);
        assert_eq!([&count["total"], &resend["total"], &resend["delivered"]], [71; 3]);
    }
}

#[test]
fn a_resend_whose_events_have_changed_since_the_count_asks_again() {
    let (worker, api, receiver) = subscribed(json!({"actions": ["a"]}));
    let admin = Visitor::new(&worker, "admin");
    api.publish("releases", "a");
    api.wait_cursor("hook", api.publish("releases", "b"));
    let stale = admin.form(&format!("{RESEND}?step=count&since=1h"), RESEND);
    let selection = api.get(&format!("{RESEND}/count?since={PAST}")).expect(200)["selection"].take();
    api.patch(PAGE, json!({"actions": null})).expect(200);
    assert_has(&api.post(RESEND, json!({"since": PAST, "selection": selection})).refused(409), "changed to 2");
    assert_has(&api.post(RESEND, json!({"since": PAST, "selection": "x"})).refused(400), "that a count returned");
    assert_has(&admin.follow(&stale), "out of date");
    let stale = admin.form(&format!("{RESEND}?step=count&since=1h"), RESEND);
    api.delete("/repositories/releases/events/1").expect(204);
    let again = admin.follow(&stale);
    assert_has(&again, "Nothing was sent");
    assert_has(&again, "Resend 1 event?");
    api.get(RESEND).refused(404);
    admin.submit(&Form::of(&again, RESEND));
    wait_for_resend(&api);
    assert_eq!(receiver.sequences(), [1, 2]);
}

#[test]
fn a_replay_says_beforehand_what_will_be_sent_also_after_an_earlier_one() {
    for order in ORDERS {
        let (worker, api, receiver) = subscribed(json!({"order": order, "actions": ["a"]}));
        let admin = Visitor::new(&worker, "admin");
        publish(&api, 5, json!({"action": "a"}));
        publish(&api, 3, json!({"action": "b"}));
        api.wait_cursor("hook", api.publish("releases", "a"));
        api.act("hook", "pause");
        api.publish("releases", "a");
        let dry_run = worker.cli(&["replay", "hook", "--since", "2h", "--dry-run"]).ok();
        assert_has(&dry_run, "would move to 0. Events that would be sent: 7.");
        let page = admin.get(&format!("{REPLAY}?step=count&since=2h")).body;
        assert_has(&page, "So far that is <strong>7 events<");
        assert_eq!(api.subscription("hook")["cursor"], "9");
        admin.submit(&Form::of(&page, REPLAY));

        let later = api.get(&format!("{EVENTS}/9")).expect(200)["timestamp"].as_str().unwrap().to_owned();
        let page = admin.get(&format!("{REPLAY}?step=count&since={later}")).body;
        assert_has(&page, "An earlier replay moved it back");
        let posted = admin.follow(&Form::of(&page, REPLAY).with("since", &later));
        let command = worker.cli(&["replay", "hook", "--since", &later]).ok();
        for (said, part) in
            [(page, "7 events will be sent"), (posted, "7 events will be sent"), (command, "7 events waiting")]
        {
            assert_has(&said, part);
            assert!(!said.contains("Nothing is sent again"), "{said}");
        }
        api.act("hook", "resume");
        api.wait_cursor("hook", 10);
        assert_eq!(receiver.count(), 6 + 7);
    }
}
