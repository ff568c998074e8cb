//! `hookrail demo`: runs a worker and a receiver in a temporary directory, and shows a few deliveries and failures.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix_web::HttpResponse;
use anyhow::{Context, ensure};
use awc::http::Method;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::client::{Client, local_url, parse};
use super::output::{excerpt, say};
use super::serve::{Worker, stop_signal};
use super::{history, listen, verify};
use crate::config::{Flags, Root};
use crate::log;
use crate::model::secret::Secret;
use crate::service::types::{NewToken, Receipt};

const REFUSED_KEY: &str = "order-1";
/// How long the receiver stays down: long enough for a few retries.
const OUTAGE: Duration = Duration::from_secs(2);
const ARRIVAL_TIMEOUT: Duration = Duration::from_secs(30);

/// The failures that the demo's receiver simulates at the moment.
#[derive(Default)]
struct SimulatedFaults {
    is_down: AtomicBool,
    refuses_a_key: AtomicBool,
}

/// Watch a real worker deliver to a local receiver, through an outage and past a stuck key
#[derive(clap::Args)]
#[command(after_help = "\
It runs on a scratch folder with a private database, and ignores all settings.

Example:
  hookrail demo")]
pub struct Args {
    /// Exit when the events have arrived and verified
    #[arg(long)]
    once: bool,
}

