//! Client certificates, a subscription's own authority, and why TLS fails.

mod containers;
mod late;

use crate::support::node::NodeReceiver;
use crate::support::openssl::{AUTHORITY, Certificates};
use crate::support::tls::Identity;
use crate::support::visitor::Visitor;
use crate::support::*;

const PATH: &str = "/subscriptions/hook";

/// An authority `ca`, a `server` certificate for 127.0.0.1, and the clients `one` and `two`. The second is of X.509 v1.
fn certificates(worker: &Worker) -> Certificates {
    let made = Certificates::in_directory(worker.root());
    made.issue("ca", "ca", "ca", AUTHORITY);
    made.issue("server", "server", "ca", "subjectAltName=IP:127.0.0.1");
    made.issue("one", "one", "ca", "extendedKeyUsage=clientAuth");
    made.issue_v1("two", "two", "ca");
    made
}

fn demanding(made: &Certificates, options: Value) -> NodeReceiver {
    NodeReceiver::start(&made.identity("server"), with(json!({"requestCert": true, "ca": made.pem("ca")}), options))
}

fn pair(Identity { certificate, key }: Identity) -> Value {
    json!({"certificate": certificate, "key": key})
}

/// What the receiver answered to a test, or else the reason.
fn result(api: &Api, id: &str) -> String {
    let attempt = api.act(id, "test");
    attempt["reason"].as_str().or(attempt["response"].as_str()).unwrap().to_owned()
}

#[test]
fn each_subscription_shows_its_own_certificate_and_resumes_only_its_own_sessions() {
    let worker = Worker::new().start();
    let (api, made) = (worker.api(), certificates(&worker));
    let stranger = Authority::new().issue(&["stranger"]);
    for version in ["TLSv1.3", "TLSv1.2"] {
        let receiver = demanding(&made, json!({"maxVersion": version}));
        let add = |fields| {
            let usual = json!({"repository": "r", "url": receiver.url, "ca": made.pem("ca")});
            api.post("/subscriptions", with(usual, fields)).expect(201)["id"].as_str().unwrap().to_owned()
        };
        let [one, two] = ["one", "two"].map(|name| add(json!({"clientCertificate": pair(made.identity(name))})));
        assert_eq!(
            [&one, &one, &two, &two, &one].map(|id| result(&api, id)),
            ["one new", "one resumed", "two new", "two resumed", "one resumed"]
        );
        assert_has(&result(&api, &add(json!({}))), "demands a client certificate");
        assert_has(&result(&api, &add(json!({"ca": null}))), "authority is not trusted");
        let foreign = json!({"certificate": stranger.certificate, "key": stranger.key});
        assert_has(&result(&api, &add(json!({"clientCertificate": foreign}))), "client certificate");
        api.patch(&format!("/subscriptions/{one}"), json!({"clientCertificate": pair(made.identity("two"))}))
            .expect(200);
        assert_eq!(result(&api, &one), "two new");
    }
}

#[test]
fn a_wrong_pair_is_refused_when_it_is_saved_and_the_key_is_never_seen_again() {
    let worker = Worker::new().start();
    let (api, made) = (worker.api(), certificates(&worker));
    let (receiver, Identity { certificate, key }) = (demanding(&made, json!({})), made.identity("one"));
    api.post("/subscriptions", json!({"id": "hook", "repository": "r", "url": receiver.url, "ca": made.pem("ca")}))
        .expect(201);
    made.openssl("pkey -in one.key -aes256 -passout pass:x -out locked.key");
    for (given, problem) in [
        (json!({"certificate": certificate, "key": made.read("two.key")}), "key does not belong to the certificate"),
        (pair(Authority::new().issue_expired(&["a"])), "certificate expired on 2020-01-01"),
        (json!({"certificate": certificate, "key": made.read("locked.key")}), "key is encrypted"),
        (json!({"certificate": key, "key": key}), "holds no certificate"),
        (json!({"certificate": certificate, "key": worker.root().join("one.key")}), "key holds no private key"),
        (json!({"certificate": certificate}), "key is required"),
        (json!({"certificate": certificate, "key": "***"}), "no value to keep"),
    ] {
        assert_has(&api.patch(PATH, json!({"clientCertificate": given})).refused(400), problem);
    }
    assert_has(&api.patch(PATH, json!({"ca": worker.root().join("ca.crt")})).refused(400), "ca cannot be used");

    // As it is pasted: one file for both, the chain upside down, indented and with CRLF.
    let pasted = format!("\u{feff}Bag Attributes\n{}{key}\n", made.pem("ca one")).replace('\n', " \r\n  ");
    let saved = api.patch(PATH, json!({"clientCertificate": {"certificate": pasted, "key": pasted}})).expect(200);
    assert_eq!(
        (&saved["clientCertificate"], &saved["clientCertificateSubject"]),
        (&json!({"certificate": "***", "key": "***"}), &json!("CN=one"))
    );
    api.patch(PATH, json!({"clientCertificate": saved["clientCertificate"], "ca": saved["ca"]})).expect(200);
    assert_eq!(result(&api, "hook"), "one new");
    let (line, admin) = (key.lines().nth(1).unwrap(), Visitor::new(&worker, "admin"));
    let seen =
        [saved.to_string(), worker.log_text(), worker.database().dump(), admin.get("/subscriptions/hook/edit").body];
    assert!(seen.iter().all(|text| !text.contains(line) && !text.contains(&hex::encode(line))));

    let client = json!({"tokenUrl": "https://tokens.test", "clientId": "a", "clientSecret": "b"});
    for change in [json!({"url": "https://other.test"}), json!({"oauth2": client}), json!({"tenant": true})] {
        assert_has(&api.patch(PATH, &change).refused(400), "clientCertificate.key must be given again");
        assert_has(
            &api.patch(PATH, with(change, json!({"clientCertificate": {"key": "***"}}))).refused(400),
            "must be given again",
        );
    }
    api.patch(PATH, json!({"url": "https://other.test", "clientCertificate": {"key": key}})).expect(200);
}

