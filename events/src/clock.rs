//! The time of day, as events and plans see it.

use std::cell::Cell;

use jiff::Timestamp;

thread_local!(static SIMULATED: Cell<Option<Timestamp>> = const { Cell::new(None) });

pub fn now() -> Timestamp {
    SIMULATED.get().unwrap_or_else(Timestamp::now)
}

/// Stops this thread's clock at a time, for the simulation. `None` lets it run again.
pub fn simulate(time: Option<Timestamp>) {
    SIMULATED.set(time);
}
