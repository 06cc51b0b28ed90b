//! A claim that a mover mounts, and the node that holds it.

use k8s_openapi::api::core::v1::{
    NodeSelectorRequirement, PersistentVolume, PersistentVolumeClaim, Pod,
};
use k8s_openapi::api::storage::v1::VolumeAttachment;
use purser_backup_api::Obstacle;
use purser_backup_api::mover::Colocation;
use purser_backup_api::repository::Mountable;
use purser_function::Failure as Retry;
use purser_mover_runs::{Access, DataVolume, Placement, is_live, run_of};
use purser_mover_task::{ErrorClass, Failure};
use purser_reconcile::Cluster;

const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Clone, Debug, Default)]
pub(crate) struct Volume {
    pub name: String,
    pub claim: Option<PersistentVolumeClaim>,
    /// The volume that the claim is bound to.
    pub bound: Option<PersistentVolume>,
    /// A pod, other than a mover, that has it mounted. Read only if one node at most can have it.
    pub user: Option<Pod>,
    /// The node of its VolumeAttachment. Read only if nothing else tells the node.
    pub attached_to: Option<String>,
}

impl Volume {
    pub(crate) async fn read(
        cluster: &Cluster,
        namespace: &str,
        name: &str,
    ) -> Result<Self, Retry> {
        let claim = cluster.get(namespace, name).await?;
        Self::of_claim(cluster, name, claim).await?.locate(cluster).await
    }

    /// With no look at who has it.
    pub(crate) async fn of_claim(
        cluster: &Cluster,
        name: &str,
        claim: Option<PersistentVolumeClaim>,
    ) -> Result<Self, Retry> {
        let bound = match claim.as_ref().and_then(|it| it.spec.as_ref()?.volume_name.as_ref()) {
            Some(bound) => cluster.get("", bound).await?,
            None => None,
        };
        Ok(Self { name: name.into(), claim, bound, ..Self::default() })
    }

    /// Finds out who has it. The lists are the batch's, as many volumes ask for the same ones.
    pub(crate) async fn locate(mut self, cluster: &Cluster) -> Result<Self, Retry> {
        let namespace = self.claim.as_ref().and_then(|claim| claim.metadata.namespace.clone());
        let Some(namespace) = namespace.filter(|_| self.is_for_one_node()) else { return Ok(self) };
        let pods = cluster.recent().list_shared::<Pod>(&namespace, "").await?;
        self.user = pods.iter().find(|pod| self.is_mounted_by(pod)).cloned();
        let bound = self.bound.as_ref().and_then(|bound| bound.metadata.name.clone());
        if bound.is_some() && self.node().is_none() {
            let attachments = cluster.recent().list_shared::<VolumeAttachment>("", "").await?;
            let holds = |it: &&VolumeAttachment| {
                it.spec.source.persistent_volume_name == bound
                    && it.metadata.deletion_timestamp.is_none()
                    && it.status.as_ref().is_some_and(|status| status.attached)
            };
            self.attached_to = attachments.iter().find(holds).map(|it| it.spec.node_name.clone());
        }
        Ok(self)
    }

    fn has_mode(&self, mode: &str) -> bool {
        let modes =
            self.claim.as_ref().and_then(|claim| claim.spec.as_ref()?.access_modes.as_ref());
        modes.is_some_and(|modes| modes.iter().any(|it| it == mode))
    }

    fn is_for_one_node(&self) -> bool {
        (self.has_mode("ReadWriteOnce") || self.has_mode("ReadWriteOncePod"))
            && !self.has_mode("ReadWriteMany")
    }

    fn is_mounted_by(&self, pod: &Pod) -> bool {
        let Some(spec) = pod.spec.as_ref().filter(|spec| spec.node_name.is_some()) else {
            return false;
        };
        let pod_name = pod.metadata.name.as_deref().unwrap_or_default();
        let mounts = spec.volumes.iter().flatten().any(|it| {
            it.persistent_volume_claim.as_ref().is_some_and(|it| it.claim_name == self.name)
                || it.ephemeral.is_some() && self.name == format!("{pod_name}-{}", it.name)
        });
        mounts && is_live(pod) && run_of(&pod.metadata).is_none()
    }

    pub(crate) fn is_bound(&self) -> bool {
        self.claim.as_ref().and_then(|it| it.status.as_ref()?.phase.as_deref()) == Some("Bound")
    }

