//! Fills in the variables of an instance's command and configuration files.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::OpenOptionsExt;

use heddle_api::agent::Templating;
use heddle_api::limits::CONFIG_BYTES_MAX;
use heddle_api::{Base64, ConfigFile, ConfigFormat, LocalFile, Mount, quoted, substitute};

use super::formats;
use crate::environment::INSTANCE_VARIABLES;
use crate::folders::ContainerFolder;

const DEPTH_MAX: usize = 16;

pub struct TemplateRenderer {
    /// Variables whose values have no shell syntax, and so may be substituted into a command.
    shell_safe: BTreeMap<String, String>,
    /// Variables that are substituted only into files. In a command they are left for the shell to
    /// expand, so that their values are not run as code.
    file_only: BTreeMap<String, String>,
    files: Vec<ConfigFile>,
    /// The variables of the spec that no shell will expand. `None` if there is a shell.
    unexpanded_env: Option<BTreeMap<String, String>>,
    folder: ContainerFolder,
    /// The bytes read and substituted so far. Without a bound, a short text that mentions a long
    /// value often enough would fill the node's memory.
    bytes_used: Cell<usize>,
}

impl TemplateRenderer {
    /// `env` is the instance's whole environment.
    pub fn new(
        templating: Templating,
        env: &BTreeMap<String, String>,
        folder: ContainerFolder,
    ) -> Self {
        let Templating { variables: mut plain, env: written, files, has_no_shell, .. } = templating;
        let [work, logs] = [folder.work(), folder.logs()].map(|path| path.display().to_string());
        let mut others = BTreeMap::from([("WORK_DIR".into(), work), ("LOG_DIR".into(), logs)]);
        for (name, value) in env.clone() {
            let is_port = name.starts_with("HEDDLE_PORT_") && value.parse::<u16>().is_ok();
            if is_port || name == "CONTAINER_ID" || INSTANCE_VARIABLES.contains(&name.as_str()) {
                plain.insert(name, value);
            } else if name.starts_with("HEDDLE_") {
                others.insert(name, value);
            }
        }

        let unexpanded_env = has_no_shell.then(|| written.clone());
        others.extend(written);
        Self {
            shell_safe: plain,
            file_only: others,
            files,
            unexpanded_env,
            folder,
            bytes_used: Cell::new(0),
        }
    }

    pub fn render_mount(&self, mount: &Mount) -> Mount {
        let render = |path| substitute(path, |name| self.shell_safe.get(name));
        Mount { source: render(&mount.source), target: render(&mount.target), ..*mount }
    }

    /// Fills in the variables that the spec has put in `env`, unless a shell will.
    pub fn render_environment(&self, env: &mut BTreeMap<String, String>) {
        for (name, written) in self.unexpanded_env.iter().flatten() {
            if let Some(value) = env.get_mut(name).filter(|value| *value == written) {
                *value = self.expand(written, &[name]);
            }
        }
    }

    pub fn render_argument(&self, argument: &str) -> String {
        if self.unexpanded_env.is_some() {
            return self.expand(argument, &[]);
        }
        // A user name with these characters is shell syntax, so the shell must expand it itself.
        let is_for_shell =
            |name: &str, value: &str| name == "USER" && value.contains([' ', '\'', '\\']);
        substitute(argument, |name| {
            self.shell_safe.get(name).filter(|value| !is_for_shell(name, value))
        })
    }

    /// Renders the configuration files. This call may block on reading their sources.
    pub fn render_files(&self) -> Result<Vec<LocalFile>, String> {
        let written = self.files.iter().map(|file| {
            let text = self
                .render_file(file)
                .map_err(|why| format!("file {}: {why}", quoted(&file.name)))?;
            let (name, content) = (file.name.clone(), Some(Base64(text.into_bytes())));
            // YARN makes every file executable, and scripts are made from templates too.
            Ok(LocalFile { name, content, executable: true, ..LocalFile::default() })
        });
        written.collect()
    }

    fn render_file(&self, file: &ConfigFile) -> Result<String, String> {
        let source = file.source.as_deref().map(|name| self.read_source(name)).transpose();
        let source = source.map_err(|error| format!("cannot read its src_file: {error}"))?;
        let mut properties = file.properties.clone();
        match (file.format, source) {
            (ConfigFormat::Template, Some(text)) => properties = [("content".into(), text)].into(),
            (_, Some(text)) => {
                properties = formats::read_xml(&text)?.into_iter().chain(properties).collect()
            }
            (_, None) => {}
        }
        properties.values_mut().for_each(|value| *value = self.expand(value, &[]));
        match self.bytes_used.get() <= CONFIG_BYTES_MAX {
            true => Ok(formats::render(file.format, properties)),
            false => {
                Err(format!("the instance's files come to more than {CONFIG_BYTES_MAX} bytes"))
            }
        }
    }

    /// Substitutes variables recursively. `within` lists those that are being expanded, to stop
    /// cycles.
    fn expand(&self, text: &str, within: &[&str]) -> String {
        substitute(text, |name| {
            let value = self.shell_safe.get(name).or(self.file_only.get(name))?;
            let is_open = within.len() < DEPTH_MAX
                && !within.contains(&name)
                && self.charge_bytes(value.len());
            is_open.then(|| self.expand(value, &[within, &[name]].concat()))
        })
    }

    fn charge_bytes(&self, bytes: usize) -> bool {
        self.bytes_used.update(|taken| taken + bytes);
        self.bytes_used.get() <= CONFIG_BYTES_MAX
    }

    /// Reads a file in the work folder. The container has not started, so it cannot have put a link
    /// in the path.
    fn read_source(&self, name: &str) -> io::Result<String> {
        let file = File::options()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW)
            .open(self.folder.work().join(name))?;
        let bytes_left = CONFIG_BYTES_MAX.saturating_sub(self.bytes_used.get());
        let text = io::read_to_string(file.take(bytes_left as u64 + 1))?;
        self.charge_bytes(text.len());
        Ok(text)
    }
}
