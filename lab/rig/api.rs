//! A worker's API, as an administrator.

use std::net::SocketAddr;

use anyhow::{anyhow, ensure};
use awc::http::{Method, StatusCode};
use serde_json::{Value, json};

use super::{PATIENCE, signature};

#[derive(Clone)]
pub struct Api {
    client: awc::Client,
    pub address: SocketAddr,
}

impl Api {
    pub fn new(address: SocketAddr, token: &str) -> Self {
        let authorization = ("authorization", format!("Bearer {token}"));
        Self { client: awc::Client::builder().timeout(PATIENCE).add_default_header(authorization).finish(), address }
    }

    async fn send(&self, method: Method, path: &str, body: String) -> anyhow::Result<(StatusCode, Value)> {
        let request = self.client.request(method, format!("http://{}/api/v1{path}", self.address));
        let sent = request.content_type("application/json").send_body(body).await;
        let mut response = sent.map_err(|error| anyhow!("{path}: {error}"))?;
        let body = response.body().await?;
        Ok((response.status(), if body.is_empty() { Value::Null } else { serde_json::from_slice(&body)? }))
    }

    /// A successful answer.
    pub async fn call(&self, method: Method, path: &str, body: String) -> anyhow::Result<Value> {
        let (status, answer) = self.send(method, path, body).await?;
        ensure!(status.is_success(), "{path} answered {status}: {answer}");
        Ok(answer)
    }

    pub async fn publish(&self, repository: &str, events: String) -> anyhow::Result<Value> {
        self.call(Method::POST, &format!("/repositories/{repository}/events"), events).await
    }

    /// Creates a subscription with the lab's secret.
    pub async fn subscribe(&self, mut fields: Value) -> anyhow::Result<()> {
        fields["secret"] = json!(signature::secret());
        self.call(Method::POST, "/subscriptions", fields.to_string()).await.map(drop)
    }
}
