//! A JetStream stream as a [`Log`].

mod names;
mod newest;
mod reader;
mod session;

use async_nats::HeaderMap;
use async_trait::async_trait;
use futures::stream::{FuturesOrdered, TryStreamExt};
use purser_events::sink::{Delivery, Nats, Tls};
use purser_events::subject::token;
use serde_json::{Map, Value, json};

use self::names::{covers, is_reserved};
use self::newest::newest;
use self::session::{Session, checked, error_code, lost};
use super::log::{Log, Message, Scope, Visit};
use crate::Settings;
use crate::error::{Error, Result};

const NAME_IN_USE: u64 = 10058;
const NO_SUCH_STREAM: u64 = 10059;
/// The second is a cluster's, while the rival's message is being replicated.
const LOST_RACE: [u64; 2] = [10071, 10164];
const RACES: usize = 8;
/// Room for our headers, which count towards a server's limit.
const HEADER_BYTES: usize = 512;
/// Rows that await their acknowledgement, by count and by size.
const WINDOW: usize = 256;
const WINDOW_BYTES: usize = 8 << 20;
/// As long as Kafka keeps one by default.
const TOMBSTONE_LIFETIME: &str = "24h";

pub(super) struct Stream {
    session: Session,
    name: String,
    subject: String,
    delivery: Delivery,
    /// As last seen; empty if there is no such stream.
    config: Map<String, Value>,
    first_sequence: u64,
    last_sequence: u64,
}

impl Stream {
    pub(super) async fn open(sink: &Nats, tls: &Tls, settings: Settings) -> Result<Self> {
        names::check_subject(&sink.subject)?;
        Ok(Self {
            name: names::stream_name(&sink.stream)?,
            session: Session::open(sink, tls, settings).await?,
            subject: sink.subject.clone(),
            delivery: sink.delivery,
            config: Map::new(),
            first_sequence: 0,
            last_sequence: 0,
        })
    }

    /// What the stream must take for us.
    fn pattern(&self) -> String {
        match self.delivery {
            Delivery::Envelopes => self.subject.clone(),
            Delivery::Changes => format!("{}.>", self.subject),
        }
    }

    fn subjects(&self) -> impl Iterator<Item = &str> {
        let subjects = self.config.get("subjects").and_then(Value::as_array);
        subjects.into_iter().flatten().filter_map(Value::as_str)
    }

    fn allows(&self, setting: &str) -> bool {
        self.config.get(setting) == Some(&Value::Bool(true))
    }

    fn refused(&self, why: &str) -> Error {
        Error::Terminal(format!(
            "the stream {:?} {why}; choose another spec.nats.stream",
            self.name
        ))
    }

    /// The call that makes the stream take our subject, and its settings.
    fn change(&self) -> (&'static str, Value) {
        let pattern = self.pattern();
        if self.config.is_empty() {
            // Not a limit for each subject: sinks of envelopes may come to share the stream.
            let mut config = Map::from_iter([
                ("name".into(), json!(self.name)),
                ("subjects".into(), json!([pattern])),
            ]);
            if self.delivery == Delivery::Changes {
                config.extend(
                    ["allow_rollup_hdrs", "allow_msg_ttl"].map(|it| (it.into(), true.into())),
                );
            }
            return ("CREATE", config.into());
        }
        // A server refuses subjects that overlap, and those that ours covers are still taken.
        let others = self.subjects().filter(|other| !covers(&pattern, other));
        let mut config = self.config.clone();
        config.insert("subjects".into(), others.chain([pattern.as_str()]).collect());
        ("UPDATE", config.into())
    }

    async fn publish(&self, message: Message) -> Result<usize> {
        let (mut headers, size) = (HeaderMap::new(), message.size());
        headers.insert("Nats-Msg-Id", hex::encode(message.id));
        for (name, value) in message.headers() {
            headers.insert(name, value);
        }
        if self.delivery == Delivery::Changes && self.allows("allow_rollup_hdrs") {
            headers.insert("Nats-Rollup", "sub");
            // Without the rollup, the value before it would come back when a tombstone expires.
            if message.value.is_none() && self.allows("allow_msg_ttl") {
                headers.insert("Nats-TTL", TOMBSTONE_LIFETIME);
            }
        }
        let body = message.value.unwrap_or_default();
        for _ in 0..RACES {
            // An older row would not only follow the newer one: its rollup would erase it.
            if let Some(fence) = message.fence {
                let last = newest(&self.session, &self.name, &message.key).await?;
                if last.fence > fence {
                    return Ok(size);
                }
                headers.insert("Nats-Expected-Last-Subject-Sequence", last.sequence.to_string());
            }
            let sent =
                self.session.request(message.key.clone(), Some(headers.clone()), body.clone());
            let ack = sent.await?;
            if error_code(&ack).is_some_and(|code| LOST_RACE.contains(&code)) {
                continue;
            }
            if checked(ack)?.get("stream").and_then(Value::as_str) != Some(&self.name) {
                return Err(lost(format!("a message did not reach the stream {:?}", self.name)));
            }
            return Ok(size);
        }
        Err(Error::Transient(format!("others keep writing to {}", message.key)))
    }
}

