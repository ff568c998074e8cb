//! Every route, with every kind of caller.

use std::collections::BTreeSet;

use crate::support::*;

/// Who gets past the door: any admin, and then publish, read and manage tokens of the repository.
/// A token of another repository gets 404 where its role would have let it in.
const ROUTES: &[(&str, &str, &str)] = &[
    ("POST", "/repositories/{repository}/events", "publish"),
    ("GET", "/repositories/{repository}/events", "read manage"),
    ("GET", "/repositories/{repository}/events/{sequence}", "read manage"),
    ("DELETE", "/repositories/{repository}/events", ""),
    ("DELETE", "/repositories/{repository}/events/{sequence}", ""),
    ("GET", "/repositories/{repository}/changes", "read manage"),
    ("GET", "/repositories", "read manage"),
    ("GET", "/subscriptions", "read manage"),
    ("GET", "/summary", "read manage"),
    ("POST", "/subscriptions", "manage"),
    ("GET", "/subscriptions/{id}", "read manage"),
    ("PATCH", "/subscriptions/{id}", "manage"),
    ("POST", "/subscriptions/{id}/pause", "manage"),
    ("POST", "/subscriptions/{id}/resume", "manage"),
    ("POST", "/subscriptions/{id}/retry", "manage"),
    ("POST", "/subscriptions/{id}/skip", "manage"),
    ("POST", "/subscriptions/{id}/replay", "manage"),
    ("POST", "/subscriptions/{id}/resend", "manage"),
    ("GET", "/subscriptions/{id}/resend", "read manage"),
    ("DELETE", "/subscriptions/{id}/resend", "manage"),
    ("GET", "/subscriptions/{id}/resend/count", "manage"),
    ("GET", "/subscriptions/{id}/replay/count", "manage"),
    ("POST", "/subscriptions/{id}/test", "manage"),
    ("POST", "/subscriptions/{id}/rotate-secret", "manage"),
    ("GET", "/subscriptions/{id}/attempts", "read manage"),
    ("GET", "/subscriptions/{id}/stuck", "read manage"),
    ("GET", "/subscriptions/{id}/parked", "read manage"),
    ("POST", "/subscriptions/{id}/parked/retry", "manage"),
    ("POST", "/subscriptions/{id}/parked/{sequence}/retry", "manage"),
    ("DELETE", "/subscriptions/{id}/parked/{sequence}", "manage"),
    ("DELETE", "/subscriptions/{id}", "manage"),
    ("GET", "/actions", "read manage"),
    ("PUT", "/actions/{name}", ""),
    ("GET", "/actions/{name}", "read manage"),
    ("DELETE", "/actions/{name}", ""),
    ("POST", "/repositories/{repository}/portal", ""),
    ("DELETE", "/repositories/{repository}/portal", ""),
    ("GET", "/repositories/{repository}", ""),
    ("PUT", "/repositories/{repository}", ""),
    ("GET", "/storage", ""),
    ("GET", "/tokens", ""),
    ("POST", "/tokens", ""),
    ("DELETE", "/tokens/{id}", ""),
    ("DELETE", "/repositories/{repository}", ""),
];

const PAST: &str = "2020-01-01T00:00:00Z";

