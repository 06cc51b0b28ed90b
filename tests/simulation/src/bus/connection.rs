//! The streams as one session reaches them. After a wipe it reaches the new ones, as on NATS.

use std::sync::Arc;

use purser_bus::{
    BusError, Message,
    store::{Outgoing, Pages, ScanRequest, Store},
};
use purser_events::Stream;
use purser_function::async_trait;

use super::streams::stream_of;
use crate::{
    Sabotage,
    port::{Nature, Port},
    world::World,
};

#[derive(Clone)]
pub struct Connection {
    pub port: Port,
    pub epoch: u64,
    pub exits_on_error: bool,
}

impl Connection {
    async fn call<T: Send + 'static>(
        &self,
        label: String,
        nature: Nature,
        effect: impl FnOnce(&mut World) -> Result<T, BusError> + Send + 'static,
    ) -> Result<T, BusError> {
        let answer = self.port.call(label, nature, effect).await;
        match answer.unwrap_or_else(|_| Err(BusError::unavailable("no answer"))) {
            Err(_) if self.exits_on_error => self.port.exit().await,
            result => result,
        }
    }
}

fn publish(world: &mut World, outgoing: Outgoing, epoch: u64) -> Result<u64, BusError> {
    let Outgoing { message, replaces, schedule, .. } = outgoing;
    let newest = world.streams.newest(&message.subject).map_or(0, |it| it.sequence);
    let is_heeded = world.sabotage != Some(Sabotage::BusIgnoresCompareAndSet);
    if is_heeded && replaces.is_some_and(|expected| expected != newest) {
        world.count("races lost on the bus");
        world.note(|| "  conflict".into());
        return Err(BusError::Conflict(message.subject.to_string()));
    }
    if epoch != world.streams.epoch {
        world.count("writes from before a wipe");
    }
    let sequence = world.streams.append(message.clone(), schedule);
    world.note(|| {
        let mut data = serde_json::json!(message.event().ok().map(|event| event.data));
        // A probe measures it by the real clock.
        data.as_object_mut().map(|fields| fields.remove("latencyMs"));
        format!("  {sequence} {:.700}", data.to_string())
    });
    Ok(sequence)
}

#[async_trait]
impl Store for Connection {
    async fn publish(&self, outgoing: Outgoing) -> Result<u64, BusError> {
        let (subject, epoch) = (&outgoing.message.subject, self.epoch);
        // Nothing depends on it.
        if stream_of(subject) == Stream::History {
            return Ok(0);
        }
        let label = format!("publishes {subject}");
        self.call(label, Nature::Write, move |world| publish(world, outgoing, epoch)).await
    }

    async fn post(&self, _subject: String, _payload: bytes::Bytes) -> Result<(), BusError> {
        Ok(())
    }

    async fn purge(&self, filter: &str, up_to: Option<u64>) -> Result<(), BusError> {
        let (label, filter) = (format!("purges {filter}"), filter.to_owned());
        let purge = move |world: &mut World| {
            world.streams.purge(filter, up_to.unwrap_or(u64::MAX));
            Ok(())
        };
        self.call(label, Nature::Write, purge).await
    }

    async fn newest(&self, filter: &str) -> Result<Option<Message>, BusError> {
        let (label, filter) = (format!("reads {filter}"), filter.to_owned());
        self.call(label, Nature::Read, move |world| Ok(world.streams.newest(&filter).cloned()))
            .await
    }

    async fn scan(&self, request: ScanRequest) -> Result<Box<dyn Pages>, BusError> {
        let ScanRequest { filters, first_sequence: next, headers_only } = request;
        let (connection, filters) = (self.clone(), filters.into());
        Ok(Box::new(Scan { connection, filters, headers_only, next, epoch: None }))
    }

    async fn last_sequence(&self, stream: Stream) -> Result<u64, BusError> {
        let label = format!("reads the end of {}", stream.name());
        self.call(label, Nature::Read, move |world| Ok(world.streams.last_sequence(stream))).await
    }

    async fn epoch(&self) -> Result<Option<u64>, BusError> {
        let read = |world: &mut World| Ok(world.streams.epoch);
        let epoch = self.call("reads the epoch".into(), Nature::Read, read).await?;
        if self.exits_on_error && epoch != self.epoch {
            return self.port.exit().await;
        }
        Ok(Some(epoch))
    }
}

struct Scan {
    connection: Connection,
    filters: Arc<[String]>,
    headers_only: bool,
    next: u64,
    /// Of the streams on which it began. Its consumer goes with them.
    epoch: Option<u64>,
}

#[async_trait]
impl Pages for Scan {
    async fn page_or_end(&mut self) -> Result<Option<Vec<Message>>, BusError> {
        let (filters, next, epoch) = (self.filters.clone(), self.next, self.epoch);
        let read = move |world: &mut World| {
            if epoch.is_some_and(|it| it != world.streams.epoch) {
                return Err(BusError::unavailable("the scan's consumer is gone"));
            }
            let is_cut = world.sabotage == Some(Sabotage::ScansEndEarly)
                && filters[0].starts_with("purser.row.")
                && !world.database.rows.is_empty();
            let size =
                if is_cut { usize::from(epoch.is_none()) } else { world.pick(&[2, 256, 256]) };
            let page = Vec::from_iter(world.streams.matching(&filters, next).take(size).cloned());
            Ok((page, world.streams.epoch))
        };
        let label = format!("scans {} from {next}", self.filters[0]);
        let (mut page, epoch) = self.connection.call(label, Nature::Read, read).await?;
        self.epoch = Some(epoch);
        let Some(last) = page.last() else { return Ok(None) };
        self.next = last.sequence + 1;
        page.iter_mut().filter(|_| self.headers_only).for_each(|it| it.payload.clear());
        Ok(Some(page))
    }

    async fn wait(&mut self) -> Result<Vec<Message>, BusError> {
        loop {
            let (filters, next, epoch) = (self.filters.clone(), self.next, self.epoch);
            let stream = stream_of(&filters[0]);
            // What has been looked at once need not be again, at every step.
            let unseen = std::cell::Cell::new(next);
            let has_news = move |world: &World| {
                let end = world.streams.last_sequence(stream) + 1;
                if epoch != Some(world.streams.epoch) || unseen.get() >= end {
                    return false;
                }
                let news = world.streams.matching(&filters, unseen.get()).next();
                unseen.set(news.map_or(end, |it| it.sequence));
                news.is_some()
            };
            let label = format!("hears of {}", self.filters[0]);
            self.connection.port.act_when(has_news, label, |_| ()).await;
            if let Some(page) = self.page_or_end().await? {
                return Ok(page);
            }
        }
    }

    async fn close(&mut self) {}
}
