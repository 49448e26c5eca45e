//! Releases the binaries that keep a mount busy or that have been deleted.
//!
//! A binary is released once no running process maps it, and all its addresses are resolved.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use syscap_base::clock::now;
use syscap_format::Nanos;
use syscap_symbols::{BinaryStore, Module, ProcessTable};

use super::process::ProcessState;

/// The bounds of the time between two searches for files to release.
const MIN_INTERVAL: Nanos = Nanos(5_000_000);
const MAX_INTERVAL: Nanos = Nanos(100_000_000);
/// Within those bounds, the pause after a search is this many times as long as the search.
const PAUSE_FACTOR: i64 = 100;
/// The further pause while no process has exited lately. A search then finds only deleted files.
const IDLE_PAUSE: Nanos = Nanos(400_000_000);

#[derive(Default)]
pub struct FileReleaser {
    next_search: Nanos,
    /// Whether a file is likely to become releasable within the next few searches.
    is_pending: bool,
}

impl FileReleaser {
    pub fn note_exit(&mut self) {
        self.is_pending = true;
    }

    pub fn poll_timeout(&self) -> Option<Duration> {
        let remaining = || Duration::from_nanos((self.next_search.0 - now().0).max(0) as u64);
        self.is_pending.then(remaining)
    }

    /// Returns whether any binary was released. `start_unix_time` is when the recording started.
    pub fn release_if_due(
        &mut self,
        table: &mut ProcessTable<Arc<Module>, ProcessState>,
        store: &mut BinaryStore,
        start_unix_time: i64,
    ) -> bool {
        let start = now();
        let pause = if self.is_pending { 0 } else { IDLE_PAUSE.0 };
        if start.0 < self.next_search.0 + pause {
            return false;
        }
        // Many processes share a binary, and each check costs a system call.
        let mut checked = HashMap::default();
        let mut must_release = |module: &Module| {
            module.binary.as_ref().is_some_and(|binary| {
                *checked.entry(Arc::as_ptr(binary)).or_insert_with(|| binary.holds_resources())
            })
        };
        self.is_pending = false;
        for (pid, process) in table.iter_mut() {
            let state = &mut process.data;
            if state.exit_time.is_none() {
                continue;
            }
            state.release_rounds = state.release_rounds.saturating_add(1);
            // One source may report the exit before another has emitted the last stacks.
            if state.release_rounds == 1 {
                self.is_pending = true;
                continue;
            }
            if state.release_rounds == 2 && state.has_jit_code {
                state.jit.catch_up(pid, start_unix_time, true);
                state.jit.close();
            }
            process.replace_modules(|module| {
                if !must_release(module) {
                    return None;
                }
                // Addresses that are still waiting for their symbols may keep the module in use.
                self.is_pending = true;
                Some(Arc::new(module.without_binary()))
            });
        }
        let has_released = store.release_unused(must_release);
        let end = now();
        let interval = ((end.0 - start.0) * PAUSE_FACTOR).clamp(MIN_INTERVAL.0, MAX_INTERVAL.0);
        self.next_search = Nanos(end.0 + interval);
        has_released
    }
}
