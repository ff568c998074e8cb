//! Reads certificates and keys as strictly as their origin allows.

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::{Unreadable, read_certificates, read_private_key, read_roots};

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A file, or a text that is being saved. Whoever gave it can mend it, so a block that cannot be used is an error.
    Given,
    /// A text in the database, which nobody can see any more. Hookrail 0.2 saved texts with blocks that rustls's reader
    /// skips, such as a `TRUSTED CERTIFICATE` or one that is cut off. Their other blocks must go on working.
    Stored,
}

impl Origin {
    pub fn certificates(self, bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, Unreadable> {
        read_certificates(bytes).or_else(|problem| {
            let all = self.readable_blocks(bytes);
            if all.is_empty() { Err(problem) } else { Ok(all) }
        })
    }

    pub fn roots(self, bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, Unreadable> {
        match self {
            Self::Given => read_roots(bytes),
            Self::Stored => self.certificates(bytes),
        }
    }

    pub fn private_key(self, bytes: &[u8]) -> Result<PrivateKeyDer<'static>, Unreadable> {
        read_private_key(bytes).or_else(|problem| self.readable_blocks(bytes).into_iter().next().ok_or(problem))
    }

    /// Returns the blocks that may be used of a text that cannot be read whole.
    fn readable_blocks<T: PemObject>(self, bytes: &[u8]) -> Vec<T> {
        if self == Self::Given {
            return Vec::new();
        }
        let text = String::from_utf8_lossy(bytes);
        let text = Vec::from_iter(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim())).join("\n");
        T::pem_slice_iter(text.as_bytes()).map_while(Result::ok).collect()
    }
}
