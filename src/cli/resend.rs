//! `hookrail resend`: sends one event or a time range again, and shows or cancels a running resend.

use awc::http::Method;

use super::client::{Client, parse, time};
use super::control::report_attempt;
use super::event::EventId;
use super::output::{escaped, relative_time, say};
use crate::model::names::{Action, EventKey, Sequence, SubscriptionId};
use crate::model::time::Timestamp;
use crate::service::types::{ResendCount, ResendFields, ResendQuery, ResendState, ResendView, SubscriptionView};

/// Send one event again, or all since some time, in turn with new events
#[derive(clap::Args)]
#[command(group(clap::ArgGroup::new("what").required(true).args(["event", "since", "status", "cancel"])))]
#[command(after_help = "\
For one event it waits for the attempt, and exits with 1 if that fails.

Examples:
  hookrail resend ci 128
  hookrail resend ci --since 2h --action order.paid --dry-run
  hookrail resend ci --status")]
pub struct Args {
    id: SubscriptionId,
    /// The event's sequence, or its id
    event: Option<String>,
    /// From this time on, such as '2027-01-31 09:30' (UTC), or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    #[command(flatten)]
    range: RangeOptions,
    /// Show how far the last resend of many has come
    #[arg(long)]
    status: bool,
    /// Stop the resend that is running
    #[arg(long)]
    cancel: bool,
}

#[derive(clap::Args)]
#[group(conflicts_with_all = ["event", "status", "cancel"])]
struct RangeOptions {
    /// With --since: before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// With --since: only the events with this key
    #[arg(long)]
    key: Option<EventKey>,
    /// With --since: only the events with this action
    #[arg(long)]
    action: Option<Action>,
    /// With --since: only say how many events that is
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(client: &Client, Args { id, event, since, range, cancel, .. }: Args) -> anyhow::Result<()> {
    let RangeOptions { until, key, action, dry_run } = range;
    let path = format!("/subscriptions/{id}/resend");
    let view: SubscriptionView = parse(&client.get(&format!("/subscriptions/{id}")).await?)?;
    let answer = match (event, since) {
        (Some(event), _) => {
            let fields = ResendFields { sequence: Some(sequence_of(&event, &view)?), ..ResendFields::default() };
            return report_attempt(client, &client.post(&path, &fields).await?);
        }
        (None, Some(since)) if dry_run => {
            let answer = client.get_with(&format!("{path}/count"), &ResendQuery { since, until, key, action }).await?;
            return client.show(&answer, |ResendCount { total, .. }| say!("Events that would be sent again: {total}."));
        }
        (None, Some(_)) => {
            client.post(&path, &ResendFields { sequence: None, since, until, key, action, selection: None }).await?
        }
        (None, None) => client.call(if cancel { Method::DELETE } else { Method::GET }, &path, String::new()).await?,
    };
    client.show(&answer, |resend: ResendView| {
        let ResendView { state, total, delivered, failed, next_attempt_at, .. } = resend;
        match (state, total) {
            (ResendState::Done, 0) => say!("Nothing is sent again: no event that {id} wants and is done with matches."),
            _ => say!("The resend is {state}: {delivered} of {total} delivered, {failed} failed."),
        }
        if let Some(shortfall) = resend.shortfall() {
            say!("{shortfall}");
        }
        if state == ResendState::Running {
            if !view.state.sends() {
                say!("It waits while {id} is {}.", view.state);
            } else if let Some((sequence, reason)) = resend.failing_sequence.zip(resend.reason) {
                let due = next_attempt_at
                    .filter(|at| *at > crate::clock::now())
                    .map_or("now".into(), |at| relative_time(Some(at)));
                say!(
                    "It waits at event {sequence}: {}. Next try: {due}, or with `hookrail retry {id}`.",
                    escaped(&reason)
                );
            }
            say!("`hookrail resend {id} --status` shows its progress, and `--cancel` stops it.");
        }
    })
}

fn sequence_of(event: &str, view: &SubscriptionView) -> anyhow::Result<Sequence> {
    match event.parse() {
        Ok(EventId(repository, sequence)) if repository == view.repository => Ok(sequence),
        Ok(EventId(repository, _)) => anyhow::bail!("{} follows {}, not {repository}", view.id, view.repository),
        Err(_) => event.parse().map_err(|problem| anyhow::anyhow!("the event {problem}")),
    }
}
