//! Works out what a component's instances run: the command, the environment and the image.

use std::collections::BTreeMap;

use heddle_api::{ImageReference, Invalid, LaunchSpec};

use crate::yarnfile::document::Component;
use crate::yarnfile::properties::ComponentProperties;
use crate::yarnfile::runtime::{
    ImageSettings, entry_point_arguments, ignored_runtime_variables, network_note,
    privileged_refusal,
};
use crate::yarnfile::shell::{
    SHELLS_PROPERTY, ShellPlace, has_escapes_for_two_shells, shell_command, through_second_shell,
};
use crate::yarnfile::{ErrorPath, Warnings, missing_field};

/// YARN's services expect a `tmp` folder, which this command creates, and the variables in
/// `ENV_DEFAULTS`.
const PRELUDE: &str = "/bin/mkdir -p tmp\n";
const IMAGE_PRELUDE: &str = "mkdir -p tmp 2>/dev/null\n";
const ENV_DEFAULTS: [(&str, &str); 2] = [("WORK_DIR", "$PWD"), ("LOG_DIR", "<LOG_DIR>")];
const NETWORK_PROPERTY: &str = "docker.network";

pub struct ComponentLaunch {
    pub spec: LaunchSpec,
    /// True if the command goes straight to the image's entry point.
    pub has_no_shell: bool,
}

/// `env` is the environment as written, and `image` is the artifact's.
pub fn convert(
    component: &Component,
    env: &BTreeMap<String, String>,
    image: Option<ImageReference>,
    properties: &ComponentProperties,
    warnings: &mut Warnings,
) -> Result<ComponentLaunch, Invalid> {
    LaunchSpec { env: env.clone(), ..LaunchSpec::new(["sh"]) }.validate().under("configuration")?;
    let image = ImageSettings::read(env, image).under("configuration.env")?;
    check_image_settings(component, env, image.is_some(), warnings)?;
    let line = component.launch_command.as_deref().filter(|it| !it.trim().is_empty());
    let has_no_shell = image.as_ref().is_some_and(|it| it.has_no_shell || line.is_none());
    let (command, env) = if has_no_shell {
        (entry_point_arguments(line.unwrap_or_default()), env.clone())
    } else {
        let line = line.ok_or_else(missing_field).at("launch_command")?;
        let place = if image.is_some() { ShellPlace::Image } else { ShellPlace::Node };
        through_shell(line, env, place, properties, warnings)
    };
    let (image, mounts) = image.map(|it| (it.image, it.mounts)).unzip();
    let spec = LaunchSpec {
        env,
        image,
        kill_grace_seconds: properties.kill_grace_seconds,
        ..LaunchSpec::new(command)
    };
    spec.validate().at("launch_command")?;
    let spec = LaunchSpec {
        image_login: component.image_login.clone(),
        mounts: [mounts.unwrap_or_default(), component.mounts.clone()].concat(),
        ..spec
    };
    Ok(ComponentLaunch { spec, has_no_shell })
}

fn check_image_settings(
    component: &Component,
    env: &BTreeMap<String, String>,
    has_image: bool,
    warnings: &mut Warnings,
) -> Result<(), Invalid> {
    match (has_image, component.run_privileged_container.0) {
        (true, true) => return Err(privileged_refusal()).at("run_privileged_container"),
        (false, true) => warnings.add("run_privileged_container has no effect".into()),
        (false, false) => {}
        (true, false) => {
            let network = component.configuration.properties.get(NETWORK_PROPERTY);
            let note = network.and_then(|it| network_note(NETWORK_PROPERTY, it.trim()));
            note.into_iter().chain(ignored_runtime_variables(env)).for_each(|it| warnings.add(it));
        }
    }
    Ok(())
}

fn through_shell(
    line: &str,
    env: &BTreeMap<String, String>,
    place: ShellPlace,
    properties: &ComponentProperties,
    warnings: &mut Warnings,
) -> (Vec<String>, BTreeMap<String, String>) {
    if properties.shells.is_none() && has_escapes_for_two_shells(line) {
        warnings.add(format!("a launch_command has \\$ or \\`, and one shell reads it. Set the property {SHELLS_PROPERTY} to 2 for YARN's two shells, or to 1 to keep this"));
    }
    let script = match properties.shells {
        Some(2) => through_second_shell(line, place),
        _ => line.to_owned(),
    };
    let defaults = ENV_DEFAULTS.map(|(name, value)| (name.to_owned(), value.to_owned()));
    let variables = BTreeMap::from_iter(defaults.into_iter().chain(env.clone()));
    let prelude = if place == ShellPlace::Node { PRELUDE } else { IMAGE_PRELUDE };
    shell_command(&format!("{prelude}{script}"), variables.into_iter(), place)
}
