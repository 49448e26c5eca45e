//! Warnings about data that never reached the capture.

use syscap_base::text::pluralize;
use syscap_profile::CaptureInfo;

pub fn unfinished_recording(info: &CaptureInfo) -> Option<String> {
    let unfinished =
        info.parts.iter().filter(|part| part.recording.is_some() && part.end.is_none());
    let text = match unfinished.count() {
        0 => return None,
        count if count <= info.open_parts => {
            "the capture is still being written, so its last second is missing; read it again later for the rest"
        }
        _ => {
            "the recording did not end cleanly, so its last moments are missing: the recorder was \
             killed or could not write its file, or the file was copied while it was being written; \
             let the recorder finish, or stop it with Ctrl-C"
        }
    };
    Some(text.into())
}

pub fn dropped_events(info: &CaptureInfo) -> Option<String> {
    (info.loss.dropped > 0).then(|| {
        format!(
            "{}: a program's ring was full, or an event interrupted another on the same \
             thread; send marks, logs and counter values less often, and not from signal handlers",
            pluralize(info.loss.dropped, "lost event")
        )
    })
}

pub fn lost_heap_events(info: &CaptureInfo) -> Option<String> {
    (info.loss.heap_events > 0).then(|| {
        format!(
            "{}, so blocks may be missing or wrongly shown as leaked: the recorder was not \
             reading, a process could not reach it or had too low a `ulimit -v`, or a signal handler \
             interrupted an allocation; record again, and keep the recorder running until every process has exited",
            pluralize(info.loss.heap_events, "lost heap event")
        )
    })
}

pub fn uncounted_heap_losses(info: &CaptureInfo) -> Option<String> {
    (info.program_allocations > 0 && !info.tracks_losses()).then(|| {
        "Sysprof drops allocations and frees under load without counting them, so these figures \
         may be far off; record with `syscap record --heap`, which counts its losses"
            .into()
    })
}

pub fn no_gjs_samples(info: &CaptureInfo) -> Option<String> {
    (info.program_samples == 0 && info.recordings().any(|recording| recording.gjs)).then(|| {
        "--gjs was given, but GJS sent no samples, so JavaScript functions are missing: the command \
         did not run GJS, or GJS was built without its profiler, as in Debian 12; use a build that \
         does not print `Profiler is disabled`"
            .into()
    })
}

/// Returns one warning for each kind of loss that the sampler counted.
pub fn sampler_losses(info: &CaptureInfo) -> impl Iterator<Item = String> {
    let is_self_profiled = info.recordings().any(|recording| recording.sampler == "self");
    let fell_behind = if is_self_profiled {
        "the self-profiler fell behind; lower its sampling rate"
    } else {
        "the recorder fell behind; lower the sampling rate with -F"
    };
    let losses = [
        (info.loss.samples, "lost sample", fell_behind),
        (
            info.loss.events,
            "lost record",
            "the recorder fell behind, so some processes or their symbols may be missing; lower \
             the sampling rate with -F",
        ),
        (
            info.loss.throttles,
            "pause",
            "the kernel throttled sampling because it took too much CPU time; lower the sampling \
             rate with -F",
        ),
        (
            info.loss.outside,
            "omitted sample",
            "their processes are outside the recorder's PID namespace; record from the host to \
             include them",
        ),
    ];
    losses
        .into_iter()
        .filter(|&(count, ..)| count > 0)
        .map(|(count, noun, explanation)| format!("{}: {explanation}", pluralize(count, noun)))
}
