//! One description of a reply, written as Hadoop's JSON or as its XML.

use std::fmt::{self, Write};
use std::sync::Arc;

use mohair_model::{ApplicationId, AttemptId, ContainerId, NodeId};

use crate::{Escaped, Response, respond};

/// Named values, in order. Build them with [`fields!`](crate::fields).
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

/// `fields! { "name": value, ... }`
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
    &str, &String, &Arc<str>, ApplicationId, AttemptId, ContainerId, &NodeId => |it| Value::Text(it.to_string());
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
    /// `{"root": {...}}`, or `<root>...</root>`.
    pub fn wrapped(self, root: &'static str, fields: Fields) -> Response {
        match self {
            Self::Json => self.bare(root, Fields(vec![(root, fields.into())])),
            Self::Xml => self.bare(root, fields),
        }
    }

    /// The same for the replies whose JSON has no root.
    pub fn bare(self, root: &str, fields: Fields) -> Response {
        match self {
            Self::Json => self.respond(Json(&fields.into()).to_string()),
            Self::Xml => self.respond(Xml(root, &fields.into()).to_string()),
        }
    }

    /// Like [`wrapped`](Self::wrapped) around one list, but with only one of its items in memory at a time.
    pub fn list(self, root: &str, name: &str, items: impl IntoIterator<Item = Fields>) -> Response {
        let mut items = items.into_iter().map(Value::Object).peekable();
        let (mut text, end) = match self {
            Self::Json if items.peek().is_none() => (format!(r#"{{"{root}":{{"#), "}}".to_owned()),
            Self::Json => (format!(r#"{{"{root}":{{"{name}":["#), "]}}".to_owned()),
            Self::Xml => (format!("<{root}>"), format!("</{root}>")),
        };
        for (index, item) in items.enumerate() {
            let comma = if index == 0 { "" } else { "," };
            let _ = match self {
                Self::Json => write!(text, "{comma}{}", Json(&item)),
                Self::Xml => write!(text, "{}", Xml(name, &item)),
            };
        }
        self.respond(text + &end)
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

struct Json<'a>(&'a Value);

impl fmt::Display for Json<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { "," };
        match self.0 {
            Value::Absent => f.write_str("null"),
            Value::Flag(flag) => write!(f, "{flag}"),
            Value::Integer(number) => write!(f, "{number}"),
            // JSON has no word for infinity.
            Value::Float(number) => write!(f, "{:?}", if number.is_finite() { *number } else { 0.0 }),
            Value::Text(text) => f.write_str(&serde_json::to_string(text).map_err(|_| fmt::Error)?),
            Value::Subclass(name) => write!(f, "\"{name}\""),
            Value::List(items) => {
                f.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    write!(f, "{}{}", comma(index), Json(item))?;
                }
                f.write_char(']')
            }
            Value::Object(fields) => {
                f.write_char('{')?;
                for (index, (name, value)) in fields.present().enumerate() {
                    write!(f, "{}\"{name}\":{}", comma(index), Json(value))?;
                }
                f.write_char('}')
            }
        }
    }
}

/// An element's name and its value.
struct Xml<'a>(&'a str, &'a Value);

impl fmt::Display for Xml<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(name, value) = *self;
        match value {
            Value::Absent | Value::Subclass(_) => Ok(()),
            Value::Flag(_) | Value::Integer(_) | Value::Float(_) => {
                write!(f, "<{name}>{}</{name}>", Json(value))
            }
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
            Json(&value).to_string(),
            r#"{"name":"<a href=\"x\">&\u001b","n":[1,2],"inner":{"share":50.0,"broken":0.0}}"#
        );
        assert_eq!(
            Xml("app", &value).to_string(),
            "<app><name>&lt;a href=&#34;x&#34;&gt;&amp;\u{fffd}</name><n>1</n><n>2</n>\
             <inner><share>50.0</share><broken>0.0</broken></inner></app>"
        );
    }
}
