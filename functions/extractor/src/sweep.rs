//! Checks every row of a namespace against the objects, and declares the plan settled.
//!
//! A sweep applies a new plan to objects that have not changed. It is also the proof that the
//! rows are complete: it runs only after each kind's list marker, and does itself whatever the
//! objects lane has not done yet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{StreamExt, TryStreamExt, stream};
use purser_bus::{Entry, Message, Stamps};
use purser_events::{
    Event, Gvk,
    plan::{Blocked, PlanSettled},
    row::{self, Origin, RowChanged},
    subject::{self, ANY, key_token_in, kind_token, token},
    watch::{ListResult, ObjectChanged, SourceListed},
};
use purser_function::{Failure, Outcome};

use crate::{
    Extractor, NAME, ROWS_AT_ONCE,
    overtaking::{PAUSE, is_overtaking},
    plans::Plan,
    rows::Row,
    tally,
};

type Markers = BTreeMap<Gvk, Entry<SourceListed>>;

impl Extractor {
    /// Ends early if a marker is missing, as that brings another sweep.
    pub(crate) async fn sweep(&self, namespace: &str) -> Outcome {
        let bus = &self.world.bus;
        let stored = bus.newest::<PlanSettled>(&subject::settled(&token(namespace))).await?;
        let Some(plan) = self.plans.current().await?.of(namespace) else { return Ok(()) };
        let Some(markers) = self.markers(&plan).await? else { return Ok(()) };

        if is_overtaking(bus, &plan).await? {
            return Err(Failure::retry_after(
                PAUSE,
                "the objects of a list are still being extracted",
            ));
        }

        let mut unvisited = self.row_stamps(namespace).await?;
        self.visit_objects(&plan, &mut unvisited).await?;
        // The objects of a withdrawn kind are purged after its marker, and would look deleted.
        if self.markers(&plan).await?.as_ref() != Some(&markers) {
            // The sweep for that marker may have passed before this one made its rows.
            return self.request_sweep(namespace).await;
        }
        bus.confirm_epoch().await?;
        self.visit_orphans(&plan, &markers, unvisited).await?;

        let settled = settlement(&plan, &markers);
        if stored.as_ref().is_none_or(|stored| stored.data != settled) {
            // Counted first, so that a Target that is Ready shows the right number.
            tally::recount_all(bus, namespace).await?;
            bus.publish(&Event::new(NAME, settled), Some(Entry::sequence_of(stored.as_ref())))
                .await?;
        }
        tally::catch_up(bus, namespace).await
    }

    async fn markers(&self, plan: &Plan) -> Result<Option<Markers>, Failure> {
        let mut markers = Markers::new();
        for target in &plan.targets {
            let kind = &target.plan.kind;
            if !markers.contains_key(kind) {
                let marker = self.world.bus.newest(&subject::source(&kind_token(kind))).await?;
                let Some(marker) = marker else { return Ok(None) };
                markers.insert(kind.clone(), marker);
            }
            if let Some(only) =
                markers.get(kind).and_then(|marker| listed_only(&marker.data.result))
                && !target.plan.namespaces.keys().all(|it| it.is_empty() || only.contains_key(it))
            {
                return Ok(None);
            }
        }
        Ok(Some(markers))
    }

    async fn row_stamps(&self, namespace: &str) -> Result<Stamps, Failure> {
        let mut stamps = Stamps::default();
        let mut scan = self.world.bus.scan_stamps(vec![row::all_of(namespace)]).await?;
        while let Some(page) = scan.next_page().await? {
            page.iter().for_each(|row| stamps.insert(&key_of(row), row.stamp.as_deref()));
        }
        Ok(stamps)
    }

    /// Reads only the objects whose row was made from something else.
    async fn visit_objects(&self, plan: &Arc<Plan>, unvisited: &mut Stamps) -> Outcome {
        let bus = &self.world.bus;
        let filter = |(kind, namespace)| subject::object(&kind_token(kind), &token(namespace), ANY);
        let filters: Vec<String> = plan.reach().into_iter().map(filter).collect();
        // The server compares each filter of a consumer with every other.
        for filters in filters.chunks(64) {
            let mut scan = bus.scan_stamps(filters.to_vec()).await?;
            while let Some(mut page) = scan.next_page().await? {
                page.retain(|object| {
                    let origin =
                        Origin { epoch: bus.epoch(), plan: plan.sequence, object: object.sequence };
                    !unvisited.tick_off(&key_of(object), &origin.to_string())
                });
                run_all(
                    page.iter().map(|object| self.visit_object(plan, &object.subject)).collect(),
                )
                .await?;
            }
        }
        Ok(())
    }

    async fn visit_object(&self, plan: &Arc<Plan>, subject: &str) -> Outcome {
        let Some(object) = self.world.bus.newest::<ObjectChanged>(subject).await? else {
            return Ok(());
        };
        let key = object.data.object.key.clone();
        self.update_row(plan.clone(), &key, Some(object), Row::Unknown).await.map(drop)
    }

