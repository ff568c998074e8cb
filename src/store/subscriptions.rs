//! Subscriptions as they are defined. Every change here runs within [`super::manage`].

use super::seal::Sealer;
use super::statement::Row;
use super::{Conn, Key, Result, StoreError, progress};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::subscription::{Endpoint, Maker, Rules, Subscription};

/// A subscription as it is stored.
pub struct Definition {
    pub rules: Rules,
    sealed_endpoint: Option<Vec<u8>>,
}

impl Definition {
    pub(super) fn read(row: &Row) -> Result<Self> {
        let rules = serde_json::from_str(&row.get::<String>("rules")?).map_err(StoreError::unreadable)?;
        Ok(Self { rules, sealed_endpoint: row.get("endpoint")? })
    }

    pub fn endpoint(&self, sealer: Option<&Sealer>, id: &SubscriptionId, repository: &Repository) -> Result<Endpoint> {
        let (sealer, sealed) = sealer
            .zip(self.sealed_endpoint.as_ref())
            .ok_or_else(|| StoreError::unreadable("a subscription is encrypted, and HOOKRAIL_SECRET_KEY is not set"))?;
        // serde's message could quote a secret.
        serde_json::from_slice(&sealer.open(&place(id, repository), sealed)?)
            .map_err(|_| StoreError::unreadable(format_args!("the {} is damaged", place(id, repository))))
    }

    pub fn open(self, sealer: Option<&Sealer>, id: &SubscriptionId, repository: &Repository) -> Result<Subscription> {
        let endpoint = self.endpoint(sealer, id, repository)?;
        Ok(Subscription { id: id.clone(), repository: repository.clone(), rules: self.rules, endpoint })
    }
}

fn place(id: &SubscriptionId, repository: &Repository) -> String {
    format!("endpoint of {id} on {repository}")
}

pub(super) fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a subscription is plain data, and its paths were read from JSON")
}

pub(super) fn seal_endpoint(sealer: &Sealer, subscription: &Subscription) -> Vec<u8> {
    sealer.seal(&place(&subscription.id, &subscription.repository), json(&subscription.endpoint).as_bytes())
}

/// It starts at its feed's head.
pub async fn create(conn: &mut Conn, sealer: &Sealer, subscription: &Subscription, maker: Maker) -> Result<()> {
    let sql = "
        WITH made AS (
            INSERT INTO hookrail.subscriptions (id, repository, maker, rules, endpoint) VALUES ($1, $2, $3, $4, $5) RETURNING key)
        INSERT INTO hookrail.progress (subscription, cursor)
        SELECT key, coalesce((SELECT head FROM hookrail.feed($2)), 0) FROM made";
    let Subscription { id, repository, rules, .. } = subscription;
    conn.run(sql, &[id, repository, &maker, &json(rules), &seal_endpoint(sealer, subscription)]).await
}

pub async fn update(conn: &mut Conn, sealer: &Sealer, key: Key, subscription: &Subscription) -> Result<()> {
    let sql = "UPDATE hookrail.subscriptions SET rules = $2, endpoint = $3 WHERE key = $1";
    conn.run(sql, &[&key, &json(&subscription.rules), &seal_endpoint(sealer, subscription)]).await?;
    progress::end_waits(conn, &[key]).await
}

/// Their attempts are left for [`super::retention::erase_attempts`].
pub async fn delete(conn: &mut Conn, keys: &[Key]) -> Result<()> {
    // Progress first, which is the order in which the owner's save locks them.
    conn.run("DELETE FROM hookrail.progress WHERE subscription = ANY ($1)", &[&keys]).await?;
    conn.run("DELETE FROM hookrail.subscriptions WHERE key = ANY ($1)", &[&keys]).await
}

pub async fn made_by_tenants(conn: &mut Conn, repository: &Repository) -> Result<u32> {
    let sql = "SELECT count(*)::integer AS made FROM hookrail.subscriptions WHERE repository = $1 AND maker = 'tenant'";
    conn.one(sql, &[repository], |row| row.count("made")).await
}

/// Those of these ids that subscriptions made by the API have.
pub async fn taken_by_api(conn: &mut Conn, ids: &[&SubscriptionId]) -> Result<Vec<SubscriptionId>> {
    let sql = "SELECT id FROM hookrail.subscriptions WHERE id = ANY ($1) AND maker <> 'file'";
    conn.all(sql, &[&ids], |row| row.get("id")).await
}
