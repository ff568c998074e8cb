//! Renders and signs a request as its format's [`Spec`] says. A body depends only on its events, so a retry has the
//! same body. The signature is computed again for each attempt.

use awc::http::header::{HeaderName, HeaderValue};
use bytes::Bytes;
use secrecy::{ExposeSecret, SecretSlice};
use serde::Serialize;

use super::body::Body;
use crate::model::event::Event;
use crate::model::names::{Repository, Sequence, random_hex};
use crate::model::subscription::format::{BodyWriter, Carries, Message, Signature, Signed, Spec};
use crate::model::subscription::{Format, Rules};
use crate::model::time::Timestamp;

pub struct HttpRequest {
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Body,
}

/// A request that is not signed yet.
pub struct UnsignedRequest {
    spec: &'static Spec,
    id: String,
    /// The headers that depend only on the event.
    headers: Vec<(HeaderName, HeaderValue)>,
    /// The body, in chunks.
    pub body: Vec<Bytes>,
}

/// The members of a batch's body that come before `data`.
#[derive(Serialize)]
struct Batch {
    r#type: &'static str,
    timestamp: Timestamp,
}

impl UnsignedRequest {
    /// Renders `first` alone, or together with `rest` as a batch.
    pub fn new(repository: &Repository, rules: &Rules, first: &Event, rest: &[&Event]) -> Self {
        let spec = rules.format.spec();
        let mut id = event_id(repository, first);
        let message = Message { repository, id: &id, event: first };
        let headers = event_headers(spec, &message);
        let mut body = BodyWriter::new();
        if rules.batch.is_some() {
            write_batch(&mut body, spec, &message, rest);
            if first.sequence != Sequence::ZERO {
                id = format!("{id}-{}", rest.last().unwrap_or(&first).sequence);
            }
        } else {
            (spec.write_body)(&mut body, &message);
        }
        Self { spec, id, headers, body: body.finish() }
    }

    pub fn sign(self, keys: &[SecretSlice<u8>], now: Timestamp) -> HttpRequest {
        let Self { spec, id, mut headers, body } = self;
        if spec.headers.is_empty() {
            return HttpRequest { headers, body: Body::of_chunks(body) };
        }
        let timestamp = now.0.timestamp().to_string();
        let signatures = match &spec.signature {
            Some(signature) => sign_with_each(signature, keys, &Signed { id: &id, timestamp: &timestamp, body: &body }),
            None => String::new(),
        };
        // Clones of a header's value share its bytes.
        let [id, timestamp, signatures] = [id, timestamp, signatures]
            .map(|text| HeaderValue::try_from(text).expect("ids, numbers and signatures are ASCII"));
        for (name, carries) in spec.headers {
            let value = match carries {
                Carries::Id => &id,
                Carries::Timestamp => &timestamp,
                Carries::Signatures => &signatures,
                Carries::Text(_) => continue,
            };
            headers.push((HeaderName::from_static(name), value.clone()));
        }
        HttpRequest { headers, body: Body::of_chunks(body) }
    }
}

/// Returns the request body for one event, as text.
pub fn body_of(repository: &Repository, format: Format, event: &Event) -> String {
    let mut body = BodyWriter::new();
    (format.spec().write_body)(&mut body, &Message { repository, id: &event_id(repository, event), event });
    String::from_utf8_lossy(&body.finish().concat()).into_owned()
}

fn event_id(repository: &Repository, event: &Event) -> String {
    match event.sequence {
        Sequence::ZERO => format!("{repository}:test-{}", random_hex::<8>()),
        sequence => format!("{repository}:{sequence}"),
    }
}

/// Returns the headers that depend only on the event, with room for the others.
fn event_headers(spec: &Spec, message: &Message) -> Vec<(HeaderName, HeaderValue)> {
    let mut headers = Vec::with_capacity(spec.headers.len());
    for (name, carries) in spec.headers {
        if let Carries::Text(text_of) = carries
            && let Ok(value) = HeaderValue::try_from(text_of(message))
        {
            headers.push((HeaderName::from_static(name), value));
        }
    }
    headers
}

fn write_batch(body: &mut BodyWriter, spec: &Spec, first: &Message, rest: &[&Event]) {
    let repository = first.repository;
    let last = rest.last().unwrap_or(&first.event);
    body.begin_data(&Batch { r#type: "batch", timestamp: last.timestamp });
    body.text("[");
    (spec.write_body)(body, first);
    for event in rest {
        body.text(",");
        (spec.write_body)(body, &Message { repository, id: &event_id(repository, event), event });
    }
    body.text("]}");
}

/// Returns the value of the signatures' header.
fn sign_with_each(signature: &Signature, keys: &[SecretSlice<u8>], signed: &Signed) -> String {
    let mut each = keys.iter().map(|key| (signature.sign)(key.expose_secret(), signed));
    let mut all = each.next().unwrap_or_default();
    for next in each {
        all.extend(signature.separator);
        all.push_str(&next);
    }
    all
}
