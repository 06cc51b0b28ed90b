//! Compares one page of a listing with the Snapshots. It never touches data.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use purser_backup_api::names::{
    FINALIZER, MANAGED_BY_LABEL, MANAGER, ORIGIN_LABEL, REPOSITORY_UID_LABEL, SNAPSHOT_ID_LABEL,
    STORE_LABEL, store_label,
};
use purser_backup_api::policy::{CLIENT_LABEL, client_label};
use purser_backup_api::snapshot::{
    ResolvedSnapshot, SavedSource, SnapshotPhase, SnapshotStatus, Stats, is_discovered, origin,
};
use purser_backup_api::{AnyRepository, Snapshot, SnapshotPolicy, Timing};
use purser_function::Failure;
use purser_mover_task::{Identity, Listed, Listing};
use purser_reconcile::{Action, Address, Cluster, Conditions, Stored};
use serde_json::json;

use crate::inherit::Inheritance;
use crate::marks::repository_of;
use crate::placement::Places;

/// What the cluster knows of one Kopia repository.
#[derive(Clone, Debug, Default)]
pub(crate) struct Records {
    /// Through any repository object.
    pub snapshots: Vec<Stored<Snapshot>>,
    /// All, for a ClusterRepository.
    pub policies: Vec<Stored<SnapshotPolicy>>,
    pub inheritance: Inheritance,
}

impl Records {
    pub(crate) async fn read(
        cluster: &Cluster,
        repository: &AnyRepository,
    ) -> Result<Self, Failure> {
        let selector =
            format!("{STORE_LABEL}={}", store_label(repository.id().unwrap_or_default()));
        let policies = match repository {
            AnyRepository::Cluster(_) => cluster.load_all("", "").await?,
            AnyRepository::Namespaced(_) => Vec::new(),
        };
        // This comes first, so that no Snapshot which gets its label meanwhile is missed.
        let inheritance = Inheritance::read(cluster).await?;
        Ok(Self { snapshots: cluster.load_all("", &selector).await?, policies, inheritance })
    }

    pub(crate) fn has_backup_by(&self, policy_uid: &str) -> bool {
        self.snapshots.iter().any(|it| {
            it.status.resolved.as_ref().is_some_and(|resolved| resolved.policy_uid == policy_uid)
                && !it.status.snapshots.is_empty()
                && !is_discovered(it)
        })
    }
}

pub(crate) struct Page<'a> {
    pub repository: &'a AnyRepository,
    pub records: &'a Records,
    pub places: &'a Places<'a>,
    pub listing: &'a Listing,
    pub after: Option<Identity>,
    pub listed_at: Timestamp,
    /// Fails once the scan is over, as listed data may be deleted from then on.
    pub confirm_scan: Option<Action>,
}

#[derive(Debug, Default)]
pub(crate) struct Difference {
    /// By namespace, a list of actions for each Snapshot.
    pub changes: BTreeMap<String, Vec<Vec<Action>>>,
    /// How many Discovered Snapshots the page should have.
    pub discovered: u64,
    /// An identity that has no namespace.
    pub unplaced: Option<Identity>,
    /// Whether a new namespace could give some a better place.
    pub could_move: bool,
    /// Why the listing proves no absence.
    pub doubt: Option<String>,
}

/// What stays the same about a Kopia snapshot when it is pinned.
pub(crate) type Mark = (Identity, Timestamp);

pub(crate) fn marks(snapshot: &Stored<Snapshot>) -> impl Iterator<Item = Mark> {
    snapshot.status.owned().map(|saved| (saved.identity.clone().into(), saved.start_time))
}

pub(crate) fn label<'a>(snapshot: &'a Stored<Snapshot>, key: &str) -> Option<&'a str> {
    snapshot.meta.labels.as_ref()?.get(key).map(String::as_str)
}

/// Discovered, and not adopted.
pub(crate) fn is_entry(snapshot: &Stored<Snapshot>) -> bool {
    let policy = snapshot.status.resolved.as_ref().filter(|it| !it.policy_uid.is_empty());
    is_discovered(snapshot) && policy.is_none()
}

