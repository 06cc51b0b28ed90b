//! The processes, as `purser run` puts them together.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use purser_backup_api::MoverSettings;
use purser_bus::Bus;
use purser_exporter::Exporter;
use purser_extractor::Extractor;
use purser_function::Function;
use purser_host::Feeders;
use purser_inventory_api::Install;
use purser_inventory_planner::InventoryPlanner;
use purser_mover_launcher::MoverLauncher;
use purser_reconcile::{Cluster, Reconciler, Reconciling};
use purser_repository_keeper::RepositoryKeeper;
use purser_snapshot_scheduler::SnapshotScheduler;
use purser_watcher::Watcher;

use crate::{api, backup, bus::Connection, host::Host, inventory::PostgresWriter, port::Port};

const MAX_DATA_BYTES: usize = 1 << 20;
/// tokio's clock is not simulated, so nothing may fall due by it.
const NEVER: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Watcher,
    Planner,
    Extractor,
    Exporter,
    SinkWriter,
    Scheduler,
    Launcher,
    Keeper,
    /// Kubernetes' controllers and nodes. No fault stops them.
    Kubernetes,
}

impl Role {
    /// One session. `functions` are all that the install runs.
    pub async fn run(self, port: Port, epoch: u64, functions: &[Role]) {
        if self == Self::Kubernetes {
            return backup::run_controllers(port).await;
        }
        // After an error the watcher sleeps by tokio's clock and lists again. A restart does the same.
        let exits_on_error = self == Self::Watcher;
        let connection = Arc::new(Connection { port: port.clone(), epoch, exits_on_error });
        let bus = Bus::over(connection, epoch, MAX_DATA_BYTES).await.expect("it needs no server");
        let client = api::client(port.clone());
        let world =
            purser_reconcile::World { cluster: Cluster::new(client.clone()), bus: bus.clone() };
        let host = Host { port: port.clone(), bus: bus.clone() };
        if let Some(function) = self.function(&world) {
            host.serve(function).await;
        } else if self == Self::SinkWriter {
            let writer = Arc::new(PostgresWriter(port.clone()));
            host.serve_sinks(Feeders::new(writer, world, Install::default())).await;
        } else {
            let functions = functions.iter().filter_map(|role| role.function(&world));
            let watches = Vec::from_iter(functions.flat_map(|it| it.manifest().watches));
            let settings = purser_watcher::Settings {
                namespaces: BTreeSet::new(),
                silence: NEVER,
                relist_every: NEVER,
            };
            Watcher::new(client, bus, settings, Arc::default()).run(&watches).await;
        }
        port.exit().await
    }

    fn function(self, world: &purser_reconcile::World) -> Option<Arc<dyn Function>> {
        fn of(reconciler: impl Reconciler, world: &purser_reconcile::World) -> Arc<dyn Function> {
            Arc::new(Reconciling::new(reconciler, world.clone()))
        }
        let (install, movers) = (Install::default(), MoverSettings::default());
        Some(match self {
            Self::Planner => of(InventoryPlanner { install }, world),
            Self::Extractor => Arc::new(Extractor::new(world.clone()).on_one_thread()),
            Self::Exporter => of(Exporter::new(install), world),
            Self::Scheduler => of(SnapshotScheduler::new(), world),
            Self::Launcher => of(MoverLauncher::new(movers), world),
            Self::Keeper => of(RepositoryKeeper::new(movers), world),
            Self::Watcher | Self::SinkWriter | Self::Kubernetes => return None,
        })
    }
}
