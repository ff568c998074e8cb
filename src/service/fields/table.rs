//! The table of a subscription's fields. A new field needs a variant of [`Field`], a line in [`read`] and a block in
//! [`Field::spec`]. It starts in `model/subscription/fields.rs`, and the compiler leads from there to here.

use std::fmt::Display;
use std::sync::LazyLock;

use super::spec::{Control, Flag, FormSection, Spec, Takes, parses, parses_or_is_empty};
use super::typed::Typed;
use crate::model::input::Invalid;
use crate::model::order::{Order, RateLimit};
use crate::model::subscription::format::prose;
use crate::model::subscription::{Format, SubscriptionFields};
use crate::model::time::Period;

/// The fields, in the order of the console's form. Each is named as in the API.
#[derive(Clone, Copy, Debug, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "camelCase")]
pub enum Field {
    Name,
    Repository,
    Url,
    Format,
    Actions,
    Projects,
    Order,
    #[strum(serialize = "retry.limit")]
    RetryLimit,
    Id,
    #[strum(serialize = "retry.first")]
    RetryFirst,
    #[strum(serialize = "retry.max")]
    RetryMax,
    DisableAfter,
    Batch,
    Concurrency,
    RateLimit,
    Timeout,
    Headers,
    Secret,
    Tenant,
    #[strum(serialize = "clientCertificate.certificate")]
    Certificate,
    #[strum(serialize = "clientCertificate.key")]
    CertificateKey,
    Ca,
    #[strum(serialize = "oauth2.tokenUrl")]
    TokenUrl,
    #[strum(serialize = "oauth2.clientId")]
    ClientId,
    #[strum(serialize = "oauth2.clientSecret")]
    ClientSecret,
    #[strum(serialize = "oauth2.scope")]
    Scope,
    #[strum(serialize = "oauth2.audience")]
    Audience,
}

/// Parses what was typed into flags or into the form.
pub fn read(typed: &impl Typed) -> Result<SubscriptionFields, Invalid> {
    Ok(SubscriptionFields {
        url: typed.text(Field::Url).map(String::from),
        name: typed.edit(Field::Name)?,
        format: typed.value(Field::Format)?,
        timeout: typed.edit(Field::Timeout)?,
        disable_after: typed.edit(Field::DisableAfter)?,
        batch: typed.whole_number(Field::Batch)?,
        order: typed.value(Field::Order)?.map(Some),
        concurrency: typed.whole_number(Field::Concurrency)?,
        rate_limit: typed.edit(Field::RateLimit)?,

        // The command line and the form ask for these in different ways, so each fills them in itself. A field that is
        // one line of text belongs above.
        id: None,
        repository: None,
        secret: None,
        actions: None,
        projects: None,
        retry: None,
        headers: None,
        client_certificate: None,
        ca: None,
        oauth2: None,
        tenant: None,

        // Only the subscription file has these.
        secret_file: None,
        next_secret_file: None,
    })
}

