//! The feeder of connection tests, given one request twice.

use std::sync::Arc;

use purser_events::{
    Event,
    export::{ProbeFinished, ProbeRequested, SinkUse},
    subject::{self, key_token},
};
use purser_function::Delivery;
use purser_host::Feeders;
use purser_inventory_api::{Install, kinds};
use purser_reconcile::{Cluster, World};
use purser_sink_writers::{Settings, SinkWriters};
use purser_tests::*;

use crate::support::new_bus;

#[tokio::test]
async fn a_request_that_has_passed_cannot_fail_when_it_is_delivered_again() {
    let stack = TestStack::start(&[Part::Crds, Part::Nats]).await;
    let bus = new_bus(&stack).await;
    let world = World { cluster: Cluster::new(stack.cluster().client()), bus: bus.clone() };
    let writers = Arc::new(SinkWriters::new(Settings::default()));
    let feeder = Feeders::new(writers, world, Install::default()).for_probes();

    // It does not exist, so every probe that is made fails.
    let sink = SinkUse { key: kinds::key(kinds::SINKS[0], "shop", "gone"), home: String::new() };
    let (asker, inputs) = (sink.key.clone(), "1".to_owned());
    let answers = subject::probed(&key_token(&asker));
    let request = ProbeRequested { asker: asker.clone(), sink, inputs: inputs.clone() };
    let event = Event::new("test", request);
    let deliver = async |sequence| {
        let handled = feeder.handle(&[Delivery { event: event.clone(), sequence }]).await;
        let answer = bus.newest::<ProbeFinished>(&answers).await.must().unwrap().data;
        (handled[0].outcome.is_ok(), answer.request, answer.failure.is_none())
    };

    let first = bus.publish(&event, None).await.must();
    let passed = ProbeFinished { asker, latency_ms: 1, inputs, request: first, failure: None };
    bus.publish(&Event::new("test", passed), None).await.must();
    assert_eq!(deliver(first).await, (true, first, true));

    let second = bus.publish(&event, None).await.must();
    assert_eq!(deliver(second).await, (false, second, false));
}
