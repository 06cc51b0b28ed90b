//! `purser dead-letters`.

use std::{collections::BTreeSet, process::ExitCode};

use anyhow::{Result, bail};
use jiff::Timestamp;
use purser_bus::Bus;
use purser_events::{
    Body, Data, Event, Stream,
    subject::{self, ANY, token},
};
use purser_host::NatsUrl;
use serde::Serialize;

use crate::output::{Output, moment, table};

#[derive(clap::Args)]
#[group(id = "dead-letters")]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
    /// Only the letters of this function.
    #[arg(long, global = true, value_parser = clap::builder::PossibleValuesParser::new(crate::JOBS.concat()))]
    function: Option<String>,
    #[command(flatten)]
    nats: NatsUrl,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// List them, oldest first.
    List,
    /// Print one, with its event.
    Show { id: u64 },
    /// Give their events to their functions again, and remove them.
    Retry(Chosen),
    /// Remove them.
    Drop(Chosen),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Chosen {
    /// As `list` shows them.
    #[arg(value_name = "ID")]
    ids: Vec<u64>,
    /// Every one.
    #[arg(long)]
    all: bool,
}

#[derive(Serialize)]
struct Letter {
    id: u64,
    time: Timestamp,
    function: String,
    subject: String,
    attempts: u32,
    error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    event: Option<Body>,
}

#[derive(Serialize)]
struct Dealt {
    id: u64,
    /// Why it stays.
    error: Option<String>,
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let bus = crate::join(&args.nats).await?;
    let mut letters = read(&bus, args.function.as_deref()).await?;
    let (chosen, is_retry) = match &args.verb {
        Verb::List => {
            letters.iter_mut().for_each(|it| it.event = None);
            return args.output.print(&letters, |it| list(it)).map(|()| ExitCode::SUCCESS);
        }
        Verb::Show { id } => {
            for letter in choose(letters, &[*id])? {
                let pretty = serde_json::to_value(&letter)
                    .map(|it| format!("{it:#}\n"))
                    .or_else(|_| serde_json::to_string(&letter))?;
                args.output.print(&letter, |_| pretty)?;
            }
            return Ok(ExitCode::SUCCESS);
        }
        Verb::Retry(chosen) => (chosen, true),
        Verb::Drop(chosen) => (chosen, false),
    };
    let (stream, mut dealt) = (bus.jetstream().get_stream(Stream::Dead.name()).await?, Vec::new());
    for letter in if chosen.all { letters } else { choose(letters, &chosen.ids)? } {
        let work = async {
            if is_retry {
                retry(&bus, &letter).await?;
            }
            anyhow::Ok(stream.delete_message(letter.id).await?)
        };
        dealt.push(Dealt { id: letter.id, error: work.await.err().map(|it| format!("{it:#}")) });
    }
    let line = |Dealt { id, error }: &Dealt| match error {
        Some(error) => format!("{id} stays: {error}\n"),
        None => format!("{id} is {}\n", if is_retry { "sent again" } else { "dropped" }),
    };
    args.output.print(&dealt, |all| all.iter().map(line).collect())?;
    Ok(u8::from(dealt.iter().any(|it| it.error.is_some())).into())
}

async fn read(bus: &Bus, function: Option<&str>) -> Result<Vec<Letter>> {
    let filter = subject::dead(&function.map_or(ANY.into(), token));
    let (mut scan, mut letters) = (bus.scan(vec![filter], 0).await?, Vec::new());
    while let Some(page) = scan.next_page().await? {
        letters.extend(page.into_iter().map(|message| match message.event() {
            Ok(Event { time, data: Data::DeadLettered(it), .. }) => Letter {
                id: message.sequence,
                time,
                function: it.function,
                subject: it.subject,
                attempts: it.attempts,
                error: it.error,
                event: Some(it.event),
            },
            // It is counted by `status`, so it must be possible to drop it.
            _ => Letter {
                id: message.sequence,
                time: Timestamp::UNIX_EPOCH,
                function: String::new(),
                subject: message.subject.to_string(),
                attempts: 0,
                error: "this is no dead letter of purser's".into(),
                event: None,
            },
        }));
    }
    Ok(letters)
}

fn choose(mut letters: Vec<Letter>, ids: &[u64]) -> Result<Vec<Letter>> {
    let mut missing = BTreeSet::from_iter(ids);
    letters.retain(|it| missing.remove(&it.id));
    match missing.first() {
        Some(id) => bail!("there is no dead letter {id}; see `purser dead-letters list`"),
        None => Ok(letters),
    }
}

async fn retry(bus: &Bus, Letter { function, event, .. }: &Letter) -> Result<()> {
    let decode = |text: &str| {
        Event::decode(text.as_bytes())
            .map_err(|error| anyhow::anyhow!("its event is unreadable ({error}); drop it"))
    };
    let mut event = decode(event.as_ref().map_or("", Body::text))?;
    if let Data::AgainRequested(earlier) = &event.data {
        event = decode(earlier.event.text())?;
    }
    if function == "sink-writers" && !matches!(event.data, Data::ProbeRequested(_)) {
        bail!("a row reaches its sink only in order; send the trigger `export`, and drop it");
    }
    anyhow::ensure!(
        crate::takes_events_again(bus, function).await?,
        "{function} does not run on this bus; start it"
    );
    crate::send_again(bus, function, &event).await
}

fn list(letters: &[Letter]) -> String {
    if letters.is_empty() {
        return "There are no dead letters.\n".into();
    }
    let row = |it: &Letter| {
        [
            it.id.to_string(),
            moment(it.time),
            it.function.clone(),
            it.subject.clone(),
            format!("{:.200}", it.error),
        ]
    };
    table(["ID", "TIME", "FUNCTION", "SUBJECT", "ERROR"], letters.iter().map(row))
}
