//! The channel that carries a layer from its download to the thread that unpacks it.

use std::io::{self, Read};

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;

const CHUNKS_QUEUED_MAX: usize = 8;

/// `None` says that the blob is complete and verified. Dropping the sender before that cancels the
/// unpacking.
pub type ChunkSender = mpsc::Sender<Option<Bytes>>;

pub struct ChunkReader {
    receiver: mpsc::Receiver<Option<Bytes>>,
    /// The rest of the latest chunk, or `None` at the end.
    current: Option<Bytes>,
}

pub fn chunk_channel() -> (ChunkSender, ChunkReader) {
    let (sender, receiver) = mpsc::channel(CHUNKS_QUEUED_MAX);
    (sender, ChunkReader { receiver, current: Some(Bytes::new()) })
}

impl Read for ChunkReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.current.as_ref().is_some_and(Bytes::is_empty) {
            let next = self.receiver.blocking_recv();
            self.current = next.ok_or_else(|| io::Error::other("the download has stopped"))?;
        }
        let Some(chunk) = &mut self.current else { return Ok(0) };
        let length = chunk.len().min(buffer.len());
        chunk.copy_to_slice(&mut buffer[..length]);
        Ok(length)
    }
}
