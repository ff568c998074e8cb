//! The console as a product's customer meets it.

use std::process::Command;

use crate::mail::mailing;
use crate::support::browser::Browser;
use crate::support::smtp::Smtp;
use crate::support::visitor::{Form, Visitor};
use crate::support::*;

const NEW: &str = "/new-subscription";
const LOGO: &str =
    r#"<svg xmlns="http://www.w3.org/2000/svg" width="40" height="20"><rect width="40" height="20"/></svg>"#;

/// The product, on another site than the worker. Its page `/webhooks` sends the customer to the portal.
fn product(api: &Api) -> (Receiver, String) {
    let site = Receiver::start();
    let (api, origin) = (api.clone(), format!("http://localhost:{}", site.address.port()));
    let back = format!("{origin}/settings");
    site.answer(move |request| match request.target.as_str() {
        "/webhooks" => {
            let link = api.post("/repositories/acme/portal", json!({"returnUrl": back})).expect(201);
            Reply::new(302, &[("Location", link["url"].as_str().unwrap())], "")
        }
        _ => Reply::new(
            200,
            &[("Content-Type", "text/html")],
            "<h1>Your shop</h1><a href='/webhooks'>Manage webhooks</a>",
        ),
    });
    (site, origin)
}

#[test]
fn from_an_empty_install_to_a_customer_who_fixes_their_endpoint() {
    let (smtp, receiver) = (Smtp::start(), Receiver::start());
    let worker = mailing(Worker::new(), &smtp).env("HOOKRAIL_PORTAL_NAME", "Shop & Co");
    let logo = worker.write("logo.svg", LOGO);
    let worker = worker.env("HOOKRAIL_PORTAL_LOGO", logo.display()).start();
    let (api, browser, actions) =
        (worker.api(), Browser::start(), ["order.paid", "order.shipped", "2fa.enabled", "user.left"]);
    let entries =
        actions.map(|name| json!({"name": name, "description": format!("About {name}"), "example": {"id": 7}}));
    worker
        .cli(&[
            "action",
            "load",
            worker.write("actions.json", json!({"actions": entries}).to_string()).to_str().unwrap(),
        ])
        .ok();
    let (_site, origin) = product(&api);
    api.put("/repositories/acme", json!({"notify": ["dev@acme.example"], "returnUrl": format!("{origin}/webhooks")}))
        .expect(200);

    browser.open(&origin);
    browser.click("Manage webhooks");
    browser.see("No endpoints yet");
    until("the logo", || {
        browser.evaluate("[document.title, document.images[0].naturalWidth]") == json!(["Endpoints · Shop & Co", 40])
    });
    browser.click("Event types");
    browser.click("user.left");
    browser.see("\"type\": \"user.left\"");
    browser.click("Endpoints");
    browser.click("Create the first one");
    browser.see("About order.shipped");
    browser.click("order.paid");
    browser.click("2fa.enabled");
    browser.fill("url", &format!("{}\n", receiver.url()));
    let secret = browser.value("secret");
    actions.iter().for_each(|action| _ = api.publish("acme", action));
    api.wait_cursor(field(&api.items("/subscriptions"), "id")[0], 4);
    assert_eq!(Vec::from_iter(receiver.requests().iter().map(Request::action)), ["order.paid", "2fa.enabled"]);
    assert!(crate::formats::is_standard(&secret, &receiver.requests()[0]));
    browser.click("← Back to Shop & Co");
    browser.see("Your shop");

    receiver.answer_status(410);
    api.publish("acme", "order.paid");
    let mail = smtp.wait("dev@acme.example", 1);
    assert!(mail.subject.starts_with("[Shop & Co]") && mail.subject.ends_with("is disabled"), "{mail:?}");
    let fixed = Receiver::start();
    browser.open(mail.text.lines().find(|line| line.starts_with(&origin)).unwrap());
    browser.see("Disabled");
    browser.click("sub_");
    browser.click("Edit");
    browser.fill("url", &format!("{}\n", fixed.url()));
    browser.click("Re-enable");
    assert!(crate::formats::is_standard(&secret, &fixed.wait_accepted(5)));
    assert_has(&smtp.wait("dev@acme.example", 2).subject, "has recovered");

    // The open page notices the end of the sign-in, and leads back.
    api.delete("/repositories/acme/portal").expect(204);
    browser.see("Your sign-in has ended");
    browser.click("Back to Shop & Co");
    browser.see("Your shop");
    assert_eq!((api.items("/tokens"), browser.complaints()), (vec![], vec![]));
}

