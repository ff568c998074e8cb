//! `hookrail publish`: sends one event, or a file of them, to the API.

mod file;
mod spool;

use std::path::PathBuf;

use anyhow::Context;
use awc::http::Method;
use indicatif::{ProgressBar, ProgressStyle};

use self::file::{ActionsAndProjects, EventFile};
use super::client::{Client, parse};
use super::output::say;
use crate::model::event::{Draft, NewEvent};
use crate::model::filter::Outline;
use crate::model::input;
use crate::model::names::{Action, Repository};
use crate::service::types::{List, NewEvents, Receipt, Receipts, SubscriptionView};

/// Without a terminal for the progress bar, a line is printed after each this many events.
const EVENTS_PER_PROGRESS_LINE: usize = 100_000;

/// Publish an event, or a file of them
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  hookrail publish releases --action artifact.publish --artifact-id 42 --data '{"version":"1.4.0"}'
  hookrail publish releases --file events.jsonl"#)]
pub struct Args {
    repository: Repository,
    /// The event's type, such as artifact.publish
    #[arg(long, required_unless_present = "file")]
    action: Option<Action>,
    #[arg(long, value_name = "TEXT")]
    artifact_id: Option<String>,
    #[arg(long, value_name = "TEXT")]
    detail: Option<String>,
    #[arg(long, value_name = "TEXT")]
    project: Option<String>,
    /// What the event is about, such as an order's id. `--order key` keeps each key's events in order
    #[arg(long, value_name = "TEXT")]
    key: Option<String>,
    /// Any JSON. It is delivered byte for byte
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    data: Option<String>,
    /// Makes one event, however often it is published
    #[arg(long, value_name = "TEXT")]
    idempotency_key: Option<String>,
    /// One JSON event a line; - is standard input. It is checked whole before any of it is sent, in a
    /// temporary file or, if none can be created, in up to 128 MiB of memory
    #[arg(long, conflicts_with_all = ["action", "artifact_id", "detail", "project", "key", "data", "idempotency_key"])]
    file: Option<PathBuf>,
}

pub async fn run(client: impl Fn() -> anyhow::Result<Client>, args: Args) -> anyhow::Result<()> {
    // The input is checked before a worker is looked for, so that its errors show without one.
    if let Some(path) = &args.file {
        let mut file = EventFile::read(path)?;
        let client = client()?;
        send_file(&client, &args.repository, &mut file).await?;
        warn_if_unwanted(&client, &args.repository, file.actions_and_projects).await;
    } else {
        let event = event_from_flags(&args)?;
        let client = client()?;
        let published = ActionsAndProjects::from([(event.action.clone(), event.project.clone())]);
        let answer = client.post(&events_path(&args.repository), &NewEvents::One(event)).await?;
        client.show(&answer, |receipt: Receipt| say!("Published {}.", receipt.id))?;
        warn_if_unwanted(&client, &args.repository, published).await;
    }
    Ok(())
}

/// Warns if no subscription takes any of the events. A `publish` token cannot list subscriptions, and gets no warning.
async fn warn_if_unwanted(client: &Client, repository: &Repository, published: ActionsAndProjects) {
    let found = client.all("/subscriptions", &format!("repository={repository}")).await;
    let Ok(List::<SubscriptionView> { items, .. }) = found.and_then(|answer| parse(&answer)) else { return };
    let outlines = Vec::from_iter(published.into_iter().map(|(action, project)| Outline::new(action, project)));
    let wants_any = |view: &SubscriptionView| outlines.iter().any(|it| view.rules.filter.wants_outline(it));
    if !items.iter().any(wants_any) {
        eprintln!("No subscription matches, so nothing is sent. A new subscription gets only later events.");
    }
}

fn events_path(repository: &Repository) -> String {
    format!("/repositories/{repository}/events")
}

fn event_from_flags(args: &Args) -> anyhow::Result<NewEvent> {
    let event = NewEvent {
        action: args.action.clone().context("--action is missing")?,
        artifact_id: args.artifact_id.clone(),
        detail: args.detail.clone(),
        project: args.project.clone(),
        key: args.key.clone(),
        data: args.data.as_deref().map(input::raw).transpose().context("--data")?.map(ToOwned::to_owned),
        idempotency_key: args.idempotency_key.clone(),
    };
    Draft::try_from(event.clone())?;
    Ok(event)
}

async fn send_file(client: &Client, repository: &Repository, file: &mut EventFile) -> anyhow::Result<()> {
    let progress = ProgressBar::new(file.event_count)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} events, {eta} left")?);
    let mut first = None;
    let mut last = None;
    let mut sent = 0;
    while let Some((line, body)) = file.requests.pop()? {
        let answer = client.call(Method::POST, &events_path(repository), body).await.with_context(|| {
            format!("stopped at the request that starts on line {line}, with the {sent} events before it published")
        })?;
        let mut items = parse::<Receipts>(&answer)?.items.context("the worker's answer is not a list")?;
        sent += items.len();
        progress.set_position(sent as u64);
        if progress.is_hidden() && sent / EVENTS_PER_PROGRESS_LINE > (sent - items.len()) / EVENTS_PER_PROGRESS_LINE {
            eprintln!("{sent} of {} events", file.event_count);
        }
        first = first.or(items.first().map(|receipt| receipt.id.clone()));
        last = items.pop().map(|receipt| receipt.id);
    }
    progress.finish_and_clear();
    let first = first.unwrap_or_default();
    let last = last.unwrap_or_default();
    if client.json {
        say!("{}", serde_json::json!({"published": sent, "first": first, "last": last}));
    } else {
        say!("Published {sent} events, {first} to {last}.");
    }
    Ok(())
}
