//! Reads a stream back through a short-lived consumer.

use async_nats::StatusCode;
use futures::StreamExt;
use serde_json::{Value, json};

use super::newest::newest;
use super::session::{Session, checked, lost};
use crate::error::Result;
use crate::messages::log::{Stored, Visit, fence_in};

/// Half of what a server lets pile up for one client by default.
const BATCH_BYTES: usize = 32 << 20;
/// The server removes the consumer after this, if we do not.
const IDLE_NANOSECONDS: u64 = 60_000_000_000;

/// Visits the messages that match `filter`: all from a sequence, or else each subject's last.
pub(super) async fn read(
    session: &Session,
    stream: &str,
    filter: &str,
    from: Option<u64>,
    visit: &mut Visit<'_>,
) -> Result<()> {
    let goal = newest(session, stream, filter).await?.sequence;
    let config = json!({
        "filter_subject": filter,
        "deliver_policy": if from.is_some() { "by_start_sequence" } else { "last_per_subject" },
        "opt_start_seq": from.unwrap_or(0),
        "ack_policy": "none",
        "inactive_threshold": IDLE_NANOSECONDS,
        "mem_storage": true,
        "num_replicas": 1,
    });
    let request = json!({"stream_name": stream, "config": config});
    let made = checked(session.api(&format!("CONSUMER.CREATE.{stream}"), Some(&request)).await?)?;
    let name = made.get("name").and_then(Value::as_str);
    let consumer = format!("{stream}.{}", name.ok_or_else(|| lost("a consumer has no name"))?);

    let received = drain(session, &consumer, visit).await?;
    // Nothing is sent twice without acknowledgements, so only the count shows a loss.
    let info = checked(session.api(&format!("CONSUMER.INFO.{consumer}"), None).await?)?;
    session.api(&format!("CONSUMER.DELETE.{consumer}"), None).await?;
    if info.pointer("/delivered/consumer_seq").and_then(Value::as_u64) != Some(received) {
        return Err(lost("messages were lost while the stream was read"));
    }
    // A cluster puts a consumer on any replica.
    if info.pointer("/delivered/stream_seq").and_then(Value::as_u64).unwrap_or(0) < goal {
        return Err(lost("the stream was read from a replica that lags"));
    }
    Ok(())
}

/// Returns how many messages there were.
async fn drain(session: &Session, consumer: &str, visit: &mut Visit<'_>) -> Result<u64> {
    let (client, inbox) = (&session.client, session.client.new_inbox());
    let batch = (BATCH_BYTES / client.max_payload().max(1)).clamp(1, 256);
    let mut messages = client.subscribe(inbox.clone()).await.map_err(lost)?;
    let mut received = 0;
    loop {
        let next = format!("$JS.API.CONSUMER.MSG.NEXT.{consumer}");
        let request = json!({"batch": batch, "no_wait": true}).to_string();
        client.publish_with_reply(next, inbox.clone(), request.into()).await.map_err(lost)?;
        for _ in 0..batch {
            let message = async { messages.next().await.ok_or_else(|| lost("it hung up")) };
            let message = session.wait(message).await?;
            match message.status {
                None | Some(StatusCode::OK) => received += 1,
                Some(StatusCode::NOT_FOUND) => return Ok(received),
                // The batch could not be filled. Only the next request says that nothing is left.
                Some(StatusCode::TIMEOUT) => break,
                Some(status) => return Err(lost(format!("reading ended with status {status}"))),
            }
            visit(Stored {
                key: &message.subject,
                value: Some(message.payload.as_ref()).filter(|body| !body.is_empty()),
                fence: fence_in(|name| Some(message.headers.as_ref()?.get(name)?.as_str())),
            })?;
        }
    }
}
