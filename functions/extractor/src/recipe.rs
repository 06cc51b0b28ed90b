//! What a Profile takes from one object. No I/O.

use std::collections::BTreeMap;

use purser_events::extraction::{Attribute, Extraction, Resource};
use purser_expr::{CompileError, Expression, Input, Removal, Wanted, redact};
use serde_json::Value;

type Attributes = BTreeMap<String, Value>;

/// An [`Extraction`], compiled.
pub struct Recipe {
    attributes: Vec<(Attribute, Expression)>,
    resource: Option<(Resource, Vec<Removal>)>,
    scrub_keys: Vec<String>,
}

impl Recipe {
    pub fn compile(extraction: &Extraction) -> Result<Self, CompileError> {
        let mut attributes = Vec::new();
        for attribute in &extraction.attributes {
            attributes.push((attribute.clone(), Expression::compile(&attribute.path)?));
        }
        let resource = extraction.resource.clone().map(|resource| {
            let pointers = resource.remove_pointers.iter().map(|it| Removal::pointer(it));
            let paths = resource.remove_paths.iter().map(|it| Removal::path(it));
            let removals: Result<Vec<_>, _> = pointers.chain(paths).collect();
            removals.map(|removals| (resource, removals))
        });
        let scrub_keys = extraction.scrub_keys.iter().map(|key| key.trim().to_lowercase());
        // Every key ends with the empty text.
        let scrub_keys = scrub_keys.filter(|key| !key.is_empty()).collect();
        Ok(Self { attributes, resource: resource.transpose()?, scrub_keys })
    }

    /// The attributes of an object's row, or why it has none.
    pub fn apply(&self, object: Value) -> Result<Attributes, String> {
        let object = as_on_the_bus(object);
        let input = Input::new(&object);
        let attributes = self.attributes(&input);
        input.check_budget().map_err(|error| error.to_string()).and(attributes)
    }

    pub(crate) fn add_wanted(&self, wanted: &mut Wanted) {
        self.attributes.iter().for_each(|(_, expression)| expression.add_wanted(wanted));
        match self.resource.as_ref().map(|(resource, _)| &resource.sections) {
            Some(Some(sections)) => sections.iter().for_each(|it| wanted.add_value_at(&[it])),
            Some(None) => wanted.add(Wanted::whole()),
            None => {}
        }
    }

    /// The caller must check the budget afterwards: an optional attribute hides that it is spent.
    pub(crate) fn attributes(&self, input: &Input) -> Result<Attributes, String> {
        let mut values = Attributes::new();
        for (Attribute { name, optional, .. }, expression) in &self.attributes {
            match expression.evaluate(input) {
                Ok(Value::Null) | Err(_) if *optional => {}
                Ok(value) => _ = values.insert(name.clone(), value),
                Err(error) => {
                    return Err(format!(
                        "attribute {name:?}: {error}; correct its path or make it optional"
                    ));
                }
            }
        }
        if let Some((resource, removals)) = &self.resource {
            let pruned = input.pruned(resource.sections.as_deref(), removals).map_err(|error| {
                format!("the whole resource: {error}; correct spec.export.prune")
            })?;
            values.insert(resource.name.clone(), pruned);
        }
        values.values_mut().for_each(|value| redact(value, &self.scrub_keys));
        Ok(values)
    }
}

/// An object that came by reference or from a file must give the same row as one from the bus.
pub(crate) fn as_on_the_bus(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object
}
