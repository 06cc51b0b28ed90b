//! The plans, stepped against objects in memory.

mod history;
mod keep;
mod policies;
mod schedules;
mod timetables;

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use purser_backup_api::AnyRepository;
use purser_backup_api::policy::Candidates;
use purser_backup_api::snapshot::is_pruned;
use purser_reconcile::{Action, Address, Custom, Stored};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

const POLICY: &str = "SnapshotPolicy";
const SCHEDULE: &str = "SnapshotSchedule";

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn merge(into: &mut Value, patch: &Value) {
    let Some(fields) = patch.as_object() else { return *into = patch.clone() };
    if !into.is_object() {
        *into = json!({});
    }
    for (key, value) in fields {
        merge(&mut into[key], value);
    }
    into.as_object_mut().unwrap().retain(|_, value| !value.is_null());
}

/// An API server with versions and preconditions. A name is NAMESPACE/NAME, or else in `shop`.
#[derive(Clone)]
struct Scene {
    objects: BTreeMap<(String, String), Value>,
    now: Timestamp,
    writes: u64,
    events: Vec<String>,
    timer: Option<Timestamp>,
    /// Every Snapshot that a plan created.
    created: Vec<String>,
    /// The API server refuses to create or delete an object whose name has this.
    refuses: Option<&'static str>,
}

fn key(kind: &str, name: &str) -> (String, String) {
    let is_whole = name.contains('/') || matches!(kind, "Namespace" | "ClusterRepository");
    (kind.into(), if is_whole { name.into() } else { format!("shop/{name}") })
}

impl Scene {
    /// With the Repository `main`, the claim `data` and the policy `app`.
    fn new() -> Self {
        let mut scene = Self {
            objects: BTreeMap::new(),
            now: time("2026-03-01T00:00:30Z"),
            writes: 0,
            events: Vec::new(),
            timer: None,
            created: Vec::new(),
            refuses: None,
        };
        scene.put("Namespace", "shop", json!({}));
        scene.put("PersistentVolumeClaim", "data", json!({}));
        scene.repository("Repository", "main", "store", json!({}));
        scene.policy("app", json!({}));
        scene
    }

    /// Creates or patches.
    fn put(&mut self, kind: &str, name: &str, patch: Value) {
        let (key, writes) = (key(kind, name), self.writes + 1);
        let (namespace, name) =
            key.1.split_once('/').map_or((None, &*key.1), |it| (Some(it.0), it.1));
        let meta = json!({
            "namespace": namespace, "name": name, "uid": format!("uid-{writes}"), "generation": 0,
            "creationTimestamp": self.now,
        });
        let before = self.objects.get(&key).cloned();
        let mut object = before.clone().unwrap_or(json!({ "metadata": meta }));
        merge(&mut object, &patch);
        if Some(&object) == before.as_ref() {
            return;
        }
        if before.is_none_or(|before| before["spec"] != object["spec"]) {
            object["metadata"]["generation"] =
                (object["metadata"]["generation"].as_i64().unwrap() + 1).into();
        }
        object["metadata"]["resourceVersion"] = writes.to_string().into();
        self.objects.insert(key, object);
        self.writes = writes;
    }

    fn edit(&mut self, kind: &str, name: &str, spec: Value) {
        self.put(kind, name, json!({ "spec": spec }));
    }

    fn annotate(&mut self, kind: &str, name: &str, key: &str, value: &str) {
        self.put(kind, name, json!({ "metadata": { "annotations": { key: value } } }));
    }

    /// Creates or edits it, and makes it Ready.
    fn repository(&mut self, kind: &str, name: &str, id: &str, spec: Value) {
        let backend = json!({ "filesystem": { "path": "/repo" } });
        let encryption = json!({ "passwordSecretRef": { "name": "keys" } });
        self.edit(kind, name, json!({ "backend": backend, "encryption": encryption }));
        self.edit(kind, name, spec);
        self.put(kind, name, json!({ "status": { "uniqueId": id } }));
        self.set_ready(kind, name, "True", "Connected");
    }

