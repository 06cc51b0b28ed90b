//! A policy's Snapshots: which it adopts, which it pins and which it prunes.

pub(crate) mod keep;
mod pin_rule;
mod shelf;

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use purser_backup_api::names::{POLICY_LABEL, SKIP_CLEANUP};
use purser_backup_api::policy::{CLIENT_LABEL, Recipe, SnapshotPolicyStatus, client_label};
use purser_backup_api::snapshot::{
    DeletionPolicy, SavedSource, SnapshotPhase, SnapshotStatus, is_discovered, is_pruned,
};
use purser_backup_api::{AnyRepository, Snapshot, SnapshotPolicy};
use purser_function::Failure;
use purser_mover_task::Identity;
use purser_reconcile::{Action, Cluster, Conditions, Stored};

use self::keep::{Backup, kept};
use self::pin_rule::PinRule;
use self::shelf::Shelf;
pub(crate) use self::shelf::label_client;
use crate::actions::{MAX_WRITES, is_pinned, may_prune, prune, shown, unmark, warn_of};
use purser_backup_api::names::selector;

const RETENTION_APPLIED: &str = "RetentionApplied";
const REFUSED: &str = "PruningRefused";
/// Bounds the status. A Snapshot that finds no room in the list is not pruned.
const MAX_SPARED: usize = 1000;

pub struct Observed {
    pub(crate) policy: Stored<SnapshotPolicy>,
    pub(crate) namespace: Option<Namespace>,
    pub(crate) repositories: Vec<AnyRepository>,
    /// Those with the policy's label, and the discovered ones with its username and hostname.
    pub(crate) snapshots: Vec<Stored<Snapshot>>,
}

/// What is to be done to Snapshots. Each list is for one.
#[derive(Default)]
struct Work {
    edits: Vec<Vec<Action>>,
    prunes: Vec<Vec<Action>>,
    pin_failure: Option<String>,
}

impl Observed {
    pub(crate) async fn read(
        policy: Stored<SnapshotPolicy>,
        cluster: &Cluster,
    ) -> Result<Self, Failure> {
        let (mut repositories, mut clients) = (Vec::new(), BTreeSet::new());
        let home = policy.namespace();
        for pin in policy.status.resolved.iter().flat_map(|resolved| &resolved.repositories) {
            repositories.extend(AnyRepository::load(cluster, &pin.repository.key(home)).await?);
            clients.insert(client_label(&pin.client.username, &pin.client.hostname));
        }
        let mut found = Vec::new();
        for client in clients {
            found.extend(cluster.load_all(home, &format!("{CLIENT_LABEL}={client}")).await?);
        }
        // Read last, so that every Snapshot which retention ranks is from one moment.
        let own = cluster.load_all(home, &selector(POLICY_LABEL, policy.name())).await?;
        found.retain(|it: &Stored<Snapshot>| it.status.phase == Some(SnapshotPhase::Discovered));
        let by_name: BTreeMap<_, _> =
            found.into_iter().chain(own).map(|it| (it.name().to_owned(), it)).collect();
        let namespace = cluster.get("", home).await?;
        Ok(Self { policy, namespace, repositories, snapshots: by_name.into_values().collect() })
    }

