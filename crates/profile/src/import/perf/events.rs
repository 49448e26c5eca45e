//! Lists the events that a `perf.data` file sampled, and chooses one of them.

use anyhow::{Context, Result, ensure};
use linux_perf_data::AttributeDescription;
use linux_perf_data::linux_perf_event_reader::{
    HardwareEventId, PerfEventType, SamplingPolicy, SoftwareCounterType,
};
use syscap_base::text::{pluralize, truncate_bytes};

use super::survey::SampleCounts;

const MAX_NAME_BYTES: usize = 200;
const MAX_LISTED_EVENTS: usize = 30;
/// The prefixes with which a hybrid CPU names an event on each kind of core.
const CORE_PREFIXES: [&str; 3] = ["cpu_core/", "cpu_atom/", "cpu_lowpower/"];

pub struct SampledEvent {
    pub name: String,
    /// The indices of the event's attributes. A hybrid CPU has one for each kind of core.
    pub attributes: Vec<usize>,
    pub samples: u64,
    /// The mean period.
    pub period: u64,
    pub is_cpu_time: bool,
    /// Whether the samples stand for different numbers of events, as when the kernel keeps a sampling rate.
    pub has_variable_period: bool,
}

/// Returns the `requested` event, which may be named without its modifiers, or else the first with samples.
/// If there are other events, it also returns a note that lists them.
pub fn choose(
    attributes: &[AttributeDescription],
    counts: &[SampleCounts],
    requested: Option<&str>,
) -> Result<(SampledEvent, Option<String>)> {
    let mut events = all_events(attributes, counts);
    let index = match requested {
        Some(name) => find(&events, name)
            .with_context(|| format!("it has no event {name}; it has {}", describe(&events)))?,
        None => events.iter().position(|event| event.samples > 0).unwrap_or(0),
    };
    ensure!(!events.is_empty(), "it has no events");
    let event = events.remove(index);
    let note = (!events.is_empty()).then(|| {
        format!(
            "this is {}; --event picks another of the file's: {}",
            event.name,
            describe(&events)
        )
    });
    Ok((event, note))
}

fn find(events: &[SampledEvent], name: &str) -> Option<usize> {
    let matches_with_modifiers = |event: &SampledEvent| {
        event.name.strip_prefix(name).is_some_and(|rest| rest.starts_with([':', '/']))
    };
    let exact = events.iter().position(|event| event.name == name);
    exact.or_else(|| events.iter().position(matches_with_modifiers))
}

fn describe(events: &[SampledEvent]) -> String {
    let descriptions: Vec<_> = events
        .iter()
        .take(MAX_LISTED_EVENTS)
        .map(|event| format!("{} ({})", event.name, pluralize(event.samples, "sample")))
        .collect();
    descriptions.join(", ")
}

fn all_events(attributes: &[AttributeDescription], counts: &[SampleCounts]) -> Vec<SampledEvent> {
    let mut events = Vec::<SampledEvent>::new();
    for (index, attribute) in attributes.iter().enumerate() {
        let mut name = event_name(attribute, index);
        let SampleCounts { samples, period_sum, has_variable_period, .. } =
            counts.get(index).copied().unwrap_or_default();
        let is_cpu_time = matches!(
            attribute.attr.type_,
            PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock)
        );
        let fixed_period = match attribute.attr.sampling_policy {
            SamplingPolicy::Period(period) => Some(period.get()),
            SamplingPolicy::Frequency(rate) if is_cpu_time => Some(1_000_000_000 / rate.max(1)),
            _ => None,
        };
        let period = fixed_period.unwrap_or(period_sum / samples.max(1));

        if let Some(same_name) = events.iter_mut().find(|event| event.name == name) {
            let is_for_one_core_kind = attribute.name().is_some_and(|full_name| full_name != name);
            if is_for_one_core_kind {
                same_name.attributes.push(index);
                if samples > same_name.samples {
                    same_name.period = period;
                }
                same_name.samples += samples;
                same_name.has_variable_period |= has_variable_period;
                continue;
            }
            name = format!("{name}-{}", index + 1);
        }
        events.push(SampledEvent {
            name,
            attributes: vec![index],
            samples,
            period: period.max(1),
            is_cpu_time,
            has_variable_period: has_variable_period && !is_cpu_time,
        });
    }
    // perf adds a dummy event, which takes no samples, to track mappings and processes.
    events.retain(|event| event.samples > 0 || !event.name.starts_with("dummy"));
    events
}

/// The name of an attribute's event, without the kind of core.
fn event_name(attribute: &AttributeDescription, index: usize) -> String {
    let Some(full_name) = attribute.name() else {
        return match attribute.attr.type_ {
            PerfEventType::Software(SoftwareCounterType::CpuClock) => "cpu-clock".into(),
            PerfEventType::Software(SoftwareCounterType::TaskClock) => "task-clock".into(),
            PerfEventType::Software(SoftwareCounterType::Dummy) => "dummy".into(),
            PerfEventType::Hardware(HardwareEventId::CpuCycles, _) => "cycles".into(),
            _ => format!("event-{}", index + 1),
        };
    };
    let name = match CORE_PREFIXES.iter().find_map(|prefix| full_name.strip_prefix(prefix)) {
        Some(rest) => rest.replace('/', ":").trim_end_matches(':').into(),
        None => full_name.into(),
    };
    truncate_bytes(name, MAX_NAME_BYTES)
}
