//! The pages for a bulk resend: choosing the events, confirming their number, and following the progress.

use actix_web::{HttpRequest, HttpResponse};
use maud::{Markup, html};

use super::operations::{Operation, button, cancel_resend_button};
use crate::clock;
use crate::http::console::params::Params;
use crate::http::console::ui::controls::{FormState, Labels, user_error};
use crate::http::console::ui::layout::{self, PageResult, Section, redirect};
use crate::http::console::ui::parts::{self, TIME_HINT, counted, exact_time, number};
use crate::http::console::visitor::Visitor;
use crate::http::input::subscription_id;
use crate::model::input::required;
use crate::model::resend_selection::ResendSelection;
use crate::model::token::Permission;
use crate::service::types::{ResendQuery, ResendState, SubscriptionView};
use crate::service::{Code, Result};

const LABELS: Labels = &[("since", "Published since"), ("until", "And before"), ("key", "Key"), ("action", "Action")];
/// The subscription's page shows a resend for this long after it has ended.
const SHOWN_FOR: std::time::Duration = std::time::Duration::from_secs(3600);

/// Parses the form. `until` defaults to now, so that counting again does not add newer events.
fn parse_form(values: &Params) -> Result<ResendQuery> {
    let since = required("since", values.time("since")?)?;
    let until = values.time("until")?.or(Some(clock::now().max(since)));
    Ok(ResendQuery { since, until, key: values.get("key")?, action: values.get("action")? })
}

fn describe(visitor: &Visitor, ResendQuery { since, until, key, action }: &ResendQuery) -> Markup {
    html! {
        "published from " (exact_time(*since))
        @if let Some(until) = until { " to " (exact_time(*until)) }
        @if let Some(key) = key { ", with the key " code { (key) } }
        @if let Some(action) = action { ", with the " (visitor.terms().action) " " code { (action) } }
    }
}

pub async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    let known = Vec::from_iter(LABELS.iter().map(|(name, _)| *name).chain(["step"]));
    let values = Params::from_query(&request, &known)?;
    visitor.require(Permission::Manage)?;
    let view = visitor.subscription(&subscription_id(&request)?).await?;
    if values.text("step") != "count" {
        return Ok(choose(&visitor, &view, &FormState::new(&visitor, LABELS, &values, None)));
    }
    Ok(count(&visitor, &view, &values, html! {}).await)
}

/// Counts the events, and asks for confirmation below `notice`.
async fn count(visitor: &Visitor, view: &SubscriptionView, values: &Params, notice: Markup) -> HttpResponse {
    let counted = async {
        let query = parse_form(values)?;
        Ok((visitor.count_resend(&view.id, query.clone()).await?.selection, query))
    };
    match counted.await {
        Ok((selection, query)) => confirm(visitor, view, values, &query, &selection, notice),
        Err(error) => choose(visitor, view, &FormState::new(visitor, LABELS, values, Some(&error))),
    }
}

pub async fn begin(visitor: &Visitor, request: &HttpRequest, values: &Params) -> PageResult {
    visitor.require(Permission::Manage)?;
    let view = visitor.subscription(&subscription_id(request)?).await?;
    match async { visitor.begin_resend(&view.id, parse_form(values)?, Some(values.require("selection")?)).await }.await
    {
        Ok(_) => Ok(redirect(&format!("/subscriptions/{}", view.id))),
        Err(error) if error.field == "selection" => {
            let notice =
                html! { p.notice.warn role="alert" { "Nothing was sent, because the number of events has changed." } };
            Ok(count(visitor, &view, values, notice).await)
        }
        Err(error) => Ok(choose(visitor, &view, &FormState::new(visitor, LABELS, values, Some(&user_error(error)?)))),
    }
}

