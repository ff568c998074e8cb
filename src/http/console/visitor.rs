//! Who is signed in. A session stands for a token, which is checked again at every request.

use std::ops::Deref;

use actix_web::{FromRequest, HttpRequest, dev, web};
use futures_util::future::LocalBoxFuture;
use maud::{Markup, html};
use subtle::ConstantTimeEq;

use super::Refusal;
use crate::http::Service;
use crate::http::error::{ApiError, Code, Result};
use crate::http::input::Params;
use crate::http::ops::Session;
use crate::model::token::TokenHash;
use crate::store::tokens;

pub const COOKIE: &str = "hookrail_session";

pub struct Visitor {
    session: Session,
    pub code: TokenHash,
    /// Made from the cookie, which another site cannot read.
    csrf: String,
}

impl Deref for Visitor {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl Visitor {
    async fn find(request: &HttpRequest) -> Result<Self> {
        let signed_out = || ApiError::new(Code::Unauthorized, "sign in first");
        let cookie = request.cookie(COOKIE).ok_or_else(signed_out)?;
        let (service, code) = (Service::of(request), TokenHash::of(cookie.value()));
        let token = tokens::find_session(&mut service.pool.get().await?, code).await?.ok_or_else(signed_out)?;
        let csrf = hex::encode(TokenHash::of(&format!("csrf {}", cookie.value())).0);
        Ok(Self { session: Session { caller: service.authenticate(token).await?, service }, code, csrf })
    }

    /// Goes into every form that is posted.
    pub fn proof(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(self.csrf); }
    }

    /// The fields of a form that came from one of our own pages.
    pub async fn form(&self, request: &HttpRequest, payload: web::Payload) -> Result<Params> {
        refuse_other_sites(request)?;
        let form = Params::parse(&self.body(request, payload).await?.text()?)?;
        match form.text("csrf").as_bytes().ct_eq(self.csrf.as_bytes()).into() {
            true => Ok(form),
            false => Err(ApiError::new(Code::Forbidden, "this form is from an earlier sign-in; open the page again")),
        }
    }
}

impl FromRequest for Visitor {
    type Error = Refusal;
    type Future = LocalBoxFuture<'static, Result<Self, Refusal>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let request = request.clone();
        Box::pin(async move { Ok(Self::find(&request).await?) })
    }
}

/// Browsers say where a form was posted from. This also guards signing in, which has no session yet.
pub fn refuse_other_sites(request: &HttpRequest) -> Result<()> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let is_ours = match (header("sec-fetch-site"), header("origin")) {
        (Some(site), _) => matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => {
            origin.split_once("://").is_some_and(|(_, host)| host == request.connection_info().host())
        }
        (None, None) => true,
    };
    is_ours.then_some(()).ok_or_else(|| ApiError::new(Code::Forbidden, "this form was sent from another site"))
}
