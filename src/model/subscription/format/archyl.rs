//! The webhooks that Archyl itself sends. Its receivers expect exactly one signature, of the body alone.

use serde::Serialize;

use super::spec::{JSON, ReservedHeaders};
use super::{BodyWriter, Carries, KeyEncoding, Message, Signature, Signed, Spec};
use crate::model::time::Timestamp;

pub const SPEC: Spec = Spec {
    write_body,
    fixed_headers: JSON,
    headers: &[
        ("x-archyl-signature", Carries::Signatures),
        ("x-archyl-delivery", Carries::Id),
        ("x-archyl-event", Carries::Text(|message| message.action().into())),
    ],
    capitalizes_headers: true,
    signature: Some(Signature {
        key: KeyEncoding::Text,
        sign,
        separator: None,
        covers_id: false,
        node_sample: NODE,
        python_sample: PYTHON,
        standard: None,
    }),

    allows_batch: false,
    allows_url_query: true,
    has_secret_url_path: false,
    reserved_headers: ReservedHeaders::PrefixInAllFormats("x-archyl-"),
    default_rate_limit: None,

    disables_on_410: false,
    error_in_body: None,

    title: "Archyl",
    menu_position: 60,
    is_offered_in_portal: false,
    is_chat_message: false,
};

#[derive(Serialize)]
struct Fields<'a> {
    event: &'a str,
    timestamp: Timestamp,
}

fn write_body(body: &mut BodyWriter, message: &Message) {
    let fields = Fields { event: message.action(), timestamp: message.event.timestamp };
    body.with_data(&fields, message.data_or_empty_object());
}

fn sign(key: &[u8], signed: &Signed) -> String {
    format!("sha256={}", hex::encode(signed.hmac_sha256(key, &[])))
}

const NODE: &str = r#"import { createHmac, timingSafeEqual } from 'node:crypto';

// `body` is a Buffer of the bytes as they arrived. In Express, use express.raw({ type: 'application/json' }).
export function verify(secret, headers, body) {
  const wanted = Buffer.from('sha256=' + createHmac('sha256', secret).update(body).digest('hex'));
  const given = Buffer.from(headers['x-archyl-signature'] ?? '');
  return secret.length > 0 && given.length === wanted.length && timingSafeEqual(given, wanted);
}
"#;

const PYTHON: &str = r#"import hmac

# `body` is the bytes as they arrived: request.body in Django, request.get_data() in Flask.
def verify(secret: str, headers, body: bytes) -> bool:
    headers = {name.lower(): value for name, value in headers.items()}
    wanted = "sha256=" + hmac.digest(secret.encode(), body, "sha256").hex()
    return secret != "" and hmac.compare_digest(headers.get("x-archyl-signature", "").encode(), wanted.encode())
"#;
