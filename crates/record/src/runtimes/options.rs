//! Chooses the options for a runtime that is about to start.

use anyhow::Result;
use syscap_symbols::runtime::Runtime;

use super::added_options::AddedOptions;
use super::invocation::Invocation;
use super::{bun, deno, java, node};
use crate::options::Options;

/// Whether the recording has stacks, and the user lets it change and ask runtimes.
pub(super) fn are_wanted(options: &Options) -> bool {
    options.enables_perf_maps
        && (options.sampling.is_some() || options.waits || options.heap_interval.is_some())
}

/// The options that are safe to add. If there are none, the note says why.
pub(super) fn choose(invocation: &Invocation) -> AddedOptions {
    options_to_add(invocation).unwrap_or_else(|reason| refusal(invocation.runtime, &reason))
}

pub(super) fn refusal(runtime: Runtime, reason: &anyhow::Error) -> AddedOptions {
    let note = format!("no options were added to {}, because {reason:#}", runtime.name());
    AddedOptions { note: Some(note), ..AddedOptions::default() }
}

/// An error gives the reason to add no options, as a clause that can follow "because".
fn options_to_add(invocation: &Invocation) -> Result<AddedOptions> {
    match invocation.runtime {
        Runtime::Node => node::options_to_add(invocation),
        Runtime::Deno => deno::options_to_add(invocation),
        Runtime::Bun => bun::options_to_add(invocation),
        Runtime::Java => java::options_to_add(invocation),
        Runtime::Dotnet => Ok(AddedOptions::default()),
    }
}
