//! Where a container's files are, under the agent's data directory.

use std::path::{Path, PathBuf};

use heddle_api::{ContainerId, LogStream};

pub struct Folder(PathBuf);

impl Folder {
    pub fn of(data_directory: &Path, id: ContainerId) -> Self {
        Self(data_directory.join("containers").join(id.to_string()))
    }

    /// Where its process starts.
    pub fn work(&self) -> PathBuf {
        self.0.join("work")
    }

    pub fn logs(&self) -> PathBuf {
        self.0.join("logs")
    }

    pub fn log(&self, stream: LogStream) -> PathBuf {
        self.logs().join(stream.as_str())
    }

    /// The keeper's notes on it.
    pub fn status(&self) -> PathBuf {
        self.0.join("status")
    }
}
