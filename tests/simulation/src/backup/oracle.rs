//! Judges slots and hooks by what happened to the repository and to the application.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{Timestamp, civil::DateTime, tz::Offset};

use super::{retention::Retention, site::Deed};
use crate::{
    Check,
    api::{Change, Kind, Object},
    port::ProcessId,
    verdict::Verdict,
    world::World,
};

#[derive(Default)]
pub struct Oracle {
    retention: Retention,
    /// By the UID of a scheduled Snapshot.
    slots: BTreeMap<String, Timestamp>,
    /// The slots that have made a backup.
    served: BTreeSet<Timestamp>,
    /// For each slot that the schedule's status records, who was held up when it first did.
    recorded: BTreeMap<Timestamp, BTreeSet<ProcessId>>,
    is_frozen: bool,
    /// The Snapshots that owe a thaw. Another's thaw may come a slot later, so it does not count.
    frozen_for: BTreeSet<String>,
    /// The Snapshots whose data was read while the application ran.
    torn: BTreeSet<String>,
}

fn slot_of(snapshot: &Object) -> Option<Timestamp> {
    let time = DateTime::strptime("%Y%m%d%H%M%S", snapshot.key.name.rsplit_once('-')?.1).ok()?;
    Offset::UTC.to_timestamp(time).ok()
}

impl Oracle {
    pub fn watch(
        &mut self,
        world: &mut World,
        actor: Option<ProcessId>,
        changes: &[Change],
    ) -> Verdict {
        for deed in std::mem::take(&mut world.site.deeds) {
            world.note(|| format!("  {deed:?}"));
            self.retention.note_deed(world, &deed)?;
            self.note_deed(world, deed)?;
        }
        for change in changes {
            self.retention.note_change(world, change, actor.is_none())?;
            let object = &change.object;
            if let Ok(slot) = object.text("/status/lastHandledAt").parse() {
                self.recorded.entry(slot).or_insert_with(|| world.held_up.clone());
            } else if change.is_of("Snapshot") && change.before.is_none() {
                self.note_snapshot(world, object, actor);
            } else if object.text("/status/phase") == "Succeeded"
                && self.torn.contains(object.uid())
            {
                let detail = format!("{} was read while the application ran", object.key.name);
                return Check::BackupIsOfFrozenData.fails(detail);
            }
        }
        Ok(())
    }

    /// docs/schedules.md names the one case in which a slot runs again: its Snapshot is gone, and
    /// the scheduler died or was frozen between creating it and recording the slot.
    fn note_snapshot(&mut self, world: &mut World, snapshot: &Object, actor: Option<ProcessId>) {
        let Some(slot) = slot_of(snapshot) else { return };
        let twins = world.api.list(Kind::named("Snapshot")).filter(|it| slot_of(it) == Some(slot));
        let is_alone = twins.count() == 1;
        let first_record = self.recorded.range(slot..).next();
        let is_cut_short =
            first_record.is_none_or(|(_, held)| actor.is_some_and(|it| held.contains(&it)));
        if is_alone && is_cut_short && self.served.remove(&slot) {
            world.count("slots run again, as documented");
        }
        self.slots.insert(snapshot.uid().into(), slot);
    }

    fn note_deed(&mut self, world: &mut World, deed: Deed) -> Verdict {
        match deed {
            Deed::Froze(uid) => {
                world.count("freezes");
                self.is_frozen = true;
                self.frozen_for.insert(uid);
            }
            Deed::Thawed(uid) => {
                let is_live = |it: &Object| it.uid() == uid && !it.is_deleting();
                let is_deleted = !world.api.list(Kind::named("Snapshot")).any(|it| is_live(it));
                world.count(if is_deleted { "thaws for a deleted Snapshot" } else { "thaws" });
                self.is_frozen = false;
                self.frozen_for.remove(&uid);
            }
            Deed::Saved(uid) => {
                world.count("backups made");
                if let Some(slot) = self.slots.get(&uid).filter(|it| !self.served.insert(**it)) {
                    return Check::OneBackupPerSlot
                        .fails(format!("the slot {slot} made two backups"));
                }
                self.torn.extend((!self.is_frozen).then_some(uid));
            }
            Deed::Erased(_) => {}
        }
        Ok(())
    }

    /// `owed` is a slot that came well after the last fault.
    pub fn judge(&self, world: &mut World, owed: Timestamp) -> Verdict {
        if let Some(uid) = self.frozen_for.first() {
            return Check::ThawFollowsFreeze
                .fails(format!("no thaw followed the freeze for {uid}"));
        }
        let time = |it: &Object, path| it.text(path).parse::<Timestamp>().ok();
        let repository = world.api.get(&super::key("Repository", "main"));
        let scanned = repository.and_then(|it| time(it, "/status/catalog/lastRefreshAt"));
        // What a keeper made after its scan had ended stays, with no status, until the next.
        let awaits_scan = |it: &Object| {
            let created = time(it, "/metadata/creationTimestamp");
            it.key.name.starts_with("main-disc-")
                && it.value["status"].is_null()
                && created.zip(scanned).is_some_and(|(it, scan)| it.as_second() >= scan.as_second())
        };
        let is_over = |it: &Object| {
            let has_ended =
                ["Succeeded", "Failed", "Discovered"].contains(&it.text("/status/phase"));
            (has_ended || awaits_scan(it)) && !it.is_deleting()
        };
        if let Some(open) = world.api.list(Kind::named("Snapshot")).find(|it| !is_over(it)) {
            let detail = format!("{} has not ended: {}", open.key.name, open.value["status"]);
            return Check::WorkEnds.fails(detail);
        }
        if !self.served.contains(&owed) {
            return Check::OneBackupPerSlot.fails(format!("the slot {owed} made no backup"));
        }
        self.retention.judge(world)
    }
}
