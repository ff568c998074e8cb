//! Standard Webhooks: <https://www.standardwebhooks.com>.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde::Serialize;

use super::signature::PublicStandard;
use super::spec::{JSON, ReservedHeaders};
use super::{BodyWriter, Carries, KeyEncoding, Message, Signature, Signed, Spec};
use crate::model::names::EventKey;
use crate::model::time::Timestamp;

pub const SPEC: Spec = Spec {
    write_body,
    fixed_headers: JSON,
    headers: &[
        ("webhook-signature", Carries::Signatures),
        ("webhook-id", Carries::Id),
        ("webhook-timestamp", Carries::Timestamp),
    ],
    capitalizes_headers: false,
    signature: Some(SIGNATURE),

    allows_batch: true,
    allows_url_query: true,
    has_secret_url_path: false,
    reserved_headers: ReservedHeaders::OwnInAllFormats,
    default_rate_limit: None,

    disables_on_410: true,
    error_in_body: None,

    title: "Standard Webhooks",
    menu_position: 10,
    is_offered_in_portal: true,
    is_chat_message: false,
};

pub const SIGNATURE: Signature = Signature {
    key: KeyEncoding::Base64,
    sign,
    separator: Some(' '),
    covers_id: true,
    node_sample: NODE,
    python_sample: PYTHON,
    standard: Some(STANDARD_WEBHOOKS),
};

pub const STANDARD_WEBHOOKS: PublicStandard = PublicStandard {
    name: "Standard Webhooks",
    url: "https://www.standardwebhooks.com",
    languages: "Go, Java, PHP, Ruby and other languages",
    other_libraries: None,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fields<'a> {
    r#type: &'a str,
    timestamp: Timestamp,
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    artifact_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    detail: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    project: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<&'a str>,
}

fn write_body(body: &mut BodyWriter, message: &Message) {
    let content = &message.event.content;
    let fields = Fields {
        r#type: message.action(),
        timestamp: message.event.timestamp,
        id: message.id,
        artifact_id: content.artifact_id.as_deref(),
        detail: content.detail.as_deref(),
        project: content.project.as_deref(),
        key: content.key.as_ref().map(EventKey::as_str),
    };
    body.with_data(&fields, message.data_or_empty_object());
}

fn sign(key: &[u8], signed: &Signed) -> String {
    format!("v1,{}", BASE64.encode(signed.hmac_sha256(key, &[signed.id, ".", signed.timestamp, "."])))
}

const NODE: &str = r#"import { createHmac, timingSafeEqual } from 'node:crypto';

// `body` is a Buffer of the bytes as they arrived. In Express, use express.raw({ type: 'application/json' }).
export function verify(secret, headers, body) {
  const { 'webhook-id': id, 'webhook-timestamp': time, 'webhook-signature': signatures = '' } = headers;
  const key = Buffer.from(secret.replace(/^whsec_/, ''), 'base64');
  const wanted = Buffer.from('v1,' + createHmac('sha256', key).update(`${id}.${time}.`).update(body).digest('base64'));
  const isRecent = Math.abs(Date.now() / 1000 - Number(time)) <= 300;
  // While a secret is being replaced there are several signatures, and any will do.
  const given = signatures.split(' ').map((signature) => Buffer.from(signature));
  return key.length >= 16 && isRecent && given.some((it) => it.length === wanted.length && timingSafeEqual(it, wanted));
}
"#;

const PYTHON: &str = r#"import base64, hmac, time

# `body` is the bytes as they arrived: request.body in Django, request.get_data() in Flask.
def verify(secret: str, headers, body: bytes) -> bool:
    headers = {name.lower(): value for name, value in headers.items()}
    sent = headers.get("webhook-timestamp", "")
    key = base64.b64decode(secret.removeprefix("whsec_") + "==")
    signed = f"{headers.get('webhook-id')}.{sent}.".encode() + body
    wanted = b"v1," + base64.b64encode(hmac.digest(key, signed, "sha256"))
    is_recent = sent.isdecimal() and abs(time.time() - float(sent)) <= 300
    # While a secret is being replaced there are several signatures, and any will do.
    given = headers.get("webhook-signature", "").encode().split(b" ")
    return len(key) >= 16 and is_recent and any(hmac.compare_digest(it, wanted) for it in given)
"#;
