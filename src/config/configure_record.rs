//! `config/webhooks/configured.json`, where `hookrail configure` records its changes. The file is written after the
//! other files and read before them, so a worker that has seen its mark has also seen their new contents.

use std::path::PathBuf;

use anyhow::Context;
use serde::{Deserialize, Serialize};

use super::Root;
use crate::files;
use crate::model::names::SubscriptionId;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigureRecord {
    /// A value that is replaced with each change.
    pub mark: String,
    /// The subscriptions that a worker must delete, together with their cursors.
    pub detached: Vec<Detachment>,
    /// The entries that were added to `allow-private` and `ca-file`.
    pub networks: Vec<String>,
    pub authorities: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Detachment {
    pub mark: String,
    pub id: SubscriptionId,
}

impl ConfigureRecord {
    pub fn path(root: &Root) -> PathBuf {
        root.webhooks_folder().join("configured.json")
    }

    pub fn read(root: &Root) -> anyhow::Result<Self> {
        let path = Self::path(root);
        let read = || {
            let text = files::if_exists(files::read_text(&path, MAX_BYTES))?;
            anyhow::Ok(text.map(|text| serde_json::from_str(&text)).transpose()?.unwrap_or_default())
        };
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    pub fn text(&self) -> String {
        serde_json::to_string_pretty(self).expect("it is plain data") + "\n"
    }
}
