//! Compiled plans. The cache only saves time: each use checks it against the bus.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use purser_bus::{Bus, BusError, Entry};
use purser_events::{
    Gvk, ObjectKey,
    plan::{PlanChanged, TargetPlan},
    subject::{self, ANY},
};
use purser_expr::{CompileError, Condition, Wanted};
use tokio::sync::Mutex;

use crate::{extract::wanted_by, recipe::Recipe};

pub struct Plan {
    pub sequence: u64,
    pub namespace: String,
    pub targets: Vec<Target>,
    pub held: BTreeSet<String>,
    pub dedupe: bool,
    pub wanted: BTreeMap<Gvk, Wanted>,
}

pub struct Target {
    pub plan: TargetPlan,
    pub recipe: Recipe,
    /// One for each rule.
    pub conditions: Vec<Option<Condition>>,
}

impl Target {
    fn compile(plan: TargetPlan) -> Result<Self, CompileError> {
        let conditions =
            plan.rules.iter().map(|rule| rule.match_policy.as_deref().map(Condition::compile));
        Ok(Self {
            recipe: Recipe::compile(&plan.extraction)?,
            conditions: conditions.map(Option::transpose).collect::<Result<_, _>>()?,
            plan,
        })
    }

    /// The namespace whose gates apply to an object, if the Target may see it at all.
    pub fn gate<'a>(&self, object: &'a ObjectKey) -> Option<&'a str> {
        let namespace = object.namespace.as_str();
        (self.plan.kind == object.gvk && self.plan.namespaces.contains_key(namespace))
            .then_some(namespace)
    }

    /// The namespaces of the objects that it may see. The empty one is for cluster-scoped objects.
    fn reach(&self) -> impl Iterator<Item = &str> {
        self.plan.namespaces.keys().map(String::as_str)
    }
}

impl Plan {
    pub fn compile(entry: Entry<PlanChanged>) -> Self {
        let PlanChanged { namespace, targets: planned, mut held, dedupe, .. } = entry.data;
        let mut targets = Vec::new();
        for plan in planned {
            let name = plan.name.clone();
            match Target::compile(plan) {
                Ok(target) => targets.push(target),
                // A planner of another version accepted it. Its rows must not be taken for gone.
                Err(_) => _ = held.insert(name),
            }
        }
        let wanted = wanted_by(&targets);
        Self { sequence: entry.sequence, namespace, targets, held, dedupe, wanted }
    }

    pub fn covers(&self, object: &ObjectKey) -> bool {
        self.targets.iter().any(|target| target.gate(object).is_some())
    }

    /// Each kind and namespace of the objects that it covers.
    pub fn reach(&self) -> BTreeSet<(&Gvk, &str)> {
        let each =
            self.targets.iter().map(|it| it.reach().map(|namespace| (&it.plan.kind, namespace)));
        each.flatten().collect()
    }
}

/// The plans of all namespaces.
#[derive(Default)]
pub struct Plans {
    /// The sequence of the newest.
    pub version: u64,
    by_namespace: BTreeMap<String, Arc<Plan>>,
    /// From an object's kind and namespace to the namespaces whose plans cover it.
    coverage: HashMap<Gvk, HashMap<String, Vec<String>>>,
}

impl Plans {
    fn new(version: u64, by_namespace: BTreeMap<String, Arc<Plan>>) -> Self {
        let mut coverage: HashMap<Gvk, HashMap<String, Vec<String>>> = HashMap::new();
        for plan in by_namespace.values() {
            for (kind, namespace) in plan.reach() {
                let of_kind = coverage.entry(kind.clone()).or_default();
                of_kind.entry(namespace.into()).or_default().push(plan.namespace.clone());
            }
        }
        Self { version, by_namespace, coverage }
    }

    pub fn of(&self, namespace: &str) -> Option<Arc<Plan>> {
        self.by_namespace.get(namespace).cloned()
    }

    pub fn covering(&self, object: &ObjectKey) -> impl Iterator<Item = &str> {
        let namespaces = self.coverage.get(&object.gvk).and_then(|it| it.get(&object.namespace));
        namespaces.into_iter().flatten().map(String::as_str)
    }

    pub fn collecting(&self, kind: &Gvk) -> impl Iterator<Item = &str> {
        let plans = self.by_namespace.values();
        let collecting = plans.filter(|plan| plan.targets.iter().any(|it| it.plan.kind == *kind));
        collecting.map(|plan| plan.namespace.as_str())
    }
}

pub struct PlanCache {
    bus: Bus,
    cached: Mutex<Arc<Plans>>,
}

impl PlanCache {
    pub fn new(bus: Bus) -> Self {
        Self { bus, cached: Mutex::default() }
    }

    pub async fn current(&self) -> Result<Arc<Plans>, BusError> {
        let mut version = self.bus.newest_sequence(&subject::plan(ANY)).await?;
        let mut cached = self.cached.lock().await;
        if version > cached.version {
            let mut by_namespace = cached.by_namespace.clone();
            let mut scan = self.bus.scan(vec![subject::plan(ANY)], cached.version + 1).await?;
            while let Some(page) = scan.next_page().await? {
                // An unreadable plan is dead-lettered by its lane, and must not stop the others.
                for entry in page.iter().filter_map(|message| message.decode().ok()) {
                    let plan = Plan::compile(entry);
                    version = version.max(plan.sequence);
                    by_namespace.insert(plan.namespace.clone(), Arc::new(plan));
                }
            }
            *cached = Arc::new(Plans::new(version, by_namespace));
        }
        Ok(cached.clone())
    }
}
