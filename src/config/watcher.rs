//! Reads the part of the configuration that can be reloaded, and detects changes to it. It polls the files' metadata by
//! path, so it also works with renames, symlink swaps and network file systems.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::configure_record::{ConfigureRecord, Detachment};
use super::problems::Problems;
use super::root::Root;
use super::settings::{Flags, ReloadableSettings};
use super::sources::SettingValue;
use super::webhooks::{self, WebhooksFile};
use super::worker_info::WorkerInfo;
use crate::outbound::Network;

/// The result of reading the files once. The network settings and the subscriptions succeed or fail separately, so a
/// mistake in the subscription file does not keep a network allowed that the operator has removed.
pub struct ConfigSnapshot {
    pub network: Result<Arc<Network>, Problems>,
    /// The valid entries of the subscription file. They may be applied only if `problems` is empty.
    pub file: WebhooksFile,
    pub problems: Problems,
    pub detached: Vec<Detachment>,
    pub summary: ReadingSummary,
}

/// The facts about one reading that [`Watcher::report`] publishes, even if the files have been read again since.
#[derive(Clone, Default)]
pub struct ReadingSummary {
    pub webhooks_file: PathBuf,
    file_was_read: bool,
    overridden: BTreeMap<String, SettingValue>,
    mark: String,
}

/// A [`ConfigSnapshot`] without problems.
pub struct Configuration {
    pub network: Arc<Network>,
    pub file: WebhooksFile,
    pub detached: Vec<Detachment>,
    pub summary: ReadingSummary,
}

impl ConfigSnapshot {
    pub fn into_configuration(self) -> Result<Configuration, Problems> {
        self.all_problems().or(())?;
        Ok(Configuration { network: self.network?, file: self.file, detached: self.detached, summary: self.summary })
    }

    pub fn all_problems(&self) -> Problems {
        let mut all = self.network.as_ref().err().cloned().unwrap_or_default();
        let others = Vec::from_iter(self.problems.0.iter().filter(|problem| !all.0.contains(problem)).cloned());
        all.0.extend(others);
        all
    }
}

/// The metadata that changes when a file is written or replaced.
#[derive(PartialEq)]
struct FileVersion {
    device: u64,
    inode: u64,
    size: u64,
    modified: (i64, i64),
    status_changed: (i64, i64),
}

/// Returns `None` if the file is missing.
fn file_version(path: &Path) -> Option<FileVersion> {
    let file = fs::metadata(path).ok()?;
    Some(FileVersion {
        device: file.dev(),
        inode: file.ino(),
        size: file.size(),
        modified: (file.mtime(), file.mtime_nsec()),
        status_changed: (file.ctime(), file.ctime_nsec()),
    })
}

pub struct Watcher {
    root: Root,
    flags: Flags,
    /// Each file's version just before it was read.
    read: Vec<(PathBuf, Option<FileVersion>)>,
    last_poll: Vec<Option<FileVersion>>,
    /// Set once a subscription file has been applied. From then on a missing file is an error.
    file_is_needed: bool,
    pub worker_info: WorkerInfo,
}

impl Watcher {
    pub fn new(root: Root, flags: Flags) -> Self {
        Self {
            root,
            flags,
            read: Vec::new(),
            last_poll: Vec::new(),
            file_is_needed: false,
            worker_info: WorkerInfo::default(),
        }
    }

    /// Returns whether a file has changed and has then stayed the same for two calls. A file that is still changing may
    /// be half written.
    pub fn has_stable_change(&mut self) -> bool {
        let current: Vec<_> = self.read.iter().map(|(path, _)| file_version(path)).collect();
        let is_stable_change =
            current == self.last_poll && !current.iter().eq(self.read.iter().map(|(_, file_version)| file_version));
        self.last_poll = current;
        is_stable_change
    }

    pub fn read(&mut self) -> ConfigSnapshot {
        self.read.clear();
        let mut summary = ReadingSummary::default();
        self.watch(ConfigureRecord::path(&self.root));
        let record = ConfigureRecord::read(&self.root);
        self.watch(self.root.settings_file());
        let live = ReloadableSettings::load(&self.root, &self.flags);
        for path in live.files {
            self.watch(path);
        }

        let (file, mut problems) = match live.webhooks_file {
            Ok(given) => self.read_subscriptions(given, &mut summary),
            Err(problems) => (WebhooksFile::default(), problems),
        };
        let record = match record {
            Ok(record) => record,
            Err(error) => {
                problems.0.push(format!("{error:#}"));
                ConfigureRecord::default()
            }
        };
        summary.mark = record.mark;
        summary.overridden = live.overridden;
        ConfigSnapshot { network: live.network.map(Arc::new), file, problems, detached: record.detached, summary }
    }

    fn read_subscriptions(&mut self, given: Option<PathBuf>, summary: &mut ReadingSummary) -> (WebhooksFile, Problems) {
        let required = given.is_some() || self.file_is_needed;
        let path = given.unwrap_or_else(|| self.root.webhooks_file());
        self.watch(path.clone());
        summary.webhooks_file = path.clone();
        match webhooks::read_text(&path) {
            Ok(text) => {
                summary.file_was_read = true;
                WebhooksFile::parse(&path, &text)
            }
            Err(error) if error.kind() == ErrorKind::NotFound && !required => Default::default(),
            Err(error) => (WebhooksFile::default(), format!("cannot read {}: {error}", path.display()).into()),
        }
    }

    fn watch(&mut self, path: PathBuf) {
        let file_version = file_version(&path);
        self.read.push((path, file_version));
    }

    /// Writes to `worker.json` that a reading was applied, or the problem that prevented that.
    pub fn report(
        &mut self,
        ReadingSummary { webhooks_file, file_was_read, overridden, mark }: ReadingSummary,
        problem: Option<String>,
    ) {
        if file_was_read && problem.is_none() {
            self.file_is_needed = true;
        }
        // The path is empty if the settings could not be read.
        if !webhooks_file.as_os_str().is_empty() {
            self.worker_info.webhooks_file = webhooks_file;
        }
        self.worker_info.overridden = overridden;
        self.worker_info.mark = mark;
        self.worker_info.problem = problem;
        self.worker_info.write(&self.root);
    }
}
