//! Reads a request's body, in JSON or in XML, as leniently as Hadoop does: a number may be quoted, and a list
//! of one item may be just that item. Any other value of the wrong type is refused, with its name.

use std::str::FromStr;

use mohair_web::{Error, Request, StatusCode};
use roxmltree::{Document, Node};
use serde_json::{Map, Value};

pub struct Body {
    root: Value,
    is_xml: bool,
}

/// An [`Input`] that is known to hold named fields, or nothing. Only an object's fields can be reached.
pub struct Object<'a>(Input<'a>);

/// A place in a body, which may be empty. It knows its path, so that an error can name it.
#[derive(Clone)]
pub struct Input<'a> {
    value: &'a Value,
    path: String,
    /// In XML an object without fields looks like empty text.
    is_xml: bool,
}

pub async fn read(request: &mut Request) -> Result<Body, Error> {
    let kind = request.header("content-type").and_then(|header| header.split(';').next()).unwrap_or_default();
    let is_xml = match &*kind.trim().to_ascii_lowercase() {
        "application/json" => false,
        "application/xml" | "text/xml" => true,
        _ => {
            let message = format!("Send Content-Type: application/json or application/xml, not {kind:?}");
            return Err(Error::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, message));
        }
    };
    let body = request.read_body().await?;
    let parse = if is_xml { from_xml } else { from_json };
    match str::from_utf8(&body).map_err(|error| error.to_string()).and_then(parse) {
        Ok(root) => Ok(Body { root, is_xml }),
        Err(problem) => Err(Error::bad_request(format!("The request's body cannot be read: {problem}"))),
    }
}

fn from_json(text: &str) -> Result<Value, String> {
    serde_json::from_str(text).map_err(|error| error.to_string())
}

fn from_xml(text: &str) -> Result<Value, String> {
    mohair_conf::bound_xml(text)?;
    from_element(Document::parse(text).map_err(|error| error.to_string())?.root_element())
}

fn from_element(element: Node) -> Result<Value, String> {
    let text: String = element.children().filter(Node::is_text).filter_map(|child| child.text()).collect();
    if element.first_element_child().is_none() {
        return Ok(text.into());
    }
    if !text.trim().is_empty() {
        return Err(format!("{} has both text and elements", element.tag_name().name()));
    }
    let mut fields = Map::new();
    for child in element.children().filter(Node::is_element) {
        if let Value::Array(items) = fields.entry(child.tag_name().name()).or_insert(Value::Array(Vec::new()))
        {
            items.push(from_element(child)?);
        }
    }
    Ok(fields.into())
}

impl Body {
    pub fn fields(&self) -> Result<Object<'_>, Error> {
        Input { value: &self.root, path: String::new(), is_xml: self.is_xml }.object()
    }
}

impl<'a> Object<'a> {
    pub fn at(&self, name: &str) -> Input<'a> {
        let Input { path, is_xml, .. } = &self.0;
        let value = &self.0.single()[name];
        let separator = if path.is_empty() { "" } else { "." };
        Input { value, path: format!("{path}{separator}{name}"), is_xml: *is_xml }
    }
}

impl<'a> Input<'a> {
    /// An object that is absent has no fields.
    pub fn object(&self) -> Result<Object<'a>, Error> {
        match self.single() {
            Value::Null | Value::Object(_) => {}
            Value::String(text) if self.is_xml && text.trim().is_empty() => {}
            _ if self.is_xml => return Err(self.invalid("must appear once, and hold elements, not text")),
            _ => return Err(self.invalid("must be an object, such as {\"name\": value}")),
        }
        Ok(Object(self.clone()))
    }

    fn items(&self) -> Vec<Self> {
        let items = match self.value {
            Value::Null => &[],
            Value::Array(items) => &items[..],
            item => std::slice::from_ref(item),
        };
        let item =
            |(index, value)| Self { value, path: format!("{}[{index}]", self.path), is_xml: self.is_xml };
        items.iter().enumerate().map(item).collect()
    }

    /// Reads a Java map, which is written as `{"entry": [{"key": ..., "value": ...}]}`.
    pub fn entries<T>(&self, read: impl Fn(String, &Self) -> Result<T, Error>) -> Result<Vec<T>, Error> {
        let entry = |entry: &Self| {
            let entry = entry.object()?;
            read(entry.at("key").required(Self::text)?, &entry.at("value"))
        };
        self.list("entry")?.iter().map(entry).collect()
    }

    /// The items of a list that is wrapped as `{"name": [...]}`. Any other shape is refused, not dropped.
    pub fn list(&self, name: &str) -> Result<Vec<Self>, Error> {
        match self.single() {
            Value::Null => Ok(Vec::new()),
            Value::String(text) if text.trim().is_empty() => Ok(Vec::new()),
            Value::Object(fields) if fields.keys().all(|key| key == name) => {
                Ok(self.object()?.at(name).items())
            }
            _ => Err(self.invalid(&format!("must have the form {{\"{name}\": [...]}}"))),
        }
    }

    pub fn is_present(&self) -> bool {
        !self.value.is_null()
    }

    pub fn text(&self) -> Result<Option<String>, Error> {
        match self.single() {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone())),
            Value::Array(_) | Value::Object(_) => Err(self.invalid("must be a single value")),
            other => Ok(Some(other.to_string())),
        }
    }

    pub fn parsed<T: FromStr<Err: ToString>>(&self) -> Result<Option<T>, Error> {
        let invalid = |error: T::Err| self.invalid(&format!("cannot be read: {}", error.to_string()));
        self.text()?.map(|text| text.trim().parse().map_err(invalid)).transpose()
    }

    /// 1 and 0 also mean true and false, as in XML Schema, which Hadoop follows even in JSON.
    pub fn flag(&self) -> Result<Option<bool>, Error> {
        match self.text()?.as_deref().map(str::trim) {
            None => Ok(None),
            Some("true" | "1") => Ok(Some(true)),
            Some("false" | "0") => Ok(Some(false)),
            Some(_) => Err(self.invalid("must be true or false")),
        }
    }

    pub fn required<T>(&self, read: impl Fn(&Self) -> Result<Option<T>, Error>) -> Result<T, Error> {
        read(self)?.ok_or_else(|| self.invalid("is missing"))
    }

    pub fn invalid(&self, problem: &str) -> Error {
        let place = if self.path.is_empty() { "The request's body" } else { &self.path };
        Error::bad_request(format!("{place} {problem}"))
    }

    fn single(&self) -> &'a Value {
        match self.value.as_array().map(Vec::as_slice) {
            Some([only]) => only,
            _ => self.value,
        }
    }
}
