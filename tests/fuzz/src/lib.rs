//! What each of purser's own parsers must hold to, whatever its input. `infra/run fuzz` searches for
//! an input that breaks it, and `tests/seeded.rs` runs a few.

#![allow(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::string_slice,
    clippy::unwrap_used,
    reason = "a target fails by panicking"
)]

mod cron;
mod durations;
mod events;
mod expressions;
mod git;
mod helm;
mod messages;
mod subjects;
mod templates;
mod values;
mod yaml_edit;
mod yaml_read;

// The sink writers' parsers are private. They are compiled here, under the names that they have there.
#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../functions/sink-writers/src/document.rs"]
mod document;
#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../functions/sink-writers/src/error.rs"]
mod error;
#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../functions/sink-writers/src/template.rs"]
mod template;

pub struct Target {
    pub name: &'static str,
    /// Panics if a property is broken. `None` if the input was refused, and so met only some.
    pub check: fn(&[u8]) -> Option<()>,
    /// Inputs that meet all its properties.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Pieces of its syntax, with `·` between them.
    words: &'static str,
}

impl Target {
    pub fn words(&self) -> Vec<&'static str> {
        self.words.split('·').collect()
    }
}

pub const TARGETS: [Target; 13] = [
    expressions::JSONPATH,
    expressions::CEL,
    helm::TARGET,
    cron::TARGET,
    durations::TARGET,
    templates::TARGET,
    subjects::TARGET,
    events::TARGET,
    yaml_read::TARGET,
    yaml_edit::TARGET,
    git::FILES,
    git::LEDGER,
    messages::kafka::TARGET,
];

/// The first lines of a text, and last all the rest. Those that it lacks are empty.
fn lines<const N: usize>(input: &[u8]) -> Option<[&str; N]> {
    let mut lines = str::from_utf8(input).ok()?.splitn(N, '\n');
    Some([(); N].map(|()| lines.next().unwrap_or_default()))
}

fn texts(seeds: &[&str]) -> Vec<Vec<u8>> {
    seeds.iter().map(|seed| seed.as_bytes().to_vec()).collect()
}
