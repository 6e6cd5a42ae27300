//! Streams the files that a shard keeps on the servers' disks, as a tar.
//!
//! Each entry is named `NUMBER-SHA256`. A file that is deleted while the stream runs is left out, and a
//! restore drops the records of such files.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use heddle_api::ShardId;
use heddle_files::packing::{ARCHIVE_END, file_header, padding};
use heddle_host::Chunks;
use heddle_storage::FileId;
use heddle_storage::timeline::{FILE_PAGE_MAX, FileNumber, FileRecord, ListFiles};

use super::read::open_copy;
use crate::timeline::ShardReader;
use crate::{Error, Result, Server};

pub fn stream(server: &Server, shard: ShardId) -> Chunks {
    let first = server.has_file_store().then_some(0);
    let pages = stream::try_unfold((server.clone(), first), move |(server, from)| async move {
        let Some(from) = from else { return Ok(None) };
        let (files, next) = list(&server, shard, from).await?;
        let page = stream::iter(files).zip(stream::repeat(server.clone()));
        let entries = page.then(move |(file, server)| entry(server, shard, file));
        Ok::<_, Error>(Some((entries, (server, next))))
    });
    let entries = pages.try_flatten().map_err(io::Error::other).try_flatten();
    entries.chain(stream::iter([Ok(Bytes::from_static(ARCHIVE_END))])).boxed()
}

async fn list(
    server: &Server,
    shard: ShardId,
    from: FileNumber,
) -> Result<(Vec<FileRecord>, Option<FileNumber>)> {
    let (_, files) = ShardReader::new(server, false).query_shard(shard, ListFiles { from }).await?;
    let next = files.get(FILE_PAGE_MAX - 1).map(|file| file.location.number + 1);
    Ok((files, next))
}

async fn entry(server: Server, shard: ShardId, file: FileRecord) -> Result<Chunks> {
    let FileRecord { location, digest, .. } = file;
    let Some(digest) = digest.filter(|_| location.object.is_none()) else {
        return Ok(stream::empty().boxed());
    };
    let id = FileId { shard, number: location.number };
    let content = match open_copy(&server, id, 0..location.bytes).await {
        Ok(Some(content)) => content,
        Ok(None) => return Ok(stream::empty().boxed()),
        // A server that is down cannot say that it has no copy, but the shard can say that none is needed.
        Err(error) => match list(&server, shard, id.number).await?.0.first() {
            Some(listed) if listed.location.number == id.number => return Err(error),
            _ => return Ok(stream::empty().boxed()),
        },
    };
    let header = file_header(&format!("{}-{digest}", id.number), location.bytes).map(Bytes::from);
    let end = Bytes::from_static(padding(location.bytes));
    Ok(stream::iter([header]).chain(content).chain(stream::iter([Ok(end)])).boxed())
}
