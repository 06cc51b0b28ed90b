//! Looks at the API server and the bus from outside: changes and backlogs.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::api::{WatchEvent, WatchParams};
use purser_stack::{Stack, wait};
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

pub const BACKUP: &str = "kopiur.home-operations.com/v1alpha1";

pub fn api(
    stack: &Stack,
    version: &str,
    kind: &str,
    namespace: &str,
) -> Result<Api<DynamicObject>> {
    let (group, version) = version.split_once('/').unwrap_or(("", version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
    Ok(Api::namespaced_with(stack.cluster()?.client(), namespace, &resource))
}

pub struct Change {
    pub seen_at: Instant,
    pub is_new: bool,
    pub object: Value,
}

/// A watch in a task of its own, so that a change is timed when it arrives.
pub struct Changes {
    changes: mpsc::UnboundedReceiver<Result<Change>>,
    _task: JoinSet<()>,
}

impl Changes {
    pub async fn from_now(api: Api<DynamicObject>) -> Result<Self> {
        let listed = api.list_metadata(&ListParams::default().limit(1)).await?;
        let version = listed.metadata.resource_version.unwrap_or_default();
        let (sender, changes) = mpsc::unbounded_channel();
        let mut task = JoinSet::new();
        task.spawn(async move {
            if let Err(error) = follow(&api, version, &sender).await {
                _ = sender.send(Err(error));
            }
        });
        Ok(Self { changes, _task: task })
    }

    /// The next object that is created, however long that takes.
    pub async fn next_new(&mut self) -> Result<Value> {
        loop {
            let change = self.changes.recv().await.context("no watch")??;
            if change.is_new {
                return Ok(change.object);
            }
        }
    }

    /// Skips changes until `pick` gives something.
    pub async fn until<T>(
        &mut self,
        what: &str,
        mut pick: impl FnMut(Change) -> Option<T>,
    ) -> Result<T> {
        let found = async {
            loop {
                if let Some(picked) = pick(self.changes.recv().await.context("no watch")??) {
                    return Ok(picked);
                }
            }
        };
        let found = tokio::time::timeout(wait::patience(), found).await;
        found.with_context(|| format!("waiting for {what}"))?
    }
}

async fn follow(
    api: &Api<DynamicObject>,
    mut version: String,
    sender: &mpsc::UnboundedSender<Result<Change>>,
) -> Result<()> {
    loop {
        let mut events = api.watch(&WatchParams::default(), &version).await?.boxed();
        while let Some(event) = events.try_next().await? {
            let seen_at = Instant::now();
            let (object, is_new) = match event {
                WatchEvent::Added(object) => (object, true),
                WatchEvent::Modified(object) | WatchEvent::Deleted(object) => (object, false),
                WatchEvent::Bookmark(bookmark) => {
                    version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => return Err(status.into()),
            };
            version = object.metadata.resource_version.clone().unwrap_or_default();
            _ = sender.send(Ok(Change { seen_at, is_new, object: json!(object) }));
        }
    }
}

/// Until the consumers whose names hold one of `functions` have dealt with all that they were sent.
pub async fn wait_for_no_backlog(stack: &Stack, functions: &[&str]) -> Result<()> {
    let mut last = Vec::new();
    wait::until("purser to be idle", async || {
        let state: Value =
            serde_json::from_str(&stack.nats()?.monitor("/jsz?consumers=true").await?)?;
        let within = |it: &'_ Value, key: &str| it[key].as_array().cloned().unwrap_or_default();
        let streams = within(&state["account_details"][0], "stream_detail");
        let mut consumers =
            Vec::from_iter(streams.iter().flat_map(|it| within(it, "consumer_detail")));
        consumers.retain(|it| functions.iter().any(|name| it["name"].to_string().contains(name)));
        ensure!(!consumers.is_empty(), "no consumer");
        for it in &consumers {
            ensure!(it["num_pending"] == 0 && it["num_ack_pending"] == 0, "{} is busy", it["name"]);
        }
        // Twice the same, as a write may be on its way through the watcher.
        let mut places = Vec::from_iter(consumers.iter().map(|it| it["delivered"].to_string()));
        places.sort();
        ensure!(std::mem::replace(&mut last, places) == last, "it has only just become so");
        Ok(())
    })
    .await
}
