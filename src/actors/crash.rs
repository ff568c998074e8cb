//! Fault injection for tests: named points at which an actor can be made to panic. They do nothing in a release build.

/// Panics if `$HOOKRAIL_CRASH_DIR` has a file called `name`. If the file contains `once`, it is removed before the
/// panic. If it contains `stall`, the thread blocks until the file is removed, and does not panic.
#[cfg(debug_assertions)]
pub fn point(name: impl std::fmt::Display) {
    use std::path::PathBuf;
    use std::sync::LazyLock;

    static DIRECTORY: LazyLock<Option<PathBuf>> =
        LazyLock::new(|| std::env::var_os("HOOKRAIL_CRASH_DIR").map(Into::into));
    let Some(file) = DIRECTORY.as_ref().map(|directory| directory.join(name.to_string())) else { return };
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
