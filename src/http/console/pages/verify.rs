//! The page that explains to a receiver's developer how to verify a request's signature.

use actix_web::{HttpRequest, web};
use maud::html;

use super::{MenuItem, Page};
use crate::http::console::forms::subscription_form::formats_for;
use crate::http::console::params::Params;
use crate::http::console::ui::layout::{self, PageResult, Section};
use crate::http::console::ui::parts::{self, link_keeping};
use crate::http::console::visitor::Visitor;
use crate::model::string_enum;
use crate::model::subscription::Format;
use crate::model::subscription::format::{Carries, prose};
use crate::service::types::SubscriptionQuery;

const PARAMETERS: &[&str] = &["format", "language"];

const PATH: &str = "/signatures";

pub const PAGE: Page = Page { routes, menu_item };

fn routes(app: &mut web::ServiceConfig) {
    app.route(PATH, web::get().to(show));
}

fn menu_item(visitor: &Visitor) -> Option<MenuItem> {
    visitor.branding.is_customer().then(|| MenuItem { path: PATH, text: "Signatures".into() })
}

string_enum! {
    Language { Node = "Node.js", Python = "Python" }
}

/// The signed formats that the visitor can choose, or has in use.
async fn formats_of(visitor: &Visitor) -> crate::service::Result<Vec<Format>> {
    let mut candidates = formats_for(visitor);
    if visitor.branding.is_customer() {
        let subscriptions = visitor.subscriptions(SubscriptionQuery::default()).await?;
        candidates.extend(subscriptions.items.iter().map(|view| view.rules.format));
    }
    let mut formats = Vec::new();
    for format in candidates {
        if format.is_signed() && !formats.contains(&format) {
            formats.push(format);
        }
    }
    Ok(formats)
}

async fn show(visitor: Visitor, request: HttpRequest) -> PageResult {
    let query = Params::from_query(&request, PARAMETERS)?;
    let formats = formats_of(&visitor).await?;
    let format = query.get("format")?.or(formats.first().copied()).unwrap_or(Format::DEFAULT);
    let language = query.get("language")?.unwrap_or(Language::Node);
    let signature = format.spec().signature.as_ref();
    // An address can name an unsigned format. The default's headers and code are shown for that.
    let spec = if format.is_signed() { format.spec() } else { Format::DEFAULT.spec() };
    let header = |is_wanted| spec.headers_that(is_wanted).next().map(|name| prose::header_name(spec, name));
    let signature_header = header(|carries| matches!(carries, Carries::Signatures)).unwrap_or_default();
    let id_header = header(|carries| matches!(carries, Carries::Id));
    let sample = spec.signature.as_ref().map_or("", |signature| match language {
        Language::Node => signature.node_sample,
        Language::Python => signature.python_sample,
    });
    let chip = |name, value: &str, text: &str, is_chosen: bool| {
        let path = link_keeping(PATH, &query, PARAMETERS, &[(name, value)]);
        html! { a.chip href=(path) aria-current=[is_chosen.then_some("page")] { (text) } }
    };
    let content = html! {
        .heading {
            div { h1 { "Verify signatures" } p.muted { "Anyone can send a request to your URL. The signature shows that it is from us, and unchanged." } }
            @if formats.len() > 1 {
                nav.choices aria-label="Format" { @for other in &formats { (chip("format", other.as_str(), other.spec().title, *other == format)) } }
            }
        }
        .card.padded {
            ol.steps {
                li { strong { "Keep the signing secret. " } "It is shown once, when the " (visitor.terms().subscription) " is created. If it is lost, rotate it in the " (visitor.terms().subscription) "'s settings." }
                li { strong { "Check the " code { (signature_header) } " header " } "against the body's bytes as they arrived, before you parse them. Answer 401 if it is wrong." }
                li { strong { "Answer with a 2xx status within 10 seconds. " } "That is the " (visitor.terms().subscription) "'s timeout, unless you change it. " "Anything else is tried again. Do slow work afterwards." }
                li {
                    strong { "Drop duplicates. " } "An event may arrive twice, with the same body"
                    @if let Some(id_header) = id_header {
                        " and the same " code { (id_header) } " header."
                        @if !signature.is_some_and(|signature| signature.covers_id) { " Go by the body, since that header is not signed." }
                    } @else { "." }
                }
            }
        }
        .card.padded {
            nav.choices aria-label="Language" { @for other in Language::ALL { (chip("language", other.as_str(), other.as_str(), *other == language)) } }
            (parts::copyable_text("code", "It needs no library", sample))
            @if let Some(standard) = signature.and_then(|signature| signature.standard.as_ref()) {
                p.muted {
                    "The signature is that of " a href=(standard.url) { (standard.name) }
                    ", which has libraries for " (standard.languages) "."
                    @if let Some(vendor) = standard.other_libraries { " Those of " (vendor) " verify it too." }
                }
            }
        }
    };
    Ok(layout::page(&visitor, Section::At(PATH), "Verify signatures", content))
}
