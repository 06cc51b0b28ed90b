//! The functions that stand between the bus and the sink writer.

use std::sync::Arc;

use purser_bus::{Bus, BusError, Entry};
use purser_events::export::{RouteDeclared, RouteWritten};
use purser_function::Function;
use purser_inventory_api::Install;
use purser_reconcile::World;

use super::{probes::ProbeFeeder, route::RouteFeeder, writer::Writer};

#[derive(Clone)]
pub struct Feeders {
    writer: Writer,
    bus: Bus,
}

impl Feeders {
    pub fn new(writer: Arc<dyn Function>, world: World, install: Install) -> Self {
        Self { writer: Writer::new(writer, world.cluster, install), bus: world.bus }
    }

    pub fn for_probes(&self) -> Arc<dyn Function> {
        Arc::new(ProbeFeeder::new(self.writer.clone(), self.bus.clone()))
    }

    /// It has one lane, whose consumer must start at the declaration.
    pub fn for_route(&self, declared: Entry<RouteDeclared>) -> Arc<dyn Function> {
        Arc::new(RouteFeeder::new(self.writer.clone(), self.bus.clone(), declared))
    }

    /// Another process may have opened the route again already, and its report must stay.
    pub async fn forget_report(&self, closed: &Entry<RouteDeclared>) -> Result<(), BusError> {
        let subject = closed.data.route.written_subject();
        match self.bus.newest::<RouteWritten>(&subject).await {
            Ok(Some(report)) if report.data.declaration < closed.sequence => {
                self.bus.forget(&subject, report.sequence).await
            }
            Ok(_) | Err(BusError::Unreadable(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }
}
