//! A quarter of an hour in which nothing changes.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use purser_stack::Part;

use super::site::Site;
use crate::{
    backup,
    figures::{self, scaled},
    usage::Usage,
};

const WRITING_VERBS: [&str; 6] = ["POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION"];

pub async fn run() -> Result<()> {
    let site = Site::filled(scaled(100_000), &[Part::Node]).await?;
    site.sync().await?;
    backup::fill_snapshots(&site.stack, scaled(5000)).await?;
    site.wait_until_idle().await?;

    let processes = [site.purser.process_id(), site.stack.nats()?.process_id()];
    let processor =
        || anyhow::Ok([Usage::of(processes[0])?.processor, Usage::of(processes[1])?.processor]);
    let (since, requests, before) =
        (site.transaction_id().await?, api_writes(&site).await?, processor()?);
    let period = Duration::from_secs(scaled(15 * 60).try_into()?);
    let end = tokio::time::Instant::now() + period;
    // As Prometheus and the kubelet would.
    for turn in (0..).take_while(|_| tokio::time::Instant::now() < end) {
        site.purser.get(if turn % 3 == 0 { "/metrics" } else { "/readyz" }).await?;
        tokio::time::sleep(Duration::from_secs(10)).await;
    }
    let (after, mut written) = (processor()?, api_writes(&site).await?);
    written.retain(|what, count| requests.get(what) != Some(count));

    figures::heading();
    let [purser, nats] = [0, 1].map(|it| 100.0 * (after[it] - before[it]).div_duration_f64(period));
    let work = format!("Idle: share of a core (NATS: {nats:.2}%)");
    figures::row(&work, &format!("{purser:.2}%"), "", "", "under 1%", purser < 1.0);
    let kinds = if written.is_empty() {
        "0".into()
    } else {
        Vec::from_iter(written.keys().cloned()).join(", ")
    };
    figures::row("Idle: API writes, Leases aside", &kinds, "", "", "0", written.is_empty());
    let writes = site.writes_after(since).await?;
    figures::row("Idle: sink writes", &writes.to_string(), "", "", "0", writes == 0);
    Ok(())
}

/// The API server's own count of writes from anyone, by verb and resource.
async fn api_writes(site: &Site) -> Result<BTreeMap<String, u64>> {
    let request = http::Request::get("/metrics").body(Vec::new())?;
    let (page, mut counts) =
        (site.stack.cluster()?.client().request_text(request).await?, BTreeMap::new());
    for line in page.lines().filter(|it| it.starts_with("apiserver_request_total{")) {
        let label = |name: &str| line.split_once(&format!(",{name}=\""))?.1.split('"').next();
        let (verb, resource) =
            label("verb").zip(label("resource")).context("no verb or resource")?;
        if WRITING_VERBS.contains(&verb) && resource != "leases" {
            let count: u64 = line.rsplit(' ').next().unwrap_or_default().parse()?;
            *counts.entry(format!("{verb} {resource}")).or_default() += count;
        }
    }
    anyhow::ensure!(
        !counts.is_empty(),
        "the API server counts no writes, not even those of the set-up"
    );
    Ok(counts)
}
