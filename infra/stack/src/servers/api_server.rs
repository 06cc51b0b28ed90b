use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Api, PostParams};
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::json;

use super::{Daemon, Etcd, Site};
use crate::cluster::text;
use crate::real_node::KubeletAccess;
use crate::{Cluster, Frozen, Port, random_secret};

/// kube-apiserver, with RBAC, over its own etcd.
pub struct ApiServer {
    daemon: Daemon,
    etcd: Etcd,
    cluster: Cluster,
    kubeconfig: PathBuf,
    certificate: PathBuf,
    token: String,
    port: Port,
}

impl ApiServer {
    pub(crate) async fn launch(site: &Site, kubelet: Option<&KubeletAccess>) -> Result<Self> {
        let (port, token, home) =
            (Port::claim()?, random_secret()?, site.folder("kube-apiserver")?);
        let (certificate, key) = (home.join("tls.crt"), home.join("tls.key"));
        // Left alone, the API server would spend a second on RSA keys. The one key also signs
        // service account tokens. rustls takes a self-signed certificate only if it is no CA.
        let openssl = crate::authority::certificate_request(site)?
            .args([
                "-subj",
                "/CN=purser-stack",
                "-addext",
                "subjectAltName=IP:127.0.0.1,IP:10.96.0.1",
            ])
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .flag("-keyout", &key)
            .flag("-out", &certificate);
        let (etcd, _) = tokio::try_join!(Etcd::launch(site), openssl.output())?;
        fs::write(home.join("tokens.csv"), format!("{token},admin,admin,system:masters\n"))?;

        let program = site
            .program("kube-apiserver")?
            // Trades memory for a quicker start.
            .env("GOGC", "400")
            .flag("--etcd-servers", etcd.url())
            .flag("--secure-port", port.number().to_string())
            .args(["--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"])
            .args(["--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"])
            .args(["--token-auth-file=tokens.csv", "--authorization-mode=RBAC"])
            .args(["--service-account-key-file=tls.crt", "--service-account-issuer=purser-stack"])
            .arg("--service-account-signing-key-file=tls.key")
            .args(["--service-cluster-ip-range=10.96.0.0/24", "--endpoint-reconciler-type=none"])
            .args(["--enable-priority-and-fairness=false", "--profiling=false"])
            // Over this etcd it only fails, several times a second.
            .arg("--feature-gates=SizeBasedListCostEstimate=false")
            .args(["--allow-privileged", "--kubelet-preferred-address-types=Hostname"]);
        let program = kubelet.into_iter().fold(program, |program, access| {
            program
                .flag("--egress-selector-config-file", &access.egress)
                .flag("--kubelet-certificate-authority", access.authority.certificate())
                .flag("--kubelet-client-certificate", &access.client.certificate)
                .flag("--kubelet-client-key", &access.client.key)
        });

        let url = format!("https://{}", port.address());
        let (path, text) =
            (site.dir.join("kubeconfig"), kubeconfig(&url, &certificate, &token, "default"));
        fs::write(&path, &text)?;
        let options = KubeConfigOptions::default();
        let config = kube::Config::from_custom_kubeconfig(Kubeconfig::from_yaml(&text)?, &options);
        let mut config = config.await?;
        // A proxy from the caller's environment has no business on loopback.
        config.proxy_url = None;
        let cluster = Cluster::new(config.try_into()?);

        let daemon = Daemon::new(site, "kube-apiserver", program)?;
        let this = Self { daemon, etcd, cluster, kubeconfig: path, certificate, token, port };
        this.start().await?;
        Ok(this)
    }

    /// Starts it again, on the same port and with the same objects.
    pub async fn start(&self) -> Result<()> {
        let client = self.cluster.client();
        let get = async |path: &str| {
            // `kube` builds requests only for objects, but an empty request can be given a path.
            let mut request = kube::core::Request::new("/").list(&Default::default())?;
            *request.uri_mut() = path.parse()?;
            anyhow::Ok(client.request_text(request).await?)
        };
        self.daemon
            .start(async || get("/readyz").await.and(get("/api/v1/namespaces/default").await))
            .await
    }

    /// SIGKILL. etcd stays up.
    pub fn stop(&self) {
        self.daemon.stop();
    }

    pub fn freeze(&self) -> Result<Frozen> {
        self.daemon.freeze()
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn etcd(&self) -> &Etcd {
        &self.etcd
    }

    /// The administrator's kubeconfig. It is JSON, so a test can point a copy elsewhere.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }

    /// The text of that kubeconfig, for one who finds the server at another URL.
    pub(crate) fn kubeconfig_at(&self, url: &str) -> String {
        kubeconfig(url, &self.certificate, &self.token, "default")
    }

    /// A kubeconfig that acts as this ServiceAccount, for a day.
    pub async fn kubeconfig_of(&self, namespace: &str, account: &str) -> Result<PathBuf> {
        let request =
            json!({"metadata": {}, "spec": {"audiences": [], "expirationSeconds": 86_400}});
        let request = serde_json::from_value(request)?;
        let api = Api::<ServiceAccount>::namespaced(self.cluster.client(), namespace);
        let answer =
            json!(api.create_token_request(account, &PostParams::default(), &request).await?);
        let (token, name) =
            (text(&answer, "/status/token")?, format!("kubeconfig-{namespace}-{account}"));
        let path = self.kubeconfig.with_file_name(name);
        fs::write(&path, kubeconfig(&self.url(), &self.certificate, token, namespace))?;
        Ok(path)
    }

    pub fn address(&self) -> std::net::SocketAddr {
        self.port.address()
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address())
    }

    pub(crate) fn certificate(&self) -> &Path {
        &self.certificate
    }
}

pub(crate) fn kubeconfig(url: &str, certificate: &Path, token: &str, namespace: &str) -> String {
    let name = "purser-stack";
    let cluster = json!({"server": url, "certificate-authority": certificate.to_string_lossy()});
    let context = json!({"cluster": name, "user": name, "namespace": namespace});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": context}],
    });
    format!("{config:#}\n")
}
