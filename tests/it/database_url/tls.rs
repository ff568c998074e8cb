//! `sslmode`, the files in `~/.postgresql`, and client certificates.

use crate::support::middlebox::Middlebox;
use crate::support::openssl::{AUTHORITY, Certificates};
use crate::support::oracle::Oracle;
use crate::support::oracle::Outcome::*;
use crate::support::*;

/// Returns a server whose certificate is for 127.0.0.1 and comes from `ours`, which its clients' must too.
fn tls_server(oracle: &mut Oracle) -> (Cluster, Certificates) {
    let (mut cluster, made) = (oracle.server("tls"), Certificates::in_directory(oracle.directory()));
    made.issue("ours", "ours", "ours", AUTHORITY);
    made.issue("other", "other", "other", AUTHORITY);
    made.issue("server", "server", "ours", "subjectAltName=IP:127.0.0.1");
    oracle.write("clients.crt", 0o644, &made.pem("ours"));
    cluster.configure(&oracle.expand("ssl_ca_file = '{dir}/clients.crt'"));
    cluster.use_tls(&made.identity("server"));
    oracle.define("url", oracle.expand("postgres://app:{pw}@127.0.0.1:{tls}/app"));
    (cluster, made)
}

#[rustfmt::skip]
#[test]
fn sslmode_verifies_as_much_as_it_says() {
    let mut oracle = Oracle::new();
    let ((mut cluster, made), plain) = (tls_server(&mut oracle), oracle.server("plain"));
    let direct = Middlebox::direct_tls(plain.port, &made.identity("server"));
    oracle.define("direct", direct.port);
    for (home, root) in [("good", "ours"), ("bad", "other"), ("listing", "ours")] {
        oracle.write(&format!("{home}/.postgresql/root.crt"), 0o644, &made.pem(root));
    }
    oracle.write("listing/.postgresql/root.crl", 0o644, "");
    oracle.write("windows.crt", 0o644, &format!("\u{feff}{}\n", made.pem("other ours")).replace('\n', "\r\n"));
    oracle.write("empty.crt", 0o644, "");
    oracle.write("joined.crt", 0o644, &format!("{}{}", made.pem("other").trim(), made.pem("ours")));
    oracle.check(&[
        ("{url}", Both("via=TLSv1.3")),
        ("{url}?sslmode=disable", Both("via=plain")),
        ("{url}?sslmode=allow", Both("via=plain")),
        ("{url}?sslmode=allow&user=only_tls", Both("via=TLSv1.3")),
        ("{url}?sslmode=disable&user=only_tls", Neither("pg_hba.conf rejects")),
        ("{url}?sslmode=prefer&user=no_tls", Both("via=plain")),
        ("{url}?sslmode=require&user=no_tls", Neither("pg_hba.conf rejects")),
        ("{url}?sslmode=prefer&sslrootcert={dir}/other.crt", OnlyPsql("not among the root certificates")),
        ("{url}?sslmode=prefer&sslrootcert={dir}/other.crt&user=only_tls", Neither("not among the root certificates")),
        ("{url}?sslmode=prefer&sslrootcert={dir}/empty.crt&port={plain}", Both("via=plain")),
        ("{url}?sslmode=prefer&sslrootcert={dir}/empty.crt", OnlyPsql("holds no certificate")),
        ("{url}?ssl=true&sslsni=0", Both("via=TLSv1.3")),
        ("{url}?sslmode=require&sslrootcert={dir}/other.crt", Neither("not among the root certificates")),
        ("{url}?sslmode=require&sslrootcert={dir}/absent.crt", OnlyPsql("cannot use sslrootcert")),
        ("{url}?sslmode=verify-ca", Neither("needs a root certificate")),
        ("{url}?sslmode=verify-ca&sslrootcert=", Neither("needs a root certificate")),
        ("{url}?sslmode=verify-ca&sslrootcert={dir}/ours.crt&host=localhost", Both("via=TLSv1.3")),
        ("{url}?sslmode=verify-ca&sslrootcert={dir}/ours.crt&port={plain}", Neither("does not support TLS")),
        ("{url}?sslmode=verify-ca&sslrootcert={dir}/other.crt", Neither("not among the root certificates")),
        ("{url}?sslmode=verify-full&sslrootcert={dir}/ours.crt", Both("via=TLSv1.3")),
        ("{url}?sslmode=verify-full&sslrootcert={dir}/windows.crt", Both("via=TLSv1.3")),
        ("{url}?sslmode=verify-full&sslrootcert={dir}/joined.crt", Hookrail("via=TLSv1.3")),
        ("{url}?sslmode=verify-full&sslrootcert={dir}/ours.crt&host=localhost", Neither("not valid for name")),
        ("{url}?sslmode=verify-full&sslrootcert={dir}/ours.crt&host=&hostaddr=127.0.0.1", Neither("needs a host")),
        ("{url}?sslmode=require&host=&hostaddr=127.0.0.1", Both("via=TLSv1.3")),
        ("PGSSLMODE=verify-full; PGSSLROOTCERT={dir}/ours.crt; {url}", Both("via=TLSv1.3")),
        ("PGSSLROOTCERT={dir}/other.crt; {url}?sslmode=require", Neither("not among the root certificates")),
        // The default root file.
        ("HOME={dir}/good; {url}?sslmode=verify-full", Both("via=TLSv1.3")),
        ("HOME={dir}/bad; {url}?sslmode=require", Neither("not among the root certificates")),
        ("HOME={dir}/bad; {url}?sslmode=require&sslrootcert={dir}/ours.crt", Both("via=TLSv1.3")),
        // The system's roots, which SSL_CERT_FILE replaces.
        ("{url}?sslmode=verify-full", Neither("not among the root certificates")),
        ("SSL_CERT_FILE={dir}/ours.crt; {url}?sslmode=verify-full", Hookrail("via=TLSv1.3")),
        ("SSL_CERT_FILE={dir}/ours.crt; {url}?sslrootcert=system", Hookrail("via=TLSv1.3")),
        ("SSL_CERT_FILE={dir}/ours.crt; {url}?sslrootcert=system&sslmode=verify-ca", Neither("needs sslmode=verify-full")),
        ("SSL_CERT_FILE={dir}/ours.crt; {url}?sslmode=verify-ca", Neither("needs a root certificate")),
        ("SSL_CERT_FILE={dir}/ours.crt; HOME={dir}/bad; {url}?sslmode=verify-full", Neither("not among the root")),
        // Revocation lists.
        ("HOME={dir}/listing; {url}?sslmode=verify-ca", OnlyPsql("root.crl exists")),
        ("HOME={dir}/good; PGSSLCRL={dir}/empty.crt; {url}?sslmode=verify-ca", OnlyPsql("PGSSLCRL is set")),
        ("HOME={dir}/good; {url}?sslmode=verify-ca&sslcrldir={dir}", Neither("sslcrldir is set")),
        // Versions, channel binding and negotiation.
        ("{url}?ssl_max_protocol_version=tlsv1.2&ssl_min_protocol_version=TLSv1", Both("via=TLSv1.2")),
        ("{url}?sslmode=require&ssl_max_protocol_version=TLSv1.1", Neither("ssl_max_protocol_version must be")),
        ("{url}?user=scram&channel_binding=require", Both("via=TLSv1.3")),
        ("{url}?user=scram&channel_binding=disable", Both("via=TLSv1.3")),
        ("{url}?channel_binding=require", Neither("channel binding")),
        ("HOME={dir}/good; {url}?port={direct}&sslmode=verify-full&sslnegotiation=direct", Hookrail("server=plain")),
        ("{url}?sslnegotiation=direct", Neither("needs sslmode=require")),
    ]);

    cluster.configure("ssl_max_protocol_version = 'TLSv1.2'");
    cluster.use_tls(&made.identity("server"));
    oracle.check(&[
        ("{url}?sslmode=require", Both("via=TLSv1.2")),
        ("PGSSLMINPROTOCOLVERSION=TLSv1.3; {url}?sslmode=require", Neither("handshake failed")),
    ]);

    // Where only OpenSSL can encrypt, `prefer` must not leave Hookrail with plain text.
    cluster.configure("ssl_ciphers = 'ECDHE-ECDSA-AES128-SHA256'");
    cluster.use_tls(&made.identity("server"));
    oracle.check(&[("{url}", OnlyPsql("handshake failed"))]);
}

