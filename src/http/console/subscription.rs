//! A subscription's page. If it is stuck, that comes first.

use maud::{Markup, html};

use super::actions::{self, Action, button};
use super::layout::{self, Section};
use super::parts::{self, counted, time};
use super::visitor::Visitor;
use super::{Page, deliveries, plot, stuck};
use crate::clock;
use crate::http::input::{Params, subscription_id};
use crate::http::wire::{AttemptView, Source, SubscriptionView, Verdict};
use crate::model::order::Order;
use crate::model::progress::{State, WaitsFor};
use crate::model::token::Right;
use crate::model::words;

/// As many attempts as are plotted.
const PLOTTED: usize = 500;

words! {
    Tab { Deliveries = "deliveries", Parked = "parked", Settings = "settings" }
}

pub async fn show(visitor: Visitor, request: actix_web::HttpRequest, query: Params) -> Page {
    let view = &visitor.subscription(&subscription_id(&request)?).await?;
    let attempts = visitor.attempts(&view.id, None, None, PLOTTED).await?.items;
    let tab = query.get("tab")?.unwrap_or(Tab::Deliveries);
    let panel = match tab {
        Tab::Deliveries => deliveries::attempts(&visitor, view, &query).await?,
        Tab::Parked => deliveries::parked(&visitor, view, &query).await?,
        Tab::Settings => settings(&visitor, view),
    };
    let asked_for = attempts.iter().find(|attempt| attempt.id == query.text("attempt"));
    let last_failure = attempts
        .iter()
        .find(|attempt| attempt.outcome == Verdict::Failure && Some(attempt.sequence) == view.failing_sequence);
    let stuck =
        if view.is_parallel() && view.stuck > 0 { Some(stuck::table(&visitor, view, &query).await?) } else { None };
    let is_running = matches!(view.state, State::Active | State::Failing);
    let content = html! {
        (parts::back("/", "Subscriptions"))
        #live {
            .heading {
                div {
                    h1 { (parts::title_of(view)) " " (parts::badge(view.state)) }
                    p.muted { a href={ "/feeds/" (view.repository) } { (view.repository) } @if let Some(url) = &view.url { " → " span.mono { (url) } } }
                }
                .buttons {
                    @if view.state != State::Detached { (button(&visitor, view, Action::Test, None)) }
                    @if is_running { (button(&visitor, view, Action::Pause, None)) }
                    @if view.source == Source::Api && visitor.caller.may(Right::Manage) {
                        a.button href={ "/subscriptions/" (view.id) "/edit" } { "Edit" }
                    }
                }
            }
            (actions::outcome(&query))
            @if let Some(attempt) = asked_for { (deliveries::verdict(attempt)) }
            @if view.state != State::Active { (trouble(&visitor, view, last_failure)) }
            @if let Some(earlier) = view.finishing_order {
                p.notice { "The order " code { (view.rules.pace.order) } " begins when the events that were begun in the order " code { (earlier) } " are done. Newer events wait until then." }
            }
            @if let Some(stuck) = stuck { (stuck) }
            dl.figures {
                div { dt { "Backlog" } dd { (parts::number(view.backlog)) } }
                div { dt { "Done through" } dd { "#" (view.cursor) " " small { "of " (view.head) } } }
                div { dt { "Last success" } dd { (parts::time_or(view.last_success_at, "Never")) } }
                div { dt { "Parked" } dd { (parts::number(view.parked)) } }
            }
            nav.tabs aria-label="Views" {
                @for choice in Tab::ALL {
                    a href={ "/subscriptions/" (view.id) "?tab=" (choice) } aria-current=[(*choice == tab).then_some("page")] {
                        (parts::capital(choice.as_str()))
                        @if *choice == Tab::Parked && view.parked > 0 { " " span.count { (parts::number(view.parked)) } }
                    }
                }
            }
            @if tab == Tab::Deliveries { (plot::history(&attempts)) }
            (panel)
        }
    };
    Ok(layout::page(&visitor, Section::Subscriptions, parts::title_of(view), content))
}

