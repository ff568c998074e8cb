//! Finds PostgreSQL's programs on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::bail;

const OLDEST_VERSION: u32 = 14;

/// Where Debian, Red Hat and Homebrew install each version, outside `PATH`: a parent directory and a prefix of its
/// entries.
const INSTALL_LOCATIONS: &[(&str, &str)] = &[
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

/// Returns the directory with `postgres` and `initdb` of the major version `wanted`, or else of the newest version.
pub fn find(given: Option<&Path>, wanted: Option<u32>) -> anyhow::Result<PathBuf> {
    let directories = given.map_or_else(default_directories, |directory| vec![directory.to_owned()]);
    let installed = directories.into_iter().filter_map(|directory| Some((major_version(&directory)?, directory)));
    let usable = installed.filter(|(major, _)| wanted.map_or(*major >= OLDEST_VERSION, |wanted| wanted == *major));
    let searched = given.map_or("on this machine".to_owned(), |directory| format!("in {}", directory.display()));
    match (usable.max(), wanted) {
        (Some((_, directory)), _) => Ok(directory),
        (None, Some(major)) => bail!(
            "the private database was made by PostgreSQL {major}, whose programs are not {searched}. Install them \
             (Debian and Ubuntu: sudo apt-get install postgresql-{major}). docs/backup.md then says how to move \
             the data to a newer version"
        ),
        (None, None) => bail!(
            "the programs of PostgreSQL {OLDEST_VERSION} or later are not {searched}. Install them (Debian and Ubuntu: sudo \
             apt-get install postgresql; Fedora: sudo dnf install postgresql-server; macOS: brew install postgresql), \
             or set DATABASE_URL to use a database that you have"
        ),
    }
}

fn default_directories() -> Vec<PathBuf> {
    let versioned = INSTALL_LOCATIONS.iter().flat_map(|(parent, prefix)| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
    });
    let path = env::var_os("PATH").unwrap_or_default();
    versioned.map(|entry| entry.path().join("bin")).chain(env::split_paths(&path)).collect()
}

fn major_version(directory: &Path) -> Option<u32> {
    if !directory.join("initdb").is_file() {
        return None;
    }
    // "postgres (PostgreSQL) 15.4 (Debian 15.4-1)"
    let banner = Command::new(directory.join("postgres")).arg("--version").output().ok()?.stdout;
    let version = String::from_utf8_lossy(&banner).split_whitespace().nth(2)?.to_owned();
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
