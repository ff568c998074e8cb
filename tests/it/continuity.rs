//! Servers that restart, perhaps on older files or as somebody's copy, under workers that may have no root.

use std::process::Command;

use crate::failover::{age_the_last_heartbeat, assert_no_id_has_two_bodies, publish_when_able};
use crate::support::proxy::Proxy;
use crate::support::*;

const STAGING_TOKEN: &str = "the-admin-token-of-staging-0123456789";

/// A server with the subscription `hook`, which has delivered `releases:1`. Its first worker still runs.
struct Production {
    cluster: Cluster,
    database: Database,
    receiver: Receiver,
    worker: Worker,
}

impl Production {
    fn start() -> Self {
        Self::start_after(|_| ())
    }

    /// `prepare` gets the migrated database before any worker does.
    fn start_after(prepare: impl FnOnce(&Database)) -> Self {
        let (cluster, receiver) = (Cluster::start(), Receiver::start());
        let database = cluster.database();
        let worker = Worker::on(&database);
        worker.cli(&["migrate"]).ok();
        prepare(&database);
        let worker = worker.start();
        worker.api().subscribe("hook", "releases", &receiver, json!({}));
        worker.api().wait_cursor("hook", worker.api().publish("releases", "kept"));
        Self { cluster, database, receiver, worker }
    }

    /// Stops the server, and runs a shell command beside its folder `data`.
    fn with_files(&mut self, command: &str) {
        self.cluster.stop();
        run(Command::new("sh").args(["-ec", command]).current_dir(self.cluster.data().join(".."))).ok();
        self.cluster.resume();
    }

    fn back_up(&mut self) {
        self.with_files("cp -a data older");
    }

    fn put_back(&mut self) {
        self.with_files("rm -r data; cp -a older data");
    }

    fn restart_server(&mut self) {
        self.with_files("");
    }

    fn rootless(&self) -> Worker {
        Worker::on(&self.database).start()
    }

    fn deliver(&self, worker: &Worker, action: &str) -> u64 {
        let sequence = publish_when_able(&worker.api(), "releases", action);
        self.receiver.wait_for(|request| request.action() == action);
        sequence
    }
}

/// Aurora denies the function that gives the timeline, and its unlogged tables survive.
fn imitate_aurora(database: &Database) {
    database
        .superuser()
        .run("REVOKE ALL ON FUNCTION pg_current_wal_lsn FROM PUBLIC; ALTER TABLE hookrail.server_start SET LOGGED");
}

fn set_neon_branch(database: &Database, id: &str) {
    database.superuser().run(&format!("ALTER DATABASE {} SET neon.timeline_id = '{id}'", database.name));
}

fn is_held(worker: &Worker) -> bool {
    worker.health().json()["held"] == true
}

#[test]
fn older_files_give_out_no_id_again_under_an_empty_root_or_that_of_a_killed_worker() {
    for prepare in [|_: &Database| (), imitate_aurora] {
        let mut it = Production::start_after(prepare);
        it.worker.stop();
        it.back_up();
        // It is killed long before its next checkpoint, and the one from its clean stop matches the older files.
        it.worker.launch();
        assert_eq!(it.deliver(&it.worker, "lost"), 2);
        it.worker.kill();

        it.put_back();
        let mut rootless = it.rootless();
        let first = it.deliver(&rootless, "under_an_empty_root");
        assert_eq!(rootless.wait_log("worker.history_changed")["reason"], "restart");
        rootless.stop();

        it.put_back();
        it.worker.launch();
        assert!(first > 2 && it.deliver(&it.worker, "under_the_killed_root") > first);
        assert_no_id_has_two_bodies(&it.receiver);
    }
}

#[test]
fn sequences_go_on_without_a_restart_or_under_the_root_of_the_worker_that_stopped_last() {
    let mut it = Production::start();
    it.worker.kill();
    it.rootless().stop();
    it.worker.launch();
    assert_eq!(it.deliver(&it.worker, "no_restart"), 2);
    it.worker.stop();
    it.restart_server();
    it.worker.launch();
    assert_eq!(it.deliver(&it.worker, "stopped_last"), 3);

    // Another worker outlives it, so its root cannot know what came afterwards.
    let mut other = it.rootless();
    it.worker.stop();
    it.back_up();
    assert_eq!(it.deliver(&other, "lost"), 4);
    other.stop();
    it.put_back();
    it.worker.launch();
    assert!(it.deliver(&it.worker, "stopped_first") > 4);
    assert_no_id_has_two_bodies(&it.receiver);
}

#[test]
fn a_database_that_nobody_has_used_starts_at_1_after_any_restart() {
    let mut cluster = Cluster::start();
    let database = cluster.database();
    Worker::on(&database).start().stop();
    cluster.stop();
    cluster.resume();
    assert_eq!(Worker::on(&database).start().api().publish("releases", "a"), 1);
}

