//! A message for Microsoft Teams.

use serde_json::{Value, json};

use super::chat::labelled_fields;
use super::spec::{JSON, ReservedHeaders};
use super::{BodyWriter, Message, Spec};
use crate::model::event::Event;
use crate::model::order::RateLimit;

pub const SPEC: Spec = Spec {
    write_body,
    fixed_headers: JSON,
    headers: &[],
    capitalizes_headers: true,
    signature: None,

    allows_batch: false,
    allows_url_query: true,
    has_secret_url_path: true,
    reserved_headers: ReservedHeaders::NoOthers,
    // Teams allows four in a second, and sixty in thirty seconds.
    default_rate_limit: Some(RateLimit::per_second(2.0)),

    disables_on_410: false,
    error_in_body: Some(error_in_body),

    title: "Microsoft Teams message",
    menu_position: 30,
    is_offered_in_portal: true,
    is_chat_message: true,
};

fn write_body(body: &mut BodyWriter, message: &Message) {
    body.json(&card(message.id, message.event));
}

/// Renders an Adaptive Card of `TextRun` elements, which, unlike `TextBlock`, do not interpret Markdown.
fn card(id: &str, event: &Event) -> Value {
    // A `TextRun` still expands {{DATE(…)}}, and <at> marks a mention. A zero-width space disables both.
    let escape = |character, out: &mut String| {
        if (character == '{' && out.ends_with('{')) || out.ends_with('<') {
            out.push('\u{200b}');
        }
        out.push(character);
    };
    let line = |runs: Value| json!({"type": "RichTextBlock", "inlines": runs});
    let mut body =
        vec![line(json!([{"type": "TextRun", "text": event.content.action, "weight": "Bolder", "size": "Medium"}]))];
    for (label, text) in labelled_fields(event, escape) {
        let label = json!({"type": "TextRun", "text": format!("{label}: "), "weight": "Bolder"});
        body.push(line(json!([label, {"type": "TextRun", "text": text}])));
    }
    body.push(line(
        json!([{"type": "TextRun", "text": format!("{id} at {}", event.timestamp), "isSubtle": true, "size": "Small"}]),
    ));
    let card = json!({"$schema": "http://adaptivecards.io/schemas/adaptive-card.json", "type": "AdaptiveCard", "version": "1.2", "body": body});
    json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "contentUrl": null, "content": card}]})
}

/// Returns the error status that Teams reports in the body of a 200 response. Its documentation tells senders to check
/// for this.
fn error_in_body(_status: u16, body: &[u8]) -> Option<u16> {
    const WITHOUT_A_STATUS: [&str; 2] = ["Webhook message delivery failed", "System.Net.Http.HttpRequestException"];
    let text = String::from_utf8_lossy(body);
    let status = text
        .split_once("Microsoft Teams endpoint returned HTTP error ")
        .and_then(|(_, rest)| rest.get(..3)?.parse().ok());
    status
        .filter(|status| (400..600).contains(status))
        .or(WITHOUT_A_STATUS.iter().any(|it| text.contains(it)).then_some(502))
}

#[cfg(test)]
mod tests {
    use super::super::chat::samples::{hostile_event, long_events};
    use super::*;

    #[test]
    fn event_text_cannot_mention_or_link() {
        let card = card("r:1", &hostile_event()).to_string();
        assert!(!card.contains("<at>") && !card.contains("{{") && !card.contains("\"TextBlock\""));
    }

    #[test]
    fn the_longest_text_stays_within_the_service_s_limit() {
        for long in long_events() {
            assert!(card("r:1", &long).to_string().len() < 28_000);
        }
    }
}
