//! Steps that the plans share.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use purser_backup_api::names::PRUNED;
use purser_backup_api::repository::Mode;
use purser_backup_api::snapshot::wants_pin;
use purser_backup_api::{AnyRepository, Obstacle, Snapshot, SnapshotPolicy};
use purser_reconcile::{Action, Address, Conditions, Custom, Stored};
use serde_json::json;

/// Of one kind, in one plan. Their events lead to the next, so other keys get a turn between.
pub(crate) const MAX_WRITES: usize = 200;

/// Either step fails if the Snapshot has changed meanwhile, for instance by being pinned.
pub(crate) fn prune(snapshot: &Stored<Snapshot>) -> Vec<Action> {
    let object = Address::of::<Snapshot>(snapshot.namespace(), snapshot.name());
    vec![
        snapshot.patch_metadata(json!({ "annotations": { PRUNED: snapshot.uid() } })),
        Action::Delete { object, uid: snapshot.uid().into() },
    ]
}

/// For a Snapshot whose pruning was cut short. With the mark, a person's deletion would pass for ours.
pub(crate) fn unmark(snapshot: &Stored<Snapshot>) -> Vec<Action> {
    vec![snapshot.patch_metadata(json!({ "annotations": { PRUNED: null } }))]
}

pub(crate) fn is_pinned(snapshot: &Stored<Snapshot>) -> bool {
    wants_pin(snapshot)
        || snapshot.status.pinned == Some(true)
        || snapshot.status.pinned_outside == Some(true)
}

pub(crate) fn is_read_only(repository: &AnyRepository) -> bool {
    repository.spec().is_ok_and(|spec| spec.mode == Mode::ReadOnly)
}

/// Whether the policy's data in this repository may be deleted now.
pub(crate) fn may_prune(policy: &Stored<SnapshotPolicy>, repository: &AnyRepository) -> bool {
    let conditions = &policy.status.conditions;
    Obstacle::of_dependency("", "", policy.generation(), conditions).is_none()
        && !policy.is_deleting()
        && AnyRepository::require_ready(Some(repository), &repository.key()).is_ok()
        && repository.spec().is_ok_and(|spec| spec.suspend != Some(true))
        && !is_read_only(repository)
}

/// A Warning for a condition that has appeared, or has a new reason.
pub(crate) fn warn_of<K: Custom>(
    object: &Stored<K>,
    kind: &str,
    (before, after): (&[Condition], &[Condition]),
    now: Timestamp,
) -> Option<Action> {
    let new = Conditions::find(after, kind)?;
    let is_old = Conditions::find(before, kind).is_some_and(|old| old.reason == new.reason);
    (!is_old).then(|| object.warn(&new.reason, &new.message, now))
}

/// The message of the condition with this reason.
pub(crate) fn shown<'a>(conditions: &'a [Condition], reason: &str) -> Option<&'a str> {
    conditions.iter().find(|it| it.reason == reason).map(|it| it.message.as_str())
}
