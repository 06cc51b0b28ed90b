//! One cluster: its control plane, its storage and its node.

use anyhow::{Result, ensure};

use crate::real_node::KubeletAccess;
use crate::servers::{Controllers, Site, start_controllers};
use crate::stack::{purser_program, when};
use crate::storage::VolumeType;
use crate::{ApiServer, Node, PURSER_NAMESPACE, Part, RealNode, Storage};

pub(crate) struct Kubernetes {
    // Fields are dropped in this order: clients, then their server.
    pub node: Option<Node>,
    pub real_node: Option<RealNode>,
    pub storage: Option<Storage>,
    pub controllers: Option<Controllers>,
    pub api_server: ApiServer,
}

impl Kubernetes {
    /// `None` if no part needs a cluster.
    pub async fn start(site: &Site, parts: &[Part]) -> Result<Option<Self>> {
        let has = |part| parts.contains(&part);
        let snapshots = has(Part::VolumeSnapshots) || has(Part::GroupSnapshots);
        let needs_storage = snapshots || has(Part::Node) || has(Part::RealNode);
        ensure!(!(has(Part::Node) && has(Part::RealNode)), "both nodes would run the same pods");
        let needs_controllers = needs_storage || has(Part::Controllers);
        if !(needs_controllers || has(Part::Crds) || has(Part::Kubernetes)) {
            return Ok(None);
        }
        let kubelet = when(has(Part::RealNode), KubeletAccess::new(site)).await?;
        let crds = async { purser_program(site)?.arg("crds").output().await };
        let (api_server, crds) = tokio::try_join!(
            ApiServer::launch(site, kubelet.as_ref()),
            when(has(Part::Crds), crds)
        )?;
        let cluster = api_server.cluster();
        cluster.create_namespace(PURSER_NAMESPACE).await?;

        // All CRDs come before the controllers, so that the garbage collector knows them at once.
        cluster.apply(&crds.unwrap_or_default()).await?;
        let volume_type = if has(Part::RealNode) { VolumeType::Local } else { VolumeType::Csi };
        let storage = when(needs_storage, Storage::start(site, cluster, volume_type)).await?;
        if let Some(storage) = &storage {
            when(snapshots, storage.install_snapshots()).await?;
            when(has(Part::GroupSnapshots), storage.install_group_snapshots()).await?;
        }
        let controllers =
            when(needs_controllers, start_controllers(site, &api_server, has(Part::RealNode)))
                .await?;
        let node = when(has(Part::Node), Node::start(site, &api_server)).await?;
        let real_node = match &kubelet {
            Some(access) => Some(Box::pin(RealNode::start(site, &api_server, access)).await?),
            None => None,
        };
        Ok(Some(Self { node, real_node, storage, controllers, api_server }))
    }
}
