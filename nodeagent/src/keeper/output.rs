//! Copies a container's stdout or stderr from a pipe to its log.
//!
//! If the process were given the log file itself, `echo done >/dev/stdout` would reopen the file
//! and truncate it.
//!
//! While the disk is full, copying pauses. The pipe then fills up, and the process blocks.

use std::cell::RefCell;
use std::io::{self, PipeWriter};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::unix::pipe::Receiver;
use tokio::task::AbortHandle;

use crate::logs::RotatingLogWriter;

const READ_BYTES: usize = 64 << 10;
/// Bounds the final drain. A process can enlarge its pipe to a megabyte, so any more data comes
/// from a process outside the container that was handed the pipe.
const DRAIN_READS_MAX: usize = 64;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(100);

thread_local! {
    /// The buffer is not on the stack, where it would be zeroed for every read.
    static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

pub struct OutputCopier {
    pipe_to_log: Arc<PipeToLog>,
    copy_task: AbortHandle,
}

struct PipeToLog {
    pipe: Receiver,
    log: Mutex<RotatingLogWriter>,
}

impl OutputCopier {
    /// Starts copying to `log`. Returns the `OutputCopier`, and the pipe's write end for the process.
    pub fn start(log: RotatingLogWriter) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        let ends =
            Arc::new(PipeToLog { pipe: Receiver::from_owned_fd(reader.into())?, log: log.into() });
        Ok((
            Self {
                copy_task: tokio::spawn(ends.clone().copy_all()).abort_handle(),
                pipe_to_log: ends,
            },
            writer,
        ))
    }

    /// Copies what is left in the pipe after the container's processes have ended. Returns true if
    /// the log now has all that they wrote. The keeper has one thread, so the copy task cannot be
    /// in the middle of a chunk.
    pub fn drain(&self) -> bool {
        for _ in 0..DRAIN_READS_MAX {
            if !self.pipe_to_log.log.lock().flush_pending()
                || !self.pipe_to_log.copy_chunk().is_ok_and(|length| length > 0)
            {
                break;
            }
        }
        self.pipe_to_log.log.lock().flush_pending()
    }
}

impl PipeToLog {
    async fn copy_all(self: Arc<Self>) {
        while self.pipe.readable().await.is_ok() {
            match self.pipe.try_io(|| self.copy_chunk()) {
                Ok(1..) => {}
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => return,
            }
            while !self.log.lock().flush_pending() {
                tokio::time::sleep(FULL_DISK_PAUSE).await;
            }
            // One container that floods its log must not hold up the others.
            tokio::task::yield_now().await;
        }
    }

    fn copy_chunk(&self) -> io::Result<usize> {
        BUFFER.with_borrow_mut(|buffer| {
            let length = rustix::io::read(&self.pipe, &mut buffer[..])?;
            self.log.lock().write(&buffer[..length]);
            Ok(length)
        })
    }
}

impl Drop for OutputCopier {
    fn drop(&mut self) {
        self.copy_task.abort();
    }
}
