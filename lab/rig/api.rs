//! A worker's API, as the holder of one token.

use std::net::SocketAddr;

use anyhow::{Context, anyhow, ensure};
use awc::http::{Method, StatusCode};
use futures_util::TryStreamExt;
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

    fn request(&self, method: Method, path: &str) -> awc::ClientRequest {
        self.client.request(method, format!("http://{}/api/v1{path}", self.address)).content_type("application/json")
    }

    /// Reads the response body to its end, without keeping or parsing it.
    pub async fn status(&self, method: Method, path: &str, body: String) -> anyhow::Result<StatusCode> {
        let sent = self.request(method, path).send_body(body).await;
        let mut response = sent.map_err(|error| anyhow!("{path}: {error}"))?;
        while response.try_next().await?.is_some() {}
        Ok(response.status())
    }

    async fn send(&self, method: Method, path: &str, body: String) -> anyhow::Result<(StatusCode, Value)> {
        let sent = self.request(method, path).send_body(body).await;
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

    pub async fn create_token(&self, role: &str, repository: &str) -> anyhow::Result<String> {
        let fields = json!({ "name": role, "role": role, "repository": repository });
        let created = self.call(Method::POST, "/tokens", fields.to_string()).await?;
        Ok(created["token"].as_str().context("the answer has no token")?.to_owned())
    }
}
