//! Reads stdin and writes stdout and stderr, also where they are non-blocking pipes.
//!
//! A caller such as Node.js or an event loop may have made the pipe non-blocking. The standard
//! library then fails as soon as the pipe is full. The `O_NONBLOCK` flag is shared with the caller,
//! so it is left unchanged, and a write waits for room instead.

use std::io::{self, Write};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};

/// A writer that waits while its pipe is full. It has no buffer, so it needs no flush at exit.
pub struct BlockingWriter<T>(T);

pub fn stdout() -> BlockingWriter<io::StdoutLock<'static>> {
    BlockingWriter(io::stdout().lock())
}

pub fn stderr() -> BlockingWriter<io::StderrLock<'static>> {
    BlockingWriter(io::stderr().lock())
}

pub fn read_stdin(buffer: &mut [u8]) -> io::Result<usize> {
    loop {
        match retry_on_intr(|| rustix::io::read(io::stdin(), &mut *buffer)) {
            Err(Errno::AGAIN) => {
                retry_on_intr(|| poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], None))?
            }
            read => return Ok(read?),
        };
    }
}

impl<T: AsFd> Write for BlockingWriter<T> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match rustix::io::write(&self.0, bytes) {
                Err(Errno::AGAIN) => {
                    retry_on_intr(|| poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None))?
                }
                written => return Ok(written?),
            };
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
