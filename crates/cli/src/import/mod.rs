//! Other profilers' files. Each is turned into a capture, so every command reads it as one.

pub mod foundationdb;
