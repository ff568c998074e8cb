//! Changing the secret key.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::worker::SECRET_KEY as OLD_KEY;
use crate::support::*;

const NEW_KEY: &str = "ffeeddccbbaa99887766554433221100ffeeddccbbaa99887766554433221100";
const THIRD_KEY: &str = "3333333333333333333333333333333333333333333333333333333333333333";

fn with_keys(database: &Database, new: &str, old: &str) -> Worker {
    Worker::on(database).env("HOOKRAIL_SECRET_KEY", new).env("HOOKRAIL_OLD_SECRET_KEY", old)
}

fn with_only(database: &Database, key: &str) -> Worker {
    Worker::on(database).env("HOOKRAIL_SECRET_KEY", key)
}

fn echoing() -> Receiver {
    Receiver::answering(|request| Reply::new(200, &[], format!("got {}", request.sequence())))
}

/// A stopped installation on the old key, whose subscription `hook` has received `events` events.
fn with_history(events: usize) -> (Database, Receiver) {
    let (mut worker, receiver) = (Worker::new().start(), echoing());
    worker.api().subscribe("hook", "releases", &receiver, json!({"secret": SECRET}));
    (0..events).step_by(500).for_each(|done| worker.api().publish_many("releases", (events - done).min(500)));
    worker.api().wait_cursor("hook", events as u64);
    worker.stop();
    (worker.database().clone(), receiver)
}

/// Asserts that a worker with this key alone shows the response to each of `events` events, and delivers one more.
#[track_caller]
fn assert_whole_under(key: &str, database: &Database, receiver: &Receiver, events: u64) {
    let worker = with_only(database, key).start();
    let (api, mut query, mut seen) = (worker.api(), String::new(), std::collections::BTreeSet::new());
    loop {
        let page = api.get(&format!("/subscriptions/hook/attempts?limit=1000{query}")).expect(200);
        for attempt in page["items"].as_array().unwrap() {
            let sequence = attempt["sequence"].as_str().unwrap();
            assert_eq!(attempt["response"], format!("got {sequence}"), "{attempt}");
            seen.insert(sequence.parse::<u64>().unwrap());
        }
        let Some(next) = page["next"].as_str() else { break };
        query = format!("&after={next}");
    }
    assert_eq!(Vec::from_iter(seen), through(events));
    receiver.wait_accepted(api.publish("releases", "a"));
}

#[test]
fn the_key_changes_while_two_workers_deliver_and_subscriptions_are_edited() {
    let (database, receiver) = with_history(1500);
    let mut workers = [(); 2].map(|()| with_keys(&database, NEW_KEY, OLD_KEY).start());
    assert_has(&workers[0].cli(&["check"]).ok(), "needs the old key until `hookrail rekey` has run");
    let (api, is_done) = (workers[0].api(), AtomicBool::new(false));
    let (said, last) = std::thread::scope(|scope| {
        let load = scope.spawn(|| {
            loop {
                let last = api.publish("releases", "a");
                api.patch("/subscriptions/hook", json!({"headers": {"x-round": last.to_string()}})).expect(200);
                api.subscribe(&format!("made-{last}"), "quiet", &receiver, json!({}));
                if is_done.load(Ordering::Relaxed) {
                    return last;
                }
            }
        });
        let ran = workers[1].cli(&["rekey"]);
        is_done.store(true, Ordering::Relaxed);
        (ran.ok(), load.join().unwrap())
    });
    assert_has(&said, "needs only the new key");
    assert_has(&workers[0].cli(&["check"]).ok(), "no longer needs HOOKRAIL_OLD_SECRET_KEY");
    api.wait_cursor("hook", last);
    workers.iter_mut().for_each(Worker::stop);
    assert_eq!(receiver.sequences(), through(last));

    assert_has(&Worker::on(&database).refuses_to_start(), "is not the one that this database was encrypted with");
    assert_whole_under(NEW_KEY, &database, &receiver, last);
    // Another change reads every value, and would count one that was left under the first key.
    let again = with_keys(&database, THIRD_KEY, NEW_KEY);
    database.connect().run("UPDATE hookrail.workers SET heartbeat_at = now() - interval '1 hour'");
    let counts: Value = serde_json::from_str(&again.cli(&["rekey", "--json"]).ok()).unwrap();
    assert_eq!((&counts["subscriptions"], &counts["unreadable"]), (&json!(last - 1500 + 1), &json!(0)));
}

#[test]
fn nothing_is_written_under_the_new_key_before_rekey_so_a_rollout_can_be_undone() {
    let (database, receiver) = with_history(1);
    let mut both = with_keys(&database, NEW_KEY, OLD_KEY).start();
    both.api().patch("/subscriptions/hook", json!({"headers": {"x-edited": "yes"}})).expect(200);
    both.api().wait_cursor("hook", both.api().publish("releases", "a"));
    both.stop();
    assert_has(&with_only(&database, NEW_KEY).refuses_to_start(), "HOOKRAIL_OLD_SECRET_KEY");
    assert_whole_under(OLD_KEY, &database, &receiver, 2);
}

