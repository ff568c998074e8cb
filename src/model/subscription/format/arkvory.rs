//! The webhooks that Arkvory itself sends.

use serde::Serialize;

use super::spec::{JSON, ReservedHeaders};
use super::{BodyWriter, Carries, KeyEncoding, Message, Signature, Signed, Spec};
use crate::model::names::Sequence;

pub const SPEC: Spec = Spec {
    write_body,
    fixed_headers: JSON,
    headers: &[
        ("x-arkvory-signature", Carries::Signatures),
        ("x-arkvory-delivery", Carries::Id),
        ("x-arkvory-event", Carries::Text(|message| message.action().into())),
        ("x-arkvory-timestamp", Carries::Timestamp),
    ],
    capitalizes_headers: true,
    signature: Some(Signature {
        key: KeyEncoding::Text,
        sign,
        separator: Some(','),
        covers_id: false,
        node_sample: NODE,
        python_sample: PYTHON,
        standard: None,
    }),

    allows_batch: false,
    allows_url_query: false,
    has_secret_url_path: false,
    reserved_headers: ReservedHeaders::PrefixInAllFormats("x-arkvory-"),
    default_rate_limit: None,

    disables_on_410: false,
    error_in_body: None,

    title: "Arkvory",
    menu_position: 50,
    is_offered_in_portal: false,
    is_chat_message: false,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Fields<'a> {
    id: &'a str,
    repository: &'a str,
    sequence: Sequence,
    action: &'a str,
    artifact_id: Option<&'a str>,
    detail: Option<&'a str>,
}

fn write_body(body: &mut BodyWriter, message: &Message) {
    let content = &message.event.content;
    let fields = Fields {
        id: message.id,
        repository: message.repository.as_str(),
        sequence: message.event.sequence,
        action: message.action(),
        artifact_id: content.artifact_id.as_deref(),
        detail: content.detail.as_deref(),
    };
    match message.data() {
        Some(data) => body.with_data(&fields, data),
        None => body.json(&fields),
    }
}

fn sign(key: &[u8], signed: &Signed) -> String {
    format!("sha256={}", hex::encode(signed.hmac_sha256(key, &[signed.timestamp, "."])))
}

const NODE: &str = r#"import { createHmac, timingSafeEqual } from 'node:crypto';

// `body` is a Buffer of the bytes as they arrived. In Express, use express.raw({ type: 'application/json' }).
export function verify(secret, headers, body) {
  const { 'x-arkvory-timestamp': time, 'x-arkvory-signature': signatures = '' } = headers;
  const wanted = Buffer.from('sha256=' + createHmac('sha256', secret).update(`${time}.`).update(body).digest('hex'));
  const isRecent = Math.abs(Date.now() / 1000 - Number(time)) <= 300;
  // While a secret is being replaced there are several signatures, and any will do.
  const given = signatures.split(',').map((signature) => Buffer.from(signature));
  return secret.length > 0 && isRecent && given.some((it) => it.length === wanted.length && timingSafeEqual(it, wanted));
}
"#;

const PYTHON: &str = r#"import hmac, time

# `body` is the bytes as they arrived: request.body in Django, request.get_data() in Flask.
def verify(secret: str, headers, body: bytes) -> bool:
    headers = {name.lower(): value for name, value in headers.items()}
    sent = headers.get("x-arkvory-timestamp", "")
    wanted = "sha256=" + hmac.digest(secret.encode(), f"{sent}.".encode() + body, "sha256").hex()
    is_recent = sent.isdecimal() and abs(time.time() - float(sent)) <= 300
    # While a secret is being replaced there are several signatures, and any will do.
    given = headers.get("x-arkvory-signature", "").encode().split(b",")
    return secret != "" and is_recent and any(hmac.compare_digest(it, wanted.encode()) for it in given)
"#;
