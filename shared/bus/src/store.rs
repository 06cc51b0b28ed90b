//! What the bus needs of the streams. JetStream provides it, and so does the simulation.

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use purser_events::Stream;
use purser_function::async_trait;

use crate::{BusError, Message};

#[async_trait]
pub trait Store: Send + Sync {
    /// Gives the sequence once the stream has the message.
    async fn publish(&self, outgoing: Outgoing) -> Result<u64, BusError>;

    /// Sends a message that may be lost.
    async fn post(&self, subject: String, payload: Bytes) -> Result<(), BusError>;

    /// Removes the messages that match and are not newer than `up_to`.
    async fn purge(&self, filter: &str, up_to: Option<u64>) -> Result<(), BusError>;

    async fn newest(&self, filter: &str) -> Result<Option<Message>, BusError>;

    async fn scan(&self, request: ScanRequest) -> Result<Box<dyn Pages>, BusError>;

    /// The last sequence that a stream has given out.
    async fn last_sequence(&self, stream: Stream) -> Result<u64, BusError>;

    /// The epoch of the streams that hold state, if all are there, whole, and agree.
    async fn epoch(&self) -> Result<Option<u64>, BusError>;
}

/// A message, and what the store must do with it.
pub struct Outgoing {
    /// It has no sequence yet.
    pub message: Message,
    pub lifetime: Option<Duration>,
    /// The sequence that the subject's newest message must have, or 0 if there must be none.
    pub replaces: Option<u64>,
    pub schedule: Option<Schedule>,
}

/// When a message moves to another subject.
pub struct Schedule {
    pub at: Timestamp,
    pub target: String,
}

pub struct ScanRequest {
    /// All of one stream, and not overlapping.
    pub filters: Vec<String>,
    pub first_sequence: u64,
    pub headers_only: bool,
}

/// The messages of a scan, oldest first. None is skipped: a gap is an error.
#[async_trait]
pub trait Pages: Send + Sync {
    /// `None` if no message is left for now.
    async fn page_or_end(&mut self) -> Result<Option<Vec<Message>>, BusError>;

    /// Waits for a message, for as long as it takes.
    async fn wait(&mut self) -> Result<Vec<Message>, BusError>;

    async fn close(&mut self);
}
