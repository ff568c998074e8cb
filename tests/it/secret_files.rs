//! The `_FILE` form of the variables that hold a secret.

use crate::support::postgres::PASSWORD;
use crate::support::smtp::Smtp;
use crate::support::tinyproxy::Tinyproxy;
use crate::support::worker::{ADMIN_TOKEN, SECRET_KEY};
use crate::support::*;

/// Gives the variable as a file, saved as Windows would save it.
fn from_file(worker: Worker, name: &str, value: &str) -> Worker {
    let file = worker.write(name, format!("\u{feff} {value} \r\n\r\n"));
    worker.no_env(name).env(&format!("{name}_FILE"), file.display())
}

#[test]
fn a_worker_and_its_commands_take_every_secret_from_a_file() {
    let (mut first, _, receiver) = subscribed(json!({}));
    first.stop();
    let (smtp, port) = (Smtp::start(), [receiver.address.port()]);
    let ((proxy, proxy_url), (next_proxy, next_url)) = (Tinyproxy::anywhere(&port), Tinyproxy::anywhere(&port));
    let secrets = [
        ("DATABASE_URL", &*first.database().url().replace(&format!(":{}@", *PASSWORD), "@")),
        ("PGPASSWORD", &PASSWORD),
        ("HOOKRAIL_ADMIN_TOKEN", ADMIN_TOKEN),
        ("HOOKRAIL_SECRET_KEY", &"ab".repeat(32)),
        ("HOOKRAIL_OLD_SECRET_KEY", SECRET_KEY),
        ("HOOKRAIL_SMTP_URL", &smtp.url()),
        ("HOOKRAIL_PROXY", &proxy_url),
    ];
    let bare = Worker::on(first.database()).no_env("HOOKRAIL_DATABASE_URL").env("HOOKRAIL_MAIL_FROM", "a@b.example");
    let worker = secrets.iter().fold(bare, |worker, (name, value)| from_file(worker, name, value)).start();
    assert_has(&worker.cli(&["check"]).ok(), "Mail server: it answers");
    worker.cli(&["publish", "releases", "--action", "a"]).ok();
    receiver.wait_accepted(1);
    assert_eq!(proxy.wait_tunnels(&receiver.address.to_string(), 1), 1);

    // The proxy is one of the settings that change without a restart.
    worker.write("HOOKRAIL_PROXY", next_url);
    worker.wait_log("webhook.reloaded");
    worker.cli(&["publish", "releases", "--action", "a"]).ok();
    assert_eq!(next_proxy.wait_tunnels(&receiver.address.to_string(), 1), 1);

    let made = worker.cli(&["token", "create", "--name", "reader", "--role", "read", "--json"]).ok();
    let token = serde_json::from_str::<Value>(&made).unwrap()["token"].as_str().unwrap().to_owned();
    let worker = from_file(worker, "HOOKRAIL_TOKEN", &token);
    assert_has(&worker.cli(&["subscription", "list"]).ok(), "hook");
    worker.cli(&["pause", "hook"]).fails(1);
}

#[test]
fn a_secret_file_that_cannot_be_used_stops_the_start_and_is_not_quoted() {
    let worker = Worker::new();
    let (empty, two_lines) = (worker.write("empty", " \n"), worker.write("two-lines", "hunter2\nhunter2\n"));
    let files = [("hunter2".into(), "cannot read"), (empty, "is empty"), (two_lines, "has more than one line")];
    for name in ["DATABASE_URL", "ADMIN_TOKEN", "SECRET_KEY", "OLD_SECRET_KEY", "SMTP_URL", "PROXY"] {
        let (plain, variable) = (format!("HOOKRAIL_{name}"), format!("HOOKRAIL_{name}_FILE"));
        for (file, problem) in &files {
            let said = run(worker.serve().env_remove(&plain).env(&variable, file)).fails(1);
            assert!(said.contains(problem) && said.contains(&variable) && !said.contains("hunter2"), "{said}");
        }
        let said = run(worker.serve().env(&plain, "hunter2").env(&variable, "hunter2")).fails(1);
        assert_has(&said, &format!("{plain} and {variable} are both set"));
    }
    assert!(!worker.root().join("postgres").exists());
}
