//! Prepares what a task of a gang needs to find its peers: the host file, and rank 0's port.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use heddle_api::ExitStatus;
use heddle_api::agent::ExitReport;

use super::claims::PortAndGpuClaim;
use super::preparation::ContainerPreparer;
use crate::ContainerLaunch;

/// The task's account may read the host file, whatever the agent's umask is.
const HOST_FILE_MODE: u32 = 0o644;

impl ContainerPreparer {
    /// Does nothing for a container that is not in a gang.
    pub(super) async fn prepare_gang_task(
        &self,
        launch: &ContainerLaunch,
        claim: &mut PortAndGpuClaim,
    ) -> Result<(), ExitReport> {
        let (id, Some(gang)) = (launch.id, launch.program.gang.clone()) else { return Ok(()) };
        if launch.task_index == 0 && !self.allocator.claim_master_port(claim, gang.master_port) {
            // Neither the task nor the node is at fault, and the gang's next run gets another port.
            let why = format!("its MASTER_PORT, {}, is in use on its node", gang.master_port);
            return Err(ExitReport::new(id, ExitStatus::LOST, why));
        }
        let path = self.folder(id).host_file();
        let write = move || {
            fs::write(&path, String::from_iter(gang.hosts().flat_map(|host| [host, "\n"])))?;
            fs::set_permissions(&path, Permissions::from_mode(HOST_FILE_MODE))
        };
        self.host.unblock(write).await.map_err(|error| {
            ExitReport::new(
                id,
                ExitStatus::DISKS_FAILED,
                format!("cannot write its host file: {error}"),
            )
        })
    }
}
