//! Which servers' certificates pass.

use crate::support::openssl::{AUTHORITY, Certificates};
use crate::support::oracle::Outcome::*;
use crate::support::oracle::{Oracle, Outcome};
use crate::support::*;

struct Server {
    cluster: Cluster,
    made: Certificates,
    oracle: Oracle,
}

impl Server {
    /// Rows may use `{url}`, which has the host `db.example.test` and connects to loopback.
    fn start() -> Self {
        let mut oracle = Oracle::new();
        let (cluster, made) = (oracle.server("tls"), Certificates::in_directory(oracle.directory()));
        let url = "postgres://scram:{pw}@db.example.test:{tls}/app?hostaddr=127.0.0.1&sslrootcert={dir}/roots";
        oracle.define("url", oracle.expand(url));
        Self { cluster, made, oracle }
    }

    /// The server presents `chain`, and the client's root file holds `roots`.
    fn present(&mut self, chain: &str, roots: &str) {
        eprintln!("The server presents {chain}, and the client trusts {roots}.");
        self.cluster.use_tls(&self.made.identity(chain));
        self.oracle.write("roots", 0o644, &self.made.pem(roots));
    }

    #[track_caller]
    fn check_chain(&mut self, chain: &str, roots: &str, outcome: Outcome) {
        self.present(chain, roots);
        self.oracle.check(&[("{url}&sslmode=verify-ca", outcome)]);
    }
}

const PASSES: Outcome = Both("via=TLSv1.3");
const UNKNOWN: Outcome = Neither("not among the root certificates");
const OTHER_NAME: Outcome = Neither("not valid for name");

#[test]
fn the_postgresql_manual_s_certificates_work() {
    let mut server = Server::start();
    let made = &server.made;
    made.openssl("req -new -x509 -days 365 -nodes -text -out own.crt -keyout own.key -subj /CN=db.example.test");
    for (name, common_name) in
        [("root", "root"), ("middle", "middle"), ("near", "db.example.test"), ("far", "db.example.test")]
    {
        made.openssl(&format!("req -new -nodes -text -out {name}.csr -keyout {name}.key -subj /CN={common_name}"));
    }
    let authority = "-extfile openssl.cnf -extensions v3_ca";
    made.openssl(&format!("x509 -req -in root.csr -text -days 3650 {authority} -signkey root.key -out root.crt"));
    // With no extensions, OpenSSL before 3.2 makes an X.509 v1 certificate.
    for (name, issuer, extensions) in [("middle", "root", authority), ("near", "root", ""), ("far", "middle", "")] {
        let signer = format!("-CA {issuer}.crt -CAkey {issuer}.key -CAcreateserial");
        made.openssl(&format!("x509 -req -in {name}.csr -text -days 365 {extensions} {signer} -out {name}.crt"));
    }

    for (chain, roots) in [("own", "own"), ("near", "root"), ("far middle", "root"), ("far", "middle root")] {
        server.present(chain, roots);
        server.oracle.check(&[
            ("{url}&sslmode=require&sslrootcert=&channel_binding=require", PASSES),
            ("{url}&sslmode=require", PASSES),
            ("{url}&sslmode=verify-ca&host=other.test", PASSES),
            ("{url}&sslmode=verify-full", PASSES),
            ("{url}&sslmode=verify-full&ssl_max_protocol_version=TLSv1.2", Both("via=TLSv1.2")),
            ("{url}&sslmode=verify-full&host=other.test", OTHER_NAME),
        ]);
    }
    for (chain, roots) in [("own", "root"), ("far", "root"), ("far middle", "middle"), ("far middle root", "own")] {
        server.check_chain(chain, roots, UNKNOWN);
    }
    server.check_chain("near", "near", UNKNOWN);
}

