//! The flags of `heddle run` that put files in each task's folder.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use heddle_api::limits::SHIPPED_BYTES_MAX;
use heddle_api::{Base64, LocalFile, quoted};

use crate::cli::exit::UsageError;

const ARCHIVE_ENDINGS: [&str; 4] = [".tar.gz", ".tgz", ".tar", ".zip"];

#[derive(clap::Args)]
#[command(next_help_heading = "Files")]
pub struct Files {
    /// Put a file in each task's folder. A path is shipped with the job. A file:, http:, https:,
    /// hdfs: or s3a: URL is fetched by the node. A URL may end in options: #sha256=HEX,executable,public
    #[arg(long, value_name = "[NAME=]PATH|URL")]
    file: Vec<String>,

    /// Like --file, but unpack a tar, tar.gz or zip into the folder NAME
    #[arg(long, value_name = "[NAME=]PATH|URL")]
    archive: Vec<String>,
}

impl Files {
    /// Parses the flags, and reads the files that are shipped with the job.
    pub fn local_files(&self) -> Result<Vec<LocalFile>> {
        let mut bytes_left = SHIPPED_BYTES_MAX;
        let plain = self.file.iter().map(|text| (text, false));
        let all = plain.chain(self.archive.iter().map(|text| (text, true)));
        all.map(|(text, archive)| local_file(text, archive, &mut bytes_left)).collect()
    }
}

fn local_file(text: &str, archive: bool, bytes_left: &mut usize) -> Result<LocalFile> {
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
    let file = match is_url(source) {
        true => from_url(source).map_err(UsageError::new)?,
        false => from_path(source, bytes_left)
            .with_context(|| format!("cannot ship {}", quoted(source)))?,
    };
    let stem = ARCHIVE_ENDINGS.iter().find_map(|ending| file.name.strip_suffix(ending));
    let name = name.or(stem.filter(|_| archive)).unwrap_or(&file.name).to_owned();
    ensure!(!name.is_empty(), UsageError::new("a file has no name: give it one, as in NAME=URL"));
    Ok(LocalFile { name, archive, ..file })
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

fn from_path(path: &str, bytes_left: &mut usize) -> Result<LocalFile> {
    let file = File::open(path)?;
    let metadata = file.metadata()?;
    ensure!(!metadata.is_dir(), "it is a folder: pack it with tar or zip, and use --archive");
    let mut content = Vec::new();
    file.take(*bytes_left as u64 + 1).read_to_end(&mut content)?;
    *bytes_left = bytes_left.checked_sub(content.len()).with_context(|| {
        format!(
            "a job can ship {} KiB in all: put it where the nodes can fetch it, and give a file:, \
             http:, https:, hdfs: or s3a: URL",
            SHIPPED_BYTES_MAX >> 10
        )
    })?;
    Ok(LocalFile {
        name: path.rsplit('/').next().unwrap_or(path).into(),
        content: Some(Base64(content)),
        executable: metadata.mode() & 0o111 != 0,
        ..LocalFile::default()
    })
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
