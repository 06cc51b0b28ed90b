//! The metrics that come from rows, on a real bus.

use prometheus_client::{encoding::text::encode, registry::Registry};
use purser_events::{Event, Stream, plan::PlanChanged, row::RowChanged};
use purser_extractor::RowMetrics;
use purser_tests::*;

use crate::support::new_bus;

#[tokio::test]
async fn rows_are_summed_and_read_again_only_after_a_change() {
    let stack = TestStack::start(&[Part::Nats]).await;
    let bus = new_bus(&stack).await;
    let plan = async |namespace: &str, profile: &str, metrics: Value| {
        let target = json!({
            "name": "t", "profile": profile, "kind": {"group": "apps", "version": "v1", "kind": "Deployment"},
            "attributes": [], "metrics": metrics, "namespaces": {}, "clusterScoped": false, "rules": [],
        });
        let plan = json!({"namespace": namespace, "targets": [target], "held": []});
        let plan: PlanChanged = serde_json::from_value(plan).must();
        bus.publish(&Event::new("test", plan), None).await.must();
    };
    let row = async |namespace: &str,
                     name: &str,
                     attributes: Option<Value>,
                     changed_at: Option<u64>| {
        let object = json!({"group": "apps", "version": "v1", "kind": "Deployment", "namespace": "shop", "name": name});
        let item = |it| {
            merged(
                object.clone(),
                json!({"targetNamespace": namespace, "targetName": "t", "uid": name, "attributes": it}),
            )
        };
        let row: RowChanged = serde_json::from_value(json!({
            "namespace": namespace, "object": object, "origin": {"epoch": 1, "plan": 1, "object": 1},
            "gone": attributes.is_none(), "items": Vec::from_iter(attributes.map(item)), "changedAt": changed_at,
        }))
        .must();
        bus.publish(&Event::new("test", row), None).await.must()
    };
    let (metrics, mut registry) = (RowMetrics::default(), Registry::with_prefix("kollect"));
    metrics.register(&mut registry);
    let page = async || {
        // Boxed, to show that a spawned task may hold it.
        futures::FutureExt::boxed(metrics.refresh(&bus)).await.must();
        let mut text = String::new();
        encode(&mut text, &registry).must();
        let lines = text.lines().filter_map(|line| line.strip_prefix("kollect_"));
        Vec::from_iter(lines.map(|line| line.replace(r#",gvk="apps/v1/Deployment""#, "")))
    };

    let by_team = json!({"name": "by_team", "attribute": "replicas", "labels": ["team"]});
    plan("shop", "named", json!([{"name": "pods", "attribute": "replicas"}, by_team])).await;
    row("shop", "a", Some(json!({"replicas": 2, "team": "a\"b", "other": 9})), None).await;
    row("shop", "b", Some(json!({"replicas": 3, "team": "a\"b"})), None).await;
    let last = row("shop", "c", Some(json!({"replicas": 0.5})), None).await;
    for namespace in ["cluster:", "cluster:all"] {
        plan(namespace, "plain", json!([])).await;
        row(namespace, "a", Some(json!({"replicas": 7, "text": "1"})), None).await;
    }
    let expected = [
        "inventory_items_total 4",
        "collect_items_total 4",
        "custom_resource_series_capped 0",
        r#"collected_objects{profile="named"} 3.0"#,
        r#"collected_objects{profile="plain"} 1.0"#,
        r#"custom_resource_series{profile="named",series="object_count"} 3.0"#,
        r#"custom_resource_series{profile="named",series="pods"} 5.5"#,
        r#"custom_resource_series{profile="plain",series="object_count"} 1.0"#,
        r#"custom_resource_series{profile="plain",series="replicas"} 7.0"#,
        r#"custom_resource_labeled_series{profile="named",series="by_team",team=""} 0.5"#,
        r#"custom_resource_labeled_series{profile="named",series="by_team",team="a\"b"} 5.0"#,
    ];
    assert_eq!(page().await, expected);

    // This row falsely says that its items are as before, so a new count would show.
    row("shop", "c", Some(json!({"replicas": 100})), Some(last)).await;
    row("cluster:", "a", None, None).await;
    let lines = page().await;
    assert!(
        lines.iter().any(|it| it == expected[6]) && lines[0] == "inventory_items_total 3",
        "{lines:#?}"
    );
    assert!(lines.contains(&r#"collected_objects{profile="plain"} 0.0"#.to_owned()), "{lines:#?}");
    assert!(!lines.concat().contains(r#"series="replicas""#), "{lines:#?}");

    plan("shop", "named", json!([])).await;
    let lines = page().await;
    assert!(
        lines.contains(
            &r#"custom_resource_series{profile="named",series="replicas"} 105.0"#.to_owned()
        ),
        "{lines:#?}"
    );

    let many = Value::from_iter((0..1500).map(|n| (format!("x{n}"), 1)));
    row("shop", "many", Some(many), None).await;
    let lines = page().await;
    assert_eq!(lines[2], "custom_resource_series_capped 1");
    assert_eq!(lines.iter().filter(|it| it.contains("named")).count(), 1000);
    assert_eq!(lines.iter().filter(|it| it.contains("plain")).count(), 2);

    let rows = bus.jetstream().get_stream(Stream::Rows.name()).await.must();
    assert_eq!(rows.cached_info().state.consumer_count, 0, "a scan was left open");
}
