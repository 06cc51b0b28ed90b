//! A report for people: on a terminal, or as a comment on a pull request.

use std::borrow::Cow;

use serde_json::Value;

use crate::report::{Author, Check, Document, Outcome, Report, Verdict};

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Text,
    Markdown,
}

/// A heading of ours, and lines that may hold anything.
struct Section<'a> {
    heading: &'static str,
    is_diff: bool,
    lines: Vec<Cow<'a, str>>,
}

impl<'a> Section<'a> {
    fn new(
        heading: &'static str,
        lines: impl IntoIterator<Item = impl Into<Cow<'a, str>>>,
    ) -> Self {
        Self { heading, is_diff: false, lines: lines.into_iter().map(Into::into).collect() }
    }

    /// In Markdown the lines are in a fence that they cannot close.
    fn append_to(&self, out: &mut String, style: Style, room: usize) {
        let heading = self.heading;
        match style {
            Style::Text => {
                *out += &format!("\n{heading}:\n");
                self.append_lines(out, if self.is_diff { "" } else { "  " }, room);
            }
            Style::Markdown => {
                let mut body = String::new();
                self.append_lines(&mut body, "", room);
                let longest = body.split(|it| it != '`').map(str::len).max().unwrap_or(0);
                let fence = "`".repeat(longest.max(2) + 1);
                let language = if self.is_diff { "diff" } else { "text" };
                *out += &format!("\n**{heading}**\n\n{fence}{language}\n{body}{fence}\n");
            }
        }
    }

    fn append_lines(&self, out: &mut String, indent: &str, room: usize) {
        let is_shown = |it: char| !it.is_control() || it == '\t';
        let end = out.len().saturating_add(room);
        for line in self.lines.iter().flat_map(|it| it.lines()) {
            if out.len() + line.len() > end {
                return out.push_str("… the rest is left out\n");
            }
            out.push_str(indent);
            // Unlike `all`, this is vectorised.
            if line.bytes().fold(true, |is_plain, it| is_plain & matches!(it, b' '..=b'~')) {
                out.push_str(line);
            } else {
                out.extend(
                    line.chars()
                        .map(|it| if is_shown(it) { it } else { char::REPLACEMENT_CHARACTER }),
                );
            }
            out.push('\n');
        }
    }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

impl Report {
    /// In about `room` bytes at most. What matters most comes first.
    pub fn render(&self, style: Style, room: usize) -> String {
        let mut out = self.summary() + "\n";
        let sections =
            Vec::from_iter(self.sections(style).into_iter().filter(|it| !it.lines.is_empty()));
        // A report can have megabytes, which growing would copy again and again.
        let size: usize = sections.iter().flat_map(|it| &it.lines).map(|it| it.len()).sum();
        out.reserve((size + size / 8).min(room));
        for (done, section) in sections.iter().enumerate() {
            let share = room.saturating_sub(out.len()) / (sections.len() - done).min(2);
            if share < 200 {
                return out + "\nThe rest is left out.\n";
            }
            section.append_to(&mut out, style, share);
        }
        out
    }

    fn summary(&self) -> String {
        let work = format!(
            "{} in {}",
            counted(self.documents.len(), "declaration"),
            counted(self.files.len(), "file")
        );
        let mut summary = match self.verdict {
            Verdict::Unchanged => "Unchanged: nothing was found to migrate.".into(),
            Verdict::Migrated if self.written => format!("Migrated {work}."),
            Verdict::Migrated => {
                format!("Can be migrated: {work}. Nothing is written without --write.")
            }
            Verdict::Refused => "Refused: nothing is written.".into(),
        };
        let (drops, for_people) =
            (self.drops().count(), self.skipped.iter().filter(|it| it.needs_a_person).count());
        for (count, noun, what) in [
            (drops, "value", "dropped"),
            (for_people, "skipped document", "left to a person"),
            (self.model_calls, "model call", "made"),
        ] {
            if count > 0 {
                summary += &format!(" {} {what}.", counted(count, noun));
            }
        }
        summary
    }

    fn drops(&self) -> impl Iterator<Item = String> {
        let of = |it: &Document| {
            Vec::from_iter(
                it.values
                    .dropped
                    .iter()
                    .map(|drop| format!("{}: {} = {}", place(it), drop.path, drop.value)),
            )
        };
        self.documents.iter().flat_map(of)
    }

