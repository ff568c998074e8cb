//! Who is told of trouble by mail, what they read, and that neither a mail nor the mail server is lost or flooded.

mod servers;

use crate::support::smtp::Smtp;
use crate::support::*;

const CUSTOMER: &str = "dev@acme.example";
const ON_CALL: &str = "oncall@operator.example";

pub fn mailing(worker: Worker, smtp: &Smtp) -> Worker {
    worker
        .env("HOOKRAIL_SMTP_URL", smtp.url())
        .env("HOOKRAIL_MAIL_FROM", "Shop <webhooks@shop.example>")
        .env("HOOKRAIL_ALERT_AFTER", "100ms")
        .env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback")
}

fn notify(api: &Api, repository: &str, addresses: &[&str]) {
    api.put(&format!("/repositories/{repository}"), json!({"notify": addresses})).expect(200);
}

/// A subscription of the repository's tenants, which fails at its first event and waits.
fn break_one(api: &Api, id: &str, repository: &str, receiver: &Receiver) {
    api.subscribe(id, repository, receiver, json!({"tenant": true, "retry": never_again()}));
    api.publish(repository, "a");
}

/// Waits until all that is known has been told to the addresses that are LIKE this.
fn settle(worker: &Worker, addresses: &str) {
    let (sql, unsent) = (
        worker.database().connect(),
        format!("SELECT FROM hookrail.reports WHERE is_unsent AND address LIKE '{addresses}'"),
    );
    until("the mail to be out", || sql.run(&unsent).is_empty());
}

#[test]
fn each_address_hears_of_its_own_subscriptions_and_reads_no_secret() {
    let (smtp, receiver) = (Smtp::start(), Receiver::answering(|_| Reply::new(500, &[], "hunter2")));
    let worker = mailing(Worker::new(), &smtp)
        .env("HOOKRAIL_PUBLIC_URL", "https://hooks.shop.example/")
        .env("HOOKRAIL_PORTAL_NAME", "Shop")
        .start();
    let api = worker.api();
    api.put(
        "/repositories/acme",
        json!({"notify": [CUSTOMER, " DEV@acme.example "], "returnUrl": "https://shop.example/hooks"}),
    )
    .expect(200);
    notify(&api, "other", &["dev@other.example"]);
    notify(&api, "hookrail", &[ON_CALL]);
    let name = "Ünï\"\r\nBcc: x@evil.example\r\n.\r\n<b>\u{202e}";
    let secrets =
        json!({"url": format!("{}/hunter2?hunter2", receiver.origin()), "headers": {"K": "hunter2"}, "secret": SECRET});
    api.subscribe("audit", "acme", &receiver, with(secrets.clone(), json!({"retry": never_again()})));
    api.subscribe(
        "theirs",
        "acme",
        &receiver,
        with(secrets, json!({"tenant": true, "name": name, "retry": never_again()})),
    );
    api.publish_many("acme", 3);

    let (mail, since) =
        (smtp.wait(CUSTOMER, 1), api.subscription("theirs")["failingSince"].as_str().unwrap()[..19].replace('T', " "));
    assert_eq!(mail.subject, format!("[Shop] Your webhook endpoint {} is failing", receiver.address));
    let name_line = "\n  Name: \"Ünï   Bcc: x@evil.example  .  <b> \"\n";
    for part in [
        name_line,
        &receiver.origin(),
        "answered 500",
        &since,
        "3 events",
        "https://shop.example/hooks",
        "https://hooks.shop.example/subscriptions/theirs",
    ] {
        assert_has(&mail.text, part);
    }
    assert!(
        mail.raw.contains("Content-Type: text/plain")
            && mail.raw.contains("Auto-Submitted")
            && !mail.raw.contains("\nBcc")
    );
    assert!(!mail.text.contains("audit") && !mail.raw.to_lowercase().contains("hookrail"), "{}", mail.raw);
    let theirs = [1, 2].map(|nth| smtp.wait(ON_CALL, nth).text);
    assert_has(&theirs.concat(), "hookrail status audit");
    assert_has(&theirs.concat(), "acme, whose tenants own it");
    assert!(!(theirs.concat() + &mail.text).contains("hunter2") && !theirs.concat().contains(SECRET));

    receiver.answer_status(410);
    api.act("theirs", "retry");
    assert_has(&smtp.wait(CUSTOMER, 2).subject, "is disabled");
    receiver.answer_status(204);
    api.act("theirs", "resume");
    assert_has(&smtp.wait(CUSTOMER, 3).subject, "has recovered");
    assert_eq!((smtp.mails_to("dev@other.example").len(), smtp.mails_to("DEV@acme.example").len()), (0, 0));

    let notices = api.items("/repositories/hookrail/changes");
    for action in ["webhook.alert_raised", "webhook.disabled", "webhook.alert_cleared"] {
        let notice =
            notices.iter().find(|it| it["action"] == action && it["data"]["subscription"] == "theirs").unwrap();
        assert_eq!((&notice["data"]["name"], &notice["data"]["origin"]), (&json!(name), &json!(receiver.origin())));
    }
}

