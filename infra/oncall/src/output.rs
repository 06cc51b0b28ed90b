//! Text for a person, or JSON for a program.

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

#[derive(clap::Args)]
pub struct Output {
    /// JSON is a stable form.
    #[arg(long, short, value_enum, default_value = "text", global = true)]
    output: Format,
}

impl Output {
    pub fn print<T: Serialize>(&self, value: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let shown = match self.output {
            Format::Json => serde_json::to_string_pretty(value)? + "\n",
            // Messages may hold a tenant's text, which must not steer the terminal.
            Format::Text => text(value).replace(|it: char| it.is_control() && it != '\n', " "),
        };
        Ok(purser_stdout::write(shown)?)
    }
}

/// Columns as wide as their widest cell. A cell is one line.
pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = Vec::from_iter([headings.map(String::from)].into_iter().chain(rows));
    let mut widths = [0; N];
    for row in &rows {
        widths
            .iter_mut()
            .zip(row)
            .for_each(|(width, cell)| *width = cell.chars().count().min(200).max(*width));
    }
    let line = |row: &[String; N]| {
        let cells = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{:width$}  ", cell.replace('\n', " ")));
        String::from_iter(cells).trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn moment(time: Timestamp) -> String {
    format!("{time:.3}")
}

pub fn ago(time: Option<Timestamp>) -> String {
    match time.map(|it| Timestamp::now().duration_since(it).as_secs().max(0)) {
        None => "never".into(),
        Some(seconds @ ..120) => format!("{seconds}s ago"),
        Some(seconds @ ..7200) => format!("{}m ago", seconds / 60),
        Some(seconds) => format!("{}h ago", seconds / 3600),
    }
}
