//! A client of a worker's API that has one token, and reuses its connections.

use std::net::SocketAddr;

use anyhow::{Context, anyhow};
use awc::ClientResponse;
use awc::http::{Method, StatusCode};
use futures_util::TryStreamExt;
use rig::api::{Call, authorization};
use rig::signature::SECRET;
use rig::wait::WAIT_LIMIT;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Api {
    client: awc::Client,
    pub address: SocketAddr,
}

impl Api {
    pub fn new(address: SocketAddr, token: &str) -> Self {
        let authorization = ("authorization", authorization(token));
        Self { client: awc::Client::builder().timeout(WAIT_LIMIT).add_default_header(authorization).finish(), address }
    }

    /// Returns the response as soon as its head has arrived.
    async fn send(&self, method: &str, target: &str, body: String) -> anyhow::Result<ClientResponse> {
        let request = self.client.request(method.parse()?, format!("http://{}{target}", self.address));
        request.content_type("application/json").send_body(body).await.map_err(|error| anyhow!("{target}: {error}"))
    }

    /// Reads the response body to its end without keeping or parsing it, and returns the status.
    pub async fn status(&self, method: Method, path: &str, body: String) -> anyhow::Result<StatusCode> {
        let Call { method, target, body } = Call::new(method.as_str(), path, body);
        let mut response = self.send(method, &target, body).await?;
        while response.try_next().await?.is_some() {}
        Ok(response.status())
    }

    /// Returns the parsed response body, or fails unless the status is 2xx.
    async fn json(&self, Call { method, target, body }: Call<'_>) -> anyhow::Result<Value> {
        let mut response = self.send(method, &target, body).await?;
        let (body, status) = (response.body().await?, response.status());
        if !status.is_success() {
            let message = format!("{target} answered {status}: {}", String::from_utf8_lossy(&body));
            return Err(anyhow::Error::msg(status).context(message));
        }
        Ok(if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? })
    }

    pub async fn call(&self, method: Method, path: &str, body: String) -> anyhow::Result<Value> {
        self.json(Call::new(method.as_str(), path, body)).await
    }

    pub async fn publish(&self, repository: &str, events: String) -> anyhow::Result<Value> {
        self.json(Call::publish(repository, events)).await
    }

    /// Creates a subscription that signs with [`SECRET`].
    pub async fn subscribe(&self, mut fields: Value) -> anyhow::Result<()> {
        fields["secret"] = json!(SECRET);
        self.json(Call::create_subscription(&fields)).await.map(drop)
    }

    pub async fn create_token(&self, role: &str, repository: &str) -> anyhow::Result<String> {
        let created = self.json(Call::create_token(role, Some(repository))).await?;
        Ok(created["token"].as_str().context("the answer has no token")?.to_owned())
    }
}

/// Whether a call is known to have had no effect. A 404 is not enough: a resend gets one if its command is lost.
pub fn was_refused(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|status| [StatusCode::CONFLICT, StatusCode::GONE].contains(status))
}
