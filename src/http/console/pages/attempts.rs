//! The tab with a subscription's attempts, and the row that shows one attempt.

use maud::{Markup, html};

use crate::http::console::forms::operations::{Operation, button};
use crate::http::console::params::Params;
use crate::http::console::ui::parts::{self, time};
use crate::http::console::ui::plot::{self, TimeRange};
use crate::http::console::visitor::Visitor;
use crate::model::attempt::Trigger;
use crate::model::json::indented;
use crate::model::names::{Repository, Sequence, SubscriptionId};
use crate::model::token::Permission;
use crate::service::types::{AttemptOutcome, AttemptQuery, AttemptView, PageSize, SubscriptionView};
use crate::service::{Result, SentRequest};

const PAGE_SIZE: PageSize = PageSize(25);
/// The query parameters that this tab's links keep. It also takes `after`.
pub const FILTERS: &[&str] = &["span", "outcome", "sequence", "since", "until"];

/// Renders the plots and the list of attempts.
pub async fn tab(visitor: &Visitor, view: &SubscriptionView, query: &Params) -> Result<Markup> {
    let outcome = query.get("outcome")?;
    let sequence = query.get::<Sequence>("sequence")?;
    let after = query.get("after")?;
    let since = query.time("since")?;
    let until = query.time("until")?;
    let page = visitor
        .attempts(&view.id, &AttemptQuery { outcome, sequence, since, until, after, limit: Some(PAGE_SIZE) })
        .await?;
    let span = query.get("span")?.unwrap_or_else(|| TimeRange::covering(page.items.first().map(|newest| newest.at)));
    let requests = visitor.sent_requests(&view.id, page.items).await?;
    // `path` returns this page's URL with some parameters changed.
    let path =
        |changes: &[(&str, &str)]| parts::link_keeping(&format!("/subscriptions/{}", view.id), query, FILTERS, changes);
    let list = |changes: &[(&str, &str)]| path(changes) + "#attempts";
    let is_filtered = sequence.is_some() || since.is_some() || until.is_some();
    Ok(html! {
        (plot::history(&span.read(visitor, &view.id).await?, span, path))
        #attempts.card {
            nav #attempt-filters.toolbar aria-label="Filters" {
                @for (choice, text) in [(None, "All"), (Some(AttemptOutcome::Failure), "Failures only")] {
                    a.chip href=(list(&[("outcome", choice.map_or("", AttemptOutcome::as_str))])) aria-current=[(choice == outcome).then_some("page")] { (text) }
                }
                @if is_filtered {
                    a.chip aria-current="true" href=(list(&[("sequence", ""), ("since", ""), ("until", "")])) title="Remove this filter" {
                        @if let Some(sequence) = sequence { "Event #" (sequence) " " }
                        @if let Some(since) = since { "From " (parts::exact_time(since)) " " }
                        @if let Some(until) = until { "Before " (parts::exact_time(until)) " " }
                        "✕"
                    }
                }
                @if visitor.caller.may(Permission::Manage) { a.button href={ "/subscriptions/" (view.id) "/resend" } { "Resend events…" } }
            }
            @for request in &requests { (with_request(visitor, view, request)) }
            @if requests.is_empty() {
                @if outcome.is_some() || is_filtered { (parts::empty("None of these", html! { p { "No attempt that is still kept matches." } })) }
                @else { (parts::empty("No deliveries yet", html! { p { "Each attempt appears here, with its request and response. Send a test to see one." } })) }
            }
        }
        (parts::pager(after.map(|_| (list(&[]), "Newest")), page.next.map(|next| (list(&[("after", &next)]), "Older"))))
    })
}

fn with_request(visitor: &Visitor, view: &SubscriptionView, request: &SentRequest) -> Markup {
    let SentRequest { attempt, body, is_truncated, is_parked } = request;
    let body = html! {
        div {
            h3 { "Request body" }
            @match body {
                Some(body) => pre tabindex="0" { (indented(body)) },
                None if attempt.sequence == Sequence::ZERO => p.muted { "A test event, which has no data." },
                None => p.muted { "Its content is erased, or no longer kept." },
            }
            @if body.is_some() && *is_truncated {
                p.muted { "This is its start. " a href=(parts::event_path(&view.repository, attempt.sequence)) { "Each event's page" } " has all of its data." }
            }
        }
    };
    let may_retry = *is_parked && attempt.outcome == AttemptOutcome::Failure;
    let controls =
        html! { @if may_retry { (button(visitor, &view.id, Operation::RetryParked, Some(attempt.sequence))) } };
    row(&view.repository, &view.id, attempt, Some(body), controls)
}

/// Renders a row that expands to show the response body, and the request body if `body` is given.
pub fn row(
    repository: &Repository,
    id: &SubscriptionId,
    attempt: &AttemptView,
    body: Option<Markup>,
    controls: Markup,
) -> Markup {
    html! {
        .entry id={ "attempt-" (id) "-" (attempt.id) } {
            details {
                summary.attempt {
                    @if attempt.outcome == AttemptOutcome::Success { span.mark.good { "Delivered" } } @else { span.mark.bad { "Failed" } }
                    span.clip {
                        @if body.is_none() { (parts::exact_time(attempt.at)) }
                        @else {
                            @if attempt.sequence > Sequence::ZERO {
                                a.mono href=(parts::event_path(repository, attempt.sequence)) { "#" (attempt.events()) } " "
                            }
                            strong { (attempt.action) }
                        }
                        @if let Some(trigger @ (Trigger::Replay | Trigger::Resend)) = attempt.trigger { " " span.count { (trigger) } }
                    }
                    span.mono { @match attempt.status { Some(status) => (status), None => @if let Some(code) = attempt.error_code { (code) } } }
                    span.muted.end.wide-only { (parts::number(attempt.duration_ms as i64)) " ms" }
                    span.muted.end.wide-only { (time(attempt.at)) }
                }
                .opened {
                    p.muted {
                        (attempt.at) ", " (attempt.duration_ms) " ms"
                        @if let Some(format) = attempt.format { ", in the format " (format) }
                        @if attempt.last_sequence > Some(attempt.sequence) { ", in the batch #" (attempt.events()) }
                        ". " @if let Some(reason) = &attempt.reason { (parts::sentence(reason)) }
                    }
                    div.pair[body.is_some()] { @if let Some(body) = &body { (body) } div { h3 { "Response body" } (response_body(attempt)) } }
                }
            }
            .buttons { (controls) }
        }
    }
}

fn response_body(attempt: &AttemptView) -> Markup {
    html! {
        @match (attempt.response_body(), &attempt.response) {
            (Some(body), _) => pre tabindex="0" { (body) },
            (_, None) => p.muted { "This token may not see response bodies." },
            (_, Some(None)) if attempt.status.is_some() => p.muted { "Response bodies are kept only when the worker has a secret key." },
            (_, Some(None)) => p.muted { "There was no response." },
            _ => p.muted { "It had no body, or that was erased with its event." },
        }
    }
}
