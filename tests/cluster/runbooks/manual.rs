//! Reads the commands out of the runbooks.

use std::fs;

use super::ops;

const EXAMPLES: &str = "# Fill in\n";

pub fn text(runbook: &str) -> String {
    fs::read_to_string(ops().join("runbooks").join(runbook)).unwrap()
}

/// Each heading that has `sh` blocks below it, with those.
fn sections(runbook: &str) -> Vec<(String, Vec<String>)> {
    let section = |text: &str| {
        let blocks = text.split("```sh\n").skip(1).map(|it| it.split_once("```").unwrap().0);
        (text.lines().next().unwrap().to_owned(), blocks.map(Into::into).collect::<Vec<_>>())
    };
    text(runbook).split("\n## ").map(section).filter(|(_, blocks)| !blocks.is_empty()).collect()
}

/// A section's blocks, with `values` in place of its examples, which must have the same names.
pub fn script(runbook: &str, heading: &str, values: &[(&str, &str)]) -> String {
    let found = sections(runbook).into_iter().find(|(it, _)| it == heading);
    let (_, blocks) = found.unwrap_or_else(|| panic!("{runbook} has no commands under {heading}"));
    let (examples, commands): (Vec<_>, Vec<_>) =
        blocks.into_iter().partition(|block| block.starts_with(EXAMPLES));
    let lines = examples.iter().flat_map(|block| block.lines());
    let wanted: Vec<_> = lines.filter_map(|line| Some(line.split_once('=')?.0)).collect();
    assert_eq!(wanted, Vec::from_iter(values.iter().map(|it| it.0)), "in {runbook}: {heading}");
    values.iter().map(|(name, value)| format!("{name}='{value}'\n")).chain(commands).collect()
}

#[test]
fn no_section_with_commands_is_left_out_of_the_tests() {
    let tests = [
        include_str!("disasters.rs"),
        include_str!("routine.rs"),
        include_str!("site.rs"),
        include_str!("watching.rs"),
    ];
    let squeezed = |text: &str| text.split_whitespace().collect::<String>();
    let tests = squeezed(&tests.concat());
    for file in fs::read_dir(ops().join("runbooks")).unwrap() {
        let runbook = file.unwrap().file_name().into_string().unwrap();
        for (heading, _) in sections(&runbook) {
            let call = format!("({runbook:?}, {heading:?},");
            assert!(tests.contains(&squeezed(&call)), "no test follows {runbook}: {heading}");
        }
    }
}
