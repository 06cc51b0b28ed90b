//! The life of a pod: bind, start, report, stop.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, DeleteParams, ListParams, PostParams, Preconditions, ResourceExt};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use super::launch::{self, Launch};
use super::status::{Exit, Phase, Waiting, status};
use super::{NAME, Node, Shared, mounts};
use crate::process::{Process, read_log, tail};
use crate::{Frozen, folders, lock};

/// The one container of a pod that has started.
pub(super) struct Container {
    /// `namespace/name`
    pub pod: String,
    process: Option<Process>,
    since: Timestamp,
    exit: Option<Exit>,
    terminated_at: Option<Instant>,
    root: PathBuf,
    message_file: PathBuf,
    /// Stands in for the message of a failure that left none.
    fallback_log: Option<PathBuf>,
}

impl Container {
    fn start(pod: String, launch: Launch) -> Self {
        let Launch { program, root, log, message_file, falls_back_to_log } = launch;
        let since = Timestamp::now();
        let (process, exit) = match program.spawn(&log) {
            Ok(process) => (Some(process), None),
            Err(error) => {
                let message = format!("{error:#}");
                (None, Some(Exit { code: 128, reason: "StartError", message, at: since }))
            }
        };
        let fallback_log = falls_back_to_log.then_some(log);
        Self { pod, process, since, exit, terminated_at: None, root, message_file, fallback_log }
    }

    /// Returns whether the process has just ended.
    pub fn reap(&mut self) -> bool {
        let Some(status) = self.process.as_mut().and_then(Process::exit_status) else {
            return false;
        };
        // As in a container, the other processes end with the first.
        self.process = None;
        let code = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default());
        let mut message = last_bytes(read_log(&self.message_file), 4096);
        if let Some(log) = self.fallback_log.as_ref().filter(|_| code != 0 && message.is_empty()) {
            message = last_bytes(tail(log, 80), 2048);
        }
        let reason = if code == 0 { "Completed" } else { "Error" };
        self.exit = Some(Exit { code, reason, message, at: Timestamp::now() });
        true
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.exit_status().is_none())
    }

    /// Returns whether it was running.
    pub fn kill(&mut self) -> bool {
        let running = self.is_running();
        self.process.iter().for_each(Process::kill_group);
        running
    }

    /// `None` if it is not running.
    pub fn freeze(&mut self) -> Option<Result<Frozen>> {
        let is_running = self.is_running();
        self.process.as_ref().filter(|_| is_running).map(|it| Frozen::tree_of(it.id()))
    }

    /// SIGTERM at the first call, and SIGKILL once the grace period is over.
    fn terminate(&mut self, grace: Duration) {
        let Some(process) = &mut self.process else { return };
        let since = self.terminated_at.get_or_insert_with(|| {
            process.signal(Signal::SIGTERM);
            Instant::now()
        });
        if since.elapsed() >= grace {
            process.kill_group();
        }
    }

    fn phase(&self) -> Phase {
        match self.exit.clone() {
            Some(exit) => Phase::Ended { since: self.since, exit },
            None => Phase::Running { since: self.since },
        }
    }
}

fn last_bytes(mut text: String, limit: usize) -> String {
    text.split_off(text.ceil_char_boundary(text.len().saturating_sub(limit)))
}

pub(super) async fn sync(node: &Shared) -> Result<()> {
    let pods = Api::<Pod>::all(node.client.clone()).list(&ListParams::default()).await?.items;
    let is_gone =
        |uid: &String, _: &mut _| !pods.iter().any(|pod| pod.metadata.uid.as_ref() == Some(uid));
    let gone: Vec<_> = lock(&node.state).containers.extract_if(.., is_gone).collect();
    for (_, mut container) in gone {
        container.process = None;
        node.complaints.note(&container.pod, folders::remove(&container.root));
    }
    for pod in pods {
        let of_a_job = pod.owner_references().iter().any(|owner| owner.kind == "Job");
        if of_a_job || is_pretence(&pod) || bound_to(&pod) == Some(NAME) {
            node.complaints.note(&pod.name_any(), sync_pod(node, pod).await);
        }
    }
    Ok(())
}

fn is_pretence(pod: &Pod) -> bool {
    pod.annotations().contains_key(Node::PRETEND)
}

fn bound_to(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

async fn sync_pod(node: &Shared, mut pod: Pod) -> Result<()> {
    let (namespace, name) = (pod.namespace().unwrap_or_default(), pod.name_any());
    let api = Api::<Pod>::namespaced(node.client.clone(), &namespace);
    let grace = pod.metadata.deletion_grace_period_seconds.map(i64::unsigned_abs);
    let reported = pod.status.as_ref().and_then(|status| status.phase.as_deref());

    if matches!(reported, Some("Succeeded" | "Failed")) {
        if grace.is_some_and(|seconds| seconds > 0) {
            let this_one = Preconditions { uid: pod.uid(), resource_version: None };
            let now = DeleteParams::default().grace_period(0).preconditions(this_one);
            api.delete_opt(&name, &now).await?;
        }
        return Ok(());
    }

    let uid = pod.uid().unwrap_or_default();
    let started = lock(&node.state).containers.get_mut(&uid).map(|container| {
        container.reap();
        if let Some(seconds) = grace {
            container.terminate(Duration::from_secs(seconds));
        }
        container.phase()
    });
    let phase = match started {
        Some(phase) => phase,
        None if grace.is_some() => {
            let (reason, at) = ("ContainerStatusUnknown", Timestamp::now());
            let message = "The pod was deleted before its container started".into();
            Phase::Ended { since: at, exit: Exit { code: 137, reason, message, at } }
        }
        None if is_pretence(&pod) => Phase::Running {
            since: pod.creation_timestamp().map(|time| time.0).unwrap_or_default(),
        },
        None if bound_to(&pod).is_none() => match mounts::check_claims(node, &pod).await {
            Ok(()) => return bind(&api, &pod).await,
            Err(waiting) => Phase::Waiting(waiting),
        },
        None => start(node, &pod).await.unwrap_or_else(Phase::Waiting),
    };

    let status = Some(status(&pod, &phase)?);
    if status != pod.status {
        pod.status = status;
        api.replace_status(&name, &PostParams::default(), &pod).await?;
    }
    Ok(())
}

async fn bind(api: &Api<Pod>, pod: &Pod) -> Result<()> {
    let binding = json!({
        "apiVersion": "v1",
        "kind": "Binding",
        "metadata": {"name": pod.name_any(), "uid": pod.uid()},
        "target": {"kind": "Node", "name": NAME},
    });
    let params = PostParams::default();
    let _: Value = api.create_subresource("binding", &pod.name_any(), &params, &binding).await?;
    Ok(())
}

async fn start(node: &Shared, pod: &Pod) -> Result<Phase, Waiting> {
    let launch = launch::prepare(node, pod).await?;
    // Checked under the lock, so that nothing starts once `hold` has returned.
    let mut state = lock(&node.state);
    if state.held || state.held_namespaces.contains(&pod.namespace().unwrap_or_default()) {
        return Err(Waiting::Creating(String::new()));
    }
    let name = format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any());
    let container = Container::start(name, launch);
    let phase = container.phase();
    state.containers.insert(pod.uid().unwrap_or_default(), container);
    Ok(phase)
}
