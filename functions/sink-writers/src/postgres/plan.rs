//! What a write changes, given the fences. No I/O.
//!
//! Each object has a *record*: the fence of its last write, and the table rows that write left.
//! Each bucket has a *floor*: everything up to it has been written. A write counts only if it is
//! above both, so any order and repetition of writes ends the same.

use std::collections::{BTreeMap, BTreeSet};

use purser_events::{
    Gvk, ObjectKey,
    row::{Item, bucket},
    sink::{Buckets, Fence, SinkRow},
};
use sha2::{Digest, Sha256};

use crate::error::{Error, Result};

/// Keeps a key within what a Postgres index can hold.
pub(super) const MAX_OBJECT_BYTES: usize = 400;

/// An object, as the fence table spells it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub bucket: u8,
    /// `<namespace>/<name>`
    pub object: String,
    /// `<group>/<version>/<kind>`
    pub kind: String,
}

impl Key {
    pub fn of(object: &ObjectKey) -> Self {
        let Gvk { group, version, kind } = &object.gvk;
        Self::new(&object.namespace, &object.name, format!("{group}/{version}/{kind}"))
    }

    pub fn new(namespace: &str, name: &str, kind: String) -> Self {
        let mut object = format!("{namespace}/{name}");
        if object.len() > MAX_OBJECT_BYTES {
            object = hex::encode(Sha256::digest(&object));
        }
        Self { bucket: bucket(namespace, name), object, kind }
    }
}

/// A row of the user's table, within one Inventory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RowId {
    pub target: String,
    pub uid: String,
}

impl RowId {
    pub fn of(item: &Item) -> Self {
        Self { target: item.target_name.clone(), uid: item.uid.clone() }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub fence: Fence,
    /// Empty for an object that was removed.
    pub rows: BTreeSet<RowId>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fences {
    pub floors: BTreeMap<u8, Fence>,
    pub records: BTreeMap<Key, Record>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan<'a> {
    /// Rows to write unless the table has them already.
    pub ensure: BTreeMap<RowId, &'a Item>,
    /// Rows to delete if they are still of this kind. When a Target moves to another version of a
    /// kind, the old object's removal must spare the new one's row, which has the same UID.
    pub delete: BTreeMap<RowId, String>,
    pub write: Fences,
    pub forget: Vec<Key>,
}

pub struct Replacement<'a> {
    pub as_of: Fence,
    pub buckets: Buckets,
    pub held: &'a BTreeSet<String>,
    /// The Inventory is going, so objects are missing from the rows without having been removed.
    pub is_final: bool,
}

/// `stored` has the floors of the rows' buckets, and the records of all kinds under their names.
pub fn apply<'a>(rows: &'a [SinkRow], stored: &Fences) -> Result<Plan<'a>> {
    let mut claimed = BTreeMap::new();
    for record in stored.records.values() {
        for id in &record.rows {
            let fence = claimed.entry(id).or_insert(record.fence);
            *fence = record.fence.max(*fence);
        }
    }
    let mut plan = Plan::default();
    for row in oldest_first(rows) {
        let key = Key::of(&row.object);
        let (floor, record) = (stored.floors.get(&key.bucket), stored.records.get(&key));
        refuse_later_epoch(floor, row.fence)?;
        if Some(row.fence) <= floor.copied().max(record.map(|record| record.fence)) {
            continue;
        }
        let mut kept = BTreeSet::new();
        for item in &row.items {
            let id = RowId::of(item);
            if claimed.get(&id).is_none_or(|fence| *fence <= row.fence) {
                plan.ensure.insert(id.clone(), item);
            }
            kept.insert(id);
        }
        for id in record.iter().flat_map(|record| &record.rows) {
            if row.held.contains(&id.target) {
                kept.insert(id.clone());
            } else if !kept.contains(id) {
                plan.delete.insert(id.clone(), key.kind.clone());
            }
        }
        plan.write.records.insert(key, Record { fence: row.fence, rows: kept });
    }
    plan.delete.retain(|id, _| !plan.ensure.contains_key(id));
    Ok(plan)
}

