//! Feeds functions from the simulated consumers, as `purser_host` does from JetStream's.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use purser_bus::{Bus, BusError};
use purser_events::{
    Event,
    export::{Intent, RouteDeclared},
    subject::{self, ANY},
};
use purser_function::{Delivery, Function, Handled, Lane, Outcome};
use purser_host::{Feeders, invoke};
use tokio::task::JoinSet;

use crate::{bus, port::Port};

#[derive(Clone)]
pub struct Host {
    pub port: Port,
    pub bus: Bus,
}

impl Host {
    pub async fn serve(&self, function: Arc<dyn Function>) {
        self.serve_from(function, 0).await;
    }

    /// Ends at the first error of the bus, as a session does.
    pub async fn serve_sinks(&self, feeders: Feeders) {
        tokio::select! {
            biased;
            () = self.serve(feeders.for_probes()) => {}
            _ = self.serve_routes(&feeders) => {}
        }
    }

    async fn serve_routes(&self, feeders: &Feeders) -> Result<(), BusError> {
        let mut routes = self.bus.follow::<RouteDeclared>(subject::route(ANY, ANY, ANY)).await?;
        let (mut workers, mut running) = (JoinSet::new(), BTreeMap::new());
        loop {
            let routes = routes.next().await?;
            for (_, closed) in routes.extract_if(.., |_, it| it.data.intent == Intent::Close) {
                feeders.forget_report(&closed).await?;
            }
            for route in routes.values() {
                let (host, sequence) = (self.clone(), route.sequence);
                running.entry(sequence).or_insert_with(|| {
                    let feeder = feeders.for_route(route.clone());
                    workers.spawn(async move { host.serve_from(feeder, sequence).await })
                });
            }
            let is_open = |sequence: u64| routes.values().any(|it| it.sequence == sequence);
            running.extract_if(.., |at, _| !is_open(*at)).for_each(|(_, worker)| worker.abort());
        }
    }

    async fn serve_from(&self, function: Arc<dyn Function>, first_sequence: u64) {
        let lanes = function.manifest().lanes;
        join_all(lanes.into_iter().map(|lane| self.work(&*function, lane, first_sequence))).await;
    }

    async fn work(&self, function: &dyn Function, lane: Lane, first_sequence: u64) {
        let (process, epoch, size) = (self.port.process, self.bus.epoch(), lane.batch);
        let name = format!("{}-{}-{first_sequence}", function.name(), lane.name);
        let label = format!("joins {name}");
        let join = move |world: &mut crate::World| {
            (world.streams.epoch == epoch)
                .then(|| world.streams.consumer(name, lane.filters, first_sequence))
        };
        let Some(consumer) = self.port.act(label, join).await else {
            return self.port.exit().await;
        };
        loop {
            let has_work = move |world: &crate::World| {
                world.streams.epoch == epoch
                    && world.streams.consumers[consumer].has_work(world.now())
            };
            let label = format!("pulls {}", lane.name);
            let pull = move |world: &mut crate::World| bus::pull(world, consumer, process, size);
            let messages = self.port.act_when(has_work, label, pull).await;
            let batch = Vec::from_iter(messages.iter().map(|message| Delivery {
                event: message.event().expect("only purser publishes"),
                sequence: message.sequence,
            }));
            let mut outcomes = Vec::new();
            for (delivery, handled) in batch.iter().zip(invoke(function, &batch).await) {
                outcomes.push((delivery.sequence, self.reply(function.name(), handled).await));
            }
            let settle = move |world: &mut crate::World| {
                if world.streams.epoch == epoch {
                    bus::settle(world, consumer, outcomes);
                }
            };
            self.port.act(format!("settles {}", lane.name), settle).await;
        }
    }

    async fn reply(&self, function: &str, Handled { outcome, replies }: Handled) -> Outcome {
        for reply in replies {
            self.bus.publish(&Event::new(function, reply), None).await?;
        }
        outcome
    }
}
