//! Dumps that are restored, and databases that are moved.

use crate::failover::{assert_no_id_has_two_bodies, microseconds, publish_when_able};
use crate::support::*;

#[test]
fn the_same_dump_restored_twice_under_its_own_root_gives_out_no_id_again() {
    let (mut worker, api, receiver) = subscribed(json!({}));
    api.publish("releases", "kept");
    api.wait_cursor("hook", 1);
    // This feed is ahead of the clock.
    worker.cli(&["advance", "far", "--to", "90000000000000000"]).ok();
    let dump = worker.database().dump();
    let mut given = Vec::new();
    for round in 0..3 {
        let restored = (round > 0).then(|| Database::restored_from(&dump));
        if let Some(restored) = &restored {
            worker = worker.env("HOOKRAIL_DATABASE_URL", restored.url()).start();
        }
        given.push(["releases", "far", "unknown"].map(|name| worker.api().publish(name, &format!("round{round}"))));
        worker.api().wait_cursor("hook", given[round][0]);
        assert_eq!(worker.health().json()["status"], "ok");
        worker.stop();
    }
    assert!(given.windows(2).all(|pair| (0..3).all(|feed| pair[0][feed] < pair[1][feed])), "{given:?}");
    assert_eq!(receiver.count(), 4);
    assert_no_id_has_two_bodies(&receiver);
    assert_eq!(field(&worker.logged("worker.history_changed"), "reason"), ["restore", "restore"]);
}

#[test]
fn a_running_worker_goes_on_when_a_dump_is_restored_under_it() {
    let (worker, receiver) = (Worker::new().no_env("HOOKRAIL_ADMIN_TOKEN").start(), Receiver::start());
    let (api, database) = (worker.api(), worker.database());
    api.subscribe("hook", "releases", &receiver, json!({}));
    let (whole, rows) = (database.dump(), database.dump_with(&["--data-only"]));
    let tables = "SELECT string_agg('hookrail.' || tablename, ', ') FROM pg_tables WHERE schemaname = 'hookrail'";
    let empty = format!("TRUNCATE {};", database.connect().value(tables));
    let mut last = api.publish("releases", "lost");
    for (round, (clear, dump)) in [("DROP SCHEMA hookrail CASCADE;", whole), (&empty, rows)].into_iter().enumerate() {
        api.wait_cursor("hook", last);
        // Our locks may be in the way of the restore's, and either side may be picked to give way.
        until("the restore", || database.try_restore(&format!("{clear}\n{dump}")).code == Some(0));
        let next = publish_when_able(&api, "releases", &format!("round{round}"));
        assert!(next > last);
        receiver.wait_accepted(next);
        last = next;
    }
    assert_no_id_has_two_bodies(&receiver);
}

#[test]
fn a_restore_that_has_not_finished_is_left_alone() {
    let (worker, _, _receiver) = subscribed(json!({}));
    let section = |name| worker.database().dump_with(&["--section", name]);
    let restoring = Database::restored_from(&section("pre-data"));
    assert_has(&Worker::on(&restoring).refuses_to_start(), "let its restore finish");
    restoring.restore(&section("data"));
    restoring.restore(&section("post-data"));
    Worker::on(&restoring).start().api().subscription("hook");
}

#[test]
fn a_move_by_logical_replication_goes_on_in_order() {
    let (mut source, receiver) = (Cluster::start(), Receiver::start());
    source.configure("wal_level = logical");
    source.stop();
    source.resume();
    let old = source.database();
    let mut worker = Worker::on(&old).start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    (1..=5).for_each(|n| old.connect().publish("releases", &format!("n{n}")));
    (0..5).for_each(|_| _ = worker.api().publish("other", "a"));
    worker.api().wait_cursor("hook", 5);
    worker.api().act("hook", "test");
    worker.stop();
    old.connect().publish("releases", "n6");

    let new = Database::restored_from(&old.dump_with(&["--schema-only"]));
    old.superuser().run("CREATE PUBLICATION everything FOR ALL TABLES");
    let (mover, from) = (new.superuser(), old.url_as("postgres"));
    mover.run(&format!("CREATE SUBSCRIPTION move CONNECTION '{from}' PUBLICATION everything"));
    until("the copy", || mover.value("SELECT bool_and(srsubstate IN ('r', 's')) FROM pg_subscription_rel") == "t");
    mover.run("DROP SUBSCRIPTION move");
    // The application is quicker than the worker, and the inbox's ids begin again at 1.
    (7..=8).for_each(|n| new.connect().publish("releases", &format!("n{n}")));

    let before = microseconds();
    let worker = worker.env("HOOKRAIL_DATABASE_URL", new.url()).start();
    receiver.wait_for(|request| request.action() == "n8");
    new.connect().publish("releases", "n9");
    assert!(receiver.wait_for(|request| request.action() == "n9").sequence() > before);
    let actions = Vec::from_iter(receiver.requests().iter().filter(|it| it.sequence() > 0).map(Request::action));
    assert_eq!(actions, Vec::from_iter((1..=9).map(|n| format!("n{n}"))));
    worker.api().subscribe("another", "releases", &receiver, json!({}));
    assert_eq!(worker.api().act("hook", "test")["outcome"], "success");
}

