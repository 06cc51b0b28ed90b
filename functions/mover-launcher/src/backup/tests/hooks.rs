use purser_mover_task::{Exec, HttpCall, Work};

use super::*;

const LAUNCH: [&str; 2] = ["create mailbox", "create Job"];

fn http(path: &str) -> Value {
    json!({ "httpRequest": { "url": format!("http://me:hunter2@app/{path}") } })
}

fn job(pod: &Value) -> Value {
    let pod = merged(json!({ "containers": [{ "name": "hook" }] }), pod);
    json!({ "runJob": { "timeout": "30s", "jobSpec": { "template": { "spec": pod } } } })
}

fn with(before: &[Value], after: &[Value]) -> Scene {
    Scene::new(&json!({ "hooks": { "beforeSnapshot": before, "afterSnapshot": after } }))
}

fn started(before: &[Value]) -> Scene {
    let mut scene = with(before, &[http("thaw"), http("tell")]);
    assert_eq!(scene.settle()[..2], ["create turn", "create hooks"]);
    scene
}

fn calls(scene: &Scene, path: &str) -> bool {
    matches!(pretend::work(&scene.seen.home), Some(Work::Http(call)) if call.url.ends_with(path))
}

/// Runs both after-hooks, the first of which must have been launched.
fn thaw(scene: &mut Scene) {
    assert!(calls(scene, "thaw") && scene.seen.home.ticket.is_none(), "{}", scene.state());
    scene.end(Outcome::HookRan);
    assert!(calls(scene, "tell"));
    assert_eq!(scene.end(Outcome::HookRan), ["delete mailbox", "delete hooks"]);
    assert!(!scene.is_open() && !json!(scene.status()).to_string().contains("hunter2"));
}

#[test]
fn hooks_surround_the_mover_and_carry_their_settings() {
    let exec = json!({ "workloadExec": {
        "podSelector": { "matchLabels": { "app": "db" } }, "container": "sql", "command": ["sync"], "timeout": "9s",
    } });
    let put = merged(http("put"), &json!({ "httpRequest": { "method": "put", "body": "text" } }));
    let mut scene = with(&[exec, put], &[http("thaw"), http("tell")]);
    let pod = |name: &str, app: &str, phase: &str| {
        from(json!({
            "metadata": { "name": name, "labels": { "app": app } }, "status": { "phase": phase },
            "spec": { "containers": [{ "name": "proxy" }, { "name": "sql" }] },
        }))
    };
    scene.seen.pods = vec![
        pod("a", "web", "Running"),
        pod("b", "db", "Pending"),
        pod("d", "db", "Running"),
        pod("c", "db", "Running"),
    ];
    scene.settle();
    let exec = Exec {
        pod: "c".into(),
        container: "sql".into(),
        command: vec!["sync".into()],
        timeout_seconds: 9,
    };
    assert_eq!(pretend::work(&scene.seen.home), Some(Work::Exec(exec)));
    assert_eq!(scene.created("Job")["metadata"]["labels"]["kopiur.home-operations.com/op"], "hook");
    scene.end(Outcome::HookRan);
    let (url, body) = ("http://me:hunter2@app/put".into(), Some("text".into()));
    let call = HttpCall { url, method: "PUT".into(), body, timeout_seconds: 300 };
    assert_eq!(pretend::work(&scene.seen.home), Some(Work::Http(call)));
    scene.end(Outcome::HookRan);
    scene.save();
    assert_eq!(scene.state(), "Running HookRunning");
    thaw(&mut scene);
    assert_eq!(scene.state(), "Succeeded SnapshotCreated");
    assert!(Conditions::is_true(&scene.status().conditions, "HooksSucceeded"));
}

#[test]
fn a_before_hook_that_fails_skips_all_but_the_after_hooks() {
    let unevaluable = merged(http("x"), &json!({ "whenExpr": "snapshot.tags['absent'] == 'x'" }));
    let podless = json!({ "workloadExec": { "podSelector": {}, "command": ["sync"] } });
    for (hook, must_fail) in
        [(http("x"), true), (job(&json!({})), true), (unevaluable, false), (podless, false)]
    {
        let mut scene = started(&[hook, http("skipped")]);
        if must_fail {
            scene.fail();
        }
        thaw(&mut scene);
        assert_eq!((scene.state(), &scene.status().job), ("Failed PreHookFailed".into(), &None));
        assert_eq!(scene.condition("HooksSucceeded").0, "PreHookFailed");
    }
}

