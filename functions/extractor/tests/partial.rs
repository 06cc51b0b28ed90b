//! The extractor builds only the parts of an object that a plan wants. No row may show that.

#![cfg(test)]

use proptest::{collection::vec, option, prelude::*, sample::select, test_runner::RngSeed};
use purser_bus::Entry;
use purser_events::{Gvk, ObjectKey, plan::WATCH_LABEL};
use purser_extractor::{Plan, extract};
use serde_json::{Value, json};

/// As text, for repeated keys, escapes, and what serde_json refuses.
fn value() -> impl Strategy<Value = String> {
    let leaf = prop_oneof![
        400 => select(vec!["1", "2", "0.5", "null", "true", r#""x""#, r#""""#]).prop_map(String::from),
        1 => select(vec!["1e999".into(), r#""\ud800""#.into(), "[".repeat(130) + &"]".repeat(130)]),
    ];
    leaf.prop_recursive(4, 40, 4, |inner| {
        let key = select(vec!["a", "a", "b", "b", r"\u0061", "a.b", "token"]);
        let field = (key, inner.clone()).prop_map(|(key, value)| format!(r#""{key}":{value}"#));
        prop_oneof![
            1 => vec(inner, 0..4).prop_map(|items| format!("[{}]", items.join(","))),
            2 => vec(field, 0..5).prop_map(|fields| format!("{{{}}}", fields.join(","))),
        ]
    })
}

/// Mostly `a` is a list of such maps, `b` is one, and `c` and `d` are numbers. So most paths arrive.
fn map(depth: usize) -> BoxedStrategy<String> {
    if depth == 0 {
        return (1..3, 1..3).prop_map(|(c, d)| format!(r#"{{"c":{c},"d":{d}}}"#)).boxed();
    }
    let inner = prop_oneof![12 => map(depth - 1), 1 => value()].boxed();
    let fields = (vec(inner.clone(), 1..3), inner, 1..3, 1..3);
    fields
        .prop_map(|(a, b, c, d)| format!(r#"{{"a":[{}],"b":{b},"c":{c},"d":{d}}}"#, a.join(",")))
        .boxed()
}

fn object() -> impl Strategy<Value = String> {
    let labels = select(vec![json!({}), json!({"a": "x"}), json!({WATCH_LABEL: "disabled"})]);
    (labels, map(2), value()).prop_map(|(labels, b, a)| {
        let metadata = json!({"uid": "u", "labels": labels, "managedFields": [1]});
        // The release is {"name":"x"}.
        format!(
            r#"{{"a":{a},"metadata":{metadata},"data":{{"release":"eyJuYW1lIjoieCJ9"}},"b":{b}}}"#
        )
    })
}

fn one_of(words: &'static str) -> impl Strategy<Value = &'static str> + Clone {
    select(Vec::from_iter(words.split(' ')))
}

fn json_path() -> impl Strategy<Value = String> {
    let step = one_of(
        ".b .a .a[0] .a[-1] .a[*] .a[0,1] ['a.b'] ['b','c'] ['a',0] .* ..b .a[?(@.d)] .a[?(@.b.c==1)] \
         .a[?(1<@.d)] .a[?(@.c==@.d)] .a[?(@.a[0].d)] .a[?(@..d)]",
    );
    (one_of("$.b $.b $.b $.b $.b $.a $ $.metadata"), vec(step, 0..3), one_of(".c .c .c .b "))
        .prop_map(|(start, steps, end)| format!("{start}{}{end}", steps.concat()))
}

fn cel() -> impl Strategy<Value = String> {
    let path = (
        one_of("object.b object.b .object.b object.a"),
        vec(one_of(".b .b .a .a[0] .c ['b'] .`a.b`"), 0..3),
    )
        .prop_map(|(start, steps)| format!("{start}{}", steps.concat()));
    let forms = select(vec![
        "P",
        "has(P.a)",
        "has(P.a) ? Q : 0",
        "size(P) > 1",
        "P == Q",
        "'a' in P",
        "P.exists(x, x == Q)",
        "P.map(x, x.a)",
        "[1].map(object, Q)",
        "[P].all(object, has(object.a))",
        "{'k': P}.k.b",
        "size(object) > 3",
    ]);
    (forms, path.clone(), path).prop_map(|(form, p, q)| form.replace('P', &p).replace('Q', &q))
}

fn target() -> impl Strategy<Value = Value> {
    let path = prop_oneof![
        12 => json_path(),
        4 => cel().prop_map(|it| format!("cel:{it}")),
        1 => Just("helm:release.name".to_owned()),
    ];
    let label = (select(vec!["a", "b"]), any::<bool>())
        .prop_map(|(key, negated)| json!([{"key": key, "negated": negated}]));
    let sections = option::of(vec(select(vec!["a", "b", "metadata"]), 0..3));
    let rule = (option::weighted(0.2, label), option::weighted(0.15, cel()));
    (vec((path, any::<bool>()), 1..3), rule, option::weighted(0.1, sections)).prop_map(
        |(paths, (labels, policy), sections)| {
            let attribute = |(n, (path, optional)): (usize, _)| json!({"name": n.to_string(), "path": path, "optional": optional});
            json!({
                "profile": "p", "kind": kind(), "namespaces": {"shop": true}, "clusterScoped": false,
                "attributes": Vec::from_iter(paths.into_iter().enumerate().map(attribute)),
                "rules": [{"labels": labels.unwrap_or(json!([])), "matchPolicy": policy}],
                "resource": sections.map(|it| json!({"name": "all", "sections": it})),
            })
        },
    )
}

fn kind() -> Gvk {
    Gvk::new("", "v1", "Secret")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn rows_and_failures_are_those_of_the_whole_object(
        mut targets in vec(target(), 1..3),
        objects in vec(object(), 4),
    ) {
        targets.iter_mut().enumerate().for_each(|(n, it)| it["name"] = n.to_string().into());
        let data = serde_json::from_value(json!({"namespace": "shop", "targets": targets, "held": []}));
        let mut plan = Plan::compile(Entry { sequence: 1, data: data.unwrap() });
        prop_assume!(!plan.targets.is_empty());
        let key = ObjectKey::new(kind(), "shop", "app");
        let all = |plan: &Plan| Vec::from_iter(objects.iter().map(|it| extract(plan, &key, it, 1 << 20)));
        let of_parts = all(&plan);
        prop_assert!(plan.wanted.remove(&kind()).is_some());
        prop_assert_eq!(of_parts, all(&plan));
    }
}
