//! What every report opens with: what was recorded, and how far it can be trusted.

use serde_json::{Value, json};
use syscap_format::Pid;

use super::screen::{alarming, bold, faint};
use super::{View, caveats, heap};
use crate::capture::waits::Cause;
use crate::profile::{Facts, Metric, Profile, Selection, Source, Trust};
use crate::text::{self, count, counted, harmless, micros, percent, share};

pub fn lines(selection: &Selection<'_>, view: View, width: usize) -> Vec<String> {
    let (profile, facts) = (selection.profile, &selection.profile.facts);
    let (source, of_samples) = (selection.metric.source(), view.shows_samples());
    let trust = Trust::of_source(profile, source);
    let mut lines = vec![bold(&text::fit(&harmless(&title(profile)), width))];
    if of_samples {
        let (extent, figures) = match source {
            _ if facts.untimed.contains(&selection.metric) => {
                (vec![untimed(selection)], Vec::new())
            }
            Source::Heap => (heap::lines(selection), stack_figures(facts, &trust).into()),
            Source::Waits if facts.has_waits() => of_waits(selection, &trust),
            _ => (vec![extent(facts, &trust)], figures(facts, &trust)),
        };
        lines.extend(extent.iter().flat_map(|line| wrap(line, width, "")));
        lines.extend(join_within(&figures, width).into_iter().filter(|_| trust.samples > 0));
        lines.extend(other_metrics(facts, source).iter().flat_map(|line| wrap(line, width, "")));
    }
    lines.extend(events(profile, of_samples).iter().flat_map(|line| wrap(line, width, "")));
    let caveats = caveats::all(profile, &trust, of_samples.then_some(selection.metric))
        .into_iter()
        .map(|it| (it.text, it.is_serious));
    let empty = nothing_selected(selection).filter(|_| of_samples || has_no_window(selection));
    for (text, is_serious) in caveats.chain(empty.map(|text| (text, true))) {
        let style = if is_serious { alarming } else { faint };
        lines.extend(wrap(&format!("! {text}"), width, "  ").iter().map(|line| style(line)));
    }
    if selection.windows.marks > 0 {
        let (time, marks) =
            (micros(selection.windows.marked_micros()), counted(selection.windows.marks, "mark"));
        lines.push(format!("Only the {time} inside {marks}."));
    }
    if of_samples
        && selection.filter.narrows()
        && (source != Source::Samples || !facts.untimed.is_empty())
    {
        lines.push(format!(
            "The filters keep {}; shares below are of that.",
            selection.metric.show(selection.total)
        ));
    } else if of_samples && selection.filter.narrows() && selection.samples > 0 {
        let (kept, share) =
            (counted(selection.samples, "sample"), percent(selection.samples, trust.samples));
        lines.push(format!("The filters keep {kept}, {share} of all; shares below are of those."));
    }
    lines
}

fn has_no_window(selection: &Selection<'_>) -> bool {
    selection.filter.goes_by_marks() && selection.windows.marks == 0
}

pub fn nothing_selected(selection: &Selection<'_>) -> Option<String> {
    if has_no_window(selection) {
        return Some("no mark fits --during and --slower-than; --view marks lists them".into());
    }
    let (is_empty, is_narrowed) = (selection.rows.is_empty(), selection.filter.narrows());
    match selection.metric.source() {
        Source::Samples => (is_empty && is_narrowed && !selection.profile.samples.is_empty())
            .then(|| "no sample passes the filters".into()),
        _ => (is_empty && is_narrowed).then(|| "nothing passes the filters".into()),
    }
}

fn untimed(selection: &Selection<'_>) -> String {
    let (metric, profile) = (selection.metric, selection.profile);
    let all = profile
        .totals
        .iter()
        .filter(|it| it.metric == metric)
        .map(|it| it.value)
        .fold(0, u64::saturating_add);
    let others: Vec<_> =
        profile.facts.untimed.iter().filter(|&&it| it != metric).map(|it| it.name()).collect();
    let also = if others.is_empty() {
        String::new()
    } else {
        format!(" See also --metric {}", others.join(", "))
    };
    format!(
        "Total of {}: {}. The file has no times, and does not say what it lost.{also}",
        metric.name(),
        metric.show(all)
    )
}

