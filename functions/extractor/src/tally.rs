//! Counts rows and failures by Target, a bucket at a time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Mutex, PoisonError},
};

use purser_bus::{Bus, BusError, Entry};
use purser_events::{
    Event, Stream,
    plan::{PlanSettled, cluster_inventory_of},
    row::{self, RowChanged, RowsTallied},
    subject::{self, token},
};
use purser_function::{Failure, Outcome};

use crate::{NAME, once_each::OnceEach};

/// The server compares each filter of a consumer with every other.
const BUCKETS_PER_SCAN: usize = 32;

/// One failure for each Target and bucket that has any.
type Examples = BTreeMap<(String, u8), String>;

/// A bucket, and the sequence at which something in it changed that is counted.
type Change = (u8, u64);

pub fn change_in(row: &RowChanged, sequence: u64) -> Change {
    let moved = |at: Option<u64>| at.unwrap_or(sequence);
    // A ClusterInventory's status has checksums, and a new tally is what wakes it.
    let summed = cluster_inventory_of(&row.namespace).map_or(0, |_| moved(row.changed_at));
    (row.bucket(), moved(row.tally_changed_at).max(summed))
}

/// Up to where each namespace's buckets were last seen counted. That only grows, so it spares the
/// reads for a row that was merely updated.
#[derive(Default)]
pub struct Counted(Mutex<BTreeMap<String, CountedTo>>);

type CountedTo = BTreeMap<u8, u64>;

fn is_news((bucket, at): &Change, counted_to: &CountedTo) -> bool {
    *at > counted_to.get(bucket).copied().unwrap_or(0)
}

impl Counted {
    /// Counts nothing until the plan has settled, or a first sync would count its rows over and
    /// over. The sweep that settles it calls [`catch_up`] afterwards.
    pub async fn follow(&self, bus: &Bus, namespace: &str, mut changes: Vec<Change>) -> Outcome {
        let known = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(counted_to) = known().get(namespace) {
            changes.retain(|change| is_news(change, counted_to));
        }
        if changes.is_empty() {
            return Ok(());
        }
        let settled = bus.newest::<PlanSettled>(&subject::settled(&token(namespace))).await?;
        let plan = bus.newest_sequence(&subject::plan(&token(namespace))).await?;
        if settled.map_or(0, |it| it.data.plan) >= plan {
            let counted_to = update(bus, namespace, &changes).await?;
            known().insert(namespace.into(), counted_to);
        }
        Ok(())
    }
}

pub async fn recount_all(bus: &Bus, namespace: &str) -> Outcome {
    let now = bus.last_sequence(Stream::Rows).await?;
    update(bus, namespace, &Vec::from_iter((0..=u8::MAX).map(|bucket| (bucket, now))))
        .await
        .map(drop)
}

/// Counts whatever has changed since each bucket was counted.
pub async fn catch_up(bus: &Bus, namespace: &str) -> Outcome {
    let tally = bus.newest::<RowsTallied>(&subject::tally(&token(namespace))).await?;
    let counted_to =
        |bucket| tally.as_ref().and_then(|it| it.data.counted_to.get(&bucket).copied());
    let oldest = (0..=u8::MAX).map(counted_to).min().flatten().unwrap_or(0);
    let rows = row::all_of(namespace);
    let (mut scan, mut newest) = (bus.scan(vec![rows], oldest + 1).await?, BTreeMap::new());
    while let Some(page) = scan.next_page().await? {
        for message in page {
            let (bucket, at) = change_in(&message.decode()?.data, message.sequence);
            newest.entry(bucket).and_modify(|it| *it = at.max(*it)).or_insert(at);
        }
    }
    update(bus, namespace, &Vec::from_iter(newest)).await.map(drop)
}

async fn update(bus: &Bus, namespace: &str, changes: &[Change]) -> Result<CountedTo, Failure> {
    // A lost race brings the tally nearer to these changes, so the loop ends.
    loop {
        let stored = bus.newest::<RowsTallied>(&subject::tally(&token(namespace))).await?;
        let replaces = Entry::sequence_of(stored.as_ref());
        let mut tally = stored.map(|stored| stored.data).unwrap_or_default();
        let news = changes.iter().filter(|change| is_news(change, &tally.counted_to));
        let stale: BTreeSet<u8> = news.map(|(bucket, _)| *bucket).collect();
        if stale.is_empty() {
            return Ok(tally.counted_to);
        }
        tally.namespace = namespace.into();
        let mut examples = recount(bus, &mut tally, &stale).await?;
        let first_failing =
            tally.targets.values().filter_map(|it| it.failures.keys().next().copied());
        let unread = first_failing.filter(|bucket| !stale.contains(bucket)).collect();
        examples.extend(recount(bus, &mut tally, &unread).await?);
        tally.targets.retain(|name, target| {
            let first = target.failures.keys().next();
            target.first_failure =
                first.and_then(|bucket| examples.remove(&(name.clone(), *bucket)));
            !target.rows.is_empty() || !target.failures.is_empty()
        });
        let counted_to = tally.counted_to.clone();
        match bus.publish(&Event::new(NAME, tally), Some(replaces)).await {
            Err(BusError::Conflict(_)) => {}
            other => return Ok(other.map(|_| counted_to)?),
        }
    }
}

async fn recount(
    bus: &Bus,
    tally: &mut RowsTallied,
    buckets: &BTreeSet<u8>,
) -> Result<Examples, BusError> {
    let (namespace, mut examples) = (tally.namespace.clone(), Examples::new());
    let filters = if buckets.len() > usize::from(u8::MAX) {
        vec![row::all_of(&namespace)]
    } else {
        buckets.iter().map(|it| row::bucket_of(&namespace, *it)).collect()
    };
    if buckets.is_empty() {
        return Ok(examples);
    }
    let start = bus.last_sequence(Stream::Rows).await?;
    tally.counted_to.extend(buckets.iter().map(|bucket| (*bucket, start)));
    for target in tally.targets.values_mut() {
        target.rows.retain(|bucket, _| !buckets.contains(bucket));
        target.failures.retain(|bucket, _| !buckets.contains(bucket));
        target.held.retain(|bucket| !buckets.contains(bucket));
    }
    for filters in filters.chunks(BUCKETS_PER_SCAN) {
        // A row that changes meanwhile does so after `start`, and is counted again.
        let (mut scan, mut once) = (bus.scan(filters.to_vec(), 0).await?, OnceEach::since(start));
        while let Some(page) = scan.next_page().await? {
            for message in page {
                let row = message.decode()?.data;
                if once.is_first(&message.subject, change_in(&row, message.sequence).1)? {
                    add(tally, &mut examples, row);
                }
            }
        }
    }
    Ok(examples)
}

fn add(tally: &mut RowsTallied, examples: &mut Examples, row: RowChanged) {
    let bucket = row.bucket();
    for item in row.items {
        let target = tally.targets.entry(item.target_name).or_default();
        *target.rows.entry(bucket).or_default() += 1;
    }
    for name in row.held {
        tally.targets.entry(name).or_default().held.insert(bucket);
    }
    for (name, failure) in row.failures {
        *tally.targets.entry(name.clone()).or_default().failures.entry(bucket).or_default() += 1;
        // The least, so that the status does not depend on the order of the rows.
        let example = examples.entry((name, bucket)).or_insert_with(|| failure.clone());
        if failure < *example {
            *example = failure;
        }
    }
}
