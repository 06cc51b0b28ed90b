//! Whether a freshly made row may replace the stored one, and what it inherits. No I/O.

use std::cmp::Ordering::{Equal, Greater, Less};

use purser_bus::Entry;
use purser_events::row::{Origin, RowChanged};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Age {
    Newer,
    Same,
    Older,
    /// A newer plan with an older object, or the reverse. Neither row is right.
    Crossed,
}

pub fn age(fresh: Origin, stored: Option<Origin>) -> Age {
    let Some(stored) = stored else { return Age::Newer };
    match (
        fresh.epoch.cmp(&stored.epoch),
        fresh.plan.cmp(&stored.plan),
        fresh.object.cmp(&stored.object),
    ) {
        (Equal, Equal, Equal) => Age::Same,
        (Equal, Less, Greater) | (Equal, Greater, Less) => Age::Crossed,
        (Less, ..) | (Equal, Less, _) | (Equal, _, Less) => Age::Older,
        _ => Age::Newer,
    }
}

/// Marks what has not changed, so that sinks and tallies can skip the row.
pub fn inherit(mut fresh: RowChanged, stored: Option<&Entry<RowChanged>>) -> RowChanged {
    // A sink may have an item of a held Target.
    let targets = |row: &RowChanged| {
        Vec::from_iter(row.items.iter().map(|item| &item.target_name).chain(&row.held).cloned())
    };
    (fresh.changed_at, fresh.tally_changed_at) = match stored {
        None => (
            targets(&fresh).is_empty().then_some(0),
            (fresh.items.is_empty() && fresh.failures.is_empty()).then_some(0),
        ),
        // Its marks are sequences of another bus.
        Some(Entry { data: stored, .. }) if stored.origin.epoch != fresh.origin.epoch => {
            (None, None)
        }
        Some(Entry { sequence, data: stored }) => (
            (fresh.items == stored.items && fresh.held == stored.held)
                .then(|| stored.changed_at.unwrap_or(*sequence)),
            (targets(&fresh) == targets(stored) && fresh.failures == stored.failures)
                .then(|| stored.tally_changed_at.unwrap_or(*sequence)),
        ),
    };
    if let Some(Entry { sequence, data: stored }) = stored {
        let earlier =
            stored.dropped.iter().map(|(target, at)| (target.clone(), at.or(Some(*sequence))));
        let (all, present) =
            (earlier.chain(targets(stored).into_iter().map(|it| (it, None))), targets(&fresh));
        fresh.dropped = all.filter(|(target, _)| !present.contains(target)).collect();
    }
    fresh
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    /// A value of 0 stands for an object that no Target selects.
    fn row(origin: Origin, value: u8) -> RowChanged {
        let item = json!({
            "targetNamespace": "shop", "targetName": "maps", "namespace": "shop", "name": "app",
            "version": "v1", "kind": "ConfigMap", "uid": "u", "attributes": {"value": value},
        });
        serde_json::from_value(json!({
            "namespace": "shop", "origin": origin, "gone": false,
            "object": {"group": "", "version": "v1", "kind": "ConfigMap", "namespace": "shop", "name": "app"},
            "items": if value == 0 { json!([]) } else { json!([item]) },
        }))
        .unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(3),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        /// Three plans meet four states of an object, in any order and any number of times. The sink
        /// is shown only some rows, as compaction allows, and skips those marked as unchanged.
        #[test]
        fn any_order_ends_with_the_newest_state_in_the_row_and_the_sink(
            values in any::<[[u8; 4]; 3]>(),
            deliveries in prop::collection::vec((0..3_usize, 0..4_usize, any::<bool>()), 0..24),
            place_of_newest in any::<prop::sample::Index>(),
        ) {
            let make = |plan: usize, object: usize| {
                row(Origin { epoch: 1, plan: plan as u64, object: object as u64 }, values[plan][object] % 3)
            };
            let mut deliveries = deliveries;
            deliveries.insert(place_of_newest.index(deliveries.len() + 1), (2, 3, true));
            let (mut stored, mut sink, mut fence) = (None::<Entry<RowChanged>>, Vec::new(), 0);
            for (sequence, (plan, object, shown)) in (1..).zip(deliveries) {
                let fresh = match age(make(plan, object).origin, stored.as_ref().map(|it| it.data.origin)) {
                    Age::Newer => make(plan, object),
                    Age::Crossed => make(2, 3),
                    Age::Same | Age::Older => continue,
                };
                let data = inherit(fresh, stored.as_ref());
                let changed_at = data.changed_at.unwrap_or(sequence);
                if (shown || data.origin == make(2, 3).origin) && changed_at > fence {
                    (sink, fence) = (data.items.clone(), changed_at);
                }
                stored = Some(Entry { sequence, data });
            }
            prop_assert_eq!(&stored.unwrap().data.items, &make(2, 3).items);
            prop_assert_eq!(sink, make(2, 3).items);
        }
    }

    #[test]
    fn a_new_epoch_beats_any_sequence_of_an_old_one() {
        let (old, new) =
            (Origin { epoch: 1, plan: 90, object: 90 }, Origin { epoch: 2, plan: 1, object: 1 });
        assert_eq!((age(new, Some(old)), age(old, Some(new))), (Age::Newer, Age::Older));
    }

    #[test]
    fn a_row_from_before_a_wipe_leaves_no_marks() {
        let [old, new] = [1, 2].map(|epoch| row(Origin { epoch, plan: 1, object: 1 }, 1));
        let next = inherit(new, Some(&Entry { sequence: 7, data: old }));
        assert_eq!((next.changed_at, next.tally_changed_at), (None, None));
    }

    #[test]
    fn a_dropped_item_is_remembered_until_it_is_back() {
        let mut stored = None;
        let dropped = [(7, 1), (8, 0), (9, 0), (10, 1)].map(|(sequence, value)| {
            let data = inherit(
                row(Origin { epoch: 1, plan: 1, object: sequence }, value),
                stored.as_ref(),
            );
            stored.insert(Entry { sequence, data }).data.dropped.get("maps").copied()
        });
        assert_eq!(dropped, [None, Some(None), Some(Some(8)), None]);
    }

    #[test]
    fn a_held_item_is_dropped_only_when_its_object_goes() {
        let origin = Origin { epoch: 1, plan: 1, object: 1 };
        let held = || RowChanged { held: ["maps".into()].into(), ..row(origin, 0) };
        for before in [None, Some(Entry { sequence: 6, data: row(origin, 1) })] {
            let data = inherit(held(), before.as_ref());
            assert_eq!((data.changed_at, data.dropped.len()), (None, 0));
            let gone = inherit(row(origin, 0), Some(&Entry { sequence: 7, data }));
            assert_eq!((gone.changed_at, gone.dropped.len()), (None, 1));
        }
    }

    #[test]
    fn a_changed_value_is_written_but_not_recounted() {
        let origin = Origin { epoch: 1, plan: 1, object: 1 };
        let stored = Entry { sequence: 7, data: inherit(row(origin, 1), None) };
        let marks = |value| {
            let next = inherit(row(origin, value), Some(&stored));
            (next.changed_at, next.tally_changed_at)
        };
        assert_eq!(
            [marks(1), marks(2), marks(0)],
            [(Some(7), Some(7)), (None, Some(7)), (None, None)]
        );
    }
}
