//! Checks the links between the manual's pages.

use std::fs;
use std::path::PathBuf;

use regex_lite::Regex;

use crate::support::repository;

const TOP_LEVEL_PAGES: [&str; 4] = ["README.md", "ARCHITECTURE.md", "CHANGELOG.md", "CONTRIBUTING.md"];

fn pages_in_docs() -> Vec<PathBuf> {
    let entries = fs::read_dir(repository().join("docs")).unwrap();
    entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect()
}

/// The anchor that GitHub gives to a Markdown heading.
fn anchor_of(heading: &str) -> String {
    let words = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
    words.replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "")
}

#[test]
fn the_readme_links_to_every_page() {
    let root = repository();
    let readme = fs::read_to_string(root.join("README.md")).unwrap();
    for page in pages_in_docs() {
        assert!(readme.contains(&format!("({})", page.strip_prefix(&root).unwrap().display())), "{page:?}");
    }
}

#[test]
fn every_link_leads_somewhere() {
    // A link to another site has a colon, so it does not match.
    let local_link = Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let mut broken = Vec::new();
    for page in pages_in_docs().into_iter().chain(TOP_LEVEL_PAGES.map(|name| repository().join(name))) {
        let text = fs::read_to_string(&page).unwrap();
        for (link, [file, anchor]) in local_link.captures_iter(&text).map(|captures| captures.extract()) {
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target_text = fs::read_to_string(&target).unwrap_or_default();
            let has_anchor =
                target_text.lines().any(|line| line.starts_with('#') && anchor_of(line) == anchor);
            if !target.exists() || !(anchor.is_empty() || has_anchor) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
