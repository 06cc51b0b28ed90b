//! Turns the rows on one route into operations on its sink: single rows, parts, or all.

use std::collections::BTreeSet;

use futures::future::{OptionFuture, join};
use purser_bus::{Bus, BusError, Entry};
use purser_events::{
    Event, Stream,
    export::{Intent, Route},
    plan::cluster_inventory_of,
    row::{self, RowChanged, RowsTallied, bucket},
    sink::{Backend, Buckets, Fence, Inventory, Operation, SinkRow, split_held},
    subject::{self, token},
};
use purser_function::Failure;

use super::{
    report::Step,
    writer::{Sink, Trouble, Writer, Written},
};

/// A database is compared in slices, to spare memory. Each costs NATS a pass over all rows, so they
/// grow from the first size to the second before there are more than `FEW_SLICES`.
const ROWS_PER_SLICE: [u64; 2] = [1000, 4000];
const FEW_SLICES: u64 = 16;
/// One for each bucket.
const MAX_SLICES: u64 = 256;

/// For one declaration of a route.
pub struct Operations {
    pub writer: Writer,
    pub bus: Bus,
    pub route: Route,
    pub intent: Intent,
    pub declaration: u64,
}

/// One go at a batch.
pub struct Attempt<'a> {
    pub cause: &'a Event,
    /// The batch's rows that the last comparison did not cover.
    pub rows: Vec<SinkRow>,
    /// At the start, and after any failure.
    pub owes_comparison: bool,
    pub sent: Vec<String>,
}

impl Operations {
    pub async fn write(&self, sink: &Sink, mut attempt: Attempt<'_>) -> Result<Step, Trouble> {
        let (cause, inventory) = (attempt.cause, self.inventory(Vec::new()));
        if matches!(self.intent, Intent::Remove { .. }) {
            let removal = Operation::Remove { inventory, as_of: self.fence(self.declaration) };
            let written = self.writer.call(cause, sink, removal).await?;
            return Ok(Step::Compared(written.unwrap_or_default(), self.declaration));
        }
        let rows = std::mem::take(&mut attempt.rows);
        let applied = if attempt.owes_comparison {
            None
        } else if sink.connection.backend.takes_rows() {
            self.writer.call(cause, sink, Operation::Apply { inventory, rows }).await?
        } else {
            self.rewrite_parts(sink, &mut attempt, &rows).await?
        };
        match applied {
            Some(written) => Ok(Step::Applied(written)),
            None => self.compare(sink, &attempt).await,
        }
    }

    /// Reads and writes only the parts that hold these rows. `None` if that is not enough, or no cheaper.
    async fn rewrite_parts(
        &self,
        sink: &Sink,
        attempt: &mut Attempt<'_>,
        rows: &[SinkRow],
    ) -> Result<Option<Written>, Trouble> {
        let count = attempt.sent.len();
        let range_of =
            |row: &SinkRow| Buckets::around(bucket(&row.object.namespace, &row.object.name), count);
        let ranges = BTreeSet::from_iter(rows.iter().map(range_of));
        if ranges.len() * 2 > count.min(256) || attempt.sent.iter().any(String::is_empty) {
            return Ok(None);
        }
        let (start, mut changed) = (self.bus.last_sequence(Stream::Rows).await?, false);
        for buckets in ranges {
            let Some(operation) = self.replacement(attempt, buckets, start).await? else {
                return Ok(None);
            };
            let Some(written) = self.writer.call(attempt.cause, sink, operation).await? else {
                return Ok(None);
            };
            let first = usize::from(buckets.first) * count / 256;
            attempt
                .sent
                .iter_mut()
                .skip(first)
                .zip(written.parts)
                .for_each(|(old, new)| *old = new);
            changed |= written.changed;
        }
        Ok(Some(Written { changed, parts: attempt.sent.clone() }))
    }

    async fn compare(&self, sink: &Sink, attempt: &Attempt<'_>) -> Result<Step, Trouble> {
        let slices = if matches!(sink.connection.backend, Backend::Postgres(_)) {
            let tally = self
                .bus
                .newest::<RowsTallied>(&subject::tally(&token(&self.route.namespace)))
                .await?;
            slices_for(tally.map_or(0, |tally| tally.data.row_count()))
        } else {
            vec![Buckets::ALL]
        };
        let (start, mut all) = (self.bus.last_sequence(Stream::Rows).await?, Written::default());
        let mut slices = slices.into_iter();
        let mut next =
            self.replacement(attempt, slices.next().unwrap_or(Buckets::ALL), start).await?;
        while let Some(operation) = next {
            // The next slice is read while the sink takes this one.
            let ahead =
                OptionFuture::from(slices.next().map(|it| self.replacement(attempt, it, start)));
            let (written, ahead) =
                join(self.writer.call(attempt.cause, sink, operation), ahead).await;
            let written =
                written?.ok_or_else(|| Failure::lost_race("a newer export came first"))?;
            all = Written { changed: all.changed || written.changed, ..written };
            let Some(ahead) = ahead else { return Ok(Step::Compared(all, start)) };
            next = ahead?;
        }
        Ok(Step::Nothing)
    }

