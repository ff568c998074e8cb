//! The tab with a subscription's settings.

use maud::{Markup, html};

use crate::http::console::forms::operations::{Operation, button};
use crate::http::console::ui::parts::{self, counted};
use crate::http::console::visitor::Visitor;
use crate::model::order::Order;
use crate::model::token::Permission;
use crate::service::fields::Field;
use crate::service::types::{Source, SubscriptionView};

/// Renders the fields that ask for a row in the table of fields, if they are set.
fn table_rows(visitor: &Visitor, view: &SubscriptionView) -> Markup {
    let specs = Field::ALL.iter().map(|field| field.spec());
    let listed = specs.filter(|spec| spec.has_settings_row && (spec.is_in_portal || !visitor.branding.is_customer()));
    html! {
        @for spec in listed {
            @let value = (spec.value)(view);
            @if !value.is_empty() { dt { (spec.label) } dd { (value) } }
        }
    }
}

pub fn tab(visitor: &Visitor, view: &SubscriptionView) -> Markup {
    let rules = &view.rules;
    let retry = rules.policy.retry;
    let list = |entries: Vec<&str>, none: &str| html! { @if entries.is_empty() { (none) } @for entry in entries { code { (entry) } " " } };
    let is_api = view.source == Source::Api;
    html! {
        .card.padded {
            @if !is_api {
                p.notice {
                    "This subscription is read-only here. It is defined in "
                    @match view.file.as_deref() { Some(path) => code { (path) }, None => "a worker's subscription file" }
                    ": change it there, or with " code { "hookrail configure" } "."
                }
            }
            dl.facts {
                dt { "Id" } dd.mono { (view.id) }
                dt { "URL" } dd.mono { (view.url.as_deref().unwrap_or("Known only to its worker")) }
                dt { "Format" } dd {
                    (rules.format.spec().title) @if let Some(batch) = rules.batch { ", in batches of up to " (batch) }
                    @if rules.format.is_signed() { " · " (parts::how_to_verify(rules.format)) }
                }
                @if view.tenant && !visitor.branding.is_customer() { dt { "Owner" } dd { "The customer, who manages it in the portal." } }
                dt { "Order" }
                dd {
                    @match (rules.pace.order, rules.pace.concurrency) {
                        (Order::Key, Some(count)) => { "By key, with up to " (counted(count, "request")) " at once." },
                        (Order::None, Some(count)) => { "None, with up to " (counted(count, "request")) " at once." },
                        _ => "All in order, one request at a time.",
                    }
                    @if let Some(rate) = rules.rate_limit() { " At most " (rate) " a second." }
                }
                dt { (parts::capital(visitor.terms().actions)) } dd { (list(rules.filter.actions.as_deref().unwrap_or_default().iter().map(|pattern| pattern.as_str()).collect(), "All")) }
                @if rules.filter.projects.is_some() || !visitor.branding.is_customer() {
                    dt { "Projects" } dd { (list(rules.filter.projects.as_deref().unwrap_or_default().iter().map(String::as_str).collect(), "All")) }
                }
                dt { "Headers" } dd { (list(view.headers.keys().map(String::as_str).collect(), "None")) }
                (table_rows(visitor, view))
                @if view.client_certificate.is_some() {
                    dt { "Client certificate" }
                    dd {
                        (view.client_certificate_subject.as_deref().unwrap_or("Set"))
                        @if let Some(end) = view.client_certificate_expires_at { ", valid until " (parts::exact_time(end)) }
                    }
                }
                @if view.ca.is_some() { dt { "CA certificate" } dd { "It also trusts a private certificate authority." } }
                @if let Some(client) = &view.oauth2 {
                    dt { "OAuth2" }
                    dd { "As " code { (client.client_id.as_deref().unwrap_or_default()) } " at " span.mono { (client.token_url.as_deref().unwrap_or_default()) } }
                }
                @if !view.old_secrets_until.is_empty() { dt { "Secrets" } dd { (parts::old_secrets(view)) } }
                dt { "On failure" }
                dd {
                    @match retry.limit {
                        Some(limit) => { "Tries " (counted(limit, "more time")) ", then parks the event and moves on." },
                        None => "Keeps trying, and later events wait.",
                    }
                    " The pause grows from " (retry.first) " to " (retry.max) "."
                    @if let Some(after) = rules.policy.disable_after { " Disabled after failing for " (after) "." }
                }
            }
            .buttons {
                @if visitor.caller.may(Permission::Manage) { a.button href={ "/subscriptions/" (view.id) "/replay" } { "Replay…" } }
                @if is_api && rules.format.is_signed() { (button(visitor, &view.id, Operation::Rotate, None)) }
                @if is_api { (button(visitor, &view.id, Operation::Delete, None)) }
            }
        }
    }
}
