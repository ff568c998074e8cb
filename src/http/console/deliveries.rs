//! The tabs with a subscription's attempts and its parked events.

use maud::{Markup, html};

use super::actions::{Action, button};
use super::parts::{self, link, time};
use super::visitor::Visitor;
use crate::http::error::Result;
use crate::http::input::Params;
use crate::http::ops::Delivery;
use crate::http::wire::{AttemptView, SubscriptionView, Verdict};
use crate::model::names::Sequence;

const PAGE: usize = 25;

/// How a test or a parked event's retry went.
pub fn verdict(attempt: &AttemptView) -> Markup {
    let what =
        if attempt.sequence == Sequence::ZERO { "The test".into() } else { format!("Event #{}", attempt.sequence) };
    html! {
        @match &attempt.reason {
            Some(reason) => p.notice.bad role="status" { (what) " failed: " (reason) "." },
            None => p.notice.good role="status" { (what) " was delivered, in " (attempt.duration_ms) " ms." },
        }
    }
}

pub async fn attempts(visitor: &Visitor, view: &SubscriptionView, query: &Params) -> Result<Markup> {
    let (outcome, after) = (query.get::<Verdict>("outcome")?, query.get("after")?);
    let page = visitor.attempts(&view.id, outcome, after, PAGE).await?;
    let deliveries = visitor.deliveries(&view.id, page.items).await?;
    let path = |outcome: Option<Verdict>, after: &str| {
        let parameters = [("outcome", outcome.map_or("", Verdict::as_str)), ("after", after)];
        link(&format!("/subscriptions/{}", view.id), &parameters) + "#attempts"
    };
    Ok(html! {
        #attempts.card {
            nav.toolbar aria-label="Outcomes" {
                @for (choice, text) in [(None, "All"), (Some(Verdict::Failure), "Failures only")] {
                    a.chip href=(path(choice, "")) aria-current=[(choice == outcome).then_some("page")] { (text) }
                }
            }
            @for delivery in &deliveries { (row(visitor, view, delivery)) }
            @match (deliveries.is_empty(), outcome) {
                (true, None) => (parts::empty("No deliveries yet", html! { p { "Each attempt appears here, with its request and the answer. Send a test to see one." } })),
                (true, Some(_)) => (parts::empty("None of these", html! { p { "No attempt that is still kept had this outcome." } })),
                _ => {},
            }
        }
        (parts::pager(after.map(|_| (path(outcome, ""), "Newest")), page.next.map(|next| (path(outcome, &next), "Older"))))
    })
}

fn row(visitor: &Visitor, view: &SubscriptionView, Delivery { attempt, body, is_parked }: &Delivery) -> Markup {
    let (succeeded, is_test) = (attempt.outcome == Verdict::Success, attempt.sequence == Sequence::ZERO);
    html! {
        .entry id={ "attempt-" (attempt.id) } {
            details {
                summary.attempt {
                    @if succeeded { span.mark.good { "Delivered" } } @else { span.mark.bad { "Failed" } }
                    span.clip { @if !is_test { span.mono.muted { "#" (attempt.events()) } " " } strong { (attempt.action) } }
                    span.mono { @match attempt.status { Some(status) => (status), None => @if let Some(code) = attempt.error_code { (code) } } }
                    span.muted.end.wide { (parts::number(attempt.duration_ms as i64)) " ms" }
                    span.muted.end.wide { (time(attempt.at)) }
                }
                .opened {
                    p.muted { (attempt.at) ", " (attempt.duration_ms) " ms. " @if let Some(reason) = &attempt.reason { (parts::sentence(reason)) } }
                    .pair {
                        div {
                            h3 { "Request body" }
                            @match body {
                                Some(body) => pre tabindex="0" { (body) },
                                None if is_test => p.muted { "A test event, which has no data." },
                                None => p.muted { "The event is no longer kept." },
                            }
                        }
                        div {
                            h3 { "Answer" }
                            @match (attempt.answer(), &attempt.response) {
                                (Some(answer), _) => pre tabindex="0" { (answer) },
                                (_, None) => p.muted { "This token may not see answers." },
                                (_, Some(None)) if attempt.status.is_some() => {
                                    p.muted { "Answers are kept only when the worker has a secret key." }
                                },
                                (_, Some(None)) => p.muted { "There was none." },
                                _ => p.muted { "It had no body." },
                            }
                        }
                    }
                }
            }
            .buttons { @if *is_parked && !succeeded { (button(visitor, view, Action::RetryParked, Some(attempt.sequence))) } }
        }
    }
}

pub async fn parked(visitor: &Visitor, view: &SubscriptionView, query: &Params) -> Result<Markup> {
    let after = query.get("after")?;
    let page = visitor.parked(&view.id, after.unwrap_or_default(), PAGE).await?;
    let path = |after: &str| link(&format!("/subscriptions/{}", view.id), &[("tab", "parked"), ("after", after)]);
    Ok(html! {
        .card {
            @if page.items.is_empty() {
                (parts::empty("Nothing is parked", html! { p { "An event that is skipped, or runs out of retries, is kept here until you send it again." } }))
            } @else {
                .toolbar { span.muted { "The subscription moved past these without delivering them." } (button(visitor, view, Action::RetryAll, None)) }
            }
            @for event in &page.items {
                (parts::event(event, html! {
                    .buttons { @for action in [Action::RetryParked, Action::Discard] { (button(visitor, view, action, Some(event.sequence))) } }
                }))
            }
        }
        (parts::pager(after.map(|_| (path(""), "Oldest")), page.next.map(|next| (path(&next), "Newer"))))
    })
}