#[test]
fn every_route_lets_in_exactly_the_listed_callers() {
    let (worker, receiver) =
        (Worker::new().env("HOOKRAIL_TENANT_ALLOW_PRIVATE", "loopback").start(), Receiver::with_status(500));
    let admin = worker.api();
    let document = admin.without_token().get("/openapi.json").expect(200);
    assert_eq!(document["components"]["schemas"]["Role"]["enum"], json!(["admin", "publish", "read", "manage"]));
    let served = document["paths"].as_object().unwrap().iter().flat_map(|(path, item)| {
        item.as_object().unwrap().keys().map(move |method| format!("{} {path}", method.to_uppercase()))
    });
    assert_eq!(
        BTreeSet::from_iter(served),
        ROUTES.iter().map(|(method, path, _)| format!("{method} /api/v1{path}")).collect()
    );

    let roles = ["publish", "read", "manage"];
    let [own, foreign] = ["acme", "other"].map(|repository| roles.map(|role| admin.as_role(role, Some(repository))));
    // A tenant's subscription, with one event parked and the next one waiting.
    let prepare = || {
        let made = own[2].post("/subscriptions", json!({"url": receiver.url(), "retry": never_again()})).expect(201);
        let id = made["id"].as_str().unwrap().to_owned();
        admin.act(&id, "pause");
        let parked = admin.publish("acme", "a");
        admin.post(&format!("/subscriptions/{id}/skip"), json!({"sequence": parked.to_string()})).expect(200);
        admin.post(&format!("/subscriptions/{id}/resend"), json!({"since": PAST})).expect(202);
        (id, parked, admin.publish("acme", "a"))
    };
    for (method, route, allowed) in ROUTES {
        let call = |api: &Api, (id, parked, next): &(String, u64, u64)| {
            let token = || {
                admin.post("/tokens", json!({"name": "n", "role": "read"})).expect(201)["id"]
                    .as_str()
                    .unwrap()
                    .to_owned()
            };
            let id = if route.starts_with("/tokens/") { token() } else { id.clone() };
            let body = match route.rsplit('/').next().unwrap() {
                _ if matches!(*method, "GET" | "DELETE") => json!({}),
                "events" => json!({"action": "a"}),
                "resend" => json!({"sequence": parked.to_string()}),
                "subscriptions" => json!({"repository": "acme", "url": receiver.url()}),
                "skip" => json!({"sequence": next.to_string()}),
                "replay" => json!({"after": "0"}),
                "tokens" => json!({"name": "n", "role": "admin"}),
                _ => json!({}),
            };
            let path = route
                .replace("{repository}", "acme")
                .replace("{name}", "a.b")
                .replace("{id}", &id)
                .replace("{sequence}", &parked.to_string());
            let query = match (*method, route.rsplit('/').next().unwrap()) {
                ("DELETE", "events") => "?key=k".into(),
                (_, "count") => format!("?since={PAST}"),
                _ => String::new(),
            };
            let misspelt = api.call(method, &format!("{path}?sequnce=1"), &body.to_string());
            assert!(misspelt.status == 401 || misspelt.refused(400).starts_with("sequnce is not"), "{method} {route}");
            api.call(method, &(path + &query), &body.to_string())
        };
        let target = prepare();
        call(&admin.without_token(), &target).refused(401);
        call(&admin.with_token("hr_unknown"), &target).refused(401);
        for (role, (own, foreign)) in roles.iter().zip(own.iter().zip(&foreign)) {
            match (allowed.contains(role), *method == "GET" && (!route.contains('{') || route.starts_with("/actions")))
            {
                (false, _) => _ = (call(own, &target).refused(403), call(foreign, &target).refused(403)),
                (true, false) => _ = call(foreign, &target).refused(404),
                (true, true) => assert!(!call(foreign, &target).expect(200).to_string().contains("acme")),
            }
        }
        let insiders = roles.iter().zip(&own).filter(|(role, _)| allowed.contains(*role)).map(|(_, api)| api);
        for api in insiders.chain([&admin]) {
            let answer = call(api, &prepare());
            assert!((200..300).contains(&answer.status), "{method} {route}: {answer:?}");
        }
        for left in admin.items("/subscriptions") {
            admin.delete(&format!("/subscriptions/{}", left["id"].as_str().unwrap())).expect(204);
        }
    }
}

#[test]
fn a_token_ends_when_it_is_revoked_on_any_worker_or_expires() {
    let database = Database::new();
    let workers = [Worker::on(&database).start(), Worker::on(&database).start()];
    let made = workers[0].api().post("/tokens", json!({"name": "app", "role": "publish"})).expect(201);
    let app = workers[1].api().with_token(made["token"].as_str().unwrap());
    app.publish("any", "a");
    workers[0].api().delete(&format!("/tokens/{}", made["id"].as_str().unwrap())).expect(204);
    app.post("/repositories/any/events", json!({"action": "a"})).refused(401);

    let brief = workers[0].api().post("/tokens", json!({"name": "n", "role": "read", "expiresIn": "1ms"})).expect(201);
    let brief = workers[0].api().with_token(brief["token"].as_str().unwrap());
    until("the token to expire", || brief.get("/subscriptions").status == 401);
    for wrong in [
        json!({"role": "admin", "repository": "r"}),
        json!({"role": "manage"}),
        json!({"role": "manage", "repository": "hookrail"}),
    ] {
        assert_has(&workers[0].api().post("/tokens", with(wrong, json!({"name": "n"}))).refused(400), "repository");
    }
}
