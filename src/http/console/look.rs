//! Whose page this is. A customer sees the product's name, logo and terms, and a way back to it.

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse, web};
use maud::{Markup, html};

use crate::config::portal::{Logo, PortalSettings};
use crate::http::state::HttpState;
use crate::model::links::WebUrl;
use crate::model::reader::Reader;
use crate::service::Entrance;

const ICON: &str = "/assets/icon.svg";

#[derive(Clone)]
pub struct Look {
    state: web::Data<HttpState>,
    pub reader: Reader,
    pub return_url: Option<WebUrl>,
    /// Tells one signed-in account from another, and is no secret.
    pub account: Option<String>,
}

impl Look {
    pub fn new(request: &HttpRequest, reader: Reader, return_url: Option<WebUrl>, account: Option<String>) -> Self {
        Self { state: HttpState::of(request).clone(), reader, return_url, account }
    }

    /// For someone who is not signed in. Where there is a named portal, most such people are customers.
    pub fn of_stranger(request: &HttpRequest, Entrance { is_tenant, return_url }: Entrance) -> Self {
        let is_customer = is_tenant || HttpState::of(request).portal().name.is_some();
        Self::new(request, if is_customer { Reader::Customer } else { Reader::Operator }, return_url, None)
    }

    pub fn portal(&self) -> &PortalSettings {
        self.state.portal()
    }

    pub fn is_customer(&self) -> bool {
        self.reader == Reader::Customer
    }

    pub fn name(&self) -> &str {
        if self.is_customer() { self.portal().name.as_deref().unwrap_or("Webhooks") } else { "Hookrail" }
    }

    fn logo(&self) -> Option<&str> {
        match (self.reader, &self.portal().logo) {
            (Reader::Operator, _) => Some(ICON),
            (_, Some(Logo::File { .. })) => Some("/assets/logo"),
            (_, Some(Logo::Elsewhere(url))) => Some(url.as_str()),
            (_, None) => None,
        }
    }

    pub fn icon(&self) -> &str {
        self.logo().unwrap_or(ICON)
    }

    pub fn brand(&self) -> Markup {
        html! { a.brand href="/" { @if let Some(logo) = self.logo() { img src=(logo) alt="" height="24"; } span { (self.name()) } } }
    }

    /// The address and the text of a link to the product.
    pub fn way_back(&self) -> Option<(&str, String)> {
        let url = self.return_url.as_ref()?;
        Some((url.as_str(), format!("Back to {}", self.portal().name.as_deref().unwrap_or(url.host()))))
    }
}

pub async fn logo(state: web::Data<HttpState>) -> HttpResponse {
    /// An SVG may style itself, and may do nothing else when it is opened as a page.
    const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox";
    let Some(Logo::File { media_type, bytes }) = &state.portal().logo else { return HttpResponse::NotFound().finish() };
    HttpResponse::Ok()
        .content_type(*media_type)
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::CACHE_CONTROL, "max-age=300"))
        .body(bytes.clone())
}
