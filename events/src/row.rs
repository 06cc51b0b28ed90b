//! Rows: what objects contribute to inventories.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Duration,
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    ObjectKey, Payload,
    envelope::TOMBSTONE_LIFETIME,
    subject::{self, ANY, key_token, token},
};

/// One object as one Target sees it, in the shape and key order of every export.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Item {
    pub target_namespace: String,
    pub target_name: String,
    pub namespace: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    pub version: String,
    pub kind: String,
    pub uid: String,
    pub attributes: BTreeMap<String, serde_json::Value>,
}

impl Item {
    /// Exports are in the order of these.
    pub fn sort_key(&self) -> [&String; 8] {
        let Self {
            target_namespace, target_name, namespace, name, uid, group, version, kind, ..
        } = self;
        [target_namespace, target_name, namespace, name, uid, group, version, kind]
    }
}

/// The bucket of an object's rows: the first byte of the SHA-256 of `<namespace>/<name>`.
/// Sinks compute it too, so it can never change.
pub fn bucket(namespace: &str, name: &str) -> u8 {
    let digest: [u8; 32] = Sha256::digest(format!("{namespace}/{name}")).into();
    digest[0]
}

pub fn bucket_token(bucket: u8) -> String {
    format!("{bucket:02x}")
}

/// The subject of an object's row in the inventories of `namespace`.
pub fn subject_of(namespace: &str, object: &ObjectKey) -> String {
    let bucket = bucket_token(bucket(&object.namespace, &object.name));
    subject::row(&token(namespace), &bucket, &key_token(object))
}

/// Matches all rows in the inventories of `namespace`.
pub fn all_of(namespace: &str) -> String {
    subject::row(&token(namespace), ANY, ANY)
}

/// Matches the rows of one bucket in the inventories of `namespace`.
pub fn bucket_of(namespace: &str, bucket: u8) -> String {
    subject::row(&token(namespace), &bucket_token(bucket), ANY)
}

/// What a row was made from: the sequences of a plan and of an object event, in one bus epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Origin {
    pub epoch: u64,
    pub plan: u64,
    pub object: u64,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}/{}", self.epoch, self.plan, self.object)
    }
}

/// All that the Targets of one namespace make of one object.
///
/// It is published for every change of the object, even one that alters no item, so that a late
/// extraction of an older state loses its compare-and-set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RowChanged {
    /// The namespace of the Targets and their Inventories.
    pub namespace: String,
    pub object: ObjectKey,
    pub origin: Origin,
    /// The object is gone, or no Target of the namespace watches it any more.
    pub gone: bool,
    pub items: Vec<Item>,
    /// Why a Target that selects the object has no item, by Target.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failures: BTreeMap<String, String>,
    /// The Targets that cannot tell whether it has an item, because purser may not read it. Sinks
    /// keep what they have.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub held: BTreeSet<String>,
    /// The Targets that had an item and now have none, each with the sequence at which it went, or
    /// null if in this event.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub dropped: BTreeMap<String, Option<u64>>,
    /// The sequence at which `items` last changed: absent if in this event, 0 if never.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<u64>,
    /// Likewise for what is tallied: which Targets have an item, and the failures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tally_changed_at: Option<u64>,
}

impl RowChanged {
    pub fn bucket(&self) -> u8 {
        bucket(&self.object.namespace, &self.object.name)
    }
}

impl Payload for RowChanged {
    const TYPE: &'static str = "dev.purser.row.changed.v1";

    fn subject(&self) -> Option<String> {
        Some(subject_of(&self.namespace, &self.object))
    }

    fn lifetime(&self) -> Option<Duration> {
        self.gone.then_some(TOMBSTONE_LIFETIME)
    }

    fn stamp(&self) -> Option<String> {
        // Without one, every sweep tries the object again.
        self.held.is_empty().then(|| self.origin.to_string())
    }
}

/// How many rows each Target of a namespace has. Counts are kept by bucket, so that a new or
/// removed row costs a recount of its bucket alone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RowsTallied {
    pub namespace: String,
    pub targets: BTreeMap<String, TargetTally>,
    /// For each bucket, the sequence up to which its rows are counted.
    pub counted_to: BTreeMap<u8, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TargetTally {
    pub rows: BTreeMap<u8, u64>,
    pub failures: BTreeMap<u8, u64>,
    /// The buckets in which it has a held row.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub held: BTreeSet<u8>,
    /// One failure, from the lowest bucket that has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_failure: Option<String>,
}

impl TargetTally {
    pub fn row_count(&self) -> u64 {
        total(self.rows.values().copied())
    }

    pub fn failure_count(&self) -> u64 {
        total(self.failures.values().copied())
    }
}

impl RowsTallied {
    pub fn row_count(&self) -> u64 {
        total(self.targets.values().map(TargetTally::row_count))
    }
}

fn total(counts: impl Iterator<Item = u64>) -> u64 {
    counts.fold(0, u64::saturating_add)
}

impl Payload for RowsTallied {
    const TYPE: &'static str = "dev.purser.rows.tallied.v1";

    fn subject(&self) -> Option<String> {
        Some(subject::tally(&token(&self.namespace)))
    }
}
