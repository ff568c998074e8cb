//! Events that are published in SQL arrive in the order in which their transactions commit.

use crate::support::*;

/// A database with the table `orders`, and a role that may do nothing but write that table and publish.
struct Shop {
    worker: Worker,
    url: String,
}

impl Shop {
    fn on(database: &Database) -> Self {
        let (worker, role) = (Worker::on(database), database.create_role());
        worker.cli(&["migrate", "--grant", &role]).ok();
        database.connect().run(&format!(
            "CREATE TABLE orders (id integer PRIMARY KEY, state text);
             INSERT INTO orders SELECT generate_series(1, 5), 'new';
             GRANT SELECT, UPDATE ON orders TO {role}"
        ));
        Self { worker, url: database.url_as(&role) }
    }

    fn connect(&self) -> Sql {
        Sql::connect(&self.url)
    }

    /// The feed's events. An empty publish returns once the inbox is empty.
    fn events(&self) -> Vec<Value> {
        self.worker.api().post("/repositories/orders/events", "[]");
        self.worker.api().items("/repositories/orders/changes?limit=1000")
    }
}

fn publish(action: &str) -> String {
    format!("SELECT hookrail.publish('orders', '{action}', key => '1');")
}

const WRITE: &str = "UPDATE orders SET state = 'changed' WHERE id = 1;";

/// No worker runs meanwhile, so that it finds both transactions committed.
#[test]
fn the_transaction_that_publishes_first_and_commits_last_comes_last() {
    let mut cluster = Cluster::start();
    cluster.configure("max_prepared_transactions = 2");
    cluster.stop();
    cluster.resume();
    let database = cluster.database();
    let mut shop = Shop::on(&database);
    let (one, two) = (publish("second.1"), publish("second.2"));
    let undone = format!("SAVEPOINT s; {} ROLLBACK TO s;", publish("undone"));
    let ways = [
        (format!("BEGIN; {one} {two}"), "COMMIT"),
        (format!("BEGIN; {one} {undone} SAVEPOINT t; {two} RELEASE t"), "COMMIT"),
        (format!("BEGIN; SET CONSTRAINTS ALL IMMEDIATE; {undone} {one} {two}"), "COMMIT"),
        (format!("BEGIN; {one} SET CONSTRAINTS ALL DEFERRED; {two}"), "PREPARE TRANSACTION 'p'"),
        (format!("BEGIN; SET LOCAL session_replication_role = replica; {one} {two}"), "COMMIT"),
    ];
    for (beginning, end) in &ways {
        let slow = if beginning.contains("replica") { database.superuser() } else { shop.connect() };
        slow.run(beginning);
        shop.connect().run(&format!("BEGIN; {WRITE} {} {} COMMIT", publish("first.1"), publish("first.2")));
        slow.run(&format!("{WRITE} {end}"));
        if *end != "COMMIT" {
            slow.run("COMMIT PREPARED 'p'");
        }
    }
    shop.worker.launch();
    assert_eq!(field(&shop.events(), "action"), ["first.1", "first.2", "second.1", "second.2"].repeat(ways.len()));
}

#[test]
fn each_key_s_last_event_is_its_row_s_state() {
    let (mut shop, receiver) = (Shop::on(&Database::new()), Receiver::start());
    shop.worker.launch();
    shop.worker.api().subscribe("hook", "orders", &receiver, json!({"order": "key"}));
    let history = "CREATE TABLE writes (n serial, id integer, state text); GRANT ALL ON writes, writes_n_seq TO PUBLIC";
    let owner = shop.worker.database().connect();
    owner.run(history);
    std::thread::scope(|scope| {
        for (writer, sql) in [(); 6].map(|()| shop.connect()).into_iter().enumerate() {
            scope.spawn(move || {
                for round in 0..40 {
                    let (id, state) = (1 + round % 2, format!("s{writer}.{round}"));
                    sql.run(&format!("BEGIN; SELECT hookrail.publish('orders', '{state}', key => '{id}')"));
                    sql.run(&format!("UPDATE orders SET state = '{state}' WHERE id = {id}"));
                    sql.run(&format!("INSERT INTO writes (id, state) VALUES ({id}, '{state}'); COMMIT"));
                }
            });
        }
    });
    let arrived = Vec::from_iter(receiver.wait(240).iter().map(Request::action));
    for id in [1, 2] {
        let written = owner.run(&format!("SELECT state FROM writes WHERE id = {id} ORDER BY n")).concat();
        assert_eq!(Vec::from_iter(arrived.iter().filter(|state| written.contains(state)).cloned()), written);
        assert_eq!(written.last(), Some(&owner.value(&format!("SELECT state FROM orders WHERE id = {id}"))));
    }
}

