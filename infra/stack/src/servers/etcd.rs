use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{Daemon, Site};
use crate::process::Program;
use crate::{Frozen, Port, folders, http};

/// The API server's store.
#[derive(Debug)]
pub struct Etcd {
    daemon: Daemon,
    data: PathBuf,
    etcdctl: Program,
    port: Port,
    peer_port: Port,
}

impl Etcd {
    pub(crate) async fn launch(site: &Site) -> Result<Self> {
        let (port, peer_port) = (Port::claim()?, Port::claim()?);
        let program = site
            .program("etcd")?
            .args(["--data-dir=data", "--logger=zap", "--log-level=warn", "--unsafe-no-fsync"])
            .args(["--heartbeat-interval=20", "--election-timeout=100"])
            // As kubeadm does. Without it, the watch cache of a quiet kind never catches up.
            .arg("--experimental-watch-progress-notify-interval=5s")
            .flag("--listen-client-urls", port.http_url())
            .flag("--advertise-client-urls", port.http_url())
            .flag("--listen-peer-urls", peer_port.http_url())
            .flag("--initial-advertise-peer-urls", peer_port.http_url())
            .flag("--initial-cluster", format!("default={}", peer_port.http_url()));
        let daemon = Daemon::new(site, "etcd", program)?;
        let etcdctl = site.program("etcdctl")?.flag("--endpoints", port.http_url());
        let data = site.folder("etcd")?.join("data");
        let this = Self { daemon, data, etcdctl, port, peer_port };
        this.start().await?;
        Ok(this)
    }

    /// Starts it again, on the same port and with the same keys.
    pub async fn start(&self) -> Result<()> {
        self.daemon.start(async || http::get(self.port.address(), "/health").await).await
    }

    /// SIGKILL.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    /// Writes a snapshot for [`Self::restore`].
    pub async fn save(&self, file: &Path) -> Result<()> {
        self.etcdctl.clone().args(["snapshot", "save"]).arg(file).output().await.map(drop)
    }

    /// Restarts it from a snapshot, so that its revisions are given out again. Stop the API server first.
    pub async fn restore(&self, file: &Path) -> Result<()> {
        self.stop();
        folders::remove(&self.data)?;
        let restore = self.etcdctl.clone().args(["snapshot", "restore"]).arg(file);
        let restore = restore
            .flag("--data-dir", &self.data)
            .flag("--initial-advertise-peer-urls", self.peer_port.http_url())
            .flag("--initial-cluster", format!("default={}", self.peer_port.http_url()));
        restore.output().await?;
        self.start().await
    }

    pub fn url(&self) -> String {
        self.port.http_url()
    }

    /// What the API server has stored under a key.
    pub async fn get(&self, key: &str) -> Result<Vec<u8>> {
        let answer = self.call("range", json!({"key": ByteString(key.into())})).await?;
        let value = answer.pointer("/kvs/0/value").with_context(|| format!("etcd lacks {key}"))?;
        Ok(serde_json::from_value::<ByteString>(value.clone())?.0)
    }

    /// Writes keys behind the API server's back.
    pub async fn put_all(&self, entries: impl Iterator<Item = (String, Vec<u8>)>) -> Result<()> {
        const MOST_IN_A_TRANSACTION: usize = 128;
        let put = |(key, value): (String, _)| json!({"request_put": {"key": ByteString(key.into()), "value": ByteString(value)}});
        let mut puts = entries.map(put).peekable();
        while puts.peek().is_some() {
            let some = Vec::from_iter(puts.by_ref().take(MOST_IN_A_TRANSACTION));
            self.call("txn", json!({"success": some})).await?;
        }
        Ok(())
    }

    async fn call(&self, method: &str, request: Value) -> Result<Value> {
        let (path, request) = (format!("/v3/kv/{method}"), request.to_string());
        let answer = http::request(self.port.address(), "POST", &path, &[], &request).await?;
        Ok(serde_json::from_str(&answer)?)
    }

    /// Forgets all history. The API server's watch cache forgets its own when it restarts;
    /// after both, an earlier resourceVersion gets 410 Gone.
    pub async fn compact(&self) -> Result<()> {
        // A write, so that there is always a new revision to compact to.
        let put = self.etcdctl.clone().args(["put", "/purser-stack/compaction", "-", "-w=json"]);
        let answer: Value = serde_json::from_str(&put.output().await?)?;
        let revision = answer.pointer("/header/revision").context("etcd gave no revision")?;
        let compact = self.etcdctl.clone().args(["compact", "--physical", &revision.to_string()]);
        compact.output().await.map(drop)
    }
}