/// What a person reads or hears of a page: its text, and the attributes that are shown.
fn wording(page: &str) -> String {
    let of_tag = |part: &str| {
        let (tag, text) = part.split_once('>').unwrap_or_default();
        let shown = ["placeholder=\"", "aria-label=\"", "title=\""]
            .map(|name| tag.split(name).nth(1).map_or("", |it| it.split('"').next().unwrap()));
        format!("{} {text} ", shown.join(" "))
    };
    String::from_iter(page.split('<').map(of_tag)).to_lowercase()
}

#[test]
fn no_page_shows_a_customer_our_name_or_our_terms() {
    let (worker, receiver) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::with_status(500));
    let (api, customer) = (worker.api(), Visitor::in_portal(&worker, "acme", json!({})));
    let mut pages = Vec::from(["/", "/event-types", "/feeds/acme"].map(|path| customer.get(path).body));
    api.put("/actions/order.paid", json!({"example": {}})).expect(200);
    api.publish("acme", "early");
    for (id, fields) in [
        ("stuck", json!({"retry": never_again()})),
        ("keyed", json!({"retry": never_again(), "order": "key"})),
        ("parking", json!({"retry": {"limit": 0}})),
        ("blocked", json!({"retry": never_again(), "url": "https://127.0.0.1:1/"})),
        ("choosy", json!({"retry": never_again(), "actions": ["other"]})),
    ] {
        api.subscribe(id, "acme", &receiver, with(json!({"tenant": true, "retry": null}), fields));
    }
    api.act("choosy", "pause");
    api.publish("acme", "order.paid");
    until("them to fail", || api.items("/subscriptions?state=failing").len() == 4);
    api.post("/subscriptions/choosy/resend", json!({"since": "2020-01-01T00:00:00Z", "action": "other"})).expect(202);

    let mut paths = Vec::from(
        [
            "/",
            "/?done=delete",
            "/?q=none",
            "/nowhere",
            "/?x=1",
            "/tokens",
            "/subscriptions/none",
            "/feeds/other",
            "/event-types/none",
            "/subscriptions/choosy?done=edit",
            "/subscriptions/stuck?done=replay",
            "/subscriptions/stuck?done=not-replayed",
            "/subscriptions/stuck/replay?step=count&since=1h",
            "/feeds/acme?q=none",
            "/subscriptions/stuck/resend?step=count&since=1h&action=a",
        ]
        .map(String::from),
    );
    let mut visited = 0;
    while let Some(path) = paths.get(visited).cloned() {
        let answer = customer.get(&path);
        let links = answer
            .body
            .split(" href=\"")
            .skip(1)
            .map(|rest| rest.split(['"', '#']).next().unwrap().replace("&amp;", "&"));
        let is_wanted = |link: &String| {
            link.starts_with('/') && !["/assets", "span=", "since=", "outcome="].iter().any(|it| link.contains(it))
        };
        for link in Vec::from_iter(links.filter(is_wanted)) {
            (!paths.contains(&link)).then(|| paths.push(link));
        }
        pages.push(answer.body);
        visited += 1;
    }
    assert!(visited > 50, "{paths:?}");
    let form = customer.form(NEW, NEW).with("url", &receiver.url());
    for (name, value) in [("actions", "a b!"), ("actions", "unknown"), ("headers", "Host: a"), ("name", "Right")] {
        let scope = if name == "actions" { "listed" } else { "all" };
        pages.push(customer.submit(&form.clone().with("actionScope", scope).with(name, value)).body);
    }
    pages.push(customer.post("/sign-out", "").body);
    for text in pages.iter().map(|page| wording(page)) {
        for term in [
            "hookrail",
            "subscription",
            "repositor",
            "artifact",
            " action",
            "feed",
            "operator",
            "worker",
            "arkvory",
            "archyl",
        ] {
            assert!(!text.contains(term), "{term:?} in: {}", Vec::from_iter(text.split_whitespace()).join(" "));
        }
    }
}

#[test]
fn a_customer_is_offered_only_what_makes_sense_for_them() {
    let (mut worker, receiver) = (Worker::new().start(), Receiver::start());
    let offered = |page: &str| {
        let options = page.split("<select id=\"format\"").nth(1).unwrap_or_default().split("</select>").next().unwrap();
        Vec::from_iter(options.split("value=\"").skip(1).map(|it| it.split('"').next().unwrap())).join(" ")
    };
    let create = |worker: &Worker, format: Value| {
        worker
            .api()
            .as_role("manage", Some("acme"))
            .post("/subscriptions", json!({"url": receiver.url(), "format": format}))
    };
    let edit = format!("/subscriptions/{}/edit", create(&worker, json!("archyl")).expect(201)["id"].as_str().unwrap());
    let customer = Visitor::in_portal(&worker, "acme", json!({}));
    assert_eq!(
        [NEW, &edit].map(|path| offered(&customer.get(path).body)),
        ["standard slack teams", "standard slack teams archyl"]
    );
    assert!(!customer.get(NEW).body.contains("Projects"));
    worker.api().publish_event("acme", json!({"action": "a", "project": "web"}));
    assert_has(&customer.get(NEW).body, "Projects");

    worker.stop();
    let worker = worker.env("HOOKRAIL_TENANT_FORMATS", " svix, ").start();
    assert_eq!(create(&worker, Value::Null).expect(201)["format"], "svix");
    assert_has(&create(&worker, json!("slack")).refused(400), "format must be one of svix");
    let customer = Visitor::in_portal(&worker, "acme", json!({}));
    let page = customer.get(NEW).body;
    assert!(offered(&page).is_empty() && !page.contains("Events in a request"));
    assert_eq!(customer.submit(&Form::of(&page, NEW).with("url", &receiver.url())).status, 200);
    assert_eq!(customer.submit(&customer.form(&edit, &edit).with("name", "Kept")).status, 303);
    assert_eq!(customer.submit(&customer.form(&edit, &edit).with("format", "slack")).status, 400);
}