    /// The CSI driver, or else whatever provisioned it.
    pub(crate) fn driver(&self) -> Option<&str> {
        let bound = self.bound.as_ref()?;
        let csi = bound.spec.as_ref().and_then(|spec| spec.csi.as_ref()).map(|csi| &csi.driver);
        csi.or_else(|| bound.metadata.annotations.as_ref()?.get(PROVISIONED_BY)).map(String::as_str)
    }

    /// `missing` is the reason to give if there is no such claim.
    pub(crate) fn require_present(&self, missing: &str) -> Result<(), Obstacle> {
        let name = &self.name;
        match self.claim.as_ref().filter(|claim| claim.metadata.deletion_timestamp.is_none()) {
            Some(_) => Ok(()),
            None => Err(Obstacle::waiting(
                missing,
                format!("PersistentVolumeClaim {name} does not exist or is being deleted"),
            )),
        }
    }

    pub(crate) fn require_usable(&self, access: &Access) -> Result<(), Obstacle> {
        let mode =
            self.claim.as_ref().and_then(|claim| claim.spec.as_ref()?.volume_mode.as_deref());
        let why = match mode {
            _ if access.store.claim() == Some(&self.name) => "holds the repository itself",
            Some("Block") => "is a block device",
            _ => return Ok(()),
        };
        let message = format!("PersistentVolumeClaim {} {why}; name another claim", self.name);
        Err(Obstacle::stalled("UnusableVolume", message))
    }

    /// The claim as a mover mounts it. An error is final: the pod would wait for ever.
    pub(crate) fn mounted(&self, access: &Access, read_only: bool) -> Result<DataVolume, Failure> {
        let name = &self.name;
        let failure = |reason, message: String| {
            let failure = Failure::new(ErrorClass::SourceError, message).because(reason);
            Err(Failure { transient: false, ..failure })
        };
        if let Some(user) = self.user.as_ref().filter(|_| self.has_mode("ReadWriteOncePod")) {
            let pod = user.metadata.name.as_deref().unwrap_or_default();
            let message = format!(
                "PersistentVolumeClaim {name} is ReadWriteOncePod and pod {pod} has it; stop that \
                 pod first"
            );
            return failure("VolumeInUse", message);
        }
        let mode = access.store.mover.colocation();
        // No node can hold a claim that has no volume yet.
        let follows = mode != Colocation::Disabled && self.is_for_one_node() && self.is_bound();
        let placement = self.node().filter(|_| follows);
        if follows && mode == Colocation::Required && placement.is_none() {
            let message = format!(
                "no node is known to hold PersistentVolumeClaim {name}; start its workload, or set \
                 moverDefaults.sourceColocation.mode to Auto"
            );
            return failure("NodeNotFound", message);
        }
        let volume = Mountable::Claim(name.clone());
        Ok(DataVolume { volume, read_only, placement, cache_owner: None })
    }

    fn node(&self) -> Option<Placement> {
        let of_user = self.user.as_ref().and_then(|pod| {
            let spec = pod.spec.as_ref()?;
            let tolerations = spec.tolerations.clone().unwrap_or_default();
            Some(Placement { tolerations, ..Placement::on_node(spec.node_name.as_ref()?) })
        });
        of_user.or_else(|| self.home()).or(self.attached_to.as_deref().map(Placement::on_node))
    }

    /// The volume's affinity, if that is to one node and not, say, to a zone.
    fn home(&self) -> Option<Placement> {
        let affinity = self.bound.as_ref()?.spec.as_ref()?.node_affinity.as_ref()?;
        let [node] = affinity.required.as_ref()?.node_selector_terms.as_slice() else {
            return None;
        };
        let names_one = |it: &NodeSelectorRequirement| {
            let word = it.key.rsplit('/').next().unwrap_or_default().to_lowercase();
            ["hostname", "node", "nodename", "nodeid", "metadata.name"].contains(&word.as_str())
                && it.operator == "In"
                && it.values.as_ref().is_some_and(|values| values.len() == 1)
        };
        let mut requirements = node.match_expressions.iter().chain(&node.match_fields).flatten();
        requirements.any(names_one).then(|| Placement { node: node.clone(), tolerations: vec![] })
    }
}
