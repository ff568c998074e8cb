//! A list of file writes and removals that can be undone.

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

use crate::config::Root;
use crate::files;

/// Paths and their new contents, in the order in which they are written. `None` removes the file.
#[derive(Default)]
pub struct Writes(Vec<(PathBuf, Option<Vec<u8>>)>);

impl Writes {
    pub fn put(&mut self, path: PathBuf, contents: impl Into<Vec<u8>>) {
        self.0.push((path, Some(contents.into())));
    }

    pub fn remove(&mut self, path: PathBuf) {
        self.0.push((path, None));
    }

    /// Applies every write, and returns the writes that undo them. After an error, it undoes those already applied.
    pub fn apply(&self, root: &Root) -> anyhow::Result<Self> {
        let mut undo = Self::default();
        if let Err(error) = self.apply_each(root, &mut undo) {
            // The first error is the one to report.
            _ = undo.apply_each(root, &mut Self::default());
            return Err(error);
        }
        Ok(undo)
    }

    fn apply_each(&self, root: &Root, undo: &mut Self) -> anyhow::Result<()> {
        for (path, contents) in &self.0 {
            let old = files::if_exists(fs::read(path)).with_context(|| format!("cannot read {}", path.display()))?;
            match contents {
                Some(contents) => root.write(path, contents)?,
                None => {
                    files::if_exists(fs::remove_file(path))
                        .with_context(|| format!("cannot remove {}", path.display()))?;
                }
            }
            undo.0.insert(0, (path.clone(), old));
        }
        Ok(())
    }
}
