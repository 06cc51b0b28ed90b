//! JSONPath and CEL. The input is an expression on one line, and then an object.

use purser_expr::{CompileError, EvalError, Expression, Input, MAX_DEPTH, Removal, Wanted};
use serde_json::{Value, json};

use crate::{Target, lines, values};

const OBJECT: &str = r#"{"metadata":{"name":"a","annotations":{"a.b":"c"}},"data":{"k":"v"},"a":[{"b":1,"c":["x",null]},{"b":2.5,"a":{"b":true}}]}"#;

pub const JSONPATH: Target = Target {
    name: "jsonpath",
    check: json_path,
    seeds: || {
        let deepest = format!("$.a\n{{\"a\":{}{}}}", "[".repeat(MAX_DEPTH), "]".repeat(MAX_DEPTH));
        let usual = with_object(&[
            "$.a[*].b",
            "{.metadata.annotations.a\\.b}",
            "$..b",
            "$.a[?(@.c[0]=='x')].c[-2::2]",
            ".a[?(@.a)]['a',\"b\"].*",
        ]);
        [usual, vec![deepest.into()]].concat()
    },
    words: ".a·.b·.c·..·.*·[*]·[0]·[-1]·[1:]·::·[?(@·)]·==·!=·<=·>·'·\"·\\·,·{·}·$·.data·.metadata·\
        ['annotations']·9223372036854775807·-9223372036854775808·true·é·\"a\":·[[[[·]]]]·1e999·\\ud800",
};

pub const CEL: Target = Target {
    name: "cel",
    check: |input| {
        let [source, json] = lines(input)?;
        evaluate(&Expression::compile(&format!("cel:{source}")).ok()?, json).map(drop)
    },
    seeds: || {
        with_object(&[
            "object.a.map(x, x.b)",
            "has(object.metadata.name) ? object.a[0].c : []",
            "object.data.exists(k, k.matches('^[\\\\w-]{1,3}'))",
            "[1].all(object, .object.a[1]['b'] > 2.0)",
        ])
    },
    words: "object·.object·.a·.b·.data·.metadata·.annotations·['data']·[0]·has(·size(·)·.map(x,·\
        .all(object,·.filter(x,· in · ? · : ·||·&&·==·+·'·`·{'k':·}·[·]·dyn(·string(·duration('1h')·//",
};

fn with_object(expressions: &[&str]) -> Vec<Vec<u8>> {
    expressions.iter().map(|it| format!("{it}\n{OBJECT}").into()).collect()
}

fn json_path(input: &[u8]) -> Option<()> {
    let [path, json] = lines(input)?;
    let path =
        Some(path.trim()).filter(|it| !it.starts_with("cel:") && !it.starts_with("helm:"))?;
    let expression = Expression::compile(path).inspect_err(|error| {
        if let CompileError::JsonPath { column, .. } = error {
            assert!((1..=path.chars().count() + 1).contains(column), "{error} points outside");
        }
    });
    let (object, result) = evaluate(&expression.ok()?, json)?;
    if path.starts_with(['$', '.']) && path.len() < purser_expr::MAX_LENGTH - 2 {
        let braced = Expression::compile(&format!("{{{path}}}")).expect("braces are optional");
        assert_eq!(braced.evaluate(&Input::new(&object)), result, "braces change the result");
    }
    let (found, all) = (result.ok()?, values::all(&object));
    let is_there = |value: &Value| all.iter().any(|(_, it)| *it == value);
    let are_there = found.as_array().is_some_and(|it| it.iter().all(is_there));
    assert!(found.is_null() || is_there(&found) || are_there, "{found} is not in the object");
    removal(path, &object)
}

/// What holds for any language.
fn evaluate(expression: &Expression, json: &str) -> Option<(Value, Result<Value, EvalError>)> {
    let on = |object: &Value| expression.evaluate(&Input::new(object));
    let mut wanted = Wanted::default();
    expression.add_wanted(&mut wanted);
    (!json.contains("serde_json")).then_some(())?;
    let [part, whole] = [wanted.read(json), serde_json::from_str(json)]
        .map(|read| read.map_err(|error| error.to_string()));
    assert_eq!(part.as_ref().err(), whole.as_ref().err(), "the partial parse fails otherwise");
    let (part, whole) = (part.ok()?, whole.ok()?);
    let result = on(&whole);
    assert_eq!(on(&part), result, "{part} is too little");
    // Several matches make one more level.
    assert!(result.iter().all(|it| values::depth(it) <= MAX_DEPTH + 2), "the result is too deep");
    if !expression.could_read_secret_data() {
        let mut other = whole.clone();
        for place in ["/data", "/stringData", "/metadata/annotations"] {
            other.pointer_mut(place).into_iter().for_each(|it| *it = json!({"other": "secret"}));
        }
        assert_eq!(on(&other), result, "it reads a Secret's data, and does not say so");
    }
    Some((whole, result))
}

/// It takes values away and adds none, and leaves no value that the path had matched.
fn removal(path: &str, object: &Value) -> Option<()> {
    object.as_object()?;
    let left = Input::new(object).pruned(None, &[Removal::path(path).ok()?]).ok()?;
    for (at, value) in values::all(&left) {
        let before = object.pointer(&at).expect("removal adds a value");
        let is_kept = value.is_null() || value.is_object() || value.is_array() || value == before;
        assert!(is_kept, "removal changes {at}");
    }
    // What a filter matches may change as values go.
    if !path.contains("?(") {
        let rest = Expression::compile(path).ok()?.evaluate(&Input::new(&left)).ok()?;
        let are_null =
            rest.as_array().is_some_and(|it| it.len() > 1 && it.iter().all(Value::is_null));
        assert!(rest.is_null() || are_null, "removal leaves {rest}");
    }
    Some(())
}
