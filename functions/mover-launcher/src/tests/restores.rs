//! The plans of Restores, stepped through a pretended cluster.

mod handshake;
mod populating;
mod sources;
mod targets;
mod world;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use purser_backup_api::restore::RestorePhase;
use purser_backup_api::{
    AnyRepository, Consumer, MoverSettings, RepositoryKey, Restore, Snapshot, SnapshotPolicy,
};
use purser_mover_runs::{Runs, Site, pretend};
use purser_mover_task::{ErrorClass, Failure, Find, Handle, Identity, Operation, Outcome, Report};
use purser_reconcile::{Action, Conditions, Custom, Stored};
use serde_json::{Value, json};

use crate::restore::once::Observed;
use crate::restore::source::Surroundings;
use crate::volume::Volume;

const NOTHING: [&str; 0] = [];
const START: Timestamp = Timestamp::UNIX_EPOCH;

fn seconds(count: i64) -> Timestamp {
    START + SignedDuration::from_secs(count)
}

fn from_json<T: k8s_openapi::serde::de::DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn merged(mut base: Value, changes: &Value) -> Value {
    json_patch::merge(&mut base, changes);
    base
}

fn stored<K: Custom>(name: &str, spec: &Value, status: &Value) -> Stored<K> {
    let metadata = json!({
        "namespace": "shop", "name": name, "uid": name, "generation": 1, "creationTimestamp": START,
    });
    Stored::decode(&json!({ "metadata": metadata, "spec": spec, "status": status }).to_string())
        .unwrap()
}

/// A Repository of `home`, as the namespace `shop` sees it. Its id is its name.
fn site(home: &str, name: &str, secrets_in: &[&str]) -> (RepositoryKey, Option<Site>) {
    let spec = json!({
        "backend": { "filesystem": { "path": "/repo", "volume": { "nfs": { "server": "nas", "path": "/x" } } } },
        "encryption": { "passwordSecretRef": { "name": "keys" } },
    });
    let ready = Conditions::new(&[], 1, START).ready("Fine", "").to_vec();
    let status = json!({ "uniqueId": name, "resolvedCredentialVersion": "1", "conditions": ready });
    let mut repository = stored(name, &spec, &status);
    repository.meta.namespace = Some(home.into());
    let mut site = Site::new(AnyRepository::Namespaced(repository), "shop", Consumer::default());
    site.namespace = from_json(json!({ "metadata": { "name": "shop" } }));
    for namespace in secrets_in {
        let metadata = json!({ "name": "keys", "namespace": namespace, "resourceVersion": "1" });
        site.note_secret(from_json(
            json!({ "metadata": metadata, "data": { "KOPIA_PASSWORD": "eA==" } }),
        ));
    }
    (site.repository.key(), Some(site))
}

fn policy(changes: &Value) -> Stored<SnapshotPolicy> {
    let spec =
        json!({ "repository": { "name": "main" }, "sources": [{ "pvc": { "name": "data" } }] });
    stored("app", &merged(spec, changes), &json!({}))
}

fn saved(id: &str, claim: &str, end: i64) -> Value {
    json!({
        "pvc": claim, "kopiaSnapshotID": id, "files": 1, "sizeBytes": 1,
        "identity": { "username": "app", "hostname": "shop", "sourcePath": format!("/pvc/{claim}") },
        "startTime": "1970-01-01T00:00:00.123456789Z", "endTime": seconds(end),
    })
}

fn snapshot(changes: &Value) -> Stored<Snapshot> {
    let status = json!({
        "phase": "Succeeded",
        "resolved": { "repository": { "name": "main" }, "repositoryId": "main" },
        "snapshots": [saved("k1", "data", 1)],
    });
    stored("first", &json!({}), &merged(status, changes))
}

fn surroundings() -> Surroundings {
    Surroundings {
        namespace: "shop".into(),
        snapshot: Some(snapshot(&json!({}))),
        policy: Some(policy(&json!({}))),
        sites: [site("shop", "main", &["shop"])].into(),
        ..Surroundings::default()
    }
}

fn claim(name: &str, changes: &Value) -> PersistentVolumeClaim {
    from_json(merged(json!({ "metadata": { "name": name, "namespace": "shop" } }), changes))
}

