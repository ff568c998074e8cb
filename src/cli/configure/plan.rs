//! Computes the files that `configure` writes. A secret or certificate is written before the file that names it, and
//! removed after it, so the configuration is valid between any two steps.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};
use toml_edit::{Array, DocumentMut};

use super::writes::Writes;
use crate::config::configure_record::{ConfigureRecord, Detachment};
use crate::config::webhooks::{self, WebhooksFile};
use crate::config::{Flags, ReloadableSettings, Root, Settings};
use crate::files;
use crate::model::filter;
use crate::model::input::{self, Members};
use crate::model::names::{SubscriptionId, random_hex};
use crate::model::secret::{Secret, Signing};
use crate::model::subscription::Subscription;
use crate::outbound::keys;
use crate::service::types::json;

/// The entry that the `--webhook…` flags describe, with the contents of the files that they name.
pub struct NewEntry {
    pub id: SubscriptionId,
    pub repository: String,
    pub url: String,
    pub secret: Secret,
    pub next_secret: Option<Secret>,
    pub actions: Option<String>,
    pub networks: Vec<String>,
    pub authority: Option<Vec<u8>>,
}

pub enum Change {
    Set(NewEntry),
    Detach(SubscriptionId),
}

pub struct Plan {
    pub writes: Writes,
    pub record: ConfigureRecord,
    /// The subscription that is added or changed, or `None` for a detach.
    pub entry: Option<Arc<Subscription>>,
    /// The entry that it replaces.
    replaced: Option<Subscription>,
    /// Files that are no longer needed once the change is in force.
    leftovers: Vec<PathBuf>,
}

impl Plan {
    /// Sentences about what the change does that its flags do not show.
    pub fn side_effects(&self) -> Vec<String> {
        let (Some(old), Some(new)) = (&self.replaced, &self.entry) else { return Vec::new() };
        let has_next = |entry: &Subscription| matches!(entry.endpoint.signing, Signing::Files { next: Some(_), .. });
        let id = &new.id;
        let mut effects = Vec::new();
        if old.rules.filter.actions.is_some() && new.rules.filter.actions.is_none() {
            effects.push(format!("{id} now gets every action, because --webhook-actions was left out."));
        }
        if has_next(old) && !has_next(new) {
            effects.push(format!("{id} no longer signs with a second secret."));
        }
        if old.repository != new.repository {
            effects.push(format!("{id} no longer gets the events of {}, not even its backlog.", old.repository));
        }
        effects
    }

    /// Deletes the leftover files and, if a worker has applied the change, clears the record's pending detachments.
    pub fn finish(mut self, root: &Root, in_force: bool) -> anyhow::Result<()> {
        let mut writes = Writes::default();
        for file in self.leftovers {
            writes.remove(file);
        }
        if in_force && !self.record.detached.is_empty() {
            self.record.detached.clear();
            writes.put(ConfigureRecord::path(root), self.record.text());
        }
        writes.apply(root)?;
        Ok(())
    }
}

fn secret_files(root: &Root, id: &SubscriptionId) -> [PathBuf; 2] {
    ["secret", "next.secret"].map(|ending| root.webhooks_folder().join(format!("{id}.{ending}")))
}

fn read(path: &Path) -> anyhow::Result<Option<String>> {
    files::if_exists(webhooks::read_text(path)).with_context(|| format!("cannot read {}", path.display()))
}

pub fn make(root: &Root, change: &Change) -> anyhow::Result<Plan> {
    let (Change::Set(NewEntry { id, .. }) | Change::Detach(id)) = change;
    let path = root.webhooks_file();
    let old_text = read(&path)?.unwrap_or_else(|| webhooks::EMPTY.into());
    let old = webhooks::entries(&old_text).with_context(|| path.display().to_string())?;
    let index = old.iter().position(|entry| webhooks::id_of(entry).as_ref() == Some(id));
    let mut entries = Vec::from_iter(old.iter().map(|entry| entry.get().to_owned()));
    let mut plan = Plan {
        writes: Writes::default(),
        record: ConfigureRecord::read(root)?,
        entry: None,
        replaced: index.and_then(|index| input::parse(old[index].get()).and_then(Subscription::declared).ok()),
        leftovers: secret_files(root, id).into(),
    };

    let without_variables = Flags { ignore_variables: true, ..Flags::default() };
    Settings::load(root, &without_variables)?;
    ReloadableSettings::load(root, &without_variables).network?;
    let old_settings: DocumentMut = read(&root.settings_file())?.unwrap_or_default().parse()?;
    let mut settings = old_settings.clone();
    match (change, index) {
        (Change::Set(wanted), _) => {
            let entry = entry_json(root, wanted, index.map(|index| old[index]))?;
            match index {
                Some(index) => entries[index] = entry,
                None => entries.push(entry),
            }
            for (file, secret) in
                secret_files(root, id).into_iter().zip([&wanted.secret].into_iter().chain(&wanted.next_secret))
            {
                plan.writes.put(file, format!("{}\n", secret.expose()));
            }
            add_network_settings(root, wanted, &mut settings, &mut plan);
        }
        (Change::Detach(_), index) => {
            entries.remove(index.with_context(|| format!("{} has no subscription {id}", path.display()))?);
            plan.record.detached.push(Detachment { mark: random_hex::<16>(), id: id.clone() });
            if entries.is_empty() {
                remove_network_settings(root, &mut settings, &mut plan);
            }
        }
    }

    let list = if entries.is_empty() { String::new() } else { format!("\n    {}\n  ", entries.join(",\n    ")) };
    let text = format!("{{\n  \"webhooks\": [{list}]\n}}\n");
    let (file, problems) = WebhooksFile::parse(&path, &text);
    ensure!(problems.0.is_empty(), "the file has to be fixed first: {problems}");
    plan.entry = file.entries.iter().find(|entry| entry.id == *id).cloned();
    for entry in &file.entries {
        if let Signing::Files { current, next } = &entry.endpoint.signing {
            plan.leftovers.retain(|file| file != current && Some(file) != next.as_ref());
        }
    }
    if settings.to_string() != old_settings.to_string() {
        plan.writes.put(root.settings_file(), settings.to_string());
    }
    plan.writes.put(path, text);
    plan.record.mark = random_hex::<16>();
    plan.writes.put(ConfigureRecord::path(root), plan.record.text());
    Ok(plan)
}

