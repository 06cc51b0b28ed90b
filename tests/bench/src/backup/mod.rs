//! The benchmarks of backups.

mod api;
mod history;
mod launch;
mod schedules;
mod tenant;
mod transfer;

pub use history::fill_snapshots;
pub use history::run as history;
pub use launch::run as launch;
pub use schedules::run as schedules;
pub use transfer::run as transfer;
