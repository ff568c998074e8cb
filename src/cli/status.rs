//! `hookrail status`: shows each subscription's state, and explains those in trouble.

use indicatif::{HumanBytes, HumanCount};

use super::client::{Client, Health, parse};
use super::history;
use super::output::{escaped, excerpt, or_dash, relative_time, say, table};
use crate::actors::health::Problem;
use crate::model::attempt::ErrorCode;
use crate::model::names::{Repository, SubscriptionId};
use crate::model::progress::{State, WaitsFor};
use crate::service::types::{AttemptView, List, RetentionHolder, StorageView, SubscriptionView, Summary};

/// At most this many subscriptions are explained, so that the table does not scroll out of sight.
const MAX_EXPLAINED: usize = 20;
/// With more subscriptions than this, only those in trouble are listed.
const MAX_LISTED: u32 = 50;
/// How many stuck events are shown for one subscription.
const MAX_STUCK_SHOWN: i64 = 5;

/// Show the subscriptions' state and waiting events, why they fail, and what to do. Of more than 50, only those in trouble
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookrail status\n  hookrail status ci\n  hookrail status --state failing --json")]
pub struct Args {
    /// Only this subscription
    #[arg(conflicts_with_all = ["repository", "state"])]
    id: Option<SubscriptionId>,
    #[command(flatten)]
    selection: Selection,
    /// Only what the events and the history take, and who holds retention back
    #[arg(long, conflicts_with_all = ["id", "repository", "state"])]
    disk: bool,
}

#[derive(clap::Args)]
pub struct Selection {
    /// Only those that follow this repository
    #[arg(long)]
    repository: Option<Repository>,
    /// active, failing, paused, disabled or detached
    #[arg(long)]
    state: Option<State>,
}

impl Selection {
    pub async fn fetch(&self, client: &Client) -> anyhow::Result<String> {
        let repository = self.repository.as_ref().map_or("", Repository::as_str);
        let state = self.state.map_or("", State::as_str);
        client.all("/subscriptions", &format!("repository={repository}&state={state}")).await
    }
}

pub async fn run(client: &Client, Args { id, selection, disk }: Args) -> anyhow::Result<()> {
    if disk {
        return client.show(&client.get("/storage").await?, print_storage);
    }
    let has_copy_hold = !client.json && print_worker_problems(client).await?;
    if client.json {
        say!("{}", fetch(client, id.as_ref(), &selection).await?);
        return Ok(());
    }
    let (mut views, empty) = match &id {
        Some(_) => (vec![parse(&fetch(client, id.as_ref(), &selection).await?)?], ""),
        None => summarize(client, &selection).await?,
    };
    views.sort_by_key(|view| (!matches!(view.state, State::Failing | State::Disabled), view.state == State::Active));
    let rows = views.iter().map(|view| {
        let next_try = view.next_attempt_at.filter(|at| *at > crate::clock::now());
        [
            view.id.to_string(),
            view.repository.to_string(),
            view.state.to_string(),
            view.waiting.to_string(),
            view.parked.to_string(),
            relative_time(view.last_success_at),
            or_dash(view.error_code),
            if view.state == State::Failing && !view.waiting.is_none() && next_try.is_none() {
                "now".into()
            } else {
                relative_time(next_try)
            },
        ]
    });
    let header = ["ID", "REPOSITORY", "STATE", "WAITING", "PARKED", "LAST SUCCESS", "CAUSE", "NEXT TRY"];
    table(header, rows, empty);

    let mut troubled = views.iter().filter(|view| {
        view.state != State::Active
            || view.parked > 0
            || view.waits_for.is_some()
            || view.finishing_order.is_some()
            || (view.owner.is_none() && !has_copy_hold)
    });
    for view in troubled.by_ref().take(MAX_EXPLAINED) {
        explain(client, view).await;
    }
    if let more @ 1.. = troubled.count() {
        say!("\n{more} more need a look: `hookrail status ID` explains one.");
    }
    // Only an admin token can read the disk usage, so an error here is ignored.
    if id.is_none()
        && let Ok(answer) = client.get("/storage").await
    {
        let storage = parse(&answer)?;
        say!("");
        print_storage(storage);
    }
    Ok(())
}

