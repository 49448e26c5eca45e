//! Composes the lines below a report's title: what was recorded, and how far it can be trusted.

use foldhash::HashSet;
use syscap_base::text::{count, micros, percent, pluralize, share};
use syscap_capture::describe_method;
use syscap_format::Pid;
use syscap_profile::{
    CaptureInfo, Frames, Metric, MetricSource, Profile, Quality, Selection, Wait,
};

use super::heap;
use super::warnings::{self, Warning};

pub const FIGURE_SEPARATOR: &str = "   ";
pub const WARNING_PREFIX: &str = "! ";

/// The kind of data that the report is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    /// The selection's metric: samples, waits or allocations.
    Metric,
    /// Marks, logs and counters.
    Events,
}

/// One line of the header, before it is wrapped or styled.
pub enum Line {
    Text(String),
    /// A sentence about the table below it or about other commands, which only suits a terminal.
    Hint(String),
    /// Labelled figures, such as `Samples lost: 0`.
    Figures(Vec<String>),
    Warning(Warning),
    /// A sentence that says how much the filters kept.
    Filter(String),
}

pub fn lines(selection: &Selection<'_>, subject: Subject) -> Vec<Line> {
    let profile = selection.profile;
    let quality = Quality::of_source(selection, selection.metric.source());
    let metric = (subject == Subject::Metric).then_some(selection.metric);

    let mut lines = Vec::new();
    match subject {
        Subject::Metric => {
            let (summary, figures) = metric_summary(selection, &quality);
            lines.extend(summary.into_iter().map(Line::Text));
            let is_imported = profile.info.untimed_metrics.contains(&selection.metric);
            if selection.metric.source() == MetricSource::Heap && !is_imported {
                lines.push(Line::Hint(heap::table_caption(selection)));
            }
            if quality.samples > 0 && !figures.is_empty() {
                lines.push(Line::Figures(figures));
            }
            let source = selection.metric.source();
            lines.extend(other_metrics_hint(&profile.info, source).map(Line::Hint));
            lines.extend(events_hint(profile).map(Line::Hint));
            lines.extend(gjs_hint(selection).map(Line::Hint));
            lines.extend(hidden_frames_hint(selection).map(|hint| Line::Hint(hint.into())));
        }
        Subject::Events => lines.push(Line::Text(events_summary(profile))),
    }

    lines.extend(warnings::collect(selection, &quality, metric).into_iter().map(Line::Warning));
    let empty_selection = match subject {
        Subject::Metric => warnings::empty_selection(selection),
        Subject::Events => warnings::no_matching_mark(selection),
    };
    lines.extend(empty_selection.map(|text| Line::Warning(Warning { text, is_serious: true })));

    if selection.windows.mark_count > 0 {
        let time = micros(selection.windows.marked_micros());
        let marks = pluralize(selection.windows.mark_count, "mark");
        let scope = if selection.windows.is_by_thread() { ", and only their own work" } else { "" };
        lines.push(Line::Filter(format!("Only the {time} inside {marks}{scope}.")));
    } else if !selection.windows.is_unbounded() && !selection.filter.filters_by_marks() {
        lines.push(Line::Filter(format!("Only a range of {}.", micros(selection.range_micros()))));
    }
    if subject == Subject::Metric {
        lines.extend(filter_summary(selection, &quality).map(Line::Filter));
    }
    lines
}

/// Returns the sentences that say how much was recorded, and the figures that say how well.
fn metric_summary(selection: &Selection<'_>, quality: &Quality) -> (Vec<String>, Vec<String>) {
    let info = &selection.profile.info;
    if info.untimed_metrics.contains(&selection.metric) {
        return (vec![untimed_summary(selection)], Vec::new());
    }
    let (summary, mut figures) = match selection.metric.source() {
        MetricSource::Heap => (heap::summary_lines(selection), Vec::new()),
        MetricSource::Waits if info.has_waits() => {
            (vec![waits_summary(selection)], wait_figures(selection.profile))
        }
        _ => (vec![samples_summary(info, quality)], sampling_figures(info, quality)),
    };
    figures.extend(stack_figures(info, quality));
    (summary, figures)
}

fn saturating_sum(values: impl Iterator<Item = u64>) -> u64 {
    values.fold(0, u64::saturating_add)
}

