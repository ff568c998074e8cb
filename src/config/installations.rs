//! What the root remembers about the databases that its workers have delivered for. With that, a worker recognises
//! a database that was restored while no worker ran.

use std::sync::Arc;

use super::credentials::AdminToken;
use super::root::Root;
use crate::model::cluster::continuity::{Checkpoint, Installation, WorkerIdentity};

const INSTALLATIONS_FILE: &str = "installations";
const CHECKPOINTS_FILE: &str = "checkpoints";
/// Each file keeps this many of the newest installations.
const MAX_LINES: usize = 100;

impl Root {
    /// Returns the identity of a worker that starts on this root, with this process's variables if `read_variables`.
    pub fn worker_identity(&self, read_variables: bool) -> anyhow::Result<WorkerIdentity> {
        let known_installations = self.known_installations()?;
        let admin_token = self.admin_token(read_variables)?.as_ref().map(AdminToken::hash);
        Ok(WorkerIdentity { known_installations, admin_token })
    }

    /// Returns the installations that this root's workers have delivered for, oldest first.
    pub fn known_installations(&self) -> anyhow::Result<Arc<[Installation]>> {
        let text = self.read(INSTALLATIONS_FILE)?.unwrap_or_default();
        Ok(text.split_whitespace().map(|id| Installation(id.to_owned())).collect())
    }

    pub fn remember_installations(&self, known: &[Installation]) -> anyhow::Result<()> {
        self.write_newest(INSTALLATIONS_FILE, known.iter().map(|id| id.0.clone()).collect())
    }

    /// Returns the last checkpoint of each installation, oldest first.
    pub fn checkpoints(&self) -> anyhow::Result<Vec<Checkpoint>> {
        let text = self.read(CHECKPOINTS_FILE)?.unwrap_or_default();
        Ok(text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect())
    }

    /// Stores that a worker runs again, since a crash would otherwise leave a final checkpoint that is out of date.
    /// If that cannot be stored, the returned checkpoint is not final either.
    pub fn reopen_checkpoint(&self, checkpoint: Checkpoint) -> Checkpoint {
        let reopened = Checkpoint { is_final: false, ..checkpoint.clone() };
        if !checkpoint.is_final || !self.is_writable() {
            return reopened;
        }
        match self.remember_checkpoint(reopened.clone()) {
            Ok(()) => checkpoint,
            Err(_) => reopened,
        }
    }

    /// If `latest` has no event, as when the database was down, the stored one stays. An event from before a jump does
    /// not: the database may have lost it, and that would cause a second jump.
    pub fn remember_checkpoint(&self, mut latest: Checkpoint) -> anyhow::Result<()> {
        let (own, others): (Vec<_>, Vec<_>) =
            self.checkpoints()?.into_iter().partition(|stored| stored.installation == latest.installation);
        let earlier_event = own.into_iter().find(|stored| stored.floor == latest.floor).and_then(|it| it.last_event);
        latest.last_event = latest.last_event.or(earlier_event);
        let lines = others.iter().chain([&latest]).map(serde_json::to_string);
        self.write_newest(CHECKPOINTS_FILE, lines.collect::<Result<_, _>>()?)
    }

    /// Does nothing if the root is read-only.
    fn write_newest(&self, name: &str, lines: Vec<String>) -> anyhow::Result<()> {
        let text = lines[lines.len().saturating_sub(MAX_LINES)..].join("\n") + "\n";
        Self::unless_read_only(self.write(&self.path().join(name), text)).map(drop)
    }
}
