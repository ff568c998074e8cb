//! The command line, as a person and a script use it.

use std::process::Command;

use crate::support::process::run_with_input;
use crate::support::*;

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

#[test]
fn the_demo_ignores_the_environment_and_ends_when_all_has_arrived() {
    let output =
        run(hookrail().args(["demo", "--once"]).env("DATABASE_URL", "nonsense").env("HOOKRAIL_LISTEN", "nonsense"))
            .ok();
    let verified = output.lines().filter(|line| line.contains("verified")).map(|line| line[11..13].trim());
    assert_eq!(Vec::from_iter(verified).join(" "), "1 2 3 4 5 6 8 9 11 12 7 10");
    assert_has(&output, "order-1  7");
    assert_has(&output, "releases:4  503");
}

#[test]
fn the_demo_s_curl_line_and_link_work_and_it_cleans_up() {
    let mut demo = Process::start(hookrail().arg("demo"));
    run(Command::new("sh").args(["-c", &demo.wait_line("curl ")]).env("no_proxy", "*")).ok();
    demo.wait_line("releases:13  verified");
    let link = demo.wait_line("/sign-in");
    let (address, code) = link.trim().trim_start_matches("http://").split_once("/sign-in?").unwrap();
    let signed_in = http::request(address.parse().unwrap(), "POST", "/sign-in", &[], code.as_bytes()).unwrap();
    assert_eq!(signed_in.headers.get("location"), Some("/"));
    demo.signal(Signal::SIGINT);
    assert!(demo.wait().success());
    assert!(!std::path::Path::new(demo.wait_line("Starting").rsplit(' ').next().unwrap()).exists());
}

#[test]
fn the_commands_that_listen_prints_subscribe_to_it() {
    let worker = Worker::new().no_env("HOOKRAIL_ALLOW_PRIVATE").no_env("HOOKRAIL_ADMIN_TOKEN").start();
    let listener = Process::start(&mut worker.command(&["listen", "--port", "0"]));
    listener.wait_line("hookrail publish");
    let script = Vec::from_iter(listener.text().lines().skip(1).map(String::from)).join("\n");
    let binary = env!("CARGO_BIN_EXE_hookrail");
    run(Command::new("/bin/sh").env_clear().args(["-ec", &format!("hookrail() {{ '{binary}' \"$@\"; }}\n{script}")]))
        .ok();
    listener.wait_line("releases:1 verified (arkvory)");
}