/// Summarises a metric that was imported from a format without timestamps.
fn untimed_summary(selection: &Selection<'_>) -> String {
    let Selection { metric, profile, .. } = *selection;
    let rows = profile.totals.iter().filter(|row| row.metric == metric);
    let remark = match metric {
        Metric::Events => "Each sample is weighed by its period; --metric samples counts them.",
        _ => "The data has no timeline, and any loss is not counted.",
    };
    let mut line = format!(
        "Total of {}: {}. {remark}",
        metric.name(),
        metric.format(saturating_sum(rows.map(|row| row.value)))
    );
    let others = profile.info.untimed_metrics.iter().filter(|&&other| other != metric);
    let others: Vec<_> = others.map(|other| other.name()).collect();
    if !others.is_empty() {
        line += &format!(" See also --metric {}", others.join(", "));
    }
    line
}

fn samples_summary(info: &CaptureInfo, quality: &Quality) -> String {
    let own_samples = if info.has_cpu_time() { info.program_samples } else { 0 };
    let samples = pluralize(quality.samples - own_samples, "sample");
    let duration = micros(info.duration_micros());
    let mut line = match quality.sampled_cpu.filter(|_| quality.samples > 0) {
        Some(sampled) => {
            // With waits, the time between context switches counts too, so that all views agree.
            let mut cpu = micros(sampled.saturating_add(quality.switched_cpu));
            if let Some(counted) = quality.counted_cpu
                && !info.has_waits()
                && share(sampled, counted) < 0.95
            {
                cpu += &format!(" sampled of {}", micros(counted));
            }
            format!("{cpu} of CPU in {duration}: {samples}")
        }
        None => format!("{samples} in {duration}"),
    };
    // The sampling method is stated only if all parts share it.
    let mut methods = info.parts.iter().map(|part| {
        part.recording.as_ref().filter(|recording| recording.period > 0).map(describe_method)
    });
    if let Some(Some(first)) = methods.next()
        && methods.all(|other| other.as_ref() == Some(&first))
    {
        line += &format!(" {first}");
    }
    line
}

fn waits_summary(selection: &Selection<'_>) -> String {
    let profile = selection.profile;
    let times = profile.thread_times();
    // A thread has one entry for each program that it executed, but counts once.
    let mut active_threads = HashSet::default();
    for (thread, time) in profile.threads.iter().zip(&times) {
        if time.running > 0 || time.waiting > 0 {
            active_threads.insert((thread.process, thread.tid));
        }
    }
    let mut line = format!(
        "{} of waits and {} of CPU in {}, over {}",
        micros(saturating_sum(times.iter().map(|time| time.waiting)) / 1_000),
        micros(saturating_sum(times.iter().map(|time| time.running)) / 1_000),
        micros(profile.info.duration_micros()),
        pluralize(active_threads.len() as u64, "thread")
    );
    let idle = times.iter().filter(|time| time.is_idle).count();
    if idle > 0 && !selection.filter.hide_idle {
        line += &format!("; --hide-idle leaves out the {idle} that only wait in one place");
    }
    line
}

/// The microseconds of blocked time without a stack, with an estimated stack, and in all.
pub fn wait_shares(profile: &Profile) -> Option<[u64; 3]> {
    let sum = |is_counted: fn(&Wait) -> bool| {
        let waits = profile.waits.iter().filter(|wait| wait.cause.is_blocked() && is_counted(wait));
        saturating_sum(waits.map(Wait::nanos)) / 1_000
    };
    profile
        .info
        .has_waits()
        .then(|| [sum(|wait| !wait.has_stack), sum(|wait| wait.is_estimated), sum(|_| true)])
}

fn wait_figures(profile: &Profile) -> Vec<String> {
    let [missing, estimated, total] = wait_shares(profile).unwrap_or_default();
    let mut figures = vec![format!("Blocked time without a stack: {}", percent(missing, total))];
    if estimated > 0 {
        figures.push(format!("Estimated from similar waits: {}", percent(estimated, total)));
    }
    figures
}

