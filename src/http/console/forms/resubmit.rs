//! The page that keeps a form which could not be carried out, and offers to submit it again. It works without the
//! database. Whoever is at the browser may no longer be signed in, so the page holds credentials only in encrypted form.

use actix_web::http::StatusCode;
use actix_web::{HttpRequest, HttpResponse, ResponseError};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD as BASE64;
use maud::html;

use super::operations::Operation;
use super::subscription_form::changes::{CONFIRMED, DIGESTS};
use super::subscription_form::inputs::{ACTION_SCOPE, ALL, PROJECT_SCOPE, is_secret, label_of, overriding_scope};
use crate::http::console::pages::sign_in::sign_in_help;
use crate::http::console::params::Params;
use crate::http::console::ui::layout;
use crate::http::console::ui::parts::{capital, sentence};
use crate::http::console::visitor::{Visitor, error_branding, hidden_fields};
use crate::http::state::HttpState;
use crate::model::reader::Terms;
use crate::service::types::json;
use crate::service::{Code, Error, REVISION_FIELD, Result};

/// The field that holds the encrypted values of the secret inputs.
const SEALED_FIELD: &str = "sealed";
/// The field that names those inputs, so that they are still listed if this page is shown again.
const SEALED_NAMES_FIELD: &str = "sealedNames";
/// The fields that are kept but not listed as they are: the hidden ones, and the filters' radio buttons.
const UNLISTED: &[&str] = &[
    "csrf",
    "account",
    "once",
    DIGESTS,
    CONFIRMED,
    "selection",
    REVISION_FIELD,
    SEALED_FIELD,
    SEALED_NAMES_FIELD,
    ACTION_SCOPE,
    PROJECT_SCOPE,
];

/// Binds the encrypted values to their form and its account.
fn context(request: &HttpRequest, account: &str) -> String {
    format!("form {}", json(&(request.path(), account)))
}

/// Returns `None` if there is nothing to encrypt, or no secret key. No credential can be saved without that key.
fn seal_secrets(request: &HttpRequest, values: &Params) -> Option<String> {
    let secrets = Vec::from_iter(values.pairs().filter(|(name, _)| is_secret(name)));
    let sealer = HttpState::of(request).service.system.sealer.as_ref().filter(|_| !secrets.is_empty())?;
    Some(BASE64.encode(sealer.seal_briefly(&context(request, values.text("account")), json(&secrets).as_bytes())))
}

/// Puts the secrets back into a form that comes from this page.
pub fn unseal_secrets(visitor: &Visitor, request: &HttpRequest, values: &mut Params) -> Result<()> {
    values.take(SEALED_NAMES_FIELD);
    let Some(sealed) = values.take(SEALED_FIELD) else { return Ok(()) };
    let open = || {
        let sealer = visitor.service.system.sealer.as_ref()?;
        let plain = sealer.open(&context(request, visitor.account()), &BASE64.decode(&sealed).ok()?).ok()?;
        serde_json::from_slice::<Vec<(String, String)>>(&plain).ok()
    };
    let lost =
        || Error::new(Code::Conflict, "the credentials that you entered are no longer kept; fill in the form again");
    for (name, value) in open().ok_or_else(lost)? {
        values.add(&name, value);
    }
    Ok(())
}

/// Names what the form at this address does.
fn purpose(request: &HttpRequest, terms: &Terms) -> Option<String> {
    let purpose = match request.path().rsplit('/').next()? {
        "new-subscription" => &format!("Create the {}", terms.subscription),
        "edit" => &format!("Save the {}", terms.subscription),
        "replay" => "Replay events",
        "resend" => "Resend events",
        "erase" => "Erase the event",
        "tokens" => "Create a token",
        "revoke" => "Revoke the token",
        _ => Operation::of(request).ok()?.label(),
    };
    Some(purpose.to_owned())
}

/// Returns what the form applies to, as labels and values.
fn subjects<'a>(request: &'a HttpRequest, terms: &Terms) -> Vec<(String, &'a str)> {
    let identified = if request.path().starts_with("/tokens/") { "token" } else { terms.subscription };
    let parameters = [(identified, "id"), (terms.repository, "repository"), ("event", "sequence")];
    parameters.into_iter().filter_map(|(label, name)| Some((capital(label), request.match_info().get(name)?))).collect()
}

/// Returns the inputs that take effect, as names and values.
fn listed(values: &Params) -> Vec<(&str, &str)> {
    let takes_effect = |name: &str| !UNLISTED.contains(&name) && overriding_scope(values, name).is_none();
    let mut listed = Vec::from_iter(values.pairs().filter(|(name, value)| takes_effect(name) && !value.is_empty()));
    for (scope, list) in [(ACTION_SCOPE, "actions"), (PROJECT_SCOPE, "projects")] {
        if values.text(scope) == ALL {
            listed.push((list, "All"));
        }
    }
    listed.extend(values.all(SEALED_NAMES_FIELD).iter().filter(|name| is_secret(name)).map(|name| (name.as_str(), "")));
    listed.sort_by_key(|(name, _)| *name);
    listed
}

pub async fn page(request: &HttpRequest, values: &Params, visitor: Option<&Visitor>, error: &Error) -> HttpResponse {
    let is_signed_out = error.code == Code::Unauthorized;
    let branding = error_branding(request, error).await;
    let terms = branding.reader.terms();
    let typed = listed(values);
    let secrets = values.pairs().filter(|(name, value)| is_secret(name) && !value.is_empty());
    let (csrf, account) = match visitor {
        Some(visitor) => (visitor.csrf(), visitor.account()),
        None => (values.text("csrf"), values.text("account")),
    };
    let kept = values.pairs().filter(|(name, _)| !matches!(*name, "csrf" | "account" | "once") && !is_secret(name));
    let content = html! {
        @if is_signed_out {
            p.notice.bad role="alert" { "Your sign-in has ended, so nothing was done." }
            @if branding.is_customer() { (sign_in_help(&branding, true)) }
            @else { p { a href="/sign-in" target="_blank" { "Sign in again in a new tab" } ", or open a new sign-in link. Then come back here." } }
        } @else {
            p.notice.bad role="alert" { (sentence(error.message_for(branding.reader))) }
        }
        form.fields method="post" action=(request.path()) {
            (hidden_fields(csrf, account, &[]))
            @for (name, value) in kept { input type="hidden" name=(name) value=(value); }
            @if let Some(sealed) = seal_secrets(request, values) {
                input type="hidden" name=(SEALED_FIELD) value=(sealed);
                @for (name, _) in secrets { input type="hidden" name=(SEALED_NAMES_FIELD) value=(name); }
            }
            p { "What you entered is kept on this page. Anything that may be secret is not shown." }
            dl.facts {
                @if let Some(purpose) = purpose(request, terms) { dt { "Operation" } dd { strong { (purpose) } } }
                @for (label, value) in subjects(request, terms) { dt { (label) } dd { (value) } }
                @for (name, value) in typed {
                    dt { (label_of(name, terms).unwrap_or_else(|| capital(name))) }
                    @if is_secret(name) { dd.muted { "Not shown" } } @else { dd { (value) } }
                }
            }
            .buttons { button.primary { "Send it again" } a.button href="/" { "Cancel" } }
        }
    };
    let status = if is_signed_out { StatusCode::FORBIDDEN } else { error.status_code() };
    layout::bare(&branding, status, "That did not go through", content)
}
