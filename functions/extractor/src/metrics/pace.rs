//! Spreads a long count over time. In one go it would hold up every change for seconds.

use std::time::Duration;

use purser_bus::Message;
use tokio::time::{Instant, sleep};

/// A count that takes no longer is done at once.
const BRIEF: Duration = Duration::from_millis(250);
/// How many times longer each pause is than the work before it.
const REST: u32 = 20;
/// Slow work is mostly waiting, and the server removes a scan that is not read.
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub struct Pace {
    /// `None` if it never rests.
    began: Option<Instant>,
    working_since: Instant,
}

impl Pace {
    pub fn start(is_urgent: bool) -> Self {
        Self { began: (!is_urgent).then(Instant::now), working_since: Instant::now() }
    }

    /// Call it after each small piece of work.
    pub async fn rest(&mut self) {
        if self.began.is_some_and(|it| it.elapsed() > BRIEF) {
            sleep(self.working_since.elapsed().saturating_mul(REST).min(LONGEST_PAUSE)).await;
        }
        self.working_since = Instant::now();
    }

    /// After a page of a scan. From the sequence `end` on there is no rest, or rows that keep
    /// changing could outrun the scan.
    pub async fn rest_before(&mut self, end: u64, page: &[Message]) {
        if page.last().is_none_or(|it| it.sequence < end) {
            self.rest().await;
        }
    }
}
