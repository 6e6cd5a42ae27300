//! Fuzzes the reader of tars, which unpacks users' archives and images' layers. Sparse files in pax
//! archives are the part that no library reads for it.

use std::io::{self, Read};

use heddle_files::{Error, TarEntry, read_tar};
use tar::{Builder, EntryType, Header};

const BLOCK_BYTES: usize = 512;
/// A sparse file can be of any size, and the reader leaves that limit to its caller.
const FILE_BYTES_MAX: u64 = 1 << 16;

pub fn check(bytes: &[u8]) {
    let archive = with_correct_checksums(bytes);
    assert_eq!(entries(&archive, 4096), entries(&archive, 7), "the size of reads has no effect");
}

/// Returns each entry's name and content, up to the first entry that is damaged or too large.
fn entries(archive: &[u8], read_bytes: u64) -> Vec<(Vec<u8>, Vec<u8>)> {
    let mut found = Vec::new();
    let _ = read_tar(archive, |TarEntry { name, content, .. }| {
        let mut bytes = Vec::new();
        while content.take(read_bytes).read_to_end(&mut bytes).map_err(|_| Stopped)? > 0 {
            if bytes.len() as u64 > FILE_BYTES_MAX {
                return Err(Stopped);
            }
        }
        found.push((name, bytes));
        Ok(())
    });
    found
}

struct Stopped;

impl From<Error> for Stopped {
    fn from(_: Error) -> Self {
        Self
    }
}

/// A fuzzer would rarely get a changed header past its checksum.
fn with_correct_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut archive = bytes.to_vec();
    for block in archive.chunks_exact_mut(BLOCK_BYTES) {
        let mut header = Header::from_byte_slice(block).clone();
        if header.as_ustar().is_some() || header.as_gnu().is_some() {
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    archive
}

fn archive_of_one_file(pax: &[(&str, &str)], name: &str, content: &[u8]) -> io::Result<Vec<u8>> {
    let (mut builder, mut header) = (Builder::new(Vec::new()), Header::new_ustar());
    builder.append_pax_extensions(pax.iter().map(|(key, value)| (*key, value.as_bytes())))?;
    header.set_entry_type(EntryType::Regular);
    header.set_size(content.len() as u64);
    builder.append_data(&mut header, name, content)?;
    builder.into_inner()
}

/// Each seed holds the same file: plainly, and in each of GNU tar's three sparse formats.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut map_and_data = b"2\n1\n2\n6\n1\n".to_vec();
    map_and_data.resize(BLOCK_BYTES, 0);
    map_and_data.extend(b"abc");
    let (name, size) = (("GNU.sparse.name", "file"), ("GNU.sparse.size", "8"));
    let part = |offset, bytes| [("GNU.sparse.offset", offset), ("GNU.sparse.numbytes", bytes)];
    let format_0_0 = [&[size][..], &part("1", "2"), &part("6", "1")].concat();
    let format_1_0 =
        [("GNU.sparse.major", "1"), ("GNU.sparse.minor", "0"), name, ("GNU.sparse.realsize", "8")];
    let whole = b"\0ab\0\0\0c\0";
    let seeds = [
        archive_of_one_file(&[("path", "file")], "other", whole),
        archive_of_one_file(&format_0_0, "file", b"abc"),
        archive_of_one_file(&[name, size, ("GNU.sparse.map", "1,2,6,1")], "other", b"abc"),
        archive_of_one_file(&format_1_0, "other", &map_and_data),
    ];
    let seeds = Vec::from(seeds.map(Result::unwrap));
    for seed in &seeds {
        assert_eq!(entries(seed, 1), [(b"file".to_vec(), whole.to_vec())]);
    }
    seeds
}
