//! kubectl's JSONPath. No crate parses it: it differs from RFC 9535 in braces, escapes and errors.

mod evaluate;
mod parse;
mod remove;
mod wanted;

use serde_json::Value;

pub(crate) use parse::parse;

use crate::secrets::Reach;

#[derive(Debug)]
pub(crate) struct Path(Vec<Step>);

impl Path {
    pub(crate) fn is_whole_object(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn could_read_secret_data(&self) -> bool {
        !is_harmless(&self.0, Reach::Object)
    }
}

/// Only keys that are written out lead away from the confidential parts. No later step leads back,
/// as a filter sees nothing but its element.
fn is_harmless(steps: &[Step], from: Reach) -> bool {
    match (from, steps) {
        (Reach::Harmless, _) => true,
        (Reach::Object | Reach::Metadata, [Step::Select(selectors), rest @ ..]) => selectors
            .iter()
            .all(|it| matches!(it, Selector::Key(key) if is_harmless(rest, from.at(key)))),
        _ => false,
    }
}

#[derive(Debug)]
enum Step {
    /// `.key`, or a bracket of one or more selectors.
    Select(Vec<Selector>),
    /// `.*`
    Children,
    /// `..`: the value itself and all below it that is not empty, a number or a boolean.
    Descend,
    Filter(Filter),
}

#[derive(Debug)]
enum Selector {
    Key(String),
    Index(i64),
    Slice { start: Option<i64>, end: Option<i64>, step: usize },
}

impl Selector {
    /// The start, end and step in an array of this length. They may lie outside it.
    fn range(&self, length: usize) -> Option<(i128, i128, usize)> {
        let length = length as i128;
        let position = |index: i64| i128::from(index) + if index < 0 { length } else { 0 };
        match *self {
            Self::Key(_) => None,
            Self::Index(index) => Some((position(index), position(index) + 1, 1)),
            Self::Slice { start, end, step } => {
                Some((start.map_or(0, position), end.map_or(length, position), step))
            }
        }
    }
}

#[derive(Debug)]
enum Filter {
    Exists(Path),
    Compare(Operand, Comparison, Operand),
}

#[derive(Debug)]
enum Operand {
    Path(Path),
    Literal(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}
