//! The sections of the subscription form.

use maud::{Markup, html};

use super::changes;
use super::values::{ALL, CERTIFICATE_INPUTS, LISTED, OAUTH2_INPUTS};
use crate::http::console::ui::controls::FormState;
use crate::http::console::visitor::Visitor;
use crate::model::subscription::format::prose;

const ORDERS: &[(&str, &str)] = &[
    ("feed", "All in order, one request at a time"),
    ("key", "In order for each key, keys in parallel"),
    ("none", "No order, events in parallel"),
];
/// The inputs under "More options".
pub const ADVANCED_INPUTS: &[&str] = &[
    "id",
    "retry.first",
    "retry.max",
    "disableAfter",
    "batch",
    "concurrency",
    "rateLimit",
    "timeout",
    "headers",
    "secret",
    "tenant",
];
/// The inputs that are under "More options" only for a customer.
pub const DELIVERY_INPUTS: &[&str] = &["projectScope", "projects", "order", "policy", "retry.limit"];

/// Whether a section with these inputs starts expanded: it must not hide an error, or a change that would be saved.
pub fn is_open(form: &FormState, inputs: &[&str]) -> bool {
    inputs.iter().any(|name| form.problem(name).is_some() || changes::is_changed(form.values, name))
}

/// Renders the radio buttons that say whether a filter takes everything, or only what is listed below them.
pub fn scope_choice(form: &FormState, name: &str, about_all: &str) -> Markup {
    let is_listed = form.values.text(name) == LISTED;
    html! {
        .pair {
            label.option { input type="radio" name=(name) value=(ALL) checked[!is_listed]; span { strong { "All" } small { (about_all) } } }
            label.option { input type="radio" name=(name) value=(LISTED) checked[is_listed]; span { strong { "Only these" } small { "Choose at least one below." } } }
        }
    }
}

pub fn delivery_fields(form: &FormState, shows_projects: bool) -> Markup {
    let moves_on = form.values.text("policy") == "move-on";
    html! {
        @if shows_projects {
            fieldset.scoped {
                legend { (form.label("projects")) }
                (scope_choice(form, "projectScope", "Also events without a project."))
                (form.bare_textarea("projects", "One a line, or with commas between"))
                (form.note("projects", ""))
            }
        } @else { input type="hidden" name="projectScope" value=(ALL); }
        (form.select("order", ORDERS, "With keys, a slow receiver gets many requests at once, and a refused event holds up only its own key."))
        fieldset {
            legend { "When the receiver fails" }
            label.option {
                input type="radio" name="policy" value="hold" checked[!moves_on];
                span { strong { "Keep trying until it succeeds" } small { "Later events wait, so all arrive in order." } }
            }
            label.option {
                input type="radio" name="policy" value="move-on" checked[moves_on];
                span {
                    strong { "Try " (form.bare_input("retry.limit", "3")) " more times, and move on" }
                    small { "The event is then parked, and you can retry it later." }
                }
            }
            (form.note("retry.limit", ""))
        }
    }
}

pub fn access_fields(form: &FormState) -> Markup {
    html! {
        details.more open[is_open(form, &["clientCertificate", "ca"]) || is_open(form, &CERTIFICATE_INPUTS)] {
            summary { "Client certificate and private CA" }
            .fields {
                (form.textarea("clientCertificate.certificate", "-----BEGIN CERTIFICATE-----", "For a receiver that demands one. PEM, with its chain."))
                (form.textarea("clientCertificate.key", "-----BEGIN PRIVATE KEY-----", "It is not shown again. Empty both to remove them."))
                (form.textarea("ca", "-----BEGIN CERTIFICATE-----", "If the receiver's own certificate is from a private certificate authority."))
            }
        }
        details.more open[is_open(form, &["oauth2"]) || is_open(form, &OAUTH2_INPUTS)] {
            summary { "OAuth2" }
            .fields {
                (form.input("oauth2.tokenUrl", "https://example.com/oauth/token", "Each request then has a bearer token, got with client credentials. Empty all to remove it."))
                .pair {
                    (form.input("oauth2.clientId", "", ""))
                    (form.input("oauth2.clientSecret", "", "It is not shown again."))
                    (form.input("oauth2.scope", "", "Optional. With spaces between."))
                    (form.input("oauth2.audience", "", "Optional."))
                }
            }
        }
    }
}

pub fn advanced_fields(visitor: &Visitor, form: &FormState, is_edit: bool, may_batch: bool) -> Markup {
    let (retry, is_customer) = (visitor.service.system.settings.defaults.retry, visitor.branding.is_customer());
    html! {
        @if !is_edit && !is_customer { (form.input("id", "", "Its name in the API and in metrics. Generated if empty.")) }
        .pair {
            (form.input("retry.first", &retry.first.to_string(), "It doubles with each failure."))
            (form.input("retry.max", &retry.max.to_string(), "Such as 30s, 15m or 1h."))
            (form.input("disableAfter", "Never", "The backlog is kept."))
            @if may_batch { (form.input("batch", "One", &format!("2 to 1000, for {} with all in order.", prose::batch_titles()))) }
            (form.input("concurrency", "16", "For the orders that send in parallel."))
            (form.input("rateLimit", "No limit", &format!("They are evenly spaced. {}", prose::rate_limits_sentence())))
            (form.input("timeout", "10s", "How long it has to answer: 1s to 30s."))
        }
        (form.textarea("headers", "Authorization: Bearer …", "One a line. Their values are not shown again."))
        (form.input("secret", "", if is_edit { "Leave it empty to keep the present one. A new one replaces it at once." } else { "Generated if empty." }))
        @if is_customer { input type="hidden" name="tenant" value=(form.values.text("tenant")); }
        @else {
            label.option {
                input type="checkbox" name="tenant" value="true" checked[form.values.text("tenant") == "true"];
                span {
                    strong { "It is the customer's" }
                    small { "They manage it in the portal, under the tenants' limits and allow-list. Handing it over deletes its stored response bodies, and needs its headers again." }
                }
            }
            (form.note("tenant", ""))
        }
    }
}
