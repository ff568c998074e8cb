//! Renders events as Slack and Teams messages. Event text goes only into elements that the service shows literally, so
//! it cannot create a mention, a link or formatting.

use serde_json::{Value, json};

use crate::model::event::Event;

/// Slack allows 3000 characters in a text object, and Teams 28 KB in a message. These sizes keep three fields and the
/// data within both limits, even if JSON escaping makes them six times as long.
const FIELD_BYTES: usize = 500;
const DATA_BYTES: usize = 2000;

/// Returns the labelled lines that follow the title, each escaped with `escape` and truncated.
fn labelled_fields(event: &Event, escape: fn(char, &mut String)) -> Vec<(&'static str, String)> {
    let content = &event.content;
    let all = [
        ("Artifact", content.artifact_id.as_deref(), FIELD_BYTES),
        ("Detail", content.detail.as_deref(), FIELD_BYTES),
        ("Project", content.project.as_deref(), FIELD_BYTES),
        ("Data", content.data.as_ref().map(|data| data.as_str()), DATA_BYTES),
    ];
    let truncate = |text: &str, max_bytes: usize| {
        let mut truncated = String::new();
        for character in text.chars() {
            if truncated.len() >= max_bytes {
                return truncated + "…";
            }
            escape(character, &mut truncated);
        }
        truncated
    };
    all.into_iter().filter_map(|(label, text, max_bytes)| Some((label, truncate(text?, max_bytes)))).collect()
}

/// Renders a Block Kit message that uses only `plain_text`. The top-level text, which notifications show, holds only
/// the action and the event id.
pub fn slack(id: &str, event: &Event) -> Value {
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

/// Renders an Adaptive Card of `TextRun` elements, which, unlike `TextBlock`, do not interpret Markdown.
pub fn teams(id: &str, event: &Event) -> Value {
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
pub fn error_in_teams_response(body: &[u8]) -> Option<u16> {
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
    use super::*;
    use crate::model::event::{Content, Data};
    use crate::model::time::Timestamp;

    fn event(text: &str) -> Event {
        let (event, field) = (Event::test(Timestamp(chrono::DateTime::UNIX_EPOCH)), || Some(text.to_owned()));
        let data = Some(Data::stored(json!(text).to_string()));
        let content =
            Content { artifact_id: field(), detail: field(), project: field(), data, ..Content::clone(&event.content) };
        Event { content: content.into(), ..event }
    }

    #[test]
    fn event_text_cannot_mention_or_link() {
        let hostile = event("<!channel> <https://a.example|b> <at>all</at> {{DATE(2020-01-01T00:00:00Z)}}");
        assert!(!slack("r:1", &hostile).to_string().contains(['<', '>']));
        let card = teams("r:1", &hostile).to_string();
        assert!(!card.contains("<at>") && !card.contains("{{") && !card.contains("\"TextBlock\""));
    }

    #[test]
    fn the_longest_text_stays_within_each_service_s_limit() {
        for character in ["&", "\u{1}", "😀", "<"] {
            let long = event(&character.repeat(5000));
            let blocks = &slack("r:1", &long)["blocks"];
            let texts: Vec<_> =
                blocks.as_array().unwrap().iter().filter_map(|block| block["text"]["text"].as_str()).collect();
            assert_eq!(texts.len(), 5);
            assert!(texts.iter().all(|text| text.chars().count() <= 3000));
            assert!(teams("r:1", &long).to_string().len() < 28_000);
        }
    }
}
