//! Events that outlive their object on the bus.
//!
//! A deletion outranks an older event only while its tombstone is there. There is none if the kind
//! was withdrawn for a time, or the bus was wiped. A late event can then make a row for an object
//! that is gone, after the sweep that would have removed it.

use std::collections::BTreeSet;

use purser_events::{Data, Event, plan::SweepRequested};
use purser_function::{Delivery, Outcome};

use crate::{Extractor, NAME};

impl Extractor {
    /// For a batch whose rows are written. As a rule this is one read for each kind.
    pub(crate) async fn sweep_after_late_events(&self, batch: &[Delivery]) -> Outcome {
        let (bus, mut oldest_first) = (&self.world.bus, Vec::from_iter(batch));
        oldest_first.sort_by_key(|delivery| delivery.sequence);
        let (mut intact, mut namespaces) = (BTreeSet::new(), BTreeSet::new());
        for delivery in oldest_first {
            let Data::ObjectChanged(changed) = &delivery.event.data else { continue };
            let key = &changed.object.key;
            if changed.deleted || intact.contains(&key.gvk) {
                continue;
            }
            let newest = bus.newest_sequence(&key.object_subject()).await?;
            if newest == delivery.sequence {
                // A kind is purged as a whole, so its later events are there too.
                intact.insert(&key.gvk);
            } else if newest == 0 {
                namespaces.extend(self.plans.current().await?.covering(key).map(str::to_owned));
            }
        }
        for namespace in namespaces {
            bus.publish(&Event::new(NAME, SweepRequested { namespace }), None).await?;
        }
        Ok(())
    }
}
