//! The commands that show how a subscription's deliveries went: `attempts`, `stuck` and `parked`.

use super::client::{Client, time};
use super::control;
use super::output::{excerpt, or_dash, print_events, relative_time, table, utc_time};
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::time::Timestamp;
use crate::service::types::{
    AttemptCursor, AttemptOutcome, AttemptQuery, AttemptView, Change, List, PageSize, StuckView,
};

#[derive(clap::Args)]
pub struct TimeRange {
    /// From this time on, such as '2027-01-31 09:30' (UTC), or 2h for that long ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub since: Option<Timestamp>,
    /// Before this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub until: Option<Timestamp>,
}

/// List a subscription's attempts, newest first
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hookrail attempts ci --outcome failure --since 1d\n  hookrail attempts ci --sequence 128"
)]
pub struct Attempts {
    id: SubscriptionId,
    /// success or failure
    #[arg(long)]
    outcome: Option<AttemptOutcome>,
    /// Only those that carried this event
    #[arg(long)]
    sequence: Option<Sequence>,
    #[command(flatten)]
    times: TimeRange,
    #[arg(long, default_value = "20")]
    limit: PageSize,
    /// Go on after an earlier page: its `next` in the JSON
    #[arg(long, value_name = "NEXT")]
    after: Option<AttemptCursor>,
}

/// List, retry or give up the events that a subscription moved past
#[derive(clap::Subcommand)]
pub enum Parked {
    /// List them, oldest first
    #[command(after_help = "Example:\n  hookrail parked list ci")]
    List { id: SubscriptionId },
    /// Send one again, or try each of them once
    #[command(after_help = "Examples:\n  hookrail parked retry ci 128\n  hookrail parked retry ci --all")]
    Retry {
        id: SubscriptionId,
        #[arg(required_unless_present = "all")]
        sequence: Option<Sequence>,
        /// Oldest first, in the background
        #[arg(long, conflicts_with = "sequence")]
        all: bool,
    },
    /// Give one up for good
    #[command(after_help = "Example:\n  hookrail parked discard ci 128")]
    Discard { id: SubscriptionId, sequence: Sequence },
}

pub async fn attempts(client: &Client, args: Attempts) -> anyhow::Result<()> {
    let Attempts { id, outcome, sequence, times: TimeRange { since, until }, limit, after } = args;
    let query = AttemptQuery { outcome, sequence, since, until, after, limit: Some(limit) };
    let answer = client.get_with(&format!("/subscriptions/{id}/attempts"), &query).await?;
    client.show(&answer, |list: List<AttemptView>| print_attempts(&list.items))
}

pub fn print_attempts(attempts: &[AttemptView]) {
    let rows = attempts.iter().map(|attempt| {
        [
            utc_time(attempt.at),
            attempt.events(),
            attempt.action.to_string(),
            or_dash(attempt.trigger),
            attempt.error_code.map_or("success".into(), |code| code.to_string()),
            or_dash(attempt.status),
            format!("{} ms", attempt.duration_ms),
            excerpt(attempt.response_body().or(attempt.reason.as_deref()).unwrap_or_default(), 80),
        ]
    });
    table(["AT", "EVENT", "ACTION", "WHY", "OUTCOME", "STATUS", "TOOK", "ANSWER OR CAUSE"], rows, "No attempts.");
}

pub async fn stuck(client: &Client, id: &SubscriptionId) -> anyhow::Result<()> {
    client.show(&client.all(&format!("/subscriptions/{id}/stuck"), "").await?, |list: List<_>| print_stuck(&list.items))
}

pub fn print_stuck(events: &[StuckView]) {
    let rows = events.iter().map(|event| {
        [
            or_dash(event.key.as_ref().map(|key| excerpt(key.as_str(), 60))),
            event.sequence.to_string(),
            event.tries.to_string(),
            event.waiting.to_string(),
            relative_time(event.next_attempt_at),
            event.reason.clone(),
        ]
    });
    table(["KEY", "EVENT", "TRIES", "WAITING", "NEXT TRY", "CAUSE"], rows, "Nothing is stuck.");
}

pub async fn parked(client: &Client, command: Parked) -> anyhow::Result<()> {
    match command {
        Parked::List { id } => {
            let answer = client.all(&format!("/subscriptions/{id}/parked"), "").await?;
            client.show(&answer, |list: List<Change>| print_events(&list.items, "Nothing is parked."))
        }
        Parked::Retry { id, sequence: Some(sequence), .. } => {
            control::send(client, &format!("/subscriptions/{id}/parked/{sequence}/retry")).await
        }
        Parked::Retry { id, .. } => {
            client.post_empty(&format!("/subscriptions/{id}/parked/retry")).await?;
            client.done(format_args!("Retrying them, oldest first. `hookrail parked list {id}` shows what is left."))
        }
        Parked::Discard { id, sequence } => {
            client.delete(&format!("/subscriptions/{id}/parked/{sequence}")).await?;
            client.done(format_args!("Discarded event {sequence}."))
        }
    }
}
