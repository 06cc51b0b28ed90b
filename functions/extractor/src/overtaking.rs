//! Whether a sweep had better wait for the objects lane.
//!
//! After a long list the lane is far behind, and a sweep would extract the same objects beside it.
//! Waiting only saves work, so it ends as soon as the lane seems to stand still.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use purser_bus::{Bus, BusError};
use purser_events::{
    Data, Event, Stream, clock, row,
    subject::{self, kind_token},
};

use crate::plans::Plan;

pub const PAUSE: Duration = Duration::from_secs(1);
const FAR_BEHIND: u64 = 2000;
const STANDSTILL: SignedDuration = SignedDuration::from_secs(2);
/// A lane that never catches up must not hold back the exports.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(5);

pub async fn is_overtaking(bus: &Bus, plan: &Plan) -> Result<bool, BusError> {
    let newest = bus.newest_message(&row::all_of(&plan.namespace)).await?;
    let Some(Event { time, data: Data::RowChanged(row), .. }) =
        newest.and_then(|it| it.event().ok())
    else {
        return Ok(false);
    };
    let is_within = |limit, time: Timestamp| clock::now().duration_since(time).abs() < limit;
    let marker = subject::source(&kind_token(&row.object.gvk));
    Ok(is_within(STANDSTILL, time)
        && bus.last_sequence(Stream::Objects).await?.saturating_sub(row.origin.object) > FAR_BEHIND
        && bus.newest_time(&marker).await?.is_some_and(|listed| is_within(LONGEST_WAIT, listed)))
}
