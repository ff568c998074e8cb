//! The console: in a real browser, and over plain HTTP for what a browser would not send.

mod events;
mod forms;
mod portal;
mod sign_in;
mod stale_forms;

use crate::support::browser::Browser;
use crate::support::visitor::Visitor;
use crate::support::*;

const SCRIPT: &str = "<script>document.title='run'</script>";

/// The colour of the newest attempt's mark, once that has this word.
fn colour_of(browser: &Browser, word: &str) -> Vec<u32> {
    let mark = format!("(//span[contains(@class, 'mark')])[1][.='{word}']");
    let colour = browser.on(&mark, "GET", "css/color", json!({}));
    colour.as_str().unwrap().split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

#[test]
fn a_customer_looks_after_a_webhook_in_the_browser() {
    let (worker, receiver) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::start());
    let (api, browser) = (worker.api(), Browser::start());
    api.publish("acme", "order.paid");
    api.subscribe("theirs", "other", &receiver, json!({"name": "Another customer's"}));

    browser.open(&worker.url());
    browser.fill("token", "hr_wrong\n");
    browser.see("The token is not known");
    browser.fill("token", &format!("{}\n", api.as_role("manage", Some("acme")).token.unwrap()));
    browser.see("No endpoints yet");

    browser.click("Create the first one");
    browser.fill("name", SCRIPT);
    browser.fill("url", "http://example.com/");
    browser.click("order.paid");
    browser.click("More options");
    browser.on("//input[@value='move-on']", "POST", "click", json!({}));
    browser.fill("retry.limit", "0");
    browser.click("Create endpoint");
    browser.on("//*[@id='url-note'][starts-with(., 'Must use https')]", "GET", "text", json!({}));
    assert_eq!(browser.value("name"), SCRIPT);
    browser.fill("url", &format!("{}\n", receiver.url()));
    browser.see("It is not shown again");
    let secret = browser.value("secret");
    browser.click("Copy");
    browser.see("Copied");
    browser.click("Continue");
    let made = api.items("/subscriptions?repository=acme").remove(0);
    assert_eq!((&made["actions"], &made["retry"]["limit"]), (&json!(["order.paid"]), &json!(0)));

    browser.click("Send test");
    browser.see("The test was delivered");
    assert!(crate::formats::is_standard(&secret, &receiver.wait(1)[0]));

    // The page shows the failure without being loaded again.
    receiver.answer(|_| Reply::new(500, &[], format!("answer {SCRIPT}")));
    api.publish_event("acme", json!({"action": "order.paid", "data": format!("payload {SCRIPT}")}));
    let red = colour_of(&browser, "Failed");
    assert!(red[0] > red[1], "{red:?}");
    browser.click("Failed");
    browser.see(&format!("payload {SCRIPT}"));
    browser.see(&format!("answer {SCRIPT}"));
    assert_eq!(
        browser.evaluate("[document.scripts.length, document.title]"),
        json!([1, format!("{SCRIPT} · Webhooks")])
    );
    receiver.answer_status(204);
    browser.click("Retry");
    browser.see("Event #2 was delivered");
    let green = colour_of(&browser, "Delivered");
    assert!(green[1] > green[0], "{green:?}");

    receiver.answer_status(410);
    api.publish("acme", "order.paid");
    browser.see("Disabled at event #3");
    receiver.answer_status(204);
    browser.click("Re-enable");
    receiver.wait_accepted(3);

    for path in ["/subscriptions/theirs", "/subscriptions/theirs/edit", "/feeds/other"] {
        browser.open(&format!("{}{path}", worker.url()));
        browser.see("Not found");
    }
    browser.open(&format!("{}/tokens", worker.url()));
    browser.see("Not allowed");
    browser.click("Back to the overview");
    browser.see("Active");
    assert!(!browser.text().contains("Another customer"));
    browser.click("Events");
    browser.click("#2");
    browser.see(&format!("payload {SCRIPT}"));
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}

