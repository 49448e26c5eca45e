//! Warnings about stacks that are truncated, or whose callers are uncertain.

use std::cmp::Reverse;

use syscap_base::text::{count, percent, pluralize, share};
use syscap_capture::metadata::StackFlaw;
use syscap_profile::{CaptureInfo, Quality, preloaded_library};
use syscap_rt::agent::MAX_NATIVE_FRAMES;

/// A flaw in a smaller share of the samples gets no warning. The header's figures still count it.
const MIN_NOTABLE_SHARE: f64 = 0.005;
/// Stops and samples at the same rate drift against each other, so some stops stand for two samples.
const MIN_REPEATED_SHARE: f64 = 0.25;
const MAX_WARNINGS: usize = 3;

/// Returns warnings for the most frequent pairs of a flaw and a library.
pub fn flawed_stacks(info: &CaptureInfo, quality: &Quality) -> Vec<String> {
    let mut flaws: Vec<_> = info.stack_flaws.iter().collect();
    flaws.retain(|&((flaw, _), &samples)| {
        !matches!(flaw, StackFlaw::Inferred | StackFlaw::ScriptRepeated)
            && share(samples, quality.samples) >= MIN_NOTABLE_SHARE
    });
    flaws.sort_by_key(|&(_, samples)| Reverse(samples));
    let warnings = flaws.into_iter().take(MAX_WARNINGS).map(|((flaw, library), &samples)| {
        format!("{} of stacks {}", percent(samples, quality.samples), explain(info, flaw, library))
    });
    warnings.collect()
}

/// Completes a sentence that starts with "5% of stacks".
fn explain(info: &CaptureInfo, flaw: &StackFlaw, library: &str) -> String {
    let kernel_copied_stacks =
        info.recordings().any(|recording| recording.sampler == "perf" && recording.is_cpu_time);
    match flaw {
        _ if preloaded_library(library) == Some("agent") => {
            "stop in syscap's own signal handler, which has a stack of its own; their time is the cost of sampling".into()
        }
        StackFlaw::TooDeep if kernel_copied_stacks => format!(
            "stop in {library}, deeper than the kernel copies or at a switch of stacks; recording a command with \
             `--sampler signal` gives whole stacks of up to {} frames",
            count(MAX_NATIVE_FRAMES as u64)
        ),
        StackFlaw::TooDeep => format!(
            "stop in {library}, deeper than the sampler can follow; their innermost frames are \
             correct, so rely on self time and --view callers"
        ),
        StackFlaw::NoTables => format!(
            "stop in {library}, which has no unwind tables there, and whose machine code does not reveal its \
             caller; rebuild it with -fasynchronous-unwind-tables, or add CFI directives to its assembly"
        ),
        StackFlaw::OtherStack => format!(
            "stop in {library}, where Go left a goroutine's stack, and the frame pointers that lead back were \
             lost; build C code with CGO_CFLAGS='-O2 -fno-omit-frame-pointer'"
        ),
        StackFlaw::BadTables => format!(
            "stop in {library}, whose unwind tables are invalid there; if it has hand-written \
             assembly, check the CFI directives"
        ),
        StackFlaw::NoFramePointer if info.recordings().all(|it| it.unwind == "dwarf") => format!(
            "stop in {library}, which keeps no frame pointer and called code without unwind tables, such as \
             the vDSO on AArch64; rebuild it with -fno-omit-frame-pointer"
        ),
        StackFlaw::NoFramePointer => format!(
            "stop in {library}, where the chain of frame pointers ends; rebuild it with \
             -fno-omit-frame-pointer"
        ),
        StackFlaw::OtherAbi => format!(
            "stop in {library}, because 32-bit programs are not unwound; profile a 64-bit build"
        ),
        StackFlaw::Guessed => format!(
            "pass through {library} without unwind tables, so their callers there are inferred from its machine \
             code or frame pointers; to be certain, rebuild it with -fasynchronous-unwind-tables, or add CFI \
             directives to its assembly"
        ),
        StackFlaw::MoreLabels => "have more labels than a thread keeps, so the innermost labels \
            are missing; nest fewer labels"
            .into(),
        StackFlaw::ScriptNotRead => format!(
            "have no {library} frames, because the interpreter was changing them at that instant; \
             they read [script not read]"
        ),
        StackFlaw::ScriptNotStopped => format!(
            "have no {library} frames, because they came before syscap first stopped their thread; \
             launch the command with `--sampler signal`"
        ),
        StackFlaw::ScriptInKernel => format!(
            "have no {library} frames, because they are in the kernel, where syscap never stops a \
             thread; launch the command with `--sampler signal`"
        ),
        StackFlaw::Inferred | StackFlaw::ScriptRepeated | StackFlaw::Other => format!(
            "stop in {library} for a reason that this version of syscap does not know; open the \
             capture with the version that recorded it"
        ),
    }
}

fn samples_with(info: &CaptureInfo, wanted: StackFlaw) -> u64 {
    let flawed = info.stack_flaws.iter().filter(|((flaw, _), _)| *flaw == wanted);
    flawed.map(|(_, &samples)| samples).fold(0, u64::saturating_add)
}

pub fn repeated_stacks(info: &CaptureInfo, quality: &Quality) -> Option<String> {
    let repeated = samples_with(info, StackFlaw::ScriptRepeated);
    (share(repeated, quality.samples) >= MIN_REPEATED_SHARE).then(|| {
        format!(
            "script frames were read at brief stops, each of which stands for several samples, so the \
             shares rest on {}; a rate that you give, such as `-F 1000`, applies to the stops too",
            pluralize(quality.samples.saturating_sub(repeated), "stack")
        )
    })
}

pub fn inferred_stacks(info: &CaptureInfo, quality: &Quality) -> Option<String> {
    let inferred = samples_with(info, StackFlaw::Inferred);
    (inferred > 0).then(|| {
        format!(
            "{} ({}) went deeper than the kernel copies or switched stacks, so their outer callers are inferred from \
             the running program; `--sampler signal` needs no inference",
            pluralize(inferred, "stack"),
            percent(inferred, quality.samples)
        )
    })
}
