//! What a container runs, and what it needs to find in place when it starts.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::PAD;
use base64::engine::{DecodePaddingMode, GeneralPurpose};
use heddle_codec::stored;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits::*;
use crate::text::{schema_as_text, serde_as_text, words};
use crate::{
    Abilities, Ability, FileDigest, ImageReference, Invalid, Mount, PortName, Sealed,
    SecretReference, SecretUse, ServiceName, quoted, within,
};

#[stored]
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LaunchSpec {
    /// The program and its arguments. They are not interpreted by a shell.
    #[serde(default)]
    pub command: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub files: Vec<LocalFile>,
    /// Each name gets a free port of the node, passed in `HEDDLE_PORT_<NAME>`.
    #[serde(default)]
    pub ports: BTreeSet<PortName>,
    /// Data for the node's auxiliary services, by the name of the service.
    #[serde(default)]
    pub service_data: BTreeMap<ServiceName, Base64>,
    /// The time between SIGTERM and SIGKILL.
    #[serde(default = "kill_grace_seconds_default")]
    #[schemars(range(max = KILL_GRACE_SECONDS_MAX))]
    pub kill_grace_seconds: u64,
    /// The container is stopped, and has failed, this long after its process started.
    #[since(2)]
    #[schemars(range(min = 1, max = TIMEOUT_SECONDS_MAX))]
    pub time_limit_seconds: Option<u64>,
    /// If true, `LOCAL_DIRS` is a folder that the application's containers on the node share, and that
    /// lasts until the application ends, as in YARN. Otherwise `LOCAL_DIRS` is the work folder.
    #[since(2)]
    pub application_folder: bool,
    /// Hadoop's credentials, in its token storage format. The node uses them to fetch `hdfs:` files, and
    /// gives them to the container in the file that `HADOOP_TOKEN_FILE_LOCATION` names.
    #[since(2)]
    pub credentials: Option<Base64>,
    /// The names of files that were shipped with the master, and that this container gets too. The
    /// master need not send their content again.
    #[since(2)]
    pub master_files: BTreeSet<String>,
    /// Files, folders and globs in the container's folder, which the file store keeps when the container
    /// ends.
    #[since(2)]
    pub outputs: Vec<String>,
    /// The absolute path, on the node or in the image, at which the process starts. Defaults to the
    /// image's working directory, or else to the container's folder.
    #[since(2)]
    pub chdir: Option<String>,
    /// The secrets that the container gets, as they are when it starts.
    #[since(2)]
    pub secrets: Vec<SecretUse>,
    /// The image that the container runs in. `command` then follows the image's entry point, and if it is empty
    /// the image's own command does.
    #[since(2)]
    pub image: Option<ImageReference>,
    /// Replaces the image's entry point, and discards its command. An empty list means none.
    #[since(2)]
    pub entrypoint: Option<Vec<String>>,
    /// The secret with the login for the image's registry: `USER:PASSWORD`, or Docker's `config.json`.
    /// Defaults to the owner's secret `docker-config`, if there is one.
    #[since(2)]
    pub image_login: Option<SecretReference>,
    /// What the container sees in its image besides its own folder.
    #[since(2)]
    pub mounts: Vec<Mount>,
    /// If true, the process starts once a client has attached, and has that client's streams in place
    /// of logs. It is stopped if the client leaves.
    #[since(2)]
    pub interactive: bool,
    /// In a secure cluster, the servers store the arguments, the environment and their like only in here.
    #[since(2)]
    #[serde(skip)]
    pub sealed: Option<Sealed>,
}