async fn fetch(client: &Client, id: Option<&SubscriptionId>, selection: &Selection) -> anyhow::Result<String> {
    match id {
        Some(id) => client.get(&format!("/subscriptions/{id}")).await,
        None => selection.fetch(client).await,
    }
}

/// Returns the subscriptions to list, and the text to print if there are none. Above [`MAX_LISTED`], it prints a
/// count for each state and returns only the subscriptions in trouble.
async fn summarize(client: &Client, selection: &Selection) -> anyhow::Result<(Vec<SubscriptionView>, &'static str)> {
    if selection.state.is_none() {
        let repository = selection.repository.as_ref().map_or("", Repository::as_str);
        let Summary { active, failing, disabled, paused, detached, troubled } =
            parse(&client.get(&format!("/summary?repository={repository}")).await?)?;
        let counts = [
            (active, State::Active),
            (failing, State::Failing),
            (disabled, State::Disabled),
            (paused, State::Paused),
            (detached, State::Detached),
        ];
        let total: u32 = counts.iter().map(|(count, _)| count).sum();
        if total > MAX_LISTED {
            let parts = counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, state)| format!("{} {state}", HumanCount((*count).into())));
            say!("{} subscriptions: {}.", HumanCount(total.into()), Vec::from_iter(parts).join(", "));
            if total - active > troubled.len() as u32 {
                say!(
                    "These are the first {} that need a look. `--state failing` lists all of one state.",
                    troubled.len()
                );
            }
            return Ok((troubled, "None needs a look. `hookrail subscription list` lists them all."));
        }
    }
    let views = parse::<List<SubscriptionView>>(&selection.fetch(client).await?)?.items;
    Ok((views, "No subscriptions. Add one with `hookrail subscription add` or `hookrail configure`."))
}

fn print_storage(storage: StorageView) {
    let [events, history, parked] =
        [storage.events_bytes, storage.history_bytes, storage.parked_bytes].map(|size| HumanBytes(size.unsigned_abs()));
    let kept = storage.event_retention.map_or("ever".into(), |period| period.to_string());
    say!(
        "Disk: events {events}, kept for {kept}; history {history}, kept for {}; parked events {parked}.",
        storage.attempt_retention
    );
    for RetentionHolder { subscription, repository, state, sequence, timestamp } in storage.held_back_by {
        let published = relative_time(Some(timestamp));
        say!("  {subscription} ({state}) holds retention back at {repository}:{sequence}, published {published}.");
    }
}

/// Prints the worker's problems. Returns whether it holds all deliveries because its database may be a copy.
async fn print_worker_problems(client: &Client) -> anyhow::Result<bool> {
    let Health { problems, has_copy_hold } = client.health().await?;
    for problem in problems {
        let advice = if has_copy_hold {
            ""
        } else if problem == Problem::Mail.to_string() {
            " Its log and `hookrail test-mail ADDRESS` say more."
        } else {
            " Its log and `hookrail check` say more."
        };
        say!("Worker: {}.{advice}\n", escaped(&problem));
    }
    Ok(has_copy_hold)
}

/// Prints why a subscription is not delivering normally, and the commands that may help.
async fn explain(client: &Client, view: &SubscriptionView) {
    print_state(client, view).await;
    if let Some(cause) = view.waits_for {
        say!("{}", cause.explanation());
    }
    explain_change_of_order(view);
    print_failure(client, view).await;
    print_next_steps(view);
}

