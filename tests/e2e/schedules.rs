//! The scheduler alone. No mover runs, so the tests write what the other functions would.

use jiff::{SignedDuration, Timestamp};
use purser_tests::*;

use crate::backup_fixture::Backups;
use crate::support::{bus_of, wait_until_idle};

const SCHEDULE: &str = "SnapshotSchedule";
const POLICY: &str = "SnapshotPolicy";
const SCHEDULER: [&str; 2] = ["watcher", "snapshot-scheduler"];

fn object(kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
    json!({
        "apiVersion": "kopiur.home-operations.com/v1alpha1",
        "kind": kind,
        "metadata": { "namespace": namespace, "name": name },
        "spec": spec,
    })
}

fn time(text: &Value) -> Timestamp {
    text.as_str().unwrap().parse().must()
}

async fn add_claim(stack: &TestStack, namespace: &str, name: &str) {
    let size = json!({ "requests": { "storage": "1Gi" } });
    let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": size });
    let claim = object("PersistentVolumeClaim", namespace, name, spec);
    stack.apply_object(merged(claim, json!({ "apiVersion": "v1" }))).await;
}

/// Applies the ClusterRepository `shared`, and makes it Ready.
async fn share(stack: &TestStack, changes: Value) {
    let spec = json!({
        "backend": { "filesystem": { "path": "/repo", "volume": { "pvc": { "name": "vault" } } } },
        "encryption": { "passwordSecretRef": { "name": "keys", "namespace": "default" } },
        "allowedNamespaces": { "selector": { "matchLabels": { "backups": "on" } } },
    });
    let repository = object("ClusterRepository", "", "shared", merged(spec, changes));
    let applied = stack.apply_object(repository).await;
    let ready = json!({
        "type": "Ready", "status": "True", "reason": "Connected", "message": "",
        "observedGeneration": applied["metadata"]["generation"],
        "lastTransitionTime": applied["metadata"]["creationTimestamp"],
    });
    let status = json!({ "status": { "uniqueId": "store", "conditions": [ready] } });
    stack.patch_status("ClusterRepository", "", "shared", status).await;
}

async fn let_in(stack: &TestStack, namespace: &str, label: &str) {
    stack.create_namespace(namespace).await;
    let labels = json!({ "metadata": { "labels": { "backups": label } } });
    stack.patch("Namespace", "", namespace, labels).await;
}

async fn add_policy(stack: &TestStack, namespace: &str, name: &str, changes: Value) -> Value {
    let shared = json!({ "repository": { "kind": "ClusterRepository", "name": "shared" } });
    let spec = merged(merged(Backups::policy_spec(), shared), changes);
    stack.apply_object(object(POLICY, namespace, name, spec)).await
}

async fn add_schedule(stack: &TestStack, namespace: &str, name: &str, policy: &str, when: Value) {
    let spec = json!({ "policyRef": { "name": policy }, "schedule": when });
    stack.apply_object(object(SCHEDULE, namespace, name, spec)).await;
}

/// Waits until the Ready condition's reason and message have `text`.
async fn wait_says(stack: &TestStack, object: (&str, &str, &str), text: &str) {
    let says = |it: &Value| condition(it, "Ready").is_some_and(|it| it.to_string().contains(text));
    stack.wait_for(object, text, says).await;
}

async fn snapshot_names(stack: &TestStack, namespace: &str) -> anyhow::Result<Vec<String>> {
    let all = stack.cluster().list("Snapshot", namespace).await?;
    let staying = all.iter().filter(|it| it["metadata"]["deletionTimestamp"].is_null());
    Ok(staying.map(|it| it["metadata"]["name"].as_str().unwrap().to_owned()).collect())
}

