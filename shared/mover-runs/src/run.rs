//! How a run stands.

use std::collections::BTreeSet;

use k8s_openapi::api::batch::v1::{Job, JobCondition};
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use purser_backup_api::Obstacle;
use purser_events::ObjectKey;
use purser_function::Failure as Retry;
use purser_mover_task::{ErrorClass, Failure, Outcome, REPORT_KEY, Report};
use purser_reconcile::{Action, Address, Cluster, Conditions};

use crate::holdup::{self, CANNOT_START, REFUSED};
use crate::job::shape;
use crate::labels::{OWNER_UID_LABEL, RUN_LABEL};
use crate::{Access, DataVolume, RunOwner, TICKET_LABEL};

/// On a Job: the UID of the mailbox it was made for.
pub(crate) const MAILBOX_ANNOTATION: &str = "kopiur.home-operations.com/report-uid";
/// On a Job: a digest of the settings that decide whether its pod can start.
pub(crate) const SHAPE_ANNOTATION: &str = "kopiur.home-operations.com/pod-settings";
const NOTE_ANNOTATION: &str = "kopiur.home-operations.com/serves";

/// Events are not watched, so a mover that has not started is looked at again after this long.
const FIRST_LOOK: SignedDuration = SignedDuration::from_secs(2);
const RAREST_LOOK: SignedDuration = SignedDuration::from_secs(60);

/// The objects of all runs of one owner.
#[derive(Clone, Debug, Default)]
pub struct Runs {
    pub mailboxes: Vec<ConfigMap>,
    /// The owner's place in the queue.
    pub ticket: Option<ConfigMap>,
    pub jobs: Vec<Job>,
    pub pods: Vec<Pod>,
    /// About Jobs and pods that have not started. Only an event tells of a pod that the API
    /// server refuses, or of a volume that does not mount.
    pub warnings: Vec<Event>,
}

#[derive(Clone, Debug)]
pub struct Run<'a> {
    pub name: String,
    pub(crate) mailbox: Option<&'a ConfigMap>,
    job: Option<&'a Job>,
    live_pods: Vec<&'a Pod>,
    newest_pod: Option<&'a Pod>,
    warnings: &'a [Event],
}

/// Every state but `Active` implies that no pod of the run is left.
#[derive(Clone, Debug, PartialEq)]
pub enum Progress {
    /// There is no mailbox.
    Absent,
    /// There is a mailbox, no Job, and no mover has touched anything.
    Unstarted,
    /// A Job or pod is there. Do [`Run::show`] and [`Run::attend`].
    Active,
    Done(Outcome),
    Failed(Failure),
    /// A mover began, and the Job went before there was a result.
    Vanished,
}

impl Runs {
    pub async fn observe(cluster: &Cluster, owner: &RunOwner) -> Result<Self, Retry> {
        let (namespace, selector) = (&owner.namespace, &owner.selector());
        let mailboxes = cluster.list::<ConfigMap>(namespace, selector).await?;
        let jobs = cluster.list(namespace, selector).await?;
        let pods = cluster.list(namespace, selector).await?;
        // Otherwise a Job made between the reads would look like one that vanished, and a result
        // delivered between them like none.
        if mailboxes != cluster.list::<ConfigMap>(namespace, selector).await? {
            return Err(Retry::lost_race("a mover reported while its run was being read"));
        }
        let (mut tickets, mailboxes): (Vec<_>, _) =
            mailboxes.into_iter().partition(|it| it.labels().contains_key(TICKET_LABEL));
        let runs = Self { mailboxes, ticket: tickets.pop(), jobs, pods, warnings: Vec::new() };
        let mut warnings = Vec::new();
        for waiting in runs.others("").iter().filter_map(Run::yet_to_start) {
            warnings.extend(holdup::warnings_about(cluster, waiting).await.unwrap_or_default());
        }
        Ok(Self { warnings, ..runs })
    }

