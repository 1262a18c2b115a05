//! Walks JSON arrays and objects a piece at a time, so that no document is held whole.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess,
    Visitor,
};

pub trait Object {
    /// Must take the value from `map`.
    fn field<'de, A: MapAccess<'de>>(&mut self, key: &str, map: &mut A) -> Result<(), A::Error>;

    /// Follows the last field.
    fn end(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

pub fn skip<'de, A: MapAccess<'de>>(map: &mut A) -> Result<(), A::Error> {
    map.next_value::<IgnoredAny>().map(drop)
}

fn custom<E: Error>(error: anyhow::Error) -> E {
    E::custom(format!("{error:#}"))
}

/// Hands an object's fields to an [`Object`].
pub struct Fields<'a, O>(pub &'a mut O);
/// The same for each object of an array.
pub struct Objects<'a, O>(pub &'a mut O);
pub struct Each<T, F>(F, PhantomData<T>);

/// Hands each element of an array to `take`.
pub fn each<T, F: FnMut(T) -> anyhow::Result<()>>(take: F) -> Each<T, F> {
    Each(take, PhantomData)
}

macro_rules! seed {
    ($method:ident, $($head:tt)+) => {
        $($head)+ {
            type Value = ();

            fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<(), D::Error> {
                input.$method(self)
            }
        }
    };
}

seed!(deserialize_map, impl<'de, O: Object> DeserializeSeed<'de> for Fields<'_, O>);
seed!(deserialize_seq, impl<'de, O: Object> DeserializeSeed<'de> for Objects<'_, O>);
seed!(deserialize_seq, impl<'de, T: DeserializeOwned, F: FnMut(T) -> anyhow::Result<()>> DeserializeSeed<'de> for Each<T, F>);

impl<'de, O: Object> Visitor<'de> for Fields<'_, O> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(key) = map.next_key::<String>()? {
            self.0.field(&key, &mut map)?;
        }
        self.0.end().map_err(custom)
    }
}

impl<'de, O: Object> Visitor<'de> for Objects<'_, O> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut array: A) -> Result<(), A::Error> {
        while array.next_element_seed(Fields(&mut *self.0))?.is_some() {}
        Ok(())
    }
}

impl<'de, T: DeserializeOwned, F: FnMut(T) -> anyhow::Result<()>> Visitor<'de> for Each<T, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut array: A) -> Result<(), A::Error> {
        while let Some(element) = array.next_element()? {
            self.0(element).map_err(custom)?;
        }
        Ok(())
    }
}
