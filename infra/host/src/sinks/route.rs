//! Turns the rows on one route into operations on its sink.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use purser_bus::{Bus, BusError, Entry};
use purser_events::{
    Data, Event, ObjectKey, Stream, clock,
    export::{Intent, Route, RouteDeclared, RouteWritten},
    plan::cluster_inventory_of,
    row::{RowChanged, RowsTallied, bucket, bucket_token},
    sink::{Backend, Buckets, Fence, Inventory, Operation, SinkRow, split_held},
    subject::{self, ANY, token},
};
use purser_function::{Delivery, Failure, Function, Handled, Lane, Manifest, Outcome, async_trait};
use purser_inventory_api::{kinds, metrics};
use tokio::sync::Mutex;

use super::{
    report::{Served, Step},
    writer::{Sink, Trouble, Writer, Written},
};

/// A database is compared in slices of about this many rows, to spare memory.
const ROWS_PER_SLICE: u64 = 5000;
/// Each slice costs the database a pass over the inventory, so their number must not grow with it.
const MAX_SLICES: u64 = 32;
/// Forgetting what was applied only repeats messages.
const MAX_REMEMBERED: usize = 100_000;

pub struct RouteFeeder {
    writer: Writer,
    bus: Bus,
    route: Route,
    intent: Intent,
    declaration: u64,
    /// A change of the sink or its Secrets brings a new declaration, and so a new feeder.
    sink: Mutex<Option<Sink>>,
    /// The fence of each row that this feeder has applied. A row comes again with every change of
    /// its object, and a topic cannot tell that it has it.
    applied: Mutex<BTreeMap<ObjectKey, u64>>,
}

/// One go at a batch.
struct Attempt<'a> {
    cause: &'a Event,
    /// The batch's rows that the last comparison did not cover.
    rows: Vec<SinkRow>,
    /// At the start, and after any failure.
    owes_comparison: bool,
    sent: Vec<String>,
}

/// How the replacing of some buckets ended.
enum Replaced {
    Done(Written),
    NeedsAll,
    /// There is a newer plan, whose settling brings a new declaration.
    Superseded,
}

impl RouteFeeder {
    pub fn new(writer: Writer, bus: Bus, declared: Entry<RouteDeclared>) -> Self {
        let RouteDeclared { route, intent } = declared.data;
        Self {
            writer,
            bus,
            route,
            intent,
            declaration: declared.sequence,
            sink: Mutex::default(),
            applied: Mutex::default(),
        }
    }

    pub fn lane(&self) -> Lane {
        let mut filters = vec![self.route.subject()];
        if matches!(self.intent, Intent::Export { .. }) {
            filters.push(subject::row(&token(&self.route.namespace), ANY, ANY));
        }
        Lane { name: "routes", filters, batch: 500 }
    }

    async fn feed(&self, cause: &Event, batch: &[Delivery]) -> Outcome {
        let (Intent::Export { inputs, .. } | Intent::Remove { inputs }) = &self.intent else {
            return Ok(());
        };
        let served = Served { route: &self.route, declaration: self.declaration, inputs };
        let mut overtaken = false;
        loop {
            if self.bus.newest_sequence(&self.route.subject()).await? != self.declaration {
                return Ok(());
            }
            let mut stored = self.bus.newest::<RouteWritten>(&self.route.written_subject()).await?;
            let last = stored.as_ref().map(|stored| &stored.data);
            let current = last.filter(|last| last.declaration == self.declaration && !overtaken);
            let compared_to = current.map_or(0, |last| last.compared_to);
            let rows = self.rows_changed_after(compared_to, batch).await;
            if compared_to > 0 && rows.is_empty() {
                return Ok(());
            }
            if let Some(rest) = self.rest_of_pause(last) {
                return self.debounce(rest, stored.as_ref().filter(|_| current.is_some())).await;
            }
            let owes_comparison = compared_to == 0 || self.has_backlog(last, batch).await?;
            let fences =
                Vec::from_iter(rows.iter().map(|it| (it.object.clone(), it.fence.sequence)));
            let attempt =
                Attempt { cause, rows, owes_comparison, sent: served.sent(last, overtaken) };
            let attempt = self.attempt(attempt, &mut stored).await;
            let last = stored.as_ref().map(|stored| &stored.data);
            let published =
                match served.report(last, &attempt, clock::now()).filter(|it| Some(it) != last) {
                    Some(report) => self.publish(report, stored.as_ref()).await,
                    None => Ok(0),
                };
            if let (Ok(Step::Applied(_)), Ok(_)) = (&attempt, &published) {
                self.remember(fences).await;
            }
            return match (attempt, published) {
                (Err(Trouble::Ours(failure)), _) => Err(failure),
                (Err(Trouble::Sink(failure)), _) => Err(Failure::retry(failure.message)),
                (Ok(Step::Applied(written)), Err(BusError::Conflict(_)))
                    if written.parts.is_empty() =>
                {
                    Ok(())
                }
                // Another worker finished first. If it found nothing to change it left no fence,
                // so what we wrote may be older than what it saw.
                (
                    Ok(Step::Applied(written) | Step::Compared(written, _)),
                    Err(BusError::Conflict(_)),
                ) if written.changed => {
                    overtaken = true;
                    continue;
                }
                (Ok(_), published) => Ok(published.map(drop)?),
            };
        }
    }

