//! The buttons of a subscription. A risky one leads to a page that asks first.

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, ResponseError, web};
use maud::{Markup, html};

use super::layout::{self, Section};
use super::parts::{self, Filled, counted, link};
use super::visitor::Visitor;
use super::{Page, form, go_to};
use crate::http::error::{ApiError, Code, Result};
use crate::http::input::{Params, segment, subscription_id};
use crate::http::wire::{self, RotationFields, SubscriptionView};
use crate::model::fields::Invalid;
use crate::model::names::Sequence;
use crate::model::progress::State;
use crate::model::subscription::Format;
use crate::model::token::Right;
use crate::model::words;

words! {
    Action {
        Test = "test", Pause = "pause", Resume = "resume", Retry = "retry", RetryParked = "retry-parked",
        RetryAll = "retry-all", Skip = "skip", Replay = "replay", Rotate = "rotate", Discard = "discard", Delete = "delete",
    }
}

impl Action {
    fn asks_first(self) -> bool {
        matches!(self, Self::Skip | Self::Replay | Self::Rotate | Self::Discard | Self::Delete)
    }

    fn label(self, state: State) -> &'static str {
        match self {
            Self::Test => "Send test",
            Self::Pause => "Pause",
            Self::Resume if state == State::Disabled => "Re-enable",
            Self::Resume => "Resume",
            Self::Retry => "Retry now",
            Self::RetryParked => "Retry",
            Self::RetryAll => "Retry all",
            Self::Skip => "Skip event",
            Self::Replay => "Replay",
            Self::Rotate => "Rotate secret",
            Self::Discard => "Discard",
            Self::Delete => "Delete",
        }
    }
}