    async fn visit_orphans(
        &self,
        plan: &Arc<Plan>,
        markers: &Markers,
        mut orphans: Stamps,
    ) -> Outcome {
        if orphans.is_empty() {
            return Ok(());
        }
        let mut scan = self.world.bus.scan_stamps(vec![row::all_of(&plan.namespace)]).await?;
        while let Some(mut page) = scan.next_page().await? {
            page.retain(|row| orphans.remove(&key_of(row)));
            run_all(
                page.iter().map(|row| self.visit_orphan(plan, markers, &row.subject)).collect(),
            )
            .await?;
        }
        Ok(())
    }

    /// A row whose object the scan did not meet: the plan dropped it, or its tombstone expired.
    async fn visit_orphan(&self, plan: &Arc<Plan>, markers: &Markers, subject: &str) -> Outcome {
        let bus = &self.world.bus;
        let row = bus.newest::<RowChanged>(subject).await?;
        let Some(row) = row.filter(|row| !row.data.gone) else { return Ok(()) };
        let key = &row.data.object;
        let object = bus.newest(&key.object_subject()).await?;
        let is_unlisted = |marker: &Entry<SourceListed>| match &marker.data.result {
            ListResult::Failed { .. } => true,
            result => {
                listed_only(result).is_some_and(|only| only.get(&key.namespace) != Some(&true))
            }
        };
        if object.is_none() && plan.covers(key) && markers.get(&key.gvk).is_some_and(is_unlisted) {
            return Ok(());
        }
        self.update_row(plan.clone(), key, object, Row::Unknown).await.map(drop)
    }
}

/// What an object and its row have in common.
fn key_of(message: &Message) -> String {
    key_token_in(&message.subject).unwrap_or_default()
}

async fn run_all(work: Vec<impl Future<Output = Outcome>>) -> Outcome {
    stream::iter(work).buffer_unordered(ROWS_AT_ONCE).try_collect().await
}

fn listed_only(result: &ListResult) -> Option<&BTreeMap<String, bool>> {
    let ListResult::Complete { only, .. } = result else { return None };
    only.as_ref()
}

fn settlement(plan: &Plan, markers: &Markers) -> PlanSettled {
    let (mut held, mut blocked, mut forbidden) =
        (plan.held.clone(), BTreeMap::new(), BTreeMap::new());
    for target in plan.targets.iter().map(|target| &target.plan) {
        let why = match markers.get(&target.kind).map(|marker| marker.data.result.clone()) {
            Some(ListResult::Complete { namespaced: false, .. }) if !target.cluster_scoped => {
                Blocked::ClusterScoped
            }
            Some(ListResult::Complete { only: Some(only), .. }) => {
                let own = target.namespaces.keys().filter(|it| !it.is_empty()).cloned();
                let (listed, closed): (BTreeSet<_>, BTreeSet<_>) =
                    own.partition(|it| only.get(it) == Some(&true));
                if closed.is_empty() || !listed.is_empty() {
                    forbidden.extend((!closed.is_empty()).then(|| (target.name.clone(), closed)));
                    continue;
                }
                held.insert(target.name.clone());
                Blocked::ListFailed {
                    forbidden: true,
                    message: "it is forbidden in each of the Target's namespaces".into(),
                }
            }
            Some(ListResult::Complete { .. }) | None => continue,
            Some(ListResult::Absent) => Blocked::KindAbsent,
            Some(ListResult::Failed { forbidden, message }) => {
                held.insert(target.name.clone());
                Blocked::ListFailed { forbidden, message }
            }
        };
        blocked.insert(target.name.clone(), why);
    }
    // A held item may be the one that wins, and must not get a twin from an earlier Target.
    if let Some(last) = held.last().cloned().filter(|_| plan.dedupe) {
        held.extend(plan.targets.iter().map(|it| it.plan.name.clone()).filter(|it| *it < last));
    }
    PlanSettled { namespace: plan.namespace.clone(), plan: plan.sequence, held, blocked, forbidden }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn with_dedupe_a_held_target_holds_those_that_it_could_beat() {
        let target = |name| {
            json!({
                "name": name, "profile": "maps", "kind": {"group": "", "version": "v1", "kind": "ConfigMap"},
                "attributes": [], "namespaces": {}, "clusterScoped": false, "rules": [],
            })
        };
        for (dedupe, held) in [(true, vec!["a", "b"]), (false, vec!["b"])] {
            let targets = ["a", "c"].map(target);
            let plan = json!({"namespace": "cluster:all", "targets": targets, "held": ["b"], "dedupe": dedupe});
            let plan =
                Plan::compile(Entry { sequence: 1, data: serde_json::from_value(plan).unwrap() });
            assert_eq!(Vec::from_iter(settlement(&plan, &Markers::new()).held), held);
        }
    }
}
