//! A form does what it shows, or says that it is out of date.

use crate::support::browser::Browser;
use crate::support::visitor::{Form, Visitor};
use crate::support::*;

const PATH: &str = "/subscriptions/hook";
const EDIT: &str = "/subscriptions/hook/edit";
const NEW: &str = "/new-subscription";

fn click_radio(browser: &Browser, name: &str, value: &str) {
    browser.on(&format!("//input[@name='{name}'][@value='{value}']"), "POST", "click", json!({}));
}

#[test]
fn back_brings_nothing_of_the_last_endpoint_into_the_next() {
    let (worker, first, second) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::start(), Receiver::start());
    let (api, browser) = (worker.api(), Browser::start());
    api.put("/actions/order.paid", "").expect(200);
    browser.sign_in(&worker, &api.as_role("manage", Some("acme")));
    browser.click("Create the first one");
    browser.click("order.paid");
    browser.click("More options");
    browser.fill("headers", "Authorization: Bearer first");
    click_radio(&browser, "policy", "move-on");
    browser.fill("url", &format!("{}\n", first.url()));
    browser.see("The endpoint is created");

    browser.evaluate("history.back()");
    browser.see("Create endpoint");
    browser.fill("url", &format!("{}\n", second.url()));
    browser.see("The endpoint is created");
    let made = api.items("/subscriptions");
    let settings_for = |receiver: &Receiver| {
        let view = made.iter().find(|view| view["url"] == receiver.url()).unwrap();
        json!([view["headers"], view["actions"], view["retry"]["limit"]])
    };
    assert_eq!(settings_for(&first), json!([{"Authorization": "***"}, ["order.paid"], 3]));
    assert_eq!(settings_for(&second), json!([{}, null, null]));
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}

#[test]
fn a_form_that_comes_back_with_an_error_hides_nothing_that_was_typed() {
    let worker = Worker::new().start();
    let customer = Visitor::in_portal(&worker, "acme", json!({}));
    let open_sections = |name: &str, value: &str| {
        let page = customer.submit(&customer.form(NEW, NEW).with("url", "no URL").with(name, value)).body;
        Vec::from_iter(page.split("<details class=\"more\"").skip(1).map(|rest| rest.starts_with(" open")))
    };
    assert_eq!(open_sections("name", "a"), [false, false, false]);
    assert_eq!(open_sections("headers", "A: b"), [true, false, false]);
    assert_eq!(open_sections("order", "key"), [true, false, false]);
    assert_eq!(open_sections("clientCertificate.key", "a"), [false, true, false]);
    assert_eq!(open_sections("oauth2.scope", "a"), [false, false, true]);
}

#[test]
fn the_second_of_two_editors_is_told_and_both_changes_are_kept() {
    let (worker, api, receiver) = subscribed(json!({"headers": {"Old": "0"}, "actions": ["old"]}));
    let (first, second) = (Visitor::new(&worker, "admin"), Visitor::new(&worker, "admin"));
    let adding = |visitor: &Visitor, name: &str| {
        visitor.form(EDIT, EDIT).with("headers", &format!("Old: ***\r\n{name}: of-{name}")).with("actions", name)
    };
    let (earlier, later) = (adding(&first, "one").with("name", "Renamed"), adding(&second, "two"));
    assert_has(&first.follow(&earlier), "Saved");
    let told = second.submit(&later);
    assert_eq!((told.status, &api.subscription("hook")["actions"]), (409, &json!(["old", "one"])));
    for part in ["out of date", "<code>Renamed</code>", "<code>old, one</code>", "two: of-two"] {
        assert_has(&told.body, part);
    }

    assert_has(&second.follow(&Form::of(&told.body, EDIT)), "Saved");
    api.act("hook", "test");
    assert_eq!(
        ["old", "one", "two"].map(|name| receiver.wait(1)[0].header(name).to_owned()),
        ["0", "of-one", "of-two"]
    );
    let view = api.subscription("hook");
    assert_eq!(json!([view["name"], view["actions"]]), json!(["Renamed", ["old", "one", "two"]]));
}

