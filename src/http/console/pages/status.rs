//! The panels at the top of a subscription's page that explain why it is not sending, and list its stuck events.

use maud::{Markup, html};

use crate::http::console::forms::operations::{Operation, button, labelled_button};
use crate::http::console::params::Params;
use crate::http::console::ui::parts::{self, counted, link, time};
use crate::http::console::visitor::Visitor;
use crate::model::progress::{State, WaitsFor};
use crate::service::Result;
use crate::service::types::{AttemptOutcome, AttemptQuery, AttemptView, PageSize, SequencePage, SubscriptionView};

const STUCK_PAGE_SIZE: PageSize = PageSize(10);

pub async fn panels(visitor: &Visitor, view: &SubscriptionView, query: &Params) -> Result<Markup> {
    if view.state == State::Active {
        return Ok(html! {
            @if let Some(cause) = view.waits_for {
                section #state.status-panel aria-label="Waiting" {
                    p { (cause.explanation()) @if cause == WaitsFor::Receiver { " Next try: " (parts::due(view.next_attempt_at)) "." } }
                    @if cause == WaitsFor::Receiver { .buttons { (button(visitor, &view.id, Operation::Retry, None)) } }
                }
            }
            @if view.parked > 0 {
                p #parked-warning.notice.warn {
                    "It sends new events, but has moved past " (counted(view.parked, "event")) " without a success. "
                    a href={ "/subscriptions/" (view.id) "?tab=parked" } { "See the parked events" }
                }
            }
        });
    }
    let outcome = Some(AttemptOutcome::Failure);
    let sequence = view.failing_sequence;
    let limit = Some(PageSize(1));
    let last =
        visitor.attempts(&view.id, &AttemptQuery { outcome, sequence, limit, ..AttemptQuery::default() }).await?;
    let after = query.get("stuck-after")?;
    let stuck = visitor.stuck(&view.id, SequencePage { after, limit: Some(STUCK_PAGE_SIZE) }).await?;
    let tries = stuck.items.first().filter(|_| !view.is_parallel()).map(|event| event.tries);
    let path = |after: &str| link(&format!("/subscriptions/{}", view.id), &[("stuck-after", after)]) + "#stuck";
    Ok(html! {
        (summary(visitor, view, last.items.first(), tries))
        @if view.is_parallel() && view.stuck > 0 {
            #stuck.card {
                table aria-label="Stuck events" {
                    thead {
                        tr { th { "Key" } th { "Stuck on" } th.wide-only { "Why" } th.end.wide-only { "Tries" } th.end { "Waiting" } th.end.wide-only { "Next try" } th aria-label="Skip" {} }
                    }
                    tbody {
                        @for event in &stuck.items {
                            tr id={ "stuck-" (event.sequence) } {
                                td.lead { @match &event.key { Some(key) => span.mono.clip title=(key) { (key) }, None => span.muted { "No key" } } }
                                td.mono { (parts::event_link(&view.repository, event.sequence)) }
                                td.wide-only { (parts::sentence(&event.reason)) }
                                td.end.wide-only { (event.tries) }
                                td.end { (event.waiting.number()) }
                                td.end.wide-only {
                                    @if view.state == State::Failing { (parts::due(event.next_attempt_at)) }
                                }
                                td.end { (button(visitor, &view.id, Operation::Skip, Some(event.sequence))) }
                            }
                        }
                    }
                }
            }
            (parts::pager(after.map(|_| (path(""), "Oldest")), stuck.next.map(|next| (path(&next), "More stuck events"))))
        }
    })
}

/// Renders the state, its cause and what to do. `last` is the last failed attempt. `tries` counts the attempts of the
/// event that blocks the whole subscription.
fn summary(visitor: &Visitor, view: &SubscriptionView, last: Option<&AttemptView>, tries: Option<i32>) -> Markup {
    let stuck_on = view.failing_sequence;
    let is_parallel = view.is_parallel();
    let is_bad = matches!(view.state, State::Failing | State::Disabled);
    html! {
        section #state.status-panel.bad[is_bad] aria-labelledby="state-title" {
            h2 #state-title {
                @match (view.state, stuck_on) {
                    (State::Failing, Some(_)) if is_parallel => { (counted(view.stuck, "event")) " stuck" },
                    (State::Failing, Some(sequence)) => a href=(parts::event_path(&view.repository, sequence)) { "Stuck on event #" (sequence) },
                    (State::Disabled, Some(sequence)) => a href=(parts::event_path(&view.repository, sequence)) { "Disabled at event #" (sequence) },
                    (State::Detached, _) => "No running worker's file declares this subscription",
                    (state, _) => (parts::capital(state.as_str())),
                }
                @if let Some(attempt) = last.filter(|_| is_bad && !is_parallel && stuck_on.is_some()) { " " span.mono.muted { (attempt.action) } }
            }
            p {
                (parts::capital(&view.waiting.events())) " waiting. "
                @match (view.state, stuck_on) {
                    (State::Failing, None) => "Its last events failed and were parked. It is failing until the receiver accepts one.",
                    (State::Failing, _) if is_parallel => {
                        "Nothing is lost. " (view.waits_for.map_or("A stuck event holds up only those that must follow it.", WaitsFor::explanation))
                    },
                    _ => "Nothing is lost: they are sent in order once this is cleared.",
                }
            }
            dl.facts {
                @if let (Some(code), Some(reason)) = (view.error_code, &view.reason) {
                    dt { "Why" } dd { (parts::sentence(reason)) " " code { (code) } }
                    @if let Some(answer) = last.and_then(AttemptView::response_body) { dt { "Response body" } dd { pre tabindex="0" { (answer) } } }
                    @if let Some(tries) = tries { dt { "This event" } dd { "Tried " (counted(tries, "time")) } }
                    @if let Some(since) = view.failing_since { dt { "Failing since" } dd { (time(since)) ", with " (counted(view.failures, "failed attempt")) " in all" } }
                }
                dt { "Next try" }
                dd {
                    @match view.state {
                        State::Failing if view.waiting.is_none() => "With the next event",
                        State::Failing => (parts::due(view.next_attempt_at)),
                        State::Detached => "When it is back in the file. After 7 days it is forgotten.",
                        State::Disabled => "When it is re-enabled",
                        _ => "When it is resumed",
                    }
                }
                @if let Some(advice) = view.advice_kind { dt { "What to do" } dd { (advice.text(visitor.terms())) } }
            }
            .buttons {
                @match view.state {
                    State::Failing if view.waiting.is_none() => a.button href={ "/subscriptions/" (view.id) "?tab=parked" } { "See the parked events" },
                    State::Failing => (button(visitor, &view.id, Operation::Retry, None)),
                    State::Detached => (button(visitor, &view.id, Operation::Delete, None)),
                    State::Disabled => (labelled_button(visitor, &view.id, Operation::Resume, None, "Re-enable")),
                    _ => (button(visitor, &view.id, Operation::Resume, None)),
                }
                @if stuck_on.is_some() && !is_parallel { (button(visitor, &view.id, Operation::Skip, stuck_on)) }
            }
        }
    }
}
