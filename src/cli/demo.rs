use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use actix_web::HttpResponse;
use anyhow::{Context, ensure};
use serde_json::json;
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::time::{sleep, timeout};

use super::client::{Client, local_url, parse};
use super::output::{excerpt, say};
use super::serve::{Worker, stop_signal};
use super::{listen, verify};
use crate::config::{Flags, Root};
use crate::http::wire::{NewToken, Receipt};
use crate::log;
use crate::model::secret::Secret;

/// Watch a real worker deliver to a local receiver, through an outage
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
    log::start_as(true, tracing::Level::ERROR);
    let stop = stop_signal()?;
    let scratch = tempfile::Builder::new().prefix("hookrail-demo-").tempdir()?;
    let root = Root::find(Some(scratch.path().to_owned()))?;
    let token = root.make_admin_token()?;
    let [any_port, loopback] = ["127.0.0.1:0", "loopback"].map(|text| Some(text.to_owned()));
    let flags = Flags {
        listen: any_port.clone(),
        metrics_listen: any_port,
        allow_private: loopback,
        ignore_variables: true,
        ..Flags::default()
    };
    say!("Starting a worker and its own PostgreSQL in {}", scratch.path().display());
    let worker = Worker::start(&root, flags).await?;
    let url = local_url(worker.listen);
    let client = Client::new(&url, token, false)?;
    let whole = async {
        show(&client).await?;
        if !once {
            invite(&client, &url).await?;
            std::future::pending::<()>().await;
        }
        Ok(())
    };
    let result = tokio::select! {
        result = whole => result,
        () = stop => Ok(()),
    };
    drop(client);
    worker.stop().await;
    result
}

async fn show(client: &Client) -> anyhow::Result<()> {
    let (secret, is_down) = (Secret::random(), Arc::new(AtomicBool::new(false)));
    let (url, mut arrivals) = start_receiver(secret.clone(), is_down.clone())?;
    let subscription = json!({
        "id": "demo", "name": "The demo's receiver", "repository": "releases", "url": url,
        "secret": secret.expose(), "retry": {"first": "500ms", "max": "2s"},
    });
    client.post("/subscriptions", &subscription).await?;

    say!("\nPublishing three events.");
    let published = publish(client, 1..=3).await?;
    expect(&mut arrivals, published).await?;
    say!("\nThe receiver goes down. Publishing three more.");
    is_down.store(true, Ordering::Relaxed);
    let published = publish(client, 4..=6).await?;
    sleep(Duration::from_secs(2)).await;
    say!("\nThe receiver is back.");
    is_down.store(false, Ordering::Relaxed);
    expect(&mut arrivals, published).await?;
    say!("\nAll six arrived in order, with a valid signature.");
    Ok(())
}

/// Returns its URL, and the ids that it verified.
fn start_receiver(secret: Secret, is_down: Arc<AtomicBool>) -> anyhow::Result<(String, UnboundedReceiver<String>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let (url, (arrived, arrivals)) = (local_url(listener.local_addr()?), unbounded_channel());
    actix_rt::spawn(listen::receiver(listener, move |request, body| {
        let verify::Arrival { id, problem, .. } = verify::verify(&secret, request.headers(), body);
        if is_down.load(Ordering::Relaxed) {
            say!("  {id}  503: it is tried again, and the later ones wait");
            return HttpResponse::ServiceUnavailable().body("Down for maintenance");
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
        ids.push(parse::<Receipt>(&client.post("/repositories/releases/events", &event).await?)?.id);
    }
    Ok(ids)
}

async fn expect(arrivals: &mut UnboundedReceiver<String>, ids: Vec<String>) -> anyhow::Result<()> {
    for id in ids {
        let arrived = timeout(Duration::from_secs(30), arrivals.recv()).await.ok().flatten();
        let arrived = arrived.with_context(|| format!("{id} did not arrive"))?;
        ensure!(arrived == id, "{arrived} arrived when {id} was due");
    }
    Ok(())
}

async fn invite(client: &Client, url: &str) -> anyhow::Result<()> {
    let made: NewToken = parse(&client.post("/tokens", &json!({"name": "demo", "role": "admin"})).await?)?;
    say!("\nPublish one yourself, from another terminal:\n");
    let event = r#"{"action":"artifact.publish","data":{"hello":"world"}}"#;
    say!("  curl {url}/api/v1/repositories/releases/events -H 'Authorization: Bearer {}' -d '{event}'", made.token);
    say!("\nOpen the console:\n\n  {}\n\nCtrl-C stops the demo and removes its folder.\n", made.sign_in_url);
    Ok(())
}
