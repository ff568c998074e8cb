//! Renders events as HTTP requests in each webhook format. A body depends only on its events, so a retry has the same
//! body. The signature is computed again for each attempt.

use awc::http::header::{HeaderName, HeaderValue};
use bytes::Bytes;
use secrecy::{ExposeSecret, SecretSlice};
use serde::Serialize;

use super::body::{Body, BodyWriter};
use crate::model::event::Event;
use crate::model::names::{Action, EventKey, Repository, Sequence, random_hex};
use crate::model::subscription::format::{chat, signature};
use crate::model::subscription::{Format, Rules};
use crate::model::time::Timestamp;

const STANDARD_HEADERS: [&str; 3] = ["webhook-signature", "webhook-id", "webhook-timestamp"];
const SVIX_HEADERS: [&str; 3] = ["svix-signature", "svix-id", "svix-timestamp"];

pub struct HttpRequest {
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Body,
}

/// A request that is not signed yet.
pub struct UnsignedRequest {
    format: Format,
    id: String,
    action: Action,
    pub body: Body,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Arkvory<'a> {
    id: &'a str,
    repository: &'a str,
    sequence: Sequence,
    action: &'a str,
    artifact_id: Option<&'a str>,
    detail: Option<&'a str>,
}

#[derive(Serialize)]
struct Archyl<'a> {
    event: &'a str,
    timestamp: Timestamp,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Standard<'a> {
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

#[derive(Serialize)]
struct Batch {
    r#type: &'static str,
    timestamp: Timestamp,
}

impl UnsignedRequest {
    /// Renders `first` alone, or together with `rest` as a batch.
    pub fn new(repository: &Repository, rules: &Rules, first: &Event, rest: &[&Event]) -> Self {
        let mut id = event_id(repository, first);
        let mut body = BodyWriter::new();
        write_envelope(&mut body, repository, rules, first, rest, &id);
        if rules.batch.is_some() && first.sequence != Sequence::ZERO {
            id = format!("{id}-{}", rest.last().unwrap_or(&first).sequence);
        }
        Self { format: rules.format, id, action: first.content.action.clone(), body: body.finish() }
    }

    pub fn sign(self, keys: &[SecretSlice<u8>], now: Timestamp) -> HttpRequest {
        let Self { format, id, action, body } = self;
        let timestamp = now.0.timestamp().to_string();
        let each = |separator, sign: &dyn Fn(&[u8]) -> String| {
            keys.iter().map(|key| sign(key.expose_secret())).collect::<Vec<_>>().join(separator)
        };
        let headers = match format {
            Format::Arkvory => vec![
                header("x-arkvory-signature", each(",", &|key| signature::arkvory(key, &timestamp, body.chunks()))),
                header("x-arkvory-delivery", id),
                header("x-arkvory-event", action.to_string()),
                header("x-arkvory-timestamp", timestamp),
            ],
            Format::Archyl => vec![
                header("x-archyl-signature", each(",", &|key| signature::archyl(key, body.chunks()))),
                header("x-archyl-delivery", id),
                header("x-archyl-event", action.to_string()),
            ],
            Format::Standard | Format::Svix => {
                let values =
                    [each(" ", &|key| signature::standard(key, &id, &timestamp, body.chunks())), id, timestamp];
                let also = (format == Format::Svix).then(|| SVIX_HEADERS.into_iter().zip(values.clone()));
                let all = STANDARD_HEADERS.into_iter().zip(values).chain(also.into_iter().flatten());
                all.map(|(name, value)| header(name, value)).collect()
            }
            Format::Slack | Format::Teams => Vec::new(),
        };
        HttpRequest { headers, body }
    }
}

/// Returns the request body for one event, as text.
pub fn body_of(repository: &Repository, format: Format, event: &Event) -> String {
    let mut body = BodyWriter::new();
    write_event(&mut body, repository, format, event, &event_id(repository, event));
    String::from_utf8_lossy(&Vec::from_iter(body.finish().chunks()).concat()).into_owned()
}

fn header(name: &'static str, value: String) -> (HeaderName, HeaderValue) {
    (HeaderName::from_static(name), value.try_into().expect("names, numbers and signatures are ASCII"))
}

fn event_id(repository: &Repository, event: &Event) -> String {
    match event.sequence {
        Sequence::ZERO => format!("{repository}:test-{}", random_hex::<8>()),
        sequence => format!("{repository}:{sequence}"),
    }
}

fn write_envelope(
    body: &mut BodyWriter,
    repository: &Repository,
    rules: &Rules,
    first: &Event,
    rest: &[&Event],
    id: &str,
) {
    if rules.batch.is_none() {
        return write_event(body, repository, rules.format, first, id);
    }
    body.begin_data(&Batch { r#type: "batch", timestamp: rest.last().unwrap_or(&first).timestamp });
    body.text("[");
    write_event(body, repository, rules.format, first, id);
    for event in rest {
        body.text(",");
        write_event(body, repository, rules.format, event, &event_id(repository, event));
    }
    body.text("]}");
}

fn write_event(body: &mut BodyWriter, repository: &Repository, format: Format, event: &Event, id: &str) {
    static EMPTY: Bytes = Bytes::from_static(b"{}");
    let Event { sequence, timestamp, content, .. } = event;
    let (action, timestamp) = (content.action.as_str(), *timestamp);
    let (artifact_id, detail) = (content.artifact_id.as_deref(), content.detail.as_deref());
    let data = content.data.as_ref().map(|data| data.bytes());
    match format {
        Format::Arkvory => {
            let fields =
                Arkvory { id, repository: repository.as_str(), sequence: *sequence, action, artifact_id, detail };
            match data {
                Some(data) => body.with_data(&fields, data),
                None => body.json(&fields),
            }
        }
        Format::Archyl => body.with_data(&Archyl { event: action, timestamp }, data.unwrap_or(&EMPTY)),
        Format::Standard => {
            let (project, key) = (content.project.as_deref(), content.key.as_ref().map(EventKey::as_str));
            let fields = Standard { r#type: action, timestamp, id, artifact_id, detail, project, key };
            body.with_data(&fields, data.unwrap_or(&EMPTY));
        }
        Format::Svix => body.data(data.unwrap_or(&EMPTY)),
        Format::Slack => body.json(&chat::slack(id, event)),
        Format::Teams => body.json(&chat::teams(id, event)),
    }
}
