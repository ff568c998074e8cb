//! The fault run: real workers, publishers and receivers, faults drawn from a seed, and then a check
//! of the recorded history. The seed fixes the faults and their order, not the timing of the rest.

mod cluster;
mod contenders;
mod fleet;
mod ledger;
mod operator;
mod schedule;
mod transcript;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use awc::http::Method;
use chrono::Utc;
use clap::Args;
use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rig::process::Signal;
use serde_json::{Value, json};

use self::fleet::Fleet;
use crate::common::api::Api;
use crate::common::worker::find_binary;
use crate::traffic::history::{FaultKind, KEPT_REPOSITORIES};
use crate::traffic::{Traffic, check, publishers};

#[derive(Args)]
pub struct Options {
    /// The hookrail to test
    #[arg(long, value_parser = find_binary)]
    binary: PathBuf,
    /// [default: a random one, which is printed]
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults to cause. Each kind comes at least once. While there are too few deliveries, up to
    /// as many again follow
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// The run fails with fewer deliveries than this
    #[arg(long, default_value_t = 1_000_000)]
    deliveries: usize,
    /// About how many events to publish a second. Each goes to nine or ten subscriptions
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Keep the logs of the workers and of PostgreSQL in this folder, and after a failure the whole history
    #[arg(long)]
    logs: Option<PathBuf>,
    /// Switch off the trigger that puts events in commit order, to see that the run then fails
    #[arg(long)]
    without_commit_order: bool,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let seed = options.seed.unwrap_or_else(rand::random);
    println!("Fault run with seed {seed}. Its times count from {}", Utc::now().format("%T%.3f UTC"));
    let mut random = StdRng::seed_from_u64(seed);
    let (traffic, subscriptions) = Traffic::start(random.random(), true).await?;
    traffic.history.borrow_mut().has_retention = true;
    let fleet = Fleet::start(&options, traffic.clone(), subscriptions.in_files).await?;
    ledger::create(fleet.database).await?;
    if options.without_commit_order {
        let sql = fleet.database.connect().await?;
        sql.batch_execute("ALTER TABLE hookrail.inbox DISABLE TRIGGER commit_order").await?;
    }
    keep_from_retention(&traffic.api(), &subscriptions.by_api[0]["url"]).await?;
    for fields in subscriptions.by_api {
        traffic.api().subscribe(fields).await?;
    }

    let mut clients = publishers::start(&traffic, fleet.database, options.rate, &mut random);
    clients.push(contenders::start(&traffic, fleet.database, options.rate, &mut random));
    clients.extend(operator::start(&traffic, &mut random));
    let [planned, spare] = [(); 2].map(|()| schedule::rounds(options.faults, &mut random));
    let spare = spare.into_iter().take_while(|_| traffic.history.borrow().deliveries() < options.deliveries);
    for (round, number) in planned.into_iter().chain(spare).zip(1..) {
        tokio::time::sleep(Duration::from_millis(random.random_range(100..1500))).await;
        fleet.cause(&round).await?;
        if number % 20 == 0 {
            let history = traffic.history.borrow();
            eprintln!("{} faults, {} requests", history.faults.len(), history.arrivals.len());
        }
    }
    traffic.healed.set(true);
    fleet.heal()?;
    try_join_all(clients).await?;
    // If the backlogs do not drain, the report shows why, so this error is returned only after it is printed.
    let drained = traffic.drain().await;
    fleet.stop(Signal::SIGTERM).await?;
    let end = ledger::contents(fleet.database).await?;
    traffic.history.borrow_mut().end = end;

    let history = traffic.history.borrow();
    let mut report = check::check(&history, options.deliveries);
    check::check_coverage(&mut report);
    println!("{report}");
    let counts = FaultKind::ALL
        .map(|kind| format!("{} {kind:?}", history.faults.iter().filter(|fault| fault.kind == kind).count()));
    println!("Faults in {} s: {}", traffic.now().as_secs(), counts.join(", "));
    print!("{}", report.seen);
    if !report.violations.is_empty() {
        history.faults.iter().for_each(|fault| eprintln!("{fault}"));
        if let Some(logs) = &options.logs {
            transcript::write(&history, &logs.join("history.log"))?;
        }
    }
    drained?;
    ensure!(
        report.violations.is_empty(),
        "the history breaks the promises; run it again with --seed {seed} --logs FOLDER"
    );
    println!("Every promise held.");
    Ok(())
}

/// Gives some repositories a paused subscription, for which retention must keep every event.
async fn keep_from_retention(api: &Api, url: &Value) -> anyhow::Result<()> {
    for repository in 0..KEPT_REPOSITORIES {
        let id = format!("keeper{repository}");
        api.subscribe(json!({"id": id, "repository": format!("r{repository}"), "url": url})).await?;
        api.call(Method::POST, &format!("/subscriptions/{id}/pause"), String::new()).await?;
    }
    Ok(())
}