    async fn remember(&self, fences: Vec<(ObjectKey, u64)>) {
        let mut applied = self.applied.lock().await;
        if applied.len() > MAX_REMEMBERED {
            applied.clear();
        }
        applied.extend(fences);
    }

    async fn publish(
        &self,
        report: RouteWritten,
        stored: Option<&Entry<RouteWritten>>,
    ) -> Result<u64, BusError> {
        self.bus
            .publish(&Event::new(self.writer.name, report), Some(Entry::sequence_of(stored)))
            .await
    }

    /// How long a Scope's pause between writes still lasts.
    fn rest_of_pause(&self, last: Option<&RouteWritten>) -> Option<Duration> {
        let Intent::Export { pause_ms: Some(pause), .. } = self.intent else { return None };
        let since = clock::now().duration_since(last?.changed_at?).try_into().ok()?;
        // The time of the last change has lost its fraction of a second.
        (Duration::from_millis(pause) + Duration::from_secs(1)).checked_sub(since)
    }

    async fn debounce(&self, rest: Duration, report: Option<&Entry<RouteWritten>>) -> Outcome {
        if let Some(stored) = report.filter(|stored| !stored.data.debounced) {
            let debounced = RouteWritten { debounced: true, ..stored.data.clone() };
            self.publish(debounced, report).await?;
        }
        let kind = cluster_inventory_of(&self.route.namespace)
            .map_or(kinds::INVENTORY, |_| kinds::CLUSTER_INVENTORY);
        metrics::note_debounce(kind.kind);
        Err(Failure::retry_after(rest, "waiting out the Scope's minExportInterval"))
    }

    /// Under a pause each write must take in all that has changed, or a backlog would only grow.
    async fn has_backlog(
        &self,
        last: Option<&RouteWritten>,
        batch: &[Delivery],
    ) -> Result<bool, BusError> {
        let Intent::Export { pause_ms: Some(_), .. } = self.intent else { return Ok(false) };
        let rows = subject::row(&token(&self.route.namespace), ANY, ANY);
        let newest = self.bus.newest_sequence(&rows).await?;
        Ok(last.is_some_and(|last| last.debounced) || batch.iter().all(|it| it.sequence < newest))
    }

    async fn attempt(
        &self,
        attempt: Attempt<'_>,
        stored: &mut Option<Entry<RouteWritten>>,
    ) -> Result<Step, Trouble> {
        let mut cached = self.sink.lock().await;
        let sink = match cached.take() {
            Some(sink) => sink,
            None => self.writer.open(&self.route.sink).await?,
        };
        let backend = &sink.connection.backend;
        // Only the report knows what a topic was last sent, so it is put in doubt first.
        if let Some(Entry { data, .. }) = stored.as_ref()
            && matches!(backend, Backend::Kafka(_) | Backend::Nats(_))
            && !(backend.takes_rows() || data.inputs.is_empty())
        {
            let data = RouteWritten { inputs: String::new(), ..data.clone() };
            *stored =
                Some(Entry { sequence: self.publish(data.clone(), stored.as_ref()).await?, data });
        }
        let step = self.write(&sink, attempt).await?;
        *cached = Some(sink);
        Ok(step)
    }

