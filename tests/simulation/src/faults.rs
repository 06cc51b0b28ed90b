//! What goes wrong, and how often.

use fastrand::Rng;

/// purser must survive these.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash,
    /// The process stops, before a call or before its answer, and goes on much later.
    Pause,
    SlowCall,
    FailedCall,
    /// The call takes effect, and its caller gets an error.
    LostAnswer,
    WipedBus,
    DuplicateEvent,
    ReorderedEvents,
    DelayedEvent,
    LostAck,
    KilledPod,
    FailedTask,
    /// A finished Job goes at once.
    VanishedJob,
}

/// Each with its name, and its chance in 10,000 wherever it can strike.
const FAULTS: [(Fault, &str, u32); 13] = [
    (Fault::Crash, "crashes", 10),
    (Fault::Pause, "pauses", 20),
    (Fault::SlowCall, "slow calls", 40),
    (Fault::FailedCall, "failed calls", 15),
    (Fault::LostAnswer, "lost answers", 15),
    (Fault::WipedBus, "wipes of the bus", 5),
    (Fault::DuplicateEvent, "duplicated events", 600),
    (Fault::ReorderedEvents, "reordered batches", 3000),
    (Fault::DelayedEvent, "delayed events", 500),
    (Fault::LostAck, "lost acknowledgements", 300),
    (Fault::KilledPod, "killed pods", 700),
    (Fault::FailedTask, "failed tasks", 700),
    (Fault::VanishedJob, "vanished Jobs", 3000),
];

/// Each history has its own mix, as a fault that is always there hides what others would do.
pub struct Weather([u32; FAULTS.len()]);

impl Weather {
    /// Every fourth seed has all faults.
    pub fn draw(seed: u64, random: &mut Rng) -> Self {
        let least = usize::from(seed.is_multiple_of(4));
        Self(FAULTS.map(|(_, _, chance)| chance * [0, 1, 1, 2][random.usize(least..4)]))
    }

    /// The fault's name, if it strikes.
    pub fn roll(&self, fault: Fault, weight: u32, random: &mut Rng) -> Option<&'static str> {
        let index = FAULTS.iter().position(|(it, ..)| *it == fault)?;
        (random.u32(..10_000) < self.0[index] * weight).then_some(FAULTS[index].1)
    }
}

/// A promise on which purser relies, broken on purpose to show that the checks notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    BusIgnoresCompareAndSet,
    SinkIgnoresFences,
    /// Once the sink is filled, a scan of the rows says that it is complete after one of them.
    ScansEndEarly,
    /// The API server keeps the first `itemCount` that an object gets.
    CountsGoStale,
    /// An object whose name is taken is created under another.
    NamesAreNotUnique,
    /// The scheduler reads a `keepLatest` that is one too low.
    RetentionIsOffByOne,
    FinalizersAreIgnored,
    /// A deletion goes through although the object has changed, as by a pin.
    DeletionsIgnoreVersions,
    SuspendedJobsRun,
}

impl Sabotage {
    /// The call at which a pause shows it soonest.
    pub(crate) fn weak_spot(self) -> Option<&'static str> {
        match self {
            Self::BusIgnoresCompareAndSet => Some("publishes purser.row"),
            Self::SinkIgnoresFences => Some("writes to the database"),
            Self::NamesAreNotUnique => Some("POST snapshots"),
            Self::DeletionsIgnoreVersions => Some("DELETE snapshots"),
            Self::SuspendedJobsRun | Self::FinalizersAreIgnored => Some("POST jobs"),
            Self::ScansEndEarly | Self::CountsGoStale | Self::RetentionIsOffByOne => None,
        }
    }
}