#[test]
fn a_header_that_was_typed_before_a_hand_over_does_not_reach_the_customer() {
    let (worker, api, _receiver) = subscribed(json!({}));
    let admin = Visitor::new(&worker, "admin");
    let typed = admin.form(EDIT, EDIT).with("headers", "Authorization: Bearer ours").with("name", "Mine");
    api.patch(PATH, json!({"tenant": true})).expect(200);
    let told = admin.submit(&typed);
    assert_eq!((told.status, &api.subscription("hook")["name"]), (409, &Value::Null));
    assert_has(&told.body, "was handed over to the customer");
    assert_has(&told.body, "credentials that you typed are left out");

    assert_eq!(admin.submit(&Form::of(&told.body, EDIT)).status, 303);
    let view = api.subscription("hook");
    assert_eq!(json!([view["name"], view["headers"], view["tenant"]]), json!(["Mine", {}, true]));
}

#[test]
fn no_form_acts_on_a_subscription_that_was_edited_or_made_again() {
    let (worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    let admin = Visitor::new(&worker, "admin");
    receiver.answer_status(422);
    api.publish_many("releases", 2);
    api.wait_subscription("hook", json!({"failingSequence": "1"}));
    api.post(&format!("{PATH}/skip"), json!({"sequence": "1"})).expect(200);
    api.wait_subscription("hook", json!({"failingSequence": "2"}));
    let form = |page: &str, action: &str| admin.form(&format!("{PATH}{page}"), &format!("{PATH}/{action}"));
    let mut forms = vec![
        form("", "test"),
        form("", "pause"),
        form("", "retry"),
        form("?tab=parked", "retry-parked"),
        form("?tab=parked", "retry-all"),
        form("/skip", "skip"),
        form("/discard?sequence=1", "discard"),
        form("/rotate", "rotate"),
        form("/delete", "delete"),
        form("/replay?step=count&after=0", "replay"),
        form("/resend?step=count&since=1h", "resend"),
        form("/edit", "edit").with("name", "Stale"),
    ];
    let by_name = admin.form("/feeds/releases/events/1", &format!("{PATH}/resend-event"));
    api.act("hook", "pause");
    forms.push(form("", "resume"));
    let assert_refused = |forms: &[Form], cause: &str| {
        let state = || (with(api.subscription("hook"), json!({"owner": null})), receiver.requests().len());
        let before = state();
        for form in forms {
            let answer = admin.submit(form);
            assert!(answer.status == 409 && answer.body.contains(cause), "{}: {}", answer.status, answer.body);
        }
        assert_eq!(state(), before);
    };

    api.patch(PATH, json!({"headers": {"Key": "new"}})).expect(200);
    assert_refused(&forms, "settings were changed");
    forms.push(by_name);
    api.delete(PATH).expect(204);
    api.subscribe("hook", "releases", &receiver, json!({"secret": SECRET, "retry": never_again()}));
    assert_refused(&forms, "was deleted, and another now has its id");
    // A form that says nothing of what it showed is refused too.
    assert_refused(&[form("/delete", "delete").with("revision", "")], "out of date");
}

#[test]
fn cancel_ends_only_the_resend_that_the_page_showed() {
    let (worker, api, _receiver) = subscribed(json!({}));
    let (admin, resend) = (Visitor::new(&worker, "admin"), format!("{PATH}/resend"));
    api.wait_cursor("hook", api.publish("releases", "a"));
    api.act("hook", "pause");
    let begin = || {
        api.post(&resend, json!({"since": "2020-01-01T00:00:00Z"})).expect(202);
        admin.form(PATH, &format!("{PATH}/cancel-resend"))
    };
    let stale = begin();
    api.delete(&resend).expect(200);
    let fresh = begin();
    assert_has(&admin.submit(&stale).body, "another has begun");
    assert_eq!(api.get(&resend).expect(200)["state"], "running");
    admin.submit(&fresh);
    assert_eq!(api.get(&resend).expect(200)["state"], "cancelled");
}

#[test]
fn a_change_that_commits_while_the_form_waits_for_its_turn_is_noticed() {
    let (worker, api, _receiver) = subscribed(json!({}));
    worker.wait_started("hook");
    let admin = Visitor::new(&worker, "admin");
    let (other, observer) = (worker.database().connect(), worker.database().connect());
    let delete = admin.form(&format!("{PATH}/delete"), &format!("{PATH}/delete"));
    other.run("BEGIN; UPDATE hookrail.meta SET change_count = change_count + 1; UPDATE hookrail.subscriptions SET maker = 'tenant'");
    let answer = std::thread::scope(|threads| {
        let submitted = threads.spawn(|| admin.submit(&delete));
        let waiting =
            "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        until("the form to wait", || observer.value(waiting) != "0");
        other.run("COMMIT");
        submitted.join().unwrap()
    });
    assert_has(&answer.body, "was handed over");
    assert_eq!(api.subscription("hook")["tenant"], true);
}

#[test]
fn deliveries_and_a_save_that_changes_nothing_leave_a_form_up_to_date() {
    let (worker, api, receiver) = subscribed(json!({"headers": {"A": "b"}}));
    let admin = Visitor::new(&worker, "admin");
    let typed = admin.form(EDIT, EDIT).with("name", "Slow");
    api.wait_cursor("hook", api.publish("releases", "a"));
    api.act("hook", "pause");
    api.patch(PATH, json!({"url": receiver.url(), "headers": {"A": "b"}})).expect(200);
    assert_eq!((admin.submit(&typed).status, &api.subscription("hook")["name"]), (303, &json!("Slow")));
}

#[test]
fn a_hand_over_asks_for_the_secrets_of_an_oauth2_client_and_keeps_the_rest() {
    let issuer =
        Receiver::answering(|_| Reply::new(200, &[], json!({"access_token": "t", "token_type": "bearer"}).to_string()));
    let client = json!({"tokenUrl": issuer.url() + "?key=ours", "clientId": "app", "clientSecret": "ours", "scope": "s", "audience": "a"});
    let (worker, receiver) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::start());
    let (api, admin) = (worker.api(), Visitor::new(&worker, "admin"));
    api.subscribe("hook", "acme", &receiver, json!({"oauth2": client}));

    let asked = admin.submit(&admin.form(EDIT, EDIT).with("tenant", "true")).body;
    assert_has(&asked, "Client secret: Must be given again");
    let asked = admin.submit(&Form::of(&asked, EDIT).with("oauth2.clientSecret", "theirs")).body;
    assert_has(&asked, "Token URL: Must be given again with what *** hides");
    assert_eq!(api.subscription("hook")["tenant"], false);
    let handed = admin.submit(&Form::of(&asked, EDIT).with("oauth2.tokenUrl", &(issuer.url() + "?key=theirs")));
    let view = api.subscription("hook");
    let kept = ["clientId", "scope", "audience"].map(|name| view["oauth2"][name].clone());
    assert_eq!(json!([handed.status, view["tenant"], kept]), json!([303, true, ["app", "s", "a"]]));
    api.act("hook", "test");
    assert!(issuer.wait(1)[0].target.ends_with("?key=theirs"));
}

