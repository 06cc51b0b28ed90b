//! Reads what a schedule works on. The schedule comes before its Snapshots, so that its status
//! names none that the list is too old for.

use std::collections::{BTreeMap, BTreeSet};

use futures::{StreamExt, TryStreamExt, stream};
use kube::core::ObjectMeta;
use purser_backup_api::names::{ORIGIN_LABEL, POLICY_LABEL, SCHEDULE_LABEL, fits_label, selector};
use purser_backup_api::policy::repositories_of;
use purser_backup_api::schedule::{Concurrency, PolicyChoice, Rota};
use purser_backup_api::snapshot::origin;
use purser_backup_api::{AnyRepository, RepositoryKey, Snapshot, SnapshotPolicy, SnapshotSchedule};
use purser_events::ObjectKey;
use purser_function::Failure;
use purser_reconcile::{Cluster, Stored, gvk_of};

use super::outcomes::beyond_limit;
use super::view::View;

/// This many schedules of a namespace share their reads.
const LEAST_TOGETHER: usize = 4;
/// Their names must fit a URL.
const MOST_TOGETHER: usize = 128;
const READS_AT_ONCE: usize = 8;
/// For this many, it is cheaper to list all schedules and policies of the namespace.
const LEAST_FOR_LISTS: usize = 100;

pub struct Observed {
    pub(crate) schedule: Stored<SnapshotSchedule>,
    /// At least those that it picks.
    pub(crate) policies: Vec<Stored<SnapshotPolicy>>,
    pub(crate) repositories: Vec<AnyRepository>,
    /// Its own, others with a name that the due slot wants, and those of a policy whose Failed
    /// Snapshot may go with its data.
    pub(crate) snapshots: Vec<Stored<Snapshot>>,
}

fn scheduled_by(schedules: &str) -> String {
    format!("{ORIGIN_LABEL}={},{schedules}", origin::SCHEDULED)
}

impl Observed {
    pub(crate) async fn read(
        namespace: &str,
        name: &str,
        cluster: &Cluster,
    ) -> Result<Option<Self>, Failure> {
        let Some(mut it) = Self::with_policies(namespace, name, cluster).await? else {
            return Ok(None);
        };
        if Rota::of(&it.schedule).is_ok() {
            it.repositories = load_repositories(it.repository_keys(), cluster).await?;
            let own = scheduled_by(&selector(SCHEDULE_LABEL, name));
            it.snapshots = cluster.load_all(namespace, &own).await?;
            it.read_other_snapshots(true, cluster).await?;
        }
        Ok(Some(it))
    }

    /// One list serves many schedules, as the API server may go through all Snapshots of the
    /// namespace for each. What fails here is left to [`Self::read`].
    pub(crate) async fn read_together(keys: &[&ObjectKey], cluster: &Cluster) -> Vec<Self> {
        let mut namespaces = BTreeMap::<&str, Vec<&str>>::new();
        for key in keys {
            if key.gvk == gvk_of::<SnapshotSchedule>() && fits_label(&key.name) {
                namespaces.entry(&key.namespace).or_default().push(&key.name);
            }
        }
        let mut all = Vec::new();
        for (namespace, names) in namespaces.iter().filter(|it| it.1.len() >= LEAST_TOGETHER) {
            let mut found = Self::each_with_policies(namespace, names, cluster).await;
            while let Some(rest) = found.as_mut().ok().filter(|it| !it.is_empty()) {
                let group = rest.split_off(rest.len().saturating_sub(MOST_TOGETHER));
                all.extend(Self::read_group(namespace, group, cluster).await.unwrap_or_default());
            }
        }
        all
    }

    async fn each_with_policies(
        namespace: &str,
        names: &[&str],
        cluster: &Cluster,
    ) -> Result<Vec<Self>, Failure> {
        if names.len() < LEAST_FOR_LISTS {
            let reads = names.iter().map(|name| Self::with_policies(namespace, name, cluster));
            let found: Vec<_> =
                stream::iter(Vec::from_iter(reads)).buffered(READS_AT_ONCE).try_collect().await?;
            return Ok(found.into_iter().flatten().collect());
        }
        let schedules = cluster.load_all::<SnapshotSchedule>(namespace, "").await?;
        let policies = cluster.load_all(namespace, "").await?;
        let wanted = schedules.into_iter().filter(|it| names.contains(&it.name()));
        Ok(wanted.map(|schedule| Self::picking(schedule, &policies)).collect())
    }

