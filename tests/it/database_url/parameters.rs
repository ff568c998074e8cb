//! The URL's grammar, the `PG…` variables and the password file.

use std::process::Command;

use crate::support::oracle::Outcome::*;
use crate::support::oracle::{ODD_PREFIX, Oracle};
use crate::support::postgres::program;
use crate::support::*;

#[rustfmt::skip]
#[test]
fn a_url_leads_to_the_server_that_it_does_for_psql() {
    let mut oracle = Oracle::new();
    let _servers = [oracle.server("one"), oracle.server("two")];
    oracle.define("url", oracle.expand("postgres://app:{pw}@127.0.0.1:{one}/app"));
    oracle.define("odd", ODD_PREFIX);
    oracle.define("sockets", oracle.expand("{dir}/sockets").replace('/', "%2F"));
    oracle.check(&[
        ("{url}", Both("server=one user=app db=app via=plain name=default")),
        ("postgresql://app:{pw}@localhost:{one}", Both("db=app")),
        ("postgres://app:{pw}@[127.0.0.1]:{one}/?", Both("db=app")),
        ("postgres://app:{pw}@127.0.0.1:{one}?dbname=other&", Both("db=other")),
        ("postgres://%61pp:{pw}@127%2e0.0.1:{one}/%6Fther?%61pplication_name=a+b%26c#d", Both("db=other name=a+b&c#d")),
        ("postgres://odd:{odd}{pw}@127.0.0.1:{one}/app", Both("user=odd")),
        ("postgres://odd:{odd}{pw}@127.0.0.1:{one}/app?sslmode=require", Neither("does not support TLS")),
        ("postgres://127.0.0.1:{one}/app?user=app&password={pw}&application_name=a@b", Both("name=a@b")),
        // The query overrides the rest, and the last of a name counts.
        ("{url}?port={two}", Both("server=two")),
        ("{url}?port={two}&port={one}", Both("server=one")),
        ("{url}?user=scram&dbname=other", Both("user=scram db=other")),
        ("{url}?host={dir}/sockets", Both("server=one via=socket")),
        ("{url}?host=db.invalid&hostaddr=127.0.0.1", Both("server=one via=plain")),
        ("{url}?sslmode=require&sslmode=disable", Both("via=plain")),
        ("{url}?sslmode=disable&ssl=true", Neither("does not support TLS")),
        ("{url}?requiressl=1", Neither("does not support TLS")),
        // Sockets.
        ("postgres://app:{pw}@{sockets}:{two}/app", Both("server=two via=socket")),
        ("{url}?host={sockets}&sslmode=require", Both("via=socket")),
        ("{url}?host={sockets}&sslmode=verify-ca", Both("via=socket")),
        ("{url}?host={sockets}&requirepeer=root", Neither("requirepeer")),
        ("{url}?requirepeer=root", Both("via=plain")),
        // Mistakes.
        ("{url}?sslmod=require", Neither("\"sslmod\" is unknown")),
        ("{url}?SSLMODE=require", Neither("\"SSLMODE\" is unknown")),
        ("{url}?ssl=1", Neither("\"ssl\" is unknown")),
        ("{url}?sslmode", Neither("not name=value")),
        ("{url}?sslmode=disable&&keepalives=1", Neither("not name=value")),
        ("{url}?application_name=a?sslmode=require", Neither("%3D")),
        ("{url}?sslmode=", Neither("sslmode must be one of")),
        ("{url}?sslmode=Require", Neither("sslmode must be one of")),
        ("{url}?application_name=100%", Neither("%25")),
        ("{url}?application_name=%00", Neither("%00")),
        ("{url}?port=65536", Neither("port must be a number")),
        ("{url}?port={one},{two}", Neither("port needs one entry")),
        ("{url}?hostaddr=localhost", Neither("hostaddr must be an IP address")),
        ("{url}?hostaddr=127.0.0.1,127.0.0.1", Neither("hostaddr needs one entry")),
        ("{url}?connect_timeout=5s", Neither("connect_timeout must be a whole number")),
        ("{url}?password=wrong{pw}", Neither("password authentication failed")),
        ("{url}?dbname=absent", Neither("does not exist")),
        // Parameters that change nothing here.
        ("{url}?gssencmode=disable&krbsrvname=x&sslcompression=0&client_encoding=UTF8&sslpassword=x", Both("")),
        ("{url}?keepalives_idle=60&keepalives_interval=9&keepalives_count=3&tcp_user_timeout=9000", Both("")),
        ("{url}?keepalives=0&connect_timeout=0&replication=false&target_session_attrs=primary", Both("")),
        ("{url}?load_balance_hosts=random&sslcertmode=allow&max_protocol_version=latest", Hookrail("")),
        // What we do not support is refused by name.
        ("{url}?gssencmode=require", Neither("gssencmode is not supported")),
        ("{url}?require_auth=scram-sha-256", Neither("require_auth is not supported")),
        ("{url}?sslcertmode=require", Neither("sslcertmode is not supported")),
        ("{url}?replication=database", Neither("replication is not supported")),
    ]);
}

