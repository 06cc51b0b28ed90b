//! Whether a running purser has anything left to do.

use anyhow::{Result, ensure};
use async_nats::jetstream::Context;
use futures::TryStreamExt;
use purser_events::Stream;

/// Fails unless every event is handled, and no new one comes while it looks twice.
pub async fn require_idle(jetstream: &Context) -> Result<()> {
    ensure!(positions(jetstream).await? == positions(jetstream).await?, "events are flowing");
    Ok(())
}

async fn positions(jetstream: &Context) -> Result<Vec<u64>> {
    let mut positions = Vec::new();
    for stream in Stream::STATE {
        let stream = jetstream.get_stream(stream.name()).await?;
        for it in stream.consumers().try_collect::<Vec<_>>().await? {
            let is_busy = it.num_pending > 0 || it.num_ack_pending > 0;
            ensure!(it.config.durable_name.is_none() || !is_busy, "{} has work", it.name);
        }
        positions.push(stream.get_info().await?.state.last_sequence);
    }
    Ok(positions)
}
