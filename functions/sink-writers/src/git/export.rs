//! What the branch should hold for one Inventory, and the names and messages that follow from it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use purser_events::{
    row::Item,
    sink::{
        Buckets, Fence, Git, Inventory, Layout, SinkInvoked, SinkRow, Tree, is_held, split_held,
    },
};
use serde_json::json;

use super::{ledger::Entry, paths::sanitise, text::extension};
use crate::{
    document::{Envelope, Part},
    error::Result,
    fence,
    template::{cluster_in_paths, render},
};

pub(super) struct Export<'a> {
    pub sink: &'a Git,
    pub inventory: &'a Inventory,
    /// Its ledger entry, if it were the first and had one part.
    pub entry: Entry,
    pub buckets: Buckets,
    pub rows: &'a [SinkRow],
    held_targets: &'a BTreeSet<String>,
    /// Targets that are held for one object only, and the digest of that object.
    held_items: BTreeSet<(&'a str, u32)>,
    /// Targets that are held in some namespaces.
    partly_held: BTreeSet<&'a str>,
    /// If there are any: the digests of the rows' objects.
    with_rows: BTreeSet<u32>,
}

impl<'a> Export<'a> {
    pub(super) fn new(
        invoked: &SinkInvoked,
        sink: &'a Git,
        inventory: &'a Inventory,
        as_of: Fence,
        buckets: Buckets,
        rows: &'a [SinkRow],
        held_targets: &'a BTreeSet<String>,
    ) -> Self {
        let cluster = &invoked.connection.cluster;
        let template = match &sink.layout {
            Layout::Tree(tree) => &tree.path_template,
            Layout::Auto | Layout::Document => &sink.path_template,
        };
        let mut shape = json!([sink.path_template, sink.format, sink.layout]).to_string();
        if shape.contains("{generation}") {
            shape += &inventory.generation.to_string();
        }
        let mut entry = Entry {
            id: String::new(),
            cluster: cluster_in_paths(cluster).into(),
            namespace: inventory.namespace.clone(),
            name: inventory.name.clone(),
            sink: invoked.sink.clone(),
            fence: as_of,
            // An automatic layout may be a tree, which is elsewhere than its document.
            place: digest(&json!([template, sink.format, sink.layout == Layout::Auto]).to_string()),
            shape: digest(&shape),
            parts: 1,
            embedded: None,
        };
        entry.id = digest(&json!(entry).to_string());
        let object = |SinkRow { object: key, .. }: &SinkRow| {
            object_digest([&key.gvk.group, &key.gvk.kind, &key.namespace, &key.name])
        };
        let held_in = |row: &'a SinkRow| row.held.iter().map(move |it| (it.as_str(), object(row)));
        let held_items = rows.iter().flat_map(held_in).collect();
        let entries = held_targets.iter().map(|entry| split_held(entry));
        let partly_held: BTreeSet<_> =
            entries.filter_map(|(target, namespace)| namespace.and(Some(target))).collect();
        let with_rows = rows.iter().take_while(|_| !partly_held.is_empty()).map(object).collect();
        Self {
            sink,
            inventory,
            entry,
            buckets,
            rows,
            held_targets,
            held_items,
            partly_held,
            with_rows,
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.buckets == Buckets::ALL
    }

    pub(super) fn covers(&self, hash: u16) -> bool {
        let [bucket, _] = hash.to_be_bytes();
        (self.buckets.first..=self.buckets.last).contains(&bucket)
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held_targets.is_empty() || !self.held_items.is_empty()
    }

    /// A claim does not tell its namespace, so a file of a partly held Target goes only by its row.
    pub(super) fn holds(&self, target: &str, object: u32) -> bool {
        self.held_targets.contains(target)
            || self.held_items.contains(&(target, object))
            || (self.partly_held.contains(target) && !self.with_rows.contains(&object))
    }

    pub(super) fn holds_item(&self, item: &Item) -> bool {
        is_held(self.held_targets, &item.target_name, &item.namespace)
            || self.held_items.contains(&(item.target_name.as_str(), object_of(item)))
    }

    pub(super) fn is_overtaken_by(&self, fence: Option<Fence>) -> Result<bool> {
        fence::is_overtaken(self.entry.fence, fence)
    }

    /// Of a document or an index.
    pub(super) fn path(&self, template: &str, part: Part) -> String {
        render(
            template,
            &[
                ("cluster", &self.entry.cluster),
                ("namespace", &self.entry.namespace),
                ("name", &part.name(&self.entry.name)),
                ("generation", &self.inventory.generation.to_string()),
                ("extension", extension(self.sink.format)),
            ],
        )
    }

    /// Which part `path` would be under `template`, whatever the number of parts.
    pub(super) fn part_at(&self, template: &str, path: &str) -> Option<Part> {
        let numbered = path.split(".part-").skip(1).filter_map(|rest| {
            Some(Part {
                index: rest.get(..4)?.parse().ok()?,
                total: rest.get(8..12)?.parse().ok()?,
            })
        });
        let mut candidates = numbered.chain([Part::WHOLE]);
        let is_at = |part: &Part| self.path(template, *part) == path;
        path.contains(&self.entry.name).then(|| candidates.find(is_at))?
    }

    /// The usual path, and the one to use if another cluster has that. No template can move it.
    pub(super) fn set_manifest_paths(&self) -> [String; 2] {
        let Entry { namespace, name, cluster, .. } = &self.entry;
        [String::new(), format!(".{}", sanitise(cluster, usize::MAX))]
            .map(|suffix| format!("inventory/{namespace}/{name}{suffix}.manifest.json"))
    }

    pub(super) fn item_path(&self, tree: &Tree, item: &Item) -> String {
        let kind = if tree.lowercase_kind { item.kind.to_lowercase() } else { item.kind.clone() };
        let generation = self.inventory.generation.to_string();
        let values = [
            ("{cluster}", self.entry.cluster.as_str()),
            ("{namespace}", &self.entry.namespace),
            ("{name}", &self.entry.name),
            ("{generation}", &generation),
            ("{targetNamespace}", &item.target_namespace),
            ("{targetName}", &item.target_name),
            ("{sourceNamespace}", &item.namespace),
            ("{sourceName}", &item.name),
            ("{group}", if tree.group_in_path { &item.group } else { "" }),
            ("{kind}", &kind),
            ("{uid}", &item.uid),
        ];
        let used = values.into_iter().filter(|(name, _)| tree.path_template.contains(name));
        let safe: Vec<_> =
            used.map(|(name, value)| (name, sanitise(value, tree.max_segment_length))).collect();
        let safe = safe.iter().map(|(name, value)| (name.trim_matches(['{', '}']), value.as_str()));
        let values = Vec::from_iter(safe.chain([("extension", extension(self.sink.format))]));
        let path = render(&tree.path_template, &values);
        Vec::from_iter(path.split('/').filter(|segment| !segment.is_empty())).join("/")
    }

    pub(super) fn message(&self, envelope: &Envelope, now: Timestamp) -> String {
        let generation = self.inventory.generation.to_string();
        render(
            &self.sink.commit_message,
            &[
                ("cluster", &self.entry.cluster),
                ("namespace", &self.entry.namespace),
                ("name", &envelope.part.name(&self.entry.name)),
                ("generation", &generation),
                ("exportGeneration", &generation),
                ("itemCount", &envelope.items.len().to_string()),
                ("checksum", &envelope.checksum),
                ("checksumShort", envelope.checksum.get(..12).unwrap_or_default()),
                ("exportedAt", &format!("{now:.0}")),
                ("sink", &self.entry.sink),
                ("path", &self.path(&self.sink.path_template, envelope.part)),
            ],
        )
    }
}

pub(super) fn object_of(item: &Item) -> u32 {
    object_digest([&item.group, &item.kind, &item.namespace, &item.name])
}

/// FNV-1a. A collision only keeps a removed item for as long as another is held.
fn object_digest(key: [&str; 4]) -> u32 {
    let step = |digest: u32, byte| (digest ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    key.join("/").bytes().fold(0x811c_9dc5, step)
}

pub(super) fn digest(text: &str) -> String {
    purser_events::short_digest(text, 16)
}
