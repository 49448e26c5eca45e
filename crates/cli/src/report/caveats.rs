//! Says in words what could make a profile wrong, and what to do about it.

use syscap_rt::agent::DEEPEST;

use crate::capture::extension::Flaw;
use crate::profile::{Facts, Metric, Profile, Source, Trust};
use crate::symbols::runtime::Runtime;
use crate::symbols::{ANONYMOUS, KERNEL, UNKNOWN};
use crate::text::{count, counted, micros, percent, share};

/// With fewer samples than this, a share is off by several points as often as not.
const FEW_SAMPLES: u64 = 100;
/// The header gives every figure. A smaller share than this needs no explanation.
const NOTABLE: f64 = 0.005;

pub struct Caveat {
    pub text: String,
    /// Whether totals may be wrong or may be misread, beyond the detail of stacks and names.
    pub is_serious: bool,
}

/// Without a metric, only those that bear on marks, logs and counters. `trust` is for its source.
pub fn all(profile: &Profile, trust: &Trust, shown: Option<Metric>) -> Vec<Caveat> {
    let facts = &profile.facts;
    let dropped = (facts.loss.dropped > 0).then(|| {
        format!(
            "{}: a program's ring was full, or it was inside another event",
            counted(facts.loss.dropped, "lost event")
        )
    });
    let mut serious: Vec<String> = facts.warnings.clone();
    serious.extend([ending(facts), dropped, lost_heap_events(facts)].into_iter().flatten());
    let mut detail = Vec::new();
    if let Some(shown) = shown
        .filter(|it| !facts.untimed.contains(it))
        .filter(|it| it.source() == Source::Samples || (*it == Metric::Wall && !facts.has_waits()))
    {
        serious.extend(
            metric(facts, trust, shown)
                .into_iter()
                .chain(sample_count(facts, trust))
                .chain(losses(facts)),
        );
        detail.extend(
            unsampled(facts, trust)
                .filter(|_| trust.samples > 0)
                .into_iter()
                .chain(mostly_waited(facts, trust))
                .chain(tick_samples(facts, trust))
                .chain(stacks(facts, trust))
                .chain(inferred_stacks(facts, trust)),
        );
    }
    if let Some(shown) = shown {
        let may_have_dropped =
            shown.source() == Source::Heap && facts.allocation_frames > 0 && !facts.is_accounted();
        serious.extend(may_have_dropped.then(|| "Sysprof drops allocations and frees under load without counting them, so these figures may be far off".into()));
        detail.extend(names(trust));
        detail.extend(runtimes(profile, trust).filter(|advice| !facts.warnings.contains(advice)));
        detail.extend(facts.recordings().flat_map(|it| it.notes.iter().cloned()));
        detail.dedup();
    }
    let caveat = |is_serious| move |text| Caveat { text, is_serious };
    serious.into_iter().map(caveat(true)).chain(detail.into_iter().map(caveat(false))).collect()
}

fn ending(facts: &Facts) -> Option<String> {
    let is_unfinished =
        facts.parts.iter().any(|part| part.recording.is_some() && part.end.is_none());
    is_unfinished
        .then(|| "the recording did not end in order, so its last moments are missing".into())
}

fn lost_heap_events(facts: &Facts) -> Option<String> {
    (facts.loss.heap_events > 0).then(|| {
        format!(
            "{}, so blocks may be missing or read as leaked: the recorder was not reading, a process \
             could not reach it, or a signal handler interrupted an allocation",
            counted(facts.loss.heap_events, "lost heap event")
        )
    })
}

fn tick_samples(facts: &Facts, trust: &Trust) -> Option<String> {
    (share(facts.tick_samples, trust.samples) >= 0.05).then(|| {
        format!(
            "{} of samples were taken only at the kernel's tick, as their threads could have no \
             perf event; work that repeats in step with the tick, as every 1, 2, 10 or 20 ms, \
             can read far from its true share",
            percent(facts.tick_samples.min(trust.samples), trust.samples)
        )
    })
}

fn mostly_waited(facts: &Facts, trust: &Trust) -> Option<String> {
    let (cpu, duration) = (trust.counted_cpu?, facts.duration());
    let is_recorded = facts.parts.len() == 1 && facts.recordings().all(|it| it.sampler != "self");
    let advice = if facts.has_waits() { "--metric wait" } else { "`syscap record --waits`" };
    (is_recorded && duration > 200_000 && cpu < duration / 2).then(|| {
        format!(
            "the program mostly waited: it was on a CPU for {} of the time; {advice} shows where",
            percent(cpu, duration)
        )
    })
}

