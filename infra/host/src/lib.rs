//! Runs functions in one process, fed from JetStream.
//!
//! | Outcome | On NATS |
//! |---|---|
//! | Done | ack |
//! | Retry | nak with a delay, without limit |
//! | Permanent failure, a panic, an unreadable event | a dead letter, then term |

mod again;
mod endpoints;
mod epoch;
mod invoke;
mod metrics;
mod nats_url;
mod session;
mod sinks;
mod spans;
mod worker;

use std::{sync::Arc, time::Duration};

pub use again::{AGAIN_LANE, current};
pub use async_nats::ServerAddr;
pub use endpoints::{Readiness, endpoints, serve_endpoints};
pub use invoke::invoke;
pub use metrics::Metrics;
pub use nats_url::{NatsUrl, Servers};
use purser_bus::{Bus, BusError};
use purser_function::Function;
pub use session::{Connection, Streams, connect, join};
pub use sinks::{CONSUMER_PREFIX as ROUTE_CONSUMER_PREFIX, Feeders};
pub use spans::Spans;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{again::Again, worker::Worker};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How long after a worker's death its events go to another.
    pub ack_wait: Duration,
    /// The longest wait between two attempts at an event.
    pub max_backoff: Duration,
}

#[derive(Clone)]
pub struct Host {
    pub bus: Bus,
    pub settings: Settings,
    pub metrics: Arc<Metrics>,
    /// Once this is cancelled, workers finish the batch in hand and take no other.
    pub stop: CancellationToken,
}

impl Host {
    /// Makes a function's consumers and feeds it from them until the host stops. Any number of
    /// processes may serve the same function.
    pub async fn serve(&self, function: Arc<dyn Function>) -> Result<(), BusError> {
        let manifest = function.manifest();
        let mut workers = JoinSet::new();
        for lane in manifest.lanes {
            let worker =
                Worker::for_lane(self.clone(), function.clone(), manifest.name, lane).await?;
            workers.spawn(worker.run());
        }
        let again = Arc::new(Again { function, bus: self.bus.clone() });
        let lane = again.lane();
        workers.spawn(Worker::for_lane(self.clone(), again, manifest.name, lane).await?.run());
        all_succeed(&mut workers).await
    }
}

/// Waits for every task, but only for the first failure.
pub async fn all_succeed(tasks: &mut JoinSet<Result<(), BusError>>) -> Result<(), BusError> {
    while let Some(ended) = tasks.join_next().await {
        ended.map_err(BusError::unavailable)??;
    }
    Ok(())
}
