//! Running hooks, each in a Job.

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::SelectorExt;
use purser_backup_api::FailurePolicy;
use purser_backup_api::names::OPERATION_LABEL;
use purser_backup_api::policy::hooks::{CheckedHook, Deed, Moment};
use purser_mover_runs::{HookLaunch, Progress, Run, RunOwner, is_live, run_of};
use purser_mover_task::{Exec, HttpCall, Outcome, Work};
use purser_reconcile::Action;

use super::step::Step;
use super::{Planner, hook_job, later, variables};

pub(super) const PRE_HOOK_FAILED: &str = "PreHookFailed";
const POST_HOOK_FAILED: &str = "PostHookFailed";
const HOOKS_SUCCEEDED: &str = "HooksSucceeded";
const HOOK_RUNNING: &str = "HookRunning";
/// A mover times its command or request itself. It has this much more to be scheduled and pulled.
const START_ALLOWANCE: SignedDuration = SignedDuration::from_mins(5);
/// How long a hook waits for the pod of one that timed out to be stopped.
const STOP_ALLOWANCE: SignedDuration = SignedDuration::from_mins(1);

enum Course {
    Going(Vec<Action>),
    /// It has succeeded, or is not to be run.
    Over,
}

impl<'a> Planner<'a> {
    pub(super) fn hook(&mut self, moment: Moment, index: usize) -> Vec<Action> {
        let name = Step::Hook(moment, index).run_name(self.snapshot).unwrap_or_default();
        let (run, hook) = (self.observed.home.get(&name), self.recorded_hook(moment, index));
        let course = match &hook {
            Some(hook) => self.follow(moment, hook, &run),
            None => {
                Err("the ConfigMap with its copy was deleted, and the policy has changed".into())
            }
        };
        let mut actions = run.retire();
        let problem = match course {
            Ok(Course::Going(actions)) => return actions,
            Ok(Course::Over) => None,
            Err(problem) => Some(format!("{}: {problem}", moment.field(index))),
        };
        self.status.blocked_since = None;
        self.conditions.reconciling(HOOK_RUNNING, &format!("{} is over", moment.field(index)));
        let reason = if moment == Moment::Before { PRE_HOOK_FAILED } else { POST_HOOK_FAILED };
        match problem {
            Some(problem) if hook.is_some_and(|hook| hook.may_fail) => {
                self.log(&problem);
                actions.push(self.snapshot.warn("HookFailureIgnored", &problem, self.now));
            }
            Some(problem) => {
                self.record_failure(None, reason, &problem);
                actions.push(self.snapshot.warn(reason, &problem, self.now));
            }
            None => {}
        }
        self.count_hook(moment, index);
        actions
    }

    fn count_hook(&mut self, moment: Moment, index: usize) {
        let is_of_hook = |reason: &str| [PRE_HOOK_FAILED, POST_HOOK_FAILED].contains(&reason);
        let (now, failure) =
            (self.stamp(), self.status.failures.iter().find(|it| is_of_hook(&it.reason)));
        let hooks = self.status.hooks.get_or_insert_default();
        let (count, completed_at) = match moment {
            Moment::Before => (&mut hooks.before, &mut hooks.pre_completed_at),
            Moment::After => (&mut hooks.after, &mut hooks.post_completed_at),
        };
        count.done = index + 1;
        *completed_at = (count.done == count.total).then_some(now);
        if let Some(failure) = failure {
            self.conditions.set(HOOKS_SUCCEEDED, false, &failure.reason, &failure.message);
        } else if [hooks.before, hooks.after].iter().all(|count| count.done == count.total) {
            self.conditions.set(HOOKS_SUCCEEDED, true, "HooksRan", "");
        }
    }

    fn follow(&mut self, moment: Moment, hook: &CheckedHook, run: &Run) -> Result<Course, String> {
        let is_plain = matches!(hook.deed, Deed::Job(_));
        if let Some(ending) = run.ending().filter(|_| is_plain && !run.has_live_pods()) {
            return ending
                .map(|()| Course::Over)
                .map_err(|it| format!("Job {} failed: {it}", run.name));
        }
        match run.progress() {
            Progress::Active => self.await_hook(hook, run),
            Progress::Done(Outcome::HookRan) => Ok(Course::Over),
            Progress::Done(_) => Err(format!("Job {} gave another result", run.name)),
            Progress::Failed(failure) => Err(failure.message),
            Progress::Vanished
                if i64::from(run.report().attempts) > FailurePolicy::default().retries().into() =>
            {
                Err(format!("Job {} left no result", run.name))
            }
            // One that is under way is let finish, so that no after-hook overtakes it.
            _ if moment == Moment::Before && self.snapshot.is_deleting() => Ok(Course::Over),
            Progress::Absent | Progress::Unstarted | Progress::Vanished => {
                self.begin_hook(hook, run)
            }
        }
    }

