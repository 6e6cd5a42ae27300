//! The flags of `heddle run` that put files in each task's folder, and that keep files from it.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use heddle_api::limits::SHIPPED_BYTES_MAX;
use heddle_api::{Base64, LocalFile, Visibility, quoted};
use heddle_files::packing::PathPattern;
use tempfile::NamedTempFile;

use super::folder;
use super::upload::Shipment;
use crate::cli::exit::UsageError;

const ARCHIVE_ENDINGS: [&str; 4] = [".tar.gz", ".tgz", ".tar", ".zip"];

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct Files {
    /// Put a file or a folder in each task's folder. A path is uploaded, and "." uploads what is in the
    /// current folder, less what .gitignore names. A file:, http:, https:, hdfs: or s3a: URL is fetched
    /// by the node. A URL may end in options: #sha256=HEX,executable,public
    #[arg(long, value_name = "[NAME=]PATH|URL")]
    file: Vec<String>,

    /// Like --file, but unpack a tar, tar.gz or zip into the folder NAME
    #[arg(long, value_name = "[NAME=]PATH|URL")]
    archive: Vec<String>,

    /// Keep this file, folder or glob from each task's folder when the task ends. `heddle cp` fetches it
    #[arg(long, value_name = "PATH", value_parser = output)]
    pub output: Vec<String>,

    /// Start each task in this folder of its node, as on a shared mount, or of its image [default: the
    /// image's working directory, or else the task's own folder]
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    pub chdir: Option<String>,
}

/// A file of the job. If it has a shipment, it gets its `parts` once that has been hashed.
pub struct JobFile {
    pub spec: LocalFile,
    pub shipment: Option<Shipment>,
}

fn output(text: &str) -> Result<String> {
    PathPattern::new(text)?;
    Ok(text.into())
}

fn absolute(text: &str) -> Result<String> {
    let path = PathBuf::from_iter(std::path::absolute(text)?.components());
    path.into_os_string()
        .into_string()
        .map_err(|_| anyhow!("the current folder's path is not UTF-8"))
}

impl Files {
    /// Parses the flags, lists the folders, and reads the files that are small enough to go with the job.
    pub fn job_files(&self) -> Result<Vec<JobFile>> {
        let mut bytes_left = SHIPPED_BYTES_MAX;
        let plain = self.file.iter().map(|text| (text, false));
        let all = plain.chain(self.archive.iter().map(|text| (text, true)));
        all.map(|(text, archive)| job_file(text, archive, &mut bytes_left)).collect()
    }
}

fn job_file(text: &str, archive: bool, bytes_left: &mut usize) -> Result<JobFile> {
    if let Some((path, _)) = text.split_once('#')
        && !Path::new(text).exists()
        && Path::new(path).exists()
    {
        bail!(UsageError::new(format!("{}: only a URL takes options after #", quoted(text))));
    }
    let (name, source) = match text.split_once('=') {
        // A path or a URL can contain "=" too.
        Some((name, source)) if !is_url(text) && !Path::new(text).exists() => (Some(name), source),
        _ => (None, text),
    };
    let JobFile { spec: file, shipment } = match is_url(source) {
        true => JobFile { spec: from_url(source).map_err(UsageError::new)?, shipment: None },
        false => from_path(Path::new(source), bytes_left)
            .with_context(|| format!("cannot ship {}", quoted(source)))?,
    };
    let stem = ARCHIVE_ENDINGS.iter().find_map(|ending| file.name.strip_suffix(ending));
    let name = name.or(stem.filter(|_| archive)).unwrap_or(&file.name).to_owned();
    ensure!(!name.is_empty(), UsageError::new("a file has no name: give it one, as in NAME=URL"));
    Ok(JobFile { spec: LocalFile { name, archive: archive || file.archive, ..file }, shipment })
}

/// Accepts any scheme, so that an unsupported scheme is reported as a bad URL and not as a missing
/// file.
fn is_url(text: &str) -> bool {
    text.split_once(":/").is_some_and(|(scheme, _)| scheme.chars().all(char::is_alphanumeric))
}

fn from_url(text: &str) -> Result<LocalFile> {
    let (url, options) = text.split_once('#').unwrap_or((text, ""));
    let name = heddle_files::file_name(url);
    let mut file = LocalFile { name, url: Some(url.into()), ..LocalFile::default() };
    for option in options.split_terminator(',') {
        match option.split_once('=') {
            Some(("sha256", digest)) => file.sha256 = Some(digest.into()),
            None if option == "executable" => file.executable = true,
            _ => file.visibility = Some(option.parse().map_err(|_| unknown_option(option))?),
        }
    }
    Ok(file)
}

fn unknown_option(option: &str) -> anyhow::Error {
    let options = "sha256=HEX, executable, public, private or application";
    anyhow!("{} is not an option of a URL: use {options}", quoted(option))
}

fn from_path(path: &Path, bytes_left: &mut usize) -> Result<JobFile> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    let is_current = path.components().all(|part| part == std::path::Component::CurDir);
    let name = match path.file_name() {
        Some(name) => name.to_owned(),
        None if is_current => LocalFile::WHOLE_FOLDER.into(),
        None => path.canonicalize()?.file_name().unwrap_or_default().into(),
    };
    let name = name.into_string().map_err(|_| anyhow!("its name is not UTF-8"))?;
    // The owner's later jobs then find an upload in the node's cache.
    let uploaded =
        LocalFile { name, visibility: Some(Visibility::Private), ..LocalFile::default() };
    if metadata.is_dir() {
        let shipment = Some(folder::pack(path, is_current)?);
        return Ok(JobFile { spec: LocalFile { archive: true, ..uploaded }, shipment });
    }
    let spec = LocalFile { executable: metadata.mode() & 0o111 != 0, ..uploaded };
    let mut head = Vec::new();
    (&mut file).take(*bytes_left as u64 + 1).read_to_end(&mut head)?;
    if let Some(left) = bytes_left.checked_sub(head.len()) {
        *bytes_left = left;
        let spec = LocalFile { content: Some(Base64(head)), visibility: None, ..spec };
        return Ok(JobFile { spec, shipment: None });
    }
    if metadata.is_file() {
        return Ok(JobFile { spec, shipment: Some(Shipment::of_file(path, &metadata)) });
    }
    ensure!(metadata.file_type().is_fifo(), "it is a device");
    // A pipe can be read only once, and an upload reads its file twice.
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut head.chain(file), &mut copy)?;
    Ok(JobFile { spec, shipment: Some(Shipment::of_temporary_file(copy)?) })
}

/// Warns if `program` is one of `files` but is unlikely to start. The node's error in these cases
/// would suggest that the file was never sent.
pub fn launch_warning(program: &str, files: &[LocalFile]) -> Option<String> {
    let file =
        files.iter().find(|file| !file.archive && file.name == program.trim_start_matches("./"))?;
    let first_line =
        file.content.as_ref().and_then(|content| content.0.split(|&byte| byte == b'\n').next());
    let name = quoted(&file.name);
    if !program.contains('/') {
        Some(format!("{name} is looked for in PATH: put ./ before it to run the file"))
    } else if first_line.is_some_and(|line| line.starts_with(b"#!") && line.ends_with(b"\r")) {
        Some(format!("{name} has CRLF line endings, so its #! line names no program"))
    } else if !file.executable {
        Some(format!("{name} is not executable: use chmod +x, or #executable after a URL"))
    } else {
        None
    }
}
