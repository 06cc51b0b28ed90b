//! The baselines: what a program without a bus, fences or expressions would do.

use std::{convert::Infallible, pin::pin};

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, SinkExt};
use kube::{
    api::{ListParams, WatchParams},
    core::{ListMeta, Request},
};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Client;

use super::site::NAMESPACE;

pub const TABLE: &str = "plain";
const DEPLOYMENTS: &str = "/apis/apps/v1/deployments";

#[derive(Deserialize)]
struct Page {
    metadata: ListMeta,
    items: Vec<Box<RawValue>>,
}

/// Pages through the Deployments, and gives their number.
pub async fn list(cluster: &kube::Client) -> Result<usize> {
    let mut count = 0;
    each_page(cluster, async |items| {
        count += items.len();
        Ok(())
    })
    .await?;
    Ok(count)
}

async fn each_page(
    cluster: &kube::Client,
    mut take: impl AsyncFnMut(Vec<Box<RawValue>>) -> Result<()>,
) -> Result<()> {
    let mut params = ListParams::default().limit(500);
    loop {
        let text = cluster.request_text(Request::new(DEPLOYMENTS).list(&params)?).await?;
        let Page { metadata, items } = serde_json::from_str(&text)?;
        take(items).await?;
        params.continue_token = metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

/// With the columns and the key of purser's.
pub async fn create_table(database: &Client) -> Result<()> {
    let sql = format!(
        "DROP TABLE IF EXISTS {TABLE}; CREATE TABLE {TABLE} (
         inventory_namespace TEXT NOT NULL DEFAULT '{NAMESPACE}', inventory_name TEXT NOT NULL DEFAULT 'workloads',
         target_name TEXT NOT NULL DEFAULT 'workloads', source_uid TEXT NOT NULL,
         cluster TEXT NOT NULL DEFAULT '', resource_namespace TEXT NOT NULL DEFAULT '{NAMESPACE}',
         payload JSONB NOT NULL, exported_at TIMESTAMPTZ NOT NULL DEFAULT now(),
         PRIMARY KEY (inventory_namespace, inventory_name, target_name, source_uid))"
    );
    Ok(database.batch_execute(&sql).await?)
}

/// Pages the list into one `COPY`. The next page is fetched while one is parsed.
pub async fn copy(cluster: &kube::Client, database: &Client) -> Result<()> {
    let (pages, mut fetched) = mpsc::channel::<Vec<Box<RawValue>>>(1);
    let (lines, mut parsed) = mpsc::channel::<Result<String>>(1);
    tokio::task::spawn_blocking(move || {
        let line = |raw: &RawValue| {
            let (uid, payload) = row(&serde_json::from_str(raw.get())?)?;
            Ok(format!("{uid}\t{}\n", payload.to_string().replace('\\', r"\\")))
        };
        while let Some(page) = fetched.blocking_recv() {
            _ = lines.blocking_send(page.iter().map(|raw| line(raw)).collect());
        }
    });
    let copying = async {
        let sql = format!("COPY {TABLE} (source_uid, payload) FROM STDIN");
        let mut sink = pin!(database.copy_in(&sql).await?);
        while let Some(text) = parsed.recv().await {
            sink.send(bytes::Bytes::from(text?)).await?;
        }
        Ok(sink.finish().await?)
    };
    tokio::try_join!(each_page(cluster, async move |page| Ok(pages.send(page).await?)), copying)?;
    Ok(())
}

/// Does one upsert for each change. It tells `watching` once it would miss none.
pub async fn watch(
    cluster: kube::Client,
    database: Client,
    watching: oneshot::Sender<()>,
) -> Result<Infallible> {
    let sql = format!(
        "INSERT INTO {TABLE} (source_uid, payload) VALUES ($1, $2)
         ON CONFLICT (inventory_namespace, inventory_name, target_name, source_uid)
         DO UPDATE SET payload = excluded.payload, exported_at = now()"
    );
    let (upsert, at) = (database.prepare(&sql).await?, Request::new(DEPLOYMENTS));
    let first = cluster.request_text(at.list(&ListParams::default().limit(1))?).await?;
    let version = serde_json::from_str::<Page>(&first)?.metadata.resource_version;
    let request =
        at.watch(&WatchParams::default().disable_bookmarks(), &version.unwrap_or_default())?;
    let mut changes = pin!(cluster.request_stream(request).await?);
    _ = watching.send(());
    loop {
        let mut line = String::new();
        changes.read_line(&mut line).await?;
        let change: Value = serde_json::from_str(&line).context("the watch has ended")?;
        let (uid, payload) = row(&change["object"])?;
        database.execute(&upsert, &[&uid, &payload]).await?;
    }
}

/// The UID, and the item that purser makes with [`crate::deployment::ATTRIBUTES`].
fn row(object: &Value) -> Result<(String, Value)> {
    let (metadata, spec, status) = (&object["metadata"], &object["spec"], &object["status"]);
    let (pod, uid) = (&spec["template"]["spec"], metadata["uid"].as_str().context("no UID")?);
    let containers = pod["containers"].as_array().into_iter().flatten();
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let attributes = json!({
        "image": pod["containers"][0]["image"],
        "images": Vec::from_iter(containers.map(|it| &it["image"])),
        "replicas": spec["replicas"],
        "ready": status["readyReplicas"],
        "team": metadata["labels"]["team"],
        "release": metadata["labels"]["release"],
        "strategy": spec["strategy"]["type"],
        "account": pod["serviceAccountName"],
        "limits": pod["containers"][0]["resources"]["limits"],
        "available": conditions.find(|it| it["type"] == "Available").map(|it| &it["status"]),
    });
    let mut item = json!({
        "targetNamespace": NAMESPACE, "targetName": "workloads", "namespace": metadata["namespace"],
        "name": metadata["name"], "group": "apps", "version": "v1", "kind": "Deployment", "uid": uid,
    });
    item["attributes"] = attributes;
    Ok((uid.into(), item))
}
