//! Several hosts, and poolers.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};

use crate::crashes::assert_whole;
use crate::support::middlebox::{BlackHole, Middlebox};
use crate::support::oracle::Oracle;
use crate::support::oracle::Outcome::*;
use crate::support::postgres::{as_server_user, program};
use crate::support::proxy::Proxy;
use crate::support::*;

#[rustfmt::skip]
#[test]
fn hosts_are_tried_in_order_until_one_takes_writes() {
    let mut oracle = Oracle::new();
    let [_one, mut two, mut stopped] = ["one", "two", "standby"].map(|name| oracle.server(name));
    two.stop();
    std::fs::write(two.data().join("pg_hba.conf"), "host all scram all reject\nhost all all all password\n").unwrap();
    two.resume();
    stopped.stop();
    std::fs::write(stopped.data().join("standby.signal"), "").unwrap();
    let mut postgres = as_server_user(program("postgres"));
    let mut standby = Process::start(postgres.arg("-D").arg(stopped.data()).args(["-p", &stopped.port.to_string()]));
    standby.wait_line("ready to accept read-only connections");

    let (closed, silent, hole) = (Receiver::closed(), Middlebox::silent(), BlackHole::start());
    let empty = Middlebox::balancer(Arc::default());
    let starting = Middlebox::refusing_options(two.port, "57P03");
    oracle.define("starting", starting.port);
    for (name, port) in [("closed", closed.address.port()), ("silent", silent.port), ("hole", hole.port), ("empty", empty.port)] {
        oracle.define(name, port);
    }
    oracle.define("pair", oracle.expand("postgres://app:{pw}@/app?host=127.0.0.1,127.0.0.1"));
    oracle.define("single", oracle.expand("postgres://app:{pw}@127.0.0.1/app"));
    oracle.check(&[
        ("postgres://app:{pw}@127.0.0.1:{two},127.0.0.1:{one}/app", Both("server=two")),
        ("postgres://app:{pw}@127.0.0.1:{closed},localhost:{one}/app", Both("server=one")),
        ("{single}?host={dir}/absent,127.0.0.1&port={one}", Both("server=one via=plain")),
        ("{pair}&port={silent},{one}&connect_timeout=2", Both("server=one")),
        ("PGCONNECT_TIMEOUT=2; {pair}&port={hole},{one}", Both("server=one")),
        ("{pair}&port={empty},{one}", Hookrail("server=one")),
        ("{pair}&port={starting},{one}&options=-e", Both("server=one")),
        ("{pair}&port={starting},{one}&options=-e&sslmode=allow", Both("server=one")),
        ("{pair}&port={closed},{silent}&connect_timeout=2", Neither("no connection within 2 s")),
        // A server that refuses the login ends the search.
        ("{pair}&port={two},{one}&user=scram", Neither("pg_hba.conf rejects")),
        // Standbys.
        ("{pair}&port={standby},{one}&target_session_attrs=read-write", Both("server=one")),
        ("{pair}&port={standby},{one}&target_session_attrs=primary", Both("server=one")),
        ("{pair}&port={standby},{one}", Hookrail("server=one")),
        ("{pair}&port={standby},{closed}", Neither("the server is a standby")),
        ("{single}?port={standby}&target_session_attrs=primary", Neither("the server is a standby")),
        ("{single}?port={standby}", Neither("read-only")),
        ("{pair}&port={standby},{one}&target_session_attrs=read-only", Neither("since Hookrail writes")),
    ]);
    standby.signal(Signal::SIGQUIT);
    standby.wait();
}

#[test]
fn a_silent_first_host_is_waited_for_only_once() {
    let (database, receiver, silent) = (Database::new(), Receiver::start(), Middlebox::silent());
    let url = database.url().replace('@', &format!("@127.0.0.1:{},", silent.port));
    let worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", url).start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    worker.api().publish_many("releases", 20);
    assert_whole(&receiver, 20, 0);
    assert_eq!(silent.connections(), 1);
}

#[test]
fn a_worker_goes_back_to_the_first_host_when_the_one_that_worked_is_gone() {
    let (database, receiver) = (Database::new(), Receiver::start());
    let backend = Arc::new(AtomicU16::new(0));
    let (first, second) = (Middlebox::balancer(backend.clone()), Proxy::to(database.port));
    let url = database.url_through(second.port).replace('@', &format!("@127.0.0.1:{},", first.port));
    let worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", url).start();
    worker.api().subscribe("hook", "releases", &receiver, json!({}));
    backend.store(database.port, Ordering::Relaxed);
    drop(second);
    database.connect().publish("releases", "a");
    assert_whole(&receiver, 1, 1);
}

#[test]
fn a_pooler_may_refuse_startup_options_with_any_of_the_usual_codes() {
    for code in ["08P01", "0A000", "XX000"] {
        let (database, receiver) = (Database::new(), Receiver::start());
        let pooler = Middlebox::refusing_options(database.port, code);
        let url = database.url_through(pooler.port);
        let worker = Worker::on(&database).env("HOOKRAIL_DATABASE_URL", &url).start();
        worker.api().subscribe("hook", "releases", &receiver, json!({}));
        worker.api().publish_many("releases", 5);
        assert_whole(&receiver, 5, 0);

        // The user's own options are not dropped in silence.
        let refusal = run(hookrail().env("PGOPTIONS", "-c role=other").args(["migrate", "--database-url", &url]));
        assert_has(&refusal.fails(1), "options are not supported");
    }
}
