use std::collections::BTreeSet;

use purser_backup_api::names::{FINALIZER, PRUNED};

use super::*;

/// The schedule `s`, hourly for `app`, made at 00:00:30 on the first of March.
fn hourly(schedule: Value) -> Scene {
    let mut scene = Scene::new();
    let spec = json!({ "policyRef": { "name": "app" }, "schedule": { "cron": "0 * * * *" } });
    scene.edit(SCHEDULE, "s", spec);
    scene.retime(schedule);
    scene
}

fn at(hour: u8) -> String {
    format!("s-20260301{hour:02}0000")
}

impl Scene {
    fn retime(&mut self, schedule: Value) -> &mut Self {
        self.edit(SCHEDULE, "s", json!({ "schedule": schedule }));
        self
    }

    /// Ends the Snapshots under way whose names have `part`.
    fn finish(&mut self, part: &str, phase: &str) -> &mut Self {
        for name in self.snapshots().iter().filter(|name| name.contains(part)) {
            if self.status("Snapshot", name)["phase"].is_null() {
                self.put("Snapshot", name, json!({ "status": { "phase": phase } }));
            }
        }
        self
    }

    fn says(&self, type_: &str) -> String {
        self.condition(SCHEDULE, "s", type_)
    }

    fn shows(&self, field: &str) -> &Value {
        &self.status(SCHEDULE, "s")[field]
    }
}

#[test]
fn a_slot_makes_a_labelled_snapshot_when_its_jitter_has_passed() {
    let mut scene = hourly(json!({ "jitter": "30m" }));
    let due = scene.settle().timer.unwrap();
    assert!(due > time("2026-03-01T01:00:00Z") && due < time("2026-03-01T01:30:00Z"));
    assert_eq!([scene.shows("nextRun"), &scene.shows("nextSchedule")["at"]], [&json!(due); 2]);
    scene.now = due;
    assert_eq!(scene.pass("-1s").snapshots(), [""; 0]);
    assert_eq!(scene.pass("1s").snapshots(), [at(1)]);
    assert!(scene.timer.unwrap() >= time("2026-03-01T02:00:00Z"));
    let child = scene.get("Snapshot", &at(1));
    let labels = json!({
        "app.kubernetes.io/managed-by": "kopiur",
        "kopiur.home-operations.com/origin": "scheduled",
        "kopiur.home-operations.com/schedule": "s",
        "kopiur.home-operations.com/config": "app",
    });
    assert_eq!(child["metadata"]["labels"], labels);
    assert_eq!(child["metadata"]["finalizers"], json!([FINALIZER]));
    assert_eq!(child["spec"], json!({ "policyRef": { "name": "app" } }));
    assert_eq!(scene.shows("lastSchedule")["snapshotRef"]["name"], at(1));
}

#[test]
fn after_downtime_the_latest_slot_fires_unless_it_is_too_late() {
    let mut scene = hourly(json!({}));
    scene.now += SignedDuration::from_hours(24 * 365 + 5);
    assert_eq!(scene.settle().created, ["s-20270301050000"]);

    let mut scene = hourly(json!({ "startingDeadlineSeconds": 30 }));
    assert_eq!(scene.settle().pass("2h").created, [at(2)]);
    assert_eq!(scene.finish("", "Succeeded").pass("1h1s").created, [at(2)]);
    assert_has(&scene.says("SlotSkipped"), &["DeadlineMissed", "T03:00:00Z"]);
    assert_eq!(scene.pass("59m40s").created, [at(2), at(4)]);
    assert_eq!(scene.says("SlotSkipped"), "");
}

#[test]
fn neither_an_edit_nor_a_resumption_nor_a_slow_clock_fires_a_past_slot() {
    let mut scene = hourly(json!({ "cron": "0 23 * * *", "concurrencyPolicy": "Allow" }));
    scene.settle().pass("12h").retime(json!({ "cron": "0 10,13 * * *" })).settle();
    assert_eq!(scene.shows("nextRun"), "2026-03-01T13:00:00Z");
    scene.retime(json!({ "suspend": true })).pass("2h");
    assert_has(&scene.says("Ready"), &["Suspended"]);
    assert_eq!(scene.shows("nextRun"), &Value::Null);
    scene.retime(json!({ "suspend": false, "cron": "0 * * * *" })).settle().pass("1h");
    scene.remove("Snapshot", &at(15));
    assert_eq!(scene.pass("-1m").pass("1m").created, [at(15)]);
}

