//! What the formats for chat services share. They put event text only into elements that the service shows literally,
//! so that it cannot create a mention, a link or formatting. For a service that has no such element, `escape` must
//! disable all three.

use crate::model::event::Event;

/// Slack allows 3000 characters in a text object, and Teams 28 KB in a message. These sizes keep three fields and the
/// data within both limits, even if JSON escaping makes them six times as long.
const FIELD_BYTES: usize = 500;
const DATA_BYTES: usize = 2000;

/// Returns the labelled lines that follow the title, each escaped with `escape` and truncated.
pub fn labelled_fields(event: &Event, escape: fn(char, &mut String)) -> Vec<(&'static str, String)> {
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

#[cfg(test)]
pub mod samples {
    use serde_json::json;

    use crate::model::event::{Content, Data, Event};
    use crate::model::time::Timestamp;

    pub fn hostile_event() -> Event {
        event("<!channel> <https://a.example|b> <at>all</at> {{DATE(2020-01-01T00:00:00Z)}}")
    }

    /// Events of the characters that grow most when they are escaped.
    pub fn long_events() -> [Event; 4] {
        ["&", "\u{1}", "😀", "<"].map(|character| event(&character.repeat(5000)))
    }

    fn event(text: &str) -> Event {
        let event = Event::test(Timestamp(chrono::DateTime::UNIX_EPOCH));
        let field = || Some(text.to_owned());
        let data = Some(Data::stored(json!(text).to_string()));
        let content =
            Content { artifact_id: field(), detail: field(), project: field(), data, ..Content::clone(&event.content) };
        Event { content: content.into(), ..event }
    }
}
