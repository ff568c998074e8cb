use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use awc::http::Method;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};

use super::client::{Client, parse};
use super::output::say;
use crate::model::event::{Draft, MAX_DATA_BYTES, MAX_REQUEST_EVENTS, NewEvent};
use crate::model::input;
use crate::model::names::{Action, Repository};
use crate::service::types::{List, NewEvents, Receipt, Receipts, SubscriptionView, json};

const MAX_LINE_BYTES: usize = 2 * MAX_DATA_BYTES;
/// A request ends with the event that reaches this.
const REQUEST_BYTES: usize = 4 << 20;
/// After these, a file has enough wrong lines to show what is wrong with it.
const MOST_PROBLEMS: usize = 10;

/// Publish an event, or a file of them
#[derive(clap::Args)]
#[command(after_help = r#"Examples:
  hookrail publish releases --action artifact.publish --artifact-id 42 --data '{"version":"1.4.0"}'
  hookrail publish releases --file events.jsonl"#)]
pub struct Args {
    repository: Repository,
    /// The event's type, such as artifact.publish
    #[arg(long, required_unless_present = "file")]
    action: Option<Action>,
    #[arg(long, value_name = "TEXT")]
    artifact_id: Option<String>,
    #[arg(long, value_name = "TEXT")]
    detail: Option<String>,
    #[arg(long, value_name = "TEXT")]
    project: Option<String>,
    /// What the event is about, such as an order's id. `--order key` keeps each key's events in order
    #[arg(long, value_name = "TEXT")]
    key: Option<String>,
    /// Any JSON. It is delivered byte for byte
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    data: Option<String>,
    /// Makes one event, however often it is published
    #[arg(long, value_name = "TEXT")]
    idempotency_key: Option<String>,
    /// One JSON event a line; - is standard input. It is checked whole before any of it is sent
    #[arg(long, conflicts_with_all = ["action", "artifact_id", "detail", "project", "key", "data", "idempotency_key"])]
    file: Option<PathBuf>,
}

/// The actions and projects that were published.
type Kinds = HashSet<(Action, Option<String>)>;

pub async fn run(client: impl Fn() -> anyhow::Result<Client>, args: Args) -> anyhow::Result<()> {
    let (client, kinds) = match &args.file {
        Some(file) => {
            let checked = check(file)?;
            let client = client()?;
            send_file(&client, &args.repository, &checked).await?;
            (client, checked.kinds)
        }
        None => {
            let (event, client) = (event(&args)?, client()?);
            let kinds = Kinds::from([(event.action.clone(), event.project.clone())]);
            let answer = client.post(&events_of(&args.repository), &NewEvents::One(event)).await?;
            client.show(&answer, |receipt: Receipt| say!("Published {}.", receipt.id))?;
            (client, kinds)
        }
    };
    // A publish token may not look.
    let found = client.all("/subscriptions", &format!("repository={}", args.repository)).await;
    if let Ok(List::<SubscriptionView> { items, .. }) = found.and_then(|answer| parse(&answer)) {
        let wants = |view: &SubscriptionView| {
            kinds.iter().any(|(action, project)| view.rules.filter.matches(action, project.as_deref()))
        };
        if !items.iter().any(wants) {
            eprintln!("No subscription matches, so nothing is sent. A new subscription gets only later events.");
        }
    }
    Ok(())
}

fn events_of(repository: &Repository) -> String {
    format!("/repositories/{repository}/events")
}

fn event(args: &Args) -> anyhow::Result<NewEvent> {
    let event = NewEvent {
        action: args.action.clone().context("--action is missing")?,
        artifact_id: args.artifact_id.clone(),
        detail: args.detail.clone(),
        project: args.project.clone(),
        key: args.key.clone(),
        data: args.data.as_deref().map(input::raw).transpose().context("--data")?.map(ToOwned::to_owned),
        idempotency_key: args.idempotency_key.clone(),
    };
    Draft::try_from(event.clone())?;
    Ok(event)
}

/// A file's events, as requests. They wait on disk, so a file of any length takes little memory.
struct Checked {
    spool: File,
    /// Each request's first line, and its size in the spool.
    requests: Vec<(usize, usize)>,
    events: u64,
    kinds: Kinds,
}

