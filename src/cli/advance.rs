//! `hookrail advance`: moves the next sequence of one feed, or of all, ahead.

use anyhow::Context;

use super::database;
use super::output::{say, table};
use crate::config::{DatabaseFlags, Root, Settings};
use crate::model::cluster::continuity::WorkerIdentity;
use crate::model::names::{Repository, Sequence};
use crate::service::types::{self, List, RepositoryView};
use crate::store::cluster::continuity;
use crate::store::db::migrate::{self, Schema};
use crate::store::feed::advance;
use crate::store::feed::read::Head;
use crate::store::{self, Conn};

/// The limit of `--to` and `--by`. It is far enough below `i64::MAX` that a feed never runs out of sequences.
const MAX_ADVANCE: i64 = 100_000_000_000_000_000;

/// Move a feed's next sequence ahead, so that no id that was sent before is used again
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
Nothing is dropped, and a worker may be running. On a restored database, --all also does what
`hookrail adopt` does.

Examples:
  hookrail advance releases --to 5000     The next event is releases:5001, or later
  hookrail advance --all --by 1000000     Every feed leaves out a million sequences")]
pub struct Args {
    #[arg(required_unless_present = "all", requires = "to")]
    repository: Option<Repository>,
    /// The new head, unless it is higher already
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(i64).range(0..=MAX_ADVANCE))]
    to: Option<i64>,
    /// Every repository that the database knows
    #[arg(long, requires = "by", conflicts_with_all = ["repository", "to"])]
    all: bool,
    /// How far to move each head
    #[arg(long, value_name = "N", conflicts_with = "repository", value_parser = clap::value_parser!(i64).range(0..=MAX_ADVANCE))]
    by: Option<i64>,
    #[command(flatten)]
    database: DatabaseFlags,
}

pub async fn run(root: &Root, args: Args, json: bool) -> anyhow::Result<()> {
    let settings = Settings::load(root, &args.database.into())?;
    let described = database::describe(root, &settings);
    let heads = match args.repository.zip(args.to) {
        Some((repository, to)) => {
            let mut opened = database::open(root, &settings).await?;
            let conn = &mut opened.conn;
            let is_new = matches!(migrate::inspect(conn).await?, Schema::Absent);
            migrate::run(conn, &[]).await.context("cannot migrate")?;
            eprintln!("In {described}{}:", if is_new { ", which no worker has used yet" } else { "" });
            vec![advance::one_feed(conn, repository, Sequence(to)).await?]
        }
        None => {
            let mut opened = database::open_used(root, &settings).await?;
            migrate::run(&mut opened.conn, &[]).await.context("cannot migrate")?;
            let identity = WorkerIdentity { known_installations: [].into(), ..root.worker_identity(true)? };
            let advance = async |conn: &mut Conn| advance_all(conn, &identity, args.by.unwrap_or_default()).await;
            let (heads, adopted) = opened.conn.with_max_timeout().transaction(advance).await?;
            eprintln!("In {described}{}:", if adopted { ", which is now adopted as the real one" } else { "" });
            heads
        }
    };
    if json {
        let items =
            heads.into_iter().map(|Head { repository, head }| RepositoryView { name: repository, head }).collect();
        say!("{}", types::json(&List { items, next: None }));
    } else {
        let rows =
            heads.into_iter().map(|Head { repository, head }| [repository.to_string(), (head.0 + 1).to_string()]);
        table(["REPOSITORY", "NEXT SEQUENCE"], rows, "This database has no repository.");
    }
    Ok(())
}

/// Advances every feed, and returns the new heads and whether the database was adopted. A restored database is
/// adopted first, because advancing all its feeds only makes sense if it replaces the original.
async fn advance_all(conn: &mut Conn, identity: &WorkerIdentity, by: i64) -> store::Result<(Vec<Head>, bool)> {
    let found = continuity::lock_and_diagnose(conn, identity).await?;
    let adopts = found.copy_hold || found.discontinuity.is_some();
    if adopts {
        continuity::adopt(conn).await?;
    }
    Ok((advance::all_feeds(conn, by).await?, adopts))
}
