//! Takes a batch of events through a reconciler.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use futures::{StreamExt, stream};
use purser_bus::{current_span, within_span};
use purser_events::{Data, Event, ObjectKey, TraceParent};
use purser_function::{Delivery, Failure, Function, Handled, Manifest, Outcome, Step, async_trait};
use tracing::Instrument;

use crate::backlog::Backlog;
use crate::{Executor, Reconciler, World};

/// How many events of one batch are looked up, and how many keys are reconciled, at once.
const CONCURRENCY: usize = 8;
/// The most plans for one key in a row. Its events lead to the rest.
const MAX_PLANS: usize = 8;

/// Makes a function of a reconciler. A key that several events of a batch lead to is reconciled
/// once, and its failure fails only those events.
pub struct Reconciling<R> {
    reconciler: R,
    name: &'static str,
    world: World,
    backlog: Backlog,
}

impl<R: Reconciler> Reconciling<R> {
    pub fn new(reconciler: R, world: World) -> Self {
        Self { name: reconciler.manifest().name, reconciler, world, backlog: Backlog::default() }
    }

    async fn keys(&self, event: &Event, world: &World) -> Result<Vec<ObjectKey>, Failure> {
        match &event.data {
            Data::TimerDue(timer) => Ok(vec![timer.object.clone()]),
            data => self.reconciler.affected(data, world).await,
        }
    }

    /// The executor still has its notices to give.
    async fn reconcile<'a>(
        &self,
        (key, event): (&'a ObjectKey, &'a Event),
        observed_with_others: Option<R::Observed>,
        plans: usize,
        world: &'a World,
    ) -> (&'a ObjectKey, Outcome, Executor<'a>) {
        let mut executor =
            Executor::new(world, self.name).because_of(event, key).putting_off_notices();
        let attempts = async {
            if let Some(observed) = observed_with_others
                && self.act(observed, plans, &mut executor, world).await.is_ok()
            {
                return Ok(());
            }
            let observed = self.reconciler.observe(key, world).await?;
            self.act(observed, plans, &mut executor, world).await
        };
        let span = tracing::info_span!("reconcile", event_id = event.id, object = %key);
        let start = Instant::now();
        let outcome = within_span(event.span_in(self.name), attempts).instrument(span).await;
        self.reconciler.note(key, &outcome, start.elapsed());
        (key, outcome, executor)
    }

    async fn act(
        &self,
        mut observed: R::Observed,
        mut plans: usize,
        executor: &mut Executor<'_>,
        world: &World,
    ) -> Outcome {
        loop {
            let actions = self.reconciler.plan(&observed, world.cluster.now());
            let is_another =
                |own: &TraceParent| current_span().is_none_or(|it| it.trace != own.trace);
            let outcome = match self.reconciler.trace(&observed).filter(is_another) {
                Some(own) => within_span(own, executor.run(actions)).await,
                None => executor.run(actions).await,
            };
            let done = executor.take_done();
            self.reconciler.count(&observed, &done);
            plans = plans.saturating_sub(1);
            if outcome.is_err() || plans == 0 {
                return outcome;
            }
            match self.reconciler.observe_next(observed, &done, world).await? {
                Some(next) => observed = next,
                None => return Ok(()),
            }
        }
    }
}

#[async_trait]
impl<R: Reconciler> Function for Reconciling<R> {
    fn manifest(&self) -> Manifest {
        self.reconciler.manifest()
    }

    fn name(&self) -> &'static str {
        self.name
    }

    async fn handle(&self, batch: &[Delivery]) -> Vec<Handled> {
        let seen_until = Backlog::end(batch, &self.world.bus).await;
        let world = World { cluster: self.world.cluster.for_one_batch(), ..self.world.clone() };
        let lookup = World { cluster: world.cluster.recent(), ..world.clone() };
        let lookups = Vec::from_iter(batch.iter().map(|it| self.keys(&it.event, &lookup)));
        let mut affected: Vec<_> = stream::iter(lookups).buffered(CONCURRENCY).collect().await;
        for (delivery, keys) in batch.iter().zip(&mut affected) {
            keys.iter_mut().for_each(|keys| self.backlog.drop_served(delivery, seen_until, keys));
        }

        let (mut seen, mut causes) = (BTreeSet::new(), Vec::new());
        for (Delivery { event, .. }, keys) in batch.iter().zip(&affected) {
            let new_keys = keys.iter().flatten().filter(|key| seen.insert(*key));
            causes.extend(new_keys.map(|key| (key, event)));
        }
        let together = self.reconciler.observe_together(&Vec::from_iter(seen), &world).await;
        let mut together = BTreeMap::from_iter(together);
        // Among many keys it is cheaper that all take each step in one batch.
        let plans = if causes.len() <= CONCURRENCY { MAX_PLANS } else { 1 };
        let work =
            causes.iter().map(|it| self.reconcile(*it, together.remove(it.0), plans, &world));
        let ends: Vec<_> =
            stream::iter(Vec::from_iter(work)).buffer_unordered(CONCURRENCY).collect().await;
        let (mut outcomes, mut notices) = (BTreeMap::new(), Vec::new());
        for (key, outcome, executor) in ends {
            outcomes.insert(key, outcome);
            notices.push(executor.catch_up());
        }
        stream::iter(notices).buffer_unordered(CONCURRENCY).collect::<()>().await;
        let served = causes.iter().filter(|(key, _)| outcomes.get(key).is_some_and(Result::is_ok));
        self.backlog.note_served(served.copied(), seen_until);

        let outcome_of = |keys: Vec<ObjectKey>| {
            keys.iter().filter_map(|key| outcomes.get(key)).cloned().fold(Ok(()), worse)
        };
        affected.iter().cloned().map(|keys| keys.and_then(outcome_of).into()).collect()
    }

    async fn preview(&self, delivery: &Delivery) -> Result<Vec<Step>, Failure> {
        let mut actions = Vec::new();
        for key in BTreeSet::from_iter(self.keys(&delivery.event, &self.world).await?) {
            let observed = self.reconciler.observe(&key, &self.world).await?;
            actions.extend(self.reconciler.plan(&observed, self.world.cluster.now()));
        }
        Ok(crate::describe::steps(actions))
    }
}

/// A retry outranks a permanent failure, or the work that could still succeed would be dropped.
pub(crate) fn worse(first: Outcome, second: Outcome) -> Outcome {
    match (first, second) {
        (Ok(()), other) | (Err(Failure::Permanent { .. }), other @ Err(Failure::Retry { .. })) => {
            other
        }
        (first, _) => first,
    }
}