    fn sections(&self, style: Style) -> Vec<Section<'_>> {
        let with = |outcome| self.documents.iter().filter(move |it| it.outcome == outcome);
        let or_none =
            |value: &Value| if value.is_null() { "none".into() } else { value.to_string() };
        let defaults = self.documents.iter().flat_map(|it| {
            it.changed_defaults.iter().map(move |default| {
                format!(
                    "{}: {} is unset, and its default goes from {} to {}",
                    place(it),
                    default.path,
                    or_none(&default.from),
                    or_none(&default.to)
                )
            })
        });
        let unchecked = self.documents.iter().flat_map(|it| {
            it.unchecked
                .iter()
                .map(move |skip| format!("{}: {}", place(it), at(&skip.path, &skip.reason)))
        });
        let kinds = self.kinds.iter().map(|it| {
            let survivor = it.survivor.as_deref().unwrap_or("no survivor");
            let dropped = if it.dropped_versions.is_empty() {
                "no version dropped".into()
            } else {
                it.dropped_versions.join(", ")
            };
            format!(
                "{}.{}: {dropped} -> {survivor}\n  old schema: {}\n  new schema: {}",
                it.kind, it.group, it.old_schema, it.new_schema
            )
        });
        let skipped = self.skipped.iter().map(|it| {
            let urgency = if it.needs_a_person {
                "; it seems to declare a dropped version, so migrate it by hand"
            } else {
                ""
            };
            format!("{}:{}: skipped: {}{urgency}", it.file, it.line, it.reason)
        });
        let swapped = with(Outcome::Swapped)
            .chain(with(Outcome::Reference))
            .map(|it| format!("{}: {}", place(it), versions(it)));
        let diffs = self
            .files
            .iter()
            .filter(|it| style == Style::Text && !it.diff.is_empty())
            .map(|it| &it.diff);
        vec![
            Section::new("Dropped values", self.drops()),
            Section::new("An earlier write was cut short", &self.recovered),
            Section::new("Reasons", &self.reasons),
            Section::new("Refused", with(Outcome::Refused).map(|it| details(it, true))),
            Section::new("Changed defaults", defaults),
            Section::new(
                "Reshaped",
                with(Outcome::Reshaped).map(|it| details(it, style == Style::Markdown)),
            ),
            Section::new("Skipped", skipped),
            Section::new("Unchecked", self.unchecked.iter().cloned().chain(unchecked)),
            Section::new("Versions", kinds),
            Section::new("Only the version changes", swapped),
            Section { is_diff: true, ..Section::new("Diff", diffs) },
        ]
    }
}

fn place(document: &Document) -> String {
    let Document { file, line, object, .. } = document;
    if file.is_empty() { object.clone() } else { format!("{file}:{line}: {object}") }
}

fn versions(document: &Document) -> String {
    format!("{} -> {}", document.from, document.to.as_deref().unwrap_or("no survivor"))
}

fn at(path: &purser_crd_schema::Path, text: &str) -> String {
    if path.0.is_empty() { text.into() } else { format!("{path}: {text}") }
}

fn details(document: &Document, with_diff: bool) -> String {
    let mut lines = Vec::from_iter(document.findings.iter().map(|it| format!("misfit: {it}")));
    lines.extend(document.author.map(|author| match author {
        Author::Rule => "proposed by a rule".to_owned(),
        Author::Model => "proposed by the model".into(),
        Author::Proposal => "proposed in a file".into(),
    }));
    lines.extend(document.notes.lines().map(|line| format!("notes: {line}")));
    lines.extend(document.failures.iter().map(|it| {
        let check = match it.check {
            Check::Identity => "fails the identity check",
            Check::Schema => "fails the schema check",
            Check::Provenance => "fails the provenance check",
            Check::InPlace => "fails the check that values stay in place",
            Check::Drops | Check::Proposal | Check::File => "refused",
        };
        format!("{check}: {}", at(&it.path, &it.reason))
    }));
    let values = &document.values;
    lines.extend(values.moves.iter().map(|it| {
        format!(
            "moved: {} -> {}{}",
            it.from,
            it.to,
            if it.tie { " (or an equal value)" } else { "" }
        )
    }));
    lines.extend(
        values
            .respelled
            .iter()
            .map(|it| format!("respelled: {}: {} -> {}", it.path, it.from, it.to)),
    );
    lines.extend(
        values
            .supplied
            .iter()
            .map(|it| format!("supplied by the schema: {} = {}", it.path, it.value)),
    );
    let diff = Some(&document.diff).filter(|it| with_diff && !it.is_empty());
    for (heading, text) in [("the proposal:", document.proposal.as_ref()), ("its diff:", diff)] {
        lines.extend(text.map(|_| heading.to_owned()));
        lines.extend(text.iter().flat_map(|it| it.lines()).map(|line| format!("  {line}")));
    }
    format!("{}: {}\n  {}", place(document), versions(document), lines.join("\n  "))
}
