//! Splits PEM text (RFC 7468) into its blocks.
//!
//! rustls's own reader goes line by line, and silently skips a block whose first line is not by itself, as after `cat`
//! on a file with no final newline. Here only the markers count, and every marker must have its partner.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::Unreadable;

const BEGIN: &str = "-----BEGIN ";
const END: &str = "-----END ";
const DASHES: &str = "-----";

pub struct Block {
    pub label: String,
    /// The text between the markers.
    pub body: String,
}

/// Returns the blocks in order. Text between them is ignored, and so are lines that are commented out with `#`.
pub fn blocks(text: &str) -> Result<Vec<Block>, Unreadable> {
    let is_comment = |line: &&str| line.trim_start_matches(is_blank).starts_with('#');
    let text = Vec::from_iter(text.split(['\r', '\n']).filter(|line| !is_comment(line))).join("\n");
    let read = |part: &str| {
        let (label, rest) = part.split_once(DASHES)?;
        let (body, _) = rest.split_once(END).filter(|(_, after)| after.starts_with(label))?;
        Some(Block { label: label.into(), body: body.into() })
    };
    let blocks: Option<Vec<_>> = text.split(BEGIN).skip(1).map(read).collect();
    blocks.filter(|blocks| blocks.len() == text.matches(END).count()).ok_or(Unreadable::UnpairedMarker)
}

/// Decodes base64, whatever became of its line breaks. In JSON and in variables they are often written as `\n`.
pub fn decode(text: &str) -> Option<Vec<u8>> {
    BASE64.decode(text.replace("\\n", "").replace("\\r", "").replace(is_blank, "")).ok()
}

/// Each of several joined files may bring its own byte order mark.
fn is_blank(character: char) -> bool {
    character.is_whitespace() || character == '\u{feff}'
}
