//! Whether a SnapshotPolicy can back up, and as whom.

mod outline;

use std::collections::BTreeSet;
use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use purser_backup_api::names::{ALLOWED_NAMESPACES, lists_namespace};
use purser_backup_api::policy::{
    Candidates, Client, ObservedRepository, PinnedClient, Pins, Recipe, ResolvedPolicy,
    SnapshotPolicyStatus, repositories_of, sources_of,
};
use purser_backup_api::{AnyRepository, Obstacle, RepositoryKey, SnapshotPolicy, conditions_for};
use purser_function::Failure;
use purser_mover_runs::digest;
use purser_mover_task::Identity;
use purser_reconcile::{Action, Cluster, Conditions, Stored};

pub(crate) use self::outline::Outline;
use crate::actions::{is_read_only, warn_of};

const IDENTITY_CURRENT: &str = "IdentityCurrent";

pub struct Observed {
    pub(crate) policy: Stored<SnapshotPolicy>,
    pub(crate) namespace: Option<Namespace>,
    pub(crate) repositories: Vec<AnyRepository>,
    pub(crate) candidates: Candidates,
    /// Of all namespaces, this one's included.
    pub(crate) others: Arc<Vec<Outline>>,
}

/// Of all in a repository that its policies, and their schedules and retention, depend on.
pub(crate) fn repository_digest(repository: Option<&AnyRepository>) -> String {
    let Some(it) = repository else { return String::new() };
    let trouble = AnyRepository::require_ready(repository, &it.key()).err().map(|it| it.message);
    let guests = it.annotation(ALLOWED_NAMESPACES);
    digest(&format!("{:?}", (it.uid(), it.generation(), it.id(), trouble, guests)))
}

fn pins_of(policy: &Stored<SnapshotPolicy>) -> impl Iterator<Item = &PinnedClient> {
    policy.status.resolved.iter().flat_map(|resolved| &resolved.repositories)
}

/// Those of the spec, and those that it is still pinned in.
fn repository_keys(policy: &Stored<SnapshotPolicy>) -> BTreeSet<RepositoryKey> {
    let pinned = pins_of(policy).map(|pin| pin.repository.key(policy.namespace()));
    repositories_of(policy).unwrap_or_default().into_iter().chain(pinned).collect()
}

impl Observed {
    pub(crate) async fn read(
        policy: Stored<SnapshotPolicy>,
        cluster: &Cluster,
    ) -> Result<Self, Failure> {
        let mut repositories = Vec::new();
        for key in repository_keys(&policy) {
            repositories.extend(AnyRepository::load(cluster, &key).await?);
        }
        let candidates = match sources_of(&policy) {
            Ok(sources) => sources.observe(cluster).await?,
            Err(_) => Candidates::default(),
        };
        let namespace = cluster.get("", policy.namespace()).await?;
        let others = Outline::all(cluster).await?;
        Ok(Self { policy, namespace, repositories, candidates, others })
    }

    pub(crate) fn plan(&self, now: Timestamp) -> Vec<Action> {
        let (policy, spec) = (&self.policy, self.policy.spec.as_ref().ok());
        let mut status = self.with_repositories_noted();
        let mut conditions = conditions_for(&status.conditions, policy.generation(), now);
        let mut events = Vec::new();
        if spec.is_some_and(|spec| spec.suspend == Some(true)) {
            conditions.set("Ready", false, "Suspended", "spec.suspend is true");
            conditions.remove("Reconciling").remove("Stalled");
        } else {
            match self.resolve(&mut status, &mut conditions) {
                Ok(moves) if moves.is_empty() => {}
                Ok(moves) => {
                    let message = format!("the identity has moved {}", moves.join(", and "));
                    events.push(policy.warn("IdentityMoved", &message, now));
                }
                Err(obstacle) => obstacle.show(&mut conditions),
            }
        }
        status.observed_generation = Some(policy.generation());
        status.conditions = conditions.to_vec();

        let Some(write) = policy.write_status(&status) else { return Vec::new() };
        let change = (&*policy.status.conditions, &*status.conditions);
        events.extend(policy.announce(change.0, change.1, now));
        events.extend(warn_of(policy, IDENTITY_CURRENT, change, now));
        [write].into_iter().chain(events).collect()
    }

    fn repository(&self, key: &RepositoryKey) -> Option<&AnyRepository> {
        self.repositories.iter().find(|repository| repository.key() == *key)
    }

    /// Also of a suspended or invalid policy, which must let go once its namespace is shut out.
    fn with_repositories_noted(&self) -> SnapshotPolicyStatus {
        let (mut status, namespace) = (self.policy.status.clone(), self.policy.namespace());
        let note = |key: RepositoryKey| ObservedRepository {
            repository: key.reference(namespace),
            digest: repository_digest(self.repository(&key)),
        };
        status.observed_repositories =
            repository_keys(&self.policy).into_iter().map(note).collect();
        status.identity_taken_by = None;
        let pins = status.resolved.iter_mut().flat_map(|resolved| &mut resolved.repositories);
        pins.for_each(|pin| self.set_standing(pin));
        status
    }

    /// Any namespace may name another's Repository. That proves nothing until the owner lists it,
    /// or a backup shows that it has the password.
    fn set_standing(&self, pin: &mut PinnedClient) {
        let namespace = self.policy.namespace();
        let repository = self.repository(&pin.repository.key(namespace));
        let may_write = |it: &AnyRepository| match it {
            AnyRepository::Cluster(_) => it.require_open_to(self.namespace.as_ref()).is_ok(),
            AnyRepository::Namespaced(it) => {
                it.namespace() == namespace || lists_namespace(&it.meta, namespace) || pin.backed_up
            }
        };
        let repository = repository.filter(|it| it.id() == Some(&pin.repository_id));
        let read_only = repository.is_some_and(is_read_only);
        (pin.holds, pin.read_only) = (!read_only && repository.is_some_and(may_write), read_only);
    }

