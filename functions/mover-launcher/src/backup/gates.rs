//! All that must hold before a hook runs or a volume is touched.
//!
//! The gates are passed twice. The first time sets the phase Running, which Restores wait for. The
//! second sees any Restore that began before it could have seen that.

use std::collections::BTreeMap;

use jiff::SignedDuration;
use purser_backup_api::policy::hooks::Moment;
use purser_backup_api::policy::{Client, CopyMethod, Item, Recipe};
use purser_backup_api::restore::hold_on;
use purser_backup_api::snapshot::{ResolvedSnapshot, SnapshotPhase, SnapshotSpec, Staged, origin};
use purser_backup_api::{Obstacle, RepositoryKey, SnapshotPolicy};
use purser_mover_runs::{Access, Priority, QUEUED, RunOwner, Site};
use purser_reconcile::{Action, Refusal, Stored};

use super::csi::Choice;
use super::siblings::own_repository;
use super::staging::SOURCE_STAGED;
use super::{PATIENCE, Planner, checked, csi, hook_job, later, variables};

pub(super) const POLICY_NOT_FOUND: &str = "PolicyNotFound";
const POLICY_NOT_READY: &str = "PolicyNotReady";
/// An event tells when one of these clears. For the rest a timer is set.
const WATCHED: [&str; 8] = [
    "InvalidSpec",
    "InvalidPolicy",
    POLICY_NOT_FOUND,
    POLICY_NOT_READY,
    "RepositoryNotFound",
    "RepositoryNotReady",
    Obstacle::READ_ONLY,
    QUEUED,
];

/// A backup that may start.
struct Cleared<'a> {
    access: Access<'a>,
    resolved: ResolvedSnapshot,
    tags: BTreeMap<String, String>,
    staged: Option<Staged>,
    /// The paths of the volumes that it goes without, and why.
    left_out: Vec<(String, Obstacle)>,
}

pub(super) fn invalid_policy(policy: &Stored<SnapshotPolicy>, refusal: &Refusal) -> Obstacle {
    Obstacle::stalled("InvalidPolicy", format!("SnapshotPolicy {}: {refusal}", policy.name()))
}

pub(super) fn client(
    policy: &Stored<SnapshotPolicy>,
    repository: &RepositoryKey,
) -> Result<Client, Obstacle> {
    Client::pinned(policy, repository).ok_or_else(|| {
        let name = policy.name();
        let message = format!("SnapshotPolicy {name} has no identity in {repository} yet");
        Obstacle::waiting(POLICY_NOT_READY, message)
    })
}

impl<'a> Planner<'a> {
    pub(super) fn start(&mut self) -> Vec<Action> {
        let was_running = self.status.phase == Some(SnapshotPhase::Running);
        let announced = self.status.resolved.take().filter(|_| was_running);
        self.status.phase = Some(SnapshotPhase::Pending);
        self.conditions.remove(SOURCE_STAGED);
        let mut actions = self.try_start(announced.as_ref()).unwrap_or_else(|obstacle| {
            self.show(&obstacle);
            Vec::from_iter(self.observed.home.give_up_turn())
        });
        if self.status.phase == Some(SnapshotPhase::Pending) {
            actions.extend(self.observed.hook_records.give_back(self.snapshot));
        }
        actions
    }

    pub(super) fn show(&mut self, obstacle: &Obstacle) {
        let Obstacle { reason, message, .. } = obstacle;
        obstacle.show(&mut self.conditions);
        if csi::REFUSALS.contains(&reason.as_str()) {
            self.conditions.set(SOURCE_STAGED, false, reason, message);
        }
        if !WATCHED.contains(&reason.as_str()) {
            self.look_again(self.snapshot.meta.creation_timestamp.as_ref().map(|time| time.0));
        }
    }

