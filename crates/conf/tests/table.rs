//! Checks that the table of known keys agrees with the code.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use mohair_conf::keys::{self, Status};

/// The string literals in every crate's `src`, apart from unit tests and the checks of this crate.
fn literals() -> HashSet<String> {
    let crates = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..")).unwrap();
    let mut paths: Vec<_> = crates.map(|dir| dir.unwrap().path().join("src")).collect();
    let mut literals = HashSet::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() && !path.ends_with("conf/src/check") {
            paths.extend(fs::read_dir(path).unwrap().map(|entry| entry.unwrap().path()));
        } else if path.is_file() && !path.ends_with("tests.rs") {
            let text = fs::read_to_string(path).unwrap();
            let code = text.split("#[cfg(test)]\nmod tests {").next().unwrap();
            let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
            literals.extend(lines.flat_map(|line| line.split('"').skip(1).step_by(2)).map(String::from));
        }
    }
    literals
}

/// Whether `key` can be built from `pieces`. Code writes a key whole, or in pieces around `{placeholders}`.
fn is_spelt_by(key: &str, pieces: &HashSet<&str>) -> bool {
    let cuts = key.match_indices(['.', '-']).map(|(index, _)| key.split_at(index));
    let mut splits = cuts.filter(|(start, _)| pieces.contains(start));
    key.is_empty() || pieces.contains(key) || splits.any(|(_, rest)| is_spelt_by(&rest[1..], pieces))
}

#[test]
fn each_key_has_one_row_and_those_in_effect_have_a_meaning() {
    let mut names = HashSet::new();
    for row in keys::all() {
        assert!(names.insert(row.name), "{} has two rows", row.name);
        assert!(row.status != Status::InEffect || !row.sentence.is_empty(), "{} has no meaning", row.name);
    }
}

#[test]
fn every_key_in_effect_is_read_by_the_code() {
    let literals = literals();
    let in_effect = || keys::all().iter().filter(|row| row.status == Status::InEffect);
    let defaults = in_effect().filter_map(|row| row.default);
    let pieces = literals.iter().map(String::as_str).chain(defaults).flat_map(|text| text.split(['{', '}']));
    let pieces: HashSet<_> = pieces.map(|piece| piece.trim_matches(['.', '-'])).collect();
    let is_read = |name: &str| {
        let mut fixed_parts = name.rsplit("] ").next().unwrap().split(['<', '>']).step_by(2);
        fixed_parts.all(|part| is_spelt_by(part.trim_matches('.'), &pieces))
    };
    assert!(!is_read("yarn.nodemanager.windows-container.cpu-limit.enabled"));
    let unread: Vec<_> = in_effect().map(|row| row.name).filter(|name| !is_read(name)).collect();
    assert_eq!(unread, [""; 0], "move these out of in-effect.txt");
}

#[test]
fn every_key_that_the_code_names_is_in_effect() {
    let is_key = |text: &&String| {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        let is_prefix = keys::all()
            .iter()
            .any(|row| row.name.strip_prefix(*text).is_some_and(|rest| rest.starts_with('.')));
        let is_whole = text.matches('.').count() >= 2
            && !text.ends_with('.')
            && (!is_prefix || keys::find(text).is_some());
        // Tags, Java classes and system properties look like keys, and a queue's keys have no row of their
        // own.
        let is_other =
            ["mohair.node-limit", "yarn.exceptions.", "yarn.home.dir", "yarn.scheduler.capacity.root."]
                .iter()
                .any(|start| text.starts_with(start));
        is_plain
            && is_whole
            && !is_other
            && ["yarn.", "mohair.", "net."].iter().any(|start| text.starts_with(start))
    };
    let is_listed = |key: &String| {
        keys::find(key).is_some_and(|row| matches!(row.status, Status::InEffect | Status::Others))
    };
    let literals = literals();
    let missing: Vec<_> = literals.iter().filter(is_key).filter(|key| !is_listed(key)).collect();
    assert!(missing.is_empty(), "move these to in-effect.txt: {missing:#?}");
}
