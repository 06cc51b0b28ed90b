//! Which volumes count as backed up.

use super::*;

#[test]
fn only_a_succeeded_snapshot_of_this_very_claim_is_a_backup() {
    Cluster::new().expect(State::Unprotected, "");
    let good = Cluster::new().backup(5);
    let backup = good.clone().backup(30).expect(State::BackedUp, "").backup.unwrap();
    assert_eq!((backup.at, backup.snapshot.as_str()), (ago(5), "shop/main-5"));

    let elsewhere = json!([{ "pvc": "data", "namespace": "bank", "sourcePath": "/pvc/data" }]);
    let another = json!([{ "pvc": "other", "sourcePath": "/pvc/data" }]);
    for (status, note) in [
        (json!({ "phase": "Running" }), ""),
        (json!({ "phase": "Deleting" }), ""),
        (json!({ "phase": "Failed" }), "Snapshot shop/main-5 failed"),
        (json!({ "origin": "discovered" }), ""),
        (json!({ "phase": 7 }), ""),
        (json!({ "snapshots": [] }), ""),
        (json!({ "snapshots": [saved("other", 5)] }), ""),
        (json!({ "resolved": { "sources": elsewhere } }), ""),
        (json!({ "resolved": { "sources": another } }), ""),
        (json!({ "resolved": { "repositoryId": "id-earlier" } }), "is gone or replaced"),
        (json!({ "snapshots": [saved("data", -2)] }), "in the future"),
    ] {
        good.clone().status("Snapshot", "main-5", status).expect(State::Unprotected, note);
    }
    let deleted = json!({ "metadata": { "deletionTimestamp": NOW } });
    good.clone().set("Snapshot", "main-5", deleted).expect(State::Unprotected, "");
    good.without("Repository").expect(State::Unprotected, "is gone or replaced");
}

#[test]
fn a_claim_that_was_made_again_inherits_nothing() {
    let before = Cluster::new().backup(9).checked(json!({ "deep": { "lastRunAt": ago(6) } }));
    let again =
        before.mirrored(bucket("far"), 6).claim("data", json!({ "creationTimestamp": ago(7) }));
    again.expect(State::Unprotected, "an earlier claim");
    // The earlier claim was copied, and the mover ended after the new one was made.
    let late = again.clone().backup(4).status("Snapshot", "main-4", json!({ "startedAt": ago(8) }));
    late.expect(State::Unprotected, "an earlier claim");

    let volume = again.backup(2).expect(State::BackedUp, "newer than any check");
    assert_eq!((volume.verification.level, volume.offsite.at), (Level::Never, None));
}

#[test]
fn each_volume_of_a_snapshot_has_its_own_time_and_an_unchanged_one_that_of_the_run() {
    let mut unchanged = saved("data", 90);
    unchanged["reused"] = json!(true);
    let sources = ["data", "logs", "left-out"].map(source);
    let status =
        json!({ "snapshots": [saved("logs", 4), unchanged], "resolved": { "sources": sources } });
    let cluster = Cluster::new().claim("logs", json!({})).claim("left-out", json!({}));
    let cluster =
        cluster.backup(3).status("Snapshot", "main-3", status).mirrored(bucket("far"), 50);
    let times = ["data", "logs", "left-out"].map(|claim| cluster.last_backup(claim));
    assert_eq!(times, [Some(ago(3)), Some(ago(4)), None]);
    assert_eq!(["data", "logs"].map(|it| cluster.volume(it).offsite.at), [Some(ago(3)), None]);
}

#[test]
fn a_repository_that_has_lost_data_backs_nothing_up_but_its_mirror_stays() {
    for (kind, reason) in [("CatalogRefreshed", "ListingInDoubt"), ("Ready", "RepositoryMissing")] {
        let status = json!({ "conditions": [condition(kind, "False", reason)] });
        let cluster = Cluster::new().backup(5).status("Repository", "main", status);
        let cluster = cluster.checked(json!({ "deep": { "lastRunAt": ago(4) } }));
        let volume = cluster.mirrored(bucket("far"), 4).expect(State::Unprotected, reason);
        assert_eq!((volume.verification.at, volume.offsite.at), (None, Some(ago(5))));
    }
}

