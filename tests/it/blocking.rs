//! An output that nobody reads, files that hang, and an actors' thread that is stuck.

use std::path::Path;
use std::process::{Command, Stdio};

use crate::crashes::assert_whole;
use crate::support::*;

/// Opening the file blocks until this process ends, as on a network disk that is away.
fn hang(path: &Path) -> Process {
    const TAKE_A_LEASE: &str = r#"$SIG{IO} = "IGNORE"; $| = 1; open F, "+<", $ARGV[0] or die; 1 until fcntl(F, 1024, 1); print "held\n"; sleep"#;
    let holder = Process::start(Command::new("perl").args(["-e", TAKE_A_LEASE]).arg(path));
    holder.wait_line("held");
    holder
}

#[test]
fn an_output_that_nobody_reads_stops_nothing() {
    let (mut worker, _, receiver) = subscribed(json!({"retry": {"limit": 0}, "order": "none", "concurrency": 16}));
    worker.stop();
    receiver.answer_status(422);
    let (_unread, output) = std::io::pipe().unwrap();
    let mut process = worker.serve().stdout(output).stderr(Stdio::null()).spawn().unwrap();
    let sql = worker.database().connect();
    // Their lines are ten times what the pipe holds.
    sql.run("SELECT hookrail.publish('releases', 'a') FROM generate_series(1, 2000)");
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        receiver.wait(2000);
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(process.id() as i32), Signal::SIGTERM).unwrap();
        eventually("the worker to stop", || process.try_wait().unwrap())
    }));
    _ = process.kill().and(process.wait());
    assert!(outcome.unwrap().success());
}

#[test]
fn the_log_level_leaves_out_all_but_alerts() {
    let (mut worker, _, receiver) = subscribed(json!({"retry": {"first": "50ms", "max": "50ms"}}));
    worker.stop();
    receiver.answer_status(500);
    let worker = worker.env("HOOKRAIL_ALERT_AFTER", "1ms");
    let quiet = Process::start(worker.serve().arg("--log-level=error"));
    worker.database().connect().publish("releases", "a");
    quiet.wait_line("webhook.alert_raised");
    receiver.answer_status(204);
    quiet.wait_line("webhook.alert_cleared");
    assert_eq!(quiet.text().lines().count(), 2, "{}", quiet.text());
    drop(quiet);
    assert_has(&worker.env("HOOKRAIL_LOG_LEVEL", "loud").refuses_to_start(), "HOOKRAIL_LOG_LEVEL");
}

#[test]
fn a_secret_file_that_hangs_holds_up_only_its_own_subscription() {
    let (worker, theirs, healthy) = (Worker::new(), Receiver::start(), Receiver::start());
    let secret = worker.write("slow.secret", worker::SECRET);
    let slow = json!({"secretFile": secret, "timeout": "1s", "retry": never_again()});
    worker.declare(&[
        worker.entry("slow", "releases", &theirs, slow),
        worker.entry("healthy", "releases", &healthy, json!({})),
    ]);
    let (worker, holder) = (worker.start(), hang(&secret));
    worker.api().publish_many("releases", 3);
    assert_whole(&healthy, 3, 0);
    let failing = worker.api().wait_subscription("slow", json!({"errorCode": "secret"}));
    assert_has(failing["reason"].as_str().unwrap(), "could not be read before the timeout");
    drop(holder);
    assert_whole(&theirs, 3, 0);
}

#[test]
fn a_settings_file_that_hangs_stops_neither_deliveries_nor_changes() {
    let (worker, receiver) = (Worker::new(), Receiver::start());
    let settings = worker.write("config/hookrail.toml", "");
    let (worker, holder) = (worker.start(), hang(&settings));
    worker.signal(Signal::SIGHUP);
    worker.api().subscribe("ci", "releases", &receiver, json!({}));
    worker.api().publish_many("releases", 3);
    assert_whole(&receiver, 3, 0);
    assert!(worker.logged("webhook.reloaded").is_empty());
    drop(holder);
    worker.wait_log("webhook.reloaded");
}

#[test]
fn the_heartbeat_outlasts_a_busy_thread_and_ends_for_a_stuck_one() {
    let (first, receiver) = (Worker::new().fragile().start(), Receiver::start());
    let (api, sql) = (first.api(), first.database().connect());
    api.subscribe("ci", "releases", &receiver, json!({}));
    first.wait_started("ci");
    let (stall, began) = (first.crash("sequencer", "stall"), sql.value("SELECT now()"));
    let has_beaten = format!("SELECT heartbeat_at > '{began}'::timestamptz + interval '5 s' FROM hookrail.workers");
    until("five more heartbeats", || sql.value(&has_beaten) == "t");

    let _second = Worker::on(first.database()).start();
    sql.publish("releases", "a");
    receiver.wait_accepted(1);
    std::fs::remove_file(stall).unwrap();
    first.wait_log("worker.leases_lost");
    assert_eq!(receiver.sequences(), [1]);
}
