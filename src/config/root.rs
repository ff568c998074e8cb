//! The root directory: its layout, its lock, and how its files are written.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::unistd::{AccessFlags, Gid, Uid, geteuid};
use sha2::{Digest, Sha256};

use super::variables::variable;
use crate::files;
use crate::store::db::private;

const OTHERS_MAY_ENTER: u32 = 0o001;
/// The limit of the small files that lie directly in the root.
const MAX_FILE_BYTES: u64 = 64 << 10;
/// [`Root::is_locked`] in another process holds the lock for an instant, so taking it is tried for half a second.
const LOCK_TRIES: u32 = 25;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub struct Root(PathBuf);

/// Held by whoever may run this root's worker or its private database.
pub struct RootLock(File);

impl Root {
    pub fn find(given: Option<PathBuf>) -> anyhow::Result<Self> {
        let path = match given.or_else(|| variable("HOOKRAIL_ROOT").map(PathBuf::from)) {
            Some(path) => path,
            None if geteuid().is_root() => "/var/lib/hookrail".into(),
            None => dirs::data_dir().context("this user has no home directory; give --root")?.join("hookrail"),
        };
        Ok(Self(std::path::absolute(path).context("--root is not a path")?))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn settings_file(&self) -> PathBuf {
        self.0.join("config/hookrail.toml")
    }

    pub fn webhooks_folder(&self) -> PathBuf {
        self.0.join("config/webhooks")
    }

    pub fn webhooks_file(&self) -> PathBuf {
        self.webhooks_folder().join("webhooks.json")
    }

    /// When running as the superuser, returns the user that files in `folder` should belong to: the owner of the
    /// nearest directory, from `folder` up to the root directory, that the superuser does not own.
    pub fn owner_of(&self, folder: &Path) -> Option<(Uid, Gid)> {
        if !geteuid().is_root() {
            return None;
        }
        let within = folder.ancestors().take_while(|folder| folder.starts_with(&self.0));
        let owner = within.filter_map(|folder| fs::metadata(folder).ok()).find(|folder| folder.uid() != 0)?;
        Some((Uid::from_raw(owner.uid()), Gid::from_raw(owner.gid())))
    }

    /// Under sudo, switches to the user who owns the root directory and its `config` directories, and returns that
    /// user. The process then sees the files as the worker does, and a symlink planted there cannot give that user the
    /// superuser's access.
    pub fn become_owner(&self) -> anyhow::Result<Option<Uid>> {
        let Some((uid, gid)) = self.owner_of(&self.0) else { return Ok(None) };
        let is_theirs = |folder: &fs::Metadata| folder.uid() == uid.as_raw();
        let webhooks = self.webhooks_folder();
        let mut within = webhooks.ancestors().take(2).filter_map(|folder| fs::symlink_metadata(folder).ok());
        let mut above = self.0.ancestors().skip(1).filter_map(|folder| fs::metadata(folder).ok());
        let owns_config = within.all(|folder| is_theirs(&folder));
        let may_reach_root = above.all(|folder| is_theirs(&folder) || folder.mode() & OTHERS_MAY_ENTER != 0);
        if !owns_config || !may_reach_root {
            return Ok(None);
        }
        #[cfg(target_os = "linux")]
        nix::unistd::setgroups(&groups_of(uid, gid))?;
        nix::unistd::setgid(gid)?;
        nix::unistd::setuid(uid)?;
        Ok(Some(uid))
    }

    /// Creates a directory in the root, and its parents, accessible only to the worker's user.
    pub fn create_folder(&self, folder: &Path) -> anyhow::Result<()> {
        let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
        let context = || format!("cannot create {}", folder.display());
        if folder == self.0 {
            fs::create_dir_all(parent).with_context(context)?;
        } else {
            self.create_folder(parent)?;
        }
        DirBuilder::new().recursive(true).mode(0o700).create(folder).with_context(context)?;
        if let Some((uid, gid)) = self.owner_of(parent) {
            std::os::unix::fs::lchown(folder, Some(uid.as_raw()), Some(gid.as_raw())).with_context(context)?;
        }
        Ok(())
    }

    /// Replaces a file in the root atomically. Only the worker's user can read it.
    pub fn write(&self, path: &Path, contents: impl AsRef<[u8]>) -> anyhow::Result<()> {
        let folder = path.parent().unwrap_or(&self.0);
        self.create_folder(folder)?;
        // If the worker's user is unknown, the settings file keeps its owner and mode, so that the worker can still
        // read it.
        let (owner, mode) = match (self.owner_of(folder), fs::symlink_metadata(path)) {
            (None, Ok(old)) if path == self.settings_file() && old.is_file() && geteuid().is_root() => {
                (Some((Uid::from_raw(old.uid()), Gid::from_raw(old.gid()))), old.mode() & 0o777)
            }
            (owner, _) => (owner, 0o600),
        };
        files::write_atomically(path, contents.as_ref(), owner, mode)
            .with_context(|| format!("cannot write {}", path.display()))
    }

    /// Returns `None` if another process holds the lock. The lock is on the directory itself, so it needs no writable
    /// disk.
    pub fn try_lock(&self) -> anyhow::Result<Option<RootLock>> {
        self.create_folder(&self.0)?;
        let folder = File::open(&self.0).with_context(|| format!("cannot open {}", self.0.display()))?;
        for _ in 0..LOCK_TRIES {
            match folder.try_lock() {
                Ok(()) => return Ok(Some(RootLock(folder))),
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY_INTERVAL),
                Err(TryLockError::Error(error)) => return Err(error).context("cannot lock the root"),
            }
        }
        Ok(None)
    }

