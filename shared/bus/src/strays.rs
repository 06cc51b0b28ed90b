//! Keeps the shared state of one epoch from the processes of another.
//!
//! NATS cannot refuse the write of a process that has not yet noticed a wipe. Such a stray speaks
//! of the old objects and rows, whose sequences are given out again: it could pass for a complete
//! list, or for a finished export. So state is stamped with its epoch, and a stray counts as absent.
//! Nor may that process read the new state, or it would win a compare-and-set and replace it.

use std::sync::Arc;

use bytes::Bytes;
use purser_events::{Stream, subject::ANY};
use purser_function::async_trait;

use crate::{
    BusError, Message,
    store::{Outgoing, Pages, ScanRequest, Store},
};

/// Rows have their epoch in their origin, and an object that was hidden would look deleted.
const STATE: [&str; 2] = ["purser.state.", "purser.route."];
/// A probe's answer names its inputs, so it holds in any epoch. Hidden, it would be awaited for ever.
const NEVER_HIDDEN: &str = "purser.state.probed.";
const STAMP: &str = "epoch/";

fn is_state(subject: &str) -> bool {
    STATE.iter().any(|prefix| subject.starts_with(prefix))
}

fn epoch_of(message: &Message) -> Option<u64> {
    let stamp = message.stamp.as_deref().filter(|_| is_state(&message.subject))?;
    stamp.strip_prefix(STAMP)?.parse().ok()
}

#[derive(Clone)]
struct WithoutStrays {
    inner: Arc<dyn Store>,
    epoch: u64,
}

pub(crate) fn hide(inner: Arc<dyn Store>, epoch: u64) -> Arc<dyn Store> {
    Arc::new(WithoutStrays { inner, epoch })
}

impl WithoutStrays {
    /// Fails if it is this process that is of the wrong epoch.
    async fn is_stray(&self, message: &Message) -> Result<bool, BusError> {
        let Some(epoch) = epoch_of(message).filter(|it| *it != self.epoch) else {
            return Ok(false);
        };
        if epoch > self.epoch && self.inner.epoch().await? != Some(self.epoch) {
            return Err(BusError::wiped());
        }
        Ok(!message.subject.starts_with(NEVER_HIDDEN))
    }

    async fn sift(&self, page: Vec<Message>) -> Result<Vec<Message>, BusError> {
        let mut kept = Vec::with_capacity(page.len());
        for message in page {
            if !self.is_stray(&message).await? {
                kept.push(message);
            }
        }
        Ok(kept)
    }
}

#[async_trait]
impl Store for WithoutStrays {
    async fn publish(&self, mut outgoing: Outgoing) -> Result<u64, BusError> {
        if is_state(&outgoing.message.subject) {
            outgoing.message.stamp = Some(format!("{STAMP}{}", self.epoch));
            // Whoever saw nothing may not have been shown a stray.
            if outgoing.replaces == Some(0)
                && let Some(found) = self.inner.newest(&outgoing.message.subject).await?
                && self.is_stray(&found).await?
            {
                outgoing.replaces = Some(found.sequence);
            }
        }
        self.inner.publish(outgoing).await
    }

    async fn post(&self, subject: String, payload: Bytes) -> Result<(), BusError> {
        self.inner.post(subject, payload).await
    }

    async fn purge(&self, filter: &str, up_to: Option<u64>) -> Result<(), BusError> {
        self.inner.purge(filter, up_to).await
    }

    /// The newest of many subjects is not hidden, as that would hide the others behind it.
    async fn newest(&self, filter: &str) -> Result<Option<Message>, BusError> {
        let is_of_many = || filter.split('.').any(|token| token == ANY || token == ">");
        let Some(newest) = self.inner.newest(filter).await? else { return Ok(None) };
        Ok((!self.is_stray(&newest).await? || is_of_many()).then_some(newest))
    }

    async fn scan(&self, request: ScanRequest) -> Result<Box<dyn Pages>, BusError> {
        Ok(Box::new(SiftedPages { inner: self.inner.scan(request).await?, store: self.clone() }))
    }

    async fn last_sequence(&self, stream: Stream) -> Result<u64, BusError> {
        self.inner.last_sequence(stream).await
    }

    async fn epoch(&self) -> Result<Option<u64>, BusError> {
        self.inner.epoch().await
    }
}

struct SiftedPages {
    inner: Box<dyn Pages>,
    store: WithoutStrays,
}

#[async_trait]
impl Pages for SiftedPages {
    async fn page_or_end(&mut self) -> Result<Option<Vec<Message>>, BusError> {
        while let Some(page) = self.inner.page_or_end().await? {
            let page = self.store.sift(page).await?;
            if !page.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    async fn wait(&mut self) -> Result<Vec<Message>, BusError> {
        loop {
            let page = self.store.sift(self.inner.wait().await?).await?;
            if !page.is_empty() {
                return Ok(page);
            }
        }
    }

    async fn close(&mut self) {
        self.inner.close().await;
    }
}
