//! Warnings about frames that have no symbol.

use syscap_base::interpreters::Language;
use syscap_base::text::share;
use syscap_capture::{ANONYMOUS, KERNEL, UNKNOWN};
use syscap_profile::{Profile, Quality, Selection};
use syscap_symbols::runtime::Runtime;

/// A library is mentioned if its frames without symbols are at least this share of all frames.
const MIN_NOTABLE_SHARE: f64 = 0.01;
const MAX_LIBRARIES: usize = 3;
/// A runtime that writes a perf map still omits a little of its JIT code. With fewer unnamed JIT
/// frames per sample than this, the perf map is assumed to be enabled already.
const MIN_UNNAMED_JIT_FRAMES_PER_SAMPLE: f64 = 0.2;

/// Lists the libraries with the most frames without symbols, in one warning for each cause.
///
/// An interpreter whose frames are hidden is not listed. It still shows where it starts and exits, and
/// those few stacks are so deep that they would outweigh the script's.
pub fn missing_symbols(selection: &Selection<'_>, quality: &Quality) -> Vec<String> {
    let Selection { profile, hides_interpreter, .. } = *selection;
    let is_from_perf =
        profile.info.recordings().any(|it| it.is_imported && it.sampler.starts_with("perf"));
    let libraries: Vec<&str> = quality
        .unnamed
        .iter()
        .filter(|(_, frames)| share(*frames, quality.frames) >= MIN_NOTABLE_SHARE)
        .filter(|(library, _)| !hides_interpreter || Language::of_module(library).is_none())
        .take(MAX_LIBRARIES)
        .map(|(library, _)| &**library)
        .collect();
    let mut by_cause = indexmap::IndexMap::<_, Vec<_>>::new();
    for library in libraries {
        by_cause.entry(explain(library, is_from_perf)).or_default().push(library);
    }
    let warnings = by_cause.into_iter().map(|(explanation, libraries)| {
        format!("names are missing in {}: {explanation}", libraries.join(", "))
    });
    warnings.collect()
}

fn explain(library: &str, is_from_perf: bool) -> &'static str {
    match library {
        KERNEL => {
            "the kernel's symbols were hidden or are not in the capture; record as a user who may \
             read the addresses in /proc/kallsyms"
        }
        ANONYMOUS => {
            "the program did not list its JIT code in a perf map or a jitdump; enable one of them \
             in its runtime"
        }
        UNKNOWN if is_from_perf => {
            "the file has no mapping at those addresses; `perf record -g` gives such false callers for code \
             without frame pointers, and `--call-graph dwarf` does not"
        }
        UNKNOWN => {
            "the capture has no mapping at those addresses; if they are JIT code, enable a perf \
             map or a jitdump in its runtime"
        }
        _ => {
            "syscap found no symbols for that code; pass a folder with the unstripped file or its debug \
             file to --symbol-dir"
        }
    }
}

/// Says how to get symbols for the JIT code of a runtime that syscap could neither give options to
/// nor ask.
pub fn runtime_advice(profile: &Profile, quality: &Quality) -> impl Iterator<Item = String> {
    let anonymous = quality.unnamed.iter().find(|(library, _)| &**library == ANONYMOUS);
    let lacks_perf_map = anonymous.is_some_and(|&(_, frames)| {
        share(frames, quality.samples) >= MIN_UNNAMED_JIT_FRAMES_PER_SAMPLE
    });
    let is_explained =
        |runtime: Runtime| profile.info.warnings.iter().any(|text| runtime.is_explained_by(text));
    let ran = |runtime| {
        profile.processes.iter().any(|process| Runtime::named(&process.name) == Some(runtime))
    };
    Runtime::ALL
        .into_iter()
        .filter(move |&runtime| lacks_perf_map && ran(runtime) && !is_explained(runtime))
        .map(Runtime::advice)
}