#[test]
fn run_on_create_waits_for_the_policy_and_fires_once() {
    let mut scene = hourly(json!({ "runOnCreate": true, "startingDeadlineSeconds": 1 }));
    scene.remove(POLICY, "app");
    assert_eq!(scene.pass("2h").says("Ready"), "PolicyNotFound: SnapshotPolicy app does not exist");
    scene.policy("app", json!({}));
    scene.settle().remove("Snapshot", "s-20260301000030");
    assert_eq!(scene.pass("1m").created, ["s-20260301000030"]);
}

#[test]
fn the_time_zone_is_the_schedules_or_else_the_repositorys() {
    let mut scene = hourly(json!({ "cron": "0 12 * * *" }));
    let zone = |name: &str| json!({ "scheduleDefaults": { "timezone": name } });
    assert_eq!(scene.settle().shows("nextRun"), "2026-03-01T12:00:00Z");
    scene.repository("Repository", "main", "store", zone("Europe/Berlin"));
    assert_eq!(scene.settle().shows("nextRun"), "2026-03-01T11:00:00Z");
    scene.repository("Repository", "far", "far", zone("Asia/Tokyo"));
    let both = json!([{ "name": "far" }, { "name": "main" }]);
    scene.edit(POLICY, "app", json!({ "repository": null, "repositories": both }));
    assert_has(&scene.settle().says("Ready"), &["Scheduled", "Asia/Tokyo, one of several"]);
    scene.retime(json!({ "timezone": "America/New_York" })).settle();
    assert_eq!(scene.shows("nextRun"), "2026-03-01T17:00:00Z");
}

#[test]
fn an_unfinished_snapshot_is_waited_for_joined_or_replaced() {
    for (concurrency, left, failures) in
        [("Forbid", &[1][..], 0), ("Allow", &[1, 2], 0), ("Replace", &[2], 1)]
    {
        let mut scene = hourly(json!({ "concurrencyPolicy": concurrency }));
        assert_eq!(
            scene.pass("1h").pass("1h").snapshots(),
            Vec::from_iter(left.iter().copied().map(at))
        );
        assert_eq!(scene.shows("consecutiveFailures"), failures);
        assert_eq!(scene.count_events("Warning SlotSkipped"), usize::from(concurrency == "Forbid"));
    }
    let mut scene = hourly(json!({ "concurrencyPolicy": "Replace" }));
    scene.pass("1h").edit("Snapshot", &at(1), json!({ "pin": true }));
    assert_eq!(scene.pass("1h").snapshots(), [at(1)]);

    let mut scene = hourly(json!({ "concurrencyPolicy": "Allow" }));
    for _ in 0..52 {
        scene.now += SignedDuration::from_hours(1);
        scene.perform(&scene.plan_schedules().concat()).unwrap();
    }
    assert_eq!(scene.created.len(), 50);
    assert_has(&scene.says("Stalled"), &["SnapshotStuck"]);
}

#[test]
fn a_snapshot_that_holds_up_later_ones_stalls_the_schedule() {
    for (phase, reason, patience) in [
        ("Pending", "PolicyNotReady", "1h"),
        ("Pending", "Queued", "25h"),
        ("Running", "Running", "25h"),
    ] {
        let mut scene = hourly(json!({}));
        scene.pass("1h").put("Snapshot", &at(1), json!({ "status": { "phase": phase } }));
        scene.set_ready("Snapshot", &at(1), "False", reason);
        assert_eq!(scene.settle().says("Stalled"), "");
        assert_eq!(scene.clone().pass("1h").says("Stalled").is_empty(), patience != "1h");
        assert_has(&scene.pass(patience).says("Stalled"), &["SnapshotStuck", &at(1), reason]);
        assert_eq!(scene.count_events("Warning SnapshotStuck"), 1);
        scene.remove("Snapshot", &at(1));
        assert_has(&scene.settle().says("Ready"), &["Scheduled"]);
    }
}

#[test]
fn each_picked_policy_and_repository_runs_and_fails_on_its_own() {
    let selector = json!({ "policySelector": { "matchLabels": { "tier": "gold" } } });
    let expression = json!({ "policyMatchExpr": "policy.metadata.labels['tier'] == 'gold' && !has(policy.spec.pinExpr)" });
    for choice in [selector, expression] {
        let mut scene = hourly(json!({}));
        scene.edit(SCHEDULE, "s", json!({ "policyRef": null }));
        scene.edit(SCHEDULE, "s", choice);
        let both = json!([{ "name": "main" }, { "name": "far" }]);
        scene.policy("db", json!({ "repository": null, "repositories": both }));
        scene.policy("off", json!({ "suspend": true }));
        for name in ["db", "off"] {
            scene.put(POLICY, name, json!({ "metadata": { "labels": { "tier": "gold" } } }));
        }
        scene.pass("1h").finish("main", "Succeeded").pass("1h");
        assert_eq!(
            scene.created,
            ["s-db-main-20260301010000", "s-db-far-20260301010000", "s-db-main-20260301020000"]
        );
        assert_eq!(scene.get("Snapshot", &scene.created[1])["spec"]["repository"]["name"], "far");
        for _ in 0..2 {
            scene.finish("far", "Failed").finish("main", "Succeeded").pass("1h");
        }
        assert_eq!(scene.shows("consecutiveFailures"), 2);
        assert_eq!(scene.finish("", "Succeeded").settle().shows("consecutiveFailures"), 0);
    }
}

