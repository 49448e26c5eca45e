//! Runtimes that compile code as they run: [`launch`] has them list that code, and [`code`] reads the lists.

pub mod code;
pub mod launch;
mod names;
