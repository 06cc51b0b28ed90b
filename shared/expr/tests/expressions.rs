#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use purser_expr::{CompileError, Condition, EvalError, Expression, Input, MAX_LENGTH, redact};
use serde_json::{Value, json};

fn object() -> Value {
    json!({
        "metadata": {"name": "api", "namespace": "shop", "labels": {"b": "2", "a.b/c": "1", "my-key": "3"}},
        "spec": {
            "replicas": 3, "big": 9007199254740993_i64, "ratio": 0.5, "nothing": null, "empty": [],
            "containers": [
                {"name": "app", "ports": [{"port": 80}, {"port": 8080, "tls": true}]},
                {"name": "idle", "ports": []},
                {"name": "proxy", "image": "mesh:2", "ports": [{"port": 15001}]},
            ],
        },
    })
}

fn evaluate_on(path: &str, object: &Value) -> Result<Value, EvalError> {
    let expression = Expression::compile(path).unwrap_or_else(|error| panic!("{path}: {error}"));
    expression.evaluate(&Input::new(object))
}

#[track_caller]
fn gives(path: &str, expected: Value) {
    assert_eq!(evaluate_on(path, &object()), Ok(expected), "{path}");
}

#[track_caller]
fn fails(path: &str, expected: &str) {
    let error = evaluate_on(path, &object()).expect_err(path).to_string();
    assert!(error.contains(expected), "{path}: {error}");
}

#[test]
fn only_what_the_expressions_can_see_is_built() {
    let mut wanted = purser_expr::Wanted::default();
    for path in ["$.spec.containers[?(@.image)].name", "cel:has(object.metadata.labels)"] {
        Expression::compile(path).unwrap().add_wanted(&mut wanted);
    }
    let containers =
        json!([{"name": "app"}, {"name": "idle"}, {"name": "proxy", "image": "mesh:2"}]);
    let expected = json!({"metadata": {"labels": {}}, "spec": {"containers": containers}});
    assert_eq!(wanted.read(&object().to_string()).unwrap(), expected);
}

#[test]
fn jsonpath_gives_null_a_bare_value_or_an_array() {
    for path in ["$.spec.replicas", " {.spec.replicas} ", ".spec.replicas", "$['spec']['replicas']"]
    {
        gives(path, json!(3));
    }
    gives("$", object());
    gives("{.}", object());
    gives("$.spec.absent.deeper[0]", Value::Null);
    gives("$.spec.nothing[0]", Value::Null);
    gives("$.spec.empty[*]", Value::Null);
    gives("$.spec.containers[*].image", json!("mesh:2"));
    gives("$.spec.containers[*].ports[*].port", json!([80, 8080, 15001]));
    gives("$.spec.containers[-1].name", json!("proxy"));
    gives("$.spec.containers[::2].name", json!(["app", "proxy"]));
    gives("$.spec.containers[-2:].name", json!(["idle", "proxy"]));
    gives("$.spec.containers[2, 0].name", json!(["proxy", "app"]));
    gives("$.metadata['namespace','name']", json!(["shop", "api"]));
    gives("$..port", json!([80, 8080, 15001]));
    gives("$.metadata.labels.*", json!(["1", "2", "3"]));
}

#[test]
fn a_key_may_hold_a_dot_in_either_spelling() {
    for key in [r".a\.b/c", "['a.b/c']", r"['a\.b/c']", r#"["a.b/c"]"#] {
        gives(&format!("$.metadata.labels{key}"), json!("1"));
    }
}

