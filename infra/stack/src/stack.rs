//! Starts the parts in order, and stops them in the reverse.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};

use crate::kubernetes::Kubernetes;
use crate::process::{Program, tail};
use crate::scratch::Scratch;
use crate::servers::Site;
use crate::storage::Disks;
use crate::stores::Stores;
use crate::{ApiServer, Cluster, Gitea, Kopia, Minio, Nats, Node, Postgres, Purser, Tools};
use crate::{Controllers, Lambda, NatsCluster};
use crate::{Kafka, PURSER_NAMESPACE, RealNode, Sftp, Storage, WebDav, folders};

/// Something to start. A part brings the parts that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// etcd and kube-apiserver, with the namespace `purser-system`.
    Kubernetes,
    /// What `purser crds` prints. With [`Part::Nats`], this is all that purser needs.
    Crds,
    /// kube-controller-manager: Jobs, garbage collection, namespaces, service accounts, claims.
    Controllers,
    /// The stand-in node, which runs Jobs. Brings the controllers and [`Storage`].
    Node,
    /// In its place, kubelet and containerd. Needs root.
    RealNode,
    /// The API `snapshot.storage.k8s.io`, answered by [`Storage`].
    VolumeSnapshots,
    /// The same, and `groupsnapshot.storage.k8s.io`.
    GroupSnapshots,
    Nats,
    Postgres,
    Minio,
    /// Another MinIO, with a certificate from a private authority.
    TlsMinio,
    WebDav,
    Sftp,
    Gitea,
    Kafka,
}

/// Running servers and their data. Dropping it stops them and deletes the data.
pub struct Stack {
    // Fields are dropped in this order: clients, then their servers, then the folder.
    kubernetes: Option<Kubernetes>,
    nats: Option<Nats>,
    stores: Arc<Stores>,
    parts: Vec<Part>,
    site: Site,
    names_given: AtomicUsize,
    scratch: Arc<Scratch>,
}

impl Stack {
    /// Starts the parts side by side, in a new temporary folder.
    pub async fn start(parts: &[Part]) -> Result<Self> {
        let scratch = Arc::new(Scratch::new_in(&std::env::temp_dir().canonicalize()?)?);
        let (dir, exports) = (scratch.path().to_owned(), scratch.path().join("exports"));
        let site = Site { tools: Tools::find()?, dir, exports };
        // Boxed, or this one future would take much of a test thread's stack.
        let ((kubernetes, nats), stores) = tokio::try_join!(
            Box::pin(start_cluster(&site, parts)),
            Box::pin(Stores::start(&site, parts))
        )?;
        let (stores, parts, names_given) = (Arc::new(stores), parts.into(), AtomicUsize::new(1));
        Ok(Self { kubernetes, nats, stores, parts, site, names_given, scratch })
    }

    /// Another cluster with the same parts and a bus of its own. It shares this one's stores.
    pub async fn second_cluster(&self) -> Result<Self> {
        let site = Site { dir: self.new_folder("cluster")?, ..self.site.clone() };
        let (kubernetes, nats) = Box::pin(start_cluster(&site, &self.parts)).await?;
        Ok(Self {
            kubernetes,
            nats,
            stores: self.stores.clone(),
            parts: self.parts.clone(),
            site,
            names_given: AtomicUsize::new(1),
            scratch: self.scratch.clone(),
        })
    }

    /// Deletes etcd, JetStream and every volume, and starts an empty cluster on other ports.
    /// The stores stay, and so does what [`Self::new_folder`] gave.
    pub async fn lose_cluster(&mut self) -> Result<()> {
        (self.kubernetes, self.nats) = (None, None);
        for folder in
            ["etcd", "nats-server", "pods", RealNode::FOLDER].iter().chain(&Disks::FOLDERS)
        {
            folders::remove(&self.dir().join(folder))?;
        }
        (self.kubernetes, self.nats) = Box::pin(start_cluster(&self.site, &self.parts)).await?;
        Ok(())
    }

