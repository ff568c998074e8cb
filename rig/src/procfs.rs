//! Figures that Linux gives in `/proc`.

use anyhow::Context;

/// The most memory that a process has had resident, in MiB.
pub fn peak_memory(process: u32) -> anyhow::Result<f64> {
    mebibytes(&format!("/proc/{process}/status"), "VmHWM")
}

/// Reads a field that is given in kB, and converts it to MiB.
pub fn mebibytes(file: &str, name: &str) -> anyhow::Result<f64> {
    Ok(field(file, name)?.trim_end_matches(" kB").parse::<f64>()? / 1024.0)
}

/// Reads the value of the first line of the form `name: value`.
pub fn field(file: &str, name: &str) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(file)?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|(key, _)| key.trim() == name);
    Ok(found.with_context(|| format!("{file} has no {name}"))?.1.trim().to_owned())
}
