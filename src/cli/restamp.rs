//! `hookrail restamp`: mends the feeds whose events were stamped by a clock that was ahead.

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::database;
use super::output::{say, table};
use crate::clock;
use crate::config::{DatabaseFlags, Root, Settings};
use crate::store::db::migrate::{self, Schema};
use crate::store::feed::future_timestamps;

const DANGER: &str = "retention would delete events that get too early a time";

/// Give the present time to events that are stamped in the future
#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "\
No event is stamped earlier than the one before it. So once the database's clock has been ahead, the
later events of a feed are all in the future: retention keeps them, and every search for recent
events finds them. Set that clock right first. Workers may be running.

Ids and order stay. A mended event has its new timestamp when a worker next reads it.

Examples:
  hookrail restamp          Shows the time that the events would get
  hookrail restamp --yes    Gives it to them")]
pub struct Args {
    /// Confirm that the database's clock is right. Without it, the command only says what it would do
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    database: DatabaseFlags,
}

pub async fn run(root: &Root, args: Args, json: bool) -> anyhow::Result<()> {
    let mut opened = database::open_used(root, &Settings::load(root, &args.database.into())?).await?;
    let conn = opened.conn.with_max_timeout();
    let is_current = matches!(migrate::inspect(conn).await?, Schema::Current);
    ensure!(is_current, "the database's schema is not that of this Hookrail; upgrade the workers first");
    let now = future_timestamps::database_time(conn).await?;
    if let Some(skew) = clock::describe_skew(now) {
        bail!("{skew}. Set the wrong clock right first: {DANGER}");
    }
    let feeds = future_timestamps::feeds_in_the_future(conn).await?;
    if !args.yes
        && let Some(first) = feeds.first()
    {
        bail!(
            "nothing was changed. The future events of {} feed(s), such as {first}, would be stamped {}. If that is the \
             right time, add --yes. If not, set the clock first: {DANGER}",
            feeds.len(),
            now.exactly()
        );
    }
    let mut mended = Vec::new();
    for repository in feeds {
        let events =
            future_timestamps::mend(conn, &repository).await.with_context(|| format!("cannot mend {repository}"))?;
        mended.push((repository, events));
    }
    if json {
        let items = mended.iter().map(|(repository, events)| json!({"repository": repository, "events": events}));
        say!("{}", json!({"items": Vec::from_iter(items)}));
    } else {
        let rows = mended.iter().map(|(repository, events)| [repository.to_string(), events.to_string()]);
        table(["REPOSITORY", "EVENTS RESTAMPED"], rows, "No event is stamped in the future.");
    }
    Ok(())
}