/// Makes a Succeeded Snapshot of `policy`, that ended `age` hours before the policy was made.
async fn add_backup(stack: &TestStack, policy: &Value, name: &str, age: i64) {
    let meta = &policy["metadata"];
    let (namespace, policy) = (meta["namespace"].as_str().unwrap(), meta["name"].as_str().unwrap());
    let mut snapshot =
        object("Snapshot", namespace, name, json!({ "policyRef": { "name": policy } }));
    if policy.len() <= 63 {
        snapshot["metadata"]["labels"] = json!({ "kopiur.home-operations.com/config": policy });
    }
    stack.cluster().create(&snapshot).await.must();
    let at = time(&meta["creationTimestamp"]) - SignedDuration::from_hours(age);
    let identity = json!({ "username": policy, "hostname": namespace, "sourcePath": "/pvc/data" });
    let status = json!({
        "phase": "Succeeded",
        "resolved": {
            "repository": { "kind": "ClusterRepository", "name": "shared" },
            "repositoryId": "store", "policy": policy, "policyUID": meta["uid"],
        },
        "snapshots": [{
            "kopiaSnapshotID": name, "identity": identity,
            "startTime": at, "endTime": at, "files": 1, "sizeBytes": 1,
        }],
    });
    stack.patch_status("Snapshot", namespace, name, json!({ "status": status })).await;
}

/// Each change reaches the policy that it concerns, whatever was changed.
async fn policies_follow_what_they_depend_on(stack: &TestStack) {
    let (old, young) = ((POLICY, "east", "app"), (POLICY, "west", "app"));
    let same = json!({ "identity": { "hostname": "both" }, "sources": [{ "pvcSelector": {} }] });
    for (namespace, label) in [("east", "off"), ("west", "on")] {
        let_in(stack, namespace, label).await;
        add_claim(stack, namespace, "data").await;
        add_policy(stack, namespace, "app", same.clone()).await;
    }
    wait_says(stack, old, "NamespaceNotAllowed").await;
    wait_says(stack, young, "backs up as app@both:/pvc/data").await;
    add_claim(stack, "west", "logs").await;
    wait_says(stack, young, "the first of 2 volumes").await;
    let_in(stack, "east", "on").await;
    wait_says(stack, young, "SnapshotPolicy east/app already backs up").await;
    stack.delete(POLICY, "east", "app").await;
    wait_says(stack, young, "Reconciled").await;

    // A name that fits no label.
    let long = "n".repeat(253);
    let policy =
        add_policy(stack, "east", &long, json!({ "retention": { "keepLatest": 1 } })).await;
    wait_says(stack, (POLICY, "east", &long), "Reconciled").await;
    add_backup(stack, &policy, "older", 2).await;
    add_backup(stack, &policy, "newer", 1).await;
    eventually_eq("pruning", ["newer"], async || snapshot_names(stack, "east").await).await;

    add_schedule(stack, "west", "daily", "app", json!({ "cron": "H 2 1 1 *" })).await;
    wait_says(stack, (SCHEDULE, "west", "daily"), "by the clock of UTC").await;
    let defaults = json!({
        "scheduleDefaults": { "timezone": "Asia/Tokyo" }, "identityDefaults": { "usernameExpr": "'new'" },
    });
    share(stack, defaults).await;
    wait_says(stack, (SCHEDULE, "west", "daily"), "by the clock of Asia/Tokyo").await;
    wait_says(stack, young, "it keeps app@both").await;
    let next = stack.get(SCHEDULE, "west", "daily").await["status"]["nextRun"].clone();
    assert_eq!(time(&next).strftime("%m-%d %H").to_string(), "12-31 17");
    for (kind, reason) in [(SCHEDULE, "Scheduled"), (POLICY, "IdentityTaken")] {
        let tells = |it: &Value| it["involvedObject"]["kind"] == kind && it["reason"] == reason;
        let is_told = async || Ok(stack.list("Event", "west").await.iter().any(tells));
        eventually_eq(&format!("the Event {reason}"), true, is_told).await;
    }
}

