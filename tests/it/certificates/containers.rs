//! Certificates and keys in the files that authorities hand out, and as people put them together.

use std::process::Command;

use super::{certificates, demanding, result};
use crate::support::node::NodeReceiver;
use crate::support::openssl::{AUTHORITY, Certificates};
use crate::support::process::Ran;
use crate::support::*;

/// Answers the questions for a password that the tools would put to a person.
const WITH_PASSWORDS: &str = r#"
    openssl() { tool=$1; shift; command openssl "$tool" -passin pass:hunter2 "$@"; }
    keytool() { command keytool "$@" -srcstorepass hunter2 -deststorepass hunter2; }
"#;

/// A receiver that knows only `ca`, and the client `deep`, which gets in only with the intermediate `middle`.
struct Bank {
    worker: Worker,
    made: Certificates,
    receiver: NodeReceiver,
}

impl Bank {
    fn start() -> Self {
        let worker = Worker::new().start();
        let made = certificates(&worker);
        made.issue("other", "other", "other", AUTHORITY);
        made.issue("middle", "middle", "ca", AUTHORITY);
        made.issue("deep", "deep", "middle", "extendedKeyUsage=clientAuth");
        let receiver = demanding(&made, json!({}));
        worker.api().post("/subscriptions", json!({"id": "hook", "repository": "r", "url": receiver.url})).expect(201);
        Self { worker, made, receiver }
    }

    #[track_caller]
    fn shell(&self, script: &str) {
        run(Command::new("sh").current_dir(self.worker.root()).args(["-ec", script])).ok();
    }

    fn set(&self, [ca, certificate, key]: [&str; 3]) -> Ran {
        let edit =
            ["subscription", "edit", "hook", "--ca", ca, "--client-certificate", certificate, "--client-key", key];
        run(self.worker.command(&edit).current_dir(self.worker.root()))
    }

    #[track_caller]
    fn assert_gets_in(&self, id: &str) {
        assert_has(&result(&self.worker.api(), id), "deep ");
    }
}

#[test]
fn files_that_were_joined_without_a_newline_are_read_whole() {
    let bank = Bank::start();
    let join = |names: &[&str]| String::from_iter(names.iter().map(|name| bank.made.read(name).trim().to_owned()));
    let (authorities, client) = (join(&["other.crt", "ca.crt"]), join(&["deep.crt", "middle.crt", "deep.key"]));
    let fields = json!({"ca": authorities, "clientCertificate": {"certificate": client, "key": client}});
    bank.worker.api().patch("/subscriptions/hook", fields).expect(200);
    bank.assert_gets_in("hook");

    let (authorities, client) = (bank.worker.write("roots.pem", authorities), bank.worker.write("client.pem", client));
    bank.set(["roots.pem", "client.pem", "client.pem"]).ok();
    bank.assert_gets_in("hook");

    for variable in ["HOOKRAIL_CA_FILE", "SSL_CERT_FILE"] {
        let worker = Worker::new().env(variable, authorities.display());
        let fields = json!({"url": bank.receiver.url, "clientCertificate": {"certificate": client, "key": client}});
        worker.declare(&[worker.entry("hook", "r", &Receiver::closed(), fields)]);
        let worker = worker.start();
        worker.wait_started("hook");
        assert_has(&result(&worker.api(), "hook"), "deep ");
    }
}

#[test]
fn a_container_without_a_password_is_read() {
    let bank = Bank::start();
    bank.shell(
        "bundle() { openssl crl2pkcs7 -nocrl -certfile $2.crt -certfile $3.crt -out $1.p7b
                    openssl pkcs7 -in $1.p7b -outform DER -out $1.p7c
                    sed s/PKCS7/CERTIFICATE/ $1.p7b > $1.windows
                    grep -v -e ----- $1.p7b > $1.base64; }
         bundle roots other ca
         bundle chain middle deep
         grep -v -e ----- deep.key > key.base64",
    );
    for kind in ["p7b", "p7c", "windows", "base64"] {
        bank.set([&format!("roots.{kind}"), &format!("chain.{kind}"), "key.base64"]).ok();
        bank.assert_gets_in("hook");
    }
}

#[test]
fn any_other_container_is_named_with_a_command_that_converts_it() {
    let bank = Bank::start();
    bank.shell(
        "cat deep.crt middle.crt > chain.crt
         pack() { openssl pkcs12 -export -in chain.crt -inkey deep.key -passout pass:hunter2 \"$@\"; }
         pack -out client.p12
         pack -legacy -out windows.pfx
         base64 < client.p12 | sed 's/$/\\r/' > vault.txt
         keytool -importkeystore -srckeystore client.p12 -destkeystore client.jks -deststoretype JKS \
             -srcstorepass hunter2 -deststorepass hunter2
         openssl pkcs8 -topk8 -in deep.key -passout pass:hunter2 -out locked.key
         openssl pkcs8 -topk8 -in deep.key -passout pass:hunter2 -outform DER -out locked.der
         openssl ec -in deep.key -aes256 -passout pass:hunter2 -out traditional.key
         for name in other ca; do openssl x509 -in $name.crt -addtrust serverAuth; done > trusted.crt
         gzip < chain.crt > chain.gz",
    );
    for (files, name) in [
        (["ca.crt", "client.p12", "client.p12"], "PKCS#12"),
        (["ca.crt", "chain.crt", "windows.pfx"], "PKCS#12"),
        (["ca.crt", "vault.txt", "vault.txt"], "PKCS#12"),
        (["ca.crt", "client.jks", "client.jks"], "Java keystore"),
        (["ca.crt", "chain.crt", "locked.key"], "is encrypted"),
        (["ca.crt", "chain.crt", "locked.der"], "is encrypted"),
        (["ca.crt", "chain.crt", "traditional.key"], "is encrypted"),
        (["trusted.crt", "chain.crt", "deep.key"], "TRUSTED CERTIFICATE"),
    ] {
        let error = bank.set(files).fails(1);
        assert_has(&error, name);
        let refused = files.into_iter().find(|file| error.contains(file)).unwrap();
        let command = error.split('`').nth(1).unwrap().replace("FILE", refused);
        bank.shell(&format!("{WITH_PASSWORDS}\nrm -f new.pem\n{command}"));
        bank.set(files.map(|file| if file == refused { "new.pem" } else { file })).ok();
        bank.assert_gets_in("hook");
    }
    assert_has(&bank.set(["ca.crt", "deep.csr", "deep.key"]).fails(1), "a request for one");
    assert_has(&bank.set(["ca.crt", "chain.gz", "deep.key"]).fails(1), "is an archive");

    let (file, worker) = (bank.worker.root().join("client.p12"), Worker::new());
    let fields = json!({"url": bank.receiver.url, "clientCertificate": {"certificate": file, "key": file}});
    worker.declare(&[worker.entry("hook", "r", &Receiver::closed(), fields)]);
    assert_has(&worker.cli(&["check"]).fails(1), "clientCertificate.certificate is a PKCS#12 file");
    assert_has(&worker.env("HOOKRAIL_CA_FILE", file.display()).refuses_to_start(), "client.p12: it is a PKCS#12 file");
}
