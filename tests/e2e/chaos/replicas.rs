//! What the bus promises must hold on a cluster too, where a replica may lag.

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use purser_bus::{Bus, BusError, streams};
use purser_events::{Event, plan::SweepRequested};
use purser_stack::NatsCluster;
use purser_tests::*;

const BACKLOG: usize = 2000;
/// A replica catches up at once in some.
const TRIALS: usize = 5;
/// NATS puts each on a replica of its own choosing.
const SCANS: usize = 12;

/// With a bus that is connected to the leader of ROWS.
async fn start(stack: &TestStack) -> (NatsCluster, Bus) {
    let cluster = stack.inner().start_nats_cluster().await.must();
    let connect = async |url: String| async_nats::connect(url).await.must();
    let jetstream = async_nats::jetstream::new(connect(cluster.nodes()[0].url()).await);
    eventually("the streams", async || {
        streams::provision(&jetstream, 1).await?;
        Ok(streams::replicate(&jetstream, 3).await?)
    })
    .await;
    cluster.healthy().await.must();
    let client = connect(cluster.leader(Some("ROWS")).await.must().url()).await;
    (cluster, Bus::new(client, 1))
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_has_all_that_was_acknowledged_though_a_replica_lags() {
    let stack = TestStack::start(&[]).await;
    let (cluster, bus) = &start(&stack).await;
    for trial in 0..TRIALS {
        cluster.healthy().await.must();
        let leaders = [cluster.leader(Some("ROWS")).await, cluster.leader(None).await];
        let leaders = leaders.map(|leader| leader.must().url());
        let follower = cluster.nodes().iter().find(|node| !leaders.contains(&node.url()));
        let frozen = follower.unwrap().freeze().must();
        let subject = |number| format!("purser.row.shop.{trial}.{number}");
        let write = async |number| {
            let sent = bus.jetstream().publish(subject(number), vec![0; 1024].into());
            anyhow::Ok(sent.await?.await.map(drop)?)
        };
        eventually("a backlog", async || {
            stream::iter(0..BACKLOG).map(write).buffer_unordered(64).try_collect::<()>().await
        })
        .await;
        drop(frozen);

        let count = async || {
            let (mut scan, mut count) = (bus.scan_stamps(vec![subject(BACKLOG - 1)]).await?, 0);
            while let Some(page) = scan.next_page().await? {
                count += page.len();
            }
            Ok(count)
        };
        // A scan may fail. It may not end without the message.
        assert_eq!(join_all((0..SCANS).map(|_| eventually("a scan", count))).await, [1; SCANS]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn of_rival_writes_one_wins_and_the_others_conflict() {
    let stack = TestStack::start(&[]).await;
    let (_cluster, bus) = start(&stack).await;
    eventually("a first write", async || {
        Ok(bus.publish(&Event::new("test", SweepRequested { namespace: "a".into() }), None).await?)
    })
    .await;
    let event = Event::new("test", SweepRequested { namespace: "b".into() });
    let ends = join_all((0..8).map(|_| bus.publish(&event, Some(0)))).await;
    let conflicts = ends.iter().filter(|end| matches!(end, Err(BusError::Conflict(_)))).count();
    assert_eq!((ends.iter().flatten().count(), conflicts), (1, 7), "{ends:?}");
}