impl Page<'_> {
    pub(crate) fn difference(&self, now: Timestamp) -> Difference {
        let mut difference = Difference { doubt: self.doubt(), ..Difference::default() };
        for (namespace, change) in self.inherit(difference.doubt.is_some(), now) {
            difference.changes.entry(namespace.into()).or_default().push(change);
        }
        // Or their data would be taken for nobody's.
        if !difference.changes.is_empty() {
            return difference;
        }
        let all = &self.records.snapshots;
        let is_ours =
            |it: &Stored<Snapshot>| label(it, REPOSITORY_UID_LABEL) == Some(self.repository.uid());
        let mut entries: BTreeMap<_, _> = (all.iter())
            .filter(|it| is_entry(it) && is_ours(it) && !it.is_deleting())
            .filter_map(|it| Some((marks(it).next()?, it)))
            .filter(|((identity, _), _)| self.covers(identity))
            .collect();
        let names: BTreeMap<_, _> =
            all.iter().map(|it| ((it.namespace(), it.name()), it)).collect();
        let mut unfinished = names.clone();
        unfinished.retain(|_, it| {
            is_entry(it) && is_ours(it) && !it.is_deleting() && it.status.phase.is_none()
        });
        for (identity, listed) in self.unowned(now) {
            difference.could_move |= self.places.proper(identity).is_none();
            let Some(namespace) = self.places.find(identity) else {
                difference.unplaced.get_or_insert_with(|| identity.clone());
                continue;
            };
            difference.discovered += 1;
            let mark = (identity.clone(), listed.start_time);
            // One that was pinned from outside is made again, so that adoption keeps the pin. So is
            // one that an uninstall left without its finalizer, which is never adopted.
            let is_true = |it: &&Stored<Snapshot>| {
                it.has_finalizer(FINALIZER)
                    && it.namespace() == namespace
                    && it.status.pinned.unwrap_or(false) == listed.pinned
            };
            if entries.get(&mark).is_some_and(is_true) {
                entries.remove(&mark);
                continue;
            }
            let name = self.name_for(listed);
            let status = self.status_for(namespace, identity, listed, now);
            let change = match names.get(&(namespace, name.as_str())) {
                None => self.create((namespace, &name), identity, listed, &status),
                // Cut short between its two writes.
                Some(it) if is_ours(it) && it.status.phase.is_none() => {
                    unfinished.remove(&(it.namespace(), it.name()));
                    self.confirm_scan.clone().into_iter().chain(it.write_status(&status)).collect()
                }
                // Its name will be free in a moment.
                Some(it) if it.is_deleting() && it.has_finalizer(FINALIZER) => Vec::new(),
                Some(_) => continue,
            };
            difference.changes.entry(namespace.into()).or_default().push(change);
        }
        let is_listed = self.listed_marks();
        let is_surplus = |mark: &Mark| difference.doubt.is_none() || is_listed.contains(mark);
        let surplus = entries.into_iter().filter(|(mark, _)| is_surplus(mark));
        // One that belongs to a later page is made again there.
        let unfinished = unfinished.into_values().filter(|_| difference.doubt.is_none());
        for entry in surplus.map(|(_, entry)| entry).chain(unfinished) {
            difference.changes.entry(entry.namespace().into()).or_default().push(drop_entry(entry));
        }
        difference
    }

    pub(crate) fn covers(&self, identity: &Identity) -> bool {
        let last = self.listing.histories.last().map(|history| &history.identity);
        self.after.as_ref().is_none_or(|after| identity > after)
            && (!self.listing.has_more || Some(identity) <= last)
    }

    fn listed_marks(&self) -> BTreeSet<Mark> {
        let histories = self.listing.histories.iter();
        histories
            .flat_map(|it| it.snapshots.iter().map(|one| (it.identity.clone(), one.start_time)))
            .collect()
    }

    /// Those that no Snapshot owns, within the catalogue's limits.
    fn unowned(&self, now: Timestamp) -> Vec<(&Identity, &Listed)> {
        let owners = || {
            self.records.snapshots.iter().filter(|it| !is_entry(it) && it.status.resolved.is_some())
        };
        let owned: BTreeSet<_> = owners().flat_map(marks).chain(self.awaited()).collect();
        let uids: BTreeSet<_> = owners().map(Stored::uid).collect();
        let limits = self.repository.spec().ok().and_then(|spec| spec.catalog.clone()?.retain);
        let limits = limits.unwrap_or_default();
        let max_age =
            limits.max_age_days.map(|days| SignedDuration::from_hours(24 * i64::from(days)));
        let count = limits.per_identity.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX);
        let mut found = Vec::new();
        for history in &self.listing.histories {
            let is_shown = |listed: &&Listed| {
                !owned.contains(&(history.identity.clone(), listed.start_time))
                    && listed.snapshot_uid.as_deref().is_none_or(|uid| !uids.contains(uid))
                    && max_age.is_none_or(|age| now.duration_since(listed.end_time) <= age)
            };
            let shown = history.snapshots.iter().filter(is_shown).take(count);
            found.extend(shown.map(|listed| (&history.identity, listed)));
        }
        found
    }

    /// A lost index makes a repository list less than it holds.
    fn doubt(&self) -> Option<String> {
        let is_mirror = self.repository.store().is_ok_and(|store| store.read_only);
        if is_mirror && self.listing.snapshot_count == 0 {
            return Some(
                "this ReadOnly repository lists nothing, as an unfinished copy would".into(),
            );
        }
        let listed = self.listed_marks();
        let cut: BTreeSet<_> =
            self.listing.histories.iter().filter(|it| it.is_cut).map(|it| &it.identity).collect();
        let is_lost = |saved: &SavedSource| {
            let mark = (Identity::from(saved.identity.clone()), saved.start_time);
            self.covers(&mark.0) && !cut.contains(&mark.0) && !listed.contains(&mark)
        };
        // A mover saves a moment after its snapshot's end, and on another clock.
        let settled = self.listed_at.checked_sub(SignedDuration::from_mins(1)).ok()?;
        let lost = self.records.snapshots.iter().find(|it| {
            it.status.phase == Some(SnapshotPhase::Succeeded)
                && !it.is_deleting()
                && repository_of(it) == Some(self.repository.key())
                && it.status.owned().any(|saved| saved.end_time < settled && is_lost(saved))
        });
        let lost = lost.or_else(|| self.lost_inheritance())?;
        Some(format!(
            "the repository does not list the data of Snapshot {}/{}, so it may be damaged; if \
             that data was removed on purpose, delete that Snapshot",
            lost.namespace(),
            lost.name()
        ))
    }

    fn name_for(&self, listed: &Listed) -> String {
        let repository: String = self.repository.key().name.chars().take(230).collect();
        format!("{}-disc-{}", repository.trim_end_matches(['.', '-']), hex_digits(&listed.id, 16))
    }

    fn create(
        &self,
        (namespace, name): (&str, &str),
        identity: &Identity,
        listed: &Listed,
        status: &SnapshotStatus,
    ) -> Vec<Action> {
        let labels = [
            (MANAGED_BY_LABEL, MANAGER),
            (ORIGIN_LABEL, origin::DISCOVERED),
            (CLIENT_LABEL, &client_label(&identity.username, &identity.hostname)),
            (SNAPSHOT_ID_LABEL, &hex_digits(&listed.id, 63)),
            (REPOSITORY_UID_LABEL, self.repository.uid()),
            (STORE_LABEL, &store_label(self.repository.id().unwrap_or_default())),
        ];
        let metadata = ObjectMeta {
            name: Some(name.into()),
            labels: Some(labels.map(|(key, value)| (key.into(), value.into())).into()),
            finalizers: Some(vec![FINALIZER.into()]),
            owner_references: Some(vec![self.repository.owner_reference()]),
            ..ObjectMeta::default()
        };
        let object = Address::of::<Snapshot>(namespace, name);
        let body = json!({
            "apiVersion": "kopiur.home-operations.com/v1alpha1", "kind": "Snapshot",
            "metadata": metadata, "spec": { "pin": listed.pinned.then_some(true) },
        });
        // The executor knows the version that the creation gave.
        let (resource_version, status) = (String::new(), json!(status));
        // A late creation cannot be refused. Without a status it is never adopted.
        let mut actions = vec![Action::Create { object: object.clone(), body }];
        actions.extend(self.confirm_scan.clone());
        actions.push(Action::WriteStatus { object, resource_version, status });
        actions
    }

    pub(crate) fn status_for(
        &self,
        namespace: &str,
        identity: &Identity,
        listed: &Listed,
        now: Timestamp,
    ) -> SnapshotStatus {
        let message = format!("a snapshot of {identity} that was found in the repository");
        let mut status = SnapshotStatus {
            phase: Some(SnapshotPhase::Discovered),
            origin: Some(origin::DISCOVERED.into()),
            resolved: Some(ResolvedSnapshot {
                repository: self.repository.key().reference(namespace),
                repository_id: self.repository.id().unwrap_or_default().into(),
                policy: String::new(),
                policy_uid: String::new(),
                default_deletion_policy: None,
                cluster: listed.cluster.clone(),
                sources: Vec::new(),
            }),
            pinned: Some(listed.pinned),
            stats: Some(Stats {
                size_bytes: Some(listed.bytes),
                files: Some(listed.files),
                ..Stats::default()
            }),
            timing: Some(Timing::new(Some(listed.start_time), Some(listed.end_time))),
            observed_generation: Some(1),
            conditions: Conditions::new(&[], 1, now).ready("Discovered", &message).to_vec(),
            ..SnapshotStatus::default()
        };
        status.set_snapshots(vec![SavedSource {
            pvc: None,
            id: listed.id.clone(),
            identity: identity.clone().into(),
            start_time: listed.start_time,
            end_time: listed.end_time,
            files: listed.files,
            size_bytes: listed.bytes,
            reused: false,
            empty_start: listed.files == 0,
        }]);
        status
    }
}

/// The finalizer goes first, in a write that fails if a policy has just adopted it.
pub(crate) fn drop_entry(entry: &Stored<Snapshot>) -> Vec<Action> {
    let kept = entry.meta.finalizers.iter().flatten().filter(|name| *name != FINALIZER);
    let object = Address::of::<Snapshot>(entry.namespace(), entry.name());
    vec![
        entry.patch_metadata(json!({ "finalizers": Vec::from_iter(kept) })),
        Action::Delete { object, uid: entry.uid().into() },
    ]
}

/// An id comes from a report, which is no place to take a name from unchecked.
fn hex_digits(id: &str, count: usize) -> String {
    id.chars().filter(|digit| matches!(digit, '0'..='9' | 'a'..='f')).take(count).collect()
}
