//! The stored form of a subscription: its rules as JSON, and its endpoint encrypted.

use sha2::{Digest, Sha256};

use crate::model::names::{Repository, SubscriptionId};
use crate::model::subscription::{Endpoint, Rules, Subscription};
use crate::store::access::seal::{Sealer, SecretKey};
use crate::store::error::{Result, StoreError};

#[derive(PartialEq)]
pub struct Definition {
    pub rules: Rules,
    sealed_endpoint: Option<Vec<u8>>,
}

impl Definition {
    pub(in crate::store) fn read(rules: &str, sealed_endpoint: Option<Vec<u8>>) -> Result<Self> {
        Ok(Self { rules: serde_json::from_str(rules).map_err(StoreError::unreadable)?, sealed_endpoint })
    }

    /// A hash that changes with every edit. It covers the endpoint as encrypted, so no secret can be guessed from it.
    pub fn digest(&self) -> [u8; 32] {
        let sealed = self.sealed_endpoint.as_deref().unwrap_or_default();
        Sha256::new_with_prefix(json(&self.rules)).chain_update(sealed).finalize().into()
    }

    pub fn endpoint(&self, sealer: Option<&Sealer>, id: &SubscriptionId, repository: &Repository) -> Result<Endpoint> {
        let (sealer, sealed) = sealer
            .zip(self.sealed_endpoint.as_ref())
            .ok_or_else(|| StoreError::unreadable("a subscription is encrypted, and HOOKRAIL_SECRET_KEY is not set"))?;
        // serde's message could quote a secret.
        serde_json::from_slice(&sealer.open(&context(id, repository), sealed)?)
            .map_err(|_| StoreError::unreadable(format_args!("the {} is damaged", context(id, repository))))
    }

    pub fn open(self, sealer: Option<&Sealer>, id: &SubscriptionId, repository: &Repository) -> Result<Subscription> {
        let endpoint = self.endpoint(sealer, id, repository)?;
        Ok(Subscription { id: id.clone(), repository: repository.clone(), rules: self.rules, endpoint })
    }
}

/// Returns the encryption context of an endpoint. Changing it would make the stored endpoints unreadable.
pub(in crate::store) fn context(id: &SubscriptionId, repository: &Repository) -> String {
    format!("endpoint of {id} on {repository}")
}

pub(in crate::store) fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("a subscription is plain data, and its paths were read from JSON")
}

pub(in crate::store) fn seal_endpoint(key: &SecretKey, subscription: &Subscription) -> Vec<u8> {
    key.seal(&context(&subscription.id, &subscription.repository), json(&subscription.endpoint).as_bytes())
}
