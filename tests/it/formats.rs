//! Bodies and signatures, as other people's code and our own examples check them.

use std::process::Command;

use rig::signature;
use standardwebhooks::Webhook;

use crate::support::*;

const NEXT_SECRET: &str = "whsec_dGhlLXNlY3JldC1hZnRlci10aGUtcm90YXRpb24=";

pub fn arkvory_signature(secret: &str, request: &Request) -> String {
    signature::arkvory(secret, request.header("x-arkvory-timestamp"), request.body.as_bytes())
}

pub fn is_standard(secret: &str, request: &Request) -> bool {
    let headers = request.headers.0.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
    Webhook::new(secret).unwrap().verify(request.body.as_bytes(), &headers.collect()).is_ok()
}

/// A full event and a bare one, with their timestamps replaced by `T`.
fn both_kinds(format: &str) -> (Vec<Request>, Vec<String>) {
    let (_worker, api, receiver) = subscribed(json!({"format": format}));
    api.publish_event(
        "releases",
        r#"{"action":"a.b","artifactId":"7","detail":"é\"","project":"web","data":{"k": 1}}"#,
    );
    api.publish("releases", "c");
    let (requests, events) = (receiver.wait(2), api.items("/repositories/releases/changes"));
    for request in &requests {
        assert_eq!((&*request.method, request.header("content-type")), ("POST", "application/json"));
        assert_eq!(request.header("user-agent"), concat!("Hookrail/", env!("CARGO_PKG_VERSION")));
    }
    let bodies = requests
        .iter()
        .zip(field(&events, "timestamp"))
        .map(|(request, time)| request.body.replace(time, "T"))
        .collect();
    (requests, bodies)
}

#[test]
fn arkvory() {
    let (requests, bodies) = both_kinds("arkvory");
    let expected = [
        r#"{"id":"releases:1","repository":"releases","sequence":"1","action":"a.b","artifactId":"7","detail":"é\"","data":{"k": 1}}"#,
        r#"{"id":"releases:2","repository":"releases","sequence":"2","action":"c","artifactId":null,"detail":null}"#,
    ];
    assert_eq!(bodies, expected);
    assert_eq!(
        (requests[0].header("x-arkvory-delivery"), requests[0].header("x-arkvory-event")),
        ("releases:1", "a.b")
    );
    assert_eq!(requests[0].header("x-arkvory-signature"), arkvory_signature(SECRET, &requests[0]));
}

