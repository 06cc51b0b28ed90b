//! Delivery: at least once, late, and in any order.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use purser_bus::Message;
use purser_events::Stream;
use purser_function::{Failure, Outcome};

use super::streams::stream_of;
use crate::{faults::Fault, port::ProcessId, world::World};

const ACK_WAIT: SignedDuration = SignedDuration::from_secs(30);
const LONGEST_BACKOFF_MILLIS: i64 = 15_000;

pub struct Consumer {
    pub name: String,
    pub stream: Stream,
    pub filters: Vec<String>,
    /// By sequence.
    unacknowledged: BTreeMap<u64, Pending>,
    delivered: Vec<Message>,
}

struct Pending {
    message: Message,
    state: State,
    attempts: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Due(Timestamp),
    /// A process that runs keeps its events from going to another.
    Held(ProcessId),
}

impl Pending {
    fn is_due(&self, now: Timestamp) -> bool {
        matches!(self.state, State::Due(at) if at <= now)
    }
}

impl Consumer {
    pub fn new(name: String, filters: Vec<String>) -> Self {
        let stream = stream_of(&filters[0]);
        Self { name, stream, filters, unacknowledged: BTreeMap::new(), delivered: Vec::new() }
    }

    pub fn offer(&mut self, message: Message) {
        let pending = Pending { message, state: State::Due(Timestamp::MIN), attempts: 0 };
        self.unacknowledged.entry(pending.message.sequence).or_insert(pending);
    }

    pub fn withdraw(&mut self, sequence: u64) {
        self.unacknowledged.remove(&sequence);
    }

    pub fn has_work(&self, now: Timestamp) -> bool {
        !self.unacknowledged.is_empty() && self.unacknowledged.values().any(|it| it.is_due(now))
    }

    pub fn deadlines(&self) -> impl Iterator<Item = Timestamp> {
        self.unacknowledged.values().filter_map(|it| match it.state {
            State::Due(at) => Some(at),
            State::Held(_) => None,
        })
    }

    fn set(&mut self, sequence: u64, state: State) -> Option<&mut Pending> {
        let pending = self.unacknowledged.get_mut(&sequence)?;
        pending.state = state;
        Some(pending)
    }
}

pub fn pull(world: &mut World, index: usize, process: ProcessId, mut size: usize) -> Vec<Message> {
    let past = world.streams.consumers[index].delivered.len();
    if past > 0 && world.strikes(Fault::DuplicateEvent) {
        // Also one that the stream has since replaced.
        let consumer = &mut world.streams.consumers[index];
        consumer.offer(consumer.delivered[world.random.usize(..past)].clone());
    }
    let (now, all) = (world.now(), &world.streams.consumers[index].unacknowledged);
    let mut due = Vec::from_iter(all.iter().filter(|(_, it)| it.is_due(now)).map(|(at, _)| *at));
    if due.len() > 1 && world.strikes(Fault::ReorderedEvents) {
        world.random.shuffle(&mut due);
        size = world.random.usize(1..=size.min(due.len()));
    }
    let mut batch = Vec::new();
    for sequence in due.into_iter().take(size) {
        if world.strikes(Fault::DelayedEvent) {
            let later = State::Due(world.within(1..60_000));
            world.streams.consumers[index].set(sequence, later);
        } else if let Some(it) = world.streams.consumers[index].set(sequence, State::Held(process))
        {
            it.attempts += 1;
            let (message, is_repeat) = (it.message.clone(), it.attempts > 1);
            if is_repeat {
                world.count("redeliveries");
            }
            world.note(|| format!("  {sequence} {}", message.subject));
            batch.push(message);
        }
    }
    world.streams.consumers[index].delivered.extend(batch.iter().cloned());
    batch
}

/// As on NATS, it counts even if the event has since gone to another process.
pub fn settle(world: &mut World, index: usize, outcomes: Vec<(u64, Outcome)>) {
    for (sequence, outcome) in outcomes {
        let (now, is_lost) = (world.now(), world.strikes(Fault::LostAck));
        if let Err(failure) = &outcome {
            world.note(|| format!("  {sequence} fails: {failure}"));
        }
        let consumer = &mut world.streams.consumers[index];
        let attempts = consumer.unacknowledged.get(&sequence).map_or(0, |it| it.attempts);
        let backoff = LONGEST_BACKOFF_MILLIS.min(125 << attempts.min(10));
        let again = match outcome {
            Err(Failure::Permanent { cause }) => return world.dead_letters.push(cause),
            _ if is_lost => now + ACK_WAIT,
            Err(Failure::Retry { after: Some(delay), .. }) => now + delay,
            Err(Failure::Retry { after: None, .. }) => now + SignedDuration::from_millis(backoff),
            Ok(()) => {
                consumer.withdraw(sequence);
                if consumer.stream == Stream::Work {
                    world.streams.remove(Stream::Work, sequence);
                }
                continue;
            }
        };
        consumer.set(sequence, State::Due(again));
    }
}

/// For a process that is dead or paused: its events go to another after a while.
pub fn release(world: &mut World, process: ProcessId) {
    let again = State::Due(world.now() + ACK_WAIT);
    let all = world.streams.consumers.iter_mut().flat_map(|it| it.unacknowledged.values_mut());
    all.filter(|it| it.state == State::Held(process)).for_each(|it| it.state = again);
}
