//! What the Targets of a plan make of one object. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use purser_events::{
    Gvk, ObjectKey,
    plan::{Rule, WATCH_LABEL},
    row::Item,
};
use purser_expr::{Condition, Input, Wanted};
use serde_json::Value;

use crate::{
    plans::{Plan, Target},
    recipe::as_on_the_bus,
};

const MAX_FAILURE_BYTES: usize = 512;
/// serde_json reads a map that begins so as something else, or not at all.
const RESERVED_KEY: &str = r#"{"$serde_json::private::RawValue":"#;

#[derive(Debug, Default, PartialEq)]
pub struct Extracted {
    pub items: Vec<Item>,
    pub failures: BTreeMap<String, String>,
    pub held: BTreeSet<String>,
}

/// For an object that purser may list and not read. Only its name tells which Targets may want it.
pub fn hold(plan: &Plan, key: &ObjectKey) -> Extracted {
    let may_want = |target: &&Target| {
        let admits = |gate| target.plan.rules.iter().any(|rule| admits(rule, gate, key));
        target.gate(key).is_some_and(admits)
    };
    let held =
        BTreeSet::from_iter(plan.targets.iter().filter(may_want).map(|it| it.plan.name.clone()));
    let cause = "purser may not get it; grant that verb too. A row already exported is kept";
    let failures = held.iter().map(|name| (name.clone(), format!("{key}: {cause}"))).collect();
    Extracted { items: Vec::new(), failures, held }
}

fn admits(rule: &Rule, gate: &str, key: &ObjectKey) -> bool {
    rule.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(gate))
        && (rule.names.is_empty() || rule.names.contains(&key.name))
}

/// For each kind, all that [`extract`] looks at.
pub fn wanted_by(targets: &[Target]) -> BTreeMap<Gvk, Wanted> {
    let mut by_kind: BTreeMap<Gvk, Wanted> = BTreeMap::new();
    for Target { plan, recipe, conditions } in targets {
        let wanted = by_kind.entry(plan.kind.clone()).or_default();
        wanted.add_value_at(&["metadata", "uid"]);
        let tested = plan.rules.iter().flat_map(|rule| &rule.labels).map(|test| test.key.as_str());
        for label in tested.chain([WATCH_LABEL]) {
            wanted.add_value_at(&["metadata", "labels", label]);
        }
        conditions.iter().flatten().for_each(|condition| condition.add_wanted(wanted));
        recipe.add_wanted(wanted);
    }
    by_kind
}

/// `max_bytes` is the room for the items and failures in one message.
pub fn extract(plan: &Plan, key: &ObjectKey, json: &str, max_bytes: usize) -> Extracted {
    let object = plan.wanted.get(&key.gvk).unwrap_or(Wanted::whole()).read(json).map(as_on_the_bus);
    let uid = object.as_ref().ok().and_then(|it| metadata(it, "uid")?.as_str()).unwrap_or_default();
    let mut input = object.as_ref().map(|object| (object, Input::new(object)));
    let targets: Vec<_> = plan.targets.iter().filter_map(|it| Some((it, it.gate(key)?))).collect();
    let mut room = max_bytes.saturating_sub(targets.len() * 2 * MAX_FAILURE_BYTES);
    let mut extracted = Extracted::default();
    for (target, gate) in targets {
        let attributes = match &mut input {
            Err(error) => Err(format!("the object cannot be read: {error}")),
            Ok((object, input)) => {
                input.renew_budget();
                let selected = selects(target, gate, key, object, input);
                let attributes = selected.then(|| target.recipe.attributes(input));
                // A spent budget would pass for "no match", or for optional attributes left out.
                match (input.check_budget(), attributes) {
                    (Err(error), _) => Err(error.to_string()),
                    (Ok(()), Some(attributes)) => attributes,
                    (Ok(()), None) => continue,
                }
            }
        };
        let item = attributes.map(|attributes| Item {
            target_namespace: plan.namespace.clone(),
            target_name: target.plan.name.clone(),
            namespace: key.namespace.clone(),
            name: key.name.clone(),
            group: key.gvk.group.clone(),
            version: key.gvk.version.clone(),
            kind: key.gvk.kind.clone(),
            uid: uid.into(),
            attributes,
        });
        match item.and_then(|item| take_room(&mut room, item)) {
            Ok(item) => extracted.items.push(item),
            Err(cause) => {
                let mut failure = format!("{key}: {cause}");
                failure.truncate(failure.floor_char_boundary(MAX_FAILURE_BYTES));
                extracted.failures.insert(target.plan.name.clone(), failure);
            }
        }
    }
    extracted
}

fn metadata<'a>(object: &'a Value, field: &str) -> Option<&'a Value> {
    object.get("metadata")?.get(field)
}

fn selects(target: &Target, gate: &str, key: &ObjectKey, object: &Value, input: &Input) -> bool {
    let labels = metadata(object, "labels");
    let label = |name: &str| labels?.get(name)?.as_str();
    let passes = |(rule, condition): (&Rule, &Option<Condition>)| {
        admits(rule, gate, key)
            && rule.labels.iter().all(|test| test.passes(label(&test.key)))
            && condition.as_ref().is_none_or(|condition| condition.holds(input).unwrap_or(false))
    };
    let is_watched = match label(WATCH_LABEL) {
        Some("disabled") => false,
        Some("enabled") => true,
        _ => target.plan.namespaces.get(gate) == Some(&true),
    };
    is_watched && target.plan.rules.iter().zip(&target.conditions).any(passes)
}

