//! Which backups may go, worked out from the words of docs/schedules.md.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use super::{key, site::Deed};
use crate::{
    Check,
    api::{Api, Change, Kind, Object},
    verdict::Verdict,
    world::World,
};

/// All is by the UID of a Snapshot.
#[derive(Default)]
pub struct Retention {
    saved_at: BTreeMap<String, Timestamp>,
    /// At some moment no rule kept it. A pruning that was decided then may land at any later time.
    was_surplus: BTreeSet<String>,
    /// Rightly deleted, so that its data may go.
    released: BTreeSet<String>,
}

fn has_succeeded(snapshot: &Object) -> bool {
    snapshot.text("/status/phase") == "Succeeded"
}

impl Retention {
    pub fn note_deed(&mut self, world: &mut World, deed: &Deed) -> Verdict {
        match deed {
            Deed::Saved(uid) => _ = self.saved_at.insert(uid.clone(), world.now()),
            Deed::Erased(uid) if self.released.contains(uid) => world.count("backups erased"),
            Deed::Erased(uid) => {
                return Check::KeptSnapshotStays.fails(format!("the data of {uid} was erased"));
            }
            Deed::Froze(_) | Deed::Thawed(_) => {}
        }
        Ok(())
    }

    pub fn note_change(&mut self, world: &mut World, change: &Change, is_by_user: bool) -> Verdict {
        let snapshot = &change.object;
        if change.is_of("Snapshot") && change.is_deletion() {
            let is_pinned = snapshot.value["spec"]["pin"] == true;
            let is_kept = has_succeeded(snapshot) && !self.was_surplus.contains(snapshot.uid());
            if !is_by_user && (is_pinned || is_kept) {
                let why = if is_pinned { "is pinned" } else { "retention keeps" };
                let detail = format!("{}, which {why}, was deleted", snapshot.key.name);
                return Check::KeptSnapshotStays.fails(detail);
            }
            world.count(match (is_by_user, has_succeeded(snapshot)) {
                (true, true) => "finished Snapshots deleted by a user",
                (true, false) => "other Snapshots deleted by a user",
                (false, true) => "Snapshots pruned",
                (false, false) => "Snapshots replaced",
            });
            self.released.insert(snapshot.uid().into());
        }
        if change.is_of("Snapshot") || change.is_of("SnapshotPolicy") {
            self.was_surplus.extend(self.surplus(&world.api));
        }
        Ok(())
    }

    /// In the end retention has pruned all that it may, and the rest has its data.
    pub fn judge(&self, world: &mut World) -> Verdict {
        let all = Vec::from_iter(world.api.list(Kind::named("Snapshot")).cloned());
        for snapshot in all.iter().filter(|it| has_succeeded(it)) {
            if !world.site.has_data_of(snapshot.uid()) {
                return Check::KeptSnapshotStays
                    .fails(format!("{} has no data", snapshot.key.name));
            }
            let is_pinned = snapshot.value["spec"]["pin"] == true;
            world.count(if is_pinned { "backups kept by a pin" } else { "backups kept" });
        }
        match self.surplus(&world.api).first() {
            Some(uid) => Check::WorkEnds.fails(format!("{uid} is surplus, and was not pruned")),
            None => Ok(()),
        }
    }

    fn surplus(&self, api: &Api) -> Vec<String> {
        let policy = api.get(&key("SnapshotPolicy", "app")).expect("the policy stays");
        let count = |rule: &str| policy.value["spec"]["retention"][rule].as_u64().unwrap_or(0);
        let all =
            api.list(Kind::named("Snapshot")).filter(|it| has_succeeded(it) && !it.is_deleting());
        let mut all =
            Vec::from_iter(all.filter_map(|it| Some((*self.saved_at.get(it.uid())?, it))));
        all.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        let (mut hours, mut surplus) = (BTreeSet::new(), Vec::new());
        for (rank, (time, snapshot)) in (1..).zip(all) {
            let is_newest_of_hour = hours.insert(time.as_second() / 3600);
            let is_kept = rank <= count("keepLatest")
                || is_newest_of_hour && hours.len() as u64 <= count("keepHourly")
                || snapshot.value["spec"]["pin"] == true;
            surplus.extend((!is_kept).then(|| snapshot.uid().to_owned()));
        }
        surplus
    }
}
