//! The lines that the entries of a block collection take.

use std::ops::Range;

use crate::node::{Kind, Node};

#[derive(Clone, Copy)]
pub(crate) struct Source<'a>(pub &'a str);

/// A field of a block map, or an item of a block list.
#[derive(Clone)]
pub(crate) struct Slot<'a> {
    pub key: Option<&'a str>,
    pub is_merge: bool,
    /// The comments and empty lines above it.
    pub above: Range<usize>,
    /// The key with its colon, or the dash.
    pub marker: Range<usize>,
    pub column: usize,
    /// Past the line end of its last line.
    pub end: usize,
    pub node: &'a Node,
}

impl<'a> Source<'a> {
    pub fn cut(self, range: Range<usize>) -> &'a str {
        self.0.get(range).unwrap_or_default()
    }

    fn from(self, offset: usize) -> &'a str {
        self.0.get(offset..).unwrap_or_default()
    }

    pub fn line_end(self) -> &'static str {
        if self.0.split_once('\n').is_some_and(|(line, _)| line.ends_with('\r')) {
            "\r\n"
        } else {
            "\n"
        }
    }

    /// To YAML it ends a line, and to all that follows here it does not.
    pub fn has_lone_return(self, range: Range<usize>) -> bool {
        self.cut(range).split('\r').skip(1).any(|rest| !rest.starts_with('\n'))
    }

    pub fn line_start(self, offset: usize) -> usize {
        let line = self.cut(0..offset).rsplit('\n').next().unwrap_or_default();
        offset - line.trim_start_matches('\u{feff}').len()
    }

    pub fn next_line(self, offset: usize) -> usize {
        self.from(offset).find('\n').map_or(self.0.len(), |at| offset + at + 1)
    }

    fn skip_comments(self, mut offset: usize) -> usize {
        loop {
            offset = self.0.len() - self.from(offset).trim_start().len();
            if !self.from(offset).starts_with('#') {
                return offset;
            }
            offset = self.next_line(offset);
        }
    }

    /// Whether a collection begins on the line of `offset`, as in `- a: 1`.
    pub fn begins_in_line(self, node: &Node, offset: usize) -> bool {
        match &node.kind {
            Kind::Map { entries, .. } => entries
                .first()
                .is_some_and(|it| !self.cut(offset..it.key_span.start).contains('\n')),
            _ => self.from(offset).trim_start_matches(' ').starts_with('-'),
        }
    }

    /// `after` is the end of the marker that leads to the collection. `None` unless it is in block
    /// style with simple keys.
    pub fn slots(self, node: &'a Node, after: usize) -> Option<Vec<Slot<'a>>> {
        let children: Vec<_> = match &node.kind {
            Kind::Map { entries, is_flow: false } => {
                entries.iter().map(|it| (Some(it), &it.value)).collect()
            }
            Kind::List { items, is_flow: false } => items.iter().map(|it| (None, it)).collect(),
            _ => return None,
        };
        let mut cursor =
            if self.begins_in_line(node, after) { after } else { self.next_line(after) };
        let place = |(entry, node): (Option<&'a crate::node::Entry>, &'a std::rc::Rc<Node>)| {
            let start = self.skip_comments(cursor);
            let (sign, from) = entry.map_or(('-', start), |it| (':', it.key_span.end));
            let marker_end = self.0.len()
                - self.from(from).trim_start_matches([' ', '\t']).strip_prefix(sign)?.len();
            let line = self.line_start(start);
            let last = self.cut(0..node.span.end).trim_end().len().max(marker_end);
            let above = cursor.min(line)..line;
            cursor = self.next_line(last);
            let (key, is_merge) =
                (entry.map(|it| it.key.as_str()), entry.is_some_and(|it| it.is_merge));
            Some(Slot {
                key,
                is_merge,
                above,
                marker: start..marker_end,
                column: start - line,
                end: cursor,
                node,
            })
        };
        children.into_iter().map(place).collect()
    }

    /// The comments on the slot's own lines, without those of its children.
    pub fn comments_beside(self, slot: &Slot) -> Vec<&'a str> {
        let (span, after) = (&slot.node.span, slot.marker.end);
        let is_block = matches!(
            slot.node.kind,
            Kind::Map { is_flow: false, .. } | Kind::List { is_flow: false, .. }
        );
        let gaps = match is_block {
            true if self.begins_in_line(slot.node, after) => [0..0, 0..0],
            true => [after..self.next_line(after), 0..0],
            false => [after..span.start, span.end.max(after)..slot.end],
        };
        let lines = gaps.into_iter().flat_map(|gap| self.cut(gap).lines());
        lines.filter_map(|line| line.get(line.find('#')?..)).collect()
    }
}
