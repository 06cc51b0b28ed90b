//! From the creation of a Snapshot to that of its Job, against a bare watch that creates a Job.
//!
//! Both answer the same Snapshots, so they bear the same load. One Snapshot is made at a time, and
//! deleted once it has both Jobs. No pod runs.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::api::{Api, DynamicObject, PostParams};
use purser_stack::{Part, Stack};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::api::{Changes, api};
use super::tenant::{DATA, Tenant};
use crate::figures::{self, percentile, scaled, time};
use crate::population;
use crate::requests::Requests;

const QUIET_SAMPLES: usize = 200;
const OBJECTS: usize = 100_000;
const MOST_EXCESS: Duration = Duration::from_millis(100);
const LOAD: &str = "load";
const LONGEST_SYNC: Duration = Duration::from_mins(20);

pub async fn run() -> Result<()> {
    let stack = Stack::start(&[Part::Crds, Part::Nats, Part::Node, Part::Postgres]).await?;
    let purser = stack.purser(&[])?;
    purser.start().await?;
    let tenant = Tenant::create(&stack, "shop").await?;
    tenant.repository("main").await?;
    tenant.policies(&["app".into()], "main").await?;
    stack.node()?.hold();
    let mut race = Race::new(tenant).await?;

    let (before, mut quiet) = (Requests::so_far(&stack).await?, Vec::new());
    for _ in 0..scaled(QUIET_SAMPLES).max(20) {
        quiet.push(race.sample().await?);
    }
    let requests = before.since(&stack).await?.for_each_of(quiet.len());
    eprintln!("Snapshots, from creation to deletion and by all clients: {requests}");
    figures::heading();
    report("quiet", &quiet);

    let objects = scaled(OBJECTS);
    population::fill(&stack, LOAD, objects).await?;
    let postgres = stack.postgres()?.connect().await?;
    let count = format!("SELECT count(*) FROM {}", population::table(LOAD));
    population::collect_into_postgres(&stack, LOAD).await?;
    let (start, mut loaded) = (Instant::now(), Vec::new());
    loop {
        loaded.push(race.sample().await?);
        // The table is made with the first write.
        let rows: i64 = postgres.query_one(&count, &[]).await.map_or(0, |row| row.get(0));
        if usize::try_from(rows) == Ok(objects) {
            break;
        }
        ensure!(start.elapsed() < LONGEST_SYNC, "the first sync has only {rows} rows");
    }
    report(&format!("during a first sync of {objects} objects"), &loaded);
    Ok(())
}

struct Sample {
    purser: Duration,
    bare: Duration,
}

fn report(load: &str, samples: &[Sample]) {
    let purser = Vec::from_iter(samples.iter().map(|it| it.purser));
    let bare = Vec::from_iter(samples.iter().map(|it| it.bare));
    let medians = [&purser, &bare].map(|it| time(percentile(it, 50))).join(" and ");
    let work = format!("Snapshot to Job, {load}: p99 of {} (medians {medians})", samples.len());
    figures::excess(&work, percentile(&purser, 99), percentile(&bare, 99), MOST_EXCESS);
}

struct Race<'a> {
    tenant: Tenant<'a>,
    jobs: Changes,
    made: usize,
    _bare_watch: JoinSet<()>,
}

impl<'a> Race<'a> {
    async fn new(tenant: Tenant<'a>) -> Result<Self> {
        let jobs = api(tenant.stack, "batch/v1", "Job", tenant.namespace)?;
        let (snapshots, mut task) =
            (Changes::from_now(tenant.api("Snapshot")?).await?, JoinSet::new());
        let watching = bare_watch(snapshots, jobs.clone());
        task.spawn(async move { eprintln!("the bare watch has ended: {:?}", watching.await) });
        Ok(Self { tenant, jobs: Changes::from_now(jobs).await?, made: 0, _bare_watch: task })
    }

    async fn sample(&mut self) -> Result<Sample> {
        let Tenant { cluster, namespace, .. } = self.tenant;
        self.made += 1;
        let name = format!("sample-{}", self.made);
        let spec = json!({"policyRef": {"name": "app"}, "deletionPolicy": "Orphan"});
        // So that the samples fall in step with nothing.
        tokio::time::sleep(Duration::from_millis(fastrand::u64(50..150))).await;
        let start = Instant::now();
        let snapshot = self.tenant.declare("Snapshot", &name, spec).await?;

        let (mut purser, mut bare) = (None, None);
        let sample = self.jobs.until("both Jobs", |change| {
            let (job, took) = (&change.object, change.seen_at - start);
            let owner = &job["metadata"]["ownerReferences"][0]["uid"];
            if change.is_new && *owner == snapshot["metadata"]["uid"] {
                if job["metadata"]["name"] == name.as_str() {
                    bare = Some(took);
                } else if mounts_the_volume(job) {
                    purser = Some(took);
                }
            }
            purser.zip(bare).map(|(purser, bare)| Sample { purser, bare })
        });
        let sample = sample.await?;
        cluster.delete("Snapshot", namespace, &name).await?;
        cluster.wait_gone("Snapshot", namespace, &name).await?;
        Ok(sample)
    }
}

fn mounts_the_volume(job: &Value) -> bool {
    let mut volumes = job["spec"]["template"]["spec"]["volumes"].as_array().into_iter().flatten();
    volumes.any(|it| it["persistentVolumeClaim"]["claimName"] == DATA)
}

/// Its Jobs are suspended, so that their pods add nothing to purser's time.
async fn bare_watch(mut snapshots: Changes, jobs: Api<DynamicObject>) -> Result<()> {
    loop {
        let snapshot = snapshots.next_new().await?;
        let (name, uid) = (&snapshot["metadata"]["name"], &snapshot["metadata"]["uid"]);
        let owner = json!({"apiVersion": snapshot["apiVersion"], "kind": "Snapshot", "name": name, "uid": uid});
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "it", "image": "it"}]});
        let job = serde_json::from_value(json!({
            "apiVersion": "batch/v1", "kind": "Job",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {"suspend": true, "template": {"spec": pod}},
        }))?;
        jobs.create(&PostParams::default(), &job).await.context("cannot create a Job")?;
    }
}
