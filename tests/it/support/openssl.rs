//! Certificates made by the `openssl` program, as administrators make them.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::process::run;
use super::tls::Identity;

pub const AUTHORITY: &str = "basicConstraints=critical,CA:TRUE";

/// A directory in which the certificate NAME is `NAME.crt`, and its key `NAME.key`.
pub struct Certificates(PathBuf);

impl Certificates {
    pub fn in_directory(directory: &Path) -> Self {
        // What a distribution's openssl.cnf holds for the PostgreSQL manual's commands.
        let settings = "[req]\ndistinguished_name=dn\nx509_extensions=v3_ca\n[dn]\n[v3_ca]\n\
                        subjectKeyIdentifier=hash\nauthorityKeyIdentifier=keyid:always,issuer\n";
        fs::write(directory.join("openssl.cnf"), format!("{settings}{AUTHORITY}\n")).unwrap();
        Self(directory.to_owned())
    }

    /// `arguments` are split at spaces.
    #[track_caller]
    pub fn openssl(&self, arguments: &str) -> String {
        let mut command = Command::new("openssl");
        run(command.current_dir(&self.0).env("OPENSSL_CONF", "openssl.cnf").args(arguments.split_whitespace())).ok()
    }

    /// Makes a certificate that is self-signed if `issuer` is `name`. `extensions` are split at spaces.
    #[track_caller]
    pub fn issue(&self, name: &str, common_name: &str, issuer: &str, extensions: &str) {
        self.issue_with(name, common_name, issuer, extensions, "-days 30");
    }

    #[track_caller]
    pub fn issue_with(&self, name: &str, common_name: &str, issuer: &str, extensions: &str, arguments: &str) {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        self.openssl(&format!("req -new {key} -subj /CN={common_name} -out {name}.csr"));
        fs::write(self.0.join("extensions"), format!("subjectKeyIdentifier=hash\n{}\n", extensions.replace(' ', "\n")))
            .unwrap();
        let signer = match issuer == name {
            true => format!("-signkey {name}.key"),
            false => format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial"),
        };
        self.openssl(&format!("x509 -req -in {name}.csr {signer} -extfile extensions {arguments} -out {name}.crt"));
    }

    /// Makes a certificate of X.509 version 1, which OpenSSL from 3.2 on makes only when it is asked to.
    #[track_caller]
    pub fn issue_v1(&self, name: &str, common_name: &str, issuer: &str) {
        let key = format!("-newkey rsa:2048 -nodes -keyout {name}.key -subj /CN={common_name}");
        let signer = format!("-CA {issuer}.crt -CAkey {issuer}.key -days 30 -out {name}.crt");
        if self.openssl("req -help").contains("-x509v1") {
            fs::write(self.0.join("bare.cnf"), "[req]\ndistinguished_name=dn\n[dn]\n").unwrap();
            self.openssl(&format!("req -new -x509v1 -config bare.cnf {key} {signer}"));
        } else {
            self.openssl(&format!("req -new {key} -out {name}.csr"));
            self.openssl(&format!("x509 -req -in {name}.csr -CAcreateserial {signer}"));
        }
    }

    pub fn read(&self, file: &str) -> String {
        fs::read_to_string(self.0.join(file)).unwrap()
    }

    /// Joins the certificates of `names`, which are split at spaces.
    pub fn pem(&self, names: &str) -> String {
        names.split(' ').map(|name| self.read(&format!("{name}.crt"))).collect()
    }

    /// The first of `chain` is the server's own certificate.
    pub fn identity(&self, chain: &str) -> Identity {
        Identity { certificate: self.pem(chain), key: self.read(&format!("{}.key", chain.split(' ').next().unwrap())) }
    }
}
