//! The keys and the kinds of value in an object. Most objects have the shape of an earlier one, and say nothing new of types.

use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use super::numbers::Size;

/// Appends a value's shape, as bytes that are equal only for equal shapes.
struct Shape<'a>(&'a mut Vec<u8>);

impl Shape<'_> {
    fn is<E>(self, kind: u8) -> Result<(), E> {
        self.0.push(kind);
        Ok(())
    }

    fn number<E>(self, kind: u8, value: f64) -> Result<(), E> {
        self.0.push(kind);
        self.is(Size::of(value) as u8)
    }
}

impl<'de> DeserializeSeed<'de> for Shape<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Shape<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.is(b'0')
    }

    fn visit_bool<E: Error>(self, _: bool) -> Result<(), E> {
        self.is(b'b')
    }

    fn visit_i64<E: Error>(self, value: i64) -> Result<(), E> {
        self.number(b'i', value as f64)
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<(), E> {
        self.number(if i64::try_from(value).is_ok() { b'i' } else { b'f' }, value as f64)
    }

    fn visit_f64<E: Error>(self, value: f64) -> Result<(), E> {
        self.number(b'f', value)
    }

    fn visit_str<E: Error>(self, _: &str) -> Result<(), E> {
        self.is(b's')
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<(), A::Error> {
        self.0.push(b'[');
        while elements.next_element_seed(Shape(self.0))?.is_some() {}
        self.is(b']')
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        self.0.push(b'{');
        while members.next_key_seed(Key(self.0))?.is_some() {
            members.next_value_seed(Shape(self.0))?;
        }
        self.is(b'}')
    }
}

/// Appends a key between two bytes that no UTF-8 has.
struct Key<'a>(&'a mut Vec<u8>);

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<(), E> {
        self.0.push(0xff);
        self.0.extend_from_slice(key.as_bytes());
        Shape(self.0).is(0xff)
    }
}

/// That of a whole row.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct RowShape(Vec<u8>);

impl<'de> serde::Deserialize<'de> for RowShape {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::with_capacity(256)))
    }
}

impl<'de> Visitor<'de> for RowShape {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object for each row, as in {\"id\": 1}")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, members: A) -> Result<Self, A::Error> {
        Shape(&mut self.0).visit_map(members).map(|()| self)
    }
}
