//! Queue mappings in the JSON form.

use std::path::PathBuf;

use mohair_model::{Origin, Sourced};
use mohair_scheduler::policy::{Fallback, Matcher, Rule, Target};
use serde_json::{Map, Value};

use crate::finding::{missing_file, quoted};
use crate::policy::reader::PolicyReader;
use crate::spelling::suggest;
use crate::text_file::TextFile;

pub(super) const INLINE: &str = "yarn.scheduler.capacity.mapping-rule-json";
pub(super) const FILE: &str = "yarn.scheduler.capacity.mapping-rule-json-file";

const FIELDS: [&str; 8] =
    ["type", "matches", "policy", "parentQueue", "fallbackResult", "create", "value", "customPlacement"];

pub(super) fn read(reader: &mut PolicyReader) -> Vec<Rule> {
    let Some(Sourced { value: text, origin }) = text(reader) else { return Vec::new() };
    let document = serde_json::from_str::<Value>(&text).map_err(|error| error.to_string());
    let list = document
        .and_then(|document| document["rules"].as_array().cloned().ok_or("it has no list of rules".into()));
    let list = list.unwrap_or_else(|error| {
        reader.error(
            &origin,
            format!("the JSON cannot be used: {error}"),
            r#"write {"rules": [{...}, ...]}"#,
        );
        Vec::new()
    });
    let mut rules = Vec::new();
    let no_fields = Map::new();
    for (number, fields) in (1..).zip(&list) {
        let fields = fields.as_object().unwrap_or(&no_fields);
        for name in fields.keys().filter(|name| !FIELDS.contains(&name.as_str())) {
            let problem = format!("rule {number} has the unknown field {}", quoted(name));
            reader.warn(&origin, problem, suggest(name, FIELDS));
        }
        match rule(fields, &origin) {
            Ok(rule) => rules.push(rule),
            Err(wanted) => {
                reader.error(&origin, format!("rule {number} is not valid"), format!("give it {wanted}"))
            }
        }
    }
    rules
}

fn text(reader: &mut PolicyReader) -> Option<Sourced<String>> {
    if let Some(inline) = reader.get::<String>(INLINE).filter(|inline| !inline.value.is_empty()) {
        return Some(inline);
    }
    let named = reader.get::<PathBuf>(FILE)?;
    let path = reader.conf.beside_files(&named.value);
    let missing = || missing_file(&named.origin, &path);
    let file = reader.findings.keep(TextFile::read(&path).and_then(|file| file.ok_or_else(missing)))?;
    Some(Sourced { origin: Origin { source: file.source(0), ..named.origin }, value: file.text })
}

/// Parses one rule. The error says what the rule lacks.
fn rule(fields: &Map<String, Value>, origin: &Origin) -> Result<Rule, &'static str> {
    let text = |name| fields.get(name).and_then(Value::as_str).filter(|text| !text.is_empty());
    let matcher = match (text("type"), text("matches").ok_or(r#"a "matches", such as "*""#)?) {
        (Some("user" | "application"), "*") => Matcher::Everyone,
        (Some("group"), "*") => return Err(r#"a group's name in "matches"; "*" is for the type "user""#),
        (Some("user"), user) => Matcher::User(user.into()),
        (Some("group"), group) => Matcher::Group(group.into()),
        (Some("application"), name) => Matcher::ApplicationName(name.into()),
        _ => return Err(r#"a "type" of user, group or application"#),
    };
    let under_parent = |leaf: &str| {
        Target::Queue(text("parentQueue").map_or(leaf.into(), |parent| format!("{parent}.{leaf}")))
    };
    let target = match text("policy").unwrap_or_default() {
        "specified" => Target::Queue("%specified".into()),
        "reject" => Target::Reject,
        "defaultQueue" => Target::Queue(text("value").unwrap_or("%default").into()),
        "user" => under_parent("%user"),
        "primaryGroup" => under_parent("%primary_group"),
        "primaryGroupUser" => under_parent("%primary_group.%user"),
        "secondaryGroup" => under_parent("%secondary_group"),
        "secondaryGroupUser" => under_parent("%secondary_group.%user"),
        "applicationName" => under_parent("%application"),
        "setDefaultQueue" => {
            Target::SetDefault(text("value").ok_or(r#"the new default queue in "value""#)?.into())
        }
        "custom" => Target::Queue(text("customPlacement").ok_or(r#"a queue in "customPlacement""#)?.into()),
        _ => {
            return Err(
                "a \"policy\" of specified, reject, defaultQueue, user, primaryGroup, primaryGroupUser, \
                        secondaryGroup, secondaryGroupUser, applicationName, setDefaultQueue or custom",
            );
        }
    };
    let fallback = match text("fallbackResult").unwrap_or("skip") {
        "skip" => Fallback::Skip,
        "reject" => Fallback::Reject,
        "placeDefault" => Fallback::PlaceDefault,
        _ => return Err(r#"a "fallbackResult" of skip, reject or placeDefault"#),
    };
    let create = match fields.get("create") {
        None | Some(Value::Null) => Some(true),
        Some(value) => value.as_bool().or_else(|| value.as_str()?.parse().ok()),
    };
    let create = create.ok_or(r#"a "create" of true or false"#)?;
    Ok(Rule { matcher, target, create, create_parents: create, fallback, origin: origin.clone() })
}
