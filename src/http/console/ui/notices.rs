//! The notice that reports the result of the operation that led to a page. The query only selects among fixed
//! sentences, and these depend on the subscription's current state, so that a notice does not claim more than happened.

use maud::{Markup, html};

use super::parts::{self, counted};
use crate::http::console::forms::replay;
use crate::http::console::params::Params;
use crate::http::console::visitor::Visitor;
use crate::model::advice::Advice;
use crate::model::names::{Repository, Sequence};
use crate::model::progress::State;
use crate::model::waiting::Waiting;
use crate::service::Result;
use crate::service::types::{AttemptView, SubscriptionView};

/// The query parameters that select a notice: the operation that was done, and how many events it affected.
pub const PARAMETERS: &[&str] = &["done", "count"];

fn notice(class: &str, text: impl maud::Render) -> Markup {
    html! { p #notice class={ "notice " (class) } role="status" { (text) } }
}

/// Renders the notice for a page that is not about one subscription.
pub fn general(visitor: &Visitor, query: &Params) -> Result<Markup> {
    Ok(match (query.text("done"), query.number("count")?) {
        ("delete", _) => notice("good", format!("The {} is deleted.", visitor.terms().subscription)),
        ("revoke", _) => notice("good", "The token is revoked, and its sign-ins have ended."),
        ("erase", Some(count)) => notice("good", format!("Erased {}.", counted(count, "event"))),
        _ => html! {},
    })
}

pub fn blocked(visitor: &Visitor) -> Markup {
    let advice = Advice::Blocked.text(visitor.terms());
    notice("warn", format!("Saved, but nothing will be delivered: the address is not allowed. {advice}"))
}

pub fn narrowed_filters(waiting: Waiting) -> Markup {
    let waiting = waiting.number();
    notice(
        "warn",
        format!(
            "Saved. The filters also apply to the events that waited ({waiting}): any that no longer match are passed over, and not sent."
        ),
    )
}

pub async fn of_subscription(visitor: &Visitor, view: &SubscriptionView, query: &Params) -> Result<Markup> {
    let count = query.get("count")?.unwrap_or(Waiting::NONE);
    let is_stopped = !view.state.sends();
    // `then` says what happens next. It is only shown if the subscription is sending.
    let with_state = |done: &str, then: &str| {
        if is_stopped {
            let subscription = visitor.terms().subscription;
            return notice("warn", format!("{done} Nothing is sent while the {subscription} is {}.", view.state));
        }
        notice(if view.state == State::Active { "good" } else { "" }, format!("{done} {then}"))
    };
    Ok(match query.text("done") {
        "edit" => with_state("Saved.", "The change applies to the next attempt."),
        "blocked" => blocked(visitor),
        "narrow" => narrowed_filters(count),
        "unchanged" => notice("", "Nothing was changed."),
        "resume" if !is_stopped => with_state("Resumed.", "Any events that waited are sent in order."),
        "retry" => with_state("Retry requested.", "The result shows below."),
        "skip" => with_state("The event is parked.", "The later ones no longer wait for it."),
        "discard" => notice("good", "The parked event is discarded."),
        "not-replayed" => notice("warn", replay::changes_nothing(visitor, view.waiting)),
        "replay" => {
            with_state(&format!("Moved back, to send {}.", count.events()), "New events wait until it has caught up.")
        }
        "retry-all" => html! { div data-keep-notice { (retrying_all(visitor, view, count.count).await?) } },
        _ => match (query.get("event")?, query.get("attempt")?) {
            (Some(sequence), Some(id)) => {
                let attempt = visitor.attempt(&view.id, sequence, id).await?;
                attempt.map(|attempt| of_attempt(&view.repository, &attempt)).unwrap_or_default()
            }
            _ => html! {},
        },
    })
}

/// Reports on a "Retry all". `count` is how many events were parked when it started.
async fn retrying_all(visitor: &Visitor, view: &SubscriptionView, count: i64) -> Result<Markup> {
    let left = counted(view.parked, "event");
    Ok(match (visitor.is_retrying_all_parked(&view.id).await?, view.parked) {
        _ if count == 0 => notice("", "Nothing was parked, so nothing is sent."),
        (true, _) => notice("", format!("Trying each parked event once, oldest first. Still parked: {left}.")),
        (false, 0) => notice("good", "Nothing is parked any more."),
        (false, _) => {
            notice("bad", format!("The retries have ended, and {left} did not arrive. They are still parked."))
        }
    })
}

/// Reports the outcome of a test, a resend or the retry of a parked event.
pub fn of_attempt(repository: &Repository, attempt: &AttemptView) -> Markup {
    let what = match attempt.sequence {
        Sequence::ZERO => html! { "The test" },
        sequence => html! { "Event " (parts::event_link(repository, sequence)) },
    };
    match &attempt.reason {
        Some(reason) => notice("bad", html! { (what) " failed: " (reason) "." }),
        None => notice("good", html! { (what) " was delivered, in " (attempt.duration_ms) " ms." }),
    }
}
