//! A quarter of an hour in which nothing changes.

use std::time::Duration;

use anyhow::{Result, ensure};
use purser_stack::Part;

use super::site::Site;
use crate::{
    backup,
    figures::{self, scaled},
    requests::Requests,
    usage::Usage,
};

pub async fn run() -> Result<()> {
    let site = Site::empty(scaled(100_000), &[Part::Node]).await?;
    site.purser.start().await?;
    backup::fill_snapshots(&site.stack, scaled(5000)).await?;
    // Beside Kubernetes' own controllers, the API server takes 15 GB for so many Deployments.
    site.stack.controllers()?.stop();
    site.fill().await?;
    site.collect().await?;

    let processes = [site.purser.process_id(), site.stack.nats()?.process_id()];
    let processor =
        || anyhow::Ok([Usage::of(processes[0])?.processor, Usage::of(processes[1])?.processor]);
    let (since, requests, before) =
        (site.transaction_id().await?, Requests::so_far(&site.stack).await?, processor()?);
    ensure!(!requests.writes().is_empty(), "the API server has not counted those of the set-up");
    eprintln!("Idling.");
    let period = Duration::from_secs(scaled(15 * 60).try_into()?);
    let end = tokio::time::Instant::now() + period;
    // As Prometheus and the kubelet would.
    for turn in (0..).take_while(|_| tokio::time::Instant::now() < end) {
        site.purser.get(if turn % 3 == 0 { "/metrics" } else { "/readyz" }).await?;
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
    let (after, requests) = (processor()?, requests.since(&site.stack).await?);
    let written = requests.writes();

    figures::heading();
    let [purser, nats] = [0, 1].map(|it| 100.0 * (after[it] - before[it]).div_duration_f64(period));
    let work = format!("Idle: share of a core (NATS: {nats:.2}%)");
    figures::row(&work, &format!("{purser:.2}%"), "", "", "under 1%", purser < 1.0);
    let kinds = if written.is_empty() { "0".into() } else { written.join(", ") };
    figures::row("Idle: API writes, Leases aside", &kinds, "", "", "0", written.is_empty());
    let writes = site.writes_after(since).await?;
    figures::row("Idle: sink writes", &writes.to_string(), "", "", "0", writes == 0);
    Ok(())
}
