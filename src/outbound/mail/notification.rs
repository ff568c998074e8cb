//! Composes a notification mail. The mail is plain text. The only free text from users in it is a subscription's name,
//! which is quoted and kept on one line.

use lettre::Message;
use lettre::message::Mailbox;

use super::message::compose;
use super::server::MailError;
use crate::model::attempt::Failure;
use crate::model::links::{PublicUrl, WebUrl};
use crate::model::names::{Repository, SubscriptionId};
use crate::model::notice::{MailAddress, News, Topic};
use crate::model::reader::{Reader, capital, number, sentence};
use crate::model::time::Timestamp;
use crate::model::waiting::Waiting;

const NAME_CHARACTERS: usize = 80;

/// What a mail reports about one subscription.
pub struct NotificationItem {
    pub news: News,
    pub id: SubscriptionId,
    pub repository: Repository,
    pub name: Option<String>,
    pub origin: Option<String>,
    pub failure: Option<Failure>,
    pub since: Timestamp,
    pub waiting: Waiting,
    pub parked: i64,
    pub has_retry_limit: bool,
    /// The product's page that opens the portal for its repository.
    pub return_url: Option<WebUrl>,
}

pub struct Notification<'a> {
    pub topic: Topic,
    /// The subscriptions to describe in detail, most severe first.
    pub items: &'a [NotificationItem],
    /// The number of subscriptions that the mail is about, including those left out of `items`.
    pub total: usize,
    pub recovered: usize,
    pub product: Option<&'a str>,
    pub public_url: Option<&'a PublicUrl>,
}

/// Quotes and truncates a name. Characters that could close the quote, start a line or change the text direction become
/// spaces.
fn quoted(name: &str) -> String {
    let is_unsafe = |c: char| c.is_control() || matches!(c, '"' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let mut characters = name.trim().chars().map(|c| if is_unsafe(c) { ' ' } else { c });
    let start = String::from_iter(characters.by_ref().take(NAME_CHARACTERS));
    format!("\"{start}{}\"", characters.next().map_or("", |_| "…"))
}

fn state_phrase(news: News) -> &'static str {
    match news {
        News::Failing => "is failing",
        News::Disabled => "is disabled",
        News::Recovered => "has recovered",
    }
}

impl Notification<'_> {
    pub fn message(&self, from: &Mailbox, to: &MailAddress, id: &str) -> Result<Message, MailError> {
        compose(from, to, id, self.subject(), self.body())
    }

    fn subject(&self) -> String {
        let reader = self.topic.reader();
        let about = match (self.items, reader) {
            ([only], Reader::Customer) => {
                let scheme_and_host = only.origin.as_deref().and_then(|origin| origin.split_once("://"));
                format!(
                    "Your webhook endpoint {} {}",
                    scheme_and_host.map_or(only.id.as_str(), |(_, host)| host),
                    state_phrase(only.news)
                )
            }
            ([only], Reader::Operator) => {
                format!("The subscription {} on {} {}", only.id, only.repository, state_phrase(only.news))
            }
            _ => {
                let things = format!("Webhook {}", reader.terms().subscriptions);
                let troubled = self.total - self.recovered;
                let counts =
                    [(troubled, "in trouble"), (self.recovered, "recovered")].into_iter().filter(|it| it.0 > 0);
                format!(
                    "{things}: {}",
                    Vec::from_iter(counts.map(|(count, state)| format!("{} {state}", number(count as i64)))).join(", ")
                )
            }
        };
        let sender = match reader {
            Reader::Operator => Some("Hookrail"),
            Reader::Customer => self.product,
        };
        match sender {
            Some(sender) => format!("[{sender}] {about}"),
            None => about,
        }
    }

    fn body(&self) -> String {
        let mut parts = Vec::from_iter(self.items.iter().map(|item| self.describe(item)));
        if let more @ 1.. = self.total - self.items.len() {
            let link = self.public_url.map(|url| format!(" See them all at {}/", url.as_str())).unwrap_or_default();
            parts.push(format!("There is news of {} more.{link}\n", number(more as i64)));
        }
        parts.join("\n\n")
    }

    fn describe(&self, item: &NotificationItem) -> String {
        let reader = self.topic.reader();
        let has_recovered = item.news == News::Recovered;
        let repository_label = capital(reader.terms().repository);
        let mut facts = Vec::new();
        facts.extend(item.name.as_deref().map(|name| ("Name", quoted(name))));
        facts.extend(item.origin.clone().map(|origin| ("Sends to", origin)));
        facts.push(("Id", item.id.to_string()));
        let remark = if self.topic == Topic::Tenants { ", whose tenants own it" } else { "" };
        facts.push((&repository_label, format!("{}{remark}", item.repository)));
        facts.extend(item.failure.clone().map(|failure| {
            let reason = if reader == Reader::Customer { failure.public().reason() } else { failure.reason() };
            (if has_recovered { "It failed because" } else { "Why" }, sentence(&reason))
        }));
        facts.push((if has_recovered { "It failed from" } else { "Failing since" }, item.since.exactly().to_string()));
        let parked = match item.parked {
            0 => String::new(),
            count => format!(". Given up and parked, until you retry them: {}", number(count)),
        };
        facts.push(("Waiting", item.waiting.events() + &parked));

        let outlook = match item.news {
            News::Failing if item.has_retry_limit => {
                "Each event is tried only so often, and is then parked. Parked events are kept, and are sent only when you retry them."
            }
            News::Failing => "Deliveries are tried again by themselves, and the waiting events are kept.",
            News::Disabled => "Nothing is sent until you re-enable it. The waiting events are kept, and follow then.",
            News::Recovered => "It accepts deliveries again, and any waiting events follow.",
        };
        let advice =
            item.failure.as_ref().filter(|_| !has_recovered).map(|failure| failure.advice().text(reader.terms()));
        let subject = if reader == Reader::Customer { "Your webhook endpoint" } else { "A subscription" };
        let facts = String::from_iter(facts.into_iter().map(|(label, text)| format!("  {label}: {text}\n")));
        let advice = advice.map(|advice| format!("{advice}\n")).unwrap_or_default();
        format!("{subject} {}.\n\n{facts}\n{outlook}\n{advice}\n{}", state_phrase(item.news), self.links(item))
    }

    fn links(&self, item: &NotificationItem) -> String {
        let page = self.public_url.map(|url| format!("{}/subscriptions/{}", url.as_str(), item.id));
        let settings = format!(
            "the webhook settings of your {}account",
            self.product.map(|it| format!("{it} ")).unwrap_or_default()
        );
        match (self.topic.reader(), page, &item.return_url) {
            (Reader::Operator, Some(page), _) => format!("See {page}\nor run: hookrail status {}\n", item.id),
            (Reader::Operator, None, _) => format!("Run: hookrail status {}\n", item.id),
            (Reader::Customer, page, return_url) => {
                let return_url = return_url.as_ref().map_or(".".into(), |url| format!(":\n{url}"));
                let page = page.map(|page| format!("If you have them open already, its page is:\n{page}\n"));
                format!("Open {settings}{return_url}\n{}", page.unwrap_or_default())
            }
        }
    }
}
