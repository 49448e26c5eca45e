//! Writes profiles in the formats of other tools.

pub(crate) mod chrome;
pub mod diff_flame;
pub(crate) mod firefox;
pub mod folded;
pub mod parquet;
pub mod pprof;
pub(crate) mod speedscope;
mod stack;
pub(crate) mod svg;
