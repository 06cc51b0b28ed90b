//! A populator, with a pretended provisioner, binder and garbage collector.

use std::collections::BTreeMap;

use kube::ResourceExt;

use super::*;
use crate::release;
use crate::restore::handover::{CLAIM_LABEL, Pv};
use crate::restore::{populator, prime};

pub(super) struct World {
    pub restore: Stored<Restore>,
    pub runs: Runs,
    pub around: Surroundings,
    pub claims: BTreeMap<String, PersistentVolumeClaim>,
    pub volumes: BTreeMap<String, Value>,
    /// The id of the snapshot that each volume holds.
    pub contents: BTreeMap<String, String>,
    pub events: Vec<String>,
    pub provisions: bool,
    pub second: i64,
}

impl World {
    pub fn new(source: &Value, changes: &Value) -> Self {
        let spec = merged(json!({ "source": source, "target": { "populator": {} } }), changes);
        let (runs, claims, volumes, contents, events) = Default::default();
        let (restore, around) = (stored("seed", &spec, &json!({})), surroundings());
        Self {
            restore,
            runs,
            around,
            claims,
            volumes,
            contents,
            events,
            provisions: true,
            second: 0,
        }
    }

    /// The class `late` waits for a consumer. Returns the name of the prime.
    pub fn ask(&mut self, name: &str, spec: &Value) -> String {
        let source =
            json!({ "apiGroup": "kopiur.home-operations.com", "kind": "Restore", "name": "seed" });
        let (uid, spec) = (new_uid(), merged(json!({ "dataSourceRef": source }), spec));
        let metadata = json!({ "uid": uid, "creationTimestamp": seconds(self.second) });
        self.claims
            .insert(name.into(), claim(name, &json!({ "metadata": metadata, "spec": spec })));
        prime::name_for(&uid)
    }

    pub fn change(&mut self, name: &str, changes: &Value) {
        self.claims.insert(name.into(), from_json(merged(json!(self.claims[name]), changes)));
    }

    /// The snapshot that a bound claim holds, or `empty`.
    pub fn content(&self, name: &str) -> Option<&str> {
        let volume = prime::volume_name(&self.claims[name])?;
        Some(self.contents.get(volume).map_or("empty", String::as_str))
    }

    /// Ends the mover that is running.
    pub fn finish(&mut self, result: Result<Outcome, Failure>) {
        assert_eq!(self.runs.pods.len(), 1, "{}", message(&self.restore));
        if let Operation::Restore(write) = pretend::task(&self.runs).unwrap().operation {
            let volumes =
                json!(self.runs.jobs.last())["spec"]["template"]["spec"]["volumes"].clone();
            let mut claims = volumes.as_array().unwrap().iter();
            let claim = claims.find_map(|it| it["persistentVolumeClaim"]["claimName"].as_str());
            let id = if result.is_ok() { write.snapshot.id } else { "a part".into() };
            self.contents
                .insert(prime::volume_name(&self.claims[claim.unwrap()]).unwrap().into(), id);
        }
        finish(&mut self.runs, result);
    }

    pub fn settle(&mut self) {
        assert!((0..50).any(|_| !self.pass(usize::MAX)), "it never settles");
    }

    /// Each reconciler gets to do so many actions, and is then killed. Returns whether any did.
    pub fn pass(&mut self, actions: usize) -> bool {
        let mut has_acted = false;
        for plan in [Self::plan_restore, Self::plan_handovers] {
            let plan = plan(self);
            self.events.extend(pretend::events(&plan));
            let all = pretend::unrefused(&plan).into_iter();
            // Rights are applied anew before each Job, and change nothing here.
            let all =
                all.filter(|it| !matches!(it, Action::SetTimer { .. } | Action::Apply { .. }));
            for action in all.take(actions) {
                self.perform(&action);
                self.check();
                has_acted = true;
            }
        }
        self.run_kubernetes() | has_acted
    }

    fn plan_restore(&self) -> Vec<Action> {
        if self.restore.is_deleting() {
            return Vec::new();
        }
        let all = Vec::from_iter(self.claims.values().cloned());
        let mut it = populator::Observed::of(self.restore.clone(), self.runs.clone(), &all);
        it.around = self.around.clone();
        for claim in &mut it.claims {
            let name = prime::volume_name(&claim.claim)
                .or(claim.prime.as_ref().and_then(prime::volume_name));
            claim.volume = name.and_then(|name| Pv::of(self.volumes.get(name)?.clone()));
            claim.needs_node = json!(claim.claim)["spec"]["storageClassName"] == "late";
        }
        let plan = it.plan(&MoverSettings::default(), seconds(self.second));
        assert!(!pretend::deletes_unguarded(&plan), "{plan:?}");
        plan
    }