fn other_metrics(facts: &Facts, shown: Source) -> Option<String> {
    let of_heap = match facts.heap_interval() {
        0 => "allocated, allocations, short-lived, peak, leaked",
        _ => "allocated, allocations, peak, leaked",
    };
    let all = [
        (Source::Samples, facts.parts.iter().any(|part| part.samples > 0), "cpu"),
        (Source::Waits, facts.has_waits(), "wait, wall"),
        (Source::Heap, facts.has_heap(), of_heap),
    ];
    let others: Vec<_> = all
        .into_iter()
        .filter(|&(source, has, _)| has && (source != shown || shown == Source::Heap))
        .map(|it| it.2)
        .collect();
    (facts.has_waits() || facts.has_heap())
        .then(|| format!("See also --metric {}", others.join(", ")))
        .filter(|_| !others.is_empty())
}

fn of_waits(selection: &Selection<'_>, trust: &Trust) -> (Vec<String>, Vec<String>) {
    let (profile, times) = (selection.profile, selection.profile.thread_times());
    let sum = |nanos: &mut dyn Iterator<Item = u64>| nanos.fold(0, u64::saturating_add) / 1_000;
    let (running, waiting) =
        (sum(&mut times.iter().map(|it| it.running)), sum(&mut times.iter().map(|it| it.waiting)));
    let threads =
        profile.threads.iter().zip(&times).filter(|(_, it)| it.running > 0 || it.waiting > 0);
    let threads =
        threads.map(|(it, _)| (it.process, it.tid)).collect::<foldhash::HashSet<_>>().len() as u64;
    let mut extent = format!(
        "{} of waits and {} of CPU in {}, over {}",
        micros(waiting),
        micros(running),
        micros(profile.facts.duration()),
        counted(threads, "thread")
    );
    let idle = times.iter().filter(|it| it.is_idle).count();
    if idle > 0 && !selection.filter.hide_idle {
        extent += &format!("; --hide-idle leaves out the {idle} that only wait in one place");
    }
    let blocked = || {
        profile.waits.iter().filter(|wait| ![Cause::Cpu, Cause::Unsampled].contains(&wait.cause))
    };
    let missed = sum(&mut blocked().filter(|wait| !wait.is_caught).map(|wait| wait.nanos()));
    let missed = format!(
        "Blocked time without a stack: {}",
        percent(missed, sum(&mut blocked().map(|wait| wait.nanos())))
    );
    (vec![extent], [missed].into_iter().chain(stack_figures(&profile.facts, trust)).collect())
}

fn stack_figures(facts: &Facts, trust: &Trust) -> [String; 2] {
    let cut = if facts.is_accounted() {
        percent(trust.truncated, trust.samples)
    } else if trust.truncated > 0 {
        format!("at least {}", percent(trust.truncated, trust.samples))
    } else {
        "unknown".into()
    };
    [
        format!("Stacks cut short: {cut}"),
        format!("Frames without names: {}", percent(trust.unnamed_frames(), trust.frames)),
    ]
}

/// What programs sent. Beside samples it is only a pointer to the other views.
fn events(profile: &Profile, of_samples: bool) -> Option<String> {
    let (events, facts) = (&profile.events, &profile.facts);
    let own_counters = events.counters.iter().filter(|counter| counter.pid != Pid::NONE).count();
    let counters = if of_samples { own_counters } else { events.counters.len() };
    let kinds = [(events.marks.len(), "mark"), (events.logs.len(), "log"), (counters, "counter")];
    let shown = kinds.into_iter().filter(|&(count, _)| count > 0 || !of_samples);
    let (counts, views): (Vec<_>, Vec<_>) =
        shown.map(|(count, kind)| (counted(count as u64, kind), format!("{kind}s"))).unzip();
    if of_samples {
        return (!counts.is_empty())
            .then(|| format!("Also {}: see --view {}", counts.join(", "), views.join(", ")));
    }
    let lost = if facts.is_accounted() { count(facts.loss.dropped) } else { "unknown".into() };
    Some(format!("{} in {}. Events lost: {lost}", counts.join(", "), micros(facts.duration())))
}

