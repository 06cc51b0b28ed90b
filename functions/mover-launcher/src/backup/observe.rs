//! Reading what the next step of a Snapshot depends on, and no more.

use std::collections::{BTreeMap, BTreeSet};

use futures::try_join;
use k8s_openapi::api::core::v1::{ConfigMap, Namespace, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use purser_backup_api::names::{MANAGED_BY_LABEL, MANAGER, OPEN_LABEL};
use purser_backup_api::policy::{Candidates, CopyMethod, Recipe};
use purser_backup_api::snapshot::{SnapshotPhase, is_discovered};
use purser_backup_api::{RepositoryKey, ResolvedSource, Restore, Snapshot, SnapshotPolicy};
use purser_events::ObjectKey;
use purser_function::Failure;
use purser_mover_runs::{Progress, RunOwner, Runs, Site};
use purser_reconcile::{Cluster, Stored};

use super::copies::{Copies, Names};
use super::csi::Csi;
use super::hook_record::HookRecords;
use super::step::Step;
use super::{checked, interrupted, label, siblings};
use crate::volume::Volume;

/// A namespace and a name.
pub(crate) type Place = (String, String);

pub struct Observed {
    pub(crate) snapshot: Stored<Snapshot>,
    /// In its own namespace.
    pub(crate) home: Runs,
    /// In the other namespaces of its sources.
    pub(crate) abroad: BTreeMap<String, Runs>,
    pub(crate) namespace: Option<Namespace>,
    pub(crate) policy: Option<Stored<SnapshotPolicy>>,
    /// By namespace.
    pub(crate) sites: BTreeMap<String, Site>,
    pub(crate) candidates: Candidates,
    pub(crate) volumes: BTreeMap<Place, Volume>,
    /// By namespace.
    pub(crate) restores: BTreeMap<String, Vec<Stored<Restore>>>,
    /// Those of its siblings that exist.
    pub(crate) siblings: BTreeSet<String>,
    pub(crate) hook_records: HookRecords,
    /// Of its namespace, for a hook to choose from.
    pub(crate) pods: Vec<Pod>,
    pub(crate) csi: Csi,
    pub(crate) copies: Copies,
    pub(crate) kopiurs_job: Option<String>,
}

impl Observed {
    pub(crate) fn bare(snapshot: Stored<Snapshot>) -> Self {
        Self {
            snapshot,
            home: Runs::default(),
            abroad: BTreeMap::new(),
            namespace: None,
            policy: None,
            sites: BTreeMap::new(),
            candidates: Candidates::default(),
            volumes: BTreeMap::new(),
            restores: BTreeMap::new(),
            siblings: BTreeSet::new(),
            hook_records: HookRecords::default(),
            pods: Vec::new(),
            csi: Csi::default(),
            copies: Copies::default(),
            kopiurs_job: None,
        }
    }

    /// `None` if the Snapshot is not the launcher's to write to.
    pub(crate) async fn read(cluster: &Cluster, key: &ObjectKey) -> Result<Option<Self>, Failure> {
        let snapshot = cluster.load::<Snapshot>(&key.namespace, &key.name).await?;
        let Some(snapshot) = snapshot.filter(is_for_launcher) else { return Ok(None) };
        let step = Step::of(&snapshot.status, snapshot.is_deleting());
        let mut observed = Self::bare(snapshot);
        if observed.snapshot.status.was_left_running() {
            // A Snapshot that is being deleted waits for nothing: its Job goes with it.
            if !observed.snapshot.is_deleting() {
                observed.kopiurs_job =
                    interrupted::running_job(cluster, &observed.snapshot).await?;
            }
            return Ok(Some(observed));
        }
        if observed.is_long_over(cluster).await? {
            return Ok(Some(observed));
        }
        let owner = RunOwner::of(&observed.snapshot);
        let mut recipe = None;
        if step == Step::Start {
            let runs = Runs::observe_unstarted(cluster, &owner);
            (observed.home, recipe) = try_join!(runs, observed.read_policy(cluster))?;
        } else {
            observed.home = Runs::observe(cluster, &owner).await?;
        }
        for namespace in observed.source_namespaces().into_iter().filter(|it| *it != key.namespace)
        {
            let runs = Runs::observe(cluster, &owner.clone().in_namespace(&namespace)).await?;
            observed.abroad.insert(namespace, runs);
        }
        match step {
            Step::Start => {
                let (snapshot, policy) = (observed.snapshot.clone(), observed.policy.clone());
                let records = HookRecords::read(cluster, &snapshot, policy.as_ref());
                let gates = async {
                    let Some(recipe) = &recipe else { return Ok(()) };
                    Box::pin(observed.read_gates(cluster, recipe)).await
                };
                (observed.hook_records, ()) = try_join!(records, gates)?;
            }
            Step::Hook(..) => {
                observed.read_hook_record(cluster).await?;
                observed.read_policy(cluster).await?;
                observed.namespace = cluster.get("", &key.namespace).await?;
                observed.pods = cluster.list(&key.namespace, "").await?;
            }
            Step::Stage => observed.read_copies(cluster).await?,
            Step::Move(index) => observed.read_source(cluster, index).await?,
            Step::Conclude => {}
            Step::Tidy => {
                observed.read_hook_record(cluster).await?;
                observed.read_copies(cluster).await?;
            }
        }
        Ok(Some(observed))
    }

    /// Whether it is closed, and no slow copy of the function has made anything for it since. A
    /// restart announces every Snapshot, so the lists are those of the batch.
    async fn is_long_over(&self, cluster: &Cluster) -> Result<bool, Failure> {
        if !self.snapshot.status.is_finished() || label(&self.snapshot, OPEN_LABEL).is_some() {
            return Ok(false);
        }
        let (cluster, ours) = (cluster.recent(), format!("{MANAGED_BY_LABEL}={MANAGER}"));
        let mut namespaces = self.source_namespaces();
        namespaces.insert(self.snapshot.namespace().into());
        for namespace in &namespaces {
            let mailboxes = cluster.list::<ConfigMap>(namespace, &ours).await?;
            let claims = cluster.list::<PersistentVolumeClaim>(namespace, &ours).await?;
            let mailboxes = mailboxes.iter().map(|mailbox| &mailbox.metadata);
            if mailboxes.chain(claims.iter().map(|it| &it.metadata)).any(|it| self.owns(it)) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn read_policy(&mut self, cluster: &Cluster) -> Result<Option<Recipe>, Failure> {
        let snapshot = &self.snapshot;
        let ran = snapshot.status.resolved.as_ref().map(|resolved| resolved.policy.as_str());
        let ran = ran.filter(|_| Step::of(&snapshot.status, false) != Step::Start);
        let Some(name) = ran.or(checked(snapshot).ok().map(|(_, name)| name)) else {
            return Ok(None);
        };
        self.policy = cluster.load(snapshot.namespace(), name).await?;
        Ok(self.policy.as_ref().and_then(|policy| Recipe::of(policy).ok()))
    }

    async fn read_site(
        &mut self,
        cluster: &Cluster,
        repository: &RepositoryKey,
        namespace: &str,
        recipe: &Recipe,
    ) -> Result<(), Failure> {
        let site = Site::observe(cluster, repository, namespace, &recipe.consumer).await?;
        self.sites.extend(site.map(|site| (namespace.to_owned(), site)));
        Ok(())
    }

    async fn read_hook_record(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        self.hook_records =
            HookRecords::read(cluster, &self.snapshot, self.policy.as_ref()).await?;
        Ok(())
    }

    /// Someone waits for this, so what can be read side by side is.
    async fn read_gates(&mut self, cluster: &Cluster, recipe: &Recipe) -> Result<(), Failure> {
        let home = self.snapshot.namespace().to_owned();
        for (name, _) in siblings::owed(&self.snapshot, recipe) {
            if cluster.load::<Snapshot>(&home, &name).await?.is_some() {
                self.siblings.insert(name);
            }
        }
        let Ok(repository) = siblings::own_repository(&self.snapshot, recipe) else {
            return Ok(());
        };
        let site = Box::pin(Site::observe(cluster, &repository, &home, &recipe.consumer));
        let (site, ()) = try_join!(site, self.read_volumes(cluster, recipe))?;
        self.sites.extend(site.map(|site| (home.clone(), site)));
        for namespace in Vec::from_iter(self.restores.keys().filter(|it| **it != home).cloned()) {
            self.read_site(cluster, &repository, &namespace, recipe).await?;
        }
        if recipe.copy_method != CopyMethod::Direct && !self.volumes.is_empty() {
            self.csi = Csi::read(cluster).await?;
        }
        if self.is_running() {
            self.locate(cluster).await?;
        }
        Ok(())
    }

    /// The Restores come after the claims, as one may just have made a claim.
    async fn read_volumes(&mut self, cluster: &Cluster, recipe: &Recipe) -> Result<(), Failure> {
        self.candidates = recipe.sources.observe(cluster).await?;
        let items = recipe.sources.expand(&self.candidates).unwrap_or_default();
        let mut namespaces = BTreeSet::from_iter(items.iter().map(|it| it.namespace.clone()));
        namespaces.insert(self.snapshot.namespace().into());
        let restores = async {
            for namespace in namespaces {
                let restores = cluster.load_all(&namespace, "").await?;
                self.restores.insert(namespace, restores);
            }
            Ok(())
        };
        let volumes = async {
            for item in &items {
                let Some(name) = item.volume.claim() else { continue };
                let claim = self.candidates.claim(item).cloned();
                let volume = Volume::of_claim(cluster, name, claim).await?;
                self.volumes.insert((item.namespace.clone(), name.into()), volume);
            }
            Ok(())
        };
        try_join!(restores, volumes).map(drop)
    }

    /// For the second pass through the gates, which may go on to the first mover.
    pub(super) async fn locate(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let spec = self.policy.as_ref().and_then(|policy| policy.spec.as_ref().ok());
        if spec.is_some_and(|spec| spec.copy_method == CopyMethod::Direct) {
            for volume in self.volumes.values_mut() {
                *volume = std::mem::take(volume).locate(cluster).await?;
            }
        }
        Ok(())
    }

    async fn read_copies(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        if self.snapshot.status.staged.is_none() {
            return Ok(());
        }
        self.csi = Csi::read(cluster).await?;
        self.copies = Copies::read(cluster, self).await?;
        Ok(())
    }

    async fn read_source(&mut self, cluster: &Cluster, index: usize) -> Result<(), Failure> {
        let Some((resolved, source)) = self.snapshot.status.resolved.clone().and_then(|resolved| {
            let source = resolved.sources.get(index).cloned()?;
            Some((resolved, source))
        }) else {
            return Ok(());
        };
        let namespace = &self.namespace_of(&source).to_owned();
        let is_staged = source.pvc.is_some() && self.snapshot.status.staged.is_some();
        if is_staged {
            let name = Names::of(&self.snapshot, index).claim;
            let copy = Volume::of_claim(cluster, &name, cluster.get(namespace, &name).await?);
            let copy = copy.await?;
            self.volumes.insert((namespace.clone(), name), copy);
        }
        let name = Step::Move(index).run_name(&self.snapshot).unwrap_or_default();
        let run = self.runs_in(namespace).get(&name);
        if run.progress() == Progress::Active && !run.is_held_up() {
            return Ok(());
        }
        if let Some(name) = source.pvc {
            let claim = cluster.get(namespace, &name).await?;
            let volume = Volume::of_claim(cluster, &name, claim).await?;
            let volume = if is_staged { volume } else { volume.locate(cluster).await? };
            self.volumes.insert((namespace.clone(), name), volume);
        }
        let Some(recipe) = self.read_policy(cluster).await? else { return Ok(()) };
        let repository = resolved.repository.key(self.snapshot.namespace());
        self.read_site(cluster, &repository, namespace, &recipe).await
    }

    pub(super) fn namespace_of<'a>(&'a self, source: &'a ResolvedSource) -> &'a str {
        source.namespace.as_deref().unwrap_or(self.snapshot.namespace())
    }

    pub(super) fn source_namespaces(&self) -> BTreeSet<String> {
        let sources = self.snapshot.status.resolved.iter().flat_map(|resolved| &resolved.sources);
        sources.map(|source| self.namespace_of(source).to_owned()).collect()
    }

    pub(super) fn runs_in(&self, namespace: &str) -> &Runs {
        self.abroad.get(namespace).unwrap_or(&self.home)
    }

    pub(super) fn all_runs(&self) -> impl Iterator<Item = &Runs> {
        [&self.home].into_iter().chain(self.abroad.values())
    }

    pub(super) fn volume(&self, namespace: &str, name: &str) -> Volume {
        let found = self.volumes.get(&(namespace.into(), name.into())).cloned();
        found.unwrap_or_else(|| Volume { name: name.into(), ..Volume::default() })
    }

    /// Whether the object was made for this Snapshot, and not for an earlier one of its name.
    pub(super) fn owns(&self, object: &ObjectMeta) -> bool {
        let selector = RunOwner::of(&self.snapshot).selector();
        let (key, uid) = selector.split_once('=').unwrap_or_default();
        object.labels.as_ref().and_then(|labels| labels.get(key)).is_some_and(|it| it == uid)
    }
}

/// Without a status there is no telling what has been done, or recording what is.
fn is_for_launcher(snapshot: &Stored<Snapshot>) -> bool {
    !snapshot.spec.as_ref().is_err_and(|refusal| refusal.field == "status")
        && snapshot.status.phase != Some(SnapshotPhase::Deleting)
        && (snapshot.is_deleting() || !is_discovered(snapshot))
}
