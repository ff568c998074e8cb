//! API tokens: who is calling, and what that caller's role allows.

use diesel::deserialize::FromSqlRow;
use diesel::expression::AsExpression;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use super::input::{Invalid, refuse_nul};
use super::names::{Repository, random_hex};
use super::retry::positive;
use super::secret::Secret;
use super::string_enum;
use super::subscription::Manager;
use super::time::Period;

const MAX_NAME_CHARACTERS: usize = 200;
/// The file in a worker's root that holds its admin token. The token is stored under the same name.
pub const ADMIN_TOKEN_FILE: &str = "admin.token";

string_enum! {
    Role { Admin = "admin", Publish = "publish", Read = "read", Manage = "manage" }
}

/// The permission that a call requires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Permission {
    Publish,
    Read,
    Manage,
    Administer,
}

/// The hash of a token or a sign-in, which is all that is stored of it. Both are long and random, so a fast hash is
/// enough.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, AsExpression, FromSqlRow)]
#[diesel(sql_type = diesel::sql_types::Binary)]
pub struct TokenHash(pub [u8; 32]);

impl TokenHash {
    pub fn of(token: &str) -> Self {
        Self(Sha256::digest(token).into())
    }
}

pub fn random_token() -> Secret {
    Secret::hide(format!("hr_{}", random_hex::<32>()))
}

/// The holder of a valid token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub name: String,
    pub role: Role,
    /// If set, the caller can see only this repository.
    pub repository: Option<Repository>,
}

impl Caller {
    pub fn admin(name: &str) -> Self {
        Self { name: name.into(), role: Role::Admin, repository: None }
    }

    pub fn may(&self, right: Permission) -> bool {
        match self.role {
            Role::Admin => true,
            Role::Publish => right == Permission::Publish,
            Role::Read => right == Permission::Read,
            Role::Manage => matches!(right, Permission::Read | Permission::Manage),
        }
    }

    pub fn is_tenant(&self) -> bool {
        self.role == Role::Manage
    }

    pub fn manager(&self) -> Manager {
        if self.is_tenant() { Manager::Tenant } else { Manager::Operator }
    }

    pub fn sees(&self, repository: &Repository) -> bool {
        self.repository.as_ref().is_none_or(|own| own == repository)
    }
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct TokenFields {
    #[schema(min_length = 1, max_length = 200, pattern = r"^[^\x00]*$")]
    pub name: String,
    pub role: Role,
    /// Never for `admin`, always for `manage`.
    pub repository: Option<Repository>,
    pub expires_in: Option<Period>,
}

impl TokenFields {
    /// Returns who holds the token, and for how long.
    pub fn check(self) -> Result<(Caller, Option<Period>), Invalid> {
        let Self { name, role, repository, expires_in } = self;
        refuse_nul("name", &name)?;
        if name.trim().is_empty() || name.chars().count() > MAX_NAME_CHARACTERS {
            return Err(Invalid::new("name", format_args!("must be 1 to {MAX_NAME_CHARACTERS} characters long")));
        }
        let problem = match (role, &repository) {
            (Role::Admin, Some(_)) => Some("cannot be set for an admin token"),
            (Role::Manage, None) => Some("is required for a manage token"),
            (Role::Manage | Role::Publish, Some(name)) if name.is_reserved() => {
                Some("is reserved for Hookrail's notices")
            }
            _ => None,
        };
        if let Some(problem) = problem {
            return Err(Invalid::new("repository", problem));
        }
        Ok((Caller { name, role, repository }, expires_in.map(positive("expiresIn")).transpose()?))
    }
}
