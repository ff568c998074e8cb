//! A message for Slack's incoming webhooks.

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
    // The limit that Slack documents for an incoming webhook.
    default_rate_limit: Some(RateLimit::per_second(1.0)),

    disables_on_410: false,
    error_in_body: None,

    title: "Slack message",
    menu_position: 20,
    is_offered_in_portal: true,
    is_chat_message: true,
};

fn write_body(body: &mut BodyWriter, message: &Message) {
    body.json(&blocks(message.id, message.event));
}

/// Renders a Block Kit message that uses only `plain_text`. The top-level text, which notifications show, holds only
/// the action and the event id.
fn blocks(id: &str, event: &Event) -> Value {
    let escape = |character, out: &mut String| match character {
        '&' => out.push_str("&amp;"),
        '<' => out.push_str("&lt;"),
        '>' => out.push_str("&gt;"),
        other => out.push(other),
    };
    let plain = |text: String| json!({"type": "plain_text", "text": text, "emoji": false});
    let action = &event.content.action;
    let mut blocks = vec![json!({"type": "header", "text": plain(action.to_string())})];
    for (label, text) in labelled_fields(event, escape) {
        blocks.push(json!({"type": "section", "text": plain(format!("{label}: {text}"))}));
    }
    blocks.push(json!({"type": "context", "elements": [plain(format!("{id} at {}", event.timestamp))]}));
    json!({"text": format!("{action} ({id})"), "mrkdwn": false, "unfurl_links": false, "unfurl_media": false, "blocks": blocks})
}

#[cfg(test)]
mod tests {
    use super::super::chat::samples::{hostile_event, long_events};
    use super::*;

    #[test]
    fn event_text_cannot_mention_or_link() {
        assert!(!blocks("r:1", &hostile_event()).to_string().contains(['<', '>']));
    }

    #[test]
    fn the_longest_text_stays_within_the_service_s_limit() {
        for long in long_events() {
            let blocks = &blocks("r:1", &long)["blocks"];
            let texts: Vec<_> =
                blocks.as_array().unwrap().iter().filter_map(|block| block["text"]["text"].as_str()).collect();
            assert_eq!(texts.len(), 5);
            assert!(texts.iter().all(|text| text.chars().count() <= 3000));
        }
    }
}
