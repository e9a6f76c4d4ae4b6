//! serde_json's serializers with two changes: NaN and infinity are errors, where they would quietly become
//! `null`, and long strings are not escaped a byte at a time, which is slow in WebAssembly.

use std::cell::RefCell;
use std::io;

use serde::ser::{self, Error as _, Serialize, Serializer};
use serde_json::Value;

/// Below this, serde_json is as quick.
const LONG_STRING: usize = 256;

pub(super) fn to_value<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<Value> {
    serde_json::to_value(Strict(value, None))
}

pub(super) fn to_string<T: Serialize + ?Sized>(value: &T) -> serde_json::Result<String> {
    let output = Output(RefCell::new(Vec::with_capacity(128)));
    serde_json::to_writer(&output, &Strict(value, Some(&output)))?;
    String::from_utf8(output.0.into_inner()).map_err(serde_json::Error::custom)
}

struct Output(RefCell<Vec<u8>>);

impl io::Write for &Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.0.borrow_mut().extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Output {
    /// Puts `text` in place of the empty string that serde_json has written from `start` on. For a raw value it
    /// wrote nothing, since that is JSON already.
    fn fill_in(&self, start: usize, text: &str) {
        let mut output = self.0.borrow_mut();
        if output.len() == start {
            return output.extend_from_slice(text.as_bytes());
        }
        output.pop();
        // With room for what usually follows, so that the text is not moved again.
        output.reserve(text.len() + LONG_STRING);
        json_escape::escape_str(text).for_each(|part| output.extend_from_slice(part.as_bytes()));
        output.push(b'"');
    }
}

/// A value, a serializer or a part of one, and where the text goes if it is text that is being made.
struct Strict<'a, T>(T, Option<&'a Output>);

impl<T: Serialize + ?Sized> Serialize for Strict<'_, &T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.serialize(Strict(serializer, self.1))
    }
}

/// Methods that only pass their arguments on.
macro_rules! forward {
    ($($method:ident($($name:ident: $kind:ty),*))*) => {
        $(fn $method(self, $($name: $kind),*) -> Result<S::Ok, S::Error> { self.0.$method($($name),*) })*
    };
}

/// Methods that begin a value of several parts.
macro_rules! begin {
    ($($method:ident($($name:ident: $kind:ty),*) -> $parts:ident)*) => {$(
        type $parts = Strict<'a, S::$parts>;

        fn $method(self, $($name: $kind),*) -> Result<Self::$parts, S::Error> {
            self.0.$method($($name),*).map(|parts| Strict(parts, self.1))
        }
    )*};
}

/// Methods that take a value inside this one.
macro_rules! descend {
    ($receiver:ty => $done:ty; $($method:ident($($name:ident: $kind:ty),*))*) => {$(
        fn $method<T: Serialize + ?Sized>(self: $receiver, $($name: $kind,)* value: &T) -> Result<$done, S::Error> {
            self.0.$method($($name,)* &Strict(value, self.1))
        }
    )*};
}

type Name = &'static str;

fn finite<E: ser::Error>(number: f64) -> Result<(), E> {
    if number.is_finite() { Ok(()) } else { Err(E::custom("JSON cannot hold NaN or Infinity")) }
}

impl<'a, S: Serializer> Serializer for Strict<'a, S> {
    type Ok = S::Ok;
    type Error = S::Error;

    fn serialize_f64(self, number: f64) -> Result<S::Ok, S::Error> {
        finite(number).and_then(|()| self.0.serialize_f64(number))
    }

    fn serialize_f32(self, number: f32) -> Result<S::Ok, S::Error> {
        finite(number.into()).and_then(|()| self.0.serialize_f32(number))
    }

    fn serialize_str(self, text: &str) -> Result<S::Ok, S::Error> {
        let Some(output) = self.1.filter(|_| text.len() >= LONG_STRING) else {
            return self.0.serialize_str(text);
        };
        let start = output.0.borrow().len();
        self.0.serialize_str("").inspect(|_| output.fill_in(start, text))
    }

    forward! {
        serialize_i8(it: i8) serialize_i16(it: i16) serialize_i32(it: i32) serialize_i64(it: i64)
        serialize_u8(it: u8) serialize_u16(it: u16) serialize_u32(it: u32) serialize_u64(it: u64)
        serialize_i128(it: i128) serialize_u128(it: u128)
        serialize_bool(it: bool) serialize_char(it: char) serialize_bytes(it: &[u8])
        serialize_none() serialize_unit() serialize_unit_struct(name: Name)
        serialize_unit_variant(name: Name, index: u32, variant: Name)
    }

    begin! {
        serialize_seq(length: Option<usize>) -> SerializeSeq
        serialize_map(length: Option<usize>) -> SerializeMap
        serialize_tuple(length: usize) -> SerializeTuple
        serialize_struct(name: Name, length: usize) -> SerializeStruct
        serialize_tuple_struct(name: Name, length: usize) -> SerializeTupleStruct
        serialize_tuple_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeTupleVariant
        serialize_struct_variant(name: Name, index: u32, variant: Name, length: usize) -> SerializeStructVariant
    }

    descend! { Self => S::Ok;
        serialize_some() serialize_newtype_struct(name: Name)
        serialize_newtype_variant(name: Name, index: u32, variant: Name)
    }
}

macro_rules! parts {
    ($($parts:ident { $($methods:tt)* })*) => {
        $(impl<S: ser::$parts> ser::$parts for Strict<'_, S> {
            type Ok = S::Ok;
            type Error = S::Error;

            descend! { &mut Self => (); $($methods)* }
            forward! { end() }
        })*
    };
}

parts! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(name: Name) }
    SerializeStructVariant { serialize_field(name: Name) }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::value::to_raw_value;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn strings_of_any_length_are_written_as_serde_json_writes_them(text in r#"[\x00-\x7fé島😀]{0,400}"#, float in -1e30..1e30f32) {
            let value = (&text, BTreeMap::from([(&text, Some(&text))]), to_raw_value(&[&text]).unwrap(), float);
            prop_assert_eq!(to_string(&value).unwrap(), serde_json::to_string(&value).unwrap());
            prop_assert_eq!(to_value(&value).unwrap(), serde_json::to_value(&value).unwrap());
        }
    }
}
