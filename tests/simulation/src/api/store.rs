//! Objects, with their versions, preconditions and finalizers.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use purser_events::clock;
use serde_json::{Value, json};

use super::{Change, Key, Kind, Object};
use crate::Sabotage;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    NotFound,
    AlreadyExists,
    Conflict,
    Invalid,
}

pub type Written = Result<Arc<Object>, Refusal>;

pub struct Api {
    pub version: u64,
    /// By kind, then by namespace and name.
    objects: Vec<BTreeMap<(String, String), Arc<Object>>>,
    /// By kind.
    logs: Vec<Vec<Change>>,
    journal: Vec<Change>,
    uids: BTreeSet<String>,
    sabotage: Option<Sabotage>,
}

impl Api {
    pub fn new(sabotage: Option<Sabotage>) -> Self {
        let kinds = Kind::all().len();
        let (objects, logs) = (vec![BTreeMap::new(); kinds], vec![Vec::new(); kinds]);
        let (journal, uids) = Default::default();
        let mut api = Self { version: 1, objects, logs, journal, uids, sabotage };
        for Kind { gvk, plural, .. } in Kind::all().iter().filter(|it| it.gvk.version == "v1alpha1")
        {
            let crd = Key::new("CustomResourceDefinition", "", &format!("{plural}.{}", gvk.group));
            _ = api.create(crd, json!({}));
        }
        api.take_journal();
        api
    }

    pub fn get(&self, key: &Key) -> Option<&Arc<Object>> {
        self.objects[key.kind.index].get(&(key.namespace.clone(), key.name.clone()))
    }

    pub fn list(&self, kind: &Kind) -> impl Iterator<Item = &Arc<Object>> + use<'_> {
        self.objects[kind.index].values()
    }

    pub fn log(&self, kind: &Kind) -> &[Change] {
        &self.logs[kind.index]
    }

    /// The changes since the last call.
    pub fn take_journal(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.journal)
    }

    /// The objects whose owners are all gone.
    pub fn orphans(&self) -> impl Iterator<Item = &Arc<Object>> {
        let all = self.objects.iter().flat_map(BTreeMap::values);
        all.filter(|it| self.is_orphan(it) && !it.is_deleting())
    }

    pub fn is_orphan(&self, object: &Object) -> bool {
        object.owners().next().is_some() && !object.owners().any(|uid| self.uids.contains(uid))
    }

    pub fn create(&mut self, mut key: Key, mut value: Value) -> Written {
        if self.get(&key).is_some() {
            if self.sabotage != Some(Sabotage::NamesAreNotUnique) || key.kind.plural != "snapshots"
            {
                return Err(Refusal::AlreadyExists);
            }
            key.name = format!("n{}-{}", self.version, key.name);
        }
        let metadata = json!({
            "name": key.name, "namespace": key.kind.namespaced.then_some(&key.namespace),
            "uid": format!("u{}", self.version + 1), "generation": 1, "creationTimestamp": now(),
        });
        let gvk = &key.kind.gvk;
        let head = json!({"apiVersion": gvk.api_version(), "kind": gvk.kind, "metadata": metadata});
        json_patch::merge(&mut value, &head);
        drop_nulls(&mut value);
        Ok(self.commit(key, value, false))
    }

    /// A `resourceVersion` that `edit` leaves in the object must be the present one.
    pub fn update(&mut self, key: &Key, edit: impl FnOnce(&mut Value)) -> Written {
        let old = self.get(key).ok_or(Refusal::NotFound)?.clone();
        let (mut value, known) = (old.value.clone(), &old.value["metadata"]);
        edit(&mut value);
        if self.sabotage == Some(Sabotage::CountsGoStale)
            && let Some(first) = old.value.pointer("/status/itemCount")
        {
            value["status"]["itemCount"] = first.clone();
        }
        drop_nulls(&mut value);
        let metadata = &mut value["metadata"];
        if metadata.get("resourceVersion").is_some_and(|it| *it != known["resourceVersion"]) {
            return Err(Refusal::Conflict);
        }
        for field in ["resourceVersion", "uid", "generation", "creationTimestamp"] {
            metadata[field] = known[field].clone();
        }
        if old.is_deleting() && finalizers(&value) > finalizers(&old.value) {
            return Err(Refusal::Invalid);
        }
        if value == old.value {
            return Ok(old);
        }
        if value["spec"] != old.value["spec"] {
            next_generation(&mut value);
        }
        let is_removal = old.is_deleting() && finalizers(&value) == 0;
        Ok(self.commit(key.clone(), value, is_removal))
    }

    /// Creates the object, or merges `value` into it.
    pub fn apply(&mut self, key: Key, value: Value) -> Written {
        let uid = &value["metadata"]["uid"];
        match self.get(&key) {
            found if !uid.is_null() && found.is_none_or(|it| it.uid() != uid) => {
                Err(Refusal::Conflict)
            }
            None => self.create(key, value),
            Some(_) => self.update(&key, |old| json_patch::merge(old, &value)),
        }
    }

    /// `preconditions` are fields of the metadata.
    pub fn delete(&mut self, key: &Key, preconditions: &Value) -> Written {
        let old = self.get(key).ok_or(Refusal::NotFound)?.clone();
        let ignores_versions = self.sabotage == Some(Sabotage::DeletionsIgnoreVersions);
        let preconditions = preconditions.as_object().into_iter().flatten();
        let mut preconditions =
            preconditions.filter(|(field, _)| *field == "uid" || !ignores_versions);
        if preconditions.any(|(field, it)| !it.is_null() && *it != old.value["metadata"][field]) {
            return Err(Refusal::Conflict);
        }
        if old.is_deleting() {
            return Ok(old);
        }
        let mut value = old.value.clone();
        let is_removal =
            finalizers(&value) == 0 || self.sabotage == Some(Sabotage::FinalizersAreIgnored);
        if !is_removal {
            value["metadata"]["deletionTimestamp"] = now().into();
            next_generation(&mut value);
        }
        Ok(self.commit(key.clone(), value, is_removal))
    }

    fn commit(&mut self, key: Key, mut value: Value, is_removal: bool) -> Arc<Object> {
        self.version += 1;
        value["metadata"]["resourceVersion"] = self.version.to_string().into();
        let (kind, place) = (key.kind.index, (key.namespace.clone(), key.name.clone()));
        let object = Arc::new(Object { key, json: value.to_string(), value });
        let before = if is_removal {
            self.uids.remove(object.uid());
            self.objects[kind].remove(&place)
        } else {
            self.uids.insert(object.uid().into());
            self.objects[kind].insert(place, object.clone())
        };
        let change = Change { version: self.version, before, object: object.clone(), is_removal };
        self.logs[kind].push(change.clone());
        self.journal.push(change);
        object
    }
}

fn now() -> String {
    clock::now().strftime("%FT%TZ").to_string()
}

fn finalizers(value: &Value) -> usize {
    value["metadata"]["finalizers"].as_array().map_or(0, Vec::len)
}

fn next_generation(value: &mut Value) {
    let generation = &mut value["metadata"]["generation"];
    *generation = (generation.as_i64().unwrap_or_default() + 1).into();
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
