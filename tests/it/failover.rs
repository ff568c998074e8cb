//! Promotions of real streaming replicas, and other servers that start from a primary's files.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::support::pgbouncer::PgBouncer;
use crate::support::proxy::Proxy;
use crate::support::*;

/// A sequence that was given out before now cannot be above this.
pub fn microseconds() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64
}

#[track_caller]
pub fn assert_no_id_has_two_bodies(receiver: &Receiver) {
    let mut bodies = HashMap::new();
    for request in receiver.requests() {
        assert_eq!(*bodies.entry(request.id().to_owned()).or_insert(request.json()), request.json());
    }
}

/// Publishes, however long the worker takes to find its database.
#[track_caller]
pub fn publish_when_able(api: &Api, repository: &str, action: &str) -> u64 {
    let event = json!({"action": action, "idempotencyKey": action});
    eventually("a publish", || {
        api.post(&format!("/repositories/{repository}/events"), &event).json()["sequence"].as_str()?.parse().ok()
    })
}

pub fn age_the_last_heartbeat(database: &Database) {
    database.connect().run("UPDATE hookrail.meta SET last_heartbeat_at = last_heartbeat_at - interval '11 minutes'");
}

struct Pair {
    primary: Cluster,
    replica: Cluster,
    database: Database,
    /// The name by which workers reach whichever is the primary.
    address: Proxy,
}

impl Pair {
    fn start() -> Self {
        let primary = Cluster::start();
        let (database, replica) = (primary.database(), primary.replica());
        Self { address: Proxy::to(primary.port), primary, replica, database }
    }

    fn worker(&self) -> Worker {
        Worker::on(&self.database).env("HOOKRAIL_DATABASE_URL", self.database.url_through(self.address.port))
    }

    fn lose_what_follows(&self) {
        self.replica.catch_up_with(&self.primary);
        self.replica.fall_behind();
    }

    fn fail_over(&mut self) {
        self.primary.crash();
        self.address.point_at(self.replica.port);
        self.replica.promote();
    }
}

#[test]
fn events_that_follow_a_lossy_promotion_arrive_under_unused_ids() {
    let (mut pair, gate) = (Pair::start(), Gate::default());
    let (worker, idle, fresh) = (pair.worker().start(), Receiver::start(), Receiver::start());
    let stop_at_20 = gate.clone();
    let sending = Receiver::answering(move |request| match request.sequence() {
        20 => Reply::wait(&stop_at_20).then(Reply::status(204)),
        _ => Reply::status(204),
    });
    let api = worker.api();
    api.subscribe("sending", "releases", &sending, json!({}));
    api.subscribe("idle", "releases", &idle, json!({}));
    api.publish_many("releases", 10);
    ["sending", "idle"].into_iter().for_each(|id| _ = api.wait_cursor(id, 10));

    pair.lose_what_follows();
    api.publish_many("releases", 100);
    api.subscribe("lost", "unknown", &fresh, json!({}));
    api.publish("unknown", "lost");
    idle.wait(110);
    sending.wait(20);
    fresh.wait(1);
    let before = microseconds();
    pair.fail_over();
    gate.open();

    let later = Vec::from_iter((0..50).map(|n| publish_when_able(&api, "releases", &format!("later{n}"))));
    assert!(later[0] > before && later[49] == later[0] + 49 && later[49] < 1 << 53);
    for receiver in [&sending, &idle] {
        receiver.wait_accepted(later[49]);
        assert!(receiver.sequences().ends_with(&later));
        assert_no_id_has_two_bodies(receiver);
    }
    // The repository and the subscription that only the lost history knew.
    api.get("/subscriptions/lost").expect(404);
    api.subscribe("again", "unknown", &fresh, json!({}));
    let again = api.publish("unknown", "again");
    assert_eq!((fresh.wait_accepted(again).action(), fresh.count()), ("again".into(), 2));
    assert!(again > before);

    assert_eq!(field(&worker.logged("worker.history_changed"), "reason"), ["promotion"]);
    assert_eq!(api.wait_cursor("sending", later[49])["backlog"], 0);
    worker.wait_health("ok");
}

