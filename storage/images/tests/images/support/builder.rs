//! Builds layers and images in memory, including ones that no honest tool would write.

use std::fs;
use std::io::Write;
use std::path::Path;

use heddle_images::{Digest, Platform, Reference};
use serde_json::{Value, json};
use tar::{EntryType, Header};

pub const MODIFIED: u64 = 1_600_000_000;

#[derive(Default, Clone)]
pub struct Layer {
    tar: Vec<u8>,
    owner: (u64, u64),
}

/// A manifest or an index, with everything that it refers to.
#[derive(Clone)]
pub struct TestImage {
    pub document: Value,
    pub children: Vec<TestImage>,
    pub blobs: Vec<Vec<u8>>,
}

impl Layer {
    /// Sets the owner of the entries that follow.
    pub fn owned_by(self, uid: u64, gid: u64) -> Self {
        Self { owner: (uid, gid), ..self }
    }

    pub fn file(self, name: &str, content: impl AsRef<[u8]>) -> Self {
        self.entry(EntryType::Regular, name, 0o644, "", content.as_ref())
    }

    pub fn folder(self, name: &str, mode: u32) -> Self {
        self.entry(EntryType::Directory, name, mode, "", b"")
    }

    pub fn symlink(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Symlink, name, 0o777, target, b"")
    }

    pub fn hard_link(self, name: &str, target: &str) -> Self {
        self.entry(EntryType::Link, name, 0o644, target, b"")
    }

    /// Writes the names as they are, which the `tar` crate would refuse for some.
    pub fn entry(
        mut self,
        kind: EntryType,
        name: &str,
        mode: u32,
        link: &str,
        data: &[u8],
    ) -> Self {
        let mut header = Header::new_gnu();
        for (long_kind, text) in [(EntryType::GNULongName, name), (EntryType::GNULongLink, link)] {
            let fields = header.as_old_mut();
            if text.len() >= fields.name.len() {
                self = self.entry(long_kind, "././@LongLink", 0, "", text.as_bytes());
            } else if long_kind == EntryType::GNULongName {
                fields.name[..text.len()].copy_from_slice(text.as_bytes());
            } else {
                fields.linkname[..text.len()].copy_from_slice(text.as_bytes());
            }
        }
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(self.owner.0);
        header.set_gid(self.owner.1);
        header.set_mtime(MODIFIED);
        header.set_size(data.len() as u64);
        header.set_cksum();
        self.tar.extend(header.as_bytes());
        self.tar.extend(data);
        self.tar.resize(self.tar.len().next_multiple_of(512), 0);
        self
    }

    pub fn plain(&self) -> Vec<u8> {
        [&self.tar[..], &[0; 1024]].concat()
    }

    pub fn gzip(&self) -> Vec<u8> {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&self.plain()).unwrap();
        encoder.finish().unwrap()
    }
}

impl TestImage {
    pub fn new(layers: &[Vec<u8>]) -> Self {
        Self::with_config(layers, json!({ "Cmd": ["true"] }))
    }

    pub fn with_config(layers: &[Vec<u8>], config: Value) -> Self {
        let architecture = Platform::of_this_machine().architecture;
        Self::with_whole_config(
            layers,
            json!({ "os": "linux", "architecture": architecture, "config": config }),
        )
    }

    pub fn with_whole_config(layers: &[Vec<u8>], config: Value) -> Self {
        let config = config.to_string().into_bytes();
        let describe_layer = |layer: &Vec<u8>| {
            let suffix = match layer[..] {
                [0x1f, 0x8b, ..] => "+gzip",
                [0x28, 0xb5, ..] => "+zstd",
                _ => "",
            };
            describe(&format!("application/vnd.oci.image.layer.v1.tar{suffix}"), layer)
        };
        let document = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": describe("application/vnd.oci.image.config.v1+json", &config),
            "layers": Vec::from_iter(layers.iter().map(describe_layer)),
        });
        Self { document, children: Vec::new(), blobs: [layers, &[config]].concat() }
    }

    pub fn json(&self) -> Vec<u8> {
        self.document.to_string().into_bytes()
    }

    pub fn digest(&self) -> Digest {
        Digest::sha256_of(&self.json())
    }

    pub fn descriptor(&self) -> Value {
        describe(self.document["mediaType"].as_str().unwrap_or_default(), &self.json())
    }

    /// Makes `folder` a layout in which this image has the tag `v1`.
    pub fn write_layout(&self, folder: &Path) -> Reference {
        self.write_blobs(&folder.join("blobs/sha256"));
        let mut entry = self.descriptor();
        entry["annotations"] = json!({ "org.opencontainers.image.ref.name": "v1" });
        let index = json!({ "schemaVersion": 2, "manifests": [entry] });
        fs::write(folder.join("index.json"), index.to_string()).unwrap();
        fs::write(folder.join("oci-layout"), r#"{"imageLayoutVersion":"1.0.0"}"#).unwrap();
        format!("oci:{}:v1", folder.display()).parse().unwrap()
    }

    fn write_blobs(&self, folder: &Path) {
        fs::create_dir_all(folder).unwrap();
        self.children.iter().for_each(|child| child.write_blobs(folder));
        fs::write(folder.join(self.digest().hex()), self.json()).unwrap();
        for blob in &self.blobs {
            fs::write(folder.join(Digest::sha256_of(blob).hex()), blob).unwrap();
        }
    }
}

fn describe(media_type: &str, bytes: &[u8]) -> Value {
    json!({ "mediaType": media_type, "digest": Digest::sha256_of(bytes), "size": bytes.len() })
}
