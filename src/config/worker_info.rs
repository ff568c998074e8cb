//! `worker.json`, in which a running worker tells the CLI commands on its root where it listens and which configuration
//! it has applied.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Root;
use super::sources::SettingValue;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkerInfo {
    pub listen: Option<SocketAddr>,
    /// This URL contains no password.
    pub private_database_url: Option<String>,
    pub webhooks_file: PathBuf,
    /// The settings that a flag or a variable gives, so that editing `hookrail.toml` would not change them.
    pub overridden: BTreeMap<String, SettingValue>,
    /// The record's mark when the files were last read, and what was wrong with them.
    pub mark: String,
    pub problem: Option<String>,
}

impl WorkerInfo {
    fn path(root: &Root) -> PathBuf {
        root.path().join("worker.json")
    }

    /// Returns `None` unless a worker runs on the root and is ready.
    pub fn read(root: &Root) -> Option<Self> {
        if !root.is_locked() {
            return None;
        }
        let json = fs::read(Self::path(root)).ok()?;
        serde_json::from_slice(&json).ok()
    }

    /// Ignores errors. Deliveries do not depend on this file, so a full or read-only disk must not stop them.
    pub fn write(&self, root: &Root) {
        if let Ok(json) = serde_json::to_vec(self) {
            _ = root.write(&Self::path(root), json);
        }
    }

    pub fn withdraw(root: &Root) {
        _ = fs::remove_file(Self::path(root));
    }
}
