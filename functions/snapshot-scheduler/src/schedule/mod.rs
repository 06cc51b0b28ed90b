//! What a SnapshotSchedule does when a slot is due, and what its status says.
//!
//! A slot fires in three steps: the schedule is confirmed as unchanged, the Snapshots are created,
//! and `lastHandledAt` moves on. Before the last step their names keep a second attempt from
//! making more, and after it the status does.

mod children;
mod observe;
mod outcomes;
mod view;

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use purser_backup_api::schedule::{Concurrency, FiredSlot, NextSlot, SnapshotScheduleStatus};
use purser_backup_api::snapshot::{SnapshotPhase, is_pruned};
use purser_backup_api::{ObjectReference, Obstacle, conditions_for};
use purser_mover_runs::QUEUED;
use purser_reconcile::{Action, Conditions};

use self::children::{Child, Target};
pub use self::observe::Observed;
use self::view::{Due, View};
use crate::actions::{MAX_WRITES, is_pinned, prune, shown, unmark};

const SKIPPED: &str = "SlotSkipped";
const REFUSED: &str = "CreationRefused";
/// For one policy and repository, under Allow. A broken policy would pile them up without end.
const MAX_UNDER_WAY: usize = 50;
/// A Snapshot that runs or queues for this long while slots are skipped needs a person.
const PATIENCE: SignedDuration = SignedDuration::from_hours(24);
/// The reasons of a Pending Snapshot that only waits for others.
const IN_LINE: [&str; 2] = [QUEUED, "WaitingForHooks"];

type Status = SnapshotScheduleStatus;

/// What a due slot comes to.
#[derive(Default)]
struct Firing<'a> {
    /// A list for each target.
    actions: Vec<Vec<Action>>,
    created: Vec<String>,
    /// Made by an earlier attempt.
    present: Vec<String>,
    replaced: Vec<&'a Child<'a>>,
    /// The reason and the message, for the first target that gets no Snapshot.
    skipped: Option<(&'static str, String)>,
}

impl Observed {
    pub(crate) fn plan(&self, now: Timestamp) -> Vec<Action> {
        let schedule = &self.schedule;
        if schedule.is_deleting() {
            return Vec::new();
        }
        let mut status = schedule.status.clone();
        status.observed_generation = Some(schedule.generation());
        match View::of(self) {
            Ok(view) => view.plan(status, now),
            Err(refusal) => {
                let mut conditions = conditions_for(&status.conditions, schedule.generation(), now);
                Obstacle::from(refusal).show(&mut conditions);
                status.conditions = conditions.to_vec();
                (status.next_schedule, status.next_run) = (None, None);
                self.write(&status, now)
            }
        }
    }

    fn write(&self, status: &Status, now: Timestamp) -> Vec<Action> {
        let Some(write) = self.schedule.write_status(status) else { return Vec::new() };
        [write].into_iter().chain(self.announce(status, now)).collect()
    }

    fn announce(&self, status: &Status, now: Timestamp) -> Option<Action> {
        self.schedule.announce(&self.schedule.status.conditions, &status.conditions, now)
    }
}

impl<'a> View<'a> {
    fn plan(&'a self, mut status: Status, now: Timestamp) -> Vec<Action> {
        let schedule = &self.observed.schedule;
        status.last_handled_at = self.last_handled();
        outcomes::count(&mut status, &self.children);
        let settled = self.settled_until(now);
        let waiting = self.described(status.clone(), settled, now);
        let due = self.due(now);
        let may_replace = due.is_some();
        let (mut actions, next) = match due {
            Some(due) => self.handle(due, waiting, now),
            None => (self.observed.write(&waiting, now), waiting.next_run),
        };

        // After the status, which must have counted them.
        let surplus = outcomes::beyond_limit(&self.children, self.rota.failed_limit);
        let is_counted = |child: &&Child| Some(child.slot) <= status.last_handled_at;
        let surplus: Vec<_> = surplus.filter(is_counted).filter(|it| self.may_delete(it)).collect();
        let going: BTreeSet<_> = surplus.iter().map(|child| child.snapshot.name()).collect();
        // The marks of Succeeded ones are their policy's.
        let may_go = |child: &Child| {
            child.snapshot.is_deleting()
                || child.has_phase(SnapshotPhase::Succeeded)
                || going.contains(child.snapshot.name())
                || may_replace && child.is_under_way()
        };
        let reprieved = self.children.iter().filter(|it| is_pruned(it.snapshot) && !may_go(it));
        let prunes = surplus.iter().map(|child| prune(child.snapshot));
        let writes = reprieved.map(|child| unmark(child.snapshot)).chain(prunes);
        let writes: Vec<_> = writes.take(MAX_WRITES).collect();
        actions.extend((!writes.is_empty()).then_some(Action::Independent(writes)));

        // First, so that no failure leaves the schedule without one.
        let timer =
            next.filter(|at| *at > now).map(|at| Action::SetTimer { object: schedule.key(), at });
        timer.into_iter().chain(actions).collect()
    }

