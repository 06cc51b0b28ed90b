//! Plays the API server and the mover for [`Runs`], so that a test can step a pure plan.

use k8s_openapi::api::batch::v1::{Job, JobCondition, JobStatus};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use purser_mover_task::{Assignment, REPORT_KEY, Report, Task, Work};
use purser_reconcile::Action;

use crate::Runs;
use crate::turn::{TICKET_LABEL, TURN_ANNOTATION};

/// The actions that are done if the API server refuses none, apart from Events and confirmations.
pub fn unrefused(actions: &[Action]) -> Vec<Action> {
    let mut all = flattened(actions);
    all.retain(|it| !matches!(it, Action::Notify { .. } | Action::Confirm { .. }));
    all
}

pub fn flattened(actions: &[Action]) -> Vec<Action> {
    let inner = |action: &Action| match action {
        Action::ReportingRefusal { actions, .. } => flattened(actions),
        Action::Independent(lists) => flattened(&lists.concat()),
        other => vec![other.clone()],
    };
    actions.iter().flat_map(inner).collect()
}

/// Whether a plan would delete something even if its object had changed since it was read.
pub fn deletes_unguarded(plan: &[Action]) -> bool {
    let is_guard = |it: &Action| matches!(it, Action::WriteStatus { .. } | Action::Confirm { .. });
    crate::deletes(flattened(plan).split(is_guard).next().unwrap_or_default())
}

/// The Events among the actions, as in `Warning SnapshotOrphaned`.
pub fn events(actions: &[Action]) -> Vec<String> {
    let words_of = |action: Action| {
        let Action::Notify { body, .. } = action else { return None };
        let words = ["type", "reason"].map(|field| body.get(field)?.as_str());
        Some(words.map(Option::unwrap_or_default).join(" "))
    };
    flattened(actions).into_iter().filter_map(words_of).collect()
}

/// Creates or deletes a mailbox or a Job. A new Job has a pod, which outlives the Job's deletion.
/// A new ticket has its turn at once.
pub fn perform(runs: &mut Runs, action: &Action, new_uid: &str) -> serde_json::Result<()> {
    match action {
        Action::Create { object, body } if object.kind == "ConfigMap" => {
            let mut mailbox: ConfigMap = serde_json::from_value(body.clone())?;
            mailbox.metadata.uid = Some(new_uid.into());
            if mailbox.labels().contains_key(TICKET_LABEL) {
                mailbox.annotations_mut().insert(TURN_ANNOTATION.into(), String::new());
                runs.ticket = Some(mailbox);
            } else {
                runs.mailboxes.push(mailbox);
            }
        }
        Action::Create { object, body } if object.kind == "Job" => {
            let mut job: Job = serde_json::from_value(body.clone())?;
            job.metadata.uid = Some(new_uid.into());
            runs.pods.push(Pod { metadata: job.metadata.clone(), ..Pod::default() });
            runs.jobs.push(job);
        }
        Action::Delete { uid, .. } => {
            runs.mailboxes.retain(|mailbox| mailbox.metadata.uid.as_ref() != Some(uid));
            runs.ticket.take_if(|ticket| ticket.metadata.uid.as_ref() == Some(uid));
            runs.jobs.retain(|job| job.metadata.uid.as_ref() != Some(uid));
        }
        _ => {}
    }
    Ok(())
}

/// Puts `report` in every mailbox.
pub fn report(runs: &mut Runs, report: &Report) -> serde_json::Result<()> {
    for mailbox in &mut runs.mailboxes {
        mailbox.data = Some([(REPORT_KEY.into(), serde_json::to_string(report)?)].into());
    }
    Ok(())
}

/// Ends every pod and Job. `condition` is `Complete` or `Failed`.
pub fn end_jobs(runs: &mut Runs, condition: &str) {
    runs.pods.clear();
    let ending =
        JobCondition { type_: condition.into(), status: "True".into(), ..Default::default() };
    for job in &mut runs.jobs {
        job.status =
            Some(JobStatus { conditions: Some(vec![ending.clone()]), ..Default::default() });
    }
}

/// The task of the newest Job.
pub fn task(runs: &Runs) -> Option<Task> {
    match work(runs)? {
        Work::Kopia(task) => Some(*task),
        Work::Exec(_) | Work::Http(_) => None,
    }
}

pub fn work(runs: &Runs) -> Option<Work> {
    let pod = runs.jobs.last()?.spec.as_ref()?.template.spec.as_ref()?;
    let text = pod.containers.first()?.env.as_ref()?.first()?.value.as_ref()?;
    serde_json::from_str::<Assignment>(text).ok().map(|assignment| assignment.work)
}

/// An action in two words, such as `create Job`.
pub fn describe(action: &Action) -> String {
    match action {
        Action::WriteStatus { .. } => "write status".into(),
        Action::PatchMetadata { .. } => "patch metadata".into(),
        Action::Create { object, .. } => format!("create {}", object.kind),
        Action::Apply { object, .. } => format!("apply {}", object.kind),
        Action::Delete { object, .. } => format!("delete {}", object.kind),
        Action::Ensure { object, .. } => format!("ensure {}", object.kind),
        Action::Replace { object, .. } => format!("replace {}", object.kind),
        Action::CopySecret { .. } => "copy Secret".into(),
        Action::SetTimer { .. } => "set timer".into(),
        other => format!("{other:?}"),
    }
}
