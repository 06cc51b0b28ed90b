//! Parses JSON, and builds only what is wanted of it.

use std::fmt;

use serde::de::{Deserialize, DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::Wanted;

impl Wanted {
    /// As `serde_json::from_str`, errors included, but maps lack the fields that are not wanted.
    pub fn read(&self, json: &str) -> serde_json::Result<Value> {
        let mut parser = serde_json::Deserializer::from_str(json);
        let value = Part(self).deserialize(&mut parser)?;
        parser.end().map(|()| value)
    }
}

macro_rules! visit_scalars {
    ($make:expr) => {
        visit_scalars!($make; visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok($make(()))
        }

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("any JSON value")
        }
    };
    ($make:expr; $($name:ident($of:ty)),*) => {
        $(fn $name<E>(self, value: $of) -> Result<Self::Value, E> {
            Ok($make(value))
        })*
    };
}

struct Part<'a>(&'a Wanted);

impl<'de> DeserializeSeed<'de> for Part<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Value, D::Error> {
        if self.0.is_whole { Value::deserialize(parser) } else { parser.deserialize_any(self) }
    }
}

impl<'de> Visitor<'de> for Part<'_> {
    type Value = Value;

    visit_scalars!(Value::from);

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        let mut list = Vec::new();
        while let Some(item) = items.next_element_seed(Part(self.0))? {
            list.push(item);
        }
        Ok(Value::Array(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(field) = entries.next_key_seed(FieldOf(self.0))? {
            match field {
                Some((key, it)) => _ = map.insert(key.clone(), entries.next_value_seed(Part(it))?),
                None => entries.next_value_seed(Skip)?,
            }
        }
        Ok(Value::Object(map))
    }
}

/// Looks a key up without copying it.
struct FieldOf<'a>(&'a Wanted);

impl<'de, 'a> DeserializeSeed<'de> for FieldOf<'a> {
    type Value = Option<(&'a String, &'a Wanted)>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl<'a> Visitor<'_> for FieldOf<'a> {
    type Value = Option<(&'a String, &'a Wanted)>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E>(self, key: &str) -> Result<Self::Value, E> {
        Ok(self.0.fields.get_key_value(key))
    }
}

/// Serde's `IgnoredAny` checks neither depth, nor numbers, nor escapes. With it, whether an object
/// can be read would depend on what other Targets want of it.
struct Skip;

impl<'de> DeserializeSeed<'de> for Skip {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<(), D::Error> {
        parser.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Skip {
    type Value = ();

    visit_scalars!(|_| ());

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(Self)?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while entries.next_entry_seed(Self, Self)?.is_some() {}
        Ok(())
    }
}
