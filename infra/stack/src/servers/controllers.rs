use anyhow::Result;

use super::{ApiServer, Daemon, Site};
use crate::Frozen;

/// Only for the real node. Elsewhere a Deployment is only an object.
const OF_WORKLOADS: [&str; 3] =
    ["deployment-controller", "replicaset-controller", "statefulset-controller"];

const CONTROLLERS: [&str; 11] = [
    "clusterrole-aggregation-controller",
    "ephemeral-volume-controller",
    "garbage-collector-controller",
    "job-controller",
    "namespace-controller",
    "persistentvolume-binder-controller",
    "persistentvolume-protection-controller",
    "persistentvolumeclaim-protection-controller",
    "root-ca-certificate-publisher-controller",
    "serviceaccount-controller",
    "ttl-after-finished-controller",
];

/// kube-controller-manager.
#[derive(Debug)]
pub struct Controllers {
    daemon: Daemon,
}

impl Controllers {
    /// Starts it again, without waiting. It exits unless the API server answers within 10 s.
    pub fn spawn(&self) -> Result<()> {
        self.daemon.spawn()
    }

    /// SIGKILL.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }
}

/// Starts kube-controller-manager. Its garbage collector takes up to 30 s to notice a CRD
/// that is installed afterwards.
pub(crate) async fn start_controllers(
    site: &Site,
    api_server: &ApiServer,
    runs_workloads: bool,
) -> Result<Controllers> {
    let controllers = [&CONTROLLERS[..], if runs_workloads { &OF_WORKLOADS } else { &[] }].concat();
    let program = site
        .program("kube-controller-manager")?
        .env("GOGC", "400")
        .flag("--kubeconfig", api_server.kubeconfig())
        .flag("--root-ca-file", api_server.certificate())
        .flag("--controllers", controllers.join(","))
        .args(["--leader-elect=false", "--secure-port=0", "--pvclaimbinder-sync-period=1s"])
        .args(["--kube-api-qps=500", "--kube-api-burst=1000"])
        // The default is a system folder, which it would create.
        .arg("--flex-volume-plugin-dir=plugins");
    let daemon = Daemon::new(site, "kube-controller-manager", program)?;
    let cluster = api_server.cluster();
    daemon.start(async || cluster.get("ServiceAccount", "default", "default").await).await?;
    Ok(Controllers { daemon })
}
