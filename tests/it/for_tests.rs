//! `migrate --for-tests`: the view `hookrail.published` and `hookrail.reset()`, for an application's own tests.

use crate::support::*;

const EVENTS: &str = "/repositories/releases/events";

/// A worker that has not started, on a database with the helpers, and the role that may use them.
fn prepared() -> (Worker, String) {
    let worker = Worker::new();
    let role = worker.database().create_role();
    worker.cli(&["migrate", "--grant", &role, "--for-tests"]).ok();
    (worker, role)
}

fn connect(worker: &Worker, role: &str) -> Sql {
    Sql::connect(&worker.database().url_as(role))
}

#[track_caller]
fn actions(sql: &Sql) -> Vec<String> {
    sql.run("SELECT action FROM hookrail.published").concat()
}

#[track_caller]
fn publish_once(sql: &Sql, repository: &str, action: &str, key: &str) {
    sql.execute("SELECT hookrail.publish($1, $2, idempotency_key => $3)", &[&repository, &action, &key]).unwrap();
}

#[track_caller]
fn wait_for_empty_inbox(worker: &Worker) {
    let owner = worker.database().connect();
    until("the worker to empty the inbox", || owner.run("SELECT FROM hookrail.inbox").is_empty());
}

#[track_caller]
fn assert_no_helpers(sql: &Sql, cause: &str) {
    for statement in ["TABLE hookrail.published", "SELECT hookrail.reset()", "DELETE FROM hookrail.pending_resets"] {
        assert_has(&sql.try_run(statement).unwrap_err(), cause);
    }
}

