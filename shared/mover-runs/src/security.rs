//! The mover pod's hardened base, the users' layers over it, and the gate on privilege.

use k8s_openapi::DeepMerge;
use k8s_openapi::api::core::v1::{
    Capabilities, Namespace, Pod, PodSecurityContext, ResourceRequirements, SeccompProfile,
    SecurityContext,
};
use kube::ResourceExt;
use kube::core::SelectorExt;
use purser_backup_api::checks::selector;
use purser_backup_api::mover::{Cache, Inheritance};
use purser_backup_api::names::PRIVILEGED_MOVERS;
use purser_backup_api::{MoverOverrides, Obstacle};

use crate::run_of;

const NOBODY: i64 = 65532;

#[derive(Clone, Debug)]
pub(crate) struct PodSettings {
    pub pod: PodSecurityContext,
    pub container: SecurityContext,
    pub resources: Option<ResourceRequirements>,
    pub ttl_seconds: i32,
    pub cache: Cache,
    pub keeps_owners: bool,
}

/// `what` is the subject of the message. A namespace that cannot be read allows nothing.
pub fn require_privilege(namespace: Option<&Namespace>, what: &str) -> Result<(), Obstacle> {
    let leave = namespace.and_then(|namespace| namespace.annotations().get(PRIVILEGED_MOVERS));
    if leave.is_some_and(|value| value == "true") {
        return Ok(());
    }
    let name = namespace.map(ResourceExt::name_any).unwrap_or_default();
    let message =
        format!("{what} needs the annotation {PRIVILEGED_MOVERS}: \"true\" on namespace {name}");
    Err(Obstacle::stalled(Obstacle::NOT_PERMITTED, message))
}

/// The layer that the first matching pod gives.
pub(crate) fn inherited(
    from: Option<&Inheritance>,
    pods: &[Pod],
) -> Result<MoverOverrides, Obstacle> {
    const FIELD: &str = "spec.mover.inheritSecurityContextFrom";
    let Some(from) = from else { return Ok(MoverOverrides::default()) };
    let selector = selector(FIELD, &from.pod_selector)?;
    let is_match = |pod: &&Pod| {
        pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
            && run_of(&pod.metadata).is_none()
            && selector.matches(pod.labels())
    };
    let lacking = |what: &str| Obstacle::waiting("WorkloadNotFound", format!("{FIELD}: {what}"));
    let pod = pods.iter().filter(is_match).min_by_key(|pod| &pod.metadata.name);
    let spec = pod.and_then(|pod| pod.spec.as_ref());
    let spec = spec.ok_or_else(|| lacking("no Running pod matches podSelector"))?;
    let mut containers = spec.containers.iter();
    let container =
        containers.find(|it| from.container.as_ref().is_none_or(|name| it.name == *name));
    let container = container.ok_or_else(|| lacking("the pod has no container of that name"))?;
    let (mut own, pod) =
        (container.security_context.clone().unwrap_or_default(), &spec.security_context);
    // Otherwise a lower layer's container would outrank the workload's pod.
    own.run_as_user = own.run_as_user.or(pod.as_ref().and_then(|pod| pod.run_as_user));
    own.run_as_group = own.run_as_group.or(pod.as_ref().and_then(|pod| pod.run_as_group));
    Ok(MoverOverrides {
        security_context: Some(own),
        pod_security_context: pod.clone(),
        ..MoverOverrides::default()
    })
}

impl PodSettings {
    pub(crate) fn merged(layers: &[&MoverOverrides]) -> Self {
        let mut settings = Self::base();
        settings.keeps_owners = layers.iter().rev().find_map(|it| it.privileged_mode) == Some(true);
        if settings.keeps_owners {
            // The kubelet would give the volume's files to that group.
            (settings.pod.fs_group, settings.pod.fs_group_change_policy) = (None, None);
        }
        for layer in layers.iter().copied().cloned() {
            let (new, old) = (layer.cache.unwrap_or_default(), settings.cache);
            settings.cache = Cache {
                capacity: new.capacity.or(old.capacity),
                storage_class_name: new.storage_class_name.or(old.storage_class_name),
                mode: new.mode.or(old.mode),
                content_cache_size_mb: new.content_cache_size_mb.or(old.content_cache_size_mb),
                metadata_cache_size_mb: new.metadata_cache_size_mb.or(old.metadata_cache_size_mb),
            };
            settings.pod.merge_from(layer.pod_security_context.unwrap_or_default());
            settings.container.merge_from(layer.security_context.unwrap_or_default());
            settings.resources.merge_from(layer.resources);
            settings.ttl_seconds = layer.ttl_seconds_after_finished.unwrap_or(settings.ttl_seconds);
        }
        if settings.keeps_owners {
            settings.become_root();
        }
        settings
    }

