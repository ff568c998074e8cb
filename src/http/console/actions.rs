//! The buttons of a subscription, and what they do. A risky one leads to a page that asks first.

use actix_web::{HttpRequest, HttpResponse};
use maud::{Markup, html};

use super::layout::{self, Section, go_to};
use super::params::Params;
use super::parts::{self, link};
use super::visitor::Visitor;
use crate::http::input::segment;
use crate::model::input::Invalid;
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::subscription::RotationFields;
use crate::model::token::Right;
use crate::model::words;
use crate::service::types::{ReplayFields, SubscriptionView};
use crate::service::{Error, Result};

words! {
    Action {
        Test = "test", Pause = "pause", Resume = "resume", Retry = "retry", RetryParked = "retry-parked",
        RetryAll = "retry-all", ResendEvent = "resend-event", CancelResend = "cancel-resend", Skip = "skip",
        Replay = "replay", Rotate = "rotate", Discard = "discard", Delete = "delete",
    }
}

impl Action {
    pub fn of(request: &HttpRequest) -> Result<Self> {
        segment(request, "action").map_err(|_| Error::not_found("page"))
    }

    pub fn asks_first(self) -> bool {
        matches!(self, Self::Skip | Self::Replay | Self::Rotate | Self::Discard | Self::Delete)
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Test => "Send test",
            Self::Pause => "Pause",
            Self::Resume => "Resume",
            Self::Retry => "Retry now",
            Self::RetryParked => "Retry",
            Self::RetryAll => "Retry all",
            Self::ResendEvent => "Resend",
            Self::CancelResend => "Cancel the resend",
            Self::Skip => "Skip event",
            Self::Replay => "Replay",
            Self::Rotate => "Rotate secret",
            Self::Discard => "Discard",
            Self::Delete => "Delete",
        }
    }
}

/// Nothing, for a token that may only read. `sequence` names the event that the action is about.
pub fn button(visitor: &Visitor, id: &SubscriptionId, action: Action, sequence: Option<Sequence>) -> Markup {
    labelled_button(visitor, id, action, sequence, action.label())
}

pub fn labelled_button(
    visitor: &Visitor,
    id: &SubscriptionId,
    action: Action,
    sequence: Option<Sequence>,
    label: &str,
) -> Markup {
    let path = format!("/subscriptions/{id}/{action}");
    let sequence = sequence.map(|sequence| sequence.to_string()).unwrap_or_default();
    html! {
        @if !visitor.caller.may(Right::Manage) {
        } @else if action.asks_first() {
            a.button.danger[action == Action::Delete] href=(link(&path, &[("sequence", &sequence)])) { (label) "…" }
        } @else {
            form method="post" action=(path) {
                (visitor.proof())
                input type="hidden" name="sequence" value=(sequence);
                button.primary[matches!(action, Action::Resume | Action::Retry)] { (label) }
            }
        }
    }
}

pub async fn act(visitor: &Visitor, view: &SubscriptionView, action: Action, values: &Params) -> Result<HttpResponse> {
    let (id, page) = (&view.id, format!("/subscriptions/{}", view.id));
    let mut count = None;
    match action {
        Action::Pause => visitor.pause(id).await?,
        Action::Resume => visitor.resume(id).await?,
        Action::Retry => visitor.retry_now(id).await?,
        Action::RetryAll => count = visitor.retry_all_parked(id).await.map(|()| Some(view.parked))?,
        Action::CancelResend => _ = visitor.cancel_resend(id).await?,
        Action::Skip => visitor.skip(id, values.require("sequence")?).await?,
        Action::Replay => {
            let fields = ReplayFields { after: values.get("after")?, since: values.time("since")? };
            if fields.after.is_some() == fields.since.is_some() {
                return Err(Invalid::new("", "fill in one of the two: an event's number, or a time").into());
            }
            count = Some(visitor.replay(id, fields).await?);
        }
        Action::Discard => visitor.discard_parked(id, values.require("sequence")?).await?,
        Action::Delete => visitor.delete(id).await?,
        Action::Test | Action::RetryParked => {
            let attempt = match action {
                Action::Test => visitor.test(id).await?,
                _ => visitor.retry_parked(id, values.require("sequence")?).await?,
            };
            return Ok(go_to(&link(&page, &[("attempt", &attempt.id), ("event", &attempt.sequence.to_string())])));
        }
        Action::ResendEvent => {
            let attempt = visitor.resend(id, values.require("sequence")?).await?;
            let page = parts::event_path(&view.repository, attempt.sequence);
            return Ok(go_to(&link(&page, &[("subscription", id.as_str()), ("attempt", &attempt.id)])));
        }
        Action::Rotate => {
            let fields = RotationFields { secret: None, overlap: values.get("overlap")? };
            return Ok(reveal(
                visitor,
                view,
                "The secret is replaced",
                &visitor.rotate(id, fields).await?.secret,
                html! {},
            ));
        }
    }
    let tab = if matches!(action, Action::RetryAll | Action::Discard) { "parked" } else { "" };
    let count = count.map(|count| count.to_string()).unwrap_or_default();
    let page = if action == Action::Delete { "/" } else { &page };
    Ok(go_to(&link(page, &[("tab", tab), ("done", action.as_str()), ("count", &count)])))
}

/// The only time that a secret is shown.
pub fn reveal(visitor: &Visitor, view: &SubscriptionView, title: &str, secret: &str, notice: Markup) -> HttpResponse {
    let page = format!("/subscriptions/{}", view.id);
    let content = html! {
        .card.padded.fields.narrow data-address=(page) {
            h1 { (title) }
            (notice)
            p { "Give this secret to the receiver, which verifies each request with it. " strong { "It is not shown again." } }
            (parts::copyable("secret", "Signing secret", secret))
            p { (parts::how_to_verify(view.rules.format)) }
            .buttons { a.button.primary href=(page) { "Continue" } }
        }
    };
    layout::page(visitor, Section::Subscriptions(Some(&view.repository)), title, content)
}
