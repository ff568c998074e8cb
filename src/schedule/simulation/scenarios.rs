//! Simulated scenarios that would take hours with a real receiver.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::world::World;
use crate::model::event::Event;
use crate::model::progress::{Command, CommandKind, RetryState, Suspension};
use crate::schedule::OperatorChange;

const HOUR: Duration = Duration::from_secs(3600);

fn is_bad(event: &Event) -> bool {
    event.content.key.as_ref().is_some_and(|key| key.as_str().starts_with("bad"))
}

/// A world with 16 slots and the default pauses, whose receiver answers the `bad` keys with `status`.
fn refusing(status: u16, order: &str) -> World {
    let mut world = World::new(1, &format!(r#""order":"{order}""#));
    world.receiver = Box::new(move |events, _| if is_bad(events[0]) { status } else { 204 });
    world
}

#[test]
fn a_run_of_a_thousand_stuck_keys_holds_up_no_other() {
    for status in [422, 500] {
        let mut world = refusing(status, "key");
        for n in 0..1000 {
            world.publish(&format!("bad{n}"), "a");
        }
        for n in 0..1500 {
            world.publish(&format!("good{n}"), "a");
        }
        // Eleven seconds is less than the first pause, so nothing has been retried yet.
        world.run_for(Duration::from_secs(11)).unwrap();
        assert_eq!((world.checker.accepted.len(), world.database.lagging.len()), (1500, 1000));
        // The retries of the stuck keys must not trip the circuit breaker.
        world.run_for(Duration::from_secs(40)).unwrap();
        world.publish("good", "a");
        world.run_for(Duration::from_secs(1)).unwrap();
        assert_eq!(world.checker.accepted.len(), 1501);
    }
}

#[test]
fn at_the_limit_of_stuck_keys_the_subscription_waits() {
    let mut world = refusing(422, "key");
    world.limits.lagging = 100;
    for n in 0..200 {
        world.publish(&format!("bad{n}"), "a");
    }
    world.publish("good", "a");
    world.run_for(Duration::from_secs(60)).unwrap();
    assert!((100..=116).contains(&world.database.lagging.len()) && world.checker.accepted.is_empty());
}

#[test]
fn a_receiver_that_is_down_gets_one_request_a_pause_and_its_first_success_sets_all_going() {
    for (status, order) in [(502, "key"), (404, "none"), (503, "key")] {
        let mut world = refusing(204, order);
        let seen = Rc::new(RefCell::new(Vec::new()));
        let noted = seen.clone();
        world.receiver = Box::new(move |events, time| {
            noted.borrow_mut().push((time, events[0].sequence));
            if time < 3 * HOUR { status } else { 204 }
        });
        for n in 0..500 {
            world.publish(&format!("k{}", n % 200), "a");
        }
        world.run_for(3 * HOUR).unwrap();
        let (burst, probes): (Vec<_>, Vec<_>) = seen.take().into_iter().partition(|(at, _)| at.as_secs() < 1);
        assert!(burst.len() <= 4 * 16 && (9..=12).contains(&probes.len()), "{} and {probes:?}", burst.len());
        assert!(
            probes.windows(2).all(|pair| pair[0].1 != pair[1].1 && pair[1].0 - pair[0].0 >= Duration::from_secs(24))
        );

        world.run_for(HOUR + Duration::from_secs(10)).unwrap();
        let seen = seen.borrow();
        assert_eq!(world.checker.accepted.len(), 500);
        assert!(seen[499].0 - seen[0].0 < Duration::from_secs(5));
    }
}

#[test]
fn busy_keys_that_could_fill_every_slot_hold_up_no_other() {
    let mut world = refusing(204, "key");
    for n in 0..4000 {
        world.publish(&format!("hot{}", n / 200), "a");
    }
    world.publish("quiet", "a");
    world.run_for(Duration::from_secs(2)).unwrap();
    assert!(world.checker.accepted.contains(&world.feed[4000].sequence) && world.checker.accepted.len() < 2000);
}

/// Publishes a healthy event every 400 ms, and expects each to arrive before the next.
#[track_caller]
fn assert_healthy_events_flow(world: &mut World, count: usize) {
    for number in 0..count {
        world.publish(&format!("fresh{number}"), "a");
        world.run_for(Duration::from_millis(400)).unwrap();
        assert!(world.checker.accepted.contains(&world.feed.last().unwrap().sequence), "event {number} waits");
    }
}

#[test]
fn healthy_keys_are_found_between_two_runs_of_bad_ones() {
    let mut world = refusing(500, "key");
    for n in 0..620 {
        world.publish(&format!("{}{n}", if (60..560).contains(&n) { "good" } else { "bad" }), "a");
    }
    world.run_for(Duration::from_secs(5)).unwrap();
    assert_eq!(world.checker.accepted.len(), 500);
}

#[test]
fn a_burst_of_bad_keys_delays_no_later_event_and_neither_does_a_resume() {
    let mut world = refusing(500, "key");
    for n in 0..1000 {
        world.publish(&format!("bad{n}"), "a");
    }
    world.run_for(Duration::from_secs(100)).unwrap();
    assert_healthy_events_flow(&mut world, 40);
    assert_eq!(world.database.lagging.len(), 1000);
    world.operator_change(|database, _| database.pause());
    world.operator_change(|database, _| database.resume());
    world.run_for(Duration::from_secs(100)).unwrap();
    assert_healthy_events_flow(&mut world, 40);
}

#[test]
fn one_bad_key_whose_events_are_parked_in_turn_is_no_outage() {
    let mut world = refusing(500, "key");
    world.edit(r#"{"retry":{"limit":0}}"#);
    for _ in 0..200 {
        world.publish("bad", "a");
    }
    world.run_for(Duration::from_secs(10)).unwrap();
    assert_eq!(world.database.parked.len(), 200);
}

#[test]
fn skipping_every_stuck_event_ends_the_pause() {
    let mut world = refusing(503, "key");
    world.publish("bad", "a");
    world.run_for(Duration::from_secs(1)).unwrap();
    world.skip();
    assert_healthy_events_flow(&mut world, 1);
}

#[test]
fn live_events_go_first_after_a_pause_that_a_stuck_key_asked_for() {
    let mut world = refusing(503, "key");
    for n in 0..8 {
        world.publish(&format!("bad{n}"), "a");
    }
    world.run_for(Duration::from_secs(1)).unwrap();
    for n in 0..10 {
        world.publish(&format!("good{n}"), "a");
    }
    world.run_for(Duration::from_secs(14)).unwrap();
    assert_eq!(world.checker.accepted.len(), 10);
}

#[test]
fn a_key_that_others_have_overtaken_does_not_disable_the_subscription_and_an_outage_does() {
    let mut world = refusing(500, "key");
    world.edit(r#"{"disableAfter":"1m"}"#);
    world.publish("bad", "a");
    world.run_for(Duration::from_secs(1)).unwrap();
    assert_healthy_events_flow(&mut world, 1);
    world.run_for(HOUR).unwrap();
    world.publish("bad too", "a");
    world.run_for(Duration::from_secs(50)).unwrap();
    assert_eq!(world.database.stored.progress.suspension, None);
    world.run_for(Duration::from_secs(60)).unwrap();
    assert_eq!(world.database.stored.progress.suspension, Some(Suspension::Disabled));
}

#[test]
fn parked_events_are_not_poured_over_a_receiver_that_is_down() {
    for order in ["feed", "key"] {
        let mut world = refusing(422, order);
        world.edit(r#"{"retry":{"limit":0}}"#);
        for _ in 0..100 {
            world.publish("bad", "a");
        }
        world.run_for(Duration::from_secs(10)).unwrap();
        world.receiver = Box::new(|_, _| 502);
        world.operator_change(|database, _| database.enqueue(Command { id: 1, kind: CommandKind::RetryAll }));
        world.run_for(Duration::from_secs(30)).unwrap();
        assert_eq!(world.checker.requests, 104);
        world.receiver = Box::new(|_, _| 204);
        world.run_for(Duration::from_secs(30)).unwrap();
        assert_eq!(world.database.parked.len(), 4);
    }
}

#[test]
fn erasing_the_stuck_event_frees_its_lane_at_once() {
    for (order, status) in [("feed", 422), ("key", 422), ("key", 503), ("none", 500)] {
        let mut world = refusing(status, order);
        world.publish("bad", "a");
        world.run_for(HOUR).unwrap();
        world.erase(is_bad);
        assert_healthy_events_flow(&mut world, 1);
        assert_eq!(world.database.stored.progress.failing_since, None);
    }
}

#[test]
fn an_event_gets_none_of_the_tries_of_the_one_that_was_erased_before_it() {
    // With pauses this short, a retry may read its lane before the schedule hears of the erasure.
    for seed in 0..40 {
        let mut world = World::new(seed, r#""order":"key","retry":{"first":"10ms","max":"10ms"}"#);
        world.receiver = Box::new(|_, _| 422);
        for _ in 0..2 {
            world.publish("bad", "a");
        }
        world.run_for(Duration::from_millis(300)).unwrap();
        let first = world.feed[0].sequence;
        world.erase(|event| event.sequence == first);
        world.run_for(Duration::from_millis(300)).unwrap();
        assert!(world.checker.tried.contains(&world.feed[1].sequence));
    }
}

#[test]
fn a_failure_that_the_database_lost_is_not_taken_for_a_resume() {
    let mut world = refusing(500, "feed");
    world.publish("bad", "a");
    world.run_for(Duration::from_secs(1)).unwrap();
    world.crash_database();
    assert_eq!(world.database.stored.progress.failing_since, None);
    world.run_for(Duration::from_secs(1)).unwrap();
    assert_eq!(world.checker.requests, 1);
    assert!(matches!(world.database.stored.retry_state, RetryState::Lane(tries) if tries.failed == 1));
}

#[test]
fn repeated_calls_between_two_loads_leave_one_change_of_each_kind_and_the_last_wins() {
    for order in ["feed", "key"] {
        let mut world = refusing(500, order);
        world.publish("bad", "a");
        world.run_for(Duration::from_secs(1)).unwrap();
        for _ in 0..100 {
            world.operator_change(|database, _| database.pause());
            world.operator_change(|database, _| database.resume());
        }
        world.operator_change(|database, _| database.pause());
        let announced = Vec::from_iter(world.database.announced.iter().map(|it| it.change));
        assert_eq!(announced, [OperatorChange::Resumed, OperatorChange::Paused]);
        world.run_for(HOUR).unwrap();
        let progress = &world.database.stored.progress;
        assert_eq!((progress.suspension, progress.failing_since), (Some(Suspension::Paused), None));
        assert_eq!(world.checker.requests, 1);
    }
}

#[test]
fn an_owner_that_finds_another_epoch_takes_the_stored_state() {
    let mut world = refusing(500, "key");
    world.publish("bad", "a");
    world.run_for(Duration::from_secs(1)).unwrap();
    world.operator_change(|database, _| {
        database.pause();
        database.announced.clear();
        database.stored.version.epoch += 2;
    });
    world.run_for(HOUR).unwrap();
    assert_eq!(world.database.stored.progress.suspension, Some(Suspension::Paused));
    assert_eq!(world.checker.requests, 1);
}

#[test]
fn a_failure_that_disables_just_after_a_resume_keeps_its_reason() {
    for order in ["feed", "key"] {
        let mut world = refusing(410, order);
        world.publish("bad", "a");
        while world.checker.requests == 0 {
            world.run_for(Duration::from_micros(100)).unwrap();
        }
        // The owner learns of these only when the save of that request fails.
        world.database.pause();
        world.database.resume();
        world.run_for(HOUR).unwrap();
        let progress = &world.database.stored.progress;
        assert_eq!(progress.suspension, Some(Suspension::Disabled), "{order}");
        assert!(progress.failure.is_some() && progress.failing_since.is_some(), "{order}");
    }
}
