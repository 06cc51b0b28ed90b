//! The streams of one epoch.

use std::collections::BTreeMap;

use jiff::Timestamp;
use purser_bus::{Message, store::Schedule, streams::first_sequence};
use purser_events::{Stream, subject::matches};

use super::consumer::Consumer;
use crate::world::World;

pub struct Streams {
    pub epoch: u64,
    pub consumers: Vec<Consumer>,
    logs: [Log; Stream::ALL.len()],
    /// By the sequence of their message on CONTROL.
    timers: BTreeMap<u64, Schedule>,
}

#[derive(Default)]
struct Log {
    last_sequence: u64,
    messages: BTreeMap<u64, Message>,
    newest: BTreeMap<String, u64>,
}

pub fn stream_of(filter: &str) -> Stream {
    Stream::holding(filter).expect("a stream holds it")
}

/// The look at the start saves most of the time.
fn takes(filter: &str, subject: &str) -> bool {
    subject.starts_with(filter.split('*').next().unwrap_or_default()) && matches(filter, subject)
}

impl Streams {
    pub fn new(epoch: u64) -> Self {
        let logs = Stream::ALL.map(|stream| Log {
            last_sequence: first_sequence(stream, epoch).map_or(0, |first| first - 1),
            ..Log::default()
        });
        Self { epoch, consumers: Vec::new(), logs, timers: BTreeMap::new() }
    }

    pub fn last_sequence(&self, stream: Stream) -> u64 {
        self.logs[stream as usize].last_sequence
    }

    pub fn newest(&self, filter: &str) -> Option<&Message> {
        let log = &self.logs[stream_of(filter) as usize];
        match log.newest.get(filter) {
            None if filter.contains('*') => {
                log.messages.values().rfind(|it| takes(filter, &it.subject))
            }
            sequence => log.messages.get(sequence?),
        }
    }

    /// Oldest first.
    pub fn matching<'a>(
        &'a self,
        filters: &'a [String],
        first_sequence: u64,
    ) -> impl Iterator<Item = &'a Message> {
        let messages = self.logs[stream_of(&filters[0]) as usize].messages.range(first_sequence..);
        let is_wanted = |it: &&Message| filters.iter().any(|filter| takes(filter, &it.subject));
        messages.map(|(_, message)| message).filter(is_wanted)
    }

    pub fn append(&mut self, mut message: Message, schedule: Option<Schedule>) -> u64 {
        let stream = stream_of(&message.subject);
        let log = &mut self.logs[stream as usize];
        log.last_sequence += 1;
        let sequence = log.last_sequence;
        message.sequence = sequence;
        for consumer in self.consumers.iter_mut().filter(|it| it.stream == stream) {
            if consumer.filters.iter().any(|filter| takes(filter, &message.subject)) {
                consumer.offer(message.clone());
            }
        }
        let replaced = log.newest.insert(message.subject.to_string(), sequence);
        log.messages.insert(sequence, message);
        self.timers.extend(schedule.map(|schedule| (sequence, schedule)));
        if let Some(replaced) = replaced.filter(|_| stream != Stream::Work) {
            self.remove(stream, replaced);
        }
        sequence
    }

    pub fn remove(&mut self, stream: Stream, sequence: u64) -> Option<Message> {
        for consumer in self.consumers.iter_mut().filter(|it| it.stream == stream) {
            consumer.withdraw(sequence);
        }
        if stream == Stream::Control {
            self.timers.remove(&sequence);
        }
        self.logs[stream as usize].messages.remove(&sequence)
    }

    pub fn purge(&mut self, filter: String, up_to: u64) {
        let (stream, filters) = (stream_of(&filter), [filter]);
        let doomed = Vec::from_iter(self.matching(&filters, 0).map(|it| it.sequence));
        for sequence in doomed.into_iter().filter(|it| *it <= up_to) {
            self.remove(stream, sequence);
        }
    }

    /// The place of the consumer with this name, which is made if need be.
    pub fn consumer(&mut self, name: String, filters: Vec<String>, first_sequence: u64) -> usize {
        self.consumers.iter().position(|it| it.name == name).unwrap_or_else(|| {
            let mut consumer = Consumer::new(name, filters.clone());
            self.matching(&filters, first_sequence).for_each(|it| consumer.offer(it.clone()));
            self.consumers.push(consumer);
            self.consumers.len() - 1
        })
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let redeliveries = self.consumers.iter().flat_map(Consumer::deadlines);
        self.timers.values().map(|timer| timer.at).chain(redeliveries)
    }
}

pub fn fire_timers(world: &mut World) {
    let now = world.now();
    let due = Vec::from_iter(world.streams.timers.extract_if(.., |_, timer| timer.at <= now));
    for (sequence, Schedule { target, .. }) in due {
        world.count("timers fired");
        world.note(|| format!("timer {target}"));
        if let Some(message) = world.streams.remove(Stream::Control, sequence) {
            world.streams.append(Message { subject: target.into(), ..message }, None);
        }
    }
}
