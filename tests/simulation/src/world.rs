//! All that is outside purser's processes.

use std::{collections::BTreeSet, ops::Range};

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use purser_events::clock;

use crate::{
    Counts, Report, Sabotage, Violation,
    api::Api,
    backup::Site,
    bus::Streams,
    faults::{Fault, Weather},
    inventory::Database,
    port::ProcessId,
};

/// Ten minutes before a midnight.
const START: Timestamp = Timestamp::constant(1_798_761_000, 0);

pub struct World {
    pub random: Rng,
    pub sabotage: Option<Sabotage>,
    pub api: Api,
    pub streams: Streams,
    pub database: Database,
    pub site: Site,
    /// Faults strike only while this is set.
    pub is_stormy: bool,
    /// The processes that are paused, or have a slow call.
    pub held_up: BTreeSet<ProcessId>,
    /// Whose session has ended in this step.
    pub exited: Vec<ProcessId>,
    pub dead_letters: Vec<String>,
    now: Timestamp,
    weather: Weather,
    counts: Counts,
    trace: Option<Vec<String>>,
}

impl World {
    pub fn new(seed: u64, sabotage: Option<Sabotage>, trace: Option<Vec<String>>) -> Self {
        let mut random = Rng::with_seed(seed);
        // Events take their ids from this thread's generator.
        fastrand::seed(random.u64(..));
        clock::simulate(Some(START));
        Self {
            weather: Weather::draw(seed, &mut random),
            random,
            sabotage,
            api: Api::new(sabotage),
            streams: Streams::new(1),
            database: Database::default(),
            site: Site::default(),
            is_stormy: false,
            held_up: BTreeSet::new(),
            exited: Vec::new(),
            dead_letters: Vec::new(),
            now: START,
            counts: Counts::new(),
            trace,
        }
    }

    pub fn end(self, violation: Option<Violation>) -> Report {
        Report { violation, counts: self.counts, trace: self.trace.unwrap_or_default() }
    }

    pub fn now(&self) -> Timestamp {
        self.now
    }

    pub fn advance_to(&mut self, time: Timestamp) {
        self.now = time;
        clock::simulate(Some(time));
    }

    /// A time that is some milliseconds from now.
    pub fn within(&mut self, millis: Range<i64>) -> Timestamp {
        self.now + SignedDuration::from_millis(self.random.i64(millis))
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn strikes(&mut self, fault: Fault) -> bool {
        self.strikes_with(fault, 1)
    }

    /// With a chance that is `weight` times the usual.
    pub fn strikes_with(&mut self, fault: Fault, weight: u32) -> bool {
        let struck = self.is_stormy.then(|| self.weather.roll(fault, weight, &mut self.random));
        let Some(name) = struck.flatten() else { return false };
        self.count(name);
        self.note(|| format!("FAULT {fault:?}"));
        true
    }

    pub fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub fn note(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{} {}", self.now.strftime("%T%.3f"), line()));
        }
    }
}