async fn print_state(client: &Client, view: &SubscriptionView) {
    let SubscriptionView { id, state, .. } = view;
    match (state, view.failing_sequence) {
        (State::Detached, _) => {
            say!(
                "\n{id} is detached: no running worker's file declares it. It is forgotten after 7 days, unless the file is missing."
            )
        }
        (State::Active, _) if view.finishing_order.is_some() => say!("\n{id} is changing its order."),
        (State::Active, _) if view.waits_for.is_some() => say!("\n{id} is waiting."),
        (State::Active, _) if view.parked == 0 => {
            say!("\n{id} has no worker to run it. If that lasts, look at the workers' logs.")
        }
        (State::Active, _) => say!("\n{id} has moved past {} of its events.", view.parked),
        (_, Some(_)) if view.is_parallel() => {
            say!(
                "\n{id} is {state}, with {} of its events stuck, the first failed {}.",
                view.stuck,
                relative_time(view.failing_since)
            );
            let first = client.get(&format!("/subscriptions/{id}/stuck?limit={MAX_STUCK_SHOWN}")).await;
            if let Ok(list) = first.and_then(|answer| parse::<List<_>>(&answer)) {
                history::print_stuck(&list.items);
            }
        }
        (State::Failing, None) if view.waiting.is_none() => {
            say!("\n{id} is failing: its last events were parked, and the receiver has accepted none since.")
        }
        (_, Some(sequence)) => {
            say!(
                "\n{id} is {state} at event {sequence}. Failed attempts since it began failing: {}, the first {}.",
                view.failures,
                relative_time(view.failing_since)
            )
        }
        _ => say!("\n{id} is {state}."),
    }
}

async fn print_failure(client: &Client, view: &SubscriptionView) {
    let id = &view.id;
    if let Some((code, reason)) = view.error_code.zip(view.reason.as_deref()) {
        say!("  Cause:     {code}: {}", escaped(reason));
        let sequence = view.failing_sequence.map(|sequence| sequence.to_string()).unwrap_or_default();
        let last =
            client.get(&format!("/subscriptions/{id}/attempts?outcome=failure&limit=1&sequence={sequence}")).await;
        let last = last.and_then(|answer| parse::<List<AttemptView>>(&answer)).ok();
        if let Some(text) = last.as_ref().and_then(|list| list.items.first()?.response_body()) {
            say!("  Response:  {}", excerpt(text, 200));
        }
        say!("  To do:     {}", view.advice.as_deref().unwrap_or_default());
    }
}

fn print_next_steps(view: &SubscriptionView) {
    let SubscriptionView { id, state, .. } = view;
    let name = if id.as_str().starts_with('-') { format!("-- {id}") } else { id.to_string() };
    let mut steps = Vec::new();
    if (*state == State::Failing && !view.waiting.is_none()) || view.waits_for == Some(WaitsFor::Receiver) {
        steps.push((format!("retry {name}"), "try again now"));
    }
    if matches!(state, State::Paused | State::Disabled) {
        steps.push((format!("resume {name}"), "send the waiting events, in order"));
    }
    if let Some(sequence) = view.failing_sequence
        && matches!(view.error_code, Some(ErrorCode::Http4xx | ErrorCode::Http5xx | ErrorCode::Timeout))
    {
        steps.push((format!("skip {name} {sequence}"), "park this event and go on"));
    }
    if view.stuck > MAX_STUCK_SHOWN {
        steps.push((format!("stuck {name}"), "list all the stuck events"));
    }
    if view.parked > 0 {
        steps.push((format!("parked retry --all {name}"), "send the parked events again"));
    }
    if *state == State::Detached {
        steps.push((format!("subscription remove {name}"), "forget it now; or put it back in the file"));
    }
    let width = steps.iter().map(|(command, _)| command.len()).max().unwrap_or_default();
    for (command, effect) in steps {
        say!("    hookrail {command:width$}  # {effect}");
    }
}

pub fn explain_change_of_order(view: &SubscriptionView) {
    if let Some(earlier) = view.finishing_order {
        let order = view.rules.pace.order;
        say!(
            "The order {order} begins when the events that were begun in the order {earlier} are done. Newer ones wait."
        );
    }
}
