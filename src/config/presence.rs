//! `worker.json`, by which a running worker tells the commands on its root where it is and which
//! configuration it has in force.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Root;
use super::sources::Given;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    pub listen: Option<SocketAddr>,
    /// It has no password.
    pub private_database_url: Option<String>,
    pub webhooks_file: PathBuf,
    /// The settings that `hookrail.toml` has no say in.
    pub overridden: BTreeMap<String, Given>,
    /// The ledger's mark when the files were last read, and what was wrong with them.
    pub mark: String,
    pub problem: Option<String>,
}

impl Presence {
    fn path(root: &Root) -> PathBuf {
        root.path().join("worker.json")
    }

    /// None unless a worker runs on the root and is ready.
    pub fn read(root: &Root) -> Option<Self> {
        root.is_locked().then(|| serde_json::from_slice(&fs::read(Self::path(root)).ok()?).ok())?
    }

    /// Deliveries do not depend on it, so a disk that is full or read-only stops nothing.
    pub fn write(&self, root: &Root) {
        _ = serde_json::to_vec(self).map(|json| root.write(&Self::path(root), json));
    }

    pub fn withdraw(root: &Root) {
        _ = fs::remove_file(Self::path(root));
    }
}