#[test]
fn delivery_goes_back_only_once_although_the_worker_is_slow_to_notice_a_promotion() {
    let (mut pair, receiver) = (Pair::start(), Receiver::start());
    let worker = pair.worker().start();
    let api = worker.api();
    receiver.answer_status(500);
    api.subscribe("hook", "releases", &receiver, json!({}));
    api.publish_many("releases", 2);
    receiver.wait(1);

    // The lost history has another epoch, as after a replay or a move to another worker.
    pair.lose_what_follows();
    let (before_promotion, after_promotion) = (Gate::default(), Gate::default());
    let (gate, firsts) = (before_promotion.clone(), AtomicUsize::new(0));
    receiver.answer(move |request| match request.sequence() {
        1 => {
            firsts.fetch_add(1, Ordering::SeqCst);
            Reply::status(204)
        }
        _ if firsts.load(Ordering::SeqCst) < 2 => Reply::status(500),
        _ => Reply::wait(&gate).then(Reply::status(204)),
    });
    api.wait_cursor("hook", 1);
    api.post("/subscriptions/hook/replay", json!({"after": "0"})).expect(200);
    until("the replay to reach event 2", || {
        receiver.accepted().starts_with(&[1, 1]) && receiver.sequences().ends_with(&[1, 2])
    });
    let sent_before = receiver.count();
    let gate = after_promotion.clone();
    receiver.answer(move |_| Reply::wait(&gate).then(Reply::status(204)));

    // While the feeds are locked, the sequencer cannot examine the promoted replica.
    pair.primary.crash();
    pair.replica.promote();
    let holder = pair.database.on(&pair.replica).connect();
    holder.run("BEGIN; SELECT hookrail.lock_feeds()");
    pair.address.point_at(pair.replica.port);
    before_promotion.open();
    until("the subscription to load its progress", || {
        let failures = worker.logged("webhook.step_failed");
        receiver.count() > sent_before || field(&failures, "reason").iter().any(|it| it.contains("just restarted"))
    });
    holder.run("ROLLBACK");
    worker.wait_log("webhook.stopped");
    after_promotion.open();
    api.wait_cursor("hook", 2);
    assert_eq!(receiver.sequences()[sent_before..], [1, 2]);
}

#[test]
fn idle_workers_behind_a_pooler_notice_a_promotion_and_raise_the_floor_once() {
    let (mut pair, receiver) = (Pair::start(), Receiver::start());
    let mut behind = pair.database.clone();
    behind.port = pair.address.port;
    let pooler = PgBouncer::before(&behind);
    let workers = [(); 2].map(|()| pair.worker().env("HOOKRAIL_DATABASE_URL", behind.url_through(pooler.port)).start());
    workers[0].api().subscribe("hook", "releases", &receiver, json!({}));
    pair.lose_what_follows();
    workers[1].api().publish("releases", "lost");
    workers[0].api().wait_cursor("hook", 1);
    pair.fail_over();

    let floors = workers.each_ref().map(|worker| worker.wait_log("worker.history_changed")["sequenceFloor"].clone());
    assert_eq!(floors[0], floors[1]);
    pair.database.on(&pair.replica).connect().publish("releases", "later");
    let later = receiver.wait_for(|request| request.action() == "later");
    assert_eq!((later.sequence() - 1).to_string(), floors[0]);
}