fn trouble(visitor: &Visitor, view: &SubscriptionView, last: Option<&AttemptView>) -> Markup {
    let (stuck_on, is_parallel) = (view.failing_sequence, view.is_parallel());
    let is_bad = matches!(view.state, State::Failing | State::Disabled);
    let next_try = view.next_attempt_at.filter(|at| *at > clock::now());
    html! {
        section.trouble.bad[is_bad] aria-labelledby="trouble" {
            h2 #trouble {
                @match (view.state, stuck_on) {
                    (State::Failing, Some(_)) if is_parallel => { (counted(view.stuck, "event")) " stuck" },
                    (State::Failing, Some(sequence)) => { "Stuck on event #" (sequence) },
                    (State::Disabled, Some(sequence)) => { "Disabled at event #" (sequence) },
                    (State::Detached, _) => "No running worker's file declares this subscription",
                    (state, _) => (parts::capital(state.as_str())),
                }
                @if let Some(attempt) = last.filter(|_| is_bad && !is_parallel) { " " span.mono.muted { (attempt.action) } }
            }
            p {
                (counted(view.backlog, "event")) " waiting. "
                @match (view.state, stuck_on) {
                    (State::Failing, None) => "Its last events failed and were parked. It is failing until the receiver accepts one.",
                    (State::Failing, _) if is_parallel => {
                        "Nothing is lost. " (view.waits_for.map_or("A stuck event holds up only those that must follow it.", WaitsFor::explanation))
                    },
                    _ => "Nothing is lost: the backlog is sent in order once this is cleared.",
                }
            }
            dl.facts {
                @if let (Some(code), Some(reason)) = (view.error_code, &view.reason) {
                    dt { "Why" } dd { (parts::sentence(reason)) " " code { (code) } }
                    @if let Some(answer) = last.and_then(AttemptView::answer) { dt { "It answered" } dd { pre tabindex="0" { (answer) } } }
                    @if let Some(since) = view.failing_since { dt { "Tried" } dd { (counted(view.failures, "time")) ", first " (time(since)) } }
                }
                dt { "Next try" }
                dd {
                    @match view.state {
                        State::Failing if view.backlog == 0 => "With the next event",
                        State::Failing => (next_try.map_or(html! { "Now" }, time)),
                        State::Detached => "When it is back in the file. After 7 days it is forgotten.",
                        State::Disabled => "When it is re-enabled",
                        _ => "When it is resumed",
                    }
                }
                @if let Some(code) = view.error_code { dt { "What to do" } dd { (code.advice()) } }
            }
            .buttons {
                @match view.state {
                    State::Failing if view.backlog == 0 => a.button href={ "/subscriptions/" (view.id) "?tab=parked" } { "See the parked events" },
                    State::Failing => (button(visitor, view, Action::Retry, None)),
                    State::Detached => (button(visitor, view, Action::Delete, None)),
                    _ => (button(visitor, view, Action::Resume, None)),
                }
                @if stuck_on.is_some() && !is_parallel { (button(visitor, view, Action::Skip, None)) }
            }
        }
    }
}

fn settings(visitor: &Visitor, view: &SubscriptionView) -> Markup {
    let (rules, retry) = (&view.rules, view.rules.policy.retry);
    let words = |words: Vec<&str>, none: &str| html! { @if words.is_empty() { (none) } @for word in words { code { (word) } " " } };
    let is_api = view.source == Source::Api;
    html! {
        .card.padded {
            @if !is_api {
                p.notice {
                    "This subscription is read-only here. It is defined in "
                    @match view.file.as_deref() { Some(path) => code { (path) }, None => "a worker's subscription file" }
                    ": change it there, or with " code { "hookrail configure" } "."
                }
            }
            dl.facts {
                dt { "Id" } dd.mono { (view.id) }
                dt { "URL" } dd.mono { (view.url.as_deref().unwrap_or("Known only to its worker")) }
                dt { "Format" } dd { (rules.format) @if let Some(batch) = rules.batch { ", in batches of up to " (batch) } }
                dt { "Order" }
                dd {
                    @match (rules.pace.order, rules.pace.concurrency) {
                        (Order::Key, Some(count)) => { "By key, with up to " (counted(count, "request")) " at once." },
                        (Order::None, Some(count)) => { "None, with up to " (counted(count, "request")) " at once." },
                        _ => "All in order, one request at a time.",
                    }
                    @if let Some(rate) = rules.pace.rate_limit { " At most " (rate) " a second." }
                }
                dt { "Actions" } dd { (words(rules.filter.actions.iter().flatten().map(|pattern| pattern.as_str()).collect(), "All")) }
                dt { "Projects" } dd { (words(rules.filter.projects.iter().flatten().map(String::as_str).collect(), "All")) }
                dt { "Headers" } dd { (words(view.headers.keys().map(String::as_str).collect(), "None")) }
                dt { "On failure" }
                dd {
                    @match retry.limit {
                        Some(limit) => { "Tries " (counted(limit, "more time")) ", then parks the event and moves on." },
                        None => "Keeps trying, and holds the line.",
                    }
                    " The pause grows from " (retry.first) " to " (retry.max) "."
                    @if let Some(after) = rules.policy.disable_after { " Disabled after failing for " (after) "." }
                }
            }
            .buttons {
                (button(visitor, view, Action::Replay, None))
                @if is_api && !rules.format.is_chat() { (button(visitor, view, Action::Rotate, None)) }
                @if is_api { (button(visitor, view, Action::Delete, None)) }
            }
        }
    }
}
