//! The steps that several importers share.

use anyhow::Result;
use syscap_capture::metadata::{Program, RecordingEnd, RecordingInfo, Warning};
use syscap_capture::{Event, Frame, Input, SampleOrigin, Sink, Stack, emit_metadata};
use syscap_format::{Context, Nanos, Pid, Stamp, Tid};

/// The stamp for data that has no time or process. The time is not 0, which a capture takes for none.
pub const DEFAULT_STAMP: Stamp = Stamp::new(Nanos(1), Pid(1));

/// Returns the decompressed input, and a warning if it ends early.
pub fn read_all(input: &Input) -> Result<(Vec<u8>, Vec<String>)> {
    let (bytes, damage) = syscap_capture::read_whole(input.contents()?)?;
    let warning = damage.map(|error| format!("{error}; all before it was read"));
    Ok((bytes, warning.into_iter().collect()))
}

/// Starts the recording of a file that has only stacks and their totals.
pub fn emit_totals_start(
    sink: &mut impl Sink,
    format_name: &str,
    input: &Input,
    notes: Vec<String>,
) -> Result<()> {
    let recording = RecordingInfo {
        sampler: format_name.into(),
        target: input.name.clone(),
        is_imported: true,
        notes,
        ..RecordingInfo::default()
    };
    emit_metadata(sink, DEFAULT_STAMP, recording)
}

pub fn emit_program(
    sink: &mut impl Sink,
    stamp: Stamp,
    program: Program,
    command_line: &str,
) -> Result<()> {
    emit_metadata(sink, stamp, program)?;
    sink.emit(stamp, Event::CommandLine(command_line.as_bytes()))
}

/// Emits a sample whose stack is given as addresses and context markers.
pub fn emit_sample(
    sink: &mut impl Sink,
    stamp: Stamp,
    tid: Tid,
    words: &[u64],
    is_truncated: bool,
) -> Result<()> {
    let origin = SampleOrigin::Sampler;
    if !is_truncated {
        return sink.emit(stamp, Event::Sample { tid, origin, stack: Stack::Words(words) });
    }
    let mut frames = Vec::with_capacity(words.len() + 1);
    let mut context = Context::User;
    for &word in words {
        match Context::from_marker(word) {
            Some(next) => context = next,
            None => frames.push(Frame::Native { context, address: word }),
        }
    }
    frames.push(Frame::truncated());
    sink.emit(stamp, Event::Sample { tid, origin, stack: Stack::Frames(&frames) })
}

/// Emits the importer's warnings, and ends the recording.
pub fn emit_end(sink: &mut impl Sink, stamp: Stamp, warnings: Vec<String>) -> Result<()> {
    for text in warnings {
        emit_metadata(sink, stamp, Warning { text })?;
    }
    emit_metadata(sink, stamp, RecordingEnd::default())
}