    pub(crate) fn plan(&self, now: Timestamp) -> Vec<Action> {
        let policy = &self.policy;
        // The status that is about to be written for the new spec will lead here again.
        if policy.status.observed_generation != Some(policy.generation()) {
            return Vec::new();
        }
        let mut status = self.with_backups_noted();
        let mut work = Work::default();
        if let Ok(recipe) = Recipe::of(policy) {
            let spared = status.retention.iter().flat_map(|it| &it.spared).copied().collect();
            for shelf in self.shelves(&recipe) {
                self.tend(&shelf, &spared, &mut work, now);
            }
        }
        work.edits.truncate(MAX_WRITES);
        work.prunes.truncate(MAX_WRITES);

        let with_condition = |status: &SnapshotPolicyStatus, refusal: Option<&str>| {
            let mut conditions = Conditions::new(&status.conditions, policy.generation(), now);
            match (refusal, &work.pin_failure) {
                (Some(cause), _) => conditions.set(RETENTION_APPLIED, false, REFUSED, cause),
                (_, Some(cause)) => {
                    conditions.set(RETENTION_APPLIED, false, "PinExprFailed", cause)
                }
                (None, None) => conditions.remove(RETENTION_APPLIED),
            };
            SnapshotPolicyStatus { conditions: conditions.to_vec(), ..status.clone() }
        };
        let refusal = shown(&policy.status.conditions, REFUSED).filter(|_| !work.prunes.is_empty());
        status = with_condition(&status, refusal);
        let change = (&*policy.status.conditions, &*status.conditions);
        let warning = warn_of(policy, RETENTION_APPLIED, change, now);
        if work.edits.is_empty() && work.prunes.is_empty() {
            return policy.write_status(&status).into_iter().chain(warning).collect();
        }

        let mut pruning = Vec::new();
        if !work.prunes.is_empty() {
            let report =
                policy.confirm_status(&with_condition(&status, refusal.or(Some("")))).into();
            let (mut after, count) = (with_condition(&status, None), work.prunes.len());
            let retention = after.retention.get_or_insert_default();
            retention.active_snapshot_count = retention.active_snapshot_count.saturating_sub(count);
            retention.last_prune_at = Some(Conditions::whole_seconds(now));
            retention.last_prune_deleted = Some(count);
            let actions = vec![Action::Independent(work.prunes)];
            pruning = vec![
                Action::ReportingRefusal { actions, reason: REFUSED, report },
                policy.confirm_status(&after),
                policy.inform(
                    "Pruned",
                    &format!("retention deleted {count} of its Snapshots"),
                    now,
                ),
            ];
        }
        let rest = Action::Independent([pruning].into_iter().chain(work.edits).collect());
        [policy.confirm_status(&status)].into_iter().chain(warning).chain([rest]).collect()
    }

    fn with_backups_noted(&self) -> SnapshotPolicyStatus {
        let mut status = self.policy.status.clone();
        let mut retention = status.retention.clone().unwrap_or_default();
        let mut spared = BTreeSet::from_iter(retention.spared);
        retention.active_snapshot_count = 0;
        for snapshot in &self.snapshots {
            let resolved = snapshot.status.resolved.as_ref();
            let Some(resolved) = resolved.filter(|it| it.policy_uid == self.policy.uid()) else {
                continue;
            };
            for saved in snapshot.status.owned() {
                if !leaves_its_data(snapshot) {
                    spared.remove(&saved.start_time);
                } else if spared.len() < MAX_SPARED {
                    spared.insert(saved.start_time);
                }
            }
            if snapshot.status.phase != Some(SnapshotPhase::Succeeded) {
                continue;
            }
            retention.active_snapshot_count += usize::from(!snapshot.is_deleting());
            if !is_discovered(snapshot) {
                status.last_successful_snapshot =
                    status.last_successful_snapshot.max(ended(snapshot));
                for pin in status.resolved.iter_mut().flat_map(|it| &mut it.repositories) {
                    pin.backed_up |= pin.repository_id == resolved.repository_id;
                }
            }
        }
        retention.spared = spared.into_iter().collect();
        if status.retention.is_some() || retention != Default::default() {
            status.retention = Some(retention);
        }
        status
    }

    /// One for each repository object: two with one Kopia id may be a store and its copy.
    fn shelves<'a>(&'a self, recipe: &'a Recipe) -> Vec<Shelf<'a>> {
        let policy = &self.policy;
        let namespace =
            self.namespace.as_ref().filter(|it| it.metadata.deletion_timestamp.is_none());
        let pins = policy.status.resolved.iter().flat_map(|resolved| &resolved.repositories);
        let mut seen = BTreeSet::new();
        let shelves = pins.filter(|pin| pin.holds).filter_map(|pin| {
            let is_first = seen.insert(&pin.repository_id);
            let key = pin.repository.key(policy.namespace());
            let repository = self.repositories.iter().find(|it| it.key() == key)?;
            let is_usable = may_prune(policy, repository)
                && repository.require_open_to(namespace).is_ok()
                && repository.id() == Some(&pin.repository_id);
            is_usable.then_some(Shelf { policy, recipe, repository, pin, is_first })
        });
        shelves.collect()
    }

