//! `purser replay`: what each function would do with past events.

use std::{
    collections::BTreeMap, ops::RangeInclusive, path::PathBuf, process::ExitCode, sync::Arc,
};

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{Timestamp, Zoned};
use purser_bus::{Bus, Message, Tape};
use purser_events::{Data, Event, subject};
use purser_function::{Failure, Function, Step};
use purser_host::{NatsUrl, current};
use purser_reconcile::{Cluster, World};
use serde::{Serialize, de::DeserializeOwned};

use crate::{
    history,
    output::{Output, moment},
    saved::{self, Saved},
    wanted::Wanted,
};

#[derive(clap::Args)]
#[group(id = "replay")]
pub struct Args {
    /// Only events from this time, or this long ago, such as 1h.
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Only events up to this time, or this long ago.
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// Only these sequences of the stream HISTORY, such as 7, 7..9 or 7..
    #[arg(long, value_name = "RANGE", value_parser = range)]
    sequence: Option<RangeInclusive<u64>>,
    /// Only these functions, separated by commas.
    #[arg(long = "function", value_name = "FUNCTION", value_delimiter = ',')]
    functions: Vec<String>,
    /// Only events about this object.
    #[arg(long, value_name = "KIND/[NAMESPACE/]NAME")]
    object: Option<Wanted>,
    /// Write the events, and what the functions read for them, to a file. It holds no value of a Secret.
    #[arg(long, value_name = "FILE", conflicts_with_all = ["from", "apply"])]
    save: Option<PathBuf>,
    /// Read such a file in place of the bus and the cluster.
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// Give the events to the running functions. Triggers are still only shown.
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    nats: NatsUrl,
    #[command(flatten)]
    output: Output,
}

/// All that decides how the functions behave. A saved file carries it.
pub trait Settings: Serialize + DeserializeOwned {
    fn functions(&self, world: &World) -> Vec<Arc<dyn Function>>;
}

#[derive(Serialize)]
struct Replayed {
    sequence: u64,
    time: Timestamp,
    #[serde(rename = "type")]
    event_type: &'static str,
    summary: String,
    functions: Vec<Reaction>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Reaction {
    function: &'static str,
    steps: Vec<Step>,
    error: Option<String>,
    applied: bool,
    /// It is not what this function would have done when the file was saved.
    differs: bool,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let ago = || Some(Zoned::now().checked_sub(text.parse::<jiff::Span>().ok()?).ok()?.timestamp());
    text.parse()
        .ok()
        .or_else(ago)
        .ok_or("give a duration such as 1h30m, or a time such as 2030-05-23T02:00:00Z")
}

fn range(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once("..").unwrap_or((text, text));
    let last = if last.is_empty() { Some(u64::MAX) } else { last.parse().ok() };
    let range = first.parse().ok().zip(last).map(|(first, last)| first..=last);
    range.filter(|it| !it.is_empty()).ok_or("give N, N..M or N..")
}

pub async fn run<S: Settings>(
    args: &Args,
    settings: S,
    cluster: impl Future<Output = Result<kube::Client>>,
) -> Result<ExitCode> {
    let file = args.from.as_deref().map(Saved::<S>::read).transpose()?;
    let (mut saved, tape, bus) = match file {
        Some(mut saved) => {
            let tape = Arc::new(Tape::playing(saved.now, std::mem::take(&mut saved.observed)));
            let bus = Bus::from_tape(tape.clone(), saved.epoch, saved.max_data_bytes).await?;
            saved.events.retain(|it| it.event().is_ok_and(|event| args.takes(it, &event)));
            (saved, tape, bus)
        }
        None => {
            let (bus, tape) = (crate::join(&args.nats).await?, Arc::new(Tape::recording()));
            (args.choose(&bus, settings, tape.now()).await?, tape.clone(), bus.taped(tape))
        }
    };
    let client = if args.from.is_some() || args.apply { None } else { Some(cluster.await?) };
    let world = World { cluster: Cluster::taped(client, tape.clone()), bus };
    let live = if args.apply { Some(crate::join(&args.nats).await?) } else { None };
    let functions = args.among(&saved, &world, live.as_ref()).await?;

    let mut replayed = Vec::new();
    for message in &saved.events {
        let event = message.event()?;
        let mut reactions = Vec::new();
        for (function, _) in functions
            .iter()
            .filter(|(_, filters)| filters.iter().any(|it| subject::matches(it, &message.subject)))
        {
            let mut reaction = Reaction { function: function.name(), ..Reaction::default() };
            if let Some(bus) = &live {
                crate::send_again(bus, reaction.function, &event).await?;
                reaction.applied = true;
            } else {
                match preview(&**function, &world.bus, &event).await {
                    Ok(steps) => reaction.steps = steps,
                    Err(failure) => reaction.error = Some(failure.to_string()),
                }
                let digest = reaction.digest();
                let then = saved
                    .results
                    .insert(format!("{} {}", message.sequence, reaction.function), digest.clone());
                reaction.differs = then.is_some_and(|then| then != digest);
            }
            reactions.push(reaction);
        }
        if !reactions.is_empty()
            || (args.functions.is_empty() && matches!(event.data, Data::TriggerAccepted(_)))
        {
            let (event_type, summary) = (event.data.event_type(), event.data.summary());
            replayed.push(Replayed {
                sequence: message.sequence,
                time: when(&event),
                event_type,
                summary,
                functions: reactions,
            });
        }
    }
    if let Some(path) = &args.save {
        saved.events.retain(|event| {
            replayed.binary_search_by_key(&event.sequence, |it| it.sequence).is_ok()
        });
        Saved { observed: std::mem::take(&mut tape.answers()), ..saved }.write(path)?;
    }
    args.output.print(&replayed, |it| text(it))?;
    Ok(u8::from(replayed.iter().flat_map(|it| &it.functions).any(|it| it.error.is_some())).into())
}

fn when(event: &Event) -> Timestamp {
    purser_events::oncall::Cause::from(event).time
}

impl Args {
    fn takes(&self, message: &Message, event: &Event) -> bool {
        let is_about = |wanted: &Wanted| {
            event.data.object().is_some_and(|it| wanted.matches(&it.into(), None))
        };
        self.since.is_none_or(|since| when(event) >= since)
            && self.until.is_none_or(|until| when(event) <= until)
            && self.sequence.as_ref().is_none_or(|range| range.contains(&message.sequence))
            && self.object.as_ref().is_none_or(is_about)
    }

