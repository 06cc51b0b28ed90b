//! Rewrites block collections, line by line.

use std::collections::BTreeSet;
use std::ops::Range;

use serde_json::{Map, Value};

use crate::{
    Aliases,
    donors::Donors,
    inline::{Inline, align},
    node::{Kind, Node},
    scalar,
    source::{Slot, Source},
};

const STEP: usize = 2;
const DASH: &str = "-";

/// Lines that were made for a new field, and where the first that they reuse came from.
struct Made {
    lines: String,
    origin: Option<usize>,
}

pub(crate) struct Writer<'a> {
    source: Source<'a>,
    inline: Inline<'a>,
    line_end: &'static str,
    removed: Vec<Slot<'a>>,
    donors: Donors<'a>,
    /// The removed slots that have a new place, and take their comments there.
    moved: BTreeSet<usize>,
}

impl<'a> Writer<'a> {
    fn new(
        source: Source<'a>,
        aliases: Aliases,
        donors: Donors<'a>,
        moved: BTreeSet<usize>,
    ) -> Self {
        let (inline, line_end) = (Inline { source, aliases }, source.line_end());
        Self { source, inline, line_end, removed: Vec::new(), donors, moved }
    }

    /// The bytes to replace, and their replacement.
    pub fn rewrite(
        source: Source<'a>,
        root: &'a Node,
        wanted: &Value,
        aliases: Aliases,
    ) -> Option<(Range<usize>, String)> {
        let start = source.line_start(root.span.start);
        let Some(slots) = source.slots(root, start) else {
            return Some((root.span.clone(), Inline { source, aliases }.edit(root, wanted)?));
        };
        let (column, range) = (slots.first()?.column, start..slots.last()?.end);
        if source.has_lone_return(range.clone()) {
            return None;
        }
        let pass = |donors, moved| {
            let mut writer = Self::new(source, aliases, donors, moved);
            Some((writer.children(root, &slots, wanted, column)?, writer))
        };
        // The first pass finds what leaves its place, and the second which of that arrives elsewhere.
        let (lines, first) = pass(Donors::default(), BTreeSet::new())?;
        if first.removed.is_empty() {
            return Some((range, lines));
        }
        let mut donors = Donors::default();
        first.removed.iter().for_each(|slot| donors.add(source, slot));
        let (_, second) = pass(donors.clone(), BTreeSet::new())?;
        Some((range, pass(donors, second.donors.written)?.0))
    }

    pub fn fresh_document(value: &Value) -> String {
        let mut writer = Self::new(Source(""), Aliases::Keep, Donors::default(), BTreeSet::new());
        writer
            .fresh_children(value, 0)
            .map_or_else(|| scalar::write(value) + "\n", |made| made.lines)
    }

