//! More copies of the extractor and the sink writers share the work, and give the same result.

use purser_tests::*;

use crate::chaos::objects::{NAMESPACE, Objects};
use crate::chaos::sinks::{Sink, Sinks};
use crate::support::{bus_of, wait_until_idle};

const SINKS: [Sink; 3] = [Sink::Postgres, Sink::S3, Sink::Nats];
const COPIES: usize = 3;
const NAMES: usize = 30;
const STEPS: usize = 30;

struct Copies {
    function: &'static str,
    lane: &'static str,
    running: Vec<Purser>,
}

impl Copies {
    async fn grow_to(&mut self, stack: &TestStack, count: usize) {
        while self.running.len() < count {
            let copy = stack.purser(&[self.function]);
            copy.start().await.must();
            self.running.push(copy);
        }
    }

    /// The events that each copy has finished, by its own counter.
    async fn done(&self) -> Vec<f64> {
        let labels = [("function", self.function), ("lane", self.lane), ("outcome", "done")];
        let mut done = Vec::new();
        for copy in &self.running {
            done.push(copy.metric("purser_events_total", &labels).await.must().unwrap_or(0.0));
        }
        done
    }
}

/// What the seeded changes came to.
struct Run {
    /// Of each sink: names and images. The UIDs, which differ between runs, equal the cluster's.
    rows: Vec<Vec<(String, String)>>,
    changes: f64,
    /// By function, then by copy.
    done: Vec<Vec<f64>>,
}

async fn run(stack: &TestStack, sinks: &Sinks<'_>, functions: &[Copies]) -> Run {
    let settle = async || {
        sinks.wait_equal_to_cluster(&SINKS).await;
        wait_until_idle(&bus_of(stack).await).await;
        futures::future::join_all(functions.iter().map(Copies::done)).await
    };
    let objects = Objects::create(stack, NAMES, 7).await;
    let before = settle().await;
    for _ in 0..STEPS {
        objects.change_one().await.must();
        // Otherwise the first copy to ask would take all that has piled up, as one batch.
        sinks.wait_equal_to_cluster(&[Sink::Postgres]).await;
    }
    let mut done = settle().await;
    for (now, before) in done.iter_mut().flatten().zip(before.concat()) {
        *now -= before;
    }
    let mut rows = Vec::new();
    for sink in SINKS {
        let kept = sinks.rows(sink).await.must().into_iter();
        rows.push(kept.map(|row| (row.name, row.image)).collect());
    }
    let made = objects.changes();
    Run { rows, changes: (made.created + made.changed + made.deleted) as f64, done }
}

#[tokio::test(flavor = "multi_thread")]
async fn three_copies_share_the_work_of_one_and_write_the_same() {
    let stack = &TestStack::start(&[&SINKS.map(Sink::part)[..], &[Part::Crds]].concat()).await;
    let rest = stack.purser(&["watcher", "inventory-planner", "exporter"]);
    rest.start().await.must();
    stack.create_namespace(NAMESPACE).await;
    let sinks = Sinks::create(stack, &SINKS).await;
    let mut functions = [("extractor", "objects"), ("sink-writers", "routes")]
        .map(|(function, lane)| Copies { function, lane, running: Vec::new() });
    for function in &mut functions {
        function.grow_to(stack, 1).await;
    }
    let alone = run(stack, &sinks, &functions).await;

    for row in sinks.in_cluster().await.must() {
        stack.delete("Deployment", NAMESPACE, &row.name).await;
    }
    sinks.wait_equal_to_cluster(&SINKS).await;
    for function in &mut functions {
        function.grow_to(stack, COPIES).await;
    }
    let together = run(stack, &sinks, &functions).await;

    println!("{} changes: {:?}, then {:?}", alone.changes, alone.done, together.done);
    assert_eq!(together.rows, alone.rows);
    assert!(alone.rows.iter().all(|rows| rows.len() > NAMES / 2));
    for (done, events_of_a_change) in together.done.iter().zip([1.0, SINKS.len() as f64]) {
        let all: f64 = done.iter().sum();
        // Far below what copies would count if each did everything, with room for a redelivery.
        assert!(all <= 1.25 * together.changes * events_of_a_change, "work was repeated: {done:?}");
        let half_a_share = all / COPIES as f64 / 2.0;
        assert!(done.iter().all(|own| *own > half_a_share), "a copy had too little: {done:?}");
    }
}