#[test]
fn a_suspended_policy_is_skipped_and_a_failing_expression_spares_the_rest() {
    let mut scene = hourly(json!({}));
    scene.edit(POLICY, "app", json!({ "suspend": true }));
    assert_has(&scene.pass("1h").says("SlotSkipped"), &["PolicySuspended"]);
    scene.policy("db", json!({}));
    let expression = "policy.metadata.name == 'db' || int(policy.metadata.name) > 0";
    scene.edit(SCHEDULE, "s", json!({ "policyRef": null, "policyMatchExpr": expression }));
    assert_has(&scene.pass("1h").says("Stalled"), &["spec.policyMatchExpr", "app is left out"]);
    assert_eq!(scene.created, ["s-db-20260301020000"]);
}

#[test]
fn failures_are_counted_beyond_the_history_that_is_kept() {
    for (limit, left) in [(json!(0), 0), (json!(2), 2), (Value::Null, 10)] {
        let mut scene = hourly(json!({}));
        scene.edit(SCHEDULE, "s", json!({ "failedJobsHistoryLimit": limit }));
        scene.pass("1h").finish("", "Succeeded");
        for _ in 0..12 {
            scene.pass("1h").finish("", "Failed");
        }
        assert_eq!(
            scene.settle().snapshots(),
            Vec::from_iter([1].into_iter().chain(14 - left..14).map(at))
        );
        assert_eq!(scene.shows("consecutiveFailures"), 12);
        assert_eq!(scene.shows("lastSuccessfulSchedule")["snapshotRef"]["name"], at(1));
    }
}

#[test]
fn a_snapshot_that_escapes_its_deletion_loses_the_mark() {
    let mark = |scene: &mut Scene| {
        scene.settle().get("Snapshot", &at(1))["metadata"]["annotations"][PRUNED].clone()
    };
    let mut replacing = hourly(json!({ "concurrencyPolicy": "Replace" }));
    replacing.pass("1h").refuses = Some("010000");
    assert_ne!(mark(replacing.pass("1h")), Value::Null);
    assert_eq!(mark(replacing.finish("", "Failed")), Value::Null);

    let mut pruning = hourly(json!({}));
    pruning.edit(SCHEDULE, "s", json!({ "failedJobsHistoryLimit": 0 }));
    pruning.pass("1h").refuses = Some("010000");
    assert_ne!(mark(pruning.finish("", "Failed")), Value::Null);
    pruning.edit("Snapshot", &at(1), json!({ "pin": true }));
    assert_eq!(mark(&mut pruning), Value::Null);
}

#[test]
fn a_failed_snapshot_stays_while_its_data_is_the_newest_or_in_use() {
    let mut scene = hourly(json!({}));
    scene.edit(SCHEDULE, "s", json!({ "failedJobsHistoryLimit": 0 }));
    let mut run = |hour: u8, phase: &str, from: i64, patch: Value| {
        let mut source = saved("data", Timestamp::from_second(from).unwrap());
        merge(&mut source, &patch);
        let resolved = json!({ "repository": { "name": "main" }, "repositoryId": "store" });
        let status = json!({ "phase": phase, "resolved": resolved, "snapshots": [source] });
        scene.pass("1h").put("Snapshot", &at(hour), json!({ "status": status }));
        let mut paused = scene.clone();
        paused.set_ready("Repository", "main", "False", "AuthFailure");
        assert_eq!(paused.settle().snapshots(), scene.snapshots());
        scene.settle().snapshots()
    };
    assert_eq!(run(1, "Failed", 1, json!({})), [at(1)]);
    assert_eq!(run(2, "Failed", 2, json!({ "emptyStart": true })), [at(1), at(2)]);
    assert_eq!(run(3, "Failed", 3, json!({})), [at(3)]);
    assert_eq!(run(4, "Succeeded", 3, json!({ "reused": true })), [at(3), at(4)]);
    assert_eq!(run(5, "Succeeded", 5, json!({})), [at(3), at(4), at(5)]);

    // The backup that reuses it need not be the schedule's.
    scene.put("Snapshot", &at(4), json!({ "metadata": { "ownerReferences": null } }));
    assert_eq!(scene.settle().snapshots(), [at(3), at(4), at(5)]);
    scene.remove("Snapshot", &at(4));
    assert_eq!(scene.settle().snapshots(), [at(5)]);
}

