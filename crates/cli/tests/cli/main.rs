//! End-to-end tests, which run the `syscap` binary on real programs whose true profile is known.
//!
//! Tests that need root or an unusual tool are marked `#[ignore]` with the reason. `scripts/test`
//! provides the tools, and includes those tests when it runs as root.

// These modules support the tests.
mod assertions;
mod folded;
mod process;
mod sandbox;
mod synthetic;
mod viewer_data;

// These modules hold the tests.
mod advice;
mod always_on;
mod annotate;
mod clients;
mod continuous;
mod cpu;
mod critical_path;
mod diff;
mod events;
mod exports;
mod fleet;
mod foundationdb;
mod frames;
mod getting_started;
mod go;
mod hangs;
mod harness;
mod heap;
mod imports;
mod inputs;
mod interpreters;
mod jit_runtimes;
mod json_imports;
mod lifecycle;
mod limits;
mod locks;
mod names;
mod no_tables;
mod open_files;
mod outputs;
mod own_code;
mod perf_data;
mod periodic;
mod preloading;
mod processes;
mod releases;
mod requests;
mod runtimes;
mod script_capture;
mod self_profiler;
mod services;
mod shell;
mod signal_sampler;
mod snapshots;
mod stacks;
mod symbols;
mod syscalls;
mod sysprof;
mod sysprof_clients;
mod top;
mod unharmed;
mod views;
mod waits;
