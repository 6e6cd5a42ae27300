//! A job's credentials, which the node uses to fetch its files and then passes to the container, and the
//! secrets that the container gets as files.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use heddle_api::Base64;
use heddle_api::agent::Program;
use heddle_files::bucket::S3Credentials;
use heddle_files::{Account, Credentials};

use crate::folders::{ContainerFolder, TRAVERSE_ONLY_MODE};

/// The variable from which Hadoop's client libraries load their tokens.
pub const TOKEN_FILE_VARIABLE: &str = "HADOOP_TOKEN_FILE_LOCATION";

/// Returns only what the job itself has brought, and never a variable inherited from the agent.
pub fn of_job(program: &Program) -> Credentials {
    let env = &program.launch.env;
    Credentials {
        tokens: program.launch.credentials.as_ref().map(|tokens| tokens.0.clone()),
        s3: S3Credentials::from_variables(|name| env.get(name).cloned()),
    }
}

/// Creates a file that only the container's account can read.
pub fn write_private_file(path: &Path, bytes: &[u8], owner: Option<&Account>) -> io::Result<()> {
    let mut file = File::options().create_new(true).write(true).mode(0o400).open(path)?;
    file.write_all(bytes)?;
    owner.map_or(Ok(()), |owner| owner.take_ownership(&file))
}

/// Writes each secret outside the work folder, and links to it from there. So no output and no copy of
/// the work folder has a value, and the values are removed when the container ends.
///
/// The work folder must still be empty, since a link in it would be followed.
pub fn write_secret_files(
    folder: &ContainerFolder,
    files: &BTreeMap<String, Base64>,
    owner: Option<&Account>,
) -> io::Result<()> {
    fs::create_dir(folder.secrets())?;
    // The umask must not keep the owner out.
    fs::set_permissions(folder.secrets(), Permissions::from_mode(TRAVERSE_ONLY_MODE))?;
    for (number, (name, value)) in files.iter().enumerate() {
        let (path, work) = (folder.secret(number), folder.work());
        write_private_file(&path, &value.0, owner)?;
        let parents = Path::new(name).ancestors().skip(1).filter(|it| !it.as_os_str().is_empty());
        for parent in parents.map(|parent| work.join(parent)) {
            fs::create_dir_all(&parent)?;
            owner.iter().try_for_each(|owner| owner.take_ownership(File::open(&parent)?))?;
        }
        symlink(path, work.join(name))?;
    }
    Ok(())
}