#[test]
fn a_file_s_subscription_that_only_the_lost_history_knew_misses_no_later_event() {
    let (mut pair, receiver) = (Pair::start(), Receiver::start());
    let worker = pair.worker().start();
    pair.lose_what_follows();
    worker.declare(&[worker.entry("hook", "releases", &receiver, json!({}))]);
    worker.wait_started("hook");
    worker.signal(Signal::SIGSTOP);
    // Even an immediate shutdown of PostgreSQL waits for a client that froze while it was logging in.
    pair.address.point_at(pair.replica.port);
    pair.address.cut();
    pair.fail_over();
    pair.database.on(&pair.replica).connect().publish("releases", "before_the_worker_is_back");
    worker.signal(Signal::SIGCONT);
    assert_eq!(receiver.wait(1)[0].action(), "before_the_worker_is_back");
}

#[test]
fn an_sql_event_whose_sequencing_alone_was_lost_repeats_under_a_new_id() {
    let (mut pair, receiver) = (Pair::start(), Receiver::start());
    let mut worker = pair.worker().start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.stop();
    pair.database.connect().publish("releases", "committed");
    pair.lose_what_follows();
    worker.launch();
    worker.api().wait_cursor("hook", 1);
    pair.fail_over();
    let [first, second] = receiver.wait(2).try_into().ok().unwrap();
    assert_eq!((first.action(), second.action()), ("committed".into(), "committed".into()));
    assert_ne!(first.id(), second.id());
}

#[test]
fn an_old_primary_that_still_answers_reads_makes_no_event_be_skipped() {
    let (pair, receiver) = (Pair::start(), Receiver::start());
    let worker = pair.worker().start();
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, json!({}));
    pair.database.connect().publish("releases", "before");
    api.wait_cursor("hook", 1);
    pair.lose_what_follows();
    pair.replica.promote();
    pair.address.point_at(pair.replica.port);
    // Only the sequencer's connection moves.
    let sequencers = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'hookrail'
                      AND query LIKE '%pg_current_snapshot()::text%'";
    until("the sequencer to be cut off", || !pair.primary.superuser().run(sequencers).is_empty());
    pair.database.on(&pair.replica).connect().publish("releases", "after");
    assert_eq!(receiver.wait(2)[1].action(), "after");
    worker.wait_log("worker.history_changed");
}

#[test]
fn a_new_worker_goes_on_after_a_promotion_only_if_the_last_heartbeat_is_recent() {
    let (primary, receiver) = (Cluster::start(), Receiver::start());
    let database = primary.database();
    let mut original = Worker::on(&database).start();
    original.api().subscribe("hook", "releases", &receiver, json!({}));
    original.stop();
    database.connect().publish("releases", "waiting");
    let (recent, old) = (primary.replica(), primary.replica());
    recent.promote();
    old.promote();
    age_the_last_heartbeat(&database.on(&old));

    let mut held = Worker::on(&database.on(&old)).start();
    assert_eq!(held.wait_log("worker.history_changed")["held"], true);
    // Its own heartbeats do not make the database look recent.
    held.restart();
    assert_eq!((held.health().json()["held"].clone(), receiver.count()), (json!(true), 0));

    let going_on = Worker::on(&database.on(&recent)).start();
    assert!(receiver.wait(1)[0].sequence() > 1);
    going_on.wait_health("ok");
}

#[test]
fn a_point_in_time_recovery_gives_out_no_id_again() {
    let (mut primary, receiver) = (Cluster::start(), Receiver::start());
    let database = primary.database();
    let mut worker = Worker::on(&database).start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    let mut recovered = primary.base_backup(&[]);
    worker.api().publish("releases", "kept");
    worker.api().wait_cursor("hook", 1);
    primary.superuser().run("SELECT pg_create_restore_point('here')");
    worker.api().publish("releases", "lost");
    worker.api().wait_cursor("hook", 2);
    worker.stop();
    primary.crash();

    recovered.configure(&format!("restore_command = 'cp {}/pg_wal/%f %p'", primary.data().display()));
    recovered.configure("recovery_target_name = 'here'\nrecovery_target_action = promote\nhot_standby = off");
    std::fs::write(recovered.data().join("recovery.signal"), "").unwrap();
    recovered.resume();
    age_the_last_heartbeat(&database.on(&recovered));
    let worker = worker.env("HOOKRAIL_DATABASE_URL", database.on(&recovered).url()).start();
    let next = worker.api().publish("releases", "new");
    receiver.wait_accepted(next);
    assert_eq!(field(&worker.api().items("/repositories/releases/changes"), "action"), ["kept", "new"]);
    assert_no_id_has_two_bodies(&receiver);
}

