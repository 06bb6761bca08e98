//! One description of a reply, written as Hadoop's JSON or as its XML.

use std::fmt::{self, Write};
use std::io;
use std::sync::Arc;

use mohair_model::{ApplicationId, AttemptId, ContainerId, NodeId};
use serde::{Serialize, Serializer};

use crate::{Escaped, Response, respond};

/// An object in a REST reply: named values, in order.
///
/// A handler builds it with [`fields!`](crate::fields), and makes the reply with the request's [`Format`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields(pub Vec<(&'static str, Value)>);

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// The field is left out, as Hadoop leaves out a null.
    Absent,
    Flag(bool),
    Integer(i128),
    Float(f32),
    Text(String),
    /// An array in JSON; in XML, the field's element once for each item. An empty one is left out.
    List(Vec<Value>),
    Object(Fields),
    /// The Java subclass that an object stands for: a field in JSON, and `xsi:type` in XML.
    Subclass(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Json,
    Xml,
}

/// Builds [`Fields`]: `fields! { "name": value, ... }`.
#[macro_export]
macro_rules! fields {
    ($($name:literal: $value:expr),* $(,)?) => {
        $crate::Fields(vec![$(($name, $crate::Value::from($value))),*])
    };
}

macro_rules! values {
    ($($($kind:ty),+ => $convert:expr;)*) => {
        $($(impl From<$kind> for Value {
            fn from(value: $kind) -> Self {
                let convert: fn($kind) -> Self = $convert;
                convert(value)
            }
        })+)*
    };
}

values! {
    bool => Value::Flag;
    f32 => Value::Float;
    String => Value::Text;
    Fields => Value::Object;
    i32, i64, u32, u64, usize => |number| Value::Integer(number as i128);
    &str, &String, &Arc<str>, ApplicationId, AttemptId, ContainerId, &NodeId => |text| Value::Text(text.to_string());
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

impl Value {
    pub fn list(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::List(items.into_iter().map(Into::into).collect())
    }
}

impl Fields {
    #[must_use]
    pub fn and(mut self, more: Self) -> Self {
        self.0.extend(more.0);
        self
    }

    fn present(&self) -> impl Iterator<Item = &(&'static str, Value)> {
        self.0.iter().filter(|(_, value)| match value {
            Value::List(items) => !items.is_empty(),
            other => *other != Value::Absent,
        })
    }
}

impl Format {
    /// Makes the reply `{"root": {...}}`, or `<root>...</root>`.
    pub fn wrapped(self, root: &'static str, fields: Fields) -> Response {
        match self {
            Self::Json => self.bare(root, Fields(vec![(root, fields.into())])),
            Self::Xml => self.bare(root, fields),
        }
    }

    /// Makes the reply `{...}`, or `<root>...</root>`. Some of Hadoop's replies have a root only in XML.
    pub fn bare(self, root: &str, fields: Fields) -> Response {
        match self {
            Self::Json => self.respond(json(&fields)),
            Self::Xml => self.respond(Xml(root, &fields.into()).to_string()),
        }
    }

    /// Like [`wrapped`](Self::wrapped) around one list, but with only one of its items in memory at a time.
    pub fn list(self, root: &str, name: &str, items: impl IntoIterator<Item = Fields>) -> Response {
        let mut items = items.into_iter().peekable();
        self.respond(match self {
            Self::Json if items.peek().is_none() => format!(r#"{{"{root}":{{}}}}"#),
            Self::Json => {
                let mut text = format!(r#"{{"{root}":{{"{name}":["#);
                text.extend(items.map(|item| json(&item) + ","));
                text.pop();
                text + "]}}"
            }
            Self::Xml => {
                let mut text = format!("<{root}>");
                for item in items {
                    let _ = write!(text, "{}", Xml(name, &item.into()));
                }
                text + &format!("</{root}>")
            }
        })
    }

    fn respond(self, mut text: String) -> Response {
        match self {
            Self::Json => respond("application/json; charset=utf-8", text),
            Self::Xml => {
                text.insert_str(0, r#"<?xml version="1.0" encoding="UTF-8" standalone="yes"?>"#);
                respond("application/xml; charset=utf-8", text)
            }
        }
    }
}

impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.present().map(|(name, value)| (name, value)))
    }
}

impl Serialize for Value {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Absent => serializer.serialize_none(),
            Self::Flag(flag) => flag.serialize(serializer),
            Self::Integer(number) => number.serialize(serializer),
            Self::Float(number) => finite(*number).serialize(serializer),
            Self::Text(text) => text.serialize(serializer),
            Self::Subclass(name) => name.serialize(serializer),
            Self::List(items) => items.serialize(serializer),
            Self::Object(fields) => fields.serialize(serializer),
        }
    }
}

