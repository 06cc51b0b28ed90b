//! Whether an edit lost a comment. That can happen to those inside a flow collection.

use granit_parser::{Event, Parser};

use crate::{parse::yaml_documents, source::Source};

pub(crate) fn are_kept(before: &str, after: &str) -> bool {
    // The first test needs no parse, and settles most edits.
    is_among(from_first_marks(before), from_first_marks(after))
        || is_among(comments(before), comments(after))
}

fn is_among(mut some: Vec<&str>, mut all: Vec<&str>) -> bool {
    some.sort_unstable();
    all.sort_unstable();
    let mut all = all.into_iter();
    some.into_iter().all(|wanted| all.any(|it| it == wanted))
}

/// The rest of each line that has a `#`, be that in a comment or in a value.
fn from_first_marks(text: &str) -> Vec<&str> {
    text.lines().filter_map(|line| line.get(line.find('#')?..)).collect()
}

/// Document by document, as the parser stops at a broken one.
fn comments(text: &str) -> Vec<&str> {
    let documents = yaml_documents(text).into_iter().map(|span| Source(text).cut(span));
    let each = documents.flat_map(|document| {
        let events = Parser::new_from_str(document).map_while(Result::ok);
        let comments = events.filter(|(event, _)| matches!(event, Event::Comment { .. }));
        comments.filter_map(|(_, span)| document.get(span.byte_range()?))
    });
    each.map(str::trim_end).collect()
}
