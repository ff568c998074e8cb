//! The page that explains to a receiver's developer how to verify a request's signature.

use actix_web::HttpRequest;
use maud::html;

use crate::http::console::params::Params;
use crate::http::console::ui::layout::{self, PageResult, Section};
use crate::http::console::ui::parts::{self, link_keeping};
use crate::http::console::visitor::Visitor;
use crate::model::string_enum;
use crate::model::subscription::Format;
use crate::service::types::SubscriptionQuery;

const PARAMETERS: &[&str] = &["format", "language"];

string_enum! {
    Language { Node = "Node.js", Python = "Python" }
}

/// The Node.js and the Python sample for a format.
macro_rules! code {
    ($format:literal) => {
        [
            include_str!(concat!("../assets/verify/", $format, ".mjs")),
            include_str!(concat!("../assets/verify/", $format, ".py")),
        ]
    };
}

/// The signed formats that the visitor can choose, or has in use.
async fn formats_of(visitor: &Visitor) -> crate::service::Result<Vec<Format>> {
    let mut formats = crate::http::console::forms::subscription_form::formats_for(visitor).to_vec();
    if visitor.branding.is_customer() {
        formats.extend(
            visitor.subscriptions(SubscriptionQuery::default()).await?.items.iter().map(|view| view.rules.format),
        );
    }
    let mut seen = std::collections::HashSet::new();
    Ok(formats.into_iter().filter(|format| !format.is_chat() && seen.insert(*format)).collect())
}

pub async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, PARAMETERS)?;
    let formats = formats_of(&visitor).await?;
    let format = query.get("format")?.or(formats.first().copied()).unwrap_or(Format::Standard);
    let language = query.get("language")?.unwrap_or(Language::Node);
    let ([node, python], signature, id) = match format {
        Format::Arkvory => (code!("arkvory"), "X-Arkvory-Signature", "X-Arkvory-Delivery"),
        Format::Archyl => (code!("archyl"), "X-Archyl-Signature", "X-Archyl-Delivery"),
        _ => (code!("standard"), "webhook-signature", "webhook-id"),
    };
    let chip = |name, value: &str, text: &str, is_chosen: bool| {
        let path = link_keeping("/signatures", &query, PARAMETERS, &[(name, value)]);
        html! { a.chip href=(path) aria-current=[is_chosen.then_some("page")] { (text) } }
    };
    let content = html! {
        .heading {
            div { h1 { "Verify signatures" } p.muted { "Anyone can send a request to your URL. The signature shows that it is from us, and unchanged." } }
            @if formats.len() > 1 {
                nav.choices aria-label="Format" { @for other in &formats { (chip("format", other.as_str(), parts::format_name(*other), *other == format)) } }
            }
        }
        .card.padded {
            ol.steps {
                li { strong { "Keep the signing secret. " } "It is shown once, when the " (visitor.terms().subscription) " is created. If it is lost, rotate it in the " (visitor.terms().subscription) "'s settings." }
                li { strong { "Check the " code { (signature) } " header " } "against the body's bytes as they arrived, before you parse them. Answer 401 if it is wrong." }
                li { strong { "Answer with a 2xx status within 10 seconds. " } "That is the " (visitor.terms().subscription) "'s timeout, unless you change it. " "Anything else is tried again. Do slow work afterwards." }
                li {
                    strong { "Drop duplicates. " } "An event may arrive twice, with the same body and the same " code { (id) } " header."
                    @if !format.has_standard_signature() { " Go by the body, since that header is not signed." }
                }
            }
        }
        .card.padded {
            nav.choices aria-label="Language" { @for other in Language::ALL { (chip("language", other.as_str(), other.as_str(), *other == language)) } }
            (parts::copyable_text("code", "It needs no library", if language == Language::Node { node } else { python }))
            @if format.has_standard_signature() {
                p.muted {
                    "The signature is that of " a href="https://www.standardwebhooks.com" { "Standard Webhooks" }
                    ", which has libraries for Go, Java, PHP, Ruby and other languages."
                    @if format == Format::Svix { " Those of Svix verify it too." }
                }
            }
        }
    };
    Ok(layout::page(&visitor, Section::Signatures, "Verify signatures", content))
}