#[rustfmt::skip]
#[test]
fn variables_and_the_password_file_fill_in_what_the_url_leaves_out() {
    let mut oracle = Oracle::new();
    let _servers = [oracle.server("one"), oracle.server("two")];
    oracle.define("url", oracle.expand("postgres://app:{pw}@127.0.0.1:{one}/app"));
    oracle.define("bare", oracle.expand("postgres://app@127.0.0.1:{one}/app"));
    oracle.write("home/.pgpass", 0o600, "# note\r\n\r\n*:{two}:*:*:wrong\r\n127.0.0.1:{one}:app:app:{pw}\r\n*:*:*:*:wrong");
    oracle.write("escaped", 0o600, "*:*:*:o\\dd:a?b#+\\:\\\\é{pw}:rest\n");
    oracle.write("named", 0o600, "127.0.0.1:*:*:*:wrong\ndb.invalid:*:*:*:{pw}\n{dir}/sockets:*:*:*:{pw}\n");
    oracle.write("marked", 0o600, "\u{feff}*:*:*:*:{pw}\n");
    oracle.write("shared", 0o640, "*:*:*:*:{pw}\n");
    oracle.write(".pg_service.conf", 0o600, "[db]\napplication_name=served\n");
    oracle.check(&[
        ("PGHOST=127.0.0.1; PGPORT={two}; PGUSER=app; PGPASSWORD={pw}; PGDATABASE=other; postgres://", Both("server=two db=other")),
        ("PGHOST={dir}/sockets; PGPORT={two}; PGUSER=odd; PGPASSWORD=x; PGDATABASE=other; {url}", Both("server=one user=app db=app via=plain")),
        ("PGPORT={two}; PGDATABASE=other; PGPASSWORD={pw}; postgres://app:@127.0.0.1:/", Both("server=two db=other")),
        ("PGHOSTADDR=127.0.0.1; {url}?host={dir}/sockets", Both("via=plain")),
        ("PGHOSTADDR=127.0.0.1; PGDATABASE=other; {url}?host={dir}/sockets&hostaddr=&dbname=", Both("via=socket db=app")),
        ("PGAPPNAME=mine; {url}?fallback_application_name=spare", Both("name=mine")),
        ("PGAPPNAME=mine; {url}?application_name=given", Both("name=given")),
        ("PGSSLMODE=require; {url}", Neither("does not support TLS")),
        ("PGSSLMODE=require; {url}?sslmode=disable", Both("via=plain")),
        ("PGSSLMODE=; {url}", Neither("PGSSLMODE must be one of")),
        ("PGREQUIRESSL=1; {url}", Neither("does not support TLS")),
        ("PGREQUIRESSL=1; PGSSLMODE=prefer; {url}", Both("via=plain")),
        ("PGREQUIRESSL=0; {url}", Both("via=plain")),
        ("PGCHANNELBINDING=require; {url}?user=scram", Neither("channel binding")),
        ("PGCONNECT_TIMEOUT=soon; {url}", Neither("PGCONNECT_TIMEOUT must be")),
        ("PGTARGETSESSIONATTRS=standby; {url}", Neither("PGTARGETSESSIONATTRS must be")),
        ("PGGSSENCMODE=require; {url}", Neither("PGGSSENCMODE is not supported")),
        ("PGREQUIREPEER=root; {url}?host={dir}/sockets", Neither("requirepeer")),
        ("PGSERVICE=db; {url}", OnlyPsql("PGSERVICE is not supported")),
        ("{url}?service=db", OnlyPsql("service is not supported")),
        // The user's options apply, but cannot undo ours.
        ("PGOPTIONS=-c search_path=one -c enable_seqscan=on; {url}", Both("search_path=one seqscan=off")),
        ("PGOPTIONS=-c search_path=one; {url}?options=--search-path%3Dtwo%5C", Both("search_path=two seqscan=off")),
        ("PGOPTIONS=-c default_transaction_isolation=serializable; {url}", Both("isolation=read committed")),
        ("PGOPTIONS=-c nonsense=1; {url}", Neither("nonsense")),
        // The password file.
        ("{bare}", Neither("asks for a password")),
        ("HOME={dir}/home; {bare}", Both("user=app")),
        ("HOME={dir}/home; PGPASSWORD=; {bare}", Both("user=app")),
        ("HOME={dir}/home; PGPASSWORD=wrong; {bare}", Neither("password authentication failed")),
        ("HOME={dir}/home; {bare}?dbname=other", Neither("password authentication failed")),
        ("PGPASSFILE={dir}/escaped; {bare}?user=odd", Both("user=odd")),
        ("PGPASSFILE={dir}/escaped; {bare}", Neither("has none for this connection")),
        ("{bare}?passfile={dir}/named&host=db.invalid&hostaddr=127.0.0.1", Both("via=plain")),
        ("{bare}?passfile={dir}/named&host={dir}/sockets", Both("via=socket")),
        ("{bare}?passfile={dir}/marked", Hookrail("user=app")),
        ("{bare}?passfile={dir}/shared", Neither("chmod 600")),
    ]);
}

#[test]
fn the_private_database_is_not_misled_by_variables_meant_for_another_server() {
    let closed = Receiver::closed();
    let worker = Worker::with_private_database()
        .env("PGHOSTADDR", "127.0.0.1")
        .env("PGPORT", closed.address.port())
        .env("PGUSER", "other")
        .env("PGDATABASE", "other")
        .env("PGSSLMODE", "verify-full")
        .env("PGSERVICE", "absent");
    worker.cli(&["migrate"]).ok();
    let worker = worker.start();
    assert_eq!(worker.api().publish("releases", "a"), 1);
    worker.cli(&["check"]).ok();

    let (psql, count) = (program("psql"), "SELECT count(*) FROM hookrail.events");
    let script = format!("{} \"$DATABASE_URL\" -XAtc '{count}'", psql.display());
    assert_eq!(worker.cli(&["database-url", "--", "sh", "-c", &script]).ok(), "1\n");
    let url = worker.cli(&["database-url"]).ok();
    let mut psql = Command::new(psql);
    assert_eq!(
        run(psql.env("PGPORT", closed.address.port().to_string()).args([url.trim(), "-XAtc", count])).ok(),
        "1\n"
    );
}
