//! `attempts`, `stuck` and `parked`.

use super::client::Client;
use super::output::{exactly, excerpt, or_dash, table, when};
use super::{control, repository};
use crate::http::wire::{AttemptView, Change, List, StuckView, Verdict};
use crate::model::names::{Sequence, SubscriptionId};

/// List a subscription's attempts, newest first
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookrail attempts ci --outcome failure")]
pub struct Attempts {
    id: SubscriptionId,
    /// success or failure
    #[arg(long)]
    outcome: Option<Verdict>,
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=1000))]
    limit: u32,
    /// Go on below this attempt: `next` in the JSON
    #[arg(long, value_name = "ATTEMPT")]
    after: Option<u64>,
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

pub async fn attempts(client: &Client, Attempts { id, outcome, limit, after }: Attempts) -> anyhow::Result<()> {
    let (outcome, after) = (outcome.map_or("", Verdict::as_str), after.map(|id| id.to_string()).unwrap_or_default());
    let answer =
        client.get(&format!("/subscriptions/{id}/attempts?limit={limit}&outcome={outcome}&after={after}")).await?;
    client.show(&answer, |list: List<AttemptView>| {
        let rows = list.items.iter().map(|attempt| {
            [
                exactly(attempt.at),
                attempt.events(),
                attempt.action.to_string(),
                attempt.error_code.map_or("success".into(), |code| code.to_string()),
                or_dash(attempt.status),
                format!("{} ms", attempt.duration_ms),
                excerpt(attempt.answer().or(attempt.reason.as_deref()).unwrap_or_default(), 80),
            ]
        });
        table(["AT", "EVENT", "ACTION", "OUTCOME", "STATUS", "TOOK", "ANSWER OR CAUSE"], rows, "No attempts.");
    })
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
            when(event.next_attempt_at),
            event.reason.clone(),
        ]
    });
    table(["KEY", "EVENT", "TRIES", "WAITING", "NEXT TRY", "CAUSE"], rows, "Nothing is stuck.");
}

pub async fn parked(client: &Client, command: Parked) -> anyhow::Result<()> {
    match command {
        Parked::List { id } => {
            let answer = client.all(&format!("/subscriptions/{id}/parked"), "").await?;
            client.show(&answer, |list: List<Change>| repository::print_events(&list.items, "Nothing is parked."))
        }
        Parked::Retry { id, sequence: Some(sequence), .. } => {
            control::send(client, &format!("/subscriptions/{id}/parked/{sequence}/retry")).await
        }
        Parked::Retry { id, .. } => {
            client.act(&format!("/subscriptions/{id}/parked/retry")).await?;
            client.done(format_args!("Retrying them, oldest first. `hookrail parked list {id}` shows what is left."))
        }
        Parked::Discard { id, sequence } => {
            client.delete(&format!("/subscriptions/{id}/parked/{sequence}")).await?;
            client.done(format_args!("Discarded event {sequence}."))
        }
    }
}
