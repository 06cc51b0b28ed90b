//! A Snapshot, from its creation to its result.
//!
//! ```text
//! gates ─▶ turn ─▶ before-hooks ─▶ staging ─▶ one mover a volume ─▶ after-hooks ─▶ cleanup
//! ```
//!
//! The status alone says which [`Step`] is next. A plan does one, and its write wakes the next.
//! On the way to the first Job, [`advance`] saves that wait.

mod advance;
mod copies;
mod csi;
mod ending;
mod gates;
mod hook_job;
mod hook_record;
mod hooks;
mod interrupted;
mod metrics;
mod movers;
mod observe;
mod order;
mod routing;
mod siblings;
mod staging;
mod step;
mod variables;

use jiff::{SignedDuration, Timestamp};
use purser_backup_api::names::{
    FINALIZER, OPEN_LABEL, ORIGIN_LABEL, POLICY_LABEL, STORE_LABEL, fits_label, store_label,
};
use purser_backup_api::snapshot::{Setback, SnapshotSpec, SnapshotStatus, is_discovered, origin};
use purser_backup_api::{FailureStatus, MoverSettings, Obstacle, Snapshot, conditions_for};
use purser_mover_runs::{QUEUED, Run, deletes, reporting_refusal, write_status_then};
use purser_reconcile::{Action, Conditions, Refusal, Stored};
use serde_json::{Map, json};

pub(crate) use self::advance::Next;
pub use self::observe::Observed;
pub(crate) use self::routing::{affected, readers, watches};
use self::step::Step;

/// How long one obstacle may hold up other volumes, or an application that a hook has stopped.
const PATIENCE: SignedDuration = SignedDuration::from_mins(10);
/// There may be one for each volume.
const MAX_SETBACK_BYTES: usize = 1024;

/// The spec, and the name of its policy.
fn checked(snapshot: &Stored<Snapshot>) -> Result<(&SnapshotSpec, &str), Refusal> {
    let spec = snapshot.spec.as_ref().map_err(Clone::clone)?;
    Ok((spec, spec.check(snapshot.namespace())?))
}

fn label<'a>(snapshot: &'a Stored<Snapshot>, key: &str) -> Option<&'a str> {
    snapshot.meta.labels.as_ref()?.get(key).map(String::as_str)
}

fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

struct Planner<'a> {
    observed: &'a Observed,
    snapshot: &'a Stored<Snapshot>,
    settings: &'a MoverSettings,
    now: Timestamp,
    status: SnapshotStatus,
    conditions: Conditions,
    /// An object has one timer, so this is the earliest time that anything asked for.
    wake: Option<Timestamp>,
    /// Nothing is left to run or to remove.
    is_closed: bool,
}

impl Observed {
    pub(crate) fn plan(&self, settings: &MoverSettings, now: Timestamp) -> Vec<Action> {
        let snapshot = &self.snapshot;
        let mut planner = Planner {
            observed: self,
            snapshot,
            settings,
            now,
            status: SnapshotStatus { blocked_since: None, ..snapshot.status.clone() },
            conditions: conditions_for(&snapshot.status.conditions, snapshot.generation(), now),
            wake: None,
            is_closed: false,
        };
        let actions = planner.decide();
        let marks = planner.marks();

        let Planner { mut status, conditions, wake, .. } = planner;
        status.observed_generation = Some(snapshot.generation());
        status.conditions = conditions.to_vec();
        let starting = status.hooks.as_ref().filter(|_| snapshot.status.hooks.is_none());
        let record = starting.and_then(|it| self.hook_records.take_up(snapshot, &it.record_uid));
        // The timer leads, so that it is set even if the API server refuses what follows.
        let timer = wake.map(|at| Action::SetTimer { object: snapshot.key(), at });
        let actions = Vec::from_iter(timer.into_iter().chain(actions));
        // Most get their turn at once. For the rest, the ticket's event leads to the status.
        let is_queued =
            Conditions::find(&status.conditions, "Ready").is_some_and(|it| it.reason == QUEUED);
        if is_queued && snapshot.status.phase.is_none() && self.home.ticket.is_none() {
            let guard = deletes(&actions).then(|| snapshot.guard(&snapshot.status));
            let rest = reporting_refusal(snapshot, status, |it| &mut it.conditions, actions, now);
            guard.into_iter().chain(rest).collect()
        } else {
            // The finalizer is on before any data exists, and the status holds a result before its
            // mailbox goes.
            let rest = write_status_then(snapshot, status, |it| &mut it.conditions, actions, now);
            marks.into_iter().chain(record).chain(rest).collect()
        }
    }
}

