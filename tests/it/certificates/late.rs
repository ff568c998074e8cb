//! A receiver that asks for a client certificate at one path only, and so after the handshake.

use super::{certificates, pair, result};
use crate::support::apache::Apache;
use crate::support::*;

const AT_ONE_PATH: &str = "<Location /hook>\nSSLVerifyClient require\n</Location>";

#[test]
fn apache_s_late_demand_is_named_and_the_advice_works() {
    let worker = Worker::new().start();
    let (api, made) = (worker.api(), certificates(&worker));
    let start = |directives: String| Apache::start(&made.identity("server"), &made.pem("ca"), &directives);
    let add = |apache: &Apache, fields| {
        let usual = json!({
            "repository": "r", "url": format!("{}/hook", apache.origin), "ca": made.pem("ca"), "timeout": "2s",
            "clientCertificate": pair(made.identity("one")),
        });
        api.post("/subscriptions", with(usual, fields)).expect(201)["id"].as_str().unwrap().to_owned()
    };
    // On a busy machine, an attempt may time out before Apache has asked.
    let wait_for_advice =
        |id: &str, advice: &str| until(advice, || worker.cli(&["test", id]).fails(1).contains(advice));
    for version in ["TLSv1.2", "TLSv1.3"] {
        let apache = start(format!("SSLProtocol {version}\n{AT_ONE_PATH}"));
        let client = json!({"tokenUrl": format!("{}/hook", apache.origin), "clientId": "a", "clientSecret": "b"});
        for fields in [json!({}), json!({"clientCertificate": null}), json!({"oauth2": client})] {
            wait_for_advice(&add(&apache, fields), "move SSLVerifyClient up to the VirtualHost");
        }
        let elsewhere = add(&apache, json!({"url": format!("{}/other", apache.origin), "timeout": "30s"}));
        assert_eq!(result(&api, &elsewhere), "the receiver answered 404");

        let mended = start(format!("SSLProtocol {version}\nSSLVerifyClient require"));
        assert_eq!(api.act(&add(&mended, json!({"timeout": "30s"})), "test")["status"], 204);
    }
    let with_own_page = start(format!("ErrorDocument 403 sorry\n{AT_ONE_PATH}"));
    wait_for_advice(&add(&with_own_page, json!({})), "have it ask for its whole host");
}
