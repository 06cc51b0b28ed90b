//! A volume that is backed up by a schedule and by hand, between a freeze and a thaw.

mod controllers;
mod mover;
mod oracle;
mod retention;
mod site;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use self::oracle::Oracle;
pub use self::{controllers::run_controllers, site::Site};
use crate::{
    api::{Change, Key, Kind, Object},
    port::ProcessId,
    process::Role,
    scheduler::Scenario,
    user::{apply, key},
    verdict::Verdict,
    world::World,
};

const CRON: &str = "*/20 * * * *";
const SLOT_SECONDS: i64 = 20 * 60;
/// For all that is under way to end.
const TIME_TO_SETTLE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub struct Shop {
    oracle: Oracle,
    /// The first slot of the calm, which must make a backup.
    owed: Timestamp,
}

/// `word` is `freeze` or `thaw`.
fn hook(world: &mut World, word: &str) -> Value {
    if world.one_in(2) {
        return json!([{"httpRequest": {"url": format!("http://app.invalid/{word}")}}]);
    }
    let container = json!({"name": "hook", "image": "app", "command": [word]});
    let spec = json!({"backoffLimit": 1, "template": {"spec": {"containers": [container]}}});
    json!([{"runJob": {"jobSpec": spec}}])
}

fn write_policy(world: &mut World) {
    let retention =
        json!({"keepLatest": world.pick(&[1, 1, 2]), "keepHourly": world.pick(&[0, 0, 2])});
    let hooks =
        json!({"beforeSnapshot": hook(world, "freeze"), "afterSnapshot": hook(world, "thaw")});
    let spec = json!({
        "repository": {"name": "main"}, "copyMethod": "Direct",
        "sources": [{"pvc": {"name": "data"}}], "retention": retention, "hooks": hooks,
    });
    apply(world, "SnapshotPolicy", "app", json!({"spec": spec}));
}

fn write_schedule(world: &mut World) {
    let concurrency = world.pick(&["Forbid", "Allow", "Replace"]);
    let schedule = json!({"cron": CRON, "concurrencyPolicy": concurrency});
    let spec = json!({"policyRef": {"name": "app"}, "schedule": schedule});
    apply(world, "SnapshotSchedule", "often", json!({"spec": spec}));
}

/// The name of a Snapshot that is not being deleted: mostly the one that has changed last.
fn some_snapshot(world: &mut World) -> Option<String> {
    let all = world.api.list(Kind::named("Snapshot")).filter(|it| !it.is_deleting());
    let version = |it: &Object| it.text("/metadata/resourceVersion").parse::<u64>().ok();
    let snapshot = match world.random.u32(..4) {
        0 => world.random.choice(Vec::from_iter(all)),
        _ => all.max_by_key(|it| version(it)),
    };
    snapshot.map(|it| it.key.name.clone())
}

impl Shop {
    pub fn open(world: &mut World) -> Self {
        _ = world.api.create(Key::new("Namespace", "", "shop"), json!({}));
        let keys = ["KOPIA_PASSWORD", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
        let data = Value::from_iter(keys.map(|key| (key, "c2ltdWxhdGVk")));
        apply(world, "Secret", "keys", json!({"data": data}));
        let claim =
            json!({"spec": {"accessModes": ["ReadWriteMany"]}, "status": {"phase": "Bound"}});
        apply(world, "PersistentVolumeClaim", "data", claim);
        let spec = json!({
            "backend": {"s3": {"bucket": "backups", "endpoint": "store.invalid"}},
            "encryption": {"passwordSecretRef": {"name": "keys"}},
            "create": {"enabled": true}, "maintenance": {"enabled": false},
        });
        apply(world, "Repository", "main", json!({"spec": spec}));
        write_policy(world);
        write_schedule(world);
        Self::default()
    }
}

impl Scenario for Shop {
    const FUNCTIONS: &[Role] = &[Role::Scheduler, Role::Launcher, Role::Keeper];
    const STORMS: &[usize] = &[5000];
    const PACE: (u32, u32) = (1000, 40);
    const WEAK_SPOTS: &[&str] = &[
        "POST snapshots",
        "PATCH snapshots",
        "DELETE snapshots",
        "POST jobs",
        "PATCH jobs",
        "POST configmaps",
    ];

    fn act(&mut self, world: &mut World) {
        match (world.random.u32(..10), some_snapshot(world)) {
            (0, _) => {
                let name = format!("manual-{}", world.api.version);
                apply(world, "Snapshot", &name, json!({"spec": {"policyRef": {"name": "app"}}}));
            }
            // Its Snapshots go with it. Their data must stay, and is found and adopted.
            (1, _) => {
                world.note(|| "USER deletes the schedule".into());
                _ = world.api.delete(&key("SnapshotSchedule", "often"), &Value::Null);
                write_schedule(world);
            }
            (2, _) | (_, None) => write_policy(world),
            (3..6, Some(name)) => {
                world.note(|| format!("USER deletes Snapshot {name}"));
                _ = world.api.delete(&key("Snapshot", &name), &Value::Null);
            }
            (choice, Some(name)) => {
                apply(world, "Snapshot", &name, json!({"spec": {"pin": choice < 9}}))
            }
        }
    }

    fn watch(
        &mut self,
        world: &mut World,
        actor: Option<ProcessId>,
        changes: &[Change],
    ) -> Verdict {
        self.oracle.watch(world, actor, changes)
    }

    fn calm(&mut self, _: &mut World, awake: Timestamp) -> Timestamp {
        let slots = (awake + TIME_TO_SETTLE).as_second() / SLOT_SECONDS + 1;
        self.owed = Timestamp::constant(slots * SLOT_SECONDS, 0);
        self.owed + TIME_TO_SETTLE
    }

    fn judge(&mut self, world: &mut World) -> Verdict {
        self.oracle.judge(world, self.owed)
    }
}
