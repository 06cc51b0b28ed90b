//! Fills a cluster with finished Snapshots, and times a start of purser over them.

use std::time::Instant;

use anyhow::{Result, ensure};
use purser_stack::{Part, Stack, wait};
use serde_json::{Value, json};

use super::api::wait_for_no_backlog;
use super::tenant::{Tenant, for_all, numbered};
use crate::figures::{scaled, time};
use crate::requests::Requests;

const NAMESPACE: &str = "history";
const SNAPSHOTS: usize = 5000;
const POLICIES: usize = 10;
const FUNCTIONS: [&str; 3] = ["repository-keeper", "snapshot-scheduler", "mover-launcher"];

/// It has no target. The requests for each Snapshot show whether the cost stays linear.
pub async fn run() -> Result<()> {
    let stack = Stack::start(&[Part::Crds, Part::Nats, Part::Node]).await?;
    let (purser, count) = (stack.purser(&[])?, scaled(SNAPSHOTS));
    purser.start().await?;
    fill_snapshots(&stack, count).await?;
    purser.terminate().await?;

    let (before, start) = (Requests::so_far(&stack).await?, Instant::now());
    purser.start().await?;
    wait::until("purser to look at every Snapshot", async || {
        wait_for_no_backlog(&stack, &FUNCTIONS).await?;
        let read = before.since(&stack).await?.of("GET snapshots 200");
        ensure!(read >= count as u64, "it has read {read}");
        Ok(())
    })
    .await?;
    let (took, requests) = (time(start.elapsed()), before.since(&stack).await?);
    let lists = requests.of("LIST snapshots 200");
    println!(
        "A start over {count} Snapshots is idle after {took} and {lists} pages of their lists."
    );
    println!("{}", requests.for_each_of(count));
    Ok(())
}

/// Gives the namespace `history` a repository, ten policies and `count` Succeeded Snapshots, and
/// returns when purser has counted them and is idle. The stack needs `Part::Crds`, `Nats` and
/// `Node`, and a running purser. The repository's next scan is an hour away.
///
/// Each policy makes one real backup. Its other Snapshots are put straight into etcd, and are
/// like those of backups that found the volume unchanged.
pub async fn fill_snapshots(stack: &Stack, count: usize) -> Result<()> {
    let tenant = Tenant::create(stack, NAMESPACE).await?;
    let policies = numbered("app", POLICIES.min(count));
    tenant.repository("main").await?;
    tenant.policies(&policies, "main").await?;
    let firsts = for_all(&policies, async |policy| back_up(tenant, policy).await).await?;

    let copies = (firsts.len()..count).map(|number| copy(&firsts[number % firsts.len()], number));
    stack.api_server()?.etcd().put_all(copies).await?;
    wait::within(wait::patience() * 5, "the policies to count every Snapshot", async || {
        let policies = tenant.cluster.list("SnapshotPolicy", NAMESPACE).await?;
        let counts = policies.iter().map(|it| &it["status"]["retention"]["activeSnapshotCount"]);
        let counted: u64 = counts.filter_map(Value::as_u64).sum();
        ensure!(counted == count as u64, "they count {counted}");
        Ok(())
    })
    .await?;
    wait_for_no_backlog(stack, &FUNCTIONS).await
}

/// Returns the Snapshot as etcd holds it.
async fn back_up(tenant: Tenant<'_>, policy: &str) -> Result<Value> {
    tenant.declare("Snapshot", policy, json!({"policyRef": {"name": policy}})).await?;
    let is_closed = |it: &Value| {
        it["status"]["phase"] == "Succeeded"
            && it["metadata"]["labels"]["kopiur.home-operations.com/open"].is_null()
    };
    tenant.cluster.wait_for(("Snapshot", NAMESPACE, policy), "its end", is_closed).await?;
    Ok(serde_json::from_slice(&tenant.stack.api_server()?.etcd().get(&key(policy)).await?)?)
}

fn copy(first: &Value, number: usize) -> (String, Vec<u8>) {
    let (mut copy, name) = (first.clone(), format!("unchanged-{number}"));
    copy["metadata"]["name"] = name.as_str().into();
    copy["metadata"]["uid"] = format!("00000000-0000-4000-8000-{number:012}").into();
    copy["status"]["snapshots"][0]["reused"] = true.into();
    (key(&name), copy.to_string().into_bytes())
}

fn key(name: &str) -> String {
    format!("/registry/kopiur.home-operations.com/snapshots/{NAMESPACE}/{name}")
}