#[test]
fn the_file_names_paths_and_a_renewed_pair_is_taken_up_at_once() {
    let worker = Worker::new();
    let (made, other) = (certificates(&worker), Receiver::start());
    let receiver = demanding(&made, json!({}));
    made.openssl("x509 -in ca.crt -outform DER -out ca.der");
    let expired = Authority::new().issue_expired(&["a"]);
    let paths = json!({"certificate": worker.write("client.crt", expired.certificate), "key": worker.write("client.key", expired.key)});
    let fields = json!({"url": receiver.url, "ca": worker.root().join("ca.der"), "clientCertificate": paths, "retry": never_again()});
    worker.declare(&[
        worker.entry("hook", "releases", &other, fields),
        worker.entry("other", "releases", &other, json!({})),
    ]);
    assert_has(&worker.cli(&["check"]).fails(1), "entry hook: clientCertificate.certificate expired");
    // One certificate that has run out stops no other subscription.
    let worker = worker.start();
    let api = worker.api();
    api.publish("releases", "a");
    other.wait(1);
    assert_has(
        api.wait_subscription("hook", json!({"errorCode": "secret"}))["reason"].as_str().unwrap(),
        "clientCertificate.certificate expired",
    );
    worker.write("client.crt", made.pem("one"));
    api.wait_subscription(
        "hook",
        json!({"errorCode": "secret", "reason": "clientCertificate.key does not belong to the certificate"}),
    );
    worker.write("client.key", made.read("one.key"));
    api.wait_cursor("hook", 1);
    worker.write("client.crt", made.pem("two"));
    worker.write("client.key", made.read("two.key"));
    until("the next certificate", || result(&api, "hook").starts_with("two"));
}

#[test]
fn the_command_line_and_the_portal_set_and_clear_them() {
    let worker = Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start();
    let (api, made) = (worker.api(), certificates(&worker));
    let (receiver, file) = (demanding(&made, json!({})), |name: &str| worker.root().join(name).display().to_string());
    made.openssl("x509 -in ca.crt -outform DER -out ca.der");
    made.openssl("pkey -in one.key -outform DER -out key.der");
    let add = [
        "subscription",
        "add",
        "--id",
        "hook",
        "--repository",
        "acme",
        "--tenant",
        "--url",
        &receiver.url,
        "--timeout",
        "20s",
    ];
    worker
        .cli(
            &[
                &add[..],
                &["--ca", &file("ca.der"), "--client-certificate", &file("one.crt"), "--client-key", &file("key.der")],
            ]
            .concat(),
        )
        .ok();
    assert_eq!(result(&api, "hook"), "one new");

    let (customer, edit) = (Visitor::in_portal(&worker, "acme", json!({})), "/subscriptions/hook/edit");
    assert_eq!(customer.submit(&customer.form(edit, edit).with("name", "Kept")).status, 303);
    let half = customer.form(edit, edit).with("clientCertificate.certificate", &made.pem("two"));
    assert_has(&customer.submit(&half).body, "Its private key: Does not belong to the certificate");
    customer.submit(&half.with("clientCertificate.key", &made.read("two.key")).with("timeout", "2s"));
    assert_eq!((result(&api, "hook"), &api.subscription("hook")["timeout"]), ("two new".into(), &json!("2s")));
    assert_has(&customer.get("/subscriptions/hook?tab=settings").body, "CN=two, valid until");
    customer
        .submit(&customer.form(edit, edit).with("clientCertificate.certificate", "").with("clientCertificate.key", ""));
    worker
        .cli(&["subscription", "edit", "hook", "--ca=", "--timeout=", "--client-key=", "--oauth2-client-secret-file="])
        .ok();
    api.wait_subscription("hook", json!({"clientCertificate": null, "ca": null, "timeout": "10s"}));
}

#[test]
fn an_obscure_tls_failure_says_its_cause_and_what_to_do() {
    let worker = Worker::new();
    let made = certificates(&worker);
    made.issue("unnamed", "127.0.0.1", "ca", "extendedKeyUsage=serverAuth");
    made.openssl("x509 -in ca.crt -outform DER -out ca.der");
    let latin_1 = [b"# Autorit\xe9\n", made.pem("ca").as_bytes()].concat();
    let files = [worker.root().join("ca.der"), worker.write("ca-latin-1.pem", latin_1)];
    let mut worker = Some(worker);
    for file in files {
        let running = worker.take().unwrap().env("HOOKRAIL_CA_FILE", file.display()).start();
        for (name, options, reason) in [
            ("server", json!({}), "undefined new"),
            ("unnamed", json!({}), "a name in its CN alone does not count; make it again with -addext subjectAltName"),
            ("two", json!({}), "X.509 version 1"),
            (
                "server",
                json!({"maxVersion": "TLSv1.2", "ciphers": "ECDHE-ECDSA-AES128-SHA256"}),
                "CBC ciphers are not used",
            ),
            (
                "server",
                json!({"minVersion": "TLSv1", "maxVersion": "TLSv1.1", "ciphers": "DEFAULT@SECLEVEL=0"}),
                "only outdated versions of TLS",
            ),
        ] {
            let receiver = NodeReceiver::start(&made.identity(name), options);
            let id = running.api().post("/subscriptions", json!({"repository": "r", "url": receiver.url})).expect(201)
                ["id"]
                .take();
            assert_has(&result(&running.api(), id.as_str().unwrap()), reason);
        }
        worker.insert(running).stop();
    }
}
