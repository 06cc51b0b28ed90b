//! From a new Snapshot to its Job without waiting for events.
//!
//! The plans are the same. Each goes by what was read a moment ago and what the one before wrote.

use futures::try_join;
use purser_backup_api::policy::Recipe;
use purser_backup_api::snapshot::SnapshotPhase;
use purser_function::Failure;
use purser_mover_runs::RunOwner;
use purser_reconcile::{Cluster, Done};

use super::Observed;
use super::step::Step;

pub(crate) enum Next {
    /// It has taken a ticket, and the queue may have a turn for it.
    Queue,
    Plan,
    /// For an event.
    Wait,
}

impl Observed {
    /// Takes in what a plan has written, its own or the queue's.
    pub(crate) async fn advance(
        &mut self,
        done: &Done,
        cluster: &Cluster,
    ) -> Result<Next, Failure> {
        let (before, had_ticket) = (self.step(), self.home.ticket.is_some());
        let was_running = self.is_running();
        if let Some(latest) = done.latest(&self.snapshot)? {
            self.snapshot = latest;
        }
        let has_news = self.home.note(done.written()?, &RunOwner::of(&self.snapshot));
        let recipe = self.policy.as_ref().and_then(|policy| Recipe::of(policy).ok());
        let home = self.snapshot.namespace().to_owned();
        // Hooks and other namespaces have more to read.
        let is_plain = recipe.is_some_and(|it| it.hooks.is_empty())
            && self.source_namespaces().iter().all(|it| *it == home);
        Ok(match (before, self.step()) {
            _ if !is_plain => Next::Wait,
            (Step::Start, Step::Start) if has_news && !had_ticket => Next::Queue,
            (Step::Start, Step::Start) if self.is_running() && !was_running => {
                // The second pass through the gates is for a Restore that did not see the phase.
                let (restores, ()) = try_join!(cluster.load_all(&home, ""), self.locate(cluster))?;
                self.restores.insert(home, restores);
                Next::Plan
            }
            (Step::Start, Step::Start | Step::Move(_)) if has_news => Next::Plan,
            (before, after @ Step::Move(_)) if before == after && has_news && had_ticket => {
                Next::Plan
            }
            _ => Next::Wait,
        })
    }

    pub(super) fn step(&self) -> Step {
        Step::of(&self.snapshot.status, self.snapshot.is_deleting())
    }

    pub(super) fn is_running(&self) -> bool {
        self.snapshot.status.phase == Some(SnapshotPhase::Running)
    }
}
