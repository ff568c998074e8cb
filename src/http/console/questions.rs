//! The pages that ask before a risky action.

use actix_web::HttpRequest;
use maud::html;

use super::actions::{self, Action};
use super::controls::{Filled, Labels, correctable};
use super::layout::{self, Page, Section, go_to};
use super::params::Params;
use super::parts::{self, counted};
use super::visitor::Visitor;
use crate::http::input::subscription_id;
use crate::model::names::Sequence;
use crate::model::subscription::Format;
use crate::model::token::Right;
use crate::service::types::SubscriptionView;
use crate::service::{Code, Error};

const LABELS: Labels = &[
    ("after", "Send everything after event"),
    ("since", "Or everything since"),
    ("overlap", "Keep signing with the old one for"),
];

pub async fn show(visitor: Visitor, request: HttpRequest, mut query: Params) -> Page {
    visitor.require(Right::Manage)?;
    let (view, action) = (visitor.subscription(&subscription_id(&request)?).await?, Action::of(&request)?);
    if action == Action::Skip {
        let asked = query.get::<Sequence>("sequence")?.or(view.failing_sequence);
        let is_stuck =
            |it: &Sequence| if view.is_parallel() { view.stuck > 0 } else { view.failing_sequence == Some(*it) };
        let gone = || Error::new(Code::Conflict, "that event is no longer stuck, so there is nothing to skip");
        query.add("sequence", asked.filter(is_stuck).ok_or_else(gone)?);
    }
    ask(&visitor, &view, action, &Filled::new(&visitor, LABELS, &query, None))
}

pub async fn answer(visitor: &Visitor, request: &HttpRequest, values: &Params) -> Page {
    visitor.require(Right::Manage)?;
    let (view, action) = (visitor.subscription(&subscription_id(request)?).await?, Action::of(request)?);
    match actions::act(visitor, &view, action, values).await {
        Err(error) if action.asks_first() => {
            ask(visitor, &view, action, &Filled::new(visitor, LABELS, values, Some(&correctable(error)?)))
        }
        result => result,
    }
}

fn ask(visitor: &Visitor, view: &SubscriptionView, action: Action, form: &Filled) -> Page {
    let (name, page) = (parts::title_of(view), format!("/subscriptions/{}", view.id));
    let sequence = form.values.get::<Sequence>("sequence")?.unwrap_or_default();
    let event = html! { "Event " (parts::event_link(&view.repository, sequence)) };
    let (title, explanation) = match action {
        Action::Skip => (
            format!("Skip event #{sequence}?"),
            html! { p { (event) " will be parked, and the later events go on without it. You can send it again later, out of order." } },
        ),
        Action::Discard => (
            format!("Discard event #{sequence}?"),
            html! { p { (event) " will no longer be parked, and will not be sent." } },
        ),
        Action::Delete => (
            format!("Delete {name}?"),
            html! {
                p { "Its backlog of " (counted(view.backlog, "event")) " will not be sent. Its history and " (counted(view.parked, "parked event")) " go too. This cannot be undone." }
            },
        ),
        Action::Replay => (
            "Send events again?".into(),
            html! {
                p { (visitor.say("A replay moves the subscription back: new events wait until it has caught up. Events keep their ids, so a receiver that drops duplicates will drop these.")) }
                p { "To send only some, while new events go on, " a href={ (page) "/resend" } { "resend them" } " instead." }
                (form.input("after", "", &format!("It is done through event #{}. 0 starts from the first event.", view.cursor)))
                (form.input("since", "2h", parts::TIME_HINT))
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
                @if !view.old_secrets_until.is_empty() { p { (parts::old_secrets(view)) } }
                (form.input("overlap", "24h", "Use 0s if a secret has leaked: every old one then stops at once."))
            },
        ),
        _ => return Ok(go_to(&page)),
    };
    let content = html! {
        (parts::back(&page, name))
        form.card.padded.fields.narrow method="post" action={ (page) "/" (action) } {
            h1 { (title) }
            (visitor.proof())
            input type="hidden" name="sequence" value=(form.values.text("sequence"));
            (form.summary())
            (explanation)
            .buttons {
                button.primary.danger[matches!(action, Action::Delete | Action::Discard)] { (action.label()) }
                a.button href=(page) { "Cancel" }
            }
        }
    };
    Ok(layout::page_with(form.status(), visitor, Section::Subscriptions(Some(&view.repository)), &title, content))
}