    pub fn is_locked(&self) -> bool {
        File::open(&self.0).is_ok_and(|folder| matches!(folder.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub(super) fn read(&self, name: &str) -> anyhow::Result<Option<String>> {
        let path = self.0.join(name);
        let text = files::if_exists(files::read_text(&path, MAX_FILE_BYTES));
        Ok(text.with_context(|| format!("cannot read {}", path.display()))?.map(|text| text.trim().to_owned()))
    }

    /// Whether files can be created in the root, or the root itself if it does not exist.
    pub fn is_writable(&self) -> bool {
        let nearest = self.0.ancestors().find(|folder| folder.exists());
        nearest.is_some_and(|folder| nix::unistd::access(folder, AccessFlags::W_OK).is_ok())
    }

    fn external_database_marker(&self) -> PathBuf {
        self.0.join("external-database")
    }

    /// Marks the root, so that a missing database URL later does not start an empty private database. A read-only root
    /// needs no mark, since it could not hold a private database.
    pub fn remember_external_database(&self) -> anyhow::Result<()> {
        let note = "This root has used an external database. Delete this file to let it run a private one.\n";
        let marker = self.external_database_marker();
        if !marker.exists() {
            Self::unless_read_only(self.write(&marker, note))?;
        }
        Ok(())
    }

    /// Turns a "permission denied" or "read-only file system" error into `None`, for writes that a worker can do
    /// without.
    pub fn unless_read_only<T>(result: anyhow::Result<T>) -> anyhow::Result<Option<T>> {
        use io::ErrorKind::{PermissionDenied, ReadOnlyFilesystem};
        let kind = result.as_ref().err().and_then(|error| error.downcast_ref()).map(io::Error::kind);
        if matches!(kind, Some(PermissionDenied | ReadOnlyFilesystem)) { Ok(None) } else { result.map(Some) }
    }

    pub fn allow_private_database(&self) -> anyhow::Result<()> {
        ensure!(
            !self.external_database_marker().exists(),
            "this root has used an external database, and no database URL is given. Set DATABASE_URL, or delete {} \
             to use a private database instead",
            self.external_database_marker().display()
        );
        Ok(())
    }

    pub fn has_private_database(&self) -> bool {
        private::data_folder(&self.0).exists()
    }
}

#[cfg(target_os = "linux")]
fn groups_of(uid: Uid, gid: Gid) -> Vec<Gid> {
    let name = nix::unistd::User::from_uid(uid).ok().flatten().and_then(|user| std::ffi::CString::new(user.name).ok());
    name.and_then(|name| nix::unistd::getgrouplist(&name, gid).ok()).unwrap_or_else(|| vec![gid])
}

impl RootLock {
    /// Returns an id of the locked directory on this machine. The next holder of the same lock gets the same id, at
    /// least until a reboot, and no other process does.
    pub fn identity(&self) -> Option<String> {
        let boot = fs::read("/proc/sys/kernel/random/boot_id").ok();
        let machine = boot.or_else(|| Some(nix::unistd::gethostname().ok()?.into_encoded_bytes()))?;
        let folder = self.0.metadata().ok()?;
        let inode = [folder.dev(), folder.ino()].map(u64::to_le_bytes).concat();
        Some(hex::encode(Sha256::digest([machine, inode].concat())))
    }
}
