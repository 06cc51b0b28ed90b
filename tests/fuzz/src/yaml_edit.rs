//! The YAML editor. The input is three bytes that choose an edit, a file, and perhaps NUL and a new value.

use granit_parser::{Event, Parser};
use purser_yaml::{Node, parse, splice};
use serde_json::{Value, json};

use crate::{Target, values, yaml_read, yaml_read::documents};

pub const TARGET: Target = Target { name: "yaml-edit", check, seeds, words: yaml_read::WORDS };

fn seeds() -> Vec<Vec<u8>> {
    let edits =
        [(4, 0, ""), (0, 1, ""), (0, 2, "\0{x: [1, \"a\\nb\"]}"), (1, 3, ""), (0, 4, "\0yes")];
    let seed = |(text, (place, how, new)): (&str, (u8, u8, &str))| {
        [&[0, place, how], text.as_bytes(), new.as_bytes()].concat()
    };
    yaml_read::SEEDS.into_iter().zip(edits).map(seed).collect()
}

fn check(input: &[u8]) -> Option<()> {
    let ([document, place, how], rest) = input.split_first_chunk()?;
    let rest = str::from_utf8(rest).ok()?;
    let (text, new) = rest.split_once('\0').unwrap_or((rest, "new"));
    let (parsed, mut expected, new) = (parse(text), documents(text), documents(new).pop()??);
    let index = usize::from(*document).checked_rem(parsed.len())?;
    let old = expected[index].clone()?;
    if let Some(same) = splice(text, &parsed, &[(index, old.clone())]) {
        assert_eq!(same, text, "no change of value changes the text");
    }

    let places = values::all(&old);
    let (at, replaced) = &places[1 + usize::from(*place).checked_rem(places.len() - 1)?];
    let mut wanted = old.clone();
    edit(&mut wanted, at, how % 5, new.clone());
    let edited = splice(text, &parsed, &[(index, wanted.clone())])?;
    expected[index] = Some(wanted);
    assert_eq!(documents(&edited), expected, "it became {edited:?}");

    let comments = comments(text);
    for comment in &comments {
        let count = comments.iter().filter(|it| *it == comment).count();
        assert!(edited.matches(comment).count() >= count, "{edited:?} lacks {comment}");
    }
    let is_scalar = |value: &Value| !value.is_array() && !value.is_object();
    let has_aliases = text.contains('*') || text.contains("<<");
    if how % 5 == 0 && is_scalar(replaced) && is_scalar(&new) && !has_aliases {
        only_its_lines_change(text, &edited, parsed[index].as_ref().ok()?, at);
    }
    Some(())
}

/// The changes that a migration makes.
fn edit(root: &mut Value, at: &str, how: u8, new: Value) {
    let (parent, key) = at.rsplit_once('/').unwrap();
    let take = |root: &mut Value| match root.pointer_mut(parent).unwrap() {
        Value::Array(items) => items.remove(key.parse().unwrap()),
        map => {
            map.as_object_mut().unwrap().remove(&key.replace("~1", "/").replace("~0", "~")).unwrap()
        }
    };
    let add = |to: &mut Value, value| match to {
        Value::Array(items) => items.insert(0, value),
        map => map["added"] = value,
    };
    match how {
        0 => *root.pointer_mut(at).unwrap() = new,
        1 => _ = take(root),
        2 => add(root.pointer_mut(parent).unwrap(), new),
        3 => {
            let moved = take(root);
            add(root, moved);
        }
        _ => {
            let value = root.pointer_mut(at).unwrap();
            *value = json!([{"value": value.take(), "with": new}]);
        }
    }
}

fn comments(text: &str) -> Vec<&str> {
    // The parser stops at a broken document.
    let each = text.split("\n---\n").filter(|it| it.contains('#')).flat_map(|document| {
        let events = Parser::new_from_str(document).map_while(Result::ok);
        let comments = events.filter(|(event, _)| matches!(event, Event::Comment { .. }));
        comments.map(|(_, span)| document[span.byte_range().unwrap()].trim_end())
    });
    each.collect()
}

/// All stays that lies before the line of the scalar that precedes it, or from the line after the
/// scalar that follows it.
fn only_its_lines_change(text: &str, edited: &str, root: &Node, at: &str) {
    let mut starts = Vec::new();
    scalars(root, String::new(), &mut starts);
    let own = starts.iter().position(|(place, _)| place == at).unwrap();
    let before = own.checked_sub(1).map_or(root.start().min(starts[own].1), |it| starts[it].1);
    let head = text[..before].rfind('\n').map_or("", |end| &text[..end]);
    let tail = starts.get(own + 1).and_then(|(_, start)| text[*start..].split_once('\n'));
    let tail = tail.map_or("", |(_, rest)| rest);
    assert!(edited.starts_with(head) && edited.ends_with(tail), "too much changed in {edited:?}");
}

fn scalars(node: &Node, at: String, starts: &mut Vec<(String, usize)>) {
    match (node.items(), node.fields()) {
        (Some(items), _) => {
            items.iter().enumerate().for_each(|(n, it)| scalars(it, format!("{at}/{n}"), starts));
        }
        (_, Some(fields)) => {
            fields.iter().for_each(|(key, it)| scalars(it, values::pointer(&at, key), starts));
        }
        _ => starts.push((at, node.start())),
    }
}