fn metric(facts: &Facts, trust: &Trust, shown: Metric) -> Option<String> {
    if shown == Metric::Wall || (shown == Metric::OwnSamples && !facts.has_only_own_samples()) {
        return None;
    }
    if facts.has_only_own_samples() {
        return Some("figures are samples that the program took of itself, not CPU time".into());
    }
    if facts.has_cpu_time() || trust.samples == 0 {
        let own = counted(facts.own_samples, "sample");
        let note = format!("the program took {own} of itself; --metric own-samples shows those");
        return (facts.own_samples > 0).then_some(note);
    }
    Some(match facts.recordings().find(|it| !it.is_cpu_time && it.period > 0) {
        _ if facts.has_wall_samples() => {
            "figures are samples of real time, not CPU time; --metric wall weighs them".into()
        }
        Some(it) if facts.parts.len() == 1 => {
            format!(
                "figures are samples, not CPU time; each stands for {} {}",
                count(it.period),
                it.event
            )
        }
        Some(_) => {
            "figures are samples, not CPU time; the merged recordings may weigh them differently"
                .into()
        }
        None => {
            "figures are samples, not CPU time, since the capture does not give their period".into()
        }
    })
}

fn sample_count(facts: &Facts, trust: &Trust) -> Option<String> {
    let sampling = facts.recordings().find(|it| it.period > 0);
    match (trust.samples, sampling) {
        (0, None) => Some("the capture has no samples".into()),
        (0, Some(_)) if facts.loss.samples > 0 || !facts.warnings.is_empty() => None,
        (0, Some(it)) if !it.is_cpu_time => {
            Some(format!("there were too few {} to sample; try a smaller --period", it.event))
        }
        (0, _) if unsampled(facts, trust).is_some() => unsampled(facts, trust),
        (0, _) if facts.duration() > 200_000 => Some(
            "there are no samples: it was idle, or on the CPU too short a time to sample".into(),
        ),
        (0, _) => Some("the run was too short to sample; let it run longer, or raise -F".into()),
        (1..FEW_SAMPLES, Some(it)) if it.is_imported => {
            Some(format!("with only {}, shares are rough", counted(trust.samples, "sample")))
        }
        (1..FEW_SAMPLES, _) if facts.own_samples == 0 => Some(format!(
            "with only {}, shares are rough; a short run needs {}",
            counted(trust.samples, "sample"),
            if sampling.is_some_and(|it| !it.is_cpu_time) {
                "a smaller --period"
            } else if sampling.is_some_and(|it| it.sampler == "self") {
                "a higher rate"
            } else {
                "a higher -F"
            }
        )),
        _ => None,
    }
}

fn losses(facts: &Facts) -> impl Iterator<Item = String> {
    let loss = facts.loss;
    let is_own = facts.recordings().any(|it| it.sampler == "self");
    let behind = if is_own {
        "the profiler fell behind; a lower rate helps"
    } else {
        "the recorder fell behind; a lower -F helps"
    };
    let said = [
        (loss.samples, "lost sample", behind),
        (loss.events, "lost record", "some processes or their names may be missing"),
        (loss.throttles, "pause", "the kernel found sampling too costly; a lower -F helps"),
        (loss.outside, "omitted sample", "those processes are outside this PID namespace"),
    ];
    let happened = said.into_iter().filter(|&(times, ..)| times > 0);
    happened.map(|(times, what, why)| format!("{}: {why}", counted(times, what)))
}

fn unsampled(facts: &Facts, trust: &Trust) -> Option<String> {
    let (missing, counted) = trust.unsampled_cpu().zip(trust.counted_cpu)?;
    if share(missing, counted) < 0.05
        || missing < 10_000
        || facts.loss.samples > 0
        || !facts.warnings.is_empty()
    {
        return None;
    }
    let is_user_only = facts.recordings().any(|it| !it.kernel);
    let why = match trust.system_cpu {
        _ if facts.recordings().any(|it| it.sampler == "signal") => {
            "signals miss each thread's last few milliseconds, threads that glibc starts for timers, and programs that cannot load the sampler or reach the recorder"
        }
        _ if facts.recordings().any(|it| it.sampler == "self") => {
            "the profiler misses each thread's first and last few milliseconds, and time in which it blocks signals"
        }
        Some(system) if is_user_only && system >= missing / 2 => {
            "it was in the kernel, which this user may not sample; see `syscap doctor`"
        }
        None if is_user_only => {
            "time in the kernel is not sampled for this user; see `syscap doctor`"
        }
        _ => "each thread's last part of a period and its exit are not sampled; a higher -F helps",
    };
    Some(format!("{} of CPU time has no sample: {why}", micros(missing)))
}

