//! The plan of a Snapshot, stepped through a pretended cluster.

mod gates;
mod hooks;
mod movers;
mod staging;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use purser_backup_api::snapshot::SnapshotPhase;
use purser_backup_api::{AnyRepository, Consumer};
use purser_mover_runs::{Runs, Site, pretend};
use purser_mover_task::{Backup, ErrorClass, Failure, Operation, Outcome, Report, Saved};
use purser_reconcile::Custom;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::csi::Served;
use super::*;
use crate::volume::Volume;

const START: Timestamp = Timestamp::constant(1_000_000, 0);
const NOTHING: [&str; 0] = [];

fn from<T: DeserializeOwned>(value: Value) -> T {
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
    let object = json!({ "metadata": metadata, "spec": spec, "status": status });
    Stored::decode(&object.to_string()).unwrap()
}

fn secret(namespace: &str, version: &str) -> Secret {
    let metadata = json!({ "name": "keys", "namespace": namespace, "resourceVersion": version });
    from(json!({ "metadata": metadata, "data": { "KOPIA_PASSWORD": "eA==" } }))
}

fn ready() -> Value {
    json!(Conditions::new(&[], 1, START).ready("Fine", "").to_vec())
}

/// Of the Repository `main`, with `changes` to its spec.
fn site(namespace: &str, changes: &Value) -> Site {
    let spec = json!({
        "backend": { "filesystem": { "path": "/repo", "volume": { "pvc": { "name": "vault" } } } },
        "encryption": { "passwordSecretRef": { "name": "keys" } },
    });
    let status =
        json!({ "uniqueId": "abc", "resolvedCredentialVersion": "1", "conditions": ready() });
    let repository = AnyRepository::Namespaced(stored("main", &merged(spec, changes), &status));
    let mut site = Site::new(repository, namespace, Consumer::default());
    site.namespace = from(json!({ "metadata": { "name": namespace, "uid": namespace } }));
    site.claim = Some(PersistentVolumeClaim::default());
    site.note_secret(secret("shop", "1"));
    site
}

/// A bound ReadWriteOnce claim of the driver `disks`.
fn volume(namespace: &str, name: &str) -> Volume {
    let claim = json!({
        "metadata": { "namespace": namespace, "name": name, "uid": name },
        "spec": {
            "accessModes": ["ReadWriteOnce"], "storageClassName": "fast",
            "resources": { "requests": { "storage": "1Gi" } },
        },
        "status": { "phase": "Bound", "capacity": { "storage": "2Gi" } },
    });
    let bound =
        json!({ "metadata": {}, "spec": { "csi": { "driver": "disks", "volumeHandle": name } } });
    Volume { name: name.into(), claim: from(claim), bound: from(bound), ..Volume::default() }
}

fn served(group: &str, kind: &'static str) -> Served {
    let classes = from(json!([{ "metadata": { "name": "only" }, "driver": "disks" }]));
    Served { api_version: format!("{group}/v1"), kind, classes }
}

fn two_claims() -> Value {
    json!([{ "pvc": { "name": "data" } }, { "pvc": { "name": "logs" } }])
}

/// The Snapshot `first` of the policy `app`, with the claims `data` and `logs`.
struct Scene {
    seen: Observed,
    now: Timestamp,
    /// Every action so far, but for writes of the Snapshot and grants of rights.
    done: Vec<Action>,
    timer: Option<Timestamp>,
}

impl Scene {
    /// `changes` are to a policy that reads `data` directly.
    fn new(changes: &Value) -> Self {
        let spec = json!({ "policyRef": { "name": "app" } });
        let mut seen = Observed::bare(stored("first", &spec, &json!({})));
        let policy = json!({
            "repository": { "name": "main" }, "copyMethod": "Direct",
            "sources": [{ "pvc": { "name": "data" } }],
        });
        let pin =
            json!({ "repository": { "name": "main" }, "username": "app", "hostname": "shop" });
        let resolved = json!({ "identity": pin, "repositories": [pin] });
        let status = json!({ "conditions": ready(), "resolved": resolved });
        seen.policy = Some(stored("app", &merged(policy, changes), &status));
        let site = site("shop", &json!({}));
        seen.namespace.clone_from(&site.namespace);
        seen.sites.insert("shop".into(), site);
        seen.csi.snapshots = Some(served("snapshot.storage.k8s.io", "VolumeSnapshot"));
        seen.csi.groups = Some(served("groupsnapshot.storage.k8s.io", "VolumeGroupSnapshot"));
        seen.csi.storage_classes =
            from(json!([{ "metadata": { "name": "fast" }, "provisioner": "disks" }]));
        let mut scene = Self { seen, now: START, done: Vec::new(), timer: None };
        scene.add(volume("shop", "data"));
        scene.add(volume("shop", "logs"));
        scene
    }

