//! Which rows there should be, worked out from the cluster alone.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{PROFILES, TARGETS, key};
use crate::{
    Check,
    api::{Api, Change, Kind, Object},
    verdict::Verdict,
    world::World,
};

/// The value of each row, by its Target and its object's UID.
type Rows = BTreeMap<(String, String), Value>;

/// The sink lags, so a row may go after what took it away has been undone. But each removal of a
/// live row needs a cause of its own, since the sink was last right.
#[derive(Default)]
pub struct Oracle {
    /// By the name of the Target or the Inventory that was stopped, or the UID that left a tier.
    causes: BTreeMap<String, usize>,
    removals: BTreeMap<(String, String), usize>,
}

fn is_on(object: &Object) -> bool {
    !object.is_deleting() && object.value["spec"]["suspend"] != true
}

fn tier(object: &Object) -> &str {
    object.text("/metadata/labels/tier")
}

/// A Target without its Profile has its rows, of no known value.
fn wanted(api: &Api) -> Rows {
    let has = |kind, name| api.get(&key(kind, name)).is_some_and(|it| is_on(it));
    let mut rows = Rows::new();
    for (target, profile, only) in TARGETS {
        if !has("KollectInventory", "all") || !has("KollectTarget", target) {
            continue;
        }
        let (_, kind) = PROFILES.iter().find(|it| it.0 == profile).expect("it has a Profile");
        let profile = api.get(&key("KollectProfile", profile));
        let path = profile.map_or("", |it| it.text("/spec/attributes/0/path"));
        for object in api.list(Kind::named(kind)).filter(|it| only.is_none_or(|of| of == tier(it)))
        {
            let value = &object.value["data"][path.trim_start_matches("$.data.")];
            rows.insert((target.into(), object.uid().into()), value.clone());
        }
    }
    rows
}

impl Oracle {
    pub fn watch(&mut self, world: &mut World, changes: &[Change]) -> Verdict {
        for change in changes {
            let Change { before: Some(before), object, .. } = change else { continue };
            if change.is_of("KollectTarget") || change.is_of("KollectInventory") {
                let has_stopped = is_on(before) && (change.is_removal || !is_on(object));
                *self.causes.entry(object.key.name.clone()).or_default() +=
                    usize::from(has_stopped);
            } else if tier(before) == "gold" && tier(object) != "gold" {
                *self.causes.entry(object.uid().into()).or_default() += 1;
            }
        }
        for item in std::mem::take(&mut world.database.removed) {
            world.count("rows removed");
            let causes = |of: &str| self.causes.get(of).copied().unwrap_or_default();
            let by_label = if item.target_name == "gold" { causes(&item.uid) } else { 0 };
            let causes = causes("all") + causes(&item.target_name) + by_label;
            let id = (item.target_name, item.uid);
            let removals = self.removals.entry(id.clone()).or_default();
            *removals += 1;
            if *removals > causes && wanted(&world.api).contains_key(&id) {
                let detail = format!("the row {id:?} of {} {} was removed", item.kind, item.name);
                return Check::LiveRowStays.fails(detail);
            }
        }
        Ok(())
    }

    pub fn judge(&mut self, world: &mut World) -> Verdict {
        *self = Self::default();
        let inventory = world.api.get(&key("KollectInventory", "all"));
        if inventory.is_some_and(|it| it.is_deleting()) {
            return Check::WorkEnds.fails("the Inventory is still being deleted".into());
        }
        let found =
            Rows::from_iter(world.database.rows.values().map(|it| {
                ((it.target_name.clone(), it.uid.clone()), it.attributes["value"].clone())
            }));
        let wanted = wanted(&world.api);
        if found != wanted {
            let only = |these: &Rows, those: &Rows| {
                let odd = these.iter().filter(|(id, value)| those.get(*id) != Some(value));
                Vec::from_iter(odd.map(|((target, uid), value)| format!("{target}/{uid}={value}")))
            };
            let (lacks, extra) = (only(&wanted, &found).join(" "), only(&found, &wanted).join(" "));
            return Check::SinkEqualsCluster
                .fails(format!("the sink lacks [{lacks}] and has [{extra}]"));
        }
        if let Some(counted) = inventory.map(|it| &it.value["status"]["itemCount"])
            && *counted != wanted.len()
        {
            let detail = format!("the status counts {counted} of {} rows", wanted.len());
            return Check::CountIsRight.fails(detail);
        }
        found.keys().for_each(|_| world.count("rows found right"));
        Ok(())
    }
}
