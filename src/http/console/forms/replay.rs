//! The pages for a replay: choosing the point, and confirming what will be sent.

use actix_web::{HttpRequest, HttpResponse};
use maud::html;

use crate::http::console::params::Params;
use crate::http::console::ui::controls::{FormState, Labels, user_error};
use crate::http::console::ui::layout::{self, PageResult, Section, redirect};
use crate::http::console::ui::parts::{self, TIME_HINT, capital, link};
use crate::http::console::visitor::Visitor;
use crate::http::input::subscription_id;
use crate::model::input::Invalid;
use crate::model::token::Permission;
use crate::model::waiting::Waiting;
use crate::service::Result;
use crate::service::types::{ReplayCount, ReplayFields, SubscriptionView};

const LABELS: Labels = &[("after", "Send everything after event"), ("since", "Or everything since")];

fn parse_form(values: &Params) -> Result<ReplayFields> {
    let fields = ReplayFields { after: values.get("after")?, since: values.time("since")? };
    if fields.after.is_some() == fields.since.is_some() {
        return Err(Invalid::new("", "fill in one of the two: an event's number, or a time").into());
    }
    Ok(fields)
}

pub async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    let values = Params::from_query(&request, &["after", "since", "step"])?;
    visitor.require(Permission::Manage)?;
    let view = visitor.subscription(&subscription_id(&request)?).await?;
    if values.text("step") != "count" {
        return Ok(choose(&visitor, &view, &FormState::new(&visitor, LABELS, &values, None)));
    }
    match async { visitor.count_replay(&view.id, parse_form(&values)?).await }.await {
        Ok(count) => Ok(confirm(&visitor, &view, &values, &count)),
        Err(error) => Ok(choose(&visitor, &view, &FormState::new(&visitor, LABELS, &values, Some(&error)))),
    }
}

pub async fn begin(visitor: &Visitor, request: &HttpRequest, values: &Params) -> PageResult {
    visitor.require(Permission::Manage)?;
    let view = visitor.subscription(&subscription_id(request)?).await?;
    match async { visitor.replay(&view.id, parse_form(values)?).await }.await {
        Ok(replayed) => {
            let done = if replayed.is_some() { "replay" } else { "not-replayed" };
            let count = replayed.map(|count| count.to_string()).unwrap_or_default();
            Ok(redirect(&link(&format!("/subscriptions/{}", view.id), &[("done", done), ("count", &count)])))
        }
        Err(error) => Ok(choose(visitor, &view, &FormState::new(visitor, LABELS, values, Some(&user_error(error)?)))),
    }
}

/// Explains a replay from a point that the subscription has not passed.
pub fn changes_nothing(visitor: &Visitor, waiting: Waiting) -> String {
    let cause =
        format!("The {} has not passed that point, so this replay changes nothing.", visitor.terms().subscription);
    if waiting.is_none() {
        format!("{cause} Nothing is sent again.")
    } else {
        format!("{cause} {} will be sent all the same.", capital(&waiting.events()))
    }
}

fn choose(visitor: &Visitor, view: &SubscriptionView, form: &FormState) -> HttpResponse {
    let page = format!("/subscriptions/{}", view.id);
    let content = html! {
        (parts::back(&page, parts::title_of(view)))
        form.card.padded.fields.narrow action={ (page) "/replay" } {
            h1 { "Replay events" }
            (form.summary())
            p { "A replay moves the " (visitor.terms().subscription) " back: new events wait until it has caught up. You see how many events that is before anything is sent." }
            p { "To send only some, while new events go on, " a href={ (page) "/resend" } { "resend them" } " instead." }
            input type="hidden" name="step" value="count";
            (form.input("after", "", &format!("It is done through event #{}. 0 starts from the first event.", view.cursor)))
            (form.input("since", "2h", TIME_HINT))
            .buttons { button.primary { "Count the events" } a.button href=(page) { "Cancel" } }
        }
    };
    layout::page_with(form.status(), visitor, Section::Subscriptions(Some(&view.repository)), "Replay events", content)
}

fn confirm(visitor: &Visitor, view: &SubscriptionView, typed: &Params, count: &ReplayCount) -> HttpResponse {
    let page = format!("/subscriptions/{}", view.id);
    let replay = format!("Replay everything after #{}", count.cursor);
    let title = if count.moves_back { format!("{replay}?") } else { "Nothing to move back over".into() };
    let typed_again =
        link(&format!("{page}/replay"), &[("after", typed.text("after")), ("since", typed.text("since"))]);
    let content = html! {
        (parts::back(&page, parts::title_of(view)))
        form.card.padded.fields.narrow method="post" action={ (page) "/replay" } {
            h1 { (title) }
            (visitor.hidden_fields())
            @if count.moves_back {
                p {
                    "So far that is " strong { (count.waiting.events()) } " within the " (visitor.terms().subscription) "'s filters"
                    @if !view.waiting.is_none() { ", including those that wait now (" (view.waiting.number()) ")" } "."
                }
                p { "Any that are delivered before you confirm are sent again too. To send a fixed number, " a href={ (page) "/resend" } { "resend them" } " instead." }
                p { "They keep their ids, so a receiver that drops duplicates will drop those that it has." }
                input type="hidden" name="after" value=(count.cursor);
            } @else {
                p { (changes_nothing(visitor, count.waiting)) }
                @if count.is_replaying { p { "An earlier replay moved it back, so it sends everything after #" (count.cursor) " again." } }
            }
            @if !view.state.sends() { p { "Nothing is sent while the " (visitor.terms().subscription) " is " (view.state) "." } }
            .buttons { @if count.moves_back { button.primary { (replay) } } a.button href=(typed_again) { "Choose another point" } }
        }
    };
    layout::page(visitor, Section::Subscriptions(Some(&view.repository)), &title, content)
}
