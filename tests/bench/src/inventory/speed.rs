//! The first sync, a restart and single changes, over one large cluster.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::oneshot;

use super::{latency, plain, site::Site};
use crate::{
    figures::{self, percentile, scaled},
    usage::Usage,
};

const ROUNDS: usize = 3;
const CHANGES_IN_A_ROUND: usize = 1000;

pub async fn run() -> Result<()> {
    let site = Site::filled(scaled(100_000), &[]).await?;
    figures::heading();
    first_sync(&site).await?;
    restart(&site).await?;
    single_changes(&site).await
}

async fn median(mut round: impl AsyncFnMut() -> Result<Duration>) -> Result<Duration> {
    let mut times = Vec::new();
    for _ in 0..ROUNDS {
        times.push(round().await?);
    }
    Ok(percentile(&times, 50))
}

async fn first_sync(site: &Site) -> Result<()> {
    let cluster = site.stack.cluster()?.client();
    let baseline = median(async || {
        plain::create_table(&site.database).await?;
        let start = Instant::now();
        plain::copy(&cluster, &site.database).await?;
        Ok(start.elapsed())
    });
    let (baseline, took) = (baseline.await?, site.sync().await?);
    let [purser, nats] = [site.purser.process_id(), site.stack.nats()?.process_id()].map(Usage::of);
    let sql = format!(
        "SELECT count(*) FROM {} AS ours JOIN {} AS theirs USING (source_uid) WHERE ours.payload = theirs.payload",
        site.table,
        plain::TABLE
    );
    let equal: i64 = site.database.query_one(&sql, &[]).await?.try_get(0)?;
    ensure!(usize::try_from(equal)? == site.count, "only {equal} rows equal the baseline's");
    let [purser, nats] = [purser?, nats?].map(|it| figures::time(it.processor));
    let work =
        format!("First sync of {} objects (processor: purser {purser}, NATS {nats})", site.count);
    figures::ratio(&work, took, baseline, 3.0);
    Ok(())
}

async fn restart(site: &Site) -> Result<()> {
    let (cluster, since) = (site.stack.cluster()?.client(), site.transaction_id().await?);
    let (mut lists, mut restarts) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        site.purser.kill();
        let start = Instant::now();
        ensure!(plain::list(&cluster).await? == site.count, "the list is incomplete");
        lists.push(start.elapsed());
        restarts.push(site.restart().await?);
    }
    figures::ratio("Restart", percentile(&restarts, 50), percentile(&lists, 50), 1.5);
    let writes = site.writes_after(since).await?;
    figures::row("Sink writes in those restarts", &writes.to_string(), "", "", "0", writes == 0);
    Ok(())
}

async fn single_changes(large: &Site) -> Result<()> {
    let small = Site::filled(1000, &[]).await?;
    small.sync().await?;
    let (mut in_large, mut in_small) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        in_small.extend(latency::measure(&small, &small.table, CHANGES_IN_A_ROUND).await?);
        in_large.extend(latency::measure(large, &large.table, CHANGES_IN_A_ROUND).await?);
    }
    drop(small);
    large.purser.kill();
    let (watching, is_watching) = oneshot::channel();
    let (cluster, database) =
        (large.stack.cluster()?.client(), large.stack.postgres()?.connect().await?);
    let watch = tokio::spawn(plain::watch(cluster, database, watching));
    let bare = async {
        is_watching.await?;
        latency::measure(large, plain::TABLE, ROUNDS * CHANGES_IN_A_ROUND).await
    };
    let bare = tokio::select! {
        bare = bare => bare?,
        ended = watch => match ended?? {},
    };
    let [ours, theirs] = [&in_large, &in_small].map(|it| percentile(it, 50));
    figures::ratio("One change, median, against 1,000 rows", ours, theirs, 1.25);
    let [ours, small, theirs] = [&in_large, &in_small, &bare].map(|it| percentile(it, 99));
    let work =
        format!("One change, p99, against a bare watch (1,000 rows: {})", figures::time(small));
    figures::excess(&work, ours, theirs, Duration::from_millis(50));
    Ok(())
}