    /// The time runs from the Job's start, so a hook is never given up without a try.
    fn await_hook(&mut self, hook: &CheckedHook, run: &Run) -> Result<Course, String> {
        let home = &self.observed.home;
        let job = home.jobs.iter().find(|job| run_of(&job.metadata) == Some(&run.name));
        let pod =
            home.pods.iter().map(|pod| &pod.metadata).find(|it| run_of(it) == Some(&run.name));
        let (since, limit) = match (&hook.deed, job) {
            (Deed::Job(asked), Some(job)) => {
                if let Some(release) = hook_job::release(job, asked) {
                    // One that was made for an earlier mailbox is deleted instead.
                    let actions = self.attend(run);
                    return Ok(Course::Going(if actions.is_empty() {
                        vec![release]
                    } else {
                        actions
                    }));
                }
                (job.status.as_ref().and_then(|it| it.start_time.as_ref()), hook.timeout)
            }
            (Deed::Job(_), None) => {
                (pod.and_then(|it| it.creation_timestamp.as_ref()), hook.timeout)
            }
            _ => {
                let first = job.map(|job| &job.metadata).or(pod);
                (
                    first.and_then(|it| it.creation_timestamp.as_ref()),
                    hook.timeout + START_ALLOWANCE,
                )
            }
        };
        let is_overdue = match since {
            Some(since) => self.has_passed(later(since.0, limit)),
            None => self.is_blocked_for(limit),
        };
        if is_overdue {
            let cause = run.holdup().map(|cause| format!(": {cause}")).unwrap_or_default();
            return Err(format!("Job {} did not end within {limit:#}{cause}", run.name));
        }
        run.show(&mut self.conditions, HOOK_RUNNING, false);
        Ok(Course::Going(self.attend(run)))
    }

    fn begin_hook(&mut self, hook: &CheckedHook, run: &Run) -> Result<Course, String> {
        let (observed, snapshot) = (self.observed, self.snapshot);
        let namespace = observed.namespace.as_ref();
        if namespace.is_none_or(|namespace| namespace.metadata.deletion_timestamp.is_some()) {
            return Err("no Job can run in a namespace that is being deleted".into());
        }
        let workload = self.workload(hook);
        if let Some(when) = &hook.when {
            let bindings = [
                ("workload", &purser_backup_api::expr::object(&workload)),
                ("snapshot", &variables::for_hook(snapshot)),
            ];
            if !when.holds(&bindings).map_err(|refusal| format!("whenExpr: {}", refusal.problem))? {
                return Ok(Course::Over);
            }
        }
        run.show(&mut self.conditions, HOOK_RUNNING, false);
        // Until Kubernetes takes this finalizer off, it deletes whatever is made for the Snapshot.
        if snapshot.has_finalizer("foregroundDeletion") {
            return Ok(Course::Going(Vec::new()));
        }
        let is_hook = |pod: &&Pod| pod.labels().get(OPERATION_LABEL).is_some_and(|it| it == "hook");
        if observed.home.pods.iter().filter(is_hook).any(is_live)
            && !self.is_blocked_for(STOP_ALLOWANCE)
        {
            return Ok(Course::Going(Vec::new()));
        }
        self.lasting_refusal(hook.timeout).map_or(Ok(()), Err)?;

        let owner = RunOwner::of(snapshot).labelled(OPERATION_LABEL, "hook");
        let timeout_seconds = hook.timeout.as_secs().unsigned_abs();
        let work = match hook.deed.clone() {
            Deed::Job(spec) => {
                hook_job::require_permitted(hook, namespace).map_err(|it| it.message)?;
                return Ok(Course::Going(vec![run.advance_plain(&owner, hook_job::held(*spec))]));
            }
            Deed::Http { url, method, body } => {
                Work::Http(HttpCall { url, method, body, timeout_seconds })
            }
            Deed::Exec { container, command, .. } => {
                let pod = workload.ok_or("no Running pod matches podSelector")?;
                let container = container_of(pod, container.as_deref())?;
                Work::Exec(Exec { pod: pod.name_any(), container, command, timeout_seconds })
            }
        };
        let (settings, failure_policy) = (self.settings, FailurePolicy::default());
        Ok(Course::Going(HookLaunch { settings, owner: &owner, work, failure_policy }.advance(run)))
    }

    /// The pod that a command runs in. For other hooks, one that mounts a source.
    fn workload(&self, hook: &CheckedHook) -> Option<&'a Pod> {
        let sources = self.snapshot.status.resolved.iter().flat_map(|resolved| &resolved.sources);
        let claims: Vec<_> =
            sources.filter(|it| it.namespace.is_none()).flat_map(|it| &it.pvc).collect();
        let is_it = |pod: &&Pod| match &hook.deed {
            Deed::Exec { pods, .. } => pods.matches(pod.labels()),
            Deed::Job(_) | Deed::Http { .. } => {
                let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
                let mut mounted = volumes.flat_map(|volume| &volume.persistent_volume_claim);
                mounted.any(|source| claims.contains(&&source.claim_name))
            }
        };
        let is_running = |pod: &&Pod| {
            pod.status.as_ref().and_then(|status| status.phase.as_deref()) == Some("Running")
                && pod.metadata.deletion_timestamp.is_none()
                && run_of(&pod.metadata).is_none()
        };
        self.observed
            .pods
            .iter()
            .filter(is_running)
            .filter(is_it)
            .min_by_key(|it| &it.metadata.name)
    }
}

fn container_of(pod: &Pod, wanted: Option<&str>) -> Result<String, String> {
    // A sidecar is an init container.
    let containers = pod
        .spec
        .iter()
        .flat_map(|spec| spec.containers.iter().chain(spec.init_containers.iter().flatten()));
    let mut names = containers.map(|container| &container.name);
    names.find(|name| wanted.is_none_or(|wanted| wanted == *name)).cloned().ok_or_else(|| {
        format!("pod {} has no container {}", pod.name_any(), wanted.unwrap_or_default())
    })
}
