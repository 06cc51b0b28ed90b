use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Daemon, Site};
use crate::{Frozen, Port, folders, http};

/// nats-server with JetStream on disk.
#[derive(Debug)]
pub struct Nats {
    daemon: Daemon,
    store: PathBuf,
    port: Port,
    monitor: Port,
}

impl Nats {
    pub(crate) async fn launch(site: &Site) -> Result<Self> {
        let (port, monitor) = (Port::claim()?, Port::claim()?);
        let store = site.folder("nats-server")?.join("store");
        let config = store.with_file_name("nats.conf");
        std::fs::write(&config, "debug: false")?;
        let program = site
            .program("nats-server")?
            .args(["--addr=127.0.0.1", "--jetstream"])
            .flag("--config", &config)
            .flag("--store_dir", &store)
            .flag("--port", port.number().to_string())
            .flag("--http_port", monitor.number().to_string());
        let this =
            Self { daemon: Daemon::new(site, "nats-server", program)?, store, port, monitor };
        this.start().await?;
        Ok(this)
    }

    /// Starts it again, on the same port.
    pub async fn start(&self) -> Result<()> {
        self.daemon.start(async || self.monitor("/healthz").await).await
    }

    /// SIGKILL.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    pub async fn restart(&self) -> Result<()> {
        self.stop();
        self.start().await
    }

    /// Restarts it with this configuration file. Its addresses and its store stay.
    pub async fn configure(&self, text: &str) -> Result<()> {
        std::fs::write(self.store.with_file_name("nats.conf"), text)?;
        self.restart().await
    }

    /// The same with no restart. It takes effect soon after.
    pub fn reconfigure(&self, text: &str) -> Result<()> {
        std::fs::write(self.store.with_file_name("nats.conf"), text)?;
        self.daemon.reload();
        Ok(())
    }

    /// Restarts it with a soft limit on its memory, which holds until its next start.
    pub async fn limit_memory(&self, bytes: u64) -> Result<()> {
        self.stop();
        self.daemon.spawn_as(&self.daemon.program.clone().env("GOMEMLIMIT", bytes.to_string()))?;
        self.daemon.ready(async || self.monitor("/healthz").await).await
    }

    /// Stops it, deletes all of JetStream's data, and starts it again.
    pub async fn wipe(&self) -> Result<()> {
        self.stop();
        folders::remove(&self.store)?;
        self.start().await
    }

    /// JetStream's data. Touch it only while the server is stopped.
    pub fn store(&self) -> &Path {
        &self.store
    }

    pub fn process_id(&self) -> Option<u32> {
        self.daemon.process_id()
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.port.address())
    }

    /// A page of the monitoring port, such as `/jsz?consumers=true`.
    pub async fn monitor(&self, path: &str) -> Result<String> {
        http::get(self.monitor.address(), path).await
    }
}