    /// Nothing is pinned until the policy can work, so a slip in a new one is fixed by an edit.
    /// Returns the moves that it made.
    fn resolve(
        &self,
        status: &mut SnapshotPolicyStatus,
        conditions: &mut Conditions,
    ) -> Result<Vec<String>, Obstacle> {
        let recipe = Recipe::of(&self.policy)?;
        let (mut pins, mut troubles) = (Pins::new(&self.policy), Vec::new());
        for key in &recipe.repositories {
            troubles.extend(self.pin_client(&mut pins, key)?);
        }
        let unusable = troubles.iter().map(|it| it.message.as_str()).collect::<Vec<_>>().join("; ");
        if let Some(first) =
            troubles.first().filter(|_| troubles.len() == recipe.repositories.len())
        {
            return Err(Obstacle { message: unusable, ..first.clone() });
        }
        let items = recipe.sources.expand(&self.candidates)?;
        pins.pin_paths(&items, &recipe.sources.named())?;
        let missing = items.iter().filter(|item| self.candidates.claim(item).is_none());
        let missing: Vec<_> = missing.filter_map(|item| item.volume.claim()).collect();
        if let Some(claim) = missing.first() {
            let message = format!("PersistentVolumeClaim {claim} does not exist");
            let obstacle = Obstacle::waiting("SourceNotFound", message);
            // One lost claim must not stop the backups of the rest.
            if missing.len() == items.len() {
                return Err(obstacle);
            }
            troubles.push(obstacle);
        }
        let nothing = || Obstacle::waiting("SourceNotFound", "spec.sources match no claim");
        let resolved = pins.resolved().ok_or_else(nothing)?;
        self.check_unique(&resolved, status)?;

        let mut message = format!("backs up as {}", Identity::from(resolved.identity.clone()));
        if items.len() > 1 {
            message += &format!(", the first of {} volumes", items.len());
        }
        for remark in troubles.iter().map(|it| &it.message).chain(&pins.kept) {
            message += &format!("; {remark}");
        }
        conditions.ready("Reconciled", &message).remove(IDENTITY_CURRENT);
        if !pins.kept.is_empty() {
            conditions.set(IDENTITY_CURRENT, false, "IdentityKept", &pins.kept.join("; "));
        }
        status.resolved = Some(resolved);
        Ok(pins.moves)
    }

    /// Returns why this one repository cannot be used now. An error stops the whole policy.
    fn pin_client(
        &self,
        pins: &mut Pins,
        key: &RepositoryKey,
    ) -> Result<Option<Obstacle>, Obstacle> {
        let (namespace, found) = (self.policy.namespace(), self.repository(key));
        // A namespace that is shut out is not told how the repository is doing.
        let readable = found.filter(|it| it.audience().is_ok());
        let shut_out = readable.and_then(|it| it.require_open_to(self.namespace.as_ref()).err());
        let trouble = shut_out.or(AnyRepository::require_ready(found, key).err());

        // The pin also follows a Kopia repository to another object's name.
        let id = found.and_then(AnyRepository::id);
        let old = pins_of(&self.policy).find(|pin| pin.repository.key(namespace) == *key);
        let old = old.or_else(|| pins_of(&self.policy).find(|pin| Some(&*pin.repository_id) == id));
        let client = match (readable, old) {
            (_, None) if trouble.is_some() => return Ok(trouble),
            (None, None) => {
                return Ok(Some(Obstacle::waiting("RepositoryNotReady", key.to_string())));
            }
            (Some(repository), _) => {
                let inherited = Client::inherited(&self.policy);
                pins.client(repository, old.map(|pin| &pin.client).or(inherited.as_ref()))?
            }
            (None, Some(old)) => old.client.clone(),
        };
        let old_id = old.map(|pin| pin.repository_id.as_str());
        let id = id.or(old_id);
        let mut pin = PinnedClient {
            repository: key.reference(namespace),
            client,
            repository_id: id.unwrap_or_default().into(),
            backed_up: old.is_some_and(|pin| pin.backed_up) && id == old_id,
            holds: false,
            read_only: false,
        };
        self.set_standing(&mut pin);
        pins.clients.push(pin);
        Ok(trouble)
    }

    fn check_unique(
        &self,
        wanted: &ResolvedPolicy,
        status: &mut SnapshotPolicyStatus,
    ) -> Result<(), Obstacle> {
        let meta = &self.policy.meta;
        let pinned = self.policy.status.resolved.as_ref();
        let clash = self.others.iter().find_map(|it| Some((it, it.denies(meta, wanted, pinned)?)));
        let Some((holder, identity)) = clash else { return Ok(()) };
        // Two that were made at once may both have been pinned. The loser is free to be edited.
        status.resolved.take_if(|pinned| {
            status.last_successful_snapshot.is_none()
                && holder.denies(meta, pinned, Some(pinned)).is_some()
        });
        status.identity_taken_by = Some(holder.title());
        let message = format!(
            "SnapshotPolicy {} already backs up as {identity} into the same Kopia repository; \
             change spec.identity",
            holder.title()
        );
        Err(Obstacle::stalled("IdentityTaken", message))
    }
}
