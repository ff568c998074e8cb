//! Links, sign-ins and tokens: how they begin, end and are cleared away.

use crate::support::browser::Browser;
use crate::support::visitor::{Form, Visitor, use_link};
use crate::support::*;

const NEW: &str = "/new-subscription";
const BACK: &str = "https://shop.example/settings?a=1&b=%22";

fn portal(api: &Api, repository: &str, fields: Value) -> String {
    api.post(&format!("/repositories/{repository}/portal"), fields).expect(201)["url"].as_str().unwrap().to_owned()
}

#[test]
fn a_preview_does_not_use_a_link_up_and_one_visit_does() {
    let worker = Worker::new().start();
    let link = portal(&worker.api(), "acme", json!({"returnUrl": BACK}));
    for _ in 0..3 {
        let preview = http::get(worker.address(), link.strip_prefix(&worker.url()).unwrap());
        assert_eq!((preview.status, preview.headers.get("set-cookie")), (200, None));
    }
    let answers = std::thread::scope(|threads| {
        [(); 4].map(|()| threads.spawn(|| use_link(&worker, &link))).map(|it| it.join().unwrap())
    });
    let refused = Vec::from_iter(answers.iter().filter(|answer| answer.status == 403));
    assert_eq!(refused.len(), 3);
    assert!(refused.iter().all(|it| it.body.contains("has been used")
        && it.body.contains("href=\"https://shop.example/settings?a=1&amp;b=%22\"")));
}

#[test]
fn portal_access_is_a_tenant_s_and_ends_with_its_time_its_admin_token_or_its_repository() {
    let (worker, api, _receiver) = subscribed(json!({}));
    for (repository, wrong, field) in [
        ("acme", json!({"returnUrl": "javascript:alert(1)"}), "returnUrl"),
        ("acme", json!({"expiresIn": "8d"}), "expiresIn"),
        ("acme", json!({"expiresIn": "0s"}), "expiresIn"),
        ("hookrail", json!({}), "repository"),
    ] {
        assert!(api.post(&format!("/repositories/{repository}/portal"), wrong).refused(400).starts_with(field));
    }
    let customer = Visitor::in_portal(&worker, "releases", json!({}));
    assert_eq!(
        ["/feeds/releases", "/subscriptions/hook", "/tokens"].map(|path| customer.get(path).status),
        [200, 404, 403]
    );
    let has_ended = |visitor: &Visitor| visitor.get("/").status == 303;

    let brief = portal(&api, "acme", json!({"expiresIn": "1ms"}));
    until("the link to expire", || use_link(&worker, &brief).status == 403);
    let app = api.post("/tokens", json!({"name": "app", "role": "admin"})).expect(201);
    let theirs = Visitor::by_link(&worker, &portal(&api.with_token(app["token"].as_str().unwrap()), "acme", json!({})));
    assert_eq!(field(&api.items("/tokens"), "name"), ["app"]);
    api.delete(&format!("/tokens/{}", app["id"].as_str().unwrap())).expect(204);
    assert!(has_ended(&theirs) && !has_ended(&customer));
    api.delete("/repositories/releases").expect(204);
    assert!(has_ended(&customer));
}

#[test]
fn an_ended_sign_in_shows_a_customer_the_way_back_long_after() {
    let worker = Worker::new().env("HOOKRAIL_ATTEMPT_RETENTION", "1s").start();
    let (api, sql) = (worker.api(), worker.database().connect());
    let customer = Visitor::in_portal(&worker, "acme", json!({"returnUrl": BACK, "expiresIn": "1h"}));
    let token = api
        .post("/tokens", json!({"name": "n", "role": "manage", "repository": "acme", "expiresIn": "1h"}))
        .expect(201);
    let (by_token, typed) = (
        Visitor::by_link(&worker, token["signInUrl"].as_str().unwrap()),
        customer.form(NEW, NEW).with("name", "Typed"),
    );
    sql.run("UPDATE hookrail.tokens SET expires_at = now() - interval '6 d'; UPDATE hookrail.sign_ins SET expires_at = now() - interval '6 d'");
    until("the tokens to be removed", || sql.value("SELECT count(*) FROM hookrail.tokens") == "0");
    let ended = |visitor: &Visitor| visitor.get(visitor.get("/event-types").headers.get("location").unwrap()).body;
    for page in [ended(&customer), customer.submit(&typed).body] {
        assert!(
            page.contains("sign-in has ended")
                && page.contains("Back to shop.example")
                && !page.contains("admin.token"),
            "{page}"
        );
    }
    assert!(ended(&by_token).contains("the product that sent you here") && !ended(&by_token).contains("admin.token"));
    api.put("/repositories/acme", json!({"returnUrl": "https://usual.example"})).expect(200);
    assert_has(&ended(&by_token), "Back to usual.example");
    sql.run("UPDATE hookrail.sign_ins SET expires_at = now() - interval '9 d'");
    until("the sign-ins to be removed", || sql.value("SELECT count(*) FROM hookrail.sign_ins") == "0");
}

