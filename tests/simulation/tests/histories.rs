//! `PURSER_SEED=7` replays that history and prints its trace. `PURSER_SEED=7..90` runs those.

#![allow(clippy::expect_used, clippy::panic, reason = "a helper fails its test by panicking")]

use std::ops::Range;

use purser_simulation::{Check, History, Job, Sabotage, Survey, seeds_asked_for};

/// Fails on any violation, and if one of `expected` never happened.
fn survives(job: Job, seeds: Range<u64>, expected: &[&str]) {
    let (seeds, expected) = seeds_asked_for().map_or((seeds, expected), |asked| (asked, &[]));
    let Survey { counts, failing } = Survey::of(job, seeds);
    assert!(failing.is_empty(), "these seeds fail; set PURSER_SEED to one: {failing:?}");
    let missing = Vec::from_iter(expected.iter().filter(|it| !counts.contains_key(**it)));
    assert!(missing.is_empty(), "the histories had no {missing:?}");
}

/// Any change of the product changes what a seed does, so this looks for one.
fn finds(job: Job, sabotage: Sabotage, check: Check) {
    for seed in 0..100 {
        let violation = History { job, seed, sabotage: Some(sabotage) }.run().violation;
        println!("seed {seed}: {violation:?}");
        if violation.is_some_and(|it| it.check == check) {
            return assert_eq!(History { job, seed, sabotage: None }.run().violation, None);
        }
    }
    panic!("{check:?} did not notice {sabotage:?}");
}

#[test]
fn inventories_survive() {
    survives(Job::Inventory, 0..10, &[]);
}

#[test]
fn backups_survive() {
    survives(Job::Backup, 0..3, &[]);
}

#[test]
fn a_seed_gives_one_history() {
    for job in [Job::Inventory, Job::Backup] {
        let [first, again] = [1, 1].map(|seed| History { job, seed, sabotage: None }.trace());
        first.trace.iter().zip(&again.trace).for_each(|(first, again)| assert_eq!(first, again));
        assert!(first == again && first.trace.len() > 1000);
    }
}

#[test]
fn sabotage_cas() {
    finds(Job::Inventory, Sabotage::BusIgnoresCompareAndSet, Check::SinkEqualsCluster);
}
#[test]
fn sabotage_fences() {
    finds(Job::Inventory, Sabotage::SinkIgnoresFences, Check::SinkEqualsCluster);
}
#[test]
fn sabotage_scans() {
    finds(Job::Inventory, Sabotage::ScansEndEarly, Check::LiveRowStays);
}
#[test]
fn sabotage_names() {
    finds(Job::Backup, Sabotage::NamesAreNotUnique, Check::OneBackupPerSlot);
}
#[test]
fn sabotage_retention() {
    finds(Job::Backup, Sabotage::RetentionIsOffByOne, Check::KeptSnapshotStays);
}
#[test]
fn sabotage_finalizers() {
    finds(Job::Backup, Sabotage::FinalizersAreIgnored, Check::ThawFollowsFreeze);
}
