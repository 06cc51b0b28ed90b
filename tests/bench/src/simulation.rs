//! The simulation in an optimised build, which gets through far more histories than its tests do.

use anyhow::{Result, ensure};
use purser_simulation::{Job, Survey, seeds_asked_for};

const SEEDS: u64 = 5000;

/// `PURSER_JOB=backup` or `inventory` leaves the other out.
pub fn run() -> Result<()> {
    let (seeds, only) = (seeds_asked_for().unwrap_or(0..SEEDS), std::env::var("PURSER_JOB").ok());
    let jobs = [("inventory", Job::Inventory), ("backup", Job::Backup)];
    let jobs = jobs.into_iter().filter(|(name, _)| only.as_ref().is_none_or(|it| it == name));
    let jobs = Vec::from_iter(jobs);
    ensure!(!jobs.is_empty(), "PURSER_JOB is backup or inventory");
    let failing: usize =
        jobs.into_iter().map(|(_, job)| Survey::of(job, seeds.clone()).failing.len()).sum();
    ensure!(failing == 0, "{failing} histories fail");
    Ok(())
}