    /// Enough for an owner that has finished: one read, unless something is left to remove.
    pub async fn observe_leftovers(cluster: &Cluster, owner: &RunOwner) -> Result<Self, Retry> {
        if cluster.list::<ConfigMap>(&owner.namespace, &owner.selector()).await?.is_empty() {
            return Ok(Self::default());
        }
        Self::observe(cluster, owner).await
    }

    /// Enough for an owner that has not launched anything: one read, unless there is a mailbox.
    pub async fn observe_unstarted(cluster: &Cluster, owner: &RunOwner) -> Result<Self, Retry> {
        let mut runs = Self::default();
        runs.note(cluster.list(&owner.namespace, &owner.selector()).await?, owner);
        if runs.mailboxes.is_empty() { Ok(runs) } else { Self::observe(cluster, owner).await }
    }

    /// Takes in the owner's ticket and new mailboxes, and tells whether any is among these.
    pub fn note(&mut self, mut maps: Vec<ConfigMap>, owner: &RunOwner) -> bool {
        maps.retain(|it| {
            it.metadata.namespace.as_ref() == Some(&owner.namespace)
                && it.labels().get(OWNER_UID_LABEL) == Some(&owner.reference.uid)
        });
        let has_any = !maps.is_empty();
        for map in maps {
            if map.labels().contains_key(TICKET_LABEL) {
                self.ticket = Some(map);
            } else {
                self.mailboxes.push(map);
            }
        }
        has_any
    }

    pub fn get(&self, name: &str) -> Run<'_> {
        let named = |meta: &ObjectMeta| run_of(meta) == Some(name);
        Run {
            name: name.into(),
            mailbox: self.mailboxes.iter().find(|mailbox| named(&mailbox.metadata)),
            job: self.jobs.iter().find(|job| named(&job.metadata)),
            live_pods: self
                .pods
                .iter()
                .filter(|pod| named(&pod.metadata) && is_live(pod))
                .collect(),
            newest_pod: self
                .pods
                .iter()
                .filter(|pod| named(&pod.metadata))
                .max_by_key(|pod| created_at(&pod.metadata)),
            warnings: &self.warnings,
        }
    }

    /// Every run but `wanted` of which anything is left.
    pub fn others(&self, wanted: &str) -> Vec<Run<'_>> {
        let mailboxes = self.mailboxes.iter().map(|mailbox| &mailbox.metadata);
        let jobs = self.jobs.iter().map(|job| &job.metadata);
        let pods = self.pods.iter().map(|pod| &pod.metadata);
        let names: BTreeSet<_> = mailboxes.chain(jobs).chain(pods).filter_map(run_of).collect();
        names.into_iter().filter(|name| *name != wanted).map(|name| self.get(name)).collect()
    }

    pub fn retire_others(&self, wanted: &str) -> Vec<Action> {
        self.others(wanted).iter().flat_map(Run::retire).collect()
    }

    pub fn retire_all(&self) -> Vec<Action> {
        self.retire_others("").into_iter().chain(self.give_up_turn()).collect()
    }
}