#[test]
fn a_second_account_in_another_tab_ends_the_first_and_its_tabs_say_so() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let (api, browser) = (worker.api(), Browser::start());
    for name in ["first", "second"] {
        api.subscribe(&format!("of-{name}"), name, &receiver, json!({"tenant": true, "retry": null}));
    }
    let link = portal(&api, "first", json!({}));
    browser.open(&link);
    browser.see("of-first");
    browser.open(&link);
    browser.see("of-first");
    let (list, form) = (browser.tab(), browser.new_tab());
    browser.open(&format!("{}{NEW}", worker.url()));
    browser.new_tab();
    browser.open(&portal(&api, "second", json!({})));
    browser.see("of-second");
    for tab in [form, list] {
        browser.switch_to(&tab);
        browser.see("The account has changed");
        assert!(!browser.text().contains("of-"));
    }
    let live = "SELECT string_agg(tenant, ' ') FROM hookrail.sign_ins WHERE expires_at > now()";
    assert_eq!(worker.database().connect().value(live), "second");
    browser.click("Continue with that account");
    browser.click("Sign out");
    browser.see("You are signed out");
    assert_eq!(browser.complaints(), [] as [Value; 0]);
}

#[test]
fn a_form_of_the_earlier_account_does_nothing_in_the_later_one_but_sign_out() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let [first, second] = ["first", "second"].map(|name| Visitor::in_portal(&worker, name, json!({})));
    let answer = second.submit(&first.form(NEW, NEW).with("url", &receiver.url()).with("headers", "Key: hunter2"));
    assert!(
        answer.status == 403 && answer.body.contains("The account has changed") && !answer.body.contains("hunter2")
    );
    assert_eq!(worker.api().items("/subscriptions").len(), 0);
    assert_has(&second.submit(&first.form("/", "/sign-out")).body, "You are signed out");
    assert_eq!(second.get("/").status, 303);
    assert_eq!((first.send("POST", "/sign-out", "cross-site", "").status, first.get("/").status), (403, 200));
}

#[test]
fn signing_in_leads_to_the_page_that_was_asked_for() {
    let (worker, api, _receiver) = subscribed(json!({}));
    let (stranger, asked) = (Visitor::stranger(&worker), "/subscriptions/hook?tab=settings");
    let page = stranger.get(stranger.get(asked).headers.get("location").unwrap()).body;
    let again = stranger.submit(&Form::of(&page, "/sign-in").with("token", "wrong")).body;
    let form = Form::of(&again, "/sign-in").with("token", api.token.as_ref().unwrap());
    assert_eq!(stranger.submit(&form).headers.get("location"), Some(asked));
    assert_eq!(stranger.submit(&form.with("next", "//other.example")).headers.get("location"), Some("/"));
}