fn check(path: &Path) -> anyhow::Result<Checked> {
    let (name, input): (_, Box<dyn Read>) = match path.to_str() {
        Some("-") => ("standard input".into(), Box::new(io::stdin())),
        _ => (
            path.display().to_string(),
            Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
        ),
    };
    let mut input = BufReader::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input));
    let mut checked = Checked { spool: tempfile::tempfile()?, requests: Vec::new(), events: 0, kinds: Kinds::new() };
    let mut spool = BufWriter::new(checked.spool.try_clone()?);
    let (mut problems, mut keys) = (0, HashMap::new());
    let (mut request, mut bytes, mut first_line) = (Vec::new(), 0, 0);
    for number in 1.. {
        let mut line = Vec::new();
        input
            .by_ref()
            .take(MAX_LINE_BYTES as u64 + 1)
            .read_until(b'\n', &mut line)
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            line.len() <= MAX_LINE_BYTES,
            "{name}, line {number}: it is over the limit of 2 MiB. Nothing was published"
        );
        match read_line(&line, number, &mut keys) {
            Ok(None) => {}
            Ok(Some(event)) => {
                first_line = if request.is_empty() { number } else { first_line };
                checked.kinds.insert((event.action.clone(), event.project.clone()));
                checked.events += 1;
                bytes += line.len();
                request.push(event);
            }
            Err(problem) => {
                eprintln!(
                    "{name}, line {number}: {}",
                    problem.to_string().replace(" at line 1 column ", " at column ")
                );
                problems += 1;
            }
        }
        if request.len() == MAX_REQUEST_EVENTS || bytes >= REQUEST_BYTES || (line.is_empty() && !request.is_empty()) {
            let body = json(&NewEvents::Several(std::mem::take(&mut request)));
            spool.write_all(body.as_bytes())?;
            checked.requests.push((first_line, body.len()));
            bytes = 0;
        }
        if line.is_empty() || problems == MOST_PROBLEMS {
            break;
        }
    }
    ensure!(problems == 0, "{name} must have one JSON event a line. Nothing was published");
    ensure!(checked.events > 0, "{name} has no event");
    spool.flush()?;
    checked.spool.rewind()?;
    Ok(checked)
}

/// `keys` has the line and the digest of the first event with each idempotency key.
fn read_line(
    line: &[u8],
    number: usize,
    keys: &mut HashMap<String, (usize, [u8; 32])>,
) -> anyhow::Result<Option<NewEvent>> {
    let text = std::str::from_utf8(line).ok().context("it is not UTF-8 text")?.trim();
    if text.is_empty() {
        return Ok(None);
    }
    let event: NewEvent = input::parse(text)?;
    let draft = Draft::try_from(event.clone())?;
    if let Some(key) = &draft.idempotency_key {
        let digest =
            Sha256::digest(json(&NewEvent { key: event.key.clone().filter(|key| !key.is_empty()), ..event.clone() }))
                .into();
        let (first, first_digest) = *keys.entry(key.clone()).or_insert((number, digest));
        ensure!(first_digest == digest, "idempotencyKey is used on line {first} for an event with other content");
    }
    Ok(Some(event))
}

async fn send_file(client: &Client, repository: &Repository, checked: &Checked) -> anyhow::Result<()> {
    let progress = ProgressBar::new(checked.events)
        .with_style(ProgressStyle::with_template("{wide_bar} {pos}/{len} events, {eta} left")?);
    let (mut first, mut last, mut sent) = (None, None, 0);
    for (line, bytes) in &checked.requests {
        let body = io::read_to_string((&checked.spool).take(*bytes as u64))?;
        let answer = client.call(Method::POST, &events_of(repository), body).await.with_context(|| {
            format!("stopped at the request that starts on line {line}, with the {sent} events before it published")
        })?;
        let mut items = parse::<Receipts>(&answer)?.items.context("the worker's answer is not a list")?;
        sent += items.len();
        progress.set_position(sent as u64);
        if progress.is_hidden() && sent / 100_000 > (sent - items.len()) / 100_000 {
            eprintln!("{sent} of {} events", checked.events);
        }
        first = first.or(items.first().map(|receipt| receipt.id.clone()));
        last = items.pop().map(|receipt| receipt.id);
    }
    progress.finish_and_clear();
    let (first, last) = (first.unwrap_or_default(), last.unwrap_or_default());
    match client.json {
        true => say!("{}", serde_json::json!({"published": sent, "first": first, "last": last})),
        false => say!("Published {sent} events, {first} to {last}."),
    }
    Ok(())
}
