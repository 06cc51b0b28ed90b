//! The copy of a policy's hooks that a Snapshot runs from, so that no edit or deletion changes
//! what is owed. It is a ConfigMap, as a hook may hold a password and a status must not.
//!
//! Its name is the policy's, so it is also a lock. Otherwise one Snapshot's after-hooks would let
//! the application go on while another is still reading.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use kube::ResourceExt;
use purser_backup_api::names::{
    HOOKS_LABEL, MANAGED_BY_LABEL, MANAGER, OPEN_LABEL, OPERATION_LABEL,
};
use purser_backup_api::policy::hooks::{CheckedHook, Hooks, Moment};
use purser_backup_api::snapshot::{HookCount, HooksStatus};
use purser_backup_api::{Obstacle, Snapshot, SnapshotPolicy};
use purser_function::Failure;
use purser_mover_runs::digest;
use purser_reconcile::{Action, Address, Cluster, Stored};
use serde_json::json;

use super::{Planner, label};

const HOLDER_KEY: &str = "snapshot";
const HOOKS_KEY: &str = "hooks";
/// It changes the record's version, so that of a start and a giving back only one succeeds.
const LAST_USE: &str = "purser.dev/last-use";

#[derive(Clone, Debug, Default)]
pub(crate) struct HookRecords {
    /// Of the namespace.
    pub all: Vec<ConfigMap>,
    /// The other Snapshot that has the policy's record, unless it has gone without removing it.
    pub holder: Option<String>,
}

fn name(policy: &Stored<SnapshotPolicy>) -> String {
    format!("kopiur-hooks-{}", digest(policy.name()))
}

fn is_held_by(record: &ConfigMap, snapshot: &Stored<Snapshot>) -> bool {
    record.labels().get(HOOKS_LABEL).is_some_and(|uid| uid == snapshot.uid())
}

fn mark(record: &ConfigMap, value: &str) -> Action {
    Action::PatchMetadata {
        object: Address::of_object(record),
        resource_version: record.resource_version().unwrap_or_default(),
        patch: json!({ "annotations": { LAST_USE: value } }),
    }
}

impl HookRecords {
    pub(super) async fn read(
        cluster: &Cluster,
        snapshot: &Stored<Snapshot>,
        policy: Option<&Stored<SnapshotPolicy>>,
    ) -> Result<Self, Failure> {
        let namespace = snapshot.namespace();
        let records = Self { all: cluster.list(namespace, HOOKS_LABEL).await?, holder: None };
        let record = policy.and_then(|policy| records.of(policy));
        let Some(record) = record.filter(|it| !is_held_by(it, snapshot)) else {
            return Ok(records);
        };
        let name = record.data.as_ref().and_then(|data| data.get(HOLDER_KEY));
        let holder = cluster.load::<Snapshot>(namespace, name.map_or("", String::as_str)).await?;
        let holder = holder.filter(|it| is_held_by(record, it) && label(it, OPEN_LABEL).is_some());
        Ok(Self { holder: holder.map(|holder| holder.name().to_owned()), ..records })
    }

    fn of(&self, policy: &Stored<SnapshotPolicy>) -> Option<&ConfigMap> {
        self.all.iter().find(|record| record.name_any() == name(policy))
    }

    pub(super) fn require_free(&self) -> Result<(), Obstacle> {
        self.holder.as_ref().map_or(Ok(()), |holder| {
            let message = format!("Snapshot {holder} is between the hooks of the same policy");
            Err(Obstacle::waiting("WaitingForHooks", message))
        })
    }

    pub(super) fn release(&self, snapshot: &Stored<Snapshot>) -> Vec<Action> {
        self.all.iter().filter(|record| is_held_by(record, snapshot)).map(Action::delete).collect()
    }

    /// [`Self::release`] for a Snapshot that is Pending, and may yet start with this record.
    pub(super) fn give_back(&self, snapshot: &Stored<Snapshot>) -> Vec<Action> {
        let own = self.all.iter().filter(|record| is_held_by(record, snapshot));
        own.flat_map(|record| [mark(record, "given back"), Action::delete(record)]).collect()
    }

