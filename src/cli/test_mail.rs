//! `hookrail test-mail`: sends one mail as the worker would. Some servers refuse a sender only once they have a whole
//! mail, which `hookrail check` never gives them.

use anyhow::Context;

use super::output::say;
use crate::config::{Flags, ReloadableSettings, Root, Settings};
use crate::model::notice::MailAddress;
use crate::outbound::mail::{Smtp, test_message};

/// Send a real mail through the mail server. Exits with 1 if the server refuses it
#[derive(clap::Args)]
#[command(after_help = "\
It takes its settings as `hookrail serve` does, and needs no running worker.

Example:
  hookrail test-mail oncall@example.com")]
pub struct Args {
    /// The recipient
    address: MailAddress,
    #[command(flatten)]
    flags: Flags,
}

pub async fn run(root: &Root, Args { address, flags }: Args, json: bool) -> anyhow::Result<()> {
    root.become_owner()?;
    let mail = Settings::load(root, &flags)?.portal.mail;
    let mail = mail.context("no mail server is set; give --smtp-url and --mail-from as the worker has them")?;
    let server = Smtp::new(&mail, &ReloadableSettings::load(root, &flags).network?)?;
    server.send(test_message(&mail.sender, &address)?).await.context("the mail was not sent")?;
    if json {
        say!("{}", serde_json::json!({"to": address}));
    } else {
        say!("The mail server accepted a test mail to {address}. See that it arrives.");
    }
    Ok(())
}
