//! What an API server, with strict validation, says to an object under a CRD's schema. Formats,
//! patterns and `x-kubernetes-validations` are not looked at.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, JSONSchemaProps, JSONSchemaPropsOrArray, JSONSchemaPropsOrBool,
};
use serde_json::{Map, Value};

/// A field, and what to do about it. No value is quoted, as it may be a password.
pub type Misfit = (String, String);

/// [`misfits`] of an object's top level and its spec, under the CRD's first version.
pub fn object_misfits(object: &mut Value, crd: &CustomResourceDefinition) -> Vec<Misfit> {
    const KNOWN: [&str; 5] = ["apiVersion", "kind", "metadata", "spec", "status"];
    let keys = object.as_object().into_iter().flat_map(Map::keys);
    let unknown = keys.filter(|it| !KNOWN.contains(&it.as_str()));
    let advice = "there is no such field; remove it, or move it into spec";
    let mut found = Vec::from_iter(unknown.map(|key| (key.clone(), advice.into())));
    let root =
        crd.spec.versions.first().and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref());
    match (object.get_mut("spec"), root.and_then(|root| root.properties.as_ref()?.get("spec"))) {
        (Some(spec), Some(schema)) => misfits("spec", spec, schema, &mut found),
        _ => found.push(("spec".into(), "it is required; set it".into())),
    }
    found
}

/// As the API server would, it also drops nulls and takes 7.0 for 7. `field` is where `value` is.
pub fn misfits(field: &str, value: &mut Value, schema: &JSONSchemaProps, found: &mut Vec<Misfit>) {
    if let Some(problem) = wrong_type(value, schema).or_else(|| out_of_range(value, schema)) {
        return found.push((field.into(), problem));
    }
    match (value, &schema.items) {
        (Value::Object(fields), _) => of_fields(field, fields, schema, found),
        (Value::Array(items), Some(JSONSchemaPropsOrArray::Schema(each))) => {
            for (index, item) in items.iter_mut().enumerate() {
                misfits(&format!("{field}[{index}]"), item, each, found);
            }
        }
        (value, _) if value.is_f64() && schema.type_.as_deref() == Some("integer") => {
            *value = value.as_f64().map(|whole| whole as i64).into();
        }
        _ => {}
    }
}

fn of_fields(
    field: &str,
    fields: &mut Map<String, Value>,
    schema: &JSONSchemaProps,
    found: &mut Vec<Misfit>,
) {
    let named = |name: &str| schema.properties.as_ref()?.get(name);
    let any = match &schema.additional_properties {
        Some(JSONSchemaPropsOrBool::Schema(each)) => Some(&**each),
        _ => None,
    };
    fields.retain(|name, value| !value.is_null() || named(name).or(any).is_none());
    for (name, value) in fields.iter_mut() {
        match (named(name), any) {
            (Some(own), _) => misfits(&format!("{field}.{name}"), value, own, found),
            (None, Some(each)) => misfits(&format!("{field}[{name}]"), value, each, found),
            _ if schema.x_kubernetes_preserve_unknown_fields == Some(true) => {}
            _ => {
                let known =
                    Vec::from_iter(schema.properties.iter().flat_map(|it| it.keys().cloned()));
                let fix = if known.is_empty() {
                    String::new()
                } else {
                    format!(", or use one of {}", known.join(", "))
                };
                found.push((
                    format!("{field}.{name}"),
                    format!("there is no such field; remove it{fix}"),
                ));
            }
        }
    }
    let is_lacking = |name: &&String| {
        !fields.contains_key(*name) && named(name).is_none_or(|it| it.default.is_none())
    };
    let lacking = schema.required.iter().flatten().filter(is_lacking);
    found.extend(lacking.map(|name| (format!("{field}.{name}"), "it is required; set it".into())));
}

fn wrong_type(value: &Value, schema: &JSONSchemaProps) -> Option<String> {
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let (fits, wanted) = match schema.type_.as_deref() {
        _ if schema.x_kubernetes_int_or_string == Some(true) => {
            (is_whole || value.is_string(), "text or a whole number")
        }
        Some("object") => (value.is_object(), "a map"),
        Some("array") => (value.is_array(), "a list"),
        Some("string") => (value.is_string(), "text, in quotes if it looks like something else"),
        Some("integer") => (is_whole, "a whole number"),
        Some("number") => (value.is_number(), "a number"),
        Some("boolean") => (value.is_boolean(), "true or false"),
        _ => return None,
    };
    (!fits).then(|| format!("give {wanted}"))
}

fn out_of_range(value: &Value, schema: &JSONSchemaProps) -> Option<String> {
    if let Some(choices) = schema.enum_.as_ref().filter(|all| all.iter().all(|it| it.0 != *value)) {
        let names =
            choices.iter().map(|it| it.0.as_str().map_or_else(|| it.0.to_string(), str::to_owned));
        return Some(format!("give one of {}", Vec::from_iter(names).join(", ")));
    }
    let counts = |least: Option<i64>, most: Option<i64>| {
        (least.map(|it| it as f64), most.map(|it| it as f64))
    };
    let (size, (least, most), unit) = match value {
        Value::Number(number) => (number.as_f64()?, (schema.minimum, schema.maximum), ""),
        Value::String(text) => (
            text.chars().count() as f64,
            counts(schema.min_length, schema.max_length),
            " characters",
        ),
        Value::Array(items) => {
            (items.len() as f64, counts(schema.min_items, schema.max_items), " items")
        }
        _ => return None,
    };
    let too_little =
        least.filter(|least| size < *least).map(|least| format!("give at least {least}{unit}"));
    too_little.or(most.filter(|most| size > *most).map(|most| format!("give at most {most}{unit}")))
}
