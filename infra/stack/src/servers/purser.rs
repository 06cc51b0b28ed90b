use std::net::SocketAddr;
use std::process::ExitStatus;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;

use super::{Daemon, Site};
use crate::process::{Program, read_log};
use crate::{Frozen, Port, http, lock, wait};

/// A long-running `purser` as a child process. It is killed on drop.
#[derive(Debug)]
pub struct Purser {
    daemon: Daemon,
    port: Port,
}

impl Purser {
    pub(crate) fn new(site: &Site, name: &str, program: Program) -> Result<Self> {
        let port = Port::claim()?;
        let program = program.env("PURSER_LISTEN", port.address().to_string());
        Ok(Self { daemon: Daemon::new(site, name, program)?, port })
    }

    /// Sets a variable for every later start.
    pub fn env(mut self, name: &str, value: impl AsRef<std::ffi::OsStr>) -> Self {
        self.daemon.program = self.daemon.program.env(name, value);
        self
    }

    /// Starts it, always on the same address, and waits for `/readyz`.
    pub async fn start(&self) -> Result<()> {
        self.spawn()?;
        self.ready().await
    }

    /// Starts it without waiting.
    pub fn spawn(&self) -> Result<()> {
        self.daemon.spawn()
    }

    pub async fn ready(&self) -> Result<()> {
        self.daemon.ready(async || self.get("/readyz").await).await
    }

    /// SIGKILL for it and its children. Returns when it is gone.
    pub fn kill(&self) {
        self.daemon.stop();
    }

    /// [`Self::kill`], then [`Self::start`].
    pub async fn restart(&self) -> Result<()> {
        self.kill();
        self.start().await
    }

    /// Sends SIGTERM and waits for it to exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        wait::until("purser to exit", async || self.exit_status().context("it is running")).await
    }

    /// SIGSTOP, until [`Self::resume`].
    pub fn pause(&self) {
        self.signal(Signal::SIGSTOP);
    }

    pub fn resume(&self) {
        self.signal(Signal::SIGCONT);
    }

    /// SIGSTOP for its children too.
    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    fn signal(&self, signal: Signal) {
        if let Some(process) = lock(&self.daemon.process).as_mut() {
            process.signal(signal);
        }
    }

    /// `Some` if it has exited other than through [`Self::kill`].
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.daemon.exit_status()
    }

    pub fn process_id(&self) -> Option<u32> {
        self.daemon.process_id()
    }

    /// All that it has printed, across restarts.
    pub fn log(&self) -> String {
        read_log(&self.daemon.log)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// A page such as `/metrics`. An answer other than 2xx is an error.
    pub async fn get(&self, path: &str) -> Result<String> {
        http::get(self.address(), path).await
    }

    /// The sum of the samples of a metric that have all of these labels. `None` if there is none.
    pub async fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Result<Option<f64>> {
        let page = self.get("/metrics").await?;
        let samples = page.lines().filter_map(|line| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let series =
                format!(",{}", if series.is_empty() { "" } else { series.strip_prefix('{')? });
            let has =
                |(label, value): &(&str, &str)| series.contains(&format!(",{label}=\"{value}\""));
            labels.iter().all(has).then(|| value.parse::<f64>().ok())?
        });
        Ok(samples.reduce(|sum, value| sum + value))
    }
}