/// Returns the entry as JSON: the fields that the flags give, followed by the old entry's fields that have no flag.
fn entry_json(root: &Root, wanted: &NewEntry, old: Option<&RawValue>) -> anyhow::Result<String> {
    let [secret, next] = secret_files(root, &wanted.id).map(|file| file.to_str().map(|file| json(&file)));
    let actions = wanted.actions.as_ref().map(|list| filter::entries::<String>(list.split(','))).transpose()?;
    let ours = [
        ("id", Some(json(&wanted.id))),
        ("repository", Some(json(&wanted.repository))),
        ("url", Some(json(&wanted.url.trim()))),
        ("secretFile", Some(secret.context("the root's path is not UTF-8")?)),
        ("nextSecretFile", next.filter(|_| wanted.next_secret.is_some())),
        ("actions", actions.map(|list| json(&list.unwrap_or_default()))),
    ];
    let Members::<&RawValue>(members) = input::parse(old.map_or("{}", RawValue::get))?;
    let kept = members.iter().filter(|(name, _)| ours.iter().all(|(our, _)| our != name));
    let given = ours.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?)));
    let lines = given.chain(kept.map(|(name, value)| (name.as_str(), value.get())));
    let lines = Vec::from_iter(lines.map(|(name, value)| format!("      {}: {value}", json(&name))));
    let text = format!("{{\n{}\n    }}", lines.join(",\n"));

    let subscription =
        input::parse(&text).and_then(Subscription::declared).map_err(|invalid| match invalid.field.as_str() {
            "repository" | "url" | "actions" => anyhow!("--webhook-{invalid}"),
            _ => anyhow!("in {}, entry {}: {invalid}", root.webhooks_file().display(), wanted.id),
        })?;
    for secret in [&wanted.secret].into_iter().chain(&wanted.next_secret) {
        keys::key(secret, subscription.rules.format)?;
    }
    Ok(text)
}

/// Adds the networks and the authority to the settings, and notes in the record that `configure` added them.
fn add_network_settings(root: &Root, wanted: &NewEntry, settings: &mut DocumentMut, plan: &mut Plan) {
    let networks = add_to_list(settings, "allow-private", &wanted.networks);
    plan.record.networks.extend(networks);
    if let Some(pem) = &wanted.authority {
        let name = format!("ca-{}.pem", hex::encode(&Sha256::digest(pem)[..6]));
        plan.writes.put(root.webhooks_folder().join(&name), pem.as_slice());
        let authorities = add_to_list(settings, "ca-file", &[format!("webhooks/{name}")]);
        plan.record.authorities.extend(authorities);
    }
    // The record is written before the settings. Otherwise a kill could leave an addition that is never removed.
    plan.writes.put(ConfigureRecord::path(root), plan.record.text());
}

/// Removes from the settings what [`add_network_settings`] has added.
fn remove_network_settings(root: &Root, settings: &mut DocumentMut, plan: &mut Plan) {
    let networks = std::mem::take(&mut plan.record.networks);
    let authorities = std::mem::take(&mut plan.record.authorities);
    edit_list(settings, "allow-private", |list| list.retain(|entry| !networks.contains(entry)));
    edit_list(settings, "ca-file", |list| list.retain(|entry| !authorities.contains(entry)));
    let names = authorities.iter().filter_map(|entry| Path::new(entry).file_name());
    plan.leftovers.extend(names.map(|name| root.webhooks_folder().join(name)));
}

/// Adds `entries` to a setting, and returns those that it did not have.
fn add_to_list(settings: &mut DocumentMut, name: &str, entries: &[String]) -> Vec<String> {
    let mut added = Vec::new();
    edit_list(settings, name, |list| {
        for entry in entries {
            if !list.contains(entry) {
                list.push(entry.clone());
                added.push(entry.clone());
            }
        }
    });
    added
}

/// Edits a setting that holds one value or a list. The file's comments, and an unchanged setting, stay as they are.
fn edit_list(settings: &mut DocumentMut, name: &str, edit: impl FnOnce(&mut Vec<String>)) {
    let old: Vec<String> = match settings.get(name).map(|item| (item.as_array(), item.as_str())) {
        Some((Some(list), _)) => list.iter().filter_map(|entry| entry.as_str()).map(String::from).collect(),
        Some((_, text)) => text.into_iter().map(String::from).collect(),
        None => Vec::new(),
    };
    let mut list = old.clone();
    edit(&mut list);
    match &*list {
        _ if list == old => {}
        [] => _ = settings.remove(name),
        [only] => settings[name] = toml_edit::value(only),
        several => settings[name] = toml_edit::value(Array::from_iter(several)),
    }
}
