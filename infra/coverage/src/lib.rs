//! `purser coverage`, and the same as metrics.
//!
//! ```text
//! lists ─▶ Observed ─judge (pure)─▶ Volumes ─▶ a table, JSON, a page or gauges
//! ```
//!
//! Whatever cannot be shown to hold counts as missing: a false alarm is the lesser fault.

mod backups;
mod checks;
mod contexts;
mod judge;
mod metrics;
mod observe;
mod page;
mod policies;
mod report;
mod stores;
mod table;
#[cfg(test)]
mod tests;
mod words;
mod workloads;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use jiff::{Span, SpanRelativeTo, Timestamp};
use purser_backup_api::checks::check_namespace;
use purser_reconcile::Conditions;

pub use crate::contexts::context_names;
pub use crate::metrics::Metrics;
use crate::observe::Observed;
use crate::report::{Context, Limits, Report};

/// On a claim, with the reason: it has no backup on purpose.
const UNPROTECTED: &str = "purser.dev/unprotected";

#[derive(clap::Args)]
pub struct Args {
    /// A context of the kubeconfig. May be repeated [default: the current one].
    #[arg(long = "context", value_name = "NAME")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    contexts: Vec<String>,
    /// Only the volumes of this namespace [default: those of all].
    #[arg(long, short, value_parser = namespace)]
    namespace: Option<String>,
    /// Exit 1 if a volume has no backup that is this new, such as 26h or 7d.
    #[arg(long, value_name = "AGE", value_parser = seconds)]
    max_age: Option<i64>,
    /// Exit 1 if a volume has passed no check in this time, or its latest check failed.
    #[arg(long, value_name = "AGE", value_parser = seconds)]
    max_verify_age: Option<i64>,
    #[arg(long, short, value_enum, default_value = "text")]
    #[arg(help = "What to print")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// A table
    #[value(alias = "table")]
    Text,
    /// A stable form
    Json,
    /// One page that needs no other file
    Html,
}

fn namespace(text: &str) -> Result<String, &'static str> {
    check_namespace("", text).map(str::to_owned).map_err(|_| "give the name of a namespace")
}

fn seconds(text: &str) -> Result<i64, &'static str> {
    let span = text.parse::<Span>().ok();
    let age = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
    age.map(|it| it.as_secs()).filter(|it| *it > 0).ok_or("give an age such as 90m, 26h or 7d")
}

pub async fn run(args: &Args) -> Result<ExitCode> {
    let read = async |choice: contexts::Choice| {
        let observed = async {
            Observed::for_report(&choice.connect().await?, args.namespace.as_deref()).await
        };
        (observed.await, choice.name)
    };
    let clusters = contexts::choose(&args.contexts)?.into_iter().map(read);
    let clusters = futures::future::join_all(clusters).await;

    let limits =
        Limits { max_age_seconds: args.max_age, max_verify_age_seconds: args.max_verify_age };
    let time = Conditions::whole_seconds(Timestamp::now());
    let mut report = Report { time, limits, contexts: Vec::new(), volumes: Vec::new() };
    for (observed, name) in clusters {
        let mut context = Context { name, error: None, warnings: Vec::new() };
        match observed {
            Ok(observed) => {
                report.volumes.extend(judge::volumes(&observed, &context.name, limits, time));
                context.warnings = observed.warnings;
            }
            Err(error) => context.error = Some(format!("{error:#}")),
        }
        report.contexts.push(context);
    }
    report.sort();

    let shown = match args.output {
        Format::Text => table::of(&report),
        Format::Json => serde_json::to_string_pretty(&report)? + "\n",
        Format::Html => page::of(&report),
    };
    purser_stdout::write(shown)?;
    for trouble in words::troubles(&report) {
        let _ = writeln!(std::io::stderr(), "purser: {}", words::harmless(&trouble));
    }
    Ok(ExitCode::from(report.exit_code()))
}