pub fn title(profile: &Profile) -> String {
    let facts = &profile.facts;
    match (&facts.parts[..], facts.recordings().next()) {
        ([only], Some(recording)) => {
            match (only.end.and_then(|end| end.exit_status), facts.run_starts.len()) {
                (Some(status @ 1..), _) => format!("(exit status {status}) {}", recording.target),
                (_, runs @ 2..) => format!("({runs} runs) {}", recording.target),
                _ => recording.target.clone(),
            }
        }
        ([] | [_], None) => format!("A capture of {}", facts.wall_time),
        (parts, Some(first))
            if parts.iter().all(|part| {
                part.recording.as_ref().is_some_and(|it| it.target == first.target)
            }) =>
        {
            format!("({} parts) {}", parts.len(), first.target)
        }
        (parts, _) => format!("{} merged", counted(parts.len() as u64, "recording")),
    }
}

fn extent(facts: &Facts, trust: &Trust) -> String {
    let own = if facts.has_cpu_time() { facts.own_samples } else { 0 };
    let samples = counted(trust.samples - own, "sample");
    let mut line = match trust.sampled_cpu.filter(|_| trust.samples > 0) {
        Some(cpu) => {
            let more = trust.counted_cpu.filter(|&counted| share(cpu, counted) < 0.95);
            let of =
                more.map(|counted| format!(" sampled of {}", micros(counted))).unwrap_or_default();
            format!("{}{of} of CPU in {}: {samples}", micros(cpu), micros(facts.duration()))
        }
        None => format!("{samples} in {}", micros(facts.duration())),
    };
    let mut methods = facts.parts.iter().map(|part| {
        part.recording.as_ref().filter(|it| it.period > 0).map(|recording| recording.method())
    });
    if let Some(Some(first)) = methods.next()
        && methods.all(|other| other.as_ref() == Some(&first))
    {
        line += &format!(" {first}");
    }
    line
}

fn figures(facts: &Facts, trust: &Trust) -> Vec<String> {
    let or_unknown = |figure: Option<String>| figure.unwrap_or_else(|| "unknown".into());
    let accounted = |figure: String| or_unknown(facts.is_accounted().then_some(figure));
    let lost = match facts.loss.samples {
        0 => "0".into(),
        lost => format!("{} ({})", count(lost), percent(lost, lost.saturating_add(trust.samples))),
    };
    let unsampled =
        trust.unsampled_cpu().zip(trust.counted_cpu).map(|(part, all)| percent(part, all));
    let [cut, unnamed] = stack_figures(facts, trust);
    vec![
        format!("Samples lost: {}", accounted(lost)),
        format!("CPU time not sampled: {}", or_unknown(unsampled)),
        cut,
        unnamed,
    ]
}

/// As few lines as hold `items`, none of which is split.
fn join_within(items: &[String], width: usize) -> Vec<String> {
    fill(items.iter().map(String::as_str), "   ", width, "")
}

fn wrap(text: &str, width: usize, indent: &str) -> Vec<String> {
    fill(harmless(text).split(' '), " ", width, indent)
}

fn fill<'a>(
    words: impl Iterator<Item = &'a str>,
    gap: &str,
    width: usize,
    indent: &str,
) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.chars().count() + gap.len() + word.chars().count() <= width => {
                line.extend([gap, word]);
            }
            Some(_) => lines.push(text::fit(&format!("{indent}{word}"), width)),
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

/// Its figures are those of the samples, and its warnings those for `metric`.
pub fn trust_json(profile: &Profile, metric: Metric) -> Value {
    let (facts, trust) = (&profile.facts, Trust::of(profile));
    let of_metric =
        (metric.source() != Source::Samples).then(|| Trust::of_source(profile, metric.source()));
    let warnings: Vec<String> =
        caveats::all(profile, of_metric.as_ref().unwrap_or(&trust), Some(metric))
            .into_iter()
            .map(|it| it.text)
            .collect();
    let flaws = facts.flaws.iter().map(|((flaw, library), samples)| {
        json!({ "cause": flaw, "library": library, "samples": samples })
    });
    let accounted = |figure: u64| facts.is_accounted().then_some(figure);
    json!({
        "samples": trust.samples,
        "lost_samples": accounted(facts.loss.samples),
        "lost_events": accounted(facts.loss.all_events()),
        "cpu_sampled": trust.sampled_cpu,
        "cpu_counted": trust.counted_cpu,
        "truncated_samples": accounted(trust.truncated),
        "unnamed_frame_share": share(trust.unnamed_frames(), trust.frames),
        "stack_flaws": flaws.collect::<Vec<_>>(),
        "warnings": warnings,
    })
}
