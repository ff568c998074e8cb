//! Keeps a full disk from being a dead end. PostgreSQL needs free space even to start, and to delete rows. So a file
//! holds some in reserve. Only the operator deletes it, since otherwise new events would use that space up too.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use nix::sys::statvfs::statvfs;

use super::directory::DataDirectory;

const WAL_FILE_BYTES: u64 = 16 << 20;
/// Enough for the write-ahead log of a crash recovery and of retention.
const RESERVE_BYTES: u64 = 4 * WAL_FILE_BYTES;
/// The reserve is written in parts of this size.
const BLOCK_BYTES: usize = 1 << 20;
/// By default the write-ahead log grows to this size.
const USUAL_WAL_BYTES: u64 = 1 << 30;

fn reserve_file(directory: &DataDirectory) -> PathBuf {
    directory.path.join("hookrail.reserve")
}

fn free_bytes(directory: &DataDirectory) -> io::Result<u64> {
    let disk = statvfs(&directory.path)?;
    #[allow(clippy::useless_conversion, reason = "these types differ between systems")]
    Ok(u64::from(disk.blocks_available()).saturating_mul(disk.fragment_size().into()))
}

/// Makes the reserve if it is missing, unless that would take back the space that its deletion has freed.
pub fn keep_reserve(directory: &DataDirectory) -> io::Result<()> {
    let path = reserve_file(directory);
    if fs::symlink_metadata(&path).is_ok_and(|file| file.len() >= RESERVE_BYTES) {
        return Ok(());
    }
    crate::files::if_exists(fs::remove_file(&path))?;
    let free = free_bytes(directory)?;
    if free < 3 * RESERVE_BYTES {
        return Err(io::Error::other(format!("only {} MiB are free", free >> 20)));
    }
    let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
    directory.give_to_owner(&file)?;
    // Zeros would take no space on a file system that compresses, nor a repeated block on one that deduplicates.
    let mut block = vec![0_u8; BLOCK_BYTES];
    for _ in (0..RESERVE_BYTES).step_by(BLOCK_BYTES) {
        rand::fill(block.as_mut_slice());
        file.write_all(&block)?;
    }
    Ok(())
}

/// Returns the server's arguments that keep its write-ahead log small, if the disk has no room for the usual one.
pub fn wal_arguments(directory: &DataDirectory) -> io::Result<&'static [&'static str]> {
    if free_bytes(directory)? < USUAL_WAL_BYTES {
        Ok(&["-c", "min_wal_size=32MB", "-c", "max_wal_size=32MB", "-c", "checkpoint_warning=0"])
    } else {
        Ok(&[])
    }
}

/// Says what to do if the disk is so full that this is the likely cause of a failed start.
pub fn advice_if_full(directory: &DataDirectory) -> Option<String> {
    if free_bytes(directory).ok()? >= 2 * WAL_FILE_BYTES {
        return None;
    }
    let reserve = reserve_file(directory);
    let step = if reserve.exists() {
        format!("Stop the worker and delete {}", reserve.display())
    } else {
        format!("Free {} MiB on it", RESERVE_BYTES >> 20)
    };
    Some(format!("its disk is full. {step}, and go on as docs/runbook.md says. Delete nothing else in that directory"))
}