#[test]
fn only_a_success_is_told_as_a_recovery_and_a_refused_address_stays_the_operator_s_secret() {
    let (smtp, receiver) = (Smtp::start(), Receiver::start());
    let worker = mailing(Worker::new(), &smtp).no_env("HOOKRAIL_TENANT_ALLOW_PRIVATE").start();
    let api = worker.api();
    notify(&api, "acme", &[CUSTOMER]);
    for id in ["paused", "deleted", "skipped"] {
        api.subscribe(id, "acme", &receiver, json!({"tenant": true, "retry": never_again()}));
    }
    api.publish("acme", "a");
    let told = || String::from_iter(smtp.mails_to(CUSTOMER).into_iter().map(|mail| mail.text));
    until("word of all three", || told().matches("address is not allowed").count() == 3);
    assert!(
        !told().contains("loopback") && !told().contains("allow-private") && !told().contains("operator"),
        "{}",
        told()
    );
    api.act("paused", "pause");
    api.delete("/subscriptions/deleted").expect(204);
    api.post("/subscriptions/skipped/skip", json!({"sequence": "1"})).expect(200);
    let cleared = worker.wait_logs("webhook.alert_cleared", json!({}), 3);
    // An address that is added later hears of the trouble that there is. That mail shows that the rest has been judged.
    break_one(&api, "late", "other", &receiver);
    worker.wait_log_with("webhook.alert_raised", json!({"subscription": "late"}));
    notify(&api, "other", &["dev@other.example"]);
    smtp.wait("dev@other.example", 1);
    settle(&worker, "%");
    assert!(cleared.len() == 3 && !told().contains("recovered"), "{}", told());
    let notices = api.items("/repositories/hookrail/changes");
    assert!(notices.iter().all(|notice| notice["data"]["origin"] == receiver.origin()), "{notices:?}");
}

#[test]
fn a_skip_beside_successes_is_no_recovery_and_the_next_trouble_is_told_with_what_becomes_of_its_events() {
    let smtp = Smtp::start();
    let receiver = Receiver::answering(|request| Reply::status(if request.action() == "bad" { 422 } else { 204 }));
    let worker = mailing(Worker::new(), &smtp).start();
    let (api, sql) = (worker.api(), worker.database().connect());
    notify(&api, "acme", &[CUSTOMER]);
    api.subscribe("hook", "acme", &receiver, json!({"tenant": true, "order": "none", "retry": never_again()}));
    api.publish("acme", "bad");
    assert_has(&smtp.wait(CUSTOMER, 1).text, "tried again by themselves");
    api.publish("acme", "good");
    until("the success to be noted", || sql.value("SELECT count(last_success_at) FROM hookrail.reports") == "1");
    api.post("/subscriptions/hook/skip", json!({"sequence": "1"})).expect(200);
    api.wait_subscription("hook", json!({"state": "active"}));
    notify(&api, "other", &["dev@other.example"]);
    break_one(&api, "witness", "other", &Receiver::closed());
    smtp.wait("dev@other.example", 1);

    api.patch("/subscriptions/hook", json!({"retry": {"limit": 0}})).expect(200);
    api.publish("acme", "bad");
    let again = smtp.wait(CUSTOMER, 2);
    assert!(again.subject.ends_with("is failing") && again.text.contains("only when you retry them"), "{again:?}");
}

#[test]
fn mail_outlasts_the_server_and_the_worker_and_two_workers_send_it_once() {
    let (smtp, database, receiver) = (Smtp::start(), Database::new(), Receiver::with_status(500));
    smtp.change(|it| it.is_away = true);
    let mut first = mailing(Worker::on(&database), &smtp).start();
    let (api, addresses) = (first.api(), Vec::from_iter((0..30).map(|n| format!("dev{n}@acme.example"))));
    for (number, address) in addresses.iter().enumerate() {
        notify(&api, &format!("r{number}"), &[address]);
        break_one(&api, &format!("s{number}"), &format!("r{number}"), &receiver);
    }
    assert_has(&first.wait_health("degraded").to_string(), "mail server");
    // Trouble that has passed meanwhile is told in one mail, and an address that was taken off the list gets none.
    receiver.answer_status(204);
    api.act("s0", "retry");
    api.wait_cursor("s0", 1);
    notify(&api, "r1", &[]);
    first.kill();
    smtp.change(|it| it.is_away = false);
    let second = std::thread::scope(|threads| {
        threads.spawn(|| first.launch());
        mailing(Worker::on(&database), &smtp).start()
    });
    addresses[2..].iter().for_each(|address| assert_has(&smtp.wait(address, 1).subject, "is failing"));
    assert_has(&smtp.wait(&addresses[0], 1).text, "It failed because: The receiver answered 500");
    settle(&second, "%");
    let counts = Vec::from_iter(addresses.iter().map(|address| smtp.mails_to(address).len()));
    assert_eq!(counts, [[1, 0].as_slice(), &[1; 28]].concat());
    first.wait_health("ok");
}