#[test]
fn rekey_changes_nothing_while_a_worker_lacks_a_key_or_the_keys_are_wrong() {
    let (database, receiver) = with_history(1);
    let (mut old_only, command) = (Worker::on(&database).start(), with_keys(&database, NEW_KEY, OLD_KEY));
    let id = old_only.wait_log("worker.started")["worker"].as_str().unwrap().to_owned();
    assert_has(&command.cli(&["rekey"]).fails(1), &format!("the worker {id} does not have both keys"));
    old_only.stop();
    assert_has(&with_keys(&database, OLD_KEY, NEW_KEY).cli(&["rekey"]).ok(), "the two keys are swapped");
    assert_has(&old_only.cli(&["rekey"]).fails(1), "two different keys are needed");
    assert_has(&with_keys(&database, OLD_KEY, OLD_KEY).cli(&["rekey"]).fails(1), "two different keys are needed");
    assert_has(&with_keys(&database, NEW_KEY, THIRD_KEY).cli(&["rekey"]).fails(1), "is not the one");
    assert_has(&with_keys(&database, NEW_KEY, "abc").cli(&["rekey"]).fails(1), "HOOKRAIL_OLD_SECRET_KEY must be 64");
    assert_has(&command.no_env("HOOKRAIL_SECRET_KEY").refuses_to_start(), "without a new key");
    assert_whole_under(OLD_KEY, &database, &receiver, 1);
}

/// Starts `rekey`, and returns when it has written all that it can with the response to event 1200 locked.
fn start_stalled_rekey(command: &Worker) -> (Process, Sql) {
    let (holder, sql) = (command.database().connect(), command.database().connect());
    let response_of_last = "SELECT response FROM hookrail.attempts WHERE sequence = 1500";
    let before = sql.value(response_of_last);
    holder.run("BEGIN; SELECT FROM hookrail.attempts WHERE sequence = 1200 FOR UPDATE");
    let rekey = Process::start(&mut command.command(&["rekey"]));
    rekey.wait_line("0 of 1501 rows");
    until("the second batch", || sql.value(response_of_last) != before);
    (rekey, holder)
}

#[test]
fn a_killed_rekey_needs_both_keys_and_is_finished_or_reversed_by_another() {
    for (to, from, left) in [(NEW_KEY, OLD_KEY, 1), (OLD_KEY, NEW_KEY, 1499)] {
        let (database, receiver) = with_history(1500);
        drop(start_stalled_rekey(&with_keys(&database, NEW_KEY, OLD_KEY)));
        for key in [NEW_KEY, OLD_KEY] {
            assert_has(&with_only(&database, key).refuses_to_start(), "a change of the secret key is unfinished");
        }
        assert_has(&with_keys(&database, THIRD_KEY, NEW_KEY).cli(&["rekey"]).fails(1), "is unfinished");

        let mut worker = with_keys(&database, to, from).start();
        assert_has(&worker.cli(&["rekey"]).ok(), &format!("{left} response bodies"));
        assert_has(&worker.cli(&["rekey"]).ok(), "Nothing was changed");
        worker.stop();
        assert_whole_under(to, &database, &receiver, 1500);
    }
}

#[test]
fn a_run_stops_when_another_has_begun() {
    let (database, receiver) = with_history(1500);
    let (mut forward, holder) = start_stalled_rekey(&with_keys(&database, NEW_KEY, OLD_KEY));
    let reverse = with_keys(&database, OLD_KEY, NEW_KEY);
    let mut back = Process::start(&mut reverse.command(&["rekey"]));
    assert_eq!(forward.wait().code(), Some(1));
    forward.wait_line("another `hookrail rekey` has taken over");
    drop(holder);
    assert!(back.wait().success());
    assert_whole_under(OLD_KEY, &database, &receiver, 1500);
}

#[test]
fn a_response_that_is_erased_during_a_run_stays_erased() {
    let (database, _receiver) = with_history(1500);
    let command = with_keys(&database, NEW_KEY, OLD_KEY);
    let (mut rekey, holder) = start_stalled_rekey(&command);
    holder.run("UPDATE hookrail.attempts SET response = NULL WHERE sequence = 1200; COMMIT");
    assert!(rekey.wait().success());
    assert_eq!(holder.run("SELECT sequence FROM hookrail.attempts WHERE response IS NULL"), [["1200"]]);
}

#[test]
fn a_worker_that_slept_through_the_change_writes_nothing_under_the_old_key() {
    let (database, receiver) = with_history(1);
    let mut sleeper = Worker::on(&database).start();
    sleeper.signal(Signal::SIGSTOP);
    database.connect().run("UPDATE hookrail.workers SET heartbeat_at = now() - interval '1 hour'");
    with_keys(&database, NEW_KEY, OLD_KEY).cli(&["rekey"]).ok();
    sleeper.signal(Signal::SIGCONT);

    let late = json!({"id": "late", "repository": "releases", "url": receiver.url()});
    assert_has(&sleeper.api().post("/subscriptions", late).refused(503), "secret key");
    until("the worker to name the cause", || sleeper.log_text().contains("is not the one that this database"));
    until("its health to name it", || sleeper.health().body.contains("another secret key"));
    assert!(sleeper.health().status == 503 && !sleeper.health().body.contains("does not answer"));
    assert_eq!(database.connect().value("SELECT count(*) FROM hookrail.subscriptions"), "1");
    sleeper.kill();
    assert_whole_under(NEW_KEY, &database, &receiver, 1);
}

#[test]
fn the_key_of_a_private_database_changes_with_no_worker_running() {
    let (mut worker, receiver) = (Worker::with_private_database().start(), Receiver::start());
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.stop();
    let old = worker.write("old.key", std::fs::read(worker.root().join("secret.key")).unwrap());
    worker.write("secret.key", NEW_KEY);
    assert_has(&run(worker.command(&["rekey"]).env("HOOKRAIL_OLD_SECRET_KEY_FILE", old)).ok(), "1 subscriptions");
    worker.launch();
    receiver.wait_accepted(worker.api().publish("releases", "a"));
}
