//! What a schedule works on: its policies, its time zone, its Snapshots and the slot that is due.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use purser_backup_api::policy::repositories_of;
use purser_backup_api::schedule::{PolicyChoice, Rota};
use purser_backup_api::{Obstacle, SnapshotPolicy};
use purser_reconcile::{Conditions, Refusal, Stored};

use super::Observed;
use super::children::{Child, Target};
use super::outcomes::is_superseded;
use crate::actions::{is_pinned, may_prune};

pub(super) struct View<'a> {
    pub(super) observed: &'a Observed,
    pub(super) rota: Rota,
    pub(super) policies: Vec<&'a Stored<SnapshotPolicy>>,
    /// Of the policies that are not suspended.
    pub(super) targets: Vec<Target>,
    /// In the order of their slots.
    pub(super) children: Vec<Child<'a>>,
    /// Why it picks no policy, or may be missing one.
    pub(super) obstacle: Option<Obstacle>,
    pub(super) zones_differ: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Due {
    pub(super) slot: Timestamp,
    pub(super) is_too_late: bool,
}

impl<'a> View<'a> {
    pub(super) fn of(observed: &'a Observed) -> Result<Self, Refusal> {
        let schedule = &observed.schedule;
        let mut rota = Rota::of(schedule)?;
        let (mut policies, mut obstacle) = (Vec::new(), None);
        for policy in observed.policies.iter().filter(|policy| !policy.is_deleting()) {
            match rota.policies.picks(policy) {
                Ok(is_picked) => policies.extend(is_picked.then_some(policy)),
                Err(refusal) => {
                    let message =
                        format!("{refusal}; SnapshotPolicy {} is left out", policy.name());
                    obstacle.get_or_insert(Obstacle::stalled("ExpressionFailed", message));
                }
            }
        }
        if policies.is_empty() {
            let message = match &rota.policies {
                PolicyChoice::Named(name) => format!("SnapshotPolicy {name} does not exist"),
                _ => "no SnapshotPolicy of this namespace matches".into(),
            };
            obstacle.get_or_insert(Obstacle::waiting("PolicyNotFound", message));
        }

        let keys = policies.iter().flat_map(|policy| repositories_of(policy).unwrap_or_default());
        let used = keys.filter_map(|key| observed.repositories.iter().find(|it| it.key() == key));
        let zones: Vec<_> = used.filter_map(|it| it.spec().ok()?.time_zone().ok()?).collect();
        let has_own = schedule.spec.as_ref().is_ok_and(|it| it.schedule.slots.timezone.is_some());
        let names: BTreeSet<_> = zones.iter().map(|zone| zone.iana_name()).collect();
        let zones_differ = !has_own && names.len() > 1;
        rota.timetable = rota.timetable.or_in(zones.first().cloned());

        let is_active = |it: &&&Stored<SnapshotPolicy>| {
            !it.spec.as_ref().is_ok_and(|spec| spec.suspend == Some(true))
        };
        let targets = policies.iter().filter(is_active).flat_map(|it| Target::all_of(it)).collect();
        let mut children: Vec<_> =
            observed.snapshots.iter().filter_map(|it| Child::of(schedule, it)).collect();
        children.sort_by_key(|child| (child.slot, child.snapshot.name()));
        Ok(Self { observed, rota, policies, targets, children, obstacle, zones_differ })
    }

    fn created(&self) -> Option<Timestamp> {
        self.observed.schedule.meta.creation_timestamp.as_ref().map(|time| time.0)
    }

    /// The latest slot that fired or was skipped. kopiur does not record it, and publishes the next
    /// one only with its jitter. It may also have stopped between a Snapshot and the status.
    pub(super) fn last_handled(&self) -> Option<Timestamp> {
        let status = &self.observed.schedule.status;
        let is_kopiurs = status.next_schedule.as_ref().is_some_and(|next| next.slot.is_none());
        let fired = status.last_schedule.as_ref().map(|last| last.at);
        let made = self.children.last().filter(|_| is_kopiurs).map(|child| child.slot);
        let slot = |at| self.rota.timetable.slot_behind(at);
        let next = status.next_schedule.as_ref().filter(|_| is_kopiurs).and_then(|it| slot(it.at));
        // Under purser's `H` the slot that fired may be yet to come.
        let own = next.and_then(|next| slot(fired?).filter(|it| *it < next));
        status.last_handled_at.or(fired.max(made).max(own))
    }

    /// No slot up to this time is owed. A slot is owed from the moment that it is published, so
    /// neither an edit nor the end of a suspension fires one from the past.
    pub(super) fn settled_until(&self, now: Timestamp) -> Timestamp {
        let status = &self.observed.schedule.status;
        let is_new = status.observed_generation.is_none_or(|generation| generation < 1);
        let published = status.next_schedule.as_ref().map(|next| {
            next.slot.or_else(|| self.rota.timetable.slot_behind(next.at)).unwrap_or(next.at)
        });
        let just_before =
            published.and_then(|it| it.checked_sub(SignedDuration::from_secs(1)).ok());
        let start = just_before.or(self.created().filter(|_| is_new)).map_or(now, |it| it.min(now));
        Conditions::whole_seconds(self.last_handled().map_or(start, |it| it.max(start)))
    }

    /// Of several slots that were missed, the latest. It waits while there is no policy.
    pub(super) fn due(&self, now: Timestamp) -> Option<Due> {
        let Rota { timetable, deadline, run_on_create, is_suspended, .. } = &self.rota;
        if *is_suspended || self.policies.is_empty() {
            return None;
        }
        let has_handled = self.last_handled().is_some();
        let owes_first = *run_on_create && !has_handled && !self.targets.is_empty();
        let first =
            self.created().filter(|_| owes_first).map(|slot| Due { slot, is_too_late: false });
        let by_clock = timetable.latest_due(self.settled_until(now), now).map(|slot| {
            let delay = Conditions::whole_seconds(now).duration_since(timetable.due_at(slot));
            Due { slot, is_too_late: deadline.is_some_and(|deadline| delay > deadline) }
        });
        by_clock.filter(|due| !due.is_too_late).or(first).or(by_clock)
    }

    pub(super) fn is_taken(&self, name: &str) -> bool {
        self.observed.snapshots.iter().any(|snapshot| snapshot.name() == name)
    }

    pub(super) fn names_to_check(&self, now: Timestamp) -> BTreeSet<String> {
        let Some(due) = self.due(now) else { return BTreeSet::new() };
        let plain =
            self.targets.iter().filter_map(|it| it.names(&self.observed.schedule, due.slot).0);
        plain.filter(|name| !self.is_taken(name)).collect()
    }

    /// For a Failed one. If it has saved nothing, its policy's state does not matter.
    pub(super) fn may_delete(&self, child: &Child) -> bool {
        if is_pinned(child.snapshot) || !is_superseded(child.snapshot, &self.observed.snapshots) {
            return false;
        }
        let status = &child.snapshot.status;
        let Some(resolved) = status.resolved.as_ref().filter(|_| status.owned().next().is_some())
        else {
            return true;
        };
        let key = resolved.repository.key(child.snapshot.namespace());
        let repository = self.observed.repositories.iter().find(|it| it.key() == key);
        let policy = self.policies.iter().find(|policy| policy.name() == child.target.policy);
        policy.zip(repository).is_some_and(|(policy, repository)| may_prune(policy, repository))
    }
}