fn sampling_figures(info: &CaptureInfo, quality: &Quality) -> Vec<String> {
    let lost = match info.loss.samples {
        _ if !info.counts_lost_samples() => "unknown".into(),
        0 => "0".into(),
        lost => {
            format!("{} ({})", count(lost), percent(lost, lost.saturating_add(quality.samples)))
        }
    };
    let unsampled = match quality.unsampled_cpu().zip(quality.counted_cpu) {
        Some((unsampled, counted)) => percent(unsampled, counted),
        None => "unknown".into(),
    };
    vec![format!("Samples lost: {lost}"), format!("CPU time not sampled: {unsampled}")]
}

fn stack_figures(info: &CaptureInfo, quality: &Quality) -> [String; 2] {
    let truncated = if info.tracks_losses() {
        percent(quality.truncated, quality.samples)
    } else if quality.truncated > 0 {
        format!("at least {}", percent(quality.truncated, quality.samples))
    } else {
        "unknown".into()
    };
    [
        format!("Stacks cut short: {truncated}"),
        format!("Frames without names: {}", percent(quality.unnamed_frames(), quality.frames)),
    ]
}

/// Lists the other metrics of a capture that has waits or allocations.
fn other_metrics_hint(info: &CaptureInfo, shown: MetricSource) -> Option<String> {
    if !info.has_waits() && !info.has_heap() {
        return None;
    }
    let mut others = Vec::new();
    if shown != MetricSource::Samples && info.parts.iter().any(|part| part.samples > 0) {
        others.push("cpu");
    }
    if shown != MetricSource::Waits && info.has_waits() {
        others.push("wait, wall");
    }
    if info.has_heap() {
        others.push(match info.heap_interval() {
            0 => "allocated, allocations, short-lived, peak, leaked",
            _ => "allocated, allocations, peak, leaked",
        });
    }
    (!others.is_empty()).then(|| format!("See also --metric {}", others.join(", ")))
}

fn gjs_hint(selection: &Selection<'_>) -> Option<String> {
    let info = &selection.profile.info;
    let applies = selection.metric == Metric::OwnSamples
        && info.has_gjs_samples()
        && !info.has_only_program_samples();
    applies.then(|| {
        let samples = pluralize(info.program_samples, "sample");
        format!("Below are GJS's own {samples}; --metric cpu shows native code.")
    })
}

/// Says that frames are hidden, unless the user asked for that.
pub fn hidden_frames_hint(selection: &Selection<'_>) -> Option<&'static str> {
    (selection.hides_interpreter && selection.filter.frames == Frames::Default)
        .then_some("The interpreter's own frames are hidden; --frames all shows them.")
}

/// Points to the views of the marks, logs and counters that the profiled programs sent.
fn events_hint(profile: &Profile) -> Option<String> {
    let events = &profile.events;
    let counters = events.counters.iter().filter(|counter| counter.pid != Pid::NONE).count();
    let kinds = [(events.marks.len(), "mark"), (events.logs.len(), "log"), (counters, "counter")];
    let (counts, views): (Vec<_>, Vec<_>) = kinds
        .into_iter()
        .filter(|&(count, _)| count > 0)
        .map(|(count, kind)| (pluralize(count as u64, kind), format!("{kind}s")))
        .unzip();
    (!counts.is_empty())
        .then(|| format!("Also {}: see --view {}", counts.join(", "), views.join(", ")))
}

fn events_summary(profile: &Profile) -> String {
    let Profile { events, info, .. } = profile;
    let lost = if info.tracks_losses() { count(info.loss.dropped) } else { "unknown".into() };
    format!(
        "{}, {}, {} in {}. Events lost: {lost}",
        pluralize(events.marks.len() as u64, "mark"),
        pluralize(events.logs.len() as u64, "log"),
        pluralize(events.counters.len() as u64, "counter"),
        micros(info.duration_micros())
    )
}

fn filter_summary(selection: &Selection<'_>, quality: &Quality) -> Option<String> {
    if !selection.filter.can_drop_samples() {
        return None;
    }
    let has_untimed_metrics = !selection.profile.info.untimed_metrics.is_empty();
    if selection.metric.source() != MetricSource::Samples || has_untimed_metrics {
        let kept = selection.metric.format(selection.total);
        return Some(format!("The filters keep {kept}; the shares below are of that amount."));
    }
    (selection.samples > 0).then(|| {
        let kept = pluralize(selection.samples, "sample");
        let share = percent(selection.samples, quality.samples);
        format!("The filters keep {kept}, {share} of all; shares below are of those.")
    })
}