#[test]
fn an_after_hook_that_fails_keeps_the_data_and_stops_no_other() {
    let mut scene = started(&[]);
    scene.save();
    scene.fail();
    assert!(calls(&scene, "tell"));
    scene.end(Outcome::HookRan);
    assert_eq!(
        (scene.state(), scene.status().snapshots.len()),
        ("Failed PostHookFailed".into(), 1)
    );
}

#[test]
fn a_hook_may_be_skipped_or_allowed_to_fail() {
    let skipped = merged(http("skipped"), &json!({ "whenExpr": "snapshot.name != 'first'" }));
    let lenient = merged(http("lenient"), &json!({ "httpRequest": { "continueOnFailure": true } }));
    let mut scene = started(&[skipped, lenient]);
    assert!(calls(&scene, "lenient"));
    scene.fail();
    scene.save();
    thaw(&mut scene);
    assert_eq!(scene.state(), "Succeeded SnapshotCreated");
    assert!(scene.condition("Ready").1.ends_with("spec.hooks.beforeSnapshot[1]: locked"));
}

#[test]
fn a_users_job_starts_only_once_it_is_seen_and_is_timed_from_then() {
    let mut scene = with(&[job(&json!({}))], &[]);
    assert!(scene.settle().ends_with(&["create Job", "apply Job"].map(String::from)));
    assert_eq!(scene.created("Job")["spec"]["suspend"], true);
    // As if purser had died in between.
    let suspend = |scene: &mut Scene, generation: i64| {
        let held = json!({ "metadata": { "generation": generation }, "spec": { "suspend": true }, "status": null });
        scene.seen.home.jobs[0] = from(merged(json!(scene.seen.home.jobs[0]), &held));
    };
    suspend(&mut scene, 1);
    scene.pass(3600);
    assert_eq!(
        (scene.settle(), scene.state()),
        (vec!["apply Job".into()], "Running HookRunning".into())
    );
    // A queue has suspended it again, and never starts it.
    suspend(&mut scene, 3);
    assert_eq!(scene.settle(), NOTHING);
    scene.pass(30);
    scene.settle();
    assert_eq!(scene.state(), "Failed PreHookFailed");
}

#[test]
fn a_hook_that_times_out_is_stopped_before_the_next_one() {
    let mut scene = started(&[job(&json!({}))]);
    scene.pass(29);
    assert_eq!(
        (scene.settle(), scene.timer),
        (vec![], Some(START + SignedDuration::from_secs(30)))
    );
    scene.pass(1);
    assert_eq!(scene.settle(), ["delete Job", "delete mailbox", "delete turn"]);
    // Its node is dead.
    scene.pass(60);
    assert_eq!(scene.settle(), LAUNCH);
    thaw(&mut scene);

    let mut scene = started(&[http("x")]);
    scene.hold_pod();
    scene.pass(600);
    scene.settle();
    assert!(scene.condition("HooksSucceeded").1.ends_with("did not end within 10m: no room"));
}

#[test]
fn a_hook_or_mover_that_the_api_server_refuses_does_not_keep_the_application_frozen() {
    for (before, reason) in [(vec![http("x")], "PreHookFailed"), (vec![], "MoverJobFailed")] {
        let mut scene = started(&before);
        (scene.seen.home.jobs, scene.seen.home.pods) = (vec![], vec![]);
        scene.refuse();
        scene.pass(600);
        scene.settle();
        thaw(&mut scene);
        assert!(
            scene.condition("Ready").0 == reason
                && scene.condition("Ready").1.ends_with("over quota")
        );
    }
}

#[test]
fn a_mover_on_a_dead_node_does_not_keep_the_application_frozen() {
    let mut scene = started(&[]);
    scene.seen.home.pods[0].metadata.deletion_timestamp = Some(Time(START));
    assert_eq!(scene.settle(), NOTHING);
    scene.pass(600);
    scene.settle();
    thaw(&mut scene);
    assert_eq!(scene.state(), "Failed MoverCannotStart");
}

