//! All that one plan depends on.

use std::collections::BTreeSet;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use purser_bus::Entry;
use purser_events::{
    plan::{CLUSTER, PlanChanged, PlanSettled, cluster_inventory_of},
    row::RowsTallied,
    subject::{self, token},
    watch::WatchRequested,
};
use purser_function::Failure;
use purser_inventory_api::{
    Install, KollectInventory, KollectInventorySpec, KollectProfile, KollectScope, KollectTarget,
    kinds::*,
};
use purser_reconcile::{Cluster, Refusal, Stored, World};

#[derive(Default)]
pub struct Observed {
    /// The name of the plan.
    pub(crate) namespace: String,
    pub(crate) targets: Vec<Stored<KollectTarget>>,
    pub(crate) profiles: Vec<Stored<KollectProfile>>,
    pub(crate) scopes: Vec<Stored<KollectScope>>,
    pub(crate) inventories: Vec<Stored<KollectInventory>>,
    pub(crate) namespaces: Vec<Namespace>,
    /// The namespaces of a team's install that it may not read.
    pub(crate) unreadable: Vec<String>,
    pub(crate) watches: Option<Entry<WatchRequested>>,
    pub(crate) plan: Option<Entry<PlanChanged>>,
    /// Read only if there are enough rows for it to matter.
    pub(crate) planned_at: Option<Timestamp>,
    pub(crate) settled: Option<PlanSettled>,
    pub(crate) tally: RowsTallied,
}

/// A plan asks for its watches under this and its own name.
pub(crate) const REQUESTER: &str = "inventory.";

pub(crate) fn requester(namespace: &str) -> String {
    format!("{REQUESTER}{namespace}")
}

impl Observed {
    pub(crate) async fn read(
        namespace: &str,
        install: &Install,
        world: &World,
    ) -> Result<Self, Failure> {
        let World { cluster, bus } = world;
        // The bus comes first, so that a compare-and-set fails if anyone planned after these reads.
        let mut it = Self {
            namespace: namespace.into(),
            watches: bus.newest(&subject::watch(&token(&requester(namespace)))).await?,
            plan: bus.newest(&subject::plan(&token(namespace))).await?,
            settled: bus.newest(&subject::settled(&token(namespace))).await?.map(|it| it.data),
            tally: bus
                .newest(&subject::tally(&token(namespace)))
                .await?
                .map(|it| it.data)
                .unwrap_or_default(),
            ..Self::default()
        };
        if crate::pace::pause(&it.tally).is_some() {
            it.planned_at = bus.newest_time(&subject::plan(&token(namespace))).await?;
        }
        if install.serves(if it.is_of_cluster() { "" } else { namespace }) {
            it.read_targets(cluster).await?;
        }
        if !it.targets.is_empty() {
            it.read_references(cluster).await?;
            it.read_namespaces(cluster, install).await?;
        }
        Ok(it)
    }

    async fn read_targets(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        if !self.is_of_cluster() {
            self.targets = cluster.load_all(&self.namespace, "").await?;
            self.inventories = cluster.load_all(&self.namespace, "").await?;
            return Ok(());
        }
        let mut targets = cluster.of(CLUSTER_TARGET).load_all("", "").await?;
        if let Some(name) = cluster_inventory_of(&self.namespace) {
            self.inventories.extend(cluster.of(CLUSTER_INVENTORY).load("", name).await?);
            let selection = self.selection().ok().flatten();
            targets.retain(|target| selection.is_some_and(|spec| spec.takes(target)));
        }
        self.targets = targets;
        Ok(())
    }

    async fn read_references(&mut self, cluster: &Cluster) -> Result<(), Failure> {
        let (scope, own) = if self.is_of_cluster() {
            (CLUSTER_SCOPE, "")
        } else {
            (SCOPE, self.namespace.as_str())
        };
        self.scopes = cluster.of(scope).load_all(own, "").await?;
        let wanted = self.targets.iter().filter_map(|it| it.spec.as_ref().ok()?.profiles(own).ok());
        for namespace in BTreeSet::from_iter(wanted.flatten().map(|key| key.namespace)) {
            let kind = if namespace.is_empty() { CLUSTER_PROFILE } else { PROFILE };
            self.profiles.extend(cluster.of(kind).load_all(&namespace, "").await?);
        }
        Ok(())
    }

    async fn read_namespaces(
        &mut self,
        cluster: &Cluster,
        install: &Install,
    ) -> Result<(), Failure> {
        if !install.is_for_a_team() {
            self.namespaces = cluster.recent().list("", "").await?;
        }
        for name in &install.watch_namespaces {
            match cluster.get("", name).await {
                Err(_) if cluster.is_shut_out_of(name).await => self.unreadable.push(name.clone()),
                found => self.namespaces.extend(found?),
            }
        }
        Ok(())
    }

    pub(crate) fn is_of_cluster(&self) -> bool {
        self.namespace.starts_with(CLUSTER)
    }

    /// Whether the Targets' status speaks of this plan.
    pub(crate) fn owns_its_targets(&self) -> bool {
        cluster_inventory_of(&self.namespace).is_none()
    }

    /// The spec of the ClusterInventory whose plan this is.
    pub(crate) fn selection(&self) -> Result<Option<&KollectInventorySpec>, Refusal> {
        let Some(inventory) = self.inventories.first().filter(|_| self.is_of_cluster()) else {
            return Ok(None);
        };
        let spec = inventory.spec.as_ref().map_err(Clone::clone)?;
        spec.check_selection().map(|()| Some(spec))
    }
}
