//! What movers act on: a Kopia repository and an application.

use jiff::Timestamp;
use purser_events::clock;
use purser_mover_task::{
    Backup, Delete, Handle, History, Identity, Listed, Listing, Operation, Outcome, Saved,
};

/// Each names the UID of the Snapshot for which it was done.
#[derive(Clone, Debug)]
pub enum Deed {
    Froze(String),
    Thawed(String),
    Saved(String),
    Erased(String),
}

#[derive(Default)]
pub struct Site {
    /// Since the oracle last looked.
    pub deeds: Vec<Deed>,
    /// Oldest first.
    manifests: Vec<Manifest>,
    ids_given: u64,
}

struct Manifest {
    id: String,
    snapshot_uid: String,
    identity: Identity,
    time: Timestamp,
    is_pinned: bool,
}

impl Manifest {
    fn is(&self, handle: &Handle) -> bool {
        (&self.identity, self.time) == (&handle.identity, handle.start_time)
    }
}

impl Site {
    pub fn has_data_of(&self, snapshot_uid: &str) -> bool {
        self.manifests.iter().any(|it| it.snapshot_uid == snapshot_uid)
    }

    /// `word` ends in `freeze` or `thaw`.
    pub fn run_hook(&mut self, word: &str, snapshot_uid: &str) {
        let deed = if word.ends_with("freeze") { Deed::Froze } else { Deed::Thawed };
        self.deeds.push(deed(snapshot_uid.into()));
    }

    /// `None` for what no history asks for.
    pub fn run_kopia(&mut self, operation: &Operation) -> Option<Outcome> {
        Some(match operation {
            Operation::Connect { .. } => Outcome::Connected { repository_id: "5eed".repeat(16) },
            Operation::Backup(backup) => Outcome::Saved(self.save(backup)),
            Operation::Delete(delete) => self.erase(delete),
            Operation::Pin { snapshots, pinned } => {
                Outcome::Pinned { ids: snapshots.iter().map(|it| self.pin(it, *pinned)).collect() }
            }
            Operation::List { .. } => Outcome::Listed(self.list()),
            _ => return None,
        })
    }

    fn next_id(&mut self) -> String {
        self.ids_given += 1;
        format!("{:04x}", self.ids_given).repeat(8)
    }

    /// As the mover does, it adopts what an earlier pod finished.
    fn save(&mut self, Backup { snapshot_uid, identity, pin, .. }: &Backup) -> Saved {
        if !self.has_data_of(snapshot_uid) {
            let (id, snapshot_uid, identity) =
                (self.next_id(), snapshot_uid.clone(), identity.clone());
            self.deeds.push(Deed::Saved(snapshot_uid.clone()));
            let time = clock::now();
            self.manifests.push(Manifest { id, snapshot_uid, identity, time, is_pinned: *pin });
        }
        let made = self.manifests.iter().find(|it| it.snapshot_uid == *snapshot_uid);
        let Manifest { id, time, .. } = made.expect("it is saved");
        Saved {
            id: id.clone(),
            identity: identity.clone(),
            start_time: *time,
            end_time: *time,
            bytes: 1,
            files: 1,
            unchanged_files: 0,
            ignored_errors: 0,
            read_files: 1,
            reused: false,
        }
    }

    fn erase(&mut self, Delete { snapshot_uids, snapshots }: &Delete) -> Outcome {
        let erased = self.manifests.extract_if(.., |it| {
            snapshot_uids.contains(&it.snapshot_uid) || snapshots.iter().any(|handle| it.is(handle))
        });
        self.deeds.extend(erased.map(|it| Deed::Erased(it.snapshot_uid)));
        Outcome::Deleted
    }

    /// A pin changes the id.
    fn pin(&mut self, handle: &Handle, is_pinned: bool) -> Option<String> {
        let id = self.next_id();
        let manifest = self.manifests.iter_mut().find(|it| it.is(handle))?;
        if manifest.is_pinned != is_pinned {
            (manifest.id, manifest.is_pinned) = (id, is_pinned);
        }
        Some(manifest.id.clone())
    }

    /// All is of one identity.
    fn list(&self) -> Listing {
        let listed = |it: &Manifest| Listed {
            id: it.id.clone(),
            start_time: it.time,
            end_time: it.time,
            bytes: 1,
            files: 1,
            pinned: it.is_pinned,
            snapshot_uid: Some(it.snapshot_uid.clone()),
            cluster: None,
        };
        let history = self.manifests.first().map(|first| History {
            identity: first.identity.clone(),
            snapshots: self.manifests.iter().rev().map(listed).collect(),
            is_cut: false,
        });
        let snapshot_count = self.manifests.len() as u64;
        Listing { histories: Vec::from_iter(history), snapshot_count, ..Listing::default() }
    }
}
