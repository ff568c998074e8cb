//! `event find`, `event show` and `event erase`.

use std::str::FromStr;

use anyhow::bail;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::client::{Client, parse};
use super::history::{TimeRange, print_attempts};
use super::output::{escaped, print_events, say, table};
use crate::model::json::indented;
use crate::model::names::{Action, EventKey, Repository, Sequence};
use crate::model::reader::Reader;
use crate::service::types::{Change, Changes, Delivery, ErasureQuery, EventQuery, List, PageSize, json};

/// Find an event, see what became of it, or erase it
#[derive(clap::Subcommand)]
pub enum Command {
    /// Find events, newest first. They must meet all that is given
    #[command(
        visible_alias = "list",
        after_help = "\
Examples:
  hookrail event find orders 4711
  hookrail event find orders --key 4711 --action order.paid --since 2d"
    )]
    Find(Find),
    /// Show an event, and what each subscription did with it
    #[command(after_help = "Example:\n  hookrail event show orders:128")]
    Show {
        /// Its id, such as orders:128
        id: EventId,
    },
    /// Erase the content of an event, or of all events with a key, for good
    #[command(after_help = "\
Examples:
  hookrail event erase orders:128 --yes
  hookrail event erase orders --key 4711 --yes")]
    Erase {
        /// An event's id, or with --key a repository
        #[arg(value_name = "ID|REPOSITORY")]
        target: String,
        #[arg(long)]
        key: Option<EventKey>,
        /// It cannot be undone, so this must be given
        #[arg(long, required = true)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Find {
    repository: Repository,
    /// Text in the data
    #[arg(conflicts_with = "contains")]
    text: Option<String>,
    /// The same as TEXT
    #[arg(long, value_name = "TEXT")]
    contains: Option<String>,
    #[arg(long)]
    key: Option<EventKey>,
    #[arg(long, value_name = "TEXT")]
    idempotency_key: Option<String>,
    #[arg(long, value_name = "TEXT")]
    artifact_id: Option<String>,
    #[arg(long)]
    action: Option<Action>,
    #[arg(long, value_name = "TEXT")]
    project: Option<String>,
    #[command(flatten)]
    times: TimeRange,
    #[arg(long, default_value = "20")]
    limit: PageSize,
    /// Go on below this event
    #[arg(long, value_name = "SEQUENCE")]
    after: Option<Sequence>,
}

#[derive(Clone)]
pub struct EventId(pub Repository, pub Sequence);

impl FromStr for EventId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let read = |(repository, sequence): (&str, &str)| Some(Self(repository.parse().ok()?, sequence.parse().ok()?));
        text.trim().split_once(':').and_then(read).ok_or("must be an event's id, such as orders:128")
    }
}

pub async fn run(client: &Client, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Find(args) => find(client, args).await,
        Command::Show { id } => show(client, id).await,
        Command::Erase { target, key, .. } => match (target.parse(), target.parse::<Repository>(), key) {
            (Ok(EventId(repository, sequence)), _, None) => {
                client.delete(&format!("/repositories/{repository}/events/{sequence}")).await?;
                client.done(format_args!("Erased {repository}:{sequence}."))
            }
            (_, Ok(repository), key @ Some(_)) => erase_key(client, &repository, ErasureQuery { key }).await,
            _ => bail!("give an event's id, such as orders:128, or a repository and --key"),
        },
    }
}

async fn erase_key(client: &Client, repository: &Repository, query: ErasureQuery) -> anyhow::Result<()> {
    let path = format!("/repositories/{repository}/events?{}", serde_urlencoded::to_string(query)?);
    let count = client.erase(&path).await?;
    if count == 0 {
        ensure_repository_exists(client, repository).await?;
    }
    client.show(&serde_json::json!({"erased": count}).to_string(), |_: serde::de::IgnoredAny| match count {
        0 => say!("Nothing was erased: no event of {repository} has that key."),
        _ => say!("Erased {count} of the events of {repository}."),
    })
}

/// Fails if the repository has never had an event, so that a mistyped name is not taken for an empty result.
async fn ensure_repository_exists(client: &Client, repository: &Repository) -> anyhow::Result<()> {
    let after_all = format!("/repositories/{repository}/changes?after={}", i64::MAX);
    let Changes { head, .. } = parse(&client.get(&after_all).await?)?;
    anyhow::ensure!(
        head > Sequence::ZERO,
        "nothing was ever published to {repository}; `hookrail repository list` has the names"
    );
    Ok(())
}

/// A search may return a short page that is not the last, so this follows `next` until it has `--limit` events.
async fn find(client: &Client, args: Find) -> anyhow::Result<()> {
    let Find {
        repository,
        key,
        idempotency_key,
        artifact_id,
        action,
        project,
        times: TimeRange { since, until },
        after,
        ..
    } = args;
    let contains = args.text.or(args.contains);
    let PageSize(wanted) = args.limit;
    let mut query =
        EventQuery { key, idempotency_key, artifact_id, action, project, since, until, contains, after, limit: None };
    let mut found = List::<Box<RawValue>> { items: Vec::new(), next: None };
    loop {
        query.limit = Some(PageSize(wanted - found.items.len()));
        let page: List<_> = parse(&client.get_with(&format!("/repositories/{repository}/events"), &query).await?)?;
        found.items.extend(page.items);
        found.next = page.next;
        query.after = found.next.as_deref().and_then(|next| next.parse().ok());
        if query.after.is_none() || found.items.len() >= wanted {
            break;
        }
    }
    if found.items.is_empty() {
        ensure_repository_exists(client, &repository).await?;
    }
    client.show(&json(&found), |List::<Change> { items, next }| {
        print_events(&items, &format!("No event of {repository} matches."));
        if let Some(first) = items.first() {
            say!("\n`hookrail event show {repository}:{}` says what became of one.", first.sequence);
        }
        if let Some(next) = next {
            say!("For older ones: --after {next}");
        }
    })
}

async fn show(client: &Client, EventId(repository, sequence): EventId) -> anyhow::Result<()> {
    #[derive(Deserialize)]
    struct Deliveries {
        deliveries: Vec<Delivery>,
        next: Option<String>,
    }
    let answer = client.get(&format!("/repositories/{repository}/events/{sequence}")).await?;
    let Deliveries { deliveries, next } = parse(&answer)?;
    client.show(&answer, |event: Change| {
        let facts = [
            ("id", Some(format!("{repository}:{sequence}"))),
            ("action", Some(event.action.to_string())),
            ("timestamp", Some(event.timestamp.to_string())),
            ("key", event.key.map(|key| key.to_string())),
            ("idempotencyKey", event.idempotency_key),
            ("artifactId", event.artifact_id),
            ("project", event.project),
            ("detail", event.detail),
            ("erased", event.erased.then(|| "yes".into())),
        ];
        table(["", ""], facts.into_iter().filter_map(|(name, value)| Some([name.into(), value?])), "");
        if let Some(data) = event.data {
            say!("\n{}", Vec::from_iter(indented(data.get()).lines().map(escaped)).join("\n"));
        }
        if deliveries.is_empty() {
            say!("\nNo subscription follows {repository}.");
        }
        for delivery in &deliveries {
            let state = delivery.state.as_str().replace('_', " ");
            say!("\n{}: {state}. {}", delivery.subscription, delivery.explanation(Reader::Operator.terms()));
            if !delivery.attempts.is_empty() {
                print_attempts(&delivery.attempts);
            }
        }
        if let Some(last) = next {
            say!("\nThe subscriptions after {last} are left out.");
        }
    })
}