    fn set_ready(&mut self, kind: &str, name: &str, status: &str, reason: &str) {
        let ready = json!({
            "type": "Ready", "status": status, "reason": reason, "message": "so it is",
            "lastTransitionTime": self.now,
            "observedGeneration": self.get(kind, name)["metadata"]["generation"],
        });
        self.put(kind, name, json!({ "status": { "conditions": [ready] } }));
    }

    fn policy(&mut self, name: &str, spec: Value) {
        let sources = json!([{ "pvc": { "name": "data" } }]);
        let mut whole = json!({ "repository": { "name": "main" }, "sources": sources });
        merge(&mut whole, &spec);
        self.edit(POLICY, name, whole);
    }

    fn get(&self, kind: &str, name: &str) -> &Value {
        &self.objects[&key(kind, name)]
    }

    fn remove(&mut self, kind: &str, name: &str) {
        self.objects.remove(&key(kind, name)).unwrap();
    }

    fn status(&self, kind: &str, name: &str) -> &Value {
        &self.get(kind, name)["status"]
    }

    /// As `REASON: MESSAGE`, or empty.
    fn condition(&self, kind: &str, name: &str, type_: &str) -> String {
        let mut all = self.status(kind, name)["conditions"].as_array().into_iter().flatten();
        let text =
            |it: &Value| ["reason", "message"].map(|key| it[key].as_str().unwrap()).join(": ");
        all.find(|it| it["type"] == type_).map(text).unwrap_or_default()
    }

    fn snapshots(&self) -> Vec<String> {
        self.stored::<purser_backup_api::Snapshot>().iter().map(|it| it.name().to_owned()).collect()
    }

    fn of_kind(&self, kind: String) -> impl Iterator<Item = &Value> {
        self.objects.iter().filter(move |(key, _)| key.0 == kind).map(|(_, object)| object)
    }

    fn stored<K: Custom>(&self) -> Vec<Stored<K>> {
        self.of_kind(K::kind(&()).into())
            .map(|it| Stored::decode(&it.to_string()).unwrap())
            .collect()
    }

    fn typed<K: DeserializeOwned>(&self, kind: &str) -> Vec<K> {
        self.of_kind(kind.into()).map(|it| serde_json::from_value(it.clone()).unwrap()).collect()
    }

    fn repositories(&self) -> Vec<AnyRepository> {
        let namespaced = self.stored().into_iter().map(AnyRepository::Namespaced);
        namespaced.chain(self.stored().into_iter().map(AnyRepository::Cluster)).collect()
    }

    fn namespace(&self, name: &str) -> Option<k8s_openapi::api::core::v1::Namespace> {
        serde_json::from_value(self.get("Namespace", name).clone()).ok()
    }

    fn plan_policies(&self) -> Vec<Vec<Action>> {
        let claims = self.typed("PersistentVolumeClaim");
        let observe = |policy: Stored<_>| crate::policy::Observed {
            namespace: self.namespace(policy.namespace()),
            repositories: self.repositories(),
            candidates: Candidates { claims: claims.clone(), namespaces: Vec::new() },
            others: self.typed(POLICY).into(),
            policy,
        };
        self.stored().into_iter().map(|it| observe(it).plan(self.now)).collect()
    }

    fn plan_histories(&self) -> Vec<Vec<Action>> {
        let observe = |policy: Stored<_>| crate::history::Observed {
            namespace: self.namespace(policy.namespace()),
            repositories: self.repositories(),
            snapshots: self.stored(),
            policy,
        };
        self.stored().into_iter().map(|it| observe(it).plan(self.now)).collect()
    }

    fn plan_schedules(&self) -> Vec<Vec<Action>> {
        let observe = |schedule| crate::schedule::Observed {
            schedule,
            policies: self.stored(),
            repositories: self.repositories(),
            snapshots: self.stored(),
        };
        self.stored().into_iter().map(|it| observe(it).plan(self.now)).collect()
    }

    /// Runs all plans until none writes, and checks that this happens.
    fn settle(&mut self) -> &mut Self {
        for _ in 0..12 {
            let before = self.writes;
            for plans in [Self::plan_policies, Self::plan_histories, Self::plan_schedules] {
                for plan in plans(self) {
                    let _ = self.perform(&plan);
                }
            }
            if self.writes == before {
                return self;
            }
        }
        panic!("the plans go on writing");
    }

