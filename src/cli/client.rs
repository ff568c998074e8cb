//! The client that commands use to call a worker's API, and parsers for flags that several commands share.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use awc::http::Method;
use awc::http::header::HeaderMap;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use url::{Position, Url};

use super::output::say;
use crate::config::worker_info::WorkerInfo;
use crate::config::{AdminToken, Flags, Root, Settings, secret_variable, variable};
use crate::model::secret::Secret;
use crate::model::time::Timestamp;
use crate::outbound::direct;
use crate::service::types::{ERASED_HEADER, List, PageSize, json};
use crate::service::{Code, ErrorBody};

/// This is long because a test delivery may wait for a request in flight and then for its own, and an erasure takes
/// longer still.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(300);
const MAX_RESPONSE_BYTES: usize = 64 << 20;

pub struct Client {
    server: Url,
    token: Secret,
    /// The root whose `admin.token` the token was read from, if any.
    token_root: Option<PathBuf>,
    http: awc::Client,
    /// Whether `--json` was given, so that responses are printed unchanged.
    pub json: bool,
}

/// The response of `/healthz`.
#[derive(Default, serde::Deserialize)]
#[serde(default)]
pub struct Health {
    pub problems: Vec<String>,
    #[serde(rename = "held")]
    pub has_copy_hold: bool,
}

impl Client {
    pub fn new(server: &str, token: Secret, json: bool) -> anyhow::Result<Self> {
        let server = Url::parse(server).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let server = server.context("HOOKRAIL_URL must look like http://127.0.0.1:8470")?;
        Ok(Self { http: direct::client(&server, REQUEST_TIMEOUT), server, token, token_root: None, json })
    }

    /// Finds the worker's URL and a token, from the environment or else from the root.
    pub fn find(root: &Root, json: bool) -> anyhow::Result<Self> {
        let token = match secret_variable("HOOKRAIL_TOKEN")? {
            Some(token) => Some(AdminToken::Variable(Secret::hide(token.text))),
            None => root.admin_token(true)?,
        };
        let server = match (variable("HOOKRAIL_URL"), WorkerInfo::read(root).and_then(|worker| worker.listen)) {
            (Some(url), _) => url,
            (None, Some(address)) => local_url(address),
            // A worker with a read-only root cannot record its address there, so use the configured one.
            (None, None) if root.is_locked() || matches!(token, Some(AdminToken::Variable(_))) => {
                local_url(Settings::load(root, &Flags::default())?.listen)
            }
            (None, None) => bail!(
                "no worker runs on {}. Start one with `hookrail serve`, name its directory with --root, or set \
                 HOOKRAIL_URL and HOOKRAIL_TOKEN",
                root.path().display()
            ),
        };
        let missing =
            || format!("there is no token: set HOOKRAIL_TOKEN, as {} has no admin.token", root.path().display());
        match token.with_context(missing)? {
            AdminToken::Variable(token) => Self::new(&server, token, json),
            AdminToken::File(token) => {
                Ok(Self { token_root: Some(root.path().to_owned()), ..Self::new(&server, token, json)? })
            }
        }
    }

    /// Sends a request and returns the status, headers and body. `path` is relative to the server's URL.
    async fn request(&self, method: Method, path: &str, body: String) -> anyhow::Result<(u16, HeaderMap, String)> {
        let base = self.server[Position::BeforeHost..Position::AfterPath].trim_end_matches('/');
        let request = self.http.request(method, format!("http://{base}{path}")).bearer_auth(self.token.expose());
        let unreachable = |error: &dyn std::fmt::Display| {
            anyhow!("cannot reach the worker at {}: {error}", self.server.origin().ascii_serialization())
        };
        let mut response =
            request.content_type("application/json").send_body(body).await.map_err(|e| unreachable(&e))?;
        let body = response.body().limit(MAX_RESPONSE_BYTES).await.map_err(|error| unreachable(&error))?;
        Ok((response.status().as_u16(), response.headers().clone(), String::from_utf8_lossy(&body).into_owned()))
    }

    /// Calls the API and returns the response body. `path` is relative to `/api/v1`. Any status other than 2xx is an
    /// error.
    pub async fn call(&self, method: Method, path: &str, body: String) -> anyhow::Result<String> {
        Ok(self.call_with_headers(method, path, body).await?.1)
    }

