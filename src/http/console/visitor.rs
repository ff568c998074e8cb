//! Who is signed in, and whether a form came from our own pages.

use std::ops::Deref;

use actix_web::HttpRequest;
use maud::{Markup, html};
use subtle::ConstantTimeEq;

use super::params::Params;
use crate::http::state::HttpState;
use crate::model::names::random_hex;
use crate::model::token::TokenHash;
use crate::service::{Code, Error, Result, Session};

pub const COOKIE: &str = "hookrail_session";

pub struct Visitor {
    session: Session,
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

impl Visitor {
    pub async fn find(request: &HttpRequest) -> Result<Self> {
        let cookie = request.cookie(COOKIE).ok_or_else(|| Error::new(Code::Unauthorized, "sign in first"))?;
        let (service, code) = (HttpState::of(request).service.clone(), cookie.value().to_owned());
        let csrf = hex::encode(TokenHash::of(&format!("csrf {code}")).0);
        Ok(Self { session: Session { caller: service.signed_in(&code).await?, service }, code, csrf })
    }

    /// Goes into every form that is posted.
    pub fn proof(&self) -> Markup {
        proof(&self.csrf)
    }

    pub fn has_sent(&self, form: &Params) -> bool {
        form.text("csrf").as_bytes().ct_eq(self.csrf.as_bytes()).into()
    }
}

/// `once` tells a second click on this form from a click on another copy of it.
pub fn proof(csrf: &str) -> Markup {
    html! { input type="hidden" name="csrf" value=(csrf); input type="hidden" name="once" value=(random_hex::<12>()); }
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
    is_ours.then_some(()).ok_or_else(|| Error::new(Code::Forbidden, "this form was sent from another site"))
}