#[test]
fn names_that_are_too_long_or_taken_still_give_one_snapshot_each() {
    let mut scene = Scene::new();
    let long = |end: &str| format!("{}.{}{end}", "n".repeat(226), "n".repeat(25));
    for name in [long("a"), long("b"), "s-app".into()] {
        scene.edit(
            SCHEDULE,
            &name,
            json!({ "policyRef": { "name": "app" }, "schedule": { "cron": "@hourly" } }),
        );
    }
    scene.edit(SCHEDULE, "s", json!({ "policySelector": {}, "schedule": { "cron": "@hourly" } }));
    assert_eq!(BTreeSet::from_iter(&scene.pass("1h").created).len(), 4);
    assert_eq!(scene.pass("1h").created.len(), 4, "each is known as its schedule's");
}

#[test]
fn a_refused_snapshot_is_reported_and_made_later_and_stops_no_other() {
    let mut scene = hourly(json!({}));
    scene.policy("db", json!({}));
    scene.edit(SCHEDULE, "s", json!({ "policyRef": null, "policySelector": {} }));
    scene.refuses = Some("app");
    assert_has(&scene.pass("1h").says("Ready"), &["CreationRefused"]);
    scene.refuses = None;
    assert_has(&scene.pass("1m").says("Ready"), &["Scheduled"]);
    assert_eq!(scene.created, ["s-db-20260301010000", "s-app-20260301010000"]);
}

#[test]
fn what_cannot_work_is_refused_by_name() {
    for (spec, field) in [
        (json!({ "policySelector": {} }), ""),
        (json!({ "policyRef": { "namespace": "other" } }), ".policyRef.namespace"),
        (json!({ "policyRef": null, "policyMatchExpr": "'yes'" }), ".policyMatchExpr"),
        (json!({ "schedule": { "cron": "often" } }), ".schedule.cron"),
        (
            json!({ "schedule": { "startingDeadlineSeconds": 0 } }),
            ".schedule.startingDeadlineSeconds",
        ),
    ] {
        let mut scene = hourly(json!({}));
        scene.settle().edit(SCHEDULE, "s", spec);
        assert_has(&scene.pass("1h").says("Stalled"), &[&format!("InvalidSpec: spec{field}: ")]);
        assert_eq!((scene.created.len(), scene.shows("nextRun")), (0, &Value::Null));
    }
}

/// Copies plan, die part-way or act much later, while Snapshots end and are deleted.
#[test]
fn every_slot_fires_exactly_once_under_crashes_and_stale_copies() {
    for seed in 0..25 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut scene = hourly(json!({ "concurrencyPolicy": "Allow", "jitter": "20m" }));
        scene.edit(SCHEDULE, "s", json!({ "failedJobsHistoryLimit": 0 }));
        let mut plans = Vec::new();
        for _ in 0..6 {
            scene.now += SignedDuration::from_hours(1);
            for _ in 0..8 {
                plans.push(scene.plan_schedules().concat());
                let plan = &plans[random.usize(plans.len().saturating_sub(12)..plans.len())];
                let _ = scene.perform(&plan[..random.usize(..=plan.len() + 2).min(plan.len())]);
                scene.finish(if random.bool() { "" } else { "none" }, "Failed");
                scene.now += SignedDuration::from_mins(4);
            }
            scene.settle().now -= SignedDuration::from_mins(32);
        }
        assert_eq!(scene.created, Vec::from_iter((1..=6).map(at)), "seed {seed}");
        assert_eq!(
            scene.finish("", "Failed").settle().shows("consecutiveFailures"),
            6,
            "seed {seed}"
        );
    }
}

#[test]
fn a_takeover_neither_loses_nor_repeats_a_slot_that_kopiur_hashed_to_another_minute() {
    let hours = SignedDuration::from_hours;
    for (offset, has_fired, expected) in
        [(20, false, 1), (-20, false, 1), (20, true, 0), (-20, true, 0)]
    {
        let mut scene = hourly(json!({ "cron": "H 2 * * *" }));
        let own: Timestamp =
            scene.settle().shows("nextSchedule")["at"].as_str().unwrap().parse().unwrap();
        let theirs = own + SignedDuration::from_mins(offset);
        let last = if has_fired { theirs } else { theirs - hours(24) };
        let left = json!({ "lastSchedule": { "at": last }, "nextSchedule": { "at": last + hours(24), "slot": null } });
        scene.put(SCHEDULE, "s", json!({ "status": left }));
        scene.now = theirs + SignedDuration::from_mins(1);
        assert_eq!(scene.settle().pass("2h").created.len(), expected, "{offset} {has_fired}");
    }
}
