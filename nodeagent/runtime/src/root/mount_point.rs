//! Creating the file or folder on which something is to be mounted.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

/// Creates `path` and its parents if they are missing. A link that leads nowhere gets its target
/// created, since images often have one such as `/var/run`.
pub fn create(path: &Path, is_folder: bool) -> io::Result<()> {
    match fs::metadata(path) {
        Ok(found) if found.is_dir() == is_folder => return Ok(()),
        Ok(_) if is_folder => return Err(ErrorKind::NotADirectory.into()),
        Ok(_) => return Err(ErrorKind::IsADirectory.into()),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        Err(_) => {}
    }
    let parent = path.parent().ok_or(ErrorKind::NotFound)?;
    create(parent, true)?;
    match fs::read_link(path) {
        Ok(target) => create(&parent.join(target), is_folder),
        // A path that ends in `..` exists as soon as its parent does.
        Err(_) if path.exists() => Ok(()),
        Err(_) if is_folder => fs::create_dir(path),
        Err(_) => File::create_new(path).map(drop),
    }
}

/// Also lets every user pass through the folders above `path`. An image's `/root` is closed, and an
/// agent's data may well be below a folder of that name.
pub fn create_reachable(path: &Path, is_folder: bool) -> io::Result<()> {
    create(path, is_folder)?;
    for folder in path.ancestors().skip(1) {
        let mode = fs::metadata(folder)?.permissions().mode();
        if mode & 0o111 != 0o111 {
            fs::set_permissions(folder, Permissions::from_mode(mode | 0o111))?;
        }
    }
    Ok(())
}

/// Removes whatever is at `path`, and creates its parents. A link there is never written through.
pub fn clear(path: &Path) -> io::Result<()> {
    create(path.parent().ok_or(ErrorKind::InvalidInput)?, true)?;
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir_all(path),
        removed => removed,
    }
}
