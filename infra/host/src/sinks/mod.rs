//! Feeds the sink writer.
//!
//! A sink writer needs only its sink, so the host gathers the rows and the credentials for it.
//! Each route has a consumer of its own, and a dead sink delays no other.

mod feeders;
mod operations;
mod probes;
mod report;
mod route;
mod writer;

use std::{collections::BTreeMap, sync::Arc};

use futures::{TryStreamExt, future::try_join_all};
use purser_bus::{BusError, Entry};
use purser_events::{
    Stream,
    export::{Intent, RouteDeclared},
    subject::{self, ANY},
};
use purser_function::{Function, Manifest};
use purser_inventory_api::Install;
use purser_reconcile::{Cluster, World};
use tokio::task::{AbortHandle, JoinSet};

pub use self::feeders::Feeders;
use crate::{Host, all_succeed, worker::Worker};

/// Each has a worker of its own, so that a silent sink delays the probe of no other.
const PROBES_AT_ONCE: usize = 16;
/// A route's consumer is named by this and the sequence of its declaration.
pub const CONSUMER_PREFIX: &str = "route-";

impl Host {
    /// Serves probes and routes with `writer` until the host stops.
    pub async fn serve_sinks(
        &self,
        writer: Arc<dyn Function>,
        cluster: Cluster,
        install: Install,
    ) -> Result<(), BusError> {
        let feeders = Feeders::new(writer, World { cluster, bus: self.bus.clone() }, install);
        let prober = feeders.for_probes();
        let probes = try_join_all((0..PROBES_AT_ONCE).map(|_| self.serve(prober.clone())));
        tokio::try_join!(probes, self.serve_routes(&feeders)).map(drop)
    }

    async fn serve_routes(&self, feeders: &Feeders) -> Result<(), BusError> {
        let mut routes = self.bus.follow::<RouteDeclared>(subject::route(ANY, ANY, ANY)).await?;
        let mut workers = JoinSet::new();
        // By the sequence of the declaration, which also names the consumer.
        let mut running: BTreeMap<u64, AbortHandle> = BTreeMap::new();
        while let Some(routes) = self.stop.run_until_cancelled(routes.next()).await {
            let routes = routes?;
            let newest = routes.values().map(|route| route.sequence).max().unwrap_or_default();
            for (_, closed) in routes.extract_if(.., |_, route| route.data.intent == Intent::Close)
            {
                feeders.forget_report(&closed).await?;
            }
            let open: BTreeMap<_, _> =
                routes.values().map(|route| (route.sequence, route)).collect();
            for (_, superseded) in
                running.extract_if(.., |sequence, _| !open.contains_key(sequence))
            {
                superseded.abort();
            }
            self.remove_consumers(|sequence| sequence <= newest && !open.contains_key(&sequence))
                .await?;
            for (sequence, route) in open {
                running.entry(sequence).or_insert_with(|| {
                    workers.spawn(self.clone().serve_route(feeders.clone(), route.clone()))
                });
            }
            while workers.try_join_next().is_some() {}
        }
        all_succeed(&mut workers).await
    }

    /// The consumer starts at the declaration. Earlier rows are covered by the whole comparison
    /// with which every declaration begins.
    async fn serve_route(
        self,
        feeders: Feeders,
        declared: Entry<RouteDeclared>,
    ) -> Result<(), BusError> {
        let sequence = declared.sequence;
        let feeder = feeders.for_route(declared);
        let Manifest { name: writer, mut lanes, .. } = feeder.manifest();
        let Some(lane) = lanes.pop() else { return Ok(()) };
        while !self.stop.is_cancelled() {
            let served = async {
                let name = format!("{CONSUMER_PREFIX}{sequence}");
                let (host, lane) = (self.clone(), lane.clone());
                Worker::for_sink(host, feeder.clone(), writer, lane, name, sequence)
                    .await?
                    .run()
                    .await
            };
            // Another process removes the consumer when it hears of a newer declaration first.
            if let Err(error) = served.await {
                tracing::warn!(%error, sequence, "a route's consumer failed");
                self.stop.run_until_cancelled(tokio::time::sleep(self.settings.ack_wait)).await;
            }
        }
        Ok(())
    }

    async fn remove_consumers(&self, is_over: impl Fn(u64) -> bool) -> Result<(), BusError> {
        let rows = self.bus.jetstream().get_stream_no_info(Stream::Rows.name()).await;
        let rows = rows.map_err(BusError::unavailable)?;
        let names: Vec<String> =
            rows.consumer_names().try_collect().await.map_err(BusError::unavailable)?;
        for name in names {
            let sequence = name.strip_prefix(CONSUMER_PREFIX).and_then(|rest| rest.parse().ok());
            if sequence.is_some_and(&is_over) {
                // Another process may have been quicker; else the next change tries again.
                _ = rows.delete_consumer(&name).await;
            }
        }
        Ok(())
    }
}