    async fn read_group(
        namespace: &str,
        mut group: Vec<Self>,
        cluster: &Cluster,
    ) -> Result<Vec<Self>, Failure> {
        let names = Vec::from_iter(group.iter().map(|it| it.schedule.name()));
        let keys = group.iter().flat_map(Self::repository_keys).collect();
        let repositories = load_repositories(keys, cluster).await?;
        let theirs = scheduled_by(&format!("{SCHEDULE_LABEL} in ({})", names.join(",")));
        let mut snapshots = BTreeMap::<_, Vec<_>>::new();
        for snapshot in cluster.load_all::<Snapshot>(namespace, &theirs).await? {
            snapshots.entry(schedule_of(&snapshot.meta)).or_default().push(snapshot);
        }
        for it in &mut group {
            let keys = it.repository_keys();
            let own = repositories.iter().filter(|repository| keys.contains(&repository.key()));
            it.repositories = own.cloned().collect();
            it.snapshots = snapshots.remove(it.schedule.name()).unwrap_or_default();
            // A name that is taken fails the plan, which is harmless unless it cancels a Snapshot.
            let cancels =
                Rota::of(&it.schedule).is_ok_and(|it| it.concurrency == Concurrency::Replace);
            it.read_other_snapshots(cancels, cluster).await?;
        }
        Ok(group)
    }

    async fn with_policies(
        namespace: &str,
        name: &str,
        cluster: &Cluster,
    ) -> Result<Option<Self>, Failure> {
        let Some(schedule) = cluster.load(namespace, name).await? else { return Ok(None) };
        let policies = match Rota::of(&schedule).map(|rota| rota.policies) {
            Ok(PolicyChoice::Named(name)) => Vec::from_iter(cluster.load(namespace, &name).await?),
            Ok(_) => cluster.load_all(namespace, "").await?,
            Err(_) => Vec::new(),
        };
        Ok(Some(Self::picking(schedule, &policies)))
    }

    fn picking(schedule: Stored<SnapshotSchedule>, policies: &[Stored<SnapshotPolicy>]) -> Self {
        let picked = |rota: Rota| {
            policies.iter().filter(|it| rota.policies.picks(it) != Ok(false)).cloned().collect()
        };
        let policies = Rota::of(&schedule).map(picked).unwrap_or_default();
        Self { schedule, policies, repositories: vec![], snapshots: vec![] }
    }

    fn repository_keys(&self) -> BTreeSet<RepositoryKey> {
        self.policies
            .iter()
            .flat_map(|policy| repositories_of(policy).unwrap_or_default())
            .collect()
    }

    async fn read_other_snapshots(
        &mut self,
        checks_names: bool,
        cluster: &Cluster,
    ) -> Result<(), Failure> {
        let Ok(view) = View::of(self) else { return Ok(()) };
        let (namespace, mut more) = (self.schedule.namespace(), Vec::new());
        if checks_names {
            for name in view.names_to_check(cluster.now()) {
                more.extend(cluster.load(namespace, &name).await?);
            }
        }
        let failed = beyond_limit(&view.children, view.rota.failed_limit);
        let with_data = failed.filter(|child| child.snapshot.status.owned().next().is_some());
        for policy in with_data.map(|child| &child.target.policy).collect::<BTreeSet<_>>() {
            more.extend(cluster.load_all(namespace, &selector(POLICY_LABEL, policy)).await?);
        }
        let mut known: BTreeSet<_> = self.snapshots.iter().map(|it| it.name().to_owned()).collect();
        self.snapshots.extend(more.into_iter().filter(|it| known.insert(it.name().into())));
        Ok(())
    }
}

fn schedule_of(snapshot: &ObjectMeta) -> String {
    snapshot.labels.as_ref().and_then(|it| it.get(SCHEDULE_LABEL)).cloned().unwrap_or_default()
}

async fn load_repositories(
    keys: BTreeSet<RepositoryKey>,
    cluster: &Cluster,
) -> Result<Vec<AnyRepository>, Failure> {
    let mut repositories = Vec::new();
    for key in &keys {
        repositories.extend(AnyRepository::load(cluster, key).await?);
    }
    Ok(repositories)
}