#[test]
fn filters_pass_over_elements_that_lack_the_key() {
    gives(r#"$.spec.containers[?(@.image=="mesh:2")].name"#, json!("proxy"));
    gives("$.spec.containers[?(@.image != 'x')].name", json!("proxy"));
    gives("$.spec.containers[?(@.ports[0])].name", json!(["app", "proxy"]));
    gives("$..ports[?(@.port>=8080)].port", json!([8080, 15001]));
    gives("$..ports[?(@.tls==true)].port", json!(8080));
}

#[test]
fn jsonpath_errors_name_the_cause() {
    for index in ["3", "-4", "0:4", "2:1", "-9223372036854775808", "9223372036854775807"] {
        fails(&format!("$.spec.containers[{index}]"), "out of range");
    }
    fails("$.metadata[0]", "cannot index or filter a map");
    fails("$..ports[?(@.port=='80')]", "an integer with a string");
    fails("$..ports[?(@.port>1.5)]", "an integer with a float");
    fails("$.spec.containers[?(@.ports[*].port==80)]", "one value at a time");
}

#[test]
fn compile_errors_say_what_to_write() {
    let long = format!("$.{}", "a".repeat(MAX_LENGTH));
    for (path, expected) in [
        (" ", "is empty"),
        ("cel: ", "is empty"),
        (&long, "limit is 4096"),
        ("helm:chartName", "write `helm:release.`"),
        ("object.spec", "put `cel:` before it"),
        ("spec.replicas", "write `$.a.b`"),
        ("{.a}/{.b}", "character 5: an attribute takes one path"),
        ("{.a", "close the path"),
        ("$.a.", "expected a key"),
        ("$.a.length()", "unexpected text"),
        ("$.a[::0]", "step must be above 0"),
        ("$.a[?(@.x==1 && @.y==2)]", "use `cel:` for more"),
        ("$.a[?(@.x==y)]", "quoted text"),
        ("cel:1 +", "invalid CEL: line 1"),
        ("cel:self.spec", "unknown variable `self`; start from `object`"),
        ("cel:[1].map(x, x) + [x]", "unknown variable `x`"),
        ("cel:'a'.split('b')", "unknown function `split`"),
        ("cel:optional.of(1)", "unknown function `of`"),
        ("cel:object.?spec", "invalid CEL"),
        ("cel:size(1, 2)", "write `size(value)`"),
        ("cel:'a'.matches('(')", "unclosed group"),
        (r"cel:['a'.matches(r'\pL{40}'), 'a'.matches(r'\pL{41}')]", "too large together"),
        ("cel:Pod{a: 1}", "no message types"),
    ] {
        let error = Expression::compile(path).expect_err(path).to_string();
        assert!(error.contains(expected), "{path}: {error}");
    }
}

#[test]
fn cel_results_are_plain_json() {
    gives("cel:object", object());
    gives("cel:object.spec.replicas + 1", json!(4));
    gives("cel:object.spec.big - 2", json!(9007199254740991_i64));
    gives("cel:object.spec.ratio * 4.0", json!(2));
    gives("cel:object.spec.containers.filter(c, c.name == 'none')", json!([]));
    gives("cel:[1].map(n, {'n': [n, null]})", json!([{"n": [1, null]}]));
    gives("cel:object.metadata.labels.map(key, key)", json!(["a.b/c", "b", "my-key"]));
    gives("cel:object.spec.containers.exists_one(c, has(c.image))", json!(true));
    gives(r"cel:['a.b', 'größe'].map(it, it.matches(r'^[\w.-]{1,128}$'))", json!([true, false]));
    gives("cel:object.spec.containers.exists(c, c.image.matches('^mesh:\\\\d+$'))", json!(true));
    gives(
        "cel:'b' in object.metadata.labels && !(2 in [1]) ? -object.spec.replicas : 0",
        json!(-3),
    );
    gives("cel:type(object.spec.replicas) == int && dyn(1) == 1", json!(true));
    gives("cel:[object.metadata.name.size(), size(object.metadata)]", json!([3, 3]));
    gives("cel:duration('1.5s')", json!(1_500_000_000));
    gives("cel:bytes('hi?')", json!("aGk/"));
    gives("cel:timestamp('2024-01-02T01:00:00.120+01:00')", json!("2024-01-02T00:00:00.12Z"));
    gives("cel:timestamp('2024-01-02T00:00:10Z')", json!("2024-01-02T00:00:10Z"));
    fails("cel:object.status", "no such key `status`");
    fails("cel:1.0 / 0.0", "no JSON form");
    fails("cel:{1: 2}", "no JSON form");
    fails("cel:type(1)", "no JSON form");
}

#[test]
fn errors_do_not_quote_values() {
    let object = json!({"word": "hunter2(", "list": ["hunter2"], "map": {"k": "hunter2"}});
    for path in [
        "cel:int(object.word)",
        "cel:timestamp(object.word)",
        "cel:object.map + 1",
        "cel:object.list - object.word",
        "cel:object.word < 1",
        "cel:object.list[object.word]",
        "cel:'a'.matches(object.word)",
        "cel:duration('1h' + '30')",
        "cel:{object.word: 1, object.word: 2}",
        "cel:object.map[object.word]",
        "$.word[0]",
        "$.list[?(@>1)]",
    ] {
        let error = evaluate_on(path, &object).expect_err(path).to_string();
        assert!(!error.contains("hunter2"), "{path}: {error}");
    }
}

#[test]
fn a_condition_must_give_a_boolean() {
    fn shared<T: Send + Sync>(value: T) -> T {
        value
    }
    let object = object();
    let input = shared(Input::new(&object));
    let holds = |source| shared(Condition::compile(source).unwrap()).holds(&input);
    assert_eq!(holds("object.spec.replicas > 2"), Ok(true));
    assert_eq!(holds("has(object.status) && object.status.ready"), Ok(false));
    assert_eq!(holds("object.metadata.name"), Err(EvalError::NotBool("a string")));
    assert_eq!(Condition::compile("size(object)").unwrap_err(), CompileError::NotACondition);
    assert_eq!(Condition::compile("cel:true").unwrap_err(), CompileError::NeedlessCelPrefix);
}

#[test]
fn runaway_time_and_memory_are_stopped() {
    let object = json!({"n": (0..2000).collect::<Vec<_>>(), "text": "x".repeat(1 << 20), "a": [[[[[[1]]]]]]});
    let union = format!("[{}0]", "0,".repeat(40));
    for path in [
        "cel:object.n.all(a, object.n.all(b, object.n.all(c, true)))".to_owned(),
        "cel:object.n.all(a, object.n.all(b, true)) || true".to_owned(),
        format!("cel:['ab']{}.size()", ".map(s, s + s)".repeat(40)),
        format!("cel:[1]{}.size()", ".map(s, [s, s])".repeat(40)),
        "cel:object.n.map(a, object.text).size()".to_owned(),
        "cel:object.n.exists(a, object.text.contains('y'))".to_owned(),
        "cel:object.n.exists(a, size(object.text) == 0)".to_owned(),
        "cel:object.n.exists(a, -1 in object.n)".to_owned(),
        "cel:object.text.matches('(x{30}){30}y')".to_owned(),
        format!("$.a{}", union.repeat(6)),
        format!("$[{}'text']", "'text',".repeat(40)),
    ] {
        assert_eq!(evaluate_on(&path, &object), Err(EvalError::TooCostly), "{path}");
    }
    let linear = "cel:object.n.map(a, a + size(object.n)).filter(a, a % 2 == 0).size()";
    assert_eq!(evaluate_on(linear, &object), Ok(json!(1000)));
}

#[test]
fn nesting_never_overflows_a_small_stack() {
    let run = || {
        let nested =
            |open: &str, close: &str, n| format!("cel:{}1{}", open.repeat(n), close.repeat(n));
        for (open, close) in
            [("(", ")"), ("[", "]"), ("int(", ")"), ("", "+1"), ("", ".a"), ("", "[0]")]
        {
            let most = (MAX_LENGTH - 5) / (open.len() + close.len());
            assert!(Expression::compile(&nested(open, close, most)).is_err(), "{open}{close}");
        }
        gives(&nested("", "+1", 90), json!(91));
        gives(&nested("int(", ")", 40), json!(1));
        let deep = (0..120).fold(json!(1), |inner, _| json!([inner]));
        let object = json!({"deep": deep, "name": "a"});
        assert_eq!(evaluate_on("cel:object.name", &object), Ok(json!("a")));
        assert_eq!(evaluate_on("cel:object.deep", &object), Err(EvalError::TooDeep));
        assert_eq!(evaluate_on("$.deep", &object), Err(EvalError::TooDeep));
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn redaction_goes_by_key_at_any_depth() {
    let gone = json!({"reason": "sensitive-key", "redacted": true});
    let mut value = json!([{
        "dbPassword": "x", "OAUTH": {"a": 1}, "clientSecret": 1, "tokens": "5", "secretName": "s",
        "env": [{"valueFrom": {"secretKeyRef": {}}}, {"valueFrom": {"fieldRef": {}}}],
        "a": {"secretRef": {"name": "s"}, "tls": {"key": "k"}},
        "b": {"secretRef": "s", "tls": {"enabled": true}},
    }]);
    redact(&mut value, &[]);
    let expected = json!([{
        "dbPassword": gone, "OAUTH": gone, "clientSecret": gone, "tokens": "5", "secretName": "s",
        "env": [{"valueFrom": gone}, {"valueFrom": {"fieldRef": {}}}],
        "a": {"secretRef": gone, "tls": gone},
        "b": {"secretRef": "s", "tls": {"enabled": true}},
    }]);
    assert_eq!(value, expected);
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<i32>().prop_map(|n| json!(f64::from(n) + 0.5)),
        ".{0,6}".prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::btree_map(".{0,4}", inner, 0..4).prop_map(|map| json!(map)),
        ]
    })
}

