//! Results go to standard output, and all else to standard error.

use std::io::{IsTerminal, Write};

use jiff::Timestamp;
use purser_kopia::Manifest;
use purser_mover_task::Moved;
use serde_json::{Map, Value, json};

use crate::args::Output;
use crate::{Result, Stop};

/// Fits the narrowest terminal, where a longer line could not be erased.
const STATUS_WIDTH: usize = 79;

pub(crate) fn result(output: Output, json: &Value, text: &str) -> Result<()> {
    status("");
    let shown = match output {
        Output::Json => format!("{json:#}\n"),
        Output::Text => format!("{}\n", printable_lines(text)),
    };
    purser_stdout::write(shown)
        .map_err(|error| Stop::Refused(format!("cannot write the result: {error}")))
}

pub(crate) fn note(text: &str) {
    status("");
    writeln!(std::io::stderr(), "{}", printable_lines(text)).ok();
}

/// A line that the next one replaces. Only a terminal gets it.
pub(crate) fn status(text: &str) {
    if std::io::stderr().is_terminal() {
        let line: String = printable(text).chars().take(STATUS_WIDTH).collect();
        write!(std::io::stderr(), "\r\x1b[K{line}").ok();
    }
}

pub(crate) fn progress(moved: &Moved) {
    let share = moved.percent().map(|percent| format!(" ({percent}%)")).unwrap_or_default();
    status(&format!("Restoring: {}{share}", amount(moved.files, moved.bytes)));
}

/// Names come from volumes, and must not steer the terminal.
fn printable(text: &str) -> String {
    let escape =
        |it: char| if it.is_control() { it.escape_default().collect() } else { it.to_string() };
    text.chars().map(escape).collect()
}

fn printable_lines(text: &str) -> String {
    text.split('\n').map(printable).collect::<Vec<_>>().join("\n")
}

/// The last column is not padded.
pub(crate) fn table<const N: usize>(
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> String {
    let rows = rows.map(|row| row.map(|cell| printable(&cell)));
    let rows: Vec<_> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
    let mut widths = [0; N];
    for (column, cell) in rows.iter().flat_map(|row| row.iter().enumerate()) {
        if let Some(width) = widths.get_mut(column).filter(|_| column + 1 < N) {
            *width = cell.chars().count().max(*width);
        }
    }
    let line = |row: &[String; N]| {
        let cells =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}", width.min(200)));
        cells.collect::<Vec<_>>().join("  ")
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub(crate) fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub(crate) fn size(bytes: u64) -> String {
    let units = [(1 << 40, "TiB"), (1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")];
    match units.into_iter().find(|(unit, _)| bytes >= *unit) {
        Some((unit, name)) => format!("{}.{} {name}", bytes / unit, bytes % unit * 10 / unit),
        None => format!("{bytes} B"),
    }
}

pub(crate) fn amount(files: u64, bytes: u64) -> String {
    format!("{files} file{}, {}", if files == 1 { "" } else { "s" }, size(bytes))
}

pub(crate) fn snapshot_line(manifest: &Manifest) -> String {
    format!("snapshot {} of {}, ended {}", manifest.id, manifest.source, time(manifest.end_time))
}

pub(crate) fn snapshot_json(manifest: &Manifest) -> Value {
    let tags: Map<_, _> = manifest.tags().map(|(key, value)| (key.into(), value.into())).collect();
    json!({
        "id": manifest.id,
        "identity": manifest.source.to_string(),
        "startTime": manifest.start_time,
        "endTime": manifest.end_time,
        "files": manifest.summary().files,
        "bytes": manifest.summary().size,
        "unreadableEntries": manifest.summary().num_ignored_errors,
        "pinned": !manifest.pins.is_empty(),
        "tags": tags,
    })
}

/// What `restore` did, or would do.
#[derive(Default)]
pub(crate) struct Restored<'a> {
    /// `None` if the cluster chooses.
    pub snapshot: Option<&'a Manifest>,
    pub snapshot_id: Option<String>,
    pub path: String,
    pub target: String,
    /// Files and bytes.
    pub amount: Option<(u64, u64)>,
    /// The Restore object.
    pub object: Option<Value>,
    pub warnings: Vec<String>,
}

impl Restored<'_> {
    pub(crate) fn print(&self, output: Output, dry_run: bool) -> Result<()> {
        let Self { snapshot, snapshot_id, path, target, object, warnings, .. } = self;
        for warning in warnings {
            note(&format!("warning: {warning}"));
        }
        let json = json!({
            "dryRun": dry_run,
            "snapshotID": snapshot.map(|it| &it.id).or(snapshot_id.as_ref()),
            "snapshot": snapshot.map(snapshot_json),
            "path": format!("/{path}"),
            "target": target,
            "files": self.amount.map(|it| it.0),
            "bytes": self.amount.map(|it| it.1),
            "restore": object,
            "warnings": warnings,
        });
        let from = match (snapshot, snapshot_id) {
            (Some(manifest), _) => snapshot_line(manifest),
            (None, Some(id)) => format!("snapshot {id}"),
            (None, None) => "a snapshot that the cluster chooses".into(),
        };
        let verb = if dry_run { "Would restore" } else { "Restored" };
        let size = self.amount.map(|it| format!(" ({})", amount(it.0, it.1))).unwrap_or_default();
        result(output, &json, &format!("{verb} /{path}{size} into {target}\nfrom {from}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_forge_a_row_or_steer_the_terminal() {
        let rows = [[size(1536), "a\nb\x1b[2J".to_owned()]];
        assert_eq!(
            table(["SIZE", "NAME"], rows.into_iter()),
            "SIZE     NAME\n1.5 KiB  a\\nb\\u{1b}[2J"
        );
    }
}
