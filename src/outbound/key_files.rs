//! The files that subscriptions take their secrets and certificates from.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use tokio::task::spawn_blocking;

use super::Fault;
use crate::files;
use crate::model::attempt::ErrorCode;
use crate::model::subscription::Endpoint;

/// Half of the second within which a changed file is in use; a waiting subscription looks this often.
pub const SECRET_FRESHNESS: Duration = Duration::from_millis(450);
/// Room for a bundle of authorities.
const MAX_FILE_BYTES: u64 = 1 << 20;

struct File {
    path: PathBuf,
    bytes: io::Result<Bytes>,
    read_at: Instant,
}

impl File {
    fn new(path: PathBuf, bytes: io::Result<Vec<u8>>) -> Arc<Self> {
        Arc::new(Self { path, bytes: bytes.map(Bytes::from), read_at: Instant::now() })
    }

    fn read(path: PathBuf) -> Arc<Self> {
        let bytes = files::read_bytes(&path, MAX_FILE_BYTES);
        Self::new(path, bytes)
    }

    fn is_stale(&self) -> bool {
        self.read_at.elapsed() > SECRET_FRESHNESS
    }
}

/// What some files held when they were read.
#[derive(Clone, Default)]
pub struct Keyring(Vec<Arc<File>>);

impl Keyring {
    /// It waits for the disk, so actors use [`KeyFiles`].
    pub fn read<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        Self(paths.into_iter().cloned().map(File::read).collect())
    }

    /// `what` names the file in the failure.
    pub(super) fn bytes(&self, path: &Path, what: &str) -> Result<Bytes, Fault> {
        match self.0.iter().find(|file| file.path == path).map(|file| &file.bytes) {
            Some(Ok(bytes)) => Ok(bytes.clone()),
            Some(Err(error)) => Err(Fault::of_io(error, ErrorCode::Secret, &format!("cannot read {what}"))),
            None => Err(Fault::Internal(format!("{what} was not read"))),
        }
    }

    fn contents(&self) -> impl Iterator<Item = Option<&Bytes>> {
        self.0.iter().map(|file| file.bytes.as_ref().ok())
    }
}

impl PartialEq for Keyring {
    fn eq(&self, other: &Self) -> bool {
        self.contents().eq(other.contents())
    }
}

type Reading = Shared<LocalBoxFuture<'static, Arc<File>>>;

/// Reads files on other threads, each once for all who need it. A disk that hangs holds up only those, and one thread a file.
#[derive(Default)]
pub struct KeyFiles {
    recent: RefCell<HashMap<PathBuf, Reading>>,
    swept_at: Cell<Option<Instant>>,
}

impl KeyFiles {
    pub async fn read(&self, endpoint: &Endpoint) -> Keyring {
        let mut files = Vec::new();
        for path in endpoint.files() {
            // A reading that nobody waited for shows its age only now.
            let file = self.reading(path).await;
            files.push(if file.is_stale() { self.reading(path).await } else { file });
        }
        Keyring(files)
    }

    fn reading(&self, path: &PathBuf) -> Reading {
        let (mut recent, is_of_use) = (self.recent.borrow_mut(), |it: &Reading| {
            it.peek().is_none_or(|file| file.bytes.is_ok() && !file.is_stale())
        });
        if let Some(reading) = recent.get(path).filter(|reading| is_of_use(reading)) {
            return reading.clone();
        }
        if self.swept_at.get().is_none_or(|at| at.elapsed() > SECRET_FRESHNESS) {
            self.swept_at.set(Some(Instant::now()));
            recent.retain(|_, reading| is_of_use(reading));
        }
        let (to_read, to_blame) = (path.clone(), path.clone());
        let reading = spawn_blocking(|| File::read(to_read))
            .map(|read| read.unwrap_or_else(|error| File::new(to_blame, Err(error.into()))));
        recent.entry(path.clone()).insert_entry(reading.boxed_local().shared()).get().clone()
    }
}