impl Field {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The field's path in the API and in errors, which is also the name of its input in the form.
    pub fn name(self) -> &'static str {
        self.into()
    }

    pub fn spec(self) -> Spec {
        match self {
            Self::Name => Spec {
                label: "Name",
                value: |view| text(view.rules.name.as_ref()),
                flag: Some(Flag { long: "name", takes: Takes::Text("NAME"), help: "Free text" }),
                section: FormSection::Main,
                control: Control::Line,
                example: "Production",
                hint: "Optional. It helps you find it again.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Repository => Spec {
                label: "Repository",
                value: |_| String::new(),
                flag: None,
                section: FormSection::Main,
                control: Control::Repository,
                example: "releases",
                hint: "The stream of events that it follows. It gets only new ones.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Url => Spec {
                label: "URL",
                value: |view| text(view.url.as_ref()),
                flag: Some(Flag { long: "url", takes: Takes::Text("URL"), help: "The receiver" }),
                section: FormSection::Main,
                control: Control::Line,
                example: "https://example.com/webhooks",
                hint: "HTTPS. It should answer with a 2xx status within the timeout: 10 seconds, unless you change it.",
                is_secret: true,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Format => Spec {
                label: "Format",
                value: |view| view.rules.format.to_string(),
                flag: Some(Flag {
                    long: "format",
                    takes: Takes::Checked("FORMAT", parses::<Format>),
                    help: &FORMAT_HELP,
                }),
                section: FormSection::Main,
                control: Control::Format,
                example: "",
                hint: "",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Actions => Spec {
                label: "Actions",
                value: |view| lines(view.rules.filter.actions.as_deref().unwrap_or_default()),
                flag: Some(Flag {
                    long: "actions",
                    takes: Takes::Text("A,B"),
                    help: "Only these actions, or prefixes such as 'artifact.*'",
                }),
                section: FormSection::Main,
                control: Control::Actions,
                example: "Others, by name or with a prefix and .*",
                hint: "Also those that are added later.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Projects => Spec {
                label: "Projects",
                value: |view| lines(view.rules.filter.projects.as_deref().unwrap_or_default()),
                flag: Some(Flag {
                    long: "projects",
                    takes: Takes::Text("A,B"),
                    help: "Only the events of these projects",
                }),
                section: FormSection::Delivery,
                control: Control::Projects,
                example: "One a line, or with commas between",
                hint: "Also events without a project.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Order => Spec {
                label: "Order",
                value: |view| view.rules.pace.order.to_string(),
                flag: Some(Flag {
                    long: "order",
                    takes: Takes::Checked("ORDER", parses::<Order>),
                    help: "feed (the default) keeps all events in order, key those of each key, and none no order",
                }),
                section: FormSection::Delivery,
                control: Control::Select(ORDERS),
                example: "",
                hint: "With keys, a slow receiver gets many requests at once, and a refused event holds up only its own key.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::RetryLimit => Spec {
                label: "Retries",
                value: |view| text(view.rules.policy.retry.limit),
                flag: Some(Flag {
                    long: "retry-limit",
                    takes: Takes::Checked("N", parses_or_is_empty::<u32>),
                    help: "Park an event after this many retries",
                }),
                section: FormSection::Delivery,
                control: Control::RetryLimit,
                example: "3",
                hint: "The event is then parked, and you can retry it later.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Id => Spec {
                label: "Id",
                value: |_| String::new(),
                flag: None,
                section: FormSection::MoreOptions,
                control: Control::Line,
                example: "",
                hint: "Its name in the API and in metrics. Generated if empty.",
                is_secret: false,
                is_in_portal: false,
                has_settings_row: false,
            },
            Self::RetryFirst => Spec {
                label: "First pause",
                value: |view| view.rules.policy.retry.first.to_string(),
                flag: Some(Flag {
                    long: "retry-first",
                    takes: Takes::Checked("DURATION", parses::<Period>),
                    help: "The first pause after a failure",
                }),
                section: FormSection::MoreOptions,
                control: Control::ShortLine,
                example: "",
                hint: "It doubles with each failure.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::RetryMax => Spec {
                label: "Longest pause",
                value: |view| view.rules.policy.retry.max.to_string(),
                flag: Some(Flag {
                    long: "retry-max",
                    takes: Takes::Checked("DURATION", parses::<Period>),
                    help: "The longest pause",
                }),
                section: FormSection::MoreOptions,
                control: Control::ShortLine,
                example: "",
                hint: "Such as 30s, 15m or 1h.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::DisableAfter => Spec {
                label: "Disable after failing for",
                value: |view| text(view.rules.policy.disable_after),
                flag: Some(Flag {
                    long: "disable-after",
                    takes: Takes::Checked("DURATION", parses_or_is_empty::<Period>),
                    help: "Disable it after failing this long",
                }),
                section: FormSection::MoreOptions,
                control: Control::ShortLine,
                example: "Never",
                hint: "The backlog is kept.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Batch => Spec {
                label: "Events in a request",
                value: |view| text(view.rules.batch),
                flag: Some(Flag {
                    long: "batch",
                    takes: Takes::Checked("N", parses_or_is_empty::<u32>),
                    help: "Send up to this many waiting events in a request",
                }),
                section: FormSection::MoreOptions,
                control: Control::ShortLine,
                example: "One",
                hint: &BATCH_HINT,
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Concurrency => Spec {
                label: "Requests at once",
                value: |view| text(view.rules.pace.concurrency),
                flag: Some(Flag {
                    long: "concurrency",
                    takes: Takes::Checked("N", parses_or_is_empty::<u32>),
                    help: "With --order key or none: the most requests at once [default: 16]",
                }),
                section: FormSection::MoreOptions,
                control: Control::ShortLine,
                example: "16",
                hint: "For the orders that send in parallel.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::RateLimit => Spec {
                label: "Requests a second",
                value: |view| text(view.rules.pace.rate_limit),
                flag: Some(Flag {
                    long: "rate-limit",
                    takes: Takes::Checked("N", parses_or_is_empty::<RateLimit>),
                    help: &RATE_LIMIT_HELP,
                }),
                section: FormSection::MoreOptions,
                control: Control::ShortLine,
                example: "No limit",
                hint: &RATE_LIMIT_HINT,
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Timeout => Spec {
                label: "Timeout",
                value: |view| view.rules.timeout.to_string(),
                flag: Some(Flag {
                    long: "timeout",
                    takes: Takes::Checked("DURATION", parses_or_is_empty::<Period>),
                    help: "How long the receiver has to answer, from 1s to 30s [default: 10s]",
                }),
                section: FormSection::MoreOptions,
                control: Control::ShortLine,
                example: "10s",
                hint: "How long it has to answer: 1s to 30s.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: true,
            },
            Self::Headers => Spec {
                label: "Headers",
                value: |view| view.headers.iter().map(|(name, mask)| format!("{name}: {mask}\n")).collect(),
                flag: Some(Flag {
                    long: "header",
                    takes: Takes::Texts("NAME: VALUE"),
                    help: "A request header. Repeat it for each; together they replace the old ones",
                }),
                section: FormSection::MoreOptions,
                control: Control::List,
                example: "Authorization: Bearer …",
                hint: "One a line. Their values are not shown again.",
                is_secret: true,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Secret => Spec {
                label: "Secret",
                value: |_| String::new(),
                flag: Some(Flag {
                    long: "secret-file",
                    takes: Takes::File,
                    help: "Take the secret from this file [default: a random one]",
                }),
                section: FormSection::MoreOptions,
                control: Control::Line,
                example: "",
                hint: "Generated if empty.",
                is_secret: true,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Tenant => Spec {
                label: "Owner",
                value: |view| text(view.tenant.then_some(true)),
                flag: Some(Flag {
                    long: "tenant",
                    takes: Takes::Switch,
                    help: "Hand it over to the repository's customer. --tenant=false takes it back",
                }),
                section: FormSection::MoreOptions,
                control: Control::Checkbox("It is the customer's"),
                example: "",
                hint: "They manage it in the portal, under the tenants' limits and allow-list. Handing it over deletes its stored response bodies, and needs its headers again.",
                is_secret: false,
                is_in_portal: false,
                has_settings_row: false,
            },
            Self::Certificate => Spec {
                label: "Client certificate",
                value: |view| text(view.client_certificate.as_ref().and_then(|pair| pair.certificate.as_ref())),
                flag: None,
                section: FormSection::Certificates,
                control: Control::TextArea,
                example: "-----BEGIN CERTIFICATE-----",
                hint: "For a receiver that demands one. PEM, with its chain.",
                // A certificate's file often has the key too.
                is_secret: true,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::CertificateKey => Spec {
                label: "Its private key",
                value: |view| text(view.client_certificate.as_ref().and_then(|pair| pair.key.as_ref())),
                flag: None,
                section: FormSection::Certificates,
                control: Control::TextArea,
                example: "-----BEGIN PRIVATE KEY-----",
                hint: "It is not shown again. Empty both to remove them.",
                is_secret: true,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Ca => Spec {
                label: "CA certificate",
                value: |view| text(view.ca.as_ref()),
                flag: None,
                section: FormSection::Certificates,
                control: Control::TextArea,
                example: "-----BEGIN CERTIFICATE-----",
                hint: "If the receiver's own certificate is from a private certificate authority.",
                is_secret: true,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::TokenUrl => Spec {
                label: "Token URL",
                value: |view| text(view.oauth2.as_ref().and_then(|client| client.token_url.as_ref())),
                flag: None,
                section: FormSection::OAuth2,
                control: Control::Line,
                example: "https://example.com/oauth/token",
                hint: "Each request then has a bearer token, got with client credentials. Empty all to remove it.",
                is_secret: true,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::ClientId => Spec {
                label: "Client id",
                value: |view| text(view.oauth2.as_ref().and_then(|client| client.client_id.as_ref())),
                flag: None,
                section: FormSection::OAuth2,
                control: Control::ShortLine,
                example: "",
                hint: "",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::ClientSecret => Spec {
                label: "Client secret",
                value: |view| text(view.oauth2.as_ref().and_then(|client| client.client_secret.as_ref())),
                flag: None,
                section: FormSection::OAuth2,
                control: Control::ShortLine,
                example: "",
                hint: "It is not shown again.",
                is_secret: true,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Scope => Spec {
                label: "Scope",
                value: |view| text(view.oauth2.as_ref().and_then(|client| client.scope.clone()?)),
                flag: None,
                section: FormSection::OAuth2,
                control: Control::ShortLine,
                example: "",
                hint: "Optional. With spaces between.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
            Self::Audience => Spec {
                label: "Audience",
                value: |view| text(view.oauth2.as_ref().and_then(|client| client.audience.clone()?)),
                flag: None,
                section: FormSection::OAuth2,
                control: Control::ShortLine,
                example: "",
                hint: "Optional.",
                is_secret: false,
                is_in_portal: true,
                has_settings_row: false,
            },
        }
    }
}

const ORDERS: &[(&str, &str)] = &[
    ("feed", "All in order, one request at a time"),
    ("key", "In order for each key, keys in parallel"),
    ("none", "No order, events in parallel"),
];

// These texts name formats, so they are made from the table of formats.
static FORMAT_HELP: LazyLock<String> = LazyLock::new(prose::choices);
static BATCH_HINT: LazyLock<String> =
    LazyLock::new(|| format!("2 to 1000, for {} with all in order.", prose::batch_titles()));
static RATE_LIMIT_HELP: LazyLock<String> =
    LazyLock::new(|| format!("The most requests a second, evenly spaced [default: {}]", prose::rate_limits("")));
static RATE_LIMIT_HINT: LazyLock<String> =
    LazyLock::new(|| format!("They are evenly spaced. {}", prose::rate_limits_sentence()));

fn text(value: Option<impl Display>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn lines(entries: &[impl Display]) -> String {
    Vec::from_iter(entries.iter().map(ToString::to_string)).join("\n")
}
