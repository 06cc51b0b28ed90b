//! Text to nodes. A broken document spoils no other.

use std::{collections::HashMap, ops::Range, rc::Rc};

use granit_parser::{Event, Parser, ScalarStyle, StrInput, StructureStyle};
use serde_json::{Value, value::RawValue};

use crate::{
    node::{Entry, Kind, Node, Style},
    scalar,
    source::Source,
};

/// How deeply a document may nest, aliases followed.
pub const MAX_DEPTH: usize = 128;
/// Aliases may add this many values to a text, and four more for each of its bytes.
const ALIAS_ALLOWANCE: usize = 100_000;

/// The one [`Broken::problem`] that kubectl does not mind: it takes the last value.
pub const REPEATED_KEY: &str = "a key is there twice";

pub type Document = Result<Rc<Node>, Broken>;

#[derive(Clone, Debug)]
pub struct Broken {
    /// The whole document.
    pub span: Range<usize>,
    /// Where the problem is.
    pub offset: usize,
    /// It quotes nothing of the text.
    pub problem: String,
    /// It may be valid, but is too deep or expands too far.
    pub is_over_limit: bool,
}

pub fn parse(text: &str) -> Vec<Document> {
    match crate::simple::parse(text) {
        Some(documents) => documents.into_iter().map(Ok).collect(),
        None => parse_fully(text),
    }
}

pub(crate) fn parse_fully(text: &str) -> Vec<Document> {
    let allowance = ALIAS_ALLOWANCE.saturating_add(text.len().saturating_mul(4));
    if let Ok(documents) = Reader::read(Source(text), 0..text.len(), &mut allowance.clone()) {
        return documents.into_iter().map(Ok).collect();
    }
    let (mut room, mut documents) = (allowance, Vec::new());
    for span in json_values(text).unwrap_or_else(|| yaml_documents(text)) {
        match Reader::read(Source(text), span, &mut room) {
            Ok(found) => documents.extend(found.into_iter().map(Ok)),
            Err(broken) => documents.push(Err(broken)),
        }
    }
    documents
}

/// Each is YAML too, but several in a row are not.
fn json_values(text: &str) -> Option<Vec<Range<usize>>> {
    let json = text.trim_start_matches('\u{feff}');
    let (mut values, mut spans) =
        (serde_json::Deserializer::from_str(json).into_iter::<&RawValue>(), Vec::new());
    while let Some(value) = values.next().transpose().ok()? {
        let end = text.len() - json.len() + values.byte_offset();
        spans.push(end - value.get().len()..end);
    }
    Some(spans)
}

pub(crate) fn yaml_documents(text: &str) -> Vec<Range<usize>> {
    let (mut spans, mut start, mut offset, mut follows_directive) = (Vec::new(), 0, 0, false);
    for line in text.split_inclusive('\n') {
        let rest = line.trim_start_matches('\u{feff}').strip_prefix("---");
        let is_mark = rest.is_some_and(|it| it.is_empty() || it.starts_with(char::is_whitespace));
        // Files that were joined keep their byte order marks.
        if (is_mark || line.starts_with(['%', '\u{feff}'])) && !follows_directive {
            spans.push(start..offset);
            start = offset;
        }
        follows_directive = line.starts_with('%');
        offset += line.len();
    }
    spans.push(start..offset);
    spans
}

struct Reader<'a, 'b> {
    source: Source<'a>,
    span: Range<usize>,
    parser: Parser<'a, StrInput<'a>>,
    anchors: HashMap<usize, Rc<Node>>,
    room: &'b mut usize,
}

impl<'a, 'b> Reader<'a, 'b> {
    fn read(
        source: Source<'a>,
        span: Range<usize>,
        room: &'b mut usize,
    ) -> Result<Vec<Rc<Node>>, Broken> {
        let options = granit_parser::options! { emit_comments: false };
        let parser = Parser::new_from_str_with_options(source.cut(span.clone()), options);
        let (mut reader, mut documents) =
            (Self { source, span, parser, anchors: HashMap::new(), room }, Vec::new());
        loop {
            match reader.next()? {
                (Event::StreamEnd { .. }, _) => return Ok(documents),
                (event, span) if event.is_node() => documents.push(reader.node(event, span, 1)?),
                _ => {}
            }
        }
    }

