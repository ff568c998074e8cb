//! Reads the configuration that may change, and notices when it has. It goes by what the paths lead
//! to now, so renames, symlink swaps and network disks all count.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ledger::{Detachment, Ledger};
use super::presence::Presence;
use super::problems::Problems;
use super::root::Root;
use super::settings::{Flags, Live};
use super::sources::Given;
use super::webhooks::{self, WebhooksFile};
use crate::outbound::Network;

/// The two halves stand alone: a slip in the subscription file does not keep a network open.
pub struct Reading {
    pub network: Result<Arc<Network>, Problems>,
    /// Its right entries. They may be used only if `problems` is empty.
    pub file: WebhooksFile,
    pub problems: Problems,
    pub detached: Vec<Detachment>,
    pub receipt: Receipt,
}

/// What [`Watcher::report`] says of a reading, even if the files have been read again since.
#[derive(Clone, Default)]
pub struct Receipt {
    pub webhooks_file: PathBuf,
    file_was_read: bool,
    overridden: BTreeMap<String, Given>,
    mark: String,
}

/// A reading in which nothing is wrong.
pub struct Configuration {
    pub network: Arc<Network>,
    pub file: WebhooksFile,
    pub detached: Vec<Detachment>,
    pub receipt: Receipt,
}

impl Reading {
    pub fn whole(self) -> Result<Configuration, Problems> {
        self.all_problems().or(())?;
        Ok(Configuration { network: self.network?, file: self.file, detached: self.detached, receipt: self.receipt })
    }

    pub fn all_problems(&self) -> Problems {
        let mut all = self.network.as_ref().err().cloned().unwrap_or_default();
        let others = Vec::from_iter(self.problems.0.iter().filter(|problem| !all.0.contains(problem)).cloned());
        all.0.extend(others);
        all
    }
}

type Stamp = Option<([u64; 3], [i64; 4])>;

fn stamp(path: &Path) -> Stamp {
    let file = fs::metadata(path).ok()?;
    Some(([file.dev(), file.ino(), file.size()], [file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec()]))
}

pub struct Watcher {
    root: Root,
    flags: Flags,
    /// Each file as it was just before it was read.
    read: Vec<(PathBuf, Stamp)>,
    last_look: Vec<Stamp>,
    /// Once it has been in force, its absence is a slip.
    file_is_needed: bool,
    pub presence: Presence,
}

impl Watcher {
    pub fn new(root: Root, flags: Flags) -> Self {
        Self {
            root,
            flags,
            read: Vec::new(),
            last_look: Vec::new(),
            file_is_needed: false,
            presence: Presence::default(),
        }
    }

    /// Whether a file has changed, and then stayed the same for two calls: it may be half written.
    pub fn has_news(&mut self) -> bool {
        let look: Vec<_> = self.read.iter().map(|(path, _)| stamp(path)).collect();
        let news = look == self.last_look && !look.iter().eq(self.read.iter().map(|(_, stamp)| stamp));
        self.last_look = look;
        news
    }

    pub fn read(&mut self) -> Reading {
        self.read.clear();
        let mut receipt = Receipt::default();
        self.watch(Ledger::path(&self.root));
        let ledger = Ledger::read(&self.root);
        self.watch(self.root.settings_file());
        let live = Live::load(&self.root, &self.flags);
        live.files.into_iter().for_each(|path| self.watch(path));

        let (file, mut problems) = match live.webhooks_file {
            Ok(given) => self.read_subscriptions(given, &mut receipt),
            Err(problems) => (WebhooksFile::default(), problems),
        };
        let ledger = ledger.unwrap_or_else(|error| {
            problems.0.push(format!("{error:#}"));
            Ledger::default()
        });
        (receipt.mark, receipt.overridden) = (ledger.mark, live.overridden);
        Reading { network: live.network.map(Arc::new), file, problems, detached: ledger.detached, receipt }
    }

    fn read_subscriptions(&mut self, given: Option<PathBuf>, receipt: &mut Receipt) -> (WebhooksFile, Problems) {
        let required = given.is_some() || self.file_is_needed;
        let path = given.unwrap_or_else(|| self.root.webhooks_file());
        self.watch(path.clone());
        receipt.webhooks_file = path.clone();
        match webhooks::read_text(&path) {
            Ok(text) => {
                receipt.file_was_read = true;
                WebhooksFile::parse(&path, &text)
            }
            Err(error) if error.kind() == ErrorKind::NotFound && !required => Default::default(),
            Err(error) => (WebhooksFile::default(), format!("cannot read {}: {error}", path.display()).into()),
        }
    }

    fn watch(&mut self, path: PathBuf) {
        let stamp = stamp(&path);
        self.read.push((path, stamp));
    }

    /// Says that a reading is in force, or why not.
    pub fn report(
        &mut self,
        Receipt { webhooks_file, file_was_read, overridden, mark }: Receipt,
        problem: Option<String>,
    ) {
        self.file_is_needed |= file_was_read && problem.is_none();
        let webhooks_file =
            if webhooks_file.as_os_str().is_empty() { self.presence.webhooks_file.clone() } else { webhooks_file };
        self.presence = Presence { webhooks_file, overridden, mark, problem, ..std::mem::take(&mut self.presence) };
        self.presence.write(&self.root);
    }
}
