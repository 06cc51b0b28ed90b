//! The streams on a NATS server.

mod pages;

use std::error::Error;

use async_nats::{
    HeaderMap, Subject,
    jetstream::{
        self, Context, ErrorCode,
        context::{PublishError, PublishErrorKind},
        message::PublishMessage,
        stream::LastRawMessageErrorKind,
    },
};
use bytes::Bytes;
use purser_events::{Stream, TimerDue};
use purser_function::async_trait;

use crate::{
    BusError, Message,
    store::{Outgoing, Pages, ScanRequest, Schedule, Store},
    streams,
};

/// The header that carries an event's stamp.
const STAMP_HEADER: &str = "Purser-Stamp";
const CONTENT_TYPE: &str = "application/cloudevents+json";

pub struct JetStream(pub Context);

#[async_trait]
impl Store for JetStream {
    async fn publish(&self, outgoing: Outgoing) -> Result<u64, BusError> {
        let Message { subject, stamp, payload, .. } = outgoing.message;
        let mut message =
            PublishMessage::build().payload(payload).header("Content-Type", CONTENT_TYPE);
        if let Some(stamp) = stamp {
            message = message.header(STAMP_HEADER, stamp);
        }
        if let Some(lifetime) = outgoing.lifetime {
            message = message.ttl(lifetime);
        }
        if let Some(sequence) = outgoing.replaces {
            message = message.expected_last_subject_sequence(sequence);
        }
        if let Some(Schedule { at, target }) = outgoing.schedule {
            message = message
                .header("Nats-Schedule", format!("@at {at}"))
                .header("Nats-Schedule-Target", target)
                .header("Nats-Schedule-TTL", format!("{}s", TimerDue::FIRED_LIFETIME.as_secs()));
        }
        let sent = async { self.0.send_publish(subject.clone(), message).await?.await };
        sent.await.map(|ack| ack.sequence).map_err(|error| match error.kind() {
            _ if is_conflict(&error) => BusError::Conflict(subject.to_string()),
            PublishErrorKind::MaxPayloadExceeded => BusError::Invalid(format!(
                "the event for {subject} is larger than the NATS server's max_payload"
            )),
            _ => BusError::Unavailable(format!("cannot publish to {subject}: {error}")),
        })
    }

    async fn post(&self, subject: String, payload: Bytes) -> Result<(), BusError> {
        let mut headers = HeaderMap::new();
        headers.insert("Content-Type", CONTENT_TYPE);
        let sent = self.0.client().publish_with_headers(subject, headers, payload).await;
        sent.map_err(BusError::unavailable)
    }

    async fn purge(&self, filter: &str, up_to: Option<u64>) -> Result<(), BusError> {
        let stream = stream_holding(&self.0, filter).await?;
        let purge = stream.purge().filter(filter);
        let purged = match up_to {
            Some(sequence) => purge.sequence(sequence.saturating_add(1)).await,
            None => purge.await,
        };
        purged.map(drop).map_err(BusError::unavailable)
    }

    async fn newest(&self, filter: &str) -> Result<Option<Message>, BusError> {
        newest_message(&self.0, filter).await
    }

    async fn scan(&self, request: ScanRequest) -> Result<Box<dyn Pages>, BusError> {
        Ok(Box::new(pages::Live::start(&self.0, request).await?))
    }

    async fn last_sequence(&self, stream: Stream) -> Result<u64, BusError> {
        let found = self.0.get_stream(stream.name()).await;
        Ok(found.map_err(BusError::unavailable)?.cached_info().state.last_sequence)
    }

    async fn epoch(&self) -> Result<Option<u64>, BusError> {
        streams::state_epoch(&self.0).await
    }
}

/// A cluster has a code of its own for a rival's write that is still being replicated.
fn is_conflict(error: &PublishError) -> bool {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<jetstream::Error>());
    error.kind() == PublishErrorKind::WrongLastSequence
        || cause.is_some_and(|it| it.error_code() == ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT)
}

pub async fn newest_message(
    jetstream: &Context,
    filter: &str,
) -> Result<Option<Message>, BusError> {
    match stream_holding(jetstream, filter).await?.get_last_raw_message_by_subject(filter).await {
        Ok(raw) => Ok(Some(message_of(raw.sequence, raw.subject, Some(&raw.headers), raw.payload))),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(BusError::Unavailable(format!("cannot read {filter}: {error}"))),
    }
}

/// A client that never connects: it waits before each attempt, the first too.
pub async fn offline_client() -> Result<async_nats::Client, BusError> {
    let options = async_nats::ConnectOptions::new()
        .retry_on_initial_connect()
        .reconnect_delay_callback(|_| std::time::Duration::MAX);
    options.connect("127.0.0.1:0").await.map_err(BusError::unavailable)
}

async fn stream_holding(
    jetstream: &Context,
    subject: &str,
) -> Result<jetstream::stream::Stream<()>, BusError> {
    let stream = Stream::holding(subject)
        .ok_or_else(|| BusError::Invalid(format!("no stream holds {subject}")))?;
    jetstream.get_stream_no_info(stream.name()).await.map_err(BusError::unavailable)
}

fn message_of(
    sequence: u64,
    subject: Subject,
    headers: Option<&HeaderMap>,
    payload: Bytes,
) -> Message {
    let stamp = headers.and_then(|headers| headers.get(STAMP_HEADER));
    Message { sequence, subject, stamp: stamp.map(ToString::to_string), payload }
}