fn stacks(facts: &Facts, trust: &Trust) -> Vec<String> {
    let is_notable = |it: &(&(Flaw, String), &u64)| {
        it.0.0 != Flaw::Inferred && share(*it.1, trust.samples) >= NOTABLE
    };
    let mut flaws: Vec<_> = facts.flaws.iter().filter(is_notable).collect();
    let has_copies = facts.recordings().any(|it| it.sampler == "perf" && it.is_cpu_time);
    flaws.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let said = flaws.into_iter().take(3).map(|((flaw, library), &count)| {
        let why = match flaw {
            Flaw::TooDeep if has_copies => format!(
                "stop in {library}, deeper than the kernel copies; recording a command with \
                 `--sampler signal` gives whole stacks of up to {} frames",
                self::count(DEEPEST as u64)
            ),
            Flaw::TooDeep => {
                format!("stop in {library}, deeper than the sampler can follow")
            }
            Flaw::NoTables => {
                format!("stop in {library}, which has no unwind tables or frame pointers there")
            }
            Flaw::BadTables => format!("stop in {library}, whose unwind tables lead nowhere"),
            Flaw::NoFramePointer => {
                format!("stop in {library}, where the chain of frame pointers ends")
            }
            Flaw::OtherAbi => format!("stop in {library}; 32-bit programs are not unwound"),
            Flaw::Guessed => {
                format!("pass through {library} without unwind tables, so a caller may be missing")
            }
            Flaw::MoreLabels => {
                "have more labels than a thread keeps; the innermost are missing".into()
            }
            Flaw::Inferred | Flaw::Other => format!("stop in {library}"),
        };
        format!("{} of stacks {why}", percent(count, trust.samples))
    });
    said.collect()
}

fn inferred_stacks(facts: &Facts, trust: &Trust) -> Option<String> {
    let inferred = facts.flaws.iter().filter(|((flaw, _), _)| *flaw == Flaw::Inferred);
    let inferred = inferred.fold(0, |sum, (_, &count)| count.saturating_add(sum));
    (inferred > 0).then(|| {
        format!(
            "{} ({}) went deeper than the kernel copies, so their outer callers are inferred from \
             the running program; `--sampler signal` needs no inference",
            counted(inferred, "stack"),
            percent(inferred, trust.samples)
        )
    })
}

fn names(trust: &Trust) -> Option<String> {
    let notable =
        trust.unnamed.iter().filter(|(_, count)| share(*count, trust.frames) >= 2.0 * NOTABLE);
    let libraries: Vec<&str> = notable.take(3).map(|(library, _)| &**library).collect();
    let why = match *libraries.first()? {
        KERNEL => "the kernel's symbols were hidden or are not in the capture",
        ANONYMOUS => {
            "it is code that the program generated, and did not list in a perf map or a jitdump"
        }
        UNKNOWN => "no file is known to have been mapped there, as with generated code",
        _ => "symbols are stripped or the file is gone; debug files would name them",
    };
    Some(format!("names are missing in {}: {why}", libraries.join(", ")))
}

/// What would name the generated code of a runtime that, say, a shell script started.
fn runtimes(profile: &Profile, trust: &Trust) -> impl Iterator<Item = String> {
    let anonymous = trust.unnamed.iter().find(|(library, _)| &**library == ANONYMOUS);
    // A runtime that lists its code still has a little that it leaves out.
    let would_help = anonymous.is_some_and(|&(_, count)| share(count, trust.samples) >= 0.2)
        && profile.facts.recordings().any(|it| it.sampler == "perf");
    let ran =
        |runtime| profile.processes.iter().any(|it| Runtime::named(&it.name) == Some(runtime));
    [Runtime::Node, Runtime::Java]
        .into_iter()
        .filter(move |&it| would_help && ran(it))
        .map(Runtime::advice)
}