    fn broken(&self, offset: usize, problem: impl Into<String>) -> Broken {
        Broken { span: self.span.clone(), offset, problem: problem.into(), is_over_limit: false }
    }

    fn too_deep(&self, offset: usize) -> Broken {
        let problem = format!("it nests more than {MAX_DEPTH} levels deep");
        Broken { is_over_limit: true, ..self.broken(offset, problem) }
    }

    fn next(&mut self) -> Result<(Event<'a>, Range<usize>), Broken> {
        let base = self.span.start;
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                let span = span.byte_range().unwrap_or_default();
                Ok((event, base + span.start..base + span.end))
            }
            Some(Err(error)) => {
                let offset = base + error.marker().byte_offset().unwrap_or(0);
                // The parser looks ahead, and so may meet its own limit before ours is.
                let is_too_deep =
                    matches!(error.kind(), granit_parser::ErrorKind::RecursionLimitExceeded);
                Err(if is_too_deep {
                    self.too_deep(offset)
                } else {
                    self.broken(offset, error.info())
                })
            }
            None => Err(self.broken(self.span.end, "it ends too soon")),
        }
    }

    fn node(&mut self, event: Event<'a>, span: Range<usize>, depth: usize) -> Document {
        if depth > MAX_DEPTH {
            return Err(self.too_deep(span.start));
        }
        let anchor = event.anchor_id();
        let node = Rc::new(match event {
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span, depth)?,
            Event::Scalar { value, style, tag, .. } => {
                let typed = tag.as_ref().map(|tag| {
                    matches!(tag.core_suffix(), Some("int" | "float" | "bool" | "null"))
                });
                self.scalar(&value, style, typed, span)
            }
            Event::SequenceStart { style, .. } => {
                self.list(style == StructureStyle::Flow, span.start, depth)?
            }
            Event::MappingStart { style, .. } => {
                self.map(style == StructureStyle::Flow, span.start, depth)?
            }
            _ => return Err(self.broken(span.start, "a value is missing")),
        });
        self.anchors.extend(anchor.map(|id| (id, Rc::clone(&node))));
        Ok(node)
    }

    fn alias(&mut self, id: usize, span: Range<usize>, depth: usize) -> Result<Node, Broken> {
        let anchored = self.anchors.get(&id).cloned();
        let anchored =
            anchored.ok_or_else(|| self.broken(span.start, "an anchor holds its own alias"))?;
        let (weight, height) = (anchored.weight, anchored.height);
        if depth + height > MAX_DEPTH + 1 {
            return Err(self.too_deep(span.start));
        }
        let Some(room) = self.room.checked_sub(weight) else {
            return Err(Broken {
                is_over_limit: true,
                ..self.broken(span.start, "its aliases expand too far")
            });
        };
        *self.room = room;
        Ok(Node { span, kind: Kind::Alias(anchored), weight, height, has_alias: true })
    }

    /// `typed` is whether its tag, if it has one, asks for something other than text.
    fn scalar(
        &self,
        text: &str,
        style: ScalarStyle,
        typed: Option<bool>,
        mut span: Range<usize>,
    ) -> Node {
        let style = match style {
            ScalarStyle::SingleQuoted { .. } | ScalarStyle::DoubleQuoted { .. } => Style::Quoted,
            ScalarStyle::Literal { .. } => Style::Literal,
            ScalarStyle::Folded { .. } => Style::Folded,
            _ if span.is_empty() => Style::Absent,
            _ => Style::Plain,
        };
        if matches!(style, Style::Literal | Style::Folded) {
            span.end = self.source.cut(0..span.end).trim_end().len();
            span.start = self.source.line_start(span.start).min(span.end);
        }
        let value = match (typed, style) {
            (Some(false), Style::Absent) => "".into(),
            (Some(true), _) | (None, Style::Plain | Style::Absent) => scalar::resolve(text),
            _ => text.into(),
        };
        leaf(span, value, style, text.len())
    }

    fn list(&mut self, is_flow: bool, start: usize, depth: usize) -> Result<Node, Broken> {
        let mut items = Vec::new();
        let end = loop {
            match self.next()? {
                (Event::SequenceEnd { .. }, span) => break span.end,
                (event, span) => items.push(self.node(event, span, depth + 1)?),
            }
        };
        Ok(collection(start..end, Kind::List { items, is_flow }))
    }

    fn map(&mut self, is_flow: bool, start: usize, depth: usize) -> Result<Node, Broken> {
        let mut entries = Vec::new();
        let end = loop {
            match self.next()? {
                (Event::MappingEnd { .. }, span) => break span.end,
                (event, span) => entries.push(self.entry(event, span, depth + 1)?),
            }
        };
        if let Some(offset) = repeated_key(&entries) {
            return Err(self.broken(offset, REPEATED_KEY));
        }
        Ok(collection(start..end, Kind::Map { entries, is_flow }))
    }

    fn entry(
        &mut self,
        event: Event<'a>,
        key_span: Range<usize>,
        depth: usize,
    ) -> Result<Entry, Broken> {
        let is_merge = matches!(event.scalar(), Some(("<<", ScalarStyle::Plain { .. })));
        let key_is_alias = matches!(event, Event::Alias { .. });
        let key =
            match event {
                // Most keys are of this form, and need no node.
                Event::Scalar {
                    ref value, style: ScalarStyle::Plain { .. }, tag: None, ..
                } if event.anchor_id().is_none() => scalar::resolve(value),
                _ => self.node(event, key_span.clone(), depth)?.to_value(),
            };
        let key = match key {
            Value::String(text) => text,
            key @ (Value::Bool(_) | Value::Number(_)) => key.to_string(),
            _ => return Err(self.broken(key_span.start, "a key is not text")),
        };
        let (event, span) = self.next()?;
        let value = self.node(event, span, depth)?;
        let are_maps = |items: &[Rc<Node>]| items.iter().all(|item| item.fields().is_some());
        if is_merge && !value.items().map_or_else(|| value.fields().is_some(), are_maps) {
            return Err(self.broken(key_span.start, "only maps can be merged"));
        }
        Ok(Entry { key, key_span, is_merge, key_is_alias, value })
    }
}

