//! Imports perf's `perf.data`, in the form of a file or of a pipe.
//!
//! A first pass [surveys](survey) the records, so that an [event](events) can be chosen. A second pass
//! [converts](converter) them. The `linux-perf-data` crate does the parsing. It trusts its input, and
//! some damage would make it panic or allocate without bound, so [`validate`] checks that input first.

mod converter;
mod counter_reads;
mod events;
mod file;
mod layout;
mod rewrite;
mod source;
mod survey;
#[cfg(test)]
mod tests;
mod validate;
mod weights;

use anyhow::Result;
use converter::Converter;
use events::SampledEvent;
use file::PerfData;
use linux_perf_data::PerfFile;
use linux_perf_data::linux_perf_event_reader::EventRecord;
pub use rewrite::join_folder;
use survey::Survey;
use syscap_base::procfs::boot_id;
use syscap_base::text::{file_name, truncate_bytes};
use syscap_capture::metadata::{Loss, RecordingInfo};
use syscap_capture::{Input, Sink, emit_metadata};
use syscap_format::{Nanos, Pid, Stamp};

use super::{Options, common};

const MAX_FEATURE_BYTES: usize = 200;
const MAX_COMMAND_BYTES: usize = 2000;
const FRAME_POINTER_NOTE: &str = "perf followed frame pointers, so code that keeps none has missing \
    callers; `perf record --call-graph dwarf` needs no frame pointers";

pub fn detect(start: &[u8]) -> bool {
    start.starts_with(b"PERFILE2") || start.starts_with(b"2ELIFREP")
}

pub fn import(input: &Input, options: &Options<'_>, sink: &mut impl Sink) -> Result<()> {
    let (file, decompression_error) = input.seekable()?;
    let data = PerfData::open(rewrite::without_tracing_data(file)?)?;
    let mut survey = Survey::default();
    let (perf_file, damage) = data.read(|attribute, time, record| {
        survey.add(attribute, time, record);
        Ok(())
    })?;
    let (event, other_events) =
        events::choose(perf_file.event_attributes(), &survey.counts, options.event)?;

    let start = Stamp::new(Nanos(survey.first_time.unwrap_or(1) as i64), Pid::NONE);
    let recording = describe_recording(input, &perf_file, &survey, &event);
    let can_unwind = ["", std::env::consts::ARCH].contains(&&*recording.architecture);
    let mut sink = weights::WeighingSink::new(sink, event.has_variable_period);
    emit_metadata(&mut sink, start, recording)?;

    let mut periods = Vec::new();
    let mut converter =
        Converter::new(&mut sink, &perf_file, input.modified(), can_unwind, options);
    let mut end = start;
    data.read(|attribute, time, record| {
        let time = Nanos(time as i64).max(start.time);
        end.time = end.time.max(time);
        match &record {
            EventRecord::Sample(_) if !event.attributes.contains(&attribute) => return Ok(()),
            EventRecord::Sample(sample) if event.has_variable_period => {
                periods.push((time, sample.period.unwrap_or(1)))
            }
            _ => {}
        }
        converter.convert(time, record)
    })?;
    let mut warnings = Vec::from_iter(other_events.into_iter().chain(converter.finish()));
    let sink = sink.finish(end, periods, options)?;
    emit_metadata(sink, start, Loss { samples: survey.lost_samples(), ..Loss::default() })?;

    if event.samples == 0 {
        warnings.push(format!("perf recorded no sample of {}", event.name));
    }
    if let Some(cause) = damage.or(decompression_error.map(|error| error.to_string())) {
        warnings.push(format!("the file is damaged ({cause}); what came before was read"));
    }
    if data.is_truncated() {
        warnings
            .push("the file is cut short, or perf did not finish it; what it has was read".into());
    }
    common::emit_end(sink, start, warnings)
}

fn describe_recording(
    input: &Input,
    file: &PerfFile,
    survey: &Survey,
    event: &SampledEvent,
) -> RecordingInfo {
    let text = |feature: Result<Option<&str>, _>| {
        truncate_bytes(feature.ok().flatten().unwrap_or_default().into(), MAX_FEATURE_BYTES)
    };
    RecordingInfo {
        sampler: "perf".into(),
        event: event.name.clone(),
        period: event.period,
        is_cpu_time: event.is_cpu_time,
        kernel: survey.has_kernel_samples,
        target: command_line(file).unwrap_or_else(|| input.name.clone()),
        host: text(file.hostname()),
        kernel_release: text(file.os_release()),
        architecture: text(file.arch()),
        boot_id: if survey.is_from_this_boot(file) { boot_id().into() } else { String::new() },
        is_imported: true,
        notes: Vec::from_iter(survey.has_frame_pointer_stacks.then(|| FRAME_POINTER_NOTE.into())),
        ..RecordingInfo::default()
    }
}

/// The command line with which perf was run, without the folder of its program.
fn command_line(file: &PerfFile) -> Option<String> {
    if !validate::has_valid_command_line(file) {
        return None;
    }
    let mut words = file.cmdline().ok()??;
    if let Some(program) = words.first_mut() {
        *program = file_name(program);
    }
    Some(truncate_bytes(words.join(" "), MAX_COMMAND_BYTES))
}
