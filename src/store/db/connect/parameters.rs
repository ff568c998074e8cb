//! libpq's connection parameters, taken from the URL or else from their `PG…` variables.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use anyhow::{Context, anyhow, bail};

use super::url::ParsedUrl;

/// Every parameter of libpq 18, with its environment variable. Those that this module neither reads nor lists in
/// [`UNSUPPORTED`] are safe to ignore.
const KNOWN: &[(&str, Option<&str>)] = &[
    ("application_name", Some("PGAPPNAME")),
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("client_encoding", None),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("fallback_application_name", None),
    ("gssdelegation", None),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("gsslib", None),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("krbsrvname", None),
    ("load_balance_hosts", None),
    ("max_protocol_version", None),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("oauth_client_id", None),
    ("oauth_client_secret", None),
    ("oauth_issuer", None),
    ("oauth_scope", None),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("replication", None),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcompression", None),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// Parameters that cannot safely be ignored, each with its harmless values and the advice to give for any other value.
const UNSUPPORTED: &[(&str, &[&str], &str)] = &[
    ("service", &[], "put the service's parameters in the URL"),
    ("require_auth", &[], "channel_binding=require insists on SCRAM"),
    ("gssencmode", &["disable", "prefer"], "use sslmode to encrypt"),
    ("sslcertmode", &["disable", "allow"], "have the server ask for the certificate in pg_hba.conf"),
    ("replication", &["0", "false", "off", "no"], "Hookrail needs an ordinary connection"),
    ("min_protocol_version", &["3.0"], "Hookrail speaks protocol 3.0"),
    ("oauth_client_id", &[], "log in with a password or a client certificate"),
    ("oauth_issuer", &[], "log in with a password or a client certificate"),
    ("scram_client_key", &[], "log in with a password or a client certificate"),
    ("scram_server_key", &[], "log in with a password or a client certificate"),
];

/// The environment variables and home directory that libpq reads besides the URL. The default has neither.
#[derive(Default)]
pub struct Environment {
    pub variables: HashMap<OsString, OsString>,
    pub home: Option<PathBuf>,
}

impl Environment {
    pub fn of_process() -> Self {
        Self { variables: std::env::vars_os().collect(), home: dirs::home_dir() }
    }

    fn get(&self, variable: &str) -> Option<&OsString> {
        self.variables.get(OsStr::new(variable))
    }
}

/// The parameters that the user set. Errors name a parameter, or the variable that set it, and never quote its value.
pub struct Parameters {
    given: HashMap<&'static str, ParameterValue>,
    home: Option<PathBuf>,
}

struct ParameterValue {
    value: OsString,
    origin: &'static str,
}

impl Parameters {
    pub fn gather(url: ParsedUrl, environment: &Environment) -> anyhow::Result<Self> {
        let mut given = HashMap::new();
        if environment.get("PGREQUIRESSL").is_some_and(|value| is_one(value)) {
            given.insert("sslmode", ParameterValue { value: "require".into(), origin: "PGREQUIRESSL" });
        }
        for &(name, variable) in KNOWN {
            if let Some(origin) = variable
                && let Some(value) = environment.get(origin)
            {
                given.insert(name, ParameterValue { value: value.clone(), origin });
            }
        }
        given.extend(url.parts.into_iter().map(|(name, value)| (name, ParameterValue { value, origin: name })));
        let mut may_be_password = url.has_stray_at;
        for (position, (name, value)) in (1..).zip(url.query) {
            let (name, value) = resolve_alias(&name, value);
            let Some(&(name, _)) = KNOWN.iter().find(|(known, _)| *known == name) else {
                if may_be_password {
                    bail!("parameter {position} of its query is unknown");
                }
                bail!("the parameter {name:?} is unknown");
            };
            // An unencoded & in a password makes its rest look like a parameter.
            if name.ends_with("password") {
                may_be_password = true;
            }
            given.insert(name, ParameterValue { value, origin: name });
        }
        let parameters = Self { given, home: environment.home.clone() };
        parameters.refuse_unsupported()?;
        Ok(parameters)
    }

    fn refuse_unsupported(&self) -> anyhow::Result<()> {
        for (name, harmless, advice) in UNSUPPORTED {
            if self.bytes(name).is_some_and(|value| !harmless.iter().any(|harmless| value == *harmless)) {
                let exception =
                    if harmless.is_empty() { String::new() } else { format!(" except as {}", harmless.join(" or ")) };
                bail!("{} is not supported{exception}; {advice}", self.origin(name));
            }
        }
        Ok(())
    }

    /// Returns the name under which the user set this parameter.
    pub fn origin(&self, name: &'static str) -> &'static str {
        self.given.get(name).map_or(name, |given| given.origin)
    }

    /// Returns `None` for an empty value too, which stands for the default.
    pub fn bytes(&self, name: &str) -> Option<&OsStr> {
        self.given.get(name).map(|given| &*given.value).filter(|value| !value.is_empty())
    }

    pub fn text(&self, name: &'static str) -> anyhow::Result<Option<&str>> {
        let text = self.bytes(name).map(|value| value.to_str());
        text.map(|text| text.with_context(|| format!("{} is not UTF-8", self.origin(name)))).transpose()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.bytes(name).map(PathBuf::from)
    }

    pub fn in_home(&self, file: &str) -> Option<PathBuf> {
        self.home.as_ref().map(|home| home.join(file))
    }

    /// An empty value is an error, as in libpq: `sslmode=$UNSET` must not turn into `prefer`.
    pub fn choice<T: Copy>(&self, name: &str, choices: &[(&str, T)]) -> anyhow::Result<Option<T>> {
        let Some(ParameterValue { value, origin }) = self.given.get(name) else { return Ok(None) };
        let chosen = choices.iter().find(|(word, _)| value == word).map(|(_, choice)| Some(*choice));
        let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
        chosen.ok_or_else(|| anyhow!("{origin} must be one of {}", words()))
    }

    /// A negative number counts as zero, as in libpq.
    pub fn number(&self, name: &str) -> anyhow::Result<Option<u32>> {
        let Some(ParameterValue { value, origin }) = self.given.get(name) else { return Ok(None) };
        let number = value.to_str().and_then(|text| text.trim().parse::<i32>().ok());
        Ok(Some(number.with_context(|| format!("{origin} must be a whole number"))?.max(0).unsigned_abs()))
    }
}

/// Translates JDBC's `ssl=true` and the obsolete `requiressl`, as libpq does.
fn resolve_alias(name: &str, value: OsString) -> (&str, OsString) {
    match name {
        "ssl" if value == "true" => ("sslmode", "require".into()),
        "requiressl" => ("sslmode", if is_one(&value) { "require" } else { "prefer" }.into()),
        _ => (name, value),
    }
}

/// libpq reads only the first character of a switch.
pub fn is_one(value: &OsStr) -> bool {
    value.as_encoded_bytes().starts_with(b"1")
}
