//! Abilities: the features that a node supports beyond those of release 0.1.0.
//!
//! Agents and keepers are upgraded one node at a time, so a cluster has several releases of both.
//! Each node reports its abilities, and a container that needs one is placed only where it is
//! reported. Abilities are names rather than an enum, so that a new one needs no new stored format.

use std::collections::BTreeSet;

use crate::Ability;

pub type Abilities = BTreeSet<Ability>;

impl Ability {
    /// The keeper ends a container at its `time_limit_seconds`.
    pub fn time_limit() -> Self {
        "time-limit".parse().expect("it is a name")
    }

    /// The keeper limits a container to its `disk_mb`, and stops a container that fills the disk.
    pub fn disk_limit() -> Self {
        "disk-limit".parse().expect("it is a name")
    }

    /// The keeper can give a container that runs under its own account a mount namespace.
    pub fn mounts() -> Self {
        "mounts".parse().expect("it is a name")
    }

    /// The agent can give an application a folder that outlasts its containers.
    pub fn application_folder() -> Self {
        "application-folder".parse().expect("it is a name")
    }

    /// The agent fetches `hdfs:` and `s3a:` files and those on Hadoop's default file system, unpacks by
    /// a pattern, and passes on Hadoop's credentials.
    pub fn hadoop_files() -> Self {
        "hadoop-files".parse().expect("it is a name")
    }

    /// The agent gives an instance its volumes, and the keeper counts them in the instance's disk.
    pub fn volumes() -> Self {
        "volumes".parse().expect("it is a name")
    }

    /// The agent reports an instance that fails its liveness check.
    pub fn liveness_check() -> Self {
        "liveness-check".parse().expect("it is a name")
    }

    /// The agent tells a gang's tasks how to find each other, and sets a port aside for rank 0.
    pub fn gang() -> Self {
        "gang".parse().expect("it is a name")
    }

    /// The agent fetches inputs from the file store, and sends outputs there.
    pub fn file_store() -> Self {
        "file-store".parse().expect("it is a name")
    }

    /// The keeper can start a container outside its work folder.
    pub fn chdir() -> Self {
        "chdir".parse().expect("it is a name")
    }

    /// The agent gives a container secrets as files.
    pub fn secret_files() -> Self {
        "secret-files".parse().expect("it is a name")
    }

    /// The agent can run a container in an image, and the keeper can start the helper that this takes.
    /// That also depends on the node's kernel.
    pub fn images() -> Self {
        "images".parse().expect("it is a name")
    }

    /// The keeper can start a command on a client's streams, in a container or as its first process.
    pub fn exec() -> Self {
        "exec".parse().expect("it is a name")
    }

    /// Returns the abilities that this release's keeper has.
    pub fn of_keeper() -> Abilities {
        [
            Self::time_limit(),
            Self::disk_limit(),
            Self::mounts(),
            Self::volumes(),
            Self::chdir(),
            Self::exec(),
            Self::images(),
        ]
        .into()
    }

    /// Returns the abilities that this release's agent has with any keeper.
    pub fn of_agent() -> Abilities {
        [
            Self::application_folder(),
            Self::hadoop_files(),
            Self::liveness_check(),
            Self::gang(),
            Self::file_store(),
            Self::secret_files(),
        ]
        .into()
    }

    /// Returns the abilities of this release's agent and keeper.
    pub fn all() -> Abilities {
        &Self::of_keeper() | &Self::of_agent()
    }
}