#[test]
fn running_workers_prove_continuity_only_all_together() {
    let mut it = Production::start();
    let mut other = it.rootless();
    it.back_up();
    assert_eq!(it.deliver(&other, "all_vouched"), 2);

    // The first worker sleeps through an event that is then lost, and the one that knows of it dies.
    it.with_files("rm -r older; cp -a data older");
    until("both to be back", || {
        [&it.worker, &other].iter().all(|worker| worker.api().post("/repositories/r/events", "[]").status < 500)
    });
    it.worker.signal(Signal::SIGSTOP);
    assert_eq!(publish_when_able(&other.api(), "releases", "lost"), 3);
    other.kill();
    it.put_back();
    it.worker.signal(Signal::SIGCONT);
    assert!(publish_when_able(&it.worker.api(), "releases", "new") > 3);
}

#[test]
fn a_jump_that_lost_nothing_does_not_disturb_a_running_worker() {
    let mut it = Production::start();
    it.worker.stop();
    let (address, gate) = (Proxy::to(it.cluster.port), Gate::default());
    let running = Worker::on(&it.database).env("HOOKRAIL_DATABASE_URL", it.database.url_through(address.port)).start();
    let held = gate.clone();
    it.receiver.answer(move |_| Reply::wait(&held).then(Reply::status(204)));
    it.deliver(&running, "in_flight");

    // A new worker is the first to reach the restarted server.
    address.point_at(postgres::free_port());
    it.restart_server();
    let new = it.rootless();
    address.point_at(it.cluster.port);
    assert_eq!(running.wait_log("worker.history_changed")["reason"], "restart");
    gate.open();
    let next = it.deliver(&new, "next");
    assert!(next > 3);
    assert_eq!(it.receiver.sequences(), [1, 2, next]);
}

#[test]
fn a_fresh_clone_holds_only_at_another_address_under_another_token() {
    for prepare in [|_: &Database| (), imitate_aurora] {
        let it = Production::start_after(prepare);
        let staging =
            |cluster: &Cluster| Worker::on(&it.database.on(cluster)).env("HOOKRAIL_ADMIN_TOKEN", STAGING_TOKEN);
        let (mut clone, mut failover, replica) =
            (it.cluster.base_backup(&[]), it.cluster.base_backup(&[]), it.cluster.replica());
        clone.resume();
        replica.promote();
        for copy in [&clone, &replica] {
            it.database.on(copy).connect().publish("releases", "of_staging");
            assert_has(&staging(copy).cli(&["check"]).fails(1), "hookrail adopt --copy");
            assert!(is_held(&staging(copy).start()));
            assert!(is_held(&Worker::on(&it.database.on(copy)).no_env("HOOKRAIL_ADMIN_TOKEN").start()));
        }
        assert_eq!(it.receiver.count(), 1);

        failover.resume();
        assert!(!is_held(&Worker::on(&it.database.on(&failover)).start()));
        // A server that has not restarted is the original, whoever comes by whatever way.
        let pooler = Proxy::to(it.cluster.port);
        assert!(!is_held(
            &staging(&it.cluster).env("HOOKRAIL_DATABASE_URL", it.database.url_through(pooler.port)).start()
        ));
    }
}

/// This is how Patroni starts a primary that was stopped.
#[test]
fn a_cold_start_as_a_standby_that_is_promoted_holds_only_under_another_token() {
    let mut it = Production::start();
    it.worker.stop();
    let cold_start = |it: &mut Production| {
        age_the_last_heartbeat(&it.database);
        it.with_files("touch data/standby.signal");
        it.cluster.promote();
    };
    cold_start(&mut it);
    let mut same = it.rootless();
    assert!(it.deliver(&same, "after_the_cold_start") > 2);
    assert_eq!(same.wait_log("worker.history_changed")["reason"], "promotion");
    same.stop();
    cold_start(&mut it);
    assert!(is_held(&Worker::on(&it.database).env("HOOKRAIL_ADMIN_TOKEN", STAGING_TOKEN).start()));
}

/// Neon's timeline in the sense of PostgreSQL is always 1.
#[test]
fn another_branch_of_neon_is_another_history() {
    let mut it = Production::start_after(|database| set_neon_branch(database, "main"));
    it.worker.stop();
    set_neon_branch(&it.database, "restored");
    it.restart_server();
    it.worker.launch();
    assert!(it.deliver(&it.worker, "after_the_restore") > 2);
    assert_eq!(it.worker.wait_log("worker.history_changed")["reason"], "promotion");
}

#[test]
fn a_private_database_s_files_jump_in_any_root_but_their_own() {
    let mut old = Worker::with_private_database().start();
    old.api().publish("releases", "a");
    old.stop();
    let mut used = Worker::with_private_database().start();
    used.stop();
    std::fs::remove_dir_all(used.root().join("postgres")).unwrap();
    for new in [Worker::with_private_database(), used] {
        run(Command::new("cp").arg("-a").args(["postgres", "secret.key"]).arg(new.root()).current_dir(old.root())).ok();
        assert!(new.start().api().publish("releases", "b") > 2);
    }
}
