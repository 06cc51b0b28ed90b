//! What Kubernetes does by itself: it runs Jobs, and collects garbage.

use std::{cell::Cell, sync::Arc};

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::mover::{Container, Exit};
use crate::{
    Sabotage,
    api::{Key, Kind, Object},
    faults::Fault,
    port::Port,
    world::World,
};

/// It keeps a deleted pod in view until its container has stopped, as a node does.
const RUNNING: &str = "simulation/running";
/// The most milliseconds that a step of a pod, or of the garbage collector, takes.
const DELAYS: [i64; 3] = [20, 20, 10_000];

pub async fn run_controllers(port: Port) {
    tokio::join!(start_jobs(&port), collect_garbage(&port));
}

fn soon(world: &mut World) -> Timestamp {
    let longest = world.pick(&DELAYS);
    world.within(1..longest)
}

async fn collect_garbage(port: &Port) {
    loop {
        let clean_at = Cell::new(0);
        let has_garbage = move |world: &World| {
            let has = clean_at.get() != world.api.version && world.api.orphans().next().is_some();
            clean_at.set(if has { 0 } else { world.api.version });
            has
        };
        let at = port.act_when(has_garbage, "finds garbage".into(), soon).await;
        let collect = |world: &mut World| {
            for key in Vec::from_iter(world.api.orphans().map(|it| it.key.clone())) {
                _ = world.api.delete(&key, &Value::Null);
            }
        };
        port.act_at(at, "collects garbage".into(), collect).await;
    }
}

async fn start_jobs(port: &Port) {
    let (kind, mut seen, mut running) = (Kind::named("Job"), 0, JoinSet::new());
    loop {
        let has_news = move |world: &World| world.api.log(kind).len() > seen;
        let read = move |world: &mut World| (world.api.log(kind)[seen..].to_vec(), world.sabotage);
        let (changes, sabotage) = port.act_when(has_news, "watches jobs".into(), read).await;
        for change in changes {
            seen += 1;
            let may_run = |job: &Object| {
                job.value["spec"]["suspend"] != true || sabotage == Some(Sabotage::SuspendedJobsRun)
            };
            if may_run(&change.object) && !change.before.is_some_and(|it| may_run(&it)) {
                running.spawn(run_job(port.clone(), change.object));
            }
        }
        while let Some(ended) = running.try_join_next() {
            ended.expect("the model of a Job holds");
        }
    }
}

fn exists(world: &World, job: &Object) -> bool {
    world.api.get(&job.key).is_some_and(|it| it.uid() == job.uid())
}

async fn run_job(port: Port, job: Arc<Object>) {
    let (label, started) = (format!("starts Job {}", job.key.name), job.clone());
    let start = move |world: &mut World| {
        let status =
            json!({"metadata": {"uid": started.uid()}, "status": {"startTime": world.now()}});
        _ = world.api.apply(started.key.clone(), status);
    };
    port.act(label, start).await;
    let mut exit = Exit::Killed;
    for attempt in 0..=job.value["spec"]["backoffLimit"].as_u64().unwrap_or(6) {
        if exit == Exit::Killed {
            exit = run_pod(&port, &job, attempt).await;
        }
    }
    let (label, ended) = (format!("ends Job {}", job.key.name), job.clone());
    let end = move |world: &mut World| {
        let word = if exit == Exit::Success { "Complete" } else { "Failed" };
        let status = json!({"status": {"conditions": [{"type": word, "status": "True"}]}});
        exists(world, &ended).then(|| world.api.apply(ended.key.clone(), status))?.ok()?;
        if world.strikes(Fault::VanishedJob) {
            return Some(soon(world));
        }
        let seconds = ended.value["spec"]["ttlSecondsAfterFinished"].as_i64()?;
        Some(world.now() + SignedDuration::from_secs(seconds))
    };
    if let Some(at) = port.act(label, end).await {
        let label = format!("expires Job {}", job.key.name);
        let expire =
            move |world: &mut World| _ = world.api.delete(&job.key, &json!({"uid": job.uid()}));
        port.act_at(at, label, expire).await;
    }
}

/// Only a Job's first pod is killed for no reason, so a hook never runs out of attempts.
async fn run_pod(port: &Port, job: &Arc<Object>, attempt: u64) -> Exit {
    let name = format!("{}-{}-{attempt}", job.key.name, job.uid());
    let pod = Key::new("Pod", &job.key.namespace, &name);
    let (owner, key) = (job.clone(), pod.clone());
    let create = move |world: &mut World| {
        let reference = json!({"apiVersion": "batch/v1", "kind": "Job", "name": owner.key.name, "uid": owner.uid()});
        let labels = &owner.value["spec"]["template"]["metadata"]["labels"];
        let metadata =
            json!({"labels": labels, "ownerReferences": [reference], "finalizers": [RUNNING]});
        let pod = json!({"metadata": metadata, "status": {"phase": "Running"}});
        exists(world, &owner).then(|| world.api.create(key, pod)).map(|_| soon(world))
    };
    let Some(mut at) = port.act(format!("starts pod {name}"), create).await else {
        return Exit::Failure;
    };
    let mut container = Container::of(job);
    loop {
        let key = pod.clone();
        let step = move |world: &mut World| {
            let is_told_to_stop = world.api.get(&key).is_none_or(|it| it.is_deleting());
            let is_killed = is_told_to_stop && world.one_in(2)
                || attempt == 0 && world.strikes(Fault::KilledPod);
            let exit = if is_killed { Some(Exit::Killed) } else { container.step(world) };
            if let Some(exit) = exit {
                _ = world.api.update(&key, |pod| {
                    let phase = if exit == Exit::Success { "Succeeded" } else { "Failed" };
                    (pod["status"]["phase"], pod["metadata"]["finalizers"]) =
                        (phase.into(), Value::Null);
                });
            }
            (exit, container, soon(world))
        };
        let exit;
        (exit, container, at) = port.act_at(at, format!("runs pod {name}"), step).await;
        if let Some(exit) = exit {
            return exit;
        }
    }
}
