//! Shows a profile as text, as a file for another tool, or as a web page.
//!
//! [`text`], [`export`] and [`web`] are independent of each other, and all build on [`shared`].
//! [`Format`] chooses among the file formats, of which the web page is one.

#![allow(missing_docs, reason = "this crate is internal, and most fields explain themselves")]

pub mod export;
mod format;
pub mod live;
pub mod shared;
pub mod text;
pub mod web;

pub use format::Format;
