//! Poolers, and connections that hang.

use crate::crashes::assert_whole;
use crate::support::pgbouncer::PgBouncer;
use crate::support::proxy::Proxy;
use crate::support::*;

#[test]
fn two_workers_behind_pgbouncer_keep_the_order_and_lose_nothing() {
    let mut cluster = Cluster::start();
    let database = cluster.database();
    let pooler = PgBouncer::before(&database);
    let url = database.url_through(pooler.port);
    let mut workers = [(); 2].map(|()| Worker::on(&database).env("HOOKRAIL_DATABASE_URL", &url).start());
    let (sql, receivers) = (Sql::connect(&url), [(); 4].map(|()| Receiver::start()));
    receivers.iter().enumerate().for_each(|(n, receiver)| {
        _ = workers[n % 2].api().subscribe(&format!("s{n}"), "releases", receiver, json!({}))
    });
    for round in 0..40 {
        sql.run(&format!("SELECT hookrail.publish('releases', 'n{}')", 2 * round + 1));
        workers[round % 2].api().publish("releases", &format!("n{}", 2 * round + 2));
    }
    for receiver in &receivers {
        assert_whole(receiver, 80, 0);
        assert!(receiver.requests().iter().all(|request| request.action() == format!("n{}", request.sequence())));
    }
    assert_eq!(workers[1].api().act("s0", "test")["outcome"], "success");
    assert!(workers.iter().all(|worker| !worker.log_text().contains("step_failed")));
    // Nothing of ours stays on a connection that the application gets next.
    (0..8).for_each(|_| assert_eq!(sql.value("SHOW enable_seqscan"), "on"));

    workers[0].stop();
    cluster.crash();
    cluster.resume();
    database.connect().publish("releases", "after");
    receivers.iter().for_each(|receiver| assert_eq!(receiver.wait_accepted(81).action(), "after"));
}

#[test]
fn connections_that_hang_are_given_up_and_replaced() {
    let (database, receiver) = (Database::new(), Receiver::start());
    let proxy = Proxy::to(database.port);
    let worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", database.url_through(proxy.port)).start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.api().publish_many("releases", 500);
    receiver.wait(5);
    proxy.stall();
    database.connect().publish("releases", "a");
    assert_whole(&receiver, 501, 1);
    assert_has(&worker.log_text(), "no answer within");
    worker.wait_health("ok");
}

#[test]
fn a_database_s_own_defaults_change_nothing() {
    let (worker, receiver) = (Worker::new(), Receiver::start());
    let (name, sql) = (&worker.database().name, worker.database().connect());
    for setting in [
        "default_transaction_isolation = serializable",
        "synchronous_commit = off",
        "timezone = 'Asia/Tokyo'",
        "search_path = ''",
        "datestyle = german",
    ] {
        sql.run(&format!("ALTER DATABASE {name} SET {setting}"));
    }
    let worker = worker.start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.api().publish_many("releases", 50);
    assert_whole(&receiver, 50, 0);
    assert!(!worker.log_text().contains("step_failed"));
}

#[test]
fn a_client_that_stops_reading_in_mid_statement_does_not_keep_the_feeds_locked() {
    let database = Database::new();
    assert_frozen_session_is_ended(&database, &database.name);
}

#[test]
fn a_frozen_session_is_ended_too_if_its_login_switches_to_the_owner_s_role() {
    let database = Database::new();
    let (login, owner) = (database.create_role(), &database.name);
    let switch = format!("ALTER ROLE {login} NOINHERIT; GRANT {owner} TO {login}; ALTER ROLE {login} SET role {owner}");
    database.superuser().run(&switch);
    assert_frozen_session_is_ended(&database, &login);
}

fn assert_frozen_session_is_ended(database: &Database, login: &str) {
    let worker = Worker::on(database).env("HOOKRAIL_DATABASE_URL", database.url_as(login)).start();
    let (proxy, sql) = (Proxy::to(database.port), database.superuser());
    let step = "SELECT hookrail.lock_feeds(), pg_sleep(1), repeat('x', 50000000)";
    let mut psql = std::process::Command::new(postgres::program("psql"));
    let _frozen = Process::start(psql.args([&rig::postgres::url(proxy.port, login, &database.name), "-Xc", step]));
    let waits = |event| format!("SELECT FROM pg_stat_activity WHERE usename = '{login}' AND wait_event = '{event}'");
    until("it to have the lock", || !sql.run(&waits("PgSleep")).is_empty());
    proxy.stall();
    until("a publish", || worker.api().post("/repositories/r/events", json!({"action": "a"})).status == 201);
    assert!(sql.run(&waits("ClientWrite")).is_empty());
    worker.wait_health("ok");
}

#[test]
fn the_application_s_timeouts_end_no_migration_or_session_of_ours_on_postgresql_17() {
    let cluster = Cluster::start_17_or_later();
    for is_pooled in [false, true] {
        let database = cluster.database();
        let (name, sql) = (&database.name, database.superuser());
        sql.run(
            "CREATE FUNCTION slow() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(3); END';
             CREATE EVENT TRIGGER slow ON ddl_command_end WHEN TAG IN ('CREATE SCHEMA') EXECUTE FUNCTION slow()",
        );
        // A pooler's own connections are not ours to keep open.
        let idle = (!is_pooled).then_some("idle_session_timeout");
        for timeout in ["transaction_timeout", "statement_timeout"].into_iter().chain(idle) {
            sql.run(&format!("ALTER ROLE {name} SET {timeout} = '2s'"));
        }
        let pooler = is_pooled.then(|| PgBouncer::before(&database));
        let url = database.url_through(pooler.as_ref().map_or(database.port, |pooler| pooler.port));
        let worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", &url).start();
        assert_eq!(worker.api().publish("releases", "a"), 1);
        assert_eq!(worker.api().items("/repositories").len(), 1);
        // The application's sessions keep their timeout, also where they share server connections with ours.
        let application = Sql::connect(&url);
        assert_eq!([(); 8].map(|()| application.value("SHOW transaction_timeout")), ["2s"; 8]);
        if !is_pooled {
            let long_idle = format!(
                "SELECT FROM pg_stat_activity WHERE usename = '{name}' AND state = 'idle' AND state_change < now() - interval '3 s'"
            );
            until("a connection to outlast the timeout", || !sql.run(&long_idle).is_empty());
        }
    }
}

#[test]
fn check_and_the_log_say_when_the_server_s_settings_can_lose_events() {
    let mut cluster = Cluster::start();
    let database = cluster.database();
    for (settings, risky) in [
        ("fsync = off", &["fsync = off"][..]),
        ("fsync = on", &[]),
        ("full_page_writes = off\ndata_sync_retry = on", &["full_page_writes = off", "data_sync_retry = on"]),
    ] {
        cluster.configure(settings);
        cluster.stop();
        cluster.resume();
        let worker = Worker::on(&database);
        let said = worker.cli(&["check"]).ok();
        let checked: Value = serde_json::from_str(&worker.cli(&["check", "--json"]).ok()).unwrap();
        let mut worker = worker.start();
        let logged = worker.logged("worker.not_durable");
        worker.stop();
        assert_eq!(checked["warnings"], json!(field(&logged, "reason")));
        assert_eq!((said.matches("warning:").count(), logged.len()), (risky.len(), risky.len()), "{said}");
        for setting in risky {
            assert_has(&said, &format!("{setting}, so events can be lost"));
        }
    }
}
