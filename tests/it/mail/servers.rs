//! Mail servers that are strict, that refuse every mail, or that have no TLS.

use super::{CUSTOMER, ON_CALL, break_one, mailing, notify};
use crate::support::smtp::Smtp;
use crate::support::*;

#[test]
fn the_name_in_ehlo_is_a_full_one() {
    let worker = Worker::new();
    for (public_url, sender, name) in [
        ("https://hooks.shop.example:8443", "a@shop.example", "hooks.shop.example"),
        ("http://vm:8470", "a@shop.example", "shop.example"),
        ("http://10.0.0.1", "a@bücher.example", "xn--bcher-kva.example"),
        ("http://localhost", "root@localhost", "[127.0.0.1]"),
    ] {
        let smtp = Smtp::start();
        worker.cli(&["check", "--smtp-url", &smtp.url(), "--mail-from", sender, "--public-url", public_url]).ok();
        assert_eq!(smtp.in_the_clear.entries()[0], format!("EHLO {name}"));
    }
}

#[test]
fn addresses_work_as_people_write_them() {
    let (smtp, receiver) = (Smtp::start(), Receiver::with_status(410));
    let name = "Müller & Söhne, Inc. (EU) \"Shop\"";
    let worker = mailing(Worker::new(), &smtp).env("HOOKRAIL_MAIL_FROM", format!("{name} <a@bücher.example>")).start();
    let list = "Doe, Jane <jane@acme.example>; mailto:dev@acme.example,\u{200b}ops@müller.example";
    worker.cli(&["repository", "set", "acme", "--notify", list]).ok();
    break_one(&worker.api(), "hook", "acme", &receiver);
    for address in ["jane@acme.example", CUSTOMER, "ops@xn--mller-kva.example"] {
        let raw = smtp.wait(address, 1).raw;
        let mail = mail_parser::MessageParser::default().parse(&raw).unwrap();
        let from = mail.from().unwrap().first().unwrap();
        assert_eq!((from.name(), from.address()), (Some(name), Some("a@xn--bcher-kva.example")));
        assert!(raw.is_ascii(), "{raw}");
    }
    assert_has(&worker.cli(&["test-mail", "jörg@acme.example"]).fails(1), "lacks SMTPUTF8");
}

#[test]
fn a_server_that_refuses_every_mail_degrades_health_until_it_takes_one() {
    let (smtp, receiver) = (Smtp::start(), Receiver::with_status(410));
    smtp.change(|it| it.rejects_mail_to = vec!["@"]);
    let mut worker = mailing(Worker::new(), &smtp).start();
    assert_has(&worker.cli(&["test-mail", ON_CALL]).fails(1), "Email address is not verified");
    notify(&worker.api(), "acme", &[CUSTOMER]);
    break_one(&worker.api(), "hook", "acme", &receiver);
    let alert = worker.wait_log_with("worker.alert_raised", json!({"problem": "mail"}));
    assert_has(alert["cause"].as_str().unwrap(), "Email address is not verified");
    worker.restart();
    until("the problem to be back", || worker.health().body.contains("mail server"));
    assert_eq!(worker.health().json()["status"], "degraded");
    assert_has(&worker.cli(&["status"]).ok(), "`hookrail test-mail ADDRESS`");

    // One mail that stays refused while others are accepted is no problem of the server.
    smtp.change(|it| it.rejects_mail_to = vec![CUSTOMER]);
    assert_has(&worker.cli(&["test-mail", "me@operator.example"]).ok(), "accepted a test mail");
    assert_has(&smtp.wait("me@operator.example", 1).text, "This is a test");
    notify(&worker.api(), "hookrail", &[ON_CALL]);
    smtp.wait(ON_CALL, 1);
    worker.wait_health("ok");

    // Nor is an address that does not exist.
    smtp.change(|it| it.refuses = vec!["nobody@"]);
    let (sql, refused) = (worker.database().connect(), worker.logged("mail.refused").len());
    notify(&worker.api(), "acme", &[CUSTOMER, "nobody@acme.example"]);
    sql.run("UPDATE hookrail.mailboxes SET next_mail_at = now()");
    worker.wait_logs("mail.refused", json!({"to": "nobody@acme.example"}), 2);
    worker.wait_logs("mail.refused", json!({"to": CUSTOMER}), refused + 1);
    assert_eq!(sql.value("SELECT count(server_fault) FROM hookrail.mailboxes"), "0");
}

#[test]
fn a_relay_is_used_without_tls_only_on_request_and_never_with_a_password() {
    let (smtp, worker) = (Smtp::start_at([127, 0, 0, 2].into()), Worker::new());
    let send = |login: &str, query: &str| {
        let url = format!("smtp://{login}127.0.0.2:{}{query}", smtp.port);
        worker.cli(&["test-mail", ON_CALL, "--smtp-url", &url, "--mail-from", "a@shop.example"])
    };
    assert_has(&send("me:hunter2@", "?tls=none").fails(1), "cannot have both tls=none and a password");
    assert!(smtp.in_the_clear.entries().is_empty());
    assert_has(&send("", "").fails(1), "add ?tls=none");
    send("", "?tls=none").ok();
    assert_eq!(Vec::from_iter(smtp.mails_to(ON_CALL).iter().map(|mail| mail.was_encrypted)), [false]);
    assert_has(&worker.cli(&["test-mail", ON_CALL]).fails(1), "no mail server is set");
}
