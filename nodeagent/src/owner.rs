//! The accounts that containers run under, with `--run-as-owner`.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use heddle_api::UserName;
use heddle_localizer::Account;

/// Checks that this process can run others' containers in `data_directory`.
pub fn check_agent(data_directory: &Path) -> io::Result<()> {
    if !rustix::process::geteuid().is_root() {
        return Err(io::Error::other("only root can run containers as their owners"));
    }
    let refuse = |folder: &Path, why| {
        Err(io::Error::other(format!("{} {why}: chmod it to 711", folder.display())))
    };
    let directory = data_directory.metadata()?;
    if directory.uid() != 0 || directory.mode() & 0o022 != 0 {
        return refuse(data_directory, "must be root's, and writable by nobody else");
    }
    let resolved = data_directory.canonicalize()?;
    for folder in data_directory.ancestors().chain(resolved.ancestors()) {
        let mode = folder.metadata()?.mode();
        // Whoever can rename what is in it can put a data directory of their own there.
        let is_open = mode & 0o022 != 0 && mode & libc::S_ISVTX == 0;
        if folder.symlink_metadata()?.uid() != 0 || is_open {
            let why = "must be root's, and either sticky or writable by nobody else";
            return Err(io::Error::other(format!("{} {why}", folder.display())));
        }
        if mode & 0o001 == 0 {
            return refuse(folder, "would keep containers' owners from their folders");
        }
    }
    Ok(())
}

/// May block, as the accounts can be on the network.
pub fn look_up(user: &UserName, uid_min: u32) -> Result<Account, String> {
    let refuse = |why: &str| Err(format!("cannot run as {user}: {why}"));
    let Some(account) = uzers::get_user_by_name(user.as_str()) else {
        return refuse("the node has no such account");
    };
    let (uid, gid) = (account.uid(), account.primary_group_id());
    if uid == 0 {
        return refuse("no container runs as root, which is the agent's own user");
    }
    if uid < uid_min {
        return refuse(&format!("its uid, {uid}, is below the node's --min-uid of {uid_min}"));
    }
    let Some(groups) = account.groups() else { return refuse("its groups cannot be listed") };
    Ok(Account { uid, gid, groups: groups.iter().map(uzers::Group::gid).collect() })
}
