//! A ClusterInventory's rows by namespace. Their checksums take all rows, so they are not worked
//! out for every change.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Mutex, PoisonError},
};

use jiff::Timestamp;
use purser_bus::{Bus, BusError, Entry};
use purser_events::{
    clock, go_json,
    plan::PlanChanged,
    row::{self, Item, RowChanged},
};
use purser_inventory_api::NamespaceShard;
use sha2::{Digest, Sha256};

/// After working them out, it rests for this many times as long.
const REST: i32 = 20;

/// By plan. It only saves time.
#[derive(Default)]
pub struct Shards(Mutex<HashMap<String, Summed>>);

#[derive(Clone)]
struct Summed {
    /// The epoch, and the sequences of the plan and the tally.
    version: [u64; 3],
    shards: Vec<NamespaceShard>,
    rests_until: Timestamp,
}

impl Shards {
    /// Or else when to ask again.
    pub async fn of(
        &self,
        bus: &Bus,
        plan: &Entry<PlanChanged>,
        tally: u64,
    ) -> Result<Result<Vec<NamespaceShard>, Timestamp>, BusError> {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let (name, version, start) =
            (&plan.data.namespace, [bus.epoch(), plan.sequence, tally], clock::now());
        match known().get(name).cloned() {
            Some(summed) if summed.version == version => return Ok(Ok(summed.shards)),
            Some(summed) if summed.rests_until > start => return Ok(Err(summed.rests_until)),
            _ => {}
        }
        let rows = bus.all::<RowChanged>(vec![row::all_of(name)]).await?;
        let shards = sum(&plan.data, rows.values().flat_map(|row| &row.data.items));
        let rest = clock::now().duration_since(start).saturating_mul(REST);
        let rests_until = start.checked_add(rest).unwrap_or(start);
        known().insert(name.clone(), Summed { version, shards: shards.clone(), rests_until });
        Ok(Ok(shards))
    }
}

fn sum<'a>(plan: &'a PlanChanged, items: impl Iterator<Item = &'a Item>) -> Vec<NamespaceShard> {
    let mut shards = BTreeMap::<&str, (i64, Vec<&Item>)>::new();
    for namespace in plan.targets.iter().flat_map(|target| target.namespaces.keys()) {
        shards.entry(namespace).or_default().0 += 1;
    }
    for item in items {
        shards.entry(&item.namespace).or_default().1.push(item);
    }
    shards.retain(|namespace, (_, items)| !(namespace.is_empty() && items.is_empty()));
    let shard = |(namespace, (target_count, mut items)): (&str, (i64, Vec<&Item>))| {
        items.sort_by_key(|item| item.sort_key());
        let json =
            format!("[{}]", Vec::from_iter(items.iter().map(|item| go_json::item(item))).join(","));
        let item_count = items.len().try_into().unwrap_or(i64::MAX);
        NamespaceShard {
            namespace: namespace.into(),
            item_count,
            target_count,
            checksum: hex::encode(Sha256::digest(json)),
        }
    };
    shards.into_iter().map(shard).collect()
}
