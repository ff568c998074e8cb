//! The types for listing and creating tokens.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::{IntoParams, ToSchema};

use super::page::{BAD_CURSOR, PageSize};
use crate::model::names::Repository;
use crate::model::time::Timestamp;
use crate::model::token::{ADMIN_TOKEN_FILE, Role};

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct TokenQuery {
    /// Text to find in the id, the name, the role or the repository.
    pub contains: Option<String>,
    #[param(value_type = Option<String>)]
    pub after: Option<TokenCursor>,
    #[param(value_type = Option<u32>, minimum = 1, maximum = 1000)]
    pub limit: Option<PageSize>,
}

/// The position after a page of tokens: the creation time and id of its last token.
#[derive(SerializeDisplay, DeserializeFromStr)]
pub struct TokenCursor(pub Timestamp, pub String);

impl FromStr for TokenCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('_').and_then(|(at, id)| Some(Self(at.parse().ok()?, id.into())));
        parts.ok_or(BAD_CURSOR)
    }
}

impl fmt::Display for TokenCursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}", self.0, self.1)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct TokenView {
    pub id: String,
    pub name: String,
    pub role: Role,
    pub repository: Option<Repository>,
    pub created_at: Timestamp,
    pub expires_at: Option<Timestamp>,
    /// Whether this is the token that made the call.
    pub own: bool,
}

impl TokenView {
    /// Whether a worker made this token for the commands on its machine, and keeps it in its file `admin.token`.
    pub fn is_in_token_file(&self) -> bool {
        self.role == Role::Admin && self.name == ADMIN_TOKEN_FILE
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewToken {
    pub id: String,
    /// The token itself, which is not shown again.
    pub token: String,
    /// Opens the console once, within 15 minutes.
    pub sign_in_url: String,
}
