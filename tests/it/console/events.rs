//! Finding, reading, resending and erasing events in the console.

use crate::support::browser::Browser;
use crate::support::visitor::{Form, Visitor};
use crate::support::*;

#[test]
fn among_5000_deliveries_an_order_is_found_by_its_data_and_one_click_sends_it_again() {
    let (worker, receiver) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::start());
    let (api, tenant) = (worker.api(), worker.api().as_role("manage", Some("shop")));
    let made =
        tenant.post("/subscriptions", json!({"url": receiver.url(), "name": "Billing", "retry": {"first": "1s"}}));
    let id = made.expect(201)["id"].as_str().unwrap().to_owned();
    receiver
        .answer(|request| if request.index == 1209 { Reply::new(500, &[], "out of ink") } else { Reply::status(204) });
    for thousand in 0..5 {
        let order = |n: u64| json!({"action": "order.paid", "data": {"order": 3501 + n, "text": "x".repeat(17_000 * usize::from(n == 1210)), "end": "last"}});
        api.post("/repositories/shop/events", Value::from_iter((1..=1000).map(|n| order(1000 * thousand + n))))
            .expect(201);
    }
    api.wait_cursor(&id, 5000);

    let browser = Browser::start();
    browser.sign_in(&worker, &tenant);
    browser.fill("find", "4711\n");
    browser.see("Or did you mean the event with this number, #4711");
    browser.click("#1210");
    browser.see("The receiver accepted it");
    browser.click("Failed");
    ["out of ink", "\"order\": 4711,\n", "\"end\": \"last\""].iter().for_each(|text| browser.see(text));
    browser.click("Copy");
    browser.see("Copied");
    browser.click("Resend");
    browser.see("Event #1210 was delivered");
    assert_eq!(receiver.sequences()[5001..], [1210]);
    assert!(!browser.text().contains("Erase"));

    browser.click("Billing");
    ["5,001 succeeded", "1 failed"].iter().for_each(|text| browser.see(text));
    browser.click("Resend events");
    browser.fill("since", "1h\n");
    browser.see("Resend 5,000 events?");
    let _gate = receiver.hold(204);
    browser.click("Resend 5,000");
    browser.see("Resending: 0 of 5,000 events delivered");
    browser.click("Cancel the resend");
    browser.see("Resend cancelled");
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}

#[test]
fn a_page_goes_on_refreshing_and_keeps_the_open_row_the_selection_and_the_focus() {
    let (worker, api, receiver) = subscribed(json!({"retry": never_again()}));
    api.wait_cursor("hook", api.publish_event("releases", json!({"action": "first", "data": "read me"})));
    let browser = Browser::start();
    browser.sign_in(&worker, &api);
    browser.click("hook");
    browser.click("Delivered");
    browser.see("read me");
    browser.evaluate("getSelection().selectAllChildren(document.querySelector('.opened pre'))");

    // So many more that the row is no longer among the newest.
    receiver.answer(|request| Reply::status(if request.sequence() == 41 { 500 } else { 204 }));
    api.publish_many("releases", 40);
    browser.see("Stuck on event #41");
    let kept = "[document.querySelector('h1').innerText, getSelection().toString().includes('read me'), \
                 document.activeElement.closest('details[open]')?.innerText.includes('first'), \
                 [...document.querySelectorAll('summary a')].map((link) => link.innerText).filter((_, n) => n < 2 || n > 23)]";
    assert_eq!(browser.evaluate(kept), json!(["hook Failing", true, true, ["#41", "#40", "#17", "#1"]]));
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}

