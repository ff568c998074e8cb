//! What every form of the console must do, with scripts off.

use crate::support::proxy::Proxy;
use crate::support::visitor::{Form, Visitor};
use crate::support::*;

const EDIT: &str = "/subscriptions/hook/edit";

/// The form of an action that asks first.
fn question(visitor: &Visitor, action: &str) -> Form {
    let page = format!("/subscriptions/hook/{action}");
    visitor.form(&page, page.split('?').next().unwrap())
}

#[test]
fn a_form_that_is_sent_twice_acts_once_and_both_answers_are_the_same() {
    let (worker, api, receiver) = subscribed(json!({"retry": {"limit": 0}}));
    let admin = Visitor::new(&worker, "admin");
    receiver.answer_status(422);
    api.wait_cursor("hook", api.publish("releases", "a"));
    receiver.answer_status(204);
    let twice = |form: Form| {
        let at_once = std::thread::scope(|threads| {
            [(); 2].map(|()| threads.spawn(|| admin.submit(&form))).map(|it| it.join().unwrap())
        });
        let answers = at_once.into_iter().chain([admin.submit(&form)]);
        let answers =
            Vec::from_iter(answers.map(|it| (it.status, it.headers.get("location").map(String::from), it.body)));
        assert!(answers[0].0 < 400 && answers.iter().all(|answer| *answer == answers[0]), "{answers:?}");
        answers[0].2.clone()
    };
    let new = admin.form("/new-subscription?repository=other", "/new-subscription").with("url", &receiver.url());
    let shown = twice(new.clone());
    let secret = shown.split("value=\"whsec_").nth(1).unwrap().split('"').next().unwrap();
    assert!(!worker.database().dump().contains(&hex::encode(secret)));
    // The same page with other values is another submission.
    twice(new.with("name", "Second"));
    assert_eq!(api.items("/subscriptions?repository=other").len(), 2);

    twice(question(&admin, "rotate"));
    assert_eq!(api.subscription("hook")["oldSecretsUntil"].as_array().unwrap().len(), 1);
    assert_has(&admin.get("/subscriptions/hook?tab=settings").body, "An old secret signs too until");
    twice(admin.form("/subscriptions/hook?tab=parked", "/subscriptions/hook/retry-parked"));
    twice(admin.form("/feeds/releases/events/1", "/subscriptions/hook/resend-event"));
    twice(question(&admin, "replay?step=count&after=0"));
    api.wait_cursor("hook", api.publish("releases", "a"));
    assert_eq!(receiver.sequences(), [1, 1, 1, 1, 2]);

    twice(admin.form("/tokens", "/tokens").with("name", "app"));
    let made = Vec::from_iter(api.items("/tokens").into_iter().filter(|token| token["name"] == "app"));
    let [made] = &*made else { panic!("{made:?}") };
    let revoke = format!("/tokens/{}/revoke", made["id"].as_str().unwrap());
    twice(admin.form(&revoke, &revoke));
    twice(question(&admin, "delete"));
}

#[test]
fn a_stale_page_keeps_the_changes_of_others_and_skips_only_the_event_that_it_names() {
    let fields = json!({"retry": never_again(), "name": "Two\nlines", "projects": ["a, b", " c"], "headers": {"A": "1", "B": "2"}});
    let (worker, api, receiver) = subscribed(fields);
    let admin = Visitor::new(&worker, "admin");
    let stale = admin.form(EDIT, EDIT);
    assert_has(&admin.follow(&stale), "Nothing was changed");
    let theirs = json!({"name": "Theirs", "url": receiver.url() + "/2", "format": "archyl", "actions": ["a"], "projects": ["p"], "headers": {}, "order": "feed", "rateLimit": 500});
    let expected = with(api.patch("/subscriptions/hook", theirs).expect(200), json!({"disableAfter": "5h"}));
    admin.submit(&Form::of(&admin.submit(&stale.with("disableAfter", "5h")).body, EDIT));
    assert_eq!(with(api.subscription("hook"), json!({"owner": null})), with(expected, json!({"owner": null})));

    let gate = Gate::default();
    receiver.answer(move |request| if request.sequence() == 1 { Reply::status(500) } else { Reply::wait(&gate) });
    (0..2).for_each(|_| _ = api.publish_event("releases", json!({"action": "a", "project": "p"})));
    api.wait_subscription("hook", json!({"stuck": 1}));
    assert_has(&admin.get("/subscriptions/hook").body, "skip?sequence=1");
    let stale = question(&admin, "skip?sequence=1");
    api.post("/subscriptions/hook/skip", json!({"sequence": "1"})).expect(200);
    let refused =
        [admin.get("/subscriptions/hook/skip?sequence=1"), admin.get("/subscriptions/hook/skip"), admin.submit(&stale)];
    assert_eq!((refused.map(|answer| answer.status), &api.subscription("hook")["parked"]), ([409; 3], &json!(1)));
}

