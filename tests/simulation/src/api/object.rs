//! One version of an object, and the step from one to the next.

use std::{fmt, sync::Arc};

use serde_json::Value;

use super::Kind;

#[derive(Clone, Debug)]
pub struct Key {
    pub kind: &'static Kind,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(kind: &str, namespace: &str, name: &str) -> Self {
        Self { kind: Kind::named(kind), namespace: namespace.into(), name: name.into() }
    }
}

pub struct Object {
    pub key: Key,
    pub value: Value,
    pub json: String,
}

impl Object {
    /// The string at a JSON pointer, or the empty one.
    pub fn text(&self, pointer: &str) -> &str {
        self.value.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.value["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        !self.value["metadata"]["deletionTimestamp"].is_null()
    }

    pub fn owners(&self) -> impl Iterator<Item = &str> {
        let owners = self.value["metadata"]["ownerReferences"].as_array().into_iter().flatten();
        owners.filter_map(|owner| owner["uid"].as_str())
    }

    /// The selector's terms are `key`, `!key`, `key=value` and `key!=value`.
    pub fn has_labels(&self, selector: &str) -> bool {
        let label = |key: &str| self.value["metadata"]["labels"][key].as_str();
        // A term with a set comes last.
        let set = selector.strip_suffix(')').and_then(|it| it.split_once(" in ("));
        if let Some((before, values)) = set {
            let (others, key) = before.rsplit_once(',').unwrap_or(("", before));
            return values.split(',').any(|it| label(key) == Some(it)) && self.has_labels(others);
        }
        selector.split_terminator(',').all(|term| match term.split_once('=') {
            Some((key, value)) => match key.strip_suffix('!') {
                Some(key) => label(key) != Some(value),
                None => label(key) == Some(value),
            },
            None => term.strip_prefix('!').map_or(label(term).is_some(), |it| label(it).is_none()),
        })
    }

    /// The selector's terms are `path.of.field=value`.
    pub fn has_fields(&self, selector: &str) -> bool {
        let mut terms = selector.split(',').filter_map(|term| term.split_once('='));
        terms.all(|(path, value)| self.text(&format!("/{}", path.replace('.', "/"))) == value)
    }
}

#[derive(Clone)]
pub struct Change {
    pub version: u64,
    /// `None` for a new object.
    pub before: Option<Arc<Object>>,
    pub object: Arc<Object>,
    pub is_removal: bool,
}

impl Change {
    pub fn is_of(&self, kind: &str) -> bool {
        self.object.key.kind.gvk.kind == kind
    }

    /// Whether this is the step in which someone deleted the object.
    pub fn is_deletion(&self) -> bool {
        (self.is_removal || self.object.is_deleting())
            && !self.before.as_ref().is_some_and(|it| it.is_deleting())
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Object { key, value, .. } = &*self.object;
        write!(f, "{} {} ({}) ", key.kind.gvk.kind, key.name, self.object.uid())?;
        match &self.before {
            _ if self.is_removal => write!(f, "is gone"),
            None => write!(f, "is new: {:.300}", self.object.json),
            Some(before) => {
                let steps = json_patch::diff(&before.value, value).0;
                let steps = steps.iter().map(|it| serde_json::json!(it));
                let steps = steps.filter(|it| it["path"] != "/metadata/resourceVersion");
                let steps =
                    steps.map(|it| format!("{}={:.120}", it["path"], it["value"].to_string()));
                write!(f, "changes {:.700}", Vec::from_iter(steps).join(" ").replace('"', ""))
            }
        }
    }
}
