//! A real HTTP proxy: tinyproxy.

use tempfile::TempDir;

use super::postgres::free_port;
use super::process::{Process, scratch};

pub struct Tinyproxy {
    process: Process,
    _folder: TempDir,
}

impl Tinyproxy {
    /// Starts a proxy that lets the user `me` with the password `hunter2` connect to these ports.
    pub fn start(port: u16, destinations: &[u16]) -> Self {
        Self::with_settings(port, &String::from_iter(destinations.iter().map(|it| format!("ConnectPort {it}\n"))))
    }

    pub fn with_settings(port: u16, allowed: &str) -> Self {
        let folder = scratch();
        let settings = folder.path().join("conf");
        std::fs::write(
            &settings,
            format!("Listen 127.0.0.1\nPort {port}\nLogLevel Info\nBasicAuth me hunter2\n{allowed}"),
        )
        .unwrap();
        let process = Process::start(std::process::Command::new("tinyproxy").arg("-dc").arg(settings));
        process.wait_line("Accepting connections");
        Self { process, _folder: folder }
    }

    /// Starts a proxy on a free port, and returns it with its URL.
    pub fn anywhere(destinations: &[u16]) -> (Self, String) {
        let port = free_port();
        (Self::start(port, destinations), format!("http://me:hunter2@127.0.0.1:{port}"))
    }

    /// Waits until the proxy has had at least `times` CONNECT requests for this host and port. Returns their number.
    #[track_caller]
    pub fn wait_tunnels(&self, target: &str, times: usize) -> usize {
        super::eventually(target, || Some(self.tunnels(target)).filter(|count| *count >= times))
    }

    pub fn tunnels(&self, target: &str) -> usize {
        self.process.text().matches(&format!("CONNECT {target} HTTP")).count()
    }
}
