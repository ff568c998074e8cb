use anyhow::{Context, anyhow, ensure};

use super::database;
use super::output::{say, table};
use crate::config::{DatabaseFlags, Root, Settings};
use crate::http::wire::{self, List, RepositoryView};
use crate::model::names::{Repository, Sequence};
use crate::store::feed;
use crate::store::migrate::{self, Schema};

/// Leaves a feed room for more events than it will ever have.
const HIGHEST: i64 = 100_000_000_000_000_000;

/// Move a feed's next sequence ahead, so that no id that was sent before is used again
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Nothing is dropped, and a worker may be running.

Examples:
  hookrail advance releases --to 5000     The next event is releases:5001, or later
  hookrail advance --all --by 1000000     After restoring a backup")]
pub struct Args {
    #[arg(required_unless_present = "all", requires = "to")]
    repository: Option<Repository>,
    /// The new head, unless it is higher already
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..=HIGHEST))]
    to: Option<i64>,
    /// Every repository that the database knows
    #[arg(long, requires = "by", conflicts_with_all = ["repository", "to"])]
    all: bool,
    /// How far to move each head
    #[arg(long, value_name = "N", conflicts_with = "repository", value_parser = clap::value_parser!(i64).range(0..=HIGHEST))]
    by: Option<i64>,
    #[command(flatten)]
    database: DatabaseFlags,
}

pub async fn run(root: &Root, args: Args, json: bool) -> anyhow::Result<()> {
    let settings = Settings::load(root, &args.database.into())?;
    // On the wrong database this would seem to work, and the real feeds would use their ids again.
    let place = match settings.database_url {
        Some(_) => "the database that the URL names".to_owned(),
        None => format!("the private database of {}", root.path().display()),
    };
    let nothing_there = || anyhow!("{place} has no feeds; give the worker's --root or database URL, and restore first");
    ensure!(!args.all || settings.database_url.is_some() || root.has_private_database(), nothing_there());
    let mut opened = database::open(root, &settings).await?;
    let conn = &mut opened.conn;
    let is_new = matches!(migrate::inspect(conn).await?, Schema::Absent);
    ensure!(!(is_new && args.all), nothing_there());
    migrate::run(conn).await.context("cannot migrate")?;
    eprintln!("In {place}{}:", if is_new { ", which no worker has used yet" } else { "" });
    let heads = match args.repository.zip(args.to) {
        Some((repository, to)) => vec![(repository.clone(), feed::advance(conn, &repository, Sequence(to)).await?)],
        None => feed::advance_all(conn, args.by.unwrap_or_default()).await?,
    };
    if json {
        let items = heads.into_iter().map(|(name, head)| RepositoryView { name, head }).collect();
        say!("{}", wire::json(&List { items, next: None }));
    } else {
        let rows = heads.into_iter().map(|(name, head)| [name.to_string(), (head.0 + 1).to_string()]);
        table(["REPOSITORY", "NEXT SEQUENCE"], rows, "This database has no repository.");
    }
    Ok(())
}
