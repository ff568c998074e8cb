//! An event's page: what each subscription did with it, and all of its content.

use actix_web::{HttpRequest, web};
use maud::{Markup, html};

use super::{Page, attempts};
use crate::http::console::forms::operations::{Operation, labelled_button};
use crate::http::console::forms::submit::form;
use crate::http::console::params::Params;
use crate::http::console::ui::layout::{self, PageResult, Section, redirect};
use crate::http::console::ui::notices;
use crate::http::console::ui::parts::{self, counted, link};
use crate::http::console::visitor::Visitor;
use crate::http::input::path_param;
use crate::model::json::indented;
use crate::model::names::{Repository, Sequence};
use crate::model::progress::State;
use crate::model::token::Permission;
use crate::service::types::{Change, Delivery, DeliveryPage, DeliveryState, EventDetails, NotSentCause};
use crate::service::{Code, Error, Result};

pub const PAGE: Page = Page { routes, menu_item: |_| None };

fn routes(app: &mut web::ServiceConfig) {
    app.route("/feeds/{repository}/events/{sequence}", web::get().to(show));
    app.route("/feeds/{repository}/events/{sequence}/erase", web::get().to(confirm_erase));
    app.route("/feeds/{repository}/events/{sequence}/erase", form(erase));
}

fn event_in_path(request: &HttpRequest) -> Result<(Repository, Sequence)> {
    let names = path_param(request, "repository").ok().zip(path_param(request, "sequence").ok());
    names.ok_or_else(|| Error::not_found("event"))
}

async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, &["after", "subscription", "attempt"])?;
    let (repository, sequence) = event_in_path(&request)?;
    let after = query.get("after")?;
    let EventDetails { id, event, deliveries, next } =
        visitor.event_details(&repository, sequence, DeliveryPage { after }).await?;
    let resent_by = deliveries.iter().filter(|delivery| delivery.subscription.as_str() == query.text("subscription"));
    let resent = resent_by.flat_map(|delivery| &delivery.attempts).find(|attempt| attempt.id == query.text("attempt"));
    let path = parts::event_path(&repository, sequence);
    let content = html! {
        (parts::back(&format!("/feeds/{repository}"), if visitor.branding.is_customer() { "Events" } else { repository.as_str() }))
        #live {
            #heading.heading {
                div { h1 { (event.action) " " span.muted { "#" (sequence) } } p.muted { "Published " (parts::time(event.timestamp)) } }
                @if visitor.caller.may(Permission::Administer) && !event.erased { a.button.danger href={ (path) "/erase" } { "Erase…" } }
            }
            @if let Some(attempt) = resent { (notices::of_attempt(&repository, attempt)) }
            @for delivery in &deliveries { (delivery_card(&visitor, &repository, &event, delivery)) }
            @if deliveries.is_empty() { .card { (parts::empty(&format!("No {}", visitor.terms().subscriptions), html! { p { "None gets these events now. A deleted one takes its history with it." } })) } }
            (parts::pager(None, next.map(|next| (link(&path, &[("after", &next)]), "More"))))
            (content_card(&repository, &id, &event))
        }
    };
    Ok(layout::page(&visitor, Section::Feeds(Some(&repository)), &id, content))
}

