//! The queries of Hadoop's `/jmx`, and the form of its answers.

use mohair_web::{Error, Request, Response, StatusCode, respond};
use serde_json::Value;

const DOMAIN: &str = "Hadoop";
const QUERY_BYTES_MAX: usize = 4096;

#[derive(Debug)]
pub struct Bean {
    /// The part of the bean's name after `name=`, such as `QueueMetrics,q0=root`.
    pub name: String,
    pub attributes: Vec<(String, Value)>,
}

/// A pattern in the syntax of Java's `ObjectName`, and the one attribute that is wanted, if only one is.
#[derive(Debug)]
pub struct JmxQuery {
    domain: String,
    properties: Vec<(String, String)>,
    /// Whether the pattern ends in `*`, so that a bean may have further properties.
    is_open: bool,
    attribute: Option<String>,
}

impl JmxQuery {
    pub fn of(request: &Request) -> Result<Self, Error> {
        let (text, query) = match (request.param("get"), request.param("qry")) {
            (Some(text), _) => {
                let parts = text.split_once("::");
                (text.clone(), parts.and_then(|(pattern, attribute)| Self::parse(pattern, Some(attribute))))
            }
            (None, text) => {
                (text.clone().unwrap_or_default(), Self::parse(text.as_deref().unwrap_or("*:*"), None))
            }
        };
        query.ok_or_else(|| {
            Error::bad_request(format!(
                "{text:?} names no beans. Write qry=Hadoop:name=QueueMetrics,* or \
                 get=Hadoop:service=ResourceManager,name=ClusterMetrics::NumActiveNMs"
            ))
        })
    }

    fn parse(pattern: &str, attribute: Option<&str>) -> Option<Self> {
        let (domain, list) = pattern.split_once(':').filter(|_| pattern.len() <= QUERY_BYTES_MAX)?;
        let named = list.split(',').filter(|&part| part != "*");
        let properties =
            named.map(|part| part.split_once('=').map(|(key, value)| (key.into(), value.into())));
        Some(Self {
            domain: domain.to_owned(),
            properties: properties.collect::<Option<_>>()?,
            is_open: list.split(',').any(|part| part == "*"),
            attribute: attribute.map(str::to_owned),
        })
    }

    pub fn wants(&self, name: &str) -> bool {
        let all = properties_of(name);
        let own: Vec<_> = all.split(',').filter_map(|part| part.split_once('=')).collect();
        let has = |(key, pattern): &(String, String)| {
            own.iter().any(|(name, value)| name == key && glob_matches(pattern, value))
        };
        glob_matches(&self.domain, DOMAIN)
            && (self.is_open || own.len() == self.properties.len())
            && self.properties.iter().all(has)
    }

    /// The layout is exactly Hadoop's, because scripts read it with grep.
    pub fn answer(&self, beans: &[Bean]) -> Response {
        let mut objects = Vec::new();
        let mut status = StatusCode::OK;
        for Bean { name, attributes } in beans.iter().filter(|bean| self.wants(&bean.name)) {
            let line = |key: &str, value: &Value| format!("    {} : {value}", Value::from(key));
            let full_name = format!("{DOMAIN}:{}", properties_of(name));
            let mut lines = vec![line("name", &full_name.into()), line("modelerType", &name.as_str().into())];
            let wanted = attributes
                .iter()
                .filter(|(key, _)| self.attribute.as_ref().is_none_or(|wanted| wanted == key));
            lines.extend(wanted.map(|(key, value)| line(key, value)));
            if let (Some(attribute), 2) = (&self.attribute, lines.len()) {
                let message = format!("This bean has no attribute {attribute}");
                lines.extend([line("result", &"ERROR".into()), line("message", &message.into())]);
                status = StatusCode::NOT_FOUND;
            }
            objects.push(format!(" {{\n{}\n  }}", lines.join(",\n")));
        }
        let text = format!("{{\n  \"beans\" : [{} ]\n}}", objects.join(","));
        let mut response = respond("application/json; charset=utf8", text);
        *response.status_mut() = status;
        response
    }
}

fn properties_of(name: &str) -> String {
    format!("service=ResourceManager,name={name}")
}

/// `*` stands for any text, and `?` for one character.
fn glob_matches(pattern: &str, text: &str) -> bool {
    let pattern: Vec<_> = pattern.chars().collect();
    let text: Vec<_> = text.chars().collect();
    let mut at = 0;
    let mut read = 0;
    // Where to resume in the pattern and the text if the latest `*` has to take one more character.
    let mut last_star = None;
    while read < text.len() {
        match (pattern.get(at), last_star) {
            (Some('*'), _) => {
                at += 1;
                last_star = Some((at, read));
            }
            (Some(&wanted), _) if wanted == '?' || wanted == text[read] => {
                at += 1;
                read += 1;
            }
            (_, Some((after_star, taken))) => {
                at = after_star;
                read = taken + 1;
                last_star = Some((at, read));
            }
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(|&c| c == '*')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_choose_beans_as_in_java() {
        let names = ["ClusterMetrics", "QueueMetrics,q0=root", "QueueMetrics,q0=root,q1=etl"];
        let chosen =
            |pattern| names.map(|name| u8::from(JmxQuery::parse(pattern, None).unwrap().wants(name)));
        assert_eq!(chosen("*:*"), [1, 1, 1]);
        assert_eq!(chosen("java.lang:*"), [0, 0, 0]);
        assert_eq!(chosen("Hadoop:q0=root,name=QueueMetrics,service=ResourceManager"), [0, 1, 0]);
        assert_eq!(chosen("Hadoop:name=QueueMetrics,*"), [0, 1, 1]);
        assert_eq!(chosen("Ha?oop:service=*,name=*e*s"), [1, 0, 0]);
        assert_eq!(chosen("Hadoop:*,q1=e*"), [0, 0, 1]);
        assert!(
            ["Hadoop", "Hadoop:", "Hadoop:name"].iter().all(|text| JmxQuery::parse(text, None).is_none())
        );
    }
}
