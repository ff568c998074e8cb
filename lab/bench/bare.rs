//! The baseline that delivery rates are compared with: the same signed POSTs from the same HTTP client as a worker's,
//! with no database behind them.

use anyhow::{anyhow, ensure};
use awc::http::Uri;
use futures_util::future::try_join_all;
use rig::signature;

use super::receiver::{Receiver, ReceiverMode, clock};
use super::testbed::{ACTION, EVENT_BYTES, REPOSITORY, data};
use crate::common::new_scratch;

/// Sends `each` requests on each of the connections, and returns the total number of requests a second.
pub async fn rate(connections: u64, each: u64) -> anyhow::Result<f64> {
    let scratch = new_scratch(None)?;
    let receiver = Receiver::start(&scratch, ReceiverMode::default()).await?;
    let began = clock();
    try_join_all((0..connections).map(|number| post(receiver.url(&number.to_string()), each))).await?;
    let tally = receiver.wait_for_exactly(connections * each).await?;
    Ok(tally.events as f64 / (tally.last_at - began))
}

async fn post(url: String, requests: u64) -> anyhow::Result<()> {
    let client = awc::Client::builder().disable_redirects().disable_timeout().finish();
    let (uri, data) = (url.parse::<Uri>()?, data(EVENT_BYTES));
    for sequence in 1..=requests {
        let (id, timestamp) = (format!("{REPOSITORY}:{sequence}"), (clock() as u64).to_string());
        let body =
            format!(r#"{{"type":"{ACTION}","timestamp":"2000-01-01T00:00:00.000000Z","id":"{id}","data":{data}}}"#);
        let request = (client.post(uri.clone()).content_type("application/json"))
            .insert_header(("webhook-signature", signature::standard(&id, &timestamp, body.as_bytes())))
            .insert_header(("webhook-id", id))
            .insert_header(("webhook-timestamp", timestamp));
        let response = request.send_body(body).await.map_err(|error| anyhow!("{error}"))?;
        ensure!(response.status().is_success(), "the receiver answered {}", response.status());
    }
    Ok(())
}