#[test]
fn unticking_the_last_event_type_does_not_choose_them_all() {
    let (worker, api, _receiver) = subscribed(json!({"actions": ["order.paid"], "tenant": true, "retry": null}));
    let browser = Browser::start();
    browser.sign_in(&worker, &api.as_role("manage", Some("releases")));
    browser.open(&format!("{}{EDIT}", worker.url()));
    browser.click("order.paid");
    browser.click("Save");
    browser.see("Event types: Must list at least one");
    assert_eq!(api.subscription("hook")["actions"], json!(["order.paid"]));

    browser.fill("actions", "order.shipped");
    click_radio(&browser, "actionScope", "all");
    browser.click("Save");
    browser.see("Saved");
    assert_eq!(api.subscription("hook")["actions"], Value::Null);
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}

#[test]
fn without_scripts_a_filter_that_contradicts_its_choice_is_asked_about() {
    let (worker, api, _receiver) = subscribed(json!({"projects": ["web"]}));
    let admin = Visitor::new(&worker, "admin");
    let submit = |name: &str, value: &str| admin.submit(&admin.form(EDIT, EDIT).with(name, value));
    assert_has(&submit("projects", "").body, "Projects: Must list at least one");
    assert_has(&submit("action", "a").body, "Actions: Lists some, but “All” is chosen");
    let filters = || ["actions", "projects"].map(|name| api.subscription("hook")[name].take());
    assert_eq!(filters(), [Value::Null, json!(["web"])]);
    submit("projectScope", "all");
    assert_eq!(filters(), [Value::Null, Value::Null]);
}

