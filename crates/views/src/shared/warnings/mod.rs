//! The warnings in a report's header. Each says what could make the profile wrong, why, and what
//! to do about it.

mod loss;
mod sampling;
mod stacks;
mod symbols;

use syscap_profile::{CaptureInfo, Metric, MetricSource, Profile, Quality, Selection};

use super::deadlocks;

pub(crate) struct Warning {
    pub text: String,
    /// Whether totals may be wrong or misleading. Other warnings affect only the detail of stacks
    /// and symbols.
    pub is_serious: bool,
}

/// Returns the profile's warnings, the serious ones first.
///
/// `trust` must be computed for the source of `metric`. Without a metric, the result has only the
/// warnings that apply to marks, logs and counters.
pub(crate) fn collect(
    selection: &Selection<'_>,
    quality: &Quality,
    metric: Option<Metric>,
) -> Vec<Warning> {
    let profile = selection.profile;
    let info = &profile.info;
    let mut serious = info.warnings.clone();
    serious.extend(loss::unfinished_recording(info));
    serious.extend(loss::dropped_events(info));
    serious.extend(loss::lost_heap_events(info));

    for deadlock in profile.deadlocks(Profile::MIN_DEADLOCK_NANOS) {
        serious.push(format!("deadlock: {}", deadlocks::clauses(selection, &deadlock).join("; ")));
    }

    let mut minor = Vec::new();
    if let Some(metric) = metric {
        if is_sampled(info, metric) {
            serious.extend(sampling::not_cpu_time(info, quality, metric));
            serious.extend(sampling::too_few_samples(info, quality));
            serious.extend(loss::sampler_losses(info));
            serious.extend(loss::no_gjs_samples(info));
            if quality.samples > 0 {
                minor.extend(sampling::unsampled_cpu(info, quality));
            }
            minor.extend(sampling::mostly_waited(info, quality));
            minor.extend(sampling::tick_samples(info, quality));
            minor.extend(stacks::flawed_stacks(info, quality));
            minor.extend(stacks::inferred_stacks(info, quality));
            minor.extend(stacks::repeated_stacks(info, quality));
        }
        if metric.source() == MetricSource::Heap {
            serious.extend(loss::uncounted_heap_losses(info));
        }
        minor.extend(symbols::missing_symbols(selection, quality));
        let advice = symbols::runtime_advice(profile, quality);
        minor.extend(advice.filter(|advice| !info.warnings.contains(advice)));
        minor.extend(info.recordings().flat_map(|recording| recording.notes.iter().cloned()));
        minor.dedup();
    }

    let serious = serious.into_iter().map(|text| Warning { text, is_serious: true });
    let minor = minor.into_iter().map(|text| Warning { text, is_serious: false });
    serious.chain(minor).collect()
}

/// Returns the serious warnings, for outputs that have no header of their own.
pub fn serious_warnings(selection: &Selection<'_>) -> Vec<String> {
    let quality = Quality::of_source(selection, selection.metric.source());
    collect(selection, &quality, Some(selection.metric))
        .into_iter()
        .filter(|warning| warning.is_serious)
        .map(|warning| warning.text)
        .chain(empty_selection(selection))
        .collect()
}

/// Returns the warnings about a snapshot of stacks.
pub(crate) fn stack_warnings(selection: &Selection<'_>) -> Vec<String> {
    let quality = Quality::of_source(selection, MetricSource::Waits);
    let mut warnings = selection.profile.info.warnings.clone();
    warnings.extend(symbols::missing_symbols(selection, &quality));
    warnings.extend(symbols::runtime_advice(selection.profile, &quality));
    warnings
}

/// Whether the metric's values come from a sampler's timestamped samples.
fn is_sampled(info: &CaptureInfo, metric: Metric) -> bool {
    !info.untimed_metrics.contains(&metric)
        && (metric.source() == MetricSource::Samples
            || (metric == Metric::Wall && !info.has_waits()))
}

pub(crate) fn no_matching_mark(selection: &Selection<'_>) -> Option<String> {
    (selection.filter.filters_by_marks() && selection.windows.mark_count == 0).then(|| {
        "no mark fits --during and --slower-than; --view marks lists the marks and their durations"
            .into()
    })
}

/// Explains why the filters left nothing to show, if they did.
pub(crate) fn empty_selection(selection: &Selection<'_>) -> Option<String> {
    if let Some(warning) = no_matching_mark(selection) {
        return Some(warning);
    }
    if !selection.rows.is_empty() || !selection.filter.can_drop_samples() {
        return None;
    }
    match selection.metric.source() {
        MetricSource::Samples if selection.profile.samples.is_empty() => None,
        MetricSource::Samples => {
            Some("no sample passes the filters; remove or widen a filter".into())
        }
        _ => Some("nothing passes the filters; remove or widen a filter".into()),
    }
}
