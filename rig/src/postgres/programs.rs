//! Where PostgreSQL's programs are, and which user runs them.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use nix::unistd::{User, geteuid};

/// The path of one of PostgreSQL's programs. It is taken from `HOOKRAIL_POSTGRES_BIN`, or else from the installation
/// whose `initdb` is on `PATH`, or else from the newest of Debian's, which are not on `PATH`.
pub fn program(name: &str) -> PathBuf {
    let folder = env::var_os("HOOKRAIL_POSTGRES_BIN").map(PathBuf::from).or_else(on_path).or_else(newest_of_debian);
    folder.unwrap_or_default().join(name)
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