#[tokio::test]
async fn two_copies_keep_policies_and_fire_a_slot_once_and_on_time_across_a_wipe() {
    let stack = &TestStack::start(&[Part::Crds, Part::Nats]).await;
    let copies = [stack.purser(&SCHEDULER), stack.purser(&["snapshot-scheduler"])];
    for copy in &copies {
        copy.start().await.must();
    }
    share(stack, json!({})).await;
    policies_follow_what_they_depend_on(stack).await;

    let both = json!({ "policyRef": { "name": "a" }, "policySelector": {}, "schedule": { "cron": "@daily" } });
    let refused =
        stack.cluster().create(&object(SCHEDULE, "west", "both", both)).await.unwrap_err();
    assert!(format!("{refused:#}").contains("set exactly one of policyRef"), "{refused:#}");

    // Far enough ahead that the wipe is over. Then nothing but the timer can wake the schedule.
    let soon = Timestamp::now() + SignedDuration::from_secs(80);
    let cron = soon.strftime("%M %H * * *").to_string();
    add_schedule(stack, "west", "soon", "app", json!({ "cron": cron, "timezone": "UTC" })).await;
    let schedule = (SCHEDULE, "west", "soon");
    let waiting =
        stack.wait_for(schedule, "a slot", |it| it["status"]["nextRun"].is_string()).await;
    let slot = time(&waiting["status"]["nextRun"]);
    stack.nats().wipe().await.must();
    let fired =
        stack.wait_for(schedule, "a run", |it| it["status"]["lastSchedule"].is_object()).await;
    let name = format!("soon-{}", slot.strftime("%Y%m%d%H%M00"));
    let child = stack.get("Snapshot", "west", &name).await;
    let delay = time(&child["metadata"]["creationTimestamp"]).duration_since(slot).as_secs();
    println!("the slot fired after {delay} s");
    assert!((0..20).contains(&delay), "{delay} s late");
    assert_eq!(child["metadata"]["ownerReferences"][0]["uid"], fired["metadata"]["uid"]);
    assert_eq!(time(&fired["status"]["nextRun"]), slot + SignedDuration::from_hours(24));

    // After another wipe every event comes again, and finds the slot's Snapshot gone.
    stack.patch("Snapshot", "west", &name, json!({ "metadata": { "finalizers": null } })).await;
    stack.delete("Snapshot", "west", &name).await;
    stack.wait_for(schedule, "no run", |it| it["status"]["active"].is_null()).await;
    wait_until_idle(&bus_of(stack).await).await;
    let objects = async || [stack.list(SCHEDULE, "").await, stack.list(POLICY, "").await];
    let before = objects().await;
    stack.nats().wipe().await.must();
    let bus = bus_of(stack).await;
    let timers = purser_events::subject::timer("snapshot-scheduler", purser_events::subject::ANY);
    eventually_eq("both timers", 2, async || {
        Ok(bus.scan(vec![timers.clone()], 0).await?.next_page().await?.map_or(0, |page| page.len()))
    })
    .await;
    wait_until_idle(&bus).await;
    assert_eq!(snapshot_names(stack, "west").await.must(), [""; 0]);
    assert_eq!(objects().await, before);
}