    /// `None` if the node and the value are not collections of one sort.
    fn children(
        &mut self,
        node: &'a Node,
        slots: &[Slot<'a>],
        wanted: &Value,
        column: usize,
    ) -> Option<String> {
        match (&node.kind, wanted) {
            (Kind::Map { .. }, Value::Object(fields)) if !fields.is_empty() => {
                Some(self.fields(node, slots, fields, column))
            }
            (Kind::List { items, .. }, Value::Array(values)) if !values.is_empty() => {
                let (mut lines, mut next) = (String::new(), 0);
                for (value, partner) in values.iter().zip(align(items, values)) {
                    let Some((index, slot)) = partner.and_then(|it| Some((it, slots.get(it)?)))
                    else {
                        lines += &self.make(None, value, column).lines;
                        continue;
                    };
                    lines.extend(
                        slots.iter().take(index).skip(next).map(|it| self.remove(it, column)),
                    );
                    lines += &self.slot(slot, DASH, column, value);
                    next = index + 1;
                }
                lines.extend(slots.iter().skip(next).map(|it| self.remove(it, column)));
                Some(lines)
            }
            _ => None,
        }
    }

    fn fields(
        &mut self,
        node: &'a Node,
        slots: &[Slot<'a>],
        wanted: &Map<String, Value>,
        column: usize,
    ) -> String {
        let aliases = self.inline.aliases;
        let mut pieces = Vec::with_capacity(slots.len() + 1);
        for slot in slots {
            let marker = self.source.cut(slot.marker.clone());
            pieces.push(match slot.key.and_then(|key| wanted.get(key)) {
                _ if slot.is_merge && aliases != Aliases::ReplaceAll => {
                    self.slot(slot, marker, column, &slot.node.to_value())
                }
                Some(value) if !slot.is_merge => self.slot(slot, marker, column, value),
                _ => self.remove(slot, column),
            });
        }
        let written = BTreeSet::from_iter(slots.iter().filter_map(|slot| slot.key));
        let merged = self.inline.merged(node, wanted);
        let mut tail = String::new();
        for (key, value) in wanted.iter().filter(|(key, _)| !written.contains(key.as_str())) {
            if !merged.contains(key.as_str()) {
                // It takes the place of the field that it was made from.
                let Made { lines, origin } = self.make(Some(key), value, column);
                let inside = origin
                    .filter(|at| slots.first().is_some_and(|first| first.marker.start <= *at));
                let place = inside
                    .and_then(|at| pieces.get_mut(slots.partition_point(|slot| slot.end <= at)));
                place.unwrap_or(&mut tail).push_str(&lines);
            }
        }
        pieces.concat() + &tail
    }

    /// The slot's lines, at `column`, behind `marker`, and holding `wanted`.
    fn slot(&mut self, slot: &Slot<'a>, marker: &str, column: usize, wanted: &Value) -> String {
        let (source, node, after) = (self.source, slot.node, slot.marker.end);
        self.donors.written.insert(slot.marker.start);
        let moved = |text: &str| shifted(text, slot.column, column);
        let above = moved(source.cut(slot.above.clone()));
        let one_piece = |rest: &str| {
            let (first, others) = rest
                .split_at_checked(rest.find('\n').map_or(rest.len(), |it| it + 1))
                .unwrap_or_default();
            format!("{above}{:column$}{marker}{first}{}", "", moved(others))
        };
        let (is_item, is_kept) = (marker == DASH, self.inline.keeps(node, wanted));
        let keeps_sort = is_item == slot.key.is_none();
        let slots = (!is_kept || !keeps_sort).then(|| source.slots(node, after)).flatten();
        if is_kept && slots.is_none() {
            self.donors.note_whole(slot);
            return one_piece(source.cut(after..slot.end));
        }
        if let Some(edited) = slots.is_none().then(|| self.inline.edit(node, wanted)).flatten() {
            return one_piece(
                &[source.cut(after..node.span.start), &edited, source.cut(node.span.end..slot.end)]
                    .concat(),
            );
        }
        let slots = slots.unwrap_or_default();
        let step = slots.first().map_or(STEP, |first| first.column.saturating_sub(slot.column));
        let inner = column + if keeps_sort { step } else { step.max(STEP) };
        if let Some(children) =
            (!slots.is_empty()).then(|| self.children(node, &slots, wanted, inner)).flatten()
        {
            let head = match source.begins_in_line(node, after) {
                true => self.line_end,
                false => source.cut(after..source.next_line(after)),
            };
            let joins_dash = is_item
                && (source.begins_in_line(node, after) || (!keeps_sort && head.trim().is_empty()));
            return if joins_dash {
                above + &with_dash(&children, column)
            } else {
                one_piece(head) + &children
            };
        }
        let mut lines = above + &self.as_lines(source.comments_beside(slot), column);
        lines.extend(slots.iter().map(|child| self.remove(child, column)));
        lines + &self.fresh(marker, wanted, column).lines
    }

    /// What stays behind of a slot: the comments that go nowhere else.
    fn remove(&mut self, slot: &Slot<'a>, column: usize) -> String {
        self.removed.push(slot.clone());
        self.comments_left_by(slot, column)
    }

    fn comments_left_by(&self, slot: &Slot<'a>, column: usize) -> String {
        if self.moved.contains(&slot.marker.start) {
            return String::new();
        }
        let mut lines = shifted(self.source.cut(slot.above.clone()), slot.column, column);
        lines += &self.as_lines(self.source.comments_beside(slot), column);
        let children = self.source.slots(slot.node, slot.marker.end).into_iter().flatten();
        lines.extend(children.map(|child| self.comments_left_by(&child, column)));
        lines
    }

    fn as_lines(&self, comments: Vec<&str>, column: usize) -> String {
        comments.iter().map(|comment| format!("{:column$}{comment}{}", "", self.line_end)).collect()
    }

    /// A new field, or without a key a new item.
    fn make(&mut self, key: Option<&str>, wanted: &Value, column: usize) -> Made {
        let marker = key.map_or_else(|| DASH.into(), |key| scalar::write(&key.into()) + ":");
        let Some(donor) = self.donors.find(key, wanted) else {
            return self.fresh(&marker, wanted, column);
        };
        let marker = if donor.key == key { self.source.cut(donor.marker.clone()) } else { &marker };
        Made { lines: self.slot(&donor, marker, column, wanted), origin: Some(donor.marker.start) }
    }

    fn fresh(&mut self, marker: &str, wanted: &Value, column: usize) -> Made {
        let line_end = self.line_end;
        match self.fresh_children(wanted, column + STEP) {
            Some(made) if marker == DASH => Made { lines: with_dash(&made.lines, column), ..made },
            Some(made) => {
                Made { lines: format!("{:column$}{marker}{line_end}{}", "", made.lines), ..made }
            }
            None => Made {
                lines: format!("{:column$}{marker} {}{line_end}", "", scalar::write(wanted)),
                origin: None,
            },
        }
    }

    /// `None` for a scalar or an empty collection.
    fn fresh_children(&mut self, wanted: &Value, column: usize) -> Option<Made> {
        let mut children: Vec<_> = match wanted {
            Value::Object(fields) => {
                fields.iter().map(|(key, it)| self.make(Some(key), it, column)).collect()
            }
            Value::Array(items) => items.iter().map(|it| self.make(None, it, column)).collect(),
            _ => Vec::new(),
        };
        if wanted.is_object() {
            children.sort_by_key(|made| made.origin);
        }
        let origin = children.iter().filter_map(|made| made.origin).min();
        (!children.is_empty())
            .then(|| Made { lines: children.into_iter().map(|it| it.lines).collect(), origin })
    }
}

/// Lines of something at the column `from`, for the column `to`.
fn shifted(lines: &str, from: usize, to: usize) -> String {
    if from == to {
        return lines.into();
    }
    let shift = |line: &str| {
        let rest = line.trim_start_matches(' ');
        let is_empty = line.trim_end_matches(['\r', '\n']).is_empty();
        let indent = if is_empty { 0 } else { (line.len() - rest.len() + to).saturating_sub(from) };
        format!("{:indent$}{rest}", "")
    };
    lines.split_inclusive('\n').map(shift).collect()
}

/// Puts a dash into the indentation of the first line that is no comment.
fn with_dash(lines: &str, column: usize) -> String {
    let is_comment = |line: &&str| line.trim().is_empty() || line.trim_start().starts_with('#');
    let at =
        column + lines.split_inclusive('\n').take_while(is_comment).map(str::len).sum::<usize>();
    [lines.get(..at).unwrap_or_default(), DASH, lines.get(at + 1..).unwrap_or_default()].concat()
}
