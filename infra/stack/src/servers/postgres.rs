use std::path::Path;

use anyhow::Result;
use nix::sys::signal::Signal;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

use super::{Daemon, Site};
use crate::process::Program;
use crate::unprivileged::Unprivileged;
use crate::{Frozen, Port, random_secret};

/// Postgres, with a superuser and a database that are both called `purser`. It checks passwords.
#[derive(Debug)]
pub struct Postgres {
    daemon: Daemon,
    psql: Program,
    password: String,
    port: Port,
    _home: Unprivileged,
}

impl Postgres {
    pub(crate) async fn launch(site: &Site) -> Result<Self> {
        let (port, password, home) = (Port::claim()?, random_secret()?, Unprivileged::new()?);
        let bin = home.reach(&site.tools.program("postgres")?, is_needed)?;
        for program in ["initdb", "postgres"] {
            home.relocate(&site.tools.program(program)?)?;
        }
        let initdb = home
            .program(bin.join("initdb"))
            .args(["--pgdata=data", "--username=purser", "--auth=scram-sha-256", "--no-sync"])
            .args(["--encoding=UTF8", "--locale=C", "--set=dynamic_shared_memory_type=mmap"])
            .flag("--pwfile", home.write("password", &password)?)
            .env("TZ", "UTC");
        initdb.output().await?;

        let program = home
            .program(bin.join("postgres"))
            .args(["-D", "data", "--listen_addresses=127.0.0.1", "--unix_socket_directories="])
            .args(["--fsync=off", "--shared_buffers=32MB", "--jit=off"])
            .flag("--port", port.number().to_string())
            // An immediate shutdown, which still ends its backends and frees its shared memory.
            .stop_signal(Signal::SIGQUIT);
        let psql = site
            .program("psql")?
            .args(["--no-psqlrc", "--host=127.0.0.1", "--username=purser"])
            .flag("--port", port.number().to_string())
            .env("PGPASSWORD", &password);
        let daemon = Daemon::new(site, "postgres", program)?;
        let this = Self { daemon, psql, password, port, _home: home };
        this.start().await?;
        this.connect_to("postgres").await?.batch_execute("CREATE DATABASE purser").await?;
        Ok(this)
    }

    /// Starts it again, on the same port and with the same rows.
    pub async fn start(&self) -> Result<()> {
        self.daemon.start(async || self.connect_to("postgres").await).await
    }

    /// Like a crash: connections break, and the next start recovers from the log.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    pub fn dsn(&self) -> String {
        self.dsn_for("purser", &self.password, "purser")
    }

    pub fn dsn_for(&self, user: &str, password: &str, database: &str) -> String {
        format!("postgres://{user}:{password}@{}/{database}?sslmode=disable", self.port.address())
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    pub fn address(&self) -> std::net::SocketAddr {
        self.port.address()
    }

    pub async fn connect(&self) -> Result<Client> {
        self.connect_to("purser").await
    }

    async fn connect_to(&self, database: &str) -> Result<Client> {
        let dsn = self.dsn_for("purser", &self.password, database);
        let (client, connection) = tokio_postgres::connect(&dsn, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// Runs statements on a new connection. Each value comes as text, and NULL as `"NULL"`.
    pub async fn query(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let messages = self.connect().await?.simple_query(sql).await?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL").to_owned()).collect())
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    /// The result as `psql` shows it.
    pub async fn table(&self, sql: &str) -> Result<String> {
        self.psql.clone().flag("--command", sql).output().await
    }
}

/// Postgres shares its conda environment with a gigabyte of other programs.
fn is_needed(path: &Path) -> bool {
    let parts: Vec<_> = path.iter().filter_map(|part| part.to_str()).collect();
    match parts.as_slice() {
        ["bin" | "lib" | "share"] | ["bin", "initdb" | "postgres"] => true,
        ["lib", file] => file.contains(".so"),
        ["share", name, ..] => !["doc", "locale", "man", "terminfo"].contains(name),
        _ => false,
    }
}
