//! The header `Idempotency-Key`.

use crate::support::http::{self, Response};
use crate::support::*;

const EVENTS: &str = "/repositories/releases/events";

fn publish_with(api: &Api, keys: &[&str], body: &Value) -> Response {
    let bearer = format!("Bearer {}", api.token.as_ref().unwrap());
    let mut headers = vec![("Authorization", bearer.as_str())];
    headers.extend(keys.iter().map(|key| ("Idempotency-Key", *key)));
    http::request(api.address, "POST", &format!("/api/v1{EVENTS}"), &headers, body.to_string().as_bytes()).unwrap()
}

fn list(actions: &[&str]) -> Value {
    Value::from_iter(actions.iter().map(|action| json!({"action": action})))
}

#[test]
fn it_is_one_event_s_idempotency_key_bare_or_in_quotes() {
    let worker = Worker::new().start();
    let (api, event) = (worker.api(), json!({"action": "a"}));
    let keyed = |key: &str| json!({"action": "a", "idempotencyKey": key});
    let first = publish_with(&api, &[r#"a"b"#], &event).expect(201);
    for (keys, body) in
        [(&[r#"a"b"#][..], &event), (&[r#""a\"b""#], &event), (&[], &keyed("a\"b")), (&["a\"b"], &keyed("a\"b"))]
    {
        assert_eq!(publish_with(&api, keys, body).expect(200), first);
    }
    assert_has(
        &publish_with(&api, &["a\"b"], &json!({"action": "b"})).refused(409),
        "Idempotency-Key was already used",
    );
    for (keys, body, status, cause) in [
        (&["k"][..], keyed("other"), 400, "cannot be combined"),
        (&["k"], json!([keyed("k")]), 400, "cannot be combined"),
        (&["k", "l"], event.clone(), 400, "is given twice"),
        (&["\"k"], event.clone(), 400, "not one quoted string"),
        (&[r#""\u0000""#], event.clone(), 400, "NUL"),
        (&[&"k".repeat(2001)], event.clone(), 413, "limit of 2000 bytes"),
    ] {
        assert_has(&publish_with(&api, keys, &body).refused(status), cause);
    }
    assert_eq!(api.items(EVENTS).len(), 1);
    for empty in ["", "", "\"\"", "\"\""] {
        publish_with(&api, &[empty], &event).expect(201);
    }
    let document = api.get("/openapi.json").expect(200);
    let parameter = &document["paths"]["/api/v1/repositories/{repository}/events"]["post"]["parameters"][1];
    assert_eq!(
        with(parameter.clone(), json!({"name": "Idempotency-Key", "in": "header", "required": false})),
        *parameter
    );
}

#[test]
fn it_covers_a_whole_list_also_after_an_erasure() {
    let worker = Worker::new().start();
    let (api, key) = (worker.api(), "personal".repeat(250));
    let first = publish_with(&api, &[&key], &list(&["a", "a", "b"])).expect(201);
    assert_eq!(field(first["items"].as_array().unwrap(), "sequence"), ["1", "2", "3"]);
    let assert_is_taken = || {
        assert_eq!(publish_with(&api, &[&key], &list(&["a", "a", "b"])).expect(200), first);
        for other in [&["a", "a", "c"][..], &["a", "b", "a"], &["a", "a", "b", "b"], &["a", "a"], &["a"], &[]] {
            publish_with(&api, &[&key], &list(other)).refused(409);
        }
        publish_with(&api, &[&key], &json!({"action": "a"})).refused(409);
        assert_eq!(api.items(EVENTS).len(), 3);
    };
    assert_is_taken();
    for sequence in 1..=3 {
        api.delete(&format!("{EVENTS}/{sequence}")).expect(204);
    }
    assert!(!worker.database().dump().contains("personal"));
    assert_is_taken();
}

#[test]
fn of_lists_that_race_on_two_workers_with_one_key_exactly_one_is_published() {
    let database = Database::new();
    let workers = [Worker::on(&database).start(), Worker::on(&database).start()];
    let statuses = std::thread::scope(|threads| {
        let call = |length: usize| {
            let api = workers[length % 2].api();
            threads.spawn(move || publish_with(&api, &["k"], &list(&vec!["a"; length])).status)
        };
        Vec::from_iter(Vec::from_iter((1..=20).map(call)).into_iter().map(|call| call.join().unwrap()))
    });
    let winner = statuses.iter().position(|status| *status == 201).unwrap();
    assert_eq!(statuses.iter().filter(|status| **status == 409).count(), 19, "{statuses:?}");
    assert_eq!(workers[0].api().items(EVENTS).len(), winner + 1);
}