    fn plan_handovers(&self) -> Vec<Action> {
        let plan = |raw: &Value| {
            let prime = prime::name_for(raw["metadata"]["labels"][CLAIM_LABEL].as_str()?);
            let volume = Pv::of(raw.clone())?;
            let heir = self.claims.get(volume.claim_name()?).cloned();
            let (claim, handover) = (self.claims.get(&prime).cloned(), Some((volume, heir)));
            Some(release::Observed { claim, handover, jobs: Vec::new() }.plan())
        };
        self.volumes.values().filter_map(plan).flatten().collect()
    }

    fn perform(&mut self, action: &Action) {
        perform(action, &mut self.restore, &mut self.runs);
        match action {
            Action::Create { object, body } if object.kind == "PersistentVolumeClaim" => {
                let body = merged(body.clone(), &json!({ "metadata": { "uid": new_uid() } }));
                assert_eq!(self.claims.insert(object.name.clone(), from_json(body)), None);
            }
            Action::Delete { uid, .. } => {
                self.claims.retain(|_, it| it.uid().as_ref() != Some(uid))
            }
            Action::PatchMetadata { object, patch, .. } => {
                self.change(&object.name, &json!({ "metadata": patch }));
            }
            Action::Replace { object, body } => {
                drop(self.volumes.insert(object.name.clone(), body.clone()))
            }
            _ => {}
        }
    }

    /// Completed is never written before the claim is bound and its volume is as it was made.
    fn check(&self) {
        let work = &self.restore.status.work;
        let claim = work.claim_name().and_then(|name| self.claims.get(name));
        let claim = claim.filter(|it| it.uid().as_deref() == work.claim_uid());
        if let Some(claim) = claim.filter(|_| work.phase == Some(RestorePhase::Completed)) {
            assert!(prime::is_bound(claim));
            let volume = &self.volumes[prime::volume_name(claim).unwrap()];
            let is_as_made = volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
            assert!(is_as_made || reason(&self.restore) == "AlreadyBound");
            assert_eq!(volume["spec"]["fieldOfTheFuture"], 1);
        }
    }

    /// Returns whether anything happened.
    fn run_kubernetes(&mut self) -> bool {
        let before = (self.claims.clone(), self.volumes.clone(), self.runs.pods.len());
        if self.restore.is_deleting() {
            self.claims.retain(|_, it| !prime::is_prime(it));
            self.runs = Runs::default();
        }
        let jobs = &self.runs.jobs;
        self.runs.pods.retain(|pod| jobs.iter().any(|job| job.uid() == pod.uid()));
        for (name, claim) in self.claims.clone() {
            let owns =
                |it: &Value| it["spec"]["claimRef"]["uid"].as_str() == claim.uid().as_deref();
            let own = self.volumes.iter().find(|(_, it)| owns(it)).map(|(name, _)| name.clone());
            let changes = match (own, prime::volume_name(&claim)) {
                (Some(own), _) => {
                    json!({ "spec": { "volumeName": own }, "status": { "phase": "Bound" } })
                }
                (None, Some(_)) => json!({ "status": { "phase": "Lost" } }),
                (None, None) => {
                    if self.provisions && json!(claim)["spec"]["dataSourceRef"].is_null() {
                        self.provision(&name);
                    }
                    continue;
                }
            };
            self.change(&name, &changes);
        }
        self.volumes.retain(|_, it| {
            it["spec"]["persistentVolumeReclaimPolicy"] == "Retain"
                || self
                    .claims
                    .values()
                    .any(|claim| it["spec"]["claimRef"]["uid"] == json!(claim.uid()))
        });
        before != (self.claims.clone(), self.volumes.clone(), self.runs.pods.len())
    }

    pub fn provision(&mut self, claim: &str) {
        let (name, uid) = (new_uid(), self.claims[claim].uid());
        let volume = json!({ "metadata": { "name": name }, "spec": {
            "persistentVolumeReclaimPolicy": "Delete", "fieldOfTheFuture": 1,
            "claimRef": { "namespace": "shop", "name": claim, "uid": uid },
        } });
        self.volumes.insert(name, volume);
    }
}
