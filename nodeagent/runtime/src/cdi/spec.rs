//! The files of the Container Device Interface, which `nvidia-ctk cdi generate` and its kin write.

use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CdiSpec {
    /// The vendor and the class, such as `nvidia.com/gpu`.
    kind: String,
    devices: Vec<Device>,
    /// The edits that any of the devices needs, such as the driver's libraries.
    #[serde(default)]
    pub container_edits: Edits,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Device {
    name: String,
    #[serde(default)]
    container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Edits {
    pub env: Vec<String>,
    pub device_nodes: Vec<DeviceNode>,
    pub mounts: Vec<CdiMount>,
    pub hooks: Vec<Hook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DeviceNode {
    pub path: PathBuf,
    pub host_path: Option<PathBuf>,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    pub major: Option<u32>,
    pub minor: Option<u32>,
    pub file_mode: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CdiMount {
    pub host_path: PathBuf,
    pub container_path: PathBuf,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    #[serde(default)]
    pub options: Vec<String>,
}

#[derive(Deserialize)]
pub struct Hook {
    pub path: PathBuf,
    #[serde(default)]
    pub args: Vec<String>,
}

impl CdiSpec {
    /// Returns the edits for `name`, which is `KIND=DEVICE`.
    pub fn device(&self, name: &str) -> Option<&Edits> {
        let (_, name) = name.split_once('=').filter(|(kind, _)| *kind == self.kind)?;
        self.devices.iter().find(|it| it.name == name).map(|it| &it.container_edits)
    }
}

/// Returns the specs in the order in which they override each other, the strongest last. A damaged
/// file must not disable other vendors' devices, so its problem is only returned.
pub fn read_all(folders: &[impl AsRef<Path>]) -> (Vec<CdiSpec>, Vec<String>) {
    let (mut specs, mut problems) = (Vec::new(), Vec::new());
    for folder in folders {
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.path()));
        paths.sort();
        for path in paths {
            match read(&path) {
                Ok(spec) => specs.extend(spec),
                Err(why) => problems.push(format!("{} cannot be used: {why}", path.display())),
            }
        }
    }
    (specs, problems)
}

fn read(path: &Path) -> Result<Option<CdiSpec>, String> {
    let text = || fs::read_to_string(path).map_err(|error| error.to_string());
    // The YAML parser's further lines draw the place of the error.
    let first_line = |error: String| error.lines().next().unwrap_or_default().to_owned();
    match path.extension().and_then(|it| it.to_str()) {
        Some("json") => serde_json::from_str(&text()?).map(Some).map_err(|it| it.to_string()),
        Some("yaml") => {
            serde_saphyr::from_str(&text()?).map(Some).map_err(|it| first_line(it.to_string()))
        }
        _ => Ok(None),
    }
}
