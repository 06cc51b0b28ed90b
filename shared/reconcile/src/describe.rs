//! Actions and statuses in words.

use purser_function::Step;
use serde_json::{Value, json};

use crate::Action;

const MAX_MESSAGE_CHARS: usize = 200;

pub(crate) fn steps(actions: Vec<Action>) -> Vec<Step> {
    actions.into_iter().flat_map(steps_of).collect()
}

fn steps_of(action: Action) -> Vec<Step> {
    let (summary, body) = match action {
        Action::WriteStatus { object, status, .. } => {
            (format!("write the status of {}: {}", object.named(), gist(&status)), status)
        }
        Action::Confirm { object, .. } => {
            (format!("confirm that {} is unchanged", object.named()), Value::Null)
        }
        Action::PatchMetadata { object, patch, .. } => {
            (format!("write the metadata of {}", object.named()), patch)
        }
        Action::Create { object, body } => (format!("create {}", object.named()), body),
        Action::Ensure { object, body } => {
            (format!("create {} unless it exists", object.named()), body)
        }
        Action::Apply { object, body } => (format!("apply {}", object.named()), body),
        Action::Replace { object, body } => (format!("replace {}", object.named()), body),
        Action::Notify { body, .. } => (format!("raise the Event {}", text(&body, "reason")), body),
        Action::CopySecret { from, object, .. } => {
            (format!("copy {} to {}", from.named(), object.named()), Value::Null)
        }
        Action::Delete { object, .. } => (format!("delete {}", object.named()), Value::Null),
        Action::Publish { data, .. } => (format!("publish {}", data.summary()), json!(data)),
        Action::Forget { subject, .. } => (format!("forget {subject}"), Value::Null),
        Action::SetTimer { object, at } => (format!("look at {object} again at {at}"), Value::Null),
        Action::Independent(lists) => return lists.into_iter().flat_map(steps).collect(),
        Action::ReportingRefusal { actions, .. } => return steps(actions),
    };
    vec![Step { summary, body }]
}

/// Its phase, and what its Ready condition says, or else its first.
pub(crate) fn gist(status: &Value) -> String {
    let conditions = || status.get("conditions").and_then(Value::as_array).into_iter().flatten();
    let main = conditions().find(|it| text(it, "type") == "Ready").or_else(|| conditions().next());
    let condition = main.map(|it| {
        let [kind, status, reason, message] =
            ["type", "status", "reason", "message"].map(|field| text(it, field));
        let colon = if message.is_empty() { "" } else { ": " };
        format!("{kind}={status} {reason}{colon}{message:.MAX_MESSAGE_CHARS$}")
    });
    let phase = Some(text(status, "phase").to_owned()).filter(|it| !it.is_empty());
    Vec::from_iter(phase.into_iter().chain(condition)).join(", ")
}

fn text<'a>(object: &'a Value, field: &str) -> &'a str {
    object.get(field).and_then(Value::as_str).unwrap_or_default()
}
