//! Warnings about how well the samples represent the program's CPU time.

use syscap_base::text::{count, micros, percent, pluralize, share};
use syscap_profile::{CaptureInfo, Metric, Quality};

/// With fewer samples than this, a share is off by several percentage points about half the time.
const MIN_RELIABLE_SAMPLES: u64 = 100;
/// A recording no longer than this is too short to conclude that the program was waiting.
const SHORT_RUN_MICROS: u64 = 200_000;
/// Unsampled CPU time and tick samples get a warning from this share on.
const MIN_NOTABLE_SHARE: f64 = 0.05;
const MIN_NOTABLE_UNSAMPLED_MICROS: u64 = 10_000;

pub fn tick_samples(info: &CaptureInfo, quality: &Quality) -> Option<String> {
    (share(info.tick_samples, quality.samples) >= MIN_NOTABLE_SHARE).then(|| {
        format!(
            "{} of samples were taken only at the kernel's tick, because perf events were denied or \
             the program uses SIGURG; work that repeats in step with the tick (every 1, 2, 10 or 20 ms) \
             can show a very wrong share; where `syscap doctor` allows perf events, `--sampler perf` avoids this",
            percent(info.tick_samples.min(quality.samples), quality.samples)
        )
    })
}

pub fn mostly_waited(info: &CaptureInfo, quality: &Quality) -> Option<String> {
    let cpu = quality.counted_cpu?;
    let duration = info.duration_micros();
    let is_from_recorder =
        info.parts.len() == 1 && info.recordings().all(|recording| recording.sampler != "self");
    let remedy = if info.has_waits() { "--metric wait" } else { "`syscap record --waits`" };
    if !is_from_recorder || duration <= SHORT_RUN_MICROS || cpu >= duration / 2 {
        return None;
    }
    let share = percent(cpu, duration);
    Some(
        if let Some(runnable) = quality.runnable.filter(|&runnable| runnable > (duration - cpu) / 2)
        {
            format!(
                "the program waited for a CPU: it ran for {share} of the time, and its threads spent about {} ready to run \
             while the CPUs were busy; its shares of CPU time still hold",
                micros(runnable)
            )
        } else {
            format!(
                "the program mostly waited: it was on a CPU for {share} of the time; {remedy} shows where"
            )
        },
    )
}

/// Warns if the figures count samples instead of CPU time, or omit samples that the program took.
pub fn not_cpu_time(info: &CaptureInfo, quality: &Quality, metric: Metric) -> Option<String> {
    if metric == Metric::Wall || (metric == Metric::OwnSamples && !info.has_only_program_samples())
    {
        return None;
    }
    if info.has_only_program_samples() {
        return Some(
            "figures are samples that the program took of itself, not CPU time; to measure CPU \
             time, record with a sampler running"
                .into(),
        );
    }
    if info.has_cpu_time() || quality.samples == 0 {
        return (info.program_samples > 0).then(|| {
            let samples = pluralize(info.program_samples, "sample");
            format!("the program took {samples} of itself; --metric own-samples shows those")
        });
    }
    if info.has_wall_samples() {
        return Some(
            "figures are samples of wall time, not CPU time; --metric wall shows them as time"
                .into(),
        );
    }
    let of_event = info.recordings().find(|info| !info.is_cpu_time && info.period > 0);
    Some(match of_event {
        Some(recording) if info.parts.len() == 1 => format!(
            "figures are samples, not CPU time; each stands for {} {}; record without --event \
             for CPU time",
            count(recording.period),
            recording.event
        ),
        Some(_) => "figures are samples, not CPU time, and the merged recordings may have \
            different events or periods; report on each recording separately"
            .into(),
        None => "figures are samples, not CPU time, because the capture does not state its \
            sampling period; record with `syscap record` for CPU time"
            .into(),
    })
}

pub fn too_few_samples(info: &CaptureInfo, quality: &Quality) -> Option<String> {
    if quality.samples == 0 {
        return no_samples(info, quality);
    }
    if quality.samples >= MIN_RELIABLE_SAMPLES {
        return None;
    }
    let remedy = match info.recordings().find(|recording| recording.period > 0) {
        Some(recording) if recording.is_imported => "profile for longer",
        _ if info.program_samples > 0 => return None,
        Some(recording) if !recording.is_cpu_time => "a short run needs a smaller --period",
        Some(recording) if recording.sampler == "self" => "a short run needs a higher rate",
        _ => "a short run needs a higher -F",
    };
    Some(format!("with only {}, shares are rough; {remedy}", pluralize(quality.samples, "sample")))
}

fn no_samples(info: &CaptureInfo, quality: &Quality) -> Option<String> {
    let Some(recording) = info.recordings().find(|recording| recording.period > 0) else {
        return Some(
            "the capture has no samples, and does not say that a sampler ran; `syscap info` shows \
             what it contains"
                .into(),
        );
    };
    if has_known_cause(info) {
        return None;
    }
    if !recording.is_cpu_time {
        let event = &recording.event;
        return Some(format!("there were too few {event} to sample; try a smaller --period"));
    }
    if let Some(warning) = unsampled_cpu(info, quality) {
        return Some(warning);
    }
    Some(if info.duration_micros() > SHORT_RUN_MICROS && info.has_waits() {
        "there are no samples: the program was idle, or on a CPU too briefly to sample; --metric wait shows where it waits".into()
    } else if info.duration_micros() > SHORT_RUN_MICROS {
        "there are no samples: the program was idle, or on a CPU too briefly to sample; raise -F, \
         or record with --waits to see where it waits"
            .into()
    } else {
        "the run was too short to sample; let it run longer, or raise -F".into()
    })
}

/// Whether another warning already explains why samples are missing.
fn has_known_cause(info: &CaptureInfo) -> bool {
    info.loss.samples > 0 || !info.warnings.is_empty()
}

pub fn unsampled_cpu(info: &CaptureInfo, quality: &Quality) -> Option<String> {
    let unsampled = quality.unsampled_cpu()?;
    if share(unsampled, quality.counted_cpu?) < MIN_NOTABLE_SHARE
        || unsampled < MIN_NOTABLE_UNSAMPLED_MICROS
        || has_known_cause(info)
    {
        return None;
    }
    let used_sampler = |name: &str| info.recordings().any(|recording| recording.sampler == name);
    let excludes_kernel = info.recordings().any(|recording| !recording.kernel);
    let samples_calls = info.recordings().any(|recording| recording.kernel_calls);
    let explanation = if used_sampler("signal") {
        "the signal sampler misses each thread's last few milliseconds, glibc's timer threads, and \
         programs that cannot load it or reach the recorder; use `--sampler perf` if it is allowed"
    } else if used_sampler("self") {
        "the self-profiler misses each thread's first and last few milliseconds, and time with \
         signals blocked; `syscap record` has neither limit where perf events are allowed"
    } else if excludes_kernel && samples_calls {
        "an ordinary user gets samples in the kernel only at its tick, and only in programs that can load \
         the signal sampler, so static and short-lived ones lack them; record as root"
    } else if excludes_kernel && quality.system_cpu.is_some_and(|system| system >= unsampled / 2) {
        "it was in the kernel, which this user may not sample; record with --waits to see its system calls \
         and their callers"
    } else if excludes_kernel && quality.system_cpu.is_none() {
        "time in the kernel is not sampled for this user; launch the program with `syscap record --waits`, \
         or record as root"
    } else {
        "each thread's exit and its last partial sampling period are not sampled; raise -F"
    };
    Some(format!("{} of CPU time has no sample: {explanation}", micros(unsampled)))
}
