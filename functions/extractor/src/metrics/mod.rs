//! The metrics that come from rows.

mod pace;
mod page;
mod sums;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use prometheus_client::registry::Registry;
use purser_bus::{Bus, BusError, Entry};
use purser_events::{
    Stream,
    plan::{PlanChanged, cluster_inventory_of},
    row::{self, RowChanged},
    subject::{self, ANY},
};
use tokio::sync::Mutex;

use self::{pace::Pace, page::Page, sums::Sums};
use crate::once_each::OnceEach;

/// So that one namespace cannot use up [`MAX_SERIES`].
const MAX_SERIES_OF_A_PLAN: usize = 1000;
const MAX_SERIES: usize = 10_000;

#[derive(Default)]
pub struct RowMetrics {
    page: Arc<Page>,
    counted: Mutex<Counted>,
}

#[derive(Default)]
struct Counted {
    epoch: u64,
    /// The sequences of the newest plan and row when the page was made.
    shown_at: Option<(u64, u64)>,
    /// By the plan's subject.
    plans: BTreeMap<String, CountedPlan>,
}

struct CountedPlan {
    plan: Entry<PlanChanged>,
    /// The sequence of its newest row before `sums` were made.
    newest_row: Option<u64>,
    sums: Sums,
}

impl RowMetrics {
    /// `registry` must have the prefix `kollect`.
    pub fn register(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(self.page.clone()));
    }

    /// Counts again the rows of each plan that changed, or one of whose items did. After the
    /// first, a long count takes a twentieth of the time. After an error the metrics stay as they were.
    pub async fn refresh(&self, bus: &Bus) -> Result<(), BusError> {
        let mut counted = self.counted.lock().await;
        if counted.epoch != bus.epoch() {
            *counted = Counted { epoch: bus.epoch(), ..Counted::default() };
        }
        let newest_plan = bus.newest_sequence(&subject::plan(ANY)).await?;
        let now = Some((newest_plan, bus.last_sequence(Stream::Rows).await?));
        if counted.shown_at == now {
            return Ok(());
        }
        counted.read_plans(bus).await?;
        let (mut total, mut pace) = (Sums::default(), Pace::start(counted.shown_at.is_none()));
        for plan in counted.plans.values_mut() {
            plan.refresh(bus, &mut pace).await?;
            pace.rest().await;
            total.merge(&plan.sums);
            total.cap(MAX_SERIES);
        }
        self.page.show(total);
        counted.shown_at = now;
        Ok(())
    }
}

impl Counted {
    async fn read_plans(&mut self, bus: &Bus) -> Result<(), BusError> {
        let mut sequences = BTreeMap::new();
        let mut scan = bus.scan_stamps(vec![subject::plan(ANY)]).await?;
        while let Some(page) = scan.next_page().await? {
            sequences.extend(page.iter().map(|it| (it.subject.to_string(), it.sequence)));
        }
        self.plans.retain(|subject, it| sequences.get(subject) == Some(&it.plan.sequence));
        for subject in sequences.into_keys() {
            if self.plans.contains_key(&subject) {
                continue;
            }
            match bus.newest::<PlanChanged>(&subject).await {
                Ok(Some(plan)) => {
                    let plan = CountedPlan { plan, newest_row: None, sums: Sums::default() };
                    self.plans.insert(subject, plan);
                }
                // Its lane dead-letters it, and it must not stop the others.
                Ok(None) | Err(BusError::Unreadable(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}

impl CountedPlan {
    async fn refresh(&mut self, bus: &Bus, pace: &mut Pace) -> Result<(), BusError> {
        let plan = &self.plan.data;
        // A ClusterInventory's plan repeats rows of the plan `cluster:`.
        if cluster_inventory_of(&plan.namespace).is_some() {
            return Ok(());
        }
        let rows = row::all_of(&plan.namespace);
        let newest = bus.newest_sequence(&rows).await?;
        let is_stale = match self.newest_row {
            Some(seen) if newest == seen => false,
            Some(seen) if newest > seen => items_changed_after(bus, &rows, seen, pace).await?,
            _ => true,
        };
        if is_stale {
            self.sums = count(bus, &rows, plan, newest, pace).await?;
        }
        self.newest_row = Some(newest);
        Ok(())
    }
}

/// Most new rows only say that their object changed in a field that nobody extracts.
async fn items_changed_after(
    bus: &Bus,
    rows: &str,
    seen: u64,
    pace: &mut Pace,
) -> Result<bool, BusError> {
    let end = bus.last_sequence(Stream::Rows).await?;
    let mut scan = bus.scan(vec![rows.into()], seen + 1).await?;
    while let Some(page) = scan.next_page().await? {
        let mut rows = page.iter().filter_map(|message| message.decode::<RowChanged>().ok());
        if rows.any(|row| row.data.changed_at.unwrap_or(row.sequence) > seen) {
            scan.abandon().await;
            return Ok(true);
        }
        pace.rest_before(end, &page).await;
    }
    Ok(false)
}

/// Holds one page of rows, and a hash of each one's subject.
async fn count(
    bus: &Bus,
    rows: &str,
    plan: &PlanChanged,
    newest: u64,
    pace: &mut Pace,
) -> Result<Sums, BusError> {
    let targets: HashMap<_, _> = plan.targets.iter().map(|it| (it.name.as_str(), it)).collect();
    let mut sums = Sums::default();
    plan.targets.iter().for_each(|target| sums.add_target(target));
    sums.cap(MAX_SERIES_OF_A_PLAN);
    let (mut scan, mut once) = (bus.scan(vec![rows.into()], 0).await?, OnceEach::since(newest));
    while let Some(page) = scan.next_page().await? {
        for message in &page {
            if !once.is_first(&message.subject, message.sequence)? {
                continue;
            }
            for item in message.decode::<RowChanged>().into_iter().flat_map(|row| row.data.items) {
                if let Some(target) = targets.get(item.target_name.as_str()) {
                    sums.add_item(target, &item);
                    sums.cap(MAX_SERIES_OF_A_PLAN);
                }
            }
        }
        pace.rest_before(newest, &page).await;
    }
    Ok(sums)
}
