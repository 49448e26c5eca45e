//! The events of a `perf.data` file, and the choice among them.

use anyhow::{Context, Result};
use linux_perf_data::AttributeDescription;
use linux_perf_data::linux_perf_event_reader::{
    HardwareEventId, PerfEventType, SamplingPolicy, SoftwareCounterType,
};

use crate::text::counted;

/// What one of the file's attributes yielded.
#[derive(Clone, Copy, Default)]
pub struct Yield {
    pub samples: u64,
    /// The sum of their periods, where they have them.
    pub events: u64,
}

pub struct Event {
    pub name: String,
    /// A hybrid CPU has one for each kind of core.
    pub attributes: Vec<usize>,
    pub samples: u64,
    /// The mean.
    pub period: u64,
    pub is_cpu_time: bool,
    /// Whether the kernel changed the period to keep a rate.
    pub varies: bool,
}

fn name(attribute: &AttributeDescription, index: usize) -> String {
    let Some(name) = attribute.name() else {
        return match attribute.attr.type_ {
            PerfEventType::Software(SoftwareCounterType::CpuClock) => "cpu-clock".into(),
            PerfEventType::Software(SoftwareCounterType::TaskClock) => "task-clock".into(),
            PerfEventType::Software(SoftwareCounterType::Dummy) => "dummy".into(),
            PerfEventType::Hardware(HardwareEventId::CpuCycles, _) => "cycles".into(),
            _ => format!("event-{}", index + 1),
        };
    };
    let on_one_kind =
        ["cpu_core/", "cpu_atom/", "cpu_lowpower/"].iter().find_map(|kind| name.strip_prefix(kind));
    crate::text::at_most_bytes(
        on_one_kind.map_or(name.into(), |name| name.replace('/', ":").trim_end_matches(':').into()),
        200,
    )
}

fn all(attributes: &[AttributeDescription], yields: &[Yield]) -> Vec<Event> {
    let mut events = Vec::<Event>::new();
    for (index, attribute) in attributes.iter().enumerate() {
        let (name, Yield { samples, events: sum }) =
            (name(attribute, index), yields.get(index).copied().unwrap_or_default());
        let is_cpu_time = matches!(
            attribute.attr.type_,
            PerfEventType::Software(SoftwareCounterType::CpuClock | SoftwareCounterType::TaskClock)
        );
        let (period, varies) = match attribute.attr.sampling_policy {
            SamplingPolicy::Period(period) => (period.get(), false),
            SamplingPolicy::Frequency(rate) if is_cpu_time => (1_000_000_000 / rate.max(1), false),
            _ => (sum / samples.max(1), true),
        };
        let is_one_kind = attribute.name().is_some_and(|full| full != name);
        match events.iter_mut().find(|event| event.name == name) {
            Some(event) if is_one_kind => {
                event.attributes.push(index);
                event.period = if samples > event.samples { period } else { event.period };
                event.samples += samples;
            }
            twin => {
                let name = if twin.is_some() { format!("{name}-{}", index + 1) } else { name };
                events.push(Event {
                    name,
                    attributes: vec![index],
                    samples,
                    period: period.max(1),
                    is_cpu_time,
                    varies,
                });
            }
        }
    }
    events.retain(|event| event.samples > 0 || !event.name.starts_with("dummy"));
    events
}

/// The one that is `asked` for, with or without its modifiers, or else the first. With a note on the others.
pub fn choose(
    attributes: &[AttributeDescription],
    yields: &[Yield],
    asked: Option<&str>,
) -> Result<(Event, Option<String>)> {
    let mut events = all(attributes, yields);
    let list = |events: &[Event]| {
        let each = events
            .iter()
            .take(30)
            .map(|event| format!("{} ({})", event.name, counted(event.samples, "sample")));
        each.collect::<Vec<_>>().join(", ")
    };
    let index = match asked {
        None => (!events.is_empty()).then_some(0).context("it has no events")?,
        Some(asked) => {
            let has_modifiers = |event: &Event| {
                event.name.strip_prefix(asked).is_some_and(|rest| rest.starts_with([':', '/']))
            };
            let found = events
                .iter()
                .position(|event| event.name == asked)
                .or_else(|| events.iter().position(has_modifiers));
            found.with_context(|| format!("it has no event {asked}; it has {}", list(&events)))?
        }
    };
    let event = events.remove(index);
    let note = (!events.is_empty()).then(|| {
        format!("this is {}; --event picks another of the file's: {}", event.name, list(&events))
    });
    Ok((event, note))
}
