//! Why a mover does not start, and how that reaches its owner's conditions.

use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, ObjectMeta};
use k8s_openapi::jiff::Timestamp;
use purser_reconcile::{Action, Cluster, Conditions, Custom, Stored};

/// The API server refuses an object that purser makes.
pub const REFUSED: &str = "CreationRefused";
/// The Job exists, and its pod does not or cannot run.
pub(crate) const CANNOT_START: &str = "MoverCannotStart";

type ConditionsOf<Status> = fn(&mut Status) -> &mut Vec<Condition>;

/// Writes `status`, with an Event if Ready has a new reason, then does `actions`. If they create
/// something and the API server refuses, the conditions say so, and go on saying so until a plan
/// has nothing left to create. Nothing is deleted if the object has changed since it was read.
pub fn write_status_then<K: Custom>(
    object: &Stored<K>,
    mut status: K::Status,
    conditions_of: ConditionsOf<K::Status>,
    actions: Vec<Action>,
    now: Timestamp,
) -> Vec<Action> {
    if creates(&actions) && shown_refusal(object, conditions_of).is_some() {
        status = refused(object, status, conditions_of, now);
    }
    // What was read after the object may belong to a later step of it, and must then stay.
    let write =
        if deletes(&actions) { Some(object.guard(&status)) } else { object.write_status(&status) };
    let before = conditions_of(&mut object.status.clone()).clone();
    let event = object.announce(&before, conditions_of(&mut status), now);
    let rest = reporting_refusal(object, status, conditions_of, actions, now);
    write.into_iter().chain(event).chain(rest).collect()
}

/// Does `actions`, and writes `status` with the cause if the API server refuses what they create.
pub fn reporting_refusal<K: Custom>(
    object: &Stored<K>,
    status: K::Status,
    conditions_of: ConditionsOf<K::Status>,
    actions: Vec<Action>,
    now: Timestamp,
) -> Vec<Action> {
    if !creates(&actions) {
        return actions;
    }
    let report = Box::new(object.confirm_status(&refused(object, status, conditions_of, now)));
    vec![Action::ReportingRefusal { actions, reason: REFUSED, report }]
}

fn creates(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Create { .. }))
}

pub fn deletes(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Delete { .. }))
}

fn shown_refusal<K: Custom>(
    object: &Stored<K>,
    conditions_of: ConditionsOf<K::Status>,
) -> Option<String> {
    let mut status = object.status.clone();
    let ready = Conditions::find(conditions_of(&mut status), "Ready")?;
    (ready.reason == REFUSED).then(|| ready.message.clone())
}

fn refused<K: Custom>(
    object: &Stored<K>,
    mut status: K::Status,
    conditions_of: ConditionsOf<K::Status>,
    now: Timestamp,
) -> K::Status {
    let message = shown_refusal(object, conditions_of).unwrap_or_default();
    let list = conditions_of(&mut status);
    *list = Conditions::new(list, object.generation(), now).reconciling(REFUSED, &message).to_vec();
    status
}

/// The Warning events about one object. They only explain, so failing to read them stops nothing.
pub(crate) async fn warnings_about(cluster: &Cluster, object: &ObjectMeta) -> Option<Vec<Event>> {
    let (namespace, uid) = (object.namespace.as_ref()?, object.uid.as_ref()?);
    let path = format!(
        "/api/v1/namespaces/{namespace}/events?fieldSelector=involvedObject.uid%3D{uid},type%3DWarning"
    );
    let list: k8s_openapi::List<Event> =
        serde_json::from_str(&cluster.read_path(&path).await.ok()??).ok()?;
    Some(list.items)
}

/// The latest warning about `object`, unless it came before `since`. The pod's own condition says
/// whether it still waits to be scheduled.
pub(crate) fn latest_warning<'a>(
    warnings: &'a [Event],
    object: &ObjectMeta,
    since: Option<Timestamp>,
) -> Option<&'a str> {
    let time = |event: &&Event| event.last_timestamp.as_ref().map(|time| time.0);
    let latest = warnings
        .iter()
        .filter(|event| event.involved_object.uid == object.uid)
        .filter(|event| event.reason.as_deref() != Some("FailedScheduling"))
        .max_by_key(time);
    latest.filter(|event| time(event) >= since)?.message.as_deref()
}

/// What a pod's own status says against its start.
pub(crate) fn in_status(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref()?;
    let mut conditions = status.conditions.iter().flatten();
    let unscheduled = conditions.find(|it| it.type_ == "PodScheduled" && it.status == "False");
    let mut containers = status.container_statuses.iter().flatten();
    let message = unscheduled.and_then(|condition| condition.message.as_deref()).or_else(|| {
        containers.find_map(|it| it.state.as_ref()?.waiting.as_ref()?.message.as_deref())
    });
    message.filter(|message| !message.is_empty())
}

/// How a pod that left no report ended: evicted, out of memory, or unable to run the mover.
pub(crate) fn cause_of_death(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let mut containers = status.container_statuses.iter().flatten();
    let of_container =
        containers.find_map(|it| it.state.as_ref()?.terminated.as_ref()).map(|end| {
            let words = [&end.reason, &end.message].into_iter().flatten().map(String::as_str);
            let words: String = words.collect::<Vec<_>>().join(": ").chars().take(500).collect();
            format!("{words} (exit code {})", end.exit_code)
        });
    status.message.clone().or(of_container)
}
