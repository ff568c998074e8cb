//! `hookrail listen`: a local receiver that verifies and prints webhooks.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};

use actix_web::dev::Server;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use anyhow::Context;

use super::output::{escaped, quoted, say};
use super::serve::stop_signal;
use super::verify::{Verification, verify};
use crate::config::Root;
use crate::model::secret::Secret;
use crate::outbound::keys::read_secret;

/// Room for the largest batch.
const MAX_BODY_BYTES: usize = 8 << 20;

/// Run a local receiver that verifies and prints what arrives
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookrail listen\n  hookrail listen --port 9001 --secret-file ci.secret")]
pub struct Args {
    /// On 127.0.0.1
    #[arg(long, default_value_t = 9000)]
    port: u16,
    /// [default: <root>/listen.secret, which is made if it is missing. On a read-only root, a random secret is printed]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

/// Builds an HTTP server that passes each request to `answer`, one at a time.
pub fn receiver(
    listener: TcpListener,
    answer: impl Fn(&HttpRequest, &[u8]) -> HttpResponse + Clone + Send + 'static,
) -> std::io::Result<Server> {
    let server = HttpServer::new(move || {
        let answer = answer.clone();
        let handler = move |request: HttpRequest, body: web::Bytes| std::future::ready(answer(&request, &body));
        App::new().app_data(web::PayloadConfig::new(MAX_BODY_BYTES)).default_service(web::to(handler))
    });
    Ok(server.workers(1).disable_signals().listen(listener)?.run())
}

pub async fn run(root: &Root, Args { port, secret_file }: Args, json: bool) -> anyhow::Result<()> {
    let (secret, file) = find_or_create_secret(root, secret_file)?;
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| format!("cannot listen on port {port}"))?;
    let url = format!("http://{}/", listener.local_addr()?);
    let stop = stop_signal()?;
    print_instructions(root, &url, &secret, file.as_deref(), json);
    let server = receiver(listener, move |request, body| {
        // The file is read for each request, since the secret may have been rotated.
        let secret = file.as_ref().and_then(|file| read_secret(file, "").ok()).unwrap_or_else(|| secret.clone());
        let Verification { format, id, problem } = verify(&secret, request.headers(), body);
        let body = String::from_utf8_lossy(body);
        if json {
            let verified = problem.is_none();
            say!(
                "{}",
                serde_json::json!({"verified": verified, "problem": problem, "format": format, "id": id, "body": body})
            );
        } else {
            let prefix = if id.is_empty() { String::new() } else { format!("{id} ") };
            match format.filter(|_| problem.is_none()) {
                Some(format) => say!("{prefix}verified ({format})"),
                None => say!("{prefix}REFUSED: {}", problem.as_deref().unwrap_or_default()),
            }
            for line in body.lines() {
                say!("{}", escaped(line));
            }
        }
        match problem {
            None => HttpResponse::NoContent().finish(),
            Some(problem) => HttpResponse::Unauthorized().body(problem),
        }
    })?;
    tokio::select! {
        ended = server => Ok(ended?),
        () = stop => Ok(()),
    }
}

/// Returns the signing secret and its file. A new secret has no file if the root is read-only.
fn find_or_create_secret(root: &Root, given: Option<PathBuf>) -> anyhow::Result<(Secret, Option<PathBuf>)> {
    let default = root.path().join("listen.secret");
    if given.is_none() && !default.exists() {
        let secret = Secret::random();
        let written = Root::unless_read_only(root.write(&default, format!("{}\n", secret.expose())))?;
        return Ok((secret, written.map(|()| default)));
    }
    let file = std::path::absolute(given.unwrap_or(default))?;
    Ok((read_secret(&file, &file.display().to_string())?, Some(file)))
}

fn print_instructions(root: &Root, url: &str, secret: &Secret, secret_file: Option<&Path>, json: bool) {
    if json {
        return match secret_file {
            Some(file) => say!("{}", serde_json::json!({"url": url, "secretFile": file.to_string_lossy()})),
            None => say!("{}", serde_json::json!({"url": url, "secretFile": null, "secret": secret.expose()})),
        };
    }
    let root = quoted(root.path().display());
    say!("Listening on {url}. To send it the events of the repository releases:\n");
    match secret_file.map(|file| quoted(file.display())) {
        Some(file) => {
            say!("  hookrail configure --root {root} --webhook local --webhook-repository releases \\");
            say!("    --webhook-url {url} --webhook-secret-file {file} --webhook-allow-private loopback");
        }
        None => {
            say!("  # The root is read-only, so this secret is not saved. The worker needs --allow-private loopback.");
            say!("  echo {} | hookrail subscription add --root {root} \\", quoted(secret.expose()));
            say!("    --id local --repository releases --url {url} --secret-file /dev/stdin");
        }
    }
    say!("  hookrail publish releases --root {root} --action artifact.publish\n");
}
