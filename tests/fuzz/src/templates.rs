//! Path templates, from a sink's spec to the keys of its objects and back. The input's lines are a
//! template, a cluster's name and an Inventory's.

use purser_events::sink::{Backend, Inventory};
use purser_inventory_api::{KollectSinkSpec, Place, kinds};
use serde_json::json;

use crate::{Target, document::Part, lines, template::render, texts};

#[allow(dead_code, reason = "only the parsers are called")]
#[path = "../../../functions/sink-writers/src/object_store/keys.rs"]
mod keys;

pub const TARGET: Target = Target {
    name: "templates",
    check,
    seeds: || {
        texts(&[
            "inventory/{namespace}/{name}{extension}\nprod\napps",
            "{cluster}/{generation}0/{namespace}-{name}/{name}.{generation}\neu-1\na.part-0001-of-0002",
        ])
    },
    words: "{·}·{name}·{namespace}·{cluster}·{generation}·{extension}·{uid}·/·.·..·.git·\\·.part-·-of-·0001·-·+·1·é",
};

fn check(input: &[u8]) -> Option<()> {
    let [template, cluster, name] = lines(input)?;
    let values = [("cluster", cluster), ("name", name)];
    assert_eq!(render(template, &values), letter_by_letter(template, &values));

    let spec = json!({"type": "s3", "endpoint": "s3://bucket/top", "pathTemplate": template, "cluster": cluster});
    let spec: KollectSinkSpec = serde_json::from_value(spec).unwrap();
    let connection =
        spec.connection(&Place::new(kinds::CLUSTER_SNAPSHOT_SINK, "shop"), &[]).ok()?;
    let Backend::ObjectStore(store) = connection.backend else { panic!("another backend") };
    purser_backup_api::names::is_object_name(name).then_some(())?;
    let inventory = json!({"namespace": "shop", "name": name, "generation": 12, "maxPartBytes": 1});
    let inventory: Inventory = serde_json::from_value(inventory).unwrap();
    let keys = keys::Keys::new(&store, cluster, &inventory).ok()?;

    let parts = [Part::WHOLE, Part { index: 1, total: 2 }, Part { index: 4096, total: 4096 }];
    let generations: &[i64] = if template.contains("{generation}") { &[1, 12, 120] } else { &[12] };
    for place in generations.iter().flat_map(|it| parts.map(|part| keys::Place::new(part, *it))) {
        let key = keys.at(place);
        assert!(cluster.contains('{') || !key.contains('{'), "a placeholder is left in {key}");
        assert!(key.starts_with("top/") && key.split('/').all(|it| !["", ".", ".."].contains(&it)));
        // Old objects are found by a listing, and removed by their place.
        assert!(key.starts_with(&keys.stem()), "no listing finds {key}");
        assert_eq!(keys.place_of(&key), Some(place), "{key}");
    }
    Some(())
}

fn letter_by_letter(mut template: &str, values: &[(&str, &str)]) -> String {
    let mut out = String::new();
    while let Some(letter) = template.chars().next() {
        let filled = values.iter().find_map(|(name, value)| {
            let rest = template.strip_prefix('{')?.strip_prefix(name)?.strip_prefix('}')?;
            Some((*value, rest))
        });
        let piece;
        (piece, template) = filled.unwrap_or(template.split_at(letter.len_utf8()));
        out += piece;
    }
    out
}