    fn add(&mut self, volume: Volume) {
        let namespace = volume.claim.as_ref().unwrap().metadata.namespace.clone().unwrap();
        self.seen.volumes.insert((namespace, volume.name.clone()), volume);
    }

    fn volume(&mut self, name: &str) -> &mut Volume {
        self.seen.volumes.get_mut(&("shop".into(), name.into())).unwrap()
    }

    fn edit_claim(&mut self, name: &str, changes: &Value) {
        let claim = &mut self.volume(name).claim;
        *claim = from(merged(json!(claim), changes));
    }

    fn edit_spec(&mut self, changes: &Value) {
        let spec = self.seen.snapshot.spec.as_mut().unwrap();
        *spec = from(merged(json!(spec), changes));
    }

    fn set_repository(&mut self, changes: &Value) {
        self.seen.sites.insert("shop".into(), site("shop", changes));
    }

    fn delete(&mut self) {
        self.seen.snapshot.meta.deletion_timestamp = Some(Time(self.now));
    }

    fn pass(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    /// Plans until nothing more happens. Returns what was done, as in `create Job`.
    fn settle(&mut self) -> Vec<String> {
        let earlier = self.done.len();
        for _ in 0..30 {
            let seen = &mut self.seen;
            seen.copies.claims = seen.volumes.values().cloned().collect();
            seen.candidates.claims =
                seen.volumes.values().flat_map(|it| it.claim.clone()).collect();
            let plan = seen.plan(&MoverSettings::default(), self.now);
            assert!(!pretend::deletes_unguarded(&plan), "{plan:?}");
            let actions = pretend::unrefused(&plan);
            self.timer = None;
            if actions.into_iter().map(|action| self.perform(action)).filter(|did| *did).count()
                == 0
            {
                return self.done[earlier..].iter().map(|action| self.describe(action)).collect();
            }
        }
        panic!("it never settles: {:#?}", self.seen.snapshot.status);
    }

    fn describe(&self, action: &Action) -> String {
        match action {
            Action::Create { object, .. } | Action::Delete { object, .. }
                if object.kind == "ConfigMap" =>
            {
                let word = object.name.split('-').nth(1);
                let what = word.filter(|it| ["turn", "hooks"].contains(it)).unwrap_or("mailbox");
                pretend::describe(action).replace("ConfigMap", what)
            }
            _ => pretend::describe(action),
        }
    }

    /// Whether it changed anything.
    fn perform(&mut self, mut action: Action) -> bool {
        let (seen, uid) = (&mut self.seen, format!("uid-{}", self.done.len()));
        if let Action::Create { body, .. } = &mut action {
            let stamp = json!({ "metadata": { "uid": uid, "creationTimestamp": self.now } });
            json_patch::merge(body, &stamp);
        }
        match &action {
            Action::SetTimer { at, .. } => {
                self.timer = Some(*at);
                return false;
            }
            Action::WriteStatus { status, .. } => {
                seen.snapshot.status = from(status.clone());
                return true;
            }
            Action::PatchMetadata { object, patch, .. } if object.kind == "Snapshot" => {
                seen.snapshot.meta = from(merged(json!(seen.snapshot.meta), patch));
                return true;
            }
            Action::PatchMetadata { object, .. } if object.kind == "ConfigMap" => return true,
            Action::PatchMetadata { object, patch, .. } => {
                self.edit_claim(&object.name, &json!({ "metadata": patch }));
            }
            Action::Apply { object, body } if object.kind == "PersistentVolume" => {
                let bound = &mut self.volume(&object.name).bound;
                *bound = from(merged(json!(bound), body));
            }
            Action::Apply { object, body } if object.kind == "Job" => {
                let job = seen.home.jobs.last_mut().unwrap();
                let started = json!({ "status": { "startTime": self.now } });
                *job = from(merged(merged(json!(job), body), &started));
            }
            Action::Apply { .. } => return true,
            Action::Create { object, body } => match object.kind.as_str() {
                "VolumeSnapshot" => seen.copies.snapshots.push(from(body.clone())),
                "VolumeGroupSnapshot" => seen.copies.groups.push(from(body.clone())),
                "Snapshot" => assert!(seen.siblings.insert(object.name.clone())),
                "PersistentVolumeClaim" => {
                    let (name, claim) = (object.name.clone(), from(body.clone()));
                    self.add(Volume { name, claim, ..Volume::default() });
                }
                _ if object.name.starts_with("kopiur-hooks") => {
                    seen.hook_records.all.push(from(body.clone()));
                }
                _ => {
                    let namespace = body["metadata"]["namespace"].as_str().unwrap();
                    let runs = seen.abroad.get_mut(namespace).unwrap_or(&mut seen.home);
                    pretend::perform(runs, &action, &uid).unwrap();
                }
            },
            Action::Delete { uid, .. } => {
                let stays = |object: &ObjectMeta| object.uid.as_ref() != Some(uid);
                seen.copies.snapshots.retain(|it| stays(&it.metadata));
                seen.copies.groups.retain(|it| stays(&it.metadata));
                seen.hook_records.all.retain(|it| stays(&it.metadata));
                seen.volumes.retain(|_, it| it.claim.iter().all(|it| stays(&it.metadata)));
                for runs in seen.abroad.values_mut().chain([&mut seen.home]) {
                    pretend::perform(runs, &action, "").unwrap();
                }
            }
            other => panic!("{other:?}"),
        }
        self.done.push(action);
        true
    }

    /// The body of the latest object of this kind that was created.
    fn created(&self, kind: &str) -> &Value {
        let body = self.done.iter().rev().find_map(|action| match action {
            Action::Create { object, body } if object.kind == kind => Some(body),
            _ => None,
        });
        body.unwrap()
    }

    fn pod_spec(&self) -> &Value {
        &self.created("Job")["spec"]["template"]["spec"]
    }

    fn backup(&self) -> Backup {
        let runs = Runs { jobs: vec![from(self.created("Job").clone())], ..Runs::default() };
        let Operation::Backup(backup) = pretend::task(&runs).unwrap().operation else { panic!() };
        backup
    }

    fn report(&mut self, report: &Report, ending: Option<&str>) -> Vec<String> {
        for runs in self.seen.abroad.values_mut().chain([&mut self.seen.home]) {
            pretend::report(runs, report).unwrap();
            ending.inspect(|ending| pretend::end_jobs(runs, ending));
        }
        self.settle()
    }

    fn end(&mut self, outcome: Outcome) -> Vec<String> {
        let report = Report { attempts: 1, outcome: Some(outcome), ..Report::default() };
        self.report(&report, Some("Complete"))
    }

    fn saved(&self) -> Saved {
        Saved {
            id: format!("k{}", self.status().snapshots.len()),
            identity: self.backup().identity,
            start_time: self.now,
            end_time: self.now + SignedDuration::from_secs(3),
            bytes: 10,
            files: 2,
            unchanged_files: 1,
            ignored_errors: 0,
            read_files: 1,
            reused: false,
        }
    }

    fn save(&mut self) -> Vec<String> {
        self.end(Outcome::Saved(self.saved()))
    }

    fn fail(&mut self) -> Vec<String> {
        let failure = Some(Failure::new(ErrorClass::PermissionDenied, "locked"));
        self.report(&Report { attempts: 1, failure, ..Report::default() }, Some("Failed"))
    }

    /// The newest pod fits no node.
    fn hold_pod(&mut self) {
        let condition = json!({ "type": "PodScheduled", "status": "False", "message": "no room" });
        let status = json!({ "phase": "Pending", "conditions": [condition] });
        self.seen.home.pods.last_mut().unwrap().status = from(status);
    }

    /// As the executor leaves the status when the API server refuses an object.
    fn refuse(&mut self) {
        let conditions =
            Conditions::new(&[], 1, self.now).reconciling("CreationRefused", "over quota").to_vec();
        self.seen.snapshot.status.conditions = conditions;
        self.seen.snapshot.status.blocked_since = Some(self.now);
    }

    fn status(&self) -> &SnapshotStatus {
        &self.seen.snapshot.status
    }

    /// The phase and the reason, as in `Pending Queued`.
    fn state(&self) -> String {
        format!("{:?} {}", self.status().phase.unwrap(), self.condition("Ready").0)
    }

    /// Its reason and message.
    fn condition(&self, kind: &str) -> (&str, &str) {
        let condition = Conditions::find(&self.status().conditions, kind).unwrap();
        (&condition.reason, &condition.message)
    }

    fn is_open(&self) -> bool {
        label(&self.seen.snapshot, OPEN_LABEL).is_some()
    }
}