impl Planner<'_> {
    fn decide(&mut self) -> Vec<Action> {
        let origin = match label(self.snapshot, ORIGIN_LABEL) {
            _ if is_discovered(self.snapshot) => origin::DISCOVERED,
            Some(origin::SCHEDULED) => origin::SCHEDULED,
            _ => origin::MANUAL,
        };
        self.status.origin.get_or_insert_with(|| origin.into());

        if self.status.was_left_running() {
            self.end_kopiurs_run();
            return Vec::new();
        }

        let step = Step::of(&self.status, self.snapshot.is_deleting());
        let mut actions = self.retire_strays(step);
        actions.extend(match step {
            Step::Start => self.start(),
            Step::Hook(moment, index) => self.hook(moment, index),
            Step::Stage => self.stage(),
            Step::Move(index) => self.save(index),
            Step::Conclude => Vec::new(),
            Step::Tidy => self.tidy(),
        });
        // Nothing lies between the gates and this mover, so one status serves for both.
        if let (Step::Start, Step::Move(index)) = (step, Step::of(&self.status, false))
            && self.status.staged.is_none()
        {
            actions.extend(self.save(index));
        }
        let next = Step::of(&self.status, self.snapshot.is_deleting());
        if next == Step::Conclude {
            self.conclude();
        }
        if !matches!(next, Step::Move(_)) {
            self.status.progress = None;
        }
        if !next.needs_turn() {
            actions.extend(self.observed.home.give_up_turn());
        }
        actions
    }

    /// Stops the mover of a deleted Snapshot, and whatever a slow copy of the function has begun.
    fn retire_strays(&self, step: Step) -> Vec<Action> {
        let wanted = step.run_name(self.snapshot).unwrap_or_default();
        self.observed.all_runs().flat_map(|runs| runs.retire_others(&wanted)).collect()
    }

    /// Its labels and its finalizer.
    fn marks(&self) -> Option<Action> {
        let (snapshot, resolved) = (self.snapshot, self.status.resolved.as_ref());
        let ran = resolved.map(|resolved| resolved.policy.as_str()).filter(|it| !it.is_empty());
        let policy = ran.or(checked(snapshot).ok().map(|(_, name)| name));
        let store = resolved.map(|it| store_label(&it.repository_id)).filter(|it| !it.is_empty());
        let wanted = [
            (ORIGIN_LABEL, self.status.origin.as_deref()),
            (POLICY_LABEL, policy.filter(|name| fits_label(name))),
            (STORE_LABEL, store.as_deref()),
            (OPEN_LABEL, (!self.is_closed).then_some("true")),
        ];
        let changed = wanted.into_iter().filter(|(key, value)| label(snapshot, key) != *value);
        let changed: Map<_, _> = changed.map(|(key, value)| (key.into(), json!(value))).collect();
        let labels = (!changed.is_empty()).then(|| ("labels".into(), changed.into()));
        let finalizers = snapshot.finalizers_with(FINALIZER);
        let patch = Map::from_iter(
            labels.into_iter().chain(finalizers.map(|all| ("finalizers".into(), all.into()))),
        );
        (!patch.is_empty()).then(|| snapshot.patch_metadata(patch.into()))
    }

    fn stamp(&self) -> Timestamp {
        Conditions::whole_seconds(self.now)
    }

    fn wake_at(&mut self, at: Timestamp) {
        self.wake = Some(self.wake.map_or(at, |wake| wake.min(at)));
    }

    /// For what no event tells of. The longer the wait has been, the rarer the looks.
    fn look_again(&mut self, since: Option<Timestamp>) {
        let waited = self.now.duration_since(since.unwrap_or(self.now));
        let [soonest, latest] = [1, 20].map(SignedDuration::from_secs);
        self.wake_at(later(self.now, (waited / 4).clamp(soonest, latest)));
    }

    fn attend(&mut self, run: &Run) -> Vec<Action> {
        let mut actions = Vec::new();
        for action in run.attend(self.snapshot.key(), self.now) {
            match action {
                Action::SetTimer { at, .. } => self.wake_at(at),
                other => actions.push(other),
            }
        }
        actions
    }

    /// Whether `deadline` has come. If not, the Snapshot is woken then.
    fn has_passed(&mut self, deadline: Timestamp) -> bool {
        if self.now < deadline {
            self.wake_at(deadline);
        }
        self.now >= deadline
    }

    /// Records that the Snapshot cannot go on, and tells whether that has lasted for `limit`.
    fn is_blocked_for(&mut self, limit: SignedDuration) -> bool {
        let since = self.snapshot.status.blocked_since.unwrap_or(self.stamp());
        self.status.blocked_since = Some(since);
        self.has_passed(later(since, limit))
    }

    /// What the API server has been saying against this step's objects, if for `limit` or longer.
    fn lasting_refusal(&mut self, limit: SignedDuration) -> Option<String> {
        let ready = Conditions::find(&self.snapshot.status.conditions, "Ready")?;
        let has_lasted = ready.reason == "CreationRefused" && self.is_blocked_for(limit);
        self.status.blocked_since.take_if(|_| has_lasted).map(|_| ready.message.clone())
    }

    /// `source_path` is that of the volume that is given up, if it is one.
    fn record_failure(&mut self, source_path: Option<&str>, reason: &str, message: &str) {
        let message = message.get(..message.floor_char_boundary(MAX_SETBACK_BYTES));
        let setback = Setback {
            source_path: source_path.map(str::to_owned),
            reason: reason.into(),
            message: message.unwrap_or_default().into(),
        };
        self.conditions.reconciling(reason, &setback.message);
        self.status.failures.push(setback);
    }

    fn give_up(&mut self, source_path: &str, Obstacle { reason, message, .. }: &Obstacle) {
        self.record_failure(Some(source_path), reason, message);
    }

    fn log(&mut self, text: &str) {
        let lines = [self.status.log_tail.as_deref().unwrap_or_default(), text];
        self.status.log_tail = FailureStatus::tail(lines.join("\n").trim());
    }
}

#[cfg(test)]
mod tests;
