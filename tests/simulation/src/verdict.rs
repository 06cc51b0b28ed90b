//! What a history must not do.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Check {
    SinkEqualsCluster,
    LiveRowStays,
    /// The Inventory's status has the number of its rows.
    CountIsRight,
    OneBackupPerSlot,
    KeptSnapshotStays,
    ThawFollowsFreeze,
    /// No thaw comes between a backup's freeze and its reading.
    BackupIsOfFrozenData,
    /// Once the faults end, so does the work.
    WorkEnds,
    NoDeadLetter,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Violation {
    pub check: Check,
    pub detail: String,
}

pub type Verdict = Result<(), Violation>;

impl Check {
    pub(crate) fn fails(self, detail: String) -> Verdict {
        Err(Violation { check: self, detail })
    }
}