#[test]
fn a_file_is_checked_whole_and_published_in_order_however_it_was_saved() {
    let (worker, api, receiver) = subscribed(json!({"batch": 1000}));
    let publish = |text: &[u8]| run_with_input(&mut worker.command(&words("publish releases --file -")), text);
    let lines = String::from_iter((1..=2500).map(|n| format!(" {{\"action\":\"a\",\"data\":[{n}, 1.10]}} \r\n\r\n")));
    let keyed = |data| format!("{{\"action\":\"a\",\"data\":{data},\"idempotencyKey\":\"k\"}}\n");
    assert_has(&publish(format!("{lines}{{\"acton\":\"a\"}}").as_bytes()).fails(1), "line 5001: acton");
    assert_has(&publish(format!("{}{lines}{}", keyed(1), keyed(2)).as_bytes()).fails(1), "is used on line 1");
    assert_has(&publish(b"{\"action\":\"a\",\"detail\":\"\xe9\"}").fails(1), "not UTF-8");
    assert_has(&publish(&[b' '; 3 << 20]).fails(1), "2 MiB");
    assert_eq!(api.subscription("hook")["head"], "0");

    let ran = publish(format!("\u{feff}{lines}").as_bytes());
    assert_eq!((&*ran.stdout, &*ran.stderr), ("Published 2500 events, releases:1 to releases:2500.\n", ""));
    api.wait_cursor("hook", 2500);
    let bodies = String::from_iter(receiver.requests().into_iter().map(|request| request.body));
    assert!((1..=2500).step_by(100).all(|n| bodies.contains(&format!(r#""id":"releases:{n}","data":[{n}, 1.10]}}"#))));
}

#[test]
fn publish_has_a_flag_for_each_field_and_says_when_nothing_matches() {
    let (worker, _api, receiver) = subscribed(json!({"actions": ["a"]}));
    let all = words(
        "publish releases --action a --artifact-id 7 --detail d --project p --idempotency-key k --data [1.10] --json",
    );
    (0..2).for_each(|_| assert_eq!(worker.cli(&all).ok(), "{\"id\":\"releases:1\",\"sequence\":\"1\"}\n"));
    assert!(receiver.wait(1)[0].body.ends_with(r#""artifactId":"7","detail":"d","project":"p","data":[1.10]}"#));
    assert_has(&worker.cli(&words("publish releases --action b")).stderr, "No subscription matches");
    assert_has(&worker.cli(&words("publish releases --action a --data {")).fails(1), "--data");
    worker.cli(&words("publish releases")).fails(2);
}

#[test]
fn every_management_call_has_a_command() {
    let (worker, receiver) = (Worker::new().start(), Receiver::answering(|_| Reply::new(400, &[], "no\x1b[2Jway")));
    let cli = |line: &str| worker.cli(&words(line));
    let json = |line: &str| serde_json::from_str::<Value>(&cli(&format!("{line} --json")).ok()).unwrap();
    let add = format!(
        "subscription add --id ci --repository releases --url {} --actions a,b.* --retry-first 1h --header X-Key:k",
        receiver.url()
    );
    assert_has(&cli(&add).ok(), "whsec_");
    assert_has(&cli(&add).fails(1), "already used");
    (0..2).for_each(|_| _ = cli("publish releases --action a").ok());
    worker.wait_log("webhook.step_failed");

    let status = cli("status").ok();
    ["failing", "http_4xx", "in 60 min", "no\\u{1b}[2Jway", "hookrail skip ci 1", "hookrail retry ci"].iter().for_each(
        |part| {
            assert_has(&status.replace("in 59 min", "in 60 min"), part);
        },
    );
    assert_has(&cli("test ci").fails(1), "http_4xx");
    assert_has(&cli("attempts ci --outcome failure").ok(), "webhook.test");
    assert_has(&cli("pause ci").ok(), "hookrail resume ci");
    ["skip ci 1", "skip ci 2", "parked discard ci 2", "retry ci"].iter().for_each(|line| _ = cli(line).ok());
    assert_eq!(json("parked list ci")["items"][0]["sequence"], "1");
    receiver.answer_status(204);
    assert_has(&cli("parked retry ci 1").ok(), "Delivered");
    ["parked retry ci --all", "replay ci --after 1", "resume ci", "subscription rotate-secret ci"]
        .iter()
        .for_each(|line| _ = cli(line).ok());
    assert_eq!(receiver.wait_accepted(2).header("x-key"), "k");

    let edited = json("subscription edit ci --actions= --retry-limit 3 --header= --name Deploys");
    assert_eq!(
        (&edited["actions"], &edited["retry"]["limit"], &edited["headers"]),
        (&Value::Null, &json!(3), &json!({}))
    );
    assert_eq!(
        json("subscription edit ci --retry-limit=")["retry"],
        json!({"first": "1h", "max": "1h", "limit": null})
    );
    ["subscription list", "subscription show ci"].iter().for_each(|line| assert_has(&cli(line).ok(), "Deploys"));
    assert_has(&cli("changes releases --after 0 --limit 1").ok(), "--after 1");

    let token = json("token create --name look --role read");
    let remote = |line: &str| {
        run(hookrail()
            .args(words(line))
            .env("HOOKRAIL_URL", worker.url())
            .env("HOOKRAIL_TOKEN", token["token"].as_str().unwrap()))
    };
    assert_has(&remote("repository list").ok(), "releases");
    assert_has(&remote("pause ci").fails(1), "a read token may not");
    assert_has(&cli("token list").ok(), "look");
    cli(&format!("token revoke {}", token["id"].as_str().unwrap())).ok();
    assert_has(&remote("status").fails(1), "revoked");

    cli("subscription remove ci").ok();
    cli("repository erase releases").fails(2);
    cli("repository erase releases --yes").ok();
    assert_eq!(json("status"), json!({"items": [], "next": null}));
    assert_has(&cli("completions zsh").ok(), "rotate-secret");
    assert_has(&run(hookrail().args(["status", "--root"]).arg(scratch().path())).fails(1), "no worker runs on");
}

#[test]
fn check_reports_every_problem_at_once_and_sends_nothing() {
    let (worker, receiver) = (Worker::new(), Receiver::start());
    let entry = |id, fields| worker.entry(id, "releases", &receiver, fields);
    worker.declare(&[entry("right", json!({}))]);
    assert_has(&worker.cli(&["check"]).ok(), "will be migrated");

    let short = worker.write("short", "short");
    worker.declare(&[
        entry("a", json!({"url": "ftp://x"})),
        entry("b", json!({"secretFile": short})),
        entry("c", json!({"nextSecretFile": "/absent"})),
    ]);
    worker.write("config/hookrail.toml", "alert-after = \"soon\"\nca-file = \"absent.pem\"");
    let closed = Receiver::closed();
    let worker = worker
        .env("HOOKRAIL_DATABASE_URL", format!("postgres://u@{}/d", closed.address))
        .env("HOOKRAIL_SECRET_KEY", "x");
    let report = worker.cli(&["check"]).fails(1);
    let causes = [
        "alert-after",
        "absent.pem",
        "(a): url",
        "entry b: the secret",
        "nextSecretFile",
        "64 hex",
        "database is unavailable",
    ];
    causes.iter().for_each(|cause| assert_has(&report, cause));
    assert_eq!((report.lines().count(), receiver.connections()), (causes.len(), 0));
}
