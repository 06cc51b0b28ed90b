//! How the objects of a run are found again, and traced to their owner.

use std::collections::BTreeMap;

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use purser_backup_api::ClusterRepository;
use purser_backup_api::names::{MANAGED_BY_LABEL, MANAGER, fits_label};
use purser_events::ObjectKey;
use purser_events::watch::ResourceChanged;
use purser_function::{Failure, Watch};
use purser_reconcile::{Cluster, Custom, Stored, gvk_of, key_of};

use crate::Site;
use crate::rights::reference;

pub(crate) const RUN_LABEL: &str = "kopiur.home-operations.com/run";
pub(crate) const OWNER_UID_LABEL: &str = "kopiur.home-operations.com/owner-uid";
const OWNER_KIND_LABEL: &str = "kopiur.home-operations.com/owner-kind";
/// Left out if the name is too long for a label.
const OWNER_NAME_LABEL: &str = "kopiur.home-operations.com/owner-name";
/// Only where it is not the run's own.
const OWNER_NAMESPACE_LABEL: &str = "kopiur.home-operations.com/owner-namespace";
/// On a run that may create a repository: a digest of the place.
pub const LOCATION_LABEL: &str = "kopiur.home-operations.com/creating";

/// The object that a run works for.
#[derive(Clone, Debug)]
pub struct RunOwner {
    /// Where the runs are.
    pub(crate) namespace: String,
    pub(crate) reference: OwnerReference,
    /// What Kubernetes takes for the owner, which cannot be in another namespace.
    pub(crate) anchor: OwnerReference,
    extra_labels: BTreeMap<String, String>,
    /// Of its Jobs.
    pub(crate) annotations: BTreeMap<String, String>,
    pub(crate) note: Option<String>,
}

impl RunOwner {
    pub fn of<K: Custom>(object: &Stored<K>) -> Self {
        Self {
            namespace: object.namespace().into(),
            reference: object.owner_reference(),
            anchor: object.owner_reference(),
            extra_labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            note: None,
        }
    }

    /// For the runs of a repository itself, in the namespace of its site.
    pub fn of_repository(site: &Site) -> Self {
        let (namespace, reference) =
            (site.namespace_name.clone(), site.repository.owner_reference());
        Self {
            namespace,
            anchor: reference.clone(),
            reference,
            extra_labels: BTreeMap::new(),
            annotations: BTreeMap::new(),
            note: None,
        }
    }

    /// For runs beside a claim. In another namespace the claim stands in as their owner, and they
    /// need a [`crate::Runs`] of their own.
    #[must_use]
    pub fn beside(self, claim: &PersistentVolumeClaim) -> Self {
        let ObjectMeta { namespace, name, uid, .. } = claim.metadata.clone();
        let Some(namespace) = namespace.filter(|other| *other != self.namespace) else {
            return self;
        };
        let (name, uid) = (name.unwrap_or_default(), uid.unwrap_or_default());
        let anchor = reference("PersistentVolumeClaim", &name, &uid);
        Self { anchor, ..self.in_namespace(&namespace) }
    }

    /// For runs at a repository's home. If that is another namespace, the repository stands in as
    /// their owner, and [`orphans_of`] finds what a deleted object leaves there.
    #[must_use]
    pub fn at(self, site: &Site) -> Self {
        if site.namespace_name == self.namespace {
            return self;
        }
        Self {
            anchor: site.repository.owner_reference(),
            ..self.in_namespace(&site.namespace_name)
        }
    }

    /// Enough to observe and retire the runs in another namespace, but not to launch one.
    #[must_use]
    pub fn in_namespace(self, namespace: &str) -> Self {
        let home = self.namespace.clone();
        Self { namespace: namespace.into(), ..self.labelled(OWNER_NAMESPACE_LABEL, &home) }
    }

    pub(crate) fn is_at_home(&self) -> bool {
        self.anchor == self.reference
    }