/// `stored` and `present` are all that the fence table and the user's table have in the buckets.
pub fn replace<'a>(
    replacement: &Replacement<'_>,
    rows: &'a [SinkRow],
    stored: &Fences,
    present: &[(RowId, Key)],
) -> Result<Plan<'a>> {
    let Replacement { as_of, buckets, held, is_final } = *replacement;
    let buckets = buckets.first..=buckets.last;
    stored.floors.values().try_for_each(|floor| refuse_later_epoch(Some(floor), as_of))?;
    let floor = |bucket: u8| stored.floors.get(&bucket).copied();
    let fence = |key: &Key| stored.records.get(key).map(|record| record.fence);
    let is_open = |key: &Key| floor(key.bucket).max(fence(key)) <= Some(as_of);
    let newer = || stored.records.values().filter(|it| it.fence > as_of).flat_map(|it| &it.rows);
    let newer_rows: BTreeSet<_> = newer().collect();
    let newer_uids: BTreeSet<_> = newer().map(|id| &id.uid).collect();

    let mut plan = Plan::default();
    let mut wanted = BTreeMap::<Key, Record>::new();
    let mut held_by_object = BTreeMap::new();
    // A floor rises only where it must, so that a sink that is right is not written at all.
    let mut raise: BTreeSet<u8> = (buckets.clone())
        .filter(|bucket| is_final || floor(*bucket).is_none_or(|floor| floor.epoch < as_of.epoch))
        .collect();

    for row in oldest_first(rows) {
        let key = Key::of(&row.object);
        if !buckets.contains(&key.bucket) {
            return Err(Error::Terminal(format!(
                "{} is outside the buckets to replace",
                row.object
            )));
        }
        if !is_open(&key) {
            continue;
        }
        if Some(row.fence) > floor(key.bucket).max(fence(&key)) {
            raise.insert(key.bucket);
        }
        let items = row.items.iter().map(|item| (RowId::of(item), item));
        plan.ensure.extend(items.filter(|(id, _)| !newer_rows.contains(id)));
        held_by_object.insert(key.clone(), &row.held);
        wanted.insert(
            key,
            Record { fence: row.fence, rows: row.items.iter().map(RowId::of).collect() },
        );
    }

    for (id, key) in present {
        if !is_open(key) || plan.ensure.contains_key(id) || newer_uids.contains(&id.uid) {
            continue;
        }
        let is_held_here = held_by_object.get(key).is_some_and(|held| held.contains(&id.target));
        let namespace = key.object.split('/').next().unwrap_or_default();
        if is_held_here || purser_events::sink::is_held(held, &id.target, namespace) {
            wanted.entry(key.clone()).or_default().rows.insert(id.clone());
        } else {
            plan.delete.insert(id.clone(), key.kind.clone());
            raise.insert(key.bucket);
        }
    }

    let no_rows = BTreeSet::new();
    for (key, record) in &wanted {
        if *stored.records.get(key).map_or(&no_rows, |stored| &stored.rows) != record.rows {
            raise.insert(key.bucket);
            if !record.rows.is_empty() {
                plan.write.records.insert(key.clone(), record.clone());
            }
        }
    }

    // A removed object's record goes once the rows no longer list it, or sooner if its bucket's
    // floor rises anyway. From then on the floor keeps late writes out.
    let open = || stored.records.keys().filter(|key| is_open(key));
    raise.extend(open().filter(|key| !wanted.contains_key(key)).map(|key| key.bucket));
    let is_dead = |key: &Key| wanted.get(key).is_none_or(|record| record.rows.is_empty());
    plan.forget =
        open().filter(|key| raise.contains(&key.bucket) && is_dead(key)).cloned().collect();
    raise.retain(|bucket| floor(*bucket) < Some(as_of));
    plan.write.floors = raise.into_iter().map(|bucket| (bucket, as_of)).collect();
    Ok(plan)
}

fn oldest_first(rows: &[SinkRow]) -> Vec<&SinkRow> {
    let mut rows: Vec<_> = rows.iter().collect();
    rows.sort_by_key(|row| row.fence);
    rows
}

fn refuse_later_epoch(floor: Option<&Fence>, write: Fence) -> Result<()> {
    if floor.is_some_and(|floor| floor.epoch > write.epoch) {
        Err(Error::later_epoch())
    } else {
        Ok(())
    }
}
