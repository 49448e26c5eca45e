//! Tests of the capture library through its public API.

mod append;
mod model;
mod properties;
mod quirks;
mod writer;
