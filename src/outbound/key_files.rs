//! Reads and caches the files that hold subscriptions' secrets and certificates.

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

use super::SendError;
use crate::files;
use crate::model::failure::CredentialFailure;
use crate::model::subscription::Endpoint;

/// How long a file's content is cached, and how often a failing subscription checks its files. The two delays together
/// stay below one second, within which a changed file must take effect.
pub const SECRET_CACHE_TIME: Duration = Duration::from_millis(450);
/// This is large enough for a CA bundle.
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
        self.read_at.elapsed() > SECRET_CACHE_TIME
    }
}

/// The contents of a set of files at the time they were read.
#[derive(Clone, Default)]
pub struct FileContents(Vec<Arc<File>>);

impl FileContents {
    /// Reads the files on the calling thread. That blocks, so actors use [`KeyFiles`] instead.
    pub fn read<'a>(paths: impl IntoIterator<Item = &'a PathBuf>) -> Self {
        Self(paths.into_iter().cloned().map(File::read).collect())
    }

    /// Returns the content of one file. `what` names the file in an error message.
    pub(super) fn bytes(&self, path: &Path, what: &str) -> Result<Bytes, SendError> {
        match self.0.iter().find(|file| file.path == path).map(|file| &file.bytes) {
            Some(Ok(bytes)) => Ok(bytes.clone()),
            Some(Err(error)) => {
                let failure = CredentialFailure::Unreadable { file: what.into(), detail: error.to_string() };
                Err(SendError::from_io(error, failure))
            }
            None => Err(SendError::Internal(format!("{what} was not read"))),
        }
    }

    fn contents(&self) -> impl Iterator<Item = Option<&Bytes>> {
        self.0.iter().map(|file| file.bytes.as_ref().ok())
    }
}

impl PartialEq for FileContents {
    fn eq(&self, other: &Self) -> bool {
        self.contents().eq(other.contents())
    }
}

type SharedRead = Shared<LocalBoxFuture<'static, Arc<File>>>;

/// Reads files on blocking threads, and shares each read among all subscriptions that need the file. A hung disk blocks
/// only those subscriptions, and one thread for each file.
#[derive(Default)]
pub struct KeyFiles {
    recent: RefCell<HashMap<PathBuf, SharedRead>>,
    swept_at: Cell<Option<Instant>>,
}

impl KeyFiles {
    pub async fn read(&self, endpoint: &Endpoint) -> FileContents {
        let mut files = Vec::new();
        for path in endpoint.files() {
            // A read whose waiters all gave up may have finished long ago, which shows only once it is awaited.
            let file = self.shared_read(path).await;
            files.push(if file.is_stale() { self.shared_read(path).await } else { file });
        }
        FileContents(files)
    }

    fn shared_read(&self, path: &PathBuf) -> SharedRead {
        let mut recent = self.recent.borrow_mut();
        let is_usable = |it: &SharedRead| it.peek().is_none_or(|file| file.bytes.is_ok() && !file.is_stale());
        if let Some(shared_read) = recent.get(path).filter(|shared_read| is_usable(shared_read)) {
            return shared_read.clone();
        }
        if self.swept_at.get().is_none_or(|at| at.elapsed() > SECRET_CACHE_TIME) {
            self.swept_at.set(Some(Instant::now()));
            recent.retain(|_, shared_read| is_usable(shared_read));
        }
        let to_read = path.clone();
        let path_for_error = path.clone();
        let shared_read = spawn_blocking(|| File::read(to_read))
            .map(|read| read.unwrap_or_else(|error| File::new(path_for_error, Err(error.into()))));
        let shared_read = shared_read.boxed_local().shared();
        recent.insert(path.clone(), shared_read.clone());
        shared_read
    }
}