#[test]
fn archyl() {
    let (requests, bodies) = both_kinds("archyl");
    assert_eq!(
        bodies,
        [r#"{"event":"a.b","timestamp":"T","data":{"k": 1}}"#, r#"{"event":"c","timestamp":"T","data":{}}"#]
    );
    assert_eq!((requests[0].header("x-archyl-delivery"), requests[0].header("x-archyl-event")), ("releases:1", "a.b"));
    assert_eq!(requests[0].header("x-archyl-signature"), signature::archyl(SECRET, requests[0].body.as_bytes()));
}

#[test]
fn svix() {
    let (requests, bodies) = both_kinds("svix");
    assert_eq!(bodies, [r#"{"k": 1}"#, "{}"]);
    for name in ["id", "timestamp", "signature"] {
        assert_eq!(requests[0].header(&format!("svix-{name}")), requests[0].header(&format!("webhook-{name}")));
    }
    assert!(is_standard(SECRET, &requests[0]) && requests[0].header("svix-id") == "releases:1");

    let (_worker, api, receiver) = subscribed(json!({"format": "svix"}));
    let large = json!(["é".repeat(100_000)]);
    api.publish_event("releases", json!({"action": "a", "data": large}));
    assert!(receiver.wait(1)[0].json() == large && is_standard(SECRET, &receiver.wait(1)[0]));
    for (wrong, field) in [
        (json!({"headers": {"Svix-Id": "1"}}), "headers"),
        (json!({"secret": "!".repeat(20)}), "secret"),
        (json!({"batch": 2}), "batch"),
    ] {
        assert!(api.patch("/subscriptions/hook", wrong).refused(400).starts_with(field));
    }
}

#[test]
fn standard() {
    let (requests, bodies) = both_kinds("standard");
    let expected = [
        r#"{"type":"a.b","timestamp":"T","id":"releases:1","artifactId":"7","detail":"é\"","project":"web","data":{"k": 1}}"#,
        r#"{"type":"c","timestamp":"T","id":"releases:2","data":{}}"#,
    ];
    assert_eq!(bodies, expected);
    assert!(requests.iter().all(|request| is_standard(SECRET, request) && !is_standard(NEXT_SECRET, request)));
}

#[test]
fn chat_messages_are_unsigned_and_name_the_event() {
    for (format, pointer) in
        [("slack", "/blocks/0/text/text"), ("teams", "/attachments/0/content/body/0/inlines/0/text")]
    {
        let (requests, _) = both_kinds(format);
        assert_eq!(requests[0].json().pointer(pointer).unwrap(), "a.b");
        assert!(requests[0].headers.0.iter().all(|(name, _)| !name.to_lowercase().contains("signature")));
    }
}

#[test]
fn either_secret_verifies_until_the_overlap_ends_and_archyl_has_none() {
    let (_worker, api, receiver) = subscribed(json!({}));
    let rotate = |body: Value| {
        api.post("/subscriptions/hook/rotate-secret", body).expect(200)["secret"].as_str().unwrap().to_owned()
    };
    let next_request = || receiver.wait_accepted(api.publish("releases", "a"));
    let second = rotate(json!({}));
    let request = next_request();
    assert!(is_standard(SECRET, &request) && is_standard(&second, &request));

    assert_eq!(rotate(json!({"secret": NEXT_SECRET, "overlap": "0s"})), NEXT_SECRET);
    let request = next_request();
    assert!(is_standard(NEXT_SECRET, &request) && !is_standard(&second, &request) && !is_standard(SECRET, &request));
    assert_has(
        &api.post("/subscriptions/hook/rotate-secret", json!({"secret": "sixteen characters, no prefix"})).refused(400),
        "whsec_",
    );

    api.patch("/subscriptions/hook", json!({"format": "archyl"})).expect(200);
    let only = rotate(Value::Null);
    let request = next_request();
    assert_eq!(request.header("x-archyl-signature"), signature::archyl(&only, request.body.as_bytes()));
}

#[test]
fn a_file_s_two_secrets_sign_in_order_and_each_attempt_is_signed_anew() {
    let (worker, receiver) =
        (Worker::new(), Receiver::answering(|request| Reply::status(if request.index == 0 { 500 } else { 204 })));
    let fields = json!({"nextSecretFile": worker.write("next", NEXT_SECRET), "retry": {"first": "1100ms"}});
    worker.declare(&[worker.entry("ci", "releases", &receiver, fields)]);
    let worker = worker.start();
    worker.api().publish("releases", "a");
    let requests = receiver.wait(2);
    assert_ne!(requests[0].header("x-arkvory-timestamp"), requests[1].header("x-arkvory-timestamp"));
    for request in &requests {
        assert_eq!(
            request.header("x-arkvory-signature"),
            [SECRET, NEXT_SECRET].map(|secret| arkvory_signature(secret, request)).join(",")
        );
    }
}

#[test]
fn our_receivers_take_every_signed_format_in_a_rotation_and_refuse_another_secret() {
    let worker = Worker::new().start();
    let bare = SECRET.trim_start_matches("whsec_").trim_end_matches('=');
    for secret in [SECRET, bare] {
        try_our_receivers(&worker, secret);
    }
}

fn try_our_receivers(worker: &Worker, text: &str) {
    let (api, secret) = (worker.api(), worker.write("secret", text));
    let [mut node, mut python] = ["node", "python3"].map(Command::new);
    node.arg(project("examples/receiver.mjs")).arg(&secret).arg("0");
    python.arg(project("examples/receiver.py")).arg(&secret).arg("0");
    let mut listen = worker.command(&["listen", "--port", "0", "--secret-file", secret.to_str().unwrap()]);
    for (name, command, says) in [
        ("node", &mut node, "handled ID"),
        ("python", &mut python, "handled ID"),
        ("listen", &mut listen, "ID verified"),
    ] {
        let (process, name) = (Process::start(command), format!("{name}{}", text.len()));
        let line = process.wait_line("istening on ");
        let url = line.split(' ').find(|word| word.starts_with("http")).unwrap().trim_end_matches('.');
        for (kind, fields) in [
            ("standard", json!({})),
            ("batch", json!({"batch": 10})),
            ("svix", json!({"format": "svix"})),
            ("arkvory", json!({"format": "arkvory"})),
            ("archyl", json!({"format": "archyl"})),
        ] {
            let id = &format!("{name}-{kind}");
            let rotate = |body: Value| api.post(&format!("/subscriptions/{id}/rotate-secret"), body).expect(200);
            api.post(
                "/subscriptions",
                with(json!({"id": id, "repository": id, "url": url, "retry": never_again()}), fields),
            )
            .expect(201);
            assert_eq!(api.act(id, "test")["status"], 401, "{id}");
            rotate(json!({"secret": text}));
            api.publish_event(id, json!({"action": "a", "data": "é😀"}));
            api.wait_cursor(id, 1);
            if kind != "archyl" {
                rotate(json!({}));
                assert_eq!(api.act(id, "test")["status"], 204, "{id}");
            }
        }
        process.wait_line(&says.replace("ID", &format!("{name}-arkvory:1")));
    }
}

#[test]
fn each_old_secret_signs_until_its_own_overlap_ends() {
    let (_worker, api, receiver) = subscribed(json!({}));
    let rotate = |overlap: &str| api.post("/subscriptions/hook/rotate-secret", json!({"overlap": overlap}));
    let mut secrets = vec![SECRET.to_owned()];
    for overlap in ["1h", "1ms"].into_iter().chain(["1h"; 9]) {
        secrets.push(rotate(overlap).expect(200)["secret"].as_str().unwrap().to_owned());
    }
    let signing = |secrets: &[String]| {
        let request = receiver.wait_accepted(api.publish("releases", "a"));
        Vec::from_iter((0..secrets.len()).filter(|place| is_standard(&secrets[*place], &request)))
    };
    assert_has(&rotate("1h").refused(400), "10 old secrets");
    assert_eq!(signing(&secrets), [0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]);
    assert_eq!(api.subscription("hook")["oldSecretsUntil"].as_array().unwrap().len(), 10);
    secrets.push(rotate("0s").expect(200)["secret"].as_str().unwrap().to_owned());
    assert_eq!(signing(&secrets), [12]);
}

#[test]
fn a_pasted_secret_means_the_same_in_the_api_and_in_a_file() {
    let bare = NEXT_SECRET.strip_prefix("whsec_").unwrap();
    let pasted = [
        format!(" {NEXT_SECRET}\r\n"),
        format!("\u{feff}{NEXT_SECRET}\u{a0}"),
        bare.into(),
        NEXT_SECRET.replace('=', ""),
    ];
    let (worker, receiver) = (Worker::new(), Receiver::start());
    let entries = pasted.iter().zip(0..).map(|(text, n)| {
        let file = worker.write(&format!("secret-{n}"), text);
        worker.entry(&format!("file-{n}"), "releases", &receiver, json!({"format": "standard", "secretFile": file}))
    });
    worker.declare(&Vec::from_iter(entries));
    let worker = worker.start();
    for (text, n) in pasted.iter().zip(0..) {
        worker.api().subscribe(&format!("api-{n}"), "releases", &receiver, json!({"secret": text}));
    }
    worker.api().publish("releases", "a");
    assert!(receiver.wait(8).iter().all(|request| is_standard(NEXT_SECRET, request)));
}

#[test]
fn each_format_refuses_what_it_does_not_allow() {
    let worker = Worker::new().start();
    let api = worker.api();
    let create = |format: &str, fields: Value| {
        let plain = json!({"repository": "releases", "url": "https://receiver.example/", "format": format});
        api.post("/subscriptions", with(plain, fields))
    };
    let header = |name: &str| json!({"headers": {name: "value"}});
    let refused = [
        ("arkvory", json!({"url": "https://receiver.example/?a=1"}), "url must not have a query in the arkvory format"),
        ("svix", json!({"batch": 2}), "batch needs the standard format"),
        ("svix", header("Svix-Other"), "headers must not start with svix- in the svix format"),
        ("slack", header("Webhook-Id"), "headers.Webhook-Id is set for every request"),
        ("standard", header("X-Arkvory-Other"), "headers.X-Arkvory-Other is set for every request"),
        ("teams", header("X-Archyl-Other"), "headers.X-Archyl-Other is set for every request"),
    ];
    for (format, fields, message) in refused {
        assert_has(create(format, fields).expect(400)["message"].as_str().unwrap(), message);
    }
    create("standard", header("Svix-Id")).expect(201);
    create("standard", header("Webhook-Other")).expect(201);
}

#[test]
fn the_openapi_document_has_the_lists_of_formats_filled_in() {
    let worker = Worker::new().start();
    let document = worker.api().get("/openapi.json").expect(200).to_string();
    assert!(!document.contains("{formats_") && !document.contains("{default_rate_limits}"));
    for phrase in ["`standard` and `svix`", "1 for `slack`, 2 for `teams`", "except in the `archyl`"] {
        assert_has(&document, phrase);
    }
}

#[test]
fn the_help_of_a_rotation_names_the_formats_without_overlap() {
    assert_has(&Worker::new().cli(&["subscription", "rotate-secret", "--help"]).ok(), "except in the archyl");
}

#[test]
fn the_openapi_document_has_a_real_type_for_each_field_that_can_be_cleared() {
    let worker = Worker::new().start();
    let document = worker.api().get("/openapi.json").expect(200).to_string();
    assert!(!document.contains("/Option_") && !document.contains("/Edit_"), "an Edit lacks #[schema(value_type)]");
}

#[test]
fn listen_begins_its_line_with_the_verdict_if_a_request_has_no_id() {
    let worker = Worker::new();
    let listener = Process::start(&mut worker.command(&["listen", "--port", "0"]));
    let line = listener.wait_line("istening on ");
    let address = line.split("http://").nth(1).unwrap().split('/').next().unwrap();
    assert_eq!(http::request(address.parse().unwrap(), "POST", "/", &[], b"{}").unwrap().status, 401);
    assert!(listener.wait_line("REFUSED").starts_with("REFUSED: "));
}
