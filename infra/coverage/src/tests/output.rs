//! The exit code, the order, the pages and the gauges.

use super::*;

#[test]
fn limits_set_the_exit_code_and_spare_only_a_claim_with_a_reason() {
    let cluster = Cluster::new().backup(50).checked(json!({ "quick": { "lastRunAt": ago(20) } }));
    for (max_age, max_verify_age, code, state) in [
        (None, None, 0, State::Stale),
        (Some(49), None, 1, State::Stale),
        (Some(50), Some(20), 0, State::BackedUp),
        (Some(50), Some(19), 1, State::CheckOverdue),
    ] {
        let report = cluster.report(max_age, max_verify_age);
        assert_eq!((report.exit_code(), report.volumes[0].state), (code, state));
    }
    for (reason, code) in [("a cache", 0), ("true", 0), ("False", 1), (" ", 1)] {
        let cluster =
            Cluster::new().claim("data", json!({ "annotations": { UNPROTECTED: reason } }));
        let codes =
            [(Some(1), None), (None, Some(1))].map(|it| cluster.report(it.0, it.1).exit_code());
        assert_eq!(codes, [code; 2], "{reason}");
    }
    assert_eq!(
        ["26h", "7d", "1w"].map(|it| crate::seconds(it).unwrap()),
        [93_600, 604_800, 604_800]
    );
    assert_eq!([360_000, 604_800, 90].map(crate::words::limit), ["100h", "7d", "90s"]);
    assert!(["", "5", "0s", "-1h", "1 month"].iter().all(|it| crate::seconds(it).is_err()));
}

#[test]
fn the_worst_come_first() {
    let mut cluster = Cluster::new().backup(9).checked(json!({ "deep": { "lastRunAt": ago(1) } }));
    for (claim, hours) in [("unchecked", 2), ("old", 60), ("older", 70)] {
        cluster = cluster.claim(claim, json!({})).backup_of(claim, "main", hours);
    }
    let cluster = (cluster.spec(POLICY, "app", json!({ "sources": [{ "pvcSelector": {} }] })))
        .claim("zero", json!({}))
        .claim("cache", json!({ "annotations": { UNPROTECTED: "a cache" } }));
    let order = Vec::from_iter(cluster.report(None, None).volumes.into_iter().map(|it| it.claim));
    assert_eq!(order, ["zero", "older", "old", "unchecked", "data", "cache"]);
    assert!(State::ALL.is_sorted() && State::ALL.iter().all(|it| json!(it) == it.name()));
}

#[test]
fn workloads_are_found_with_and_without_pods() {
    let mounts =
        json!({ "volumes": [{ "name": "v", "persistentVolumeClaim": { "claimName": "data" } }] });
    let pod = |kind, owner, labels| {
        let owner = json!({ "apiVersion": "v1", "kind": kind, "name": owner, "uid": "u", "controller": true });
        json!({ "metadata": { "ownerReferences": [owner], "labels": labels }, "spec": mounts })
    };
    let template = json!({ "template": { "spec": mounts } });
    let claims = json!({ "volumeClaimTemplates": [{ "metadata": { "name": "pg" } }] });
    let cluster = (Cluster::new().spec("Deployment", "web", template.clone()))
        .set("Pod", "a", pod("ReplicaSet", "web-5d4", json!({ "pod-template-hash": "5d4" })))
        .set("Pod", "b", pod("DaemonSet", "agent", json!({})))
        .set(
            "Pod",
            "mover",
            pod("Job", "mover", json!({ "app.kubernetes.io/managed-by": "kopiur" })),
        )
        .set("Pod", "done", json!({ "spec": mounts, "status": { "phase": "Succeeded" } }))
        .spec("Pod", "build", json!({ "volumes": [{ "name": "tmp", "ephemeral": {} }] }))
        .spec("CronJob", "sweep", json!({ "jobTemplate": { "spec": template } }))
        .spec("StatefulSet", "db", claims);
    let of =
        |claim| cluster.clone().claim(claim, json!({})).volume(claim).workloads.unwrap().join(" ");
    assert_eq!(of("data"), "CronJob/sweep DaemonSet/agent Deployment/web");
    assert_eq!(["pg-db-12", "pg-db-old", "build-tmp"].map(of), ["StatefulSet/db", "", "Pod/build"]);
}

#[test]
fn text_stays_text_and_an_unread_context_shows() {
    let reason = "<script>\"&\u{1b}[2J\nbacked-up\u{202e}";
    let cluster = Cluster::new().claim("data", json!({ "annotations": { UNPROTECTED: reason } }));
    let mut report = cluster.report(Some(1), None);
    let error = Some("<b>refused".to_owned());
    report.contexts.push(Context { name: "<i>edge".into(), error, warnings: vec![] });
    let (table, page) = (table::of(&report), page::of(&report));
    assert!(table.contains("<script>\"& [2J backed-up\n") && !table.contains(": 0 of"), "{table}");
    assert!(page.contains("&lt;script&gt;&quot;&amp; [2J") && page.contains("&lt;b&gt;refused"));
    assert!(!page.contains("<script") && !page.contains("<i>"));
    assert!(table.contains("INCOMPLETE") && page.contains("INCOMPLETE") && report.exit_code() == 2);
    report.volumes.clear();
    assert!(!(table::of(&report) + &page::of(&report)).contains("no volumes"));
}

#[test]
fn the_gauges_go_with_the_lease_and_with_their_claim() {
    let (metrics, mut registry) = (Metrics::default(), Registry::default());
    metrics.register(&mut registry);
    let series = || {
        let mut page = String::new();
        prometheus_client::encoding::text::encode(&mut page, &registry).unwrap();
        Vec::from_iter(page.lines().filter(|it| !it.starts_with('#')).map(str::to_owned))
    };
    assert!(series().is_empty());
    let showing = metrics.show();
    assert_eq!(series(), ["purser_coverage_refreshed_timestamp_seconds 0"]);
    for cluster in [Cluster::new().claim("gone", json!({})), Cluster::new().backup(1)] {
        showing.replace(Reading { time: Some(NOW), volumes: cluster.report(None, None).volumes });
    }
    let labels = r#"{namespace="shop",claim="data"}"#;
    let expected = [
        format!("purser_volume_last_backup_timestamp_seconds{labels} 1899996400"),
        format!("purser_volume_last_verified_timestamp_seconds{labels} 0"),
        format!("purser_volume_last_offsite_timestamp_seconds{labels} 0"),
        format!("purser_volume_created_timestamp_seconds{labels} 1896400000"),
        format!("purser_volume_exempt{labels} 0"),
        "purser_coverage_refreshed_timestamp_seconds 1900000000".into(),
    ];
    assert_eq!(series(), expected);
    drop(showing);
    assert!(series().is_empty());
}
