//! The Job of a `runJob` hook. purser makes it with its own rights, so it must not give whoever
//! writes a policy more than a mover would.

use k8s_openapi::api::batch::v1::{Job, JobSpec};
use k8s_openapi::api::core::v1::{Container, Namespace, PodSpec, SeccompProfile};
use purser_backup_api::Obstacle;
use purser_backup_api::policy::hooks::{CheckedHook, Deed};
use purser_mover_runs::{container_privilege, require_privilege};
use purser_reconcile::{Action, Address};
use serde_json::{Value, json};

const NOBODY: i64 = 65532;
/// The Job is the hook's only result, so it must stay long enough to be seen.
const LEAST_TTL_SECONDS: i32 = 300;
const DEFAULT_TTL_SECONDS: i32 = 3600;
/// The fields of a volume that reach no further than the namespace, or than a source may.
const PLAIN_VOLUMES: [&str; 9] = [
    "name",
    "configMap",
    "downwardAPI",
    "emptyDir",
    "ephemeral",
    "nfs",
    "persistentVolumeClaim",
    "projected",
    "secret",
];

pub(super) fn require_permitted(
    hook: &CheckedHook,
    namespace: Option<&Namespace>,
) -> Result<(), Obstacle> {
    let Deed::Job(spec) = &hook.deed else { return Ok(()) };
    privilege(&hardened(*spec.clone())).map_or(Ok(()), |setting| {
        require_privilege(namespace, &format!("{}, a Job with {setting},", hook.field))
    })
}

/// With the movers' defaults where the user says nothing. There is no `fsGroup`, which would give
/// away the files of any volume that the hook mounts.
pub(super) fn hardened(mut spec: JobSpec) -> JobSpec {
    let ttl = spec.ttl_seconds_after_finished.unwrap_or(DEFAULT_TTL_SECONDS);
    spec.ttl_seconds_after_finished = Some(ttl.max(LEAST_TTL_SECONDS));
    spec.backoff_limit.get_or_insert(2);
    let pod = spec.template.spec.get_or_insert_default();
    pod.restart_policy.get_or_insert_with(|| "Never".into());
    let shared = pod.security_context.get_or_insert_default();
    shared.seccomp_profile.get_or_insert_with(|| SeccompProfile {
        type_: "RuntimeDefault".into(),
        localhost_profile: None,
    });
    for container in pod.containers.iter_mut().chain(pod.init_containers.iter_mut().flatten()) {
        let own = container.security_context.get_or_insert_default();
        let may_be_root = own.run_as_non_root.or(shared.run_as_non_root) == Some(false);
        own.run_as_user =
            own.run_as_user.or(shared.run_as_user).or((!may_be_root).then_some(NOBODY));
        own.run_as_non_root = own.run_as_non_root.or(shared.run_as_non_root);
        own.run_as_non_root.get_or_insert(own.run_as_user != Some(0));
        let capabilities = own.capabilities.get_or_insert_default();
        capabilities.drop.get_or_insert_with(|| vec!["ALL".into()]);
        // The API server refuses `false` beside either of these.
        let escalates = own.privileged == Some(true)
            || capabilities.add.iter().flatten().any(|name| name.ends_with("SYS_ADMIN"));
        own.allow_privilege_escalation.get_or_insert(escalates);
    }
    spec
}

/// A user's Job asks no mailbox for leave. So it is made suspended, and a later pass releases it:
/// one that a frozen launcher makes late would otherwise freeze the application after its thaw.
pub(super) fn held(spec: JobSpec) -> JobSpec {
    JobSpec { suspend: Some(true), ..hardened(spec) }
}

/// Only once, and not if the hook's own spec is suspended: then the Job is a queue's to start.
pub(super) fn release(job: &Job, asked: &JobSpec) -> Option<Action> {
    let meta = &job.metadata;
    let is_held = job.spec.as_ref()?.suspend == Some(true)
        && asked.suspend != Some(true)
        && meta.generation.is_none_or(|generation| generation == 1);
    // With the UID it fails if the Job is gone.
    let body = json!({
        "apiVersion": "batch/v1", "kind": "Job",
        "metadata": { "name": meta.name, "uid": meta.uid }, "spec": { "suspend": false },
    });
    is_held.then(|| Action::Apply { object: Address::of_object(job), body })
}

