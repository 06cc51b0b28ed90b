//! Feeds one lane of one function, and turns outcomes into acknowledgements.

use std::{sync::Arc, time::Duration};

use async_nats::jetstream::{
    AckKind, Message,
    consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
};
use futures::{StreamExt, future::join_all};
use purser_bus::{BusError, within_span};
use purser_events::{Body, Data, DeadLettered, Event, Stream};
use purser_function::{Delivery, Failure, Function, Handled, Lane};
use serde_json::value::to_raw_value;
use tokio::time::Instant;

use crate::{Host, invoke::invoke};

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const POLL: Duration = Duration::from_secs(20);
/// The server confirms a consumer that another worker is still making, and refuses its pulls until
/// that is done. So for this long, a failed pull is repeated if the consumer exists.
const WARM_UP: Duration = Duration::from_secs(20);
const WARM_UP_PAUSE: Duration = Duration::from_millis(50);
/// Events that wait for a retry count as unacknowledged. This many may, before a lane stalls.
const MAX_WAITING: i64 = 100_000;
const MAX_ERROR_BYTES: usize = 4096;

pub struct Worker {
    host: Host,
    function: Arc<dyn Function>,
    name: &'static str,
    lane: Lane,
    consumer: PullConsumer,
    /// All events of the lane go to one place, so a failure of one foretells that of the next.
    shares_fate: bool,
}

impl Worker {
    pub async fn for_lane(
        host: Host,
        function: Arc<dyn Function>,
        name: &'static str,
        lane: Lane,
    ) -> Result<Self, BusError> {
        let config = pull::Config {
            durable_name: Some(format!("{name}-{}", lane.name)),
            max_ack_pending: MAX_WAITING,
            ..Default::default()
        };
        let consumer = ensure_consumer(&host, &lane, config).await?;
        Ok(Self { host, function, name, lane, consumer, shares_fate: false })
    }

