//! `~/.pgpass`: lines of `host:port:database:user:password`, of which the first that matches counts.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, ensure};

use crate::files;

const MAX_BYTES: u64 = 1 << 20;

/// `wanted` is the host, port, database and user. The error says why the file gives no password.
pub fn find(path: &Path, wanted: [&str; 4]) -> anyhow::Result<Vec<u8>> {
    let shown = path.display();
    let unreadable = || format!("cannot read {}", path.display());
    let mode = fs::metadata(path).with_context(unreadable)?.mode();
    ensure!(mode & 0o077 == 0, "{shown} is ignored because others have access to it; chmod 600 it");
    let contents = files::read_bytes(path, MAX_BYTES).with_context(unreadable)?;
    let lines = contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&contents).split(|byte| *byte == b'\n');
    let found = lines.filter(|line| !line.starts_with(b"#")).find_map(|line| password_in(line, wanted));
    found.filter(|password| !password.is_empty()).with_context(|| format!("{shown} has none for this connection"))
}

fn password_in(line: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let mut rest = line.strip_suffix(b"\r").unwrap_or(line);
    for value in wanted {
        rest = rest.strip_prefix(b"*:").or_else(|| after_field(rest, value))?;
    }
    let mut password = Vec::new();
    let mut bytes = rest.iter().copied();
    while let Some(byte) = bytes.next().filter(|byte| *byte != b':') {
        password.push(if byte == b'\\' { bytes.next().unwrap_or(byte) } else { byte });
    }
    Some(password)
}

/// Returns what follows the first field, if that is `value`. As in libpq, the colons of an IPv6
/// address match with or without a backslash.
fn after_field<'a>(line: &'a [u8], value: &str) -> Option<&'a [u8]> {
    let step = |rest: &'a [u8], byte| rest.strip_prefix(b"\\").unwrap_or(rest).strip_prefix(&[byte]);
    value.bytes().try_fold(line, step)?.strip_prefix(b":")
}
