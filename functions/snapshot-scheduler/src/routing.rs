//! Which keys an event concerns. No Snapshot is listed for this: its labels and owners tell.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolumeClaim};
use kube::ResourceExt;
use purser_backup_api::names::{
    ALLOWED_NAMESPACES, MANAGED_BY_LABEL, MANAGER, OPEN_LABEL, OPERATION_LABEL, ORIGIN_LABEL,
    POLICY_LABEL, STORE_LABEL, fits_label,
};
use purser_backup_api::policy::{CLIENT_LABEL, client_label, sources_of};
use purser_backup_api::snapshot::origin;
use purser_backup_api::{AnyRepository, RepositoryKey, Snapshot, SnapshotPolicy, SnapshotSchedule};
use purser_events::watch::ResourceChanged;
use purser_events::{Gvk, ObjectKey};
use purser_function::Failure;
use purser_reconcile::{Cluster, Stored, gvk_of, key_of};

use crate::policy::{Outline, repository_digest};

type Keys = Result<Vec<ObjectKey>, Failure>;

/// No object has this kind. The key never leaves the function.
fn history_key(namespace: &str, policy: &str) -> ObjectKey {
    ObjectKey::new(
        Gvk { kind: "SnapshotHistory".into(), ..gvk_of::<Snapshot>() },
        namespace,
        policy,
    )
}

/// What depends on a repository, a claim or a namespace hears of it through the policy's status.
pub(crate) async fn affected(change: &ResourceChanged, cluster: &Cluster) -> Keys {
    let key = &change.object.key;
    if let Some(repository) = RepositoryKey::of(key) {
        of_repository(&repository, cluster).await
    } else if key.gvk == gvk_of::<Snapshot>() {
        of_snapshot(change, cluster).await
    } else if key.gvk == gvk_of::<SnapshotPolicy>() {
        of_policy(key, cluster).await
    } else if key.gvk == gvk_of::<PersistentVolumeClaim>() {
        of_claim(change, cluster).await
    } else if key.gvk == gvk_of::<Namespace>() {
        let policies = Outline::all(cluster).await?;
        Ok(policies
            .iter()
            .filter(|it| it.depends_on_namespace(&key.name))
            .map(Outline::key)
            .collect())
    } else {
        Ok(vec![key.clone()])
    }
}

async fn of_repository(key: &RepositoryKey, cluster: &Cluster) -> Keys {
    let digest = repository_digest(AnyRepository::load(cluster, key).await?.as_ref());
    let policies = Outline::all(cluster).await?;
    Ok(policies.iter().filter(|it| it.is_behind(key, &digest)).map(Outline::key).collect())
}

async fn of_policy(key: &ObjectKey, cluster: &Cluster) -> Keys {
    let mut keys = vec![key.clone(), history_key(&key.namespace, &key.name)];
    let policies = Outline::all(cluster).await?;
    let changed = policies.iter().find(|policy| policy.is(key));
    let is_rival = |other: &&Outline| {
        other.has_lost_to(key) || changed.is_some_and(|changed| other.must_yield_to(changed))
    };
    keys.extend(policies.iter().filter(is_rival).map(Outline::key));

    let may_pick = |schedule: &&Stored<SnapshotSchedule>| {
        let spec = schedule.spec.as_ref();
        spec.is_ok_and(|spec| spec.policy_ref.as_ref().is_none_or(|it| it.name == key.name))
    };
    let schedules = cluster.load_shared(&key.namespace, "").await?;
    keys.extend(schedules.iter().filter(may_pick).map(Stored::key));
    Ok(keys)
}

async fn of_snapshot(change: &ResourceChanged, cluster: &Cluster) -> Keys {
    let (key, label) = (&change.object.key, |name| change.labels.get(name).map(String::as_str));
    let kind = gvk_of::<SnapshotSchedule>().kind;
    let owners = change.owners.iter().filter(|owner| owner.kind == kind);
    let mut keys: Vec<_> =
        owners.map(|owner| key_of::<SnapshotSchedule>(&key.namespace, &owner.name)).collect();
    if let Some(policy) = label(POLICY_LABEL) {
        if may_have_result(change, cluster).await? {
            keys.push(history_key(&key.namespace, policy));
        }
        return Ok(keys);
    }
    let (client, is_found) = (label(CLIENT_LABEL), label(ORIGIN_LABEL) == Some(origin::DISCOVERED));
    if is_found && client.is_none() {
        keys.push(key.clone());
        return Ok(keys);
    }
    // An event has no labels at all if they are too large.
    let is_blind = change.labels.is_empty() && !change.deleted;
    let snapshot = match is_blind {
        true => cluster.load::<Snapshot>(&key.namespace, &key.name).await?,
        false => None,
    };
    if let Some(snapshot) = snapshot {
        let owners = snapshot.meta.owner_references.iter().flatten().filter(|it| it.kind == kind);
        keys.extend(owners.map(|owner| key_of::<SnapshotSchedule>(&key.namespace, &owner.name)));
        keys.extend(snapshot.status.resolved.map(|it| history_key(&key.namespace, &it.policy)));
    }
    let may_own = |policy: &&Outline| match client {
        Some(client) => {
            policy.clients().any(|it| client_label(&it.username, &it.hostname) == client)
        }
        None => !fits_label(&policy.name_any()),
    };
    let policies = cluster.list_shared::<Outline>(&key.namespace, "").await?;
    keys.extend(
        policies.iter().filter(may_own).map(|it| history_key(&key.namespace, &it.name_any())),
    );
    Ok(keys)
}

/// A backup changes its Snapshot many times before that is worth reading its policy's history for.
async fn may_have_result(change: &ResourceChanged, cluster: &Cluster) -> Result<bool, Failure> {
    let (key, label) = (&change.object.key, |name| change.labels.get(name).map(String::as_str));
    // The launcher labels it before any mover starts.
    let is_unstarted =
        label(ORIGIN_LABEL) == Some(origin::SCHEDULED) && label(STORE_LABEL).is_none();
    if change.deleted || is_unstarted || label(OPEN_LABEL).is_none() {
        return Ok(change.deleted || !is_unstarted);
    }
    let snapshot = cluster.load::<Snapshot>(&key.namespace, &key.name).await?;
    Ok(snapshot.is_none_or(|it| it.status.is_finished() || !it.status.snapshots.is_empty()))
}

async fn of_claim(change: &ResourceChanged, cluster: &Cluster) -> Keys {
    let (claim, label) = (&change.object.key, |name| change.labels.get(name).map(String::as_str));
    if label(MANAGED_BY_LABEL) == Some(MANAGER) && label(OPERATION_LABEL) == Some("staging") {
        return Ok(Vec::new());
    }
    let reads_it = |policy: &&Stored<SnapshotPolicy>| {
        sources_of(policy).is_ok_and(|sources| {
            sources.searched_namespaces().contains(claim.namespace.as_str())
                || sources.named().iter().any(|item| {
                    item.namespace == claim.namespace && item.volume.claim() == Some(&claim.name)
                })
        })
    };
    let namespace = cluster.get::<Namespace>("", &claim.namespace).await?;
    let guests = namespace.as_ref().and_then(|it| it.annotations().get(ALLOWED_NAMESPACES));
    let guests = guests.iter().flat_map(|list| list.split(',')).map(str::trim);
    let mut keys = Vec::new();
    for namespace in guests.filter(|name| !name.is_empty()).chain([claim.namespace.as_str()]) {
        keys.extend(
            cluster.load_shared(namespace, "").await?.iter().filter(reads_it).map(Stored::key),
        );
    }
    Ok(keys)
}
