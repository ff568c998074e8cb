//! Saves that have effects, which are written in transactions beside the groups of ordinary saves.

use crate::support::*;

/// Makes the subscription `parks` try to park an event, and keeps that save waiting until the returned session commits.
fn with_a_blocked_save(worker: &Worker, refusing: &Receiver) -> Sql {
    let api = worker.api();
    api.subscribe("parks", "refused", refusing, json!({"retry": {"limit": 0}}));
    let blocker = worker.database().connect();
    blocker.run("BEGIN; LOCK hookrail.parked IN SHARE MODE");
    api.publish("refused", "a");
    let waiters = "SELECT count(*) FROM pg_locks WHERE relation = 'hookrail.parked'::regclass AND NOT granted";
    until("the save to wait", || blocker.value(waiters) != "0");
    blocker
}

#[test]
fn a_save_that_waits_to_park_an_event_holds_up_no_other_subscription() {
    let (worker, api, receiver) = subscribed(json!({}));
    let refusing = Receiver::with_status(422);
    let blocker = with_a_blocked_save(&worker, &refusing);
    api.publish_many("releases", 100);
    api.wait_cursor("hook", 100);
    assert_eq!(receiver.sequences(), through(100));
    assert!(!field(&worker.logged("webhook.step_failed"), "subscription").contains(&"hook"));

    blocker.run("COMMIT");
    api.wait_subscription("parks", json!({"parked": 1, "cursor": "1"}));
    assert_eq!(refusing.sequences(), [1]);
}

#[test]
fn an_actor_that_replaces_a_crashed_one_waits_for_that_one_s_save() {
    let worker = Worker::new().fragile().start();
    let refusing = Receiver::with_status(422);
    let blocker = with_a_blocked_save(&worker, &refusing);
    worker.crash("delivery-parks", "once");
    worker.api().publish("refused", "b");
    worker.wait_log_with("webhook.restarted", json!({"subscription": "parks"}));
    // The new actor starts after 100 ms.
    std::thread::sleep(std::time::Duration::from_millis(300));
    blocker.run("COMMIT");
    worker.api().wait_subscription("parks", json!({"parked": 2}));
    assert_eq!(refusing.sequences(), [1, 2]);
}
