//! The resident memory of `purser run` and of NATS, at their peaks.

use std::time::Instant;

use anyhow::{Result, ensure};

use super::{latency, site::Site, synthetic};
use crate::{
    figures::{self, mebibytes, scaled},
    usage::{Usage, disk},
};

const CHANGES: usize = 1000;
const NATS_BYTES_PER_OBJECT: u64 = 2048;
/// The advice of docs/install.md for `nats.softMemoryLimit`.
const SOFT_LIMIT_PER_OBJECT: u64 = 1792;

pub async fn run() -> Result<()> {
    figures::heading();
    let site = Site::filled(10_000, &[]).await?;
    measure(&site, 48).await?;
    drop(site);

    let mut site = Site::empty(scaled(1_000_000), &[]).await?;
    let (kubeconfig, client) = synthetic::serve(&site.stack, site.count).await?;
    (site.purser, site.deployments) = (site.purser.env("KUBECONFIG", kubeconfig), client);
    let (nats, count) = (site.stack.nats()?, u64::try_from(site.count)?);
    nats.limit_memory(count * SOFT_LIMIT_PER_OBJECT).await?;
    measure(&site, 128).await?;
    let (usage, on_disk) = (Usage::of(nats.process_id())?, disk(nats.store()));
    let each = |bytes: u64| format!("{} bytes an object", bytes / count);
    let work = format!("Peak memory of NATS (at the end: {})", mebibytes(usage.resident));
    let (peak, target) = (usage.peak_resident, format!("{NATS_BYTES_PER_OBJECT} bytes"));
    figures::row(
        &work,
        &mebibytes(peak),
        "",
        &each(peak),
        &target,
        peak <= count * NATS_BYTES_PER_OBJECT,
    );
    println!("| Disk of NATS | {} | | {} | |", mebibytes(on_disk), each(on_disk));
    Ok(())
}

/// Through a first sync, some changes, a restart and a comparison of the whole sink.
async fn measure(site: &Site, most_mebibytes: u64) -> Result<()> {
    let synced = site.sync().await?;
    latency::measure(site, &site.table, CHANGES).await?;
    let (first, since) = (Usage::of(site.purser.process_id())?, site.transaction_id().await?);
    let (restarted, start) = (site.restart().await?, Instant::now());
    site.compare().await?;
    let (second, compared) = (Usage::of(site.purser.process_id())?, start.elapsed());
    ensure!(site.writes_after(since).await? == 0, "a restart or a comparison wrote to the sink");
    let peak = first.peak_resident.max(second.peak_resident);
    let [synced, restarted, compared] = [synced, restarted, compared].map(figures::time);
    let work = format!(
        "Peak memory at {} objects (sync {synced}, restart {restarted}, comparison {compared})",
        site.count
    );
    let (at_end, target) = (
        format!(
            "{} at the end, {} of it code",
            mebibytes(second.resident),
            mebibytes(second.mapped)
        ),
        format!("{most_mebibytes} MiB"),
    );
    figures::row(&work, &mebibytes(peak), "", &at_end, &target, peak <= most_mebibytes << 20);
    Ok(())
}
