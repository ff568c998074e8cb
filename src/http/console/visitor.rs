//! Who is signed in, and whether a form came from our own pages.

use std::borrow::Cow;
use std::ops::Deref;

use actix_web::{FromRequest, HttpMessage, HttpRequest, dev};
use futures_util::future::LocalBoxFuture;
use maud::{Markup, html};
use subtle::ConstantTimeEq;

use super::look::Look;
use super::params::Params;
use crate::http::calls::note_caller;
use crate::http::state::HttpState;
use crate::model::names::random_hex;
use crate::model::reader::Reader;
use crate::model::token::TokenHash;
use crate::service::types::json;
use crate::service::{Code, Entrance, Error, Result, Session};

pub const COOKIE: &str = "hookrail_session";

pub struct Visitor {
    session: Session,
    pub look: Look,
    /// The cookie's value.
    pub code: String,
    /// Made from the cookie, which another site cannot read.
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

pub fn code_in(request: &HttpRequest) -> Option<String> {
    request.cookie(COOKIE).map(|cookie| cookie.value().to_owned())
}

impl Visitor {
    pub async fn find(request: &HttpRequest) -> Result<Self> {
        let code = code_in(request).ok_or_else(|| Error::new(Code::Unauthorized, "sign in first"))?;
        let (session, return_url) = HttpState::of(request).service.clone().signed_in(&code).await?;
        note_caller(request, &session);
        let caller = &session.caller;
        let account = hex::encode(&TokenHash::of(&json(&(&caller.name, caller.role, &caller.repository))).0[..16]);
        let reader = if caller.is_tenant() { Reader::Customer } else { Reader::Operator };
        let look = Look::new(request, reader, return_url, Some(account));
        request.extensions_mut().insert(look.clone());
        Ok(Self { session, look, csrf: hex::encode(TokenHash::of(&format!("csrf {code}")).0), code })
    }

    /// A text of ours in the visitor's terms.
    pub fn say<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.look.reader.words(text)
    }

    /// Goes into every form that is posted.
    pub fn proof(&self) -> Markup {
        proof(&self.csrf, self.look.account.as_deref().unwrap_or_default())
    }

    pub fn has_sent(&self, form: &Params) -> bool {
        form.text("csrf").as_bytes().ct_eq(self.csrf.as_bytes()).into()
    }
}

/// How the browser came in, even if its sign-in has ended.
pub async fn entrance(request: &HttpRequest) -> Entrance {
    let Some(code) = code_in(request) else { return Entrance::default() };
    HttpState::of(request).service.entrance(&code).await.unwrap_or_default()
}

/// For the page that tells of this error. A database that is away is not asked again.
pub async fn look_of(request: &HttpRequest, error: &Error) -> Look {
    let known = request.extensions().get::<Look>().cloned();
    match known {
        Some(look) => look,
        None if error.code == Code::Unavailable => Look::of_stranger(request, Entrance::default()),
        None => match Visitor::find(request).await {
            Ok(visitor) => visitor.look,
            Err(_) => Look::of_stranger(request, entrance(request).await),
        },
    }
}

/// `once` tells a second click on this form from a click on another copy of it.
pub fn proof(csrf: &str, account: &str) -> Markup {
    html! {
        input type="hidden" name="csrf" value=(csrf);
        input type="hidden" name="account" value=(account);
        input type="hidden" name="once" value=(random_hex::<12>());
    }
}

/// Browsers say where a form was posted from. This also guards signing in and out, which need no session.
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
    is_ours.then_some(()).ok_or_else(|| Error::new(Code::Forbidden, "this form was sent from another site"))
}
