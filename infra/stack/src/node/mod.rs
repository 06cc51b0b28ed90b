//! A stand-in for a node and a scheduler.
//!
//! It runs the pods of Jobs as local processes over folders, with no container and no isolation.
//! Each pod gets a new folder, named by `PURSER_MOUNT_ROOT`, with a link to each volume at its
//! mount path.

mod env;
mod launch;
mod mounts;
mod pods;
mod status;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::ApiResource;
use serde_json::json;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::process::read_log;
use crate::servers::Site;
use crate::storage::Disks;
use crate::watch::{Complaints, notify_of_changes};
use crate::{ApiServer, Cluster, Frozen, lock, shell_quote};

const NAME: &str = "stand-in";

/// The running stand-in. Dropping it kills its pods' processes.
pub struct Node {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

struct Shared {
    site: Site,
    client: kube::Client,
    api_url: String,
    certificate: PathBuf,
    state: Mutex<State>,
    changed: Arc<Notify>,
    cluster: Cluster,
    disks: Disks,
    complaints: Complaints,
}

#[derive(Default)]
struct State {
    held: bool,
    held_namespaces: BTreeSet<String>,
    /// By the pod's UID, until the pod is gone.
    containers: BTreeMap<String, pods::Container>,
}

impl Node {
    /// A pod with this annotation is reported as Running on whatever node it names, and nothing runs.
    pub const PRETEND: &str = "purser.dev/pretend-to-run";

    pub(crate) async fn start(site: &Site, api_server: &ApiServer) -> Result<Self> {
        let note = "Not a real node: runs the pods of Jobs as local processes over folders.";
        let metadata = json!({
            "name": NAME,
            "labels": {"kubernetes.io/hostname": NAME},
            "annotations": {"kubernetes.io/description": note},
        });
        let node = json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata});
        api_server.cluster().apply_object(&node).await?;

        let shared = Arc::new(Shared {
            site: site.clone(),
            client: api_server.cluster().client(),
            api_url: api_server.url(),
            certificate: api_server.certificate().to_owned(),
            state: Mutex::default(),
            changed: Arc::default(),
            cluster: Cluster::new(api_server.cluster().client()),
            disks: Disks::new(site)?,
            complaints: Complaints::new(site.log("stand-in-node")?),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(shared.clone().run());
        for kind in
            [ApiResource::erase::<Pod>(&()), ApiResource::erase::<PersistentVolumeClaim>(&())]
        {
            tasks.spawn(notify_of_changes(shared.client.clone(), kind, shared.changed.clone()));
        }
        Ok(Self { shared, _tasks: tasks })
    }

    /// The folder that holds `<namespace>/<claim>` for each claim.
    pub fn volumes(&self) -> PathBuf {
        self.shared.disks.volumes()
    }

    /// The folder of a claim. It exists while the claim is bound.
    pub fn volume(&self, namespace: &str, claim: &str) -> PathBuf {
        self.shared.disks.claimed(namespace, claim)
    }

    /// Keeps pods that have not started Pending, until [`Self::release`].
    pub fn hold(&self) {
        lock(&self.shared.state).held = true;
    }

    pub fn release(&self) {
        lock(&self.shared.state).held = false;
        self.shared.changed.notify_one();
    }

    /// [`Self::hold`] for one namespace, until [`Self::release_in`].
    pub fn hold_in(&self, namespace: &str) {
        lock(&self.shared.state).held_namespaces.insert(namespace.into());
    }

    pub fn release_in(&self, namespace: &str) {
        lock(&self.shared.state).held_namespaces.remove(namespace);
        self.shared.changed.notify_one();
    }

    /// `namespace/name` of each pod whose process is running.
    pub fn running_pods(&self) -> Vec<String> {
        let mut state = lock(&self.shared.state);
        state
            .containers
            .values_mut()
            .filter_map(|c| c.is_running().then(|| c.pod.clone()))
            .collect()
    }

    /// SIGKILL for the processes of every running pod, as when memory runs out. Returns those pods.
    pub fn kill_pods(&self) -> Vec<String> {
        let mut state = lock(&self.shared.state);
        state.containers.values_mut().filter_map(|c| c.kill().then(|| c.pod.clone())).collect()
    }

    /// SIGSTOP for the processes of every running pod.
    pub fn freeze_pods(&self) -> Result<Vec<Frozen>> {
        let mut state = lock(&self.shared.state);
        state.containers.values_mut().filter_map(pods::Container::freeze).collect()
    }

    /// The output of every pod that has started, deleted ones too, by `namespace/name`.
    pub fn pod_logs(&self) -> BTreeMap<String, String> {
        let logs = fs::read_dir(self.shared.site.dir.join("logs")).into_iter().flatten().flatten();
        let pod_log = |log: fs::DirEntry| {
            let file = log.file_name().into_string().ok()?;
            let pod = file.strip_prefix("pod_")?.strip_suffix(".log")?.replace('_', "/");
            Some((pod, read_log(&log.path())))
        };
        logs.filter_map(pod_log).collect()
    }

    /// Makes pods run this `sh` script in place of `kopia`. `$REAL_KOPIA` names the real one.
    pub fn wrap_kopia(&self, script: &str) -> Result<()> {
        let site = &self.shared.site;
        let real = shell_quote(site.tools.program("kopia")?);
        let mut wrapper = tempfile::NamedTempFile::new_in(site.folder("bin")?)?;
        writeln!(wrapper, "#!/bin/sh\nREAL_KOPIA={real}\n{script}")?;
        wrapper.as_file().set_permissions(fs::Permissions::from_mode(0o755))?;
        Ok(wrapper.into_temp_path().persist(site.dir.join("bin/kopia"))?)
    }

    pub fn unwrap_kopia(&self) -> Result<()> {
        Ok(fs::remove_file(self.shared.site.dir.join("bin/kopia"))?)
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The tasks are aborted, but one may be in the middle of a pass on another thread.
        *lock(&self.shared.state) = State { held: true, ..State::default() };
    }
}

impl Shared {
    /// Each pass looks at everything, so a missed event or a failed write only costs time.
    async fn run(self: Arc<Self>) {
        loop {
            self.complaints.note("pods", Box::pin(pods::sync(&self)).await);
            tokio::select! {
                () = self.changed.notified() => {}
                () = self.a_process_ends() => {}
                () = tokio::time::sleep(Duration::from_secs(1)) => {}
            }
        }
    }

    async fn a_process_ends(&self) {
        while !lock(&self.state).containers.values_mut().any(pods::Container::reap) {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}
