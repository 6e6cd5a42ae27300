//! Tests that the files and headings which the manual refers to exist.

use std::fs;
use std::path::Path;

use super::REPOSITORY;
use crate::support::*;

/// Returns the paths of the pages in `folder` and in the folders below it.
fn pages_in(folder: &str) -> Vec<String> {
    let mut pages = Vec::new();
    for entry in fs::read_dir(Path::new(REPOSITORY).join(folder)).unwrap().map(Result::unwrap) {
        let path = format!("{folder}/{}", entry.file_name().display());
        // A hidden folder holds what `make test` has installed.
        if entry.path().is_dir() && !path.contains("/.") {
            pages.extend(pages_in(&path));
        } else if path.ends_with(".md") {
            pages.push(path);
        }
    }
    pages
}

/// Returns the anchors that GitHub generates for the headings in `text`.
fn anchors(text: &str) -> Vec<String> {
    let anchor = |line: &str| {
        let words = line.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(
            |character: char| !character.is_alphanumeric() && !"-_".contains(character),
            "",
        )
    };
    text.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    let top = vec!["README.md".into(), "CHANGELOG.md".into()];
    for page in [top, pages_in("docs"), pages_in("ops")].concat() {
        let (path, text) = (Path::new(REPOSITORY).join(&page), Markdown::read_page(&page).text);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                anchors(&fs::read_to_string(&target).unwrap())
                    .iter()
                    .any(|heading| heading == anchor)
            };
            if !(target.exists() && (anchor.is_empty() || has_heading())) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_index_lists_every_page() {
    let index = Markdown::read_page("docs/README.md").text;
    for page in pages_in("docs").iter().filter(|page| *page != "docs/README.md") {
        assert_contains(&index, &format!("]({})", page.strip_prefix("docs/").unwrap()));
    }
}

#[test]
fn the_architecture_names_real_files() {
    let text = Markdown::read_page("docs/architecture.md").text;
    let paths = Vec::from_iter(text.split('`').filter(|word| word.contains("/src/")));
    assert!(!paths.is_empty());
    for path in paths {
        assert!(Path::new(REPOSITORY).join(path).exists(), "there is no {path}");
    }
}
