//! The buttons that operate on a subscription, and what each does. A risky one leads to a confirmation page first.

use actix_web::{HttpRequest, HttpResponse};
use maud::{Markup, html};

use crate::http::console::params::Params;
use crate::http::console::ui::layout::{self, Section, redirect};
use crate::http::console::ui::parts::{self, link};
use crate::http::console::visitor::Visitor;
use crate::http::input::path_param;
use crate::model::names::{Sequence, SubscriptionId};
use crate::model::string_enum;
use crate::model::subscription::RotationFields;
use crate::model::time::Timestamp;
use crate::model::token::Permission;
use crate::service::types::SubscriptionView;
use crate::service::{Error, Result};

string_enum! {
    Operation {
        Test = "test", Pause = "pause", Resume = "resume", Retry = "retry", RetryParked = "retry-parked",
        RetryAll = "retry-all", ResendEvent = "resend-event", CancelResend = "cancel-resend", Skip = "skip",
        Rotate = "rotate", Discard = "discard", Delete = "delete",
    }
}

impl Operation {
    pub fn of(request: &HttpRequest) -> Result<Self> {
        path_param(request, "action").map_err(|_| Error::not_found("page"))
    }

    pub fn needs_confirmation(self) -> bool {
        matches!(self, Self::Skip | Self::Rotate | Self::Discard | Self::Delete)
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
            Self::Rotate => "Rotate secret",
            Self::Discard => "Discard",
            Self::Delete => "Delete",
        }
    }
}

/// Renders the operation's button, or nothing for a read-only token. `sequence` is the event that it applies to.
pub fn button(visitor: &Visitor, id: &SubscriptionId, operation: Operation, sequence: Option<Sequence>) -> Markup {
    labelled_button(visitor, id, operation, sequence, operation.label())
}

pub fn labelled_button(
    visitor: &Visitor,
    id: &SubscriptionId,
    operation: Operation,
    sequence: Option<Sequence>,
    label: &str,
) -> Markup {
    let sequence = sequence.map(|sequence| sequence.to_string()).unwrap_or_default();
    button_for(visitor, id, operation, ("sequence", &sequence), label)
}

/// Renders the button that cancels the resend which began at `started_at`.
pub fn cancel_resend_button(visitor: &Visitor, id: &SubscriptionId, started_at: Timestamp) -> Markup {
    let operation = Operation::CancelResend;
    button_for(visitor, id, operation, ("started", &started_at.to_string()), operation.label())
}

/// `name` and `value` are the parameter that says which event or resend the operation applies to.
fn button_for(
    visitor: &Visitor,
    id: &SubscriptionId,
    operation: Operation,
    (name, value): (&str, &str),
    label: &str,
) -> Markup {
    let path = format!("/subscriptions/{id}/{operation}");
    html! {
        @if !visitor.caller.may(Permission::Manage) {
        } @else if operation.needs_confirmation() {
            a.button.danger[operation == Operation::Delete] href=(link(&path, &[(name, value)])) { (label) "…" }
        } @else {
            form method="post" action=(path) {
                (visitor.hidden_fields_about(Some(id)))
                input type="hidden" name=(name) value=(value);
                button.primary[matches!(operation, Operation::Resume | Operation::Retry)] { (label) }
            }
        }
    }
}

/// Performs the operation, and redirects to a page that reports the result. A rotation shows the new secret instead.
pub async fn perform(
    visitor: &Visitor,
    view: &SubscriptionView,
    operation: Operation,
    values: &Params,
) -> Result<HttpResponse> {
    let id = &view.id;
    let page = format!("/subscriptions/{id}");
    match operation {
        Operation::Pause => visitor.pause(id).await?,
        Operation::Resume => visitor.resume(id).await?,
        Operation::Retry => visitor.retry_now(id).await?,
        Operation::RetryAll => visitor.retry_all_parked(id).await?,
        Operation::CancelResend => _ = visitor.cancel_resend(id, Some(values.require("started")?)).await?,
        Operation::Skip => visitor.skip(id, values.require("sequence")?).await?,
        Operation::Discard => visitor.discard_parked(id, values.require("sequence")?).await?,
        Operation::Delete => visitor.delete(id).await?,
        Operation::Test | Operation::RetryParked => {
            let attempt = match operation {
                Operation::Test => visitor.test(id).await?,
                _ => visitor.retry_parked(id, values.require("sequence")?).await?,
            };
            return Ok(redirect(&link(&page, &[("attempt", &attempt.id), ("event", &attempt.sequence.to_string())])));
        }
        Operation::ResendEvent => {
            let attempt = visitor.resend(id, values.require("sequence")?).await?;
            let page = parts::event_path(&view.repository, attempt.sequence);
            return Ok(redirect(&link(&page, &[("subscription", id.as_str()), ("attempt", &attempt.id)])));
        }
        Operation::Rotate => {
            let fields = RotationFields { secret: None, overlap: values.get("overlap")? };
            let secret = visitor.rotate(id, fields).await?.secret;
            return Ok(show_secret(visitor, view, "The secret is replaced", &secret, html! {}));
        }
    }
    let tab = if matches!(operation, Operation::RetryAll | Operation::Discard) { "parked" } else { "" };
    let count = if operation == Operation::RetryAll { view.parked.to_string() } else { String::new() };
    let page = if operation == Operation::Delete { "/" } else { &page };
    Ok(redirect(&link(page, &[("tab", tab), ("done", operation.as_str()), ("count", &count)])))
}

/// Renders the page that shows a new secret. The secret is never shown again.
pub fn show_secret(
    visitor: &Visitor,
    view: &SubscriptionView,
    title: &str,
    secret: &str,
    notice: Markup,
) -> HttpResponse {
    let page = format!("/subscriptions/{}", view.id);
    let content = html! {
        .card.padded.fields.narrow data-reload-url=(page) {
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
