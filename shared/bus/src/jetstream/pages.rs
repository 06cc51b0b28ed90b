//! A scan, as a consumer of its own.

use std::time::Duration;

use async_nats::jetstream::{
    consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
    stream::Stream,
};
use futures::StreamExt;
use purser_function::async_trait;

use super::message_of;
use crate::{
    BusError, Message,
    store::{Pages, ScanRequest},
};

const PAGE_MESSAGES: usize = 256;
const PAGE_TIMEOUT: Duration = Duration::from_secs(20);
/// The server removes the consumer of a scan that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);

pub struct Live {
    stream: Stream<()>,
    consumer: PullConsumer,
    received: u64,
}

#[async_trait]
impl Pages for Live {
    async fn page_or_end(&mut self) -> Result<Option<Vec<Message>>, BusError> {
        let work = async {
            loop {
                let batch = self.consumer.fetch().max_messages(PAGE_MESSAGES).messages().await;
                let page = self.receive(batch.map_err(BusError::unavailable)?).await?;
                if !page.is_empty() {
                    return Ok(Some(page));
                }
                if self.pending().await? == 0 {
                    return Ok(None);
                }
            }
        };
        tokio::time::timeout(PAGE_TIMEOUT, work).await.map_err(BusError::unavailable)?
    }

    async fn wait(&mut self) -> Result<Vec<Message>, BusError> {
        loop {
            let batch =
                self.consumer.batch().max_messages(1).expires(PAGE_TIMEOUT).messages().await;
            let page = self.receive(batch.map_err(BusError::unavailable)?).await?;
            if !page.is_empty() {
                return Ok(page);
            }
            self.pending().await?;
        }
    }

    async fn close(&mut self) {
        // If this fails, the server removes the consumer later.
        _ = self.stream.delete_consumer(&self.consumer.cached_info().name).await;
    }
}

impl Live {
    pub async fn start(stream: Stream<()>, request: ScanRequest) -> Result<Self, BusError> {
        let config = pull::Config {
            filter_subjects: request.filters,
            deliver_policy: DeliverPolicy::ByStartSequence {
                start_sequence: request.first_sequence.max(1),
            },
            ack_policy: AckPolicy::None,
            headers_only: request.headers_only,
            memory_storage: true,
            num_replicas: 1,
            inactive_threshold: ABANDONED_AFTER,
            ..Default::default()
        };
        let consumer = stream.create_consumer(config).await.map_err(BusError::unavailable)?;
        Ok(Self { stream, consumer, received: 0 })
    }

    /// A pull also ends empty when the connection drops, so only the server can say what is left.
    async fn pending(&self) -> Result<u64, BusError> {
        let info = self.consumer.get_info().await.map_err(BusError::unavailable)?;
        if info.delivered.consumer_sequence == self.received {
            Ok(info.num_pending)
        } else {
            Err(lost_messages())
        }
    }

    async fn receive(&mut self, mut batch: pull::Batch) -> Result<Vec<Message>, BusError> {
        let mut page = Vec::new();
        while let Some(message) = batch.next().await {
            let message = message.map_err(BusError::unavailable)?;
            let info = message.info().map_err(BusError::unavailable)?;
            self.received += 1;
            if info.consumer_sequence != self.received {
                return Err(lost_messages());
            }
            let (sequence, message) = (info.stream_sequence, message.message);
            page.push(message_of(
                sequence,
                message.subject,
                message.headers.as_ref(),
                message.payload,
            ));
        }
        Ok(page)
    }
}

fn lost_messages() -> BusError {
    BusError::unavailable("messages were lost during a scan")
}