    /// With just what it takes to read any file, and to give one away.
    fn become_root(&mut self) {
        let container = &mut self.container;
        (container.run_as_user, container.run_as_non_root) = (Some(0), Some(false));
        self.pod.run_as_non_root = Some(false);
        let added = container.capabilities.get_or_insert_default().add.get_or_insert_default();
        added.extend(["CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"].map(String::from));
        added.sort();
        added.dedup();
    }

    /// The user is set on the pod, so that either of a layer's contexts can replace it.
    fn base() -> Self {
        Self {
            pod: PodSecurityContext {
                run_as_user: Some(NOBODY),
                run_as_group: Some(NOBODY),
                run_as_non_root: Some(true),
                fs_group: Some(NOBODY),
                fs_group_change_policy: Some("OnRootMismatch".into()),
                seccomp_profile: Some(SeccompProfile {
                    type_: "RuntimeDefault".into(),
                    localhost_profile: None,
                }),
                ..PodSecurityContext::default()
            },
            container: SecurityContext {
                allow_privilege_escalation: Some(false),
                read_only_root_filesystem: Some(true),
                capabilities: Some(Capabilities { add: None, drop: Some(vec!["ALL".into()]) }),
                ..SecurityContext::default()
            },
            resources: None,
            ttl_seconds: 3600,
            cache: Cache::default(),
            keeps_owners: false,
        }
    }

    /// The first setting that a namespace must opt in to.
    pub(crate) fn privilege(&self) -> Option<&'static str> {
        let (pod, container) = (&self.pod, &self.container);
        let seccomp = container.seccomp_profile.as_ref().or(pod.seccomp_profile.as_ref());
        let is_unconfined = seccomp.is_some_and(|it| it.type_ == "Unconfined");
        let own = self.keeps_owners.then_some("privilegedMode");
        own.or_else(|| container_privilege(container, pod))
            .or(is_unconfined.then_some("seccompProfile Unconfined"))
    }
}

/// The first setting of a container's user and capabilities that a namespace must opt in to.
pub fn container_privilege(
    container: &SecurityContext,
    pod: &PodSecurityContext,
) -> Option<&'static str> {
    let Capabilities { add, drop } = container.capabilities.clone().unwrap_or_default();
    [
        ("runAsUser: 0", container.run_as_user.or(pod.run_as_user) == Some(0)),
        ("runAsNonRoot: false", container.run_as_non_root.or(pod.run_as_non_root) != Some(true)),
        ("privileged", container.privileged == Some(true)),
        ("capabilities.add", add.is_some_and(|added| !added.is_empty())),
        ("allowPrivilegeEscalation", container.allow_privilege_escalation != Some(false)),
        ("capabilities.drop without ALL", !drop.iter().flatten().any(|name| name == "ALL")),
    ]
    .into_iter()
    .find_map(|(setting, is_set)| is_set.then_some(setting))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn merged(defaults: Value, own: Value) -> PodSettings {
        let [defaults, own] = [defaults, own].map(|it| serde_json::from_value(it).unwrap());
        PodSettings::merged(&[&defaults, &own])
    }

    #[test]
    fn layers_merge_field_by_field() {
        let settings = merged(
            json!({ "securityContext": { "runAsUser": 0, "runAsGroup": 7 }, "ttlSecondsAfterFinished": 5 }),
            json!({ "securityContext": { "runAsUser": 1000 }, "podSecurityContext": { "fsGroup": 8 } }),
        );
        let PodSettings { pod, container, ttl_seconds, .. } = &settings;
        assert_eq!((container.run_as_user, container.run_as_group), (Some(1000), Some(7)));
        assert_eq!((pod.fs_group, pod.run_as_non_root, *ttl_seconds), (Some(8), Some(true), 5));
        assert_eq!(settings.privilege(), None);
    }

    #[test]
    fn every_way_to_privilege_is_seen() {
        for context in [
            json!({ "runAsUser": 0 }),
            json!({ "runAsNonRoot": false }),
            json!({ "seccompProfile": { "type": "Unconfined" } }),
        ] {
            for field in ["securityContext", "podSecurityContext"] {
                assert!(merged(json!({ field: context }), json!({})).privilege().is_some());
            }
        }
        for context in [
            json!({ "privileged": true }),
            json!({ "allowPrivilegeEscalation": true }),
            json!({ "capabilities": { "add": ["CHOWN"] } }),
            json!({ "capabilities": { "drop": [] } }),
        ] {
            let settings = merged(json!({}), json!({ "securityContext": context }));
            assert!(settings.privilege().is_some(), "{context}");
        }
    }
}