fn choose(visitor: &Visitor, view: &SubscriptionView, form: &FormState) -> HttpResponse {
    let page = format!("/subscriptions/{}", view.id);
    let content = html! {
        (parts::back(&page, parts::title_of(view)))
        form.card.padded.fields.narrow action={ (page) "/resend" } {
            h1 { "Resend events" }
            (form.summary())
            p { "They are sent again in order, one at a time and in turn with new events. You see how many before anything is sent." }
            input type="hidden" name="step" value="count";
            .pair { (form.input("since", "2h", TIME_HINT)) (form.input("until", "Now", "")) }
            .pair { (form.input("key", "Any", "")) (form.input("action", "Any", "")) }
            .buttons { button.primary { "Count the events" } a.button href=(page) { "Cancel" } }
        }
    };
    layout::page_with(form.status(), visitor, Section::Subscriptions(Some(&view.repository)), "Resend events", content)
}

fn confirm(
    visitor: &Visitor,
    view: &SubscriptionView,
    typed: &Params,
    query: &ResendQuery,
    selection: &ResendSelection,
    notice: Markup,
) -> HttpResponse {
    let total = selection.total;
    let page = format!("/subscriptions/{}", view.id);
    let events = counted(total, "event");
    let title = if total == 0 { "No events to resend".into() } else { format!("Resend {events}?") };
    let typed_again = parts::link(
        &format!("{page}/resend"),
        &Vec::from_iter(LABELS.iter().map(|(name, _)| (*name, typed.text(name)))),
    );
    let content = html! {
        (parts::back(&page, parts::title_of(view)))
        form.card.padded.fields.narrow method="post" action={ (page) "/resend" } {
            h1 { (title) }
            (notice)
            (visitor.hidden_fields())
            input type="hidden" name="selection" value=(selection);
            p { "This counts the events " (describe(visitor, query)) ", that match the " (visitor.terms().subscription) "'s filters. It includes any that were discarded, or are older than the " (visitor.terms().subscription) ". Those that still wait are left out, and arrive in their turn." }
            @if total > 0 { p { "They keep their ids, so a receiver that drops duplicates will drop those that it has." } }
            input type="hidden" name="since" value=(query.since);
            @if let Some(until) = query.until { input type="hidden" name="until" value=(until); }
            @for name in ["key", "action"] { input type="hidden" name=(name) value=(typed.text(name)); }
            .buttons { @if total > 0 { button.primary { "Resend " (events) } } a.button href=(typed_again) { "Choose others" } }
        }
    };
    layout::page(visitor, Section::Subscriptions(Some(&view.repository)), &title, content)
}

pub async fn progress(visitor: &Visitor, view: &SubscriptionView) -> Result<Markup> {
    let resend = match visitor.last_resend(&view.id).await {
        Ok(resend) if resend.ended_at.is_none_or(|at| clock::now().since(at) < SHOWN_FOR) => resend,
        Err(error) if error.code != Code::NotFound => return Err(error),
        _ => return Ok(html! {}),
    };
    let is_running = resend.state == ResendState::Running;
    let shortfall = resend.shortfall();
    let query = ResendQuery { since: resend.since, until: resend.until, key: resend.key, action: resend.action };
    let is_stopped = !view.state.sends();
    let failing = resend.failing_sequence.zip(resend.reason).filter(|_| !is_stopped);
    Ok(html! {
        section #resend.status-panel.bad[resend.failed > 0].info[resend.failed == 0] aria-label="Resend" {
            h2 {
                @match resend.state { ResendState::Running => "Resending", ResendState::Done => "Resend finished", ResendState::Cancelled => "Resend cancelled" }
                ": " (number(resend.delivered)) " of " (counted(resend.total, "event")) " delivered"
                @if resend.failed > 0 { ", " (number(resend.failed)) " failed" }
            }
            p {
                "Events " (describe(visitor, &query)) ". "
                @if is_running && is_stopped { "It waits while the " (visitor.terms().subscription) " is " (view.state) "." }
                @if let Some((sequence, reason)) = &failing {
                    "It waits at event " (parts::event_link(&view.repository, *sequence)) ": " (reason) ". Next try: " (parts::due(resend.next_attempt_at)) "."
                }
                (shortfall.unwrap_or_default())
            }
            @if is_running {
                progress value=(resend.delivered + resend.failed) max=(resend.total) aria-label="Events tried" {}
                .buttons {
                    @if failing.is_some() { (button(visitor, &view.id, Operation::Retry, None)) }
                    (cancel_resend_button(visitor, &view.id, resend.started_at))
                }
            }
        }
    })
}