    /// A worker for one sink. Behind a dead sink, rows stay in their stream, where each replaces
    /// its predecessor, and the lane as a whole backs off.
    pub async fn for_sink(
        host: Host,
        function: Arc<dyn Function>,
        name: &'static str,
        lane: Lane,
        consumer_name: String,
        start_sequence: u64,
    ) -> Result<Self, BusError> {
        let config = pull::Config {
            durable_name: Some(consumer_name),
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence },
            max_ack_pending: i64::try_from(lane.batch * 4).unwrap_or(MAX_WAITING),
            ..Default::default()
        };
        let consumer = ensure_consumer(&host, &lane, config).await?;
        Ok(Self { host, function, name, lane, consumer, shares_fate: true })
    }

    pub async fn run(self) -> Result<(), BusError> {
        let (mut failed_batches, warm_at) = (0_u32, Instant::now() + WARM_UP);
        loop {
            let next = async {
                if failed_batches > 0 {
                    tokio::time::sleep(backoff(failed_batches, self.host.settings.max_backoff))
                        .await;
                }
                self.next_batch(warm_at).await
            };
            let Some(messages) = self.host.stop.run_until_cancelled(next).await else {
                return Ok(());
            };
            let messages = messages?;
            let all_done = tokio::select! {
                all_done = self.process(&messages) => all_done,
                error = self.keep_in_progress(&messages) => return Err(error),
            };
            failed_batches =
                if all_done || !self.shares_fate { 0 } else { failed_batches.saturating_add(1) };
        }
    }

    /// Waits for one message, then takes whatever else is ready. Nothing is fetched ahead, so no
    /// event's deadline runs while it sits in a buffer.
    async fn next_batch(&self, warm_at: Instant) -> Result<Vec<Message>, BusError> {
        loop {
            let first = self.consumer.batch().max_messages(1).expires(POLL).messages().await;
            let mut messages = match drain(first.map_err(BusError::unavailable)?).await {
                Err(_) if Instant::now() < warm_at => {
                    tokio::time::sleep(WARM_UP_PAUSE).await;
                    Vec::new()
                }
                pulled => pulled?,
            };
            let Some(first) = messages.first() else {
                // A pull from a consumer that is gone may just time out.
                self.consumer.get_info().await.map_err(BusError::unavailable)?;
                continue;
            };
            let more_ready = first.info().is_ok_and(|info| info.pending > 0 || info.delivered > 1);
            if more_ready && self.lane.batch > 1 {
                let rest = self.consumer.fetch().max_messages(self.lane.batch - 1).messages();
                let rest = async { drain(rest.await.map_err(BusError::unavailable)?).await };
                messages.extend(
                    tokio::time::timeout(POLL, rest).await.map_err(BusError::unavailable)??,
                );
            }
            return Ok(messages);
        }
    }

    async fn keep_in_progress(&self, messages: &[Message]) -> BusError {
        loop {
            tokio::time::sleep(self.host.settings.ack_wait / 3).await;
            for message in messages {
                if let Err(error) = message.ack_with(AckKind::Progress).await {
                    return BusError::unavailable(error);
                }
            }
        }
    }

    /// Says whether no event needs a retry.
    async fn process(&self, messages: &[Message]) -> bool {
        let (mut readable, mut batch, mut results) = (Vec::new(), Vec::new(), Vec::new());
        for message in messages {
            match Event::decode(&message.payload) {
                Ok(event) => {
                    // The stream copies what is published, and a timer that fires is not.
                    if matches!(event.data, Data::TimerDue(_)) && position(message).1 == 1 {
                        self.host.bus.archive(&message.subject, message.payload.clone()).await;
                    }
                    readable.push(message);
                    batch.push(Delivery { event, sequence: position(message).0 });
                }
                Err(error) => results.push((message, None, Failure::permanent(error).into())),
            }
        }
        let (started, start) = (Instant::now(), jiff::Timestamp::now());
        let handled = invoke(&*self.function, &batch).await;
        self.host.metrics.observe_batch(self.name, self.lane.name, started.elapsed());
        for ((message, delivery), handled) in readable.into_iter().zip(&batch).zip(handled) {
            let attempt = position(message).1;
            let error = match &handled.outcome {
                Ok(()) => Some(None),
                Err(Failure::Permanent { cause }) => Some(Some(cause.as_str())),
                // A newer event may replace this one, and what it wrote needs its parent span.
                Err(Failure::Retry { cause, after }) if attempt == 1 => {
                    Some(after.is_none().then_some(cause.as_str()))
                }
                Err(Failure::Retry { .. }) => None,
            };
            if let Some(error) = error {
                self.host.metrics.record_attempt(
                    self.name,
                    (&delivery.event, attempt),
                    start,
                    error,
                );
            }
            results.push((message, Some(&delivery.event), handled));
        }
        let settling = results
            .into_iter()
            .map(|(message, event, handled)| self.settle(message, event, handled));
        join_all(settling).await.into_iter().all(|finished| finished)
    }

    /// Says whether the event is finished with.
    async fn settle(&self, message: &Message, event: Option<&Event>, handled: Handled) -> bool {
        let event_id = event.map_or("", |it| &it.id);
        let (function, subject, attempt) =
            (self.name, message.subject.as_str(), position(message).1);
        let publishing = self.publish_results(message, handled);
        let published = match event {
            Some(event) => within_span(event.span_in(function), publishing).await,
            None => publishing.await,
        };
        let (outcome, ack) = match published {
            Ok(()) => {
                tracing::debug!(function, event_id, subject, attempt, "done");
                ("done", AckKind::Ack)
            }
            Err(Failure::Retry { after: Some(delay), cause }) => {
                // A wait may last for days, and hold every event.
                if attempt == 1 {
                    tracing::info!(function, event_id, subject, attempt, cause, "will try again");
                } else {
                    tracing::debug!(function, event_id, subject, attempt, cause, "will try again");
                }
                ("retry", AckKind::Nak(Some(delay)))
            }
            Err(Failure::Retry { after: None, cause }) => {
                tracing::warn!(function, event_id, subject, attempt, cause, "will try again");
                let attempt = if self.shares_fate { 1 } else { attempt };
                ("retry", AckKind::Nak(Some(backoff(attempt, self.host.settings.max_backoff))))
            }
            Err(Failure::Permanent { cause }) => {
                tracing::error!(function, event_id, subject, attempt, cause, "sent to DEAD");
                ("dead", AckKind::Term)
            }
        };
        self.host.metrics.count_event(self.name, self.lane.name, outcome);
        // A lost acknowledgement only brings the event again.
        _ = message.ack_with(ack).await;
        !matches!(ack, AckKind::Nak(_))
    }

    /// Publishes the replies, and the dead letter if there is to be one.
    async fn publish_results(&self, message: &Message, handled: Handled) -> Result<(), Failure> {
        let Handled { mut outcome, replies } = handled;
        for reply in replies {
            if let Err(error) = self.host.bus.publish(&Event::new(self.name, reply), None).await {
                outcome = Err(error.into());
                break;
            }
        }
        if let Err(Failure::Permanent { cause }) = &outcome {
            let letter = self.dead_letter(message, cause).map_err(Failure::retry)?;
            self.host
                .bus
                .publish(&Event::new(self.name, letter), None)
                .await
                .map_err(Failure::retry)?;
        }
        outcome
    }

    fn dead_letter(&self, message: &Message, cause: &str) -> serde_json::Result<DeadLettered> {
        // Our own events always fit: they leave room for this wrapping.
        let room = self.host.bus.max_data_bytes() + 2 * MAX_ERROR_BYTES;
        let event = match serde_json::from_slice(&message.payload) {
            Ok(json) if message.payload.len() <= room => json,
            // An escape in a JSON string takes at most six bytes.
            _ => to_raw_value(cut(&String::from_utf8_lossy(&message.payload), room / 6))?,
        };
        let (sequence, attempts) = position(message);
        Ok(DeadLettered {
            function: self.name.into(),
            error: cut(cause, MAX_ERROR_BYTES / 2).into(),
            subject: message.subject.to_string(),
            sequence,
            attempts,
            event: Body(event),
        })
    }
}

