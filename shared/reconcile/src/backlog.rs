//! Keeps a backlog from costing its length squared.
//!
//! A start announces every Snapshot, and each batch of them would have their policy read them all.
//! But a key that was observed live has seen every change that was announced before.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use purser_bus::Bus;
use purser_events::{Data, Event, ObjectKey, Stream};
use purser_function::Delivery;

/// A batch with fewer changes shows that there is no backlog.
const LEAST_CHANGES: usize = 32;

/// A place in CONTROL.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    epoch: u64,
    sequence: u64,
}

/// Up to where each key has been served. It is forgotten when the backlog ends.
#[derive(Default)]
pub(crate) struct Backlog(Mutex<BTreeMap<ObjectKey, Place>>);

fn changed(event: &Event) -> Option<&ObjectKey> {
    let Data::ResourceChanged(change) = &event.data else { return None };
    Some(&change.object.key)
}

impl Backlog {
    /// Where the backlog behind this batch ends, if there is one. Ask before any other read.
    pub(crate) async fn end(batch: &[Delivery], bus: &Bus) -> Option<Place> {
        if batch.iter().filter_map(|it| changed(&it.event)).count() < LEAST_CHANGES {
            return None;
        }
        let sequence = bus.last_sequence(Stream::Control).await.ok()?;
        Some(Place { epoch: bus.epoch(), sequence })
    }

    /// Takes out the keys that have seen the change which `delivery` announces.
    pub(crate) fn drop_served(
        &self,
        delivery: &Delivery,
        end: Option<Place>,
        keys: &mut Vec<ObjectKey>,
    ) {
        let Some(end) = end.filter(|_| changed(&delivery.event).is_some()) else { return };
        let served = self.served();
        let has_seen_it = |until: &Place| {
            until.epoch == end.epoch && (1..=until.sequence).contains(&delivery.sequence)
        };
        keys.retain(|key| !served.get(key).is_some_and(has_seen_it));
    }

    /// Each key comes with its cause. One that only its own object led to is not worth keeping.
    pub(crate) fn note_served<'a>(
        &self,
        keys: impl Iterator<Item = (&'a ObjectKey, &'a Event)>,
        end: Option<Place>,
    ) {
        let Some(end) = end else { return self.served().clear() };
        let shared = keys.filter(|(key, cause)| changed(cause) != Some(key));
        self.served().extend(shared.map(|(key, _)| (key.clone(), end)));
    }

    fn served(&self) -> MutexGuard<'_, BTreeMap<ObjectKey, Place>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use purser_events::watch::ResourceChanged;
    use purser_events::{Gvk, ObjectRef, TimerDue};

    use super::*;

    #[test]
    fn only_a_change_that_a_key_has_seen_passes_it_by() {
        let [policy, snapshot] =
            ["Policy", "Snapshot"].map(|kind| ObjectKey::new(Gvk::new("", "v1", kind), "a", "b"));
        let object = ObjectRef { key: snapshot, uid: "1".into(), resource_version: "1".into() };
        let change = Event::new("test", ResourceChanged::bare(object, false));
        let (function, at) = ("test".into(), jiff::Timestamp::UNIX_EPOCH);
        let timer = Event::new("test", TimerDue { function, object: policy.clone(), at });
        let (backlog, place) =
            (Backlog::default(), |epoch, sequence| Some(Place { epoch, sequence }));
        let is_reconciled = |event: &Event, sequence, end| {
            let mut keys = vec![policy.clone()];
            backlog.drop_served(&Delivery { event: event.clone(), sequence }, end, &mut keys);
            !keys.is_empty()
        };
        assert!(is_reconciled(&change, 5, place(1, 9)));
        backlog.note_served([(&policy, &change)].into_iter(), place(1, 9));
        assert!(!is_reconciled(&change, 9, place(1, 20)));
        assert!(is_reconciled(&change, 10, place(1, 20)), "announced later");
        assert!(is_reconciled(&change, 0, place(1, 20)), "from no stream");
        assert!(is_reconciled(&change, 5, place(2, 20)), "after a wipe");
        assert!(is_reconciled(&timer, 5, place(1, 20)));
        backlog.note_served([].into_iter(), None);
        assert!(is_reconciled(&change, 5, place(1, 20)), "in the next backlog");
    }
}
