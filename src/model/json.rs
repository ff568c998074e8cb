//! Measures and indents JSON as text. An event's data is never parsed into values, which would change numbers, escapes
//! and repeated keys.

/// Deeper levels are indented no further, so that the text grows by a bounded factor.
const DEEPEST_INDENT: usize = 12;

/// Returns each byte of valid JSON, and whether it is part of a string.
fn bytes(json: &str) -> impl Iterator<Item = (u8, bool)> {
    let mut in_string = false;
    let mut is_escaped = false;
    json.bytes().map(move |byte| {
        let was_in_string = in_string;
        if byte == b'"' && !is_escaped {
            in_string = !in_string;
        }
        is_escaped = byte == b'\\' && !is_escaped;
        (byte, was_in_string || in_string)
    })
}

/// How deeply valid JSON nests.
pub fn depth(json: &str) -> usize {
    let mut level = 0;
    let mut deepest = 0;
    for byte in bytes(json) {
        match byte {
            (b'[' | b'{', false) => {
                level += 1;
                deepest = deepest.max(level);
            }
            (b']' | b'}', false) => level -= 1,
            _ => {}
        }
    }
    deepest
}

/// Formats valid JSON, or the start of it, with one value on each line. Only the whitespace between values changes.
pub fn indented(json: &str) -> String {
    let mut out = Vec::with_capacity(json.len() * 2);
    let mut level = 0usize;
    let mut has_just_opened = false;
    let new_line = |out: &mut Vec<u8>, level: usize| {
        out.push(b'\n');
        out.resize(out.len() + 2 * level.min(DEEPEST_INDENT), b' ');
    };
    for (byte, in_string) in bytes(json).filter(|(byte, in_string)| *in_string || !byte.is_ascii_whitespace()) {
        let closes = !in_string && matches!(byte, b']' | b'}');
        if closes {
            level = level.saturating_sub(1);
        }
        // A line begins after an opening bracket and before a closing one, but not between the two.
        if closes != has_just_opened {
            new_line(&mut out, level);
        }
        out.push(byte);
        has_just_opened = !in_string && matches!(byte, b'[' | b'{');
        if has_just_opened {
            level += 1;
        }
        match (byte, in_string) {
            (b',', false) => new_line(&mut out, level),
            (b':', false) => out.push(b' '),
            _ => {}
        }
    }
    String::from_utf8_lossy(&out).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn depth_counts_only_brackets_outside_strings() {
        assert_eq!(depth(r#"[{"a":"[[\"[[\\"},[]]"#), 2);
    }

    #[test]
    fn indenting_changes_only_the_space_between_values() {
        let lines = ["{", r#"  "z": 1.10,"#, r#"  "z": ["#, "    {},", r#"    "é, \"{ \\""#, "  ]", "}"];
        assert_eq!(indented(r#"{"z" :1.10,"z":[ { }, "é, \"{ \\"]}"#), lines.join("\n"));
    }
}
