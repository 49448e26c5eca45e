//! Tests that run the `syscap` binary on real programs whose true profile is known.
//!
//! Those that need root are ignored unless asked for, as `scripts/test` does for root.

mod clients;
mod cpu;
mod diff;
mod ending;
mod events;
mod exports;
mod fleet;
mod folded;
mod foundationdb;
mod heap;
mod imports;
mod inputs;
mod limits;
mod made_up;
mod names;
mod open_files;
mod outputs;
mod own_profiler;
mod periodic;
mod preloading;
mod processes;
mod releases;
mod runtimes;
mod sandbox;
mod series;
mod services;
mod shell;
mod signal_sampler;
mod stacks;
mod sysprof;
mod sysprof_clients;
mod unharmed;
mod views;
mod waits;