    async fn choose<S>(&self, bus: &Bus, settings: S, now: Timestamp) -> Result<Saved<S>> {
        let (first, mut events) = (self.sequence.as_ref().map_or(0, |it| *it.start()), Vec::new());
        let visit = |message, event| events.extend(self.takes(&message, &event).then_some(message));
        history::read(bus, &["ctl", "obj", "due", "state"], first, visit).await?;
        Ok(Saved {
            format: saved::FORMAT.into(),
            now,
            epoch: bus.epoch(),
            max_data_bytes: bus.max_data_bytes(),
            settings,
            functions: self.functions.clone(),
            events,
            results: BTreeMap::new(),
            observed: BTreeMap::new(),
        })
    }

    /// The chosen functions, each with the filters of its lanes.
    async fn among<S: Settings>(
        &self,
        saved: &Saved<S>,
        world: &World,
        live: Option<&Bus>,
    ) -> Result<Vec<(Arc<dyn Function>, Vec<String>)>> {
        let (all, mut chosen) = (saved.settings.functions(world), Vec::new());
        let names = Vec::from_iter(all.iter().map(|it| it.name()));
        let wanted = if self.functions.is_empty() { &saved.functions } else { &self.functions };
        for name in wanted {
            ensure!(
                names.contains(&name.as_str()),
                "--function: the history has no events of {name}; give one of {}",
                names.join(", ")
            );
        }
        for function in all
            .into_iter()
            .filter(|it| wanted.is_empty() || wanted.iter().any(|name| name == it.name()))
        {
            if let Some(bus) = live
                && !crate::takes_events_again(bus, function.name()).await?
            {
                ensure!(
                    wanted.is_empty(),
                    "{} does not run on this bus; start it",
                    function.name()
                );
                continue;
            }
            let filters =
                function.manifest().lanes.into_iter().flat_map(|lane| lane.filters).collect();
            chosen.push((function, filters));
        }
        Ok(chosen)
    }
}

async fn preview(function: &dyn Function, bus: &Bus, event: &Event) -> Result<Vec<Step>, Failure> {
    if matches!(&event.data, Data::ObjectChanged(it) if it.object.key.gvk.is_secret()) {
        let summary =
            "extract a row, which is not shown, as it may hold the Secret's values".into();
        return Ok(vec![Step { summary, body: serde_json::Value::Null }]);
    }
    match current(bus, event.clone()).await? {
        Some(delivery) => function.preview(&delivery).await,
        None => Ok(Vec::new()),
    }
}

impl Reaction {
    fn digest(&self) -> String {
        let text = serde_json::json!([self.steps, self.error]).to_string();
        BASE64_STANDARD.encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
    }

    fn lines(&self) -> Vec<String> {
        let mut lines = match &self.error {
            _ if self.applied => vec!["was given it".into()],
            Some(error) => vec![format!("would fail: {error}")],
            None if self.steps.is_empty() => vec!["would do nothing".into()],
            None => self.steps.iter().map(|step| format!("would {}", step.summary)).collect(),
        };
        lines.extend(
            self.differs.then(|| "would have done otherwise when the file was saved".into()),
        );
        lines
            .iter()
            .map(|line| format!("    {} {}\n", self.function, line.replace('\n', " ")))
            .collect()
    }
}

fn text(replayed: &[Replayed]) -> String {
    let entry = |it: &Replayed| {
        let note = if it.functions.is_empty() { "    a trigger is never repeated\n" } else { "" };
        let reactions = String::from_iter(it.functions.iter().flat_map(Reaction::lines));
        format!("{}  {}  {}\n{note}{reactions}", it.sequence, moment(it.time), it.summary)
    };
    if replayed.is_empty() {
        "No event matches.\n".into()
    } else {
        replayed.iter().map(entry).collect()
    }
}