#[test]
fn a_change_needs_our_own_form_the_right_role_and_a_token_that_still_stands() {
    let (worker, api, _receiver) = subscribed(json!({}));
    let (admin, reader) = (Visitor::new(&worker, "admin"), Visitor::new(&worker, "read"));
    assert_has(admin.get("/").headers.get("content-security-policy").unwrap(), "default-src 'none'");
    let pause = "/subscriptions/hook/pause";
    let refused = [
        admin.send("POST", pause, "same-origin", ""),
        admin.send("POST", pause, "same-origin", &reader.proof()),
        admin.send("POST", pause, "same-site", &admin.proof()),
        admin.send("POST", "/sign-in", "cross-site", &format!("token={}", worker::ADMIN_TOKEN)),
        reader.post(pause, ""),
        reader.post("/tokens", "name=mine&role=admin"),
    ];
    assert_eq!(refused.map(|answer| answer.status), [403; 6]);
    admin.get(pause);
    assert_eq!(
        (admin.get("/api/v1/subscriptions").status, &api.subscription("hook")["state"]),
        (401, &json!("active"))
    );
    assert!(!reader.get("/subscriptions/hook").body.contains("Pause"));

    let revoke = format!("/tokens/{}/revoke", reader.token["id"].as_str().unwrap());
    assert_has(&admin.get(&revoke).body, "Revoke n?");
    admin.post(&revoke, "");
    admin.post("/sign-out", "");
    assert!([reader, admin].iter().all(|visitor| visitor.get("/").headers.get("location") == Some("/sign-in")));
}

#[test]
fn a_stuck_subscription_says_why_and_each_risky_action_asks_and_works() {
    let (worker, api, receiver) = subscribed(json!({"retry": never_again(), "headers": {"X-Key": "k"}}));
    let admin = Visitor::new(&worker, "admin");
    receiver.answer(|_| Reply::new(422, &[], "unknown field"));
    api.publish_many("releases", 2);
    api.wait_subscription("hook", json!({"state": "failing"}));
    let page = admin.get("/subscriptions/hook").body;
    ["Stuck on event #1", "answered 422", "unknown field", "Tried 1 time<", "Next try", "skip it"]
        .iter()
        .for_each(|part| assert_has(&page, part));

    admin.post("/subscriptions/hook/pause", "");
    for (action, question, fields, expected) in [
        ("skip", "Skip event #1?", "sequence=1", json!({"cursor": "1", "parked": 1})),
        ("discard?sequence=1", "Discard event #1?", "sequence=1", json!({"parked": 0})),
        ("replay?step=count&after=0", "So far that is <strong>2 events<", "after=0", json!({"cursor": "0"})),
        (
            "edit",
            "X-Key: ***",
            &*format!("url={}&name=New&headers=X-Key:+***", receiver.url()),
            json!({"name": "New", "headers": {"X-Key": "***"}}),
        ),
    ] {
        assert_has(&admin.get(&format!("/subscriptions/hook/{action}")).body, question);
        assert_eq!(admin.post(&format!("/subscriptions/hook/{action}"), fields).status, 303, "{action}");
        api.wait_subscription("hook", expected);
    }
    assert_has(&admin.post("/subscriptions/hook/replay", "after=9").body, "Must not be above the cursor");
    assert_has(&admin.post("/subscriptions/hook/rotate", "overlap=1h").body, "whsec_");
    assert_has(&admin.post("/tokens", "name=app&role=publish").body, "hr_");
    assert_has(&admin.get("/subscriptions/hook/delete").body, "So far that is 2 events waiting");
    admin.post("/subscriptions/hook/delete", "");
    api.get("/subscriptions/hook").refused(404);
}

#[test]
fn the_overview_puts_trouble_first_and_is_searched_and_paged() {
    let (worker, receiver) = (Worker::new(), Receiver::start());
    let entries = (0..120)
        .map(|n| worker.entry(&format!("s{n:03}"), "releases", &receiver, json!({"name": format!("Hook {n} 100%")})));
    let file = worker.declare(&Vec::from_iter(entries));
    let worker = worker.start();
    worker.api().act("s119", "pause");
    let admin = Visitor::new(&worker, "admin");
    let rows = |query: &str| {
        Vec::from_iter(admin.get(&format!("/?{query}")).body.split("id=\"row-").skip(1).map(|row| row[..4].to_owned()))
    };
    assert_eq!(
        (rows("").len(), &rows("")[..2], rows("skip=100").len()),
        (50, &["s119", "s000"].map(String::from)[..], 20)
    );
    assert_eq!(
        [rows("q=hOOK+77+"), rows("state=paused"), rows("q=%25%25")].map(|found| found.concat()),
        ["s077", "s119", ""]
    );
    assert_has(&admin.get("/subscriptions/s000?tab=settings").body, file.to_str().unwrap());
    assert_eq!(admin.post("/subscriptions/s000/edit", &format!("url={}", receiver.url())).status, 409);
}
