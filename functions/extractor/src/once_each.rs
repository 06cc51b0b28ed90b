//! Lets a count take each subject of a scan once, without keeping the rows.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    hash::{BuildHasher, RandomState},
};

use purser_bus::BusError;

pub struct OnceEach {
    start: u64,
    hasher: RandomState,
    /// By a hash of the subject, the low bits of when it had changed. This is held for every row.
    seen: BTreeMap<u64, u16>,
}

impl OnceEach {
    /// `start` is a sequence from before the scan. The caller counts again for changes after it.
    pub fn since(start: u64) -> Self {
        Self { start, hasher: RandomState::new(), seen: BTreeMap::new() }
    }

    /// `changed_at` is the sequence at which something in the row last changed that is counted.
    /// Fails if the first message was outdated before the scan began, as nothing would correct it.
    pub fn is_first(&mut self, subject: &str, changed_at: u64) -> Result<bool, BusError> {
        let [.., high, low] = changed_at.to_be_bytes();
        let mark = u16::from_be_bytes([high, low]);
        match self.seen.entry(self.hasher.hash_one(subject)) {
            Entry::Vacant(place) => {
                place.insert(mark);
                Ok(true)
            }
            Entry::Occupied(first) if changed_at <= self.start && *first.get() != mark => {
                Err(BusError::unavailable("a replica that lags gave an outdated row"))
            }
            Entry::Occupied(_) => Ok(false),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repeat_is_left_out_unless_it_shows_that_the_first_was_outdated() {
        let mut once = OnceEach::since(8);
        for subject in ["updated", "changed", "outdated"] {
            assert!(once.is_first(subject, 5).unwrap());
        }
        assert!(!once.is_first("updated", 5).unwrap());
        assert!(!once.is_first("changed", 9).unwrap());
        assert!(matches!(once.is_first("outdated", 8), Err(BusError::Unavailable(_))));
    }
}