#[test]
fn a_notice_says_what_happened_and_a_figure_what_it_counts() {
    let (worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    let admin = Visitor::new(&worker, "admin");
    assert_has(&admin.get("/subscriptions/hook/replay?step=count&since=1h").body, "Nothing is sent again");
    receiver.answer_status(422);
    api.publish_many("releases", 3);
    api.wait_subscription("hook", json!({"stuck": 1}));
    admin.submit(&question(&admin, "skip"));
    api.wait_subscription("hook", json!({"failingSequence": "2", "failures": 2}));
    let page = admin.get("/subscriptions/hook").body;
    ["Tried 1 time<", "2 failed attempts in all"].iter().for_each(|part| assert_has(&page, part));

    api.act("hook", "pause");
    assert_has(&admin.follow(&question(&admin, "skip")), "Nothing is sent while the subscription is paused");
    let retried = admin.submit(&admin.form("/subscriptions/hook?tab=parked", "/subscriptions/hook/retry-all"));
    let page = || admin.get(retried.headers.get("location").unwrap()).body;
    until("the retries to end", || page().contains("2 events did not arrive"));
    assert!(!page().contains("notice good"));
    api.put("/actions/other", "").expect(200);
    assert_has(
        &admin.follow(&admin.form(EDIT, EDIT).with("actionScope", "listed").with("actions", "other")),
        "apply to the events that waited (1)",
    );
    api.act("hook", "resume");
    api.wait_subscription("hook", json!({"state": "active", "backlog": 0}));
    assert_has(&admin.get("/subscriptions/hook").body, "moved past 2 events without a success");
}

#[test]
fn input_is_taken_as_meant_or_asked_about_and_every_error_is_shown() {
    let (worker, api, receiver) = subscribed(json!({"format": "archyl", "secret": "a plain secret, of Archyl's"}));
    let admin = Visitor::new(&worker, "admin");
    for (name, value, message) in [
        ("format", "standard", "Secret: Must be whsec_"),
        ("retry.limit", "5", "Retries: Counts only if you choose to move on"),
        ("retry.limit", "many", "Retries: Must be a whole number"),
        ("concurrency", "4", "Requests at once: Needs the order"),
        ("headers", "Host: x", "Headers: Host is set for every request"),
        ("id", "other", "Id: Cannot be changed"),
    ] {
        assert_has(&admin.submit(&admin.form(EDIT, EDIT).with(name, value)).body, message);
    }
    let pauses = admin.form(EDIT, EDIT).with("retry.first", "2h").with("retry.max", "1h");
    assert_has(&admin.submit(&pauses).body, "First pause: Must not be longer than “Longest pause”");

    admin.submit(
        &admin
            .form(EDIT, EDIT)
            .with("format", "standard")
            .with("secret", SECRET)
            .with("projectScope", "listed")
            .with("projects", "web, api\r\nops"),
    );
    assert_eq!(api.subscription("hook")["projects"], json!(["web", "api", "ops"]));
    admin.submit(&admin.form(EDIT, EDIT).with("format", "slack"));
    assert_eq!(
        admin.submit(&admin.form(EDIT, EDIT).with("format", "standard").with("url", &receiver.url())).status,
        303
    );
    api.act("hook", "test");
    assert!(crate::formats::is_standard(SECRET, &receiver.wait(1)[0]));
}

#[test]
fn what_was_typed_outlasts_the_sign_in_and_the_database() {
    let (database, receiver) = (Database::new(), Receiver::start());
    let proxy = Proxy::to(database.port);
    let worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", database.url_through(proxy.port)).start();
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, json!({}));
    let first = Visitor::new(&worker, "admin");
    let typed = first.form(EDIT, EDIT).with("name", "Typed <with> care");
    first.post("/sign-out", "");
    let kept = first.submit(&typed).body;
    assert_has(&kept, "Your sign-in has ended");

    let second = Visitor::new(&worker, "admin");
    let kept = second.submit(&Form::of(&kept, EDIT)).body;
    assert_has(&kept, "from an earlier sign-in");
    assert_eq!(api.subscription("hook")["name"], Value::Null);
    let nobody = Receiver::closed();
    proxy.point_at(nobody.address.port());
    proxy.cut();
    let kept = second.submit(&Form::of(&kept, EDIT)).body;
    assert_has(&kept, "cannot use its database");
    proxy.point_at(database.port);
    until("the form to go through", || second.submit(&Form::of(&kept, EDIT)).status == 303);
    assert_eq!(api.subscription("hook")["name"], "Typed <with> care");
}
