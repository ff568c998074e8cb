//! Environment variables, and the `_FILE` form of those that hold a secret.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};

use crate::files;

const MAX_SECRET_FILE_BYTES: u64 = 64 << 10;

/// An empty variable counts as unset, since Compose and systemd pass those on.
pub fn variable(name: &str) -> Option<String> {
    Some(std::env::var_os(name)?.to_string_lossy().trim().to_owned()).filter(|value| !value.is_empty())
}

pub struct SecretVariable {
    pub text: String,
    /// How an error message names the value's source.
    pub origin: String,
}

/// The file that `<name>_FILE` names.
pub fn secret_file(name: &str) -> Option<PathBuf> {
    variable(&format!("{name}_FILE")).map(PathBuf::from)
}

/// Reads the variable `name`, or else the file that `<name>_FILE` names.
///
/// A file that is missing or empty is an error: taking it for "unset" would start a worker on another database, or
/// without its proxy. Errors never quote the path, in case the secret itself was put there by mistake.
pub fn secret_variable(name: &str) -> anyhow::Result<Option<SecretVariable>> {
    let path = match (variable(name), secret_file(name)) {
        (Some(_), Some(_)) => bail!("{name} and {name}_FILE are both set; keep one"),
        (text, None) => return Ok(text.map(|text| SecretVariable { text, origin: name.to_owned() })),
        (None, Some(path)) => path,
    };
    let origin = format!("the file that {name}_FILE names");
    let text = files::read_text(&path, MAX_SECRET_FILE_BYTES).with_context(|| format!("cannot read {origin}"))?;
    let text = text.trim();
    ensure!(!text.is_empty(), "{origin} is empty");
    ensure!(!text.contains(['\n', '\r']), "{origin} has more than one line");
    Ok(Some(SecretVariable { text: text.to_owned(), origin }))
}
