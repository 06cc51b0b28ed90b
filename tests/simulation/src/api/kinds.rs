//! The kinds that are served.

use std::sync::LazyLock;

use purser_events::Gvk;
use purser_inventory_api::kinds;

const BACKUP: &str = "kopiur.home-operations.com/v1alpha1";
/// Each as its API version, its name and whether it is namespaced.
const KINDS: &[(&str, &str, bool)] = &[
    ("v1", "ConfigMap", true),
    ("v1", "Event", true),
    ("v1", "Namespace", false),
    ("v1", "PersistentVolumeClaim", true),
    ("v1", "Pod", true),
    ("v1", "Secret", true),
    ("v1", "Service", true),
    ("v1", "ServiceAccount", true),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", false),
    ("batch/v1", "Job", true),
    ("rbac.authorization.k8s.io/v1", "Role", true),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", true),
    (BACKUP, "ClusterRepository", false),
    (BACKUP, "Maintenance", true),
    (BACKUP, "Repository", true),
    (BACKUP, "Restore", true),
    (BACKUP, "Snapshot", true),
    (BACKUP, "SnapshotPolicy", true),
    (BACKUP, "SnapshotSchedule", true),
];

static ALL: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let listed = KINDS.iter().map(|(version, kind, namespaced)| {
        let (group, version) = version.split_once('/').unwrap_or(("", version));
        (Gvk::new(group, version, kind), *namespaced)
    });
    let of_inventories = kinds::all().map(|it| (kinds::gvk(it), it.namespaced));
    let kind = |(index, (gvk, namespaced)): (_, (Gvk, _))| {
        let plural = format!("{}s", gvk.kind.to_lowercase()).replace("ys", "ies");
        Kind { index, gvk, plural, namespaced }
    };
    listed.chain(of_inventories).enumerate().map(kind).collect()
});

#[derive(Debug)]
pub struct Kind {
    /// Its place among all.
    pub index: usize,
    pub gvk: Gvk,
    pub plural: String,
    pub namespaced: bool,
}

impl Kind {
    pub fn all() -> &'static [Self] {
        &ALL
    }

    pub fn named(name: &str) -> &'static Self {
        ALL.iter().find(|it| it.gvk.kind == name).expect("the kind is served")
    }
}