/// Makes JSON spell floats as the XML does. The default differs in when it uses an exponent.
struct SameFloatsAsXml;

impl serde_json::ser::Formatter for SameFloatsAsXml {
    fn write_f32<W: ?Sized + io::Write>(&mut self, writer: &mut W, number: f32) -> io::Result<()> {
        write!(writer, "{number:?}")
    }
}

/// JSON cannot express infinity or NaN, so those become zero.
fn finite(number: f32) -> f32 {
    if number.is_finite() { number } else { 0.0 }
}

fn json(value: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    let mut serializer = serde_json::Serializer::with_formatter(&mut bytes, SameFloatsAsXml);
    value.serialize(&mut serializer).expect("fields have only text for names");
    String::from_utf8(bytes).expect("JSON is UTF-8")
}

/// Displays as an XML element with this name and value.
struct Xml<'a>(&'a str, &'a Value);

impl fmt::Display for Xml<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(name, value) = *self;
        match value {
            Value::Absent | Value::Subclass(_) => Ok(()),
            Value::Flag(flag) => write!(f, "<{name}>{flag}</{name}>"),
            Value::Integer(number) => write!(f, "<{name}>{number}</{name}>"),
            Value::Float(number) => write!(f, "<{name}>{:?}</{name}>", finite(*number)),
            Value::Text(text) => write!(f, "<{name}>{}</{name}>", Escaped(text)),
            Value::List(items) => items.iter().try_for_each(|item| Xml(name, item).fmt(f)),
            Value::Object(fields) => {
                write!(f, "<{name}")?;
                if let Some((_, Value::Subclass(class))) = fields.0.first() {
                    write!(
                        f,
                        r#" xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:type="{class}""#
                    )?;
                }
                f.write_char('>')?;
                fields.0.iter().try_for_each(|(name, value)| Xml(name, value).fmt(f))?;
                write!(f, "</{name}>")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_keep_the_order_leave_out_what_is_absent_and_escape_text() {
        let value = Value::from(fields! {
            "name": "<a href=\"x\">&\x1b",
            "gone": None::<i32>,
            "none": Value::List(Vec::new()),
            "n": Value::list([1, 2]),
            "inner": fields! { "share": 50.0, "broken": f32::NAN },
        });
        assert_eq!(
            json(&value),
            r#"{"name":"<a href=\"x\">&\u001b","n":[1,2],"inner":{"share":50.0,"broken":0.0}}"#
        );
        assert_eq!(
            Xml("app", &value).to_string(),
            "<app><name>&lt;a href=&#34;x&#34;&gt;&amp;\u{fffd}</name><n>1</n><n>2</n>\
             <inner><share>50.0</share><broken>0.0</broken></inner></app>"
        );
    }

    #[test]
    fn numbers_are_spelled_alike_in_both_forms() {
        let numbers = fields! { "tiny": 1e-5, "huge": 1e15, "widest": u64::MAX };
        assert_eq!(
            json(&numbers),
            r#"{"tiny":1e-5,"huge":1000000000000000.0,"widest":18446744073709551615}"#
        );
        assert_eq!(
            Xml("n", &numbers.into()).to_string(),
            "<n><tiny>1e-5</tiny><huge>1000000000000000.0</huge><widest>18446744073709551615</widest></n>"
        );
    }
}