    fn kubernetes(&self) -> Result<&Kubernetes> {
        started(&self.kubernetes, Part::Kubernetes)
    }

    pub fn api_server(&self) -> Result<&ApiServer> {
        Ok(&self.kubernetes()?.api_server)
    }

    pub fn cluster(&self) -> Result<&Cluster> {
        Ok(self.api_server()?.cluster())
    }

    pub fn controllers(&self) -> Result<&Controllers> {
        started(&self.kubernetes()?.controllers, Part::Controllers)
    }

    pub fn node(&self) -> Result<&Node> {
        started(&self.kubernetes()?.node, Part::Node)
    }

    pub fn real_node(&self) -> Result<&RealNode> {
        started(&self.kubernetes()?.real_node, Part::RealNode)
    }

    pub fn storage(&self) -> Result<&Storage> {
        started(&self.kubernetes()?.storage, Part::Node)
    }

    pub fn nats(&self) -> Result<&Nats> {
        started(&self.nats, Part::Nats)
    }

    /// Starts three more NATS servers, as a cluster. Drop it before the stack.
    pub async fn start_nats_cluster(&self) -> Result<NatsCluster> {
        NatsCluster::launch(&self.site).await
    }

    pub fn postgres(&self) -> Result<&Postgres> {
        started(&self.stores.postgres, Part::Postgres)
    }

    pub fn minio(&self) -> Result<&Minio> {
        started(&self.stores.minio, Part::Minio)
    }

    pub fn tls_minio(&self) -> Result<&Minio> {
        started(&self.stores.tls_minio, Part::TlsMinio)
    }

    pub fn webdav(&self) -> Result<&WebDav> {
        started(&self.stores.webdav, Part::WebDav)
    }

    pub fn sftp(&self) -> Result<&Sftp> {
        started(&self.stores.sftp, Part::Sftp)
    }

    pub fn gitea(&self) -> Result<&Gitea> {
        started(&self.stores.gitea, Part::Gitea)
    }

    pub fn kafka(&self) -> Result<&Kafka> {
        started(&self.stores.kafka, Part::Kafka)
    }

    /// Makes the folder that the stand-in node mounts for this `nfs` volume. No server is asked.
    pub fn nfs_export(&self, server: &str, path: &str) -> Result<PathBuf> {
        self.site.folder(self.site.exports.join(server).join(path.trim_start_matches('/')))
    }

    pub fn tools(&self) -> &Tools {
        &self.site.tools
    }

    /// Holds `logs/`, `volumes/`, `bin/purser` and the servers' data.
    pub fn dir(&self) -> &Path {
        &self.site.dir
    }

    /// A new, empty folder that goes with the stack.
    pub fn new_folder(&self, name: &str) -> Result<PathBuf> {
        self.site.folder(Path::new("work").join(self.numbered(name)))
    }

    fn numbered(&self, name: &str) -> String {
        format!("{name}-{}", self.names_given.fetch_add(1, Ordering::Relaxed))
    }

    /// `purser run` with these arguments, pointed at this stack and not started yet.
    pub fn purser(&self, args: &[&str]) -> Result<Purser> {
        self.purser_command(&[&["run"], args].concat())
    }

    /// The same for any command that serves `/readyz`.
    pub fn purser_command(&self, args: &[&str]) -> Result<Purser> {
        let name = self.numbered("purser");
        Purser::new(
            &self.site,
            &name,
            self.pointed_here(purser_program(&self.site)?.args(args), &name)?,
        )
    }

    /// A function of purser's as `bootstrap` under the Lambda emulator, not started yet.
    pub fn lambda(&self, function: &str) -> Result<Lambda> {
        let bootstrap = self.new_folder("task")?.join("bootstrap");
        std::os::unix::fs::symlink(pin_purser(&self.site)?, &bootstrap)?;
        Ok(self.emulator_of(&bootstrap)?.env("_HANDLER", function))
    }

