//! A scan, as a consumer of its own.

use std::time::Duration;

use async_nats::jetstream::{
    Context,
    consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull},
    stream::Stream,
};
use futures::{StreamExt, future::try_join_all};
use purser_function::async_trait;

use super::{message_of, newest_message, stream_holding};
use crate::{
    BusError, Message,
    store::{Pages, ScanRequest},
};

const PAGE_MESSAGES: usize = 256;
const PAGE_TIMEOUT: Duration = Duration::from_secs(20);
const LAG_PAUSE: Duration = Duration::from_millis(20);
/// The server removes the consumer of a scan that died.
const ABANDONED_AFTER: Duration = Duration::from_secs(120);

pub struct Live {
    stream: Stream<()>,
    consumer: PullConsumer,
    received: u64,
    /// The scan has passed every sequence up to this.
    passed: u64,
    /// Only in a cluster, and until the scan first ends.
    leader: Option<Leader>,
}

/// A cluster puts a consumer on any replica, and one that lags finds nothing pending too early.
/// So the stream's leader says where a scan may end.
struct Leader {
    jetstream: Context,
    filters: Vec<String>,
    /// The lowest of its answers: a later write is not waited for, and nor is a removed one.
    goal: u64,
}

impl Leader {
    async fn has_more_after(&mut self, passed: u64) -> Result<bool, BusError> {
        if self.goal > passed {
            let asked = self.filters.iter().map(|filter| newest_message(&self.jetstream, filter));
            let newest = try_join_all(asked).await?.into_iter().flatten().map(|it| it.sequence);
            self.goal = self.goal.min(newest.max().unwrap_or(0));
        }
        Ok(self.goal > passed)
    }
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
                if self.pending().await? > 0 {
                    continue;
                }
                if let Some(leader) = &mut self.leader
                    && leader.has_more_after(self.passed).await?
                {
                    tokio::time::sleep(LAG_PAUSE).await;
                    continue;
                }
                self.leader = None;
                return Ok(None);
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
    pub async fn start(jetstream: &Context, request: ScanRequest) -> Result<Self, BusError> {
        let filters = request.filters;
        let stream = stream_holding(jetstream, filters.first().map_or("", String::as_str)).await?;
        let config = pull::Config {
            filter_subjects: filters.clone(),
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
        let in_cluster = consumer.cached_info().cluster.is_some();
        let leader =
            in_cluster.then(|| Leader { jetstream: jetstream.clone(), filters, goal: u64::MAX });
        let passed = request.first_sequence.saturating_sub(1);
        Ok(Self { stream, consumer, received: 0, passed, leader })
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
            self.passed = sequence;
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
