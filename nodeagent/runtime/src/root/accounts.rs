//! The image's `/etc/passwd` and `/etc/group`.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags};

use super::mount_point;
use crate::Root;

const TABLE_BYTES_MAX: u64 = 16 << 20;

/// Gives the task's uid a name, without which Java's logins and many other programs fail.
pub fn add_user(root: &Root, uid: u32, gid: u32) -> io::Result<()> {
    let clean = |text: &str| text.replace([':', '\n'], "_");
    let name = if uid == 0 { "root".into() } else { clean(&root.user_name) };
    let home = clean(&root.task_folder.to_string_lossy());
    let tables = [
        // The owner's line takes precedence over a user of the image that has the same uid.
        ("/etc/passwd", uid, format!("{name}:x:{uid}:{gid}::{home}:/bin/sh\n"), uid != 0),
        ("/etc/group", gid, format!("{name}:x:{gid}:\n"), false),
    ];
    for (path, id, line, overrides) in tables {
        let table = read_table(CWD, path, ResolveFlags::empty()).unwrap_or_default();
        if overrides || find_row(&table, |row| row[2].parse() == Ok(id)).is_none() {
            mount_point::clear(Path::new(path))?;
            fs::write(path, line + &table)?;
        }
    }
    Ok(())
}

/// Returns the uid and the gid that Docker would run the image with. The layers are not mounted
/// yet, so each table is read from the highest layer that has it.
pub fn ids_of_image_user(root: &Root) -> (u32, u32) {
    let Some(user) = &root.image_user else { return (0, 0) };
    let read = |path| {
        let mut layers = root.layers.iter().rev().filter_map(|layer| File::open(layer).ok());
        let table = layers.find_map(|it| read_table(it.as_fd(), path, ResolveFlags::IN_ROOT).ok());
        table.unwrap_or_default()
    };
    look_up(user, &read("etc/passwd"), &read("etc/group"))
}

/// `user` is `NAME[:GROUP]`, in words or numbers. What cannot be found counts as root.
fn look_up(user: &str, passwd: &str, groups: &str) -> (u32, u32) {
    let (name, group) = user.split_once(':').map_or((user, None), |it| (it.0, Some(it.1)));
    let number = |text: &str| text.parse::<u32>().ok();
    let row = find_row(passwd, |row| row[0] == name || row[2] == name);
    let uid = number(name).or_else(|| number(row.as_ref()?[2]));
    let gid = match group {
        Some(group) => number(group).or_else(|| number(find_row(groups, |it| it[0] == group)?[2])),
        None => row.and_then(|row| number(row[3])),
    };
    (uid.unwrap_or(0), gid.unwrap_or(0))
}

/// The rows of both tables have at least four fields: a name, a password, an id and one more.
fn find_row(table: &str, matches: impl Fn(&[&str]) -> bool) -> Option<Vec<&str>> {
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split(':')));
    rows.find(|row| row.len() >= 4 && matches(row))
}

/// The image may have a FIFO or an endless device at the path.
fn read_table(start: BorrowedFd, path: &str, resolve: ResolveFlags) -> io::Result<String> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::openat2(start, path, flags, Mode::empty(), resolve)?);
    let mut table = Vec::new();
    if file.metadata()?.is_file() {
        file.take(TABLE_BYTES_MAX).read_to_end(&mut table)?;
    }
    Ok(String::from_utf8_lossy(&table).into())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 64,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_user_is_found_in_every_form_among_damaged_lines(noise in "[x-z7:\n]{0,40}") {
            let passwd = format!("{noise}\napp:x:100:101::/:/bin/sh\n");
            let groups = format!("{noise}\nstaff:x:50:\n");
            let users = ["app", "100", "app:staff", "185", "185:3", "nobody"];
            let expected = [(100, 101), (100, 101), (100, 50), (185, 0), (185, 3), (0, 0)];
            prop_assert_eq!(users.map(|user| look_up(user, &passwd, &groups)), expected);
        }
    }
}
