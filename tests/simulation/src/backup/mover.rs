//! What the pod of a Job does, in steps between which it may be killed.

use purser_mover_task::{
    ASSIGNMENT_VARIABLE, Assignment, ErrorClass, Failure, Outcome, REPORT_KEY, Report, Work,
};
use serde_json::json;

use crate::{
    api::{Key, Object},
    faults::Fault,
    world::World,
};

pub struct Container {
    /// `None` for a user's own Job, which knows nothing of purser.
    assignment: Option<Assignment>,
    command: String,
    snapshot_uid: String,
    stage: Stage,
}

enum Stage {
    Claim,
    Work,
    Deliver(Box<Result<Outcome, Failure>>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Exit {
    Success,
    Killed,
    /// No other attempt follows.
    Failure,
}

impl Container {
    pub fn of(job: &Object) -> Self {
        let container = &job.value["spec"]["template"]["spec"]["containers"][0];
        let mut variables = container["env"].as_array().into_iter().flatten();
        let text = variables.find(|it| it["name"] == ASSIGNMENT_VARIABLE);
        let text = text.and_then(|it| it["value"].as_str());
        Self {
            assignment: text.map(|it| serde_json::from_str(it).expect("an assignment")),
            command: container["command"][0].as_str().unwrap_or_default().into(),
            snapshot_uid: job.owners().next().unwrap_or_default().into(),
            stage: Stage::Claim,
        }
    }

    /// `None` while there is more to do.
    pub fn step(&mut self, world: &mut World) -> Option<Exit> {
        match std::mem::replace(&mut self.stage, Stage::Work) {
            Stage::Claim => self.claim(world),
            Stage::Work => {
                self.stage = Stage::Deliver(self.work(world).into());
                None
            }
            Stage::Deliver(result) => {
                let exit = if result.is_ok() { Exit::Success } else { Exit::Failure };
                self.report(world, |report| {
                    (report.outcome, report.failure) = (result.clone().ok(), result.err());
                    report.ended_at = Some(purser_events::clock::now());
                });
                Some(exit)
            }
        }
    }

    /// A mover does nothing without the very mailbox that it was made for.
    fn claim(&self, world: &mut World) -> Option<Exit> {
        self.assignment.as_ref()?;
        let now = world.now();
        let is_claimed = self.report(world, |report| {
            report.attempts += 1;
            report.started_at.get_or_insert(now);
        });
        (!is_claimed).then(|| {
            world.count("movers that found their run over");
            Exit::Success
        })
    }

    /// A freeze that fails has taken effect all the same. A thaw does not fail.
    fn work(&self, world: &mut World) -> Result<Outcome, Failure> {
        let failure = Failure { transient: false, ..Failure::new(ErrorClass::Unknown, "a fault") };
        let word = match self.assignment.as_ref().map(|it| &it.work) {
            Some(Work::Kopia(_)) if world.strikes(Fault::FailedTask) => return Err(failure),
            Some(Work::Kopia(task)) => return world.site.run_kopia(&task.operation).ok_or(failure),
            Some(Work::Http(call)) => &call.url,
            Some(Work::Exec(exec)) => &exec.command[0],
            None => &self.command,
        };
        world.site.run_hook(word, &self.snapshot_uid);
        let fails = word.ends_with("freeze") && world.strikes(Fault::FailedTask);
        if fails { Err(failure) } else { Ok(Outcome::HookRan) }
    }

    /// Says whether the mailbox is there, and its report not yet final.
    fn report(&self, world: &mut World, edit: impl FnOnce(&mut Report)) -> bool {
        let Some(Assignment { namespace, report_name, report_uid, .. }) = &self.assignment else {
            return false;
        };
        let key = Key::new("ConfigMap", namespace, report_name);
        let Some(mailbox) = world.api.get(&key).filter(|it| it.uid() == report_uid) else {
            return false;
        };
        let text = mailbox.value["data"][REPORT_KEY].as_str().unwrap_or("{}");
        let mut report: Report = serde_json::from_str(text).expect("a report");
        if report.is_final() {
            return false;
        }
        edit(&mut report);
        world.api.apply(key, json!({"data": {REPORT_KEY: json!(report).to_string()}})).is_ok()
    }
}