    /// `None` if it has its turn.
    pub(super) fn queue(&mut self, access: &Access) -> Option<Vec<Action>> {
        let owner = RunOwner::of(self.snapshot);
        let queued = self.observed.home.take_turn(&owner, access, Priority::Backup).err()?;
        self.show(&queued.obstacle);
        Some(Vec::from_iter(queued.action))
    }

    fn try_start(&mut self, announced: Option<&ResolvedSnapshot>) -> Result<Vec<Action>, Obstacle> {
        let (spec, name) = checked(self.snapshot)?;
        let Some(policy) = self.observed.policy.as_ref().filter(|it| !it.is_deleting()) else {
            let message = format!("SnapshotPolicy {name} does not exist");
            return self.orphaned(Obstacle::waiting(POLICY_NOT_FOUND, message));
        };
        let recipe = Recipe::of(policy).map_err(|refusal| invalid_policy(policy, &refusal))?;
        let mut siblings = self.fan_out(spec, &recipe);
        if !siblings.is_empty() {
            let message = "making a Snapshot for each of the policy's other repositories";
            self.conditions.reconciling("CreatingSiblings", message);
            siblings.push(self.wake_now());
            return Ok(siblings);
        }
        let repository = match own_repository(self.snapshot, &recipe) {
            Ok(repository) => repository,
            Err(refusal) => return self.orphaned(refusal.into()),
        };
        let Cleared { access, resolved, tags, staged, left_out } =
            self.clear(spec, policy, &recipe, &repository)?;
        if let Some(actions) = self.queue(&access) {
            return Ok(actions);
        }
        access.show(&mut self.conditions);
        self.conditions.reconciling("Starting", "every gate is passed");
        if self.has_outdated_record(policy, &recipe.hooks) {
            // Staying Pending gives it back.
            return Ok(vec![self.wake_now()]);
        }
        let is_announced = announced == Some(&resolved);
        (self.status.phase, self.status.resolved) = (Some(SnapshotPhase::Running), Some(resolved));
        let intent = match self.hook_intent(policy, &recipe.hooks, access.site.namespace.as_ref()) {
            Ok(intent) if is_announced => intent,
            Ok(_) => return Ok(Vec::new()),
            Err(preparations) => return Ok(preparations),
        };
        (self.status.hooks, self.status.staged) = (intent, staged);
        self.status.tags = tags;
        self.status.started_at = Some(self.stamp());
        self.status.pinned = Some(spec.asks_for_pin());
        for (path, obstacle) in &left_out {
            self.give_up(path, obstacle);
        }
        Ok(Vec::new())
    }

    /// After making an object that is not watched.
    pub(super) fn wake_now(&self) -> Action {
        Action::SetTimer { object: self.snapshot.key(), at: self.now }
    }

    /// Its policy or its repository is no more. Nobody would edit a Snapshot that a schedule made,
    /// and while it waited the schedule would skip its slots.
    fn orphaned(&mut self, obstacle: Obstacle) -> Result<Vec<Action>, Obstacle> {
        if self.status.origin.as_deref() != Some(origin::SCHEDULED) {
            return Err(obstacle);
        }
        self.record_failure(None, &obstacle.reason, &obstacle.message);
        Ok(Vec::new())
    }