#[rustfmt::skip]
#[test]
fn a_client_certificate_logs_in() {
    let mut oracle = Oracle::new();
    let (_cluster, made) = tls_server(&mut oracle);
    oracle.define("holder", oracle.expand("postgres://holder@127.0.0.1:{tls}/app?sslmode=require"));
    made.openssl("req -new -nodes -text -out client.csr -keyout client.key -subj /CN=holder");
    made.openssl("x509 -req -in client.csr -text -days 30 -CA ours.crt -CAkey ours.key -CAcreateserial -out client.crt");
    made.openssl("pkcs8 -topk8 -nocrypt -in client.key -outform DER -out client.der");
    made.openssl("rsa -traditional -in client.key -out traditional.key");
    made.openssl("pkey -aes256 -passout pass:phrase -in client.key -out encrypted.key");
    made.issue("middle", "middle", "ours", AUTHORITY);
    made.issue("deep", "holder", "middle", "extendedKeyUsage=clientAuth");
    made.issue("stranger", "holder", "other", "");
    oracle.write("chain.crt", 0o644, &made.pem("deep middle"));
    oracle.write("bundle.crt", 0o644, &made.pem("middle ours"));
    oracle.write("both.pem", 0o600, &(made.read("client.key") + &made.pem("client")).replace('\n', "\r\n"));
    oracle.write("joined.pem", 0o600, &["middle.crt", "deep.crt", "deep.key"].map(|it| made.read(it).trim().to_owned()).concat());
    made.openssl("pkcs12 -export -in client.crt -inkey client.key -passout pass:phrase -out client.p12");
    oracle.write("open.key", 0o644, &made.read("client.key"));
    oracle.write("home/.postgresql/postgresql.crt", 0o644, &made.pem("client"));
    oracle.write("home/.postgresql/postgresql.key", 0o600, &made.read("client.key"));
    oracle.define("client", oracle.expand("{holder}&sslcert={dir}/client.crt"));
    let logs_in = Both("user=holder cert=/CN=holder");
    oracle.check(&[
        ("{holder}", Neither("requires a valid client certificate")),
        ("{client}&sslkey={dir}/client.key", logs_in),
        ("{client}&sslkey={dir}/client.key&ssl_max_protocol_version=TLSv1.2", logs_in),
        ("{client}&sslkey={dir}/client.der", logs_in),
        ("{client}&sslkey={dir}/traditional.key&sslpassword=unused", logs_in),
        ("{holder}&sslcert={dir}/both.pem&sslkey={dir}/both.pem", logs_in),
        ("{holder}&sslcert={dir}/joined.pem&sslkey={dir}/joined.pem", Hookrail("user=holder cert=/CN=holder")),
        ("{holder}&sslcert={dir}/client.p12&sslkey={dir}/client.p12", Neither("convert it with `openssl pkcs12")),
        ("PGSSLCERT={dir}/chain.crt; PGSSLKEY={dir}/deep.key; {holder}", logs_in),
        ("{holder}&sslcert={dir}/deep.crt&sslkey={dir}/deep.key&sslrootcert={dir}/bundle.crt", logs_in),
        ("HOME={dir}/home; {holder}", logs_in),
        ("HOME={dir}/home; {holder}&sslcertmode=disable", Neither("requires a valid client certificate")),
        ("HOME={dir}/home; {url}?sslcert={dir}/absent.crt", Both("via=TLSv1.3 cert=none")),
        ("{client}", Neither("cannot use sslkey")),
        ("{client}&sslkey={dir}/deep.key", Neither("is not the key of sslcert")),
        ("{client}&sslkey={dir}/open.key", Neither("chmod 600")),
        ("{client}&sslkey={dir}/encrypted.key&sslpassword=phrase", OnlyPsql("sslpassword is not supported")),
        ("{holder}&sslcert={dir}/stranger.crt&sslkey={dir}/stranger.key", Neither("error communicating with the server")),
    ]);
}

#[test]
fn a_worker_uses_replaced_certificates_without_a_restart() {
    let mut oracle = Oracle::new();
    let ((mut cluster, made), receiver) = (tls_server(&mut oracle), Receiver::start());
    let database = cluster.database();
    let rules = format!("hostssl all {} all cert\nhost all postgres all password\n", database.name);
    std::fs::write(cluster.data().join("pg_hba.conf"), rules).unwrap();
    database.superuser().run("ALTER EVENT TRIGGER report DISABLE");
    let mut renew = |authority| {
        made.issue("server", "127.0.0.1", authority, "");
        made.issue("client", &database.name, authority, "");
        oracle.write("clients.crt", 0o644, &made.pem(authority));
        cluster.use_tls(&made.identity("server"));
    };
    renew("ours");
    let files = "sslrootcert={dir}/clients.crt&sslcert={dir}/client.crt&sslkey={dir}/client.key";
    let url = format!("{}?sslmode=verify-full&{}", database.url(), oracle.expand(files));
    let worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", url).start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));

    renew("other");
    database.superuser().publish("releases", "after");
    assert_eq!(receiver.wait_accepted(1).action(), "after");
}
