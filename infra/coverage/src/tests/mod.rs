//! A cluster as a list of objects, to judge.

mod backups;
mod copies;
mod output;

use jiff::{SignedDuration, Timestamp};
use prometheus_client::registry::Registry;
use purser_backup_api::upkeep::place_of;
use purser_backup_api::{AnyRepository, Repository};
use purser_mover_runs::digest;
use purser_reconcile::Stored;
use serde_json::{Value, from_value, json};

use crate::metrics::Reading;
use crate::observe::{Observed, Surroundings};
use crate::report::{Context, Level, Limits, Report, State, Volume};
use crate::workloads::Workloads;
use crate::{Metrics, UNPROTECTED, judge, page, table};

const NOW: Timestamp = Timestamp::constant(1_900_000_000, 0);
const POLICY: &str = "SnapshotPolicy";
const MIRROR: &str = "RepositoryReplication";

fn ago(hours: i64) -> Timestamp {
    NOW - SignedDuration::from_hours(hours)
}

fn merge(base: &mut Value, changes: Value) {
    match changes {
        Value::Object(changes) if base.is_object() => {
            changes.into_iter().for_each(|(key, change)| merge(&mut base[key], change));
            base.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        }
        other => *base = other,
    }
}

fn condition(kind: &str, status: &str, reason: &str) -> Value {
    json!({
        "type": kind, "status": status, "reason": reason, "message": "so it says",
        "observedGeneration": 1, "lastTransitionTime": NOW,
    })
}

fn bucket(name: &str) -> Value {
    json!({ "s3": { "bucket": name } })
}

fn on_claim(name: &str) -> Value {
    json!({ "filesystem": { "path": "/repo", "volume": { "pvc": { "name": name } } } })
}

fn repository_spec(backend: Value) -> Value {
    json!({ "backend": backend, "encryption": { "passwordSecretRef": { "name": "keys" } } })
}

fn source(claim: &str) -> Value {
    json!({ "pvc": claim, "sourcePath": format!("/pvc/{claim}") })
}

fn saved(claim: &str, hours: i64) -> Value {
    json!({
        "kopiaSnapshotID": "k", "startTime": ago(hours), "endTime": ago(hours), "files": 3,
        "sizeBytes": 9,
        "identity": { "username": "app", "hostname": "shop", "sourcePath": format!("/pvc/{claim}") },
    })
}

#[derive(Clone)]
struct Cluster(Vec<Value>);

impl Cluster {
    /// The claim `data`, and the scheduled policy `app` that backs it up into `main`.
    fn new() -> Self {
        let pin = json!({
            "repository": { "name": "main" }, "repositoryId": "id-main", "username": "app",
            "hostname": "shop",
        });
        let resolved = json!({
            "identity": saved("data", 0)["identity"], "repositories": [pin],
            "sources": [source("data")],
        });
        let policy = json!({
            "spec": { "repository": { "name": "main" }, "sources": [{ "pvc": { "name": "data" } }] },
            "status": { "resolved": resolved, "conditions": [condition("Ready", "True", "Fine")] },
        });
        let schedule =
            json!({ "policyRef": { "name": "app" }, "schedule": { "cron": "0 2 * * *" } });
        (Self(Vec::new()).claim("data", json!({})).repository("main", bucket("near")))
            .set(POLICY, "app", policy)
            .set("SnapshotSchedule", "nightly", json!({ "spec": schedule }))
    }

    /// Makes the object in `shop`, or merges `changes` into it.
    fn set(mut self, kind: &str, name: &str, changes: Value) -> Self {
        let at = self.0.iter().position(|it| it["kind"] == kind && it["metadata"]["name"] == name);
        let metadata = json!({
            "namespace": "shop", "name": name, "uid": name, "generation": 1,
            "creationTimestamp": ago(1000),
        });
        let mut object =
            at.map_or(json!({ "kind": kind, "metadata": metadata }), |at| self.0.remove(at));
        merge(&mut object, changes);
        self.0.push(object);
        self
    }

    fn without(mut self, kind: &str) -> Self {
        self.0.retain(|it| it["kind"] != kind);
        self
    }

    fn claim(self, name: &str, metadata: Value) -> Self {
        self.set("PersistentVolumeClaim", name, json!({ "metadata": metadata }))
    }

    fn status(self, kind: &str, name: &str, status: Value) -> Self {
        self.set(kind, name, json!({ "status": status }))
    }

    fn spec(self, kind: &str, name: &str, spec: Value) -> Self {
        self.set(kind, name, json!({ "spec": spec }))
    }

