//! What one policy needs to know of all the others. Little is decoded, as there may be thousands.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use purser_backup_api::policy::{Client, ObservedRepository, PinnedClient, ResolvedPolicy};
use purser_backup_api::{RepositoryKey, SnapshotPolicy};
use purser_events::ObjectKey;
use purser_function::Failure;
use purser_mover_task::Identity;
use purser_reconcile::{Cluster, key_of};
use serde::{Deserialize, Deserializer};

#[derive(Clone, Debug, Deserialize, kube::Resource)]
#[resource(inherit = SnapshotPolicy)]
pub(crate) struct Outline {
    #[serde(deserialize_with = "name_and_age")]
    metadata: ObjectMeta,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    #[serde(deserialize_with = "purser_backup_api::if_whole")]
    resolved: Option<ResolvedPolicy>,
    observed_repositories: Vec<ObservedRepository>,
    identity_taken_by: Option<String>,
    conditions: Vec<Reason>,
}

#[derive(Clone, Debug, Deserialize)]
struct Reason {
    reason: String,
}

fn name_and_age<'de, D: Deserializer<'de>>(input: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Meta {
        namespace: Option<String>,
        name: Option<String>,
        creation_timestamp: Option<Time>,
    }
    let Meta { namespace, name, creation_timestamp } = Meta::deserialize(input)?;
    Ok(ObjectMeta { namespace, name, creation_timestamp, ..ObjectMeta::default() })
}

impl Outline {
    /// Listed once for a batch. A policy's own write comes back as an event, which corrects
    /// whatever it decided from an older list.
    pub(crate) async fn all(cluster: &Cluster) -> Result<Arc<Vec<Self>>, Failure> {
        cluster.recent().list_shared("", "").await
    }

    fn namespace(&self) -> &str {
        self.metadata.namespace.as_deref().unwrap_or_default()
    }

    fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub(crate) fn key(&self) -> ObjectKey {
        key_of::<SnapshotPolicy>(self.namespace(), self.name())
    }

    pub(crate) fn title(&self) -> String {
        format!("{}/{}", self.namespace(), self.name())
    }

    pub(crate) fn is(&self, key: &ObjectKey) -> bool {
        self.name() == key.name && self.namespace() == key.namespace
    }

    pub(crate) fn clients(&self) -> impl Iterator<Item = &Client> {
        self.status.resolved.iter().flat_map(|it| &it.repositories).map(|pin| &pin.client)
    }

    pub(crate) fn depends_on_namespace(&self, name: &str) -> bool {
        let mut sources = self.status.resolved.iter().flat_map(|it| &it.sources);
        self.namespace() == name
            || sources.any(|source| source.namespace.as_deref() == Some(name))
            || self.status.conditions.iter().any(|it| it.reason == "SourceNotPermitted")
    }

    /// Whether it uses the repository, and last saw it in another state.
    pub(crate) fn is_behind(&self, repository: &RepositoryKey, digest: &str) -> bool {
        let mut seen = self.status.observed_repositories.iter();
        seen.any(|it| it.digest != digest && it.repository.key(self.namespace()) == *repository)
    }

    pub(crate) fn has_lost_to(&self, key: &ObjectKey) -> bool {
        let winner = self.status.identity_taken_by.as_ref().and_then(|it| it.split_once('/'));
        winner == Some((&key.namespace, &key.name))
    }

    pub(crate) fn must_yield_to(&self, other: &Self) -> bool {
        let ours = self.status.resolved.as_ref();
        ours.is_some_and(|ours| other.denies(&self.metadata, ours, Some(ours)).is_some())
    }

    /// An identity that this policy holds against another.
    /// Age counts only between policies that may both write there, and gives no right to move
    /// onto an identity that is in use. `pinned` is what the other has now.
    pub(crate) fn denies(
        &self,
        other: &ObjectMeta,
        wanted: &ResolvedPolicy,
        pinned: Option<&ResolvedPolicy>,
    ) -> Option<Identity> {
        let (ours, meta) = (self.status.resolved.as_ref()?, &self.metadata);
        if (&meta.name, &meta.namespace) == (&other.name, &other.namespace) {
            return None;
        }
        let is_older = (&meta.creation_timestamp, &meta.namespace, &meta.name)
            < (&other.creation_timestamp, &other.namespace, &other.name);
        let has_path = |it: &ResolvedPolicy, path: &String| {
            it.sources.iter().any(|source| source.source_path == *path)
        };
        let is_same = |a: &PinnedClient, b: &PinnedClient| {
            a.client == b.client && a.repository_id == b.repository_id
        };
        let paths = wanted.sources.iter().map(|source| &source.source_path);
        paths.filter(|path| has_path(ours, path)).find_map(|path| {
            let pin = wanted.repositories.iter().filter(|pin| !pin.read_only).find(|theirs| {
                let has_it = pinned.is_some_and(|it| {
                    has_path(it, path) && it.repositories.iter().any(|pin| is_same(pin, theirs))
                });
                ours.repositories
                    .iter()
                    .filter(|own| own.holds && is_same(own, theirs))
                    .any(|own| is_older || !theirs.holds || own.backed_up && !has_it)
            })?;
            Some(pin.client.at(path))
        })
    }
}
