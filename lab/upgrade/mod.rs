//! The upgrade trial: three workers of an older version are replaced one at a time, under load and on
//! a full database. The first new one migrates the schema while the other two still run.

mod migration;
mod old_api;
mod old_workers;
mod stored;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::ensure;
use clap::Args;
use futures_util::future::try_join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rig::postgres::Server;
use rig::process::{Signal, run_successfully};
use tokio::time::sleep;

use self::old_workers::LEASE;
use crate::common::database::Database;
use crate::common::new_scratch;
use crate::common::worker::{Worker, WorkerConfig, find_binary, new_token};
use crate::traffic::history::{Arrival, Fault, FaultKind, History, SUBSCRIPTIONS};
use crate::traffic::{Traffic, WORKERS, check, publishers, running};

/// How long the load runs before the first worker is replaced, and after each of the others.
const SETTLE: Duration = Duration::from_secs(5);
/// The run fails with fewer deliveries. It lasts over 40 s, so even the lowest rate gives several times as many.
const LEAST_DELIVERIES: usize = 2000;

#[derive(Args)]
pub struct Options {
    /// The hookrail to upgrade from. Its schema must be older
    #[arg(long, value_parser = find_binary)]
    from: PathBuf,
    /// The hookrail to upgrade to
    #[arg(long, value_parser = find_binary)]
    binary: PathBuf,
    /// How many events the old version stores first
    #[arg(long, default_value_t = 1_000_000)]
    events: usize,
    /// About how many events to publish a second. Each goes to nine or ten subscriptions
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u32).range(20..))]
    rate: u32,
    /// Keep the logs of the workers and of PostgreSQL in this folder
    #[arg(long)]
    logs: Option<PathBuf>,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let mut random = StdRng::seed_from_u64(rand::random());
    let (scratch, token) = (new_scratch(options.logs.as_deref())?, new_token());
    let postgres = Server::start(scratch.clone(), "").await?;
    let database = Database::at(postgres.port);
    let old_config = |name| WorkerConfig {
        binary: options.from.clone(),
        scratch: scratch.clone(),
        name,
        database,
        token: token.clone(),
        flags: vec![old_workers::EAGER_RETENTION.into()],
    };
    // The old version creates the schema, and lets the application's role publish.
    let application = database.create_role("application").await?;
    run_successfully(&scratch, &mut old_config("migrate".into()).command(&["migrate", "--grant=application"])).await?;
    let sql = database.connect().await?;
    let version = migration::version(&sql).await?;
    let (traffic, subscriptions) = Traffic::start(random.random(), version >= 2).await?;
    let (mut configs, mut workers) = (Vec::new(), Vec::new());
    for number in 1..=WORKERS {
        let config = old_config(format!("worker-{number}"));
        config.declare(Vec::new())?;
        let worker = config.start().await?;
        traffic.apis.borrow_mut().push(worker.api.clone());
        workers.push(worker);
        configs.push(config);
    }

    eprintln!("Storing {} events with the old version", options.events);
    stored::fill(&traffic.api(), options.events).await?;
    let stored_before = stored::summary(&sql).await?;
    ensure!(stored_before.count == options.events, "only {} events were stored", stored_before.count);
    configs.iter().try_for_each(|config| config.declare(subscriptions.in_files.clone()))?;
    for fields in subscriptions.by_api {
        traffic.api().subscribe(fields).await?;
    }
    let old_owners = old_workers::wait_for_owners(&traffic.api()).await?;
    let publishers = publishers::start(&traffic, application, options.rate, &mut random);
    sleep(SETTLE).await;
    old_workers::wait_for_retention(&sql).await?;

    eprintln!("Replacing worker 1");
    let began = traffic.now();
    let replaced = replace(&options, &traffic, 0, &mut configs[0], &mut workers[0]);
    let migration = migration::time(&sql, version, replaced).await?;
    let ended = traffic.now() + LEASE;
    for (place, worker) in workers.iter().enumerate().skip(1) {
        // To an old worker the migration is a partition: it loses its leases, and may leave a request unsaved.
        let (kind, subscriptions) = (FaultKind::Partition, running(&worker.log));
        let fault = Fault { kind, worker: Some(place), began, ended, healed: ended, subscriptions };
        traffic.history.borrow_mut().faults.push(fault);
    }
    let mut problems = old_workers::watch(&workers[1..], version, &old_owners, &traffic.api(), &sql).await?;
    if version == 2 {
        problems.extend(old_api::probe(&workers[1].api, &workers[0].api).await?);
    }
    for (place, (config, worker)) in configs.iter_mut().zip(&mut workers).enumerate().skip(1) {
        eprintln!("Replacing worker {}", place + 1);
        replace(&options, &traffic, place, config, worker).await?;
        sleep(SETTLE).await;
    }

    traffic.healed.set(true);
    try_join_all(publishers).await?;
    problems.extend(traffic.drain().await.err().map(|error| error.to_string()));
    for worker in &mut workers {
        worker.end_cleanly(Signal::SIGTERM).await?;
    }
    let stored_after = stored::summary(&sql).await?;
    if stored_after != stored_before {
        problems.push(format!("the stored events were {stored_before:?}, and are {stored_after:?}"));
    }
    judge(&traffic.history.borrow(), migration, problems)
}

/// Stops an old worker, and starts the new version on its root.
async fn replace(
    options: &Options,
    traffic: &Traffic,
    place: usize,
    config: &mut WorkerConfig,
    worker: &mut Worker,
) -> anyhow::Result<()> {
    worker.end_cleanly(Signal::SIGTERM).await?;
    config.binary = options.binary.clone();
    config.flags = Vec::new();
    *worker = config.start().await?;
    traffic.apis.borrow_mut()[place] = worker.api.clone();
    Ok(())
}

fn judge(history: &History, migration: Option<Duration>, mut problems: Vec<String>) -> anyhow::Result<()> {
    let report = check::check(history, LEAST_DELIVERIES);
    println!("{report}");
    match migration {
        Some(time) => println!("The migration took {time:.2?}"),
        None => problems.push("the new version did not change the schema".into()),
    }
    println!("Longest SQL publish: {:.2?}", history.longest_sql);
    let of_one = |subscription| longest_gap(history, |arrival| arrival.subscription == subscription);
    println!(
        "Longest gap in deliveries: {:.2?} for one subscription, {:.2?} for all together",
        (0..SUBSCRIPTIONS).map(of_one).max().unwrap_or_default(),
        longest_gap(history, |_| true)
    );
    if let Some(first) = history.sql_errors.first() {
        problems.push(format!("{} SQL publishes failed, the first with: {first}", history.sql_errors.len()));
    }
    if !report.violations.is_empty() {
        problems.push("the history breaks the promises".into());
    }
    ensure!(problems.is_empty(), "the upgrade failed:\n- {}", problems.join("\n- "));
    println!("Nothing was lost or reordered, and every SQL publish succeeded.");
    Ok(())
}

fn longest_gap(history: &History, counts: impl Fn(&Arrival) -> bool) -> Duration {
    let accepted = history.arrivals.iter().filter(|arrival| arrival.accepted_at.is_some() && counts(arrival));
    let times = Vec::from_iter(accepted.map(|arrival| arrival.at));
    times.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default()
}
