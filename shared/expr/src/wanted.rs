//! The part of an object that some expressions can tell from any other. The rest need not be built.

use std::collections::BTreeMap;

use crate::MAX_DEPTH;

/// Of a map, it names the fields. Of a list, it says what is wanted of every item.
#[derive(Debug, Default)]
pub struct Wanted {
    pub(crate) is_whole: bool,
    pub(crate) fields: BTreeMap<String, Self>,
}

impl Wanted {
    /// `None` if nothing would change without the field.
    pub fn field(&self, name: &str) -> Option<&Self> {
        if self.is_whole { Some(self) } else { self.fields.get(name) }
    }

    pub fn whole() -> &'static Self {
        static WHOLE: Wanted = Wanted { is_whole: true, fields: BTreeMap::new() };
        &WHOLE
    }

    pub fn is_only_presence(&self) -> bool {
        !self.is_whole && self.fields.is_empty()
    }

    pub fn add(&mut self, other: &Self) {
        self.is_whole |= other.is_whole;
        for (name, field) in &other.fields {
            self.fields.entry(name.clone()).or_default().add(field);
        }
    }

    /// Adds all of the value that these keys lead to.
    pub fn add_value_at(&mut self, keys: &[&str]) {
        // An ancestor serves as well, and keeps the recursion over this tree shallow.
        self.at(keys.iter().copied().take(MAX_DEPTH)).is_whole = true;
    }

    pub(crate) fn at<'a>(&mut self, keys: impl IntoIterator<Item = &'a str>) -> &mut Self {
        keys.into_iter().fold(self, |at, key| at.fields.entry(key.into()).or_default())
    }
}
