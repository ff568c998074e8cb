//! Token servers and receivers that depart from RFC 6749 and RFC 6750.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use super::{Issuer, form};
use crate::support::*;

/// Creates a subscription that gets its tokens from `server`, and returns its id.
fn subscribe(api: &Api, server: &Receiver, receiver: &Receiver) -> String {
    let client = json!({"tokenUrl": server.url(), "clientId": "app", "clientSecret": "hunter2+/="});
    let fields = json!({"repository": "r", "url": receiver.url(), "oauth2": client});
    api.post("/subscriptions", fields).expect(201)["id"].as_str().unwrap().to_owned()
}

fn token() -> Reply {
    Reply::new(200, &[], r#"{"access_token":"abc"}"#)
}

#[test]
fn a_token_that_the_receiver_may_have_refused_is_not_used_again() {
    let (worker, issuer) = (Worker::new().start(), Issuer::start(3600, false));
    let api = worker.api();
    issuer.receiver.answer(|it| Reply::status(if it.header("authorization") == "Bearer token-0" { 403 } else { 204 }));
    api.subscribe("hook", "releases", &issuer.receiver, json!({"oauth2": issuer.client(), "retry": never_again()}));
    api.publish("releases", "a");
    api.wait_subscription("hook", json!({"reason": "the receiver answered 403"}));
    api.act("hook", "retry");
    api.wait_cursor("hook", 1);
    assert_eq!((issuer.issued(), issuer.receiver.count()), (2, 2));

    for (status, body, new_tokens) in
        [(302, "", 1), (498, "", 1), (400, r#"{"error":"invalid_token"}"#, 1), (400, "bad event", 0), (503, "", 0)]
    {
        let before = issuer.issued();
        issuer.receiver.answer(move |_| Reply::new(status, &[], body));
        assert_eq!(api.act("hook", "test")["status"], status);
        issuer.receiver.answer_status(204);
        assert_eq!(api.act("hook", "test")["status"], 204);
        assert_eq!(issuer.issued() - before, new_tokens, "{status} {body}");
    }
}

#[test]
fn the_style_of_credentials_is_found_however_the_others_are_refused_and_is_remembered() {
    let (worker, receiver) = (Worker::new().start(), Receiver::with_status(403));
    let api = worker.api();
    let unencoded: fn(&Request) -> bool =
        |request| request.headers.get("authorization").is_some_and(|it| it[6..] == BASE64.encode("app:hunter2+/="));
    let in_body: fn(&Request) -> bool =
        |request| form(&request.body).get("client_secret").is_some_and(|secret| secret == "hunter2+/=");
    for (is_wanted, tries) in [(unencoded, 3), (in_body, 2)] {
        for status in [401, 200, 302, 404, 422, 500] {
            let refusal = Reply::new(status, &[], r#"{"error":"invalid_client"}"#);
            let server = Receiver::answering(move |it| if is_wanted(it) { token() } else { refusal.clone() });
            let id = subscribe(&api, &server, &receiver);
            for renewals in 0..2 {
                assert_eq!((&api.act(&id, "test")["status"], server.count()), (&json!(403), tries + renewals));
            }
        }
    }
}

#[test]
fn a_token_is_found_in_every_usual_form_of_response() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let api = worker.api();
    for body in [
        "access_token=abc&token_type=bearer&expires=300\n",
        "\u{feff}{\"access_token\":\"abc\"}",
        r#"{"access_token":"abc","token_type":"Application Access Token"}"#,
        r#"{"access_token":"abc","token_type":"jwt-bearer","expires_in":"3599"}"#,
        r#"{"access_token":"abc","token_type":"","error":null,"scope":["a"]}"#,
        r#"{"access_token":"abc","token_type":0,"expires_in":{}}"#,
        r#"{"accessToken":"abc","tokenType":"Bearer","expiresIn":300}"#,
        r#"{"access_token":"Bearer abc\n"}"#,
    ] {
        let server = Receiver::answering(move |_| Reply::new(201, &[("Content-Type", "text/plain")], body));
        assert_eq!(api.act(&subscribe(&api, &server, &receiver), "test")["status"], 204, "{body}");
        assert_eq!(receiver.requests().pop().unwrap().header("authorization"), "Bearer abc", "{body}");
    }
}

#[test]
fn each_different_refusal_is_shown_without_the_secret() {
    let (worker, receiver) = (Worker::new().start(), Receiver::start());
    let api = worker.api();
    let server = Receiver::answering(|request| match request.headers.get("authorization") {
        Some(basic) => Reply::new(401, &[], json!({"errorCode": "invalid_client", "message": basic}).to_string()),
        None => Reply::new(403, &[], r#"{"error":{"code":"access_denied","message":"No such audience."}}"#),
    });
    let id = subscribe(&api, &server, &receiver);
    assert_eq!(
        api.act(&id, "test")["reason"],
        "the token server answered 401: invalid_client: Basic *** (to HTTP Basic), \
         and 403: access_denied: No such audience (to the credentials in the body)"
    );

    // A server that is busy, or that has accepted the credentials, is not asked again.
    for (status, body) in [(503, ""), (429, ""), (400, "error=invalid_scope")] {
        let before = server.count();
        server.answer(move |_| Reply::new(status, &[], body));
        assert_has(api.act(&id, "test")["reason"].as_str().unwrap(), &format!("answered {status}"));
        assert_eq!(server.count() - before, 1);
    }
}
