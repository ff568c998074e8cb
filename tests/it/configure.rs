//! `hookrail configure`, by the procedures that Arkvory's users know.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use crate::formats::arkvory_signature;
use crate::support::postgres::give_to_server_user;
use crate::support::process::Ran;
use crate::support::*;

/// With none of the worker's variables, as under sudo.
fn command(worker: &Worker, arguments: &str) -> Command {
    let mut command = hookrail();
    command
        .current_dir(worker.root())
        .args(["configure", "--root"])
        .arg(worker.root())
        .args(arguments.split_whitespace());
    command
}

fn flags(id: &str, url: &str) -> String {
    format!("--webhook {id} --webhook-repository releases --webhook-url {url} --webhook-secret-file given")
}

fn configure(worker: &Worker, id: &str, url: &str, more: &str) -> Ran {
    run(&mut command(worker, &format!("{} {more}", flags(id, url))))
}

fn worker() -> Worker {
    let worker = Worker::new().no_env("HOOKRAIL_ALLOW_PRIVATE");
    worker.write("given", format!("\u{feff}{SECRET}\r\n"));
    worker
}

fn read(worker: &Worker, name: &str) -> String {
    fs::read_to_string(worker.root().join("config").join(name)).unwrap_or_default()
}

fn files(worker: &Worker) -> Vec<(String, String)> {
    let names = fs::read_dir(worker.root().join("config/webhooks")).into_iter().flatten();
    let mut names = Vec::from_iter(names.map(|entry| format!("webhooks/{}", entry.unwrap().file_name().display())));
    names.sort();
    names.into_iter().chain(["hookrail.toml".into()]).map(|name| (read(worker, &name), name)).collect()
}

#[test]
fn set_up_change_rotate_and_detach() {
    let (worker, receiver) = (worker().start(), Receiver::start());
    let (api, url) = (worker.api(), receiver.url());
    let signatures = || {
        let request = receiver.wait_accepted(api.publish("releases", "b"));
        (
            request.header("x-arkvory-signature").to_owned(),
            [SECRET, "the next secret, in full"].map(|secret| arkvory_signature(secret, &request)),
        )
    };
    assert_has(
        &configure(&worker, "ci", &url, "--webhook-actions a --webhook-allow-private 127.0.0.0/8").ok(),
        "in force",
    );
    assert_eq!((receiver.connections(), &api.subscription("ci")["actions"]), (0, &json!(["a"])));

    worker.write("next", "the next secret, in full\n");
    configure(&worker, "ci", &url, "--webhook-next-secret-file next").ok();
    let (sent, both) = signatures();
    assert_eq!(sent, both.join(","));
    fs::rename(worker.root().join("next"), worker.root().join("given")).unwrap();
    configure(&worker, "ci", &url, "").ok();
    let (sent, [_, new]) = signatures();
    assert_eq!((sent, read(&worker, "webhooks/ci.next.secret")), (new, String::new()));

    // One that does not move keeps its position when it is configured again, and loses it by a detach.
    receiver.answer_status(400);
    api.publish("releases", "b");
    worker.wait_log("webhook.step_failed");
    configure(&worker, "ci", &url, "").ok();
    assert_eq!(api.subscription("ci")["cursor"], "2");
    run(&mut command(&worker, "--webhook-detach ci")).ok();
    api.get("/subscriptions/ci").refused(404);
    assert_eq!((read(&worker, "webhooks/ci.secret"), read(&worker, "hookrail.toml")), Default::default());
    configure(&worker, "ci", &url, "").ok();
    assert_eq!(api.subscription("ci")["cursor"], "3");
}

#[test]
fn networks_and_authorities_accumulate_until_the_last_detach_and_the_rest_is_kept() {
    let (worker, own) = (worker(), "# Ours.\nallow-private = \"127.0.0.7/32\"\n\n[defaults]\ndisableAfter = \"1d\"\n");
    worker.write("config/hookrail.toml", own);
    let receivers = ["a", "b"].map(|id| {
        let authority = Authority::new();
        worker.write(&format!("{id}.pem"), authority.pem());
        (id, Receiver::with_tls(&authority.issue(&["127.0.0.1"])))
    });
    worker.declare(&[worker.entry("a", "releases", &receivers[0].1, json!({"format": "archyl", "name": "Kept"}))]);
    let worker = worker.start();
    for ((id, receiver), network) in receivers.iter().zip(["127.0.0.1/32", "127.0.0.2/32"]) {
        configure(
            &worker,
            id,
            &receiver.url(),
            &format!("--webhook-ca-file {id}.pem --webhook-allow-private {network}"),
        )
        .ok();
    }
    worker.api().publish("releases", "x");
    assert!(receivers[0].1.wait(1)[0].headers.get("x-archyl-signature").is_some());
    assert_eq!(worker.api().subscription("a")["name"], "Kept");
    run(&mut command(&worker, "--webhook-detach a")).ok();
    assert_eq!(worker.api().act("b", "test")["outcome"], "success");
    run(&mut command(&worker, "--webhook-detach b")).ok();
    assert_eq!((read(&worker, "hookrail.toml"), files(&worker).len()), (own.to_owned(), 3));
}

