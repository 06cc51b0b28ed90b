//! Kubernetes Events.

use std::sync::LazyLock;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta, Time};
use prometheus_client::metrics::{counter::Counter, family::Family};
use prometheus_client::registry::Registry;
use serde_json::Value;

use crate::{Action, Address, Conditions, Custom, Stored};

const MAX_MESSAGE_BYTES: usize = 1024;
/// The reasons that have a series of their own.
const COUNTED: [&str; 10] = [
    "DeletionHeld",
    "ListingInDoubt",
    "MaintenanceFailed",
    "MoverJobFailed",
    "NoSnapshotContinue",
    "ReplicationFailed",
    "SnapshotDataMissing",
    "SnapshotOrphaned",
    "VerificationBlocked",
    "VerificationFailed",
];

/// Of the whole process.
static WARNINGS: LazyLock<Family<[(&str, String); 2], Counter>> = LazyLock::new(Family::default);

pub fn register_metrics(registry: &mut Registry) {
    registry.register("warnings", "Warning Events raised", WARNINGS.clone());
}

pub(crate) fn count(event: &Value) {
    let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
    // A reason can come from a mover's report, which its namespace could forge.
    let reason = Some(text("/reason")).filter(|reason| COUNTED.contains(reason)).unwrap_or("Other");
    if text("/type") == "Warning" {
        let labels = [("kind", text("/involvedObject/kind").into()), ("reason", reason.into())];
        WARNINGS.get_or_create(&labels).inc();
    }
}

impl<K: Custom> Stored<K> {
    pub fn warn(&self, reason: &str, message: &str, now: Timestamp) -> Action {
        self.event("Warning", reason, message, now)
    }

    pub fn inform(&self, reason: &str, message: &str, now: Timestamp) -> Action {
        self.event("Normal", reason, message, now)
    }

    /// The Event for a Ready condition whose reason is new. It is a Warning if a person is needed.
    pub fn announce(
        &self,
        before: &[Condition],
        after: &[Condition],
        now: Timestamp,
    ) -> Option<Action> {
        let ready = Conditions::find(after, "Ready")?;
        let is_old = |old: &Condition| old.reason == ready.reason && old.status == ready.status;
        if Conditions::find(before, "Ready").is_some_and(is_old) {
            return None;
        }
        let kind = if Conditions::is_true(after, "Stalled") { "Warning" } else { "Normal" };
        Some(self.event(kind, &ready.reason, &ready.message, now))
    }

    fn event(&self, kind: &str, reason: &str, message: &str, now: Timestamp) -> Action {
        let owner = self.owner_reference();
        let object = ObjectReference {
            api_version: Some(owner.api_version),
            kind: Some(owner.kind),
            name: Some(owner.name),
            uid: Some(owner.uid),
            namespace: self.meta.namespace.clone(),
            ..ObjectReference::default()
        };
        event_on(object, kind, reason, message, now)
    }
}

/// A Kubernetes Event. It is named by its cause, so a repeat replaces it.
pub fn event_on(
    object: ObjectReference,
    kind: &str,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Action {
    let name =
        format!("{}.{kind}.{reason}", object.uid.as_deref().unwrap_or_default()).to_lowercase();
    // Kubernetes keeps the Events of cluster-scoped objects there.
    let address = Address::of::<Event>(object.namespace.as_deref().unwrap_or("default"), &name);
    let message = message.get(..message.floor_char_boundary(MAX_MESSAGE_BYTES));
    let event = Event {
        metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
        involved_object: object,
        type_: Some(kind.into()),
        reason: Some(reason.into()),
        message: message.map(str::to_owned),
        source: Some(EventSource { component: Some("purser".into()), host: None }),
        first_timestamp: Some(Time(now)),
        last_timestamp: Some(Time(now)),
        count: Some(1),
        ..Event::default()
    };
    Action::Notify { object: address, body: serde_json::to_value(event).unwrap_or_default() }
}
