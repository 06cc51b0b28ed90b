//! What shows that the backups are still kopiur's.

use k8s_openapi::api::core::v1::ObjectReference;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use purser_function::{Failure, Manifest};
use purser_reconcile::{Action, Cluster, Forbidden, event_on};
use serde::Deserialize;
use serde_json::Value;

/// From the API server's cache. It may otherwise read every Deployment from etcd, while backups wait.
const CONTROLLERS: &str = "/apis/apps/v1/deployments?resourceVersion=0&labelSelector=\
    app.kubernetes.io%2Fname%3Dkopiur%2Capp.kubernetes.io%2Fcomponent%3Dcontroller";
const CRDS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const KINDS: [(&str, &str); 8] = [
    ("Snapshot", "snapshots"),
    ("SnapshotSchedule", "snapshotschedules"),
    ("SnapshotPolicy", "snapshotpolicies"),
    ("Restore", "restores"),
    ("Repository", "repositories"),
    ("ClusterRepository", "clusterrepositories"),
    ("Maintenance", "maintenances"),
    ("RepositoryReplication", "repositoryreplications"),
];
const REASON: &str = "WaitingForKopiur";

#[derive(Clone)]
pub struct Hold {
    object: ObjectReference,
    pub message: String,
}

#[derive(Deserialize)]
struct Deployments {
    items: Option<Vec<Deployment>>,
}

#[derive(Deserialize)]
struct Deployment {
    metadata: ObjectMeta,
    #[serde(default)]
    status: Replicas,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Replicas {
    ready_replicas: u32,
}

#[derive(Deserialize)]
struct Crd {
    metadata: ObjectMeta,
    spec: CrdSpec,
}

#[derive(Deserialize)]
struct CrdSpec {
    versions: Vec<Value>,
}

impl Hold {
    /// kopiur's controller, if it has a ready replica.
    pub async fn by_controller(
        cluster: &Cluster,
    ) -> Result<Result<Option<Self>, Forbidden>, Failure> {
        let text = match cluster.read_if_allowed(CONTROLLERS).await? {
            Ok(text) => text.unwrap_or_default(),
            Err(forbidden) => return Ok(Err(forbidden)),
        };
        let all: Deployments = serde_json::from_str(&text).map_err(Failure::retry)?;
        let ready = all.items.into_iter().flatten().find(|it| it.status.ready_replicas > 0);
        Ok(Ok(ready.map(|Deployment { metadata, .. }| {
            let [namespace, name] =
                [&metadata.namespace, &metadata.name].map(|it| it.as_deref().unwrap_or_default());
            let message = format!(
                "kopiur's controller, Deployment {namespace}/{name}, has a ready replica, so purser \
                 leaves all backups to it; scale it to 0 to hand them over"
            );
            Self { object: reference("apps/v1", "Deployment", metadata), message }
        })))
    }

    /// A CRD that is still kopiur's. It would prune the fields by which purser knows what it has
    /// done. One that is missing or may not be read holds nothing back.
    ///
    /// Each read adds to a cold start, so only those count that the function writes to.
    pub async fn by_crd(cluster: &Cluster, function: &Manifest) -> Result<Option<Self>, Failure> {
        let is_written = |(kind, _): &(&str, &str)| {
            *kind == "Snapshot"
                || function.watches.iter().any(|it| it.resync && it.kind.kind == *kind)
        };
        for (_, plural) in KINDS.into_iter().filter(is_written) {
            let name = format!("{plural}.kopiur.home-operations.com");
            let Ok(Some(text)) = cluster.read_if_allowed(&format!("{CRDS}/{name}")).await? else {
                continue;
            };
            let Crd { metadata, spec } = serde_json::from_str(&text).map_err(Failure::retry)?;
            // Only purser's give the status a default.
            let mark = "/schema/openAPIV3Schema/properties/status/default";
            if spec.versions.iter().all(|version| version.pointer(mark).is_none()) {
                let message = format!(
                    "the CRD {name} is not purser's, so purser leaves all backups alone; apply \
                     `purser crds` or the chart purser-crds over it, and do not delete it"
                );
                let object =
                    reference("apiextensions.k8s.io/v1", "CustomResourceDefinition", metadata);
                return Ok(Some(Self { object, message }));
            }
        }
        Ok(None)
    }

    /// A Warning on the object that is the cause. A repeat replaces it.
    pub fn event(&self, cluster: &Cluster) -> Action {
        event_on(self.object.clone(), "Warning", REASON, &self.message, cluster.now())
    }
}

fn reference(api_version: &str, kind: &str, metadata: ObjectMeta) -> ObjectReference {
    let ObjectMeta { namespace, name, uid, .. } = metadata;
    let (api_version, kind) = (Some(api_version.into()), Some(kind.into()));
    ObjectReference { api_version, kind, namespace, name, uid, ..ObjectReference::default() }
}
