//! The subscription file, its secrets and its reload.

use std::fs;
use std::os::unix::fs::symlink;

use crate::support::*;

fn declared(fields: Value) -> (Worker, Receiver) {
    let (worker, receiver) = (Worker::new(), Receiver::start());
    worker.declare(&[worker.entry("ci", "releases", &receiver, fields)]);
    (worker.start(), receiver)
}

#[test]
fn an_arkvory_file_works_unchanged_with_its_variables_and_no_secret_key() {
    let (worker, receiver) =
        (Worker::new().no_env("HOOKRAIL_SECRET_KEY").no_env("HOOKRAIL_ALLOW_PRIVATE"), Receiver::start());
    let secret = worker.write("ci.secret", "sixteen or more characters\n");
    let entry = json!({"id": "ci", "repository": "releases", "url": receiver.url(), "secretFile": secret, "actions": ["artifact.publish"]});
    let file = worker.write("elsewhere.json", json!({"webhooks": [entry]}).to_string());
    let worker = worker
        .env("ARKVORY_WEBHOOKS_FILE", file.display())
        .env("ARKVORY_WEBHOOKS_ALLOW_PRIVATE", "127.0.0.0/8")
        .start();
    let api = worker.api();
    api.publish("releases", "artifact.delete");
    api.publish_event("releases", json!({"action": "artifact.publish", "artifactId": "7"}));
    let expected = r#"{"id":"releases:2","repository":"releases","sequence":"2","action":"artifact.publish","artifactId":"7","detail":null}"#;
    assert_eq!(receiver.wait(1)[0].body, expected);
    assert_eq!(api.subscription("ci")["retry"], json!({"first": "12s", "max": "1h", "limit": null}));
    assert_has(
        &api.post("/subscriptions", json!({"repository": "r", "url": receiver.url()})).refused(409),
        "openssl rand -hex 32",
    );
}

#[test]
fn a_wrong_file_at_start_names_the_entry_the_field_and_the_line_and_no_value() {
    let (worker, receiver) = (Worker::new(), Receiver::start());
    let entry = |id, fields| worker.entry(id, "releases", &receiver, fields);
    let wrong = [
        (json!({"url": "http://hidden.example/"}), "url"),
        (json!({"url": "https://example.com/?hidden"}), "url"),
        (json!({"url": "https://hidden@example.com/"}), "url"),
        (json!({"secretFile": "hidden"}), "secretFile"),
        (json!({"secret": "hidden-hidden-hidden"}), "secret"),
        (json!({"actions": []}), "actions"),
        (json!({"retry": {"first": "hidden"}}), "first"),
        (json!({"headers": {"Host": "hidden"}}), "Host"),
        (json!({"batch": 10}), "batch"),
    ];
    for (fields, name) in wrong {
        let text = fs::read_to_string(worker.declare(&[entry("a", json!({})), entry("b", fields)])).unwrap();
        let line = text[..text.rfind(&format!("\"{name}\"")).unwrap()].lines().count();
        let reason = worker.refuses_to_start();
        assert_has(&reason, &format!("line {line}: entry 2 (b): "));
        assert!(reason.contains(name) && !reason.contains("hidden"), "{reason}");
    }
    worker.declare(&[entry("a", json!({})), entry("a", json!({}))]);
    assert_has(&worker.refuses_to_start(), "already used");
    worker.declare(&vec![json!({}); 10_001]);
    assert_has(&worker.refuses_to_start(), "10000 entries");
    assert_has(&worker.flag("--webhooks-file", "/nonexistent.json").refuses_to_start(), "cannot read");
}

#[test]
fn a_reload_disturbs_only_what_changed_and_a_wrong_or_missing_file_changes_nothing() {
    let (worker, kept) = declared(json!({}));
    let (api, added) = (worker.api(), Receiver::start());
    api.publish("releases", "a");
    kept.wait(1);
    let entries =
        [worker.entry("ci", "releases", &kept, json!({})), worker.entry("new", "releases", &added, json!({}))];
    let file = worker.declare(&entries);
    assert_eq!(worker.wait_started("new")["cursor"], "1");

    fs::write(&file, "{\"webhooks\": [").unwrap();
    assert_has(worker.wait_log("webhook.reload_failed")["reason"].as_str().unwrap(), "line 1");
    assert_eq!(worker.health().expect(200)["status"], "degraded");
    fs::remove_file(&file).unwrap();
    worker.wait_logs("webhook.reload_failed", json!({}), 2);
    api.publish("releases", "a");
    assert_eq!((kept.wait(2)[1].sequence(), added.wait(1)[0].sequence()), (2, 2));

    worker.declare(&entries);
    worker.wait_health("ok");
    let reloads = worker.wait_logs("webhook.reloaded", json!({}), 2).len();
    worker.signal(Signal::SIGHUP);
    worker.wait_logs("webhook.reloaded", json!({}), reloads + 1);
    assert_eq!((worker.logged("webhook.started").len(), worker.logged("webhook.stopped").len()), (2, 0));
}