    /// `start` is a sequence that the rows had reached before this call. `None` if there is a newer
    /// declaration, or a newer plan, whose settling brings one.
    async fn replacement(
        &self,
        attempt: &Attempt<'_>,
        buckets: Buckets,
        start: u64,
    ) -> Result<Option<Operation>, BusError> {
        let namespace = &self.route.namespace;
        let Intent::Export { plan, held, .. } = &self.intent else { return Ok(None) };
        let entries = self.bus.all::<RowChanged>(filters_for(namespace, buckets)).await?;
        // Absence from the scan is proof only if the rows were complete all through it.
        if self.bus.newest_sequence(&subject::plan(&token(namespace))).await? != *plan {
            return Ok(None);
        }
        // These rows must not outrank a later declaration, which may be the Inventory's removal.
        if self.bus.newest_sequence(&self.route.subject()).await? != self.declaration {
            return Ok(None);
        }
        self.bus.confirm_epoch().await?;
        let as_of = entries.values().map(|entry| entry.sequence).fold(start, u64::max);
        let rows = entries.into_values().filter(|entry| entry.data.changed_at != Some(0));
        Ok(Some(Operation::Replace {
            inventory: self.inventory(attempt.sent.clone()),
            as_of: self.fence(as_of),
            buckets,
            rows: rows.map(|entry| self.sink_row(entry, held, u64::MAX)).collect(),
            held: held.clone(),
        }))
    }

    pub fn sink_row(
        &self,
        entry: Entry<RowChanged>,
        held: &BTreeSet<String>,
        compared_to: u64,
    ) -> SinkRow {
        let RowChanged { object, mut items, changed_at, mut dropped, held: unread, .. } =
            entry.data;
        let here = held.iter().map(|entry| split_held(entry));
        let here = here.filter(|(_, only_in)| only_in.is_none_or(|it| it == object.namespace));
        let held: BTreeSet<String> = here.map(|(target, _)| target.into()).chain(unread).collect();
        items.retain(|item| !held.contains(&item.target_name));
        dropped.retain(|_, at| at.unwrap_or(entry.sequence) > compared_to);
        let fence = self.fence(changed_at.unwrap_or(entry.sequence).min(entry.sequence));
        SinkRow { object, fence, items, held, dropped: dropped.into_keys().collect() }
    }

    fn inventory(&self, sent: Vec<String>) -> Inventory {
        let (generation, max_part_bytes) = match self.intent {
            Intent::Export { generation, max_part_bytes, .. } => (generation, max_part_bytes),
            Intent::Remove { .. } | Intent::Close => (0, 0),
        };
        let Route { namespace, inventory, .. } = &self.route;
        let namespace =
            cluster_inventory_of(namespace).map_or(namespace.as_str(), |_| "cluster").into();
        Inventory { namespace, name: inventory.clone(), generation, max_part_bytes, sent }
    }

    fn fence(&self, sequence: u64) -> Fence {
        Fence { epoch: self.bus.epoch(), sequence }
    }
}

/// Equal ranges that together hold every bucket once.
fn slices_for(rows: u64) -> Vec<Buckets> {
    let [small, large] = ROWS_PER_SLICE.map(|size| rows.div_ceil(size));
    let count = small.min(FEW_SLICES).max(large).clamp(1, MAX_SLICES).next_power_of_two();
    let ranges = (0..=u8::MAX).map(|bucket| Buckets::around(bucket, count.try_into().unwrap_or(1)));
    BTreeSet::from_iter(ranges).into_iter().collect()
}

fn filters_for(namespace: &str, buckets: Buckets) -> Vec<String> {
    if buckets == Buckets::ALL {
        return vec![row::all_of(namespace)];
    }
    let buckets = buckets.first..=buckets.last;
    buckets.map(|bucket| row::bucket_of(namespace, bucket)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_hold_every_bucket_once() {
        for (rows, count) in
            [(0, 1), (1000, 1), (1001, 2), (4200, 8), (60_000, 16), (100_000, 32), (u64::MAX, 256)]
        {
            let slices = slices_for(rows);
            let buckets: Vec<u8> =
                slices.iter().flat_map(|slice| slice.first..=slice.last).collect();
            assert_eq!((slices.len(), buckets), (count, (0..=u8::MAX).collect()), "{rows} rows");
        }
    }
}