/// A file to put in a container's folder before the container starts. Give one of `url`,
/// `content` and `parts`.
#[stored]
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct LocalFile {
    /// The file's path, relative to the container's folder. An archive of `parts` may be named `.`, and is
    /// then unpacked into that folder itself.
    pub name: String,
    /// A `file:`, `http:`, `https:`, `hdfs:`, `viewfs:` or `s3a:` URL, or an absolute path on Hadoop's
    /// default file system. Except on the web, it may name a folder.
    pub url: Option<String>,
    pub content: Option<Base64>,
    /// The SHA-256 of the file before any unpacking, in hexadecimal.
    pub sha256: Option<String>,
    /// The size of the file before any unpacking, in bytes.
    pub size: Option<u64>,
    /// If true, the file is a zip or a tar (plain or compressed), and is unpacked into the folder
    /// `name`.
    #[serde(default)]
    pub archive: bool,
    #[serde(default)]
    pub executable: bool,
    /// Defaults to `application`.
    pub visibility: Option<Visibility>,
    /// With `archive`, for a zip or a jar: only the entries whose whole names match this regular
    /// expression are unpacked, and the archive itself is kept beside them, as in YARN's `PATTERN`.
    #[since(2)]
    pub pattern: Option<String>,
    /// The digests of files that the job's owner has uploaded with `PUT /v1/files/{sha256}`. Their bytes,
    /// in this order, are this file.
    #[since(2)]
    pub parts: Vec<FileDigest>,
}

words! {
    /// Whose containers on a node may share one fetched copy of a file.
    Visibility, "a visibility" {
        Public = "public",
        /// The containers of the same user share a copy.
        Private = "private",
        Application = "application",
    }
}

words! {
    /// The signals that can be sent to a container's first process.
    Signal, "a signal" {
        Hangup = "HUP",
        Interrupt = "INT",
        Quit = "QUIT",
        Kill = "KILL",
        User1 = "USR1",
        User2 = "USR2",
        Terminate = "TERM",
    }
}

const BASE64: GeneralPurpose = GeneralPurpose::new(
    &base64::alphabet::STANDARD,
    PAD.with_decode_padding_mode(DecodePaddingMode::Indifferent),
);

/// Bytes, which JSON carries as base64.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Base64(pub Vec<u8>);

/// True if `url` is on one of the file systems that nodes reach through Hadoop's configuration.
pub fn is_hadoop_url(url: &str) -> bool {
    let is_hadoops =
        |scheme: &str| ["hdfs", "viewfs", "s3a"].contains(&&*scheme.to_ascii_lowercase());
    url.split_once(":/").is_some_and(|(scheme, _)| is_hadoops(scheme))
}

pub(crate) fn kill_grace_seconds_default() -> u64 {
    LaunchSpec::KILL_GRACE_SECONDS_DEFAULT
}

impl LaunchSpec {
    pub const KILL_GRACE_SECONDS_DEFAULT: u64 = 5;