#[test]
fn ended_tokens_are_removed_and_the_rest_are_listed_by_date_and_searched() {
    let worker = Worker::new().env("HOOKRAIL_ATTEMPT_RETENTION", "1s").start();
    let (api, sql) = (worker.api(), worker.database().connect());
    sql.run(
        "INSERT INTO hookrail.tokens (id, hash, name, role, repository, expires_at, revoked)
         SELECT 'tok_' || n, sha256(n::text::bytea), 'old', CASE WHEN n > 2 THEN 'manage' ELSE 'admin' END, CASE WHEN n > 2 THEN 'r' END,
                CASE WHEN n % 2 = 0 THEN now() END, n % 2 = 1 FROM generate_series(1, 3000) n",
    );
    for name in ["Ünï 100%", "b", "c", "d"] {
        api.post("/tokens", json!({"name": name, "role": "read", "repository": format!("of-{}", name.len())}))
            .expect(201);
    }
    let admin = Visitor::new(&worker, "admin");
    let first = api.get("/tokens?limit=3").expect(200);
    let rest = api.items(&format!("/tokens?after={}", first["next"].as_str().unwrap()));
    assert_eq!(
        [field(first["items"].as_array().unwrap(), "name"), field(&rest, "name")].concat(),
        ["n", "d", "c", "b", "Ünï 100%"]
    );
    assert_eq!(
        ["0%25", "OF-10", "admin", "old"].map(|text| api.items(&format!("/tokens?contains={text}")).len()),
        [1, 1, 1, 0]
    );
    assert_eq!(admin.get("/tokens?q=of-10").body.matches("Revoke…").count(), 1);
    assert!(!worker.cli(&["token", "list", "--contains", "admin"]).ok().contains("read"));
    // The two admin tokens stay, so that no worker's admin.token brings one back.
    until("them to be removed", || sql.value("SELECT count(*) FROM hookrail.tokens WHERE name = 'old'") == "2");

    let question = |token: &Value| admin.get(&format!("/tokens/{}/revoke", token["id"].as_str().unwrap())).body;
    assert_eq!(
        [&admin.token, &rest[0]].map(|token| question(token).contains("You are signed in with this token")),
        [true, false]
    );
}

#[test]
fn a_token_that_signs_in_again_and_again_keeps_only_its_newest_sessions() {
    let worker = Worker::new().start();
    let (other, stranger) = (Visitor::new(&worker, "read"), Visitor::stranger(&worker));
    let form = stranger.form("/sign-in", "/sign-in");
    let form = form.with("token", &worker.api().as_role("manage", Some("acme")).token.unwrap());
    let cookies =
        Vec::from_iter((0..300).map(|_| stranger.submit(&form).headers.get("set-cookie").unwrap().to_owned()));
    let stored = "SELECT count(*) FROM hookrail.sign_ins WHERE tenant = 'acme' AND NOT is_link";
    assert_eq!(worker.database().connect().value(stored), "100");
    let status_with = |cookie: &str| {
        http::request(worker.address(), "GET", "/", &[("Cookie", cookie.split(';').next().unwrap())], b"")
            .unwrap()
            .status
    };
    assert_eq!([0, 199, 200, 299].map(|place| status_with(&cookies[place])), [303, 303, 200, 200]);
    assert_eq!(other.get("/").status, 200);
}

#[test]
fn revoking_the_root_s_admin_token_says_what_follows_and_so_do_the_commands() {
    let mut worker = Worker::new().no_env("HOOKRAIL_ADMIN_TOKEN").start();
    let admin = Visitor::new(&worker, "admin");
    let path_of = |token: &Value| format!("/tokens/{}/revoke", token["id"].as_str().unwrap());
    let revoke = path_of(&worker.api().items("/tokens?contains=admin.token")[0]);
    assert_has(&admin.get(&revoke).body, "They fail until that worker is restarted");
    assert!(!admin.get(&path_of(&admin.token)).body.contains("restarted"));
    admin.submit(&admin.form(&revoke, &revoke));
    for command in [&["status"][..], &["token", "list"]] {
        let said = worker.cli(command).fails(1);
        assert!(said.contains("admin.token in") && said.contains("was revoked") && said.contains("Restart"), "{said}");
    }
    worker.restart();
    let list = worker.cli(&["token", "list"]).ok();
    let own = list.lines().find(|line| line.contains("in use here")).unwrap().split(' ').next().unwrap();
    let other = worker.api().post("/tokens", json!({"name": "admin.token", "role": "read"})).expect(201);
    assert!(!worker.cli(&["token", "revoke", other["id"].as_str().unwrap()]).ok().contains("restarted"));
    assert_has(&worker.cli(&["token", "revoke", own]).ok(), "They fail until that worker is restarted");
}
