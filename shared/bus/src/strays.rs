//! Hides the shared state that a process wrote for an earlier epoch.
//!
//! NATS cannot refuse the write of a process that has not yet noticed a wipe. Such a stray speaks
//! of the old streams, whose sequences the new ones give out again: it could pass for a complete
//! list, or for a finished export. So state is stamped with its epoch, and a stray counts as absent.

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
const STAMP: &str = "epoch/";

fn is_state(subject: &str) -> bool {
    STATE.iter().any(|prefix| subject.starts_with(prefix))
}

fn is_stray(message: &Message, epoch: u64) -> bool {
    let own = || message.stamp.as_deref()?.strip_prefix(STAMP)?.parse::<u64>().ok();
    is_state(&message.subject) && own().is_some_and(|own| own < epoch)
}

struct WithoutStrays<T> {
    inner: T,
    epoch: u64,
}

pub(crate) fn hide(inner: Arc<dyn Store>, epoch: u64) -> Arc<dyn Store> {
    Arc::new(WithoutStrays { inner, epoch })
}

#[async_trait]
impl Store for WithoutStrays<Arc<dyn Store>> {
    async fn publish(&self, mut outgoing: Outgoing) -> Result<u64, BusError> {
        if is_state(&outgoing.message.subject) {
            outgoing.message.stamp = Some(format!("{STAMP}{}", self.epoch));
            // Whoever saw nothing may not have been shown a stray.
            if outgoing.replaces == Some(0)
                && let Some(found) = self.inner.newest(&outgoing.message.subject).await?
                && is_stray(&found, self.epoch)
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
        let newest = self.inner.newest(filter).await?;
        Ok(newest.filter(|it| !is_stray(it, self.epoch) || is_of_many()))
    }

    async fn scan(&self, request: ScanRequest) -> Result<Box<dyn Pages>, BusError> {
        Ok(Box::new(WithoutStrays { inner: self.inner.scan(request).await?, epoch: self.epoch }))
    }

    async fn last_sequence(&self, stream: Stream) -> Result<u64, BusError> {
        self.inner.last_sequence(stream).await
    }

    async fn epoch(&self) -> Result<Option<u64>, BusError> {
        self.inner.epoch().await
    }
}

#[async_trait]
impl Pages for WithoutStrays<Box<dyn Pages>> {
    async fn page_or_end(&mut self) -> Result<Option<Vec<Message>>, BusError> {
        while let Some(mut page) = self.inner.page_or_end().await? {
            page.retain(|it| !is_stray(it, self.epoch));
            if !page.is_empty() {
                return Ok(Some(page));
            }
        }
        Ok(None)
    }

    async fn wait(&mut self) -> Result<Vec<Message>, BusError> {
        loop {
            let mut page = self.inner.wait().await?;
            page.retain(|it| !is_stray(it, self.epoch));
            if !page.is_empty() {
                return Ok(page);
            }
        }
    }

    async fn close(&mut self) {
        self.inner.close().await;
    }
}
