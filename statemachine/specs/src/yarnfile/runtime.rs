//! Reads the `YARN_CONTAINER_RUNTIME_*` variables, by which a YARN container asks for an image.

use std::collections::BTreeMap;

use heddle_api::{ImageReference, Invalid, Mount, quoted};

use crate::yarnfile::ErrorPath;

const TYPE: &str = "YARN_CONTAINER_RUNTIME_TYPE";
const DOCKER: &str = "YARN_CONTAINER_RUNTIME_DOCKER_";
const RUNC: &str = "YARN_CONTAINER_RUNTIME_RUNC_";

type Variables = BTreeMap<String, String>;

/// How a container runs in an image.
pub struct ImageSettings {
    pub image: ImageReference,
    pub mounts: Vec<Mount>,
    /// True in entry-point mode, in which the command is a list of arguments and no shell reads it.
    pub has_no_shell: bool,
}

impl ImageSettings {
    /// Returns `None` for a container without an image. `given` is an image that the container has
    /// been given in another way than by its variables.
    pub fn read(env: &Variables, given: Option<ImageReference>) -> Result<Option<Self>, Invalid> {
        let prefix = match text(env, TYPE).map(str::to_ascii_lowercase).as_deref() {
            Some("docker") => DOCKER,
            Some("runc") => RUNC,
            _ if given.is_some() => DOCKER,
            _ => return Ok(None),
        };
        let name = |suffix: &str| format!("{prefix}{suffix}");
        let is = |suffix: &str, value: &str| {
            text(env, &name(suffix)).is_some_and(|it| it.eq_ignore_ascii_case(value))
        };
        if is("RUN_PRIVILEGED_CONTAINER", "true") {
            return Err(privileged_refusal()).at(name("RUN_PRIVILEGED_CONTAINER"));
        } else if is("CONTAINER_PID_NAMESPACE", "host") {
            let why = "a container in an image always has process ids of its own";
            return Err(Invalid(why.into())).at(name("CONTAINER_PID_NAMESPACE"));
        }
        let named = || {
            let missing = || Invalid(format!("it is missing, though {TYPE} asks for an image"));
            text(env, &name("IMAGE")).ok_or_else(missing).and_then(str::parse).at(name("IMAGE"))
        };
        let mut mounts = Vec::new();
        for (suffix, parse) in [
            ("MOUNTS", bind_mount as fn(&str) -> _),
            ("LOCAL_RESOURCE_MOUNTS", |text| format!("{text}:ro").parse()),
            ("TMPFS_MOUNTS", |text| format!("{}:{text}", Mount::TMPFS).parse()),
        ] {
            let items = text(env, &name(suffix)).unwrap_or_default().split(',').map(str::trim);
            for item in items.filter(|item| !item.is_empty()) {
                mounts.push(parse(item).at(name(suffix))?);
            }
        }
        let has_no_shell = is("RUN_OVERRIDE_DISABLE", "true");
        Ok(Some(Self { image: given.map_or_else(named, Ok)?, mounts, has_no_shell }))
    }
}

pub fn privileged_refusal() -> Invalid {
    Invalid("Heddle runs no privileged containers".into())
}

/// Returns a note for each of the variables of a container in an image that has no effect.
pub fn ignored_runtime_variables(env: &Variables) -> Vec<String> {
    let name = |suffix: &str| format!("{DOCKER}{suffix}");
    let network = name("CONTAINER_NETWORK");
    let others = ["CONTAINER_HOSTNAME", "PORTS_MAPPING"].map(name).into_iter();
    let others = others.filter(|name| text(env, name).is_some());
    let others = others.map(|name| format!("{name} has no effect: the host's network is used"));
    text(env, &network)
        .and_then(|it| network_note(&network, it))
        .into_iter()
        .chain(others)
        .collect()
}

pub fn network_note(setting: &str, network: &str) -> Option<String> {
    (!network.eq_ignore_ascii_case("host"))
        .then(|| format!("{setting} is {}, but the host's network is used", quoted(network)))
}

/// Splits the command of a service in entry-point mode. As in YARN, both commas and white space part
/// the arguments, except within double quotes.
pub fn entry_point_arguments(line: &str) -> Vec<String> {
    let (mut arguments, mut rest) = (Vec::new(), line);
    let is_separator = |it: char| it == ',' || it.is_whitespace();
    loop {
        rest = rest.trim_start_matches(is_separator);
        if rest.is_empty() {
            return arguments;
        }
        let enclosed = rest.strip_prefix('"').and_then(|inner| inner.split_once('"'));
        let bare = || rest.split_once(is_separator).unwrap_or((rest, ""));
        let (argument, after) = enclosed.unwrap_or_else(bare);
        arguments.push(argument.into());
        rest = after;
    }
}

/// Reads `SOURCE:TARGET[:MODE]`. The mode may name a propagation, as in `ro+rslave`, which is ignored.
fn bind_mount(text: &str) -> Result<Mount, Invalid> {
    let is_propagation =
        |word: &str| ["shared", "slave", "private"].contains(&word.trim_start_matches('r'));
    match Vec::from_iter(text.split(':'))[..] {
        [source, target, mode] if is_propagation(mode) => format!("{source}:{target}").parse(),
        [source, target, mode]
            if let Some((access, propagation)) = mode.split_once('+')
                && is_propagation(propagation) =>
        {
            format!("{source}:{target}:{access}").parse()
        }
        _ => text.parse(),
    }
}

fn text<'a>(env: &'a Variables, name: &str) -> Option<&'a str> {
    env.get(name).map(|value| value.trim()).filter(|value| !value.is_empty())
}
