//! The `<configuration>` format, by the rules of Hadoop's `Configuration` class.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::sync::Arc;

use mohair_model::{Origin, Source, Sourced};

use crate::finding::{Finding, Findings, Severity, quoted};
use crate::keys;
use crate::xml::{self, Element};

/// The values as written, by the current name of their key. Each origin keeps the name that its file used.
pub(crate) type Entries = BTreeMap<Arc<str>, Sourced<Arc<str>>>;

/// The properties that a series of files has set. Each call of [`Self::read`] adds one file.
#[derive(Clone, Debug, Default)]
pub(crate) struct Properties {
    pub entries: Entries,
    finals: HashMap<Arc<str>, Source>,
    pub blanks: Vec<Origin>,
    pub findings: Findings,
}

impl Properties {
    /// Lays the file, if there is one, over the earlier ones.
    pub fn read(&mut self, path: &Path) {
        if let Some(Some(root)) = self.findings.keep(xml::read(path)) {
            self.collect(&root);
        }
    }

    /// Collects the properties beneath `element`. Hadoop accepts a `<property>` at any depth, under any root.
    fn collect(&mut self, element: &Element) {
        match element.name.as_str() {
            "property" => return self.property(element),
            "configuration" => {}
            "name" | "value" | "final" | "description" => self.warn_stray(element, "outside a <property>"),
            _ => self.warn_stray(element, "where <configuration> or <property> is expected"),
        }
        let is_container = element.name == "configuration";
        for child in &element.children {
            if is_container || !child.children.is_empty() || child.name == "property" {
                self.collect(child);
            }
        }
    }

    fn warn_stray(&mut self, element: &Element, location: &str) {
        let name = quoted(&element.name);
        let fix = "write each setting as <property><name>KEY</name><value>VALUE</value></property>";
        let finding =
            Finding::at(element.source.clone(), format!("element {name} has no meaning {location}"), fix);
        self.findings.push(finding.with_severity(Severity::Warning));
    }

    fn property(&mut self, property: &Element) {
        let field = |name| {
            let child = property.children.iter().rfind(|child| child.name == name && !child.text.is_empty());
            let attribute = property.attribute(name).map(|text| (text, &property.source));
            child.map(|child| (child.text.as_str(), &child.source)).or(attribute)
        };
        let name = field("name").map(|(name, source)| (name.trim(), source));
        match name.filter(|(name, _)| !name.is_empty()) {
            Some((name, source)) => {
                let origin = Origin { key: name.into(), source: source.clone() };
                let is_final = field("final").is_some_and(|(text, _)| text.trim() == "true");
                self.set(origin, field("value").map(|(text, _)| text), is_final);
            }
            None => self.warn_stray(property, "without a <name>"),
        }
        let mut seen = Vec::new();
        for child in &property.children {
            match child.name.as_str() {
                "property" => self.property(child),
                part @ ("name" | "value") if seen.contains(&part) => {
                    self.warn_stray(child, "twice in a <property>, where only the last one counts");
                }
                part @ ("name" | "value") => seen.push(part),
                // Tools such as Ambari add their own elements, so an unknown one gets a warning only if the
                // value is missing.
                "description" | "final" | "source" | "tag" => {}
                _ if property.children.iter().any(|sibling| sibling.name == "value") => {}
                _ => self.warn_stray(child, "in a <property> that has no <value>"),
            }
        }
    }

    /// Sets one property. An empty `<value/>` sets nothing, but can still be final.
    fn set(&mut self, origin: Origin, value: Option<&str>, is_final: bool) {
        let key: Arc<str> = keys::current_name(&origin.key).into();
        if let Some(fixed_at) = self.finals.get(&key) {
            if value.is_some() && value != self.entries.get(&key).map(|entry| &*entry.value) {
                let problem = format!("this value is ignored, because the key is final at {fixed_at}");
                self.findings.push(Finding::warning(&origin, problem, "remove one of the two"));
            }
            return;
        }
        if is_final {
            self.finals.insert(key.clone(), origin.source.clone());
        }
        let Some(value) = value else { return self.blanks.push(origin) };
        if let Some(earlier) =
            self.entries.insert(key, Sourced { value: value.into(), origin: origin.clone() })
        {
            let effect =
                if *earlier.value == *value { "with the same value" } else { "and this later value wins" };
            let problem = format!("duplicate: also set at {}, {effect}", earlier.origin.source);
            self.findings.push(Finding::warning(&origin, problem, "keep only one"));
        }
    }
}

/// The text of a Hadoop configuration file that sets `pairs`.
pub fn to_xml<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> String {
    let mut xml = "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<configuration>\n".to_owned();
    for (key, value) in pairs {
        let key = escape(key.as_ref());
        let value = escape(value.as_ref());
        xml += &format!("  <property>\n    <name>{key}</name>\n    <value>{value}</value>\n  </property>\n");
    }
    xml + "</configuration>\n"
}

fn escape(text: &str) -> String {
    let is_forbidden =
        |c| matches!(c, '\0'..='\x08' | '\x0b' | '\x0c' | '\x0e'..='\x1f' | '\u{fffe}' | '\u{ffff}');
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('\r', "&#13;");
    // XML 1.0 has no way to write these characters.
    text.replace(is_forbidden, "\u{fffd}")
}