    async fn write(&self, sink: &Sink, mut attempt: Attempt<'_>) -> Result<Step, Trouble> {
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
            let Replaced::Done(written) = self.replace(sink, attempt, buckets, start).await? else {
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
        for buckets in slices {
            match self.replace(sink, attempt, buckets, start).await? {
                Replaced::Done(written) => {
                    all = Written { changed: all.changed || written.changed, ..written }
                }
                Replaced::NeedsAll => {
                    return Err(Failure::lost_race("a newer export came first").into());
                }
                Replaced::Superseded => return Ok(Step::Nothing),
            }
        }
        Ok(Step::Compared(all, start))
    }

    /// `start` is a sequence that the rows had reached before this call.
    async fn replace(
        &self,
        sink: &Sink,
        attempt: &Attempt<'_>,
        buckets: Buckets,
        start: u64,
    ) -> Result<Replaced, Trouble> {
        let namespace = token(&self.route.namespace);
        let Intent::Export { plan, held, .. } = &self.intent else {
            return Ok(Replaced::Superseded);
        };
        let entries = self.bus.all::<RowChanged>(filters_for(&namespace, buckets)).await?;
        // Absence from the scan is proof only if the rows were complete all through it.
        if self.bus.newest_sequence(&subject::plan(&namespace)).await? != *plan {
            return Ok(Replaced::Superseded);
        }
        self.bus.confirm_epoch().await?;
        let as_of = entries.values().map(|entry| entry.sequence).fold(start, u64::max);
        let rows = entries.into_values().filter(|entry| entry.data.changed_at != Some(0));
        let operation = Operation::Replace {
            inventory: self.inventory(attempt.sent.clone()),
            as_of: self.fence(as_of),
            buckets,
            rows: rows.map(|entry| self.sink_row(entry, held, u64::MAX)).collect(),
            held: held.clone(),
        };
        Ok(self
            .writer
            .call(attempt.cause, sink, operation)
            .await?
            .map_or(Replaced::NeedsAll, Replaced::Done))
    }

    async fn rows_changed_after(&self, sequence: u64, batch: &[Delivery]) -> Vec<SinkRow> {
        let Intent::Export { plan, held, .. } = &self.intent else { return Vec::new() };
        let applied = self.applied.lock().await;
        let known =
            |row: &RowChanged| applied.get(&row.object).map_or(sequence, |at| sequence.max(*at));
        let mut newest = BTreeMap::new();
        let mut in_order: Vec<_> = batch.iter().collect();
        in_order.sort_by_key(|delivery| delivery.sequence);
        for delivery in in_order {
            if let Data::RowChanged(row) = &delivery.event.data
                && row.origin.plan <= *plan
                && row.changed_at.unwrap_or(delivery.sequence) > known(row)
            {
                newest
                    .insert(&row.object, Entry { sequence: delivery.sequence, data: row.clone() });
            }
        }
        let each = newest.into_values().map(|entry| (known(&entry.data), entry));
        each.map(|(known, entry)| self.sink_row(entry, held, known)).collect()
    }

    fn sink_row(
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
        let fence = self.fence(changed_at.unwrap_or(entry.sequence));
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

#[async_trait]
impl Function for RouteFeeder {
    fn manifest(&self) -> Manifest {
        Manifest { name: self.writer.name, watches: Vec::new(), lanes: vec![self.lane()] }
    }

    async fn handle(&self, batch: &[Delivery]) -> Vec<Handled> {
        let Some(first) = batch.first() else { return Vec::new() };
        vec![self.feed(&first.event, batch).await.into(); batch.len()]
    }
}

/// Equal ranges that together hold every bucket once.
fn slices_for(rows: u64) -> Vec<Buckets> {
    let count = rows.div_ceil(ROWS_PER_SLICE).clamp(1, MAX_SLICES).next_power_of_two();
    let ranges = (0..=u8::MAX).map(|bucket| Buckets::around(bucket, count.try_into().unwrap_or(1)));
    BTreeSet::from_iter(ranges).into_iter().collect()
}

fn filters_for(namespace: &str, buckets: Buckets) -> Vec<String> {
    if buckets == Buckets::ALL {
        return vec![subject::row(namespace, ANY, ANY)];
    }
    let buckets = buckets.first..=buckets.last;
    buckets.map(|bucket| subject::row(namespace, &bucket_token(bucket), ANY)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_hold_every_bucket_once() {
        for (rows, count) in [(0, 1), (5000, 1), (5001, 2), (21_000, 8), (u64::MAX, 32)] {
            let slices = slices_for(rows);
            let buckets: Vec<u8> =
                slices.iter().flat_map(|slice| slice.first..=slice.last).collect();
            assert_eq!((slices.len(), buckets), (count, (0..=u8::MAX).collect()), "{rows} rows");
        }
    }
}
