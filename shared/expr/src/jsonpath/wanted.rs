//! What a path can see of an object.

use super::{Filter, Operand, Path, Selector, Step};
use crate::Wanted;

impl Path {
    /// `keys` lead to where the path starts. Lists keep all their items, so indexes add no key.
    pub(crate) fn add_wanted<'a>(&'a self, mut keys: Vec<&'a str>, wanted: &mut Wanted) {
        for step in &self.0 {
            match step {
                Step::Select(selectors) => match selectors.as_slice() {
                    [Selector::Key(key)] => keys.push(key),
                    all if all.iter().any(|it| matches!(it, Selector::Key(_))) => break,
                    _ => {}
                },
                Step::Filter(Filter::Exists(path)) => path.add_wanted(keys.clone(), wanted),
                Step::Filter(Filter::Compare(left, _, right)) => {
                    for operand in [left, right] {
                        if let Operand::Path(path) = operand {
                            path.add_wanted(keys.clone(), wanted);
                        }
                    }
                }
                Step::Children | Step::Descend => break,
            }
        }
        wanted.add_value_at(&keys);
    }
}
