//! Keeps the bytes of released formats from changing.
//!
//! `released/format-N/` has a file for each record, with its layout in that format. Every record
//! gets a test that compares its type with those files. Types, fields and variants may be renamed,
//! since names are not stored. They may not be added without `#[since]`, removed, reordered or
//! retyped.
//!
//! To release format N, run the tests with `HEDDLE_RELEASE_FORMAT=N`. That writes the missing
//! files, and never changes one that exists.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use crate::{Format, Kind, LATEST_FORMAT, Layout, Record};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/released");
/// Marks a token that refers to a definition, as opposed to a primitive or a bracket.
const REFERENCE: char = '@';

/// # Panics
/// If `R` would read or write a released format in another way than that format's release did.
pub fn assert_unchanged<R: Record>() {
    for format in R::SINCE..=LATEST_FORMAT {
        let current = describe(&R::layout(), R::VERSION_OFFSET, format);
        assert_matches_file(R::NAME, format, &current);
    }
}

fn assert_matches_file(record: &str, format: Format, current: &str) {
    let folder = Path::new(FOLDER).join(format!("format-{format}"));
    let file = folder.join(record.replace('\'', "").replace(' ', "-").to_lowercase() + ".txt");
    if std::env::var("HEDDLE_RELEASE_FORMAT") == Ok(format.to_string()) && !file.exists() {
        fs::create_dir_all(&folder).and_then(|()| fs::write(&file, current)).expect("writing");
    }
    if format == LATEST_FORMAT && !folder.exists() {
        return;
    }
    let Ok(released) = fs::read_to_string(&file) else {
        panic!(
            "{} is missing. Mark a new record with #[since({LATEST_FORMAT})]. If the record has only \
             changed its name, rename the file",
            file.display()
        );
    };
    if let Err(difference) = compare(&released, current) {
        panic!(
            "format {format} of {record} is released, and must not change: {difference}. See \
             \"Adding a field\" in docs/internals/contributing.md"
        );
    }
}

/// Describes a layout as text. Each type gets a paragraph: its kind and name, and then a line for
/// each member that exists in `format`.
pub(crate) fn describe(root: &Layout, version_offset: u16, format: Format) -> String {
    let mut paragraphs = BTreeMap::new();
    let value = expression(root, format, &mut paragraphs);
    let head = format!("Struct record\n  version: {}\n  value: {value}\n", format + version_offset);
    Vec::from_iter([head].into_iter().chain(paragraphs.into_values())).join("\n")
}

/// Returns the text for `layout`, and adds to `paragraphs` a paragraph for each type that it names.
fn expression(
    layout: &Layout,
    format: Format,
    paragraphs: &mut BTreeMap<String, String>,
) -> String {
    match layout {
        Layout::Primitive(name) => (*name).into(),
        Layout::Array(length, item) => {
            format!("[ {length} {} ]", expression(item, format, paragraphs))
        }
        Layout::Composite(name, items) => {
            let items = Vec::from_iter(items.iter().map(|it| expression(it, format, paragraphs)));
            format!("{name}( {} )", items.join(" "))
        }
        Layout::Named { name, kind, members } => {
            let name = name.replace("heddle_", "").replace(' ', "");
            if !paragraphs.contains_key(&name) {
                // This placeholder stops the recursion for a type that contains itself.
                paragraphs.insert(name.clone(), String::new());
                let mut paragraph = format!("{kind:?} {name}\n");
                for member in members().into_iter().filter(|member| member.since <= format) {
                    let layout = member.layout.map(|it| expression(&it, format, paragraphs));
                    let line = format!("  {}: {}", member.name, layout.unwrap_or_default());
                    paragraph = paragraph + line.trim_end() + "\n";
                }
                paragraphs.insert(name.clone(), paragraph);
            }
            format!("{REFERENCE}{name}")
        }
    }
}

struct Definition<'a> {
    kind: &'a str,
    /// Each member's name and expression.
    members: Vec<(&'a str, &'a str)>,
}

fn parse(description: &str) -> BTreeMap<&str, Definition<'_>> {
    let definitions = description.split("\n\n").filter_map(|paragraph| {
        let mut lines = paragraph.lines();
        let (kind, name) = lines.next()?.split_once(' ')?;
        let members = lines.filter_map(|line| line.trim_start().split_once(':')).collect();
        Some((name, Definition { kind, members }))
    });
    definitions.collect()
}

/// Walks two descriptions in step, and returns the first difference in the bytes that they
/// describe.
pub(crate) fn compare(released: &str, current: &str) -> Result<(), String> {
    let (released, current) = (parse(released), parse(current));
    let (mut pending, mut seen) = (vec![("record", "record")], BTreeSet::new());
    while let Some((old_name, name)) = pending.pop() {
        if seen.insert((old_name, name)) {
            let references = compare_definitions(&released[old_name], &current[name]);
            pending.extend(references.map_err(|difference| format!("{name} {difference}"))?);
        }
    }
    Ok(())
}

/// Compares two definitions, and returns the pairs of further definitions that they refer to.
fn compare_definitions<'a>(
    old: &Definition<'a>,
    new: &Definition<'a>,
) -> Result<Vec<(&'a str, &'a str)>, String> {
    let [old_names, names] = [old, new].map(|it| Vec::from_iter(it.members.iter().map(|it| it.0)));
    let differs = || format!("has the members {names:?}, and had {old_names:?}");
    if old.kind != new.kind {
        return Err(format!("is of the kind {}, and was {}", new.kind, old.kind));
    }
    if old.kind == format!("{:?}", Kind::Words) {
        let is_same = BTreeSet::from_iter(&old_names) == BTreeSet::from_iter(&names);
        return is_same.then(Vec::new).ok_or_else(differs);
    }
    // A new name is only a rename. A name that used to be at another position means that a member
    // moved.
    let has_moved = |(old_name, name): (&&str, &&str)| old_name != name && old_names.contains(name);
    if old_names.len() != names.len() || old_names.iter().zip(&names).any(has_moved) {
        return Err(differs());
    }
    let mut references = Vec::new();
    for ((_, was), (name, is)) in old.members.iter().zip(&new.members) {
        let retyped = || format!("has {name} as{is}, and had it as{was}");
        let [old_tokens, tokens] = [was, is].map(|it| Vec::from_iter(it.split_whitespace()));
        if old_tokens.len() != tokens.len() {
            return Err(retyped());
        }
        for (old_token, token) in old_tokens.into_iter().zip(tokens) {
            match old_token.strip_prefix(REFERENCE).zip(token.strip_prefix(REFERENCE)) {
                Some(pair) => references.push(pair),
                None if old_token == token => {}
                None => return Err(retyped()),
            }
        }
    }
    Ok(references)
}