#[test]
fn a_mail_that_a_kill_cuts_off_is_sent_again_under_its_id() {
    let (smtp, receiver) = (Smtp::start(), Receiver::with_status(410));
    smtp.change(|it| it.hangs = true);
    let mut worker = mailing(Worker::new(), &smtp).start();
    notify(&worker.api(), "acme", &[CUSTOMER]);
    break_one(&worker.api(), "hook", "acme", &receiver);
    smtp.wait(CUSTOMER, 1);
    smtp.change(|it| it.hangs = false);
    worker.kill();
    worker.launch();
    let ids = [1, 2]
        .map(|nth| smtp.wait(CUSTOMER, nth).raw.lines().find(|it| it.starts_with("Message-ID")).unwrap().to_owned());
    assert_eq!(ids[0], ids[1]);
}

#[test]
fn a_wide_outage_and_a_flapping_tenant_make_few_mails_and_hold_nobody_else_up() {
    let (smtp, gone) = (Smtp::start(), Receiver::with_status(410));
    smtp.change(|it| it.refuses = vec!["nobody@"]);
    let worker = mailing(Worker::new(), &smtp).start();
    let (api, sql) = (worker.api(), worker.database().connect());
    (0..45).for_each(|n| break_one(&api, &format!("s{n}"), &format!("r{n}"), &gone));
    until("all to be disabled", || api.items("/subscriptions?state=disabled").len() == 45);
    notify(&api, "hookrail", &["nobody@operator.example", ON_CALL]);
    let digest = smtp.wait(ON_CALL, 1);
    assert!(digest.subject.ends_with("subscriptions: 45 in trouble") && digest.text.contains("25 more"), "{digest:?}");
    assert_has(&worker.wait_log("mail.refused").to_string(), "no such user");

    // Its first mails are used up. The news that follows waits, and only the latest is kept.
    notify(&api, "r0", &[CUSTOMER]);
    smtp.wait(CUSTOMER, 1);
    settle(&worker, CUSTOMER);
    sql.run("UPDATE hookrail.mailboxes SET rested_at = now() + interval '5 h' WHERE topic <> 'own'");
    for round in 2..=5 {
        api.act("s0", "resume");
        let since =
            api.wait_subscription("s0", json!({"state": "disabled"}))["failingSince"].as_str().unwrap().to_owned();
        until("the news", || {
            sql.value(&format!("SELECT count(*) FROM hookrail.reports WHERE since = '{since}'")) != "0"
        });
        (round == 2).then(|| settle(&worker, CUSTOMER));
    }
    api.subscribe("own", "own", &gone, json!({}));
    api.publish("own", "a");
    until("word of the operator's own", || {
        smtp.mails_to(ON_CALL).iter().any(|mail| mail.subject.contains("own on own"))
    });
    assert_eq!(smtp.mails_to(CUSTOMER).len(), 2);
    sql.run("UPDATE hookrail.mailboxes SET next_mail_at = now() WHERE topic = 'customer'");
    assert_has(&smtp.wait(CUSTOMER, 3).subject, "is disabled");
    assert_eq!(worker.health().json()["status"], "ok");
}

