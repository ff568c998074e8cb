//! Several workers on one database.

use std::collections::HashMap;
use std::time::Duration;

use crate::crashes::assert_whole;
use crate::support::*;

fn id_of(worker: &Worker) -> Value {
    worker.logged("worker.started").pop().unwrap()["worker"].take()
}

#[track_caller]
fn wait_loads(api: &Api, expected: &[usize]) {
    until(&format!("loads of {expected:?}"), || {
        let (mut loads, all) = (HashMap::new(), api.items("/subscriptions"));
        field(&all, "owner").into_iter().for_each(|owner| *loads.entry(owner).or_insert(0) += 1);
        let mut sizes = Vec::from_iter(loads.values().copied());
        sizes.sort_unstable();
        sizes == expected && !loads.contains_key("null")
    });
}

/// The owner of `hook`, a worker that joined after it, and the receiver.
fn pair(fields: Value) -> (Worker, Worker, Receiver) {
    let (owner, _api, receiver) = subscribed(fields);
    owner.wait_started("hook");
    let other = Worker::on(owner.database()).start();
    (owner, other, receiver)
}

#[test]
fn workers_even_out_and_hand_over_with_no_repeat_and_their_metrics_add_up() {
    let database = Database::new();
    let mut workers = vec![Worker::on(&database).start()];
    let receivers =
        [(); 10].map(|()| Receiver::answering(|_| Reply::sleep(Duration::from_millis(15)).then(Reply::status(204))));
    let api = workers[0].api();
    receivers
        .iter()
        .enumerate()
        .for_each(|(n, receiver)| _ = api.subscribe(&format!("s{n}"), "releases", receiver, json!({})));
    for expected in [&[5, 5][..], &[3, 3, 4]] {
        api.publish_many("releases", 100);
        workers.push(Worker::on(&database).start());
        wait_loads(&api, expected);
    }
    (0..10).for_each(|n| _ = api.wait_cursor(&format!("s{n}"), 200));
    let sum = |name| workers.iter().filter_map(|worker| worker.metric(name, &[])).sum::<f64>();
    assert_eq!((sum("hookrail_attempts_total"), sum("hookrail_events_published_total")), (2000.0, 200.0));
    assert_eq!(
        workers.iter().map(|worker| worker.metrics().matches("arkvory_webhook_failing{").count()).sum::<usize>(),
        10
    );

    api.publish_many("releases", 100);
    receivers[0].wait(205);
    workers[0].stop();
    wait_loads(&workers[1].api(), &[5, 5]);
    receivers.iter().for_each(|receiver| assert_whole(receiver, 300, 0));
}

#[test]
fn any_worker_answers_for_a_subscription_that_another_owns_and_leaves_it_alone() {
    let (owner, other, broken) = pair(json!({"retry": never_again()}));
    let (api, mended) = (other.api(), Receiver::start());
    broken.answer_status(500);
    api.publish_many("releases", 2);
    api.wait_subscription("hook", json!({"state": "failing"}));
    assert_eq!(api.act("hook", "test")["status"], 500);
    api.post("/subscriptions/hook/skip", json!({"sequence": "1"})).expect(200);
    api.wait_subscription("hook", json!({"failures": 2}));

    api.patch("/subscriptions/hook", json!({"url": mended.url()})).expect(200);
    mended.wait_accepted(2);
    assert_eq!(api.post("/subscriptions/hook/parked/1/retry", "").expect(200)["outcome"], "success");
    assert_eq!((broken.sequences(), mended.sequences()), (vec![1, 0, 2], vec![2, 1]));
    assert_eq!((api.subscription("hook")["owner"].take(), other.logged("webhook.started").len()), (id_of(&owner), 0));
}

#[test]
fn another_worker_takes_over_from_one_that_is_killed_in_mid_request() {
    let (mut owner, other, receiver) = pair(json!({}));
    receiver.answer(|request| if request.index == 1 { Reply::hang() } else { Reply::status(204) });
    other.api().publish_many("releases", 3);
    receiver.wait(2);
    owner.kill();
    assert_whole(&receiver, 3, 1);
}

#[test]
fn a_frozen_worker_loses_its_lease_and_cannot_move_the_cursor_when_it_wakes() {
    let (owner, other, receiver) = pair(json!({}));
    let (api, gate) = (other.api(), Gate::default());
    let held = gate.clone();
    receiver.answer(move |request| match request.index {
        0 => Reply::wait(&held).then(Reply::status(204)),
        _ => Reply::status(500),
    });
    api.publish_many("releases", 3);
    receiver.wait(1);
    owner.signal(Signal::SIGSTOP);
    gate.open();
    api.wait_subscription("hook", json!({"owner": id_of(&other), "state": "failing"}));

    owner.signal(Signal::SIGCONT);
    owner.wait_log("worker.leases_lost");
    owner.wait_health("ok");
    assert_eq!(api.subscription("hook")["cursor"], "0");
    assert!(receiver.requests()[1..].iter().all(|request| request.sequence() == 1 && request.connection > 0));
    receiver.answer_status(204);
    api.wait_cursor("hook", 3);
    assert_eq!(receiver.accepted(), [1, 1, 2, 3]);
}

#[test]
fn a_file_s_subscription_runs_only_where_it_is_declared_and_a_rolling_change_loses_no_cursor() {
    let (database, [old, new]) = (Database::new(), [(); 2].map(|()| Receiver::start()));
    let [first, second] = [(); 2].map(|()| Worker::on(&database));
    let entries = |worker: &Worker, receiver| ["a", "b"].map(|id| worker.entry(id, id, receiver, json!({})));
    first.declare(&entries(&first, &old));
    let (mut first, second) = (first.start(), second.start());
    let api = second.api();
    api.publish("a", "x");
    api.wait_subscription("a", json!({"cursor": "1", "url": old.url()}));
    assert_eq!(second.logged("webhook.started").len(), 0);

    first.stop();
    api.wait_subscription("a", json!({"state": "detached"}));
    api.publish("a", "x");
    second.declare(&entries(&second, &new));
    api.wait_cursor("a", 2);
    first.declare(&entries(&first, &new));
    first.launch();
    wait_loads(&api, &[1, 1]);
    second.declare(&[]);
    wait_loads(&api, &[2]);
    api.publish("a", "x");
    api.wait_cursor("a", 3);
    assert_eq!((old.sequences(), new.sequences()), (vec![1], vec![2, 3]));
}

#[test]
fn a_stopping_worker_says_again_that_it_is_leaving_if_that_failed() {
    let (mut worker, api, receiver) = subscribed(json!({}));
    let (gate, sql) = (receiver.hold(204), worker.database().connect());
    sql.run(
        "CREATE SEQUENCE public.tries;
         CREATE FUNCTION public.fail_once() RETURNS trigger LANGUAGE plpgsql AS $$
             BEGIN IF nextval('public.tries') = 1 THEN RAISE disk_full; END IF; RETURN NEW; END $$;
         CREATE TRIGGER fault BEFORE UPDATE OF leaving ON hookrail.workers FOR EACH ROW EXECUTE FUNCTION public.fail_once()",
    );
    api.publish("releases", "a");
    receiver.wait(1);
    worker.signal(Signal::SIGTERM);
    until("it to be leaving", || !sql.run("SELECT FROM hookrail.workers WHERE leaving").is_empty());
    gate.open();
    assert_eq!(worker.wait_exit(), Some(0));
}
