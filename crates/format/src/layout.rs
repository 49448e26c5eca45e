//! The sizes that the encoder and the decoder must agree on.

pub(crate) const HEADER_BYTES: usize = 256;
pub(crate) const FRAME_HEADER_BYTES: usize = 24;
/// Frame lengths are multiples of this.
pub(crate) const ALIGN: usize = 8;
pub(crate) const MAX_FRAME_BYTES: usize = 65_528;

pub(crate) const WALL_TIME_BYTES: usize = 64;
pub(crate) const MARK_GROUP_BYTES: usize = 24;
pub(crate) const MARK_NAME_BYTES: usize = 40;
pub(crate) const METADATA_ID_BYTES: usize = 40;
pub(crate) const LOG_DOMAIN_BYTES: usize = 32;
pub(crate) const FILE_PATH_BYTES: usize = 256;
pub(crate) const MAX_FILE_CHUNK_BYTES: usize =
    MAX_FRAME_BYTES - FRAME_HEADER_BYTES - 4 - FILE_PATH_BYTES;

pub(crate) const COUNTER_BYTES: usize = 128;
pub(crate) const COUNTER_CATEGORY_BYTES: usize = 32;
pub(crate) const COUNTER_NAME_BYTES: usize = 32;
pub(crate) const COUNTER_DESCRIPTION_BYTES: usize = 52;
pub(crate) const COUNTER_GROUP_BYTES: usize = 96;
pub(crate) const COUNTERS_PER_GROUP: usize = 8;
pub(crate) const MAX_COUNTER_ID: u32 = (1 << 24) - 1;

/// The bits that are set in a stack address whose name is in a jitmap frame.
pub(crate) const JITMAP_ADDRESS_TAG: u64 = 0xE000_0000_0000_0000;
