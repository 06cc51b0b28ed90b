//! What a user does in the one namespace.

use serde_json::Value;

use crate::{api::Key, world::World};

pub fn key(kind: &str, name: &str) -> Key {
    Key::new(kind, "shop", name)
}

pub fn apply(world: &mut World, kind: &str, name: &str, value: Value) {
    world.note(|| format!("USER applies {kind} {name}"));
    _ = world.api.apply(key(kind, name), value);
}

pub fn delete(world: &mut World, kind: &str, name: &str) {
    world.note(|| format!("USER deletes {kind} {name}"));
    _ = world.api.delete(&key(kind, name), &Value::Null);
}
