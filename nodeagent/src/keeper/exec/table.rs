//! The commands that the keeper runs for clients, and the clients that wait for their containers.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;

use heddle_api::ContainerId;
use heddle_api::agent::ExitReport;
use heddle_api::exec::NodeMessage;
use heddle_api::limits::EXECS_PER_CONTAINER_MAX;
use rustix::process::Signal;
use tokio::sync::mpsc::UnboundedSender;

use super::{ExecReply, ExecRequest, Streams};
use crate::keeper::container::SupervisedContainer;
use crate::keeper::launch_errors::LaunchErrors;
use crate::keeper::processes::{self, Pid, ReapedChild};
use crate::keeper::protocol::SpawnSpec;
use crate::keeper::spawn;

/// The commands by the numbers of their connections.
#[derive(Default)]
pub struct Execs(BTreeMap<u64, Exec>);

struct Exec {
    container: ContainerId,
    stage: Stage,
    replies: UnboundedSender<ExecReply>,
}

enum Stage {
    /// The client waits for its interactive container to start.
    Attached(Streams),
    /// The client's streams are those of the container's first process.
    FirstProcess,
    Running(Pid, LaunchErrors),
}

impl Execs {
    /// Returns the process that has been started in `container`, if one has.
    pub fn on_request(
        &mut self,
        number: u64,
        request: ExecRequest,
        streams: Streams,
        replies: UnboundedSender<ExecReply>,
        container: Option<&SupervisedContainer>,
    ) -> Option<Pid> {
        let id = request.container;
        let stage = match self.begin(request, streams, container) {
            Ok(stage) => stage,
            Err(refusal) => return replies.send(refusal).ok().and(None),
        };
        let pid = if let Stage::Running(pid, _) = stage { Some(pid) } else { None };
        let _ = replies.send(ExecReply::Accepted);
        if pid.is_some() {
            let _ = replies.send(ExecReply::Message(NodeMessage::Started));
        }
        self.0.insert(number, Exec { container: id, stage, replies });
        pid
    }

    fn begin(
        &self,
        request: ExecRequest,
        streams: Streams,
        container: Option<&SupervisedContainer>,
    ) -> Result<Stage, ExecReply> {
        let ExecRequest { container: id, command, env, is_helper } = request;
        let others = self.0.values().filter(|exec| exec.container == id).count();
        let refuse = |why: &str| Err(ExecReply::Message(NodeMessage::failed(why)));
        match (command, container) {
            (None, None) if others == 0 => Ok(Stage::Attached(streams)),
            (None, _) => refuse("the container waits for no client"),
            _ if others >= EXECS_PER_CONTAINER_MAX => {
                refuse(&format!("the container runs {others} commands already, which is the limit"))
            }
            (Some(command), Some(container)) if container.may_be_joined() => {
                let mut spec = SpawnSpec { command, is_helper, ..(*container.spec).clone() };
                spec.env = spec.env.into_iter().filter(|_| !is_helper).chain(env).collect();
                let (pid, errors) = spawn::join(&spec, container, streams)
                    .map_err(|exit| ExecReply::Message(failure(exit)))?;
                Ok(Stage::Running(pid, errors))
            }
            _ => Err(ExecReply::NotRunning),
        }
    }

    /// Returns the streams of the client that waits for the container `id`.
    pub fn take_attached(&mut self, id: ContainerId) -> Option<Streams> {
        let exec = self.0.values_mut().find(|exec| exec.container == id)?;
        let _ = exec.replies.send(ExecReply::Message(NodeMessage::Started));
        match std::mem::replace(&mut exec.stage, Stage::FirstProcess) {
            Stage::Attached(streams) => Some(streams),
            _ => unreachable!("a container that has not started has no other command"),
        }
    }

    /// Hangs up on the connection's command. Returns its container if that was the client's own.
    pub fn on_closed(&mut self, number: u64) -> Option<ContainerId> {
        let exec = self.0.remove(&number)?;
        if let Stage::Running(pid, _) = exec.stage {
            // A stopped process would otherwise not get to handle its SIGHUP.
            [Signal::HUP, Signal::CONT].into_iter().for_each(|it| processes::signal_group(pid, it));
        }
        matches!(exec.stage, Stage::FirstProcess).then_some(exec.container)
    }

    pub fn on_reaped(&mut self, process: &ReapedChild) {
        let is_its = |_: &u64, exec: &mut Exec| matches!(exec.stage, Stage::Running(pid, _) if pid == process.pid);
        for (_, exec) in self.0.extract_if(.., is_its) {
            let Stage::Running(_, errors) = exec.stage else { continue };
            let signal = process.status.signal().map(|signal| 128 + signal);
            let exited =
                NodeMessage::Exited(signal.or(process.status.code()).unwrap_or_default() as u8);
            let _ = exec
                .replies
                .send(ExecReply::Message(errors.recorded_exit().map_or(exited, failure)));
        }
    }

    /// Tells the clients that are left of a container how it has ended.
    pub fn on_container_ended(&mut self, exit: &ExitReport) {
        for (_, exec) in self.0.extract_if(.., |_, exec| exec.container == exit.id) {
            let message = match u8::try_from(exit.status.0) {
                Ok(code) if exit.diagnostics.is_empty() => NodeMessage::Exited(code),
                _ => failure(exit.clone()),
            };
            let _ = exec.replies.send(ExecReply::Message(message));
        }
    }
}

fn failure(ExitReport { status, diagnostics, .. }: ExitReport) -> NodeMessage {
    match u8::try_from(status.0) {
        Ok(code) => NodeMessage::Failed { code, reason: diagnostics },
        Err(_) => NodeMessage::failed(diagnostics),
    }
}
