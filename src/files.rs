//! File helpers: reads with a size limit, atomic writes, and line numbers for error messages.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use nix::unistd::{Gid, Uid};

/// Reads a regular file as UTF-8 text, without its byte order mark.
pub fn read_text(path: &Path, max_bytes: u64) -> io::Result<String> {
    require_text(&read_bytes(path, max_bytes)?)
}

/// Reads a regular file. Anything else is refused, because opening a pipe would block a worker until there is a writer.
pub fn read_bytes(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    read_file_or_pipe(path, max_bytes)
}

/// For a command's input, which is read only once. Where no file can be written, a pipe such as `/dev/stdin` is the
/// only way to pass it.
pub fn read_file_or_pipe(path: &Path, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(max_bytes + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > max_bytes {
        return Err(io::Error::other(format!("it is over the limit of {} KiB", max_bytes >> 10)));
    }
    Ok(bytes)
}

/// Decodes UTF-8, or UTF-16 that has a byte order mark, and drops the mark. Returns `None` if the bytes are malformed.
pub fn text(bytes: &[u8]) -> Option<Cow<'_, str>> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    (!malformed).then_some(text)
}

/// Like [`text`], with an error for malformed bytes.
pub fn require_text(bytes: &[u8]) -> io::Result<String> {
    text(bytes).map(Cow::into_owned).ok_or_else(|| io::Error::new(io::ErrorKind::InvalidData, "it is not UTF-8 text"))
}

/// Turns a missing file into `None`.
pub fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Replaces a file by renaming a synced temporary file over it, so a crash leaves either the old or the new contents.
pub fn write_atomically(path: &Path, contents: &[u8], owner: Option<(Uid, Gid)>, mode: u32) -> io::Result<()> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(contents)?;
    if let Some((uid, gid)) = owner {
        nix::unistd::fchown(file.as_file(), Some(uid), Some(gid))?;
    }
    file.as_file().set_permissions(fs::Permissions::from_mode(mode))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(directory)?.sync_all()
}

/// The offsets of a text's newlines, for turning a byte offset into a line number that starts at 1.
pub struct LineIndex(Vec<usize>);

impl LineIndex {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    /// Returns the line on which `part` starts. `part` must be a slice of `text`, the text that was given to [`Self::of`].
    pub fn of_part(&self, text: &str, part: &str) -> usize {
        self.at(part.as_ptr().addr() - text.as_ptr().addr())
    }

    pub fn at(&self, offset: usize) -> usize {
        self.0.partition_point(|end| *end < offset) + 1
    }
}