impl Run<'_> {
    pub fn progress(&self) -> Progress {
        let ending = self.job.and_then(ending_of);
        if !self.live_pods.is_empty() || self.job.is_some() && (ending.is_none() || self.is_stale())
        {
            return Progress::Active;
        }
        if self.mailbox.is_none() {
            return Progress::Absent;
        }
        let report = self.report();
        match (report.outcome, report.failure, ending) {
            (Some(outcome), ..) => Progress::Done(outcome),
            (None, Some(failure), _) if !failure.transient || ending.is_some() => {
                Progress::Failed(failure)
            }
            (None, _, Some(ending)) => {
                let cause = ending.message.as_deref().unwrap_or("no cause is given");
                let mut message = format!("Job {} ended without a result: {cause}", self.name);
                if let Some(death) = self.newest_pod.and_then(holdup::cause_of_death) {
                    message = format!("{message}; its last pod: {death}");
                }
                Progress::Failed(
                    Failure::new(ErrorClass::Unknown, message).because("MoverJobFailed"),
                )
            }
            (None, _, None) if report.attempts == 0 => Progress::Unstarted,
            (None, _, None) => Progress::Vanished,
        }
    }

    pub fn report(&self) -> Report {
        let text = self.mailbox.and_then(|mailbox| mailbox.data.as_ref()?.get(REPORT_KEY));
        serde_json::from_str(text.map_or("{}", String::as_str)).unwrap_or_else(|error| {
            let message = format!("the report in ConfigMap {} is unreadable: {error}", self.name);
            let failure =
                Failure { transient: false, ..Failure::new(ErrorClass::Unknown, message) };
            Report { attempts: 1, failure: Some(failure), ..Report::default() }
        })
    }

    pub fn mailbox_uid(&self) -> Option<&str> {
        self.mailbox?.metadata.uid.as_deref()
    }

    /// For a Job that reports only by ending: `Ok` if it completed, or else why it failed.
    pub fn ending(&self) -> Option<Result<(), String>> {
        let ending = self.job.and_then(ending_of).filter(|_| !self.is_stale())?;
        if ending.type_ == "Complete" {
            return Some(Ok(()));
        }
        let causes = [ending.message.clone(), self.newest_pod.and_then(holdup::cause_of_death)];
        Some(Err(causes.into_iter().flatten().collect::<Vec<_>>().join("; ")))
    }

    pub fn has_live_pods(&self) -> bool {
        !self.live_pods.is_empty()
    }

    pub fn has_label(&self, key: &str) -> bool {
        self.mailbox.and_then(|mailbox| mailbox.metadata.labels.as_ref()?.get(key)).is_some()
    }

    /// The first step of a launch.
    pub fn open(&self, owner: &RunOwner) -> Action {
        let annotations = owner.note.clone().map(|note| [(NOTE_ANNOTATION.into(), note)].into());
        let metadata = ObjectMeta { annotations, ..owner.metadata(&self.name) };
        Action::create(&ConfigMap { metadata, ..ConfigMap::default() })
    }

    /// What the run was opened with.
    pub fn note(&self) -> Option<&str> {
        self.mailbox?.annotations().get(NOTE_ANNOTATION).map(String::as_str)
    }

    /// What an active run needs. `owner` is woken until the mover has started.
    pub fn attend(&self, owner: ObjectKey, now: Timestamp) -> Vec<Action> {
        // A Job whose mailbox is gone can do nothing, and it holds the run's name.
        if self.is_stale() {
            return Vec::from_iter(self.delete_job());
        }
        let Some(waiting) = self.yet_to_start() else { return Vec::new() };
        let waited = now.duration_since(created_at(waiting).unwrap_or(now));
        let at = now.checked_add((waited / 2).clamp(FIRST_LOOK, RAREST_LOOK)).unwrap_or(now);
        vec![Action::SetTimer { object: owner, at }]
    }

    /// Whether something keeps the first pod from starting.
    pub fn is_held_up(&self) -> bool {
        self.holdup().is_some() && self.report().attempts == 0
    }

    /// A Job cannot be edited. One that is held up makes room for one with the settings of now.
    pub fn replace_if_outdated(
        &self,
        access: &Access,
        data: Option<&DataVolume>,
    ) -> Option<Action> {
        let made_with = self.job?.metadata.annotations.as_ref()?.get(SHAPE_ANNOTATION)?;
        self.delete_job().filter(|_| self.is_held_up() && *made_with != shape(access, data))
    }

    /// Says that the run is under way for `reason`, or why it cannot start. In a retry the last
    /// failure stays in view, unless something else is in the way now.
    pub fn show(&self, conditions: &mut Conditions, reason: &str, is_retry: bool) {
        let name = &self.name;
        let shown = conditions.to_vec();
        let was_held_up = shown.iter().any(|it| [REFUSED, CANNOT_START].contains(&&*it.reason));
        if let Some(Obstacle { reason, message, .. }) = self.obstacle() {
            conditions.reconciling(&reason, &message);
        } else if !is_retry || was_held_up {
            let is_stopping = |pod: &&Pod| pod.metadata.deletion_timestamp.is_some();
            let message = if self.live_pods.iter().any(is_stopping) {
                format!("waiting for the node to stop a deleted pod of Job {name}")
            } else {
                format!("waiting for Job {name}")
            };
            conditions.reconciling(reason, &message);
        }
    }

    /// Ends the run. A finished Job stays for its logs, until its time to live has passed.
    pub fn retire(&self) -> Vec<Action> {
        let job = self.delete_job().filter(|_| self.job.and_then(ending_of).is_none());
        job.into_iter().chain(self.mailbox.map(Action::delete)).collect()
    }

    /// Fails if the run has been retired since it was observed.
    pub fn confirm_open(&self) -> Option<Action> {
        let mailbox = self.mailbox?;
        let resource_version = mailbox.metadata.resource_version.clone().unwrap_or_default();
        Some(Action::Confirm { object: Address::of_object(mailbox), resource_version })
    }

    fn delete_job(&self) -> Option<Action> {
        self.job.filter(|job| job.metadata.deletion_timestamp.is_none()).map(Action::delete)
    }

    fn is_stale(&self) -> bool {
        self.job.is_some_and(|job| {
            let made_for =
                job.metadata.annotations.as_ref().and_then(|a| a.get(MAILBOX_ANNOTATION));
            self.mailbox.is_none() || made_for.map(String::as_str) != self.mailbox_uid()
        })
    }

    /// The pod that is pending, or the Job if it is owed a pod.
    fn yet_to_start(&self) -> Option<&ObjectMeta> {
        let job = self.job.filter(|job| ending_of(job).is_none())?;
        let Some(pod) = self.live_pods.first() else { return Some(&job.metadata) };
        (pod.status.as_ref()?.phase.as_deref() == Some("Pending")).then_some(&pod.metadata)
    }

    /// [`Run::holdup`], as its owner shows it.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let message = format!("the pod of Job {} cannot start: {}", self.name, self.holdup()?);
        Some(Obstacle::waiting(CANNOT_START, message))
    }

    /// What keeps a pod from starting.
    pub fn holdup(&self) -> Option<&str> {
        self.live_pods.iter().find_map(|pod| holdup::in_status(pod)).or_else(|| {
            // A refusal is over once a pod has been made after it.
            let ended_pod = self.newest_pod.filter(|_| self.live_pods.is_empty());
            let since = ended_pod.and_then(|pod| created_at(&pod.metadata));
            holdup::latest_warning(self.warnings, self.yet_to_start()?, since)
        })
    }
}

