//! `pause`, `resume`, `retry`, `skip`, `replay` and `test`.

use super::Reported;
use super::client::{Client, parse};
use super::output::{excerpt, plain, say};
use crate::http::wire::{AttemptView, Replay, Skip, SubscriptionView, Verdict};
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::progress::State;

/// Says what was done, and what still keeps the subscription from sending.
fn confirm(client: &Client, answer: &str, done: impl std::fmt::Display) -> anyhow::Result<()> {
    client.show(answer, |view: SubscriptionView| match view.state {
        State::Active | State::Failing => say!("{done} Backlog: {}.", view.backlog),
        State::Detached => say!("{done} It is detached, and sends nothing until a worker's file declares it."),
        held => say!("{done} It is {held}, with a backlog of {}, until `hookrail resume {}`.", view.backlog, view.id),
    })
}

pub async fn pause(client: &Client, id: &SubscriptionId) -> anyhow::Result<()> {
    confirm(client, &client.act(&format!("/subscriptions/{id}/pause")).await?, format_args!("Paused {id}."))
}

pub async fn resume(client: &Client, id: &SubscriptionId) -> anyhow::Result<()> {
    confirm(client, &client.act(&format!("/subscriptions/{id}/resume")).await?, format_args!("Resumed {id}."))
}

pub async fn retry(client: &Client, id: &SubscriptionId) -> anyhow::Result<()> {
    confirm(client, &client.act(&format!("/subscriptions/{id}/retry")).await?, format_args!("Ended the wait of {id}."))
}

pub async fn skip(client: &Client, id: &SubscriptionId, sequence: Sequence) -> anyhow::Result<()> {
    let answer = client.post(&format!("/subscriptions/{id}/skip"), &Skip { sequence }).await?;
    confirm(
        client,
        &answer,
        format_args!("Parked event {sequence}; `hookrail parked retry {id} {sequence}` sends it later."),
    )
}

pub async fn replay(client: &Client, id: &SubscriptionId, after: Sequence) -> anyhow::Result<()> {
    let answer = client.post(&format!("/subscriptions/{id}/replay"), &Replay { after }).await?;
    confirm(client, &answer, format_args!("Moved the cursor of {id} to {after}."))
}

/// A call that is answered with an attempt.
pub async fn send(client: &Client, path: &str) -> anyhow::Result<()> {
    let answer = client.act(path).await?;
    client.show(&answer, |attempt: AttemptView| {
        match attempt.error_code.zip(attempt.reason.as_deref()) {
            Some((code, reason)) => say!("Failed ({code}): {}.\n{}", plain(reason), code.advice()),
            None => say!("Delivered: {} in {} ms.", attempt.status.unwrap_or_default(), attempt.duration_ms),
        }
        attempt.answer().into_iter().for_each(|text| say!("Answer: {}", excerpt(text, 500)));
    })?;
    if parse::<AttemptView>(&answer)?.outcome == Verdict::Success { Ok(()) } else { Err(Reported.into()) }
}
