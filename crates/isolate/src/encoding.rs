//! How container ids, usage and byte strings are written in the launcher's JSON.
//!
//! Arguments, variables and file contents are bytes that are nearly always UTF-8. They are written as a
//! string where possible, because serde's list of numbers is slow to write and to read.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use mohair_model::{ContainerId, Usage};
use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

struct Text<T>(T);

impl Serialize for Text<&[u8]> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.serialize_bytes(self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Text<Vec<u8>> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(StringOrBytes).map(Text)
    }
}

struct StringOrBytes;

impl<'de> Visitor<'de> for StringOrBytes {
    type Value = Vec<u8>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string or a list of bytes")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Vec<u8>, E> {
        Ok(text.into())
    }

    fn visit_seq<A: serde::de::SeqAccess<'de>>(self, mut bytes: A) -> Result<Vec<u8>, A::Error> {
        std::iter::from_fn(|| bytes.next_element().transpose()).collect::<Result<Vec<u8>, _>>()
    }
}

fn os_string(Text(bytes): Text<Vec<u8>>) -> OsString {
    OsString::from_vec(bytes)
}

pub mod bytes {
    use super::*;

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        Text(bytes).serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        Text::deserialize(deserializer).map(|text| text.0)
    }
}

pub mod words {
    use super::*;

    pub fn serialize<S: Serializer>(words: &[OsString], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(words.iter().map(|word| Text(word.as_bytes())))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<OsString>, D::Error> {
        Ok(Vec::deserialize(deserializer)?.into_iter().map(os_string).collect())
    }
}

pub mod variables {
    use super::*;

    type Variable = (OsString, OsString);

    pub fn serialize<S: Serializer>(pairs: &[Variable], serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_seq(pairs.iter().map(|(name, value)| (Text(name.as_bytes()), Text(value.as_bytes()))))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Variable>, D::Error> {
        Ok(Vec::deserialize(deserializer)?
            .into_iter()
            .map(|(name, value)| (os_string(name), os_string(value)))
            .collect())
    }
}

/// The stored and sent form of [`Usage`].
#[derive(Serialize, Deserialize)]
#[serde(remote = "Usage")]
pub struct UsageFields {
    cpu_ms: u64,
    throttled_ms: u64,
    memory_bytes: u64,
    peak_memory_bytes: u64,
}

/// A container id in its usual text form.
pub mod id_text {
    use serde::{Deserializer, Serializer, de};

    use super::{ContainerId, Deserialize};

    pub fn serialize<S: Serializer>(id: &ContainerId, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(id)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ContainerId, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
