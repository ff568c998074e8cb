use anyhow::Context;

use super::database;
use super::output::{say, table};
use crate::config::{DatabaseFlags, Root, Settings};
use crate::http::wire::{self, List, RepositoryView};
use crate::model::names::{Repository, Sequence};
use crate::store::{feed, migrate};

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
    let mut opened = database::open(root, &Settings::load(root, &args.database.into())?).await?;
    let conn = &mut opened.conn;
    migrate::run(conn).await.context("cannot migrate")?;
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
