//! What single calls cost, in milliseconds.

use std::ops::Range;
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use awc::http::Method;
use rig::process::run_successfully;
use tokio::time::sleep;

use super::{LargeTestbed, PER_REPOSITORY, id, repository};
use crate::bench::figures::quantile;
use crate::bench::machine::processor_time;
use crate::bench::testbed::Testbed;
use crate::common::api::Api;

pub const SAMPLES: usize = 100;
/// The time for the work that a create leaves behind, such as starting the subscription.
const SETTLE_TIME: Duration = Duration::from_millis(500);

/// Creates the last [`SAMPLES`] of `total` subscriptions, and makes the other calls on those.
pub async fn costs(large: &LargeTestbed, total: usize) -> anyhow::Result<[(&'static str, f64); 5]> {
    let (testbed, numbers) = (&large.testbed, total - SAMPLES..total);
    let (api, processes) = (&testbed.worker.api, [testbed.worker.id(), testbed.postgres.id()?]);
    sleep(SETTLE_TIME).await;
    let before = processor_time(&processes)?;
    let create = median(numbers.clone(), async |number| large.create(number).await).await?;
    sleep(SETTLE_TIME).await;
    let processor = (processor_time(&processes)? - before) * 1000.0 / SAMPLES as f64;

    let change_each = async |method: Method, verb: &str, body: &str| {
        median(numbers.clone(), async |number| {
            api.call(method.clone(), &format!("/subscriptions/{}{verb}", id(number)), body.into()).await.map(drop)
        })
        .await
    };
    let edit = change_each(Method::PATCH, "", r#"{"timeout":"9s"}"#).await?;
    let pause = change_each(Method::POST, "/pause", "").await?;
    change_each(Method::POST, "/resume", "").await?;

    let tenant = Api::new(api.address, &api.create_token("manage", &repository(total / 2)).await?);
    let list = median(0..SAMPLES, async |_| {
        let page = tenant.call(Method::GET, "/subscriptions", String::new()).await?;
        ensure!(page["items"].as_array().map(Vec::len) == Some(PER_REPOSITORY), "a tenant's list is wrong: {page}");
        Ok(())
    });
    Ok([
        ("a create", create),
        ("a create's processor time", processor),
        ("an edit", edit),
        ("a pause", pause),
        ("a tenant's list", list.await?),
    ])
}

pub async fn overview(testbed: &Testbed) -> anyhow::Result<f64> {
    let (client, url) = (testbed.sign_in().await?, format!("http://{}/", testbed.worker.api.address));
    median(0..5, async |_| {
        let mut response = client.get(&url).send().await.map_err(|error| anyhow!("{error}"))?;
        ensure!(response.status().is_success(), "the overview answered {}", response.status());
        Ok(response.body().limit(usize::MAX).await.map(drop)?)
    })
    .await
}

pub async fn status_command(testbed: &Testbed) -> anyhow::Result<f64> {
    median(0..3, async |_| {
        let mut status = testbed.config.command(&["status"]);
        status.env("HOOKRAIL_URL", format!("http://{}", testbed.worker.api.address));
        run_successfully(&testbed.config.scratch, status.env("HOOKRAIL_TOKEN", &testbed.config.token)).await
    })
    .await
}

/// Makes the call for each number, one after the other, and returns the median time in milliseconds.
async fn median(numbers: Range<usize>, call: impl AsyncFn(usize) -> anyhow::Result<()>) -> anyhow::Result<f64> {
    let mut times = Vec::new();
    for number in numbers {
        let began = Instant::now();
        call(number).await?;
        times.push(began.elapsed().as_secs_f64() * 1000.0);
    }
    Ok(quantile(times, 0.5))
}
