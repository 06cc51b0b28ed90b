//! Brings one row up to date, by compare-and-set.

use std::sync::Arc;

use purser_bus::{BusError, Entry};
use purser_events::{
    Event, ObjectKey,
    plan::CLUSTER,
    row::{self, Origin, RowChanged},
    watch::ObjectChanged,
};
use purser_function::Failure;

use crate::{
    Extractor, NAME,
    extract::{Extracted, extract, hold},
    plans::Plan,
    succession::{Age, age, inherit},
};

const ATTEMPTS: usize = 5;

#[derive(Clone, Copy)]
pub(crate) struct Updated {
    /// purser may not read the object. No event tells when that ends.
    pub is_held: bool,
    /// It took the place of a live row, so it cannot have brought one back.
    pub replaced_live: bool,
}

/// What is known of a row before it is read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Row {
    Unknown,
    /// The first attempt does not read it. If it exists after all, that loses its compare-and-set.
    LikelyNew,
}

impl Extractor {
    /// `object` is `None` only if it is proved not to exist, or the plan does not cover it.
    pub(crate) async fn update_row(
        &self,
        mut plan: Arc<Plan>,
        key: &ObjectKey,
        mut object: Option<Entry<ObjectChanged>>,
        row: Row,
    ) -> Result<Updated, Failure> {
        let bus = &self.world.bus;
        let subject = row::subject_of(&plan.namespace, key);
        for attempt in 0..ATTEMPTS {
            let stored = match (attempt, row) {
                (0, Row::LikelyNew) => None,
                _ => bus.newest::<RowChanged>(&subject).await?,
            };
            let last = stored.as_ref().map(|stored| &stored.data);
            let origin = Origin {
                epoch: bus.epoch(),
                plan: plan.sequence,
                object: object
                    .as_ref()
                    .map(|it| it.sequence)
                    .or(last.filter(|it| it.origin.epoch == bus.epoch()).map(|it| it.origin.object))
                    .unwrap_or(0),
            };
            let vanished = object.is_none() && last.is_some_and(|last| !last.gone);
            let age = age(origin, last.map(|last| last.origin));
            let was_held = last.is_some_and(|last| !last.held.is_empty());
            let replaced_live = last.is_some_and(|it| !it.gone && it.origin.epoch == bus.epoch());
            if age == Age::Older || (age == Age::Same && !vanished && !was_held) {
                return Ok(Updated { is_held: false, replaced_live: false });
            }
            if age != Age::Crossed {
                let fresh =
                    self.make_row(&plan, key, object.as_ref().map(|it| &it.data), origin).await?;
                let updated = Updated { is_held: !fresh.held.is_empty(), replaced_live };
                if age == Age::Same && was_held && updated.is_held {
                    return Ok(updated);
                }
                let event = Event::new(NAME, inherit(fresh, stored.as_ref()));
                match bus.publish(&event, Some(Entry::sequence_of(stored.as_ref()))).await {
                    Err(BusError::Conflict(_)) => {}
                    other => return Ok(other.map(|_| updated)?),
                }
            }
            plan = self.plans.current().await?.of(&plan.namespace).unwrap_or(plan);
            let had_event = object.is_some();
            object = bus.newest(&key.object_subject()).await?;
            if object.is_none() && plan.covers(key) {
                if had_event {
                    // Its kind was withdrawn since. The next list and its sweep decide.
                    return Ok(Updated { is_held: false, replaced_live: false });
                }
                // The proof of absence, if there was one, is for the plan and the row of before.
                break;
            }
        }
        Err(Failure::lost_race(format!("the row of {key} keeps changing")))
    }

    /// Shows the row that an object gives, and whether the stored one would give way to it.
    pub(crate) async fn preview_row(
        &self,
        plan: &Arc<Plan>,
        object: &ObjectChanged,
        sequence: u64,
    ) -> Result<purser_function::Step, Failure> {
        let (bus, key) = (&self.world.bus, &object.object.key);
        let stored = bus.newest::<RowChanged>(&row::subject_of(&plan.namespace, key)).await?;
        let origin = Origin { epoch: bus.epoch(), plan: plan.sequence, object: sequence };
        let fresh = self.make_row(plan, key, Some(object), origin).await?;
        let verb = match stored.map(|it| it.data) {
            Some(last) if (&last.items, &last.failures) == (&fresh.items, &fresh.failures) => {
                "keep"
            }
            Some(last) if matches!(age(origin, Some(last.origin)), Age::Same | Age::Older) => {
                "keep, though it differs,"
            }
            _ if fresh.gone => "remove",
            _ => "write",
        };
        let summary = format!("{verb} the row of {key} in {}", plan.namespace);
        Ok(purser_function::Step { summary, body: serde_json::json!(fresh) })
    }

    async fn make_row(
        &self,
        plan: &Arc<Plan>,
        key: &ObjectKey,
        object: Option<&ObjectChanged>,
        origin: Origin,
    ) -> Result<RowChanged, Failure> {
        let json = match object.filter(|object| !object.deleted && plan.covers(key)) {
            None => Ok(None),
            Some(ObjectChanged { body: Some(body), .. }) => Ok(Some(body.text().to_owned())),
            Some(ObjectChanged { path: Some(path), .. }) => {
                self.world.cluster.read_if_allowed(path).await?
            }
            Some(_) => return Err(Failure::permanent("the event has neither a body nor a path")),
        };
        let gone = matches!(json, Ok(None));
        let Extracted { mut items, failures, held } = match json {
            Ok(Some(json)) => self.extract_aside(plan.clone(), key.clone(), json).await?,
            Ok(None) => Extracted::default(),
            Err(_forbidden) => hold(plan, key),
        };
        if plan.dedupe {
            items = Vec::from_iter(items.pop());
        }
        // A ClusterTarget acts as one Target in each namespace.
        for item in items.iter_mut().filter(|_| plan.namespace.starts_with(CLUSTER)) {
            item.target_namespace.clone_from(&key.namespace);
        }
        Ok(RowChanged {
            namespace: plan.namespace.clone(),
            object: key.clone(),
            origin,
            gone,
            items,
            failures,
            held,
            dropped: Default::default(),
            changed_at: None,
            tally_changed_at: None,
        })
    }

    async fn extract_aside(
        &self,
        plan: Arc<Plan>,
        key: ObjectKey,
        json: String,
    ) -> Result<Extracted, Failure> {
        let max_bytes = self.world.bus.max_data_bytes();
        let work = move || extract(&plan, &key, &json, max_bytes);
        match &self.threads {
            Some(threads) => threads.run(work).await,
            None => Ok(work()),
        }
    }
}
