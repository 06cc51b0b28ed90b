//! Metrics that repeat the state of the cluster and the bus.
//!
//! They are read afresh, so they are right whichever host runs the functions. One process keeps
//! them: the one that holds the watcher's Lease.

mod backups;
mod bus;
mod histories;
mod inventories;
mod page;
mod series;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use prometheus_client::registry::Registry;
use purser_backup_api::Snapshot;
use purser_reconcile::{Quiet, World};

use crate::page::{Page, Source};

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
/// A refresh that fails has often waited for a time-out, which is no work.
const LONGEST_PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(120);
/// How many times longer the pause is than the refresh before it.
const REST: u32 = 20;

#[derive(Default)]
pub struct Metrics(Arc<Page>);

impl Metrics {
    pub fn register(&self, root: &mut Registry) {
        root.register_collector(Box::new(self.0.clone()));
    }

    /// Refreshes the series until it is dropped, and then removes them.
    pub async fn keep(&self, world: &World, has_backups: bool) -> Infallible {
        tokio::select! {
            never = self.follow(Source::Bus, world) => never,
            never = self.follow(Source::Inventories, world) => never,
            never = self.follow(Source::Backups, world), if has_backups => never,
        }
    }

    async fn follow(&self, source: Source, world: &World) -> Infallible {
        let (section, mut quiet) = (self.0.open(source), Quiet::default());
        loop {
            let start = Instant::now();
            let result = match source {
                Source::Bus => Some(bus::read(&world.bus).await),
                Source::Inventories => Some(inventories::read(world).await),
                Source::Backups => {
                    quiet
                        .unless_unchanged::<Snapshot, _, _>(world, backups::read(&world.cluster))
                        .await
                }
            };
            let mut pause = start.elapsed().saturating_mul(REST).max(SHORTEST_PAUSE);
            match result {
                None => {}
                Some(Ok(series)) => section.show(series),
                Some(Err(error)) => {
                    tracing::warn!(source = source.name(), %error, "metrics are out of date");
                    section.note_failure();
                    pause = pause.min(LONGEST_PAUSE_AFTER_FAILURE);
                }
            }
            tokio::time::sleep(pause).await;
        }
    }
}