async fn ensure_consumer(
    host: &Host,
    lane: &Lane,
    config: pull::Config,
) -> Result<PullConsumer, BusError> {
    let stream = lane.filters.first().and_then(|filter| Stream::holding(filter));
    let stream = stream
        .ok_or_else(|| BusError::Invalid(format!("no stream holds the lane {}", lane.name)))?;
    let config = pull::Config {
        filter_subjects: lane.filters.clone(),
        ack_policy: AckPolicy::Explicit,
        ack_wait: host.settings.ack_wait,
        ..config
    };
    let made = host.bus.jetstream().create_consumer_on_stream(config, stream.name()).await;
    made.map_err(|error| {
        BusError::Unavailable(format!("cannot make the lane {}: {error}", lane.name))
    })
}

async fn drain(mut batch: pull::Batch) -> Result<Vec<Message>, BusError> {
    let mut messages = Vec::new();
    while let Some(message) = batch.next().await {
        messages.push(message.map_err(BusError::unavailable)?);
    }
    Ok(messages)
}

/// A message's sequence in its stream, and which attempt this is.
fn position(message: &Message) -> (u64, u32) {
    message.info().map_or((0, 1), |info| {
        (info.stream_sequence, u32::try_from(info.delivered).unwrap_or(u32::MAX))
    })
}

fn cut(text: &str, max_bytes: usize) -> &str {
    text.get(..text.floor_char_boundary(max_bytes)).unwrap_or_default()
}

fn backoff(attempt: u32, longest: Duration) -> Duration {
    FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(attempt.saturating_sub(1))).min(longest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backoff_doubles_up_to_its_limit_however_many_attempts() {
        let millis =
            [1, 2, 3, 6, 7, u32::MAX].map(|n| backoff(n, Duration::from_secs(15)).as_millis());
        assert_eq!(millis, [250, 500, 1000, 8000, 15_000, 15_000]);
    }
}