#[test]
fn the_password_goes_only_to_a_verified_server() {
    let (smtp, authority, receiver) = (Smtp::start(), Authority::new(), Receiver::with_status(410));
    smtp.change(|it| it.login = Some(("me@shop.example", "hunter2/#")));
    let url = |scheme, rest| format!("{scheme}://me%40shop.example:hunter2%2F%23@127.0.0.1:{}{rest}", smtp.port);
    let worker = mailing(Worker::new(), &smtp).env("HOOKRAIL_SMTP_URL", url("smtp", "?tls=required"));
    let check = |worker: &Worker, problem| assert_has(&worker.cli(&["check"]).fails(1), problem);
    check(&mailing(Worker::new(), &smtp), "log in first");
    check(&worker, "STARTTLS is not supported");
    smtp.use_tls(&authority.issue(&["127.0.0.1"]));
    check(&worker, "UnknownIssuer");
    let file = worker.write("ca.pem", authority.pem());
    let worker = worker.env("HOOKRAIL_CA_FILE", file.display());
    assert_has(&worker.cli(&["check"]).ok(), "Mail server: it answers");
    smtp.use_tls(&authority.issue(&["other.example"]));
    check(&worker, "not valid for name");
    smtp.use_tls(&authority.issue(&["127.0.0.1"]));

    // A refused login is the server's trouble, and costs no mail its tries.
    smtp.change(|it| (it.starts_with_tls, it.login) = (true, Some(("me@shop.example", "other"))));
    let worker = worker.env("HOOKRAIL_SMTP_URL", url("smtps", "")).start();
    notify(&worker.api(), "acme", &[CUSTOMER]);
    break_one(&worker.api(), "hook", "acme", &receiver);
    assert_has(&worker.wait_log("mail.failed").to_string(), "wrong password");
    smtp.change(|it| it.login = Some(("me@shop.example", "hunter2/#")));
    assert!(smtp.wait(CUSTOMER, 1).was_encrypted && !worker.log_text().contains("hunter2"));
    assert!(smtp.in_the_clear.entries().iter().all(|line| !line.starts_with("AUTH")));
}

#[test]
fn wrong_settings_and_addresses_are_refused_by_name() {
    let worker = Worker::new().env("HOOKRAIL_SMTP_URL", "smtp://127.0.0.1:1");
    assert_has(&worker.refuses_to_start(), "needs --mail-from");
    let worker = worker.no_env("HOOKRAIL_SMTP_URL").start();
    let (api, many) = (worker.api(), Vec::from_iter((0..21).map(|n| format!("{n}@a.example"))));
    for wrong in [
        json!(["a@b.example\r\nBcc: c@d.example"]),
        json!(["a@b.example, c@d.example"]),
        json!("a@b.example"),
        json!(many),
    ] {
        assert!(api.put("/repositories/acme", json!({"notify": wrong})).refused(400).starts_with("notify must"));
    }
    let set = worker
        .cli(&[
            "repository",
            "set",
            "acme",
            "--notify",
            "a@b.example, c@d.example",
            "--return-url",
            "https://a.example",
        ])
        .ok();
    assert_has(&set, "--smtp-url");
    worker.cli(&["repository", "set", "acme", "--return-url="]).ok();
    let expected =
        json!({"name": "acme", "notify": ["a@b.example", "c@d.example"], "returnUrl": null, "sendsMail": false});
    assert_eq!(
        (api.get("/repositories/acme").expect(200), field(&api.items("/repositories"), "name")),
        (expected, vec!["acme"])
    );
    api.delete("/repositories/acme").expect(204);
    assert!(!worker.database().dump().contains("a@b.example"));
}

#[test]
fn erasing_a_repository_forgets_the_addresses_that_it_has_mailed_and_no_other() {
    let (smtp, receiver) = (Smtp::start(), Receiver::with_status(500));
    let worker = mailing(Worker::new(), &smtp).start();
    let api = worker.api();
    notify(&api, "acme", &[CUSTOMER]);
    notify(&api, "hookrail", &[ON_CALL]);
    break_one(&api, "hook", "acme", &receiver);
    [CUSTOMER, ON_CALL].iter().for_each(|address| _ = smtp.wait(address, 1));
    settle(&worker, "%");

    api.delete("/repositories/acme").expect(204);
    assert!(!worker.database().dump().contains(CUSTOMER));
    assert_eq!(worker.database().connect().run("SELECT address FROM hookrail.mailboxes"), [[ON_CALL]]);
}

#[test]
fn a_copy_of_the_database_mails_nobody() {
    let (smtp, receiver) = (Smtp::start(), Receiver::with_status(410));
    let original = Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start();
    notify(&original.api(), "hookrail", &[ON_CALL]);
    break_one(&original.api(), "hook", "acme", &receiver);
    original.wait_log("webhook.disabled");
    let copy = mailing(Worker::on(&Database::restored_from(&original.database().dump())), &smtp).start();
    copy.wait_health("degraded");
    copy.cli(&["adopt", "--copy"]).ok();
    copy.wait_health("ok");
    notify(&copy.api(), "staging", &[CUSTOMER]);
    break_one(&copy.api(), "staged", "staging", &receiver);
    smtp.wait(CUSTOMER, 1);
    settle(&copy, "%");
    assert_eq!(smtp.mails_to(ON_CALL).len(), 0);
}
