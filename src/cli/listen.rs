use std::net::{Ipv4Addr, TcpListener};
use std::path::PathBuf;

use actix_web::dev::Server;
use actix_web::{App, HttpRequest, HttpResponse, HttpServer, web};
use anyhow::Context;

use super::output::{plain, quoted, say};
use super::serve::stop_signal;
use super::verify::{Arrival, verify};
use crate::config::Root;
use crate::model::secret::Secret;
use crate::outbound::keys::read_secret;

/// Run a local receiver that verifies and prints what arrives
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  hookrail listen\n  hookrail listen --port 9001 --secret-file ci.secret")]
pub struct Args {
    /// On 127.0.0.1
    #[arg(long, default_value_t = 9000)]
    port: u16,
    /// [default: <root>/listen.secret, which is made if it is missing]
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

/// A receiver that hands each request to `answer`, one at a time.
pub fn receiver(
    listener: TcpListener,
    answer: impl Fn(&HttpRequest, &[u8]) -> HttpResponse + Clone + Send + 'static,
) -> std::io::Result<Server> {
    let server = HttpServer::new(move || {
        let answer = answer.clone();
        let handler = move |request: HttpRequest, body: web::Bytes| std::future::ready(answer(&request, &body));
        App::new().app_data(web::PayloadConfig::new(8 << 20)).default_service(web::to(handler))
    });
    Ok(server.workers(1).disable_signals().listen(listener)?.run())
}

pub async fn run(root: &Root, Args { port, secret_file }: Args, json: bool) -> anyhow::Result<()> {
    let ours = root.path().join("listen.secret");
    if secret_file.is_none() && !ours.exists() {
        root.write(&ours, format!("{}\n", Secret::random().expose()))?;
    }
    let file = std::path::absolute(secret_file.unwrap_or(ours))?;
    let secret = read_secret(&file, &file.display().to_string())?;
    let listener =
        TcpListener::bind((Ipv4Addr::LOCALHOST, port)).with_context(|| format!("cannot listen on port {port}"))?;
    let (url, stop) = (format!("http://{}/", listener.local_addr()?), stop_signal()?);
    if json {
        say!("{}", serde_json::json!({"url": url, "secretFile": file.to_string_lossy()}));
    } else {
        let (root, file) = (quoted(root.path().display()), quoted(file.display()));
        say!("Listening on {url}. To send it the events of the repository releases:\n");
        say!("  hookrail configure --root {root} --webhook local --webhook-repository releases \\");
        say!("    --webhook-url {url} --webhook-secret-file {file} --webhook-allow-private loopback");
        say!("  hookrail publish releases --root {root} --action artifact.publish\n");
    }
    let server = receiver(listener, move |request, body| {
        // It may have been rotated.
        let secret = read_secret(&file, "").unwrap_or_else(|_| secret.clone());
        let Arrival { format, id, problem } = verify(&secret, request.headers(), body);
        let body = String::from_utf8_lossy(body);
        if json {
            let verified = problem.is_none();
            say!(
                "{}",
                serde_json::json!({"verified": verified, "problem": problem, "format": format, "id": id, "body": body})
            );
        } else {
            match format.filter(|_| problem.is_none()) {
                Some(format) => say!("{id} verified ({format})"),
                None => say!("{id} REFUSED: {}", problem.as_deref().unwrap_or_default()),
            }
            body.lines().for_each(|line| say!("{}", plain(line)));
        }
        problem.map_or_else(|| HttpResponse::NoContent().finish(), |problem| HttpResponse::Unauthorized().body(problem))
    })?;
    tokio::select! {
        ended = server => Ok(ended?),
        () = stop => Ok(()),
    }
}
