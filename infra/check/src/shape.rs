//! An object against its CRD.

use std::sync::LazyLock;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use purser_admission::{GROUP, Object};
use purser_backup_api::checks::{check_name, check_namespace};
use purser_backup_api::names::is_object_name;
use purser_manifests::{schema, text_at};
use purser_reconcile::Refusal;
use serde_json::{Value, json};

pub(crate) const GROUPS: [&str; 2] = [GROUP, purser_inventory_api::GROUP];

static CRDS: LazyLock<Vec<CustomResourceDefinition>> =
    LazyLock::new(|| [purser_backup_api::crds(), purser_inventory_api::crds()].concat());

/// Also with a slip in the `apiVersion`, which a cluster would refuse.
pub(crate) fn is_meant_for_us(api_version: &str, kind: &str) -> bool {
    let (group, _) = api_version.split_once('/').unwrap_or_default();
    let is_near = group.is_empty() || ["kopiur", "kollect"].iter().any(|it| group.starts_with(it));
    GROUPS.iter().any(|ours| [group, api_version].contains(ours))
        || (is_near && crd_named(kind).is_some())
}

fn crd_named(kind: &str) -> Option<&'static CustomResourceDefinition> {
    CRDS.iter().find(|crd| crd.spec.names.kind == kind)
}

/// Returns its title, and what admission would be asked about. `namespace` is for one without.
pub(crate) fn check(
    object: &mut Value,
    namespace: &str,
) -> (String, Result<Option<Object>, Vec<Refusal>>) {
    let crd = crd_of(object);
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        if crd.as_ref().is_ok_and(|crd| crd.spec.scope == "Cluster") {
            metadata.remove("namespace");
        } else if metadata.get("namespace").is_none_or(|own| own.is_null() || own == "") {
            metadata.insert("namespace".into(), namespace.into());
        }
    }
    let [kind, namespace, name] =
        ["/kind", "/metadata/namespace", "/metadata/name"].map(|it| text_at(object, it));
    let title = format!("{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" });
    (title, crd.map_err(|refusal| vec![refusal]).and_then(|crd| admissible(object, crd)))
}

fn crd_of(object: &Value) -> Result<&'static CustomResourceDefinition, Refusal> {
    let api_version = text_at(object, "/apiVersion");
    let Some(crd) = crd_named(text_at(object, "/kind")) else {
        let of_group = CRDS.iter().filter(|crd| api_version.starts_with(&crd.spec.group));
        let kinds = Vec::from_iter(of_group.map(|crd| crd.spec.names.kind.as_str()));
        return Err(Refusal::new("kind", format!("give one of {}", kinds.join(", "))));
    };
    let served = crd.spec.versions.first().map(|it| format!("{}/{}", crd.spec.group, it.name));
    match served.filter(|served| served != api_version) {
        Some(served) => Err(Refusal::new("apiVersion", format!("give {served}"))),
        None => Ok(crd),
    }
}

fn admissible(
    object: &mut Value,
    crd: &CustomResourceDefinition,
) -> Result<Option<Object>, Vec<Refusal>> {
    let mut refusals = Vec::from_iter(check_metadata(object.get_mut("metadata")).err());
    let misfits = schema::object_misfits(object, crd);
    refusals.extend(misfits.into_iter().map(|(field, problem)| Refusal::new(field, problem)));
    if !refusals.is_empty() {
        return Err(refusals);
    }
    (crd.spec.group == GROUP)
        .then(|| Object::decode(object))
        .transpose()
        .map_err(|refusal| vec![refusal])
}

fn check_metadata(metadata: Option<&mut Value>) -> Result<(), Refusal> {
    let metadata = metadata.and_then(Value::as_object_mut);
    let metadata =
        metadata.ok_or_else(|| Refusal::new("metadata", "give a map with the object's name"))?;
    for map in ["labels", "annotations"] {
        let Some(entries) = metadata.get_mut(map).and_then(Value::as_object_mut) else { continue };
        entries.retain(|_, value| !value.is_null());
        if let Some((key, _)) = entries.iter().find(|(_, value)| !value.is_string()) {
            return Err(Refusal::new(format!("metadata.{map}[{key}]"), "give text, in quotes"));
        }
        let is_legal = |key: &str, value: &str| {
            let (prefix, name) = key.split_once('/').unwrap_or(("a", key));
            (is_object_name(prefix)
                || (map == "annotations" && is_object_name(&prefix.to_lowercase())))
                && is_word(name)
                && (map == "annotations" || value.is_empty() || is_word(value))
        };
        if let Some((key, _)) =
            entries.iter().find(|(key, value)| !is_legal(key, value.as_str().unwrap_or_default()))
        {
            let problem = format!(
                "change {key:?}: a key, after any PREFIX/, and a label's value have up to 63 letters, digits, \
                 '-', '_' and '.', with a letter or digit at each end"
            );
            return Err(Refusal::new(format!("metadata.{map}"), problem));
        }
    }
    for (name, value) in metadata.iter().filter(|(_, value)| !value.is_null()) {
        let understood = serde_json::from_value::<ObjectMeta>(json!({ name: value }));
        let problem = match understood {
            Ok(understood) if understood == ObjectMeta::default() => {
                "there is no such field; remove it"
            }
            Ok(_) => continue,
            Err(_) => "Kubernetes has another type here; put text in quotes",
        };
        return Err(Refusal::new(format!("metadata.{name}"), problem));
    }
    let text = |name| metadata.get(name).and_then(Value::as_str);
    let generated = text("generateName").map(|start| format!("{start}x"));
    check_name("metadata", text("name").or(generated.as_deref()).unwrap_or_default())?;
    text("namespace").map_or(Ok(()), |name| check_namespace("metadata.namespace", name).map(drop))
}

fn is_word(text: &str) -> bool {
    let is_mark = |letter: char| "-_.".contains(letter);
    (1..=63).contains(&text.len())
        && text.trim_matches(is_mark) == text
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || is_mark(letter))
}
