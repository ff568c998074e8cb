//! Finds PostgreSQL's programs on this machine.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::bail;

const OLDEST: u32 = 14;

/// Folders whose entries each hold one version, outside `PATH`: Debian's, Red Hat's and Homebrew's.
const VERSIONED: &[(&str, &str)] = &[
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
];

/// The folder with `postgres` and `initdb`: of the major version `wanted`, or else the newest.
pub fn find(given: Option<&Path>, wanted: Option<u32>) -> anyhow::Result<PathBuf> {
    let folders = given.map_or_else(usual_folders, |folder| vec![folder.to_owned()]);
    let installed = folders.into_iter().filter_map(|folder| Some((major_version(&folder)?, folder)));
    let usable = installed.filter(|(major, _)| wanted.map_or(*major >= OLDEST, |wanted| wanted == *major));
    let place = given.map_or("on this machine".to_owned(), |folder| format!("in {}", folder.display()));
    match (usable.max(), wanted) {
        (Some((_, folder)), _) => Ok(folder),
        (None, Some(major)) => bail!(
            "the private database was made by PostgreSQL {major}, whose programs are not {place}. Install them \
             (Debian and Ubuntu: sudo apt-get install postgresql-{major}). docs/backup.md then says how to move \
             the data to a newer version"
        ),
        (None, None) => bail!(
            "the programs of PostgreSQL {OLDEST} or later are not {place}. Install them (Debian and Ubuntu: sudo \
             apt-get install postgresql; Fedora: sudo dnf install postgresql-server; macOS: brew install postgresql), \
             or set DATABASE_URL to use a database that you have"
        ),
    }
}

fn usual_folders() -> Vec<PathBuf> {
    let versioned = VERSIONED.iter().flat_map(|(parent, prefix)| {
        let entries = fs::read_dir(parent).into_iter().flatten().flatten();
        entries.filter(move |entry| entry.file_name().to_string_lossy().starts_with(prefix))
    });
    let path = env::var_os("PATH").unwrap_or_default();
    versioned.map(|entry| entry.path().join("bin")).chain(env::split_paths(&path)).collect()
}

fn major_version(folder: &Path) -> Option<u32> {
    folder.join("initdb").is_file().then_some(())?;
    // "postgres (PostgreSQL) 15.4 (Debian 15.4-1)"
    let banner = Command::new(folder.join("postgres")).arg("--version").output().ok()?.stdout;
    let version = String::from_utf8_lossy(&banner).split_whitespace().nth(2)?.to_owned();
    version.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