#[test]
fn the_commit_fails_no_transaction_that_would_succeed_without_it() {
    let mut shop = Shop::on(&Database::new());
    // On a table that is known to be empty, the planner would rather scan.
    shop.worker.database().connect().run("VACUUM ANALYZE hookrail.inbox");
    let publishers = [(); 4].map(|()| shop.connect());
    for round in 0..8 {
        for (number, sql) in publishers.iter().enumerate() {
            let immediate = if round % 2 == 0 { "SET CONSTRAINTS ALL IMMEDIATE;" } else { "" };
            sql.run(&format!("BEGIN ISOLATION LEVEL SERIALIZABLE; {immediate} {}", publish(&format!("n{number}"))));
        }
        for sql in publishers.iter().rev() {
            sql.run("COMMIT");
        }
    }
    let large = "SELECT hookrail.publish('orders', 'large', to_json(repeat('x', 100000)));";
    publishers[0].run(&format!("BEGIN; SET CONSTRAINTS ALL IMMEDIATE; {large} {} COMMIT", publish("a")));
    publishers[0].run(&format!("BEGIN; {} {} SET TRANSACTION READ ONLY; COMMIT", publish("b"), publish("c")));
    publishers[0].run("DO $a$ BEGIN DO $b$ BEGIN PERFORM hookrail.publish('orders', 'd'); COMMIT; END $b$; END $a$");
    shop.worker.launch();
    let events = shop.events();
    let expected = [["n3", "n2", "n1", "n0"].repeat(8), vec!["large", "a", "b", "c", "d"]].concat();
    assert_eq!(field(&events, "action"), expected);
    assert_eq!(events[32]["data"], "x".repeat(100_000));
}

#[test]
fn rows_that_are_copied_into_the_inbox_or_never_met_the_trigger_keep_their_order() {
    let mut shop = Shop::on(&Database::new());
    let owner = shop.worker.database().connect();
    owner.run(&format!(
        "ALTER TABLE hookrail.inbox DISABLE TRIGGER commit_order; {} {} {}
         ALTER TABLE hookrail.inbox ENABLE ALWAYS TRIGGER commit_order",
        publish("a"),
        publish("b"),
        publish("c")
    ));
    // As a restore of the data alone does, in whatever order the rows lie.
    owner.run(
        "WITH dumped AS (DELETE FROM hookrail.inbox RETURNING *)
         INSERT INTO hookrail.inbox OVERRIDING SYSTEM VALUE SELECT * FROM dumped ORDER BY id DESC",
    );
    shop.worker.launch();
    assert_eq!(field(&shop.events(), "action"), ["a", "b", "c"]);
}

/// At these levels, a transaction cannot write a row that another has written since its first statement. But it can wait
/// for a lock.
#[test]
fn the_order_holds_at_the_stricter_isolation_levels() {
    let mut shop = Shop::on(&Database::new());
    for level in ["REPEATABLE READ", "SERIALIZABLE"] {
        let (slow, quick, lock) = (shop.connect(), shop.connect(), "SELECT pg_advisory_xact_lock(1);");
        slow.run(&format!("BEGIN ISOLATION LEVEL {level}; {}", publish("second")));
        quick.run(&format!("BEGIN ISOLATION LEVEL {level}; {lock} {} COMMIT", publish("first")));
        slow.run(&format!("{lock} COMMIT"));
    }
    shop.worker.launch();
    assert_eq!(field(&shop.events(), "action"), ["first", "second"].repeat(2));
}

#[test]
fn a_clock_that_steps_back_within_a_transaction_does_not_reorder_its_events() {
    let mut shop = Shop::on(&Database::new());
    shop.worker.database().connect().run(&format!(
        "BEGIN; {} INSERT INTO hookrail.inbox (repository, action, published_at) VALUES ('orders', 'second', now() - interval '1 h'); COMMIT",
        publish("first")
    ));
    shop.worker.launch();
    assert_eq!(field(&shop.events(), "action"), ["first", "second"]);
}
