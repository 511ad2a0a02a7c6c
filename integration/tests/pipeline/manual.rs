//! The manual's links lead somewhere.

use std::{collections::BTreeSet, fs, path::Path};

fn anchor(heading: &str) -> String {
    heading.trim().to_lowercase().replace(|c: char| !c.is_alphanumeric() && !" -_".contains(c), "").replace(' ', "-")
}

/// Follows every link from the README in `folder`.
pub fn assert_links_lead_somewhere(folder: &Path) {
    let (mut unread, mut known) = (vec![folder.join("README.md")], BTreeSet::new());
    while let Some(page) = unread.pop() {
        for rest in fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = rest.split(')').next().unwrap();
            let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let target = target.canonicalize().unwrap_or_else(|error| panic!("{page:?} links to {link}: {error}"));
            if !wanted.is_empty() {
                let text = fs::read_to_string(&target).unwrap();
                let mut headings = text.lines().filter_map(|line| line.strip_prefix("##"));
                assert!(
                    headings.any(|heading| anchor(heading.trim_start_matches('#')) == wanted),
                    "{page:?} links to {link}"
                );
            }
            if file.ends_with(".md") && known.insert(target.clone()) {
                unread.push(target);
            }
        }
    }
}

#[test]
fn every_link_leads_somewhere() {
    assert_links_lead_somewhere(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."));
}