#[test]
fn the_after_hooks_are_owed_though_the_snapshot_and_its_policy_are_deleted() {
    let mut scene = started(&[http("freeze"), http("skipped")]);
    scene.delete();
    scene.seen.policy = None;
    assert_eq!(scene.settle(), NOTHING);
    scene.seen.snapshot.meta.finalizers.as_mut().unwrap().push("foregroundDeletion".into());
    assert_eq!(scene.end(Outcome::HookRan), ["delete mailbox", "delete turn"]);
    scene.seen.snapshot.meta.finalizers.as_mut().unwrap().pop();
    assert_eq!(scene.settle(), LAUNCH);
    thaw(&mut scene);
    assert_eq!(scene.status().phase, Some(SnapshotPhase::Deleting));

    let mut scene = started(&[]);
    scene.delete();
    scene.seen.namespace.as_mut().unwrap().metadata.deletion_timestamp = Some(Time(START));
    scene.seen.home.pods.clear();
    assert!(!scene.settle().contains(&"create Job".into()));
    assert_eq!(scene.status().phase, Some(SnapshotPhase::Deleting));
}

#[test]
fn only_the_unchanged_policy_stands_in_for_a_lost_record() {
    let forge = |scene: &mut Scene| {
        let record = &mut scene.seen.hook_records.all[0];
        record.metadata.uid = Some("made again".into());
        let hooks = json!({ "afterSnapshot": [http("forged")] });
        record.data = Some([("hooks".into(), hooks.to_string())].into());
    };
    let mut scene = started(&[]);
    forge(&mut scene);
    scene.save();
    thaw(&mut scene);

    let mut scene = started(&[]);
    forge(&mut scene);
    scene.seen.policy.as_mut().unwrap().meta.generation = Some(2);
    assert!(!scene.save().contains(&"create Job".into()));
    assert_eq!(scene.state(), "Failed PostHookFailed");
}

#[test]
fn a_stalled_plan_cannot_take_the_record_from_a_snapshot_that_has_started() {
    let order = |scene: &Scene| {
        let plan = pretend::flattened(&scene.seen.plan(&MoverSettings::default(), scene.now));
        let of_record = |object: &purser_reconcile::Address| object.name.contains("hooks");
        Vec::from_iter(plan.iter().filter_map(|action| match action {
            Action::WriteStatus { .. } | Action::Confirm { .. } => Some("guard"),
            Action::PatchMetadata { object, .. } if of_record(object) => Some("mark"),
            Action::Delete { object, .. } if of_record(object) => Some("delete"),
            _ => None,
        }))
    };
    let mut scene = started(&[http("freeze")]);
    let status = &mut scene.seen.snapshot.status;
    (status.started_at, status.hooks, status.job) = (None, None, None);
    (scene.seen.home.jobs, scene.seen.home.pods) = Default::default();
    assert_eq!(order(&scene), ["mark", "guard"]);

    // A new Snapshot gets no status with its ticket.
    let mut new = with(&[http("freeze")], &[http("thaw"), http("tell")]);
    new.seen.hook_records = scene.seen.hook_records.clone();
    assert_eq!(order(&new), ["guard", "mark", "delete"]);

    // Both from Running, and from a Pending that needs no new status.
    let record = scene.seen.hook_records.all.clone();
    scene.seen.sites.clear();
    assert_eq!(order(&scene), ["guard", "mark", "delete"]);
    scene.settle();
    scene.seen.hook_records.all = record;
    assert_eq!(order(&scene), ["guard", "mark", "delete"]);
}

#[test]
fn a_record_whose_holder_has_gone_is_replaced() {
    let mut scene = with(&[http("freeze")], &[]);
    let mut left = started(&[]).seen.hook_records.all;
    left[0].metadata.labels = None;
    scene.seen.hook_records.all = left;
    assert_eq!(scene.settle()[1..3], ["delete hooks", "create hooks"]);
}

#[test]
fn a_privileged_job_needs_the_leave_of_its_namespace_before_anything_runs() {
    let mut scene = with(&[], &[job(&json!({ "hostNetwork": true }))]);
    assert_eq!(scene.settle(), NOTHING);
    assert_eq!(scene.condition("MoverPermitted").0, "PrivilegedMoverNotPermitted");
    let namespace = scene.seen.sites.get_mut("shop").unwrap().namespace.as_mut().unwrap();
    namespace.metadata.annotations =
        from(json!({ "kopiur.home-operations.com/privileged-movers": "true" }));
    scene.settle();
    // The namespace as the hook sees it has no such annotation.
    scene.save();
    assert_eq!(scene.state(), "Failed PostHookFailed");
}
