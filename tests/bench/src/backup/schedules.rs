//! Many schedules that are due in the same second, against a get, a create and a status patch for
//! each.
//!
//! Each schedule has a policy of its own, and all are in one namespace. Only the watcher and the
//! scheduler run, as the baseline launches no backup either. A round ends when a watch has seen
//! every schedule record the slot. purser's begins with the slot's second.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use kube::api::{DeleteParams, ListParams};
use purser_stack::{Part, Stack};
use serde_json::{Value, json};

use super::api::{BACKUP, Changes, wait_for_no_backlog};
use super::tenant::{Tenant, for_all, numbered};
use crate::figures::{self, percentile, scaled, time};
use crate::requests::Requests;

const SCHEDULES: usize = 500;
const ROUNDS: usize = 3;
const KIND: &str = "SnapshotSchedule";
const SCHEDULER: [&str; 1] = ["snapshot-scheduler"];

pub async fn run() -> Result<()> {
    let stack = Stack::start(&[Part::Crds, Part::Nats, Part::Node]).await?;
    let whole = stack.purser(&[])?;
    whole.start().await?;
    let tenant = Tenant::create(&stack, "shop").await?;
    tenant.repository("main").await?;
    whole.terminate().await?;
    let purser = stack.purser(&["watcher", "snapshot-scheduler"])?;
    purser.start().await?;
    let names = numbered("app", scaled(SCHEDULES));
    tenant.policies(&names, "main").await?;
    for_all(&names, async |name| {
        let schedule = json!({"cron": "* * * * *", "suspend": true});
        tenant.declare(KIND, name, json!({"policyRef": {"name": name}, "schedule": schedule})).await
    })
    .await?;
    tenant.wait_all_ready(KIND).await?;

    let (mut ours, mut plain) = (Vec::new(), Vec::new());
    for _ in 0..scaled(ROUNDS) {
        purser.terminate().await?;
        plain.push(plain_round(tenant, &names).await?);
        purser.start().await?;
        ours.push(pursers_round(tenant, &names).await?);
    }
    let work = format!("{} schedules due in one second, each Snapshot made once", names.len());
    figures::heading();
    figures::ratio(&work, percentile(&ours, 50), percentile(&plain, 50), 2.0);
    Ok(())
}

fn minute_after(time: Timestamp) -> Result<Timestamp> {
    Ok(Timestamp::from_second((time.as_second() / 60 + 1) * 60)?)
}

fn snapshot_name(schedule: &str, slot: Timestamp) -> String {
    format!("{schedule}-{}", slot.strftime("%Y%m%d%H%M%S"))
}

async fn pursers_round(tenant: Tenant<'_>, names: &[String]) -> Result<Duration> {
    let Tenant { stack, cluster, namespace } = tenant;
    wait_for_no_backlog(stack, &SCHEDULER).await?;
    let slot = minute_after(Timestamp::now() + SignedDuration::from_secs(20))?;
    let schedule = json!({"cron": slot.strftime("%M %H * * *").to_string(), "suspend": false});
    let edit = json!({"spec": {"schedule": schedule}});
    for_all(names, async |name| cluster.patch(KIND, namespace, name, edit.clone()).await).await?;
    tenant.wait_all_ready(KIND).await?;

    let (before, changes) =
        (Requests::so_far(stack).await?, Changes::from_now(tenant.api(KIND)?).await?);
    let left = Duration::try_from(slot.duration_since(Timestamp::now()));
    let start = Instant::now() + left.map_err(|_| anyhow::anyhow!("the slot came too soon"))?;
    let took = all_handled(changes, names.len(), slot).await? - start;
    wait_for_no_backlog(stack, &SCHEDULER).await?;
    finish(tenant, names, slot, ("purser", took), &before).await
}

async fn plain_round(tenant: Tenant<'_>, names: &[String]) -> Result<Duration> {
    let Tenant { stack, cluster, namespace } = tenant;
    let slot = Timestamp::from_second(Timestamp::now().as_second())?;
    let (before, changes) =
        (Requests::so_far(stack).await?, Changes::from_now(tenant.api(KIND)?).await?);
    let start = Instant::now();
    for_all(names, async |name| {
        let schedule = cluster.get(KIND, namespace, name).await?;
        let (made, uid) = (snapshot_name(name, slot), &schedule["metadata"]["uid"]);
        let spec = json!({"policyRef": schedule["spec"]["policyRef"]});
        let mut snapshot = tenant.object("Snapshot", &made, spec);
        snapshot["metadata"]["ownerReferences"] =
            json!([{"apiVersion": BACKUP, "kind": KIND, "name": name, "uid": uid}]);
        cluster.create(&snapshot).await?;
        let last = json!({"at": slot, "snapshotRef": {"name": made}});
        let status = json!({"status": {"lastHandledAt": slot, "lastSchedule": last}});
        cluster.patch_status(KIND, namespace, name, status).await
    })
    .await?;
    let took = all_handled(changes, names.len(), slot).await? - start;
    finish(tenant, names, slot, ("baseline", took), &before).await
}

async fn all_handled(mut changes: Changes, count: usize, slot: Timestamp) -> Result<Instant> {
    let (slot, mut handled) = (json!(slot), BTreeSet::new());
    let all = changes.until("every schedule to fire", |change| {
        if change.object["status"]["lastHandledAt"] == slot {
            handled.insert(change.object["metadata"]["name"].to_string());
        }
        (handled.len() == count).then_some(change.seen_at)
    });
    all.await
}

/// Checks that each schedule made exactly its one Snapshot, and removes them all.
async fn finish(
    tenant: Tenant<'_>,
    names: &[String],
    slot: Timestamp,
    (who, took): (&str, Duration),
    before: &Requests,
) -> Result<Duration> {
    let Tenant { stack, cluster, namespace } = tenant;
    let requests = before.since(stack).await?;
    eprintln!("{who}: {}, and until idle {}", time(took), requests.for_each_of(names.len()));
    let created = requests.of("POST snapshots 201");
    ensure!(created == names.len() as u64, "{who} created {created} Snapshots");

    let snapshots = cluster.list("Snapshot", namespace).await?;
    let text = |it: &Value| it.as_str().unwrap_or_default().to_owned();
    let pair = |it: &Value| (text(&it["metadata"]["name"]), text(&it["spec"]["policyRef"]["name"]));
    let wanted = BTreeSet::from_iter(names.iter().map(|it| (snapshot_name(it, slot), it.clone())));
    ensure!(
        BTreeSet::from_iter(snapshots.iter().map(pair)) == wanted,
        "{who} made other Snapshots"
    );

    let (made, release) =
        (wanted.into_iter().map(|it| it.0), json!({"metadata": {"finalizers": null}}));
    let release =
        async |name: &str| cluster.patch("Snapshot", namespace, name, release.clone()).await;
    for_all(&Vec::from_iter(made), release).await?;
    let (now, all) = (DeleteParams::background(), ListParams::default());
    tenant.api("Snapshot")?.delete_collection(&now, &all).await?;
    Ok(took)
}
