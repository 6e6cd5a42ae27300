//! The agent's flags for pulling images and for running containers in them.

use std::path::{Path, PathBuf};

use heddle_images::limits::CACHE_BYTES_DEFAULT;
use heddle_images::{Mirror, RegistryPattern, RegistrySettings};
use heddle_nodeagent::machine::ImageSettings;
use heddle_runtime::{AllowedSource, CDI_FOLDERS};

#[derive(clap::Args)]
#[command(next_help_heading = "Images")]
pub struct ImageFlags {
    /// The places that images may come from: HOST, *.DOMAIN, HOST/PREFIX, or oci: for layouts on the
    /// node [default: all]
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    allow_registry: Vec<RegistryPattern>,

    /// A mirror that is tried before its registry: docker.io=https://mirror.example.org
    #[arg(long, value_name = "REGISTRY=URL", value_delimiter = ',')]
    registry_mirror: Vec<Mirror>,

    /// The registries that may be reached without TLS, as those on loopback always may
    #[arg(long, value_name = "PATTERN", value_delimiter = ',')]
    insecure_registry: Vec<RegistryPattern>,

    /// The paths of this node that users may mount in images, with all that is below them [default:
    /// none with --secrets, and otherwise all]
    #[arg(long, value_name = "PATH[:ro]", value_delimiter = ',')]
    allow_mount: Vec<AllowedSource>,

    /// Layers that no container uses are dropped while the cache of images is larger than this
    #[arg(long, value_name = "N", default_value_t = (CACHE_BYTES_DEFAULT >> 20) as u32)]
    image_cache_mb: u32,

    /// The folders of the CDI specs that describe the node's GPUs. A later folder overrides an earlier
    #[arg(long, value_name = "DIR", value_delimiter = ',', default_value = CDI_FOLDERS.join(","))]
    cdi_dir: Vec<PathBuf>,

    /// The kind of the node's GPUs in those specs
    #[arg(long, value_name = "KIND", default_value = "nvidia.com/gpu")]
    cdi_gpu_kind: String,
}

impl ImageFlags {
    /// An image has the limits on size and free space that `files` has.
    pub fn settings(
        &self,
        data_directory: &Path,
        files: &heddle_files::Settings,
        is_secure: bool,
    ) -> ImageSettings {
        ImageSettings {
            cache: heddle_images::Settings {
                cache_bytes_max: u64::from(self.image_cache_mb) << 20,
                image_bytes_max: files.file_bytes_max,
                reserve_bytes: files.reserve_bytes,
                registries: RegistrySettings {
                    allowed: self.allow_registry.clone(),
                    mirrors: self.registry_mirror.clone(),
                    insecure: self.insecure_registry.clone(),
                },
                ..heddle_images::Settings::new(data_directory.join("images"))
            },
            allowed_mounts: Some(self.allow_mount.clone())
                .filter(|paths| is_secure || !paths.is_empty()),
            cdi_folders: self.cdi_dir.clone(),
            cdi_gpu_kind: self.cdi_gpu_kind.clone(),
        }
    }
}