#[test]
fn after_signing_out_a_form_shows_no_secret_and_one_press_sends_it() {
    let (worker, api, receiver) = subscribed(json!({}));
    let browser = Browser::start();
    browser.sign_in(&worker, &api);
    browser.open(&format!("{}{EDIT}", worker.url()));
    browser.fill("name", "Typed");
    browser.click("More options");
    browser.fill("headers", "Key: hunter2");
    browser.fill("url", &format!("{}?hunter3", receiver.url()));
    let (form, other) = (browser.tab(), browser.new_tab());
    browser.open(&worker.url());
    browser.click("Sign out");
    browser.see("Use the token");

    browser.switch_to(&form);
    browser.click("Save");
    browser.see("Your sign-in has ended");
    browser.see("Typed");
    assert_eq!(browser.evaluate("document.documentElement.outerHTML.includes('hunter')"), false);
    browser.switch_to(&other);
    browser.sign_in(&worker, &api);
    browser.switch_to(&form);
    browser.click("Send it again");
    browser.see("Saved");
    api.act("hook", "test");
    let request = &receiver.wait(1)[0];
    assert_eq!((request.header("key"), request.target.ends_with("?hunter3")), ("hunter2", true));
}

#[test]
fn a_kept_form_holds_no_credential_in_the_clear_and_opens_only_for_its_account() {
    let worker = Worker::new().start();
    let [customer, other] = ["acme", "other"].map(|name| Visitor::in_portal(&worker, name, json!({})));
    let secrets = [
        "url",
        "headers",
        "secret",
        "clientCertificate.certificate",
        "clientCertificate.key",
        "ca",
        "oauth2.tokenUrl",
        "oauth2.clientSecret",
    ];
    let typed = secrets.iter().fold(customer.form(NEW, NEW), |form, name| form.with(name, "hunter2"));
    let kept = Visitor::stranger(&worker).submit(&typed).body;
    assert!(kept.contains("Send it again") && !kept.contains("hunter2"), "{kept}");
    assert_has(&customer.submit(&Form::of(&kept, NEW)).body, "hunter2");
    let refused = other.submit(&Form::of(&kept, NEW).with("csrf", &other.proof()["csrf=".len()..]));
    assert_eq!((refused.status, refused.body.contains("hunter2")), (409, false));

    let token = Visitor::new(&worker, "admin").form("/tokens", "/tokens").with("role", "admin");
    assert_has(&Visitor::stranger(&worker).submit(&token).body, "<dt>Role</dt><dd>admin</dd>");
}

#[test]
fn a_kept_form_shows_all_that_it_will_do_however_often_it_is_sent() {
    let (worker, api, _receiver) = subscribed(json!({"actions": ["order.a"]}));
    let (admin, stranger) = (Visitor::new(&worker, "admin"), Visitor::stranger(&worker));
    let delete = format!("{PATH}/delete");
    let kept = stranger.submit(&admin.form(&delete, &delete)).body;
    assert_has(&kept, "<strong>Delete</strong></dd><dt>Subscription</dt><dd>hook</dd>");

    let mut form = admin.form(EDIT, EDIT).with("actionScope", "all").with("headers", "X-Key: hunter2");
    for _ in 0..3 {
        let kept = stranger.submit(&form).body;
        assert_has(&kept, "<dt>Actions</dt><dd>All</dd>");
        assert!(!kept.contains("<dd>order.a</dd>"), "{kept}");
        assert_eq!(kept.matches("<dt>Headers</dt><dd class=\"muted\">Not shown").count(), 1, "{kept}");
        form = Form::of(&kept, EDIT);
    }
    assert_eq!(admin.submit(&form).status, 303);
    assert_eq!(api.subscription("hook")["actions"], Value::Null);
}

#[test]
fn an_out_of_date_form_owns_up_to_a_hidden_change_and_ticks_nothing_beside_all() {
    let (worker, api, _receiver) = subscribed(json!({"actions": ["order.a"], "headers": {"X-Key": "one"}}));
    let admin = Visitor::new(&worker, "admin");
    let stale = admin.form(EDIT, EDIT).with("actionScope", "all");
    api.patch(PATH, json!({"headers": {"X-Key": "two"}})).expect(200);
    assert_has(&admin.submit(&stale).body, "cannot be listed here");

    api.patch(PATH, json!({"actions": ["order.a", "order.b"]})).expect(200);
    let again = admin.submit(&stale).body;
    assert!(!again.contains("cannot be listed here") && !again.contains("value=\"order.b\" checked"), "{again}");
    assert_eq!(admin.submit(&Form::of(&again, EDIT)).status, 303);
    assert_eq!(api.subscription("hook")["actions"], Value::Null);
}
