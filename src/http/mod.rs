//! The HTTP servers: one for the API, the console and health checks, and one for metrics.

mod accounting;
mod api;
mod connections;
mod console;
mod error;
mod input;
mod monitor;
mod state;

use std::net::TcpListener;
use std::time::Duration;

use actix_web::body::MessageBody;
use actix_web::dev::{Server, ServiceRequest, ServiceResponse};
use actix_web::http::Method;
use actix_web::middleware::{DefaultHeaders, Next, from_fn};
use actix_web::{App, HttpServer, web};
use actix_web_prom::PrometheusMetricsBuilder;

use self::connections::Connections;
pub use self::state::HttpState;
use crate::model::attempt::LONGEST_TIMEOUT;

/// Longer than the idle time of most proxies' and clients' pools, so that they close first.
const KEEP_ALIVE: Duration = Duration::from_secs(75);
/// How long a shutdown waits for open requests. It is long enough for a test delivery that is in flight.
const STOP_SECONDS: u64 = LONGEST_TIMEOUT.0.as_secs() + 2;
/// The most connections to the API. Each may buffer about 300 KiB. Each also has two file descriptors, so the limit is
/// lowered if they would use more than a quarter of the process's descriptors.
const MAX_CONNECTIONS: usize = 1024;
const MIN_CONNECTIONS: usize = 8;
const MAX_METRICS_CONNECTIONS: usize = 32;
/// The API gets half of the cores, up to this many.
const MAX_THREADS: usize = 4;

/// Starts the server for the API and the console.
pub fn serve(state: web::Data<HttpState>, listener: TcpListener, file_descriptors: usize) -> anyhow::Result<Server> {
    let connections = Connections::new((file_descriptors / 8).clamp(MIN_CONNECTIONS, MAX_CONNECTIONS));
    let meter = PrometheusMetricsBuilder::new("hookrail")
        .registry(state.service.system.meters.registry.clone())
        .mask_unmatched_patterns("unmatched")
        .build()
        .map_err(anyhow::Error::from_boxed)?;
    let threads = std::thread::available_parallelism().map_or(1, |cores| cores.get() / 2).clamp(1, MAX_THREADS);
    let server = HttpServer::new(move || {
        App::new()
            .app_data(state.clone())
            .configure(api::routes)
            .configure(monitor::health_routes)
            .configure(|app| console::routes(app, state.portal()))
            .wrap(from_fn(accounting::count_response))
            .wrap(meter.clone())
            .wrap(from_fn(fold_unknown_methods))
            .wrap(DefaultHeaders::new().add(("Cache-Control", "no-store")).add(("X-Content-Type-Options", "nosniff")))
    });
    let server = server
        .workers(threads)
        .max_connections(connections.accept_limit().div_ceil(threads))
        .keep_alive(KEEP_ALIVE)
        .tcp_nodelay(true);
    let server = server.on_connect(move |stream, data| connections.accept(stream, data));
    Ok(server.disable_signals().shutdown_timeout(STOP_SECONDS).listen(listener)?.run())
}

/// Starts the metrics server. It has its own thread, so that it responds while the API is overloaded.
pub fn serve_metrics(state: web::Data<HttpState>, listener: TcpListener) -> anyhow::Result<Server> {
    let server = HttpServer::new(move || {
        App::new()
            .app_data(state.clone())
            .configure(monitor::health_routes)
            .route("/metrics", web::get().to(monitor::metrics))
            .wrap(from_fn(accounting::count_response))
    });
    let connections = Connections::new(MAX_METRICS_CONNECTIONS);
    let server = server.workers(1).max_connections(connections.accept_limit());
    Ok(server
        .on_connect(move |stream, data| connections.accept(stream, data))
        .disable_signals()
        .listen(listener)?
        .run())
}

/// Replaces any unknown method with `OTHER`, which no route accepts. Otherwise each made-up method would add series to
/// the metrics.
async fn fold_unknown_methods(
    mut request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    use Method as M;
    if ![M::GET, M::POST, M::PATCH, M::DELETE, M::HEAD, M::PUT, M::OPTIONS].contains(request.method()) {
        request.head_mut().method = M::from_bytes(b"OTHER").expect("it is a valid name");
    }
    next.call(request).await
}
