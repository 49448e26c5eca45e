//! Captures as the command line meets them: files that may be compressed, and the `syscap.*`
//! extensions inside them. `docs/format.md` is the reference.

pub mod arguments;
mod compress;
pub mod extension;
mod files;
pub mod folder;
pub mod heap;
mod input;
mod merge;
mod named;
pub mod names;
mod output;
pub mod overlap;
pub mod sysprof_symbols;
pub mod totals;
pub mod varint;
pub mod waits;

pub use compress::{Compression, read_whole};
pub use files::{EmbeddedFiles, embed};
pub use input::{Input, warnings};
pub use merge::merge;
pub use named::copy_with_names;
pub use output::Output;

/// The outermost frame of a stack that does not reach the root of its thread.
pub const TRUNCATED: &str = "[truncated]";

/// The embedded file with the names of kernel functions.
pub const KALLSYMS: &str = "/proc/kallsyms";

/// An address inside the instruction that a stack's `address` stands for. The first address of each
/// context is where the thread was; the others are return addresses, just past their calls.
pub fn instruction(address: u64, is_leaf: bool) -> u64 {
    address.wrapping_sub(u64::from(!is_leaf))
}

/// Whether a metadata id or an embedded file is one of which a recording has only its recorder's.
pub fn is_recorders(name: &str) -> bool {
    extension::is_ours(name)
        || [sysprof_symbols::FILE, KALLSYMS].contains(&name.trim_end_matches(".gz"))
}
