//! Where a setting comes from: its flag, else its variable, else `hookrail.toml`.

use std::fmt::Display;
use std::path::PathBuf;
use std::str::FromStr;

use toml_edit::{Document, Item};

use super::problems::Problems;
use super::root::Root;
use super::variables::{SecretVariable, secret_file, secret_variable, variable};
use crate::files::{self, LineIndex};
use crate::model::input;
use crate::model::retry::Policy;
use crate::model::secret::Secret;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Each setting, with the variable that it is read from when its `HOOKRAIL_` variable is not set.
const SETTINGS: &[(&str, Option<&str>)] = &[
    ("database-url", Some("DATABASE_URL")),
    ("postgres-bin", None),
    ("listen", None),
    ("metrics-listen", None),
    ("webhooks-file", Some("ARKVORY_WEBHOOKS_FILE")),
    ("allow-private", Some("ARKVORY_WEBHOOKS_ALLOW_PRIVATE")),
    ("tenant-allow-private", None),
    ("ca-file", Some("ARKVORY_WEBHOOKS_CA_FILE")),
    ("proxy", None),
    ("no-proxy", None),
    ("proxy-resolves", None),
    ("dns-server", None),
    ("log-level", None),
    ("alert-after", None),
    ("attempt-retention", None),
    ("event-retention", None),
    ("public-url", None),
    ("portal-name", None),
    ("portal-logo", None),
    ("tenant-formats", None),
    ("smtp-url", None),
    ("mail-from", None),
];

/// The settings that can hold a password. Their variables also have a `_FILE` form.
const SECRET_SETTINGS: &[&str] = &["database-url", "proxy", "smtp-url"];

/// The unparsed value of a setting, and where it came from.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct SettingValue {
    pub text: String,
    /// The flag, the variable or the line that gave it.
    pub origin: String,
    #[serde(skip)]
    pub in_file: bool,
}

pub struct Sources {
    path: PathBuf,
    file: Option<(Document<String>, LineIndex)>,
    read_variables: bool,
    pub problems: Problems,
}

impl Sources {
    pub fn open(root: &Root, read_variables: bool) -> Self {
        let mut sources =
            Self { path: root.settings_file(), file: None, read_variables, problems: Problems::default() };
        match files::if_exists(files::read_text(&sources.path, MAX_FILE_BYTES)) {
            Ok(text) => sources.parse(text.unwrap_or_default()),
            Err(error) => sources.problems.0.push(format!("cannot read {}: {error}", sources.path.display())),
        }
        sources
    }

    fn parse(&mut self, text: String) {
        let lines = LineIndex::of(&text);
        let locate = |span: Option<std::ops::Range<usize>>| {
            format!("{}, line {}", self.path.display(), lines.at(span.unwrap_or_default().start))
        };
        // Non-ASCII spaces come with text pasted from a web page. They are invisible, so the error points them out.
        let odd_space =
            text.char_indices().find(|(_, c)| c.is_whitespace() && !c.is_ascii()).map(|(at, _)| lines.at(at));
        let hint =
            odd_space.map(|line| format!(" (line {line} has a no-break or other unusual space)")).unwrap_or_default();
        // The error's own text quotes the line, which may hold a password.
        let document = match Document::parse(text) {
            Ok(document) => document,
            Err(error) => {
                self.problems.0.push(format!("{}: {}{hint}", locate(error.span()), error.message().trim()));
                return;
            }
        };
        let known = Vec::from_iter(SETTINGS.iter().map(|(name, _)| *name));
        for (name, _) in document.iter() {
            if name != "defaults" && !known.contains(&name) {
                let location = locate(document.key(name).and_then(|key| key.span()));
                self.problems.0.push(format!("{location}: {name:?} is not a setting (known: {})", known.join(", ")));
            }
        }
        self.file = Some((document, lines));
    }

    pub fn is_unreadable(&self) -> bool {
        self.file.is_none()
    }

    fn in_file(&self, name: &str) -> Option<(&Item, String)> {
        let (document, lines) = self.file.as_ref()?;
        let line = lines.at(document.key(name)?.span().unwrap_or_default().start);
        Some((document.get(name)?, format!("{}, line {line}: {name}", self.path.display())))
    }

    /// The variables that a setting is read from, in order of precedence.
    fn variables_of(&self, name: &str) -> Vec<String> {
        if !self.read_variables {
            return Vec::new();
        }
        let ours = format!("HOOKRAIL_{}", name.to_uppercase().replace('-', "_"));
        let also = SETTINGS.iter().find(|(setting, _)| *setting == name).and_then(|(_, also)| *also);
        [Some(ours), also.map(str::to_owned)].into_iter().flatten().collect()
    }

