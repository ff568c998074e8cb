//! The signed-in visitor of the console, and protection against cross-site request forgery.

use std::ops::Deref;

use actix_web::{FromRequest, HttpMessage, HttpRequest, dev};
use futures_util::future::LocalBoxFuture;
use maud::{Markup, html};
use subtle::ConstantTimeEq;

use super::params::Params;
use super::ui::branding::Branding;
use crate::http::accounting::record_caller;
use crate::http::state::HttpState;
use crate::model::names::{SubscriptionId, random_hex};
use crate::model::reader::{Reader, Terms};
use crate::model::token::TokenHash;
use crate::service::types::json;
use crate::service::{Code, Error, REVISION_FIELD, Result, Session, SignInContext};

pub const COOKIE: &str = "hookrail_session";
/// A random value that outlasts the browser's sign-ins. It gives no access.
pub const BROWSER_COOKIE: &str = "hookrail_browser";

pub struct Visitor {
    session: Session,
    pub branding: Branding,
    /// A secret that only this browser has, for this account. It is the same after signing in again, so an open form
    /// still works then.
    pub browser_key: String,
    /// The CSRF token. It is derived from a cookie, which another site cannot read.
    csrf: String,
}

impl Deref for Visitor {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl FromRequest for Visitor {
    type Error = Error;
    type Future = LocalBoxFuture<'static, Result<Self>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Self::find(&request).await })
    }
}

pub fn cookie_code(request: &HttpRequest) -> Option<String> {
    request.cookie(COOKIE).map(|cookie| cookie.value().to_owned())
}

impl Visitor {
    pub async fn find(request: &HttpRequest) -> Result<Self> {
        let code = cookie_code(request).ok_or_else(|| Error::new(Code::Unauthorized, "sign in first"))?;
        let (session, return_url) = HttpState::of(request).service.clone().authenticate_cookie(&code).await?;
        record_caller(request, &session);
        let caller = &session.caller;
        let account = hex::encode(&TokenHash::of(&json(&(&caller.name, caller.role, &caller.repository))).0[..16]);
        let reader = if caller.is_tenant() { Reader::Customer } else { Reader::Operator };
        let browser = request.cookie(BROWSER_COOKIE).map_or(code, |cookie| cookie.value().to_owned());
        let browser_key = format!("{account} {browser}");
        let branding = Branding::new(request, reader, return_url, Some(account));
        request.extensions_mut().insert(branding.clone());
        Ok(Self { session, branding, csrf: hex::encode(TokenHash::of(&format!("csrf {browser_key}")).0), browser_key })
    }

    /// The visitor's words for a subscription, an action and so on.
    pub fn terms(&self) -> &'static Terms {
        self.branding.reader.terms()
    }

    pub fn csrf(&self) -> &str {
        &self.csrf
    }

    pub fn account(&self) -> &str {
        self.branding.account.as_deref().unwrap_or_default()
    }

    /// Renders the hidden fields that every posted form must contain. The form can then act on the subscriptions that
    /// were read for its page, for as long as they stay as they were.
    pub fn hidden_fields(&self) -> Markup {
        hidden_fields(&self.csrf, self.account(), &self.revisions())
    }

    /// Like [`Self::hidden_fields`], for a form that acts on at most one of the page's subscriptions.
    pub fn hidden_fields_about(&self, id: Option<&SubscriptionId>) -> Markup {
        hidden_fields(&self.csrf, self.account(), id.and_then(|id| self.revision_of(id)).as_slice())
    }

    /// Whether the form has the CSRF token of this browser and account.
    pub fn has_csrf_token(&self, form: &Params) -> bool {
        form.text("csrf").as_bytes().ct_eq(self.csrf.as_bytes()).into()
    }
}

/// Looks up the context of the browser's sign-in, even if that has ended.
pub async fn sign_in_context(request: &HttpRequest) -> SignInContext {
    let Some(code) = cookie_code(request) else { return SignInContext::default() };
    HttpState::of(request).service.sign_in_context(&code).await.unwrap_or_default()
}

/// Returns the branding for an error page. If the database was unavailable, it is not queried again.
pub async fn error_branding(request: &HttpRequest, error: &Error) -> Branding {
    let known = request.extensions().get::<Branding>().cloned();
    match known {
        Some(branding) => branding,
        None if error.code == Code::Unavailable => Branding::anonymous(request, SignInContext::default()),
        None => match Visitor::find(request).await {
            Ok(visitor) => visitor.branding,
            Err(_) => Branding::anonymous(request, sign_in_context(request).await),
        },
    }
}

/// Renders a form's hidden fields. `once` is random, which tells a double click from the submission of another copy of
/// the same form.
pub fn hidden_fields(csrf: &str, account: &str, revisions: &[String]) -> Markup {
    html! {
        input type="hidden" name="csrf" value=(csrf);
        input type="hidden" name="account" value=(account);
        input type="hidden" name="once" value=(random_hex::<12>());
        @for revision in revisions { input type="hidden" name=(REVISION_FIELD) value=(revision); }
    }
}

/// Refuses a form that the browser says was posted from another site. This also protects signing in and out, which have
/// no CSRF token.
pub fn refuse_other_sites(request: &HttpRequest) -> Result<()> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let is_ours = match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin == HttpState::origin(request)
                || origin.split_once("://").is_some_and(|(_, host)| host == request.connection_info().host())
        }
        (None, None) => true,
    };
    if is_ours { Ok(()) } else { Err(Error::new(Code::Forbidden, "this form was sent from another site")) }
}
