//! Keeps the tables of `docs/reference/configuration.md` in step with the flags.
//! `UPDATE_GOLDENFILES=1` rewrites them.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use clap::{Arg, Command};

use crate::cli::{command, config_sources};

const PAGE: &str = "configuration.md";
const MARK: &str = "<!-- The rest is written by cli/src/cli/tests/reference.rs. -->\n";

#[test]
fn the_manual_has_every_flag_of_the_daemons() {
    let docs = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference");
    let page = fs::read_to_string(format!("{docs}/{PAGE}")).unwrap();
    let (prose, _) = page.split_once(MARK).unwrap();
    let heddle = config_sources::with_environment(command());
    let sections =
        ["server", "agent", "dev"].map(|name| section(heddle.find_subcommand(name).unwrap()));
    let mut mint = goldenfile::Mint::new(docs);
    write!(mint.new_goldenfile(PAGE).unwrap(), "{prose}{MARK}{}", sections.concat()).unwrap();
}

fn section(command: &Command) -> String {
    let mut groups = BTreeMap::<_, String>::new();
    for flag in command.get_arguments().filter(|flag| !flag.is_hide_set()) {
        *groups.entry(flag.get_help_heading()).or_default() += &row(flag);
    }
    let tables = groups.into_iter().map(|(heading, rows)| {
        let heading = heading.map_or(String::new(), |title| format!("\n### {title}\n"));
        format!("{heading}\n| Flag and key | Variable | Default | Meaning |\n|-|-|-|-|\n{rows}")
    });
    format!("\n## heddle {}\n{}", command.get_name(), String::from_iter(tables))
}

fn row(flag: &Arg) -> String {
    let (name, variable) = (flag.get_long().unwrap(), flag.get_env().unwrap().display());
    let help = flag.get_help().unwrap().to_string().replace('*', r"\*");
    let (meaning, in_words) = help.split_once(" [default: ").unwrap_or((&help, "]"));
    let is_switch = !flag.get_action().takes_values();
    let default = match flag.get_default_values() {
        _ if is_switch => "off".into(),
        _ if flag.is_required_set() => "required".into(),
        [] => in_words.trim_end_matches(']').into(),
        [value] => format!("`{}`", value.display()),
        _ => panic!("--{name} has several defaults"),
    };
    let list = if flag.get_value_delimiter().is_some() { ",…" } else { "" };
    let value = match is_switch {
        true => String::new(),
        false => format!(" {}{list}", flag.get_value_names().unwrap()[0]),
    };
    format!("| `--{name}{value}` | `{variable}` | {default} | {meaning} |\n")
}
