//! How a helper gets its orders: in its environment.
//!
//! A task's variables may be secrets, so they are neither in a file nor on the command line. The
//! helper may be root, so each has a prefix that keeps one like `LD_PRELOAD` from affecting it.
//! Each argument and variable travels alone, because Linux limits the length of any one.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsString;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::failure::{Blame, Result, print_note};
use crate::{Join, Process, Spec, sys};

pub const START: &str = "HEDDLE_RUNTIME_START";
const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const JOIN: &str = "HEDDLE_RUNTIME_JOIN";
const ARGUMENT_PREFIX: &str = "HEDDLE_RUNTIME_ARGUMENT_";
const VARIABLE_PREFIX: &str = "HEDDLE_RUNTIME_VARIABLE_";

pub type Variables = BTreeMap<String, String>;

/// A helper's environment.
pub struct Handover(pub Variables);

/// If this process has been started as a helper, does that work and never returns.
///
/// Call this first in `main`. A process that has started a thread cannot enter a user namespace.
pub fn run_if_helper() {
    let run = match [START, JOIN].map(|name| std::env::var_os(name).is_some()) {
        [true, _] => start,
        [false, true] => join,
        [false, false] => return,
    };
    // Signals wait until there is a task to pass them to.
    sys::block_all_signals();
    let text = |(name, value): (OsString, OsString)| {
        Some((name.into_string().ok()?, value.into_string().ok()?))
    };
    let Err(failure) = run(&Handover(std::env::vars_os().filter_map(text).collect()));
    print_note(&failure);
    sys::exit(failure.exit_code())
}

fn start(handover: &Handover) -> Result<Infallible> {
    let spec: Spec = handover.order(START)?;
    let (command, env) = (handover.command(), handover.variables());
    crate::start::run(&Spec { process: Process { command, env, ..spec.process }, ..spec })
}

fn join(handover: &Handover) -> Result<Infallible> {
    let (command, env) = (handover.command(), handover.variables());
    crate::join::run(Join { command, env, ..handover.order(JOIN)? })
}

impl Spec {
    /// Returns the environment with which to start the helper. The helper needs no arguments, and
    /// must run as the agent's user, with the task's streams and in the task's cgroup.
    pub fn helper_environment(&self) -> Result<Variables> {
        let env = self.root.devices.add_to_environment(self.process.env.clone());
        encode(START, self, &self.process.command, &env).map(with_library_path)
    }
}

impl Join {
    /// Returns the environment with which to start the helper. The helper needs no arguments, and
    /// must run as the agent's user, with the command's streams or terminal and the task's limits.
    pub fn helper_environment(&self) -> Result<Variables> {
        encode(JOIN, self, &self.command, &self.env).map(with_library_path)
    }
}

/// The helper is this program, and needs whatever this process has needed to find its libraries.
fn with_library_path(mut env: Variables) -> Variables {
    let path = std::env::var(LIBRARY_PATH).ok().and_then(|path| absolute_entries(&path));
    env.extend(path.map(|path| (LIBRARY_PATH.to_owned(), path)));
    env
}

/// The helper starts in the task's folder, where an empty or relative entry would find the user's files.
fn absolute_entries(path: &str) -> Option<String> {
    let entries = Vec::from_iter(path.split([':', ';']).filter(|entry| entry.starts_with('/')));
    (!entries.is_empty()).then(|| entries.join(":"))
}

fn encode(
    step: &str,
    order: &impl Serialize,
    command: &[String],
    env: &Variables,
) -> Result<Variables> {
    let json = serde_json::to_string(order).blame_task("describe the task to its helper")?;
    let arguments = command.iter().enumerate();
    let arguments = arguments.map(|(at, it)| (format!("{ARGUMENT_PREFIX}{at}"), it.clone()));
    let variables = env.iter().map(|(name, it)| (format!("{VARIABLE_PREFIX}{name}"), it.clone()));
    Ok(arguments.chain(variables).chain([(step.to_owned(), json)]).collect())
}

impl Handover {
    /// Parses the content of `/proc/PID/environ`.
    pub fn parse(environ: &[u8]) -> Self {
        let pairs = environ.split(|&byte| byte == 0);
        let pairs = pairs.filter_map(|pair| str::from_utf8(pair).ok()?.split_once('='));
        Self(pairs.map(|(name, value)| (name.into(), value.into())).collect())
    }

    pub fn order<T: DeserializeOwned>(&self, step: &str) -> Result<T> {
        let json = self.0.get(step).map_or("", String::as_str);
        serde_json::from_str(json).blame_node("understand the helper's orders")
    }

    pub fn variables(&self) -> Variables {
        let own = |(name, value): (&String, &String)| {
            Some((name.strip_prefix(VARIABLE_PREFIX)?.to_owned(), value.clone()))
        };
        self.0.iter().filter_map(own).collect()
    }

    fn command(&self) -> Vec<String> {
        (0..)
            .map_while(|at: usize| self.0.get(&format!("{ARGUMENT_PREFIX}{at}")).cloned())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::{btree_map, vec};
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_helper_looks_for_no_library_in_the_tasks_folder() {
        assert_eq!(absolute_entries(":/a::.;lib:/b;").as_deref(), Some("/a:/b"));
        assert_eq!(absolute_entries(".:"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_command_and_variables_arrive_unchanged_and_none_is_the_helpers_own(
            command in vec("[^\0]{0,8}", 0..14),
            env in btree_map("[^\0=]{1,8}|LD_PRELOAD|HEDDLE_RUNTIME_START", "[^\0]{0,8}", 0..5),
        ) {
            let encoded = encode(START, &7, &command, &env).unwrap();
            prop_assert!(encoded.keys().all(|name| name.starts_with("HEDDLE_RUNTIME_")));
            let pairs = encoded.iter().map(|(name, value)| format!("{name}={value}\0"));
            let handover = Handover::parse(String::from_iter(pairs).as_bytes());
            prop_assert_eq!(handover.order::<u8>(START), Ok(7));
            prop_assert_eq!((handover.command(), handover.variables()), (command, env));
        }
    }
}
