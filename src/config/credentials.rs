//! The admin token and the secret key: each comes from its variable, else from its file in the root.

use anyhow::{Context, anyhow, bail, ensure};

use super::root::Root;
use super::variables::{SecretVariable, secret_variable};
use crate::model::names::random_hex;
use crate::model::secret::Secret;
use crate::model::token::{ADMIN_TOKEN_FILE, TokenHash, random_token};
use crate::store::access::seal::{Sealer, SecretKey};

const KEY_FILE: &str = "secret.key";
const MIN_TOKEN_LENGTH: usize = 16;

pub enum AdminToken {
    Variable(Secret),
    /// From `admin.token` in the root.
    File(Secret),
}

impl AdminToken {
    pub fn hash(&self) -> TokenHash {
        let (Self::Variable(token) | Self::File(token)) = self;
        TokenHash::of(token.expose())
    }
}

impl Root {
    fn credential_file(&self, name: &str) -> anyhow::Result<Option<SecretVariable>> {
        Ok(self.read(name)?.map(|text| SecretVariable { text, origin: name.to_owned() }))
    }

    pub fn admin_token(&self, read_variables: bool) -> anyhow::Result<Option<AdminToken>> {
        let check = |SecretVariable { text, origin }| {
            let usable = text.len() >= MIN_TOKEN_LENGTH && text.bytes().all(|byte| byte.is_ascii_graphic());
            ensure!(usable, "{origin} must be at least {MIN_TOKEN_LENGTH} printable ASCII characters, with no space");
            Ok(Secret::hide(text))
        };
        Ok(match variable_if(read_variables, "HOOKRAIL_ADMIN_TOKEN")? {
            Some(given) => Some(AdminToken::Variable(check(given)?)),
            None => self.credential_file(ADMIN_TOKEN_FILE)?.map(check).transpose()?.map(AdminToken::File),
        })
    }

    pub fn make_admin_token(&self) -> anyhow::Result<Secret> {
        let token = random_token();
        self.write(&self.path().join(ADMIN_TOKEN_FILE), format!("{}\n", token.expose()))
            .context("HOOKRAIL_ADMIN_TOKEN is not set, and no token can be made")?;
        Ok(token)
    }

    /// Reads the secret key, and the old one if it is set. `secret.key` is also used by a root that has moved from its
    /// private database to an external one.
    pub fn secret_keys(&self, read_variables: bool) -> anyhow::Result<Option<Sealer>> {
        let given = match variable_if(read_variables, "HOOKRAIL_SECRET_KEY")? {
            None => self.credential_file(KEY_FILE)?,
            given => given,
        };
        match (given, variable_if(read_variables, "HOOKRAIL_OLD_SECRET_KEY")?) {
            (Some(new), old) => Ok(Some(Sealer::new(parse_key(new)?, old.map(parse_key).transpose()?))),
            (None, Some(_)) => bail!("HOOKRAIL_OLD_SECRET_KEY is set without a new key in HOOKRAIL_SECRET_KEY"),
            (None, None) => Ok(None),
        }
    }

    pub fn make_secret_key(&self) -> anyhow::Result<Sealer> {
        let digits = random_hex::<32>();
        self.write(&self.path().join(KEY_FILE), format!("{digits}\n"))?;
        Ok(Sealer::new(digits.parse().map_err(anyhow::Error::msg)?, None))
    }
}

fn parse_key(SecretVariable { text, origin }: SecretVariable) -> anyhow::Result<SecretKey> {
    text.parse().map_err(|problem| anyhow!("{origin} {problem}"))
}

fn variable_if(read_variables: bool, name: &str) -> anyhow::Result<Option<SecretVariable>> {
    if read_variables { secret_variable(name) } else { Ok(None) }
}
