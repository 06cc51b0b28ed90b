//! Rows that are written after the sweep which would have removed them.
//!
//! A compare-and-set stops a late writer only where a newer row stands. There is none for an object
//! that went while its kind was withdrawn or the bus was wiped, or that a newer plan leaves out. So
//! each way to such a row ends in another sweep.

use std::collections::BTreeSet;

use purser_events::{
    Data, Event,
    plan::SweepRequested,
    row::RowChanged,
    subject::{self, token},
};
use purser_function::{Delivery, Outcome};

use crate::{Extractor, NAME};

impl Extractor {
    /// For events whose rows are written. As a rule this is one read for each kind.
    pub(crate) async fn sweep_after_late_events(&self, events: Vec<&Delivery>) -> Outcome {
        let (bus, mut oldest_first) = (&self.world.bus, events);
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
            self.request_sweep(&namespace).await?;
        }
        Ok(())
    }

    /// For rows as they appear on the bus, so it holds even if their writer has died.
    pub(crate) async fn sweep_after_late_rows(
        &self,
        namespace: &str,
        rows: &[&RowChanged],
    ) -> Outcome {
        let bus = &self.world.bus;
        let mut is_late = rows.iter().any(|row| row.origin.epoch < bus.epoch());
        let new = rows.iter().filter(|row| !row.gone && row.tally_changed_at.is_none());
        if let Some(oldest) = new.map(|row| row.origin.plan).min().filter(|_| !is_late) {
            is_late = oldest < bus.newest_sequence(&subject::plan(&token(namespace))).await?;
        }
        if is_late { self.request_sweep(namespace).await } else { Ok(()) }
    }

    pub(crate) async fn request_sweep(&self, namespace: &str) -> Outcome {
        let request = SweepRequested { namespace: namespace.into() };
        Ok(self.world.bus.publish(&Event::new(NAME, request), None).await.map(drop)?)
    }
}