    /// Any program under the Lambda emulator, not started yet.
    pub fn emulator_of(&self, bootstrap: &Path) -> Result<Lambda> {
        let name = self.numbered("purser-lambda");
        Lambda::new(
            &self.site,
            &name,
            self.pointed_here(self.site.program("aws-lambda-rie")?, &name)?,
            bootstrap,
        )
    }

    fn pointed_here(&self, program: Program, name: &str) -> Result<Program> {
        let program = program
            .env("TMPDIR", self.site.folder(name)?)
            .env("KUBECONFIG", self.api_server()?.kubeconfig())
            .env("PURSER_NATS_URL", self.nats()?.url())
            .env("PURSER_NAMESPACE", PURSER_NAMESPACE)
            .env("PURSER_ALLOW_LOCAL_SINKS", "true")
            .env("PURSER_MOVER_IMAGE", RealNode::MOVER_IMAGE);
        Ok(std::env::var_os("PURSER_LOG")
            .into_iter()
            .fold(program, |it, filter| it.env("PURSER_LOG", filter)))
    }

    /// Plain `kopia`, not connected yet.
    pub fn kopia(&self, password: &str) -> Result<Kopia> {
        Ok(Kopia::new(&self.tools().program("kopia")?, &self.new_folder("kopia")?, password))
    }

    /// Runs `git` in `folder`, with none of the user's configuration, and returns its output.
    pub async fn git(&self, folder: &Path, args: &[&str]) -> Result<String> {
        let git = Program::new("git", &self.site.folder("git")?)
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("GIT_TERMINAL_PROMPT", "0")
            .args(["-c", "user.name=stack", "-c", "user.email=stack@example.com"])
            .args(["-c", "init.defaultBranch=main", "-C"]);
        git.arg(folder).args(args).output().await
    }

    /// The end of each log: much of purser's and the pods', little of the servers'.
    pub fn log_tails(&self) -> String {
        let logs = std::fs::read_dir(self.dir().join("logs")).into_iter().flatten().flatten();
        let mut logs: Vec<_> =
            logs.map(|log| log.file_name().to_string_lossy().into_owned()).collect();
        let is_ours =
            |name: &str| ["purser", "pod", "storage"].iter().any(|ours| name.starts_with(ours));
        logs.sort_by_key(|name| (is_ours(name), name.clone()));
        let show = |name: &String| {
            let lines = if is_ours(name) { 60 } else { 4 };
            format!("---- {name}\n{}", tail(&self.dir().join("logs").join(name), lines))
        };
        let containers = self.real_node().map(RealNode::pod_logs).unwrap_or_default();
        let containers = containers.iter().map(|(pod, log)| format!("---- pod {pod}\n{log}"));
        logs.iter().map(show).chain(containers).collect()
    }
}

async fn start_cluster(site: &Site, parts: &[Part]) -> Result<(Option<Kubernetes>, Option<Nats>)> {
    let nats = when(parts.contains(&Part::Nats), Nats::launch(site));
    tokio::try_join!(Box::pin(Kubernetes::start(site, parts)), nats)
}

/// This stack's own copy of `purser`, which is also the one that pods find.
pub(crate) fn purser_program(site: &Site) -> Result<Program> {
    Ok(Program::new(pin_purser(site)?, &site.folder("purser")?))
}

pub(crate) fn pin_purser(site: &Site) -> Result<PathBuf> {
    let pinned = site.folder("bin")?.join("purser");
    if !pinned.exists() {
        folders::pin(&site.tools.purser()?, &pinned)?;
    }
    Ok(pinned)
}

pub(crate) async fn when<T>(
    wanted: bool,
    start: impl Future<Output = Result<T>>,
) -> Result<Option<T>> {
    if wanted { Box::pin(start).await.map(Some) } else { Ok(None) }
}

fn started<T>(part: &Option<T>, name: Part) -> Result<&T> {
    part.as_ref().with_context(|| format!("this stack was started without Part::{name:?}"))
}
