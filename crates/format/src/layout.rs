//! The sizes that the encoder and the decoder must agree on.

pub(crate) const HEADER: usize = 256;
pub(crate) const FRAME_HEADER: usize = 24;
/// Frame lengths are multiples of this.
pub(crate) const ALIGN: usize = 8;
pub(crate) const MAX_FRAME: usize = 65_528;

pub(crate) const WALL_TIME: usize = 64;
pub(crate) const MARK_GROUP: usize = 24;
pub(crate) const MARK_NAME: usize = 40;
pub(crate) const METADATA_ID: usize = 40;
pub(crate) const LOG_DOMAIN: usize = 32;
pub(crate) const FILE_PATH: usize = 256;
pub(crate) const MAX_FILE_CHUNK: usize = MAX_FRAME - FRAME_HEADER - 4 - FILE_PATH;

pub(crate) const COUNTER: usize = 128;
pub(crate) const COUNTER_CATEGORY: usize = 32;
pub(crate) const COUNTER_NAME: usize = 32;
pub(crate) const COUNTER_DESCRIPTION: usize = 52;
pub(crate) const COUNTER_GROUP: usize = 96;
pub(crate) const COUNTERS_PER_GROUP: usize = 8;
pub(crate) const MAX_COUNTER_ID: u32 = (1 << 24) - 1;

/// Set in the address of a stack frame that a jitmap names.
pub(crate) const NAMED_ADDRESS: u64 = 0xE000_0000_0000_0000;