/// The Jobs of a namespace that are kept only for their logs: their results have been taken.
pub async fn finished_jobs(cluster: &Cluster, namespace: &str) -> Result<Vec<Job>, Retry> {
    let mut jobs = cluster.list::<Job>(namespace, RUN_LABEL).await?;
    let mailboxes = cluster.list::<ConfigMap>(namespace, RUN_LABEL).await?;
    let unread: BTreeSet<_> = mailboxes.iter().map(|mailbox| run_of(&mailbox.metadata)).collect();
    jobs.retain(|job| ending_of(job).is_some() && !unread.contains(&run_of(&job.metadata)));
    Ok(jobs)
}

/// A pod that is being deleted still runs until its node says otherwise.
pub fn is_live(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    !matches!(phase, Some("Succeeded" | "Failed"))
}

fn created_at(object: &ObjectMeta) -> Option<Timestamp> {
    object.creation_timestamp.as_ref().map(|time| time.0)
}

fn ending_of(job: &Job) -> Option<&JobCondition> {
    let mut conditions = job.status.as_ref()?.conditions.iter().flatten();
    conditions.find(|it| it.status == "True" && matches!(it.type_.as_str(), "Complete" | "Failed"))
}

/// The name of the run that a mailbox, Job or pod belongs to.
pub fn run_of(meta: &ObjectMeta) -> Option<&str> {
    meta.labels.as_ref()?.get(RUN_LABEL).map(String::as_str)
}
