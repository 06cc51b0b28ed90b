//! Seeded histories of faults, through the real functions.
//!
//! The watcher and two copies of each function run on one thread, over an API server, streams and
//! a database in memory. Each of their calls waits until the scheduler picks it, and the scheduler
//! may first kill or pause the caller, or let the call fail. One seed decides all of that.
//!
//! | Real | A model |
//! |---|---|
//! | The watcher, the functions and their executor | The API server, JetStream and its consumers |
//! | The feeders of sinks, and the Postgres writer's plan | The loop that feeds a lane; the SQL |
//! | Tasks and reports | Jobs, pods, movers and Kopia |

#![allow(clippy::expect_used, clippy::indexing_slicing, reason = "a broken model fails its test")]

mod api;
mod backup;
mod bus;
mod faults;
mod host;
mod inventory;
mod port;
mod process;
mod scheduler;
mod survey;
mod user;
mod verdict;
mod world;

use std::collections::BTreeMap;

pub use crate::{
    faults::Sabotage,
    survey::{Survey, seeds_asked_for},
    verdict::{Check, Violation},
};
use crate::{scheduler::Scheduler, world::World};

/// In a debug build the futures of the functions are large.
const STACK_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Job {
    Inventory,
    Backup,
}

/// All that decides what happens.
#[derive(Clone, Copy, Debug)]
pub struct History {
    pub job: Job,
    pub seed: u64,
    pub sabotage: Option<Sabotage>,
}

/// How often each fault struck, and each thing of interest happened.
pub type Counts = BTreeMap<&'static str, u64>;

#[derive(Debug, PartialEq)]
pub struct Report {
    /// The first, which ended the history.
    pub violation: Option<Violation>,
    pub counts: Counts,
    /// A line for each step and its effects, if that was asked for.
    pub trace: Vec<String>,
}

impl History {
    pub fn run(self) -> Report {
        self.play(None)
    }

    pub fn trace(self) -> Report {
        self.play(Some(Vec::new()))
    }

    /// On a thread of its own, since it sets that thread's clock and random numbers.
    fn play(self, trace: Option<Vec<String>>) -> Report {
        let thread = std::thread::Builder::new().name(format!("{self:?}")).stack_size(STACK_BYTES);
        let playing = thread.spawn(move || self.play_here(trace)).expect("a thread starts");
        playing.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }

    fn play_here(self, trace: Option<Vec<String>>) -> Report {
        let mut world = World::new(self.seed, self.sabotage, trace);
        let violation = match self.job {
            Job::Inventory => Scheduler::play(inventory::Shop::open(&mut world), &mut world),
            Job::Backup => Scheduler::play(backup::Shop::open(&mut world), &mut world),
        };
        world.end(violation.err())
    }
}
