//! Has the sink writer test connections.

use std::time::Instant;

use futures::future::join_all;
use purser_bus::{Bus, Entry};
use purser_events::{
    Data, Event,
    export::ProbeFinished,
    sink::Operation,
    subject::{self, ANY, key_token},
};
use purser_function::{Delivery, Failure, Function, Handled, Lane, Manifest, Outcome, async_trait};

use super::writer::{Trouble, Writer};

pub struct ProbeFeeder {
    writer: Writer,
    bus: Bus,
}

impl ProbeFeeder {
    pub fn new(writer: Writer, bus: Bus) -> Self {
        Self { writer, bus }
    }

    /// A sink's own probe that fails is retried like any event, which is how a sink recovers by itself.
    async fn probe(&self, delivery: &Delivery) -> Outcome {
        let Data::ProbeRequested(request) = &delivery.event.data else {
            return Err(Failure::permanent("not a request for a probe"));
        };
        let subject = subject::probed(&key_token(&request.asker));
        let last = self.bus.newest::<ProbeFinished>(&subject).await?;
        // The copy that passed has acknowledged the request, so no retry would undo a failure.
        if last.as_ref().is_some_and(|Entry { data, .. }| {
            (data.request, &data.inputs, &data.failure)
                == (delivery.sequence, &request.inputs, &None)
        }) {
            return Ok(());
        }
        // An answer from before a wipe may name any sequence, so the later request must be there.
        if last.as_ref().is_some_and(|last| last.data.request > delivery.sequence)
            && self.bus.newest_sequence(&subject::probe(&key_token(&request.asker))).await?
                > delivery.sequence
        {
            return Ok(());
        }
        let mut start = Instant::now();
        let attempt = async {
            let sink = self.writer.open(&request.sink).await?;
            start = Instant::now();
            self.writer.call(&delivery.event, &sink, Operation::Probe).await
        };
        let failure = match attempt.await {
            Ok(_) => None,
            Err(Trouble::Sink(failure)) => Some(failure),
            Err(Trouble::Ours(failure)) => return Err(failure),
        };
        let finished = ProbeFinished {
            asker: request.asker.clone(),
            latency_ms: start.elapsed().as_millis().try_into().unwrap_or(u32::MAX),
            inputs: request.inputs.clone(),
            request: delivery.sequence,
            failure: failure.clone(),
        };
        if last.as_ref().is_none_or(|last| {
            (last.data.request, &last.data.inputs, &last.data.failure)
                != (finished.request, &finished.inputs, &failure)
        }) {
            let replaces = Entry::sequence_of(last.as_ref());
            self.bus.publish(&Event::new(self.writer.name, finished), Some(replaces)).await?;
        }
        failure
            .filter(|_| request.asker == request.sink.key)
            .map_or(Ok(()), |failure| Err(Failure::retry(failure.message)))
    }
}

#[async_trait]
impl Function for ProbeFeeder {
    fn manifest(&self) -> Manifest {
        let lane = Lane { name: "probes", filters: vec![subject::probe(ANY)], batch: 1 };
        Manifest { name: self.writer.name, watches: Vec::new(), lanes: vec![lane] }
    }

    async fn handle(&self, batch: &[Delivery]) -> Vec<Handled> {
        let outcomes = join_all(batch.iter().map(|delivery| self.probe(delivery))).await;
        outcomes.into_iter().map(Handled::from).collect()
    }
}
