//! Which backups may go, worked out from the words of docs/schedules.md.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;

use super::{key, site::Deed};
use crate::{
    Check,
    api::{Api, Change, Kind, Object},
    verdict::Verdict,
    world::World,
};

/// A backup is known by the UID of the Snapshot that made it. Another may own it later.
#[derive(Default)]
pub struct Retention {
    backups: BTreeMap<Timestamp, String>,
    /// The backups whose Snapshot was rightly deleted, so that they may go.
    released: BTreeSet<String>,
    /// The Snapshots that at some moment no rule kept. A pruning decided then may land any time later.
    was_surplus: BTreeSet<String>,
}

fn has_succeeded(snapshot: &Object) -> bool {
    snapshot.text("/status/phase") == "Succeeded"
}

fn is_pinned(snapshot: &Object) -> bool {
    snapshot.value["spec"]["pin"] == true
}

fn saved_at(snapshot: &Object) -> Option<Timestamp> {
    snapshot.text("/status/snapshots/0/startTime").parse().ok()
}

impl Retention {
    pub fn note_deed(&mut self, world: &mut World, deed: &Deed) -> Verdict {
        match deed {
            Deed::Saved(uid) => _ = self.backups.insert(world.now(), uid.clone()),
            Deed::Erased(uid) if self.released.contains(uid) => world.count("backups erased"),
            Deed::Erased(uid) => {
                return Check::KeptSnapshotStays.fails(format!("the data of {uid} was erased"));
            }
            Deed::Froze(_) | Deed::Thawed(_) => {}
        }
        Ok(())
    }

    pub fn note_change(&mut self, world: &mut World, change: &Change, is_by_user: bool) -> Verdict {
        if !change.is_of("Snapshot") && !change.is_of("SnapshotPolicy") {
            return Ok(());
        }
        let was_discovered =
            change.before.as_ref().is_some_and(|it| it.text("/status/phase") == "Discovered");
        if change.is_deletion() && !was_discovered {
            self.note_deletion(world, &change.object, is_by_user)?;
        } else if was_discovered && has_succeeded(&change.object) {
            world.count("backups adopted");
            self.released.remove(&self.backup_of(&change.object));
        }
        self.was_surplus.extend(surplus(&world.api));
        Ok(())
    }

    fn note_deletion(&mut self, world: &mut World, snapshot: &Object, is_by_user: bool) -> Verdict {
        if !is_by_user && world.api.is_orphan(snapshot) {
            world.count("Snapshots deleted with their schedule");
            return Ok(());
        }
        let is_kept = has_succeeded(snapshot) && !self.was_surplus.contains(snapshot.uid());
        if !is_by_user && (is_pinned(snapshot) || is_kept) {
            let why = if is_pinned(snapshot) { "is pinned" } else { "retention keeps" };
            let detail = format!("{}, which {why}, was deleted", snapshot.key.name);
            return Check::KeptSnapshotStays.fails(detail);
        }
        world.count(match (is_by_user, has_succeeded(snapshot)) {
            (true, _) => "Snapshots deleted by a user",
            (false, true) => "Snapshots pruned",
            (false, false) => "Snapshots replaced",
        });
        self.released.insert(self.backup_of(snapshot));
        Ok(())
    }

    /// In the end retention has pruned all that it may, and the rest has its data.
    pub fn judge(&self, world: &mut World) -> Verdict {
        let all = Vec::from_iter(world.api.list(Kind::named("Snapshot")).cloned());
        for snapshot in all.iter().filter(|it| has_succeeded(it)) {
            if !world.site.has_data_of(&self.backup_of(snapshot)) {
                return Check::KeptSnapshotStays
                    .fails(format!("{} has no data", snapshot.key.name));
            }
            world.count(if is_pinned(snapshot) { "backups kept by a pin" } else { "backups kept" });
        }
        match surplus(&world.api).first() {
            Some(uid) => Check::WorkEnds.fails(format!("{uid} is surplus, and was not pruned")),
            None => Ok(()),
        }
    }

    fn backup_of(&self, snapshot: &Object) -> String {
        let made_for = saved_at(snapshot).and_then(|time| self.backups.get(&time));
        made_for.map_or(snapshot.uid(), String::as_str).into()
    }
}

/// The UIDs of the Succeeded Snapshots that no rule keeps.
fn surplus(api: &Api) -> Vec<String> {
    let policy = api.get(&key("SnapshotPolicy", "app")).expect("the policy stays");
    let count = |rule: &str| policy.value["spec"]["retention"][rule].as_u64().unwrap_or(0);
    let all = api.list(Kind::named("Snapshot")).filter(|it| has_succeeded(it) && !it.is_deleting());
    let mut all = Vec::from_iter(all.filter_map(|it| Some((saved_at(it)?, it))));
    all.sort_by_key(|(time, _)| Reverse(*time));
    let (mut hours, mut surplus) = (BTreeSet::new(), Vec::new());
    for (rank, (time, snapshot)) in (1..).zip(all) {
        let is_newest_of_hour = hours.insert(time.as_second() / 3600);
        let is_kept = rank <= count("keepLatest")
            || is_newest_of_hour && hours.len() as u64 <= count("keepHourly")
            || is_pinned(snapshot);
        surplus.extend((!is_kept).then(|| snapshot.uid().to_owned()));
    }
    surplus
}
