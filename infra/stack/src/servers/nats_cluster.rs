use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Daemon, Site};
use crate::process::read_log;
use crate::{Frozen, Port, SmallDisk, http, wait};

/// Three nats-servers with JetStream, set up as the chart's are.
#[derive(Debug)]
pub struct NatsCluster {
    nodes: Vec<NatsNode>,
}

#[derive(Debug)]
pub struct NatsNode {
    daemon: Daemon,
    disk: Result<SmallDisk>,
    limits: PathBuf,
    port: Port,
    monitor: Port,
    _route: Port,
}

impl NatsCluster {
    pub const SIZE: usize = 3;

    pub(crate) async fn launch(site: &Site) -> Result<Self> {
        let ports: Vec<_> = (0..Self::SIZE).map(|_| Port::claim()).collect::<Result<_>>()?;
        let routes = Vec::from_iter(ports.iter().map(|it| format!("nats://{}", it.address())));
        let mut nodes = Vec::new();
        for (number, route) in ports.into_iter().enumerate() {
            nodes.push(NatsNode::launch(site, &format!("nats-{number}"), route, &routes).await?);
        }
        let this = Self { nodes };
        this.healthy().await?;
        Ok(this)
    }

    pub fn nodes(&self) -> &[NatsNode] {
        &self.nodes
    }

    /// Of all nodes, separated by commas.
    pub fn urls(&self) -> String {
        Vec::from_iter(self.nodes.iter().map(NatsNode::url)).join(",")
    }

    /// Returns once every node has a leader, and is up to date in all streams and consumers.
    pub async fn healthy(&self) -> Result<()> {
        for node in &self.nodes {
            node.daemon.ready(async || node.monitor("/healthz").await).await?;
        }
        Ok(())
    }

    /// Waits until a node says that it leads this stream, or without one the cluster. None may be frozen.
    pub async fn leader(&self, stream: Option<&str>) -> Result<&NatsNode> {
        wait::until("a leader", async || {
            for node in &self.nodes {
                if node.leads(stream).await? {
                    return Ok(node);
                }
            }
            anyhow::bail!("no node leads {}", stream.unwrap_or("the cluster"))
        })
        .await
    }
}

impl NatsNode {
    async fn launch(site: &Site, name: &str, route: Port, routes: &[String]) -> Result<Self> {
        let (port, monitor, home) = (Port::claim()?, Port::claim()?, site.folder(name)?);
        let folder = site.folder(home.join("disk"))?;
        let disk = SmallDisk::mount(&folder).await;
        let store = disk.as_ref().map_or(folder.as_path(), SmallDisk::path);
        // The room that JetStream may promise is set, or it would go by the size of the disk.
        let config = format!(
            "server_name: {name}\nlisten: '{}'\nhttp: '{}'\n\
             jetstream {{store_dir: {}, max_file_store: 4GB, sync_interval: always}}\n\
             cluster {{name: purser, listen: '{}', no_advertise: true, routes: {}}}\n\
             no_auth_user: purser\ninclude limits.conf\n",
            port.address(),
            monitor.address(),
            json!(store),
            route.address(),
            json!(routes),
        );
        fs::write(home.join("nats.conf"), config)?;
        let program = site.program("nats-server")?.flag("--config", home.join("nats.conf"));
        let (daemon, limits) = (Daemon::new(site, name, program)?, home.join("limits.conf"));
        let this = Self { daemon, disk, limits, port, monitor, _route: route };
        this.limit_storage(None)?;
        this.start().await?;
        Ok(this)
    }

    /// Starts it again, and does not wait for the others.
    pub async fn start(&self) -> Result<()> {
        self.daemon.start(async || self.monitor("/healthz?js-enabled-only=true").await).await
    }

    /// SIGKILL.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    /// What holds its store. Where none can be mounted, the store is a plain folder, and this says why.
    pub fn disk(&self) -> Result<&SmallDisk, &anyhow::Error> {
        self.disk.as_ref()
    }

    /// Sets or lifts JetStream's limit on the bytes of purser's account, with no restart.
    pub fn limit_storage(&self, bytes: Option<u32>) -> Result<()> {
        let limits = format!("jetstream: {{max_file: {}}}", bytes.map_or(-1, i64::from));
        fs::write(
            &self.limits,
            format!("accounts {{purser {{users: [{{user: purser}}], {limits}}}}}\n"),
        )?;
        self.daemon.reload();
        Ok(())
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.port.address())
    }

    /// All that it has printed, across restarts.
    pub fn log(&self) -> String {
        read_log(&self.daemon.log)
    }

    /// A page of the monitoring port, such as `/jsz?consumers=true`.
    pub async fn monitor(&self, path: &str) -> Result<String> {
        http::get(self.monitor.address(), path).await
    }

    async fn leads(&self, stream: Option<&str>) -> Result<bool> {
        let page: Value = serde_json::from_str(&self.monitor("/jsz?streams=true").await?)?;
        let leader = match stream {
            None => page.pointer("/meta_cluster/leader"),
            Some(name) => {
                let accounts = page.get("account_details").and_then(Value::as_array);
                let accounts = accounts.context("JetStream has no accounts")?.iter();
                let mut streams =
                    accounts.filter_map(|it| it.get("stream_detail")?.as_array()).flatten();
                let stream = streams.find(|it| it.get("name").is_some_and(|it| it == name));
                stream.and_then(|it| it.pointer("/cluster/leader"))
            }
        };
        Ok(leader.is_some_and(|leader| *leader == self.daemon.name))
    }
}
