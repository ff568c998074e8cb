//! Publishing inside the application's transaction.

use crate::support::*;

#[test]
fn an_open_transaction_holds_up_nobody_and_a_rollback_publishes_nothing() {
    let (worker, _api, receiver) = subscribed(json!({}));
    let [a, b, c] = [(); 3].map(|()| worker.database().connect());
    for (publisher, action) in [(&a, "a"), (&b, "b"), (&c, "c")] {
        publisher.run("BEGIN");
        publisher.publish("releases", action);
    }
    b.run("COMMIT");
    assert_eq!(receiver.wait(1)[0].action(), "b");
    c.run("ROLLBACK");
    a.run("SAVEPOINT s; SELECT hookrail.publish('releases', 'undone'); ROLLBACK TO s; COMMIT");
    b.publish("releases", "last");
    assert_eq!(Vec::from_iter(receiver.wait(3).iter().map(Request::action)), ["b", "a", "last"]);
    assert_eq!(receiver.sequences(), [1, 2, 3]);
}

#[test]
fn an_http_publish_goes_behind_a_long_inbox() {
    let worker = Worker::new().start();
    worker.database().connect().run("SELECT hookrail.publish('releases', 'a') FROM generate_series(1, 20000)");
    assert_eq!(worker.api().publish("releases", "b"), 20_001);
}

#[test]
fn publishers_with_one_key_neither_wait_nor_fail_at_any_isolation_level() {
    let worker = Worker::new().start();
    for (number, level) in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"].iter().enumerate() {
        let publishers = [(); 3].map(|()| worker.database().connect());
        for (publisher, data) in publishers.iter().zip([1, 1, 2]) {
            publisher.run(&format!("BEGIN ISOLATION LEVEL {level}"));
            publisher.run(&format!("SELECT hookrail.publish('r', 'a', '{data}', idempotency_key => 'k{number}')"));
        }
        publishers.iter().for_each(|publisher| _ = publisher.run("COMMIT"));
        worker.wait_log_with("publish.conflict", json!({"repository": "r", "idempotencyKey": format!("k{number}")}));
    }
    let events = worker.api().items("/repositories/r/changes");
    assert_eq!(Vec::from_iter(events.iter().map(|event| &event["data"])), [1, 1, 1]);
    assert_eq!(worker.logged("publish.conflict").len(), 3);
    worker.wait_metric("hookrail_publish_conflicts_total", &[], 3.0);
    worker.api().post("/repositories/r/events", json!({"action": "a", "data": 1, "idempotencyKey": "k0"})).expect(200);
}

#[test]
fn every_way_to_call_it_resolves() {
    let worker = Worker::new().start();
    let calls = [
        "'r', 'a'",
        "'r', 'a', NULL",
        "'r', 'a', '{\"b\":1,  \"a\":2}'",
        "'r', 'a', jsonb_build_object('b', 1, 'a', 2)",
        "'r', 'a', to_json('text'::text), 'artifact', 'detail', 'project', 'key'",
        "action => 'a', repository => 'r', project => 'web'",
    ];
    let sql = worker.database().connect();
    calls.iter().for_each(|arguments| _ = sql.run(&format!("SELECT hookrail.publish({arguments})")));
    assert_eq!(worker.api().publish("r", "a"), 7);
    let feed = worker.api().get("/repositories/r/changes").body;
    for part in [
        r#""data":{"b":1,  "a":2}"#,
        r#""data":{"a": 2, "b": 1}"#,
        r#""project":"project","data":"text""#,
        r#""project":"web""#,
    ] {
        assert_has(&feed, part);
    }
    assert_eq!(feed.matches("\"data\"").count(), 3);
}