    fn tend(&self, shelf: &Shelf, spared: &BTreeSet<Timestamp>, work: &mut Work, now: Timestamp) {
        let spec = self.policy.spec.as_ref().ok();
        let rule = spec.and_then(|spec| PinRule::new(spec.pin_expr.as_ref()?));
        let is_spared = |saved: &SavedSource| spared.contains(&saved.start_time);
        let mut judge = |snapshot| {
            let (mut status, mut is_held) = (shelf.claimed(snapshot), is_pinned(snapshot));
            match rule.as_ref().map_or(Ok(false), |rule| rule.pins(snapshot)) {
                Ok(pins) => status.pinned_by_policy = pins.then_some(true),
                Err(cause) => {
                    is_held = true;
                    work.pin_failure.get_or_insert_with(|| {
                        format!(
                            "spec.pinExpr fails on Snapshot {}, which is kept: {cause}",
                            snapshot.name()
                        )
                    });
                }
            }
            is_held |= status.pinned_by_policy == Some(true)
                || leaves_its_data(snapshot) && !snapshot.status.owned().all(is_spared);
            Judged { snapshot, status, is_held }
        };
        let own: Vec<_> =
            self.snapshots.iter().filter(|it| shelf.has(it)).map(&mut judge).collect();

        let failed = self.snapshots.iter().filter(|it| shelf.has_failed(it));
        work.edits.extend(failed.filter_map(|it| Some(vec![it.write_status(&shelf.claimed(it))?])));

        // Two objects for one Kopia snapshot must not both become its owner.
        let handle = |it: &SavedSource| (Identity::from(it.identity.clone()), it.start_time);
        let others =
            self.snapshots.iter().filter(|it| it.status.phase != Some(SnapshotPhase::Discovered));
        let mut owned: BTreeSet<_> = others.flat_map(|it| it.status.owned()).map(handle).collect();
        let found = self.snapshots.iter().filter(|it| {
            shelf.may_adopt(it)
                && it.status.owned().all(|saved| !is_spared(saved) && owned.insert(handle(saved)))
        });
        let found: Vec<_> = found.map(&mut judge).collect();

        let retention = &shelf.recipe.retention;
        let mut backups: Vec<_> = own.iter().map(Judged::backup).collect();
        for (Judged { snapshot, status, .. }, stays) in own.iter().zip(kept(retention, &backups)) {
            if let Some(write) = snapshot.write_status(status) {
                work.edits.push(vec![write]);
            } else if !stays {
                work.prunes.push(prune(snapshot));
            } else if is_pruned(snapshot) {
                work.edits.push(unmark(snapshot));
            }
        }

        // Where pruning leaves the data, what it prunes is found again, and must then stay out.
        let deletes = shelf.recipe.deletion_policy == DeletionPolicy::Delete;
        backups.extend(found.iter().map(Judged::backup));
        let would_stay = kept(retention, &backups).into_iter().skip(own.len());
        for (it, _) in found.iter().zip(would_stay).filter(|(_, stays)| deletes || *stays) {
            work.edits.push(shelf.adopt(it.snapshot, it.status.clone(), now));
        }
    }
}

/// A Snapshot, and the status that it should have.
struct Judged<'a> {
    snapshot: &'a Stored<Snapshot>,
    status: SnapshotStatus,
    is_held: bool,
}

impl Judged<'_> {
    fn backup(&self) -> Backup<'_> {
        Backup {
            sources: &self.status.snapshots,
            ended: ended(self.snapshot),
            is_held: self.is_held,
            is_adopted: is_discovered(self.snapshot) || self.status.taken_over == Some(true),
        }
    }
}

fn ended(snapshot: &Stored<Snapshot>) -> Option<Timestamp> {
    let status = &snapshot.status;
    let of_run = status.timing.as_ref().and_then(|timing| timing.end_time);
    of_run.or(status.snapshots.iter().map(|saved| saved.end_time).max())
}

/// Once found again, such data would be adopted, and then deleted by the policy's default.
fn leaves_its_data(snapshot: &Stored<Snapshot>) -> bool {
    let own = snapshot.spec.as_ref().ok().and_then(|spec| spec.deletion_policy);
    own.is_some_and(|it| it != DeletionPolicy::Delete)
        || snapshot.annotation(SKIP_CLEANUP).is_some()
}