    async fn call_with_headers(&self, method: Method, path: &str, body: String) -> anyhow::Result<(HeaderMap, String)> {
        match self.request(method, &format!("/api/v1{path}"), body).await? {
            (200..300, headers, body) => Ok((headers, body)),
            (status, _, body) => match (serde_json::from_str::<ErrorBody>(&body), &self.token_root) {
                (Ok(ErrorBody { code: Code::Unauthorized, .. }), Some(root)) => bail!(
                    "the admin.token in {} was revoked, or belongs to another installation. Restart the worker of that \
                     directory, which replaces a revoked one, or set HOOKRAIL_TOKEN to another admin token",
                    root.display()
                ),
                (Ok(error), _) => bail!("{}", error.message),
                (Err(_), _) => bail!("the server answered {status}, and does not look like Hookrail"),
            },
        }
    }

    pub async fn health(&self) -> anyhow::Result<Health> {
        let (.., body) = self.request(Method::GET, "/healthz", String::new()).await?;
        Ok(parse(&body).unwrap_or_default())
    }

    pub async fn get(&self, path: &str) -> anyhow::Result<String> {
        self.call(Method::GET, path, String::new()).await
    }

    pub async fn get_with(&self, path: &str, query: &impl Serialize) -> anyhow::Result<String> {
        self.get(&format!("{path}?{}", serde_urlencoded::to_string(query)?)).await
    }

    pub async fn post(&self, path: &str, body: &impl Serialize) -> anyhow::Result<String> {
        self.call(Method::POST, path, json(body)).await
    }

    pub async fn put(&self, path: &str, body: &impl Serialize) -> anyhow::Result<String> {
        self.call(Method::PUT, path, json(body)).await
    }

    pub async fn post_empty(&self, path: &str) -> anyhow::Result<String> {
        self.call(Method::POST, path, String::new()).await
    }

    pub async fn delete(&self, path: &str) -> anyhow::Result<()> {
        self.call(Method::DELETE, path, String::new()).await.map(drop)
    }

    /// Makes a call that erases, and returns the number in its `Hookrail-Erased` header.
    pub async fn erase(&self, path: &str) -> anyhow::Result<u64> {
        let (headers, _) = self.call_with_headers(Method::DELETE, path, String::new()).await?;
        let count = headers.get(ERASED_HEADER).and_then(|count| count.to_str().ok()?.parse().ok());
        count.context("the worker did not say how many it erased")
    }

    /// Fetches every page of a list, and returns them as one JSON list.
    pub async fn all(&self, path: &str, query: &str) -> anyhow::Result<String> {
        let mut all = List::<Box<RawValue>> { items: Vec::new(), next: Some(String::new()) };
        while let Some(after) = all.next.take() {
            let path = format!("{path}?limit={}&after={after}&{query}", PageSize::MAX);
            let page: List<_> = parse(&self.get(&path).await?)?;
            all.items.extend(page.items);
            all.next = page.next;
        }
        Ok(json(&all))
    }

    /// Prints a response unchanged under `--json`, and otherwise parses it and passes it to `render`.
    pub fn show<T: DeserializeOwned>(&self, answer: &str, render: impl FnOnce(T)) -> anyhow::Result<()> {
        if self.json {
            say!("{answer}");
        } else {
            render(parse(answer)?);
        }
        Ok(())
    }

    /// Reports the success of a call that has no response body: `{}` under `--json`, and otherwise `text`.
    pub fn done(&self, text: impl std::fmt::Display) -> anyhow::Result<()> {
        self.show("{}", |_: serde::de::IgnoredAny| say!("{text}"))
    }
}

pub fn parse<T: DeserializeOwned>(answer: &str) -> anyhow::Result<T> {
    serde_json::from_str(answer).context("the worker's answer is not understood; is it another version?")
}

/// The value of a flag for which an empty string clears the setting.
pub type Clearable<T> = Option<T>;

pub fn clearable<T: std::str::FromStr>(text: &str) -> Result<Clearable<T>, T::Err> {
    (!text.is_empty()).then(|| text.parse()).transpose()
}

/// Parses the value of a flag that takes a time.
pub fn time(text: &str) -> Result<Timestamp, &'static str> {
    Timestamp::parse_lenient(text, crate::clock::now())
}

/// Returns the URL at which this machine reaches a worker that listens on `address`.
pub fn local_url(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    format!("http://{address}")
}
