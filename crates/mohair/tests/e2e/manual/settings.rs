//! The manual's page of settings is made from the table of keys.

use std::fmt::Write;
use std::{env, fs};

use mohair_conf::keys::{self, Key, Status};

use crate::support::repository;

const OPENING: &str = "\
# Settings

<!-- Made from crates/conf/keys by `UPDATE_MANUAL=1 cargo test --workspace --test e2e manual::settings`. Edit those files. -->

Every key that is in effect. [Configuration](configuration.md) says where to set them.

`<word>` stands for any text. `[section] key` is a line of `container-executor.cfg`, and `[] key` one before its first
section. A default that is a Java class is shown without its package.
";

const CLOSING: &str = "
## Not supported

`mohair check` and the daemons name each key that asks for one of these. Those in bold stop start-up.

";

fn by_topic(status: Status) -> Vec<Vec<Key>> {
    let rows: Vec<_> = keys::all().iter().filter(|key| key.status == status).copied().collect();
    rows.chunk_by(|one, next| one.topic == next.topic).map(<[Key]>::to_vec).collect()
}

fn page() -> String {
    let mut page = OPENING.to_owned();
    for rows in by_topic(Status::InEffect) {
        writeln!(page, "\n## {}\n\n| Key | Default | Meaning |\n|---|---|---|", rows[0].topic).unwrap();
        for Key { name, default, sentence, .. } in rows {
            let short =
                |it: &'static str| it.rsplit('.').next().filter(|_| it.starts_with("org.")).unwrap_or(it);
            let default = default.filter(|it| !it.is_empty()).map(|it| format!("`{}`", short(it)));
            writeln!(
                page,
                "| `{name}` | {} | {} |",
                default.unwrap_or_default(),
                sentence.replace('|', r"\|")
            )
            .unwrap();
        }
    }
    page += CLOSING;
    for (status, mark) in [(Status::Refused, "**"), (Status::Unsupported, "")] {
        for rows in by_topic(status) {
            writeln!(page, "- {mark}{}{mark}, as in `{}`", rows[0].topic, rows[0].name).unwrap();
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