#[tokio::test]
async fn schedules_that_are_read_together_each_see_their_own_snapshots() {
    let stack = &TestStack::start(&[Part::Crds, Part::Nats]).await;
    share(stack, json!({})).await;
    let_in(stack, "shop", "on").await;
    add_claim(stack, "shop", "data").await;
    let names = Vec::from_iter((0..12).map(|index| format!("app-{index}")));
    for name in &names {
        add_policy(stack, "shop", name, json!({})).await;
        let when = json!({ "cron": "0 0 29 2 *", "runOnCreate": true });
        add_schedule(stack, "shop", name, name, when).await;
    }
    // Every other one finds the name of its Snapshot taken.
    let mut plain_names = Vec::new();
    for (index, name) in names.iter().enumerate() {
        let made = time(&stack.get(SCHEDULE, "shop", name).await["metadata"]["creationTimestamp"]);
        plain_names.push(format!("{name}-{}", made.strftime("%Y%m%d%H%M%S")));
        if index % 2 == 1 {
            let spec = json!({ "policyRef": { "name": "other" } });
            stack.apply_object(object("Snapshot", "shop", &plain_names[index], spec)).await;
        }
    }
    let purser = stack.purser(&SCHEDULER);
    purser.start().await.must();
    let has_fired = |it: &Value| it["status"]["lastSchedule"].is_object();
    for name in &names {
        stack.wait_for((SCHEDULE, "shop", name), "a run", has_fired).await;
    }
    wait_until_idle(&bus_of(stack).await).await;
    for (index, name) in names.iter().enumerate() {
        let status = &stack.get(SCHEDULE, "shop", name).await["status"];
        let made = status["lastSchedule"]["snapshotRef"]["name"].as_str().unwrap();
        assert_eq!(
            (made == plain_names[index], &status["active"]),
            (index % 2 == 0, &json!([made]))
        );
        assert_eq!(stack.get("Snapshot", "shop", made).await["spec"]["policyRef"]["name"], **name);
    }
    assert_eq!(snapshot_names(stack, "shop").await.must().len(), 18);
}

#[tokio::test]
#[ignore = "is slow"]
async fn slow_five_hundred_schedules_fire_at_once_among_five_thousand_snapshots() {
    let stack = &TestStack::start(&[Part::Crds, Part::Nats]).await;
    let namespaces = Vec::from_iter((0..50).map(|index| format!("team-{index}")));
    share(stack, json!({})).await;
    let fill = async |namespace: &String| {
        let_in(stack, namespace, "on").await;
        add_claim(stack, namespace, "data").await;
        for name in (0..10).map(|index| format!("app-{index}")) {
            let keep = json!({ "retention": { "keepLatest": 10 } });
            let policy = add_policy(stack, namespace, &name, keep).await;
            for age in 0..10 {
                add_backup(stack, &policy, &format!("{name}-old-{age}"), age).await;
            }
        }
    };
    for some in namespaces.chunks(5) {
        futures::future::join_all(some.iter().map(fill)).await;
    }
    let (purser, started) = (stack.purser(&SCHEDULER), Timestamp::now());
    purser.start().await.must();
    let wait_all = async |kind: &str, wanted: fn(&Value) -> bool| {
        for namespace in &namespaces {
            let check = async || {
                let all = stack.cluster().list(kind, namespace).await?;
                ensure!(
                    all.iter().filter(|it| wanted(&it["status"])).count() == 10,
                    "in {namespace}"
                );
                Ok(())
            };
            purser_stack::wait::within(std::time::Duration::from_secs(900), kind, check)
                .await
                .must();
        }
    };
    wait_all(POLICY, |it| it["retention"]["activeSnapshotCount"] == 10).await;
    println!(
        "500 policies took up their Snapshots in {:#}",
        Timestamp::now().duration_since(started)
    );

    // A schedule that is made after the slot would wait for a day.
    let cron =
        (Timestamp::now() + SignedDuration::from_secs(150)).strftime("%M %H * * *").to_string();
    for namespace in &namespaces {
        for name in (0..10).map(|index| format!("app-{index}")) {
            add_schedule(stack, namespace, &name, &name, json!({ "cron": cron })).await;
        }
    }
    wait_all(SCHEDULE, |it| it["lastSchedule"].is_object()).await;
    let slot = time(&stack.get(SCHEDULE, "team-0", "app-0").await["status"]["lastSchedule"]["at"]);
    let all = stack.list("Snapshot", "").await;
    let last = all.iter().map(|it| time(&it["metadata"]["creationTimestamp"])).max().unwrap();
    println!("the last of 500 fired after {:#}", last.duration_since(slot));
    assert_eq!(all.len(), 5500);
}
