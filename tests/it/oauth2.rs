//! Bearer tokens by client credentials.

mod dialects;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::support::visitor::Visitor;
use crate::support::*;

const PATH: &str = "/subscriptions/hook";
const CLIENT_SECRET: &str = "hunter2:+/ é";

/// A token server, and a receiver that takes only the tokens that have neither expired nor been revoked.
struct Issuer {
    server: Receiver,
    receiver: Receiver,
    valid_until: Arc<Mutex<HashMap<String, Instant>>>,
}

fn form(text: &str) -> HashMap<String, String> {
    url::form_urlencoded::parse(text.as_bytes()).into_owned().collect()
}

impl Issuer {
    /// It takes the client's credentials either as HTTP Basic or in the body.
    fn start(seconds: u64, in_body: bool) -> Self {
        let valid_until = Arc::<Mutex<HashMap<String, Instant>>>::default();
        let (issued, known) = (valid_until.clone(), valid_until.clone());
        let server = Receiver::answering(move |request| {
            let basic = request
                .headers
                .get("authorization")
                .map(|it| String::from_utf8(BASE64.decode(&it[6..]).unwrap()).unwrap());
            let given = match basic.filter(|_| !in_body) {
                Some(basic) => form(&format!("client_id={}", basic.replace(':', "&client_secret="))),
                None => form(if in_body { &request.body } else { "" }),
            };
            let secret = given.get("client_secret").cloned().unwrap_or_default();
            if given.get("client_id").is_none_or(|id| id != "my:app") || secret != CLIENT_SECRET {
                let said = json!({"error": "invalid_client", "error_description": format!("The secret {secret} is wrong.\nTrace: 1")});
                return Reply::new(401, &[], said.to_string());
            }
            let token = format!("token-{}", request.index);
            issued.lock().unwrap().insert(format!("Bearer {token}"), Instant::now() + Duration::from_secs(seconds));
            let life = if in_body { json!(seconds.to_string()) } else { json!(seconds) };
            Reply::new(200, &[], json!({"access_token": token, "token_type": "bearer", "expires_in": life}).to_string())
        });
        let receiver = Receiver::answering(move |request| {
            let until = known.lock().unwrap().get(request.header("authorization")).copied();
            Reply::status(if until > Some(Instant::now()) { 204 } else { 401 })
        });
        Self { server, receiver, valid_until }
    }

    fn client(&self) -> Value {
        json!({"tokenUrl": self.server.url(), "clientId": "my:app", "clientSecret": CLIENT_SECRET})
    }

    fn issued(&self) -> usize {
        self.server.requests().iter().filter(|request| request.was_accepted()).count()
    }
}

fn publish_keyed(api: &Api, count: usize) {
    api.post(
        "/repositories/releases/events",
        Value::from_iter((0..count).map(|n| json!({"action": "a", "key": n.to_string()}))),
    )
    .expect(201);
}

#[test]
fn one_token_serves_all_requests_of_one_subscription_and_is_renewed_once_after_a_revocation() {
    let (worker, issuer) = (Worker::new().start(), Issuer::start(3600, false));
    let (api, client) = (worker.api(), with(issuer.client(), json!({"scope": "a b", "audience": "https://api.test/"})));
    let fields = json!({"oauth2": client, "order": "key", "concurrency": 50, "retry": never_again(), "secret": SECRET});
    api.subscribe("hook", "releases", &issuer.receiver, fields.clone());
    publish_keyed(&api, 200);
    api.wait_cursor("hook", 200);
    let asked = issuer.server.requests().remove(0);
    assert_eq!((issuer.server.count(), asked.header("content-type")), (1, "application/x-www-form-urlencoded"));
    assert_eq!(form(&asked.body), form("grant_type=client_credentials&scope=a+b&audience=https://api.test/"));

    issuer.valid_until.lock().unwrap().clear();
    publish_keyed(&api, 200);
    api.wait_cursor("hook", 400);
    assert_eq!((issuer.issued(), api.items("/subscriptions/hook/attempts?outcome=failure").len()), (2, 0));
    assert!(issuer.receiver.requests().iter().all(|request| crate::formats::is_standard(SECRET, request)));
    api.subscribe("twin", "releases", &issuer.receiver, fields);
    assert_eq!((&api.act("twin", "test")["status"], issuer.issued()), (&json!(204), 3));

    // A receiver that refuses every token gets two requests for an attempt, and no more.
    issuer.receiver.answer(|request| Reply::new(401, &[], format!("No {}.", request.header("authorization"))));
    let before = issuer.receiver.count();
    assert_eq!(
        (&api.act("hook", "test")["errorCode"], issuer.receiver.count() - before, issuer.issued()),
        (&json!("http_4xx"), 2, 4)
    );
    assert_eq!(api.act("hook", "test")["response"], "No Bearer ***.");
}

