use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::{Daemon, Site};
use crate::authority::{Authority, KeyPair};
use crate::{Frozen, Port, http, random_secret};

/// An S3 server, over plain HTTP or with a certificate from a private authority.
#[derive(Debug)]
pub struct Minio {
    daemon: Daemon,
    data: PathBuf,
    secret_key: String,
    port: Port,
    authority: Option<Authority>,
}

impl Minio {
    /// A bucket that exists from the start.
    pub const BUCKET: &str = "purser";
    const ACCESS_KEY: &str = "purser";

    pub(crate) async fn launch(site: &Site) -> Result<Self> {
        Self::launch_as(site, "minio", None).await
    }

    pub(crate) async fn launch_with_tls(site: &Site) -> Result<Self> {
        let authority = Authority::new(site, &site.folder("tls-minio")?).await?;
        let folder = site.folder("tls-minio/certs")?;
        let pair =
            KeyPair { certificate: folder.join("public.crt"), key: folder.join("private.key") };
        authority.issue("minio", &pair).await?;
        Self::launch_as(site, "tls-minio", Some(authority)).await
    }

    async fn launch_as(site: &Site, name: &str, authority: Option<Authority>) -> Result<Self> {
        let (port, secret_key, data) =
            (Port::claim()?, random_secret()?, site.folder(format!("{name}/data"))?);
        let program = site
            .program("minio")?
            .args(["server", "--quiet"])
            .flag("--address", port.address().to_string())
            .flag("--certs-dir", site.folder(format!("{name}/certs"))?)
            .arg(&data)
            .env("MINIO_ROOT_USER", Self::ACCESS_KEY)
            .env("MINIO_ROOT_PASSWORD", &secret_key)
            .env("MINIO_UPDATE", "off")
            .env("MINIO_BROWSER", "off");
        let daemon = Daemon::new(site, name, program)?;
        let this = Self { daemon, data, secret_key, port, authority };
        this.create_bucket(Self::BUCKET)?;
        this.start().await?;
        Ok(this)
    }

    /// Starts it again, on the same port and with the same objects.
    pub async fn start(&self) -> Result<()> {
        let (address, path) = (self.address(), "/minio/health/cluster");
        let probe = async || match self.authority() {
            Some(authority) => http::get_over_tls(address, authority, path).await,
            None => http::get(address, path).await,
        };
        self.daemon.start(probe).await
    }

    /// SIGKILL.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    /// On a single drive, each folder is a bucket.
    pub fn create_bucket(&self, name: &str) -> Result<()> {
        Ok(std::fs::create_dir_all(self.data.join(name))?)
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        let scheme = if self.authority.is_some() { "https" } else { "http" };
        format!("{scheme}://{}", self.address())
    }

    pub(crate) fn authority(&self) -> Option<&Path> {
        self.authority.as_ref().map(Authority::certificate)
    }

    /// The certificate of its authority. The path is empty over plain HTTP.
    pub fn ca_file(&self) -> &Path {
        self.authority().unwrap_or(Path::new(""))
    }

    /// What [`Self::ca_file`] holds.
    pub fn ca_pem(&self) -> String {
        std::fs::read_to_string(self.ca_file()).unwrap_or_default()
    }

    pub fn access_key(&self) -> &str {
        Self::ACCESS_KEY
    }

    pub fn secret_key(&self) -> &str {
        &self.secret_key
    }
}
