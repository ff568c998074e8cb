//! The settings for customers' webhooks: the portal's address and branding, and mail.

use std::path::Path;

use anyhow::Context;
use bytes::Bytes;

use super::sources::{SettingValue, Sources};
use crate::files;
use crate::model::links::{PublicUrl, WebUrl};
use crate::model::subscription::Format;
use crate::outbound::mail::MailSettings;

const MAX_NAME_CHARACTERS: usize = 64;
const MAX_LOGO_BYTES: u64 = 512 << 10;

#[derive(Clone, Default, clap::Args)]
#[command(next_help_heading = "For your customers")]
pub struct PortalFlags {
    /// Where people reach the console, for every link [default: the address that a call came to]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// Your product's name, for the portal and for mail
    #[arg(long, value_name = "TEXT")]
    portal_name: Option<String>,
    /// Its logo: an SVG, PNG, JPEG, WebP or GIF file, or a URL
    #[arg(long, value_name = "FILE")]
    portal_logo: Option<String>,
    #[arg(long, value_name = "A,B", help = tenant_formats_help())]
    tenant_formats: Option<String>,
    /// The mail server, as smtps://user:password@host, or smtp://… for STARTTLS [default: no mail]
    #[arg(long, value_name = "URL")]
    smtp_url: Option<String>,
    /// The sender of mail, such as 'Acme <webhooks@example.com>'
    #[arg(long, value_name = "ADDRESS")]
    mail_from: Option<String>,
}

fn tenant_formats_help() -> String {
    let offered = Vec::from_iter(Format::offered_in_portal().into_iter().map(Format::as_str)).join(",");
    format!("The formats that tenants may choose, their default first [default: {offered} in the form]")
}

pub struct PortalSettings {
    pub public_url: Option<PublicUrl>,
    pub name: Option<String>,
    pub logo: Option<Logo>,
    /// Never an empty list. With `None`, the API accepts every format from a tenant.
    pub tenant_formats: Option<Vec<Format>>,
    pub mail: Option<MailSettings>,
}

pub enum Logo {
    File { media_type: &'static str, bytes: Bytes },
    Elsewhere(WebUrl),
}

impl PortalSettings {
    pub(super) fn load(from: &mut Sources, flags: &PortalFlags) -> Self {
        let public_url = from.parsed("public-url", &flags.public_url);
        Self {
            name: from.one("portal-name", &flags.portal_name).and_then(|given| name(from, given)),
            logo: from.one("portal-logo", &flags.portal_logo).and_then(|given| logo(from, &given)),
            tenant_formats: formats(from, flags),
            mail: mail(from, flags, public_url.as_ref()),
            public_url,
        }
    }

    /// Returns the formats that the portal's form offers.
    pub fn offered_formats(&self) -> Vec<Format> {
        self.tenant_formats.clone().unwrap_or_else(Format::offered_in_portal)
    }
}

fn name(from: &mut Sources, SettingValue { text, origin, .. }: SettingValue) -> Option<String> {
    if text.chars().count() > MAX_NAME_CHARACTERS || text.contains(char::is_control) {
        from.refuse(&origin, format_args!("must be one line of at most {MAX_NAME_CHARACTERS} characters"))
    } else {
        Some(text).filter(|text| !text.is_empty())
    }
}

fn logo(from: &mut Sources, given: &SettingValue) -> Option<Logo> {
    let logo = if given.text.contains("://") {
        given.text.parse().map(Logo::Elsewhere).map_err(anyhow::Error::msg)
    } else {
        read_logo(&from.path(given))
    };
    match logo {
        Ok(logo) => Some(logo),
        Err(error) => from.refuse(&given.origin, format_args!("{error:#}")),
    }
}

fn read_logo(path: &Path) -> anyhow::Result<Logo> {
    let media_type = match path.extension().unwrap_or_default().to_string_lossy().to_lowercase().as_str() {
        "svg" => "image/svg+xml",
        "png" => "image/png",
        "jpg" | "jpeg" => "image/jpeg",
        "webp" => "image/webp",
        "gif" => "image/gif",
        _ => anyhow::bail!("must be a URL, or a file whose name ends in .svg, .png, .jpg, .webp or .gif"),
    };
    let bytes =
        files::read_bytes(path, MAX_LOGO_BYTES).with_context(|| format!("cannot be read from {}", path.display()))?;
    Ok(Logo::File { media_type, bytes: bytes.into() })
}

fn formats(from: &mut Sources, flags: &PortalFlags) -> Option<Vec<Format>> {
    let given = from.all("tenant-formats", &flags.tenant_formats);
    let names = given.iter().flat_map(|given| given.text.split(','));
    crate::model::filter::entries(names)
        .unwrap_or_else(|problem| from.refuse(&format!("{}: each", given[0].origin), problem))
}

fn mail(from: &mut Sources, flags: &PortalFlags, public_url: Option<&PublicUrl>) -> Option<MailSettings> {
    let known_problems = from.problems.0.len();
    match (from.parsed("smtp-url", &flags.smtp_url), from.parsed("mail-from", &flags.mail_from)) {
        (Some(server), Some(sender)) => Some(MailSettings::new(server, sender, public_url)),
        _ if from.problems.0.len() > known_problems => None,
        (Some(_), None) => from.refuse("--smtp-url", "needs --mail-from, the address that mail is sent from"),
        (None, Some(_)) => from.refuse("--mail-from", "needs --smtp-url, the server that mail is sent through"),
        (None, None) => None,
    }
}
