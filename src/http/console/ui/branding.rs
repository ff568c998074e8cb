//! The branding of a page. An operator sees Hookrail's. A customer sees the product's name, logo and terms, and a link
//! back to the product.

use actix_web::http::header;
use actix_web::{HttpRequest, HttpResponse, web};
use maud::{Markup, html};

use crate::config::portal::{Logo, PortalSettings};
use crate::http::state::HttpState;
use crate::model::links::WebUrl;
use crate::model::reader::Reader;
use crate::service::SignInContext;

const ICON: &str = "/assets/icon.svg";

#[derive(Clone)]
pub struct Branding {
    state: web::Data<HttpState>,
    pub reader: Reader,
    pub return_url: Option<WebUrl>,
    /// Identifies the signed-in account, so that a tab can notice a change of account. It is not a secret.
    pub account: Option<String>,
}

impl Branding {
    pub fn new(request: &HttpRequest, reader: Reader, return_url: Option<WebUrl>, account: Option<String>) -> Self {
        Self { state: HttpState::of(request).clone(), reader, return_url, account }
    }

    /// The branding for someone who is not signed in. If the portal has a name, most such visitors are customers.
    pub fn anonymous(request: &HttpRequest, SignInContext { is_tenant, return_url }: SignInContext) -> Self {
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

    /// The URL and the text of the link back to the product.
    pub fn return_link(&self) -> Option<(&str, String)> {
        let url = self.return_url.as_ref()?;
        Some((url.as_str(), format!("Back to {}", self.portal().name.as_deref().unwrap_or(url.host()))))
    }
}

pub async fn logo(state: web::Data<HttpState>) -> HttpResponse {
    /// When an SVG logo is opened as a page, it may use inline styles and embedded images, but no scripts.
    const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; sandbox";
    let Some(Logo::File { media_type, bytes }) = &state.portal().logo else { return HttpResponse::NotFound().finish() };
    HttpResponse::Ok()
        .content_type(*media_type)
        .insert_header((header::CONTENT_SECURITY_POLICY, POLICY))
        .insert_header((header::CACHE_CONTROL, "max-age=300"))
        .body(bytes.clone())
}