    /// Reads only the `_FILE` form of a variable that is not one of our settings.
    pub fn secret_in_file(&mut self, variable: &str) -> Option<Secret> {
        if !self.read_variables || secret_file(variable).is_none() {
            return None;
        }
        match secret_variable(variable) {
            Ok(found) => found.map(|found| Secret::hide(found.text)),
            Err(error) => {
                self.problems.0.push(format!("{error:#}"));
                None
            }
        }
    }

    /// The files that the `_FILE` variables of a setting name.
    pub fn secret_files(&self, name: &str) -> Vec<PathBuf> {
        self.variables_of(name).iter().filter_map(|variable| secret_file(variable)).collect()
    }

    /// Returns a setting's values from the first source that has it. Only the file can give several, as a list.
    pub fn all(&mut self, name: &str, flag: &Option<String>) -> Vec<SettingValue> {
        if let Some(text) = flag {
            return vec![SettingValue { text: text.trim().to_owned(), origin: format!("--{name}"), in_file: false }];
        }
        for origin in self.variables_of(name) {
            let found = if SECRET_SETTINGS.contains(&name) {
                secret_variable(&origin)
            } else {
                Ok(variable(&origin).map(|text| SecretVariable { text, origin }))
            };
            match found {
                Ok(None) => {}
                Ok(Some(SecretVariable { text, origin })) => {
                    return vec![SettingValue { text, origin, in_file: false }];
                }
                Err(error) => {
                    self.problems.0.push(format!("{error:#}"));
                    return Vec::new();
                }
            }
        }
        let Some((item, origin)) = self.in_file(name) else { return Vec::new() };
        let texts = match item.as_array() {
            Some(list) => list.iter().map(|value| value.as_str()).collect(),
            None => item.as_str().or(item.as_bool().map(|is| if is { "true" } else { "false" })).map(|text| vec![text]),
        };
        let given = |text: &str| SettingValue { text: text.trim().to_owned(), origin: origin.clone(), in_file: true };
        match texts.map(|texts| texts.into_iter().map(given).collect()) {
            Some(all) => all,
            None => self.refuse(&origin, "must be text in quotes").unwrap_or_default(),
        }
    }

    pub fn one(&mut self, name: &str, flag: &Option<String>) -> Option<SettingValue> {
        let mut all = self.all(name, flag);
        match all.pop() {
            Some(last) if !all.is_empty() => self.refuse(&last.origin, "takes one value, not a list"),
            only => only,
        }
    }

    pub fn parsed<T: FromStr<Err: Display>>(&mut self, name: &str, flag: &Option<String>) -> Option<T> {
        let given = self.one(name, flag)?;
        match given.text.parse() {
            Ok(value) => Some(value),
            Err(problem) => self.refuse(&given.origin, problem),
        }
    }

    /// Joins several values with commas, and parses the result.
    pub fn list<T: FromStr<Err: Display> + Default>(&mut self, given: &[SettingValue]) -> T {
        let text = Vec::from_iter(given.iter().map(|given| given.text.as_str())).join(",");
        let origin = given.first().map_or("", |first| &first.origin);
        match text.parse() {
            Ok(value) => value,
            Err(problem) => self.refuse(&format!("{origin}:"), problem).unwrap_or_default(),
        }
    }

    /// Resolves a path. A relative path in `hookrail.toml` starts from that file's directory.
    pub fn path(&self, given: &SettingValue) -> PathBuf {
        match self.path.parent().filter(|_| given.in_file) {
            Some(folder) => folder.join(&given.text),
            None => std::path::absolute(&given.text).unwrap_or_default(),
        }
    }

    /// Parses the `[defaults]` table, with the same rules as a subscription's own fields.
    pub fn defaults(&mut self) -> Option<Policy> {
        let (item, origin) = self.in_file("defaults")?;
        let json = to_json(item).to_string();
        let mut policy = Policy::default();
        let read = input::parse(&json).and_then(|fields| policy.update(fields));
        match read {
            Ok(()) => Some(policy),
            Err(invalid) => self.refuse(&format!("{origin}:"), invalid),
        }
    }

    /// Records a problem, and returns `None`.
    pub fn refuse<T>(&mut self, origin: &str, problem: impl Display) -> Option<T> {
        self.problems.0.push(format!("{origin} {problem}"));
        None
    }
}

fn to_json(item: &Item) -> serde_json::Value {
    match (item.as_table_like(), item.as_str(), item.as_integer()) {
        (Some(table), ..) => table.iter().map(|(key, value)| (key, to_json(value))).collect(),
        (_, Some(text), _) => text.into(),
        (.., Some(number)) => number.into(),
        // No field accepts a boolean, so this makes each field report the type that it expects.
        _ => false.into(),
    }
}
