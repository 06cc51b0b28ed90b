//! Fills a cluster with Deployments, and has purser collect them.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::{Api, Patch, PatchParams};
use purser_stack::{Stack, wait};
use serde_json::{Value, json};

use crate::deployment;

/// The API server makes the first. The others are copies of what it stored, put straight into etcd,
/// which is ten times as quick.
pub async fn fill(stack: &Stack, namespace: &str, count: usize) -> Result<()> {
    let (cluster, etcd) = (stack.cluster()?, stack.api_server()?.etcd());
    let (first, mut first_marks) = (deployment::json(namespace, 0), deployment::marks(0));
    cluster.create_namespace(namespace).await?;
    let made = cluster.create(&first).await?;
    first_marks[1] = made["metadata"]["uid"].as_str().context("no UID")?.into();
    let api = Api::<Deployment>::namespaced(cluster.client(), namespace);
    let (name, params) = (deployment::name(0), PatchParams::default());
    api.patch_status(&name, &params, &Patch::Merge(json!({"status": first["status"]}))).await?;
    api.patch(&name, &params, &Patch::Merge(json!({"metadata": {"managedFields": [{}]}}))).await?;

    let key = |number| format!("/registry/deployments/{namespace}/{}", deployment::name(number));
    let stencil = Stencil::new(etcd.get(&key(0)).await?, &first_marks);
    etcd.put_all((1..count).map(|n| (key(n), stencil.copy(&deployment::marks(n))))).await?;
    // A consistent list waits for the API server's cache, which must not be left to a benchmark.
    let last = format!("metadata.name={}", deployment::name(count - 1));
    let cached = kube::api::ListParams::default().fields(&last).match_any();
    wait::until("the API server's cache", async || {
        let listed = api.list(&cached).await?.items.pop().context("it lacks the last")?;
        let size = serde_json::to_vec(&listed)?.len();
        ensure!((5000..5500).contains(&size), "a Deployment has {size} bytes");
        Ok(())
    })
    .await
}

/// Bytes, and where the marks of a Deployment lie in them.
pub struct Stencil {
    bytes: Vec<u8>,
    places: Vec<Vec<usize>>,
}

impl Stencil {
    pub fn new(bytes: Vec<u8>, marks: &[String]) -> Self {
        let places_of = |mark: &String| {
            Vec::from_iter((0..bytes.len()).filter(|at| bytes[*at..].starts_with(mark.as_bytes())))
        };
        Self { places: marks.iter().map(places_of).collect(), bytes }
    }

    pub fn copy(&self, marks: &[String]) -> Vec<u8> {
        let mut copy = self.bytes.clone();
        for (mark, places) in marks.iter().zip(&self.places) {
            places.iter().for_each(|at| copy[*at..][..mark.len()].copy_from_slice(mark.as_bytes()));
        }
        copy
    }
}

pub fn table(namespace: &str) -> String {
    format!("inventory_{}", namespace.replace('-', "_"))
}

/// Declares an Inventory of the namespace's Deployments, with ten attributes each, in [`table`].
pub async fn collect_into_postgres(stack: &Stack, namespace: &str) -> Result<()> {
    declare_postgres(stack, namespace).await?;
    declare_target(stack, namespace).await
}

/// All of [`collect_into_postgres`] but the Target, with which the work begins.
pub async fn declare_postgres(stack: &Stack, namespace: &str) -> Result<()> {
    let dsn = stack.postgres()?.dsn();
    stack.cluster()?.apply_secret(namespace, "database", &[("dsn", &dsn)]).await?;
    let attributes = deployment::ATTRIBUTES.map(|(name, path)| json!({"name": name, "path": path}));
    let kind = json!({"group": "apps", "version": "v1", "kind": "Deployment"});
    let profile = json!({"targetGVK": kind, "attributes": attributes});
    let postgres = json!({"databaseRef": {"name": "database"}, "table": table(namespace)});
    let sink = json!({"type": "postgres", "postgres": postgres});
    declare(stack, "KollectProfile", (namespace, "workloads"), profile).await?;
    declare(stack, "KollectDatabaseSink", (namespace, "database"), sink).await?;
    let inventory = json!({"databaseSinkRefs": ["database"]});
    declare(stack, "KollectInventory", (namespace, "workloads"), inventory).await
}

pub async fn declare_target(stack: &Stack, namespace: &str) -> Result<()> {
    let target = json!({"profileRef": "workloads"});
    declare(stack, "KollectTarget", (namespace, "workloads"), target).await
}

pub async fn declare(
    stack: &Stack,
    kind: &str,
    (namespace, name): (&str, &str),
    spec: Value,
) -> Result<()> {
    let metadata = json!({"namespace": namespace, "name": name});
    let object = json!({"apiVersion": "kollect.dev/v1alpha1", "kind": kind, "metadata": metadata, "spec": spec});
    stack.cluster()?.apply_object(&object).await.map(drop)
}
