//! The manual's page of settings is generated from the table of keys.

use std::fmt::Write;
use std::{env, fs};

use mohair_conf::keys::{self, Key, Status};

use crate::support::repository;

const OPENING: &str = "\
# Settings

<!-- Made from crates/conf/keys by `UPDATE_MANUAL=1 cargo test --workspace --test e2e manual::settings`. Edit those files. -->

This page lists every key that is in effect. [Configuration](configuration.md) says where to set them.

- `<word>` in a key stands for any text. `<queue>` is a queue's full path, such as `root.etl`.
- `[section] key` is a line of `container-executor.cfg`, and `[] key` is a line before that file's first section.
- A default that is a Java class is shown without its package. When you set a class, write its full name.
";

const NOT_SUPPORTED: &str = "
## Not supported

`mohair check` and the daemons report each key that asks for something in these tables.
";

/// The groups of rows that have `status`, one for each heading of their file.
fn rows_by_topic(status: Status) -> Vec<Vec<Key>> {
    let rows: Vec<_> = keys::all().iter().filter(|key| key.status == status).copied().collect();
    rows.chunk_by(|one, next| one.topic == next.topic).map(<[Key]>::to_vec).collect()
}

fn default_cell(key: &Key) -> String {
    match key.default {
        None | Some("") => String::new(),
        Some(class) if class.starts_with("org.") => format!("`{}`", class.rsplit('.').next().unwrap()),
        Some(value) => format!("`{value}`"),
    }
}

fn page() -> String {
    let mut page = OPENING.to_owned();
    for rows in rows_by_topic(Status::InEffect) {
        writeln!(page, "\n## {}\n\n| Key | Default | Meaning |\n|---|---|---|", rows[0].topic).unwrap();
        for key in rows {
            let meaning = key.sentence.replace('|', r"\|");
            writeln!(page, "| `{}` | {} | {meaning} |", key.name, default_cell(&key)).unwrap();
        }
    }
    page += NOT_SUPPORTED;
    let tables = [
        (Status::Refused, "The daemons refuse to start with"),
        (Status::Unsupported, "The daemons warn, and run without"),
    ];
    for (status, heading) in tables {
        writeln!(page, "\n| {heading} | Example key |\n|---|---|").unwrap();
        for rows in rows_by_topic(status) {
            // A topic is worded for a finding about one key, but a row here stands for all its keys.
            let feature = rows[0].topic.replace("this refinement of", "some options of");
            writeln!(page, "| {feature} | `{}` |", rows[0].name).unwrap();
        }
    }
    page
}

#[test]
fn the_page_of_settings_is_current() {
    let path = repository().join("docs/settings.md");
    if env::var_os("UPDATE_MANUAL").is_some() {
        fs::write(&path, page()).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == page(),
        "docs/settings.md is out of date; run `UPDATE_MANUAL=1 cargo test --workspace --test e2e manual::settings`"
    );
}
