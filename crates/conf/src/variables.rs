//! `${key}` and `${env.NAME}` inside values, by the rules of Hadoop's `Configuration.substituteVars`.

use std::env;
use std::ops::Range;
use std::sync::LazyLock;

use nix::unistd::{User, geteuid};

/// Only a cycle reaches this limit. Hadoop stops at 20, and so fails on a long list such as
/// `${dir}/a,${dir}/b`.
const SUBSTITUTIONS_MAX: usize = 1000;
const GROWTH_BYTES_MAX: usize = 1 << 20;

/// Expands the variables in `text`, or returns `None` if the expansion never ends. An unknown variable, and
/// all after it, stay as written.
pub(crate) fn expand(text: &str, lookup: impl Fn(&str) -> Option<String>) -> Option<String> {
    let mut expanded = text.to_owned();
    for _ in 0..SUBSTITUTIONS_MAX {
        let Some((span, name)) = first_variable(&expanded) else { return Some(expanded) };
        let value = name.strip_prefix("env.").map_or_else(|| lookup(name), environment);
        let Some(value) = value else { return Some(expanded) };
        if value.contains(&expanded[span.clone()]) {
            return Some(text.to_owned());
        }
        expanded.replace_range(span, &value);
        if expanded.len() > text.len() + GROWTH_BYTES_MAX {
            return None;
        }
    }
    None
}

/// The first innermost `${name}`, and its name.
pub(crate) fn first_variable(text: &str) -> Option<(Range<usize>, &str)> {
    text.match_indices("${").find_map(|(start, _)| {
        let rest = &text[start + 2..];
        let length = rest.find(['}', '$', ' ']).filter(|&end| end > 0 && rest[end..].starts_with('}'))?;
        Some((start..start + length + 3, &rest[..length]))
    })
}

/// The name of each variable in `text`.
pub(crate) fn names(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (span, name) = first_variable(text)?;
        text = &text[span.end..];
        Some(name)
    })
}

/// Looks up `NAME`, `NAME-default` (the default if unset) or `NAME:-default` (the default if unset or empty).
fn environment(reference: &str) -> Option<String> {
    let Some((name, default)) = reference.split_once('-') else { return env::var(reference).ok() };
    let value = match name.strip_suffix(':') {
        Some(name) => env::var(name).ok().filter(|value| !value.is_empty()),
        None => env::var(name).ok(),
    };
    value.or_else(|| Some(default.to_owned()))
}

/// The system properties that the JVM and Hadoop's start scripts set, as far as files refer to them.
pub(crate) fn system_property(name: &str) -> Option<String> {
    static USER: LazyLock<Option<User>> = LazyLock::new(|| User::from_uid(geteuid()).ok().flatten());
    let user_name = || USER.as_ref().map_or_else(|| geteuid().to_string(), |user| user.name.clone());
    match name {
        "user.name" => Some(user_name()),
        "user.home" => Some(env::home_dir()?.to_string_lossy().into_owned()),
        "user.dir" => Some(env::current_dir().ok()?.to_string_lossy().into_owned()),
        "java.io.tmpdir" => Some("/tmp".into()),
        "java.home" => env::var("JAVA_HOME").ok(),
        "file.separator" => Some("/".into()),
        "path.separator" => Some(":".into()),
        "os.name" => Some("Linux".into()),
        "hadoop.id.str" => Some(env::var("HADOOP_IDENT_STRING").unwrap_or_else(|_| user_name())),
        "hadoop.home.dir" => env::var("HADOOP_HOME").ok(),
        "yarn.home.dir" => env::var("HADOOP_YARN_HOME").or_else(|_| env::var("HADOOP_HOME")).ok(),
        "hadoop.log.dir" | "yarn.log.dir" => {
            env::var("HADOOP_LOG_DIR").or_else(|_| env::var("YARN_LOG_DIR")).ok()
        }
        _ => None,
    }
}
