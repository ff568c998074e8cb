//! Where PostgreSQL's programs are, and which user runs them.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::Context;
use nix::unistd::{User, geteuid};

/// The path of one of PostgreSQL's programs. It is taken from `HOOKRAIL_POSTGRES_BIN`, or else from the installation
/// whose `initdb` is on `PATH`, or else from the newest of Debian's, which are not on `PATH`.
pub fn program(name: &str) -> PathBuf {
    let folder = env::var_os("HOOKRAIL_POSTGRES_BIN").map(PathBuf::from).or_else(on_path).or_else(newest_of_debian);
    folder.unwrap_or_default().join(name)
}

/// The folder with the programs of PostgreSQL 17 or later: the usual ones if they are that new, or else those that
/// `scripts/test` has installed.
pub fn programs_of_17_or_later() -> anyhow::Result<PathBuf> {
    let installed = match geteuid().is_root() {
        true => PathBuf::from("/opt"),
        false => env::home_dir().unwrap_or_default().join(".cache"),
    };
    let folders = [Some(program("")), newest_of_debian(), Some(installed.join("hookrail-postgresql-17/bin"))];
    folders.into_iter().flatten().find(|folder| major_version(folder) >= Some(17)).context(
        "this needs PostgreSQL 17 or later. Install micromamba and run scripts/test, which then installs it; or \
         install it yourself, and name its bin folder in HOOKRAIL_POSTGRES_BIN",
    )
}

fn major_version(folder: &Path) -> Option<u32> {
    // "postgres (PostgreSQL) 17.2 (Debian 17.2-1)"
    let banner =
        String::from_utf8(Command::new(folder.join("postgres")).arg("--version").output().ok()?.stdout).ok()?;
    banner.split_whitespace().nth(2)?.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

/// Follows links, because `PATH` may have links to only some of the programs.
fn on_path() -> Option<PathBuf> {
    let initdb = env::split_paths(&env::var_os("PATH")?).find_map(|bin| bin.join("initdb").canonicalize().ok())?;
    initdb.parent().map(Path::to_owned)
}

fn newest_of_debian() -> Option<PathBuf> {
    let versions = fs::read_dir("/usr/lib/postgresql").ok()?.flatten();
    let servers = versions.filter(|version| version.path().join("bin/initdb").exists());
    let newest = servers.max_by_key(|version| version.file_name().to_string_lossy().parse::<u32>().ok())?;
    Some(newest.path().join("bin"))
}

/// PostgreSQL and PgBouncer refuse to run as root, so root runs them as `nobody`. Returns `None` for any other user.
fn server_user() -> io::Result<Option<User>> {
    let nobody = || User::from_name("nobody")?.ok_or(io::Error::other("there is no user nobody to run servers as"));
    geteuid().is_root().then(nobody).transpose()
}

/// A command that does not run as root, and whose messages are in English.
pub fn as_server_user(program: impl AsRef<Path>) -> io::Result<Command> {
    let mut command = Command::new(program.as_ref());
    command.current_dir("/").env("LC_ALL", "C");
    if let Some(user) = server_user()? {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    Ok(command)
}

/// Makes the user of [`as_server_user`] the owner of a file or folder.
pub fn give_to_server_user(path: &Path) -> io::Result<()> {
    server_user()?.map_or(Ok(()), |user| Ok(nix::unistd::chown(path, Some(user.uid), Some(user.gid))?))
}