#[async_trait]
impl Log for Stream {
    fn is_alive(&self) -> bool {
        self.session.is_alive()
    }

    async fn probe(&mut self) -> Result<()> {
        checked(self.session.api("INFO", None).await?).map(drop)
    }

    async fn what_is_missing(&mut self) -> Result<Option<String>> {
        let info = self.session.api(&format!("STREAM.INFO.{}", self.name), None).await?;
        if error_code(&info) == Some(NO_SUCH_STREAM) {
            // Just after the bus was wiped, a sink could otherwise take the name first.
            if purser_events::Stream::ALL.iter().any(|ours| ours.name() == self.name) {
                return Err(self.refused("has a name that purser's own bus uses"));
            }
            self.config.clear();
            return Ok(Some(format!("there is no stream {:?}", self.name)));
        }
        let info = checked(info)?;
        self.config = info.get("config").and_then(Value::as_object).cloned().unwrap_or_default();
        [self.first_sequence, self.last_sequence] = ["/state/first_seq", "/state/last_seq"]
            .map(|field| info.pointer(field).and_then(Value::as_u64).unwrap_or(0));
        if self.subjects().any(is_reserved) {
            return Err(self.refused("has subjects that are reserved for purser or for NATS"));
        }
        let pattern = self.pattern();
        let is_taken = self.subjects().any(|subject| covers(subject, &pattern));
        Ok((!is_taken).then(|| format!("the stream {:?} lacks the subject {pattern}", self.name)))
    }

    async fn create(&mut self) -> Result<()> {
        // JetStream has no compare-and-set for this, so another sink's change may undo ours.
        for _ in 0..4 {
            if self.what_is_missing().await?.is_none() {
                return Ok(());
            }
            let (verb, config) = self.change();
            let call = format!("STREAM.{verb}.{}", self.name);
            let answer = self.session.api(&call, Some(&config)).await?;
            if error_code(&answer) != Some(NAME_IN_USE) {
                checked(answer)?;
            }
        }
        Err(Error::Transient(format!("others keep changing the stream {:?}", self.name)))
    }

    fn max_bytes(&self) -> usize {
        // The stream's is -1 if it has none.
        let of_stream = self.config.get("max_msg_size").and_then(Value::as_u64);
        let of_stream = of_stream.filter(|it| *it > 0).and_then(|it| it.try_into().ok());
        let limit = self.session.client.max_payload().min(of_stream.unwrap_or(usize::MAX));
        limit.saturating_sub(HEADER_BYTES)
    }

    fn envelope_key(&self, _: &str, _: &str) -> String {
        self.subject.clone()
    }

    fn row_prefix(&self, segments: &[&str]) -> String {
        let tokens: String = segments.iter().map(|segment| token(segment) + ".").collect();
        format!("{}.{tokens}", self.subject)
    }

    async fn send(&mut self, messages: Vec<Message>) -> Result<()> {
        // Envelopes share a subject, so they go one by one to stay in order.
        let window = if self.delivery == Delivery::Changes { WINDOW } else { 1 };
        let (mut waiting, mut bytes) = (FuturesOrdered::new(), 0);
        for message in messages {
            bytes += message.size();
            waiting.push_back(self.publish(message));
            while waiting.len() >= window || bytes > WINDOW_BYTES {
                bytes -= waiting.try_next().await?.unwrap_or(bytes);
            }
        }
        while waiting.try_next().await?.is_some() {}
        Ok(())
    }

    async fn read(&mut self, scope: Scope<'_>, visit: &mut Visit<'_>) -> Result<bool> {
        if self.config.get("retention").is_some_and(|retention| retention != "limits") {
            return Err(self.refused("cannot be read back, as its retention is not \"limits\""));
        }
        let (filter, from) = match scope {
            Scope::Strays { .. } => return Ok(true),
            Scope::Rows { prefix } => (format!("{prefix}>"), None),
            Scope::Recent { key, count } => (
                key.into(),
                Some(self.last_sequence.saturating_sub(count.into()).saturating_add(1)),
            ),
        };
        reader::read(&self.session, &self.name, &filter, from, visit).await?;
        Ok(from.is_none_or(|from| from <= self.first_sequence.max(1)))
    }
}