fn first(settings: &[(&'static str, bool)]) -> Option<&'static str> {
    settings.iter().find_map(|(setting, is_set)| is_set.then_some(*setting))
}

/// The first setting of a hardened spec that a namespace must opt in to.
fn privilege(spec: &JobSpec) -> Option<&'static str> {
    let pod = spec.template.spec.as_ref()?;
    let annotations = spec.template.metadata.iter().flat_map(|it| it.annotations.iter().flatten());
    let sets_profile = annotations.into_iter().any(|(key, value)| {
        key.contains("apparmor.security.beta.kubernetes.io") && value != "runtime/default"
    });
    let mut containers = pod.containers.iter().chain(pod.init_containers.iter().flatten());
    of_pod(pod)
        .or(sets_profile.then_some("an AppArmor annotation"))
        .or_else(|| containers.find_map(of_container))
}

fn of_pod(pod: &PodSpec) -> Option<&'static str> {
    let is_plain = |volume| {
        let fields = json!(volume).as_object().cloned().unwrap_or_default();
        fields.keys().all(|key| PLAIN_VOLUMES.contains(&key.as_str()))
    };
    let mut accounts = [&pod.service_account_name, &pod.service_account].into_iter().flatten();
    let context = pod.security_context.clone().unwrap_or_default();
    first(&[
        ("hostNetwork", pod.host_network == Some(true)),
        ("hostPID", pod.host_pid == Some(true)),
        ("hostIPC", pod.host_ipc == Some(true)),
        ("a hostPath or another volume of the node's", !pod.volumes.iter().flatten().all(is_plain)),
        ("serviceAccountName", accounts.any(|name| !["", "default"].contains(&name.as_str()))),
        ("nodeName", pod.node_name.is_some()),
        ("a system priority", pod.priority_class_name.iter().any(|it| it.starts_with("system-"))),
        ("resourceClaims", pod.resource_claims.iter().flatten().next().is_some()),
        ("ephemeralContainers", pod.ephemeral_containers.is_some()),
        ("sysctls", context.sysctls.iter().flatten().next().is_some()),
    ])
    .or_else(|| of_either_context(&json!(context)))
}

fn of_container(container: &Container) -> Option<&'static str> {
    let context = container.security_context.clone().unwrap_or_default();
    // Hardening has given it what it would inherit from the pod.
    let common = container_privilege(&context, &Default::default());
    let own = first(&[
        ("procMount", context.proc_mount.as_ref().is_some_and(|mount| mount != "Default")),
        ("hostPort", container.ports.iter().flatten().any(|it| it.host_port.unwrap_or(0) != 0)),
    ]);
    common.or(own).or_else(|| of_either_context(&json!(context)))
}

/// What a pod's and a container's security contexts have in common.
fn of_either_context(context: &Value) -> Option<&'static str> {
    let is = |path, value: Value| context.pointer(path) == Some(&value);
    let has = |path| context.pointer(path).is_some();
    first(&[
        ("seccompProfile Unconfined", is("/seccompProfile/type", json!("Unconfined"))),
        ("appArmorProfile Unconfined", is("/appArmorProfile/type", json!("Unconfined"))),
        ("hostProcess", is("/windowsOptions/hostProcess", json!(true))),
        (
            "an SELinux type, user or role",
            ["/seLinuxOptions/type", "/seLinuxOptions/user", "/seLinuxOptions/role"]
                .into_iter()
                .any(has),
        ),
    ])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn job(mut pod: Value, container: &Value) -> JobSpec {
        pod["containers"] = json!([{ "name": "first" }]);
        pod["initContainers"] = json!([container]);
        hardened(serde_json::from_value(json!({ "template": { "spec": pod } })).unwrap())
    }

    #[test]
    fn a_job_that_asks_for_nothing_gets_the_hardened_defaults() {
        let volumes = json!([{ "name": "data", "persistentVolumeClaim": { "claimName": "data" } }]);
        let spec =
            job(json!({ "volumes": volumes, "securityContext": { "runAsUser": 7 } }), &json!({}));
        assert_eq!(privilege(&spec), None);
        let pod = json!(spec.template.spec);
        let expected = json!({
            "runAsUser": 7, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
            "capabilities": { "drop": ["ALL"] },
        });
        assert_eq!(pod["containers"][0]["securityContext"], expected);
        assert_eq!(pod["restartPolicy"], "Never");
        let brief = JobSpec { ttl_seconds_after_finished: Some(0), ..spec };
        assert_eq!(hardened(brief).ttl_seconds_after_finished, Some(LEAST_TTL_SECONDS));
    }

    #[test]
    fn every_way_to_privilege_is_seen() {
        let contexts = [
            json!({ "runAsUser": 0 }),
            json!({ "runAsNonRoot": false }),
            json!({ "seccompProfile": { "type": "Unconfined" } }),
            json!({ "appArmorProfile": { "type": "Unconfined" } }),
            json!({ "seLinuxOptions": { "type": "spc_t" } }),
            json!({ "windowsOptions": { "hostProcess": true } }),
        ];
        let within = |context: Value| json!({ "securityContext": context });
        let pods = [
            json!({ "hostNetwork": true }),
            json!({ "hostPID": true }),
            json!({ "hostIPC": true }),
            json!({ "volumes": [{ "name": "v", "hostPath": { "path": "/var" } }] }),
            json!({ "volumes": [{ "name": "v", "csi": { "driver": "any" } }] }),
            json!({ "serviceAccountName": "admin" }),
            json!({ "serviceAccount": "admin" }),
            json!({ "nodeName": "control-plane" }),
            json!({ "priorityClassName": "system-node-critical" }),
            json!({ "resourceClaims": [{ "name": "device" }] }),
            json!({ "ephemeralContainers": [{ "name": "debug" }] }),
            within(json!({ "sysctls": [{ "name": "kernel.msgmax", "value": "1" }] })),
        ];
        for pod in pods.into_iter().chain(contexts.clone().map(within)) {
            assert!(privilege(&job(pod.clone(), &json!({}))).is_some(), "{pod}");
        }
        let own = [
            json!({ "privileged": true }),
            json!({ "allowPrivilegeEscalation": true }),
            json!({ "capabilities": { "add": ["CHOWN"] } }),
            json!({ "capabilities": { "drop": [] } }),
            json!({ "procMount": "Unmasked" }),
        ];
        let port = json!({ "ports": [{ "containerPort": 80, "hostPort": 80 }] });
        for container in own.into_iter().chain(contexts).map(within).chain([port]) {
            assert!(privilege(&job(json!({}), &container)).is_some(), "{container}");
        }
        let mut annotated = job(json!({}), &json!({}));
        let key = "container.apparmor.security.beta.kubernetes.io/first";
        annotated.template.metadata.get_or_insert_default().annotations =
            Some([(key.into(), "unconfined".into())].into());
        assert!(privilege(&annotated).is_some());
    }
}