#[test]
fn a_disk_snapshot_raises_the_floor_and_a_crash_does_not() {
    let mut original = Cluster::start();
    let (database, address) = (original.database(), Proxy::to(original.port));
    let mut worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", database.url_through(address.port)).start();
    worker.api().publish("releases", "a");
    original.crash();
    original.resume();
    assert_eq!(publish_when_able(&worker.api(), "releases", "b"), 2);

    // A running worker sees that even a snapshot of a moment ago has gone back.
    let mut snapshot = original.base_backup(&[]);
    assert_eq!(worker.api().publish("releases", "lost"), 3);
    original.crash();
    snapshot.resume();
    address.point_at(snapshot.port);
    let next = publish_when_able(&worker.api(), "releases", "c");
    assert!(next > 3);
    assert_eq!(worker.wait_log("worker.history_changed")["reason"], "recovery");

    // A new worker goes by the last heartbeat.
    worker.stop();
    age_the_last_heartbeat(&database.on(&snapshot));
    snapshot.crash();
    snapshot.resume();
    let new = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", database.url_through(address.port)).start();
    assert!(new.api().publish("releases", "d") > next + 1000);
    new.wait_health("ok");
}

#[test]
fn a_host_that_hides_its_identity_still_starts_and_gives_out_no_id_again() {
    let mut pair = Pair::start();
    pair.database.superuser().run("REVOKE ALL ON FUNCTION pg_control_system, pg_walfile_name FROM PUBLIC");
    let mut worker = pair.worker().start();
    pair.lose_what_follows();
    assert_eq!(worker.api().publish("releases", "lost"), 1);
    worker.stop();
    pair.fail_over();
    assert!(pair.worker().start().api().publish("releases", "new") > 1);
}

#[test]
fn a_standby_is_named_as_one_by_check_and_at_the_start() {
    let pair = Pair::start();
    pair.worker().start().stop();
    pair.replica.catch_up_with(&pair.primary);
    let worker = Worker::on(&pair.database.on(&pair.replica));
    assert_has(&worker.cli(&["check"]).fails(1), "read-only standby");
    assert_has(&worker.refuses_to_start(), "read-only");
    pair.database
        .connect()
        .run(&format!("ALTER DATABASE {} SET default_transaction_read_only = on", pair.database.name));
    assert_has(&pair.worker().cli(&["check"]).fails(1), "read-only for this role");
}

#[test]
fn a_repeated_publish_is_acknowledged_only_once_the_synchronous_standby_has_the_event() {
    let primary = Cluster::start();
    let worker = Worker::on(&primary.database()).start();
    let wait_for = |standby: &str| {
        let sql = primary.superuser();
        sql.run(&format!("ALTER SYSTEM SET synchronous_standby_names = '{standby}'"));
        sql.run("SELECT pg_reload_conf()");
    };
    let publish = || worker.api().post("/repositories/r/events", json!({"action": "a", "idempotencyKey": "k"})).status;
    wait_for("absent");
    until("commits to wait", || {
        !primary.superuser().run("SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep'").is_empty()
    });
    assert_eq!(publish(), 503);
    let sql = worker.database().connect();
    until("the cancel request to leave it committed", || sql.value("SELECT count(*) FROM hookrail.events") == "1");
    assert_eq!(publish(), 503);
    wait_for("");
    until("the repeat to be acknowledged", || publish() == 200);
}