    pub fn new(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            command: command.into_iter().map(Into::into).collect(),
            env: BTreeMap::new(),
            files: Vec::new(),
            ports: BTreeSet::new(),
            service_data: BTreeMap::new(),
            kill_grace_seconds: Self::KILL_GRACE_SECONDS_DEFAULT,
            time_limit_seconds: None,
            application_folder: false,
            credentials: None,
            master_files: BTreeSet::new(),
            outputs: Vec::new(),
            chdir: None,
            secrets: Vec::new(),
            image: None,
            entrypoint: None,
            image_login: None,
            mounts: Vec::new(),
            interactive: false,
            sealed: None,
        }
    }

    /// Returns the abilities that a node must have to run this spec.
    pub fn required_abilities(&self) -> Abilities {
        let needs = [
            self.time_limit_seconds.map(|_| Ability::time_limit()),
            self.application_folder.then(Ability::application_folder),
            self.credentials.as_ref().map(|_| Ability::hadoop_files()),
            self.files.iter().any(LocalFile::needs_hadoop_files).then(Ability::hadoop_files),
            self.files.iter().any(|file| !file.parts.is_empty()).then(Ability::file_store),
            (!self.outputs.is_empty()).then(Ability::file_store),
            self.chdir.as_ref().filter(|_| self.image.is_none()).map(|_| Ability::chdir()),
            self.image.as_ref().map(|_| Ability::images()),
            self.interactive.then(Ability::exec),
            self.secret_files().next().map(|_| Ability::secret_files()),
        ];
        needs.into_iter().flatten().collect()
    }

    /// True if the node may have to wait for something before it can start the process.
    pub fn has_slow_preparation(&self) -> bool {
        !self.files.is_empty() || self.image.is_some() || self.interactive
    }

    fn secret_files(&self) -> impl Iterator<Item = &String> {
        self.secrets.iter().filter_map(|it| it.file.as_ref())
    }

    /// Returns this spec with its `master_files` copied from `master` into its `files`.
    pub fn with_master_files(&self, master: Option<&Self>) -> Self {
        let mut whole = self.clone();
        let names = std::mem::take(&mut whole.master_files);
        let files = master.iter().flat_map(|master| &master.files);
        whole.files.extend(files.filter(|file| names.contains(&file.name)).cloned());
        whole
    }

    /// `shipped` has the names of the files that were shipped with the master.
    pub fn validate_master_files(&self, shipped: &BTreeSet<&str>) -> Result<(), Invalid> {
        self.master_files.iter().try_for_each(|name| {
            Invalid::unless(shipped.contains(name.as_str()), || {
                format!("master_files: no file {} was shipped with the master", quoted(name))
            })
        })?;
        validate_file_names(self.files.iter().map(|file| &file.name).chain(&self.master_files))
    }

    /// Estimates the memory that this spec takes. The state machine refuses submissions by this
    /// number, so it must not depend on the compiler's layout of any type.
    pub fn bytes(&self) -> u64 {
        const STRING_OVERHEAD_BYTES: usize = 24;
        let texts = self.command.iter().chain(self.env.iter().flat_map(|(name, it)| [name, it]));
        let texts = texts.chain(
            self.files.iter().flat_map(|it| it.url.iter().chain([&it.name]).chain(&it.pattern)),
        );
        let data = self.files.iter().flat_map(|it| &it.content).chain(self.service_data.values());
        let (texts, data) = (texts.chain(&self.master_files), data.chain(&self.credentials));
        let texts = texts.chain(self.secrets.iter().flat_map(|it| it.env.iter().chain(&it.file)));
        let data = data.chain(self.sealed.iter().map(|it| &it.bytes));
        let texts = texts.chain(self.entrypoint.iter().flatten());
        let texts = texts.chain(self.mounts.iter().flat_map(|it| [&it.source, &it.target]));
        let image = self.image.iter().map(|image| image.to_string().len());
        let lengths = texts.map(String::len).chain(data.map(|it| it.0.len())).chain(image);
        lengths.map(|length| (length + STRING_OVERHEAD_BYTES) as u64).sum()
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        within("kill_grace_seconds", self.kill_grace_seconds, 0..=KILL_GRACE_SECONDS_MAX)?;
        within(
            "time_limit_seconds",
            self.time_limit_seconds.unwrap_or(1),
            1..=TIMEOUT_SECONDS_MAX,
        )?;
        within("the number of service_data", self.service_data.len(), 0..=CONSTRAINTS_MAX)?;
        let data_bytes = self.service_data.values().map(|data| data.0.len()).sum();
        within("the bytes of service_data", data_bytes, 0..=SERVICE_DATA_BYTES_MAX)?;
        let credential_bytes =
            self.credentials.as_ref().map_or(0, |credentials| credentials.0.len());
        within("the bytes of credentials", credential_bytes, 0..=CREDENTIALS_BYTES_MAX)?;
        within("the number of master_files", self.master_files.len(), 0..=FILES_MAX)?;
        self.validate_image()?;
        self.validate_command()?;
        self.validate_env()?;
        self.validate_secrets()?;
        self.validate_ports()?;
        self.validate_paths()?;
        self.validate_files()
    }

    fn validate_image(&self) -> Result<(), Invalid> {
        for (field, is_given) in [
            ("entrypoint", self.entrypoint.is_some()),
            ("image_login", self.image_login.is_some()),
            ("mounts", !self.mounts.is_empty()),
        ] {
            Invalid::unless(self.image.is_some() || !is_given, || {
                format!("{field} needs an image")
            })?;
        }
        within("the number of mounts", self.mounts.len(), 0..=MOUNTS_MAX)?;
        let mut targets = BTreeSet::new();
        self.mounts.iter().try_for_each(|Mount { target, .. }| {
            Invalid::unless(targets.insert(Path::new(target)), || {
                format!("mounts: two have the target {}", quoted(target))
            })
        })?;
        let mut words = self.entrypoint.iter().flatten();
        words.try_for_each(|word| check_exec_string(word, || "entrypoint".into()))
    }

    fn validate_command(&self) -> Result<(), Invalid> {
        let named = self.command.first().is_some_and(|program| !program.is_empty());
        Invalid::unless(named || self.image.is_some(), || {
            "command must start with the program to run".into()
        })?;
        let mut arguments = self.command.iter().enumerate();
        arguments
            .try_for_each(|(index, text)| check_exec_string(text, || format!("command[{index}]")))
    }

    fn validate_env(&self) -> Result<(), Invalid> {
        self.env.iter().try_for_each(|(name, value)| {
            Invalid::unless(!name.is_empty() && !name.contains('='), || {
                format!("env: {} is not a variable's name", quoted(name))
            })?;
            check_exec_string(&format!("{name}={value}"), || format!("env: {}", quoted(name)))
        })
    }

    fn validate_secrets(&self) -> Result<(), Invalid> {
        within("the number of secrets", self.secrets.len(), 0..=OWNER_SECRETS_MAX)?;
        self.secrets.iter().try_for_each(SecretUse::validate)?;
        let mut variables = BTreeSet::new();
        self.secrets.iter().filter_map(SecretUse::variable).try_for_each(|name| {
            Invalid::unless(variables.insert(name) && !self.env.contains_key(name), || {
                format!("secrets: the variable {} is given twice", quoted(name))
            })
        })
    }

    fn validate_ports(&self) -> Result<(), Invalid> {
        within("the number of ports", self.ports.len(), 0..=PORTS_MAX)?;
        let mut variables = BTreeSet::new();
        self.ports.iter().try_for_each(|port| {
            Invalid::unless(port.as_str().parse::<u64>().is_err(), || {
                format!(
                    "ports: {port} is a number: give a name, such as web, and the node chooses \
                     the number"
                )
            })?;
            Invalid::unless(variables.insert(port.variable()), || {
                format!("ports: two would be passed as {}", port.variable())
            })
        })
    }

    fn validate_paths(&self) -> Result<(), Invalid> {
        within("the number of outputs", self.outputs.len(), 0..=OUTPUTS_MAX)?;
        self.outputs.iter().try_for_each(|output| validate_output(output))?;
        let Some(folder) = &self.chdir else { return Ok(()) };
        within("the length of chdir", folder.len(), 1..=PATH_BYTES_MAX)?;
        Invalid::unless(folder.starts_with('/') && !folder.contains('\0'), || {
            format!("chdir must be an absolute path, not {}", quoted(folder))
        })
    }

    fn validate_files(&self) -> Result<(), Invalid> {
        within("the number of files", self.files.len(), 0..=FILES_MAX)?;
        let parts = self.files.iter().map(|file| file.parts.len());
        within("the number of parts of files", parts.sum(), 0..=PARTS_MAX)?;
        let shipped = self.files.iter().flat_map(|file| &file.content).map(|it| it.0.len());
        within("the bytes of shipped files", shipped.sum(), 0..=SHIPPED_BYTES_MAX)?;
        for file in &self.files {
            file.validate()
                .map_err(|why| Invalid(format!("file {}: {why}", quoted(&file.name))))?;
        }
        validate_file_names(self.files.iter().map(|file| &file.name).chain(self.secret_files()))
    }
}

