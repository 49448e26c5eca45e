//! Forgets generated code that a process no longer has mapped.
//!
//! The kernel reports no `munmap`, and runtimes do not list what they free. So whenever the number of known
//! pieces of code has grown by half, they are checked against `/proc`. Code that has just been freed may
//! still have samples in a ring, so only what was missing at the previous check too is forgotten.

use std::ops::Range;

use syscap_format::Pid;
use syscap_symbols::maps::code_maps;

use super::process::{FreedCode, TrackedProcess};

/// Fewer new pieces of code than this are not worth a check.
const MIN_GROWTH: usize = 1024;

pub fn forget_if_due(pid: Pid, process: &mut TrackedProcess) {
    let count = |process: &TrackedProcess| process.maps().len() + process.data.jit.functions.len();
    let FreedCode { remaining, missing } = &process.data.freed_code;
    let has_grown = count(process) >= remaining + MIN_GROWTH.max(remaining / 2);
    if !process.data.has_jit_code
        || process.data.exit_time.is_some()
        || (missing.is_none() && !has_grown)
    {
        return;
    }
    let mapped: Vec<_> = code_maps(pid, |_| None).into_iter().map(|map| map.addresses).collect();
    // A process whose mappings cannot be read seems to have none.
    let is_missing = |code: &Range<u64>| {
        let next = mapped.get(mapped.partition_point(|range| range.end <= code.start));
        !mapped.is_empty() && next.is_none_or(|range| range.start >= code.end)
    };
    let Some(missing) = process.data.freed_code.missing.take() else {
        let generated = process.maps().iter().filter(|mapping| mapping.module.is_generated());
        let functions = process.data.jit.functions.iter().map(|function| &function.addresses);
        let all = generated.map(|mapping| &mapping.addresses).chain(functions);
        process.data.freed_code.missing =
            Some(all.filter(|code| is_missing(code)).map(|code| code.start).collect());
        return;
    };
    let is_freed = |code: &Range<u64>| missing.contains(&code.start) && is_missing(code);
    if !missing.is_empty() {
        process
            .unmap_where(|mapping| mapping.module.is_generated() && is_freed(&mapping.addresses));
        std::sync::Arc::make_mut(&mut process.data.jit.functions)
            .retain(|it| !is_freed(&it.addresses));
        let (maps, state) = process.maps_and_data();
        state.requested.retain(|it| it.address >> 63 != 0 || maps.find(it.instruction()).is_some());
    }
    process.data.freed_code.remaining = count(process);
}
