//! Rounds of overlapping faults on real servers, under steady change.
//!
//! The sinks are judged after every round, since the next fault would make purser compare them
//! and so hide what the last one left wrong. For the same reason timed comparisons are off.

mod backups;
pub mod objects;
mod plan;
mod replicas;
pub mod sinks;
mod strike;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures::future::join_all;
use purser_bus::{Bus, streams};
use purser_events::Stream;
use purser_tests::*;

use self::backups::Volume;
use self::objects::Objects;
use self::plan::{Form, Kind, Round};
use self::sinks::{Sink, Sinks};
use self::strike::Arena;

#[tokio::test(flavor = "multi_thread")]
async fn one_fault_of_each_kind_loses_nothing() {
    let form = Form {
        sinks: &[Sink::Postgres, Sink::S3, Sink::Nats],
        names: 60,
        rounds: 2,
        count_of: |_| 1,
        longest_hold: Duration::from_secs(3),
        outage: Duration::ZERO,
        outage_rounds: 1,
        least_changes: 30,
        least_backups: 2,
        has_schedule: false,
    };
    Box::pin(survives(&form, seed().unwrap_or(1))).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes over 20 minutes"]
async fn slow_hundreds_of_faults_lose_nothing() {
    let form = Form {
        sinks: &[Sink::Postgres, Sink::S3, Sink::Git, Sink::Nats, Sink::Kafka],
        names: 200,
        rounds: 16,
        count_of: Kind::usual_count,
        longest_hold: Duration::from_secs(6),
        outage: Duration::from_secs(180),
        outage_rounds: 5,
        least_changes: 500,
        least_backups: 20,
        has_schedule: true,
    };
    let struck = Box::pin(survives(&form, seed().unwrap_or_else(|| fastrand::u64(..)))).await;
    assert!(struck >= 200, "only {struck} faults");
}

/// It fixes the faults, their order and the changes. What each fault meets is up to the machine.
fn seed() -> Option<u64> {
    std::env::var("PURSER_CHAOS_SEED").ok().map(|seed| seed.parse().must())
}

/// Gives the number of faults.
async fn survives(form: &Form, seed: u64) -> usize {
    println!("PURSER_CHAOS_SEED={seed}");
    let parts = form.sinks.iter().map(|sink| sink.part()).chain([Part::Crds, Part::Node]);
    let stack = &TestStack::start(&Vec::from_iter(parts)).await;
    let objects = Objects::create(stack, form.names, seed).await;
    let sinks = Sinks::create(stack, form.sinks).await;
    let volume = Volume::create(stack, form.has_schedule).await;
    let arena = Arena::start(stack, &sinks, &volume).await;
    let mut kinds = Kind::all();
    if let Some(error) = arena.bus.nodes().iter().find_map(|node| node.disk().err()) {
        println!("Left out: a really full disk ({error:#}). JetStream's limit stands in for it.");
        kinds.retain(|kind| *kind != Kind::FullDisk);
    }
    let rounds = plan::rounds(form, &kinds, seed);
    let work = async {
        sinks.wait_equal_to_cluster(form.sinks).await;
        sinks.record_removals().await;
        volume.wait_for_repository().await;
        play(form, &rounds, &arena, &objects).await;
    };
    tokio::select! {
        () = Box::pin(work) => {}
        never = volume.keep_changing(seed) => never,
        never = volume.keep_backing_up() => never,
        never = arena.watch_for_crashes() => never,
    }
    let struck = arena.struck();
    print_table(&struck);
    let (changes, backups) = (objects.changes(), volume.finish().await);
    println!("{changes:?}\n{backups:?}");

    for kind in kinds {
        assert!(struck.contains_key(&kind), "no {kind:?}");
    }
    assert!(changes.created.min(changes.changed).min(changes.deleted) > 0);
    assert!(changes.created + changes.changed + changes.deleted >= form.least_changes);
    assert!(backups.succeeded >= form.least_backups && backups.succeeded > backups.failed);
    sinks.wait_equal_to_cluster(form.sinks).await;
    sinks.wait_for_status().await;
    sinks.assert_never_removed(objects::LASTING).await;
    assert_bus_is_whole(&arena).await;
    struck.values().sum()
}

async fn play(form: &Form, rounds: &[Round], arena: &Arena<'_>, objects: &Objects<'_>) {
    let start = Instant::now();
    for (number, round) in rounds.iter().enumerate() {
        println!("{:4} s  round {number}", start.elapsed().as_secs());
        arena.save_etcd().await;
        tokio::select! {
            _ = async {
                tokio::join!(
                    arena.keep_down(round.sink_down, form.outage),
                    join_all(round.faults.iter().map(|fault| arena.strike(fault)))
                )
            } => {}
            never = objects.keep_changing() => never,
        }
        println!("{:4} s  all is back", start.elapsed().as_secs());
        let up = form.sinks.iter().copied().filter(|sink| Some(*sink) != round.sink_down);
        arena.sinks.wait_equal_to_cluster(&Vec::from_iter(up)).await;
    }
    println!("{:4} s  the sinks are right", start.elapsed().as_secs());
}

fn print_table(struck: &BTreeMap<Kind, usize>) {
    for (kind, count) in struck {
        println!("{count:4}  {kind:?}");
    }
    println!("{:4}  in all", struck.values().sum::<usize>());
}

async fn assert_bus_is_whole(arena: &Arena<'_>) {
    for purser in &arena.pursers {
        purser.ready().await.must();
    }
    let client = async_nats::connect(arena.bus.nodes()[0].url()).await.must();
    let jetstream = async_nats::jetstream::new(client.clone());
    let dead_letters = eventually("streams with three current replicas", async || {
        for stream in Stream::ALL {
            let info = jetstream.get_stream(stream.name()).await?.cached_info().clone();
            let followers = info.cluster.context("no cluster")?.replicas;
            ensure!(followers.iter().filter(|it| it.current).count() == 2, "{followers:?}");
        }
        let epoch = streams::current_epoch(&jetstream).await?.context("no epoch")?;
        Ok(Bus::new(client.clone(), epoch).last_sequence(Stream::Dead).await?)
    });
    assert_eq!(dead_letters.await, 0, "a fault made a dead letter");
}
