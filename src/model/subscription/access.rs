//! How a subscription authenticates to its receiver, and which certificate authorities it trusts.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::receiver_url::ReceiverUrl;
use crate::model::secret::{Secret, exposed};

/// A certificate, a key or a client secret.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum KeyMaterial {
    /// Only the subscription file can choose this, so that the API cannot make a worker read a file.
    File(PathBuf),
    Text(#[serde(with = "exposed")] Secret),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientCertificate {
    pub certificate: KeyMaterial,
    pub key: KeyMaterial,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OAuth2 {
    pub token_url: ReceiverUrl,
    pub client_id: String,
    pub client_secret: KeyMaterial,
    pub scope: Option<String>,
    pub audience: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Access {
    pub client_certificate: Option<Box<ClientCertificate>>,
    /// Certificate authorities that are trusted in addition to the worker's.
    pub ca: Option<KeyMaterial>,
    pub oauth2: Option<Box<OAuth2>>,
}

impl Access {
    pub fn token_url(&self) -> Option<&ReceiverUrl> {
        self.oauth2.as_ref().map(|client| &client.token_url)
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let pair = self.client_certificate.iter().flat_map(|pair| [&pair.certificate, &pair.key]);
        let all = pair.chain(&self.ca).chain(self.oauth2.iter().map(|client| &client.client_secret));
        all.filter_map(|material| if let KeyMaterial::File(path) = material { Some(path) } else { None })
    }
}
