//! YAML and JSON as kubectl reads them, with the place of every value, and edits that leave all
//! other bytes alone.

mod block;
mod comments;
mod donors;
mod encoding;
mod inline;
mod node;
mod parse;
mod scalar;
mod simple;
mod source;
mod words;

use serde_json::Value;

pub use crate::encoding::Encoding;
pub use crate::node::Node;
pub use crate::parse::{Broken, Document, MAX_DEPTH, REPEATED_KEY, parse};
use crate::{block::Writer, source::Source};

/// What to do with an alias.
#[derive(Clone, Copy, PartialEq)]
enum Aliases {
    /// Count on the edit of its anchor.
    Keep,
    ReplaceChanged,
    /// Its anchor changes, and it must not.
    ReplaceAll,
}

/// `text`, in which each of the given `documents` (by index, in order) has its new value.
///
/// Comments travel with their fields, and those of a removed field stay behind. `None` if no edit
/// gives a text that parses to exactly those values, with every comment.
pub fn splice(text: &str, documents: &[Document], changes: &[(usize, Value)]) -> Option<String> {
    let roots = changes
        .iter()
        .map(|(index, wanted)| Some((&**documents.get(*index)?.as_ref().ok()?, wanted)));
    words::exchange(Source(text), roots).or_else(|| rewrite(text, documents, changes))
}

fn rewrite(text: &str, documents: &[Document], changes: &[(usize, Value)]) -> Option<String> {
    let line_end = Source(text).line_end();
    let padding = if text.ends_with('\n') { "" } else { line_end };
    let padded = format!("{text}{padding}");
    let source = Source(&padded);
    let mut modes = vec![Aliases::Keep; changes.len()];
    loop {
        let (mut out, mut copied) = (String::with_capacity(padded.len() + 64), 0);
        for ((index, wanted), mode) in changes.iter().zip(&modes) {
            let (range, new) =
                Writer::rewrite(source, documents.get(*index)?.as_ref().ok()?, wanted, *mode)?;
            out.extend([source.cut(copied..range.start), &new]);
            copied = range.end;
        }
        out.push_str(source.cut(copied..padded.len()));
        // A literal block that keeps its empty lines would lose the last of them.
        let last_line = out.strip_suffix(padding).and_then(|it| it.rsplit('\n').next());
        if last_line.is_some_and(|it| !it.is_empty()) {
            out.truncate(out.len() - padding.len());
        }
        let reread = parse(&out);
        let mut is_right = true;
        for ((index, wanted), mode) in changes.iter().zip(&mut modes) {
            if !matches!(reread.get(*index), Some(Ok(node)) if node.equals(wanted)) {
                is_right = false;
                *mode = match mode {
                    Aliases::Keep => Aliases::ReplaceChanged,
                    Aliases::ReplaceChanged => Aliases::ReplaceAll,
                    Aliases::ReplaceAll => return None,
                };
            }
        }
        if is_right {
            return (reread.len() == documents.len() && comments::are_kept(text, &out))
                .then_some(out);
        }
    }
}

/// A value as block YAML.
pub fn to_yaml(value: &Value) -> String {
    Writer::fresh_document(value)
}

/// Where the lines of a text end.
pub struct Lines(Vec<usize>);

impl Lines {
    pub fn of(text: &str) -> Self {
        Self(text.match_indices('\n').map(|(offset, _)| offset).collect())
    }

    /// The number of the line that holds a byte, from 1.
    pub fn at(&self, offset: usize) -> usize {
        1 + self.0.partition_point(|end| *end < offset)
    }
}
