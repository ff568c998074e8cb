//! The fault run: real workers, publishers and receivers, faults drawn from a seed, and then a check
//! of the recorded history. The seed fixes the faults and their order, not the timing of the rest.

mod check;
mod faults;
mod history;
mod proxy;
mod publishers;
mod receivers;

use std::cell::{Cell, RefCell};
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::ensure;
use awc::http::Method;
use clap::Args;
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use self::faults::Fleet;
use self::history::{History, Kind, REPOSITORIES, SUBSCRIPTIONS};
use crate::rig::api::Api;
use crate::rig::wait_until;
use crate::rig::worker::find_binary;

#[derive(Args)]
pub struct Options {
    /// The hookrail to test
    #[arg(long, value_parser = find_binary)]
    binary: PathBuf,
    /// [default: a random one, which is printed]
    #[arg(long)]
    seed: Option<u64>,
    /// How many faults to cause. Each kind comes at least once
    #[arg(long, default_value_t = 200)]
    faults: usize,
    /// The run fails with fewer deliveries than this
    #[arg(long, default_value_t = 1_000_000)]
    deliveries: usize,
    /// About how many events to publish a second. Each goes to nine or ten subscriptions
    #[arg(long, default_value_t = 400, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// Keep the logs of the workers and of PostgreSQL in this folder
    #[arg(long)]
    logs: Option<PathBuf>,
}

/// What the publishers, the receivers and the faults share.
struct Stage {
    began: Instant,
    history: RefCell<History>,
    /// Of each worker, as it was last started.
    apis: RefCell<Vec<Api>>,
    healed: Cell<bool>,
}

impl Stage {
    fn now(&self) -> Duration {
        self.began.elapsed()
    }
}

/// The first ten are in the workers' files, and the next five send batches.
fn subscription(number: usize, receiver: &str) -> Value {
    json!({
        "id": format!("s{number}"),
        "repository": format!("r{}", history::repository_of(number)),
        "url": format!("{receiver}/{number}"),
        "actions": history::is_picky(number).then_some(["usual.*"]),
        "batch": (10..15).contains(&number).then_some(20),
        "retry": {"first": "20ms", "max": "200ms"},
    })
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let seed = options.seed.unwrap_or_else(rand::random);
    println!("Fault run with seed {seed}");
    let mut random = StdRng::seed_from_u64(seed);
    let stage = Rc::new(Stage {
        began: Instant::now(),
        history: RefCell::default(),
        apis: RefCell::default(),
        healed: false.into(),
    });
    let receiver = format!("http://{}", receivers::listen(stage.clone(), random.random()).await?);
    let mut entries = Vec::from_iter((0..SUBSCRIPTIONS).map(|number| subscription(number, &receiver)));
    let made_by_api = entries.split_off(10);
    let mut fleet = Fleet::start(&options, stage.clone(), entries).await?;
    for fields in made_by_api {
        fleet.api().subscribe(fields).await?;
    }

    let publishers = publishers::start(&stage, fleet.database(), options.rate, &mut random);
    for (kind, number) in faults::schedule(options.faults, &mut random).into_iter().zip(1..) {
        tokio::time::sleep(Duration::from_millis(random.random_range(100..1500))).await;
        fleet.cause(kind, &mut random).await?;
        if number % 20 == 0 {
            eprintln!("{number} faults, {} requests", stage.history.borrow().arrivals.len());
        }
    }
    stage.healed.set(true);
    fleet.heal()?;
    join_all(publishers).await.into_iter().try_for_each(|ended| ended)?;
    drain(&fleet.api(), &stage).await?;
    fleet.stop().await?;

    let report = check::check(&stage.history.borrow(), options.deliveries);
    println!("{report}");
    let counts = Kind::ALL.map(|kind| {
        format!("{} {kind:?}", stage.history.borrow().faults.iter().filter(|fault| fault.kind == kind).count())
    });
    println!("Faults in {} s: {}", stage.now().as_secs(), counts.join(", "));
    ensure!(
        report.violations.is_empty(),
        "the history breaks the promises; run it again with --seed {seed} --logs FOLDER"
    );
    println!("Every promise held.");
    Ok(())
}

/// Waits until every subscription is at its head, for as long as requests keep coming.
async fn drain(api: &Api, stage: &Stage) -> anyhow::Result<()> {
    for repository in 0..REPOSITORIES {
        // An empty publish returns when the inbox holds nothing earlier.
        wait_until("the inbox to be empty", async || {
            Ok(api.publish(&format!("r{repository}"), "[]".into()).await.is_ok())
        })
        .await?;
    }
    let mut drained = false;
    while !drained {
        let before = stage.history.borrow().arrivals.len();
        wait_until("the backlogs to drain", async || {
            let all = api.call(Method::GET, "/subscriptions", String::new()).await.unwrap_or_default();
            drained = all["items"].as_array().is_some_and(|all| all.iter().all(|one| one["cursor"] == one["head"]));
            Ok(drained || stage.history.borrow().arrivals.len() > before + 1000)
        })
        .await?;
    }
    Ok(())
}
