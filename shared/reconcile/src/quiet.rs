//! Spares a reading of the whole cluster while nothing changes.

use std::time::{Duration, Instant};

use purser_events::subject::{self, ANY};

use crate::{Address, Custom, World};

/// The watcher may be stalled, and some verdicts change with the time.
const TRUSTED_FOR: Duration = Duration::from_secs(300);

/// When the last good reading began, and the newest change that had been announced by then.
#[derive(Default)]
pub struct Quiet(Option<(Instant, u64)>);

impl Quiet {
    /// Runs `read`, unless no watched object has changed since it last succeeded. A failure must
    /// show at once, so it also runs if `K` cannot be listed.
    pub async fn unless_unchanged<K: Custom, T, E>(
        &mut self,
        World { cluster, bus }: &World,
        read: impl Future<Output = Result<T, E>>,
    ) -> Option<Result<T, E>> {
        let start = Instant::now();
        let newest = bus.newest_sequence(&subject::control(ANY, ANY, ANY)).await.ok();
        if self.0.is_some_and(|(at, seen)| at.elapsed() < TRUSTED_FOR && newest == Some(seen)) {
            let first = format!("{}?limit=1", Address::of_variant::<K>(None, "", "").collection);
            if let Ok(Some(_)) = cluster.read_path(&first).await {
                return None;
            }
        }
        let result = read.await;
        self.0 = newest.filter(|_| result.is_ok()).map(|newest| (start, newest));
        Some(result)
    }
}