fn from_policy() -> Value {
    json!({ "fromPolicy": { "name": "app" } })
}

fn from_snapshot() -> Value {
    json!({ "snapshotRef": { "name": "first" } })
}

/// The Restore `back`, which makes the claim `data`.
fn scene(source: &Value, changes: &Value) -> Observed {
    let spec =
        json!({ "source": source, "target": { "pvc": { "name": "data", "capacity": "1Gi" } } });
    Observed {
        restore: stored("back", &merged(spec, changes), &json!({})),
        runs: Runs::default(),
        around: surroundings(),
        volume: Volume { name: "data".into(), ..Volume::default() },
        writers: Vec::new(),
        readers: Vec::new(),
    }
}

fn edit(restore: &mut Stored<Restore>, changes: &Value) {
    restore.spec = Ok(from_json(merged(json!(restore.spec.as_ref().unwrap()), changes)));
    restore.meta.generation = Some(restore.generation() + 1);
}

fn new_uid() -> String {
    static UIDS: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    format!("{:036}", UIDS.fetch_add(1, std::sync::atomic::Ordering::Relaxed))
}

fn perform(action: &Action, restore: &mut Stored<Restore>, runs: &mut Runs) {
    pretend::perform(runs, action, &new_uid()).unwrap();
    if let Action::WriteStatus { status, .. } = action {
        restore.status = from_json(status.clone());
    }
}

/// Plans until only timers are left, and returns all that was planned.
fn settle(scene: &mut Observed, second: i64) -> Vec<Action> {
    let mut all = Vec::new();
    for _ in 0..20 {
        let plan = scene.plan(&MoverSettings::default(), seconds(second));
        assert!(!pretend::deletes_unguarded(&plan), "{plan:?}");
        let actions = pretend::unrefused(&plan);
        actions.iter().for_each(|action| perform(action, &mut scene.restore, &mut scene.runs));
        all.extend(plan);
        if actions.iter().all(|action| matches!(action, Action::SetTimer { .. })) {
            return all;
        }
    }
    panic!("it never settles: {all:#?}");
}

/// What is done to claims and Jobs.
fn deeds(plan: &[Action]) -> Vec<String> {
    let all = pretend::unrefused(plan).into_iter().map(|action| pretend::describe(&action));
    all.filter(|it| ["Job", "Claim", "metadata"].iter().any(|end| it.ends_with(end))).collect()
}

fn finish(runs: &mut Runs, result: Result<Outcome, Failure>) {
    pretend::end_jobs(runs, if result.is_ok() { "Complete" } else { "Failed" });
    let (outcome, failure) = (result.clone().ok(), result.err());
    pretend::report(runs, &Report { attempts: 1, outcome, failure, ..Report::default() }).unwrap();
}

fn found(id: &str) -> Result<Outcome, Failure> {
    let identity =
        Identity { username: "app".into(), hostname: "shop".into(), path: "/pvc/data".into() };
    Ok(Outcome::Found(Handle { id: id.into(), identity, start_time: seconds(id.len() as i64) }))
}

fn missing() -> Result<Outcome, Failure> {
    Ok(Outcome::Missing { similar: Vec::new() })
}

fn restored() -> Result<Outcome, Failure> {
    Ok(Outcome::Restored { files: 1, bytes: 1 })
}

fn outage() -> Result<Outcome, Failure> {
    Err(Failure::new(ErrorClass::RepositoryUnavailable, "down"))
}

fn search_of(runs: &Runs) -> Find {
    let Operation::Find(find) = pretend::task(runs).unwrap().operation else { panic!() };
    find
}

fn write_of(runs: &Runs) -> purser_mover_task::Restore {
    let Operation::Restore(restore) = pretend::task(runs).unwrap().operation else { panic!() };
    restore
}

fn reason(restore: &Stored<Restore>) -> &str {
    &Conditions::find(&restore.status.work.conditions, "Ready").unwrap().reason
}

fn message(restore: &Stored<Restore>) -> &str {
    &Conditions::find(&restore.status.work.conditions, "Ready").unwrap().message
}

fn holds(restore: &Stored<Restore>, condition: &str) -> bool {
    Conditions::is_true(&restore.status.work.conditions, condition)
}