    /// Returns the actions, and when the next slot is due.
    fn handle(
        &'a self,
        due: Due,
        waiting: Status,
        now: Timestamp,
    ) -> (Vec<Action>, Option<Timestamp>) {
        let schedule = &self.observed.schedule;
        let firing = self.fire(due);
        let mut done = waiting.clone();
        done.last_handled_at = Some(due.slot);
        for child in &firing.replaced {
            done.active.retain(|name| name != child.snapshot.name());
            outcomes::count_failure(&mut done, child);
        }
        done.active.extend(firing.created.iter().cloned());
        if let Some(name) = firing.present.first().or(firing.created.first()) {
            let snapshot_ref = Some(ObjectReference::local(name));
            done.last_schedule = Some(FiredSlot { at: due.slot, snapshot_ref });
        }
        let mut conditions = Conditions::new(&done.conditions, schedule.generation(), now);
        let mut events = Vec::new();
        conditions.remove(SKIPPED);
        if let Some((reason, cause)) = &firing.skipped {
            let message = format!("the slot of {} was skipped: {cause}", due.slot);
            conditions.set(SKIPPED, true, reason, &message);
            events.push(schedule.warn(SKIPPED, &message, now));
        }
        done.conditions = conditions.to_vec();
        let done = self.described(done, due.slot.max(self.settled_until(now)), now);

        if let Some(child) = firing.replaced.first() {
            let message =
                format!("Snapshot {} was unfinished, and was cancelled", child.snapshot.name());
            events.push(schedule.warn("SnapshotReplaced", &message, now));
        }
        if !firing.created.is_empty() {
            let message = format!("created {}", firing.created.join(", "));
            events.push(schedule.inform("SnapshotCreated", &message, now));
        }
        let mut actions = Vec::new();
        if !firing.actions.is_empty() {
            let refusal = shown(&schedule.status.conditions, REFUSED);
            let mut refused =
                Status { conditions: schedule.status.conditions.clone(), ..waiting.clone() };
            let mut conditions = conditions_for(&refused.conditions, schedule.generation(), now);
            refused.conditions =
                conditions.reconciling(REFUSED, refusal.unwrap_or_default()).to_vec();
            actions.push(schedule.guard(if refusal.is_some() { &refused } else { &waiting }));
            actions.push(Action::ReportingRefusal {
                actions: vec![Action::Independent(firing.actions)],
                reason: REFUSED,
                report: schedule.confirm_status(&refused).into(),
            });
        }
        actions.push(schedule.confirm_status(&done));
        actions.extend(self.observed.announce(&done, now).into_iter().chain(events));
        (actions, done.next_run)
    }

