//! Settings, the root, keys, and the private database.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::postgres::{as_server_user, give_to_server_user, program};
use crate::support::*;

/// `hookrail serve` as a user who is not root, from a place where that user may run it.
fn as_ordinary_user(worker: &Worker) -> (Command, tempfile::TempDir) {
    let (folder, usual) = (scratch(), worker.serve());
    fs::copy(usual.get_program(), folder.path().join("hookrail")).unwrap();
    // Through a shell, which tries again while a fork of this process still has the copy open.
    let mut command = as_server_user("sh");
    command.args(["-c", r#"until "$0" --version >/dev/null 2>&1; do sleep 0.1; done; exec "$0" "$@""#]);
    command.arg(folder.path().join("hookrail")).args(usual.get_args());
    command.env_clear().envs(usual.get_envs().filter_map(|(name, value)| Some((name, value?))));
    (command, folder)
}

#[test]
fn the_private_database_is_durable_and_private_for_an_ordinary_user_too() {
    let mut worker = Worker::with_private_database().no_env("HOOKRAIL_ADMIN_TOKEN");
    give_to_server_user(worker.root());
    let (mut serve, _copy) = as_ordinary_user(&worker);
    worker.launch_with(&mut serve);
    worker.api().publish("releases", "a");
    for file in ["admin.token", "secret.key"] {
        assert_eq!(fs::metadata(worker.root().join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
    let sql = Sql::connect(worker.cli(&["database-url"]).ok().trim());
    assert_eq!(sql.run("SELECT current_setting('fsync'), current_setting('listen_addresses')"), [["on", ""]]);
    worker.kill();
    worker.launch_with(&mut serve);
    assert_eq!(worker.api().publish("releases", "a"), 2);

    // What a command under sudo leaves behind must not lock the worker's user out.
    worker.stop();
    worker.cli(&["advance", "releases", "--to", "10"]).ok();
    worker.launch_with(&mut serve);
    assert_eq!(worker.api().publish("releases", "a"), 11);
}

#[test]
fn it_runs_below_a_closed_folder_with_a_long_odd_name() {
    let worker = Worker::with_private_database();
    fs::set_permissions(worker.root(), Permissions::from_mode(0o700)).unwrap();
    let root = worker.root().join("a b,'c\"".repeat(20)).display().to_string();
    let worker = worker.flag("--root", &root).start();
    assert_eq!(worker.api().publish("releases", "a"), 1);
    let url = worker.cli(&["database-url", "--root", &root]).ok();
    assert_eq!(
        run(Command::new(program("psql")).args([url.trim(), "-XAtc", "SELECT count(*) FROM hookrail.events"])).ok(),
        "1\n"
    );
}

#[test]
fn a_private_database_that_dies_is_started_again() {
    let worker = Worker::with_private_database().start();
    worker.api().publish("releases", "a");
    let lock_file = fs::read_to_string(worker.root().join("postgres/postmaster.pid")).unwrap();
    nix::sys::signal::kill(
        nix::unistd::Pid::from_raw(lock_file.lines().next().unwrap().parse().unwrap()),
        Signal::SIGKILL,
    )
    .unwrap();
    until("a new server", || {
        fs::read_to_string(worker.root().join("postgres/postmaster.pid")).is_ok_and(|now| now != lock_file)
    });
    until("the feed", || worker.api().get("/repositories/releases/changes").json()["head"] == "1");
}

#[test]
fn missing_programs_give_the_install_command() {
    let worker = Worker::with_private_database().flag("--postgres-bin", "/nonexistent");
    assert_has(&worker.refuses_to_start(), "sudo apt-get install postgresql");
    let worker = Worker::with_private_database();
    worker.write("postgres/PG_VERSION", "9\n");
    assert_has(&worker.refuses_to_start(), "made by PostgreSQL 9");
}

#[test]
fn a_root_has_one_worker_and_never_falls_back_to_a_private_database() {
    let mut worker = Worker::new().start();
    assert_has(&worker.refuses_to_start(), "another worker runs");
    assert_has(&worker.cli(&["status"]).ok(), "No subscriptions");
    worker.stop();
    assert_has(&worker.no_env("HOOKRAIL_DATABASE_URL").refuses_to_start(), "has used an external database");
}

#[test]
fn with_a_database_and_two_variables_it_needs_no_writable_disk() {
    let (mut worker, receiver) = (Worker::new(), Receiver::start());
    fs::set_permissions(worker.root(), Permissions::from_mode(0o555)).unwrap();
    let (mut serve, _copy) = as_ordinary_user(&worker);
    for root in [worker.root().to_owned(), worker.root().join("absent")] {
        worker.launch_with(serve.env("HOOKRAIL_ROOT", &root));
        let name = format!("r{}", receiver.count());
        worker.api().subscribe(&name, &name, &receiver, json!({}));
        worker.api().publish(&name, "a");
        worker.api().wait_cursor(&name, 1);
        worker.stop();
    }
    assert_eq!(fs::read_dir(worker.root()).unwrap().count(), 0);
}

#[test]
fn a_setting_comes_from_its_flag_then_its_variable_then_the_file() {
    let host = |worker: &mut Worker| {
        worker.launch();
        worker.stop();
        worker.address().ip().to_string()
    };
    let mut worker = Worker::new().env("HOOKRAIL_LISTEN", "");
    worker.write("config/hookrail.toml", "\u{feff}listen = \"127.0.0.2:0\"\r\n");
    assert_eq!(host(&mut worker), "127.0.0.2");
    let mut worker = worker.env("HOOKRAIL_LISTEN", "127.0.0.3:0");
    assert_eq!(host(&mut worker), "127.0.0.3");
    assert_eq!(host(&mut worker.flag("--listen", "127.0.0.4:0")), "127.0.0.4");
}

#[test]
fn the_example_settings_are_right_with_every_line_in_use() {
    let worker = Worker::new();
    let example = fs::read_to_string(project("config/hookrail.toml")).unwrap();
    let lines =
        example.lines().map(|line| line.strip_prefix('#').filter(|rest| !rest.starts_with(' ')).unwrap_or(line));
    worker.write("config/hookrail.toml", Vec::from_iter(lines).join("\n"));
    worker.declare(&[]);
    let made = worker
        .start()
        .api()
        .post("/subscriptions", json!({"repository": "r", "url": Receiver::start().url()}))
        .expect(201);
    assert_eq!((&made["retry"]["limit"], &made["disableAfter"]), (&json!(3), &json!("24h")));
}

#[test]
fn wrong_settings_are_all_named_and_no_password_is_repeated() {
    let worker = Worker::new().env("HOOKRAIL_ALERT_AFTER", "soon");
    worker.write("config/hookrail.toml", "lisen = \"x\"\nevent-retention = 7\n[defaults]\nretry = { limit = -1 }");
    let reason = worker.refuses_to_start();
    ["line 1: \"lisen\"", "HOOKRAIL_ALERT_AFTER must be", "line 2: event-retention", "retry.limit"]
        .iter()
        .for_each(|part| assert_has(&reason, part));

    let worker = Worker::new().no_env("HOOKRAIL_DATABASE_URL");
    let closed = Receiver::closed();
    let urls = [
        format!("\"postgres://u:hunter2@{}/db\"", closed.address),
        "\"mysql://u:hunter2@h\"".into(),
        "postgres://u:hunter2@h".into(),
    ];
    for (url, cause) in urls.iter().zip(["refused", "postgres://", "line 1"]) {
        worker.write("config/hookrail.toml", format!("database-url = {url}"));
        let reason = worker.refuses_to_start();
        assert!(reason.contains(cause) && !reason.contains("hunter2"), "{reason}");
    }
}

#[test]
fn a_worker_with_the_wrong_key_or_none_refuses_to_start() {
    let (worker, _api, _receiver) = subscribed(json!({}));
    let other = || Worker::on(worker.database());
    assert_has(&other().env("HOOKRAIL_SECRET_KEY", "ab".repeat(32)).refuses_to_start(), "is not the one");
    assert_has(&other().no_env("HOOKRAIL_SECRET_KEY").refuses_to_start(), "HOOKRAIL_SECRET_KEY is not set");
    assert_has(&other().env("HOOKRAIL_SECRET_KEY", "abc").refuses_to_start(), "64 hex digits");
}

#[test]
fn workers_that_start_at_once_migrate_once_and_take_each_other_s_admin_token() {
    let database = Database::new();
    let start = || Worker::on(&database).no_env("HOOKRAIL_ADMIN_TOKEN").start();
    let mut workers =
        std::thread::scope(|threads| [(); 4].map(|()| threads.spawn(start)).map(|thread| thread.join().unwrap()));
    let first = Api { address: workers[1].address(), ..workers[0].api() };
    for token in first.items("/tokens") {
        workers[3].api().delete(&format!("/tokens/{}", token["id"].as_str().unwrap()));
        workers[3].restart();
    }
    first.get("/tokens").refused(401);
    workers[0].restart();
    workers[0].api().get("/tokens").expect(200);
}

#[test]
fn an_unfit_database_is_refused() {
    let latin = Database::with_options("ENCODING 'LATIN1' TEMPLATE template0");
    assert_has(&Worker::on(&latin).refuses_to_start(), "UTF8");
    let worker = Worker::new();
    worker.cli(&["migrate"]).ok();
    worker.database().connect().run("INSERT INTO hookrail.migrations VALUES (1000)");
    assert_has(&worker.refuses_to_start(), "run the newer Hookrail");
}

#[test]
fn a_backup_restores_into_a_new_root_and_advance_keeps_ids_from_coming_again() {
    let (old, receiver) = (Worker::with_private_database().start(), Receiver::start());
    old.api().subscribe("hook", "releases", &receiver, json!({}));
    old.api().publish_many("releases", 2);
    old.api().wait_cursor("hook", 2);
    old.api().act("hook", "pause");
    old.api().publish("releases", "waiting");
    let (dump, key) = (old.root().join("backup"), fs::read(old.root().join("secret.key")).unwrap());
    let url = old.cli(&["database-url"]).ok();
    run(Command::new(program("pg_dump"))
        .args(["--format=custom", "--schema=hookrail", url.trim(), "--file"])
        .arg(&dump))
    .ok();
    old.api().publish("releases", "lost");

    let new = Worker::with_private_database();
    new.write("secret.key", key);
    let restore = format!(
        "{} --no-owner --single-transaction --dbname \"$DATABASE_URL\" {}",
        program("pg_restore").display(),
        dump.display()
    );
    assert_has(&new.cli(&["advance", "--all", "--by", "1000000"]).fails(1), "restore first");
    new.cli(&["database-url", "--", "sh", "-c", &restore]).ok();
    assert_has(&new.cli(&["advance", "--all", "--by", "1000000"]).stderr, "now adopted");
    let new = new.start();
    new.api().act("hook", "resume");
    let next = new.api().publish("releases", "new");
    receiver.wait(4);
    assert!(next > 1_000_003);
    assert_eq!(receiver.sequences(), [1, 2, 3, next]);
}
