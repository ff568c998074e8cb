//! Real panics for the tests. A release build has none of this.

/// Panics if `$HOOKRAIL_CRASH_DIR` has a file of this name. One that says `once` is removed first. One that says
/// `stall` blocks the thread instead, until it is removed.
#[cfg(debug_assertions)]
pub fn point(name: impl std::fmt::Display) {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    static FOLDER: LazyLock<Option<PathBuf>> = LazyLock::new(|| std::env::var_os("HOOKRAIL_CRASH_DIR").map(Into::into));
    let Some(file) = FOLDER.as_ref().map(|folder| folder.join(name.to_string())) else { return };
    if let Ok(text) = std::fs::read_to_string(&file) {
        if text == "stall" {
            while file.exists() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
            return;
        } else if text == "once" {
            _ = std::fs::remove_file(file);
        }
        panic!("{name} was told to crash");
    }
}

#[cfg(not(debug_assertions))]
pub fn point(_name: impl std::fmt::Display) {}