#[test]
fn a_snapshot_that_kopiur_wrote_speaks_for_one_volume() {
    let status = json!({
        "phase": "Succeeded", "timing": { "startTime": ago(6), "endTime": ago(5) },
        "snapshot": { "kopiaSnapshotID": "k", "identity": saved("data", 0)["identity"] },
    });
    let object = json!({ "spec": { "policyRef": { "name": "app" } }, "status": status });
    let bare = Cluster::new().claim("logs", json!({})).set("Snapshot", "old", object);
    assert_eq!(bare.last_backup("data"), Some(ago(5)));
    for claim in ["data", "shop/data"] {
        let sources = json!([{ "pvc": claim, "sourcePath": "/pvc/data" }, source("logs")]);
        let resolved = json!({ "repository": { "name": "main" }, "sources": sources });
        let cluster = bare.clone().status("Snapshot", "old", json!({ "resolved": resolved }));
        assert_eq!(["data", "logs"].map(|it| cluster.last_backup(it)), [Some(ago(5)), None]);
    }
    let unlisted = json!({ "conditions": [condition("Ready", "False", "AwaitingTakeover")] });
    assert_eq!(bare.clone().status("Snapshot", "old", unlisted).last_backup("data"), None);
    let resolved = json!({ "repository": { "name": "main" }, "repositoryId": "id-main" });
    let listed = json!({ "resolved": resolved, "snapshots": [saved("data", 5)] });
    let taken_over = bare.clone().status("Snapshot", "old", listed);
    let selecting = taken_over.spec(POLICY, "app", json!({ "sources": [{ "pvcSelector": {} }] }));
    assert_eq!(["data", "logs"].map(|it| selecting.last_backup(it)), [Some(ago(5)), None]);
    let edited = json!([{ "pvc": { "name": "logs" }, "sourcePathOverride": "/pvc/data" }]);
    assert_eq!(
        bare.clone().spec(POLICY, "app", json!({ "sources": edited })).last_backup("logs"),
        None
    );
    let newer = json!({ "metadata": { "creationTimestamp": ago(1) } });
    bare.set("Repository", "main", newer).expect(State::Unprotected, "is gone or replaced");
}

#[test]
fn a_fresh_backup_is_at_risk_if_no_next_one_comes() {
    let good = || Cluster::new().backup(5);
    let unready = json!({ "conditions": [condition("Ready", "False", "AuthFailure")] });
    let paused = json!({ "schedule": { "suspend": true } });
    let mut empty = saved("data", 5);
    empty["files"] = json!(0);
    let failed = |hours| {
        good().backup(hours).status(
            "Snapshot",
            &format!("main-{hours}"),
            json!({ "phase": "Failed" }),
        )
    };
    for (cluster, note) in [
        (good().without(POLICY), "no SnapshotPolicy picks it"),
        (good().spec(POLICY, "app", json!({ "suspend": true })), "shop/app is suspended"),
        (good().spec(POLICY, "app", json!({ "sources": [] })), "is refused: spec.sources"),
        (good().status(POLICY, "app", unready.clone()), "shop/app is not ready: AuthFailure"),
        (good().without("SnapshotSchedule"), "no schedule runs"),
        (good().spec("SnapshotSchedule", "nightly", paused), "no schedule runs"),
        (good().spec("Repository", "main", json!({ "mode": "ReadOnly" })), "is ReadOnly"),
        (good().spec("Repository", "main", json!({ "suspend": true })), "which is suspended"),
        (good().status("Repository", "main", unready), "shop/main is not ready: AuthFailure"),
        (good().status("Snapshot", "main-5", json!({ "snapshots": [empty] })), "no files"),
        (
            good().status("Snapshot", "main-5", json!({ "stats": { "ignoredErrors": 1 } })),
            "left out",
        ),
        (good().claim("data", json!({ "deletionTimestamp": NOW })), "being deleted"),
        (failed(2), "Snapshot shop/main-2 failed"),
    ] {
        cluster.expect(State::AtRisk, note);
    }
    failed(9).expect(State::BackedUp, "");
    let by_label = json!({ "policyRef": null, "policySelector": {} });
    good().spec("SnapshotSchedule", "nightly", by_label).expect(State::BackedUp, "");
}

#[test]
fn selectors_pick_as_they_do_for_a_backup_and_picking_is_no_backup() {
    let tier = json!({ "labelSelector": { "matchExpressions": [{ "key": "tier", "operator": "Exists" }] } });
    let sources = json!([
        { "pvcSelector": tier },
        { "pvcMatchExpr": "pvc.metadata.name.startsWith('log')" },
        { "pvcSelector": { "namespaceSelector": { "matchNames": ["bank"] } } },
    ]);
    let allowed = json!({ "kopiur.home-operations.com/allowed-namespaces": "shop" });
    let closed = (Cluster::new().backup(1).spec(POLICY, "app", json!({ "sources": sources })))
        .claim("db", json!({ "labels": { "tier": "1" } }))
        .claim("logs", json!({}))
        .claim("ledger", json!({ "namespace": "bank" }))
        .claim("cache", json!({ "labels": { "app.kubernetes.io/managed-by": "kopiur" } }));
    closed.expect(State::AtRisk, "cannot run: namespace bank must");
    assert!(closed.volume("ledger").policies.is_empty());

    let open = closed.set("Namespace", "bank", json!({ "metadata": { "annotations": allowed } }));
    open.expect(State::AtRisk, "no SnapshotPolicy picks it");
    for volume in ["db", "logs", "ledger"].map(|claim| open.volume(claim)) {
        assert_eq!((volume.state, volume.policies), (State::Unprotected, vec!["shop/app".into()]));
    }
    assert_eq!(open.report(None, None).volumes.len(), 4);
}