#[test]
fn the_view_has_every_field_before_and_after_a_worker_has_run() {
    let (worker, role) = prepared();
    let sql = connect(&worker, &role);
    sql.run(r#"SELECT hookrail.publish('z', 'full', '{"b":1,  "a":[]}', 'art', 'det', 'pro', 'once/1', 'k')"#);
    sql.publish("a", "bare");
    let beyond_jsonb = [r#""\u0000""#, r#""\ud800""#, "1e999999"];
    beyond_jsonb.iter().for_each(|data| _ = sql.run(&format!("SELECT hookrail.publish('z', 'odd', '{data}')")));

    let mut expected = vec![
        ["1", "z", "full", "k", r#"{"a": [], "b": 1}"#, r#"{"b":1,  "a":[]}"#, "art", "det", "pro", "once/1"],
        ["2", "a", "bare", "", "", "", "", "", "", ""],
    ];
    let odd = ["3", "4", "5"].into_iter().zip(beyond_jsonb);
    expected.extend(odd.map(|(position, data)| [position, "z", "odd", "", "", data, "", "", "", ""]));
    let query =
        "SELECT position, repository, action, key, data, data_text, artifact_id, detail, project, idempotency_key
                 FROM hookrail.published WHERE published_at <= now()";
    assert_eq!(sql.run(query), expected);
    let worker = worker.start();
    wait_for_empty_inbox(&worker);
    assert_eq!(sql.run(query), expected);
    assert_eq!(sql.value(r#"SELECT action FROM hookrail.published WHERE data @> '{"b": 1}'"#), "full");
}

#[test]
fn a_transaction_sees_its_own_events_last_and_none_that_are_uncommitted_elsewhere() {
    let (worker, role) = prepared();
    let [test, parallel, other] = [(); 3].map(|()| connect(&worker, &role));
    for (sql, action) in [(&test, "own"), (&parallel, "parallel")] {
        sql.run("BEGIN");
        sql.publish("r", action);
    }
    other.publish("r", "committed");
    test.run("SAVEPOINT s; SELECT hookrail.publish('r', 'undone'); ROLLBACK TO s");
    assert_eq!(actions(&test), ["committed", "own"]);
    test.run("ROLLBACK");
    assert_eq!(actions(&test), ["committed"]);
}

#[test]
fn the_view_drops_the_same_repeats_as_a_worker_and_leaves_out_notices_and_erased_events() {
    let (worker, role) = prepared();
    let sql = connect(&worker, &role);
    let calls = [("r", "first", "k"), ("r", "first", "k"), ("r", "conflict", "k"), ("s", "elsewhere", "k")];
    for (repository, action, key) in calls.into_iter().chain([("r", "no-key", ""); 2]) {
        publish_once(&sql, repository, action, key);
    }
    worker.database().connect().run("INSERT INTO hookrail.inbox (repository, action) VALUES ('hookrail', 'notice')");
    assert_eq!(actions(&sql), ["first", "elsewhere", "no-key", "no-key"]);

    let worker = worker.start();
    let api = worker.api();
    api.publish_event("r", json!({"action": "http", "idempotencyKey": "h"}));
    api.delete("/repositories/r/events/1").expect(204);
    api.delete("/repositories/s").expect(204);
    sql.run("BEGIN");
    for (action, key) in [("erased-key", "k"), ("http-key", "h"), ("new", "n")] {
        publish_once(&sql, "r", action, key);
    }
    let expected = ["no-key", "no-key", "http", "new"];
    assert_eq!(actions(&sql), expected);
    sql.run("COMMIT");
    wait_for_empty_inbox(&worker);
    assert_eq!(actions(&sql), expected);
    assert_eq!(field(&api.items("/repositories/r/changes"), "action"), expected);
}

#[test]
fn each_event_is_there_once_while_a_worker_moves_it() {
    let (worker, role) = prepared();
    let (sql, _worker) = (connect(&worker, &role), worker.start());
    let mut expected = Vec::new();
    for number in 0..300 {
        expected.push(number.to_string());
        sql.publish(["a", "b"][number % 2], &expected[number]);
        assert_eq!(actions(&sql), expected);
    }
}

#[test]
fn a_reset_in_an_open_transaction_blocks_nobody_and_rolls_back() {
    let (worker, role) = prepared();
    let [test, parallel, other] = [(); 3].map(|()| connect(&worker, &role));
    publish_once(&other, "r", "left-over", "k");
    for (sql, action) in [(&test, "mine"), (&parallel, "theirs")] {
        sql.run("BEGIN; SET CONSTRAINTS ALL IMMEDIATE");
        sql.publish("r", "early");
        assert_eq!(sql.value("SELECT hookrail.reset()"), "2");
        publish_once(sql, "r", action, "k");
        assert_eq!(actions(sql), [action]);
    }
    worker.cli(&["migrate", "--grant", &role, "--for-tests"]).ok();
    let worker = worker.start();
    assert_eq!(worker.api().publish("r", "http"), 2);
    assert_eq!(actions(&other), ["left-over", "http"]);
    assert_eq!(actions(&test), ["http", "mine"]);

    parallel.run("ROLLBACK");
    assert_eq!(actions(&parallel), ["left-over", "http"]);
    test.run("COMMIT");
    wait_for_empty_inbox(&worker);
    assert_eq!(actions(&other), ["http", "mine"]);
    assert_eq!(field(&worker.api().items("/repositories/r/changes"), "sequence"), ["2", "3"]);
}

#[test]
fn a_committed_reset_empties_the_inbox_but_for_notices_also_with_triggers_off() {
    let (worker, _role) = prepared();
    let sql = worker.database().superuser();
    sql.run("SET session_replication_role = replica");
    sql.run("INSERT INTO hookrail.inbox (repository, action) VALUES ('hookrail', 'notice'), ('r', 'a')");
    assert_eq!(sql.value("SELECT hookrail.reset()"), "1");
    assert_eq!(sql.run("SELECT action FROM hookrail.inbox"), [["notice"]]);
    assert!(sql.run("TABLE hookrail.pending_resets").is_empty());
}

#[test]
fn after_a_reset_a_stuck_subscription_gets_only_later_events_and_with_new_ids() {
    for order in ["feed", "key", "none"] {
        let (worker, role) = prepared();
        let (sql, worker, receiver) = (connect(&worker, &role), worker.start(), Receiver::with_status(500));
        let api = worker.api();
        api.subscribe("hook", "releases", &receiver, json!({"order": order, "retry": never_again()}));
        let event = |action| json!({"action": action, "key": "k", "idempotencyKey": "once"});
        api.post(EVENTS, json!([event("old"), {"action": "old", "key": "k"}])).expect(201);
        let tried = if order == "none" { 2 } else { 1 };
        until("the failures to be recorded", || api.attempts("hook").len() == tried);

        assert_eq!(sql.value("SELECT hookrail.reset()"), "2");
        receiver.answer_status(200);
        assert_eq!(api.publish_event("releases", event("new")), 3);
        assert_eq!(receiver.wait_accepted(3).action(), "new");
        assert_eq!(api.wait_cursor("hook", 3)["backlog"], 0, "{order}");
        assert_eq!(receiver.accepted(), [3], "{order}");
        assert_eq!(actions(&sql), ["new"]);
    }
}

#[test]
fn a_reset_drops_parked_events() {
    let (worker, role) = prepared();
    let (sql, worker, receiver) = (connect(&worker, &role), worker.start(), Receiver::with_status(422));
    let api = worker.api();
    api.subscribe("hook", "releases", &receiver, json!({"retry": {"limit": 0}}));
    api.wait_cursor("hook", api.publish("releases", "a"));
    assert_eq!(api.items("/subscriptions/hook/parked").len(), 1);
    sql.run("SELECT hookrail.reset()");
    assert!(api.items("/subscriptions/hook/parked").is_empty());
}

#[test]
fn a_production_grant_gives_neither_helper() {
    let worker = Worker::new();
    let (tester, production) = (worker.database().create_role(), worker.database().create_role());
    worker.cli(&["migrate", "--grant", &production]).ok();
    let sql = connect(&worker, &production);
    assert_no_helpers(&sql, "does not exist");

    worker.database().connect().run(&format!(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {production}, PUBLIC;
         ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {production} WITH GRANT OPTION"
    ));
    worker.cli(&["migrate", "--grant", &tester, "--for-tests"]).ok();
    worker.cli(&["migrate", "--grant", &production]).ok();
    assert_no_helpers(&sql, "permission denied");
    sql.publish("r", "a");
    let tester = connect(&worker, &tester);
    assert_eq!(actions(&tester), ["a"]);
    assert_has(&tester.try_run("TABLE hookrail.inbox").unwrap_err(), "permission denied");
}

#[test]
fn a_database_that_already_has_subscriptions_is_refused() {
    let (worker, _api, _receiver) = subscribed(json!({}));
    let error = worker.cli(&["migrate", "--for-tests"]).fails(1);
    assert_has(&error, "refused a statement: this database has subscriptions");
    assert_no_helpers(&worker.database().connect(), "does not exist");
}

#[test]
fn the_printed_sql_adds_the_helpers_for_the_owner_even_when_a_superuser_runs_it() {
    let worker = Worker::new();
    worker.cli(&["migrate"]).ok();
    let script = run(hookrail().args(["migrate", "--print-sql", "--for-tests"])).ok();
    // A prepared statement cannot hold several.
    (0..2).for_each(|_| _ = worker.database().superuser().execute(&script, &[]).unwrap());
    let owner = worker.database().connect();
    owner.publish("r", "a");
    assert_eq!(actions(&owner), ["a"]);
    assert_eq!(owner.value("SELECT hookrail.reset()"), "1");
    assert_eq!(worker.start().api().publish("r", "b"), 1);
}

#[test]
fn an_upgrade_drops_the_helpers_and_they_can_be_added_again() {
    let (worker, role) = prepared();
    let (mut worker, receiver) = (worker.start(), Receiver::start());
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.stop();
    // The next version's statement, whose migration alters a column that the view reads.
    let next_version = |flags: &[&str]| {
        let script = run(hookrail().args(["migrate", "--print-sql", "--grant", &role]).args(flags)).ok();
        let migration = "ALTER TABLE hookrail.inbox ALTER detail TYPE varchar;
                         INSERT INTO hookrail.migrations (version) VALUES (latest);";
        let first_step = "IF applied < 1 THEN";
        let script = script.replacen("latest CONSTANT integer := ", "latest CONSTANT integer := 1 + ", 1);
        worker.database().connect().run(&script.replacen(first_step, &format!("{migration} {first_step}"), 1));
    };
    next_version(&[]);
    let sql = connect(&worker, &role);
    sql.publish("r", "a");
    assert_has(&sql.try_run("TABLE hookrail.published").unwrap_err(), "does not exist");
    assert_has(&sql.try_run("SELECT hookrail.reset()").unwrap_err(), "does not exist");

    next_version(&["--for-tests"]);
    assert_eq!(sql.value("SELECT hookrail.reset()"), "1");
    assert!(worker.database().connect().run("TABLE hookrail.inbox").is_empty());
}

#[test]
fn a_dump_without_privileges_does_not_give_a_production_role_the_helpers() {
    let (test, _) = prepared();
    let production = Worker::on(&Database::restored_from(&test.database().dump_with(&["--no-privileges"])));
    let role = production.database().create_role();
    production.cli(&["migrate", "--grant", &role]).ok();
    assert_no_helpers(&connect(&production, &role), "permission denied");
}
