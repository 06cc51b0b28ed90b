//! The two tables of a Postgres sink, written as the real writer's plan says.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use purser_events::{
    Data,
    row::Item,
    sink::{Buckets, Fence, Operation, SinkAnswered, SinkRow},
};
use purser_function::{Delivery, Failure, Function, Handled, Manifest, async_trait};
use purser_sink_writers::{
    Error,
    postgres_plan::{self, Fences, Key, Plan, Replacement, RowId},
};

use crate::{
    Sabotage,
    port::{Nature, Port},
    world::World,
};

#[derive(Default)]
pub struct Database {
    pub rows: BTreeMap<RowId, Item>,
    /// Since the oracle last looked.
    pub removed: Vec<Item>,
    pub is_down_until: Option<Timestamp>,
    fences: Fences,
    /// The highest that any write has carried.
    latest: Fence,
}

fn key_of(item: &Item) -> Key {
    Key::new(&item.namespace, &item.name, format!("{}/{}/{}", item.group, item.version, item.kind))
}

impl Database {
    fn apply<'a>(&self, rows: &'a [SinkRow]) -> Result<Plan<'a>, Error> {
        postgres_plan::apply(rows, &self.fences)
    }

    fn replace<'a>(&self, with: &Replacement, rows: &'a [SinkRow]) -> Result<Plan<'a>, Error> {
        let buckets = with.buckets.first..=with.buckets.last;
        let mut fences = self.fences.clone();
        fences.floors.retain(|bucket, _| buckets.contains(bucket));
        fences.records.retain(|key, _| buckets.contains(&key.bucket));
        let present = self.rows.iter().map(|(id, item)| (id.clone(), key_of(item)));
        let present = Vec::from_iter(present.filter(|(_, key)| buckets.contains(&key.bucket)));
        postgres_plan::replace(with, rows, &fences, &present)
    }

    /// Says how many rows it wrote.
    fn execute(&mut self, plan: Plan) -> usize {
        let is_doomed =
            |id: &RowId, item: &mut Item| plan.delete.get(id) == Some(&key_of(item).kind);
        self.removed.extend(self.rows.extract_if(.., is_doomed).map(|(_, item)| item));
        plan.forget.iter().for_each(|key| _ = self.fences.records.remove(key));
        self.fences.floors.extend(plan.write.floors);
        self.fences.records.extend(plan.write.records);
        let is_news = |(id, item): &(RowId, &Item)| {
            self.rows.insert(id.clone(), (*item).clone()).as_ref() != Some(item)
        };
        plan.ensure.into_iter().filter(is_news).count()
    }
}

/// One transaction under the Inventory's lock. Says whether the user's table changed.
fn transact(world: &mut World, operation: &Operation) -> Result<bool, Error> {
    if world.database.is_down_until.is_some_and(|until| world.now() < until) {
        return Err(Error::Transient("the database is down".into()));
    }
    if world.sabotage == Some(Sabotage::SinkIgnoresFences) {
        world.database.fences.floors.clear();
        world.database.fences.records.values_mut().for_each(|it| it.fence = Fence::default());
    }
    let (database, none) = (&world.database, BTreeSet::new());
    let (what, fence, plan) = match operation {
        Operation::Probe => return Ok(false),
        Operation::Apply { rows, .. } => {
            let fence = rows.iter().map(|it| it.fence).max().unwrap_or_default();
            ("writes of single rows", fence, database.apply(rows))
        }
        Operation::Replace { as_of, buckets, rows, held, .. } => {
            let with = Replacement { as_of: *as_of, buckets: *buckets, held, is_final: false };
            let what = if held.is_empty() { "comparisons" } else { "comparisons that hold rows" };
            (what, *as_of, database.replace(&with, rows))
        }
        Operation::Remove { as_of, .. } => {
            let with =
                Replacement { as_of: *as_of, buckets: Buckets::ALL, held: &none, is_final: true };
            ("removals of all rows", *as_of, database.replace(&with, &[]))
        }
    };
    world.count(what);
    if fence < world.database.latest {
        world.count("late writes to the sink");
    }
    world.database.latest = world.database.latest.max(fence);
    let plan = plan?;
    world.note(|| {
        let name = |id: &RowId| format!("{}/{}", id.target, id.uid);
        let ensured =
            plan.ensure.iter().map(|(id, it)| format!("{}={}", name(id), it.attributes["value"]));
        let (ensured, deleted) =
            (Vec::from_iter(ensured), Vec::from_iter(plan.delete.keys().map(name)));
        format!(
            "  {what} at {fence:?}: ensures {}; deletes {}",
            ensured.join(" "),
            deleted.join(" ")
        )
    });
    Ok(world.database.execute(plan) > 0 || !world.database.removed.is_empty())
}

pub struct PostgresWriter(pub Port);

#[async_trait]
impl Function for PostgresWriter {
    fn manifest(&self) -> Manifest {
        Manifest { name: "sink-writers", watches: Vec::new(), lanes: Vec::new() }
    }

    async fn handle(&self, batch: &[Delivery]) -> Vec<Handled> {
        let Data::SinkInvoked(invoked) = &batch[0].event.data else {
            return vec![Failure::permanent("not an invocation").into()];
        };
        let operation = invoked.operation.clone();
        let write = move |world: &mut World| transact(world, &operation);
        let written = self.0.call("writes to the database".into(), Nature::Write, write).await;
        let answer = match written.unwrap_or_else(|_| Err(Error::Transient("no answer".into()))) {
            Ok(changed) => SinkAnswered::Done { changed, parts: Vec::new() },
            Err(error) => SinkAnswered::Failed(error.into()),
        };
        vec![Handled::done().with_reply(answer)]
    }
}
