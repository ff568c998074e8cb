//! A deterministic simulation. It drives a schedule through seeded histories of failures, crashes, lost saves and
//! edits, with no I/O.

mod actor;
mod checker;
mod checks;
mod database;
mod scenarios;
mod world;

use std::time::Duration;

use anyhow::ensure;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::world::{InjectedBug, World};
use super::Permit;
use super::lanes::LaneLimits;
use crate::model::names::Sequence;
use crate::model::order::Order;
use crate::model::progress::{Command, CommandKind, State};

const ORDERS: [&str; 6] = [
    r#""order":"feed","batch":null"#,
    r#""order":"feed","batch":5"#,
    r#""order":"key","batch":null,"concurrency":1"#,
    r#""order":"key","batch":null,"concurrency":4"#,
    r#""order":"key","batch":null,"concurrency":12"#,
    r#""order":"none","batch":null,"concurrency":5"#,
];
const OTHER_EDITS: [&str; 7] = [
    r#""rateLimit":50"#,
    r#""rateLimit":null"#,
    r#""actions":["wanted"]"#,
    r#""actions":null"#,
    r#""retry":{"limit":2}"#,
    r#""retry":{"limit":null}"#,
    r#""name":"renamed""#,
];

/// Refuses the events of the key `bad`, has outages, and fails now and then.
fn flaky_receiver(seed: u64) -> world::Receiver {
    let mut random = StdRng::seed_from_u64(seed);
    let refusal = *[422, 500].choose(&mut random).unwrap();
    let outage = *[502, 503, 429].choose(&mut random).unwrap();
    Box::new(move |events, time| match random.random_range(0..400) {
        _ if time.as_millis() % 4000 > 3300 => outage,
        _ if events.iter().any(|event| event.content.key.as_ref().is_some_and(|key| key.as_str() == "bad")) => refusal,
        0 => 410,
        1..25 => 500,
        _ => 204,
    })
}

fn random_edit(world: &mut World, edits: &[&str]) {
    let edit = edits.choose(&mut world.random).unwrap();
    world.edit(&format!("{{{edit}}}"));
}

fn random_disruption(world: &mut World, changes_order: bool) -> anyhow::Result<()> {
    let id: i64 = world.random.random();
    match world.random.random_range(0..32) {
        0..3 => world.crash_worker()?,
        3..5 => world.stop_worker(),
        5 => world.crash_database(),
        6 => world.operator_change(|database, _| database.pause()),
        7..11 => world.operator_change(|database, _| database.resume()),
        11 => world.operator_change(|database, _| database.retry_now()),
        12..15 => world.skip(),
        15 if world.random.random_ratio(1, 3) => {
            let after = Sequence((world.database.stored.progress.cursor.0 - world.random.random_range(0..20)).max(0));
            world.checker.may_repeat.extend(world.feed.iter().map(|event| event.sequence).filter(|it| *it > after));
            world.operator_change(|database, _| database.replay(after, id % 2 == 0));
        }
        16 => world.operator_change(|database, _| database.enqueue(Command { id, kind: CommandKind::Test })),
        17 => world.operator_change(|database, _| database.enqueue(Command { id, kind: CommandKind::RetryAll })),
        18 | 19 => random_edit(world, &OTHER_EDITS),
        20 | 21 if changes_order => random_edit(world, &ORDERS),
        22 | 23 => {
            let recent = &world.feed[world.feed.len().saturating_sub(30)..];
            let Some(chosen) = recent.choose(&mut world.random).cloned() else { return Ok(()) };
            world.erase(|event| {
                event.sequence == chosen.sequence || (id % 2 == 0 && event.content.key == chosen.content.key)
            });
        }
        24 => world.share = Permit::Wait,
        25 | 26 => world.share = Permit::Throttled,
        27..30 => world.share = Permit::Send,
        30 => world.hand_over(),
        _ => {}
    }
    Ok(())
}

fn simulate(seed: u64, injected_bug: Option<InjectedBug>) -> anyhow::Result<()> {
    let fields = format!(r#"{},"retry":{{"first":"40ms","max":"3s"}}"#, ORDERS[seed as usize % ORDERS.len()]);
    let mut world = World::new(seed, &fields);
    // The limits are small, so that each of them is reached.
    world.limits = LaneLimits { events: 24, depth: 3, lagging: 12, ..LaneLimits::default() };
    world.receiver = flaky_receiver(seed);
    world.unanswered_saves = 5;
    world.injected_bug = injected_bug;
    let keys = *[2, 8, 60].choose(&mut world.random).unwrap();
    let changes_order = world.random.random();
    for _ in 0..50 {
        for _ in 0..world.random.random_range(0..10) {
            let key = format!("k{}", world.random.random_range(0..keys));
            let key = *[&*key, &key, &key, &key, &key, "hot", "hot", "", "bad"].choose(&mut world.random).unwrap();
            let action = if world.random.random_ratio(1, 5) { "other" } else { "wanted" };
            world.publish(key, action);
        }
        // Now and then, several things happen between two loads.
        let disruptions = if world.random.random_ratio(1, 5) { 6 } else { 1 };
        for _ in 0..disruptions {
            random_disruption(&mut world, changes_order)?;
        }
        let time = Duration::from_millis(world.random.random_range(1..250));
        world.run_for(time)?;
    }

    // The subscription must also finish if its repository stays short of resources.
    world.share = world.share.max(Permit::Throttled);
    world.receiver = Box::new(|_, _| 204);
    world.run_for(Duration::from_secs(1))?;
    world.operator_change(|database, _| database.resume());
    world.run_for(Duration::from_secs(1))?;
    world.publish("last", "wanted");
    world.run_for(Duration::from_secs(120))?;
    let stored = &world.database.stored;
    let wanted_order: Order = world.subscription.rules.pace.order;
    ensure!(
        Some(stored.progress.cursor) == world.feed.last().map(|last| last.sequence),
        "it never finishes: {stored:?}"
    );
    ensure!(stored.position.window.is_none() && stored.position.order == wanted_order, "something is left: {stored:?}");
    ensure!(stored.progress.state(false) == State::Active, "it never recovers: {stored:?}");
    ensure!(world.database.commands.is_empty(), "a command is never carried out");
    world.checker.check_stored(&world.feed, &world.database)
}

/// `SIMULATIONS=100000 cargo test --release promises` runs more of them.
#[test]
fn the_promises_hold_through_crashes_lost_saves_failures_and_edits() {
    for seed in 0..std::env::var("SIMULATIONS").map_or(300, |count| count.parse().unwrap()) {
        simulate(seed, None).unwrap_or_else(|error| panic!("with the seed {seed}: {error}"));
    }
}

#[test]
fn a_broken_rule_is_noticed() {
    let cases = [
        (InjectedBug::FreeLaneEarly, "two requests of one lane"),
        (InjectedBug::SkipWaitForSave, "a crash repeats"),
        (InjectedBug::ForgetLagging, "was lost"),
        (InjectedBug::ForgetPause, "undoes a pause"),
        (InjectedBug::ForgetSkip, "undoes the skip"),
    ];
    for (injected_bug, finding) in cases {
        let mut errors = (0..60).filter_map(|seed| simulate(seed, Some(injected_bug)).err());
        assert!(errors.any(|error| error.to_string().contains(finding)), "{injected_bug:?} went unnoticed");
    }
}