#[test]
fn the_search_box_takes_an_id_a_number_a_key_or_text_in_any_feed() {
    let (worker, api, _receiver) = subscribed(json!({}));
    api.publish_event("releases", json!({"action": "a", "key": "user:1", "detail": "Blue <b>"}));
    api.publish_event("shop", json!({"action": "b", "idempotencyKey": "once", "artifactId": "77", "data": "blue"}));
    let admin = Visitor::new(&worker, "admin");
    let leads_to = |path: &str| admin.get(path).headers.get("location").unwrap_or_default().to_owned();
    assert_eq!(leads_to("/feeds?q=x&repository=shop"), "/feeds/shop?q=x");
    let rows = |path: &str| {
        let page = admin.get(path).body;
        Vec::from_iter(page.split("id=\"event-").skip(1).map(|row| row.split('"').next().unwrap())).join(" ")
    };
    let found = |query: &str| rows(&format!("/feeds?{query}"));
    let queries = ["q=user:1", "q=once", "q=77", "q=BLUE", "q=blue&action=b", "since=1h", "until=1h"];
    assert_eq!(
        queries.map(found),
        ["releases-1", "shop-1", "shop-1", "releases-1 shop-1", "shop-1", "releases-1 shop-1", ""]
    );
    // A key or a text may look like an id.
    api.publish_event("shop", json!({"action": "b", "key": "shop:1", "data": "#1"}));
    let paths = ["/feeds?q=+shop:1", "/feeds/shop?q=%231", "/feeds/releases?q=shop:1-2", "/feeds?q=shop:1-blue"];
    assert_eq!(paths.map(rows), ["shop-1 shop-2", "shop-1 shop-2", "shop-1", ""]);
    assert_has(&admin.get("/subscriptions/hook?sequnce=1").body, "unknown parameter sequnce");
    assert_has(&admin.get("/feeds/releases?q=%3Cb%3E").body, "<mark>&lt;b&gt;</mark>");
    assert_has(&admin.get("/feeds/shop?since=soon").body, "Since: Must be a time");
    ["/feeds/shpo", "/feeds?repository=shpo"]
        .iter()
        .for_each(|path| assert_has(&admin.get(path).body, "no such repository"));

    let erase = "/feeds/releases/events/1/erase";
    assert_has(&admin.follow(&Form::of(&admin.get(erase).body, erase).with("scope", "key")), "Erased 1 event.");
    assert_has(&admin.get("/feeds/releases/events/1").body, "Its content is erased");
    assert_eq!(Visitor::new(&worker, "read").post("/feeds/shop/events/1/erase", "").status, 403);
}

#[test]
fn the_plots_count_all_of_an_hour_a_day_or_a_week() {
    let (worker, api, receiver) = subscribed(json!({"order": "none", "concurrency": 50, "retry": {"limit": 0}}));
    // The first to begin are the last to end.
    receiver.answer(|request| {
        let delay = std::time::Duration::from_millis(50u64.saturating_sub(request.sequence()));
        Reply::sleep(delay).then(Reply::status(if request.sequence() % 10 == 0 { 422 } else { 204 }))
    });
    let (admin, sql) = (Visitor::new(&worker, "admin"), worker.database().connect());
    for (head, age) in [(1000, "3 days"), (2000, "3 hours"), (3000, "0")] {
        api.publish_many("releases", 1000);
        api.wait_cursor("hook", head);
        sql.run(&format!("UPDATE hookrail.attempts SET at = at - interval '{age}' WHERE sequence > {head} - 1000"));
    }
    for (span, figures) in [
        ("hour", "900 attempts succeeded and 100"),
        ("day", "1,800 attempts succeeded and 200"),
        ("week", "2,700 attempts succeeded and 300"),
    ] {
        assert_has(
            &admin.get(&format!("/subscriptions/hook?span={span}")).body,
            &format!("In the last {span}, {figures} failed"),
        );
    }
}

#[test]
fn a_page_refuses_the_query_parameters_of_other_pages() {
    let (worker, api, _receiver) = subscribed(json!({}));
    api.publish("releases", "a");
    let admin = Visitor::new(&worker, "admin");
    for (page, name) in [
        ("/", "repository"),
        ("/new-subscription", "format"),
        ("/subscriptions/hook", "key"),
        ("/subscriptions/hook/edit", "tab"),
        ("/subscriptions/hook/resend", "sequence"),
        ("/subscriptions/hook/delete", "sequence"),
        ("/feeds", "state"),
        ("/feeds/releases", "after"),
        ("/feeds/releases/actions", "q"),
        ("/feeds/releases/events/1", "outcome"),
        ("/feeds/releases/events/1/erase", "key"),
        ("/event-types", "action"),
        ("/signatures", "q"),
        ("/tokens", "repository"),
    ] {
        assert_eq!(admin.get(page).status, 200, "{page}");
        assert_has(&admin.get(&format!("{page}?{name}=1")).body, &format!("unknown parameter {name}"));
    }
}
