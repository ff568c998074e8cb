//! Checks a subscription's settings against what its format allows.

use super::spec::ReservedHeaders;
use super::{Format, prose};
use crate::model::headers::Header;
use crate::model::input::{Invalid, shown};
use crate::model::receiver_url::ReceiverUrl;

impl Format {
    pub fn check_url(self, url: &ReceiverUrl) -> Result<(), Invalid> {
        if url.has_query() && !self.spec().allows_url_query {
            return Err(Invalid::new("url", format_args!("must not have a query in the {self} format")));
        }
        Ok(())
    }

    pub fn check_headers(self, headers: &[Header]) -> Result<(), Invalid> {
        for header in headers {
            let name = header.name.to_ascii_lowercase();
            if let ReservedHeaders::Prefix(prefix) = self.spec().reserved_headers
                && name.starts_with(prefix)
            {
                let problem =
                    format_args!("must not start with {prefix} in the {self} format, which sets those itself");
                return Err(Invalid::new("headers", problem));
            }
            if self.spec().sets_header(&name) {
                let problem = format_args!("is set by the {self} format, and cannot be replaced");
                return Err(Invalid::new(format!("headers.{}", shown(&header.name)), problem));
            }
        }
        Ok(())
    }

    pub fn check_batch(self, batch: Option<u32>) -> Result<(), Invalid> {
        if batch.is_some() && !self.spec().allows_batch {
            return Err(Invalid::new("batch", format_args!("needs the {} format", prose::batch_names())));
        }
        Ok(())
    }

    /// Whether some format reserves this lower-case header name for itself, whatever a subscription's format is.
    pub fn is_header_reserved_in_all(name: &str) -> bool {
        Self::ALL.iter().any(|format| match format.spec().reserved_headers {
            ReservedHeaders::NoOthers | ReservedHeaders::Prefix(_) => false,
            ReservedHeaders::PrefixInAllFormats(prefix) => name.starts_with(prefix),
            ReservedHeaders::OwnInAllFormats => format.spec().sets_header(name),
        })
    }
}
