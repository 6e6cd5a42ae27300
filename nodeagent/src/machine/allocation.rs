//! The ports, GPUs and cached files that a container holds. The allocation is saved in the
//! container's folder for the next agent to take over. Like the keeper's status file, the record is
//! not synced, because it need not survive a reboot.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;

use heddle_api::{LocalFile, PortName};
use heddle_files::CacheLease;
use heddle_images::Image;
use serde::{Deserialize, Serialize};

use super::claims::PortAndGpuClaim;
use super::preparation::ContainerPreparer;
use crate::folders::ContainerFolder;

/// A container's ports, GPUs and lease on cached files. Dropping the allocation frees them.
pub struct LocalAllocation {
    pub claim: PortAndGpuClaim,
    pub lease: CacheLease,
    /// Keeps the image's layers until its helper has locked them, so a later agent need not restore it.
    pub image: Option<Image>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct AllocationRecord {
    ports: BTreeMap<PortName, u16>,
    gpus: Vec<u32>,
    leased: Vec<String>,
    files: Vec<String>,
}

impl LocalAllocation {
    /// Writes the record, unless the container holds nothing, as most do.
    pub fn save(&self, folder: &ContainerFolder, files: &[LocalFile]) -> io::Result<()> {
        let note = AllocationRecord {
            ports: self.claim.ports.clone(),
            gpus: self.claim.gpus.clone(),
            leased: self.lease.names(),
            files: files.iter().map(|file| file.name.clone()).collect(),
        };
        if note == AllocationRecord::default() {
            return Ok(());
        }
        let mut options = File::options();
        let mut file =
            options.create_new(true).write(true).mode(0o600).open(folder.allocation_file())?;
        file.write_all(&serde_json::to_vec(&note)?)
    }

    pub async fn restore(site: &ContainerPreparer, folder: &ContainerFolder) -> Self {
        let AllocationRecord { ports, gpus, leased, .. } = read_record(folder);
        Self {
            claim: site.allocator.restore(ports, gpus),
            lease: site.localizer.restore_lease(&leased).await,
            image: None,
        }
    }
}

/// Returns the names of the files that were put in the container's work folder before it started.
pub fn localized_files(folder: &ContainerFolder) -> Vec<String> {
    read_record(folder).files
}

fn read_record(folder: &ContainerFolder) -> AllocationRecord {
    serde_json::from_slice(&fs::read(folder.allocation_file()).unwrap_or_default())
        .unwrap_or_default()
}
