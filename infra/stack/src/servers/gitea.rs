use std::path::{Path, PathBuf};

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Daemon, Site, sftp::generate_key};
use crate::cluster::text;
use crate::unprivileged::Unprivileged;
use crate::{Frozen, Port, http, random_secret};

/// A Git server over plain HTTP and SSH, with one administrator.
#[derive(Debug)]
pub struct Gitea {
    daemon: Daemon,
    password: String,
    port: Port,
    ssh_port: Port,
    host_key: String,
    home: Unprivileged,
}

impl Gitea {
    pub const USER: &str = "purser";

    pub(crate) async fn launch(site: &Site) -> Result<Self> {
        let (port, home) = (Port::claim()?, Unprivileged::new()?);
        let needed = |path: &Path| Path::new("bin/gitea").starts_with(path);
        let bin = home.reach(&site.tools.program("gitea")?, needed)?;
        let account = home.user_name().unwrap_or_else(|| "gitea".into());
        // Gitea would spend seconds on making an RSA key.
        let (ssh_port, key_file) = (Port::claim()?, site.folder("gitea-keys")?.join("host"));
        let host_key = generate_key(site, &key_file).await?;
        let key_file = home.write("host_key", &std::fs::read_to_string(key_file)?)?;
        let config = include_str!("gitea.ini")
            .replace("$ACCOUNT", &account)
            .replace("$SSH_PORT", &ssh_port.number().to_string())
            .replace("$HOST_KEY", &key_file.to_string_lossy())
            .replace("$PORT", &port.number().to_string());
        let gitea = home
            .program(bin.join("gitea"))
            .env("USER", account)
            .flag("--work-path", home.home())
            .flag("--config", home.write("app.ini", &config)?);
        let daemon = Daemon::new(site, "gitea", gitea.clone().arg("web"))?;
        let mut this = Self { daemon, password: String::new(), port, ssh_port, host_key, home };
        this.start().await?;

        let create = gitea.args(["admin", "user", "create", "--admin"]);
        let create = create.args(["--email=purser@example.com", "--must-change-password=false"]);
        this.password = random_secret()?;
        create.flag("--username", Self::USER).flag("--password", &this.password).output().await?;
        Ok(this)
    }

    /// Starts it again, on the same port and with the same repositories.
    pub async fn start(&self) -> Result<()> {
        self.daemon.start(async || http::get(self.port.address(), "/api/healthz").await).await
    }

    /// SIGKILL.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    pub fn url(&self) -> String {
        self.port.http_url()
    }

    /// Of a repository of [`Self::USER`].
    pub fn ssh_url(&self, name: &str) -> String {
        format!("ssh://git@{}/{}/{name}.git", self.ssh_port.address(), Self::USER)
    }

    /// A `known_hosts` file for this server.
    pub fn known_hosts(&self) -> String {
        format!("[127.0.0.1]:{} {}\n", self.ssh_port.number(), self.host_key)
    }

    pub fn password(&self) -> &str {
        &self.password
    }

    /// Creates an empty private repository and returns its clone URL.
    pub async fn create_repository(&self, name: &str) -> Result<String> {
        let repository = json!({"name": name, "private": true, "default_branch": "main"});
        Ok(text(&self.api("POST", "/user/repos", repository).await?, "/clone_url")?.to_owned())
    }

    /// The bare repository behind [`Self::create_repository`]. It may belong to another user.
    pub fn folder_of(&self, name: &str) -> PathBuf {
        self.home.home().join(format!("data/gitea-repositories/{}/{name}.git", Self::USER))
    }

    /// A token of [`Self::USER`] with a scope such as `write:repository` or `read:repository`.
    pub async fn create_token(&self, scope: &str) -> Result<String> {
        let token = json!({"name": random_secret()?, "scopes": [scope]});
        let token = self.api("POST", &format!("/users/{}/tokens", Self::USER), token).await?;
        Ok(text(&token, "/sha1")?.to_owned())
    }

    /// Calls `/api/v1` + `path` as the administrator.
    pub async fn api(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let login = BASE64_STANDARD.encode(format!("{}:{}", Self::USER, self.password));
        let login = format!("Basic {login}");
        let headers = [("Authorization", login.as_str()), ("Content-Type", "application/json")];
        let (path, body) = (format!("/api/v1{path}"), body.to_string());
        let answer = http::request(self.port.address(), method, &path, &headers, &body).await?;
        Ok(if answer.is_empty() { Value::Null } else { serde_json::from_str(&answer)? })
    }
}
