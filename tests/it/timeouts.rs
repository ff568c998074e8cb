//! A subscription's own timeout, beside the lease and a stop.

use std::time::Duration;

use crate::support::proxy::Proxy;
use crate::support::*;

#[test]
fn a_timeout_is_from_1_to_30_seconds() {
    let (_worker, api, receiver) = subscribed(json!({"timeout": "1500ms"}));
    for wrong in ["999ms", "31s"] {
        assert_has(
            &api.patch("/subscriptions/hook", json!({"timeout": wrong})).refused(400),
            "timeout must be from 1s to 30s",
        );
    }
    receiver.answer(|_| Reply::sleep(Duration::from_secs(5)).then(Reply::status(204)));
    assert_eq!(api.act("hook", "test")["reason"], "the receiver did not answer within 1.5 s");
}

#[test]
fn a_request_outlasts_the_lease_that_it_began_under_and_a_stop_waits_for_it() {
    let (mut worker, api, receiver) = subscribed(json!({"timeout": "30s"}));
    receiver.answer(|request| {
        Reply::sleep(Duration::from_secs(if request.index == 0 { 19 } else { 0 })).then(Reply::status(204))
    });
    api.publish_many("releases", 2);
    receiver.wait(1);
    worker.restart();
    worker.api().wait_cursor("hook", 2);
    assert_eq!(
        (receiver.sequences(), field(&worker.api().attempts("hook"), "outcome")),
        (vec![1, 2], vec!["success"; 2])
    );
}

#[test]
fn a_long_request_is_cancelled_before_another_worker_takes_over_and_uses_no_retry() {
    let (database, receiver, nobody) = (Database::new(), Receiver::start(), Receiver::closed());
    let link = Proxy::to(database.port);
    let first = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", database.url_through(link.port)).start();
    receiver.answer(|request| if request.index == 0 { Reply::hang() } else { Reply::status(204) });
    first.api().subscribe("hook", "releases", &receiver, json!({"timeout": "30s", "retry": {"limit": 0}}));
    first.api().publish("releases", "a");
    receiver.wait(1);
    link.point_at(nobody.address.port());
    link.cut();
    let second = Worker::on(&database).start();
    until("the request to be cancelled", || receiver.open_connections() == 0 || receiver.count() > 1);
    assert_eq!(receiver.count(), 1, "the takeover overlapped it");
    second.api().wait_subscription("hook", json!({"cursor": "1", "parked": 0}));
    assert_eq!(field(&second.api().attempts("hook"), "outcome"), ["success"]);
}
