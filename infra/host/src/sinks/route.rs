//! Follows one route: which rows its sink is owed and when, and the report of how far it has got.

use std::{collections::BTreeMap, time::Duration};

use futures::future::try_join;
use purser_bus::{Bus, BusError, Entry};
use purser_events::{
    Data, Event, ObjectKey, clock,
    export::{Intent, RouteDeclared, RouteWritten},
    plan::cluster_inventory_of,
    row::{self, RowChanged},
    sink::{Backend, SinkRow},
};
use purser_function::{Delivery, Failure, Function, Handled, Lane, Manifest, Outcome, async_trait};
use purser_inventory_api::{kinds, metrics};
use tokio::sync::Mutex;

use super::{
    operations::{Attempt, Operations},
    report::{Served, Step},
    writer::{Sink, Trouble, Writer},
};

/// Forgetting what was applied only repeats messages.
const MAX_REMEMBERED: usize = 100_000;

pub struct RouteFeeder {
    to: Operations,
    /// A change of the sink or its Secrets brings a new declaration, and so a new feeder.
    sink: Mutex<Option<Sink>>,
    /// The fence of each row that this feeder has applied. A row comes again with every change of
    /// its object, and a topic cannot tell that it has it.
    applied: Mutex<BTreeMap<ObjectKey, u64>>,
}

impl RouteFeeder {
    pub fn new(writer: Writer, bus: Bus, declared: Entry<RouteDeclared>) -> Self {
        let RouteDeclared { route, intent } = declared.data;
        Self {
            to: Operations { writer, bus, route, intent, declaration: declared.sequence },
            sink: Mutex::default(),
            applied: Mutex::default(),
        }
    }

    pub fn lane(&self) -> Lane {
        let mut filters = vec![self.to.route.subject()];
        if matches!(self.to.intent, Intent::Export { .. }) {
            filters.push(row::all_of(&self.to.route.namespace));
        }
        Lane { name: "routes", filters, batch: 500 }
    }

    async fn feed(&self, cause: &Event, batch: &[Delivery]) -> Outcome {
        let (Intent::Export { inputs, .. } | Intent::Remove { inputs }) = &self.to.intent else {
            return Ok(());
        };
        let served = Served { route: &self.to.route, declaration: self.to.declaration, inputs };
        let mut overtaken = false;
        loop {
            let (declared, mut stored) = try_join(
                self.to.bus.newest_sequence(&self.to.route.subject()),
                self.to.bus.newest::<RouteWritten>(&self.to.route.written_subject()),
            )
            .await?;
            if declared != self.to.declaration {
                return Ok(());
            }
            let last = stored.as_ref().map(|stored| &stored.data);
            let current = last.filter(|last| last.declaration == self.to.declaration && !overtaken);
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
        self.to
            .bus
            .publish(&Event::new(self.to.writer.name, report), Some(Entry::sequence_of(stored)))
            .await
    }

    /// How long a Scope's pause between writes still lasts.
    fn rest_of_pause(&self, last: Option<&RouteWritten>) -> Option<Duration> {
        let Intent::Export { pause_ms: Some(pause), .. } = self.to.intent else { return None };
        let since = clock::now().duration_since(last?.changed_at?).try_into().ok()?;
        // The time of the last change has lost its fraction of a second.
        (Duration::from_millis(pause) + Duration::from_secs(1)).checked_sub(since)
    }

    async fn debounce(&self, rest: Duration, report: Option<&Entry<RouteWritten>>) -> Outcome {
        if let Some(stored) = report.filter(|stored| !stored.data.debounced) {
            let debounced = RouteWritten { debounced: true, ..stored.data.clone() };
            self.publish(debounced, report).await?;
        }
        let kind = cluster_inventory_of(&self.to.route.namespace)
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
        let Intent::Export { pause_ms: Some(_), .. } = self.to.intent else { return Ok(false) };
        let rows = row::all_of(&self.to.route.namespace);
        let newest = self.to.bus.newest_sequence(&rows).await?;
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
            None => self.to.writer.open(&self.to.route.sink).await?,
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
        let step = self.to.write(&sink, attempt).await?;
        *cached = Some(sink);
        Ok(step)
    }

    async fn rows_changed_after(&self, sequence: u64, batch: &[Delivery]) -> Vec<SinkRow> {
        let Intent::Export { plan, held, .. } = &self.to.intent else { return Vec::new() };
        let applied = self.applied.lock().await;
        let known =
            |row: &RowChanged| applied.get(&row.object).map_or(sequence, |at| sequence.max(*at));
        let mut newest = BTreeMap::new();
        let mut in_order: Vec<_> = batch.iter().collect();
        in_order.sort_by_key(|delivery| delivery.sequence);
        for delivery in in_order {
            if let Data::RowChanged(row) = &delivery.event.data
                && row.origin.epoch == self.to.bus.epoch()
                && row.origin.plan <= *plan
                && row.changed_at.unwrap_or(delivery.sequence) > known(row)
            {
                newest
                    .insert(&row.object, Entry { sequence: delivery.sequence, data: row.clone() });
            }
        }
        let each = newest.into_values().map(|entry| (known(&entry.data), entry));
        each.map(|(known, entry)| self.to.sink_row(entry, held, known)).collect()
    }
}

#[async_trait]
impl Function for RouteFeeder {
    fn manifest(&self) -> Manifest {
        Manifest { name: self.to.writer.name, watches: Vec::new(), lanes: vec![self.lane()] }
    }

    async fn handle(&self, batch: &[Delivery]) -> Vec<Handled> {
        let Some(first) = batch.first() else { return Vec::new() };
        vec![self.feed(&first.event, batch).await.into(); batch.len()]
    }
}