#[test]
fn a_token_is_renewed_before_it_expires_also_by_a_server_that_wants_the_secret_in_the_body() {
    let (worker, issuer) = (Worker::new().start(), Issuer::start(4, true));
    worker.api().subscribe("hook", "releases", &issuer.receiver, json!({"oauth2": issuer.client(), "rateLimit": 10}));
    worker.api().publish_many("releases", 1000);
    until("two renewals", || issuer.issued() == 3);
    assert!(issuer.receiver.requests().iter().all(Request::was_accepted));
    assert_eq!(issuer.server.requests().iter().filter(|request| !request.was_accepted()).count(), 1);
}

#[test]
fn a_token_that_still_holds_outlasts_its_server() {
    let (worker, issuer) = (Worker::new().start(), Issuer::start(3600, false));
    issuer.valid_until.lock().unwrap().insert("Bearer t".into(), Instant::now() + Duration::from_secs(3600));
    issuer.server.answer(|request| match request.index {
        0 => Reply::new(200, &[], r#"{"access_token":"t","expires_in":10}"#),
        _ => Reply::status(503),
    });
    worker.api().subscribe(
        "hook",
        "releases",
        &issuer.receiver,
        json!({"oauth2": issuer.client(), "rateLimit": 10, "retry": never_again()}),
    );
    worker.api().publish_many("releases", 1000);
    issuer.server.wait(2);
    issuer.receiver.wait(issuer.receiver.count() + 2);
    worker.api().wait_subscription("hook", json!({"errorCode": "auth", "reason": "the token server answered 503"}));
}

#[test]
fn a_failure_has_the_server_s_reason_and_never_the_secret() {
    let (worker, issuer) = (Worker::new().start(), Issuer::start(3600, false));
    let (api, wrong) = (worker.api(), with(issuer.client(), json!({"clientSecret": "hunter2"})));
    api.subscribe(
        "hook",
        "releases",
        &issuer.receiver,
        json!({"oauth2": wrong, "retry": never_again(), "timeout": "1s"}),
    );
    api.publish("releases", "a");
    let reason = "the token server answered 401: invalid_client: The secret *** is wrong (to HTTP Basic), \
                  and 401: invalid_client: The secret  is wrong (to the credentials in the body)";
    let view = api.wait_subscription("hook", json!({"errorCode": "auth", "reason": reason}));
    assert_has(&worker.cli(&["status"]).ok(), "Check the OAuth2");
    assert!(
        [view.to_string(), worker.log_text(), worker.database().dump()].iter().all(|text| !text.contains("hunter2"))
    );
    for (reply, reason) in [
        (Reply::new(200, &[], "<html>"), "with no access_token"),
        (Reply::new(200, &[], r#"{"access_token":"a\r\nX: b"}"#), "no header can hold"),
        (Reply::new(200, &[], r#"{"access_token":"a","token_type":"mac"}"#), "not Bearer"),
        (Reply::new(307, &[("Location", &issuer.receiver.url())], ""), "answered 307"),
        (Reply::hang(), "the token server did not answer within 1 s"),
    ] {
        issuer.server.answer(move |_| reply.clone());
        let attempt = api.act("hook", "test");
        assert!(attempt["errorCode"] == "auth" && attempt["reason"].as_str().unwrap().contains(reason), "{attempt}");
    }
    assert_eq!(issuer.receiver.connections(), 0);
    api.patch(PATH, json!({"tenant": true, "oauth2": null})).expect(200);
    assert!(!json!(api.attempts("hook")).to_string().contains("invalid_client"));
}

#[test]
fn the_secret_follows_neither_url_to_a_new_origin() {
    let (worker, issuer) = (Worker::new().start(), Issuer::start(3600, false));
    let api = worker.api();
    let made = api.subscribe("hook", "releases", &issuer.receiver, json!({"oauth2": issuer.client()}));
    assert_eq!(made["oauth2"], with(issuer.client(), json!({"clientSecret": "***", "scope": null, "audience": null})));
    assert_eq!(api.as_role("read", None).subscription("hook")["oauth2"]["tokenUrl"], issuer.server.origin());
    for change in [
        json!({"url": "https://other.test"}),
        json!({"url": "https://other.test", "oauth2": made["oauth2"]}),
        json!({"oauth2": {"tokenUrl": "https://other.test"}}),
        json!({"oauth2": {"tokenUrl": "https://other.test", "clientSecret": " *** "}}),
        json!({"tenant": true, "oauth2": {"scope": "a"}}),
    ] {
        assert_has(&api.patch(PATH, change).refused(400), "oauth2.clientSecret must be given again");
    }
    for (change, problem) in [
        (json!({"oauth2": {"tokenUrl": "http://other.test"}}), "oauth2.tokenUrl must use https"),
        (json!({"oauth2": {"clientSecretFile": "/etc/passwd"}}), "only for the subscription file"),
        (json!({"headers": {"authorization": "a"}}), "must not have Authorization"),
    ] {
        assert_has(&api.patch(PATH, change).refused(400), problem);
    }
    api.patch(PATH, json!({"oauth2": made["oauth2"], "url": issuer.receiver.url() + "2"})).expect(200);
    assert_eq!(api.act("hook", "test")["status"], 204);
    let handed = api.patch(PATH, json!({"tenant": true, "oauth2": {"clientSecret": CLIENT_SECRET}})).expect(200);
    assert_has(handed["warning"].as_str().unwrap(), "nothing will be delivered");
    assert_eq!((&api.act("hook", "test")["errorCode"], issuer.server.count()), (&json!("blocked"), 1));
}

#[test]
fn the_file_the_command_line_and_the_console_take_it() {
    let (worker, issuer) = (Worker::new(), Issuer::start(3600, false));
    let (secret, url) = (worker.write("client.secret", "wrong"), issuer.server.url());
    let client = json!({"tokenUrl": url, "clientId": "my:app", "clientSecretFile": secret});
    worker.declare(&[worker.entry(
        "file",
        "releases",
        &issuer.receiver,
        json!({"oauth2": client, "retry": never_again(), "timeout": "30s"}),
    )]);
    let worker = worker.start();
    let (api, admin, new) = (worker.api(), Visitor::new(&worker, "admin"), "/new-subscription");
    api.publish("releases", "a");
    api.wait_subscription("file", json!({"errorCode": "auth", "timeout": "30s"}));
    worker.write("client.secret", format!("\u{feff}{CLIENT_SECRET}\r\n"));
    api.wait_cursor("file", 1);

    let add = [
        "subscription",
        "add",
        "--id",
        "cli",
        "--repository",
        "r",
        "--url",
        &issuer.receiver.url(),
        "--oauth2-token-url",
        &url,
    ];
    worker
        .cli(
            &[&add[..], &["--oauth2-client-id", "my:app", "--oauth2-client-secret-file", secret.to_str().unwrap()]]
                .concat(),
        )
        .ok();
    let typed = admin.form(new, new).with("id", "form").with("repository", "r").with("url", &issuer.receiver.url());
    let typed = typed.with("oauth2.tokenUrl", &url).with("oauth2.clientId", "my:app");
    assert_has(&admin.submit(&typed).body, "Client secret: Must not be empty");
    admin.submit(&typed.with("oauth2.clientSecret", CLIENT_SECRET));
    let edit = "/subscriptions/form/edit";
    admin.submit(&admin.form(edit, edit).with("oauth2.scope", "more"));
    assert_eq!(["cli", "form"].map(|id| api.act(id, "test")["status"].take()), [204, 204]);
    assert_has(&issuer.server.requests().pop().unwrap().body, "scope=more");
    worker.cli(&["subscription", "edit", "cli", "--oauth2-token-url="]).ok();
    assert_eq!(api.subscription("cli")["oauth2"], Value::Null);
}

#[test]
fn a_token_server_s_retry_after_is_honoured() {
    let (worker, issuer) = (Worker::new().start(), Issuer::start(3600, false));
    issuer.server.answer(|_| Reply::new(429, &[("Retry-After", "600")], ""));
    worker.api().subscribe(
        "hook",
        "releases",
        &issuer.receiver,
        json!({"oauth2": issuer.client(), "retry": {"first": "1s", "max": "1h"}}),
    );
    worker.api().publish("releases", "a");
    let view = worker.api().wait_subscription("hook", json!({"errorCode": "auth"}));
    let time = |name: &str| view[name].as_str().unwrap().parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    assert!((time("nextAttemptAt") - time("failingSince")).num_seconds() >= 600, "{view}");
    assert_has(&worker.cli(&["test", "hook"]).fails(1), "The token server is busy");
}

#[test]
fn a_hand_over_deletes_what_the_token_server_said() {
    let issuer = Receiver::answering(|_| Reply::new(400, &[], r#"{"error": "about_the_operator"}"#));
    let receiver = Receiver::start();
    let worker = Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start();
    let api = worker.api();
    let client = json!({"tokenUrl": issuer.url(), "clientId": "app", "clientSecret": "ours"});
    api.subscribe("hook", "acme", &receiver, json!({"oauth2": client}));
    assert_eq!(api.act("hook", "test")["reason"], "the token server answered 400: about_the_operator");

    api.patch(PATH, json!({"tenant": true, "oauth2": null})).expect(200);
    assert_eq!(api.as_role("manage", Some("acme")).attempts("hook")[0]["reason"], "no token could be fetched");
    assert!(!worker.database().dump().contains("about_the_operator"));
}

#[test]
fn a_hand_over_deletes_what_the_token_server_said_from_a_failure_that_is_going_on() {
    for (order, is_in_flight) in [("feed", false), ("key", false), ("feed", true), ("key", true)] {
        let gate = Gate::default();
        let held = gate.clone();
        let refusal = || Reply::new(400, &[], r#"{"error": "about_the_operator"}"#);
        let issuer = Receiver::answering(move |_| Reply::wait(&held).then(refusal()));
        let receiver = Receiver::start();
        let worker = Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start();
        let api = worker.api();
        let client = json!({"tokenUrl": issuer.url(), "clientId": "app", "clientSecret": "ours"});
        api.subscribe("hook", "acme", &receiver, json!({"oauth2": client, "order": order, "retry": never_again()}));
        api.publish("acme", "a");
        issuer.wait(1);
        if !is_in_flight {
            gate.open();
            api.wait_subscription("hook", json!({"reason": "the token server answered 400: about_the_operator"}));
        }
        api.act("hook", "pause");
        api.patch(PATH, json!({"tenant": true, "oauth2": null})).expect(200);
        assert!(!worker.database().dump().contains("about_the_operator"), "{order}");

        // The owner saves what it has in memory, with the test's outcome at the latest.
        gate.open();
        api.act("hook", "test");
        let tenant = api.as_role("manage", Some("acme"));
        tenant.wait_subscription("hook", json!({"state": "paused", "reason": "no token could be fetched"}));
        assert!(!worker.database().dump().contains("about_the_operator"), "{order}");
    }
}

#[test]
fn a_tenants_own_edit_keeps_what_the_token_server_said_and_a_second_hand_over_deletes_it() {
    let issuer = Receiver::answering(|_| Reply::new(400, &[], r#"{"error": "invalid_scope"}"#));
    let receiver = Receiver::start();
    let worker = Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start();
    let api = worker.api();
    let tenant = api.as_role("manage", Some("acme"));
    let client = json!({"tokenUrl": issuer.url(), "clientId": "app", "clientSecret": "theirs"});
    api.subscribe("hook", "acme", &receiver, json!({"tenant": true, "oauth2": client, "retry": never_again()}));
    api.publish("acme", "a");
    let said = "the token server answered 400: invalid_scope";
    tenant.wait_subscription("hook", json!({"reason": said}));
    tenant.act("hook", "pause");
    let reason_after_a_save = || {
        api.act("hook", "test");
        tenant.get(PATH).expect(200)["reason"].clone()
    };

    let headers = json!({"x-team": "billing"});
    tenant.patch(PATH, json!({"headers": headers})).expect(200);
    assert_eq!(reason_after_a_save(), said);

    // After these two edits, the definition is what it was before.
    api.patch(PATH, json!({"tenant": false})).expect(200);
    api.patch(PATH, json!({"tenant": true, "headers": headers, "oauth2": client})).expect(200);
    assert_eq!(reason_after_a_save(), "no token could be fetched");
}
