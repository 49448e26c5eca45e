//! Runtimes that compile code as they run. [`launch`] adds the options that make them list that code
//! in a perf map, [`code`] reads the lists, and [`perf_map`] removes the files afterwards.

pub mod code;
mod invocation;
mod java;
pub mod launch;
mod names;
mod node;
pub mod perf_map;
mod python;