fn delivery_card(visitor: &Visitor, repository: &Repository, event: &Change, delivery: &Delivery) -> Markup {
    let Delivery { subscription: id, state, cause, .. } = delivery;
    let (class, word) = match state {
        DeliveryState::Unknown => ("", "History expired"),
        DeliveryState::Delivered => ("active", "Delivered"),
        DeliveryState::Waiting => ("", "Waiting"),
        DeliveryState::Failing => ("failing", "Failing"),
        DeliveryState::Parked => ("paused", "Parked"),
        DeliveryState::NotSent => ("", "Not sent"),
    };
    let may_send = !event.erased && *state != DeliveryState::Waiting && delivery.subscription_state != State::Detached;
    let was_never_due = matches!(cause, Some(NotSentCause::BeforeSubscription | NotSentCause::Filtered));
    let label = if was_never_due { "Send anyway" } else { "Resend" };
    html! {
        section.card id={ "delivery-" (id) } {
            .toolbar {
                h2.clip { a href={ "/subscriptions/" (id) } { (parts::name_or_id(delivery.name.as_deref(), id)) } }
                span class={ "badge " (class) } { (word) }
                span.muted { (delivery.explanation(visitor.terms())) }
                @if may_send { (labelled_button(visitor, id, Operation::ResendEvent, Some(event.sequence), label)) }
            }
            @for attempt in &delivery.attempts { (attempts::row(repository, id, attempt, None, html! {})) }
            @if delivery.attempt_count > delivery.attempts.len() as i64 {
                p.group { a href={ "/subscriptions/" (id) "?sequence=" (event.sequence) "#attempts" } { "See all " (counted(delivery.attempt_count, "attempt")) } }
            }
        }
    }
}

fn content_card(repository: &Repository, id: &str, event: &Change) -> Markup {
    let facts = [
        ("Idempotency key", &event.idempotency_key),
        ("Artifact", &event.artifact_id),
        ("Project", &event.project),
        ("Detail", &event.detail),
    ];
    html! {
        section #content.card.padded aria-label="Content" {
            dl.facts {
                dt { "Id" } dd.mono { (id) }
                dt { "Published" } dd { (event.timestamp) }
                @if let Some(key) = &event.key { dt { "Key" } dd { a href=(link(&format!("/feeds/{repository}"), &[("key", key.as_str())])) { (key) } } }
                @for (label, text) in facts { @if let Some(text) = text { dt { (label) } dd { (text) } } }
            }
            @match &event.data {
                Some(data) => (parts::copyable_text("data", "Data", &indented(data.get()))),
                None if event.erased => p.notice { "Its content is erased, and it is never sent again." },
                None => p.muted { "It has no data." },
            }
        }
    }
}

async fn confirm_erase(visitor: Visitor, request: HttpRequest) -> PageResult {
    Params::from_query(&request, &[])?;
    visitor.require(Permission::Administer)?;
    let (repository, sequence) = event_in_path(&request)?;
    let id = format!("{repository}:{sequence}");
    let event = visitor.event(&repository, sequence).await?;
    let path = parts::event_path(&repository, sequence);
    let title = format!("Erase event #{sequence}?");
    let content = html! {
        (parts::back(&path, &id))
        form.card.padded.fields.narrow method="post" action={ (path) "/erase" } autocomplete="off" {
            h1 { (title) }
            (visitor.hidden_fields())
            p { "Its content leaves the feed, the parked events and the stored response bodies. A subscription that has not had it yet never gets it. This cannot be undone." }
            @if let Some(key) = &event.key {
                fieldset aria-label="What to erase" {
                    label.option { input type="radio" name="scope" value="event" checked; strong { "Only this event" } }
                    label.option { input type="radio" name="scope" value="key"; strong { "Every event with the key " code { (key) } } }
                }
            }
            .buttons { button.primary.danger { "Erase" } a.button href=(path) { "Cancel" } }
        }
    };
    Ok(layout::page(&visitor, Section::Feeds(Some(&repository)), &title, content))
}

async fn erase(visitor: &Visitor, request: &HttpRequest, values: &Params) -> PageResult {
    visitor.require(Permission::Administer)?;
    let (repository, sequence) = event_in_path(request)?;
    let event = visitor.event(&repository, sequence).await?;
    let count = match (values.text("scope"), event.key) {
        ("key", None) => {
            let message = "this event is erased already, and its key with it; open another event with that key";
            return Err(Error::new(Code::Conflict, message));
        }
        ("key", key) => visitor.erase_key(&repository, key).await?,
        _ => {
            visitor.erase_event(&repository, sequence).await?;
            1
        }
    };
    Ok(redirect(&link(&format!("/feeds/{repository}"), &[("done", "erase"), ("count", &count.to_string())])))
}
