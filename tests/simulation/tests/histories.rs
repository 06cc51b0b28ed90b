//! `PURSER_SEED=7` replays that history and prints its trace. `PURSER_SEED=7..90` runs those.

#![allow(clippy::panic, reason = "a helper fails its test by panicking")]

use std::ops::Range;

use purser_simulation::{Check, History, Job, Sabotage, Survey, seeds_asked_for};

const ANYWHERE: &[&str] = &[
    "crashes",
    "pauses",
    "slow calls",
    "failed calls",
    "lost answers",
    "lost acknowledgements",
    "duplicated events",
    "reordered batches",
    "delayed events",
    "redeliveries",
    "wipes of the bus",
    "writes from before a wipe",
    "races lost at the API server",
];
const IN_INVENTORIES: &[&str] = &[
    "aimed pauses",
    "outages of the sink",
    "races lost on the bus",
    "comparisons",
    "writes of single rows",
    "late writes to the sink",
    "rows removed",
    "rows found right",
];
const RARE_IN_INVENTORIES: &[&str] = &["comparisons that hold rows", "Inventories removed"];
const IN_BACKUPS: &[&str] =
    &["killed pods", "timers fired", "freezes", "thaws", "backups made", "backups kept"];
const RARE_IN_BACKUPS: &[&str] = &[
    "aimed pauses",
    "failed tasks",
    "vanished Jobs",
    "movers that found their run over",
    "thaws for a deleted Snapshot",
    "Snapshots pruned",
    "Snapshots replaced",
    "Snapshots deleted by a user",
    "Snapshots deleted with their schedule",
    "backups adopted",
    "backups erased",
    "backups kept by a pin",
];

/// Fails on any violation, and if one of `expected` never happened.
fn survive(job: Job, seeds: Range<u64>, expected: &[&[&str]]) {
    let (seeds, expected) = seeds_asked_for().map_or((seeds, expected), |asked| (asked, &[]));
    let Survey { counts, failing } = Survey::of(job, seeds);
    assert!(failing.is_empty(), "these seeds fail; set PURSER_SEED to one: {failing:?}");
    let mut missing = expected.concat();
    missing.retain(|what| !counts.contains_key(what));
    assert!(missing.is_empty(), "the histories had no {missing:?}");
}

#[test]
fn inventories_survive() {
    survive(Job::Inventory, 0..6, &[ANYWHERE, IN_INVENTORIES]);
}

#[test]
fn backups_survive() {
    survive(Job::Backup, 0..2, &[ANYWHERE, IN_BACKUPS]);
}

/// In parts, so that each ends within a test's time and all cores are used.
macro_rules! slow_parts {
    ($($name:ident: $part:literal,)*) => {$(
        #[test]
        #[ignore = "slow"]
        fn $name() {
            let seeds = |count: u64| $part * count..($part + 1) * count;
            survive(Job::Inventory, seeds(200), &[ANYWHERE, IN_INVENTORIES, RARE_IN_INVENTORIES]);
            survive(Job::Backup, seeds(50), &[ANYWHERE, IN_BACKUPS, RARE_IN_BACKUPS]);
        }
    )*};
}

slow_parts! {
    slow_histories_0: 0,
    slow_histories_1: 1,
    slow_histories_2: 2,
    slow_histories_3: 3,
    slow_histories_4: 4,
    slow_histories_5: 5,
    slow_histories_6: 6,
    slow_histories_7: 7,
}

#[test]
fn a_seed_gives_one_history() {
    for job in [Job::Inventory, Job::Backup] {
        let [first, again] = [0, 0].map(|seed| History { job, seed, sabotage: None }.trace());
        first.trace.iter().zip(&again.trace).for_each(|(first, again)| assert_eq!(first, again));
        assert!(first == again && first.trace.len() > 1000);
    }
}

/// `first_seed` has shown it before. A change of the product changes what a seed does, so this looks on.
fn is_noticed(job: Job, sabotage: Sabotage, check: Check, first_seed: u64) {
    for seed in first_seed..first_seed + 100 {
        let violation = History { job, seed, sabotage: Some(sabotage) }.run().violation;
        println!("seed {seed}: {violation:?}");
        if violation.is_some_and(|it| it.check == check) {
            return;
        }
    }
    panic!("{check:?} did not notice {sabotage:?}");
}

#[test]
fn a_bus_that_ignores_compare_and_set_is_noticed() {
    is_noticed(Job::Inventory, Sabotage::BusIgnoresCompareAndSet, Check::SinkEqualsCluster, 16);
}

#[test]
fn a_sink_that_ignores_its_fences_is_noticed() {
    is_noticed(Job::Inventory, Sabotage::SinkIgnoresFences, Check::SinkEqualsCluster, 6);
}

#[test]
fn a_scan_that_ends_early_is_noticed() {
    is_noticed(Job::Inventory, Sabotage::ScansEndEarly, Check::LiveRowStays, 0);
}

#[test]
fn a_count_that_goes_stale_is_noticed() {
    is_noticed(Job::Inventory, Sabotage::CountsGoStale, Check::CountIsRight, 0);
}

#[test]
fn a_name_that_is_given_twice_is_noticed() {
    is_noticed(Job::Backup, Sabotage::NamesAreNotUnique, Check::OneBackupPerSlot, 1);
}

#[test]
fn retention_that_is_off_by_one_is_noticed() {
    is_noticed(Job::Backup, Sabotage::RetentionIsOffByOne, Check::KeptSnapshotStays, 3);
}

#[test]
#[ignore = "slow"]
fn slow_a_deletion_that_ignores_finalizers_is_noticed() {
    is_noticed(Job::Backup, Sabotage::FinalizersAreIgnored, Check::ThawFollowsFreeze, 0);
}

#[test]
#[ignore = "slow"]
fn slow_a_pruning_that_misses_a_late_pin_is_noticed() {
    is_noticed(Job::Backup, Sabotage::DeletionsIgnoreVersions, Check::KeptSnapshotStays, 17);
}

#[test]
#[ignore = "slow"]
fn slow_a_freeze_that_is_launched_late_is_noticed() {
    is_noticed(Job::Backup, Sabotage::SuspendedJobsRun, Check::ThawFollowsFreeze, 0);
}
