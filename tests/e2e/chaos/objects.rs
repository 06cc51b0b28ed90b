//! The objects that the inventory collects, and a seeded run of changes to them.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use fastrand::Rng;
use purser_tests::*;
use tokio::time::{sleep, timeout};

pub const NAMESPACE: &str = "shop";
/// The objects whose names begin with this are changed, and never deleted.
pub const LASTING: &str = "lasting";
const LASTING_COUNT: usize = 10;

/// Those that the API server confirmed.
#[derive(Clone, Copy, Debug, Default)]
pub struct Changes {
    pub created: usize,
    pub changed: usize,
    pub deleted: usize,
}

/// They are Deployments, which are only objects here, and have a generation.
pub struct Objects<'a> {
    stack: &'a TestStack,
    names: usize,
    rng: RefCell<Rng>,
    changes: Cell<Changes>,
}

impl<'a> Objects<'a> {
    /// Of so many names, a little over half have an object at first.
    pub async fn create(stack: &'a TestStack, names: usize, seed: u64) -> Self {
        stack.create_namespace(NAMESPACE).await;
        for number in (0..LASTING_COUNT).chain((LASTING_COUNT..names).step_by(2)) {
            stack.apply_object(deployment(&name(number), "first")).await;
        }
        Self { stack, names, rng: Rng::with_seed(seed).into(), changes: Cell::default() }
    }

    pub fn changes(&self) -> Changes {
        self.changes.get()
    }

    /// In bursts, so that copies of a function hold events of one object at once. A request that
    /// a fault swallows may have worked or not: the sinks are judged by what the cluster holds.
    pub async fn keep_changing(&self) -> ! {
        loop {
            _ = timeout(Duration::from_secs(3), self.change_one()).await;
            let pause = self.rng.borrow_mut().choice([0, 0, 1500]).unwrap();
            sleep(Duration::from_millis(pause)).await;
        }
    }

    /// Writes one object up to three times in a row.
    pub async fn change_one(&self) -> anyhow::Result<()> {
        let mut rng = self.rng.borrow_mut().fork();
        let number = rng.usize(..self.names);
        let (cluster, name) = (self.stack.cluster(), name(number));
        for _ in 0..rng.choice([1, 1, 2, 3]).unwrap() {
            let mut changes = self.changes.get();
            if number >= LASTING_COUNT && rng.u8(..3) == 0 {
                if cluster.find("Deployment", NAMESPACE, &name).await?.is_some() {
                    cluster.delete("Deployment", NAMESPACE, &name).await?;
                    changes.deleted += 1;
                }
            } else {
                let image = format!("v{}", rng.u32(..));
                match cluster.apply_object(&deployment(&name, &image)).await? {
                    new if new["metadata"]["generation"] == 1 => changes.created += 1,
                    _ => changes.changed += 1,
                }
            }
            self.changes.set(changes);
        }
        Ok(())
    }
}

fn name(number: usize) -> String {
    format!("{}-{number}", if number < LASTING_COUNT { LASTING } else { "passing" })
}

fn deployment(name: &str, image: &str) -> Value {
    let labels = json!({"app": "shop"});
    let containers = json!([{"name": "main", "image": image}]);
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": containers}});
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"namespace": NAMESPACE, "name": name},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod},
    })
}