/// Nothing, for a token that may only read. `sequence` is that of a parked or stuck event.
pub fn button(visitor: &Visitor, view: &SubscriptionView, action: Action, sequence: Option<Sequence>) -> Markup {
    let (path, label) = (format!("/subscriptions/{}/{action}", view.id), action.label(view.state));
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

/// What was just done. A link can choose only among these sentences.
pub fn outcome(query: &Params) -> Markup {
    let text = match query.text("done") {
        "edit" => "Saved. The change applies to the next attempt.",
        "resume" => "Resumed. The backlog is sent in order.",
        "retry" => "Trying again now.",
        "retry-all" => "Retrying the parked events, oldest first. Each is tried once, in turn with new events.",
        "skip" => "The event is parked, and the later ones go on.",
        "replay" => "The cursor is moved back.",
        "discard" => "The parked event is discarded.",
        "delete" => "The subscription is deleted.",
        "revoke" => "The token is revoked, and its sign-ins have ended.",
        _ => return html! {},
    };
    html! { p.notice.good role="status" { (text) } }
}

fn action_in(request: &HttpRequest) -> Result<Action> {
    segment(request, "action").map_err(|_| ApiError::not_found("page"))
}

pub async fn ask(visitor: Visitor, request: HttpRequest, mut query: Params) -> Page {
    visitor.require(Right::Manage)?;
    let (view, action) = (visitor.subscription(&subscription_id(&request)?).await?, action_in(&request)?);
    query.add("after", view.cursor.previous().max(Sequence::ZERO));
    if action == Action::Skip && query.text("sequence").is_empty() {
        let next = visitor.next_in_line(&view.id).await?;
        query.add("sequence", next.ok_or_else(|| ApiError::new(Code::Conflict, "no event is waiting any more"))?);
    }
    question(&visitor, &view, action, &Filled { values: &query, error: None })
}

fn question(visitor: &Visitor, view: &SubscriptionView, action: Action, form: &Filled) -> Page {
    let (name, page) = (parts::title_of(view), format!("/subscriptions/{}", view.id));
    let sequence = form.values.get::<Sequence>("sequence")?.unwrap_or_default();
    let (title, explanation) = match action {
        Action::Skip => (
            format!("Skip event #{sequence}?"),
            html! { p { "It is parked, and the later events go on without it. You can send it again later, out of order." } },
        ),
        Action::Discard => {
            (format!("Discard event #{sequence}?"), html! { p { "It is no longer parked, and will not be sent." } })
        }
        Action::Delete => (
            format!("Delete {name}?"),
            html! {
                p { "Its backlog of " (counted(view.backlog, "event")) " will not be sent. Its history and " (counted(view.parked, "parked event")) " go too. This cannot be undone." }
            },
        ),
        Action::Replay => (
            "Send events again?".into(),
            html! {
                p { "It is done through event #" (view.cursor) ". Events are sent again in order, with the same ids, so a receiver that drops repeats will drop these." }
                (form.input("after", "Send everything after event", "", "0 starts from the first event."))
            },
        ),
        Action::Rotate if view.rules.format == Format::Archyl => (
            "Replace the secret?".into(),
            html! { p { "This format carries one signature, so the receiver will refuse requests until it has the new secret. They are retried." } },
        ),
        Action::Rotate => (
            "Replace the secret?".into(),
            html! {
                p { "Requests are signed with both secrets for a while, so you can change the receiver without a failure." }
                (form.input("overlap", "Keep signing with the old one for", "24h", "Use 0s if it has leaked."))
            },
        ),
        _ => return Ok(go_to(&page)),
    };
    let content = html! {
        (parts::back(&page, name))
        form.card.padded.fields.narrow method="post" action={ (page) "/" (action) } {
            h1 { (title) }
            (visitor.proof())
            input type="hidden" name="sequence" value=(sequence);
            (form.other_problem(&["after", "overlap"]))
            (explanation)
            .buttons {
                button.primary.danger[matches!(action, Action::Delete | Action::Discard)] { (action.label(view.state)) }
                a.button href=(page) { "Cancel" }
            }
        }
    };
    let status = form.error.map_or(StatusCode::OK, ResponseError::status_code);
    Ok(layout::page_with(status, visitor, Section::Subscriptions, &title, content))
}

pub async fn perform(visitor: Visitor, request: HttpRequest, payload: web::Payload) -> Page {
    let values = visitor.form(&request, payload).await?;
    visitor.require(Right::Manage)?;
    let (view, action) = (visitor.subscription(&subscription_id(&request)?).await?, action_in(&request)?);
    match act(&visitor, &view, action, &values).await {
        Err(error) if action.asks_first() => {
            question(&visitor, &view, action, &Filled { values: &values, error: Some(&error) })
        }
        result => Ok(result?),
    }
}

async fn act(
    visitor: &Visitor,
    view: &SubscriptionView,
    action: Action,
    values: &Params,
) -> Result<actix_web::HttpResponse> {
    let (id, page) = (&view.id, format!("/subscriptions/{}", view.id));
    let sequence =
        |name| values.get::<Sequence>(name)?.ok_or_else(|| ApiError::from(Invalid::new(name, "is required")));
    match action {
        Action::Pause => visitor.pause(id).await?,
        Action::Resume => visitor.resume(id).await?,
        Action::Retry => visitor.retry_now(id).await?,
        Action::RetryAll => visitor.retry_all_parked(id).await?,
        Action::Skip => visitor.skip(id, sequence("sequence")?).await?,
        Action::Replay => visitor.replay(id, sequence("after")?).await?,
        Action::Discard => visitor.discard_parked(id, sequence("sequence")?).await?,
        Action::Delete => visitor.delete(id).await?,
        Action::Test | Action::RetryParked => {
            let parked = (action == Action::RetryParked).then(|| sequence("sequence")).transpose()?;
            return Ok(go_to(&link(&page, &[("attempt", &visitor.send(id, parked).await?.id)])));
        }
        Action::Rotate => {
            let rotation = wire::json(&RotationFields { secret: None, overlap: values.get("overlap")? });
            return Ok(form::reveal(
                visitor,
                view,
                "The secret is replaced",
                &visitor.rotate(id, &rotation).await?.secret,
            ));
        }
    }
    let tab = if matches!(action, Action::RetryAll | Action::Discard) { "parked" } else { "" };
    Ok(go_to(&link(if action == Action::Delete { "/" } else { &page }, &[("tab", tab), ("done", action.as_str())])))
}
