//! Reads a byte range of an aggregated log, from its shard, the file store or the bucket.

use std::io::{self, Read};
use std::ops::Range;

use bytes::Bytes;
use flate2::read::DeflateDecoder;
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_api::upload::TAIL_BYTES_MAX;
use heddle_api::{Code, ContainerId, quoted};
use heddle_files::bucket::Object;
use heddle_host::Chunks;

use super::stored::{PieceSource, StoredLog};
use crate::{Error, Result, Server, files};

pub struct LogExcerpt {
    /// How many bytes between the requested offset and the start of the excerpt were not kept.
    pub dropped: u64,
    pub length: u64,
    pub next_offset: u64,
    pub chunks: Chunks,
}

/// A range of one piece of a log, counted from the piece's first byte.
struct PieceRange {
    container: ContainerId,
    name: String,
    source: PieceSource,
    range: Range<u64>,
}

impl LogExcerpt {
    /// The excerpt begins at the first byte from `offset` on that is kept, and ends at the next gap.
    pub async fn read(
        server: &Server,
        container: ContainerId,
        StoredLog { name, kept, is_complete, pieces, .. }: StoredLog,
        offset: u64,
        limit: Option<u64>,
    ) -> Result<Self> {
        let first = pieces.iter().find(|piece| piece.offsets.end > offset);
        let start =
            offset.max(first.map_or(if is_complete { kept.end } else { 0 }, |it| it.offsets.start));
        let (end_max, mut end) = (start.saturating_add(limit.unwrap_or(u64::MAX)), start);
        let mut ranges = Vec::new();
        for piece in pieces {
            if piece.offsets.contains(&end) && end < end_max {
                let from = std::mem::replace(&mut end, piece.offsets.end.min(end_max));
                let range = from - piece.offsets.start..end - piece.offsets.start;
                ranges.push(PieceRange {
                    container,
                    name: name.clone(),
                    source: piece.source,
                    range,
                });
            }
        }
        // The first piece is opened now, since after the response has begun, a failure can only truncate it.
        let (mut ranges, server) = (ranges.into_iter(), server.clone());
        let first = match ranges.next() {
            Some(range) => range.open(server.clone()).await?,
            None => stream::empty().boxed(),
        };
        let rest = stream::iter(ranges).then(move |range| range.open(server.clone()));
        let chunks = first.chain(rest.map_err(io::Error::other).try_flatten()).boxed();
        Ok(Self { dropped: start - offset, length: end - start, next_offset: end, chunks })
    }
}

impl PieceRange {
    async fn open(self, server: Server) -> Result<Chunks> {
        let Self { container, name, source, range } = self;
        let wanted = range.start as usize..range.end as usize;
        let slice = move |all: Vec<u8>| {
            all.get(wanted).map(Bytes::copy_from_slice).ok_or(io::ErrorKind::UnexpectedEof.into())
        };
        let only_chunk = |part: io::Result<Bytes>| match part {
            Ok(part) => Ok(Some(stream::iter([Ok(part)]).boxed())),
            Err(error) => Err(Error::new(
                Code::Internal,
                format!("cannot read the aggregated logs of {container}: {error}"),
            )),
        };
        let chunks = match source {
            PieceSource::Plain(plain) => only_chunk(slice(plain))?,
            PieceSource::Deflated(deflated) => {
                only_chunk(server.unblock(move || inflate(&deflated).and_then(slice)).await)?
            }
            PieceSource::Object => server.open_object(Object::Log(container, &name), range).await?,
            PieceSource::File(file) => {
                files::open(&server, server.shards.shard_of(container.application())?, file, range)
                    .await?
            }
        };
        chunks.ok_or_else(|| {
            let detail = format!(
                "the log {} of {container} has been deleted from the log store",
                quoted(&name)
            );
            Error::new(Code::LogsGone, detail)
        })
    }
}

fn inflate(deflated: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    DeflateDecoder::new(deflated).take(TAIL_BYTES_MAX).read_to_end(&mut plain)?;
    Ok(plain)
}