    fn fire(&'a self, Due { slot, is_too_late }: Due) -> Firing<'a> {
        let (schedule, mut firing) = (&self.observed.schedule, Firing::default());
        if self.targets.is_empty() {
            firing.skipped = Some(("PolicySuspended", "every policy is suspended".into()));
        }
        let mut names = BTreeSet::new();
        for target in &self.targets {
            if let Some(child) = self.children_for(target).find(|child| child.slot == slot) {
                firing.present.push(child.snapshot.name().into());
            } else if is_too_late {
                let cause = "it was later than startingDeadlineSeconds".into();
                firing.skipped.get_or_insert(("DeadlineMissed", cause));
            } else if let Some(child) = self.blocker(target) {
                let cause = format!("Snapshot {} has not finished", child.snapshot.name());
                firing.skipped.get_or_insert(("EarlierSnapshotUnfinished", cause));
            } else {
                let replaces = self.rota.concurrency == Concurrency::Replace;
                let old: Vec<_> = self.under_way(target).filter(|_| replaces).collect();
                let (plain, unique) = target.names(schedule, slot);
                let plain = plain.filter(|name| !self.is_taken(name) && names.insert(name.clone()));
                let name = plain.unwrap_or(unique);
                let cancel = old.iter().flat_map(|child| prune(child.snapshot));
                firing.actions.push(cancel.chain([target.create(schedule, &name)]).collect());
                firing.created.push(name);
                firing.replaced.extend(old);
            }
        }
        firing
    }

    fn children_for(&'a self, target: &Target) -> impl Iterator<Item = &'a Child<'a>> {
        self.children.iter().filter(|child| child.target.overlaps(target))
    }

    fn under_way(&'a self, target: &Target) -> impl Iterator<Item = &'a Child<'a>> {
        self.children_for(target).filter(|child| child.is_under_way())
    }

    /// The Snapshot for whose sake the target gets no new one.
    fn blocker(&'a self, target: &Target) -> Option<&'a Child<'a>> {
        let mut under_way = self.under_way(target);
        match self.rota.concurrency {
            Concurrency::Forbid => under_way.next(),
            Concurrency::Allow => {
                under_way.next().filter(|_| under_way.count() + 1 >= MAX_UNDER_WAY)
            }
            Concurrency::Replace => under_way.find(|child| is_pinned(child.snapshot)),
        }
    }

    /// A Snapshot that has cost a slot, and is not simply taking its time.
    fn stuck(&'a self, handled: Timestamp) -> Option<Obstacle> {
        self.targets.iter().find_map(|target| {
            let child = self.blocker(target)?;
            self.children_for(target).last().filter(|newest| newest.slot < handled)?;
            let ready = Conditions::find(&child.snapshot.status.conditions, "Ready");
            let is_held_up = child.has_phase(SnapshotPhase::Pending)
                && ready.is_some_and(|ready| !IN_LINE.contains(&ready.reason.as_str()));
            let since =
                child.snapshot.meta.creation_timestamp.as_ref().map_or(child.slot, |it| it.0);
            let state = ready.map(|it| format!(" ({}: {})", it.reason, it.message));
            let message = format!(
                "slots are skipped until Snapshot {} finishes or is deleted{}",
                child.snapshot.name(),
                state.unwrap_or_default()
            );
            (is_held_up || handled.duration_since(since) >= PATIENCE)
                .then(|| Obstacle::stalled("SnapshotStuck", message))
        })
    }

    /// Fills in all that follows from the rest.
    fn described(&'a self, mut status: Status, settled: Timestamp, now: Timestamp) -> Status {
        let (schedule, timetable) = (&self.observed.schedule, &self.rota.timetable);
        let slot = timetable.slot_after(settled).filter(|_| !self.rota.is_suspended);
        status.next_schedule = slot.map(|it| NextSlot { at: timetable.due_at(it), slot });
        status.next_run = status.next_schedule.as_ref().map(|next| next.at);
        status.timezone = Some(timetable.zone_name().into());

        if !self.policies.is_empty() {
            let targets: Vec<_> = self.policies.iter().flat_map(|it| Target::all_of(it)).collect();
            status.failing.retain(|streak| {
                let failing = outcomes::target_of(streak, schedule.namespace());
                targets.iter().any(|target| target.overlaps(&failing))
            });
        }
        status.consecutive_failures = status.failing.iter().map(|it| it.count).max().or(Some(0));

        let mut conditions = conditions_for(&status.conditions, schedule.generation(), now);
        let stuck = || self.stuck(status.last_handled_at?);
        if self.rota.is_suspended {
            conditions.ready("Suspended", "spec.schedule.suspend is true");
        } else if let Some(obstacle) = self.obstacle.clone().or_else(stuck) {
            obstacle.show(&mut conditions);
        } else {
            conditions.ready("Scheduled", &self.summary());
        }
        status.conditions = conditions.to_vec();
        status
    }

    fn summary(&self) -> String {
        let name = |name: &str| {
            let is_active = self.targets.iter().any(|target| target.policy == name);
            format!("{name}{}", if is_active { "" } else { " (suspended)" })
        };
        let zone = self.rota.timetable.zone_name();
        let remark = match self.zones_differ {
            true => ", one of several that its repositories name; set spec.schedule.timezone",
            false => "",
        };
        let names: Vec<_> = self.policies.iter().map(|policy| name(policy.name())).collect();
        format!("backs up {} by the clock of {zone}{remark}", names.join(", "))
    }
}