#[test]
fn a_swap_of_symlinks_is_an_edit_and_an_edit_ends_the_wait_for_a_retry() {
    let (worker, [broken, mended]) = (Worker::new(), [Receiver::with_status(500), Receiver::start()]);
    for (version, receiver) in [("v1", &broken), ("v2", &mended)] {
        let entry = worker.entry("ci", "releases", receiver, json!({"retry": never_again()}));
        worker.write(&format!("{version}/webhooks.json"), json!({"webhooks": [entry]}).to_string());
    }
    let path = |name: &str| worker.root().join(name);
    let (data, next, file) = (path("..data"), path("..next"), path("webhooks.json"));
    symlink("v1", &data).and(symlink("v2", &next)).and(symlink("..data/webhooks.json", &file)).unwrap();
    let worker = worker.flag("--webhooks-file", file.display()).start();
    worker.api().publish("releases", "a");
    worker.wait_log("webhook.step_failed");
    fs::rename(next, data).unwrap();
    assert_eq!(mended.wait(1)[0].sequence(), 1);
}

#[test]
fn an_edit_made_while_no_worker_ran_ends_the_wait_too() {
    let (mut worker, broken) = declared(json!({"retry": never_again()}));
    broken.answer_status(500);
    worker.api().publish("releases", "a");
    worker.wait_log("webhook.step_failed");
    worker.stop();
    let mended = Receiver::start();
    worker.declare(&[worker.entry("ci", "releases", &mended, json!({"retry": never_again()}))]);
    worker.launch();
    assert_eq!(mended.wait(1)[0].sequence(), 1);
}

#[test]
fn a_slip_in_the_file_can_be_undone_for_a_week() {
    let (mut worker, receiver) = declared(json!({}));
    let api = worker.api();
    worker.declare(&[]);
    api.wait_subscription("ci", json!({"state": "detached", "owner": null}));
    api.publish_many("releases", 2);
    assert_has(&api.post("/subscriptions/ci/test", "").refused(409), "detached");
    assert_has(
        &api.post("/subscriptions", json!({"id": "ci", "repository": "r", "url": receiver.url()})).refused(409),
        "detached",
    );

    // A misspelt repository is another subscription, and leaves this one's cursor alone.
    worker.declare(&[worker.entry("ci", "relaeses", &receiver, json!({}))]);
    api.wait_subscription("ci", json!({"repository": "relaeses", "state": "active"}));
    worker.declare(&[worker.entry("ci", "releases", &receiver, json!({}))]);
    api.wait_subscription("ci", json!({"repository": "releases", "cursor": "2"}));
    assert_eq!(receiver.sequences(), [1, 2]);

    worker.stop();
    worker.database().connect().run("UPDATE hookrail.subscriptions SET detached_at = now() - interval '8 days'");
    worker.launch();
    worker.wait_log_with("webhook.pruned", json!({"subscription": "ci", "repository": "relaeses", "cursor": "0"}));
    assert_eq!((&worker.api().subscription("ci")["cursor"], worker.logged("webhook.pruned").len()), (&json!("2"), 1));
}

#[test]
fn a_bad_secret_file_is_the_failure_secret_and_a_mended_one_is_used_at_once() {
    let (worker, receiver) = (Worker::new(), Receiver::start());
    let (path, retry) = (worker.root().join("own.secret"), with(never_again(), json!({"limit": 0})));
    worker.declare(&[worker.entry("ci", "releases", &receiver, json!({"secretFile": path, "retry": retry}))]);
    let worker = worker.start();
    worker.api().publish("releases", "a");
    assert_has(
        worker.wait_log_with("webhook.step_failed", json!({"errorCode": "secret"}))["reason"].as_str().unwrap(),
        "secretFile",
    );
    worker.write("own.secret", "too short");
    assert_has(worker.api().act("ci", "test")["reason"].as_str().unwrap(), "16 bytes");
    worker.write("own.secret", format!("\u{feff} {SECRET}\r\n\r\n"));
    let request = receiver.wait_accepted(1);
    assert_eq!(request.header("x-arkvory-signature"), crate::formats::arkvory_signature(SECRET, &request));
}

#[test]
fn the_file_and_the_api_cannot_take_each_other_s_subscriptions() {
    let (worker, receiver) = declared(json!({}));
    let api = worker.api();
    assert_eq!(api.subscription("ci")["source"], "file");
    api.patch("/subscriptions/ci", json!({"name": "x"})).refused(409);
    api.post("/subscriptions/ci/rotate-secret", "").refused(409);
    api.delete("/subscriptions/ci").refused(409);
    api.delete("/repositories/releases").refused(409);
    api.post("/subscriptions", json!({"id": "ci", "repository": "r", "url": receiver.url()})).refused(409);
    assert_eq!(api.act("ci", "pause")["state"], "paused");

    api.subscribe("made", "other", &receiver, json!({}));
    worker.declare(&[worker.entry("made", "releases", &receiver, json!({}))]);
    assert_has(worker.wait_log("webhook.reload_failed")["reason"].as_str().unwrap(), "the API made");
    assert_eq!(api.subscription("ci")["state"], "paused");
    let mut worker = worker;
    worker.stop();
    assert_has(&worker.refuses_to_start(), "the API made");
}