pub async fn run(Args { once }: Args) -> anyhow::Result<()> {
    log::start_as(log::Layout::Text, log::LogLevel::Error);
    let stop = stop_signal()?;
    let scratch = tempfile::Builder::new()
        .prefix("hookrail-demo-")
        .tempdir()
        .context("the demo needs a writable temporary directory for its database; set TMPDIR to one")?;
    let root = Root::find(Some(scratch.path().to_owned()))?;
    let token = root.make_admin_token()?;
    let any_port = Some("127.0.0.1:0".to_owned());
    let flags = Flags {
        listen: any_port.clone(),
        metrics_listen: any_port,
        allow_private: Some("loopback".into()),
        ignore_variables: true,
        ..Flags::default()
    };
    say!("Starting a worker and its own PostgreSQL in {}", scratch.path().display());
    let worker = Worker::start(&root, flags).await?;
    let url = local_url(worker.listen);
    let client = Client::new(&url, token, false)?;
    let demo = async {
        show_deliveries(&client).await?;
        if !once {
            print_next_steps(&client, &url).await?;
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let result = tokio::select! {
        result = demo => result,
        () = stop => Ok(()),
    };
    drop(client);
    worker.stop().await;
    result
}

async fn show_deliveries(client: &Client) -> anyhow::Result<()> {
    let secret = Secret::random();
    let faults = Arc::<SimulatedFaults>::default();
    let (url, mut arrivals) = start_receiver(secret.clone(), faults.clone())?;
    let subscription = json!({
        "id": "demo", "name": "The demo's receiver", "repository": "releases", "url": url,
        "secret": secret.expose(), "retry": {"first": "500ms", "max": "2s"},
    });
    client.post("/subscriptions", &subscription).await?;

    say!("\nPublishing three events.");
    let published = publish(client, 1..=3).await?;
    wait_for_arrivals(&mut arrivals, published).await?;
    say!("\nThe receiver goes down. Publishing three more.");
    faults.is_down.store(true, Ordering::Relaxed);
    let published = publish(client, 4..=6).await?;
    sleep(OUTAGE).await;
    say!("\nThe receiver is back.");
    faults.is_down.store(false, Ordering::Relaxed);
    wait_for_arrivals(&mut arrivals, published).await?;
    say!("\nAll six arrived in order, with a valid signature.");
    show_keys(client, &faults, &mut arrivals).await
}

async fn show_keys(
    client: &Client,
    faults: &SimulatedFaults,
    arrivals: &mut UnboundedReceiver<String>,
) -> anyhow::Result<()> {
    say!("\nNow in order by key. Publishing two events each for three orders; the receiver refuses {REFUSED_KEY}.");
    client.call(Method::PATCH, "/subscriptions/demo", json!({"order": "key"}).to_string()).await?;
    faults.refuses_a_key.store(true, Ordering::Relaxed);
    let mut stuck = Vec::new();
    for action in ["order.placed", "order.paid"] {
        for key in [REFUSED_KEY, "order-2", "order-3"] {
            let id = publish_one(client, json!({"action": action, "key": key})).await?;
            match key {
                REFUSED_KEY => stuck.push(id),
                // The other keys' events arrive although an earlier event is stuck.
                _ => wait_for_arrivals(arrivals, vec![id]).await?,
            }
        }
    }
    say!("\nThe other orders went on. `hookrail stuck demo` shows:\n");
    history::stuck(client, &"demo".parse().map_err(anyhow::Error::msg)?).await?;
    say!("\nThe receiver is fixed.");
    faults.refuses_a_key.store(false, Ordering::Relaxed);
    wait_for_arrivals(arrivals, stuck).await?;
    say!("\nEach order's events arrived in order, and the stuck one held up no other.");
    Ok(())
}

/// Starts the demo's receiver. Returns its URL, and a channel with the id of each event that it accepts.
fn start_receiver(secret: Secret, faults: Arc<SimulatedFaults>) -> anyhow::Result<(String, UnboundedReceiver<String>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let url = local_url(listener.local_addr()?);
    let (arrived, arrivals) = unbounded_channel();
    actix_rt::spawn(listen::receiver(listener, move |request, body| {
        let verify::Verification { id, problem, .. } = verify::verify(&secret, request.headers(), body);
        if faults.is_down.load(Ordering::Relaxed) {
            say!("  {id}  503: it is tried again, and the later ones wait");
            return HttpResponse::ServiceUnavailable().body("Down for maintenance");
        }
        if faults.refuses_a_key.load(Ordering::Relaxed) && String::from_utf8_lossy(body).contains(REFUSED_KEY) {
            say!("  {id}  422: it is tried again, and only the later events of {REFUSED_KEY} wait");
            return HttpResponse::UnprocessableEntity().body("No such order");
        }
        if let Some(problem) = problem {
            say!("  {id}  refused: {problem}");
            return HttpResponse::Unauthorized().body(problem);
        }
        say!("  {id}  verified  {}", excerpt(&String::from_utf8_lossy(body), 300));
        _ = arrived.send(id.to_owned());
        HttpResponse::NoContent().finish()
    })?);
    Ok((url, arrivals))
}

async fn publish(client: &Client, versions: std::ops::RangeInclusive<u32>) -> anyhow::Result<Vec<String>> {
    let mut ids = Vec::new();
    for minor in versions {
        let event = json!({"action": "artifact.publish", "data": {"version": format!("1.{minor}.0")}});
        ids.push(publish_one(client, event).await?);
    }
    Ok(ids)
}

async fn publish_one(client: &Client, event: serde_json::Value) -> anyhow::Result<String> {
    Ok(parse::<Receipt>(&client.post("/repositories/releases/events", &event).await?)?.id)
}

/// Waits until these events have arrived, in this order.
async fn wait_for_arrivals(arrivals: &mut UnboundedReceiver<String>, ids: Vec<String>) -> anyhow::Result<()> {
    for id in ids {
        let arrived = timeout(ARRIVAL_TIMEOUT, arrivals.recv()).await.ok().flatten();
        let arrived = arrived.with_context(|| format!("{id} did not arrive"))?;
        ensure!(arrived == id, "{arrived} arrived when {id} was due");
    }
    Ok(())
}

async fn print_next_steps(client: &Client, url: &str) -> anyhow::Result<()> {
    let made: NewToken = parse(&client.post("/tokens", &json!({"name": "demo", "role": "admin"})).await?)?;
    say!("\nPublish one yourself, from another terminal:\n");
    let event = r#"{"action":"artifact.publish","data":{"hello":"world"}}"#;
    say!("  curl {url}/api/v1/repositories/releases/events -H 'Authorization: Bearer {}' -d '{event}'", made.token);
    say!("\nOpen the console:\n\n  {}\n\nCtrl-C stops the demo and removes its folder.\n", made.sign_in_url);
    Ok(())
}