#[test]
fn with_no_worker_it_says_so_and_a_detach_still_forgets() {
    let (mut worker, receiver) = (worker(), Receiver::start());
    assert_has(
        &configure(&worker, "ci", &receiver.url(), "--webhook-allow-private loopback").ok(),
        "nothing is sent until",
    );
    worker.launch();
    worker.api().act("ci", "pause");
    worker.api().publish("releases", "a");
    worker.stop();
    run(&mut command(&worker, "--webhook-detach ci")).ok();
    configure(&worker, "ci", &receiver.url(), "").ok();
    for published in 1..=2 {
        worker.launch();
        let view = worker.api().subscription("ci");
        assert_eq!((&view["cursor"], &view["backlog"]), (&json!("1"), &json!(published - 1)));
        worker.api().act("ci", "pause");
        worker.api().publish("releases", "a");
        worker.stop();
    }
}

#[test]
fn a_refusal_names_its_cause_and_leaves_every_file_as_it_was() {
    let (worker, receiver) =
        (worker().env("ARKVORY_WEBHOOKS_ALLOW_PRIVATE", "127.0.0.1/32").start(), Receiver::start());
    let url = &receiver.url();
    assert_has(&configure(&worker, "ci", "http://example.com/", "").fails(1), "--webhook-url must use https");
    assert!(!worker.root().join("config").exists());
    configure(&worker, "ci", url, "--webhook-allow-private 127.0.0.1/32").ok();
    worker.api().subscribe("taken", "releases", &receiver, json!({}));
    worker.write("short", "short");
    let before = files(&worker);
    for (id, more, cause) in [
        ("ci", "--webhook-next-secret-file short", "16 bytes"),
        ("ci", "--webhook-actions a,*", "--webhook-actions"),
        ("ci", "--webhook-allow-private 10.2/16", "not a network"),
        ("ci", "--webhook-ca-file short", "no certificate"),
        ("ci", "--webhook-allow-private loopback", "ARKVORY_WEBHOOKS_ALLOW_PRIVATE overrides"),
        ("taken", "", "the API made"),
    ] {
        assert_has(&configure(&worker, id, url, more).fails(1), cause);
        assert_eq!(files(&worker), before);
    }
    assert_has(&run(&mut command(&worker, "--webhook-detach other")).fails(1), "no subscription other");
    for usage in ["", "--webhook ci", &format!("{} --webhook-detach ci", flags("ci", url))] {
        run(&mut command(&worker, usage)).fails(2);
    }
    worker.wait_health("ok");

    let elsewhere = self::worker();
    let file = elsewhere.write("elsewhere.json", r#"{"webhooks":[]}"#);
    assert_has(
        &configure(&elsewhere.env("ARKVORY_WEBHOOKS_FILE", file.display()).start(), "ci", url, "").fails(1),
        "ARKVORY_WEBHOOKS_FILE",
    );
}

#[test]
fn many_at_once_and_kills_halfway_leave_a_valid_configuration_for_the_worker_s_user() {
    let (worker, url) = (worker(), Receiver::start().url());
    give_to_server_user(worker.root());
    let spawn = |id: String| {
        Process::start(&mut command(&worker, &format!("{} --webhook-allow-private loopback", flags(&id, &url))))
    };
    Vec::from_iter((0..8).map(|n| spawn(format!("s{n}"))))
        .iter_mut()
        .for_each(|process| assert!(process.wait().success(), "{}", process.text()));
    assert_has(&worker.cli(&["check"]).ok(), "8 in");
    let owner = fs::metadata(worker.root()).unwrap().uid();
    for name in files(&worker).iter().map(|(_, name)| name.as_str()).chain(["webhooks", ""]) {
        let file = fs::metadata(worker.root().join("config").join(name)).unwrap();
        assert_eq!((file.uid(), file.mode() & 0o077), (owner, 0), "{name}");
    }

    for step in 0..30 {
        let detach = || Process::start(&mut command(&worker, &format!("--webhook-detach k{}", step - 1)));
        let process = if step % 3 == 2 { detach() } else { spawn(format!("k{step}")) };
        std::thread::sleep(std::time::Duration::from_millis(2 * step));
        drop(process);
        worker.cli(&["check"]).ok();
    }
}

#[test]
fn a_detach_is_refused_before_it_is_written_or_stands() {
    let (worker, receiver) = (worker().env("HOOKRAIL_ALLOW_PRIVATE", "loopback"), Receiver::with_status(500));
    let ca_file = worker.write("ca.pem", Authority::new().pem());
    let worker = worker.env("HOOKRAIL_CA_FILE", ca_file.display()).start();
    configure(&worker, "ci", &receiver.url(), "").ok();
    worker.api().publish("releases", "a");
    assert_has(&run(hookrail().args(["check", "--root"]).arg(worker.root())).ok(), "only the running worker");

    worker.write("config/hookrail.toml", "tenant-allow-private = \"10.0.0.0/33\"");
    assert_has(&run(&mut command(&worker, "--webhook-detach ci")).fails(1), "not a network");
    assert_eq!(worker.api().subscription("ci")["backlog"], 1);

    // Only the worker can know of this problem.
    worker.write("config/hookrail.toml", "");
    fs::remove_file(ca_file).unwrap();
    assert_has(&run(&mut command(&worker, "--webhook-detach ci")).fails(1), "is written and stands");
    assert!(!read(&worker, "webhooks/webhooks.json").contains("\"ci\""));
}

#[test]
fn a_change_says_what_it_drops() {
    let (worker, url) = (worker(), "https://receiver.example/a");
    let with_all = "--webhook-actions a.b --webhook-next-secret-file given";
    configure(&worker, "ci", url, with_all).ok();
    assert!(!configure(&worker, "ci", url, with_all).ok().contains("ci no"));
    let said = run(&mut command(&worker, &flags("ci", url).replace("releases", "other"))).ok();
    for effect in
        ["now gets every action", "no longer signs with a second secret", "no longer gets the events of releases"]
    {
        assert_has(&said, effect);
    }
}