    /// Finds the objects that have [`RunOwner::metadata`].
    pub fn selector(&self) -> String {
        format!("{OWNER_UID_LABEL}={}", self.reference.uid)
    }

    /// Puts a text on the mailbox, for [`crate::Run::note`].
    #[must_use]
    pub fn noting(self, note: Option<String>) -> Self {
        Self { note, ..self }
    }

    /// Adds a label to the objects of its runs.
    #[must_use]
    pub fn labelled(mut self, key: &str, value: &str) -> Self {
        self.extra_labels.insert(key.into(), value.into());
        self
    }

    #[must_use]
    pub(crate) fn annotated(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.into(), value.into());
        self
    }

    pub(crate) fn labels(&self, run: &str) -> BTreeMap<String, String> {
        let OwnerReference { kind, name, uid, .. } = &self.reference;
        let labels = [
            (MANAGED_BY_LABEL, MANAGER),
            (RUN_LABEL, run),
            (OWNER_KIND_LABEL, kind),
            (OWNER_UID_LABEL, uid),
        ];
        let labels =
            labels.into_iter().chain(fits_label(name).then_some((OWNER_NAME_LABEL, &**name)));
        labels
            .map(|(key, value)| (key.into(), value.into()))
            .chain(self.extra_labels.clone())
            .collect()
    }

    /// For an object named `run`. Its labels lead [`owners_of`] back to the owner.
    pub fn metadata(&self, run: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(run.into()),
            namespace: Some(self.namespace.clone()),
            labels: Some(self.labels(run)),
            owner_references: Some(vec![self.anchor.clone()]),
            ..ObjectMeta::default()
        }
    }
}

/// What a function must watch to follow its runs.
pub fn watches() -> [Watch; 3] {
    [gvk_of::<Job>(), gvk_of::<Pod>(), gvk_of::<ConfigMap>()]
        .map(|kind| Watch::related(kind).labelled(RUN_LABEL))
}

/// The object of kind `K`, if any, whose run the changed object belongs to.
pub async fn owners_of<K: Custom>(
    change: &ResourceChanged,
    cluster: &Cluster,
) -> Result<Vec<ObjectKey>, Failure> {
    let label = |key| change.labels.get(key);
    let namespace = match label(OWNER_NAMESPACE_LABEL) {
        _ if gvk_of::<K>() == gvk_of::<ClusterRepository>() => "",
        Some(home) => home,
        None => &change.object.key.namespace,
    };
    if label(OWNER_KIND_LABEL) != Some(&gvk_of::<K>().kind) {
        return Ok(Vec::new());
    }
    if let Some(name) = label(OWNER_NAME_LABEL) {
        return Ok(vec![key_of::<K>(namespace, name)]);
    }
    let candidates = cluster.load_all::<K>(namespace, "").await?;
    let is_owner = |object: &&Stored<K>| object.meta.uid.as_ref() == label(OWNER_UID_LABEL);
    Ok(candidates.iter().filter(is_owner).map(Stored::key).collect())
}

/// The mailboxes in other namespaces that objects of kind `K` in `namespace` have left behind.
pub async fn orphans_of<K: Custom>(
    namespace: &str,
    cluster: &Cluster,
) -> Result<Vec<ConfigMap>, Failure> {
    let selector =
        format!("{OWNER_KIND_LABEL}={},{OWNER_NAMESPACE_LABEL}={namespace}", gvk_of::<K>().kind);
    let mut mailboxes = cluster.list::<ConfigMap>("", &selector).await?;
    if !mailboxes.is_empty() {
        let owners = cluster.load_all::<K>(namespace, "").await?;
        mailboxes.retain(|mailbox| {
            let uid = mailbox.metadata.labels.as_ref().and_then(|it| it.get(OWNER_UID_LABEL));
            owners.iter().all(|owner| owner.meta.uid.as_ref() != uid)
        });
    }
    Ok(mailboxes)
}

/// Ten hex digits, for use in a name or a label.
pub fn digest(text: &str) -> String {
    purser_events::short_digest(text, 10)
}
