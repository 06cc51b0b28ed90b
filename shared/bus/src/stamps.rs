//! The stamps of many subjects, in little memory.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
};

/// It keeps only hashes, so a million take about 25 MB, and whoever needs the names that are left
/// scans again. Two names that share a hash cost a needless write, or leave a removal to the next
/// pass, whose hashes are others.
#[derive(Default)]
pub struct Stamps {
    hasher: RandomState,
    by_name: BTreeMap<u64, u64>,
}

impl Stamps {
    pub fn insert(&mut self, name: &str, stamp: Option<&str>) {
        self.by_name.insert(self.hasher.hash_one(name), self.hasher.hash_one(stamp));
    }

    pub fn has(&self, name: &str, stamp: &str) -> bool {
        self.by_name.get(&self.hasher.hash_one(name)) == Some(&self.hasher.hash_one(Some(stamp)))
    }

    /// Says whether the name was there.
    pub fn remove(&mut self, name: &str) -> bool {
        self.by_name.remove(&self.hasher.hash_one(name)).is_some()
    }

    /// Removes the name, and says whether it had this stamp.
    pub fn tick_off(&mut self, name: &str, stamp: &str) -> bool {
        self.by_name.remove(&self.hasher.hash_one(name)) == Some(self.hasher.hash_one(Some(stamp)))
    }

    pub fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_newest_stamp_matches_and_only_once() {
        let mut stamps = Stamps::default();
        for (name, stamp) in [("a", Some("1")), ("a", Some("2")), ("b", Some("1")), ("c", None)] {
            stamps.insert(name, stamp);
        }
        assert!(stamps.has("a", "2") && !stamps.has("a", "1") && !stamps.has("c", ""));
        let asked = [("a", "2"), ("a", "2"), ("b", "2"), ("c", ""), ("d", "1")];
        assert_eq!(
            asked.map(|(name, stamp)| stamps.tick_off(name, stamp)),
            [true, false, false, false, false]
        );
        assert!(stamps.is_empty());
    }
}