/// Checks a file, folder or glob that is to be copied out of a container's folder.
pub fn validate_output(path: &str) -> Result<(), Invalid> {
    within("the length of an output's path", path.len(), 1..=PATH_BYTES_MAX)?;
    let is_inside = !path.starts_with('/') && path.split('/').all(|part| part != "..");
    Invalid::unless(is_inside && !path.contains('\0'), || {
        format!(
            "output {} must be relative to the task's folder, with no \"..\" in it",
            quoted(path)
        )
    })
}

pub(crate) fn is_plain_path(path: &str) -> bool {
    path.split('/').all(|part| !["", ".", ".."].contains(&part) && !part.contains('\0'))
}

fn validate_file_names<'a>(all: impl Iterator<Item = &'a String>) -> Result<(), Invalid> {
    let mut names = BTreeSet::new();
    for name in all {
        Invalid::unless(names.insert(name.as_str()), || {
            format!("file {}: two files have this name", quoted(name))
        })?;
    }
    // No file may be inside another, because the outer file may be a link into the shared cache.
    names.iter().try_for_each(|name| {
        let mut outer = name.match_indices('/').map(|(end, _)| &name[..end]);
        Invalid::unless(!outer.any(|it| names.contains(it)), || {
            format!("file {}: it would be inside another file", quoted(name))
        })
    })
}

