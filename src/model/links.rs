//! The URLs that pages and mails link to.

use std::fmt;
use std::str::FromStr;

use diesel::deserialize::FromSqlRow;
use diesel::expression::AsExpression;
use serde_with::{DeserializeFromStr, SerializeDisplay};
use url::Url;
use utoipa::ToSchema;

const MAX_BYTES: usize = 2048;

/// The http or https URL of a web page or an image, with no user name or password.
#[derive(Clone, Debug, PartialEq, Eq, ToSchema, AsExpression, FromSqlRow, SerializeDisplay, DeserializeFromStr)]
#[schema(value_type = String, pattern = "^https?://.+$", example = "https://app.example.com/settings")]
#[diesel(sql_type = diesel::sql_types::Text)]
pub struct WebUrl(Url);

impl WebUrl {
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn host(&self) -> &str {
        self.0.host_str().unwrap_or_default()
    }

    pub fn origin(&self) -> String {
        self.0.origin().ascii_serialization()
    }
}

impl FromStr for WebUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        match url.ok_or("must be an absolute URL that starts with https:// or http://")? {
            url if !url.username().is_empty() || url.password().is_some() => {
                Err("must not have a user name or password")
            }
            url if url.as_str().len() > MAX_BYTES => Err("must be at most 2048 bytes long"),
            url => Ok(Self(url)),
        }
    }
}

impl fmt::Display for WebUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// The origin at which people reach the console, with no trailing slash.
pub struct PublicUrl(String);

impl PublicUrl {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for PublicUrl {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url: WebUrl = text.parse()?;
        match &url.0[url::Position::BeforePath..] {
            "/" => Ok(Self(url.origin())),
            _ => Err(
                "must have no path or query, since the console needs a host of its own: https://webhooks.example.com",
            ),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_web_addresses_are_linked_to() {
        for bad in [
            "javascript:alert(1)",
            " JavaScript://a/%0aalert(1)",
            "data:text/html,x",
            "//a.example",
            "/a",
            "https://u:p@a.example",
        ] {
            assert!(bad.parse::<WebUrl>().is_err(), "{bad}");
        }
        assert_eq!(
            " https://App.example/a b?x=\"#y\r\n".parse::<WebUrl>().unwrap().as_str(),
            "https://app.example/a%20b?x=%22#y"
        );
        assert_eq!("https://a.example:443/".parse::<PublicUrl>().unwrap().as_str(), "https://a.example");
        assert!("https://a.example/hooks".parse::<PublicUrl>().is_err());
    }
}