fn soup(words: &'static str) -> impl Strategy<Value = String> {
    let word = prop::sample::select(words.split(' ').collect::<Vec<_>>());
    prop::collection::vec(word, 0..8).prop_map(|words| words.concat())
}

fn well_formed_cel() -> impl Strategy<Value = String> {
    let leaves = "object object.spec.containers 0 -1 -9223372036854775808 9223372036854775807 2u 1e308 \
        'é' b'a' null true duration('-2562047h') duration('1e30h') timestamp('9999-12-31T23:59:59Z')";
    let forms = "(A+B) (A-B) (A*B) (A/B) (A%B) (A<B) (A==B) (A||B) -(A) (A)[B] [A,B] {A:B} int(A) \
        uint(A) string(A) timestamp(A) size(A) (A).getHours(B) (A).matches(B) (A).map(x,B) (A).all(x,B)";
    let pick = |words: &'static str| prop::sample::select(words.split(' ').collect::<Vec<_>>());
    pick(leaves).prop_map(str::to_owned).prop_recursive(3, 8, 2, move |inner| {
        (pick(forms), inner.clone(), inner)
            .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b))
    })
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn any_json_passes_through_both_languages_unchanged(value in any_json()) {
        prop_assert_eq!(evaluate_on("$", &value), Ok(value.clone()));
        prop_assert_eq!(evaluate_on("cel:object", &value), Ok(value));
    }

    #[test]
    fn any_key_can_be_reached(key in ".{1,8}") {
        let escape = |c: char| if c.is_ascii_alphanumeric() { c.to_string() } else { format!("\\{c}") };
        let escaped: String = key.chars().map(escape).collect();
        let object = json!({key: 1});
        prop_assert_eq!(evaluate_on(&format!("{{.{escaped}}}"), &object), Ok(json!(1)));
        prop_assert_eq!(evaluate_on(&format!("$['{escaped}']"), &object), Ok(json!(1)));
    }

    #[test]
    fn broken_jsonpath_points_inside_itself(rest in soup(". .. .spec .containers [ ] [*] * -1 : , ' \\ [?( @ )] == é }")) {
        let path = format!("${rest}");
        match Expression::compile(&path) {
            Ok(expression) => prop_assert_ne!(expression.evaluate(&Input::new(&object())), Err(EvalError::TooCostly)),
            Err(CompileError::JsonPath { column, .. }) => prop_assert!(column <= path.chars().count() + 1),
            Err(other) => prop_assert!(false, "{other}"),
        }
    }

    #[test]
    fn broken_cel_gets_a_short_error(source in soup("object . ( ) [ ] { } , : ? + - ! ' \\ é 1 has .map( x")) {
        if let Err(error) = Expression::compile(&format!("cel:{source}")) {
            let error = error.to_string();
            prop_assert!(error.len() < 400 && !error.contains("cannot be parsed"), "{error}");
        }
    }

    #[test]
    fn cel_is_repeatable_and_never_breaks_the_interpreter(source in well_formed_cel()) {
        if let Ok(expression) = Expression::compile(&format!("cel:{source}")) {
            let result = expression.evaluate(&Input::new(&object()));
            prop_assert_ne!(&result, &Err(EvalError::Cel("the CEL interpreter failed".into())));
            prop_assert_eq!(result, expression.evaluate(&Input::new(&object())));
        }
    }
}
