use serde_json::{Value, json};

use super::*;
use crate::model::attempt::Failure;

fn read(kind: &Value) -> Failure {
    Failure::of(serde_json::from_value::<FailureKind>(kind.clone()).unwrap())
}

#[test]
fn a_stored_kind_keeps_its_form_code_advice_and_sentence() {
    let refused = json!({"io": {"step": "connect", "detail": "Connection refused"}});
    let cases = [
        (json!({"answered": {"status": 404}}), "http_4xx", Advice::Path, "the receiver answered 404"),
        (
            json!({"answered": {"status": 301}}),
            "redirect",
            Advice::Redirect,
            "the receiver answered 301, and redirects are not followed",
        ),
        (
            json!({"reported_in_body": {"status": 200, "reported": 502}}),
            "http_5xx",
            Advice::ServerError,
            "the receiver answered 200, with a body that reports the error 502",
        ),
        (json!({"request": refused}), "network", Advice::Network, "cannot connect: Connection refused"),
        (json!({"request": {"dns": "not_found"}}), "network", Advice::HostName, "the host name was not found"),
        (
            json!({"request": {"timed_out": {"stage": "resolving", "timeout": "1500ms"}}}),
            "network",
            Advice::HostName,
            "the host name could not be resolved: no name server answered within 1.5 s",
        ),
        (
            json!({"request": {"timed_out": {"stage": "http_request", "timeout": "10s"}}}),
            "timeout",
            Advice::Timeout,
            "the receiver did not answer within 10 s",
        ),
        (
            json!({"request": {"closed": {"client_certificate": "missing"}}}),
            "network",
            Advice::ClientCertificate,
            "the receiver closed the connection without an answer; it asks for a client certificate, and none is set",
        ),
        (
            json!({"request": {"tls": {"certificate": "expired"}}}),
            "tls",
            Advice::Tls,
            "the certificate has expired; renew it",
        ),
        (
            json!({"token_request": {"tunnel": {"unreachable": {"status": 502}}}}),
            "auth",
            Advice::TokenServerUnreachable,
            "no token could be fetched: the proxy could not reach the token server, and answered 502",
        ),
        (
            json!({"token": {"refused": {"status": 503, "complaint": null}}}),
            "auth",
            Advice::TokenServerBusy,
            "the token server answered 503",
        ),
        (
            json!({"token": {"refused_each_way": [["in_body", {"status": 400, "complaint": "no"}]]}}),
            "auth",
            Advice::Auth,
            "the token server answered 400: no (to the credentials in the body)",
        ),
        (json!({"credential": {"empty": {"file": "ca"}}}), "secret", Advice::Secret, "ca is empty"),
        (
            json!({"proxy_unusable": {"unreachable": refused}}),
            "network",
            Advice::Proxy,
            "the proxy cannot be used: cannot connect: Connection refused",
        ),
    ];
    for (kind, code, advice, reason) in cases {
        let failure = read(&kind);
        assert_eq!((failure.code.as_str(), failure.advice(), &*failure.reason()), (code, advice, reason));
        assert_eq!(serde_json::from_str::<Value>(&failure.stored_kind()).unwrap(), kind);
        assert_eq!(Failure::from_stored(failure.code, "other words".into(), Some(&failure.stored_kind())), failure);
    }
}

#[test]
fn the_words_of_a_library_or_a_server_do_not_choose_the_advice() {
    let io = json!({"request": {"io": {"step": "send", "detail": "proxy host name client certificate"}}});
    assert_eq!(read(&io).advice(), Advice::Network);
    assert_eq!(read(&json!({"token": {"refused": {"status": 400, "complaint": "code 503"}}})).advice(), Advice::Auth);
}

#[test]
fn a_tenant_reads_no_part_of_the_reason_for_a_blocked_address() {
    let blocked = RequestFailure::Blocked { address: BlockReason::Private, is_tenant_url: true };
    let of_token_server = Failure::of(FailureKind::TokenRequest(blocked.clone()));
    assert!(of_token_server.reason().starts_with("the token server has a private address"));
    assert_eq!(of_token_server.public().reason(), "the token server's address is not allowed");
    assert_eq!(Failure::of(blocked).public().reason(), "the receiver's address is not allowed");
    for reason in ["the receiver has a private address", "db.internal has the address 10.0.0.1", ""] {
        let old = Failure::from_stored(ErrorCode::Blocked, reason.into(), None);
        assert_eq!(old.reason(), reason);
        assert_eq!(old.public().reason(), "the receiver's address is not allowed");
    }
}

#[test]
fn a_row_without_a_kind_keeps_its_text_but_a_tenant_is_not_told_of_the_proxy() {
    let event = Failure::from_stored(ErrorCode::Network, "cannot connect".into(), None);
    assert_eq!(event.public().reason(), "cannot connect");
    let reason = "the proxy cannot be used: it does not answer";
    let test = Failure::from_stored(ErrorCode::Network, reason.into(), None);
    assert_eq!(test.reason(), reason);
    assert_eq!(test.public().reason(), "the sender cannot reach the network just now");
    let blocked = Failure::from_stored(ErrorCode::Blocked, "the token server has a private address".into(), None);
    assert_eq!(blocked.public().reason(), "the token server's address is not allowed");
}

#[test]
fn a_kind_that_cannot_be_used_leaves_the_text_for_the_operator() {
    for kind in [r#"{"later":{"a":1}}"#, r#"{"request":"later"}"#, r#"{"answered":{"status":500}}"#, ""] {
        let failure = Failure::from_stored(ErrorCode::Tls, "what it wrote".into(), Some(kind));
        assert_eq!(
            (failure.code, failure.advice(), &*failure.reason()),
            (ErrorCode::Tls, Advice::Tls, "what it wrote")
        );
        assert_eq!(failure.public().reason(), "the attempt failed");
        assert_eq!(Failure::from_stored(failure.code, failure.reason(), Some(&failure.stored_kind())), failure);
    }
}
