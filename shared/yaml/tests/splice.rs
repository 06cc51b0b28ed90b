#![allow(
    clippy::indexing_slicing,
    clippy::unwrap_used,
    reason = "a helper fails its test by panicking"
)]

use proptest::{prelude::*, test_runner::RngSeed};
use purser_yaml::{Encoding, parse, splice, to_yaml};
use serde_json::{Value, json};

fn read(text: &str) -> Value {
    parse(text).pop().unwrap().unwrap().to_value()
}

/// Also with CRLF, a byte order mark, and no end to the last line.
#[track_caller]
fn check(before: &str, after: &str) {
    let forms: [fn(&str) -> String; 3] = [
        |text| text.into(),
        |text| format!("\u{feff}{}", text.replace('\n', "\r\n")),
        |text| format!("[broken\n---\n# head\n{}", text.trim_end()),
    ];
    for form in forms {
        let text = form(before);
        let documents = parse(&text);
        let spliced = splice(&text, &documents, &[(documents.len() - 1, read(after))]);
        assert_eq!(spliced.as_deref(), Some(form(after).as_str()));
    }
}

#[test]
fn scalars_are_read_as_kubectl_reads_them() {
    let text = "[yes, oN, 'no', ~, 0777, 089, 0x1F, 1_000, 1.0, 1e3, .5, -0b11, 1:30, 2001-01-01, !!str 1, .inf, 18446744073709551615, {on: 1, 2: n}]";
    let expected = json!([true, "oN", "no", null, 511, 89, 31, 1000, 1, 1000, 0.5, -3, "1:30", "2001-01-01", "1", ".inf", u64::MAX, {"true": 1, "2": false}]);
    assert_eq!(read(text), expected);
    assert_eq!(
        read("a: 1\n<<: [{a: 2, b: 2}, {b: 3, c: 3}]\nc: 4\n"),
        json!({"a": 2, "b": 2, "c": 4})
    );
}

#[test]
fn a_broken_document_spoils_no_other_and_limits_are_told_apart() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let bomb = format!("a0: &a0 x\n{}", String::from_iter((1..30).map(level)));
    let chain = String::from_iter((1..200).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)));
    for (bad, is_over_limit) in [
        ("a: 1\na: 2\n".into(), false),
        ("name: {{ .Values.name }}\n".into(), false),
        ("a: &a [*a]\n".into(), false),
        (bomb, true),
        (format!("a0: &a0 x\n{chain}"), true),
        ("[".repeat(100_000) + "\n", true),
        ("- ".repeat(100_000) + "\n", true),
    ] {
        let documents = parse(&format!("a: 1\n---\n{bad}---\nb: 2\n"));
        let outcomes =
            Vec::from_iter(documents.iter().map(|it| it.as_ref().err().map(|it| it.is_over_limit)));
        assert_eq!(outcomes, [None, Some(is_over_limit), None], "{bad:.40}");
    }
    assert_eq!(
        Vec::from_iter(parse("{\"a\": 1}\n{\"a\": 2}").iter().map(Result::is_ok)),
        [true, true]
    );
}

#[test]
fn a_scalar_keeps_its_quotes_and_its_comment() {
    for form in [
        "a: V # c\n",
        "a:   'V'\n",
        "a: &x \"V\"\nb: [1]\n",
        "{\"a\":\t\"V\"}\n",
        "- - a: V\n  - 1\n",
        "a: >\n  V\n",
        "a: \"k: V\\nl: 1\"\n",
    ] {
        check(&form.replace('V', "g.io/v1beta1"), &form.replace('V', "g.io/v1"));
    }
}

#[test]
fn comments_travel_with_their_fields() {
    check(
        "list:\n# first\n- key: 'k' # why\n  # version\n  version: 1\nother: 1\n",
        "list:\n# first\n- extract:\n    key: 'k' # why\n    # version\n    version: 1\nother: 1\n",
    );
    check(
        "spec:\n  a: 1\n\n  # size\n  keySize: 2048\n  keyAlgorithm: \"rsa\" # old\n  z: 1\n",
        "spec:\n  a: 1\n  privateKey:\n\n    # size\n    size: 2048\n    algorithm: \"RSA\" # old\n  z: 1\n",
    );
    check(
        "# file\nname: a\n# one\nfile: x # only\nz: |\n  text\n",
        "# file\nname: a\nfiles:\n  # one\n  - x # only\nz: |\n  text\n",
    );
    check(
        "a: 1\nref:\n  kind: K # k\n  name: n1\n",
        "a: 1\nrefs:\n  - kind: K # k\n    name: n1\n",
    );
    check(
        "args:\n  z: '1' # last\n  b: two\n",
        "args:\n  - name: z\n    value: '1' # last\n  - name: b\n    value: two\n",
    );
    check(
        "tls: # t\n  refs:\n    - a # r\n  host: h\n",
        "validation: # t\n  certificates:\n    - a # r\n  host: h\n",
    );
    check("file: a # x\nfiles:\n- b # y\n", "files:\n- a # x\n- b # y\n");
    check("a: 1\nscript: |\n  x\n\n    y\n", "a: 1\nrun:\n  script: |\n    x\n\n      y\n");
}

