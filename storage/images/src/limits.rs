//! The limits of pulling. Those on retries, timeouts and archives are in `heddle_files::limits`.

pub const CACHE_BYTES_DEFAULT: u64 = 40 << 30;
/// The number of cached layers is limited because their index is in memory.
pub const CACHE_LAYERS_MAX: usize = 4096;
/// The most bytes in the records of which login has pulled which image.
pub const RECORDS_BYTES_MAX: u64 = 16 << 20;
/// The most registries that are remembered as having served one layer.
pub const LAYER_REGISTRIES_MAX: usize = 16;

/// The largest manifest, index, configuration or token. These are read into memory.
pub const DOCUMENT_BYTES_MAX: u64 = 4 << 20;
/// The most indexes on the way from a reference to a manifest.
pub const INDEX_DEPTH_MAX: usize = 4;
/// Docker builds no image with more layers, and the options of one mount can name this many.
pub const LAYERS_MAX: usize = 128;
/// The most symbolic links that are followed on the way to one entry of a layer.
pub const SYMLINKS_MAX: usize = 40;

/// The most layers that a node downloads at once.
pub const DOWNLOADS_MAX: usize = 12;
pub const DOWNLOADS_PER_USER_MAX: usize = 4;
