//! Walks and compares JSON values.

use serde_json::Value;

/// The value and all inside it, each with its JSON pointer, parents first.
pub fn all(root: &Value) -> Vec<(String, &Value)> {
    let (mut found, mut pending) = (Vec::new(), vec![(String::new(), root)]);
    while let Some((at, value)) = pending.pop() {
        let items = value.as_array().into_iter().flatten().enumerate();
        pending.extend(items.map(|(index, item)| (format!("{at}/{index}"), item)));
        let fields = value.as_object().into_iter().flatten();
        pending.extend(fields.map(|(key, field)| (pointer(&at, key), field)));
        found.push((at, value));
    }
    found
}

pub fn pointer(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

pub fn depth(value: &Value) -> usize {
    let items = value.as_array().into_iter().flatten();
    let fields = value.as_object().into_iter().flat_map(|map| map.values());
    1 + items.chain(fields).map(depth).max().unwrap_or(0)
}

/// Equal, but that a float may have become the integer that is nearest to it.
pub fn alike(a: &Value, b: &Value) -> bool {
    match (a, b) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| alike(a, b))
        }
        (Value::Object(a), Value::Object(b)) => {
            a.keys().eq(b.keys()) && a.values().zip(b.values()).all(|(a, b)| alike(a, b))
        }
        _ => a == b,
    }
}

/// JSON, but for the key that serde_json reads as something else. No row may hold that one.
pub fn parse(json: &str) -> Option<Value> {
    serde_json::from_str(json).ok().filter(|_| !json.contains("serde_json"))
}
