//! The YAML reader. The input is a file.

use purser_yaml::{Encoding, MAX_DEPTH, REPEATED_KEY, parse, to_yaml};
use serde_json::Value;

use crate::{Target, texts, values};

pub const SEEDS: [&str; 5] = [
    "# top\na: b # beside\nc:\n  # above\n  - 'd'\n  - e: 1.5\n    f: {}\ng: |\n  h\n\n   i\n---\nj:\n- \"k\"\n",
    "a: &x {b: [1, yes], c: ~} # flow\nd:\n  <<: *x\n  e: >-\n    f\n    g\n---\n? h\n: !!str 0x1\n",
    "{\n  \"a\": [1, {\"b\": \"\\u00e9\"}],\n  \"c\": -2.5e3\n}",
    "\u{feff}- a\r\n- - b: &y c\r\n    d: *y\r\n-\r\n",
    "%YAML 1.1\n---\na: b\n...\n---\nc: |+\n  d",
];
pub const WORDS: &str = "\n·\n  ·\n    ·\r\n·\t·: ·- ·? ·a: ·# c· #·'·\"·\\·|\n ·|-·|+·|2·>\n ·&x ·*x·<<: ·\
    !!str ·!!int ·! ·[·]·{·}·, ·\n---\n·\n...\n·%·~·yes·0o7·1e3·.5·1_0·é·\u{85}·\u{a0}·\u{2028}·\u{feff}·\\ud83d\\ude00";

pub const TARGET: Target = Target { name: "yaml-read", check, seeds, words: WORDS };

fn seeds() -> Vec<Vec<u8>> {
    let deepest = "- ".repeat(MAX_DEPTH - 4) + "[&a {b: 1}, [*a]]\n";
    [texts(&SEEDS), texts(&[&deepest])].concat()
}

/// The value of each document, or `None` if it is broken.
pub fn documents(text: &str) -> Vec<Option<Value>> {
    parse(text).iter().map(|it| Some(it.as_ref().ok()?.to_value())).collect()
}

fn check(input: &[u8]) -> Option<()> {
    let (encoding, text) = Encoding::decode(input.to_vec())?;
    assert_eq!(encoding.encode(&text), input, "the bytes do not come back");
    let (parsed, mut read) = (parse(&text), Vec::new());
    for document in &parsed {
        match document {
            Ok(root) => assert!(text.is_char_boundary(root.start())),
            Err(it) => assert!(text.get(it.span.clone()).is_some() && it.offset <= text.len()),
        }
        read.push(document.as_ref().ok().map(|root| root.to_value()));
    }
    let is_excused = parsed
        .iter()
        .any(|it| it.as_ref().is_err_and(|it| it.is_over_limit || it.problem == REPEATED_KEY));
    if let Some(json) = values::parse(&text).filter(|it| it.is_object() && !is_excused) {
        let is_same = matches!(read.as_slice(), [Some(it)] if values::alike(it, &json));
        assert!(is_same, "JSON is read as {parsed:?}");
    }
    let read: Vec<_> = read.into_iter().collect::<Option<_>>()?;
    // The short cut reads only ASCII.
    if text.is_ascii()
        && read.iter().all(Value::is_object)
        && !text.starts_with(['{', ' ', '\t', '\n', '\r'])
    {
        let fully = Option::<Vec<_>>::from_iter(documents(&format!("# é\n{text}")));
        assert_eq!(fully.as_ref(), Some(&read), "the full parser reads it otherwise");
    }
    for value in read {
        assert!(values::depth(&value) <= MAX_DEPTH, "it is too deep");
        let written = to_yaml(&value);
        assert_eq!(documents(&written), [Some(value)], "it was written as {written:?}");
    }
    Some(())
}
