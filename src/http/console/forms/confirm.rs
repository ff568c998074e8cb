//! The pages that ask for confirmation before a risky operation, and the handler of every operation's form.

use actix_web::HttpRequest;
use maud::html;

use super::operations::{self, Operation};
use crate::http::console::params::Params;
use crate::http::console::ui::controls::{FormState, Labels, user_error};
use crate::http::console::ui::layout::{self, PageResult, Section, redirect};
use crate::http::console::ui::parts::{self, counted};
use crate::http::console::visitor::Visitor;
use crate::http::input::subscription_id;
use crate::model::names::Sequence;
use crate::model::token::Permission;
use crate::service::types::SubscriptionView;
use crate::service::{Code, Error};

const LABELS: Labels = &[("overlap", "Keep signing with the old one for")];

pub async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    visitor.require(Permission::Manage)?;
    let view = visitor.subscription(&subscription_id(&request)?).await?;
    let operation = Operation::of(&request)?;
    let known: &[&str] = match operation {
        Operation::Skip | Operation::Discard => &["sequence"],
        _ => &[],
    };
    let mut query = Params::from_query(&request, known)?;
    if operation == Operation::Skip {
        let asked = query.get::<Sequence>("sequence")?.or(view.failing_sequence);
        let is_stuck =
            |it: &Sequence| if view.is_parallel() { view.stuck > 0 } else { view.failing_sequence == Some(*it) };
        let gone = || Error::new(Code::Conflict, "that event is no longer stuck, so there is nothing to skip");
        query.add("sequence", asked.filter(is_stuck).ok_or_else(gone)?);
    }
    render(&visitor, &view, operation, &FormState::new(&visitor, LABELS, &query, None))
}

pub async fn submit(visitor: &Visitor, request: &HttpRequest, values: &Params) -> PageResult {
    visitor.require(Permission::Manage)?;
    let view = visitor.subscription(&subscription_id(request)?).await?;
    let operation = Operation::of(request)?;
    match operations::perform(visitor, &view, operation, values).await {
        Err(error) if operation.needs_confirmation() => {
            render(visitor, &view, operation, &FormState::new(visitor, LABELS, values, Some(&user_error(error)?)))
        }
        result => result,
    }
}

fn render(visitor: &Visitor, view: &SubscriptionView, operation: Operation, form: &FormState) -> PageResult {
    let name = parts::title_of(view);
    let page = format!("/subscriptions/{}", view.id);
    let sequence = form.values.get::<Sequence>("sequence")?.unwrap_or_default();
    let event = html! { "Event " (parts::event_link(&view.repository, sequence)) };
    let (title, explanation) = match operation {
        Operation::Skip => (
            format!("Skip event #{sequence}?"),
            html! { p { (event) " will be parked, and the later events go on without it. You can send it again later, out of order." } },
        ),
        Operation::Discard => (
            format!("Discard event #{sequence}?"),
            html! { p { (event) " will no longer be parked, and will not be sent." } },
        ),
        Operation::Delete => (
            format!("Delete {name}?"),
            html! {
                p { "Whatever is waiting or parked when you confirm will not be sent. So far that is " (view.waiting.events()) " waiting, and " (counted(view.parked, "parked event")) "." }
                p { "Its history goes too. This cannot be undone." }
            },
        ),
        Operation::Rotate if view.rules.format.is_signed() && !view.rules.format.allows_overlap() => (
            "Replace the secret?".into(),
            html! { p { "This format carries one signature, so the receiver will refuse requests until it has the new secret. They are retried." } },
        ),
        Operation::Rotate => (
            "Replace the secret?".into(),
            html! {
                p { "Requests are signed with both secrets for a while, so you can change the receiver without a failure." }
                @if !view.old_secrets_until.is_empty() { p { (parts::old_secrets(view)) } }
                (form.input("overlap", "24h", "Use 0s if a secret has leaked: every old one then stops at once."))
            },
        ),
        _ => return Ok(redirect(&page)),
    };
    let content = html! {
        (parts::back(&page, name))
        form.card.padded.fields.narrow method="post" action={ (page) "/" (operation) } autocomplete="off" {
            h1 { (title) }
            (visitor.hidden_fields())
            input type="hidden" name="sequence" value=(form.values.text("sequence"));
            (form.summary())
            (explanation)
            .buttons {
                button.primary.danger[matches!(operation, Operation::Delete | Operation::Discard)] { (operation.label()) }
                a.button href=(page) { "Cancel" }
            }
        }
    };
    Ok(layout::page_with(form.status(), visitor, Section::Subscriptions(Some(&view.repository)), &title, content))
}
