//! Keys in the files that Amazon's tools share, `~/.aws/credentials` and `~/.aws/config`.

use std::collections::HashMap;
use std::fs;

use rusty_s3::Credentials;

use super::keys::credentials_from;
use crate::store::s3::options::Options;

pub(super) fn keys_of_profile(options: &Options) -> Result<Credentials, String> {
    let variable = |name| options.settings.get(name);
    let name =
        options.get("fs.s3a.auth.profile.name").or_else(|| variable("AWS_PROFILE")).unwrap_or("default");
    let read = |named: Option<&str>, usual: &str| {
        let path = named.map(str::to_owned).or_else(|| Some(format!("{}/.aws/{usual}", variable("HOME")?)));
        path.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default()
    };
    let named_file =
        options.get("fs.s3a.auth.profile.file").or_else(|| variable("AWS_SHARED_CREDENTIALS_FILE"));
    let files = [read(variable("AWS_CONFIG_FILE"), "config"), read(named_file, "credentials")];
    let properties: HashMap<_, _> = files.iter().flat_map(|text| section(text, name)).collect();
    if properties.contains_key("role_arn") {
        return Err(format!("the profile {name:?} assumes a role, which is not supported"));
    }
    let names = ["aws_access_key_id", "aws_secret_access_key", "aws_session_token"];
    credentials_from(names, |name| properties.get(name).copied())
        .map_err(|why| format!("{why} in the profile {name:?}"))
}

/// The properties under `[NAME]` or `[profile NAME]`.
fn section<'a>(text: &'a str, name: &str) -> Vec<(&'a str, &'a str)> {
    let mut properties = Vec::new();
    let mut is_inside = false;
    for line in text.lines().map(str::trim) {
        if let Some((heading, _)) = line.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            is_inside = heading.trim().trim_start_matches("profile ").trim() == name;
        } else if let Some((key, value)) = line.split_once('=').filter(|_| is_inside) {
            // A comment may follow the value, which has no spaces.
            properties.extend(value.split_whitespace().next().map(|value| (key.trim(), value)));
        }
    }
    properties
}
