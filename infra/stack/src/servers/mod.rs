//! One file for each server, over a common [`Daemon`].

mod api_server;
mod controllers;
mod etcd;
mod gitea;
mod kafka;
mod lambda;
mod minio;
mod nats;
mod nats_cluster;
mod postgres;
mod purser;
mod sftp;
mod webdav;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, anyhow, ensure};

pub use api_server::ApiServer;
pub(crate) use api_server::kubeconfig;
pub use controllers::Controllers;
pub(crate) use controllers::start_controllers;
pub use etcd::Etcd;
pub use gitea::Gitea;
pub use kafka::{Kafka, KafkaMessage};
pub use lambda::Lambda;
pub use minio::Minio;
pub use nats::Nats;
pub use nats_cluster::{NatsCluster, NatsNode};
pub use postgres::Postgres;
pub use purser::Purser;
pub use sftp::Sftp;
pub use webdav::WebDav;

use crate::process::{Process, Program, tail};
use crate::{Frozen, Tools, lock, wait};

/// What every part of one stack shares.
#[derive(Clone, Debug)]
pub(crate) struct Site {
    pub tools: Tools,
    pub dir: PathBuf,
    /// Holds `<server>/<path>` for each NFS export. All clusters of a stack see the same.
    pub exports: PathBuf,
}

impl Site {
    /// A folder in the stack's own, made if need be.
    pub fn folder(&self, name: impl AsRef<Path>) -> Result<PathBuf> {
        let folder = self.dir.join(name);
        std::fs::create_dir_all(&folder)?;
        Ok(folder)
    }

    pub fn log(&self, name: &str) -> Result<PathBuf> {
        Ok(self.folder("logs")?.join(format!("{name}.log")))
    }

    /// A tool, with a folder of the same name as its home.
    pub fn program(&self, tool: &str) -> Result<Program> {
        Ok(Program::new(self.tools.program(tool)?, &self.folder(tool)?))
    }
}

/// A server that can be stopped and started again with the same command.
#[derive(Debug)]
pub(crate) struct Daemon {
    name: String,
    program: Program,
    log: PathBuf,
    process: Mutex<Option<Process>>,
}

impl Daemon {
    pub fn new(site: &Site, name: &str, program: Program) -> Result<Self> {
        Ok(Self { name: name.into(), program, log: site.log(name)?, process: Mutex::default() })
    }

    pub fn spawn(&self) -> Result<()> {
        self.spawn_as(&self.program)
    }

    fn spawn_as(&self, program: &Program) -> Result<()> {
        let mut process = lock(&self.process);
        let running = process.as_mut().is_some_and(|process| process.exit_status().is_none());
        ensure!(!running, "{} is running already", self.name);
        *process = Some(program.spawn(&self.log)?);
        Ok(())
    }

    /// Returns once `probe` succeeds. If the server exits first, fails at once with its log.
    pub async fn ready<T>(&self, mut probe: impl AsyncFnMut() -> Result<T>) -> Result<()> {
        let outcome = wait::until("it to be ready", async || match self.exit_status() {
            Some(status) => Ok(Err(anyhow!("it ended with {status}"))),
            None => probe().await.map(|_| Ok(())),
        });
        outcome.await.flatten().map_err(|error| {
            anyhow!("{} did not start: {error:#}\n{}", self.name, tail(&self.log, 30))
        })
    }

    pub async fn start<T>(&self, probe: impl AsyncFnMut() -> Result<T>) -> Result<()> {
        self.spawn()?;
        self.ready(probe).await
    }

    pub fn process_id(&self) -> Option<u32> {
        lock(&self.process).as_ref().map(Process::id)
    }

    fn exit_status(&self) -> Option<std::process::ExitStatus> {
        lock(&self.process).as_mut()?.exit_status()
    }

    /// Fails if the server is not running, so that a fault cannot miss unnoticed.
    fn freeze(&self) -> Result<Frozen> {
        match self.process_id().filter(|_| self.exit_status().is_none()) {
            Some(id) => Frozen::tree_of(id),
            None => Err(anyhow!("{} is not running:\n{}", self.name, tail(&self.log, 30))),
        }
    }

    fn reload(&self) {
        lock(&self.process).iter_mut().for_each(|it| it.signal(nix::sys::signal::Signal::SIGHUP));
    }

    /// Returns when the process is gone.
    fn stop(&self) {
        *lock(&self.process) = None;
    }
}