impl LocalFile {
    /// The name of an archive that is unpacked into the container's folder itself.
    pub const WHOLE_FOLDER: &str = ".";

    pub fn visibility(&self) -> Visibility {
        self.visibility.unwrap_or(Visibility::Application)
    }

    /// True if only a node with the ability `hadoop-files` understands this file.
    pub fn needs_hadoop_files(&self) -> bool {
        let is_new = |url: &str| url.starts_with('/') || is_hadoop_url(url);
        self.pattern.is_some() || self.url.as_deref().is_some_and(is_new)
    }

    pub fn validate(&self) -> Result<(), Invalid> {
        within("the length of its name", self.name.len(), 1..=NAME_BYTES_MAX)?;
        let fills_folder =
            self.name == Self::WHOLE_FOLDER && self.archive && !self.parts.is_empty();
        Invalid::unless(fills_folder || is_plain_path(&self.name), || {
            "its name must be a relative path, with no \".\" or \"..\" in it".into()
        })?;
        let sources = [self.url.is_some(), self.content.is_some(), !self.parts.is_empty()];
        Invalid::unless(sources.into_iter().filter(|&is_given| is_given).count() == 1, || {
            "it needs exactly one of url, content and parts".into()
        })?;
        self.url.as_deref().map(validate_url).transpose()?;
        if let Some(pattern) = &self.pattern {
            within("the length of its pattern", pattern.len(), 0..=NAME_BYTES_MAX)?;
            Invalid::unless(self.archive, || "only an archive can have a pattern".into())?;
        }
        let is_digest = |it: &String| it.len() == 64 && it.chars().all(|it| it.is_ascii_hexdigit());
        Invalid::unless(self.sha256.as_ref().is_none_or(is_digest), || {
            "its sha256 must be 64 hexadecimal digits".into()
        })
    }
}

fn validate_url(url: &str) -> Result<(), Invalid> {
    within("the length of its url", url.len(), 1..=URL_BYTES_MAX)?;
    if is_hadoop_url(url) {
        let authority = url.split_once("://").and_then(|(_, rest)| rest.split('/').next());
        return Invalid::unless(!authority.is_some_and(|it| it.contains('@')), || {
            "an hdfs:, viewfs: or s3a: URL cannot have a user or a key in it".into()
        });
    }
    let is_known = |start| url.to_ascii_lowercase().starts_with(start);
    Invalid::unless(["/", "file:/", "http://", "https://"].into_iter().any(is_known), || {
        let kinds = "file:, http:, https:, hdfs:, viewfs: or s3a:";
        format!("{} is not a {kinds} URL, nor an absolute path", quoted(url))
    })
}

/// Checks that the kernel can pass `text` to a program, as an argument or a variable.
fn check_exec_string(text: &str, what: impl Fn() -> String) -> Result<(), Invalid> {
    Invalid::unless(!text.contains('\0'), || format!("{} has a NUL character", what()))?;
    Invalid::unless(text.len() <= ARGUMENT_BYTES_MAX, || {
        format!("{} is {} bytes long, and the limit is {ARGUMENT_BYTES_MAX}", what(), text.len())
    })
}

impl std::str::FromStr for Base64 {
    type Err = Invalid;

    /// Accepts the variants that tools write: with line breaks, without padding, or in the URL-safe
    /// alphabet.
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let plain = text.split_whitespace().collect::<String>().replace('-', "+").replace('_', "/");
        // The error leaves out the text, which may be a job's credentials.
        let refuse = |error| Invalid(format!("the text is not base64: {error}"));
        BASE64.decode(plain).map(Self).map_err(refuse)
    }
}

impl std::fmt::Display for Base64 {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        base64::display::Base64Display::new(&self.0, &BASE64).fmt(formatter)
    }
}

/// Leaves out the bytes, which may be a job's credentials.
impl std::fmt::Debug for Base64 {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "Base64({} bytes)", self.0.len())
    }
}

serde_as_text!(Base64);
heddle_codec::stored_as_text!(Base64);
schema_as_text!(Base64, { "contentEncoding": "base64" });