    fn pass(&mut self, duration: &str) -> &mut Self {
        self.now += duration.parse::<SignedDuration>().unwrap();
        self.settle()
    }

    fn perform(&mut self, actions: &[Action]) -> Result<(), &'static str> {
        self.run(actions, &mut BTreeMap::new())
    }

    fn run(
        &mut self,
        actions: &[Action],
        written: &mut BTreeMap<String, Value>,
    ) -> Result<(), &'static str> {
        let locate =
            |it: &Address| format!("{}/{}", it.collection.split('/').nth(5).unwrap(), it.name);
        for action in actions {
            match action {
                Action::WriteStatus { object, resource_version, status: change }
                | Action::PatchMetadata { object, resource_version, patch: change } => {
                    let (kind, name) = (&object.kind, locate(object));
                    let stored = self.objects.get(&key(kind, &name)).ok_or("gone")?;
                    let expected = written.get(&name).cloned().unwrap_or(json!(resource_version));
                    if stored["metadata"]["resourceVersion"] != expected {
                        return Err("conflict");
                    }
                    if matches!(action, Action::PatchMetadata { .. }) {
                        self.put(kind, &name, json!({ "metadata": change }));
                    } else {
                        let mut status = json!({});
                        merge(&mut status, change);
                        if stored["status"] != status {
                            self.put(kind, &name, json!({ "status": null }));
                            self.put(kind, &name, json!({ "status": status }));
                        }
                    }
                    written.insert(
                        name.clone(),
                        self.get(kind, &name)["metadata"]["resourceVersion"].clone(),
                    );
                }
                Action::Confirm { object, resource_version } => {
                    let stored = self.objects.get(&key(&object.kind, &locate(object)));
                    if stored.ok_or("gone")?["metadata"]["resourceVersion"] != *resource_version {
                        return Err("conflict");
                    }
                }
                Action::Create { object, .. } | Action::Delete { object, .. }
                    if self.refuses.is_some_and(|text| object.name.contains(text)) =>
                {
                    return Err("refused");
                }
                Action::Create { object, body } => {
                    assert!(
                        purser_backup_api::names::is_object_name(&object.name),
                        "{}",
                        object.name
                    );
                    if self.objects.contains_key(&key(&object.kind, &locate(object))) {
                        return Err("conflict");
                    }
                    self.put(&object.kind, &locate(object), body.clone());
                    self.created.push(object.name.clone());
                }
                Action::Delete { object, .. } => {
                    let gone = self.objects.remove(&key(&object.kind, &locate(object)));
                    assert!(
                        gone.is_none_or(|it| is_pruned(&Stored::decode(&it.to_string()).unwrap()))
                    );
                    self.writes += 1;
                }
                Action::Independent(lists) => {
                    let outcomes: Vec<_> =
                        lists.iter().map(|list| self.run(list, written)).collect();
                    outcomes.into_iter().collect::<Result<(), _>>()?;
                }
                Action::ReportingRefusal { actions, report, .. } => {
                    let outcome = self.run(actions, written);
                    if outcome == Err("refused") {
                        self.run(std::slice::from_ref(report), written)?;
                    }
                    outcome?;
                }
                Action::SetTimer { at, .. } => self.timer = Some(*at),
                _ => self
                    .events
                    .extend(purser_mover_runs::pretend::events(std::slice::from_ref(action))),
            }
        }
        Ok(())
    }

    fn count_events(&self, event: &str) -> usize {
        self.events.iter().filter(|it| *it == event).count()
    }
}

/// An entry of `status.snapshots`, as `app@shop`.
fn saved(claim: &str, at: Timestamp) -> Value {
    json!({
        "kopiaSnapshotID": format!("{claim}-{at}"),
        "identity": { "username": "app", "hostname": "shop", "sourcePath": format!("/pvc/{claim}") },
        "startTime": at, "endTime": at, "files": 3, "sizeBytes": 100,
    })
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text:?} lacks one of {parts:?}");
}
