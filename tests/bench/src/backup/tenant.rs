//! A namespace with a volume, and what backs it up.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use kube::api::{Api, DynamicObject};
use purser_stack::{Cluster, Stack, condition, wait};
use serde_json::{Value, json};

use super::api::{BACKUP, api, wait_for_no_backlog};

pub const PASSWORD: &str = "only for a benchmark";
/// The claim that every policy reads.
pub const DATA: &str = "data";
/// As many as purser reconciles at once.
pub const AT_ONCE: usize = 8;

#[derive(Clone, Copy)]
pub struct Tenant<'a> {
    pub stack: &'a Stack,
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
}

impl<'a> Tenant<'a> {
    pub async fn create(stack: &'a Stack, namespace: &'a str) -> Result<Self> {
        let tenant = Self { stack, cluster: stack.cluster()?, namespace };
        tenant.cluster.create_namespace(namespace).await?;
        tenant.cluster.apply_secret(namespace, "keys", &[("KOPIA_PASSWORD", PASSWORD)]).await?;
        std::fs::write(tenant.claim(DATA).await?.join("note"), "tea")?;
        Ok(tenant)
    }

    pub fn api(&self, kind: &str) -> Result<Api<DynamicObject>> {
        api(self.stack, BACKUP, kind, self.namespace)
    }

    pub fn object(&self, kind: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"namespace": self.namespace, "name": name});
        json!({"apiVersion": BACKUP, "kind": kind, "metadata": metadata, "spec": spec})
    }

    pub async fn declare(&self, kind: &str, name: &str, spec: Value) -> Result<Value> {
        self.cluster.create(&self.object(kind, name, spec)).await
    }

    /// Returns its folder.
    pub async fn claim(&self, name: &str) -> Result<PathBuf> {
        let size = json!({"requests": {"storage": "8Gi"}});
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": size});
        let mut claim = self.object("PersistentVolumeClaim", name, spec);
        claim["apiVersion"] = "v1".into();
        self.cluster.create(&claim).await?;
        self.cluster.wait_phase("PersistentVolumeClaim", self.namespace, name, "Bound").await?;
        Ok(self.stack.node()?.volume(self.namespace, name))
    }

    /// A new repository in a claim of the same name, whose folder it returns. It has no
    /// maintenance, which would run by the clock.
    pub async fn repository(&self, name: &str) -> Result<PathBuf> {
        let folder = self.claim(name).await?;
        let spec = json!({
            "backend": {"filesystem": {"path": "/repo", "volume": {"pvc": {"name": name}}}},
            "encryption": {"passwordSecretRef": {"name": "keys"}},
            "create": {"enabled": true},
            "maintenance": {"enabled": false},
        });
        self.declare("Repository", name, spec).await?;
        let ready = ("Repository", self.namespace, name);
        let is_scanned = |it: &Value| condition(it, "CatalogRefreshed").is_some();
        self.cluster.wait_for(ready, "the first scan", is_scanned).await?;
        Ok(folder)
    }

    /// Ready policies that back [`DATA`] up directly.
    pub async fn policies(&self, names: &[String], repository: &str) -> Result<()> {
        let spec = json!({
            "repository": {"name": repository},
            "copyMethod": "Direct",
            "sources": [{"pvc": {"name": DATA}}],
        });
        for_all(names, async |name| self.declare("SnapshotPolicy", name, spec.clone()).await)
            .await?;
        self.wait_all_ready("SnapshotPolicy").await
    }

    pub async fn wait_all_ready(&self, kind: &str) -> Result<()> {
        wait::until(&format!("every {kind} to be Ready"), async || {
            wait_for_no_backlog(self.stack, &["snapshot-scheduler"]).await?;
            for object in self.cluster.list(kind, self.namespace).await? {
                let is_ready = condition(&object, "Ready").is_some_and(|it| it["status"] == "True");
                ensure!(is_ready, "{} has {}", object["metadata"]["name"], object["status"]);
            }
            Ok(())
        })
        .await
    }
}

pub async fn for_all<T>(names: &[String], work: impl AsyncFn(&str) -> Result<T>) -> Result<Vec<T>> {
    stream::iter(names).map(|name| work(name)).buffer_unordered(AT_ONCE).try_collect().await
}

pub fn numbered(stem: &str, count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{stem}-{number}")).collect()
}