#[test]
fn bad_input_raises_at_once() {
    let worker = Worker::new();
    worker.cli(&["migrate"]).ok();
    let sql = worker.database().connect();
    let refusals = [
        ("'a b', 'a'", "repository must"),
        ("NULL, 'a'", "repository must"),
        ("E'r\\n', 'a'", "repository must"),
        ("'hookrail', 'a'", "reserved"),
        ("'r', '-9'", "action must"),
        ("'r', 'a', '{'", "json"),
        ("'r', 'a', to_json(repeat('x', 1048576))", "1 MiB"),
        ("'r', 'a', repeat('[', 129) || repeat(']', 129)", "128 levels"),
        ("'r', 'a', detail => repeat('é', 1025)", "detail is over"),
    ];
    for (arguments, cause) in refusals {
        assert_has(&sql.try_run(&format!("SELECT hookrail.publish({arguments})")).unwrap_err(), cause);
    }
    sql.run("SELECT hookrail.publish('r', 'a', repeat('[', 128) || to_json(repeat('[', 500)) || repeat(']', 128))");
}

#[test]
fn only_a_granted_role_may_publish_and_it_gets_nothing_else() {
    let worker = Worker::new();
    let database = worker.database().clone();
    let (granted, other) = (database.create_role(), database.create_role());
    worker.cli(&["migrate", "--grant", &granted]).ok();
    database.connect().run(&format!("GRANT USAGE ON SCHEMA hookrail TO {other}"));
    let [granted, other] = [granted, other].map(|role| Sql::connect(&database.url_as(&role)));
    assert_has(&other.try_run("SELECT hookrail.publish('r', 'a')").unwrap_err(), "permission denied");
    for forbidden in [
        "TABLE hookrail.inbox",
        "TABLE hookrail.events",
        "SELECT hookrail.advance('r', 5)",
        "SELECT hookrail.recipients('a', 'tenant')",
    ] {
        assert_has(&granted.try_run(forbidden).unwrap_err(), "permission denied");
    }
    granted.run("SELECT hookrail.publish('r', 'a', '1'::jsonb)");
    assert_eq!(worker.start().api().publish("r", "a"), 2);
}

#[test]
fn an_empty_idempotency_key_is_no_key_by_any_route() {
    let worker = Worker::new().start();
    let (api, sql) = (worker.api(), worker.database().connect());
    (1..=3).for_each(|n| _ = sql.run(&format!("SELECT hookrail.publish('r', 'a', '{n}', idempotency_key => '')")));
    let event = |n: u32| json!({"action": "a", "data": n, "idempotencyKey": ""});
    assert_eq!(api.publish_event("r", event(4)), 4);
    api.post("/repositories/r/events", json!([event(5), event(6)])).expect(201);
    (7..=8).for_each(|n| {
        _ = worker.cli(&["publish", "r", "--action", "a", "--data", &n.to_string(), "--idempotency-key", ""]).ok()
    });
    let lines = worker.write("events.jsonl", format!("{}\n{}\n", event(9), event(10)));
    worker.cli(&["publish", "r", "--file", lines.to_str().unwrap()]).ok();
    let stored = api.items("/repositories/r/changes");
    assert_eq!(Vec::from_iter(stored.iter().map(|event| event["data"].as_u64().unwrap())), through(10));
}

#[test]
fn the_printed_sql_is_one_statement_that_makes_the_schema_and_can_be_run_again() {
    let worker = Worker::new();
    let (role, odd) = (worker.database().create_role(), "o'dd \"$hookrail$ {functions} \\ %s é");
    worker.database().superuser().run(&format!("CREATE ROLE \"{}\"", odd.replace('"', "\"\"")));
    let script = run(hookrail().args(["migrate", "--print-sql", "--grant", &role, "--grant", odd])).ok();
    let sql = worker.database().connect();
    // A prepared statement cannot hold several.
    sql.execute(&script, &[]).unwrap();
    assert_eq!(sql.value(&format!("BEGIN; SET lock_timeout = '7s'; {script} SHOW lock_timeout; COMMIT")), "7s");
    Sql::connect(&worker.database().url_as(&role)).publish("r", "a");
    let may_publish = "SELECT FROM pg_proc WHERE pronamespace = 'hookrail'::regnamespace AND has_function_privilege($1, oid, 'EXECUTE')";
    assert_eq!(sql.execute(may_publish, &[&odd]), Ok(3));
    assert_eq!(
        sql.value("SELECT count(*) FROM pg_tables WHERE tableowner = current_user AND schemaname <> 'hookrail'"),
        "0"
    );
    assert_eq!(worker.start().api().publish("r", "a"), 2);
}
