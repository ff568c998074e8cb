//! The commands that control a subscription's deliveries: `pause`, `resume`, `retry`, `skip`, `replay` and `test`.

use super::AlreadyReported;
use super::client::{Client, parse, time};
use super::output::{escaped, excerpt, say};
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::progress::State;
use crate::model::time::Timestamp;
use crate::service::types::{AttemptOutcome, AttemptView, ReplayCount, ReplayFields, Skip, SubscriptionView};

/// Move the cursor back, to send events again before any new one
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookrail replay ci --after 100\n  hookrail replay ci --since 2h --dry-run")]
pub struct Replay {
    id: SubscriptionId,
    /// The last event that is not sent again
    #[arg(long, value_name = "SEQUENCE", required_unless_present = "since", conflicts_with = "since")]
    after: Option<Sequence>,
    /// From this time on, such as '2027-01-31 09:30' (UTC), or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only say what would be sent
    #[arg(long)]
    dry_run: bool,
}

/// Prints `done`, followed by the number of waiting events or by the reason why the subscription still does not send.
fn confirm(client: &Client, answer: &str, done: impl std::fmt::Display) -> anyhow::Result<()> {
    client.show(answer, |view: SubscriptionView| match view.state {
        State::Active | State::Failing => say!("{done} Waiting: {}.", view.waiting),
        State::Detached => say!("{done} It is detached, and sends nothing until a worker's file declares it."),
        state => {
            say!("{done} It is {state}, with {} waiting, until `hookrail resume {}`.", view.waiting.events(), view.id)
        }
    })
}

pub async fn pause(client: &Client, id: &SubscriptionId) -> anyhow::Result<()> {
    confirm(client, &client.post_empty(&format!("/subscriptions/{id}/pause")).await?, format_args!("Paused {id}."))
}

pub async fn resume(client: &Client, id: &SubscriptionId) -> anyhow::Result<()> {
    confirm(client, &client.post_empty(&format!("/subscriptions/{id}/resume")).await?, format_args!("Resumed {id}."))
}

pub async fn retry(client: &Client, id: &SubscriptionId) -> anyhow::Result<()> {
    confirm(
        client,
        &client.post_empty(&format!("/subscriptions/{id}/retry")).await?,
        format_args!("Ended the wait of {id}."),
    )
}

pub async fn skip(client: &Client, id: &SubscriptionId, sequence: Sequence) -> anyhow::Result<()> {
    let answer = client.post(&format!("/subscriptions/{id}/skip"), &Skip { sequence }).await?;
    confirm(
        client,
        &answer,
        format_args!("Parked event {sequence}; `hookrail parked retry {id} {sequence}` sends it later."),
    )
}

pub async fn replay(client: &Client, Replay { id, after, since, dry_run }: Replay) -> anyhow::Result<()> {
    let path = format!("/subscriptions/{id}/replay");
    let fields = ReplayFields { after, since };
    let counted = client.get_with(&format!("{path}/count"), &fields).await?;
    let ReplayCount { moves_back, cursor, is_replaying, waiting } = parse(&counted)?;
    let effect = match (moves_back, is_replaying) {
        (true, _) if dry_run => format!("The cursor of {id} would move to {cursor}."),
        (true, _) => format!("Moved the cursor of {id} to {cursor}."),
        (false, true) => {
            format!("Nothing changes: after an earlier replay, {id} sends all after event {cursor} again.")
        }
        (false, false) => format!("Nothing is sent again: {id} has sent no later event."),
    };
    if dry_run {
        return client.show(&counted, |_: ReplayCount| say!("{effect} Events that would be sent: {waiting}."));
    }
    confirm(client, &client.post(&path, &fields).await?, effect)
}

/// Posts to a route that makes one delivery attempt, and reports that attempt.
pub async fn send(client: &Client, path: &str) -> anyhow::Result<()> {
    report_attempt(client, &client.post_empty(path).await?)
}

/// Prints the attempt in an API response, and returns an error if the attempt failed.
pub fn report_attempt(client: &Client, answer: &str) -> anyhow::Result<()> {
    client.show(answer, |attempt: AttemptView| {
        match attempt.error_code.zip(attempt.reason.as_deref()) {
            Some((code, reason)) => {
                say!("Failed ({code}): {}.\n{}", escaped(reason), attempt.advice.as_deref().unwrap_or_default())
            }
            None => say!("Delivered: {} in {} ms.", attempt.status.unwrap_or_default(), attempt.duration_ms),
        }
        if let Some(text) = attempt.response_body() {
            say!("Response body: {}", excerpt(text, 500));
        }
    })?;
    if parse::<AttemptView>(answer)?.outcome == AttemptOutcome::Success { Ok(()) } else { Err(AlreadyReported.into()) }
}
