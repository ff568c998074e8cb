//! A real web server: Apache's httpd with mod_ssl, laid out as Debian installs it.

use std::fs;
use std::process::Command;

use tempfile::TempDir;

use super::postgres::free_port;
use super::process::{Process, scratch};
use super::tls::Identity;

pub struct Apache {
    pub origin: String,
    _process: Process,
    _folder: TempDir,
}

impl Apache {
    /// Starts a server that answers a POST to `/hook` with 204, and trusts the client certificates of `authority`.
    pub fn start(identity: &Identity, authority: &str, directives: &str) -> Self {
        let (folder, port) = (scratch(), free_port());
        let modules = ["mpm_prefork", "authz_core", "alias", "ssl"];
        let modules = modules.map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n"));
        let settings = format!(
            "{modules}
            ServerName 127.0.0.1
            Listen 127.0.0.1:{port}
            User nobody
            Group nogroup
            PidFile pid
            DefaultRuntimeDir .
            ErrorLog /dev/null
            KeepAlive off
            DocumentRoot /
            SSLEngine on
            SSLCertificateFile server.pem
            SSLCACertificateFile clients.pem
            # Inside a Directory, these apply only after the access checks.
            <Directory />
            Redirect 204 /hook
            Redirect 404 /
            </Directory>
            {directives}
            ",
            modules = modules.concat(),
        );
        let server = format!("{}{}", identity.certificate, identity.key);
        for (name, text) in [("conf", &*settings), ("server.pem", &server), ("clients.pem", authority)] {
            fs::write(folder.path().join(name), text).unwrap();
        }
        let mut process = Process::start(Command::new("apache2").args(["-X", "-f", "conf", "-d"]).arg(folder.path()));
        super::until("Apache to listen", || {
            assert!(process.is_running(), "{}", process.text());
            std::net::TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { origin: format!("https://127.0.0.1:{port}"), _process: process, _folder: folder }
    }
}