/// `length` is that of its text.
pub(crate) fn leaf(span: Range<usize>, value: Value, style: Style, length: usize) -> Node {
    let kind = Kind::Scalar(value, style);
    Node { span, kind, weight: 1 + length / 64, height: 1, has_alias: false }
}

/// Where a key is for the second time.
pub(crate) fn repeated_key(entries: &[Entry]) -> Option<usize> {
    let own = entries.get(1).and(Some(entries))?.iter().filter(|it| !it.is_merge);
    let mut keys = Vec::from_iter(own.map(|it| (it.key.len(), &it.key, it.key_span.start)));
    keys.sort_unstable();
    keys.array_windows().find(|[a, b]| a.1 == b.1).map(|[_, second]| second.2)
}

pub(crate) fn collection(span: Range<usize>, kind: Kind) -> Node {
    let mut node = Node { span, kind, weight: 1, height: 1, has_alias: false };
    let (items, entries, is_flow) = match &node.kind {
        Kind::List { items, is_flow } => (items.as_slice(), &[][..], *is_flow),
        Kind::Map { entries, is_flow } => (&[][..], entries.as_slice(), *is_flow),
        Kind::Scalar(..) | Kind::Alias(_) => return node,
    };
    node.weight += entries.iter().map(|entry| entry.key.len() / 64).sum::<usize>();
    node.has_alias = entries.iter().any(|entry| entry.key_is_alias);
    for child in items.iter().chain(entries.iter().map(|entry| &entry.value)) {
        node.weight = node.weight.saturating_add(child.weight);
        node.height = node.height.max(child.height + 1);
        node.has_alias |= child.has_alias;
        if !is_flow {
            node.span.end = child.span.end;
        }
    }
    node
}