#[test]
fn the_comments_of_a_removed_field_stay() {
    check("a: 1\n# why\nold: x # because\nb: 2\n", "a: 1\n# why\n# because\nb: 2\n");
}

#[test]
fn json_stays_json_and_flow_stays_flow() {
    check(
        "{\n  \"z\": 1.0,\n  \"key\": \"k\"\n}\n",
        "{\n  \"z\": 1.0,\n  \"extract\": {\n    \"key\": \"k\"\n  }\n}\n",
    );
    check("a: [{key: k, b: 'x'}] # c\n", "a: [{b: 'x', extract: {key: k}}] # c\n");
}

#[test]
fn a_literal_block_changes_only_in_the_lines_that_differ() {
    check(
        "a: |- # h\n\n    k: 1\n  \n    l: 2\n\nb: 1\n",
        "a: |- # h\n\n    m:\n      k: 1\n  \n    l: 2\n\nb: 1\n",
    );
}

#[test]
fn aliases_stay_while_they_can() {
    check("a: &v old\nb: *v\n", "a: &v new\nb: *v\n");
    check("a: &v old\nb: *v\n", "a: &v old\nb: new\n");
    check("a: &v old\nb: *v\n", "a: &v new\nb: old\n");
    check("a: &m\n  k: old\nb:\n  <<: *m\n  l: 1\n", "a: &m\n  k: new\nb:\n  <<: *m\n  l: 1\n");
    check("a: &m\n  k: old\nb:\n  <<: *m\n  l: 1\n", "a: &m\n  k: old\nb:\n  l: 1\n");
}

#[test]
fn any_encoding_comes_back_the_same() {
    let text = "\u{feff}a: größe\n";
    for bytes in [
        b"# caf\xe9\na: 1\n".to_vec(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        let (encoding, decoded) = Encoding::decode(bytes.clone()).unwrap();
        assert!(read(&decoded).get("a").is_some());
        assert_eq!(encoding.encode(&decoded), bytes);
    }
}

fn value() -> impl Strategy<Value = Value> {
    let text = prop::sample::select(vec![
        "a", "A", "yes", "1", "", "a: b", "x\ny\n", "# no", "é\u{85}", "- a",
    ]);
    let key = prop::sample::select(vec!["a", "b", "c", "on", "k.l/m"]);
    let leaf =
        prop_oneof![text.prop_map(Value::from), (0..3).prop_map(Value::from), Just(Value::Null)];
    let inner = leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((key.clone(), inner), 0..4).prop_map(Value::from_iter),
        ]
    });
    inner.prop_map(|inner| json!({"spec": inner, "z": 1}))
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), cases: 600, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_value_can_become_any_other_and_no_comment_is_lost(before in value(), after in value()) {
        let plain = to_yaml(&before);
        let text = String::from_iter(plain.lines().enumerate().map(|(n, line)| format!("# above {n}.\n{line} # beside {n}.\n")));
        prop_assert_eq!(&read(&text), &before);
        let spliced = splice(&text, &parse(&text), &[(0, after.clone())]);
        prop_assert!(spliced.is_some(), "{}", text);
        let spliced = spliced.unwrap();
        prop_assert_eq!(&read(&spliced), &after);
        for comment in (0..plain.lines().count()).flat_map(|n| [format!("# above {n}."), format!("# beside {n}.")]) {
            prop_assert!(spliced.contains(&comment), "{} of\n{}is not in\n{}", comment, text, spliced);
        }
        let json = format!("{before:#}");
        let spliced = splice(&json, &parse(&json), &[(0, after.clone())]).unwrap();
        prop_assert_eq!(serde_json::from_str::<Value>(&spliced).unwrap(), after);
    }

    #[test]
    fn no_text_panics(pieces in prop::collection::vec(prop::sample::select(vec!["a", ": ", "\n", "  ", "- ", "&x ", "*x", "[", "]", "{", "}", "|", "é", "#", "'", "? ", "---", "<<", ","]), 0..24)) {
        let text = pieces.concat();
        let documents = parse(&text);
        let wanted = json!({"a": [1]});
        if let Some(spliced) = splice(&text, &documents, &[(0, wanted.clone())]) {
            prop_assert_eq!(parse(&spliced).remove(0).unwrap().to_value(), wanted);
        }
    }
}

