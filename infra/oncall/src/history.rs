//! Reads the stream HISTORY.

use anyhow::Result;
use purser_bus::{Bus, Message};
use purser_events::{Event, subject};

/// Calls `visit` for each readable event under these areas, oldest first, with its original subject.
pub async fn read(
    bus: &Bus,
    areas: &[&str],
    first: u64,
    mut visit: impl FnMut(Message, Event),
) -> Result<()> {
    let filters = areas.iter().map(|area| subject::history(&format!("purser.{area}.>")));
    let mut scan = bus.scan(filters.collect(), first).await?;
    while let Some(page) = scan.next_page().await? {
        for message in page {
            // Sentinels are copied too.
            if let Ok(event) = message.event() {
                visit(
                    Message { subject: subject::original(&message.subject).into(), ..message },
                    event,
                );
            }
        }
    }
    Ok(())
}