    /// It must come before the status that starts the Snapshot.
    pub(super) fn take_up(&self, snapshot: &Stored<Snapshot>, uid: &str) -> Option<Action> {
        let record = self.all.iter().find(|it| it.metadata.uid.as_deref() == Some(uid))?;
        Some(mark(record, snapshot.meta.resource_version.as_deref().unwrap_or_default()))
    }
}

impl Planner<'_> {
    /// Whether the policy's hooks were edited since this Snapshot copied them.
    pub(super) fn has_outdated_record(
        &self,
        policy: &Stored<SnapshotPolicy>,
        hooks: &Hooks,
    ) -> bool {
        let wanted = self.new_record(policy, hooks, None);
        self.observed.hook_records.of(policy).is_some_and(|record| {
            is_held_by(record, self.snapshot)
                && (&record.data, record.immutable) != (&wanted.data, wanted.immutable)
        })
    }

    /// What to put in the status before the first hook, or else what must be done before that.
    pub(super) fn hook_intent(
        &self,
        policy: &Stored<SnapshotPolicy>,
        hooks: &Hooks,
        namespace: Option<&Namespace>,
    ) -> Result<Option<HooksStatus>, Vec<Action>> {
        if hooks.is_empty() {
            return Ok(None);
        }
        let wanted = self.new_record(policy, hooks, namespace);
        let Some(record) = self.observed.hook_records.of(policy) else {
            return Err(vec![Action::create(&wanted), self.wake_now()]);
        };
        if !is_held_by(record, self.snapshot) {
            return Err(vec![Action::delete(record), self.wake_now()]);
        }
        Ok(Some(HooksStatus {
            record_uid: record.uid().unwrap_or_default(),
            policy_generation: policy.generation(),
            before: HookCount { total: hooks.before_snapshot.len(), done: 0 },
            after: HookCount { total: hooks.after_snapshot.len(), done: 0 },
            ..HooksStatus::default()
        }))
    }

    fn new_record(
        &self,
        policy: &Stored<SnapshotPolicy>,
        hooks: &Hooks,
        namespace: Option<&Namespace>,
    ) -> ConfigMap {
        // Were the Snapshot or the policy its owner, their deletion could take it first.
        let owner = namespace.map(|namespace| OwnerReference {
            api_version: "v1".into(),
            kind: "Namespace".into(),
            name: namespace.name_any(),
            uid: namespace.uid().unwrap_or_default(),
            ..OwnerReference::default()
        });
        let labels = [
            (MANAGED_BY_LABEL, MANAGER),
            (OPERATION_LABEL, "hook"),
            (HOOKS_LABEL, self.snapshot.uid()),
        ];
        let data =
            [(HOOKS_KEY, json!(hooks).to_string()), (HOLDER_KEY, self.snapshot.name().into())];
        ConfigMap {
            metadata: ObjectMeta {
                name: Some(name(policy)),
                namespace: Some(self.snapshot.namespace().into()),
                labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
                owner_references: owner.map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            data: Some(data.map(|(key, value)| (key.into(), value)).into()),
            immutable: Some(true),
            binary_data: None,
        }
    }

    /// A ConfigMap that was made again is anybody's, so only the policy can stand in for it.
    pub(super) fn recorded_hook(&self, moment: Moment, index: usize) -> Option<CheckedHook> {
        let (observed, status) = (self.observed, &self.snapshot.status);
        let (intent, resolved) = (status.hooks.as_ref()?, status.resolved.as_ref()?);
        let mut records = observed.hook_records.all.iter();
        let hooks = match records.find(|it| it.metadata.uid.as_ref() == Some(&intent.record_uid)) {
            Some(record) => serde_json::from_str(record.data.as_ref()?.get(HOOKS_KEY)?).ok()?,
            None => {
                let policy = observed.policy.as_ref().filter(|policy| {
                    policy.uid() == resolved.policy_uid
                        && policy.generation() == intent.policy_generation
                });
                policy?.spec.as_ref().ok()?.hooks.clone()?
            }
        };
        Hooks::check(&hooks, moment).ok()?.into_iter().nth(index)
    }
}
