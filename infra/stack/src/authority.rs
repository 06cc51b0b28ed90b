//! A private certificate authority, over `openssl`.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::process::Program;
use crate::real_node::NODE_IP;
use crate::servers::Site;

#[derive(Debug)]
pub(crate) struct Authority {
    request: Program,
    own: KeyPair,
}

#[derive(Debug)]
pub(crate) struct KeyPair {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl KeyPair {
    /// `<stem>.crt` and `<stem>.key`
    pub fn at(stem: &Path) -> Self {
        Self { certificate: stem.with_extension("crt"), key: stem.with_extension("key") }
    }
}

/// `openssl`, about to make a new key and its certificate.
pub(crate) fn certificate_request(site: &Site) -> Result<Program> {
    Ok(site
        .program("openssl")?
        .args(["req", "-x509", "-config", "/dev/null", "-noenc", "-days", "3650"])
        .args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]))
}

impl Authority {
    /// A new one, with its files in `home`.
    pub async fn new(site: &Site, home: &Path) -> Result<Self> {
        let request = certificate_request(site)?;
        let own = KeyPair::at(&home.join("ca"));
        let root = request.clone().args(["-subj", "/CN=purser-stack authority"]);
        let root = root.args(["-addext", "basicConstraints=critical,CA:TRUE"]);
        root.flag("-keyout", &own.key).flag("-out", &own.certificate).output().await?;
        Ok(Self { request, own })
    }

    pub fn certificate(&self) -> &Path {
        &self.own.certificate
    }

    /// Writes a key and a certificate that serves a client, or a server on loopback or at the
    /// address where the pods of a real node find it.
    pub async fn issue(&self, name: &str, to: &KeyPair) -> Result<()> {
        let leaf = self.request.clone().args(["-subj", &format!("/CN={name}")]);
        let leaf = leaf.flag("-CA", &self.own.certificate).flag("-CAkey", &self.own.key);
        let leaf = leaf.args(["-addext", "basicConstraints=critical,CA:FALSE"]);
        let leaf = leaf.args(["-addext", &format!("subjectAltName=IP:127.0.0.1,IP:{NODE_IP}")]);
        leaf.flag("-keyout", &to.key).flag("-out", &to.certificate).output().await.map(drop)
    }
}
