//! Asks a stream's leader for the newest message of a subject.

use async_nats::jetstream::{message::StreamMessage, stream::RawMessage};
use purser_events::sink::Fence;
use serde::Deserialize;
use serde_json::json;

use super::session::{Session, checked, error_code, lost};
use crate::error::Result;
use crate::messages::log::fence_in;

const NO_SUCH_MESSAGE: u64 = 10037;

/// All 0 if there is no message.
pub(super) struct Newest {
    pub sequence: u64,
    pub fence: Fence,
}

pub(super) async fn newest(session: &Session, stream: &str, filter: &str) -> Result<Newest> {
    let request = json!({"last_by_subj": filter});
    let answer = session.api(&format!("STREAM.MSG.GET.{stream}"), Some(&request)).await?;
    if error_code(&answer) == Some(NO_SUCH_MESSAGE) {
        return Ok(Newest { sequence: 0, fence: Fence { epoch: 0, sequence: 0 } });
    }
    let answer = checked(answer)?;
    let raw = RawMessage::deserialize(answer.get("message").unwrap_or_default()).map_err(lost)?;
    let sequence = raw.sequence;
    // A stranger's headers may be unreadable, and then hold no fence.
    let headers = StreamMessage::try_from(raw).map(|it| it.headers).unwrap_or_default();
    Ok(Newest { sequence, fence: fence_in(|name| Some(headers.get(name)?.as_str())) })
}
