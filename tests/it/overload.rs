//! Floods, slow clients, and many receivers that never answer.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::crashes::assert_whole;
use crate::support::*;

#[test]
fn a_flood_of_publishes_gets_503_in_bounded_memory_and_what_was_accepted_is_there() {
    let worker = Worker::new().start();
    let (api, blocker) = (worker.api(), worker.database().connect());
    let (before, event) =
        (worker.peak_memory(), Value::from(vec![json!({"action": "a", "data": "x".repeat(1_000_000)}); 4]).to_string());
    // While this holds the feeds, publishes can only pile up.
    blocker.run("BEGIN; SELECT hookrail.lock_feeds()");
    let refused = wait::Journal::default();
    let accepted = std::thread::scope(|threads| {
        let calls = [(); 100].map(|()| {
            threads.spawn(|| match api.try_call("POST", "/repositories/releases/events", &event) {
                Ok(answer) if answer.status == 201 => true,
                answer => {
                    refused.push(answer.ok().map(|answer| answer.refused(503)));
                    false
                }
            })
        });
        refused.wait(|refusals| (refusals.len() >= 85).then_some(())).unwrap();
        until("a call that is no publish to be answered", || api.get("/subscriptions").status == 200);
        blocker.run("COMMIT");
        calls.into_iter().filter_map(|call| call.join().unwrap().then_some(())).count()
    });
    assert!(refused.entries().iter().flatten().any(|message| message.contains("too many")));
    assert!(api.publish("releases", "a") > 4 * accepted as u64);
    // 400 MB were offered, and each request that is taken is copied more than once.
    assert!(worker.peak_memory() < before + 250, "{} MiB", worker.peak_memory());
}

#[test]
fn slow_clients_time_out_and_hold_up_nobody() {
    let worker = Worker::new().start();
    let head = format!(
        "POST /api/v1/repositories/r/events HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {}\r\n",
        worker::ADMIN_TOKEN
    );
    let starts = [head.clone(), format!("{head}Content-Length: 16000000\r\n\r\n[")];
    let clients = Vec::from_iter(starts.iter().cycle().take(100).map(|start| {
        let mut client = TcpStream::connect(worker.address()).unwrap();
        client.set_read_timeout(Some(wait::WAIT_LIMIT)).and(client.write_all(start.as_bytes())).unwrap();
        client
    }));
    assert_eq!(worker.api().publish("r", "a"), 1);
    for (mut client, status) in clients.into_iter().zip(["408", "503"].iter().cycle()) {
        let mut answer = String::new();
        client.read_to_string(&mut answer).unwrap();
        assert!(answer.starts_with(&format!("HTTP/1.1 {status}")), "{answer}");
    }
}

/// The worker, started under these limits on open files.
pub fn launch_limited(worker: &mut Worker, limits: &str) {
    let (usual, mut shell) = (worker.serve(), Command::new("sh"));
    shell.args(["-c", &format!(r#"{limits} && exec "$0" serve"#)]).arg(usual.get_program());
    worker.launch_with(shell.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?)))));
}

#[test]
fn five_hundred_that_hang_or_never_resolve_do_not_delay_a_healthy_one() {
    let (dns, hanging, healthy) = (Dns::start(), Receiver::answering(|_| Reply::hang()), Receiver::start());
    dns.ignore("silent.test");
    let mut worker = Worker::new().env("HOOKRAIL_DNS_SERVER", dns.address);
    let usual = worker.entry("x", "stuck", &hanging, json!({"retry": never_again()}));
    let hangs = (0..500).map(|n| with(usual.clone(), json!({"id": format!("hangs-{n}")})));
    let unresolved = (0..500)
        .map(|n| with(usual.clone(), json!({"id": format!("name-{n}"), "url": format!("https://n{n}.silent.test/")})));
    let authority = Authority::new();
    let named = Receiver::with_tls(&authority.issue(&["healthy.test"]));
    dns.set("healthy.test", &["127.0.0.1"]);
    worker.write("config/ca.pem", authority.pem());
    worker.write("config/hookrail.toml", "ca-file = \"ca.pem\"");
    let well = [
        worker.entry("healthy", "releases", &healthy, json!({})),
        worker.entry("named", "releases", &named, json!({"url": named.url_at("healthy.test")})),
    ];
    worker.declare(&Vec::from_iter(hangs.chain(unresolved).chain(well)));
    // Too few for them, unless the worker raises it.
    launch_limited(&mut worker, "ulimit -Sn 256");

    worker.api().publish("stuck", "a");
    hanging.wait(500);
    worker.api().publish_many("releases", 5);
    assert_whole(&healthy, 5, 0);
    assert_whole(&named, 5, 0);
    assert!(hanging.open_connections() > 0, "the healthy ones came only after the others had timed out");
    assert!(!worker.log_text().contains("\"internal\""));
}

#[test]
fn running_out_of_file_descriptors_is_our_fault_and_not_the_receiver_s() {
    let (mut worker, gate) = (Worker::new(), Gate::default());
    let held = gate.clone();
    let receiver =
        Receiver::answering(move |_| Reply::wait(&held).then(Reply::new(204, &[("Connection", "close")], "")));
    worker.declare(&Vec::from_iter(
        (0..120).map(|n| worker.entry(&format!("s{n}"), "releases", &receiver, json!({"retry": {"limit": 0}}))),
    ));
    launch_limited(&mut worker, "ulimit -n 200");
    // Fewer than the worker has shared out.
    run(Command::new("prlimit").args(["--nofile=64", &format!("--pid={}", worker.pid())])).ok();
    worker.api().publish("releases", "a");
    worker.wait_log_with("webhook.step_failed", json!({"errorCode": "internal"}));
    gate.open();
    receiver.wait(120);
    // Until the requests have ended, the API may have no descriptor for the database either.
    let sql = worker.database().connect();
    until("every save", || sql.value("SELECT count(*) FROM hookrail.progress WHERE cursor = 1") == "120");
    until("every cursor", || field(&worker.api().items("/subscriptions?limit=1000"), "cursor") == ["1"; 120]);
    assert!(worker.logged("webhook.parked").is_empty());
    assert_eq!(worker.metric("hookrail_attempts_total", &[("outcome", "failure")]), Some(0.0));
}