    fn repository(self, name: &str, backend: Value) -> Self {
        let ready = condition("Ready", "True", "Connected");
        let status = json!({ "uniqueId": format!("id-{name}"), "conditions": [ready] });
        let object = json!({ "spec": repository_spec(backend), "status": status });
        self.set("Repository", name, object)
    }

    /// The Snapshot is named `REPOSITORY-HOURS`.
    fn backup_of(self, claim: &str, repository: &str, hours: i64) -> Self {
        let resolved = json!({
            "repository": { "name": repository }, "repositoryId": format!("id-{repository}"),
            "sources": [source(claim)],
        });
        let status = json!({
            "phase": "Succeeded", "startedAt": ago(hours), "timing": { "endTime": ago(hours) },
            "resolved": resolved, "snapshots": [saved(claim, hours)],
        });
        let object = json!({ "spec": { "policyRef": { "name": "app" } }, "status": status });
        self.set("Snapshot", &format!("{repository}-{hours}"), object)
    }

    fn backup(self, hours: i64) -> Self {
        self.backup_of("data", "main", hours)
    }

    fn checked(self, changes: Value) -> Self {
        let mut results = json!({
            "repository": { "name": "main" }, "volumes": ["/pvc/data"],
            "subject": digest("Repository shop/main id-main app@shop:"),
        });
        merge(&mut results, changes);
        self.status(POLICY, "app", json!({ "verification": [results] }))
    }

    fn mirrored(self, destination: Value, hours: i64) -> Self {
        let metadata = json!({ "namespace": "shop", "name": "far" });
        let like = json!({ "metadata": metadata, "spec": repository_spec(destination.clone()) });
        let like =
            AnyRepository::Namespaced(Stored::<Repository>::decode(&like.to_string()).unwrap());
        let subject = digest(&format!("id-main {}", place_of(&like.store().unwrap())));
        let spec = json!({
            "sourceRef": { "name": "main" }, "destination": destination,
            "schedule": { "cron": "0 5 * * *" },
        });
        let status = json!({ "subject": subject, "lastReplicated": ago(hours) });
        self.set(MIRROR, "far", json!({ "spec": spec, "status": status }))
    }

    fn observed(&self) -> Observed {
        let (mut it, mut around) = (Observed::default(), Surroundings::default());
        let mut workloads = Workloads::default();
        let (snapshots, rest): (Vec<_>, Vec<_>) =
            self.0.iter().cloned().partition(|it| it["kind"] == "Snapshot");
        for object in rest.into_iter().chain(snapshots) {
            let (text, kind) = (object.to_string(), object["kind"].as_str().unwrap().to_owned());
            match kind.as_str() {
                "PersistentVolumeClaim" => it.add_claim(from_value(object).unwrap()),
                "Namespace" => around.add_namespace(from_value(object).unwrap()),
                "Repository" => {
                    it.repositories.push(AnyRepository::Namespaced(Stored::decode(&text).unwrap()));
                }
                POLICY => it.add_policy(Stored::decode(&text).unwrap()),
                MIRROR => it.replications.push(Stored::decode(&text).unwrap()),
                "SnapshotSchedule" => around.add_schedule(Stored::decode(&text).unwrap()),
                "Snapshot" => it.backups.add(&Stored::decode(&text).unwrap(), &it.policies),
                "Pod" => workloads.add_pod(&from_value(object).unwrap()),
                kind => workloads.add(kind, &from_value(object).unwrap()),
            }
        }
        Observed { surroundings: Some(Surroundings { workloads: Some(workloads), ..around }), ..it }
    }

    /// The limits are in hours.
    fn report(&self, max_age: Option<i64>, max_verify_age: Option<i64>) -> Report {
        let limits = Limits {
            max_age_seconds: max_age.map(|it| it * 3600),
            max_verify_age_seconds: max_verify_age.map(|it| it * 3600),
        };
        let contexts = vec![Context { name: "home".into(), error: None, warnings: vec![] }];
        let volumes = judge::volumes(&self.observed(), "home", limits, NOW);
        let mut report = Report { time: NOW, limits, contexts, volumes };
        report.sort();
        report
    }

    fn volume(&self, claim: &str) -> Volume {
        self.report(None, None).volumes.into_iter().find(|it| it.claim == claim).unwrap()
    }

    fn last_backup(&self, claim: &str) -> Option<Timestamp> {
        self.volume(claim).backup.map(|it| it.at)
    }

    #[track_caller]
    fn expect(&self, state: State, note: &str) -> Volume {
        let volume = self.volume("data");
        let notes = volume.notes.join("; ");
        let says = if note.is_empty() { notes.is_empty() } else { notes.contains(note) };
        assert!(volume.state == state && says, "{volume:#?}");
        volume
    }
}