#[test]
fn the_code_that_a_customer_copies_verifies_our_requests_and_no_others() {
    let (worker, api, receiver) = subscribed(json!({}));
    let (admin, folder) = (Visitor::new(&worker, "admin"), scratch());
    let page = admin.get("/signatures").body;
    let formats = Vec::from_iter(page.split("/signatures?format=").skip(1).map(|it| it.split('"').next().unwrap()));
    assert!(["standard", "svix", "arkvory", "archyl"].iter().all(|format| formats.contains(format)), "{formats:?}");
    for (number, format) in formats.into_iter().enumerate() {
        api.patch("/subscriptions/hook", json!({"format": format})).expect(200);
        let secret = api.post("/subscriptions/hook/rotate-secret", "").expect(200)["secret"].take();
        api.publish_event("releases", json!({"action": "a", "data": "é"}));
        let request = receiver.wait(number + 1).remove(number);
        let headers =
            Value::from_iter(request.headers.0.iter().map(|(name, value)| (name.to_lowercase(), value.as_str())));
        let other = format!("whsec_{}", "A".repeat(32));
        let cases = json!([
            [secret, headers, request.body],
            [secret, headers, "{}"],
            [other, headers, request.body],
            [secret, {}, ""]
        ]);
        for (language, program, file, driver) in [
            (
                "Node.js",
                "node",
                "a.mjs",
                "console.log(JSON.stringify(JSON.parse(process.argv[2]).map(([s, h, b]) => verify(s, h, Buffer.from(b)))))",
            ),
            (
                "Python",
                "python3",
                "a.py",
                "import json, sys\nprint(json.dumps([verify(s, h, b.encode()) for s, h, b in json.loads(sys.argv[1])]))",
            ),
        ] {
            let page = admin.get(&format!("/signatures?format={format}&language={language}")).body;
            let code = page.split("id=\"code\"").nth(1).unwrap().split(['>', '<']).nth(1).unwrap();
            std::fs::write(folder.path().join(file), format!("{}\n{driver}\n", visitor::unescaped(code))).unwrap();
            let said = run(Command::new(program).arg(folder.path().join(file)).arg(cases.to_string())).ok();
            assert_eq!(said.replace(' ', "").trim(), "[true,false,false,false]", "{format} in {language}");
        }
    }
}

#[test]
fn the_portal_s_settings_are_checked_at_the_start() {
    let worker = Worker::new()
        .env("HOOKRAIL_PUBLIC_URL", "https://example.com/hooks")
        .env("HOOKRAIL_PORTAL_LOGO", "missing.png")
        .env("HOOKRAIL_TENANT_FORMATS", "standard,xml");
    let said = worker.refuses_to_start();
    ["PUBLIC_URL must have no path", "PORTAL_LOGO cannot be read", "FORMATS: each must be one of"]
        .iter()
        .for_each(|part| assert_has(&said, part));
    let worker = worker.no_env("HOOKRAIL_TENANT_FORMATS").env("HOOKRAIL_PORTAL_LOGO", "https://cdn.example/logo.png");
    let worker = worker.env("HOOKRAIL_PUBLIC_URL", "https://hooks.example/").start();
    let token = worker.api().post("/tokens", json!({"name": "n", "role": "read"})).expect(201);
    for link in [token["signInUrl"].as_str().unwrap(), &worker.cli(&["portal", "acme"]).ok()] {
        assert!(link.starts_with("https://hooks.example/sign-in?code="), "{link}");
    }
    let page = Visitor::in_portal(&worker, "acme", json!({})).get("/");
    assert_has(&page.body, "<img src=\"https://cdn.example/logo.png\"");
    assert!(page.headers.get("content-security-policy").unwrap().ends_with("img-src 'self' https://cdn.example"));
}