#[rustfmt::skip]
#[test]
fn a_chain_passes_only_if_it_does_for_openssl() {
    const NAMED: &str = "subjectAltName=DNS:db.example.test";
    const NO_AUTHORITY: Outcome = Neither("is not an authority's");
    const NO_SIGNER: Outcome = Neither("may not sign certificates");
    const NO_SERVER: Outcome = Neither("not meant for TLS servers");
    const CRITICAL: Outcome = Neither("unknown critical extension");
    const CONSTRAINED: Outcome = Neither("name constraints");
    let mut server = Server::start();
    // Each row has the extensions of the root, the intermediate and the server. CA marks an authority.
    for (root, middle, own, outcome) in [
        ("CA keyUsage=keyCertSign", "CA,pathlen:0 extendedKeyUsage=serverAuth", "keyUsage=digitalSignature", PASSES),
        ("CA", "CA", "CA 1.2.3.4=DER:05:00", PASSES),
        ("keyUsage=keyCertSign", "CA", "", PASSES),
        ("basicConstraints=CA:FALSE", "CA", "", NO_AUTHORITY),
        ("", "CA", "", NO_AUTHORITY),
        ("CA", "basicConstraints=CA:FALSE", "", NO_AUTHORITY),
        ("CA", "keyUsage=keyCertSign", "", NO_AUTHORITY),
        ("CA keyUsage=digitalSignature", "CA", "", NO_SIGNER),
        ("CA", "CA keyUsage=digitalSignature", "", NO_SIGNER),
        ("CA,pathlen:1", "CA", "", PASSES),
        ("CA,pathlen:0", "CA", "", Neither("path length")),
        ("CA", "CA", "extendedKeyUsage=clientAuth", NO_SERVER),
        ("CA", "CA", "extendedKeyUsage=anyExtendedKeyUsage", NO_SERVER),
        ("CA", "CA", "nsCertType=client", NO_SERVER),
        ("CA", "CA", "keyUsage=cRLSign", NO_SERVER),
        ("CA", "CA extendedKeyUsage=clientAuth", "", NO_SERVER),
        ("CA extendedKeyUsage=clientAuth", "CA", "", NO_SERVER),
        ("CA", "CA", "1.2.3.4=critical,DER:05:00", CRITICAL),
        ("CA", "CA 1.2.3.4=critical,DER:05:00", "", CRITICAL),
        ("CA 1.2.3.4=critical,DER:05:00", "CA", "", CRITICAL),
        ("CA 2.5.29.30=DER:05:00", "CA", NAMED, Neither("damaged extension")),
        ("CA 2.5.29.37=DER:05:00", "CA", NAMED, Neither("damaged extension")),
        ("CA 2.5.29.15=DER:05:00", "CA", NAMED, Neither("damaged extension")),
        ("CA nameConstraints=critical,permitted;DNS:example.test", "CA", NAMED, PASSES),
        ("CA nameConstraints=permitted;DNS:other.test", "CA", NAMED, CONSTRAINED),
        ("CA", "CA nameConstraints=excluded;DNS:example.test", NAMED, CONSTRAINED),
        ("CA", "CA nameConstraints=permitted;DNS:other.test", "", CONSTRAINED),
        ("CA", "CA nameConstraints=permitted;DNS:example.test", "", OnlyPsql("outside subjectAltName")),
    ] {
        eprintln!("The extensions are {:?}.", [root, middle, own]);
        let marked = |text: &str| text.strip_prefix("CA").map_or(text.to_owned(), |rest| format!("{AUTHORITY}{rest}"));
        server.made.issue("root", "root", "root", &marked(root));
        server.made.issue("middle", "middle", "root", &marked(middle));
        server.made.issue("own", "db.example.test", "middle", &marked(own));
        server.check_chain("own middle", "root", outcome);
    }
}

#[test]
fn dates_and_signatures_are_checked() {
    let mut server = Server::start();
    let (expired, made) = (Neither("has expired"), &server.made);
    // A certificate for zero days expires at the moment that it is made.
    for (name, issuer, days) in [
        ("root", "root", 30),
        ("old-root", "old-root", 0),
        ("old-middle", "root", 0),
        ("old", "root", 0),
        ("below-old-root", "old-root", 30),
        ("below-old-middle", "old-middle", 30),
    ] {
        made.issue_with(name, name, issuer, AUTHORITY, &format!("-days {days}"));
    }
    made.openssl("x509 -in old-root.crt -signkey old-root.key -days 30 -out renewed.crt");
    made.issue("namesake", "root", "namesake", &format!("{AUTHORITY} subjectKeyIdentifier=none"));
    made.issue("below-namesake", "db", "namesake", "authorityKeyIdentifier=none");
    made.issue_with("sha512", "db", "root", "", "-days 30 -sha512");
    made.issue("alone", "db", "alone", "basicConstraints=CA:FALSE");
    made.issue("below-alone", "below", "alone", "");
    for (chain, roots, outcome) in [
        ("below-namesake", "root", Neither("signature")),
        ("below-namesake namesake", "root", Neither("signature")),
        ("alone", "alone", PASSES),
        ("below-alone", "alone", Neither("is not an authority's")),
        ("old", "root", expired),
        ("old-root", "old-root", expired),
        ("below-old-root", "old-root", expired),
        ("below-old-middle old-middle", "root", expired),
        ("below-old-root", "old-root renewed", PASSES),
        ("sha512", "root", PASSES),
    ] {
        server.check_chain(chain, roots, outcome);
    }
    server.oracle.check(&[("{url}&channel_binding=require", PASSES)]);
}

#[rustfmt::skip]
#[test]
fn verify_full_matches_names_as_libpq_does() {
    let mut server = Server::start();
    server.made.issue("root", "root", "root", AUTHORITY);
    for (common_name, alternatives, passing, failing) in [
        ("cn.test", "DNS:a.test,DNS:B.test", "a.test b.TEST", "cn.test x.a.test a.test."),
        ("cn.test", "DNS:*.example.test,DNS:d*.test", "db.example.test", "example.test a.b.example.test db.test"),
        ("*.example.test", "email:a@example.test", "db.example.test", "example.test"),
        ("my_db", "IP:127.0.0.1,IP:::1", "my_db 127.0.0.1 0::1", "127.0.0.2"),
        ("127.0.0.1", "DNS:a.test,DNS:127.0.0.2", "127.0.0.1 127.0.0.2", "127.0.0.3"),
        ("127.0.0.1", "IP:127.0.0.2", "127.0.0.2", "127.0.0.1"),
    ] {
        server.made.issue("own", common_name, "root", &format!("subjectAltName={alternatives}"));
        server.present("own", "root");
        for (hosts, outcome) in [(passing, PASSES), (failing, OTHER_NAME)] {
            for host in hosts.split(' ') {
                server.oracle.check(&[(&format!("{{url}}&sslmode=verify-full&host={host}"), outcome)]);
            }
        }
    }
}
