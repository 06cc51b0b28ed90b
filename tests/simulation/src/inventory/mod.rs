//! A namespace whose objects, Targets and Profiles keep changing, exported to Postgres.

mod database;
mod oracle;

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

pub use self::database::{Database, PostgresWriter};
use self::oracle::Oracle;
use crate::{
    api::{Change, Key},
    port::ProcessId,
    process::Role,
    scheduler::Scenario,
    user::{apply, delete, key},
    verdict::Verdict,
    world::World,
};

const NAMES: [&str; 4] = ["a", "b", "c", "d"];
/// Each as its name, its Profile, and the tier that it selects, if it selects.
const TARGETS: [(&str, &str, Option<&str>); 3] =
    [("maps", "maps", None), ("gold", "maps", Some("gold")), ("services", "services", None)];
/// Each as its name and its kind.
const PROFILES: [(&str, &str); 2] = [("maps", "ConfigMap"), ("services", "Service")];
/// Enough for a few redeliveries, and too short for a periodic comparison to hide a fault.
const TIME_TO_SETTLE: SignedDuration = SignedDuration::from_mins(3);

pub struct Shop {
    oracle: Oracle,
    /// Whether users edit more than the collected objects.
    edits_settings: bool,
}

/// Values are few, so that an earlier one often comes back.
fn write_object(world: &mut World, kind: &str, name: &str) {
    let [left, right] = [(); 2].map(|()| world.pick(&["1", "2"]));
    let labels = json!({"tier": world.pick(&["gold", "gold", "tin"])});
    let object = json!({"metadata": {"labels": labels}, "data": {"left": left, "right": right}});
    apply(world, kind, name, object);
}

fn write_profile(world: &mut World, (name, kind): (&str, &str)) {
    let path = world.pick(&["$.data.left", "$.data.right"]);
    let attributes = json!([{"name": "value", "path": path}]);
    let spec = json!({"targetGVK": {"version": "v1", "kind": kind}, "attributes": attributes});
    apply(world, "KollectProfile", name, json!({"spec": spec}));
}

fn write_target(world: &mut World, (name, profile, tier): (&str, &str, Option<&str>), on: bool) {
    let selector = tier.map(|tier| json!({"matchLabels": {"tier": tier}}));
    let spec = json!({"profileRef": profile, "labelSelector": selector, "suspend": !on});
    apply(world, "KollectTarget", name, json!({"spec": spec}));
}

/// A new request has the sink compared with the rows.
fn write_inventory(world: &mut World) {
    let annotations = json!({"kollect.dev/requestedAt": world.now()});
    let spec = json!({"databaseSinkRefs": ["database"], "exportMinInterval": "0s"});
    let inventory = json!({"metadata": {"annotations": annotations}, "spec": spec});
    apply(world, "KollectInventory", "all", inventory);
}

impl Shop {
    pub fn open(world: &mut World) -> Self {
        _ = world.api.create(Key::new("Namespace", "", "shop"), json!({}));
        // postgres://database.invalid/shop
        let dsn = "cG9zdGdyZXM6Ly9kYXRhYmFzZS5pbnZhbGlkL3Nob3A=";
        apply(world, "Secret", "database", json!({"data": {"dsn": dsn}}));
        let postgres = json!({"databaseRef": {"name": "database"}, "table": "inventory"});
        let sink = json!({"spec": {"type": "postgres", "postgres": postgres}});
        apply(world, "KollectDatabaseSink", "database", sink);
        PROFILES.into_iter().for_each(|profile| write_profile(world, profile));
        TARGETS.into_iter().for_each(|target| write_target(world, target, true));
        write_inventory(world);
        NAMES.into_iter().for_each(|name| write_object(world, "ConfigMap", name));
        write_object(world, "Service", NAMES[0]);
        Self { oracle: Oracle::default(), edits_settings: !world.one_in(3) }
    }

    fn edit_settings(world: &mut World) {
        let (target, profile) = (world.pick(&TARGETS), world.pick(&PROFILES));
        match world.random.u32(..16) {
            0..4 => write_profile(world, profile),
            4..6 => delete(world, "KollectProfile", profile.0),
            6..10 => write_target(world, target, true),
            10 => write_target(world, target, false),
            11..13 => delete(world, "KollectTarget", target.0),
            13 => delete(world, "KollectInventory", "all"),
            _ => write_inventory(world),
        }
    }
}

impl Scenario for Shop {
    const FUNCTIONS: &[Role] = &[Role::Planner, Role::Extractor, Role::Exporter, Role::SinkWriter];
    const STORMS: &[usize] = &[300, 700, 700];
    const PACE: (u32, u32) = (40, 2);
    const WEAK_SPOTS: &[&str] = &[
        "writes to the database",
        "publishes purser.row",
        "publishes purser.route",
        "publishes purser.state.plan",
        "publishes purser.state.watch",
        "publishes purser.state.settled",
        "publishes purser.state.written",
        "publishes purser.state.tally",
        "reads purser.state.probed",
        "reads purser.state.tally",
        "scans purser.row.shop.*",
        "reads the end of ROWS",
    ];

    fn act(&mut self, world: &mut World) {
        let (kind, name) = (world.pick(&["ConfigMap", "ConfigMap", "Service"]), world.pick(&NAMES));
        match world.random.u32(..20) {
            0..4 if self.edits_settings => Self::edit_settings(world),
            4 if world.one_in(3) => {
                world.count("outages of the sink");
                world.note(|| "FAULT the database is down".into());
                world.database.is_down_until = Some(world.within(1..90_000));
            }
            5..7 => delete(world, kind, name),
            7 => {
                delete(world, kind, name);
                write_object(world, kind, name);
            }
            _ => write_object(world, kind, name),
        }
    }

    fn watch(&mut self, world: &mut World, _: Option<ProcessId>, changes: &[Change]) -> Verdict {
        self.oracle.watch(world, changes)
    }

    /// Without its Profile a Target's rows are kept as they are, so they would equal nothing.
    fn calm(&mut self, world: &mut World, awake: Timestamp) -> Timestamp {
        for profile in PROFILES {
            if world.api.get(&key("KollectProfile", profile.0)).is_none() {
                write_profile(world, profile);
            }
        }
        world.database.is_down_until = None;
        awake + TIME_TO_SETTLE
    }

    fn judge(&mut self, world: &mut World) -> Verdict {
        self.oracle.judge(world)?;
        if world.api.get(&key("KollectInventory", "all")).is_none() {
            world.count("Inventories removed");
            write_inventory(world);
        }
        Ok(())
    }
}
