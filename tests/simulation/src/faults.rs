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
    pub fn draw(random: &mut Rng) -> Self {
        Self(FAULTS.map(|(_, _, chance)| chance * [0, 1, 1, 2][random.usize(..4)]))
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
    /// A scan of the bus says that it is complete after one page.
    ScansEndEarly,
    /// An object whose name is taken is created under another.
    NamesAreNotUnique,
    /// The scheduler reads a `keepLatest` that is one too low.
    RetentionIsOffByOne,
    FinalizersAreIgnored,
}