    pub(super) fn access(
        &self,
        repository: &RepositoryKey,
        namespace: &str,
    ) -> Result<Access<'a>, Obstacle> {
        let access = Site::access(self.observed.sites.get(namespace), repository)?;
        access.require_writable()?;
        Ok(access)
    }

    fn clear(
        &mut self,
        spec: &SnapshotSpec,
        policy: &Stored<SnapshotPolicy>,
        recipe: &Recipe,
        repository: &RepositoryKey,
    ) -> Result<Cleared<'a>, Obstacle> {
        let (observed, home) = (self.observed, self.snapshot.namespace());
        let access = self.access(repository, home)?;
        let items = recipe.sources.expand(&observed.candidates)?;
        let (mut choices, mut left_out) = (Vec::new(), Vec::new());
        for item in &items {
            match self.clear_source(item, recipe, repository) {
                Ok(choice) => choices.extend(choice),
                Err(obstacle) => left_out.push((item.path.clone(), obstacle)),
            }
        }
        self.bear(&left_out, items.len())?;
        let title = format!("SnapshotPolicy {}", policy.name());
        let (generation, conditions) = (policy.generation(), &policy.status.conditions);
        Obstacle::of_dependency(POLICY_NOT_READY, &title, generation, conditions)
            .map_or(Ok(()), Err)?;
        client(policy, repository)?;
        let invalid = |refusal| invalid_policy(policy, &refusal);
        let tags = variables::tags(self.snapshot, spec, policy, recipe).map_err(invalid)?;
        for moment in [Moment::Before, Moment::After] {
            for hook in recipe.hooks.check(moment).map_err(invalid)? {
                hook_job::require_permitted(&hook, access.site.namespace.as_ref())?;
            }
        }
        let resolved = ResolvedSnapshot {
            repository: repository.reference(home),
            repository_id: access.repository_id().into(),
            policy: policy.name().into(),
            policy_uid: policy.uid().into(),
            default_deletion_policy: Some(recipe.deletion_policy),
            cluster: access.repository().cluster_name().map(str::to_owned),
            sources: items.iter().map(|item| item.resolved(home)).collect(),
        };
        let staged = observed.csi.staged(self.snapshot, recipe, &choices)?;
        observed.hook_records.require_free()?;
        Ok(Cleared { access, resolved, tags, staged, left_out })
    }

    /// One volume must not keep the others from being saved. It is waited for only a while, and
    /// not at all if it needs a person.
    fn bear(&mut self, left_out: &[(String, Obstacle)], all: usize) -> Result<(), Obstacle> {
        let mut obstacles = left_out.iter().map(|(_, obstacle)| obstacle);
        let obstacle = if left_out.len() == all {
            obstacles.next()
        } else {
            let created = self.snapshot.meta.creation_timestamp.as_ref();
            let deadline = later(created.map_or(self.now, |time| time.0), PATIENCE);
            obstacles.find(|it| !it.needs_person).filter(|_| !self.has_passed(deadline))
        };
        obstacle.cloned().map_or(Ok(()), Err)
    }

    /// How the volume is copied, if it is.
    fn clear_source(
        &self,
        item: &Item,
        recipe: &Recipe,
        repository: &RepositoryKey,
    ) -> Result<Option<Choice>, Obstacle> {
        let (observed, namespace) = (self.observed, &item.namespace);
        let access = self.access(repository, namespace)?;
        let Some(name) = item.volume.claim() else { return Ok(None) };
        let volume = observed.volume(namespace, name);
        volume.require_present("SourceNotFound")?;
        volume.require_usable(&access)?;
        let restores = observed.restores.get(namespace).map_or(&[][..], Vec::as_slice);
        let hold = |claim| hold_on(claim, restores, self.snapshot.name(), self.now);
        if let Some(hold) = volume.claim.as_ref().and_then(hold) {
            return Err(hold);
        }
        let is_direct = recipe.copy_method == CopyMethod::Direct;
        let spec = volume.claim.as_ref().and_then(|claim| claim.spec.as_ref());
        let is_to_be_filled =
            spec.is_some_and(|it| it.data_source.is_some() || it.data_source_ref.is_some());
        if !volume.is_bound() && (is_to_be_filled || !is_direct) {
            let message = format!("PersistentVolumeClaim {name} is not Bound yet");
            return Err(Obstacle::waiting("SourceNotBound", message));
        }
        (!is_direct).then(|| observed.csi.choose(namespace, &volume, recipe)).transpose()
    }

    /// How long a backup that has started waits for one thing.
    pub(super) fn patience(&self) -> SignedDuration {
        let staging = self.status.staged.as_ref().map_or(0, |staged| staged.timeout_seconds);
        PATIENCE.max(SignedDuration::from_secs(staging))
    }
}