fn take_room(room: &mut usize, item: Item) -> Result<Item, String> {
    let text = serde_json::to_string(&item).map_err(|error| error.to_string())?;
    if text.contains(RESERVED_KEY) {
        return Err(
            "its attributes hold a key that purser's JSON reader reserves; leave out `$serde_json::private::RawValue`".into(),
        );
    }
    let size = text.len();
    *room = room.checked_sub(size).ok_or_else(|| {
        format!("its attributes take {size} bytes and a message has {room} left; extract less, or raise max_payload in NATS")
    })?;
    Ok(item)
}

#[cfg(test)]
mod tests {
    use purser_bus::Entry;
    use serde_json::json;

    use super::*;

    fn run(overrides: Value, namespace: &str, json: &str) -> Extracted {
        let mut target = json!({
            "name": "maps", "profile": "maps", "kind": {"group": "", "version": "v1", "kind": "ConfigMap"},
            "attributes": [], "namespaces": {"shop": true, "lab": false, "default": true},
            "clusterScoped": false, "rules": [{}],
        });
        target.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
        let data =
            serde_json::from_value(json!({"namespace": "shop", "targets": [target], "held": []}));
        let plan = Plan::compile(Entry { sequence: 1, data: data.unwrap() });
        extract(
            &plan,
            &ObjectKey::new(Gvk::new("", "v1", "ConfigMap"), namespace, "app"),
            json,
            4096,
        )
    }

    fn attribute(name: &str, path: &str, optional: bool) -> Value {
        json!({"name": name, "path": path, "optional": optional})
    }

    #[test]
    fn an_object_must_pass_every_gate() {
        let web = json!([{"key": "app", "values": ["web"], "negated": false}]);
        for (overrides, namespace, labels, selected) in [
            (json!({}), "shop", json!({}), true),
            (json!({}), "billing", json!({WATCH_LABEL: "enabled"}), false),
            (json!({}), "shop", json!({WATCH_LABEL: "disabled"}), false),
            (json!({}), "lab", json!({}), false),
            (json!({}), "lab", json!({WATCH_LABEL: "enabled"}), true),
            (json!({}), "", json!({}), false),
            (json!({"namespaces": {"": true}}), "", json!({}), true),
            (json!({"rules": []}), "shop", json!({WATCH_LABEL: "enabled"}), false),
            (json!({"rules": [{"names": ["other"]}]}), "shop", json!({}), false),
            (
                json!({"rules": [{"names": ["other"]}, {"labels": web}]}),
                "shop",
                json!({"app": "web"}),
                true,
            ),
            (json!({"rules": [{"labels": web}]}), "shop", json!({"app": "db"}), false),
            (json!({"rules": [{"namespaces": ["lab"]}]}), "shop", json!({}), false),
            (json!({"rules": [{"matchPolicy": "has(object.metadata)"}]}), "shop", json!({}), true),
            (json!({"rules": [{"matchPolicy": "object.absent == 1"}]}), "shop", json!({}), false),
        ] {
            let object = json!({"metadata": {"labels": labels}}).to_string();
            let Extracted { items, failures, .. } = run(overrides.clone(), namespace, &object);
            assert_eq!(
                (items.len(), failures.len()),
                (selected.into(), 0),
                "{overrides} {namespace} {labels}"
            );
        }
    }

    #[test]
    fn optional_omits_where_required_stores_null_and_values_are_redacted() {
        let attributes = [
            attribute("missing", "$.nothing", false),
            attribute("omitted", "$.nothing", true),
            attribute("failed", "cel:object.nothing", true),
            attribute("data", "$.data", false),
            attribute("managed", "$.metadata.managedFields", true),
        ];
        let object =
            r#"{"metadata": {"uid": "u", "managedFields": [1]}, "data": {"dbPassword": "x"}}"#;
        let extracted = run(json!({"attributes": attributes}), "shop", object);
        let hidden = json!({"reason": "sensitive-key", "redacted": true});
        assert_eq!(
            json!(extracted.items[0].attributes),
            json!({"missing": null, "data": {"dbPassword": hidden}})
        );
    }

    #[test]
    fn the_attributes_of_a_target_share_one_budget_even_if_optional() {
        let object = json!({"list": vec![0; 20_000]}).to_string();
        let costs = |count: usize| {
            let attributes =
                (0..count).map(|n| attribute(&n.to_string(), "$.list[?(@.absent)]", true));
            run(json!({"attributes": Vec::from_iter(attributes)}), "shop", &object)
        };
        assert_eq!(costs(1).items.len(), 1);
        assert!(costs(128).failures["maps"].contains("steps"));
    }

    #[test]
    fn a_failure_names_the_object_and_the_cause() {
        let deep = format!("{{\"data\": {}{}}}", "[".repeat(500), "]".repeat(500));
        let large = json!({"data": "x".repeat(5000)}).to_string();
        for (path, object, cause) in [
            ("cel:object.nothing", "{}", "attribute \"value\""),
            ("$.data", deep.as_str(), "cannot be read"),
            ("$.data", large.as_str(), "max_payload"),
            ("cel:{'$serde_json::private::RawValue': 1}", "{}", "reserves"),
        ] {
            let extracted =
                run(json!({"attributes": [attribute("value", path, false)]}), "shop", object);
            let failure = &extracted.failures["maps"];
            assert!(
                failure.starts_with("ConfigMap shop/app: ") && failure.contains(cause),
                "{failure}"
            );
            assert_eq!(extracted.items, []);
        }
    }
}