#[test]
fn a_swap_is_the_only_change_in_any_style() {
    for form in [
        "a: >\n  V and\n  other.io/v1beta1\n",
        "a: 'other.io/v1beta1, V'\n",
        "d: &d {k: 1}\na: {<<: *d, v: V}\n",
    ] {
        check(&form.replace('V', "g.io/v1beta1"), &form.replace('V', "g.io/v1"));
    }
    assert_eq!(read("a: 1\n---\n\u{feff}b: 2\n"), json!({"b": 2}));
}

#[test]
fn a_comment_in_a_flow_map_stays_with_its_field_or_stops_the_edit() {
    check("{\n  a: 1, # one\n  b: 2,\n  c: 3\n}\n", "{\n  a: 1, # one\n  c: 3,\n  d: 2\n}\n");
    let text = "{\n  a: 1,\n  b: 2, # two\n  c: 3\n}\n";
    assert_eq!(splice(text, &parse(text), &[(0, json!({"a": 1, "c": 3}))]), None);
    assert_eq!(splice(text, &parse(text), &[(0, json!({"a": "#fff", "c": 3}))]), None);
    let text = format!("[broken\n---\n{text}");
    assert_eq!(splice(&text, &parse(&text), &[(1, json!({"a": 1, "c": 3}))]), None);
}

#[test]
fn lines_that_end_in_a_lone_return_are_not_rewritten() {
    let text = "- a\r- b\n---\n  c: d\n";
    assert_eq!(splice(text, &parse(text), &[(0, json!([1, "b"]))]), None);
    let exchanged = splice(text, &parse(text), &[(0, json!(["x", "b"]))]);
    assert_eq!(exchanged, Some(text.replace('a', "x")));
}

#[test]
fn an_empty_line_that_becomes_the_last_keeps_its_end() {
    let text = "a: |+\n  x\n\nb: 1";
    let spliced = splice(text, &parse(text), &[(0, json!({"a": "x\n\n"}))]);
    assert_eq!(spliced.as_deref(), Some("a: |+\n  x\n\n"));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), cases: 20_000, failure_persistence: None, ..ProptestConfig::default() })]

    /// The edit that is not parsed again.
    #[test]
    fn an_exchanged_word_means_itself_wherever_it_stands(
        pieces in prop::collection::vec(prop::sample::select(vec!["g.io/v1", "'g.io/v1'", "\"g.io/v1\"", "k: ", "l: ", "\"m\":", "\n", "\r\n", "  ", "- ", "&x ", "*x", "!!int ", "!!str ", "[", "]", "{", "}", "|\n ", " # c", "? ", "---\n", "<<: ", ","]), 1..8),
        word in prop::sample::select(vec!["g.io/v2", "2x", "/", "a-", "yes", "1", "a b"]),
    ) {
        let text = pieces.concat();
        let documents = parse(&text);
        if let Some(Ok(root)) = documents.first() {
            let json = root.to_value().to_string().replace("\"g.io/v1\":", "KEY");
            let json = json.replace("\"g.io/v1\"", &format!("{word:?}")).replace("KEY", "\"g.io/v1\":");
            let wanted: Value = serde_json::from_str(&json).unwrap();
            if let Some(spliced) = splice(&text, &documents, &[(0, wanted.clone())]) {
                prop_assert_eq!(parse(&spliced).remove(0).unwrap().to_value(), wanted);
            }
        }
    }
}

#[test]
fn a_field_is_looked_up_as_merges_give_it() {
    let root = parse("a: 1\n<<: [{a: 2, b: 2}, {b: 3, c: 3}]\nc: 4\n").remove(0).unwrap();
    let found = ["a", "b", "c", "<<"].map(|key| root.get(key).map(|it| it.to_value()));
    assert_eq!(found, [Some(json!(2)), Some(json!(2)), Some(json!(4)), None]);
}

#[test]
fn a_word_does_not_change_a_key_or_a_document_that_is_its_alias() {
    for text in ["a: &v old\nb: {*v : 1}\n", "a: &v old\n---\nb: *v\n"] {
        let values = |text: &str| {
            Vec::from_iter(parse(text).into_iter().map(|it| it.ok().map(|it| it.to_value())))
        };
        let mut expected = values(text);
        let first = expected[0].as_mut().unwrap();
        first["a"] = "new".into();
        let spliced = splice(text, &parse(text), &[(0, first.clone())]);
        assert!(spliced.as_deref().is_none_or(|it| values(it) == expected), "{spliced:?}");
    }
}
