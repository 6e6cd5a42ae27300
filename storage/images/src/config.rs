//! What an image says about how to run it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use heddle_api::{Invalid, quoted};
use serde::{Deserialize, Serialize};

use crate::Platform;
use crate::error::{Error, Result};
use crate::manifest::parse_json;

/// The `PATH` that Docker gives an image that sets none.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageConfig {
    pub entrypoint: Vec<String>,
    pub command: Vec<String>,
    /// The image's variables, which always include `PATH`.
    pub env: BTreeMap<String, String>,
    /// An absolute path, or `None` if the image names no working directory.
    pub working_directory: Option<PathBuf>,
    /// The image's `USER`, as `NAME[:GROUP]` in words or numbers.
    pub user: Option<String>,
}

#[derive(Deserialize)]
struct Document {
    #[serde(flatten)]
    platform: Platform,
    config: Option<Fields>,
}

/// Builders write `null` or an empty value for a field that is not set.
#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Fields {
    entrypoint: Option<Vec<String>>,
    cmd: Option<Vec<String>>,
    env: Option<Vec<String>>,
    working_dir: Option<String>,
    user: Option<String>,
}

impl ImageConfig {
    /// Returns the command line as `docker run` builds it. `arguments` replace the image's command.
    /// `entrypoint` replaces the image's entry point and discards its command.
    pub fn command_line(
        &self,
        entrypoint: Option<&[String]>,
        arguments: &[String],
    ) -> std::result::Result<Vec<String>, Invalid> {
        let keeps_command = arguments.is_empty() && entrypoint.is_none();
        let arguments = if keeps_command { &self.command } else { arguments };
        let line = [entrypoint.unwrap_or(&self.entrypoint), arguments].concat();
        Invalid::unless(!line.is_empty(), || "the image has no command, so give one".into())?;
        Ok(line)
    }

    pub(crate) fn parse(json: &[u8], platform: &Platform) -> Result<Self> {
        let Document { platform: built_for, config } = parse_json(json, "configuration")?;
        // A variant is only a hint here, since there is no other image to choose.
        let built_for = Platform { variant: platform.variant.clone(), ..built_for };
        if !built_for.architecture.is_empty() && platform.distance_to(&built_for).is_none() {
            let other = quoted(&format!("{}/{}", built_for.os, built_for.architecture));
            return Err(Error::unusable(format!(
                "it is not built for {platform}, but for {other}"
            )));
        }
        let Fields { entrypoint, cmd, env, working_dir, user } = config.unwrap_or_default();
        let variables = env.iter().flatten().filter_map(|it| it.split_once('='));
        let variables = [("PATH", DEFAULT_PATH)].into_iter().chain(variables);
        Ok(Self {
            // `ENTRYPOINT [""]` is how a Dockerfile clears the entry point of its base.
            entrypoint: entrypoint.filter(|it| *it != [""]).unwrap_or_default(),
            command: cmd.unwrap_or_default(),
            env: variables.map(|(name, value)| (name.into(), value.into())).collect(),
            working_directory: working_dir
                .filter(|it| !it.is_empty())
                .map(|it| Path::new("/").join(it)),
            user: user.filter(|it| !it.is_empty()),
        })
    }
}
