//! A helper that is running, with pipes to its task.

use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, ChildStdout, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};

pub struct Running {
    helper: Child,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let mut helper = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(helper.stdout.take().unwrap()), helper }
    }

    #[track_caller]
    pub fn expect_line(mut self, expected: &str) -> Self {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        assert_eq!(line.trim_end(), expected);
        self
    }

    pub fn send_line(&mut self) {
        self.helper.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.helper)
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Returns the pids that init and the task have on the node.
    pub fn children(&self) -> [Pid; 2] {
        let list = super::read(format!("/proc/{0}/task/{0}/children", self.helper.id()));
        let pids = list.split_whitespace().map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap());
        Vec::from_iter(pids).try_into().unwrap()
    }

    /// Waits for the helper alone, and leaves the task's input open.
    pub fn wait(&mut self) -> ExitStatus {
        let input = self.helper.stdin.take();
        let status = self.helper.wait().unwrap();
        self.helper.stdin = input;
        status
    }

    /// Returns the rest of the output, once every process that could write more has ended.
    pub fn rest(&mut self) -> String {
        let mut text = String::new();
        self.output.read_to_string(&mut text).unwrap();
        text
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.helper.kill().and_then(|()| self.helper.wait()).unwrap();
    }
}