#[test]
fn a_dump_of_the_schema_alone_starts_as_a_new_installation() {
    let (original, api, _receiver) = subscribed(json!({}));
    api.publish("releases", "a");
    let current = original.database().dump_with(&["--schema-only", "--no-privileges"]);
    let first = std::fs::read_to_string(project("migrations/0001_initial.sql")).unwrap();
    let first = format!(
        "CREATE SCHEMA hookrail; {first} DELETE FROM hookrail.meta;
         CREATE TABLE hookrail.migrations (version integer PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());"
    );
    for dump in [current, first] {
        let (worker, receiver) = (Worker::on(&Database::restored_from(&dump)), Receiver::start());
        worker.cli(&["check"]).ok();
        let worker = worker.start();
        worker.api().subscribe("hook", "releases", &receiver, json!({}));
        worker.database().connect().publish("releases", "a");
        receiver.wait_accepted(1);
        let open = "SELECT FROM pg_proc WHERE pronamespace = 'hookrail'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')";
        assert!(worker.database().connect().run(open).is_empty());
    }
}

#[test]
fn a_file_s_subscription_that_is_newer_than_the_dump_gets_what_was_published_after_the_restore() {
    let (mut original, receiver) = (Worker::new().start(), Receiver::start());
    original.api().publish("releases", "before");
    original.stop();
    let worker = Worker::on(&Database::restored_from(&original.database().dump()));
    let sql = worker.database().connect();
    worker.cli(&["adopt"]).ok();
    sql.publish("releases", "after");
    let newer = worker.entry("newer", "releases", &receiver, json!({}));
    worker.declare(std::slice::from_ref(&newer));
    let mut worker = worker.start();
    assert_eq!(receiver.wait(1)[0].action(), "after");

    // One that is added long after the restore is simply new.
    worker.stop();
    sql.run("UPDATE hookrail.meta SET rejoined_at = rejoined_at - interval '11 minutes'");
    let late = Receiver::start();
    worker.declare(&[newer, worker.entry("late", "releases", &late, json!({}))]);
    worker.launch();
    late.wait_accepted(worker.api().publish("releases", "next"));
    assert_eq!(late.count(), 1);
}

#[test]
fn old_files_of_the_database_or_none_at_all_give_out_no_id_again() {
    let (worker, receiver) = (Worker::with_private_database(), Receiver::start());
    worker.declare(&[worker.entry("hook", "releases", &receiver, json!({}))]);
    let (data, backup) = (worker.root().join("postgres"), worker.root().join("backup"));
    let copy = |from, to| run(std::process::Command::new("cp").arg("-a").args([from, to])).ok();
    let mut worker = worker;
    let mut publish = |action: &str| {
        worker.launch();
        let sequence = worker.api().publish("releases", action);
        worker.api().wait_cursor("hook", sequence);
        worker.stop();
        sequence
    };
    assert_eq!(publish("kept"), 1);
    copy(&data, &backup);
    assert_eq!(publish("lost"), 2);

    std::fs::remove_dir_all(&data).unwrap();
    copy(&backup, &data);
    let restored = publish("restored");
    assert_eq!(publish("restarted"), restored + 1);
    std::fs::remove_dir_all(&data).unwrap();
    assert!(restored > 2 && publish("empty") > restored + 1);
    assert_no_id_has_two_bodies(&receiver);
}

#[test]
fn a_recent_snapshot_is_noticed_by_the_root_of_a_worker_that_was_killed() {
    let original = Cluster::start();
    let database = original.database();
    let mut worker = Worker::on(&database).start();
    worker.api().publish("releases", "kept");
    let mut snapshot = original.base_backup(&[]);
    assert_eq!(worker.api().publish("releases", "lost"), 2);
    let last_move = database.connect().value("SELECT max(moved) FROM hookrail.feeds");
    let saved = || std::fs::read_to_string(worker.root().join("checkpoints")).unwrap_or_default();
    until("the checkpoint", || saved().contains(&format!("\"last_move\":{last_move},")));
    worker.kill();
    snapshot.resume();
    let worker = worker.env("HOOKRAIL_DATABASE_URL", database.on(&snapshot).url()).start();
    assert!(worker.api().publish("releases", "new") > 2);
}

#[test]
fn a_root_notices_a_restore_although_others_have_published_since() {
    let mut original = Cluster::start();
    let database = original.database();
    let mut knowing = Worker::on(&database).start();
    knowing.api().publish("releases", "kept");
    let mut snapshot = original.base_backup(&[]);
    knowing.api().publish_many("releases", 10);
    knowing.restart();
    // This shutdown cannot ask for the newest event, and must not forget the one that it knew.
    original.crash();
    knowing.stop();

    snapshot.resume();
    let unknowing = Worker::on(&database.on(&snapshot)).start();
    (0..3).for_each(|_| _ = unknowing.api().publish("other", "a"));
    let mut knowing = knowing.env("HOOKRAIL_DATABASE_URL", database.on(&snapshot).url()).start();
    let next = knowing.api().publish("releases", "new");
    assert!(next > 11);

    // An event that was removed on purpose is not a lost one.
    knowing.stop();
    assert_eq!(unknowing.api().delete("/repositories/releases").status, 204);
    knowing.launch();
    assert_eq!(knowing.api().publish("releases", "again"), next + 1);
}

#[test]
fn a_root_with_a_private_database_can_be_moved_without_a_jump() {
    let mut old = Worker::with_private_database().start();
    old.api().publish("releases", "a");
    old.stop();
    let age = "psql \"$DATABASE_URL\" -c \"UPDATE hookrail.meta SET last_heartbeat_at = now() - interval '1 hour'\"";
    old.cli(&["database-url", "--", "sh", "-c", age]).ok();
    let new = Worker::with_private_database();
    run(std::process::Command::new("cp").arg("-a").arg(old.root().join(".")).arg(new.root())).ok();
    assert_eq!(new.start().api().publish("releases", "b"), 2);
}
